//! How far a test's values may be from those of their peers and from the hardware's, and how a bad one is called.

use cvs_judge::{Bound, Class, Event, Speeds, Standings, Subject, Symptom, Tolerance};
use cvs_model::host::NicLink;
use cvs_model::text::figure;
use itertools::Itertools;

use super::all_rails;
use super::catalogue::{SUITE, Shape, Test};
use super::recorded::Recorded;
use super::settings::{Load, Settings};
use crate::hardware;

/// Below this share of the median a link is slow. A healthy one repeats within a few per cent.
const LEAST_BANDWIDTH: f64 = 0.9;
/// Of many pairs at once, a few share a link by chance.
const LEAST_OF_A_PAIR_ALONE: f64 = 0.85;
/// One lost channel of twelve leaves 0.92.
const LEAST_MEMORY_BANDWIDTH: f64 = 0.93;
/// Latency must be this many times the median, and this many microseconds above it.
const MOST_LATENCY: (f64, f64) = (2.0, 1.0);
/// A transfer that lasts longer outlasts the scheduler's time slices.
const BRIEF_SECONDS: f64 = 0.1;
/// From this size up a message goes at the link's speed, once so many bytes have gone.
const LARGE_BYTES: (u64, u64) = (1 << 20, 256 << 20);

pub const NODE_ADVICE: &str = "Check the node's NIC, its PCIe link, its cable and its switch port; `cvs run hostcheck` reads the first two.";
pub const GPU_ADVICE: &str = "Check the GPU's PCIe link and its error counters, which `cvs run hostcheck` reads, and the NIC beside it.";
pub const AMBIGUOUS_ADVICE: &str =
    "The data cannot tell them apart. Run each with other nodes, and check any switch that they share.";

pub fn speeds(settings: &Settings) -> Speeds {
    Speeds { is_directed: true, oversubscription: settings.limits.oversubscription, ..Speeds::default() }
}

/// `peers` names them for the reader.
pub fn class(test: Test, settings: &Settings, peers: &str) -> Class {
    let load = settings.load(test);
    let (factor, margin) = match test {
        _ if test.is_latency() => MOST_LATENCY,
        Test::Memory => (LEAST_MEMORY_BANDWIDTH, 0.0),
        Test::AllRails => (all_rails::LEAST_SHARE, 0.0),
        _ => (LEAST_BANDWIDTH, 0.0),
    };
    let whose = format!("the healthy {peers}'");
    let is_bound_by_the_cpu = test.is_latency() || test == Test::Memory;
    let brief = load.bytes as f64 * f64::from(load.times) / (BRIEF_SECONDS * 1e6);
    let of_best = settings.limits.tolerance(test);
    Class {
        better: test.better(),
        fixed: settings.limits.fixed(test),
        tolerance: Some(Tolerance { margin, of_best, whose, ..Tolerance::of(factor) }),
        needs_cpu_from: Some(if is_bound_by_the_cpu { 0.0 } else { brief }),
        ..Class::default()
    }
}

/// The bound of a pair, or of each pair of a group, whose slowest NIC has this link.
pub fn of_hardware(&Recorded { test, settings, ranks, .. }: &Recorded, link: &NicLink) -> Option<Bound> {
    let (Load { times, bytes }, (large, enough)) = (settings.load(test), LARGE_BYTES);
    let is_a_stream =
        [Test::Bandwidth, Test::Bisection, Test::RingsInOrder, Test::RingsAtRandom].contains(&test);
    let share = match test {
        Test::Latency => return Some(hardware::latency_ceiling(hardware::nic_rate(link), bytes, 1)),
        _ if !is_a_stream || bytes < large => return None,
        _ if bytes.saturating_mul(times.into()) < enough => hardware::MPI_BRIEF,
        _ if settings.is_simultaneous(test) || test.shape() == Shape::Rings => hardware::MPI_BOTH_WAYS,
        _ => hardware::RDMA,
    };
    let (gbit, words) = hardware::times(share / crowding(test, settings), hardware::nic_rate(link));
    let sharing = ranks.iter().counts_by(|rank| &rank.node).into_values().max()?;
    let among = if sharing > 1 { format!(", among {sharing} ranks") } else { String::new() };
    Some((gbit * 125.0 / sharing as f64, words + &among))
}

/// A bisection is never measured without other traffic, so the fabric's design counts for all its values.
fn crowding(test: Test, settings: &Settings) -> f64 {
    settings.limits.oversubscription.filter(|_| test == Test::Bisection).unwrap_or(1.0)
}

/// What each pair of a bisection must reach, from what one gave alone.
pub fn of_a_pair_alone(settings: &Settings, value: f64) -> Bound {
    let share =
        settings.limits.btol.unwrap_or(1.0).min(LEAST_OF_A_PAIR_ALONE) / crowding(Test::Bisection, settings);
    hardware::times(share, (value, format!("one pair alone, {}", figure(value))))
}

/// `rest` says where and by how much.
pub fn event(test: Test, place: &Subject, is_wrong_data: bool, rest: &str, advice: &str) -> Event {
    let (symptom, code, words) = match is_wrong_data {
        true => (Symptom::WrongData, "wrong_data", "wrong data"),
        false if test.is_latency() => (Symptom::Slow, "high_latency", "high latency"),
        false => (Symptom::Slow, "slow", "slow"),
    };
    Event::new(place.clone(), symptom, format!("{words} {rest}"), advice).coded(format!("{SUITE}.{code}"))
}

/// `what` counts the values.
pub fn inconclusive(place: &Subject, what: &str, peers: &str) -> Event {
    let words = format!(
        "{what} stayed slow, but the ranks waited for a CPU or good {peers} did no better when measured again"
    );
    let advice = "Run again on idle nodes (--exclusive) and a quiet fabric, with more or larger messages.";
    Event::new(place.clone(), Symptom::Slow, words, advice).coded(format!("{SUITE}.inconclusive"))
}

/// A row with its latest and its first value.
pub fn evidence(standings: &Standings, row: usize, label: &str, unit: &str) -> String {
    let value = standings.value(row).map_or("no value in".into(), figure);
    let first = standings.first(row).map(|first| format!(" on retest, {} at first", figure(first)));
    let limit = standings.limit_of(row).bound.map(|bound| format!("; the limit is {}", figure(bound)));
    format!("{label}: {value} {unit}{}{}", first.unwrap_or_default(), limit.unwrap_or_default())
}
