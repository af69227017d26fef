//! `cvs patrol`: one round. It collects what earlier jobs found, acts on that, and sends out new jobs.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use cvs_judge::fleet::plan::{self, Policy};
use cvs_judge::fleet::service::{self, Cap, Member};
use cvs_judge::fleet::{troubles, view};
use cvs_judge::{Assessment, Finding, summary};
use cvs_launch::partition::Partitions;
use cvs_launch::task;
use cvs_model::hostlist;
use cvs_model::ledger::{self, Errand, HOUR, Source, Store, Time, Visit};
use cvs_model::terminal::{self, INCOMPLETE, say};
use cvs_model::text::{counted, printable};
use cvs_suites::registry::Level;
use cvs_suites::visit;
use itertools::{Itertools, chain};

use super::drain::{self, CapFlag};
use super::jobs::{self, Order};
use super::{notify, prove};
use crate::ledger::Open;

/// The most that `sbatch --nice` takes.
const LOWEST_PRIORITY: &str = "--nice=2147483645";

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cvs patrol --state /shared/cvs --wait                           one round, and what it found
  cvs patrol --state /shared/cvs --drain --print-scrontab         the entry for scrontab -e
  cvs-report /shared/cvs                                          the fleet's page

Exit codes: 0 no finding is open, 1 one is, 2 bad usage or config, 3 the round could not do all its work.")]
pub struct Flags {
    #[command(flatten)]
    jobs: jobs::Flags,

    /// The most nodes that are under test at once, partners included
    #[arg(long, value_name = "N", default_value_t = plan::USUAL_NODES, value_parser = clap::value_parser!(u32).range(1..))]
    max_nodes: u32,

    /// The time limit of each job, and so the longest that a user's job waits for one
    #[arg(long, value_name = "N", default_value_t = plan::USUAL_MINUTES, value_parser = clap::value_parser!(u32).range(1..=1440))]
    minutes: u32,

    /// Leave a node alone for so long after its test, unless it is a suspect [default: 0; in scrontab's entry, 72]
    #[arg(long, value_name = "HOURS")]
    rest: Option<u16>,

    /// Stay until the round has ended, and retest its suspects at once
    #[arg(long)]
    wait: bool,

    /// Drain the nodes whose faults are confirmed. It takes a Slurm administrator's rights
    #[arg(long)]
    drain: bool,

    #[command(flatten)]
    cap: CapFlag,

    /// Print an entry for scrontab that makes a round with these flags every ten minutes
    #[arg(long, conflicts_with = "wait")]
    print_scrontab: bool,
}

fn scrontab(flags: &Flags) -> Result<String> {
    flags.jobs.check()?;
    let Flags { jobs, max_nodes, minutes, .. } = flags;
    let profile = task::variable("CVS_PROFILE").map(std::path::absolute).transpose()?;
    let words = chain!(
        profile.iter().flat_map(|path| ["env".into(), format!("CVS_PROFILE={}", path.display())]),
        [std::env::current_exe()?.display().to_string(), "patrol".into()],
        jobs.words()?,
        [format!("--max-nodes={max_nodes}"), format!("--minutes={minutes}")],
        [format!("--rest={}", flags.rest.map_or(plan::USUAL_REST / HOUR, Time::from))],
        flags
            .drain
            .then(|| ["--drain".into(), format!("--max-drained={}", flags.cap.max_drained)])
            .into_iter()
            .flatten(),
        (!jobs.for_sbatch.is_empty()).then(|| "--".into()),
        jobs.for_sbatch.clone(),
    )
    .collect_vec();
    ensure!(
        !words.concat().contains(['\n', '\r']),
        "an entry of scrontab is one line; put the command in a script"
    );
    let store = Store::create(&jobs.state)?;
    // scrontab knows no quotes in its options, so the shell sends the output to the log.
    let log = store.path.join("patrol.log").display().to_string();
    let options =
        chain(["--job-name=cvs-round --time=20 --output=/dev/null".into()], jobs.of_site()).join(" ");
    // Quotes around a whole flag would work too, and be hard to read.
    let quoted = |word: &String| match word.split_once('=').filter(|_| word.starts_with("--")) {
        Some((flag, value)) => shlex::try_quote(value).map(|value| format!("{flag}={value}")),
        None => shlex::try_quote(word).map(String::from),
    };
    let command: Vec<String> = words.iter().map(quoted).try_collect()?;
    Ok(format!("#SCRON {options}\n*/10 * * * * {} >{} 2>&1", command.join(" "), shlex::try_quote(&log)?))
}

struct Round<'a> {
    flags: &'a Flags,
    store: &'a Store,
    partition: String,
    /// Something that it should have done is not done.
    is_incomplete: bool,
    /// Those of its own jobs, with their nodes.
    sent: Vec<(String, Vec<String>)>,
}

