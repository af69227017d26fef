//! `cvs-report heatmap`, which is `cvs generate heatmap`: each size's bus bandwidth as a percentage of a golden run's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use cvs_judge::sweep::{Mean, settings_line};
use cvs_model::size;
use cvs_model::terminal::{say, warn};
use cvs_model::text::{self, figure, printable};
use cvs_suites::rccl::collectives::Collective;
use cvs_suites::rccl::plan::UNNAMED;
use cvs_suites::rccl::saved::Saved;
use cvs_suites::rccl::{any_file, curves, has_error};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::flags::Heatmap;
use crate::{html, output};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    program: String,
    data_type: String,
    ranks: Option<u32>,
    /// What else tells it from others: swept settings, or a node that ran alone.
    rest: Vec<String>,
}

struct Side {
    series: BTreeMap<Name, Vec<Mean>>,
    metadata: BTreeMap<String, String>,
    /// Why some of its figures should not be trusted.
    doubts: Vec<String>,
}

impl Side {
    fn load(path: &Path) -> Result<Side> {
        let file = any_file::read(text::stream_file(path)?, path, None, &[])?;
        let lone_nodes = BTreeSet::from_iter(file.runs.iter().filter_map(lone_node));
        let mut rows: BTreeMap<Name, Vec<_>> = BTreeMap::new();
        for run in &file.runs {
            rows.entry(Name::of(run, lone_nodes.len() > 1))
                .or_default()
                .extend(run.transcript.measurements.clone());
        }
        let (mut series, mut doubts) = (BTreeMap::new(), Vec::new());
        for (name, rows) in rows {
            let in_place = Collective::of_program(&name.program).is_none_or(Collective::is_judged_in_place);
            let curves = curves::of(&rows, in_place).into_iter();
            for curve in curves.filter(|curve| curve.is_judged && !curve.means.is_empty()) {
                series.insert(Name { data_type: curve.data_type, ..name.clone() }, curve.means);
            }
            let is_wrong = rows.iter().any(|row| row.wrong > Some(0));
            doubts.extend(is_wrong.then(|| format!("{}: {} has wrong data.", path.display(), name.program)));
        }
        if file.runs.iter().any(|run| !run.transcript.finished || has_error(&run.transcript)) {
            doubts.push(format!("{}: a run failed, or did not come to its end.", path.display()));
        }
        ensure!(
            !series.is_empty(),
            "{} holds no results of rccl-tests (in-place, or out-of-place for all-to-all); check that it is the right file",
            path.display()
        );
        Ok(Side { series, metadata: file.metadata, doubts })
    }

    /// A plainer series serves as the reference of each of its variants.
    fn reference_of(&self, name: &Name) -> Option<&Name> {
        let plainer =
            (0..=name.rest.len()).rev().map(|parts| Name { rest: name.rest[..parts].into(), ..name.clone() });
        let for_any_ranks = Name { ranks: None, rest: Vec::new(), ..name.clone() };
        plainer.chain([for_any_ranks]).find_map(|name| self.series.get_key_value(&name)).map(|(name, _)| name)
    }
}

fn lone_node(run: &Saved) -> Option<&String> {
    run.transcript.hosts.keys().next().filter(|_| run.transcript.hosts.len() == 1)
}

impl Name {
    /// It has no type yet, since a run may hold several.
    fn of(run: &Saved, with_its_node: bool) -> Name {
        let (mut parts, ranks) = (run.series.iter().flat_map(|name| name.split('-')), run.transcript.ranks);
        let program = run.transcript.program.as_deref().or(parts.next()).unwrap_or(UNNAMED).into();
        let of_series = parts.skip(if ranks.is_some() { 2 } else { 0 }).map(String::from);
        let node = lone_node(run).filter(|_| with_its_node).cloned();
        let rest = of_series.chain([settings_line(&run.setting)]).chain(node).filter(|part| !part.is_empty());
        Name { program, data_type: String::new(), ranks, rest: rest.collect() }
    }

    fn label(&self) -> String {
        let fixed = [self.program.trim_end_matches("_perf").into(), self.data_type.clone()];
        let ranks = self.ranks.map(|ranks| ranks.to_string());
        printable(&fixed.iter().chain(&ranks).chain(&self.rest).join("-"))
    }

    /// The tool rounds some sizes down to fit the ranks, and a golden file may have the size that was asked for.
    fn is_size(&self, a: u64, b: u64) -> bool {
        let is_rounded =
            |collective: &Collective| collective.is_size(a.min(b), a.max(b), self.ranks.unwrap_or(1));
        a == b || Collective::of_program(&self.program).is_some_and(is_rounded)
    }

    /// The column of a size.
    fn nominal(&self, size: u64) -> u64 {
        size.checked_next_power_of_two().filter(|&round| self.is_size(size, round)).unwrap_or(size)
    }
}

