//! The steps of each rail are judged by themselves, and then as one, so that a finding names the NIC.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{self, Finding, Kind};
use cvs_judge::pairwise::Matrix;
use cvs_model::rundir::Step;
use cvs_model::text::figure;
use rayon::prelude::*;

use super::{SUITE, Test, history};
use crate::{LAUNCH, Overrides};

/// Takes the steps oldest first.
pub fn assess(steps: &[&Step], overrides: &Overrides) -> Assessment {
    let mut by_rail: BTreeMap<Option<&String>, Vec<&Step>> = BTreeMap::new();
    steps.iter().for_each(|step| by_rail.entry(step.launch.rail.as_ref()).or_default().push(step));
    let (mut all, mut findings, mut warnings) = (Assessment::default(), Vec::new(), Vec::new());
    let is_the_only_rail = by_rail.keys().flatten().count() == 1;
    let judged: Vec<_> =
        by_rail.into_par_iter().map(|(rail, steps)| (rail, history::assess(&steps, overrides))).collect();
    for (rail, mut of_rail) in judged {
        if let Some(rail) = rail {
            for check in of_rail.checks.iter_mut().filter(|check| check.device.is_none()) {
                (check.device, check.part) = (Some(rail.clone()), Kind::Nic);
            }
            let name_the_rail = |finding: Finding| match finding.kind {
                // Nothing is known of the node's other NICs.
                Kind::Node if is_the_only_rail => {
                    Finding { kind: Kind::Nic, device: Some(rail.clone()), ..finding }
                }
                Kind::Path | Kind::Switch | Kind::Ambiguous => {
                    Finding { summary: format!("{} (on {rail})", finding.summary), ..finding }
                }
                _ => finding,
            };
            findings.push((rail.clone(), of_rail.findings.drain(..).map(name_the_rail).collect()));
            warnings.push((rail.clone(), of_rail.warnings.drain(..).map(name_the_rail).collect()));
        }
        all.absorb(of_rail);
    }
    if !findings.is_empty() {
        all.findings.extend(finding::across_rails(findings));
        all.warnings.extend(finding::across_rails(warnings));
        all.findings = finding::join(all.findings, |_, _| true);
    }
    all.warnings.extend(slow_rails(&all.matrices));
    all.checks.extend(never_launched(steps));
    all
}

/// A rail that is slow on every node sets its own median, and shows only beside the others. They may differ by design.
fn slow_rails(matrices: &[Matrix]) -> Vec<Finding> {
    const LEAST_SHARE: f64 = 0.8;
    let mut latest = BTreeMap::new();
    for matrix in matrices.iter().filter(|matrix| matrix.test == Test::Bandwidth.name()) {
        let median = matrix.limits.iter().filter_map(|limit| limit.median).next_back();
        latest.extend(matrix.rail.as_ref().zip(median).map(|(rail, median)| (rail, (matrix, median))));
    }
    let warning = |(&rail, &(matrix, median)): (&&String, &(&Matrix, f64))| {
        let is_alike =
            |other: &Matrix| (other.size_bytes, other.variant) == (matrix.size_bytes, matrix.variant);
        let mut all =
            Vec::from_iter(latest.values().filter(|(other, _)| is_alike(other)).map(|(_, median)| *median));
        let usual = matrix.better.ranked(&mut all, 0.25).filter(|usual| median < LEAST_SHARE * usual)?;
        let summary =
            format!("the whole rail is slow: {} MB/s against {} on others", figure(median), figure(usual));
        Some(Finding {
            code: format!("{SUITE}.slow_rail"),
            kind: Kind::Cluster,
            nodes: BTreeSet::from_iter(matrix.endpoints.iter().map(|endpoint| endpoint.node.clone()))
                .into_iter()
                .collect(),
            device: Some(rail.clone()),
            evidence: vec![summary.clone()],
            summary,
            advice: "If the rails should be alike, check this one's switches, and set min_bandwidth.".into(),
            checks: vec![format!("{SUITE}/{}", matrix.test)],
        })
    };
    latest.iter().filter_map(warning).collect()
}

/// The checks of the rails that a step said would follow it, and that did not.
fn never_launched(steps: &[&Step]) -> Vec<Check> {
    let mut owed: BTreeMap<&Option<String>, BTreeSet<&String>> = BTreeMap::new();
    for step in steps {
        owed.remove(&step.launch.rail);
        step.launch
            .followed_by
            .iter()
            .for_each(|rail| owed.entry(rail).or_default().extend(&step.launch.nodes));
    }
    let check = |rail: &Option<String>, node: &String| {
        let what = rail
            .as_ref()
            .map_or("the tests of memory and GPUs".into(), |rail| format!("the tests on {rail}"));
        Check::new(SUITE, LAUNCH, node, Status::Unknown, format!("{what} were planned, and did not start"))
            .with_advice("cvs run --resume goes on with them.")
    };
    owed.into_iter().flat_map(|(rail, nodes)| nodes.into_iter().map(move |node| check(rail, node))).collect()
}
