//! The page's part for training: for each case, its figures beside their limits, and its curves.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cvs_judge::Assessment;
use cvs_judge::marks::Marks;
use cvs_judge::training::{STEP_METRICS, StepMetric, TrainingRun};
use cvs_model::hostlist;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::chart::{self, Axis, HUES, Line, Quantity};

const MOST_ROWS: usize = 256;
const MOST_POINTS: usize = 500;

pub fn context(assessment: &Assessment) -> Vec<Value> {
    let mut runs = Vec::from_iter(&assessment.training);
    let time = |run: &TrainingRun| {
        run.figures.iter().find(|figure| figure.metric == "step_time").map(|figure| figure.value.to_bits())
    };
    runs.sort_by_key(|run| (&run.test, &run.variant, Reverse((run.status, time(run)))));
    runs.chunk_by(|a, b| (&a.test, &a.variant) == (&b.test, &b.variant))
        .map(|runs| case(assessment, runs))
        .collect()
}

/// `runs` has the worst and slowest first.
fn case(assessment: &Assessment, runs: &[&TrainingRun]) -> Value {
    let name = format!("{} {}", runs[0].test, runs[0].variant).trim_end().to_owned();
    let marks = Marks::of(
        assessment,
        (runs[0].suite, &name),
        runs.iter().map(|run| (&run.nodes[..], None, run.status)),
    );
    let all = || runs.iter().flat_map(|run| &run.figures);
    let chart = |&(metric, name, unit, value): &StepMetric| {
        let line = |(hue, run): (usize, &&TrainingRun)| {
            let shown =
                run.steps.iter().filter(|step| metric == "loss" || step.number >= run.first_judged_step);
            let points = shown
                .step_by(run.steps.len().div_ceil(MOST_POINTS))
                .filter_map(|step| Some((step.number, value(step)?)));
            Line { label: hostlist::fold(&run.nodes), hue, is_judged: true, points: points.collect() }
        };
        let lines = Vec::from_iter(runs.iter().take(HUES).enumerate().map(line));
        let bounds = all().filter(|figure| figure.metric == metric).flat_map(|figure| &figure.bounds);
        let limits = bounds.map(|&bound| (None, bound, metric)).collect();
        chart::of(&Quantity { name, unit, is_logarithmic: false }, Axis::Steps, &lines, limits)
    };
    let columns = all().map(|figure| (figure.metric, figure.unit)).unique().collect_vec();
    let limits =
        all().flat_map(|figure| figure.limits.iter().map(|limit| format!("{}: {limit}", figure.metric)));
    let status = |run: &TrainingRun| marks.status((&run.nodes, None, run.status));
    let heading =
        |(metric, unit): &(&str, &str)| format!("{} ({unit})", metric.replace('_', " ")).replace(" ()", "");
    let row = |run: &&TrainingRun| {
        let cells = columns.iter().map(|column| run.figures.iter().find(|figure| figure.metric == column.0));
        json!({"nodes": hostlist::fold(&run.nodes), "status": status(run), "cells": Vec::from_iter(cells)})
    };
    json!({
        "name": name,
        "rows": Vec::from_iter(runs.iter().sorted_by_key(|run| Reverse(status(run))).take(MOST_ROWS).map(row)),
    "left_out": runs.len().saturating_sub(MOST_ROWS),
        "columns": Vec::from_iter(columns.iter().map(heading)),
        "limits": BTreeSet::from_iter(limits),
        "charts": Vec::from_iter(STEP_METRICS.iter().filter_map(chart)),
        "unplotted": runs.len().saturating_sub(HUES),
    })
}
