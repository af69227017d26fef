//! A seeded run through the product's own writers: host checks, then bandwidth and latency on eight rails.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use cvs_model::host::Host;
use cvs_model::hostlist;
use cvs_model::plan::{Endpoint, Launch, Plan, Purpose};
use cvs_model::record::{Pairs, Record, rounded};
use cvs_model::rundir::StepDir;
use cvs_suites::fabric::{self, Pairing, Test};
use cvs_suites::hostcheck;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

const RAILS: usize = 8;
const LEAF: usize = 32;
/// Its first node is a healthy one with eight MI300X.
const SAMPLE: &str = include_str!("../../../samples/format-1/steps/hostcheck-1.0-40381/node01.0.jsonl");

/// Prints the nodes of the planted faults as one host list.
#[derive(Parser)]
struct Flags {
    #[arg(value_parser = clap::value_parser!(u32).range(4..))]
    nodes: u32,
    directory: PathBuf,
    /// A few partners for each node, and not all pairs
    #[arg(long)]
    quick: bool,
    /// A line for each value, as ranks write them, and not one for each test
    #[arg(long)]
    by_the_value: bool,
    /// Plant no fault
    #[arg(long)]
    healthy: bool,
    #[arg(long, default_value = "1")]
    seed: u64,
}

/// The nodes with one slow NIC, with all of them slow, and with a GPU's uncorrectable errors.
type Faults = [Option<usize>; 3];

fn begin(
    directory: &Path,
    id: &str,
    launch: Launch,
    endpoints: &[Endpoint],
    config: serde_json::Value,
) -> Result<StepDir> {
    let step = StepDir::join(directory, id, &launch)?;
    step.agree_on(&Plan {
        endpoints: endpoints.into(),
        config,
        seed: 0,
        purpose: Purpose::Sweep,
        notes: Vec::new(),
        mpi_library: None,
    })?;
    Ok(step)
}

fn launch(suite: &str, endpoints: &[Endpoint]) -> Launch {
    Launch::now(
        suite,
        endpoints.iter().map(|endpoint| endpoint.node.clone()).collect(),
        vec!["synthetic-run".into()],
    )
}

fn hosts(directory: &Path, endpoints: &[Endpoint], faults: Faults) -> Result<()> {
    let model: Box<Host> = SAMPLE
        .lines()
        .find_map(
            |line| if let Ok(Record::Host(host)) = serde_json::from_str(line) { Some(host) } else { None },
        )
        .context("the sample has no host")?;
    let settings =
        hostcheck::Settings { checks: hostcheck::usual(&Default::default()), ..Default::default() };
    let step = begin(
        directory,
        "hostcheck",
        launch(hostcheck::SUITE, endpoints),
        endpoints,
        serde_json::to_value(settings)?,
    )?;
    for (rank, endpoint) in endpoints.iter().enumerate() {
        let mut host = model.clone();
        host.system.serial_number = Ok(format!("SYNTHETIC{rank}"));
        for (index, gpu) in host.gpus.iter_mut().flatten().enumerate() {
            gpu.serial_number = Ok(format!("SYNTHETIC{rank}-{index}"));
            if let Some(Ok(counts)) = gpu
                .ecc
                .iter_mut()
                .flat_map(|blocks| blocks.values_mut())
                .next()
                .filter(|_| faults[2] == Some(rank) && index == 3)
            {
                counts.uncorrected = 2;
            }
        }
        let mut writer = step.rank_writer(&endpoint.node, rank as u32)?;
        writer.append(&Record::Host(host))?;
        writer.finish()?;
    }
    Ok(())
}

fn rail(
    flags: &Flags,
    endpoints: &[Endpoint],
    faults: Faults,
    index: usize,
    random: &mut ChaCha8Rng,
) -> Result<()> {
    let (name, tests) = (Some(format!("rail{index}")), [Test::Bandwidth, Test::Latency]);
    let pairing = if flags.quick { Pairing::Sparse } else { Pairing::Full };
    let settings = fabric::Settings {
        tests: tests.into(),
        pairing,
        retest: false,
        rail: name.clone(),
        ..Default::default()
    };
    let mut partners = vec![Vec::new(); endpoints.len()];
    for (a, b) in fabric::pairing::pairs(Test::Bandwidth, &settings, endpoints) {
        partners[a as usize].push(b);
        partners[b as usize].push(a);
    }
    let launch = Launch { rail: name, ..launch(fabric::SUITE, endpoints) };
    let step = begin(
        &flags.directory,
        &format!("fabric-{index}"),
        launch,
        endpoints,
        serde_json::to_value(settings)?,
    )?;
    let is_slow = |rank: usize| faults[1] == Some(rank) || (faults[0] == Some(rank) && index == 5);
    for (rank, peers) in partners.into_iter().enumerate() {
        let mut writer = step.rank_writer(&endpoints[rank].node, rank as u32)?;
        for test in tests {
            let value = |&peer: &u32| match test {
                Test::Bandwidth if is_slow(rank) || is_slow(peer as usize) => 24_500.0,
                Test::Bandwidth => 48_500.0,
                _ if rank / LEAF == peer as usize / LEAF => 1.9,
                _ => 3.1,
            };
            for peers in peers.chunks(if flags.by_the_value { 1 } else { usize::MAX }) {
                let noisy = |peer| rounded(value(peer) * random.random_range(0.98..1.02));
                writer.append(&Record::Pairs(Pairs {
                    test: test.name().into(),
                    cpu_wait: vec![0.0; peers.len()],
                    peers: peers.into(),
                    values: peers.iter().map(noisy).collect(),
                    ..Pairs::default()
                }))?;
            }
        }
        writer.finish()?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let flags = Flags::parse();
    anyhow::ensure!(
        !flags.directory.join("run.json").exists(),
        "{} already holds a run",
        flags.directory.display()
    );
    let (mut random, count) = (ChaCha8Rng::seed_from_u64(flags.seed), flags.nodes as usize);
    let endpoint = |rank: usize| Endpoint {
        switches: vec!["spine".into(), format!("leaf{}", rank / LEAF + 1)],
        ..Endpoint::of_node(&format!("node{:05}", rank + 1))
    };
    let endpoints = Vec::from_iter((0..count).map(endpoint));
    let faults: Faults = [0, 1, 2].map(|third| {
        Some(third * (count / 3) + random.random_range(0..count / 3)).filter(|_| !flags.healthy)
    });
    hosts(&flags.directory, &endpoints, faults)?;
    (0..RAILS).try_for_each(|index| rail(&flags, &endpoints, faults, index, &mut random))?;
    println!("{}", hostlist::fold(faults.into_iter().flatten().map(|rank| &endpoints[rank].node)));
    Ok(())
}
