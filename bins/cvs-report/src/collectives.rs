//! The page's part for collectives: for each, its charts, its launches and their checks.

use cvs_judge::marks::Marks;
use cvs_judge::sweep::{Gate, Mean, Point, Sweep, placement};
use cvs_judge::{Assessment, Status};
use cvs_model::text::hundredths;
use cvs_model::{hostlist, size};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::chart::{self, Axis, HUES, Line, Quantity};

/// Of one collective. With a launch on each of a thousand nodes, the page shows the worst and the CSV has all.
const MOST_LAUNCHES: usize = 32;

type Reading = fn(&Mean) -> f64;

const QUANTITIES: [(Quantity, Reading); 2] = [
    (Quantity { name: "Bus bandwidth", unit: "GB/s", is_logarithmic: false }, |mean| mean.bus_bw),
    (Quantity { name: "Time", unit: "us", is_logarithmic: true }, |mean| mean.time_us),
];

pub fn context(assessment: &Assessment) -> Value {
    let names = assessment.sweeps.iter().map(|sweep| &sweep.test).unique();
    let of_name = |name: &String| {
        test(assessment, name, assessment.sweeps.iter().filter(|sweep| sweep.test == *name).collect())
    };
    let is_multi_node =
        assessment.sweeps.iter().any(|sweep| sweep.nodes.len() > 1 || !sweep.settings.is_empty());
    let collected = assessment.collected.iter().map(
        |facts| json!({"test": facts.test, "nodes": hostlist::fold(&facts.nodes), "lines": facts.lines}),
    );
    json!({
        "title": format!("RCCL {} Node Performance Report", if is_multi_node { "Multi" } else { "Single" }),
        "tests": Vec::from_iter(names.map(of_name)),
        "rankings": assessment.rankings,
        "collected": Vec::from_iter(collected),
    })
}

fn peak(sweep: &Sweep) -> f64 {
    let judged = sweep.curves.iter().find(|curve| curve.is_judged);
    judged.and_then(|curve| curve.means.last()).map_or(0.0, |mean| mean.bus_bw)
}

fn test(assessment: &Assessment, name: &str, mut sweeps: Vec<&Sweep>) -> Value {
    let values = sweeps.iter().map(|sweep| (&sweep.nodes[..], None, sweep.status));
    let marks = Marks::of(assessment, (sweeps[0].suite, name), values);
    let status = |sweep: &Sweep| marks.status((&sweep.nodes, None, sweep.status));
    let left_out = sweeps.len().saturating_sub(MOST_LAUNCHES);
    if left_out > 0 {
        sweeps.sort_by(|a, b| peak(a).total_cmp(&peak(b)));
    }
    sweeps.sort_by_cached_key(|sweep| std::cmp::Reverse(status(sweep)));
    sweeps.truncate(MOST_LAUNCHES);
    let chart = |(quantity, reading): &(Quantity, Reading)| {
        let mut lines: Vec<Line> = Vec::new();
        for sweep in &sweeps {
            // Among many launches the other placement would only clutter.
            for curve in sweep.curves.iter().filter(|curve| curve.is_judged || sweeps.len() == 1) {
                let label = format!("{} {} {}", label(sweep), curve.data_type, placement(curve.in_place));
                let points = curve.means.iter().map(|mean| (mean.size_bytes, reading(mean))).collect();
                lines.push(Line { label, hue: lines.len(), is_judged: curve.is_judged, points });
            }
        }
        let gates = sweeps.iter().flat_map(|sweep| &sweep.gates).filter(|gate| gate.unit == quantity.unit);
        let limits = gates.filter_map(|gate| Some((Some(gate.size_bytes?), gate.limit?, gate.name)));
        chart::of(quantity, Axis::Bytes, &lines, limits.collect())
    };
    json!({
        "name": name,
        "charts": Vec::from_iter(QUANTITIES.iter().filter_map(chart)),
        "launches": Vec::from_iter(sweeps.into_iter().map(|sweep| launch(sweep, status(sweep)))),
        "left_out": left_out,
        "hues": HUES,
    })
}

fn label(sweep: &Sweep) -> String {
    format!("{} {}", hostlist::fold(&sweep.nodes), sweep.settings_line()).trim_end().into()
}

fn launch(sweep: &Sweep, status: Status) -> Value {
    /// Many cycles of many sizes are for the CSV.
    const MOST_POINTS: usize = 200;
    let shown = |value: Option<f64>, unit| {
        value.map(|value| format!("{} {unit}", hundredths(value))).unwrap_or_default()
    };
    let gate = |gate: &Gate| {
        let size = gate.size_bytes.map(size::format).unwrap_or_default();
        let (value, limit) = (shown(gate.value, gate.unit), shown(gate.limit, gate.unit));
        json!({"status": gate.status, "cells": [gate.name, gate.data_type, size, value, limit, gate.source]})
    };
    let point = |point: &Point| {
        let wrong = point.wrong.map_or("data not checked".into(), |count| count.to_string());
        let [time, alg_bw, bus_bw] = [point.time_us, point.alg_bw, point.bus_bw].map(hundredths);
        json!({"status": point.status, "cells": [size::format(point.size_bytes), point.variant, time, alg_bw, bus_bw, wrong]})
    };
    json!({
        "label": label(sweep),
        "status": status,
        "detail": sweep.detail,
        "facts": sweep.facts,
        "gates": Vec::from_iter(sweep.gates.iter().map(gate)),
        "points": Vec::from_iter(sweep.points.iter().take(MOST_POINTS).map(point)),
        "left_out": sweep.points.len().saturating_sub(MOST_POINTS),
    })
}
