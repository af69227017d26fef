//! One figure for each part and each thing measured of it, whatever the suite. Baselines, sign-offs and histories read these.

use std::collections::BTreeMap;
use std::fmt;

use cvs_model::size;
use cvs_model::text::counted;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::assessment::Assessment;
use crate::limit::Better;
pub use crate::series::Part;
use crate::series::{Layout, Series};
use crate::subject::Kind;
use crate::unit::Unit;

/// Fewer runs than this show no direction.
pub const FEWEST_FOR_A_TREND: usize = 3;
/// Of all pairs of runs, the share in which the later must be the worse.
const STEADILY: f64 = 0.75;

/// Only values of one quantity can be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Quantity {
    /// The suite that measures it.
    pub suite: String,
    /// The test, as the CSV names it.
    pub test: String,
    /// The figure, as the CSV names it.
    pub metric: String,
    /// The size of the messages.
    pub size_bytes: u64,
    /// The settings under which it is measured.
    pub variant: String,
    /// The unit of the figure and of its limit.
    #[schemars(with = "String")]
    pub unit: Unit,
}

pub type Values = BTreeMap<Part, f64>;
pub type Measures = BTreeMap<Quantity, Values>;

impl Quantity {
    pub fn of(series: &Series) -> Quantity {
        Quantity {
            suite: series.suite.into(),
            test: series.test.clone(),
            metric: series.metric.clone(),
            size_bytes: series.size_bytes.unwrap_or(0),
            variant: series.variant.clone(),
            unit: series.unit.clone(),
        }
    }

    pub fn better(&self) -> Better {
        self.unit.better()
    }

    /// The share by which a healthy part's figure may move between runs.
    pub fn least_noise(&self) -> f64 {
        if self.unit == Unit::Microseconds { 0.2 } else { 0.05 }
    }

    /// The same, or more where these parts differ more among themselves.
    pub fn noise(&self, values: &Values) -> f64 {
        self.least_noise().max(4.0 * spread(values))
    }

    /// How many times worse `new` is, less one.
    pub fn worsening(&self, old: f64, new: f64) -> f64 {
        (if self.better() == Better::Higher { old / new } else { new / old }) - 1.0
    }

    /// The first and the last level of a part's values, if they worsen from run to run.
    pub fn decline(&self, values: &[f64]) -> Option<(f64, f64)> {
        let third = values.len() / FEWEST_FOR_A_TREND;
        let (first, last) =
            (median(values.iter().take(third).copied())?, median(values.iter().rev().take(third).copied())?);
        let pairs = values.iter().tuple_combinations();
        let worse = pairs.clone().filter(|&(&earlier, &later)| self.worsening(earlier, later) > 0.0);
        (self.worsening(first, last) > self.least_noise()
            && worse.count() as f64 >= STEADILY * pairs.count() as f64)
            .then_some((first, last))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let size = (self.size_bytes > 0).then(|| size::format(self.size_bytes));
        let details =
            Vec::from_iter(size.into_iter().chain((!self.variant.is_empty()).then(|| self.variant.clone())));
        write!(formatter, "{}/{} {}", self.suite, self.test, self.metric)?;
        if details.is_empty() { Ok(()) } else { write!(formatter, " ({})", details.join(", ")) }
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// The standard deviation as a share of the median, by the median deviation, which a few faults do not move.
pub fn spread(values: &Values) -> f64 {
    spread_of(&Vec::from_iter(values.values().copied()))
}

pub fn spread_of(values: &[f64]) -> f64 {
    let middle = median(values.iter().copied()).unwrap_or_default();
    median(values.iter().map(|value| (value / middle - 1.0).abs()))
        .filter(|share| share.is_finite())
        .map_or(0.0, |share| 1.4826 * share)
}

/// Each part's one figure in a tracked series, as a series for each quantity.
pub fn figures(series: &Series) -> Vec<Series> {
    let mut of_parts = vec![(None, Vec::new()); series.parts.len()];
    for row in series.main_rows().take_while(|_| series.is_tracked) {
        let (last, values) = &mut of_parts[row.part as usize];
        *last = Some(row);
        values.extend(row.value);
    }
    let mut all = BTreeMap::new();
    for (part, (last, mut values)) in series.parts.iter().zip(of_parts) {
        let (Some(last), nodes) = (last, part.nodes.len()) else { continue };
        let value = match series.layout {
            // The good quartile of what it sent, so that slow partners do not count against it.
            Layout::Pairs => series.better.ranked(&mut values, 0.25),
            Layout::Sizes => last.value,
            _ => median(values),
        };
        if !value.is_some_and(|value| value.is_finite() && value > 0.0) {
            continue;
        }
        // A group is like only those of its size.
        let is_a_group = nodes > 1 || matches!(series.layout, Layout::Sizes | Layout::Runs);
        let group = if is_a_group { format!(" {}", counted(nodes, "node")) } else { String::new() };
        let figures = all.entry((series.size_of(&last), nodes)).or_insert_with(|| Series {
            size_bytes: series.size_of(&last),
            variant: format!("{}{group} {}", series.variant, series.setup).trim().into(),
            ..Series::new(series.suite, &series.test, &series.metric, series.unit.clone(), Layout::Figures)
        });
        let device = part.device.as_ref().or(series.rail.as_ref());
        let kind = if nodes > 1 { Kind::Ambiguous } else { device.map_or(Kind::Node, |_| part.kind) };
        figures.push(Part::new(&part.nodes, device, kind), value, last.status);
    }
    all.into_values().collect()
}

/// The latest of each.
pub fn of(assessment: &Assessment) -> Measures {
    let mut all = Measures::new();
    for series in assessment.all_series().flat_map(|series| figures(&series)) {
        let values = series.rows.iter().filter_map(|row| Some((series.part(&row).clone(), row.value?)));
        all.entry(Quantity::of(&series)).or_default().extend(values);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::Status;
    use crate::series::Row;

    /// What each node sent to each partner.
    fn step(sent: &[(&str, &[f64])]) -> Series {
        let mut series = Series { is_tracked: true, ..Series::new("s", "t", "m", "MB/s", Layout::Pairs) };
        for (part, (node, values)) in sent.iter().enumerate() {
            series.parts.push(Part::new(&[node.to_string()], None, Kind::Nic));
            values.iter().for_each(|&value| series.rows.push(Row::new(part, Some(value), Status::Pass)));
        }
        series
    }

    #[test]
    fn slow_partners_do_not_count_against_a_node_and_its_latest_step_does() {
        let first = step(&[("n1", &[10.0, 99.0, 100.0, 10.0, 10.0]), ("n2", &[10.0; 5])]);
        let assessment = Assessment { series: vec![first, step(&[("n2", &[98.0])])], ..Default::default() };
        let figures = Vec::from_iter(of(&assessment).into_values().flat_map(Values::into_values));
        assert_eq!(figures, [99.0, 98.0]);
    }
}
