//! `cvs-fabric`: bandwidth and latency between every pair of MPI ranks.

mod exchange;
mod flags;
mod payload;
mod setup;
mod sweep;

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use clap::Parser;
use cvs_judge::{schedule, summary};
use cvs_launch::launcher::PROBE_REPLY;
use cvs_launch::progress::{Progress, Signal};
use cvs_launch::task::{self, SrunTask};
use cvs_model::record::Record;
use cvs_model::rundir::{RankFile, RankWriter, Step};
use cvs_model::size;
use cvs_model::terminal::{self, BAD_USAGE, remark, say};
use cvs_model::text::{counted, figure};
use cvs_ranks::Ranks;
use cvs_ranks::watchdog::Watchdog;
use cvs_suites::Overrides;
use cvs_suites::fabric::{self, Settings, Test};

use flags::Flags;
use setup::{Proposal, Setup};
use sweep::Sweep;

const PROGRAM: &str = "cvs-fabric";

/// This rank's file, which the watchdog writes to as well. It is empty before set-up and after the end.
type SharedWriter = Arc<Mutex<Option<RankWriter>>>;

fn main() -> ExitCode {
    terminal::exit_code(PROGRAM, run(&Flags::parse()))
}

fn run(flags: &Flags) -> Result<u8> {
    if flags.common.list {
        say(&Test::ALL.map(|test| format!("{:<22}{}\n", test.name(), test.about())).concat());
        return Ok(0);
    }
    let run_dir = flags.common.run.run_dir();
    let (settings, notes) = flags.settings(&run_dir)?;
    let srun = SrunTask::current()?;
    if flags.common.run.dry_run {
        if srun.as_ref().is_none_or(|srun| srun.rank == 0) {
            warn_of(&notes);
            let ranks =
                srun.map(|srun| srun.tasks).or(task::mpirun_ranks()).or(task::number("SLURM_JOB_NUM_NODES"));
            say(&dry_run(&settings, ranks.unwrap_or(2).max(2)));
        }
        return Ok(0);
    }

    let writer = SharedWriter::default();
    let watchdog = start_watchdog(flags, writer.clone());
    if flags.probe {
        let ranks = Ranks::join(watchdog, || {})?;
        say(&format!("{PROBE_REPLY} {}", ranks.size()));
        return Ok(0);
    }
    let is_supervised = flags.common.step.is_some();
    let proposal = Proposal::announce(run_dir, flags.common.step.clone(), srun, &settings, notes)?;
    let ranks = Ranks::join(watchdog, if is_supervised { || Signal::Alive.send() } else { || {} })?;
    let setup = match Setup::agree(&ranks, proposal, &writer) {
        Ok(setup) => setup,
        Err(error) if ranks.rank() == 0 => return Err(error),
        Err(_) => return Ok(BAD_USAGE),
    };
    let verdict = measure(&ranks, setup, &writer, is_supervised)
        .unwrap_or_else(|error| ranks.abort(&task::node_name(), &error));
    // Under a supervisor the report gives the verdict, and srun would print a failing code as every node's error.
    Ok(if is_supervised { 0 } else { verdict })
}

fn warn_of(notes: &[String]) {
    notes.iter().for_each(|note| remark(&format!("{PROGRAM}: warning: {note}")));
}

fn start_watchdog(flags: &Flags, writer: SharedWriter) -> Watchdog {
    let seconds = flags.timeout.as_secs();
    Watchdog::start(flags.timeout, move |peer| {
        let awaited = peer.map_or("the other ranks".into(), |peer| format!("rank {peer}"));
        remark(&format!(
            "{PROGRAM}: {}: giving up after {seconds} s of waiting for {awaited}",
            task::node_name()
        ));
        let writer = writer.lock().ok().and_then(|mut writer| writer.take());
        if let Some(Err(error)) = writer.map(|mut writer| writer.append(&Record::Stalled { peer, seconds })) {
            remark(&format!("{PROGRAM}: {error:#}"));
        }
    })
}

/// Runs the tests, and gives every rank the same exit code.
fn measure(ranks: &Ranks, setup: Setup, writer: &SharedWriter, is_supervised: bool) -> Result<u8> {
    let progress = match ranks.rank() {
        0 if is_supervised => Progress::Supervised,
        0 => {
            warn_of(&setup.plan.notes);
            Progress::for_a_person()
        }
        _ => Progress::Silent,
    };
    let records = Sweep::new(ranks, &setup, writer, progress).run()?;
    ranks.decide(|| {
        let file = |((rank, records), node): ((u32, Vec<Record>), String)| RankFile {
            node,
            rank,
            records,
            damage: None,
        };
        let nodes = setup.plan.endpoints.iter().map(|endpoint| endpoint.node.clone());
        let files = (0..).zip(records).zip(nodes).map(file).collect();
        let step = Step { id: setup.step, launch: setup.launch, plan: Some(setup.plan), files };
        let assessment = fabric::assess(&[&step], &Overrides::default());
        if !is_supervised {
            say(&format!(
                "{}\nSaved in {1}; `cvs-report {1}` writes the page.",
                summary::render(&assessment),
                setup.run_dir.display()
            ));
        }
        assessment.verdict().code()
    })
}

fn dry_run(settings: &Settings, ranks: u32) -> String {
    // What an estimate assumes, knowing nothing of the fabric.
    const BYTES_PER_SECOND: f64 = 12.5e9;
    const LATENCY_SECONDS: f64 = 5e-6;
    let rounds = schedule::round_count(ranks);
    let line = |test: &Test| {
        let (what, seconds) = match test {
            Test::Bandwidth => {
                let (ways, turns) = if settings.unidirectional {
                    ("each direction in turn", 2.0)
                } else {
                    ("both directions at once", 1.0)
                };
                // Checking the payload takes about as long again.
                let seconds =
                    2.0 * turns * f64::from(settings.biters) * settings.bsize as f64 / BYTES_PER_SECOND;
                (format!("{} messages of {}, {ways}", settings.biters, size::format(settings.bsize)), seconds)
            }
            Test::Latency => {
                let seconds = 2.0
                    * f64::from(settings.liters)
                    * (LATENCY_SECONDS + settings.lsize as f64 / BYTES_PER_SECOND);
                (format!("{} round trips of {}", settings.liters, size::format(settings.lsize)), seconds)
            }
        };
        format!(
            "  {}: {what}; about {} s at 100 Gb/s, retests aside\n",
            test.name(),
            figure(seconds * f64::from(rounds))
        )
    };
    let pairs = counted(ranks as usize * (ranks as usize - 1) / 2, "pair");
    format!(
        "Would measure {pairs} of {ranks} ranks in {}:\n{}",
        counted(rounds as usize, "round"),
        settings.tests.iter().map(line).collect::<String>()
    )
}
