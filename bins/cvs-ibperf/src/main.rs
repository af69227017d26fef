//! `cvs-ibperf`: perftest between the NICs of a cluster, coordinated by one MPI rank on each node.

mod cases;
mod flags;
mod import;
mod install;
mod local_node;
mod perftest;
mod round;
mod setup;

use std::process::ExitCode;

use anyhow::Result;
use cvs_model::record::Record;
use cvs_model::terminal::{self, say};
use cvs_ranks::Ranks;
use cvs_ranks::watchdog::Watchdog;
use cvs_ranks::world::{self, JointStep, SharedWriter};
use cvs_suites::ibperf::{CASES, Config, SUITE};

use flags::{Command, Flags};
use local_node::LocalNode;
use setup::Setup;

fn main() -> ExitCode {
    let flags = terminal::parse::<Flags>();
    let outcome = match &flags.command {
        Some(Command::Import(flags)) => import::run(flags),
        Some(Command::Install(flags)) => install::run(flags),
        None => run(&flags),
    };
    terminal::exit_code(outcome)
}

fn run(flags: &Flags) -> Result<u8> {
    if flags.common.list {
        say(&CASES.map(|(name, about)| format!("{name:<30}{about}\n")).concat());
        return Ok(0);
    }
    let (of_file, site_rows, notes) = flags.common.run.load_with_rows(Config::load, SUITE)?;
    let config = flags.config.clone().or(of_file);
    if flags.common.run.dry_run {
        let describe = |ranks: Option<u32>| {
            Ok(setup::describe(&LocalNode::survey(flags, &config, &site_rows), ranks.unwrap_or(1)))
        };
        return world::dry_run(&notes, describe);
    }

    let writer = SharedWriter::default();
    let (seconds, own) = (flags.timeout.as_secs(), writer.clone());
    let watchdog = Watchdog::start(flags.timeout, flags.common.step.is_some(), move |peer| {
        own.give_up("the other ranks", seconds, [Record::Stalled { peer, seconds }])
    });
    if flags.world.is_a_trial() {
        return flags.world.try_out(watchdog);
    }
    let mut step = JointStep::announce(&flags.common, SUITE, None)?;
    step.plan.notes = notes;
    let local = LocalNode::survey(flags, &config, &site_rows);
    let ranks = Ranks::join(watchdog)?;
    match Setup::agree(&ranks, &local, step).and_then(|setup| Ok((setup.step.open(&ranks, &writer)?, setup)))
    {
        Ok((directory, setup)) => {
            cases::run(&ranks, &setup, &local, &writer, &directory).or_else(|error| ranks.abort(&error))
        }
        Err(error) => ranks.refuse(error),
    }
}
