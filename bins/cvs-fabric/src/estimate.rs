//! What a dry run says: each test's load, and about how long it would take.

use cvs_judge::schedule;
use cvs_launch::estimate::Estimate;
use cvs_model::plan::Endpoint;
use cvs_model::size;
use cvs_model::text::{counted, figure};
use cvs_suites::fabric::{self, Carrier, Settings, Shape, Test, pairing};
use itertools::Itertools;

// What an estimate assumes, knowing nothing of the cluster.
const BYTES_PER_SECOND: f64 = 12.5e9;
const LATENCY_SECONDS: f64 = 5e-6;
const GPUS: usize = 8;
const COMMUNICATOR_SECONDS: f64 = 1.0;
/// On a routed fabric. With one switch they take a few seconds.
const PROBES_SECONDS: f64 = 55.0;

/// The pairs of ranks that a test has, and its rounds.
fn pairs(test: Test, settings: &Settings, ranks: &[Endpoint]) -> (usize, usize) {
    let count = ranks.len();
    if settings.is_all_pairs(test) {
        return (count * (count - 1) / 2, schedule::round_count(count as u32) as usize);
    }
    if let (Shape::Pairs, fabric::Pairing::Listed(entries)) = (test.shape(), &settings.pairing) {
        return (entries.len(), entries.iter().unique_by(|entry| entry.round).count());
    }
    let rounds = schedule::packed_rounds(&pairing::pairs(test, settings, ranks), count as u32);
    (rounds.iter().map(Vec::len).sum(), rounds.len())
}

pub fn of_probes() -> &'static str {
    Estimate::guessed(PROBES_SECONDS).tell();
    "  paths: UDP probes on all rails at once; under a minute\n"
}

pub fn describe(settings: &Settings, count: u32) -> String {
    let endpoint =
        |rank: u32| Endpoint { gpus: vec![String::new(); GPUS], ..Endpoint::of_node(&rank.to_string()) };
    let ranks = Vec::from_iter((0..count).map(endpoint));
    let line = |&test: &Test| {
        let load = settings.load(test);
        let (times, size) = (load.times, size::format(load.bytes));
        let operations = f64::from(times) * (LATENCY_SECONDS + load.bytes as f64 / BYTES_PER_SECOND);
        let turns = if settings.unidirectional { 2.0 } else { 1.0 };
        let ways = if settings.unidirectional { "each direction in turn" } else { "both directions at once" };
        let meetings =
            || (pairs(test, settings, &ranks).1 * settings.gpu_pairs(test, GPUS, GPUS).len()) as f64;
        // Checking a payload takes about as long again.
        let (what, seconds) = match test.shape() {
            Shape::Laps => {
                Estimate::planned(settings.soak_seconds as f64).tell();
                return format!("  soak: messages of {size} for {} s\n", settings.soak_seconds);
            }
            Shape::Nodes if test.carrier() == Carrier::Host => {
                let kernels = settings.memtests.iter().join(", ");
                let size = settings.mbsize.map_or("4 times the L3 caches".into(), size::format);
                return format!("  mb: {times} passes of {kernels} over arrays of {size}\n");
            }
            Shape::Nodes => (format!("{times} copies of {size} each way"), 2.0 * GPUS as f64 * operations),
            Shape::Scopes => (format!("{times} operations on {size} in each scope"), 2.0 * operations),
            Shape::ScopePairs => {
                let pass = figure(2.0 * turns * operations);
                return format!(
                    "  bisect_bw: {times} messages of {size}, {ways}; about {pass} s a pass at 100 Gb/s\n"
                );
            }
            Shape::Rings if test == Test::AllRails => {
                return format!(
                    "  rails_bw: messages of {size} on all rails at once; about 7 s on 8 rails\n"
                );
            }
            Shape::Rings => {
                let sizes = fabric::rings(test, count, 0).len();
                let what = format!("{times} messages of {size} in rings of {}", counted(sizes, "size"));
                (what, 2.0 * sizes as f64 * operations)
            }
            _ if test.is_latency() => {
                (format!("{times} round trips of {size}"), 2.0 * meetings() * operations)
            }
            _ => (format!("{times} messages of {size}, {ways}"), 2.0 * turns * meetings() * operations),
        };
        let communicators =
            if test.is_pairwise() && test.carrier() == Carrier::Nccl { meetings() } else { 0.0 };
        let seconds = seconds + communicators * COMMUNICATOR_SECONDS;
        Estimate::planned(seconds).tell();
        let gpus = if test.uses_gpus() { format!(" with {GPUS} GPUs a node") } else { String::new() };
        format!("  {}: {what}; about {} s at 100 Gb/s{gpus}, retests aside\n", test.name(), figure(seconds))
    };
    let extent = match settings.tests.iter().find(|test| test.shape() == Shape::Pairs) {
        Some(&test) => {
            let (pairs, rounds) = pairs(test, settings, &ranks);
            format!("{} of {count} ranks in {}", counted(pairs, "pair"), counted(rounds, "round"))
        }
        None => format!("{count} ranks"),
    };
    format!("Would measure {extent}:\n{}", settings.tests.iter().map(line).collect::<String>())
}
