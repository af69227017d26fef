//! The data of the page's grid and of each node's page. Thousands of nodes say the same few things, so each is stored once.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::Hash;

use cvs_judge::measures::Quantity;
use cvs_judge::series::Layout;
use cvs_judge::sweep::Collected;
use cvs_judge::{Assessment, Check, Status};
use cvs_model::record::Record;
use cvs_model::rundir::Run;
use cvs_model::text::printable;
use cvs_suites::hostcheck::{inventory, snapshot};
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;
use polars::prelude::ChunkQuantile;
use serde::Serialize;

use crate::evidence;
use crate::table::{Partition, Table};

/// Each distinct value with its number, in the order in which they came.
#[derive(Default)]
struct Numbered<T>(HashMap<T, u32>);

impl<T: Hash + Eq> Numbered<T> {
    fn number(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    fn in_order(self) -> impl Iterator<Item = T> {
        self.0.into_iter().sorted_by_key(|(_, number)| *number).map(|(value, _)| value)
    }
}

#[derive(Serialize)]
struct Node {
    name: String,
    status: Status,
    /// Into the lists of checks.
    checks: u32,
    /// Into the layouts, and the text of each fact.
    facts: (u32, Vec<u32>),
    /// The quantity, the text of the device, and the value.
    figures: Vec<(usize, u32, f32)>,
    /// Into the lists of what was collected.
    collected: u32,
}

#[derive(Serialize)]
pub struct Nodes {
    /// The worst first.
    nodes: Vec<Node>,
    /// The suite and the test.
    columns: Vec<[String; 2]>,
    /// The column, the status, and the texts of the device, the detail and the value.
    checks: Vec<Vec<[u32; 5]>>,
    /// The part and the property of each fact.
    layouts: Vec<Vec<(String, &'static str)>>,
    /// The name, the unit and the median.
    quantities: Vec<(String, String, f32)>,
    /// The texts of who collected each line, and of the line.
    collected: Vec<Vec<[u32; 2]>>,
    texts: Vec<String>,
}

/// By node: the versions and other facts that the suites' latest steps saw, each once and with its source.
fn collected<'a>(runs: &'a [Run], assessment: &'a Assessment) -> HashMap<&'a str, Vec<(&'a str, &'a str)>> {
    let mut latest = BTreeMap::<(&str, &str, &str), Vec<&String>>::new();
    for (_, step) in evidence::steps(runs) {
        let suite = step.launch.suite.as_str();
        for (node, seen) in snapshot::descriptions(step) {
            latest.insert((node, suite, "host"), seen.host.iter().chain(&seen.network).collect());
        }
        for library in step.plan.iter().filter_map(|plan| plan.mpi_library.as_ref()) {
            latest
                .extend(step.launch.nodes.iter().map(|node| ((node.as_str(), suite, "MPI"), vec![library])));
        }
        for record in step.files.iter().flat_map(|file| &file.records) {
            let Record::Collective(attempt) = record else { continue };
            let versions = Vec::from_iter(&attempt.transcript.versions);
            let nodes = attempt.nodes.iter().filter(|_| !versions.is_empty());
            latest.extend(nodes.map(|node| ((node.as_str(), suite, "libraries"), versions.clone())));
        }
    }
    let of_steps = latest.into_iter().map(|((node, suite, _), lines)| (node, suite, lines));
    let of_suites = assessment.collected.iter().flat_map(|Collected { test, nodes, lines }| {
        nodes.iter().map(move |node| (node.as_str(), test.as_str(), Vec::from_iter(lines)))
    });
    let mut all = HashMap::<_, Vec<(&str, &str)>>::new();
    for (node, source, lines) in of_steps.chain(of_suites) {
        let own = all.entry(node).or_default();
        let new = lines.into_iter().filter(|line| own.iter().all(|known| known.1 != *line)).collect_vec();
        own.extend(new.into_iter().map(|line| (source, line.as_str())));
    }
    all
}

pub fn of(runs: &[Run], assessment: &Assessment, table: &Table) -> Nodes {
    let surveys = inventory::surveys(runs);
    let (mut texts, mut columns) = (Numbered::<Cow<str>>::default(), Numbered::<[&str; 2]>::default());
    let (mut lists, mut layouts) = (Numbered::default(), Numbered::<Vec<(String, &str)>>::default());
    let (mut checks, mut figures) = (HashMap::<&str, Vec<_>>::new(), HashMap::<&str, Vec<_>>::new());
    for Check { suite, test, node, device, status, detail, found, .. } in &assessment.checks {
        let found = found.as_deref().filter(|found| *status != Status::Pass && !detail.contains(found));
        let [device, detail, found] = [device.as_deref(), Some(detail), found]
            .map(|text| texts.number(text.unwrap_or_default().into()));
        let column = columns.number([suite, test]);
        checks.entry(node).or_default().push([column, *status as u32, device, detail, found]);
    }
    for (quantity, partition) in table.of(Layout::Figures).enumerate() {
        for (part, value) in partition.figures().filter(|(part, _)| part.nodes.len() == 1) {
            let device = texts.number(part.device.as_deref().unwrap_or_default().into());
            figures.entry(&part.nodes[0]).or_default().push((quantity, device, value as f32));
        }
    }
    let (mut collected, mut collections) = (collected(runs, assessment), Numbered::default());
    let mut statuses = assessment.nodes();
    statuses.sort_by_key(|(_, status)| std::cmp::Reverse(*status.max(&Status::Pass)));
    let node = |(name, status): (&str, Status)| {
        let facts = surveys.get(name).into_iter().flat_map(|host| inventory::facts(host));
        let (layout, values) =
            facts.map(|(part, property, value)| ((part, property), texts.number(value.into()))).unzip();
        let checks = lists.number(checks.remove(name).unwrap_or_default());
        let figures = figures.remove(name).unwrap_or_default();
        let lines = collected.remove(name).into_iter().flatten();
        let lines =
            Vec::from_iter(lines.map(|(source, line)| [source, line].map(|text| texts.number(text.into()))));
        let (facts, collected) = ((layouts.number(layout), values), collections.number(lines));
        Node { name: printable(name), status, checks, facts, figures, collected }
    };
    let quantity = |figures: &Partition| {
        let median = figures.values().median().unwrap_or_default() as f32;
        (printable(&Quantity::of(&figures.about).to_string()), printable(figures.about.unit.symbol()), median)
    };
    let printable_part = |(part, property): (String, _)| (printable(&part), property);
    Nodes {
        nodes: statuses.into_iter().map(node).collect(),
        columns: columns.in_order().map(|names| names.map(printable)).collect(),
        checks: lists.in_order().collect(),
        layouts: layouts.in_order().map(|layout| layout.into_iter().map(printable_part).collect()).collect(),
        quantities: table.of(Layout::Figures).map(quantity).collect(),
        collected: collections.in_order().collect(),
        texts: texts.in_order().map(|text| printable(&text)).collect(),
    }
}
