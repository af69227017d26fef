//! The judged values of each test as series, with what a reader should know of how they were taken.

use std::collections::{BTreeMap, BTreeSet};
use std::slice::from_ref;
use std::sync::Arc;

use cvs_judge::series::{Condition, Layout, Part, Row, Series};
use cvs_judge::{Assessment, Judged, Kind, Limit, Standings, Status};
use cvs_model::plan::Endpoint;
use cvs_model::{hostlist, size};
use itertools::Itertools;
use rayon::prelude::*;

use super::catalogue::{Carrier, SUITE, Shape, Test};
use super::directions::Directions;
use super::figures::Figures;
use super::pairing;
use super::settings::Settings;
use super::soak::{Soak, mean, stage_name};

pub enum Values {
    Directions(Directions),
    Figures(Figures),
    Soak(Soak),
}

pub struct Shown {
    pub test: Test,
    pub settings: Settings,
    pub values: Values,
}

/// What sets a test's values apart from those of the same size.
pub fn variant(test: Test, settings: &Settings) -> String {
    let way = match test.shape() {
        Shape::Laps => return format!("{} s", settings.soak_seconds),
        Shape::Pairs | Shape::Neighbors if !test.is_latency() && settings.unidirectional => "unidirectional",
        Shape::Pairs | Shape::Neighbors if !test.is_latency() => "bidirectional",
        _ => "",
    };
    let is_direct = test.is_pairwise() && test.carrier() == Carrier::Gpu && settings.gpudirect;
    format!("{way} {}", if is_direct { "gpudirect" } else { "" }).trim().into()
}

/// How a value was taken.
fn method(test: Test, settings: &Settings, bytes: u64) -> String {
    let (times, size) = (settings.load(test).times, size::format(bytes));
    let transfer = format!("{times} messages of {size}, timed at the receiver; 1 MB is 10^6 bytes");
    let (seconds, batch) = (settings.soak_seconds, "the slowest rank's median batch");
    #[rustfmt::skip]
    let method = match (test, test.shape()) {
        (Test::Memory, _) => format!("The best of {times} passes over arrays of {size}, with bytes counted as STREAM does"),
        (Test::GpuMemory, _) => format!("{times} copies of {size} between the GPU and pinned host memory"),
        (Test::Bisection, _) => format!("The mean of each direction of each pair, with all at work: {times} messages of {size}"),
        (Test::AllRails, _) => format!("Around a ring of the nodes, each way, with all rails at work: messages of {size}, timed at the receiver"),
        (Test::Barrier, _) => format!("One of {times} barriers: {batch}"),
        (_, Shape::Scopes) if test.uses_gpus() => format!("Bus bandwidth, as rccl-tests counts it, of {times} operations on {size}: {batch}"),
        (_, Shape::Scopes) => format!("One of {times} operations on {size}: {batch}"),
        (_, Shape::Laps) => format!("What a node received from its best partner in each stage of {seconds} s in all, as the mean of the nodes; messages of {size}"),
        (_, Shape::Rings) => format!("Each link in its slowest ring, with all rings at work: {transfer}"),
        _ if test.is_latency() => format!("Half a round trip: {times} exchanges of {size}, the median batch"),
        _ if settings.unidirectional => format!("Each direction in turn: {transfer}"),
        _ => format!("Each direction, while both run: {transfer}"),
    };
    match test.carrier() == Carrier::Gpu && test.is_pairwise() {
        true if settings.gpudirect => method + ". MPI is given the GPUs' memory",
        true => method + ". Each message is copied through the hosts' memory",
        false => method,
    }
}

pub fn show(all: Vec<(Arc<Shown>, Judged)>, out: &mut Assessment) {
    let shown = Vec::from_par_iter(all.into_par_iter().map(|(shown, Judged { standings, .. })| {
        let series = shown.series(&standings);
        (shown.test, shown.unjudged(&standings), shown.note(&series), series)
    }));
    let mut unjudged: BTreeMap<_, BTreeSet<Test>> = BTreeMap::new();
    for (test, nodes, notes, series) in shown {
        unjudged.entry(nodes).or_default().insert(test);
        out.notes.extend(notes);
        let is_drawn = |series: &Series| series.layout == Layout::Pairs || !series.rows.is_empty();
        out.series.extend(series.into_iter().filter(is_drawn));
    }
    for (nodes, tests) in unjudged.into_iter().filter(|(nodes, _)| !nodes.is_empty()) {
        let tests = tests.into_iter().map(Test::name).join(", ");
        out.notes.push(format!(
            "Not judged on {nodes}: {tests}. That takes a peer of the same kind or a configured limit (--limit TEST=VALUE)."
        ));
    }
}

fn part(label: &str, nodes: &[String], device: Option<&String>) -> Part {
    let kind = if device.is_some() { Kind::Gpu } else { Kind::Nic };
    Part { label: label.into(), ..Part::new(nodes, device, kind) }
}

/// Adds the row of a group, a node or a device. `group` is what its nodes did together.
fn push(series: &mut Series, part: Part, group: &str, row: Row) {
    series.parts.push(part);
    let variant = format!("{} {group}", series.variant);
    series.push_under(Condition { size_bytes: series.size_bytes, variant }, row);
}

/// Adds a value that is not judged.
fn push_mean(series: &mut Series, group: &str, nodes: &[String], value: f64) {
    push(series, part(group, nodes, None), group, Row::new(0, Some(value), Status::Pass));
}

fn limits(standings: &Standings) -> Vec<Limit> {
    (0..standings.speeds.classes.len()).map(|class| standings.limit(class)).collect()
}

