//! Bandwidth and latency between every pair of ranks.

mod campaign;
mod causes;
pub mod config;
mod coverage;
mod rounds;
mod series;
#[cfg(test)]
mod simulation;
mod step;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{self, Finding, Kind};
use cvs_judge::pairwise::{Better, Limit, Matrix};
use cvs_model::rundir::Step;
use serde::{Deserialize, Serialize};

pub use campaign::Campaign;
pub use config::{Config, Settings};
pub use rounds::Pass;
pub use series::Series;
use step::Outcome;

use crate::{LAUNCH, Overrides};

pub const SUITE: &str = "fabric";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Test {
    #[serde(rename = "bw")]
    Bandwidth,
    #[serde(rename = "lat")]
    Latency,
}

struct Facts {
    name: &'static str,
    about: &'static str,
    metric: &'static str,
    unit: &'static str,
    better: Better,
    retests: u8,
}

impl Test {
    pub const ALL: [Test; 2] = [Test::Bandwidth, Test::Latency];

    fn facts(self) -> Facts {
        match self {
            Test::Bandwidth => Facts {
                name: "bw",
                about: "Bandwidth between every pair of ranks",
                metric: "bandwidth",
                unit: "MB/s",
                better: Better::Higher,
                retests: 2,
            },
            // Latency is noisier, and cheaper to measure again.
            Test::Latency => Facts {
                name: "lat",
                about: "Latency between every pair of ranks",
                metric: "latency",
                unit: "us",
                better: Better::Lower,
                retests: 4,
            },
        }
    }

    pub fn named(name: &str) -> Result<Test, String> {
        let test = Test::ALL
            .into_iter()
            .find(|test| [test.name(), test.metric()].contains(&name.to_lowercase().as_str()));
        test.ok_or(format!("write one of {}", Test::ALL.map(Test::name).join(", ")))
    }

    pub fn name(self) -> &'static str {
        self.facts().name
    }

    pub fn about(self) -> &'static str {
        self.facts().about
    }

    /// How many more chances a slow pair gets.
    pub fn retests(self) -> u8 {
        self.facts().retests
    }

    fn metric(self) -> &'static str {
        self.facts().metric
    }

    fn unit(self) -> &'static str {
        self.facts().unit
    }

    fn better(self) -> Better {
        self.facts().better
    }
}

/// Judges steps, oldest first. A later step clears a slow part by passing it, but never wrong data.
pub fn assess(steps: &[&Step], overrides: &Overrides) -> Assessment {
    let mut outcomes: Vec<Outcome> = Vec::new();
    let mut latest: BTreeMap<(String, String), Check> = BTreeMap::new();
    for chain in campaign::chains(steps) {
        let merged = (chain.len() > 1).then(|| campaign::merged(&chain)).flatten();
        let step = merged.as_ref().unwrap_or(chain[0]);
        let checks = campaign::settings_of(step).map_or_else(
            || crate::unplanned(step),
            |(plan, mut settings)| {
                settings.limits = overrides.fabric.as_ref().map_or(settings.limits, |config| config.limits);
                let of_step = step::judge(step, &plan.endpoints, &settings);
                let checks = of_step.iter().flat_map(|outcome| outcome.coverage.clone()).collect();
                outcomes.extend(of_step);
                checks
            },
        );
        for check in checks {
            latest.remove(&(check.node.clone(), LAUNCH.into()));
            latest.insert((check.node.clone(), check.test.clone()), check);
        }
    }

    let mut assessment = Assessment::default();
    for (index, outcome) in outcomes.iter().enumerate() {
        let later = Vec::from_iter(
            outcomes[index + 1..].iter().filter(|later| is_as_strict(&later.matrix, &outcome.matrix)),
        );
        let retrial = |finding: &Finding| later.iter().find(|later| judges_again(later, finding));
        assessment.findings.extend(outcome.wrong_data.iter().cloned());
        for finding in &outcome.slow {
            match retrial(finding) {
                None => assessment.findings.push(finding.clone()),
                Some(later)
                    if later
                        .slow
                        .iter()
                        .any(|again| again.nodes.iter().any(|node| finding.nodes.contains(node))) => {}
                Some(_) => assessment.warnings.push(Finding {
                    code: crate::INTERMITTENT.into(),
                    summary: format!("intermittent: it passed a later step, but was {}", finding.summary),
                    advice: crate::FRESH_RUN.into(),
                    ..finding.clone()
                }),
            }
        }
        assessment.warnings.extend(outcome.inconclusive.clone().filter(|warning| retrial(warning).is_none()));
        assessment.notes.extend(outcome.notes.clone());
        if !outcome.had_a_yardstick && !outcome.matrix.cells.is_empty() {
            assessment.notes.push(format!(
                "The {} was measured, but it takes three nodes or a configured limit to judge it.",
                outcome.matrix.metric
            ));
        }
    }
    let faults = assessment.findings.iter().map(|finding| (finding, finding.kind.status_of_nodes()));
    for (finding, status) in faults.chain(assessment.warnings.iter().map(|warning| (warning, Status::Warn))) {
        mark_nodes(&mut latest, finding, status);
    }
    Assessment {
        checks: latest.into_values().collect(),
        matrices: outcomes.into_iter().map(|outcome| outcome.matrix).collect(),
        findings: finding::join(assessment.findings, |_, _| true),
        warnings: finding::join(assessment.warnings, |_, _| true),
        ..assessment
    }
}

