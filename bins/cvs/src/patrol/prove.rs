//! `cvs prove`: tests drained nodes, and returns those that pass.
//!
//! Slurm starts no job on a drained node. So the nodes are reserved, undrained for the moment that our job needs to
//! start, and drained again while it runs. Wherever we are killed, each is drained or reserved, and nearly always both.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use cvs_judge::fleet::service::{self, Member, Refusal};
use cvs_judge::fleet::{plan, record, troubles};
use cvs_launch::partition::{self, Partitions};
use cvs_launch::slurm::{self, QUERY_DEADLINE};
use cvs_launch::supervisor::shell_line;
use cvs_model::hostlist;
use cvs_model::ledger::{self, Errand, Hold, Ledger, Source, Store, Time, Visit};
use cvs_model::repair::{Candidates, Repair};
use cvs_model::terminal::{self, INCOMPLETE, say};
use cvs_model::text::printable;
use cvs_node::child::{self, CommandLine};
use cvs_suites::registry::Level;
use cvs_suites::visit;
use itertools::Itertools;

use super::jobs::{self, Order, Queued};
use super::notify;
use crate::ledger::Open;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cvs prove node03 --state /shared/cvs --note 'new cable'
  cvs prove --state /shared/cvs                              all that cvs has drained

It takes a Slurm administrator's rights.
Exit codes: 0 all were returned, 1 one has a fault, 2 bad usage or config, 3 one could not be proved.")]
pub struct Flags {
    /// Drained nodes, as a host list [default: all that cvs has drained in the partition]
    nodes: Option<String>,

    /// What was repaired, and on which nodes
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,

    /// The time limit of the job
    #[arg(long, value_name = "N", default_value = "240", value_parser = clap::value_parser!(u32).range(1..=10_080))]
    minutes: u32,

    #[command(flatten)]
    jobs: jobs::Flags,
}

fn obey(command: &CommandLine) -> Result<()> {
    child::answer(command, QUERY_DEADLINE)
        .map(drop)
        .with_context(|| format!("{} failed", shell_line(command)))
}

/// What puts the nodes that lack a reason out of service again.
fn redrains(hold: &Hold) -> Result<Vec<CommandLine>> {
    let all = Partitions::ask()?;
    let in_service =
        hold.iter().filter(|(node, _)| all.member(node).is_some_and(|member| member.reason.is_none()));
    Ok(in_service.map(|(node, reason)| partition::drain(node, reason)).collect())
}

/// Ends the reservations of the proofs whose jobs are over, and leaves their nodes drained.
pub fn release_holds(open: &mut Open, queue: &BTreeMap<String, Queued>, may_act: bool) -> Result<()> {
    for (name, hold) in open.ledger.holds.clone().into_iter().filter(|(name, _)| !queue.contains_key(name)) {
        let mut commands = redrains(&hold)?;
        if slurm::ask(["scontrol", "--oneliner", "show", "reservation"])?
            .contains(&format!("ReservationName={name} "))
        {
            commands.push(slurm::command(["scontrol", "delete", &format!("reservation={name}")]));
        }
        if !may_act && !commands.is_empty() {
            let nodes = hostlist::fold(hold.keys());
            say(&format!("The proof of {nodes} was not tidied up. cvs prove or --drain does that, or run:"));
            commands.iter().for_each(|command| say(&printable(&format!("  {}", shell_line(command)))));
            continue;
        }
        open.lock.check()?;
        commands.iter().try_for_each(obey)?;
        open.ledger.holds.remove(&name);
        open.save()?;
    }
    Ok(())
}

