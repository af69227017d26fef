//! The bound that like parts doing like work set for each other. It is the one such rule, for every suite.

use std::collections::HashSet;

use cvs_model::text::{figure, in_full};
use itertools::Itertools;

use crate::limit::{Better, Bound};

/// Where healthy values scatter, a slow one is also this many median deviations down.
const DEVIATIONS: f64 = 6.0;
/// A level that few parts reach is this many median deviations above the rest, or it is only the top of their scatter.
const DEVIATIONS_OF_A_BETTER_LEVEL: f64 = 10.0;
/// Below this share of the median a value is slow, however the others scatter.
const ALWAYS_SLOW: f64 = 0.6;

/// A value with the two parts that it was measured between, or with its one part twice.
pub type Sample = (u32, u32, f64);

/// How far a healthy value may be from those of its peers.
#[derive(Clone, Debug)]
pub struct Tolerance {
    /// Times the median. `None` where healthy values differ too much for any.
    pub factor: Option<f64>,
    /// A difference of no more than this, in the values' unit, is none.
    pub margin: f64,
    /// ClusterKit's rule, which takes the place of ours: times the best value.
    pub of_best: Option<f64>,
    /// Healthy values may scatter more than the factor allows, as those of GPUs at their power limit do.
    pub allows_scatter: bool,
    /// The share of the parts that are trusted to be good. A half where healthy ones are unlike by design, so that the
    /// fastest are no measure of the rest.
    pub good_share: f64,
    /// Whose median it is, for the reader.
    pub whose: String,
}

impl Tolerance {
    pub fn of(factor: f64) -> Tolerance {
        Tolerance {
            factor: Some(factor),
            margin: 0.0,
            of_best: None,
            allows_scatter: false,
            good_share: 0.25,
            whose: "its peers'".into(),
        }
    }

    /// The worst value that is still close to `reference`.
    pub fn near(&self, better: Better, reference: f64) -> Option<f64> {
        self.factor.map(|factor| match better {
            Better::Higher => (reference * factor).min(reference - self.margin),
            Better::Lower => (reference * factor).max(reference + self.margin),
        })
    }

    /// The level that the good parts repeat, however few they are. `controls` are what they gave when measured again.
    pub fn healthy_median(&self, better: Better, samples: &[Sample], controls: &[f64]) -> Option<f64> {
        let usual = self.usual_level(better, samples)?;
        // A link cannot beat its true speed. A latency can be low for a reason that we do not know, such as a shared switch.
        let may_rise = better == Better::Higher && self.good_share < 0.5;
        Some(may_rise.then(|| self.better_level(usual, samples, controls)).flatten().unwrap_or(usual))
    }

    /// That of the values beside which `usual` is slow, if two parts have one, or a pair has in both directions.
    fn better_level(&self, usual: f64, samples: &[Sample], controls: &[f64]) -> Option<f64> {
        let is_faster = |value: f64| self.near(Better::Higher, value).is_some_and(|bound| usual < bound);
        let mut faster = samples.iter().filter(|seen| is_faster(seen.2)).collect_vec();
        let ends: HashSet<_> = faster.iter().map(|seen| (seen.0, seen.1)).collect();
        faster.retain(|seen| ends.contains(&(seen.1, seen.0)));
        let is_repeated = !faster.iter().map(|seen| seen.0).all_equal()
            && (controls.is_empty() || controls.iter().copied().any(is_faster));
        let level = Better::Lower.ranked(&mut faster.iter().map(|seen| seen.2).collect_vec(), 0.5)?;
        (is_repeated && level > usual + DEVIATIONS_OF_A_BETTER_LEVEL * deviation(samples, usual)?)
            .then_some(level)
    }

    /// The plain median will not do: one slow node of four already spoils half of the pairs. So each part is
    /// represented by its good quartile, the cluster by the good share of those, and only values close to that
    /// count. Unlike the best value, this does not creep upwards as the cluster grows.
    fn usual_level(&self, better: Better, samples: &[Sample]) -> Option<f64> {
        let mut by_part = vec![Vec::new(); samples.iter().map(|seen| seen.0.max(seen.1)).max()? as usize + 1];
        for &(from, to, value) in samples {
            by_part[from as usize].push(value);
            by_part[to as usize].push(value);
        }
        let mut typical = Vec::from_iter(by_part.iter_mut().filter_map(|own| better.ranked(own, 0.25)));
        let bound = self.near(better, better.ranked(&mut typical, self.good_share)?);
        let is_healthy = |value: &f64| bound.is_none_or(|bound| better.meets(*value, bound));
        better.ranked(&mut Vec::from_iter(samples.iter().map(|seen| seen.2).filter(is_healthy)), 0.5)
    }

