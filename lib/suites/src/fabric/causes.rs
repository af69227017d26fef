//! From a judged matrix to findings that name a node, a path or a switch.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::Status;
use cvs_judge::diagnosis::{self, Cause, Observation, Way};
use cvs_judge::finding::{Finding, Kind, MOST_EVIDENCE};
use cvs_judge::pairwise::{Cell, Matrix};
use cvs_model::hostlist;
use cvs_model::text::{counted, figure};

use super::{SUITE, Series, Test, bounds};

#[derive(Clone, Copy, PartialEq)]
pub enum Symptom {
    Slow,
    WrongData,
}

impl Symptom {
    pub fn code(self, test: Test) -> String {
        let code = match self {
            Symptom::WrongData => "wrong_data",
            Symptom::Slow if test.is_latency() => "high_latency",
            Symptom::Slow => "slow",
        };
        format!("{SUITE}.{code}")
    }

    pub fn words(self, test: Test) -> &'static str {
        match self {
            Symptom::WrongData => "wrong data",
            Symptom::Slow if test.is_latency() => "high latency",
            Symptom::Slow => "slow",
        }
    }
}

pub const NODE_ADVICE: &str = "Check the node's NIC, its PCIe link, its cable and its switch port; `cvs run hostcheck` reads the first two.";
pub const GPU_ADVICE: &str = "Check the GPU's PCIe link and its error counters, which `cvs run hostcheck` reads, and the NIC beside it.";
pub const AMBIGUOUS_ADVICE: &str =
    "The data cannot tell them apart. Run each with other nodes, and check any switch that they share.";

pub struct Causes<'a> {
    series: &'a Series<'a>,
    matrix: &'a Matrix,
    symptom: Symptom,
    nodes: Vec<&'a str>,
    switches: Vec<&'a [String]>,
    /// By endpoint.
    node_of: Vec<usize>,
}

