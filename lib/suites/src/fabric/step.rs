//! Judging one step: who measured all that was planned, and what the measurements show.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{Finding, Kind};
use cvs_judge::pairwise::Matrix;
use cvs_model::plan::Endpoint;
use cvs_model::record::Record;
use cvs_model::rundir::{RankFile, Step};
use cvs_model::text::counted;

use super::causes::{Causes, Symptom};
use super::{SUITE, Series, Settings, Test};
use crate::RERUN;

/// One test of one step.
pub struct Outcome {
    pub matrix: Matrix,
    /// One a node: `pass` if it measured all that it should have, whatever the values.
    pub coverage: Vec<Check>,
    pub slow: Vec<Finding>,
    pub wrong_data: Vec<Finding>,
    pub inconclusive: Option<Finding>,
    pub had_a_yardstick: bool,
    pub notes: Vec<String>,
}

pub fn judge(step: &Step, endpoints: &[Endpoint], settings: &Settings) -> Vec<Outcome> {
    let is_planned = |file: &&RankFile| {
        endpoints.get(file.rank as usize).is_some_and(|endpoint| endpoint.node == file.node)
    };
    let files: BTreeMap<u32, &RankFile> =
        step.files.iter().filter(is_planned).map(|file| (file.rank, file)).collect();
    let incomplete = incomplete_nodes(step, endpoints, &files);
    let judge_test = |&test: &Test| {
        let series = Series::new(
            test,
            settings,
            endpoints,
            files.iter().map(|(&rank, file)| (rank, &file.records[..])),
        );
        let matrix = series.matrix(|rank| files.get(&rank).is_some_and(|file| file.damage.is_none()));
        Outcome {
            coverage: coverage(step, &matrix, &incomplete),
            slow: Causes::new(&series, &matrix, Symptom::Slow).findings(),
            wrong_data: Causes::new(&series, &matrix, Symptom::WrongData).findings(),
            inconclusive: inconclusive(&matrix),
            notes: series
                .faster_pairs()
                .into_iter()
                .chain(super::coverage::note(settings, &matrix))
                .collect(),
            had_a_yardstick: series.has_a_yardstick(),
            matrix,
        }
    };
    settings.tests.iter().map(judge_test).collect()
}

/// The nodes whose ranks did not all leave a whole file, and why.
fn incomplete_nodes<'a>(
    step: &'a Step,
    endpoints: &'a [Endpoint],
    files: &BTreeMap<u32, &RankFile>,
) -> BTreeMap<&'a str, String> {
    let with_a_rank = BTreeSet::from_iter(endpoints.iter().map(|endpoint| &endpoint.node));
    let unused = step.launch.nodes.iter().filter(|node| !with_a_rank.contains(node));
    let mut reasons: BTreeMap<&str, String> =
        unused.map(|node| (node.as_str(), "no rank ran on it".into())).collect();
    // A file that no rank of the plan wrote casts doubt on its node's others.
    for stray in
        step.files.iter().filter(|file| files.get(&file.rank).is_none_or(|own| own.node != file.node))
    {
        let reason = crate::why_incomplete(step, &[stray])
            .unwrap_or(format!("the plan has no rank {} on it", stray.rank));
        reasons.insert(&stray.node, reason);
    }
    for (rank, endpoint) in (0..).zip(endpoints) {
        let file = files.get(&rank).copied();
        let stall = file.into_iter().flat_map(|file| &file.records).find_map(|record| match record {
            Record::Stalled { peer, seconds } => {
                let awaited = peer
                    .and_then(|peer| endpoints.get(peer as usize))
                    .map_or("the other ranks".into(), Endpoint::to_string);
                Some(format!("it gave up after waiting {seconds} s for {awaited}"))
            }
            _ => None,
        });
        reasons.extend(
            stall
                .or_else(|| crate::why_incomplete(step, file.as_slice()))
                .map(|reason| (endpoint.node.as_str(), reason)),
        );
    }
    reasons
}

fn coverage(step: &Step, matrix: &Matrix, incomplete: &BTreeMap<&str, String>) -> Vec<Check> {
    let mut tallies = vec![(0, 0); matrix.endpoints.len()];
    // What is owed by a node that was dropped does not count against its partners.
    let is_dropped =
        Vec::from_iter(matrix.endpoints.iter().map(|endpoint| step.launch.left_out.contains(&endpoint.node)));
    for cell in matrix.cells.iter().filter(|cell| !is_dropped[cell.from as usize]) {
        let (planned, unknown) = &mut tallies[cell.to as usize];
        *planned += 1;
        *unknown += usize::from(cell.status == Status::Unknown);
    }
    let mut by_node: BTreeMap<&str, (usize, usize)> =
        step.launch.nodes.iter().map(|node| (node.as_str(), (0, 0))).collect();
    for (endpoint, (planned, unknown)) in matrix.endpoints.iter().zip(tallies) {
        let tally = by_node.entry(&endpoint.node).or_default();
        *tally = (tally.0 + planned, tally.1 + unknown);
    }
    let check = |(node, (planned, unknown)): (&str, (usize, usize))| {
        let (status, detail, advice) = match incomplete.get(node) {
            Some(reason) => (Status::Unknown, reason.clone(), RERUN),
            None if planned == 0 => (
                Status::Unknown,
                "one rank has nobody to talk to".into(),
                "Start two or more, with `cvs run fabric`, srun or mpirun.",
            ),
            None if unknown > 0 => {
                (Status::Unknown, format!("{unknown} of its {planned} measurements are missing"), RERUN)
            }
            None => (Status::Pass, format!("measured from {}", counted(planned, "peer")), ""),
        };
        Check {
            sums_up_pairs: true,
            ..Check::new(SUITE, matrix.test, node, status, detail).with_advice(advice)
        }
    };
    by_node.into_iter().map(check).collect()
}

fn inconclusive(matrix: &Matrix) -> Option<Finding> {
    let cells = Vec::from_iter(matrix.cells.iter().filter(|cell| cell.status == Status::Warn));
    let nodes = BTreeSet::from_iter(
        cells
            .iter()
            .flat_map(|cell| [cell.from, cell.to])
            .map(|end| matrix.endpoints[end as usize].node.clone()),
    );
    (!cells.is_empty()).then(|| Finding {
        code: format!("{SUITE}.inconclusive"),
        evidence: super::causes::evidence(matrix, &cells),
        kind: if nodes.len() == 1 { Kind::Node } else { Kind::Ambiguous },
        nodes: nodes.into_iter().collect(),
        device: None,
        summary: format!(
            "{} stayed slow, but the ranks waited for a CPU or good pairs did no better when measured again",
            counted(cells.len(), "direction")
        ),
        advice: "Run again on idle nodes (--exclusive) and a quiet fabric, with more or larger messages."
            .into(),
        checks: vec![format!("{SUITE}/{}", matrix.test)],
    })
}
