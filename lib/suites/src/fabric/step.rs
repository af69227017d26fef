//! Judging one step: who measured all that was planned, and what the measurements show.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::{Check, Status};
use cvs_judge::figures::{Figures, Row};
use cvs_judge::finding::{Finding, Kind};
use cvs_judge::pairwise::Matrix;
use cvs_model::plan::Endpoint;
use cvs_model::record::Record;
use cvs_model::rundir::{RankFile, Step};
use cvs_model::text::counted;

use super::causes::{Causes, Symptom};
use super::coverage::Coverage;
use super::standings::Standings;
use super::trial_causes::{self, TrialCauses};
use super::{SUITE, Series, Settings, Shape, Test, pairing, soak};

/// One test of one step.
#[derive(Default)]
pub struct Outcome {
    pub matrix: Option<Matrix>,
    pub figures: Vec<Figures>,
    /// One a node: `pass` if it measured all that it should have, whatever the values.
    pub coverage: Vec<Check>,
    pub slow: Vec<Finding>,
    /// Wrong data and failed devices, which no later pass clears.
    pub broken: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub had_a_yardstick: bool,
    /// The test, and the nodes whose values there was nothing to hold against.
    pub unjudged: Option<(Test, BTreeSet<String>)>,
    pub notes: Vec<String>,
}

struct Results<'a> {
    settings: &'a Settings,
    ranks: &'a [Endpoint],
    records: Vec<(u32, &'a [Record])>,
    /// Whether a rank got to the end.
    finished: &'a dyn Fn(u32) -> bool,
}

pub fn judge(step: &Step, ranks: &[Endpoint], settings: &Settings) -> Vec<Outcome> {
    let is_planned =
        |file: &&RankFile| ranks.get(file.rank as usize).is_some_and(|endpoint| endpoint.node == file.node);
    let files: BTreeMap<u32, &RankFile> =
        step.files.iter().filter(is_planned).map(|file| (file.rank, file)).collect();
    let incomplete = incomplete_nodes(step, ranks, &files);
    let results = Results {
        settings,
        ranks,
        records: files.iter().map(|(&rank, file)| (rank, &file.records[..])).collect(),
        finished: &|rank| files.get(&rank).is_some_and(|file| file.damage.is_none()),
    };
    let judge_test = |&test: &Test| {
        let mut outcome = match test.shape() {
            _ if test.is_pairwise() => results.of_pairs(test),
            Shape::Laps => results.of_soak(),
            _ => results.of_trials(test),
        };
        let coverage = Coverage::new(test, settings, ranks, &results.records);
        outcome.coverage = coverage.checks(step, &outcome, &incomplete);
        outcome.broken.extend(coverage.failed_devices());
        outcome
    };
    settings.tests.iter().map(judge_test).collect()
}

