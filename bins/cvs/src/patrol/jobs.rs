//! The jobs of patrols and proofs. Slurm's queue says which are under way, and a job's directory what it has found, so
//! no process has to outlive its `sbatch`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cvs_judge::fleet::{record, troubles};
use cvs_launch::flags::{RunFlags, seconds};
use cvs_launch::slurm::{self, QUERY_DEADLINE};
use cvs_launch::task;
use cvs_model::hostlist;
use cvs_model::ledger::{self, DAY, Errand, HOUR, NodeVisit, Source, Store, Time, Visit};
use cvs_model::rundir::Run;
use cvs_model::terminal;
use cvs_node::child::{self, CommandLine};
use cvs_node::interrupt::is_interrupted;
use cvs_suites::registry::Level;
use cvs_suites::{hostcheck, visit};
use itertools::{Itertools, chain};

use crate::flags::file_flag;
use crate::ledger::Open;
use crate::target::ACCEPTANCE;

const LOG: &str = "job.log";
/// A job that has not started by then has lost its nodes to a user.
pub const LONGEST_QUEUE: Time = 120;
/// Of a job's time, for stopping and saving.
const SECONDS_TO_STOP: u32 = 25;
const RUNS_ARE_KEPT: Time = 2 * DAY;
const MOST_RUNS: usize = 500;
/// A job with a dead node stays COMPLETING until Slurm marks that node down, or for ever if a process cannot be killed.
const LONGEST_ENDING: Time = 600;
/// How long the controller may be silent while we wait.
const LONGEST_SILENCE: Time = 120;
/// The shortest and the longest between two questions to the controller.
const PAUSES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(15));

#[derive(clap::Args)]
#[group(id = "jobs")]
pub struct Flags {
    /// The ledger's directory, on a file system that the nodes share
    #[arg(long, value_name = "DIR")]
    pub state: PathBuf,

    /// Expected values and limits, as for cvs run acceptance
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    config: Option<PathBuf>,

    /// The partition whose nodes are tested [default: Slurm's]
    #[arg(short, long, env = "SBATCH_PARTITION")]
    pub partition: Option<String>,

    /// The account that the jobs are charged to
    #[arg(short = 'A', long)]
    pub account: Option<String>,

    /// The quality of service of the jobs
    #[arg(short, long)]
    qos: Option<String>,

    /// How long a step may make no progress
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// Run by sh for each finding that is new or cleared, with that finding as JSON on its standard input
    #[arg(long, value_name = "COMMAND")]
    pub notify: Option<String>,

    /// Flags of sbatch for every job, such as --gres or --constraint
    #[arg(last = true, value_name = "FLAGS FOR sbatch")]
    pub for_sbatch: Vec<String>,
}

impl Flags {
    pub fn check(&self) -> Result<()> {
        let run = RunFlags { config: self.config.clone(), ..RunFlags::default() };
        run.config_file()?.as_ref().map(cvs_suites::Overrides::check).transpose()?;
        Ok(())
    }

    pub fn open(&self) -> Result<Store> {
        self.check()?;
        ensure!(
            slurm::is_at_hand(),
            "there is no Slurm here; cvs run acceptance --state DIR tests this machine"
        );
        Store::create(&self.state)
    }

    fn timeout(&self) -> Option<String> {
        self.timeout.map(|timeout| format!("--timeout={}", timeout.as_secs()))
    }

    /// Those that `sbatch` takes too.
    pub fn of_site(&self) -> impl Iterator<Item = String> {
        let all = [("partition", &self.partition), ("account", &self.account), ("qos", &self.qos)];
        all.into_iter().filter_map(|(flag, value)| Some(format!("--{flag}={}", value.as_ref()?)))
    }

    /// Less those for `sbatch`, and with paths that hold from any directory.
    pub fn words(&self) -> Result<Vec<String>> {
        let files =
            chain(file_flag("--state", &Some(self.state.clone()))?, file_flag("--config", &self.config)?);
        let notify = self.notify.iter().map(|command| format!("--notify={command}"));
        Ok(chain!(files, self.of_site(), self.timeout(), notify).collect())
    }

    /// What follows each `cvs run` of a job.
    fn requests(&self, errand: &Errand) -> Result<Vec<Vec<String>>> {
        let level = if errand.source == Source::Proof { Level::Standard } else { Level::Quick };
        let (all, alone) = (visit::rungs(level), visit::rungs_alone());
        let is_due = |rung: &&String| {
            // The host checks tell the later tests what hardware there is, and bring the config's waivers.
            *rung == hostcheck::SUITE
                || (errand.rungs.contains(*rung) && (errand.nodes.len() > 1 || alone.contains(*rung)))
        };
        let ladder = chain!(
            [ACCEPTANCE.into(), format!("--level={}", level.name())],
            all.iter().filter(|rung| !is_due(rung)).map(|rung| format!("--without={rung}")),
            file_flag("--config", &self.config)?,
        );
        Ok(chain([ladder.collect()], errand.requests.clone()).collect())
    }
}