impl Shown {
    /// `bytes` is the size that was measured, where the ranks chose it.
    fn empty(&self, layout: Layout, bytes: Option<u64>) -> Series {
        let (test, settings) = (self.test, &self.settings);
        let bytes = bytes.unwrap_or(settings.load(test).bytes);
        Series {
            size_bytes: Some(bytes),
            variant: variant(test, settings),
            rail: settings.rail.clone(),
            method: method(test, settings, bytes),
            is_tracked: true,
            ..Series::new(SUITE, test.name(), test.metric(), test.unit(), layout)
        }
    }

    fn series(&self, standings: &Standings) -> Vec<Series> {
        match &self.values {
            Values::Directions(directions) => self.of_directions(standings, directions).into(),
            Values::Soak(soak) => self.of_soak(standings, soak).into(),
            Values::Figures(figures) => {
                let variants = figures.rows.iter().map(|own| &own.figure().variant).sorted().dedup();
                variants.flat_map(|variant| self.of_variant(standings, figures, variant)).collect()
            }
        }
    }

    /// The pairs, and the rings by their size.
    fn of_directions(&self, standings: &Standings, directions: &Directions) -> [Series; 2] {
        let site = |end: &Endpoint| {
            let part = part(&end.to_string(), from_ref(&end.node), end.device.as_ref());
            let kind = if self.test.uses_gpus() { Kind::Gpu } else { Kind::Nic };
            Part { switches: end.switches.clone(), kind, ..part }
        };
        let pairs = Series {
            is_simultaneous: self.settings.is_simultaneous(self.test),
            parts: directions.sites.endpoints.iter().map(site).collect(),
            rows: standings.rows().map(|row| Row::of(standings, row)).collect(),
            limits: limits(standings),
            ..self.empty(Layout::Pairs, None)
        };
        let method = "The mean of the links of all rings of one size".into();
        let mut rings = Series { method, ..self.empty(Layout::Groups, None) };
        for (size, (nodes, values)) in &directions.rings {
            push_mean(&mut rings, &format!("rings of {size}"), &Vec::from_iter(nodes.clone()), mean(values));
        }
        [pairs, rings]
    }

    /// The stages, and each node's drift.
    fn of_soak(&self, standings: &Standings, soak: &Soak) -> [Series; 2] {
        let mut stages = self.empty(Layout::Groups, None);
        let mut drifts = Series {
            metric: "drift".into(),
            unit: "%".into(),
            method: "Each node's bandwidth in the last third of the stages against that in the first".into(),
            is_tracked: false,
            limits: limits(standings),
            ..stages.clone()
        };
        let nodes = Vec::from_iter(soak.ranks.iter().map(|rank| rank.node.clone()));
        for (stage, &value) in (0..).zip(&soak.stages) {
            push_mean(&mut stages, &stage_name(stage), &nodes, value);
        }
        for (row, rank) in soak.ranks.iter().enumerate() {
            let part = part(&rank.to_string(), from_ref(&rank.node), rank.device.as_ref());
            push(&mut drifts, part, "", Row::of(standings, row));
        }
        [stages, drifts]
    }

    /// The values, and where both directions ran at once their sums.
    fn of_variant(&self, standings: &Standings, figures: &Figures, variant: &String) -> [Series; 2] {
        let own =
            figures.rows.iter().enumerate().filter(|(_, own)| own.figure().variant == *variant).collect_vec();
        let classes = BTreeSet::from_iter(own.iter().map(|(row, _)| standings.speeds.rows[*row].class));
        let limits = classes.iter().map(|&class| standings.limit(class as usize)).collect();
        let empty = self.empty(Layout::Groups, Some(own[0].1.figure().size_bytes));
        let mut series = Series { variant: variant.clone(), limits, ..empty };
        for &(index, measured) in &own {
            let (row, figure) = (standings.speeds.rows[index], measured.figure());
            let named = &standings.speeds.parts[row.part as usize];
            let part = part(&named.label, &named.subject.nodes, figure.device.as_ref());
            let group = if self.test.shape() == Shape::Nodes { "" } else { &figure.trial };
            let class = Some(classes.range(..row.class).count() as u16);
            push(&mut series, part, group, Row { class, ..Row::of(standings, index) });
        }
        let has_sums = self.test == Test::Bisection && self.settings.is_simultaneous(self.test);
        let sums = series.rows.iter().zip(own).filter(|_| has_sums);
        let sums = sums.map(|(row, (_, own))| Row {
            value: row.value.map(|mean| mean * own.latest().len() as f64),
            ..row
        });
        let (metric, rows) = (format!("{}_sum", series.metric), sums.collect());
        [series.clone(), Series { metric, layout: Layout::Sums, is_tracked: false, rows, ..series }]
    }

    /// The nodes whose own values there was nothing to hold against. Values between nodes are then `unknown`.
    fn unjudged(&self, standings: &Standings) -> String {
        let Values::Figures(figures) = &self.values else { return String::new() };
        let is_whole = |row: usize| self.test != Test::Memory || figures.rows[row].figure().device.is_none();
        let rows = standings.rows().filter(|&row| standings.value(row).is_some() && is_whole(row));
        let rows = rows.filter(|&row| standings.limit_of(row).bound.is_none());
        let nodes = rows.map(|row| &standings.speeds.subject(standings.speeds.rows[row].part).nodes);
        hostlist::fold(nodes.filter(|nodes| nodes.len() == 1).flatten())
    }

    fn note(&self, series: &[Series]) -> Option<String> {
        let pairs = series.first().filter(|_| self.test.is_pairwise());
        pairs.and_then(|pairs| pairing::note(self.test, &self.settings, pairs))
    }
}
