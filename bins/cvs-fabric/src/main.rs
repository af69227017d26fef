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
use cvs_launch::greeting;
use cvs_launch::launcher::PROBE_REPLY;
use cvs_launch::progress::{Progress, Signal};
use cvs_launch::task::{self, SrunTask};
use cvs_model::record::Record;
use cvs_model::rundir::RankWriter;
use cvs_model::size;
use cvs_model::terminal::{self, BAD_USAGE, remark, say};
use cvs_model::text::{counted, figure};
use cvs_ranks::Ranks;
use cvs_ranks::watchdog::Watchdog;
use cvs_suites::Overrides;
use cvs_suites::fabric::{self, Campaign, Settings, Test};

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
    if flags.greet {
        let (ranks, node) = (Ranks::join(watchdog, || {})?, task::node_name());
        ranks.greet(&greeting::peers(ranks.rank(), ranks.size()), |peer| {
            greeting::tell(ranks.rank(), &node, peer)
        });
        return Ok(0);
    }
    let is_supervised = flags.common.step.is_some();
    let proposal = Proposal::announce(run_dir, flags, srun, settings, notes)?;
    let ranks = Ranks::join(watchdog, if is_supervised { || Signal::Alive.send() } else { || {} })?;
    let (setup, campaign) = match Setup::agree(&ranks, proposal, &writer) {
        Ok(agreed) => agreed,
        Err(error) if ranks.rank() == 0 => return Err(error),
        Err(_) => return Ok(BAD_USAGE),
    };
    Ok(measure(&ranks, setup, campaign, &writer, is_supervised)
        .unwrap_or_else(|error| ranks.abort(&task::node_name(), &error)))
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
fn measure(
    ranks: &Ranks,
    setup: Setup,
    campaign: Campaign,
    writer: &SharedWriter,
    is_supervised: bool,
) -> Result<u8> {
    let progress = match ranks.rank() {
        0 if is_supervised => Progress::Supervised,
        0 => {
            warn_of(&setup.plan.notes);
            Progress::for_a_person()
        }
        _ => Progress::Silent,
    };
    let campaign = Sweep::new(ranks, &setup, campaign, writer, progress).run()?;
    // Under a supervisor the report gives the verdict, and srun would print a failing code as every node's error.
    if is_supervised {
        return Ok(0);
    }
    ranks.decide(|| {
        let assessment = fabric::assess(
            &[&campaign.into_step(setup.step, setup.launch, setup.plan)],
            &Overrides::default(),
        );
        let (summary, run_dir) = (summary::render(&assessment), setup.run_dir.display());
        say(&format!("{summary}\nSaved in {run_dir}; `cvs-report {run_dir}` writes the page."));
        assessment.verdict().code()
    })
}

fn dry_run(settings: &Settings, ranks: u32) -> String {
    // What an estimate assumes, knowing nothing of the fabric.
    const BYTES_PER_SECOND: f64 = 12.5e9;
    const LATENCY_SECONDS: f64 = 5e-6;
    let (pairs, rounds) = match settings.quick {
        true => {
            let rounds = schedule::packed_rounds(
                &Vec::from_iter(schedule::quick_pairs(&Vec::from_iter(0..ranks))),
                ranks,
            );
            (rounds.iter().map(Vec::len).sum(), rounds.len() as u32)
        }
        false => (ranks as usize * (ranks as usize - 1) / 2, schedule::round_count(ranks)),
    };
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
    let pairs = counted(pairs, "pair");
    format!(
        "Would measure {pairs} of {ranks} ranks in {}:\n{}",
        counted(rounds as usize, "round"),
        settings.tests.iter().map(line).collect::<String>()
    )
}
