//! The page's part for training: for each case, its figures beside their limits, and its curves.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use cvs_judge::assessment::Assessment;
use cvs_judge::course::Course;
use cvs_model::hostlist;
use cvs_model::training::Step;
use serde_json::{Value, json};

use crate::chart::{self, Axis, Line, Quantity};

const MOST_LINES: usize = 8;
const MOST_ROWS: usize = 256;
const MOST_POINTS: usize = 500;

/// The metric in the CSV, its name on the page, its unit and its value.
pub type Series = (&'static str, &'static str, &'static str, fn(&Step) -> Option<f64>);

pub const SERIES: [Series; 5] = [
    ("loss", "Loss", "", |step| step.loss),
    ("tokens_per_gpu", "Throughput a GPU", "tokens/s", |step| step.tokens_per_gpu),
    ("tflops_per_gpu", "Compute a GPU", "TFLOP/s", |step| step.tflops_per_gpu),
    ("step_time", "Step time", "s", |step| step.seconds),
    ("memory", "Memory", "fraction", |step| step.memory),
];

pub fn context(assessment: &Assessment) -> Vec<Value> {
    let mut courses = Vec::from_iter(&assessment.courses);
    let time = |course: &Course| {
        course.figures.iter().find(|figure| figure.metric == "step_time").map(|figure| figure.value.to_bits())
    };
    courses.sort_by_key(|course| (&course.test, &course.variant, Reverse((course.status, time(course)))));
    courses.chunk_by(|a, b| (&a.test, &a.variant) == (&b.test, &b.variant)).map(case).collect()
}

/// `courses` has the worst and slowest first.
fn case(courses: &[&Course]) -> Value {
    let chart = |&(metric, name, unit, value): &Series| {
        let line = |(hue, course): (usize, &&Course)| {
            let shown = course
                .steps
                .iter()
                .filter(|step| metric == "loss" || step.number >= course.first_judged_step);
            let points = shown
                .step_by(course.steps.len().div_ceil(MOST_POINTS))
                .filter_map(|step| Some((step.number, value(step)?)));
            Line { label: hostlist::fold(&course.nodes), hue, is_judged: true, points: points.collect() }
        };
        let lines = Vec::from_iter(courses.iter().take(MOST_LINES).enumerate().map(line));
        chart::of(&Quantity { name, unit, is_logarithmic: false }, Axis::Steps, &lines, Vec::new())
    };
    let all = || courses.iter().flat_map(|course| &course.figures);
    let mut columns = Vec::new();
    all().for_each(|figure| {
        columns.extend(
            (!columns.contains(&(figure.metric, figure.unit))).then_some((figure.metric, figure.unit)),
        )
    });
    let limits = BTreeSet::from_iter(
        all().flat_map(|figure| figure.limits.iter().map(move |limit| format!("{}: {limit}", figure.metric))),
    );
    let row = |course: &&Course| {
        let cells =
            columns.iter().map(|column| course.figures.iter().find(|figure| figure.metric == column.0));
        json!({"nodes": hostlist::fold(&course.nodes), "status": course.status, "cells": Vec::from_iter(cells)})
    };
    json!({
        "name": format!("{} {}", courses[0].test, courses[0].variant),
        "rows": Vec::from_iter(courses.iter().take(MOST_ROWS).map(row)),
        "columns": columns,
        "limits": limits,
        "charts": Vec::from_iter(SERIES.iter().filter_map(chart)),
        "unplotted": courses.len().saturating_sub(MOST_LINES),
    })
}