/// The nodes to prove with their reasons, and the partition to do it in.
fn choose<'a>(
    flags: &Flags,
    all: &'a Partitions,
    ledger: &Ledger,
) -> Result<(Hold, &'a String, &'a [Member])> {
    let named = flags.nodes.as_deref().map(hostlist::expand).transpose().context("NODES")?;
    let of_named =
        named.as_ref().filter(|_| flags.jobs.partition.is_none()).and_then(|nodes| all.having(nodes));
    let (partition, members) = of_named.map_or_else(|| all.named(flags.jobs.partition.as_ref()), Ok)?;
    let obstacle = |node: &String| match members.iter().find(|member| member.name == *node) {
        None => Some(format!("is not in the partition {partition}")),
        _ if ledger.holds.values().any(|hold| hold.contains_key(node)) => {
            Some("is being proved already".into())
        }
        Some(Member { reason: None, .. }) => Some(format!(
            "is in service, so cvs patrol tests it; to put a repair on record, run cvs record --state DIR --note 'what was done on {node}'"
        )),
        _ if all.states[node].ends_with('*') => Some("does not answer; start its slurmd".into()),
        _ if all.states[node].contains("ing") => {
            Some("still runs a job; try again when it is drained".into())
        }
        _ => None,
    };
    let ours = || {
        members.iter().filter(|member| member.is_drained_by_us()).map(|member| member.name.clone()).collect()
    };
    let mut hold = Hold::new();
    for node in named.clone().unwrap_or_else(ours) {
        match obstacle(&node) {
            Some(obstacle) if named.is_some() => bail!("{node} {obstacle}"),
            Some(obstacle) => say(&format!("{node} {obstacle}.")),
            None => hold.extend(all.member(&node).and_then(|member| Some((node, member.reason.clone()?)))),
        }
    }
    Ok((hold, partition, members))
}

struct Proof<'a> {
    flags: &'a Flags,
    store: &'a Store,
    /// Of its job and its reservation.
    name: String,
    hold: Hold,
    begun: Time,
}

impl Proof<'_> {
    fn start(&self, mut open: Open, errand: &Errand, partition: &str, all: &Partitions) -> Result<()> {
        let (name, nodes) = (&self.name, hostlist::fold(self.hold.keys()));
        open.ledger.holds.insert(name.clone(), self.hold.clone());
        open.save()?;
        // MAINT also keeps out the jobs of any other reservation, and FLEX lets ours have partners from outside.
        let reserve =
            slurm::command(["scontrol", "create", "reservation", "starttime=now", "duration=UNLIMITED"])
                .with([
                    format!("reservationname={name}"),
                    format!("nodes={nodes}"),
                    format!("users={}", nix::unistd::geteuid()),
                ])
                .with(["flags=maint,flex,ignore_jobs"]);
        obey(&reserve).context("the nodes cannot be reserved, which takes a Slurm administrator's rights")?;
        // The job does it too, in case we are gone by then.
        let redrain = |(node, reason): (&String, &String)| {
            let has_a_reason = format!("[ -n \"$(sinfo -hRa -n {})\" ]", shlex::try_quote(node)?);
            let drain = shlex::try_join(partition::drain(node, reason).arguments.iter().map(String::as_str))?;
            anyhow::Ok(format!("{has_a_reason} || {drain}\n"))
        };
        let first = self.hold.iter().map(redrain).try_collect()?;
        let for_sbatch = vec![format!("--reservation={name}")];
        let order =
            Order { name: name.clone(), errand, partition, minutes: self.flags.minutes, first, for_sbatch };
        let id = jobs::submit(&self.flags.jobs, &open, &order)?;
        let partners = hostlist::fold(errand.nodes.iter().filter(|node| !self.hold.contains_key(*node)));
        say(&format!("Job {id} is a proof of {nodes}, with {partners} as partners"));
        self.hold
            .keys()
            .try_for_each(|node| obey(&partition::undrain(node, all.states[node].starts_with("down"))))?;
        jobs::wait(self.store, 0, |queue| queue.get(name).is_none_or(|job| !job.is_pending))?;
        redrains(&self.hold)?.iter().try_for_each(obey)
    }

    /// What must follow however the start went.
    fn end(&self, has_started: bool) -> Result<Open<'_>> {
        let is_over = |queue: &BTreeMap<String, Queued>| !queue.contains_key(&self.name);
        if !has_started || jobs::wait(self.store, self.flags.minutes, is_over).is_err() {
            redrains(&self.hold)?.iter().try_for_each(obey)?;
            slurm::ask(["scancel", &format!("--name={}", self.name)])?;
            // After an interruption this looks just once more, and the next call ends the reservation.
            jobs::wait(self.store, 0, is_over).context("the nodes stay drained")?;
        }
        let mut open = Open::new(self.store)?;
        let queue = jobs::queue(self.store)?;
        jobs::collect(&mut open, &queue)?;
        release_holds(&mut open, &queue, true).map(|()| open)
    }

    /// Returns those that passed, and gives the exit code.
    fn conclude(&self, open: &mut Open) -> Result<u8> {
        let (all, mut codes) = (Partitions::ask()?, BTreeSet::new());
        for (node, reason) in &self.hold {
            let is_unchanged = all.member(node).is_some_and(|member| member.reason.as_ref() == Some(reason));
            let (code, why) = match service::refusal(&open.ledger, node, self.begun) {
                Some(Refusal::Fails(trouble)) => {
                    (1, format!("{} ({})", trouble.fault.summary, trouble.fault.code))
                }
                Some(Refusal::NeedsARepair(trouble)) => {
                    let what = if troubles::is_of_an_offender(trouble) {
                        "has failed, passed and failed again"
                    } else {
                        "had errors that last"
                    };
                    (
                        1,
                        format!(
                            "it passed, but it {what} ({}). Repair it, and give --note",
                            trouble.fault.code
                        ),
                    )
                }
                Some(Refusal::Unproven(reason)) => (INCOMPLETE, reason),
                None if !is_unchanged => {
                    (INCOMPLETE, "it passed, but someone has changed its state meanwhile".into())
                }
                None => {
                    open.lock.check()?;
                    obey(&partition::undrain(node, all.states[node].starts_with("down")))?;
                    service::set_reason(&mut open.ledger, node, None, Source::Proof, ledger::now());
                    say(&format!("{node} passed, and is back in service."));
                    continue;
                }
            };
            say(&printable(&format!("{node} stays out: {why}")));
            codes.insert(code);
        }
        open.save()?;
        let page = self.store.run_dir(&self.name).join("report.html");
        page.exists().then(|| say(&format!("Report: {}", page.display())));
        if let Err(error) = notify::deliver(open, self.flags.jobs.notify.as_ref()) {
            codes.insert(terminal::complain(&error, INCOMPLETE));
        }
        Ok(codes.first().copied().unwrap_or(0))
    }
}