impl Results<'_> {
    fn of_pairs(&self, test: Test) -> Outcome {
        let series = Series::new(test, self.settings, self.ranks, self.records.iter().copied());
        let matrix = series.matrix(self.finished);
        let had_a_yardstick = series.has_a_yardstick();
        let measured = matrix.cells.iter().filter(|cell| !had_a_yardstick && cell.value.is_some());
        let unjudged = measured.map(|cell| matrix.endpoints[cell.to as usize].node.clone()).collect();
        let doubtful = Vec::from_iter(matrix.cells.iter().filter(|cell| cell.status == Status::Warn));
        let ends = doubtful.iter().flat_map(|cell| [cell.from, cell.to]);
        let nodes = ends.map(|end| &matrix.endpoints[end as usize].node).collect();
        let evidence = super::causes::evidence(&matrix, &doubtful);
        Outcome {
            figures: self.by_ring_size(&matrix).into_iter().collect(),
            slow: Causes::new(&series, &matrix, Symptom::Slow).findings(),
            broken: Causes::new(&series, &matrix, Symptom::WrongData).findings(),
            warnings: inconclusive(test, nodes, counted(doubtful.len(), "direction"), "pairs", evidence)
                .into_iter()
                .collect(),
            notes: [
                only_under_load(test, matrix.cells.iter().map(|cell| (cell.first, cell.status))),
                series.faster_pairs(),
                pairing::note(test, self.settings, &matrix),
            ]
            .into_iter()
            .flatten()
            .collect(),
            had_a_yardstick,
            unjudged: Some((test, unjudged)),
            matrix: Some(matrix),
            ..Outcome::default()
        }
    }

    fn by_ring_size(&self, matrix: &Matrix) -> Option<Figures> {
        let mut sizes: BTreeMap<u32, (BTreeSet<&String>, Vec<f64>)> = BTreeMap::new();
        for (rank, record) in
            self.records.iter().flat_map(|(rank, own)| own.iter().map(move |record| (rank, record)))
        {
            if let Record::Pairs(pairs) = record
                && let Some(size) = pairs.ring.filter(|_| pairs.test == matrix.test)
            {
                let (nodes, values) = sizes.entry(size).or_default();
                nodes.insert(&self.ranks[*rank as usize].node);
                values.extend(&pairs.values);
            }
        }
        let row = |(size, (nodes, values)): (u32, (BTreeSet<&String>, Vec<f64>))| Row {
            label: format!("rings of {size}"),
            nodes: nodes.into_iter().cloned().collect(),
            device: None,
            group: Some(format!("rings of {size}")),
            class: None,
            value: values.iter().sum::<f64>() / values.len() as f64,
            first: None,
            sum: None,
            status: Status::Pass,
        };
        (!sizes.is_empty()).then(|| Figures {
            suite: SUITE,
            test: matrix.test,
            metric: matrix.metric,
            unit: matrix.unit,
            better: matrix.better,
            size_bytes: matrix.size_bytes,
            variant: String::new(),
            rail: matrix.rail.clone(),
            method: "The mean of the links of all rings of one size".into(),
            rows: sizes.into_iter().map(row).collect(),
            limits: Vec::new(),
        })
    }

    fn of_trials(&self, test: Test) -> Outcome {
        let standings = Standings::new(test, self.settings, self.ranks, self.records.iter().copied());
        let mut outcome = Outcome { had_a_yardstick: true, ..Outcome::default() };
        let mut unjudged = BTreeSet::new();
        for (figures, subjects) in standings.figures(self.finished) {
            let findings = |symptom| {
                TrialCauses { standings: &standings, figures: &figures, subjects: &subjects, symptom }
                    .findings()
            };
            outcome.slow.extend(findings(Symptom::Slow));
            outcome.broken.extend(findings(Symptom::WrongData));
            let doubtful = || figures.rows.iter().filter(|row| row.status == Status::Warn);
            let (nodes, what) =
                (doubtful().flat_map(|row| &row.nodes).collect(), counted(doubtful().count(), "value"));
            outcome.warnings.extend(inconclusive(
                test,
                nodes,
                what,
                "peers",
                trial_causes::evidence(&figures, doubtful()),
            ));
            let has_no_bound =
                |row: &&Row| row.class.is_some_and(|class| figures.limits[class].bound.is_none());
            let is_whole = |row: &&Row| test != Test::Memory || row.device.is_none();
            unjudged.extend(
                figures.rows.iter().filter(has_no_bound).filter(is_whole).flat_map(|row| row.nodes.clone()),
            );
            outcome
                .notes
                .extend(only_under_load(test, figures.rows.iter().map(|row| (row.first, row.status))));
            outcome.figures.push(figures);
        }
        Outcome { unjudged: Some((test, unjudged)), ..outcome }
    }

    fn of_soak(&self) -> Outcome {
        let soak::Soak { figures, slow, wrong_data, warnings } =
            soak::judge(self.settings, self.ranks, &self.records);
        Outcome { figures, slow, broken: wrong_data, warnings, had_a_yardstick: true, ..Outcome::default() }
    }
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

/// A retest thins out the traffic, which in these tests is part of what is measured.
fn only_under_load(test: Test, values: impl Iterator<Item = (Option<f64>, Status)>) -> Option<String> {
    let cleared = values.filter(|(first, status)| first.is_some() && *status == Status::Pass).count();
    (cleared > 0 && matches!(test.shape(), Shape::Rings | Shape::ScopePairs)).then(|| {
        format!("In {}, {} fell short beside other traffic and passed alone, as on an oversubscribed fabric; -x judges the first values.", test.name(), counted(cleared, "value"))
    })
}

fn inconclusive(
    test: Test,
    nodes: BTreeSet<&String>,
    what: String,
    peers: &str,
    evidence: Vec<String>,
) -> Option<Finding> {
    (!nodes.is_empty()).then(|| Finding {
        code: format!("{SUITE}.inconclusive"),
        evidence,
        kind: if nodes.len() == 1 { Kind::Node } else { Kind::Ambiguous },
        nodes: nodes.into_iter().cloned().collect(),
        device: None,
        summary: format!("{what} stayed slow, but the ranks waited for a CPU or good {peers} did no better when measured again"),
        advice: "Run again on idle nodes (--exclusive) and a quiet fabric, with more or larger messages."
            .into(),
        checks: vec![format!("{SUITE}/{}", test.name())],
    })
}
