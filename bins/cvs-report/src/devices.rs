//! The page's part for NICs and GPUs: for each test, grids of nodes by devices, and charts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::series::{Layout, Row};
use cvs_judge::{Assessment, Better, Status};
use cvs_model::health::Sensor;
use cvs_model::{hostlist, size};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::chart::{self, Axis, HUES, Line, Quantity};
use crate::marked::{self, Marked};
use crate::table::{Partition, Table};

/// Of one perftest program: the most telling size first, then those in which something did not pass.
const MOST_GRIDS: usize = 3;
/// Of each grid of NICs and of GPUs, the worst. The CSV has all.
const MOST_NODES: (usize, usize) = (128, 16);
const CHARTED: [(&str, &str); 3] =
    [("Bandwidth", "bw_avg"), ("Message rate", "msg_rate"), ("Latency", "lat_avg")];
const SENSORS: [(Sensor, &str, &str); 4] = [
    (Sensor::Temperature, "Temperature", "°C"),
    (Sensor::Power, "Power", "W"),
    (Sensor::Clock, "Clock", "MHz"),
    (Sensor::Throttling, "Held down by heat", "%"),
];

/// The distinct names, in natural order.
pub fn sorted<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a String> {
    names.unique().sorted_by(|a, b| hostlist::natural_order(a, b).then(a.cmp(b))).collect()
}

pub fn of_nics(table: &Table, assessment: &Assessment) -> Vec<Value> {
    let test = |name: &String| {
        let mut all = Vec::from_iter(table.of(Layout::Nics).filter(|one| one.about.test == *name));
        all.sort_by_key(|one| one.about.size_bytes);
        let charts = Vec::from_iter(CHARTED.iter().filter_map(|&(title, metric)| {
            against_size(title, &Vec::from_iter(all.iter().copied().filter(|one| one.about.metric == metric)))
        }));
        all.retain(|one| one.about.is_tracked);
        if all.iter().all(|one| one.about.better == Better::Higher) {
            all.reverse();
        }
        let (count, mut all) = (all.len(), marked::of(assessment, all.into_iter()).into_iter());
        let first = all.next();
        let troubled = all.filter(|one| one.rows.iter().any(|row| row.status != Status::Pass));
        let grids = first.into_iter().chain(troubled).take(MOST_GRIDS).map(grid).collect_vec();
        json!({"name": name, "charts": charts, "left_out": count - grids.len(), "grids": grids})
    };
    sorted(table.of(Layout::Nics).map(|one| &one.about.test)).into_iter().map(test).collect()
}

pub fn of_gpus(table: &Table, assessment: &Assessment) -> Vec<Value> {
    let judged = || table.of(Layout::Gpus).filter(|one| !one.about.limits.is_empty());
    let test = |name: &String| {
        let (charts, left_out) = sensors(assessment, name);
        let own = marked::of(assessment, judged().filter(|one| one.about.test == *name));
        json!({"name": name, "charts": charts, "left_out": left_out, "grids": own.into_iter().map(grid).collect_vec()})
    };
    let watched = assessment.telemetry.iter().map(|telemetry| &telemetry.test);
    sorted(judged().map(|one| &one.about.test).chain(watched)).into_iter().map(test).collect()
}

/// A row a node, the worst first, and a column a device. A device with several links shows its slowest.
fn grid(Marked { partition, mut rows }: Marked) -> Value {
    let (about, values) = (&partition.about, partition.sorted());
    let (node, are_nics) = (|row: &Row| &about.part(row).nodes[0], about.layout == Layout::Nics);
    if are_nics {
        rows.sort_by(|a, b| hostlist::natural_order(node(a), node(b)));
    } else {
        rows.sort_by(|a, b| a.value.unwrap_or_default().total_cmp(&b.value.unwrap_or_default()));
    }
    rows.sort_by_key(|row| Reverse(row.status.max(Status::Pass)));
    let (mut nodes, mut cells) =
        (rows.iter().map(node).unique().collect_vec(), BTreeMap::<_, BTreeMap<_, _>>::new());
    for row in &rows {
        let device = about.part(row).device.clone().unwrap_or_default();
        cells.entry(node(row)).or_default().entry(device).or_insert(row);
    }
    let most = if are_nics { MOST_NODES.0 } else { MOST_NODES.1 };
    let left_out = nodes.drain(most.min(nodes.len())..).count();
    let mut devices = sorted(nodes.iter().flat_map(|node| cells[node].keys()));
    if !are_nics {
        // PCI addresses are hexadecimal, which natural order would jumble.
        devices.sort();
    }
    let cell = |row: &&Row| {
        let of_best = row.value.filter(|_| are_nics).map(|value| match about.better {
            Better::Higher => value / values[values.len() - 1],
            Better::Lower => values[0] / value,
        });
        let peer = row.peer.map(|peer| about.parts[peer as usize].to_string());
        json!({
            "status": row.status,
            "value": row.value,
            // Half as good as the best is the lightest.
            "shade": of_best.filter(|share| share.is_finite()).map_or(0, |share| (200.0 * (share - 0.5)) as u8),
            "peer": peer.map(|peer| format!("{} {}", if are_nics { "with" } else { "to" }, peer.trim())),
        })
    };
    let row = |node: &&String| json!({"node": node, "cells": Vec::from_iter(devices.iter().map(|&device| cells[node].get(device).map(cell)))});
    json!({
        "about": about,
        "size": about.size_bytes.map(size::format),
        "status": rows.iter().map(|row| row.status).max(),
        "statuses": BTreeSet::from_iter(rows.iter().map(|row| row.status)),
        "measured": values.len(),
        "range": [values.first(), values.last()],
        "has_links": rows.iter().any(|row| row.peer.is_some()),
        "rows": Vec::from_iter(nodes.iter().map(row)),
        "devices": devices,
        "left_out": left_out,
    })
}

