//! `cvs-fabric`: ClusterKit's tests of the fabric, the memory and the GPUs' links, as MPI ranks.

mod collectives;
mod estimate;
mod exchange;
mod flags;
mod gpu;
mod import;
mod journal;
mod link;
mod link_watch;
mod memory;
mod pattern;
mod payload;
mod prober;
mod rail;
mod setup;
mod sweep;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use cvs_launch::progress::Progress;
use cvs_launch::{task, verdict};
use cvs_model::plan::Endpoint;
use cvs_model::record::Record;
use cvs_model::terminal::{self, say};
use cvs_node::snapshot;
use cvs_ranks::Ranks;
use cvs_ranks::watchdog::Watchdog;
use cvs_ranks::world::{self, JointStep, SharedWriter};
use cvs_suites::fabric::{SUITE, Settings, SweepResults, Test, nics};

use flags::{Command, Flags};
use gpu::{AtWork, Gpus};
use journal::Journal;
use rail::Rail;
use setup::Setup;
use sweep::Sweep;

fn main() -> ExitCode {
    terminal::exit_code(run(&terminal::parse::<Flags>()))
}

fn run(flags: &Flags) -> Result<u8> {
    if let Some(Command::Import(flags)) = &flags.command {
        return import::run(flags);
    }
    if flags.mpi_library {
        say(&Ranks::library().unwrap_or_default());
        return Ok(0);
    }
    if flags.common.list {
        say(&Test::ALL.map(|test| format!("{:<22}{}\n", test.name(), test.about())).concat());
        return Ok(0);
    }
    if flags.list_nics {
        let node_nics = rail::node_nics(&snapshot::take_here(flags.timeout / 2, false, false).host);
        say(&format!("{}{}", nics::MARK, serde_json::to_string(&node_nics)?));
        return Ok(0);
    }
    if let Some(traffic_class) = flags.prober {
        return prober::run(traffic_class, flags.timeout);
    }
    let (settings, notes) = flags.settings()?;
    if flags.probe_class {
        let of_nccl = || task::variable("NCCL_IB_TC")?.parse().ok();
        if settings.has_probes() {
            say(&settings.traffic_class.or_else(of_nccl).unwrap_or(0).to_string());
        }
        return Ok(0);
    }
    if flags.selected {
        say(&serde_json::to_string(&settings.tests)?);
        return Ok(0);
    }

    if flags.common.run.dry_run {
        return world::dry_run(&notes, |ranks| describe(flags, settings, ranks));
    }

    let cpus = task::cpus();
    let rail = flags.rail.as_deref().map(|name| Rail::select(name, &cpus)).transpose();
    gpu::prepare_environment();
    let (writer, at_work) = (SharedWriter::default(), Arc::<AtWork>::default());
    let watchdog = start_watchdog(flags, writer.clone(), at_work.clone());
    if flags.world.is_a_trial() {
        return flags.world.try_out(watchdog);
    }
    let is_supervised = flags.common.step.is_some();
    let mut step = JointStep::announce(&flags.common, SUITE, flags.rail.clone())?;
    step.plan.notes = notes;
    let devices = gpu::find(&settings, flags.timeout / 2);
    let (ranks, mut results) = (Ranks::join(watchdog)?, SweepResults::new(settings));
    let agreed = ranks.agree(rail).and_then(|rail| {
        let gpus = devices.iter().flatten().map(|device| device.address.clone()).collect();
        let link = rail::nic_link(rail.as_ref());
        let (line_rate_gbit_per_s, pcie) =
            (link.map(|link| link.gbit_per_s), link.and_then(|link| link.pcie));
        let own = Endpoint { line_rate_gbit_per_s, pcie, gpus, ..Endpoint::default() };
        let plan = |step| Setup::new(flags, step, &mut results);
        let setup = step.agree(&ranks, own, flags.scopes.as_deref(), plan)?;
        setup.step.open(&ranks, &writer).map(|_| (setup, rail))
    });
    let (setup, rail) = match agreed {
        Ok(agreed) => agreed,
        Err(error) => return ranks.refuse(error),
    };
    let (own, plan) = (ranks.rank() as usize, &setup.step.plan);
    let gpus = Gpus::new(devices, &plan.endpoints[own].gpus, &setup.failed_gpus[own], cpus.clone(), at_work);
    plan.notes.iter().filter(|_| own == 0 && !is_supervised).for_each(terminal::warn);
    let sweep = Sweep {
        ranks: &ranks,
        setup: &setup,
        journal: Journal::new(&writer, results),
        progress: Progress::of_rank(ranks.rank(), is_supervised),
        gpus: &gpus,
        cpus,
        rail,
    };
    Ok(measure(sweep, is_supervised).unwrap_or_else(|error| ranks.abort(&error)))
}

fn start_watchdog(flags: &Flags, writer: SharedWriter, at_work: Arc<AtWork>) -> Watchdog {
    let seconds = flags.timeout.as_secs();
    Watchdog::start(flags.timeout, flags.common.step.is_some(), move |peer| {
        let hung = at_work.hung(seconds);
        let gpu = hung.as_ref().and_then(|hung| Some(format!("GPU {}", hung.device.as_ref()?)));
        let awaited = gpu.or(peer.map(|peer| format!("rank {peer}"))).unwrap_or("the other ranks".into());
        let troubles = at_work.take_troubles().into_iter().chain(hung).map(Record::Trouble);
        writer.give_up(&awaited, seconds, troubles.chain([Record::Stalled { peer, seconds }]));
    })
}

/// Runs the tests, and gives every rank the same exit code.
fn measure(sweep: Sweep, is_supervised: bool) -> Result<u8> {
    let (ranks, JointStep { run_dir, id, launch, plan }) = (sweep.ranks, &sweep.setup.step);
    let results = sweep.run()?;
    // Under a supervisor the report gives the verdict, and srun would print a failing code as every node's error.
    if is_supervised {
        return Ok(0);
    }
    ranks.decide(|| {
        let step = results.into_step(id.clone(), launch.clone(), plan.clone());
        verdict::tell(&cvs_suites::assess_steps(&[&step]), run_dir)
    })
}

fn describe(flags: &Flags, mut settings: Settings, ranks: Option<u32>) -> Result<String> {
    // Ranks that share a node have names that only the run knows.
    let nodes = Some(setup::job_nodes()).filter(|nodes| nodes.len() > 1 && Some(nodes.len() as u32) == ranks);
    setup::read_round_files(flags, &mut settings, nodes.as_deref(), None)?;
    let has_probes = flags.common.step.is_some() && ranks > Some(1) && settings.has_probes();
    let probes = if has_probes { estimate::of_probes() } else { "" };
    Ok(estimate::describe(&settings, ranks.unwrap_or(2).max(2)) + probes)
}
