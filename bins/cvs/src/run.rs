//! `cvs run`: check the flags, have each suite supervised, and report whatever happened.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cvs_launch::slurm::{self, Allocation};
use cvs_launch::task::{self, sibling};
use cvs_model::ending::INTERRUPTED;
use cvs_model::rundir::Run;
use cvs_model::terminal::{self, BAD_USAGE, INCOMPLETE, remark};
use cvs_node::interrupt::is_interrupted;
use cvs_suites::registry::{Installer, Suite, SuiteId};
use itertools::chain;

use crate::flags::{Flags, file_flag};
use crate::job::{Job, Shared};
use crate::ladder::{self, Ladder};
use crate::outputs::{self, Log};
use crate::supervise::Supervisor;
use crate::target::Target;
use crate::{cases, cluster_file, resume};

const MOST_CLOCK_SKEW: Duration = Duration::from_secs(60);

pub fn run(mut flags: Flags) -> Result<u8> {
    let asks_the_binary = ["--help", "-h", "--list", "--version"].iter().any(|flag| flags.passes_on(flag));
    if let Some(suite) = flags.suite.filter(|_| asks_the_binary) {
        return in_foreground(suite.suite().map_or("cvs", |suite| suite.binary), flags.passed_on);
    }
    cases::resolve(&mut flags)?;
    outputs::try_paths(&flags.of_cvs)?;
    let is_an_install = matches!(flags.suite, Some(Target::Install(..)));
    if let Some(path) = flags.of_cvs.cluster_file.as_ref().filter(|_| !is_an_install) {
        // A mistake in the config should not wait in the queue.
        flags.run.config_file()?;
        cluster_file::honour(path, flags.is_dry_run())?;
    }
    let is_named_by_us = flags.run.out.is_none() && task::variable("CVS_RUN_DIR").is_none();
    if is_named_by_us {
        let name = flags.run.run_dir().file_name().unwrap_or_default().to_owned();
        flags.run.out =
            flags.of_cvs.workspace.as_ref().map(|workspace| workspace.join("cvs_runs").join(name));
    }
    let run_dir = std::path::absolute(flags.run.run_dir())?;
    if is_named_by_us && !flags.goes_on() && !is_an_install {
        refuse_another_jobs_run(&run_dir)?;
    }
    let log = flags.of_cvs.log_file.as_deref().filter(|_| !flags.is_dry_run()).map(Log::start).transpose()?;
    let outcome = match flags.suite {
        Some(Target::Install(suite, tool)) => install(suite, tool, &flags),
        _ => measure(&flags, &run_dir),
    };
    let code = outcome.unwrap_or_else(|error| terminal::complain(&error, BAD_USAGE));
    log.into_iter().for_each(|log| log.finish(&run_dir));
    Ok(code)
}

/// A job's id comes again on another cluster, or once Slurm has lost its state. The old results would count as new.
fn refuse_another_jobs_run(run_dir: &Path) -> Result<()> {
    let is_requeued = task::variable("SLURM_RESTART_COUNT").is_some();
    let run = Run::read_of(run_dir, Some("")).ok().filter(|_| !is_requeued);
    let age = run.and_then(|run| humantime::parse_rfc3339(&run.manifest.created).ok()?.elapsed().ok());
    ensure!(
        age.is_none_or(|age| slurm::time_used().is_none_or(|used| age < used + MOST_CLOCK_SKEW)),
        "{} holds the run of an earlier job that had this job's id; name another directory with --out",
        run_dir.display()
    );
    Ok(())
}

/// Runs one of our binaries on this terminal. A crash is not a verdict, and so is incomplete.
pub fn in_foreground(binary: &str, words: impl IntoIterator<Item = String>) -> Result<u8> {
    let status = Command::new(sibling(binary)?).args(words).status();
    let status = status.with_context(|| format!("cannot run {binary}"))?;
    Ok(status.code().filter(|code| (0..=3).contains(code)).map_or(INCOMPLETE, |code| code as u8))
}