    /// One value has no peers, and so no bound.
    pub fn bound(&self, better: Better, samples: &[Sample], median: f64) -> Option<Bound> {
        let values = || samples.iter().map(|seen| seen.2);
        samples.get(1)?;
        if let Some(factor) = self.of_best {
            let best = values().min_by(|a, b| better.best_first(*a, *b))?;
            return Some((best * factor, format!("{factor} x the best, {}", figure(best))));
        }
        let near = self.near(better, median)?;
        let mut bound = near;
        if self.allows_scatter && samples.len() > 2 {
            bound = bound.min(median - DEVIATIONS * deviation(samples, median)?).max(ALWAYS_SLOW * median);
        }
        let (factor, usual) = (self.factor?, format!("{} median, {}", self.whose, in_full(median)));
        let sum = match better {
            _ if bound != near => format!("{:.3} x {usual}, as they scatter widely", bound / median),
            _ if near == median * factor => format!("{} x {usual}", in_full(factor)),
            Better::Higher => format!("{} less than {usual}", self.margin),
            Better::Lower => format!("{} more than {usual}", self.margin),
        };
        Some((bound, sum))
    }
}

/// Only the values above the median show the scatter, so that slow ones cannot excuse each other.
fn deviation(samples: &[Sample], median: f64) -> Option<f64> {
    let mut above = samples.iter().map(|seen| seen.2 - median).filter(|more| *more >= 0.0).collect_vec();
    Better::Lower.ranked(&mut above, 0.5)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn median_of_pairs(nodes: u32, value: impl Fn(u32, u32) -> f64) -> Option<f64> {
        let pairs = (0..nodes).flat_map(|high| (0..high).flat_map(move |low| [(low, high), (high, low)]));
        let samples = Vec::from_iter(pairs.map(|(from, to)| (from, to, value(from, to))));
        Tolerance::of(0.9).healthy_median(Better::Higher, &samples, &[])
    }

    #[test]
    fn slow_nodes_do_not_drag_the_median_down() {
        for (nodes, slow) in [(3, 1), (4, 1), (4, 2), (5, 2), (8, 4), (8, 5), (8, 6), (64, 32), (64, 62)] {
            let median = median_of_pairs(nodes, |a, b| if a.min(b) < slow { 50.0 } else { 100.0 });
            assert_eq!(median, Some(100.0), "{slow} of {nodes}");
        }
    }

    #[test]
    fn a_high_value_that_does_not_repeat_does_not_raise_it() {
        let is_lucky = |from, to| [(0, 1), (2, 3), (5, 4)].contains(&(from, to));
        assert_eq!(
            median_of_pairs(16, |from, to| if is_lucky(from, to) { 200.0 } else { 100.0 }),
            Some(100.0)
        );
    }

    #[test]
    fn nor_do_high_values_that_their_controls_do_not_repeat() {
        let samples = (0..16).map(|part| (part, part, if part < 2 { 200.0 } else { 100.0 })).collect_vec();
        let median = |controls| Tolerance::of(0.9).healthy_median(Better::Higher, &samples, controls);
        assert_eq!([median(&[104.0, 99.0]), median(&[104.0, 199.0])], [Some(100.0), Some(200.0)]);
    }

    #[test]
    fn the_top_of_a_wide_scatter_does_not_raise_it() {
        let scattered = |a: u32, b: u32| if a + b == 1 { 113.0 } else { f64::from(94 + (a + b) % 13) };
        assert_eq!(median_of_pairs(40, scattered), Some(100.0));
    }

    #[test]
    fn a_bound_gives_the_sum_that_made_it() {
        let sum = |tolerance: Tolerance, better, values: [f64; 3]| {
            tolerance.bound(better, &values.map(|value| (0, 0, value)), values[1]).unwrap().1
        };
        let (speed, latency) = (Tolerance::of(0.9), Tolerance { margin: 1.5, ..Tolerance::of(2.0) });
        assert_eq!(sum(speed.clone(), Better::Higher, [0.0211; 3]), "0.9 x its peers' median, 0.0211");
        assert_eq!(sum(latency.clone(), Better::Lower, [3.0; 3]), "2 x its peers' median, 3");
        assert_eq!(sum(latency, Better::Lower, [1.25; 3]), "1.5 more than its peers' median, 1.25");
        assert_eq!(
            sum(Tolerance { allows_scatter: true, ..speed }, Better::Higher, [103.0, 100.0, 103.0]),
            "0.820 x its peers' median, 100, as they scatter widely"
        );
    }

    #[test]
    fn healthy_scatter_widens_the_bound_and_slow_values_do_not() {
        let tolerance = Tolerance { allows_scatter: true, ..Tolerance::of(0.9) };
        let bound = |values: &[f64]| {
            let samples = Vec::from_iter((0..).zip(values).map(|(part, &value)| (part, part, value)));
            let median = tolerance.healthy_median(Better::Higher, &samples, &[])?;
            Some(tolerance.bound(Better::Higher, &samples, median)?.0)
        };
        assert_eq!(bound(&[100.0, 100.0, 100.0, 65.0, 65.0, 65.0, 65.0]), Some(90.0));
        assert_eq!(bound(&[106.0, 103.0, 100.0, 97.0, 94.0]), Some(82.0));
        assert_eq!(bound(&[100.0]), None);
    }
}
