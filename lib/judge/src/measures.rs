//! One figure for each part and each thing measured of it, whatever the suite. Baselines, sign-offs and histories read these.

use std::collections::BTreeMap;
use std::fmt;

use cvs_model::{hostlist, size};
use serde::{Deserialize, Serialize};

use crate::assessment::Assessment;
use crate::finding::Kind;
use crate::pairwise::{Better, Matrix};
use crate::transfers::unit_of;

/// Only values of one quantity can be compared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Quantity {
    pub suite: String,
    pub test: String,
    pub metric: String,
    pub size_bytes: u64,
    pub variant: String,
    pub unit: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub nodes: Vec<String>,
    pub device: Option<String>,
    pub kind: Kind,
}

pub type Values = BTreeMap<Part, f64>;
pub type Measures = BTreeMap<Quantity, Values>;

impl Quantity {
    pub fn better(&self) -> Better {
        if ["us", "s"].contains(&self.unit.as_str()) { Better::Lower } else { Better::Higher }
    }

    /// The share by which a healthy part's figure may move between runs.
    pub fn least_noise(&self) -> f64 {
        if self.unit == "us" { 0.2 } else { 0.05 }
    }

    /// The same, or more where these parts differ more among themselves.
    pub fn noise(&self, values: &Values) -> f64 {
        self.least_noise().max(4.0 * spread(values))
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

impl fmt::Display for Part {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&hostlist::fold(&self.nodes))?;
        self.device.iter().try_for_each(|device| write!(formatter, " {device}"))
    }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}

/// The standard deviation as a share of the median, by the median deviation, which a few faults do not move.
pub fn spread(values: &Values) -> f64 {
    let middle = median(values.values().copied()).unwrap_or_default();
    median(values.values().map(|value| (value / middle - 1.0).abs()))
        .filter(|share| share.is_finite())
        .map_or(0.0, |share| 1.4826 * share)
}

fn part(nodes: &[String], device: Option<&String>, kind: Kind) -> Part {
    let kind = if nodes.len() > 1 { Kind::Ambiguous } else { device.map_or(Kind::Node, |_| kind) };
    Part { nodes: nodes.into(), device: device.cloned(), kind }
}

/// An endpoint's figure is the good quartile of what it sent, so that slow partners do not count against it.
fn of_endpoints(matrix: &Matrix) -> impl Iterator<Item = (Part, f64)> {
    matrix.cells.chunk_by(|a, b| a.from == b.from).filter_map(|row| {
        let sender = &matrix.endpoints[row[0].from as usize];
        let value =
            matrix.better.ranked(&mut Vec::from_iter(row.iter().filter_map(|cell| cell.value)), 0.25)?;
        let kind =
            if !sender.gpus.is_empty() || sender.device.as_ref().is_some_and(|device| device.contains(':')) {
                Kind::Gpu
            } else {
                Kind::Nic
            };
        Some((
            part(std::slice::from_ref(&sender.node), sender.device.as_ref().or(matrix.rail.as_ref()), kind),
            value,
        ))
    })
}

/// The latest of each.
pub fn of(assessment: &Assessment) -> Measures {
    let mut all = Measures::new();
    let mut add = |[suite, test, metric, variant, unit]: [&str; 5],
                   size_bytes,
                   values: &mut dyn Iterator<Item = (Part, f64)>| {
        let quantity = Quantity {
            suite: suite.into(),
            test: test.into(),
            metric: metric.into(),
            size_bytes,
            variant: variant.trim().into(),
            unit: unit.into(),
        };
        all.entry(quantity)
            .or_default()
            .extend(values.filter(|(_, value)| value.is_finite() && *value > 0.0));
    };
    for matrix in &assessment.matrices {
        add(
            [matrix.suite, matrix.test, matrix.metric, matrix.variant, matrix.unit],
            matrix.size_bytes,
            &mut of_endpoints(matrix),
        );
    }
    for figures in assessment.figures.iter().filter(|figures| figures.unit != "%") {
        // A node's total stands for its parts, and a group is like only those of its size.
        let is_whole = figures.rows.iter().any(|row| row.device.is_none());
        for row in figures.rows.iter().filter(|row| row.class.is_some() && row.device.is_none() == is_whole) {
            let variant = if row.nodes.len() > 1 {
                format!("{} {} nodes", figures.variant, row.nodes.len())
            } else {
                figures.variant.clone()
            };
            let part = if row.device.is_some() {
                part(&row.nodes, row.device.as_ref(), Kind::Gpu)
            } else {
                part(&row.nodes, figures.rail.as_ref(), Kind::Nic)
            };
            add(
                [figures.suite, figures.test, figures.metric, &variant, figures.unit],
                figures.size_bytes,
                &mut [(part, row.value)].into_iter(),
            );
        }
    }
    for transfers in &assessment.transfers {
        let metric = transfers.metric();
        let mut nics = transfers.nics.iter().filter_map(|nic| {
            Some((
                part(std::slice::from_ref(&nic.node), Some(&nic.device), Kind::Nic),
                *nic.values.get(metric)?,
            ))
        });
        add(
            [transfers.suite, &transfers.test, metric, &transfers.variant, unit_of(metric)],
            transfers.size_bytes,
            &mut nics,
        );
    }
    for vitals in assessment.vitals.iter().filter(|vitals| vitals.is_a_speed) {
        let mut of_gpu: BTreeMap<Part, Vec<f64>> = BTreeMap::new();
        vitals.rows.iter().for_each(|row| {
            of_gpu
                .entry(part(std::slice::from_ref(&row.node), row.device.as_ref(), Kind::Gpu))
                .or_default()
                .push(row.value)
        });
        let mut gpus = of_gpu.into_iter().filter_map(|(gpu, links)| Some((gpu, median(links)?)));
        add(
            [
                vitals.suite,
                &vitals.test,
                &vitals.metric,
                &format!("{} {}", vitals.variant, vitals.model),
                &vitals.unit,
            ],
            0,
            &mut gpus,
        );
    }
    for sweep in &assessment.sweeps {
        for (curve, largest) in sweep
            .curves
            .iter()
            .filter(|curve| curve.is_judged)
            .filter_map(|curve| Some((curve, curve.means.last()?)))
        {
            let variant = format!(
                "{} {} {}",
                curve.data_type,
                cvs_model::text::counted(sweep.nodes.len(), "node"),
                sweep.settings_line()
            );
            add(
                [sweep.suite, &sweep.test, "bus_bw", &variant, "GB/s"],
                largest.size_bytes,
                &mut [(part(&sweep.nodes, None, Kind::Node), largest.bus_bw)].into_iter(),
            );
        }
    }
    for course in &assessment.courses {
        if let Some(figure) = ["tokens_per_gpu", "step_time"]
            .iter()
            .find_map(|metric| course.figures.iter().find(|figure| figure.metric == *metric))
        {
            let variant =
                format!("{} {}", course.variant, cvs_model::text::counted(course.nodes.len(), "node"));
            add(
                [course.suite, &course.test, figure.metric, &variant, figure.unit],
                0,
                &mut [(part(&course.nodes, None, Kind::Node), figure.value)].into_iter(),
            );
        }
    }
    all.retain(|_, values| !values.is_empty());
    all
}