pub struct Order<'a> {
    pub name: String,
    pub errand: &'a Errand,
    pub partition: &'a str,
    pub minutes: u32,
    /// Lines of shell that come before all else.
    pub first: String,
    pub for_sbatch: Vec<String>,
}

pub fn fresh_name(source: Source) -> String {
    format!("cvs-{}", task::fresh_step_id(source.name()))
}

/// When a job was submitted, which its name tells.
fn submitted(name: &str) -> Time {
    let stamp = name.split('-').nth(2).filter(|stamp| stamp.len() == 16 && stamp.is_ascii());
    let parts =
        stamp.map(|own| [&own[..4], "-", &own[4..6], "-", &own[6..11], ":", &own[11..13], ":", &own[13..]]);
    parts.and_then(|parts| ledger::time_of(&parts.concat())).unwrap_or_default()
}

fn script(flags: &Flags, order: &Order, store: &Store) -> Result<String> {
    let own = std::env::current_exe()?.display().to_string();
    let out = format!("--out={}", store.job_dir(&order.name).display());
    let mut lines = vec![
        format!("#!/bin/bash\n{}unset SLURM_STEP_ID", order.first),
        r#"[ -z "${CVS_PROFILE-}" ] || . "$CVS_PROFILE" || exit 2"#.into(),
        // Slurm's own limit is checked only now and then, and a site's OverTimeLimit stretches it.
        format!("end={}", order.minutes * 60 - SECONDS_TO_STOP),
        r#"run() { left=$((end - SECONDS)); ((left < 1)) || timeout --foreground -s USR1 -k 20 $left "$@"; }"#.into(),
    ];
    for request in flags.requests(order.errand)? {
        let words = chain!([own.clone(), "run".into(), out.clone()], flags.timeout(), request).collect_vec();
        lines.push(format!("run {}", shlex::try_join(words.iter().map(String::as_str))?));
    }
    Ok(lines.join("\n") + "\n")
}

/// Gives the job's id.
pub fn submit(flags: &Flags, open: &Open, order: &Order) -> Result<String> {
    let (directory, minutes) = (open.store.job_dir(&order.name), order.minutes);
    let mut command = slurm::command(["sbatch", "--parsable", "--no-requeue", "--exclusive", "--mem=0"])
        .with(flags.of_site())
        .with([
            format!("--partition={}", order.partition),
            format!("--nodelist={}", hostlist::fold(&order.errand.nodes)),
            format!("--nodes={}", order.errand.nodes.len()),
            format!("--time={minutes}"),
            format!("--deadline=now+{}seconds", Time::from(minutes) * 60 + LONGEST_QUEUE),
        ])
        .with(chain(&order.for_sbatch, &flags.for_sbatch))
        .with([
            format!("--job-name={}", order.name),
            format!("--output={}/{LOG}", directory.display().to_string().replace('%', "%%")),
        ]);
    // Under scrontab we are a job ourselves, whose size the new one must not inherit.
    let is_of_our_job = |name: &String| {
        (name.starts_with("SLURM_") && !name.starts_with("SLURM_CONF") && name != "SLURM_MPI_TYPE")
            || ["CVS_EXPECT", slurm::CHOSEN_NODES].contains(&name.as_str())
    };
    command
        .unset
        .extend(std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_of_our_job));
    let command = CommandLine { input: Some(script(flags, order, open.store)?), ..command };
    open.store.begin_job(&order.name, order.errand, &open.lock)?;
    // Its directory stays if this fails, since a controller that was slow to answer may still start the job.
    let reply = child::answer(&command, QUERY_DEADLINE).context("sbatch did not take the job")?;
    Ok(reply.trim().split(';').next().unwrap_or_default().into())
}

pub struct Queued {
    pub id: String,
    pub is_pending: bool,
}

/// This ledger's jobs that Slurm still has, by name.
pub fn queue(store: &Store) -> Result<BTreeMap<String, Queued>> {
    let names = store.jobs()?;
    let listed = slurm::ask(["squeue", "--noheader", "--all", "--format=%i %T %j"])
        .context("squeue does not list the jobs")?;
    let rows = listed.lines().filter_map(|line| line.splitn(3, ' ').collect_tuple());
    let is_stuck = |state, name| state == "COMPLETING" && ledger::now() > submitted(name) + HOUR;
    let ours = rows.filter(|&(_, state, name)| names.iter().any(|own| own == name) && !is_stuck(state, name));
    Ok(ours
        .map(|(id, state, name)| (name.into(), Queued { id: id.into(), is_pending: state == "PENDING" }))
        .collect())
}

