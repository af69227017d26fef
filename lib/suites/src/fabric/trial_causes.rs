//! From judged figures to findings that name a GPU, a node, a switch or a scope.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::Status;
use cvs_judge::diagnosis::{self, Cause, Observation};
use cvs_judge::figures::{Figures, Row};
use cvs_judge::finding::{Finding, Kind, MOST_EVIDENCE};
use cvs_model::text::{counted, figure};

use super::causes::{GPU_ADVICE, NODE_ADVICE, Symptom};
use super::standings::{Standings, Subject};
use super::{SUITE, Shape, Test, bounds};

const MEMORY_ADVICE: &str =
    "Look for a missing or slow DIMM (dmidecode -t memory), and for other load on the node.";
const SCOPE_ADVICE: &str = "A group is as good as its worst member: see what the pairwise tests say of its nodes, and check its switch.";

pub struct TrialCauses<'a> {
    pub standings: &'a Standings<'a>,
    pub figures: &'a Figures,
    /// Of each row.
    pub subjects: &'a [&'a Subject<'a>],
    pub symptom: Symptom,
}

impl TrialCauses<'_> {
    fn shows_symptom(&self, row: usize) -> bool {
        let is_wrong = !self.subjects[row].wrong.is_empty();
        self.figures.rows[row].status == Status::Fail && is_wrong == (self.symptom == Symptom::WrongData)
    }

    pub fn findings(&self) -> Vec<Finding> {
        let (test, rows) = (self.standings.test, &self.figures.rows);
        let bad = Vec::from_iter((0..rows.len()).filter(|&row| self.shows_symptom(row)));
        let nodes = |rows: &mut dyn Iterator<Item = usize>| {
            self.standings.nodes(rows.flat_map(|row| self.subjects[row].sweep().keys().copied()))
        };
        let all = nodes(&mut (0..rows.len()));
        let is_good =
            |row: &Row| row.status != Status::Fail && (test != Test::Memory || row.device.is_none());
        if self.symptom == Symptom::Slow && bad.len() > 1 && all.len() > 1 && !rows.iter().any(is_good) {
            let advice = "No one node is at fault. See that the limit suits this hardware.";
            return vec![self.finding(Kind::Cluster, all, &bad, advice)];
        }
        let of_row = |&row: &usize| {
            let nodes = rows[row].nodes.clone();
            match test {
                Test::Memory => self.finding(Kind::Node, nodes, &[row], MEMORY_ADVICE),
                Test::GpuMemory => Finding {
                    device: rows[row].device.clone(),
                    ..self.finding(Kind::Gpu, nodes, &[row], GPU_ADVICE)
                },
                _ if nodes.len() == 1 => self.finding(
                    Kind::Node,
                    nodes,
                    &[row],
                    "Look for other load on the node, and run `cvs run hostcheck`.",
                ),
                _ => self.finding(Kind::Ambiguous, nodes, &[row], SCOPE_ADVICE),
            }
        };
        if test.shape() != Shape::ScopePairs || bad.is_empty() {
            return bad.iter().map(of_row).collect();
        }
        let (named, unexplained) = self.between_scopes();
        let vague = |(row, ranks): (usize, BTreeSet<u32>)| Finding {
            nodes: self.standings.nodes(ranks),
            ..of_row(&row)
        };
        named.into_iter().chain(unexplained.into_iter().map(vague)).collect()
    }

    /// The nodes and switches that the single pairs point to, and by row the ranks of the bad pairs that are left.
    fn between_scopes(&self) -> (Vec<Finding>, BTreeMap<usize, BTreeSet<u32>>) {
        let (standings, mut observations, mut rows) = (self.standings, Vec::new(), Vec::new());
        for (row, subject) in self.subjects.iter().enumerate() {
            for (&rank, figure) in standings.counted(subject).1 {
                let Some(peer) =
                    figure.peer.filter(|&peer| peer != rank && (peer as usize) < standings.ranks.len())
                else {
                    continue;
                };
                let is_bad = match self.symptom {
                    Symptom::Slow => !standings.meets(subject, figure.value),
                    Symptom::WrongData => subject.wrong.iter().any(|&(receiver, _)| receiver == rank),
                };
                observations.push(Observation {
                    from: peer as usize,
                    to: rank as usize,
                    bad: is_bad && self.shows_symptom(row),
                });
                rows.push(row);
            }
        }
        let switches = Vec::from_iter(standings.ranks.iter().map(|endpoint| &endpoint.switches[..]));
        // No pair lies within a leaf, so the uplink is cleared only by leaf mates that do well under the same load.
        let has_good_mates = |rank: usize, of_rows: &BTreeSet<usize>| {
            let is_mate = |other: usize| other != rank && switches[other] == switches[rank];
            let beside = observations
                .iter()
                .zip(&rows)
                .filter(|(seen, row)| of_rows.contains(row) && (is_mate(seen.from) || is_mate(seen.to)));
            let (bad, good): (Vec<_>, Vec<_>) = beside.partition(|(seen, _)| seen.bad);
            good.len() > bad.len() || (bad.is_empty() && !(0..switches.len()).any(is_mate))
        };
        let has_bad_mates = |rank: usize| {
            observations.iter().any(|seen| {
                seen.bad
                    && [seen.from, seen.to].iter().any(|&end| end != rank && switches[end] == switches[rank])
            })
        };
        let (mut named, mut unexplained) = (Vec::new(), BTreeMap::<usize, BTreeSet<u32>>::new());
        let mut uplinks: BTreeMap<&String, BTreeSet<usize>> = BTreeMap::new();
        for diagnosis in diagnosis::diagnose(&switches, &observations) {
            let of_rows = BTreeSet::from_iter(diagnosis.explains.iter().map(|&index| rows[index]));
            match diagnosis.cause {
                Cause::Node { node, .. } if has_good_mates(node, &of_rows) => {
                    named.push(self.finding(
                        Kind::Node,
                        standings.nodes([node as u32]),
                        &Vec::from_iter(of_rows),
                        NODE_ADVICE,
                    ));
                }
                Cause::Node { node, .. } if !switches[node].is_empty() && has_bad_mates(node) => {
                    uplinks.entry(&switches[node][switches[node].len() - 1]).or_default().extend(of_rows);
                }
                Cause::Switch { names, nodes } => {
                    let nodes = standings.nodes(nodes.into_iter().map(|rank| rank as u32));
                    named.push(self.of_switch(names.join(","), nodes, of_rows));
                }
                _ => {
                    for index in diagnosis.explains {
                        let Observation { from, to, .. } = observations[index];
                        unexplained.entry(rows[index]).or_default().extend([from as u32, to as u32]);
                    }
                }
            }
        }
        for (leaf, of_rows) in uplinks {
            let below =
                (0..).zip(&switches).filter(|(_, own)| own.last() == Some(leaf)).map(|(rank, _)| rank);
            named.push(self.of_switch(leaf.clone(), standings.nodes(below), of_rows));
        }
        (named, unexplained)
    }

    fn of_switch(&self, name: String, nodes: Vec<String>, rows: BTreeSet<usize>) -> Finding {
        let advice = "All its nodes do badly with other scopes, so check the switch's uplinks.";
        Finding { device: Some(name), ..self.finding(Kind::Switch, nodes, &Vec::from_iter(rows), advice) }
    }

    fn finding(&self, kind: Kind, nodes: Vec<String>, rows: &[usize], advice: &str) -> Finding {
        let (test, figures, row) = (self.standings.test, self.figures, &self.figures.rows[rows[0]]);
        let (variant, device) =
            (&figures.variant, row.device.as_deref().or(row.group.as_deref()).unwrap_or("all cores"));
        let extent = match (test, rows.len()) {
            (Test::Memory, _) => format!("in memory {variant} on {device}"),
            (Test::GpuMemory, _) => format!("in copies {variant}"),
            (_, 1) => format!("in {} of {device}", test.name()),
            (_, many) => format!("in {many} trials of {}", test.name()),
        };
        let amount = match self.symptom {
            Symptom::Slow => bounds::against(
                row.value,
                figures.unit,
                figures.better,
                &figures.limits[row.class.unwrap_or(0)],
            ),
            Symptom::WrongData => {
                let wrong =
                    rows.iter().flat_map(|&row| &self.subjects[row].wrong).map(|(_, figure)| figure.wrong);
                format!("{} did not match", counted(wrong.sum(), "result"))
            }
        };
        Finding {
            code: self.symptom.code(test),
            kind,
            nodes,
            device: None,
            summary: format!("{} {extent}: {amount}", self.symptom.words(test)),
            evidence: evidence(figures, rows.iter().map(|&row| &figures.rows[row])),
            advice: advice.into(),
            checks: vec![format!("{SUITE}/{}", test.name())],
        }
    }
}

/// A few of the rows, each with its latest and its first value.
pub fn evidence<'a>(figures: &Figures, rows: impl Iterator<Item = &'a Row>) -> Vec<String> {
    let line = |row: &Row| {
        let first =
            row.first.map(|first| format!(" on retest, {} at first", figure(first))).unwrap_or_default();
        let bound = row.class.and_then(|class| figures.limits[class].bound);
        let limit = bound.map(|bound| format!("; the limit is {}", figure(bound))).unwrap_or_default();
        format!("{}: {} {}{first}{limit}", row.label, figure(row.value), figures.unit)
    };
    rows.take(MOST_EVIDENCE).map(line).collect()
}