fn install(suite: &Suite, installer: &Installer, flags: &Flags) -> Result<u8> {
    if flags.of_cvs.html.is_some() || flags.of_cvs.cluster_file.is_some() {
        remark("cvs: an install runs once, here, into a directory that the nodes share; it leaves no page");
    }
    let words =
        chain!(["install"], installer.tool, flags.run.dry_run.then_some("--dry-run")).map(String::from);
    let config = file_flag("--config", &flags.run.config)?;
    in_foreground(suite.binary, chain!(words, config, flags.passed_on.clone()))
}

fn measure(flags: &Flags, run_dir: &Path) -> Result<u8> {
    ensure!(
        flags.suite.is_some() || flags.passed_on.is_empty(),
        "flags after the -- are for one suite's binary; name the suite"
    );
    let flags = &ladder::as_it_was_begun(flags, run_dir)?;
    let is_a_ladder = flags.suite.is_some_and(|suite| suite.suite().is_none());
    ensure!(is_a_ladder || flags.level.is_none(), "--level is for cvs run acceptance");
    sibling("cvs-report")?;
    let allocation = Allocation::current()?;
    cvs_node::interrupt::catch()?;
    let shared =
        Shared::new(run_dir, allocation.as_ref(), resume::repair(flags, run_dir, allocation.as_ref())?);
    let ladder = is_a_ladder.then(|| Ladder::new(flags, &shared)).transpose()?;
    let requests = match &ladder {
        Some(_) => Vec::new(),
        None if flags.goes_on() => resume::requests(flags, run_dir)?,
        None => vec![flags.clone()],
    };
    let jobs = requests.into_iter().map(|flags| Job::new(flags, &shared)).collect::<Result<Vec<_>>>()?;
    // The binaries know their own flags and config best, and a mistake in them should cost no launch.
    let mut checked = ladder.as_ref().map_or(Ok(0), Ladder::check)?;
    for job in &jobs {
        checked = if checked == 0 { job.check()?.0 } else { checked };
    }
    if checked != 0 || flags.is_dry_run() {
        return Ok(checked);
    }
    flags.ledger.check()?;
    ladder.iter().try_for_each(|ladder| ladder.begin(0))?;
    let mut is_whole = true;
    let mut attempt = |name: &str, run: &dyn Fn() -> Result<()>| {
        let unless_interrupted =
            || if is_interrupted() { bail!("{name} was not started: {INTERRUPTED}") } else { run() };
        match unless_interrupted() {
            Err(error) if !run_dir.join("run.json").exists() && !is_interrupted() => return Err(error),
            Err(error) => (_, is_whole) = (terminal::complain(&error, INCOMPLETE), false),
            Ok(()) => {}
        }
        Ok(())
    };
    jobs.iter().try_for_each(|job| attempt(job.mode.name, &|| Supervisor::new(job)?.run(Vec::new())))?;
    ladder.iter().try_for_each(|ladder| attempt("the doctor", &|| ladder.prove_the_site()))?;
    for rung in ladder.iter().flat_map(|ladder| &ladder.rungs) {
        attempt(rung.job.mode.name, &|| rung.run())?;
    }
    // A chain has a job for the report.
    if flags.chained_through.is_some() {
        return Ok(flags.ledger.feed(run_dir, if is_whole { 0 } else { INCOMPLETE }));
    }
    let verdict = match in_foreground("cvs-report", [run_dir.display().to_string()]) {
        Ok(BAD_USAGE) => INCOMPLETE,
        Ok(verdict) => verdict,
        Err(error) => terminal::complain(&error, INCOMPLETE),
    };
    if jobs.iter().any(|job| job.suite.id == SuiteId::Rccl) {
        // Scripts that were written for CVS look for RCCL's page in the temporary directory.
        let name = task::fresh_step_id("").replacen('-', "rccl_perf_report_", 1) + ".html";
        outputs::copy_page(run_dir, &std::env::temp_dir().join(name), |path| File::create_new(path));
    }
    is_whole &=
        flags.of_cvs.html.iter().all(|path| outputs::copy_page(run_dir, path, |path| File::create(path)));
    // What was never started, or could not be saved, is not in the report.
    Ok(flags.ledger.feed(run_dir, if verdict == 0 && !is_whole { INCOMPLETE } else { verdict }))
}