impl<'a> Round<'a> {
    fn complain(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            terminal::complain(&error, INCOMPLETE);
            self.is_incomplete = true;
        }
    }

    fn tell(&mut self, visit: &Visit) {
        let named = BTreeSet::from_iter(visit.faults.iter().flat_map(|fault| &fault.nodes));
        let outcome = |(node, own): (&String, &ledger::NodeVisit)| match &own.unknown {
            _ if named.contains(node) => "named in a finding".into(),
            Some(reason) => format!("unknown ({reason})"),
            None if own.left.is_empty() => "passed".into(),
            None => format!("nothing found; no time or partner was left for {}", own.left.iter().join(", ")),
        };
        self.is_incomplete |= visit.nodes.values().any(|own| own.unknown.is_some());
        let alike = visit.nodes.iter().map(|own| (outcome(own), own.0)).into_group_map();
        for (outcome, nodes) in alike.into_iter().sorted_by_key(|(_, nodes)| nodes[0]) {
            say(&printable(&format!("The {} of {}: {outcome}", visit.source.name(), hostlist::fold(nodes))));
        }
    }

    /// Takes in what has ended. Gives the partition's nodes, of which none that is under test counts as idle, and how many are.
    fn collect(&mut self) -> Result<(Open<'a>, Vec<Member>, usize)> {
        let mut open = Open::new(self.store)?;
        let (queue, partitions) = (jobs::queue(self.store)?, Partitions::ask()?);
        let mut members = partitions.named(Some(&self.partition))?.1.clone();
        service::list(&mut open.ledger, &members, ledger::now());
        let known = open.ledger.nodes.iter_mut().filter(|(name, _)| partitions.states.contains_key(*name));
        known.for_each(|(_, node)| node.listed = ledger::now());
        jobs::cancel_stale(&queue);
        jobs::collect(&mut open, &queue)?.iter().for_each(|visit| self.tell(visit));
        let errands = queue.keys().filter_map(|name| self.store.errand(name).ok().flatten());
        let under_test = BTreeSet::from_iter(errands.flat_map(|errand| errand.nodes));
        let held = BTreeSet::from_iter(open.ledger.holds.values().flat_map(|hold| hold.keys()));
        members.iter_mut().for_each(|member| {
            member.is_idle &= !under_test.contains(&member.name) && !held.contains(&member.name)
        });
        let count = members.iter().filter(|member| under_test.contains(&member.name)).count();
        let tidied = prove::release_holds(&mut open, &queue, self.flags.drain);
        self.complain(tidied);
        Ok((open, members, count))
    }

    fn policy(&self, under_test: usize) -> Policy {
        Policy {
            most_nodes: (self.flags.max_nodes as usize).saturating_sub(under_test),
            rest: HOUR * Time::from(self.flags.rest.unwrap_or(0)),
            rungs: visit::rungs(Level::Quick),
            rungs_alone: visit::rungs_alone(),
        }
    }

    fn send(&mut self, open: &Open, errands: &[Errand]) {
        let partition = self.partition.clone();
        let outcome = errands.iter().try_for_each(|errand| {
            let (name, minutes, for_sbatch) =
                (jobs::fresh_name(errand.source), self.flags.minutes, vec![LOWEST_PRIORITY.into()]);
            let order =
                Order { name, errand, partition: &partition, minutes, first: String::new(), for_sbatch };
            let id = jobs::submit(&self.flags.jobs, open, &order)?;
            say(&format!("Job {id} is a {} of {}", errand.source.name(), hostlist::fold(&errand.nodes)));
            self.sent.push((order.name, errand.nodes.clone()));
            Ok(())
        });
        self.complain(outcome);
    }

    /// Drains what is due, or says how to. Gives what the reader must see last.
    fn act(&mut self, open: &mut Open, members: &mut [Member]) -> Result<Vec<String>> {
        let cap: Cap = self.flags.cap.max_drained;
        let (mut drains, mut lines) = (service::drains(&open.ledger, members, cap), Vec::new());
        if !self.flags.drain && !drains.due.is_empty() {
            lines.push("To drain the nodes whose faults are confirmed, give --drain or run:".into());
        }
        for (node, code) in drains.due {
            let reason = format!("{} {code}", service::OUR_MARK);
            if !self.flags.drain {
                let command =
                    Assessment::default().drain(&Finding { code, nodes: vec![node], ..Finding::default() });
                lines.extend(command.map(|command| format!("  {command}")));
                continue;
            }
            open.lock.check()?;
            match drain::within(cap, &node, &reason, Some(&self.partition)) {
                Ok(true) => {
                    say(&printable(&format!(
                        "Drained {node} ({reason}). Once it is mended, cvs prove returns it."
                    )));
                    members
                        .iter_mut()
                        .filter(|member| member.name == node)
                        .for_each(|member| member.is_idle = false);
                    service::set_reason(&mut open.ledger, &node, Some(reason), Source::Patrol, ledger::now());
                    open.save()?;
                }
                Ok(false) => drains.spared.push(node),
                Err(error) => self.complain(Err(error)),
            }
        }
        let spared = hostlist::fold(&drains.spared);
        if let Some(trouble) = service::of_the_cluster(&open.ledger) {
            let spared =
                if spared.is_empty() { spared } else { format!(" Faulty and still in service: {spared}.") };
            lines.push(format!("DRAINING HAS STOPPED: all nodes of a test have the same fault ({}), so look for one cause.{spared}", trouble.fault.code));
        } else if !spared.is_empty() {
            let most = counted(cap.of(members.len()), "node");
            lines.push(format!(
                "DRAINING HAS STOPPED: the cap of {most} is reached. Faulty and still in service: {spared}. Mend and prove a drained node, or raise --max-drained."
            ));
        }
        let notified = notify::deliver(open, self.flags.jobs.notify.as_ref());
        self.complain(notified);
        Ok(lines)
    }

    fn wait(&self) -> Result<()> {
        // A proof may take hours, and has a process of its own that waits.
        let is_a_proof = |name: &String| {
            self.store.errand(name).ok().flatten().is_none_or(|own| own.source == Source::Proof)
        };
        jobs::wait(self.store, self.flags.minutes, |queue| queue.keys().all(is_a_proof))
    }

    fn run(&mut self) -> Result<u8> {
        let idle = |members: &[Member]| {
            members.iter().filter(|own| own.is_idle).map(|own| own.name.clone()).collect_vec()
        };
        let (mut open, mut members, under_test) = self.collect()?;
        let mut lines = self.act(&mut open, &mut members)?;
        let errands = plan::round(&open.ledger, &idle(&members), &self.policy(under_test), ledger::now());
        if errands.is_empty() {
            say(&format!("No idle node of {} is due; {under_test} are under test.", self.partition));
        }
        self.send(&open, &errands);
        for is_last in [false, true].into_iter().filter(|_| self.flags.wait) {
            drop(open);
            self.wait()?;
            let under_test;
            (open, members, under_test) = self.collect()?;
            lines = self.act(&mut open, &mut members)?;
            let ours =
                idle(&members).into_iter().filter(|node| self.sent.iter().any(|job| job.1.contains(node)));
            let retests =
                plan::retests(&open.ledger, &ours.collect_vec(), &self.policy(under_test), ledger::now());
            if is_last || retests.is_empty() {
                break;
            }
            self.send(&open, &retests);
        }
        let unstarted =
            self.sent.iter().filter(|job| self.flags.wait && !self.store.run_dir(&job.0).exists());
        for (_, nodes) in unstarted {
            say(&format!(
                "The job of {} did not start, since users' jobs came first.",
                hostlist::fold(nodes)
            ));
            self.is_incomplete = true;
        }
        say(&printable(&self.standing(&open, &members)));
        let findings = view::findings(&open.ledger);
        if !findings.is_empty() || !lines.is_empty() {
            say(&(summary::render_list("To fix", &findings)
                + "\n"
                + &lines.iter().map(|line| printable(line)).join("\n")));
        }
        Ok(if !findings.is_empty() { 1 } else { INCOMPLETE * u8::from(self.is_incomplete) })
    }

    fn standing(&self, open: &Open, members: &[Member]) -> String {
        let nodes = members.iter().filter_map(|member| open.ledger.nodes.get(&member.name));
        let lately =
            nodes.filter(|node| node.tested.is_some_and(|tested| ledger::now() <= tested + view::LATELY));
        let open_ones = open.ledger.troubles.iter().filter(|trouble| troubles::is_open(trouble));
        let suspects = open_ones.flat_map(troubles::suspects).unique().count();
        let (lately, all) = (lately.count(), counted(members.len(), "node"));
        format!(
            "Of {all} in {}, {lately} had a whole test in the last week, and {suspects} wait for a retest.",
            self.partition
        )
    }
}

pub fn run(flags: &Flags) -> Result<u8> {
    if flags.print_scrontab {
        say(&scrontab(flags)?);
        return Ok(0);
    }
    let store = flags.jobs.open()?;
    let partition = match Partitions::ask() {
        Ok(all) => all.named(flags.jobs.partition.as_ref())?.0.clone(),
        Err(error) => return Ok(terminal::complain(&error, INCOMPLETE)),
    };
    let outcome = Round { flags, store: &store, partition, is_incomplete: false, sent: Vec::new() }.run();
    Ok(outcome.unwrap_or_else(|error| terminal::complain(&error, INCOMPLETE)))
}
