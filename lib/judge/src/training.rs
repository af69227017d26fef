//! A judged training run: its steps, and its figures beside their limits.

use std::collections::BTreeSet;

use cvs_model::training::{Flaw, Step};
use schemars::JsonSchema;
use serde::Serialize;

use crate::check::Status;
use crate::series::{Condition, Layout, Part, Row, Series};
use crate::subject::Kind;

/// The metric, its name on the page, its unit and its value.
pub type StepMetric = (&'static str, &'static str, &'static str, fn(&Step) -> Option<f64>);

pub const STEP_METRICS: [StepMetric; 5] = [
    ("loss", "Loss", "", |step| step.loss),
    ("tokens_per_gpu", "Throughput a GPU", "tokens/s", |step| step.tokens_per_gpu),
    ("tflops_per_gpu", "Compute a GPU", "TFLOP/s", |step| step.tflops_per_gpu),
    ("step_time", "Step time", "s", |step| step.seconds),
    ("memory", "Memory", "fraction", |step| step.memory),
];

#[derive(Serialize, JsonSchema)]
pub struct TrainingRun {
    pub suite: &'static str,
    pub test: String,
    pub variant: String,
    pub nodes: Vec<String>,
    pub status: Status,
    pub figures: Vec<Figure>,
    /// Those before it are warm-up, and their speeds mean nothing.
    pub first_judged_step: u64,
    #[serde(skip)]
    pub steps: Vec<Step>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Figure {
    pub metric: &'static str,
    pub value: f64,
    pub unit: &'static str,
    pub status: Status,
    /// Each in words, with its source.
    pub limits: Vec<String>,
    /// Those of them that have a value.
    #[serde(skip)]
    pub bounds: Vec<f64>,
}

impl TrainingRun {
    /// For each case and metric, the values of each step and then the figures of the whole runs.
    pub fn series(runs: &[TrainingRun]) -> Vec<Series> {
        let mut seen = BTreeSet::new();
        let cases = runs.iter().map(|run| (&run.test, &run.variant)).filter(|case| seen.insert(*case));
        let of_case = |case| Vec::from_iter(runs.iter().filter(|run| (&run.test, &run.variant) == case));
        cases.flat_map(|case| series_of_case(&of_case(case))).collect()
    }
}

/// All have the same parts and conditions: the runs, and the steps followed by the summary.
fn series_of_case(runs: &[&TrainingRun]) -> Vec<Series> {
    let TrainingRun { suite, test, variant, .. } = runs[0];
    let numbers =
        Vec::from_iter(BTreeSet::from_iter(runs.iter().flat_map(|run| &run.steps).map(|step| step.number)));
    let names = numbers.iter().map(|number| format!("step={number}")).chain(["summary".into()]);
    let conditions = Vec::from_iter(
        names.map(|name| Condition { size_bytes: None, variant: format!("{name} {variant}") }),
    );
    let mut all: Vec<Series> = Vec::new();
    let mut add = |layout, metric: &str, unit: &str, is_tracked, row: Row| {
        let is_it = |series: &Series| {
            (series.layout, &*series.metric, series.is_tracked) == (layout, metric, is_tracked)
        };
        let place = all.iter().position(is_it).unwrap_or(all.len());
        all.extend((place == all.len()).then(|| Series {
            variant: variant.clone(),
            is_tracked,
            parts: runs.iter().map(|run| Part::new(&run.nodes, None, Kind::Node)).collect(),
            conditions: conditions.clone(),
            ..Series::new(suite, test, metric, unit, layout)
        }));
        all[place].rows.push(row);
    };
    for (metric, _, unit, value) in STEP_METRICS {
        for (part, run) in runs.iter().enumerate() {
            for step in &run.steps {
                let is_lost = metric == "loss" && step.flaw == Some(Flaw::LossNotFinite);
                let Some(value) = value(step).or(is_lost.then_some(f64::NAN)) else { continue };
                let row =
                    Row::new(part, Some(value), if step.flaw.is_some() { Status::Fail } else { run.status });
                let condition = numbers.partition_point(|&number| number < step.number) as u32;
                add(Layout::Listing, metric, unit, false, Row { condition, ..row });
            }
        }
    }
    for (part, run) in runs.iter().enumerate() {
        let has = |metric: &&str| run.figures.iter().any(|figure| figure.metric == *metric);
        let speed = ["tokens_per_gpu", "step_time"].into_iter().find(has);
        for &Figure { metric, value, unit, status, .. } in &run.figures {
            let row = Row::new(part, Some(value), status.max(run.status));
            let row = Row { condition: numbers.len() as u32, ..row };
            add(Layout::Runs, metric, unit, speed == Some(metric), row);
        }
    }
    all
}
