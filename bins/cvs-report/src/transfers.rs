//! The page's part for perftest: for each program, its charts against size and its node by NIC heatmaps.

use std::cmp::Reverse;

use cvs_judge::assessment::Assessment;
use cvs_judge::check::Status;
use cvs_judge::pairwise::Better;
use cvs_judge::transfers::{BANDWIDTH, LATENCY, MESSAGE_RATE, Transfer, Transfers, unit_of};
use cvs_model::text::figure;
use cvs_model::{hostlist, size};
use serde_json::{Value, json};

use crate::chart::{self, Axis, Line, Quantity};

/// Of one program: the most telling size first, then those in which something did not pass.
const MOST_HEATMAPS: usize = 3;
const HUES: usize = 8;
const CHARTED: [(&str, &str); 3] =
    [("Bandwidth", BANDWIDTH), ("Message rate", MESSAGE_RATE), ("Latency", LATENCY)];

/// The distinct names, in natural order.
pub fn sorted<'a>(names: impl Iterator<Item = &'a String>) -> Vec<&'a String> {
    let mut names = Vec::from_iter(names);
    names.sort_by(|a, b| hostlist::natural_order(a, b));
    names.dedup();
    names
}

pub fn context(assessment: &Assessment) -> Vec<Value> {
    let test = |name: &String| {
        let mut all = Vec::from_iter(assessment.transfers.iter().filter(|transfers| transfers.test == *name));
        all.sort_by_key(|transfers| transfers.size_bytes);
        let charts =
            Vec::from_iter(CHARTED.iter().filter_map(|&(title, metric)| chart_of(title, metric, &all)));
        if all[0].better == Better::Higher {
            all.reverse();
        }
        let (first, count) = (all.remove(0), all.len() + 1);
        all.retain(|transfers| transfers.nics.iter().any(|nic| nic.status != Status::Pass));
        let maps = Vec::from_iter([first].into_iter().chain(all).take(MOST_HEATMAPS).map(heatmap));
        json!({"name": name, "charts": charts, "left_out": count - maps.len(), "maps": maps})
    };
    sorted(assessment.transfers.iter().map(|transfers| &transfers.test)).into_iter().map(test).collect()
}

/// The median NIC and the worst, for each variant. One size makes no chart.
fn chart_of(name: &'static str, metric: &str, all: &[&Transfers]) -> Option<Value> {
    if all.first()?.size_bytes == all.last()?.size_bytes {
        return None;
    }
    let mut lines = Vec::new();
    for (hue, variant) in sorted(all.iter().map(|transfers| &transfers.variant)).into_iter().enumerate() {
        for (which, is_median) in [("median NIC", true), ("worst NIC", false)] {
            let point = |transfers: &&Transfers| {
                let values = transfers.sorted(metric);
                let worst = if transfers.better == Better::Higher { values.first() } else { values.last() };
                Some((transfers.size_bytes, *if is_median { values.get(values.len() / 2) } else { worst }?))
            };
            let points =
                all.iter().filter(|transfers| transfers.variant == *variant).filter_map(point).collect();
            lines.push(Line {
                label: format!("{which} {variant}"),
                hue: hue.min(HUES - 1),
                is_judged: is_median,
                points,
            });
        }
    }
    let judged = all.iter().filter(|transfers| transfers.metric() == metric);
    let limits = judged.flat_map(|transfers| {
        transfers
            .limits
            .iter()
            .filter_map(|limit| Some((transfers.size_bytes, limit.bound?, transfers.metric())))
    });
    chart::of(
        &Quantity { name, unit: unit_of(metric), is_logarithmic: metric == LATENCY },
        Axis::Bytes,
        &lines,
        limits.collect(),
    )
}

fn heatmap(transfers: &Transfers) -> Value {
    let (metric, all) = (transfers.metric(), &transfers.nics);
    let (names, values) = (sorted(all.iter().map(|nic| &nic.device)), transfers.sorted(metric));
    let cell = |nic: &Transfer| {
        let value = nic.values.get(metric).copied();
        let of_best = value.map(|value| {
            if transfers.better == Better::Higher {
                value / values[values.len() - 1]
            } else {
                values[0] / value
            }
        });
        json!({
            "status": nic.status,
            "text": value.map(figure).unwrap_or_default(),
            // Half as good as the best is the lightest.
            "shade": of_best.filter(|share| share.is_finite()).map_or(0, |share| (200.0 * (share - 0.5)) as u8),
            "peer": nic.peer.as_ref().map(|(node, device)| format!("with {node} {device}")).unwrap_or_default(),
        })
    };
    let mut by_node = Vec::from_iter(all);
    by_node.sort_by(|a, b| hostlist::natural_order(&a.node, &b.node));
    let mut rows = Vec::from_iter(by_node.chunk_by(|a, b| a.node == b.node));
    rows.sort_by_key(|nics| Reverse(nics.iter().map(|nic| nic.status.max(Status::Pass)).max()));
    let row = |nics: &[&Transfer]| {
        let cells =
            names.iter().map(|&name| nics.iter().find(|nic| nic.device == *name).map(|nic| cell(nic)));
        json!({"node": nics[0].node, "cells": Vec::from_iter(cells)})
    };
    let has =
        |in_gpu_memory| all.iter().any(|nic| nic.in_gpu_memory == in_gpu_memory && !nic.values.is_empty());
    json!({
        "title": format!("{} at {}, {}", unit_of(metric), size::format(transfers.size_bytes), transfers.variant).trim_end_matches(", "),
        "memory": match (has(true), has(false)) {
            (true, true) => "Some buffers were in GPU memory and some in host memory.",
            (true, false) => "The buffers were in GPU memory.",
            (false, true) => "The buffers were in host memory.",
            (false, false) => "No run gave a result.",
        },
        "is_shaded": values.len() > 1,
        "limits": transfers.limits,
        "nics": names,
        "rows": Vec::from_iter(rows.into_iter().map(row)),
    })
}