/// Whether a pass in `later` means anything for `earlier`: the same test, at a speed that met its limits.
fn is_as_strict(later: &Matrix, earlier: &Matrix) -> bool {
    let meets_earlier = |now: &Limit| {
        let bound = earlier.limits.iter().find(|then| then.class == now.class).and_then(|then| then.bound);
        now.median.zip(bound).is_none_or(|(median, bound)| earlier.better.meets(median, bound))
    };
    (later.test, later.size_bytes, later.variant) == (earlier.test, earlier.size_bytes, earlier.variant)
        && later.limits.iter().all(meets_earlier)
}

fn judges_again(later: &Outcome, finding: &Finding) -> bool {
    let was_measured = |node: &String| {
        later.coverage.iter().any(|check| check.node == *node && check.status == Status::Pass)
    };
    // A step that is not of all pairs may have passed a path by.
    let node = |end: u32| &later.matrix.endpoints[end as usize].node;
    let has_path =
        || later.matrix.cells.iter().any(|cell| finding.nodes.iter().eq([node(cell.from), node(cell.to)]));
    // Within one leaf, nothing crosses its uplink.
    let has_outsider =
        || later.matrix.endpoints.iter().any(|endpoint| !finding.nodes.contains(&endpoint.node));
    let is_covered = match finding.kind {
        Kind::Path => has_path(),
        Kind::Switch => has_outsider(),
        _ => true,
    };
    let is_inconclusive =
        later.inconclusive.iter().any(|doubt| finding.nodes.iter().all(|node| doubt.nodes.contains(node)));
    later.had_a_yardstick && is_covered && !is_inconclusive && finding.nodes.iter().all(was_measured)
}

fn mark_nodes(checks: &mut BTreeMap<(String, String), Check>, finding: &Finding, status: Status) {
    let detail = match finding.kind {
        Kind::Node => finding.summary.clone(),
        _ => format!("{}: {}", finding.place(), finding.summary),
    };
    for test in finding.checks.iter().filter_map(|name| Some(name.split_once('/')?.1)) {
        for node in &finding.nodes {
            if let Some(check) =
                checks.get_mut(&(node.clone(), test.into())).filter(|check| check.status < status)
            {
                (check.status, check.detail, check.advice) = (status, detail.clone(), finding.advice.clone());
            }
        }
    }
}
