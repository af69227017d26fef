//! `cvs-hostcheck`: reads this node, saves what it saw, and gives the node's own verdict.

mod brief;
mod during;
mod flags;
mod nvml;
mod show;
mod snapshot;
mod survey;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use cvs_launch::identity::Identity;
use cvs_launch::progress::Signal;
use cvs_launch::slurm;
use cvs_model::plan::Purpose;
use cvs_model::reading::{Gap, GapKind};
use cvs_model::record::Record;
use cvs_model::rundir::{RankWriter, StepDir};
use cvs_model::terminal::{self, INCOMPLETE, say};
use cvs_node::detach::{self, Finished};
use cvs_node::log::Log;
use cvs_node::survey::Survey;
use cvs_suites::hostcheck::{self, CHECKS, SUITE};

use flags::{Command, Flags};

fn main() -> ExitCode {
    let flags = terminal::parse::<Flags>();
    if flags.common.list {
        let in_cvs = |name| hostcheck::name_in_cvs(name).map(|name| format!(" ({name})")).unwrap_or_default();
        say(&CHECKS
            .map(|check| format!("{:<22}{}{}\n", check.name, check.about, in_cvs(check.name)))
            .concat());
        return ExitCode::SUCCESS;
    }
    let work = || {
        let outcome = match &flags.command {
            Some(Command::Snapshot(flags)) => snapshot::run(flags),
            None if flags.brief => brief::run(&flags),
            None if let [start, end] = flags.during[..] => during::run(&flags, start, end),
            None => run(&flags),
        };
        outcome.unwrap_or_else(|error| ended(terminal::complain(&error, terminal::BAD_USAGE)))
    };
    detach::run(work).unwrap_or_else(|error| terminal::complain(&error, INCOMPLETE)).into()
}

fn ended(exit_code: u8) -> Finished {
    Finished { exit_code, may_never_end: false }
}

fn run(flags: &Flags) -> Result<Finished> {
    let run_dir = flags.common.run.run_dir();
    let (settings, notes) = survey::settings(flags)?;
    let root = flags.target.root()?;
    let claim = flags.target.claim(SUITE, &flags.common.step, flags.timeout);
    let identity = Identity::find(claim, root.as_deref(), &run_dir)?;
    if identity.rank == 0 {
        notes.iter().for_each(terminal::warn);
    }
    let request = survey::request(flags, &settings, root, &identity)?;
    if flags.common.run.dry_run {
        let checks = settings.checks.join(", ");
        let most = flags.timeout.as_secs();
        say(&format!(
            "Would check {checks}.\nIt reads files, and in a job asks Slurm for its GPUs: about a second, and at most {most} s."
        ));
        return Ok(ended(0));
    }
    let (step, writer) = identity.begin(&run_dir, SUITE, Purpose::Sweep, &settings, notes)?;

    let deadline = Some(flags.timeout).filter(|_| request.root == Path::new("/"));
    let of_slurm = std::thread::spawn(move || slurm::gpus_of_this_node(deadline?));
    let mut survey = survey::look(request, &settings);
    let gap = |error| {
        Gap::new(GapKind::Failed, format!("scontrol does not say how many GPUs the node has: {error:#}"))
    };
    survey.host.gres_gpus = of_slurm.join().ok().flatten().map(|listed| listed.map_err(gap));
    let assessment = hostcheck::assess_node(&identity.node, &survey.host, &settings);
    let may_never_end = survey.left_a_read_blocked;
    let saved = save(&step, writer, &identity, survey);
    let mut exit_code = assessment.verdict().code();
    if flags.common.step.is_some() {
        Signal::NodeDone.send();
        exit_code = 0;
    } else {
        show::verdict(&identity, &assessment, &run_dir);
    }
    if flags.common.step.is_none() && !identity.is_srun_task {
        say(&format!("\nSaved in {0}; `cvs-report {0}` writes the page.", run_dir.display()));
    }
    if let Err(error) = saved {
        exit_code = terminal::complain(&error, if exit_code == 0 { INCOMPLETE } else { exit_code });
    }
    Ok(Finished { exit_code, may_never_end })
}

fn save(step: &StepDir, mut writer: RankWriter, identity: &Identity, survey: Survey) -> Result<()> {
    let has_events = survey.host.kernel_log.as_ref().is_ok_and(|log| !log.events.is_empty());
    writer.append(&Record::Host(Box::new(survey.host)))?;
    writer.finish()?;
    if let Some(log) = survey.raw_log.filter(|_| has_events && !step.is_relayed()) {
        Log::at(step.raw_path_of_rank(&identity.node, identity.rank, "kernel.log")).add(log.text.trim_end());
    }
    Ok(())
}
