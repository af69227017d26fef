//! Values measured between endpoints, and the limit that their peers set for them.

use std::cmp::Ordering;

use cvs_model::plan::Endpoint;
use serde::Serialize;

use crate::check::Status;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Better {
    Higher,
    Lower,
}

impl Better {
    /// Tests for the pass, so that NaN cannot slip through.
    pub fn meets(self, value: f64, bound: f64) -> bool {
        match self {
            Better::Higher => value >= bound,
            Better::Lower => value <= bound,
        }
    }

    pub fn best_first(self, a: f64, b: f64) -> Ordering {
        if self == Better::Higher { b.total_cmp(&a) } else { a.total_cmp(&b) }
    }

    /// The value that a `share` of the others beat: 0 gives the best, 0.5 the median.
    pub fn ranked(self, values: &mut [f64], share: f64) -> Option<f64> {
        let index = (values.len().checked_sub(1)? as f64 * share) as usize;

        Some(*values.select_nth_unstable_by(index, |a, b| self.best_first(*a, *b)).1)
    }
}

/// The median of the healthy values; `bound` gives the worst value that is still close to a reference.
///
/// The plain median will not do: one slow node of four already spoils half of the pairs. So each endpoint
/// is represented by its good quartile, the cluster by the good quartile of those, and only values close
/// to that count. Unlike the best value, this does not creep upwards as the cluster grows.
pub fn healthy_median(values: &[(u32, u32, f64)], better: Better, bound: impl Fn(f64) -> f64) -> Option<f64> {
    let mut by_endpoint = vec![Vec::new(); values.iter().map(|seen| seen.0.max(seen.1)).max()? as usize + 1];
    for &(from, to, value) in values {
        by_endpoint[from as usize].push(value);
        by_endpoint[to as usize].push(value);
    }
    let mut typical: Vec<f64> = by_endpoint.iter_mut().filter_map(|own| better.ranked(own, 0.25)).collect();
    let bound = bound(better.ranked(&mut typical, 0.25)?);
    let mut healthy: Vec<f64> =
        values.iter().map(|seen| seen.2).filter(|&value| better.meets(value, bound)).collect();
    better.ranked(&mut healthy, 0.5)
}

/// One test's judged values between every two endpoints.
pub struct Matrix {
    pub suite: &'static str,
    pub test: &'static str,
    pub metric: &'static str,
    pub unit: &'static str,
    pub better: Better,
    pub size_bytes: u64,
    pub variant: &'static str,
    pub rail: Option<String>,
    /// Both directions ran at once, so their sum means something.
    pub simultaneous: bool,
    /// How the figure was taken, for the reader.
    pub method: String,
    pub endpoints: Vec<Endpoint>,
    pub cells: Vec<Cell>,
    pub limits: Vec<Limit>,
}

#[derive(Clone, Copy, Debug)]
pub struct Cell {
    pub from: u32,
    pub to: u32,
    /// Into the matrix's limits.
    pub class: u32,
    /// The latest value.
    pub value: Option<f64>,
    /// The sweep's value, where a retest followed it.
    pub first: Option<f64>,
    pub status: Status,
}

/// What holds for the pairs of one class, such as those that share a leaf switch.
#[derive(Clone, Debug, Serialize)]
pub struct Limit {
    pub class: String,
    pub median: Option<f64>,
    pub bound: Option<f64>,
    pub source: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn median_with_slow_nodes(nodes: u32, slow: u32) -> Option<f64> {
        let pairs =
            (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to))).filter(|(from, to)| from != to);
        let values: Vec<_> =
            pairs.map(|(from, to)| (from, to, if from.min(to) < slow { 50.0 } else { 100.0 })).collect();
        healthy_median(&values, Better::Higher, |reference| reference * 0.9)
    }

    #[test]
    fn slow_nodes_do_not_drag_the_median_down() {
        for (nodes, slow) in [(3, 1), (4, 1), (4, 2), (5, 2), (8, 4), (8, 5), (64, 32)] {
            assert_eq!(median_with_slow_nodes(nodes, slow), Some(100.0), "{slow} of {nodes}");
        }
    }

    #[test]
    fn a_few_lucky_pairs_do_not_raise_it() {
        let pairs = (0..16).flat_map(|from| (0..from).map(move |to| (from, to)));
        let values: Vec<_> =
            pairs.map(|(from, to)| (from, to, if from < 3 { 200.0 } else { 100.0 })).collect();
        assert_eq!(healthy_median(&values, Better::Higher, |reference| reference * 0.9), Some(100.0));
    }

    #[test]
    fn nan_meets_no_bound() {
        assert!(!Better::Higher.meets(f64::NAN, 1.0) && !Better::Lower.meets(f64::NAN, 1.0));
    }
}
