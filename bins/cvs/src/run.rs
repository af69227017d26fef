//! `cvs run`: check the flags, have each suite supervised, and report whatever happened.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use cvs_launch::slurm::Allocation;
use cvs_launch::supervisor::{INTERRUPTED, Supervisor};
use cvs_launch::task::{self, sibling};
use cvs_model::terminal::{self, BAD_USAGE, INCOMPLETE, remark, say};

use crate::again;
use crate::flags::Flags;
use crate::job::Job;
use crate::suites::{Start, Suite, run_in_foreground};

pub fn run(flags: &Flags) -> Result<u8> {
    if let Some(suite) = flags
        .suite
        .filter(|_| ["--help", "-h", "--list", "--version"].iter().any(|flag| flags.passes_on(flag)))
    {
        return run_in_foreground(&[vec![sibling(suite.binary)?], flags.passed_on.clone()].concat());
    }
    if let Some(Suite { start: Start::Installer(tool), binary, .. }) = flags.suite {
        let dry_run = Vec::from_iter(flags.run.dry_run.then(|| "--dry-run".into()));
        let install = [sibling(binary)?, "install".into()]
            .into_iter()
            .chain(tool.iter().map(|&tool| tool.into()))
            .collect();
        return run_in_foreground(&[install, flags.file_flags()?, dry_run, flags.passed_on.clone()].concat());
    }
    ensure!(
        flags.suite.is_some() || flags.passed_on.is_empty(),
        "flags after the -- are for one suite's binary; name the suite"
    );
    let run_dir = std::path::absolute(flags.run.run_dir())?;
    let report = [sibling("cvs-report")?, run_dir.display().to_string()];
    let requests = if flags.resume || flags.only_failed {
        again::requests(flags, &run_dir)?
    } else {
        vec![flags.clone()]
    };
    let (allocation, supervisor) = (Allocation::current()?, Supervisor::new(flags.timeout())?);
    let jobs = requests
        .iter()
        .map(|flags| Job::new(flags, &run_dir, allocation.as_ref(), &supervisor))
        .collect::<Result<Vec<_>>>()?;

    // The binaries know their own flags and config best, and a mistake in them should cost no launch.
    for job in &jobs {
        if let code @ 1.. = job.check()? {
            return Ok(code);
        }
    }
    if flags.is_dry_run() {
        return Ok(0);
    }
    let mut is_whole = true;
    for job in &jobs {
        if supervisor.is_interrupted() {
            remark(&format!("cvs: {} was not started: {INTERRUPTED}", job.suite.name));
            is_whole = false;
            continue;
        }
        match job.run() {
            Ok(()) => {}
            Err(error) if !run_dir.join("run.json").exists() => return Err(error),
            Err(error) => {
                terminal::complain("cvs", &error, INCOMPLETE);
                is_whole = false;
            }
        }
    }
    let verdict = match run_in_foreground(&report) {
        Ok(BAD_USAGE) => INCOMPLETE,
        // What was never started, or could not be saved, is not in the report.
        Ok(0) if !is_whole => INCOMPLETE,
        Ok(verdict) => verdict,
        Err(error) => terminal::complain("cvs", &error, INCOMPLETE),
    };
    if jobs.iter().any(|job| job.suite.is_rccl()) {
        copy_report(&run_dir);
    }
    Ok(verdict)
}

/// Scripts that were written for CVS look for RCCL's page in the temporary directory.
fn copy_report(run_dir: &Path) {
    let copy =
        std::env::temp_dir().join(task::fresh_step_id("").replacen('-', "rccl_perf_report_", 1) + ".html");
    let copied = File::open(run_dir.join("report.html"))
        .and_then(|mut page| io::copy(&mut page, &mut File::create_new(&copy)?));
    match copied {
        Ok(_) => say(&format!("A copy: {}", copy.display())),
        Err(error) => remark(&format!("cvs: warning: cannot copy the report to {}: {error}", copy.display())),
    }
}