impl<'a> Causes<'a> {
    pub fn new(series: &'a Series, matrix: &'a Matrix, symptom: Symptom) -> Causes<'a> {
        let mut causes =
            Causes { series, matrix, symptom, nodes: Vec::new(), switches: Vec::new(), node_of: Vec::new() };
        let mut index_of = BTreeMap::new();
        for endpoint in &matrix.endpoints {
            let index = *index_of.entry(&endpoint.node).or_insert(causes.nodes.len());
            if index == causes.nodes.len() {
                causes.nodes.push(&endpoint.node);
                causes.switches.push(&endpoint.switches);
            }
            causes.node_of.push(index);
        }
        causes
    }

    /// `None` where a cell says nothing about the symptom.
    fn shows_symptom(&self, cell: &Cell) -> Option<bool> {
        let is_wrong = self.series.wrong_messages(cell) > 0;
        match (self.symptom, cell.status) {
            (Symptom::WrongData, _) => (is_wrong || cell.value.is_some()).then_some(is_wrong),
            (Symptom::Slow, Status::Pass) => Some(false),
            (Symptom::Slow, Status::Fail) if !is_wrong => Some(true),
            (Symptom::Slow, _) => None,
        }
    }

    pub fn findings(&self) -> Vec<Finding> {
        if !self.matrix.cells.iter().any(|cell| self.shows_symptom(cell) == Some(true)) {
            return Vec::new();
        }
        // The bad cells of each pair of nodes; ranks that share a node speak for it together.
        let mut pairs: BTreeMap<(usize, usize), Vec<&Cell>> = BTreeMap::new();
        let (of_gpus, blamed) = self.bad_gpus();
        for cell in
            self.matrix.cells.iter().filter(|cell| !blamed.contains(&cell.from) && !blamed.contains(&cell.to))
        {
            let Some(is_bad) = self.shows_symptom(cell) else { continue };
            let ends = (self.node_of[cell.from as usize], self.node_of[cell.to as usize]);
            pairs.entry(ends).or_default().extend(is_bad.then_some(cell));
        }
        let (within, between): (Vec<_>, Vec<_>) = pairs.iter().partition(|((from, to), _)| from == to);
        let observations = Vec::from_iter(between.iter().map(|&(&(from, to), bad)| Observation {
            from,
            to,
            bad: !bad.is_empty(),
        }));

        let local = within.iter().filter(|(_, bad)| !bad.is_empty()).map(|&(&(node, _), bad)| {
            let advice = "Look for other load on the node, and at its memory and CPU binding.";
            self.finding(Kind::Node, &[node], "between the node's own ranks".into(), bad, advice)
        });
        let remote = diagnosis::diagnose(&self.switches, &observations).into_iter().map(|diagnosis| {
            let cells =
                Vec::from_iter(diagnosis.explains.iter().flat_map(|&index| between[index].1).copied());
            self.of_cause(self.doubted(diagnosis.cause, &observations), &cells)
        });
        let mut findings: Vec<Finding> = of_gpus.into_iter().chain(local).chain(remote).collect();
        if self.series.test.is_latency() && self.symptom == Symptom::Slow {
            // A round trip has no direction, so both ends' values are one path.
            for path in findings.iter_mut().filter(|finding| finding.kind == Kind::Path) {
                path.nodes.sort_by(|a, b| hostlist::natural_order(a, b));
            }
            let mut seen = BTreeSet::new();
            findings.retain(|finding| finding.kind != Kind::Path || seen.insert(finding.nodes.clone()));
        }
        findings
    }

    /// The GPUs that are bad where others of their node are not, and their sites.
    fn bad_gpus(&self) -> (Vec<Finding>, BTreeSet<u32>) {
        if !self.series.test.uses_gpus() {
            return Default::default();
        }
        let judged = Vec::from_iter(
            self.matrix.cells.iter().filter_map(|cell| Some((cell, self.shows_symptom(cell)?))),
        );
        let observe = |&(cell, bad): &(&Cell, bool)| Observation {
            from: cell.from as usize,
            to: cell.to as usize,
            bad,
        };
        let observations = Vec::from_iter(judged.iter().map(observe));
        let mut blamed = BTreeMap::new();
        for diagnosis in diagnosis::diagnose(&vec![&[][..]; self.node_of.len()], &observations) {
            let Cause::Node { node: site, way, bad_peers, peers } = diagnosis.cause else { continue };
            let cells = Vec::from_iter(diagnosis.explains.iter().map(|&index| judged[index].0));
            let extent = format!("{} {bad_peers} of {peers} GPUs", preposition(way));
            let finding = self.finding(Kind::Gpu, &[self.node_of[site]], extent, &cells, GPU_ADVICE);
            blamed.insert(
                site as u32,
                Finding { device: self.matrix.endpoints[site].device.clone(), ..finding },
            );
        }
        let good = judged.iter().filter(|(_, is_bad)| !is_bad).flat_map(|(cell, _)| [cell.from, cell.to]);
        let with_a_good_gpu = BTreeSet::from_iter(
            good.filter(|site| !blamed.contains_key(site)).map(|site| self.node_of[site as usize]),
        );
        blamed.retain(|&site, _| with_a_good_gpu.contains(&self.node_of[site as usize]));
        (blamed.values().cloned().collect(), blamed.into_keys().collect())
    }

    /// Where few pairs were measured, what would rule out another cause may not have been.
    fn doubted(&self, cause: Cause, observations: &[Observation]) -> Cause {
        if self.series.settings.is_all_pairs(self.series.test) {
            return cause;
        }
        let partners = |node: usize| {
            let own = observations.iter().filter(move |seen| seen.from == node || seen.to == node);
            own.map(move |seen| seen.from + seen.to - node)
        };
        let are_leaf_mates = |a: usize, b: usize| {
            a != b && !self.switches[a].is_empty() && self.switches[a] == self.switches[b]
        };
        match cause {
            Cause::Path { from, to }
                if partners(from).all(|other| other == to) || partners(to).all(|other| other == from) =>
            {
                Cause::Ambiguous { nodes: vec![from.min(to), from.max(to)] }
            }
            Cause::Node { node, .. } if !partners(node).any(|other| are_leaf_mates(node, other)) => {
                let mates =
                    Vec::from_iter((0..self.nodes.len()).filter(|&other| are_leaf_mates(node, other)));
                let leaves_well = |seen: &Observation| {
                    !seen.bad && (mates.contains(&seen.from) != mates.contains(&seen.to))
                };
                let is_uplink_cleared = mates.is_empty() || observations.iter().any(leaves_well);
                if is_uplink_cleared { cause } else { Cause::Ambiguous { nodes: vec![node] } }
            }
            _ => cause,
        }
    }

    fn of_cause(&self, cause: Cause, cells: &[&Cell]) -> Finding {
        let pairs = counted(cells.len(), "direction");
        match cause {
            Cause::Node { node, way, bad_peers, peers } => {
                let extent = format!("{} {bad_peers} of {peers} peers", preposition(way));
                self.finding(Kind::Node, &[node], extent, cells, NODE_ADVICE)
            }
            Cause::Path { from, to } => {
                let advice =
                    "Both nodes work with other peers, so check the route between them and its switch ports.";
                self.finding(Kind::Path, &[from, to], "on this path".into(), cells, advice)
            }
            Cause::Switch { names, nodes } => {
                let advice = "The nodes work with each other, so check the switch's uplinks.";
                let finding = self.finding(
                    Kind::Switch,
                    &nodes,
                    format!("in {pairs} through its uplink"),
                    cells,
                    advice,
                );
                Finding { device: Some(names.join(",")), ..finding }
            }
            Cause::Ambiguous { nodes } => {
                self.finding(Kind::Ambiguous, &nodes, format!("in {pairs}"), cells, AMBIGUOUS_ADVICE)
            }
            Cause::Cluster => {
                let advice = "No one node is at fault. See that MPI uses RDMA and not TCP, and that the limit suits this fabric.";
                self.finding(
                    Kind::Cluster,
                    &Vec::from_iter(0..self.nodes.len()),
                    format!("in {pairs}"),
                    cells,
                    advice,
                )
            }
        }
    }

    fn finding(&self, kind: Kind, nodes: &[usize], extent: String, cells: &[&Cell], advice: &str) -> Finding {
        let amount = match self.symptom {
            Symptom::WrongData => {
                let messages = cells.iter().map(|cell| self.series.wrong_messages(cell) as usize).sum();
                format!("{} did not arrive as sent", counted(messages, "message"))
            }
            Symptom::Slow => self.typical(cells),
        };
        let summary = format!("{} {extent}: {amount}", self.symptom.words(self.series.test));
        let nodes = nodes.iter().map(|&node| self.nodes[node].into()).collect();
        let checks = vec![format!("{}/{}", self.matrix.suite, self.matrix.test)];
        let (code, evidence) = (self.symptom.code(self.series.test), evidence(self.matrix, cells));
        Finding { code, kind, nodes, device: None, summary, evidence, advice: advice.into(), checks }
    }

    fn typical(&self, cells: &[&Cell]) -> String {
        let mut cells = Vec::from_iter(cells.iter().filter_map(|cell| Some((cell.value?, cell.class))));
        cells.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some(&(value, class)) = cells.get(cells.len() / 2) else { return "no value".into() };
        bounds::against(value, self.matrix.unit, self.matrix.better, &self.matrix.limits[class as usize])
    }
}

fn preposition(way: Way) -> &'static str {
    match way {
        Way::Both => "with",
        Way::Sending => "sending to",
        Way::Receiving => "receiving from",
    }
}

/// A few of the directions, each with its latest and its first value.
pub fn evidence(matrix: &Matrix, cells: &[&Cell]) -> Vec<String> {
    let line = |cell: &&Cell| {
        let [from, to] = [cell.from, cell.to].map(|end| &matrix.endpoints[end as usize]);
        let first =
            cell.first.map(|first| format!(" on retest, {} at first", figure(first))).unwrap_or_default();
        let limit =
            matrix.limits[cell.class as usize].bound.map(|bound| format!("; the limit is {}", figure(bound)));
        format!(
            "{from} to {to}: {} {}{first}{}",
            cell.value.map_or("no value in".into(), figure),
            matrix.unit,
            limit.unwrap_or_default()
        )
    };
    cells.iter().step_by(cells.len().div_ceil(MOST_EVIDENCE).max(1)).map(line).collect()
}