fn cell(actual: Option<&Mean>, reference: Option<&Mean>) -> Value {
    let golden = reference.map(|mean| mean.bus_bw).filter(|&golden| golden > 0.0);
    let percent = actual.zip(golden).map(|(actual, golden)| (1e4 * actual.bus_bw / golden).round() / 100.0);
    let class = match percent {
        None if actual.is_none() => "unmeasured",
        None => "unreferenced",
        Some(percent) if percent > 100.0 => "above",
        Some(95.0..) => "near",
        Some(75.0..) => "below",
        Some(_) => "far",
    };
    let figures = |value: fn(&Mean) -> f64, sign: f64| {
        let [own, golden] = [actual, reference].map(|mean| mean.map(value));
        // A golden file may give the bus bandwidth alone.
        let golden = golden.filter(|&golden| golden > 0.0);
        let is_worse = own.zip(golden).is_some_and(|(own, golden)| sign * own < sign * golden);
        json!({"actual": own.map(figure).unwrap_or_default(), "golden": golden.map(figure).unwrap_or_default(), "is_worse": is_worse})
    };
    let figures = [
        figures(|mean| mean.alg_bw, 1.0),
        figures(|mean| mean.bus_bw, 1.0),
        figures(|mean| mean.time_us, -1.0),
    ];
    json!({"class": class, "percent": percent.map(|percent| format!("{percent:.2}")), "figures": figures})
}

/// Each series of either side, with its cells by size.
fn compare<'a>(actual: &'a Side, golden: &'a Side) -> Vec<(&'a Name, BTreeMap<u64, Value>)> {
    let used = BTreeSet::from_iter(actual.series.keys().filter_map(|name| golden.reference_of(name)));
    let unmeasured = golden.series.keys().filter(|name| !used.contains(name));
    let row = |name: &'a Name| {
        let by_column = |means: Option<&'a Vec<Mean>>| {
            BTreeMap::from_iter(means.into_iter().flatten().map(|mean| (name.nominal(mean.size_bytes), mean)))
        };
        let own = by_column(actual.series.get(name));
        let references = by_column(golden.reference_of(name).map(|name| &golden.series[name]));
        let of_size = |size: &u64| (*size, cell(own.get(size).copied(), references.get(size).copied()));
        (name, own.keys().chain(references.keys()).map(of_size).collect())
    };
    BTreeSet::from_iter(actual.series.keys().chain(unmeasured)).into_iter().map(row).collect()
}

pub fn run(flags: &Heatmap) -> Result<u8> {
    let (actual, golden) = (Side::load(&flags.actual)?, Side::load(&flags.reference)?);
    let rows = compare(&actual, &golden);
    let sizes = BTreeSet::from_iter(rows.iter().flat_map(|row| row.1.keys().copied()));
    let cells = || rows.iter().flat_map(|row| row.1.values());
    let count =
        |classes: &[&str]| cells().filter(|cell| classes.iter().any(|class| cell["class"] == *class)).count();
    let (compared, low) = (count(&["above", "near", "below", "far"]), count(&["below", "far"]));
    let (unreferenced, unmeasured) = (count(&["unreferenced"]), count(&["unmeasured"]));
    let tally = format!(
        "Cells: {compared} compared, {low} of them under 95%; {unreferenced} with no reference; {unmeasured} not measured."
    );
    let keys = BTreeSet::from_iter(actual.metadata.keys().chain(golden.metadata.keys()));
    let metadata = |side: &Side| {
        keys.iter().map(|&key| printable(side.metadata.get(key).map_or("", String::as_str))).collect_vec()
    };
    let doubts = Vec::from_iter(actual.doubts.iter().chain(&golden.doubts).map(|doubt| printable(doubt)));
    let row = |(name, cells): &(&Name, BTreeMap<u64, Value>)| json!({"label": name.label(), "cells": Vec::from_iter(sizes.iter().map(|size| cells.get(size)))});
    let context = json!({
        "title": printable(&flags.title),
        "files": [printable(&flags.actual.to_string_lossy()), printable(&flags.reference.to_string_lossy())],
        "tally": tally,
        "doubts": doubts,
        "sizes": Vec::from_iter(sizes.iter().map(|&bytes| size::format(bytes))),
        "rows": Vec::from_iter(rows.iter().map(row)),
        "metadata": (flags.metadata && !keys.is_empty()).then(|| json!({"keys": keys, "Current": metadata(&actual), "Golden": metadata(&golden)})),
        "has_table": !flags.no_data_table,
    });
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "");
    let usual = std::env::temp_dir().join(format!("rccl_heatmap_{time}_{}.html", std::process::id()));
    let page = std::path::absolute(flags.output.clone().unwrap_or(usual))?;
    let is_an_input = [&flags.actual, &flags.reference].iter().any(|input| output::is_the_same(input, &page));
    ensure!(!is_an_input, "--output {} would overwrite an input; give another file", page.display());
    output::write(Some(&page), || html::fill("golden.html", &context))?;
    doubts.iter().for_each(warn);
    if compared == 0 {
        warn("the files have no collective, type, rank count and size in common, so nothing was compared");
    }
    if flags.metadata && keys.is_empty() {
        warn("neither file has \"metadata\", so there is no table of it");
    }
    say(&format!("{tally}\nHeatmap: {}", page.display()));
    Ok(0)
}
