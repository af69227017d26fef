//! From a judged matrix to findings that name a node, a path or a switch.

use std::collections::BTreeMap;

use cvs_judge::check::Status;
use cvs_judge::diagnosis::{self, Cause, Observation, Way};
use cvs_judge::finding::{Finding, Kind, MOST_EVIDENCE};
use cvs_judge::pairwise::{Better, Cell, Matrix};
use cvs_model::hostlist;
use cvs_model::text::{counted, figure};

use super::{Series, Test};

#[derive(Clone, Copy, PartialEq)]
pub enum Symptom {
    Slow,
    WrongData,
}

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
        for endpoint in series.endpoints {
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
        for cell in &self.matrix.cells {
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
            self.of_cause(diagnosis.cause, &cells)
        });
        let mut findings: Vec<Finding> = local.chain(remote).collect();
        if self.series.test == Test::Latency && self.symptom == Symptom::Slow {
            // A round trip has no direction, so both ends' values are one path.
            for path in findings.iter_mut().filter(|finding| finding.kind == Kind::Path) {
                path.nodes.sort_by(|a, b| hostlist::natural_order(a, b));
            }
            let mut seen = std::collections::BTreeSet::new();
            findings.retain(|finding| finding.kind != Kind::Path || seen.insert(finding.nodes.clone()));
        }
        findings
    }

    fn of_cause(&self, cause: Cause, cells: &[&Cell]) -> Finding {
        let pairs = counted(cells.len(), "direction");
        match cause {
            Cause::Node { node, way, bad_peers, peers } => {
                let way = match way {
                    Way::Both => "with",
                    Way::Sending => "sending to",
                    Way::Receiving => "receiving from",
                };
                let advice = "Check the node's NIC, its PCIe link, its cable and its switch port; `cvs run hostcheck` reads the first two.";
                self.finding(
                    Kind::Node,
                    &[node],
                    format!("{way} {bad_peers} of {peers} peers"),
                    cells,
                    advice,
                )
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
                let advice = "The data cannot tell them apart. Run each with other nodes, and check any switch that they share.";
                self.finding(Kind::Ambiguous, &nodes, format!("in {pairs}"), cells, advice)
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
        let summary = match (self.symptom, self.matrix.better) {
            (Symptom::WrongData, _) => {
                let messages = cells.iter().map(|cell| self.series.wrong_messages(cell) as usize).sum();
                format!("wrong data {extent}: {} did not arrive as sent", counted(messages, "message"))
            }
            (Symptom::Slow, Better::Higher) => format!("slow {extent}: {}", self.typical(cells)),
            (Symptom::Slow, Better::Lower) => format!("high latency {extent}: {}", self.typical(cells)),
        };
        let nodes = nodes.iter().map(|&node| self.nodes[node].into()).collect();
        let checks = vec![format!("{}/{}", self.matrix.suite, self.matrix.test)];
        let code = match (self.symptom, self.matrix.better) {
            (Symptom::WrongData, _) => "wrong_data",
            (Symptom::Slow, Better::Higher) => "slow",
            (Symptom::Slow, Better::Lower) => "high_latency",
        };
        let (code, evidence) = (format!("{}.{code}", self.matrix.suite), evidence(self.matrix, cells));
        Finding { code, kind, nodes, device: None, summary, evidence, advice: advice.into(), checks }
    }

    fn typical(&self, cells: &[&Cell]) -> String {
        let mut cells = Vec::from_iter(cells.iter().filter_map(|cell| Some((cell.value?, cell.class))));
        cells.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some(&(value, class)) = cells.get(cells.len() / 2) else { return "no value".into() };
        let limit = &self.matrix.limits[class as usize];
        let against = match (limit.median, limit.bound) {
            (Some(median), Some(bound)) if self.matrix.better.meets(median, bound) => {
                format!("a median of {}", figure(median))
            }
            (_, bound) => format!("a limit of {} ({})", bound.map(figure).unwrap_or_default(), limit.source),
        };
        format!("{} {} against {against}", figure(value), self.matrix.unit)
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
