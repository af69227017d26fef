//! The page's part for burn-in: for each case, its judged values by node and GPU, and the sensors beside them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::assessment::Assessment;
use cvs_judge::check::Status;
use cvs_judge::vitals::{Telemetry, Vital, Vitals};
use cvs_model::health::Sensor;
use cvs_model::text::figure;
use serde_json::{Value, json};

use crate::chart::{self, Axis, Line, Quantity};
use crate::transfers::sorted;

/// Of each table, the slowest. The CSV has all.
const MOST_NODES: usize = 16;
const MOST_LINES: usize = 8;
const SENSORS: [(Sensor, &str, &str); 4] = [
    (Sensor::Temperature, "Temperature", "°C"),
    (Sensor::Power, "Power", "W"),
    (Sensor::Clock, "Clock", "MHz"),
    (Sensor::Throttling, "Held down by heat", "%"),
];

pub fn context(assessment: &Assessment) -> Vec<Value> {
    let judged = || assessment.vitals.iter().filter(|vitals| vitals.limit.is_some());
    let test = |name: &String| {
        let (charts, unplotted) = charts(
            assessment,
            &Vec::from_iter(assessment.telemetry.iter().filter(|telemetry| telemetry.test == *name)),
        );
        json!({"name": name, "series": Vec::from_iter(judged().filter(|vitals| vitals.test == *name).map(series)), "charts": charts, "unplotted": unplotted})
    };
    sorted(
        judged()
            .map(|vitals| &vitals.test)
            .chain(assessment.telemetry.iter().map(|telemetry| &telemetry.test)),
    )
    .into_iter()
    .map(test)
    .collect()
}

fn series(vitals: &Vitals) -> Value {
    let mut slowest_first = Vec::from_iter(&vitals.rows);
    slowest_first.sort_by(|a, b| a.value.total_cmp(&b.value));
    let (mut nodes, mut cells) = (Vec::new(), BTreeMap::<_, &Vital>::new());
    let mut seen = BTreeSet::new();
    for &row in &slowest_first {
        nodes.extend(seen.insert(&row.node).then_some(&row.node));
        cells.entry((&row.node, row.device.as_deref().unwrap_or_default())).or_insert(row);
    }
    let left_out = nodes.drain(MOST_NODES.min(nodes.len())..).count();
    let gpus =
        BTreeSet::from_iter(cells.keys().filter(|(node, _)| nodes.contains(node)).map(|(_, gpu)| *gpu));
    let cell = |row: &&Vital| json!({"status": row.status, "value": row.value, "peer": row.peer_device.as_ref().map(|peer| format!("to {peer}")).unwrap_or_default()});
    let row = |&node: &&String| json!({"node": node, "cells": Vec::from_iter(gpus.iter().map(|&gpu| cells.get(&(node, gpu)).map(cell)))});
    let [least, most] = [0, slowest_first.len() - 1].map(|index| figure(slowest_first[index].value));
    json!({
        "title": Vec::from_iter([&vitals.metric, &vitals.variant, &vitals.model].into_iter().filter(|word| !word.is_empty()).cloned()).join(", "),
        "status": vitals.rows.iter().map(|row| row.status).max(),
        "range": format!("{least} to {most} {}", vitals.unit),
        "limit": vitals.limit,
        "has_links": vitals.rows.iter().any(|row| row.peer_device.is_some()),
        "rows": Vec::from_iter(nodes.iter().map(row)),
        "gpus": gpus,
        "left_out": left_out,
    })
}

/// Those in trouble are drawn first, then the hottest. Also gives how many are not drawn.
fn charts(assessment: &Assessment, all: &[&Telemetry]) -> (Vec<Value>, usize) {
    let troubles = assessment.checks.iter().filter(|check| check.status >= Status::Warn);
    let troubled =
        BTreeSet::from_iter(troubles.filter_map(|check| Some((&check.node, check.device.as_ref()?))));
    let mut peaks = BTreeMap::new();
    for Telemetry { node, trace, .. } in all {
        let peak = trace
            .values
            .iter()
            .flatten()
            .filter(|_| trace.sensor == Sensor::Temperature)
            .map(|&celsius| celsius as u32)
            .max();
        let entry = peaks.entry((node, &trace.device)).or_insert(peak);
        *entry = peak.max(*entry);
    }
    let mut gpus = Vec::from_iter(peaks.keys().copied());
    gpus.sort_by_key(|gpu| Reverse((troubled.contains(gpu), peaks[gpu])));
    let unplotted = gpus.drain(MOST_LINES.min(gpus.len())..).count();
    let chart = |&(sensor, name, unit): &(Sensor, &'static str, &'static str)| {
        let line = |(hue, &(node, gpu)): (usize, &(&String, &String))| {
            let own = all.iter().filter(|telemetry| {
                (&telemetry.node, &telemetry.trace.device, telemetry.trace.sensor) == (node, gpu, sensor)
            });
            let points = own.flat_map(|Telemetry { trace, .. }| {
                (0..).zip(&trace.values).filter_map(|(index, value)| {
                    Some((index * u64::from(trace.seconds_a_value), f64::from((*value)?)))
                })
            });
            Line { label: format!("{node} {gpu}"), hue, is_judged: true, points: points.collect() }
        };
        chart::of(
            &Quantity { name, unit, is_logarithmic: false },
            Axis::Seconds,
            &Vec::from_iter(gpus.iter().enumerate().map(line)),
            Vec::new(),
        )
    };
    (SENSORS.iter().filter_map(chart).collect(), unplotted)
}