/// The ledger, with all that earlier jobs and proofs have left taken in.
fn catch_up(store: &Store) -> Result<(Open<'_>, Partitions)> {
    let mut open = Open::new(store)?;
    let queue = jobs::queue(store)?;
    jobs::collect(&mut open, &queue)?;
    release_holds(&mut open, &queue, true)?;
    Ok((open, Partitions::ask()?))
}

pub fn run(flags: &Flags) -> Result<u8> {
    let store = flags.jobs.open()?;
    let (mut open, all) = match catch_up(&store) {
        Ok(known) => known,
        Err(error) => return Ok(terminal::complain(&error, INCOMPLETE)),
    };
    let (hold, partition, members) = choose(flags, &all, &open.ledger)?;
    let Some(nodes) = Some(hold.keys().cloned().collect_vec()).filter(|nodes| !nodes.is_empty()) else {
        ensure!(flags.note.is_none(), "no node is there to prove; cvs record --note puts a repair on record");
        say(&format!("No node of {partition} is there to prove."));
        return Ok(if members.iter().any(Member::is_drained_by_us) { INCOMPLETE } else { 0 });
    };
    service::list(&mut open.ledger, members, ledger::now());
    if let Some(note) = &flags.note {
        let (known, chosen) =
            (all.states.keys().cloned().collect(), if flags.nodes.is_some() { &nodes[..] } else { &[] });
        let repair =
            Repair::of_note(note, &Candidates { known: &known, present: &nodes, retested: &nodes, chosen })?;
        record::visit(&mut open.ledger, &Visit::of_repair(&repair.nodes, note, ledger::now()));
    }
    let idle = members.iter().filter(|member| member.is_idle).map(|member| member.name.clone()).collect_vec();
    let errand = plan::proof(&open.ledger, &nodes, &idle, visit::rungs(Level::Standard));
    if errand.nodes.len() == hold.len() {
        open.save()?;
        say(&format!("No good node of {partition} is idle, and a proof needs partners. Try again later."));
        return Ok(INCOMPLETE);
    }
    cvs_node::interrupt::catch()?;
    let proof =
        Proof { flags, store: &store, name: jobs::fresh_name(Source::Proof), hold, begun: ledger::now() };
    let started =
        proof.start(open, &errand, partition, &all).map_err(|error| terminal::complain(&error, INCOMPLETE));
    let outcome = proof
        .end(started.is_ok())
        .and_then(|mut open| started.map_or_else(Ok, |()| proof.conclude(&mut open)));
    Ok(outcome.unwrap_or_else(|error| terminal::complain(&error, INCOMPLETE)))
}