/// Slurm applies a deadline only to a job that its scheduler comes to.
pub fn cancel_stale(queue: &BTreeMap<String, Queued>) {
    for (_, job) in
        queue.iter().filter(|(name, job)| job.is_pending && ledger::now() > submitted(name) + LONGEST_QUEUE)
    {
        let _ = slurm::ask(["scancel", "--state=PENDING", &job.id]);
    }
}

/// Until `is_over` says so of the queue, which takes jobs of these `minutes`.
pub fn wait(store: &Store, minutes: u32, is_over: impl Fn(&BTreeMap<String, Queued>) -> bool) -> Result<()> {
    let (started, mut heard) = (ledger::now(), ledger::now());
    loop {
        match queue(store) {
            Ok(queue) if is_over(&queue) => return Ok(()),
            Ok(queue) => (_, heard) = (cancel_stale(&queue), ledger::now()),
            Err(error) if ledger::now() > heard + LONGEST_SILENCE => return Err(error),
            Err(_) => {}
        }
        ensure!(
            ledger::now() < started + Time::from(minutes) * 60 + LONGEST_QUEUE + LONGEST_ENDING,
            "a job is long past its time limit; see squeue. A later round collects what it has found"
        );
        let pause = Duration::from_secs(ledger::now().saturating_sub(started) / 10).clamp(PAUSES.0, PAUSES.1);
        for _ in 0..pause.div_duration_f64(PAUSES.0) as u32 {
            std::thread::sleep(PAUSES.0);
            if is_interrupted() {
                bail!("interrupted; the next round collects what its jobs have found");
            }
        }
    }
}

/// `None` for a job that never started.
fn visit_of(open: &Open, name: &str, errand: &Errand) -> Option<Visit> {
    let (directory, kept) = (open.store.job_dir(name), open.store.run_dir(name));
    let visit = match Run::read(&directory) {
        Ok(run) => visit::of(run, Some((errand, &open.ledger)), ledger::now()),
        Err(_) if directory.join(LOG).exists() => {
            let unknown = Some(format!("its job tested nothing; see {}", kept.join(LOG).display()));
            let own = NodeVisit { unknown, left: errand.rungs.clone(), ..NodeVisit::default() };
            let nodes = errand.nodes.iter().map(|node| (node.clone(), own.clone())).collect();
            Visit { id: name.into(), source: errand.source, time: submitted(name), nodes, ..Visit::default() }
        }
        Err(_) => return None,
    };
    Some(Visit { run_dir: Some(kept.display().to_string()), ..visit })
}

/// Records and saves what the jobs that have ended found, and gives their visits.
pub fn collect(open: &mut Open, queue: &BTreeMap<String, Queued>) -> Result<Vec<Visit>> {
    let (store, mut visits) = (open.store, Vec::new());
    let ended = store.jobs()?.into_iter().filter(|name| !queue.contains_key(name));
    for name in ended.sorted_by_key(|name| submitted(name)) {
        let errand =
            store.errand(&name).inspect_err(|error| terminal::warn(format!("{error:#}"))).ok().flatten();
        if let Some(visit) = errand.and_then(|errand| visit_of(open, &name, &errand)) {
            record::visit(&mut open.ledger, &visit);
            visits.push((name, visit));
        } else if ledger::now() > submitted(&name) + 2 * LONGEST_QUEUE {
            let _ = std::fs::remove_dir_all(store.job_dir(&name));
        }
    }
    open.save()?;
    for (name, _) in &visits {
        let (from, to) = (store.job_dir(name), store.run_dir(name));
        std::fs::rename(&from, to).with_context(|| format!("cannot move {}", from.display()))?;
    }
    remove_old_runs(open)?;
    Ok(visits.into_iter().map(|(_, visit)| visit).collect())
}

/// The ledger has their findings and figures. One that is the evidence of an open finding stays.
fn remove_old_runs(open: &Open) -> Result<()> {
    let open_troubles = open.ledger.troubles.iter().filter(|trouble| troubles::is_open(trouble));
    let needed =
        BTreeSet::from_iter(open_troubles.filter_map(|trouble| trouble.run_dir.as_ref()).map(PathBuf::from));
    let newest_first =
        open.store.runs()?.into_iter().sorted_by_key(|name| std::cmp::Reverse(submitted(name)));
    for (index, name) in newest_first.enumerate().filter(|(_, name)| submitted(name) > 0) {
        let (path, is_old) = (open.store.run_dir(&name), ledger::now() > submitted(&name) + RUNS_ARE_KEPT);
        if (is_old || index >= MOST_RUNS) && !needed.contains(&path) {
            let _ = std::fs::remove_dir_all(path);
        }
    }
    open.store.remove_old_drafts();
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_name_tells_when_it_was_submitted() {
        assert_eq!(submitted("cvs-patrol-20261231T140242Z-000001-77"), 1_798_725_762);
        assert!(ledger::now().abs_diff(submitted(&fresh_name(Source::Proof))) < 600);
        assert_eq!(submitted("an operator's own"), 0);
    }
}
