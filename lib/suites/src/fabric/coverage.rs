//! Whether each node measured all that one test asked of it, whatever the values.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{Finding, Kind};
use cvs_model::plan::Endpoint;
use cvs_model::record::{Record, Trouble};
use cvs_model::rundir::Step;
use cvs_model::text::counted;

use super::step::Outcome;
use super::{Pairing, SUITE, Settings, Shape, Test};
use crate::RERUN;

const GPU_ADVICE: &str = "Ask Slurm for the nodes' GPUs, see that nothing else uses them, and put the vendor's libraries on LD_LIBRARY_PATH.";

pub struct Coverage<'a> {
    test: Test,
    settings: &'a Settings,
    /// By node.
    troubles: BTreeMap<&'a str, Vec<&'a Trouble>>,
    gpus: BTreeMap<&'a str, usize>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    planned: usize,
    unknown: usize,
}

impl<'a> Coverage<'a> {
    pub fn new(
        test: Test,
        settings: &'a Settings,
        ranks: &'a [Endpoint],
        records: &[(u32, &'a [Record])],
    ) -> Coverage<'a> {
        let mut coverage = Coverage { test, settings, troubles: BTreeMap::new(), gpus: BTreeMap::new() };
        for (rank, record) in
            records.iter().flat_map(|(rank, own)| own.iter().map(move |record| (rank, record)))
        {
            if let Record::Trouble(trouble) = record
                && (trouble.test == test.name()
                    || (trouble.test == super::WHOLE_RAIL && test.runs_on_a_rail()))
            {
                coverage.troubles.entry(&ranks[*rank as usize].node).or_default().push(trouble);
            }
        }
        for endpoint in ranks.iter().filter(|_| test.uses_gpus()) {
            *coverage.gpus.entry(&endpoint.node).or_default() += endpoint.gpus.len();
        }
        coverage
    }

    pub fn failed_devices(&self) -> impl Iterator<Item = Finding> {
        let all = self
            .troubles
            .iter()
            .flat_map(|(node, troubles)| troubles.iter().map(move |trouble| (node, trouble)));
        all.filter(|(_, trouble)| trouble.is_fault).map(|(&node, trouble)| Finding {
            code: format!("{SUITE}.gpu_error"),
            kind: Kind::Gpu,
            nodes: vec![node.into()],
            device: trouble.device.clone(),
            summary: format!("it failed: {}", trouble.message),
            evidence: vec![format!("{} on {node}: {}", trouble.test, trouble.message)],
            advice: "Read the node's kernel log and the GPU's error counters, as `cvs run hostcheck` does."
                .into(),
            checks: vec![format!("{SUITE}/{}", trouble.test)],
        })
    }

    fn tallies<'o>(&self, step: &Step, outcome: &'o Outcome) -> BTreeMap<&'o str, Tally> {
        let mut tallies: BTreeMap<&str, Tally> = BTreeMap::new();
        let mut add = |node: &'o String, planned: usize, unknown: usize| {
            let tally = tallies.entry(node).or_default();
            *tally = Tally { planned: tally.planned + planned, unknown: tally.unknown + unknown };
        };
        let Some(matrix) = &outcome.matrix else {
            for row in
                outcome.figures.iter().flat_map(|figures| &figures.rows).filter(|row| row.class.is_some())
            {
                row.nodes.iter().for_each(|node| add(node, 1, usize::from(row.status == Status::Unknown)));
            }
            return tallies;
        };
        // What is owed by a node that was dropped, or by a GPU that is out, does not count against its partners.
        let is_out = |site: &Endpoint| {
            let mut troubles = self.troubles.get(site.node.as_str()).into_iter().flatten();
            step.launch.left_out.contains(&site.node)
                || troubles.any(|trouble| trouble.device.is_none() || trouble.device == site.device)
        };
        let is_out = Vec::from_iter(matrix.endpoints.iter().map(is_out));
        let mut of_sites = vec![Tally::default(); matrix.endpoints.len()];
        for cell in matrix.cells.iter().filter(|cell| !is_out[cell.from as usize]) {
            of_sites[cell.to as usize].planned += 1;
            of_sites[cell.to as usize].unknown += usize::from(cell.status == Status::Unknown);
        }
        matrix
            .endpoints
            .iter()
            .zip(of_sites)
            .for_each(|(site, tally)| add(&site.node, tally.planned, tally.unknown));
        tallies
    }

    /// Why a node that is in order may have had no part.
    fn excuse(&self, node: &str) -> Option<&'static str> {
        match (self.test.shape(), &self.settings.pairing) {
            (Shape::Scopes, _) => Some("it is alone in its scope"),
            (Shape::ScopePairs, _) => Some("no pass had a counterpart for it"),
            (Shape::Pairs | Shape::Laps, Pairing::Listed(entries)) => {
                let mut ends = entries.iter().flat_map(|entry| &entry.ends);
                (!ends.any(|end| end.split(':').next() == Some(node)))
                    .then_some("the pair file does not name it")
            }
            _ => None,
        }
    }

    /// `incomplete` has the nodes that left no whole record, and why.
    pub fn checks(&self, step: &Step, outcome: &Outcome, incomplete: &BTreeMap<&str, String>) -> Vec<Check> {
        let tallies = self.tallies(step, outcome);
        let mut counts = Vec::from_iter(self.gpus.values().copied());
        counts.sort_unstable();
        let usual_gpus = counts.get(counts.len() / 2).copied().unwrap_or(0);
        let check = |node: &str| {
            let Tally { planned, unknown } = tallies.get(node).copied().unwrap_or_default();
            let trouble = self.troubles.get(node).and_then(|troubles| troubles.first());
            let gpus = self.gpus.get(node).copied().unwrap_or(0);
            let excuse = self.excuse(node).filter(|_| tallies.values().any(|tally| tally.planned > 0));
            let (status, detail, advice) = match (incomplete.get(node), trouble, excuse) {
                (Some(reason), ..) => (Status::Unknown, reason.clone(), RERUN),
                (_, Some(Trouble { device: Some(device), message, .. }), _) => {
                    (Status::Unknown, format!("GPU {device}: {message}"), GPU_ADVICE)
                }
                (_, Some(trouble), _) => (
                    Status::Unknown,
                    trouble.message.clone(),
                    if self.test.uses_gpus() { GPU_ADVICE } else { "" },
                ),
                _ if gpus < usual_gpus => {
                    let detail =
                        format!("it shows {}, and most nodes show {usual_gpus}", counted(gpus, "GPU"));
                    (Status::Unknown, detail, "`cvs run hostcheck` says whether one is missing.")
                }
                (.., Some(excuse)) if planned == 0 => (Status::Skip, excuse.into(), ""),
                _ if planned == 0 && self.test.shape() == Shape::Nodes => {
                    (Status::Unknown, "it gave no value".into(), RERUN)
                }
                _ if planned == 0 && self.test.shape() == Shape::Scopes => (
                    Status::Unknown,
                    "no scope has two ranks that can take part".into(),
                    "Start more, or put them in one scope with --scopes.",
                ),
                _ if planned == 0 => (
                    Status::Unknown,
                    "one rank has nobody to talk to".into(),
                    "Start two or more, with `cvs run fabric`, srun or mpirun.",
                ),
                _ if unknown > 0 => {
                    (Status::Unknown, format!("{unknown} of its {planned} measurements are missing"), RERUN)
                }
                _ if outcome.matrix.is_some() => {
                    (Status::Pass, format!("measured from {}", counted(planned, "peer")), "")
                }
                _ => (Status::Pass, format!("part of {}", counted(planned, "value")), ""),
            };
            Check {
                sums_up_pairs: planned > 0,
                ..Check::new(SUITE, self.test.name(), node, status, detail).with_advice(advice)
            }
        };
        let planned = step.plan.iter().flat_map(|plan| &plan.endpoints).map(|endpoint| &endpoint.node);
        BTreeSet::from_iter(step.launch.nodes.iter().chain(planned))
            .into_iter()
            .map(|node| check(node))
            .collect()
    }
}
