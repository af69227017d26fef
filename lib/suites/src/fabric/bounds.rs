//! The limits that hold for values of one class: those that their peers set, and those that are configured.

use cvs_judge::pairwise::{self, Better, Limit};
use cvs_model::text::figure;

use super::{Settings, Test};

/// Below this share of the median a link is slow. A healthy one repeats within a few per cent.
const LEAST_BANDWIDTH: f64 = 0.9;
/// One lost channel of twelve leaves 0.92.
const LEAST_MEMORY_BANDWIDTH: f64 = 0.93;
/// Latency must be this many times the median, and this many microseconds above it.
const MOST_LATENCY: (f64, f64) = (2.0, 1.0);
/// A transfer that lasts longer outlasts the scheduler's time slices.
const BRIEF_SECONDS: f64 = 0.1;

pub struct Bounds {
    better: Better,
    pub median: Option<f64>,
    /// Each with where it comes from.
    pub of_peers: Option<(f64, String)>,
    pub fixed: Option<(f64, String)>,
}

fn least_share(test: Test) -> f64 {
    if test == Test::Memory { LEAST_MEMORY_BANDWIDTH } else { LEAST_BANDWIDTH }
}

/// The worst value that is still close to `reference`.
pub fn near(test: Test, reference: f64) -> f64 {
    match test.better() {
        Better::Higher => reference * least_share(test),
        Better::Lower => (reference * MOST_LATENCY.0).max(reference + MOST_LATENCY.1),
    }
}

impl Bounds {
    /// Each value comes with the two that it was measured between. `peers` names them for the reader.
    pub fn new(test: Test, settings: &Settings, values: &[(u32, u32, f64)], peers: &str) -> Bounds {
        let better = test.better();
        let median = pairwise::healthy_median(values, better, |median| near(test, median));
        let best = better.ranked(&mut Vec::from_iter(values.iter().map(|value| value.2)), 0.0);
        let of_median = |median| {
            let (factor, margin) = match better {
                Better::Higher => (least_share(test), String::new()),
                Better::Lower => (MOST_LATENCY.0, format!(", and at least {} us more", MOST_LATENCY.1)),
            };
            (
                near(test, median),
                format!("{factor} x the healthy {peers}' median, {}{margin}", figure(median)),
            )
        };
        let of_peers = match settings.limits.tolerance(test) {
            Some(factor) => {
                best.map(|best| (best * factor, format!("{factor} x the best, {}", figure(best))))
            }
            None => median.map(of_median),
        };
        Bounds { better, median, of_peers, fixed: settings.limits.fixed(test) }
    }

    /// Whether a value meets the fixed bound, and its peers'.
    pub fn are_met_by(&self, value: f64) -> (bool, bool) {
        let meets = |bound: &Option<(f64, String)>| {
            bound.as_ref().is_none_or(|bound| self.better.meets(value, bound.0))
        };
        (meets(&self.fixed), meets(&self.of_peers))
    }

    /// Whether a value would have met its peers', had its ranks not waited for a CPU for a share of the time.
    pub fn blame_the_scheduler(&self, test: Test, settings: &Settings, value: f64, waited: f64) -> bool {
        let load = settings.load(test);
        let seconds = load.bytes as f64 * f64::from(load.times) / (value * 1e6);
        let needs_the_cpu = test.is_latency() || test == Test::Memory || seconds < BRIEF_SECONDS;
        let running = (1.0 - waited).max(0.0);
        needs_the_cpu && self.are_met_by(if test.is_latency() { value * running } else { value / running }).1
    }

    pub fn limit(&self, class: String) -> Limit {
        let both = self.fixed.iter().chain(&self.of_peers);
        let (bound, source) =
            both.reduce(|a, b| if self.better.meets(a.0, b.0) { a } else { b }).cloned().unzip();
        Limit { class, median: self.median, bound, source: source.unwrap_or("none applies".into()) }
    }
}

/// A value beside what it was held against.
pub fn against(value: f64, unit: &str, better: Better, limit: &Limit) -> String {
    let against = match (limit.median, limit.bound) {
        (Some(median), Some(bound)) if better.meets(median, bound) => {
            format!("a median of {}", figure(median))
        }
        (_, bound) => format!("a limit of {} ({})", bound.map(figure).unwrap_or_default(), limit.source),
    };
    format!("{} {unit} against {against}", figure(value))
}