/// The median NIC and the worst, for each variant. One size makes no chart.
fn against_size(name: &str, all: &[&Partition]) -> Option<Value> {
    let (first, last) = (&all.first()?.about, &all.last()?.about);
    let mut lines = Vec::new();
    for (hue, variant) in sorted(all.iter().map(|one| &one.about.variant)).into_iter().enumerate() {
        for (which, is_median) in [("median NIC", true), ("worst NIC", false)] {
            let point = |one: &&Partition| {
                let values = one.sorted();
                let worst = if first.better == Better::Higher { values.first() } else { values.last() };
                Some((one.about.size_bytes?, *if is_median { values.get(values.len() / 2) } else { worst }?))
            };
            let points = all.iter().filter(|one| one.about.variant == *variant).filter_map(point).collect();
            lines.push(Line { label: format!("{which} {variant}"), hue, is_judged: is_median, points });
        }
    }
    let limits = all.iter().flat_map(|Partition { about, .. }| {
        about
            .limits
            .iter()
            .filter_map(|limit| Some((Some(about.size_bytes?), limit.bound?, about.metric.as_str())))
    });
    let quantity =
        Quantity { name, unit: first.unit.symbol(), is_logarithmic: first.better == Better::Lower };
    chart::of(&quantity, Axis::Bytes, &lines, limits.collect())
        .filter(|_| first.size_bytes != last.size_bytes)
}

/// GPUs in trouble are drawn first, then the hottest. Also gives how many are not drawn.
fn sensors(assessment: &Assessment, test: &str) -> (Vec<Value>, usize) {
    let troubles = assessment.checks.iter().filter(|check| check.status >= Status::Warn);
    let troubled =
        BTreeSet::from_iter(troubles.filter_map(|check| Some((&check.node, check.device.as_ref()?))));
    let own = assessment.telemetry.iter().filter(|telemetry| telemetry.test == test);
    let by_gpu = own.map(|own| ((&own.node, &own.trace.device), &own.trace)).into_group_map();
    let points = |gpu, sensor| {
        by_gpu[&gpu].iter().filter(move |trace| trace.sensor == sensor).flat_map(|trace| {
            let at = |(index, value): (u64, &Option<f32>)| {
                Some((index * u64::from(trace.seconds_a_value), f64::from((*value)?)))
            };
            (0..).zip(&trace.values).filter_map(at)
        })
    };
    let mut gpus = by_gpu.keys().copied().sorted().collect_vec();
    gpus.sort_by_cached_key(|&gpu| {
        Reverse((troubled.contains(&gpu), points(gpu, Sensor::Temperature).map(|point| point.1 as u32).max()))
    });
    let left_out = gpus.drain(HUES.min(gpus.len())..).count();
    let chart = |&(sensor, name, unit)| {
        let lines = gpus.iter().enumerate().map(|(hue, &gpu)| Line {
            label: format!("{} {}", gpu.0, gpu.1),
            hue,
            is_judged: true,
            points: points(gpu, sensor).collect(),
        });
        let quantity = Quantity { name, unit, is_logarithmic: false };
        chart::of(&quantity, Axis::Seconds, &lines.collect_vec(), Vec::new())
    };
    (SENSORS.iter().filter_map(chart).collect(), left_out)
}
