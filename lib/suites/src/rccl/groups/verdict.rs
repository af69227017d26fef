//! From the states of all groups to findings, and to each node's check.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::diagnosis::{self, Cause, Observation};
use cvs_judge::finding::{Finding, Kind, MOST_EVIDENCE};
use cvs_model::hostlist;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::text::counted;
use serde_json::{Value, json};

use super::{Group, State, Trials};
use crate::rccl::outcome::SLOW;
use crate::rccl::plan::Settings;
use crate::rccl::signatures::WRONG_DATA;
use crate::rccl::soundness::Problem;
use crate::rccl::{Config, SUITE};

const TEST: &str = "pairwise";

impl Trials<'_> {
    fn problem(&self, group: &Group) -> &Problem {
        &self.groups[group].outcome.problems[0]
    }

    fn finding(&self, kind: Kind, nodes: Vec<String>, extent: &str, groups: &[&Group]) -> Finding {
        let first = groups
            .iter()
            .map(|group| self.problem(group))
            .max_by_key(|problem| problem.cause == WRONG_DATA)
            .expect("a cause explains something");
        let usual = match kind {
            Kind::Node => "Run cvs run hostcheck on it: look at its NICs and its XGMI and PCIe links.",
            Kind::Cluster => {
                "No one node is at fault. Check RCCL's settings, and that pairwise_min_bw suits this cluster."
            }
            _ => "Check the network between these nodes with cvs run fabric.",
        };
        let seen = |group: &&Group| {
            format!(
                "{}: {} ({})",
                hostlist::fold(*group),
                self.problem(group).summary,
                self.groups[*group].outcome.log
            )
        };
        Finding {
            code: first.code(),
            kind,
            nodes,
            device: None,
            summary: format!("all-reduce {extent}: {}", first.summary),
            evidence: groups.iter().take(MOST_EVIDENCE).map(seen).collect(),
            advice: if first.advice.is_empty() { usual.into() } else { first.advice.clone() },
            checks: vec![format!("{SUITE}/{TEST}")],
        }
    }

    pub(super) fn findings(&self) -> Vec<Finding> {
        let of_size = |state, size| Vec::from_iter(self.with(state).filter(|group| group.len() == size));
        let (bad_alone, bad_pairs) = (of_size(State::Bad, 1), of_size(State::Bad, 2));
        let mut findings = match bad_alone.len() > 1 && of_size(State::Good, 1).is_empty() {
            true => vec![self.finding(
                Kind::Cluster,
                bad_alone.iter().map(|group| group[0].clone()).collect(),
                "on each node alone",
                &bad_alone,
            )],
            false => bad_alone
                .iter()
                .map(|&group| self.finding(Kind::Node, group.clone(), "on it alone", &[group]))
                .collect(),
        };

        let nodes = Vec::from_iter(self.switches.keys());
        let index = |node: &String| nodes.binary_search(&node).unwrap_or_default();
        let pairs = [&bad_pairs[..], &of_size(State::Good, 2)].concat();
        let both_ways = |(place, pair): (usize, &&Group)| {
            [(0, 1), (1, 0)].map(|(a, b)| Observation {
                from: index(&pair[a]),
                to: index(&pair[b]),
                bad: place < bad_pairs.len(),
            })
        };
        let observations = Vec::from_iter(pairs.iter().enumerate().flat_map(both_ways));
        let proven = BTreeSet::from_iter(pairs[bad_pairs.len()..].iter().copied().flatten());
        let names =
            |indexes: Vec<usize>| Vec::from_iter(indexes.into_iter().map(|index| nodes[index].clone()));
        for found in
            diagnosis::diagnose(&Vec::from_iter(self.switches.values().map(Vec::as_slice)), &observations)
        {
            let groups =
                Vec::from_iter(BTreeSet::from_iter(found.explains.iter().map(|index| pairs[index / 2])));
            let extent = format!("in {}", counted(groups.len(), "pair"));
            findings.extend(match found.cause {
                _ if groups.is_empty() => None,
                Cause::Node { node, bad_peers, peers, .. } => Some(self.finding(
                    Kind::Node,
                    names(vec![node]),
                    &format!("with {bad_peers} of {peers} partners"),
                    &groups,
                )),
                Cause::Path { from, to } => (from < to).then(|| {
                    // An error that came once may be either node's.
                    let is_a_path = self.problem(groups[0]).cause == SLOW
                        && groups[0].iter().all(|node| proven.contains(node));
                    self.finding(
                        if is_a_path { Kind::Path } else { Kind::Ambiguous },
                        groups[0].clone(),
                        "on this pair",
                        &groups,
                    )
                }),
                Cause::Switch { names: switches, nodes } => Some(Finding {
                    device: Some(switches.join(",")),
                    ..self.finding(Kind::Switch, names(nodes), &extent, &groups)
                }),
                Cause::Ambiguous { nodes } => {
                    Some(self.finding(Kind::Ambiguous, names(nodes), &extent, &groups))
                }
                Cause::Cluster => Some(self.finding(
                    Kind::Cluster,
                    BTreeSet::from_iter(groups.iter().copied().flatten().cloned()).into_iter().collect(),
                    &extent,
                    &groups,
                )),
            });
        }

        let is_explained = |whole: &Group| {
            self.with(State::Bad)
                .any(|part| part.len() < whole.len() && part.iter().all(|node| whole.contains(node)))
        };
        let larger = self.with(State::Bad).filter(|group| group.len() > 2 && !is_explained(group));
        findings.extend(larger.map(|group| {
            self.finding(
                Kind::Ambiguous,
                group.clone(),
                "on these together, and on no smaller group of them",
                &[group],
            )
        }));
        findings
    }

    /// One warning for all groups that ran well only after a false start.
    fn false_starts(&self) -> Option<Finding> {
        let groups = Vec::from_iter(
            self.with(State::Good).filter(|group| !self.groups[*group].false_starts.is_empty()),
        );
        let seen =
            |group: &&Group| format!("{}: {}", hostlist::fold(*group), self.groups[*group].false_starts[0]);
        (!groups.is_empty()).then(|| Finding {
            code: format!("{SUITE}.false_start"),
            kind: Kind::Ambiguous,
            nodes: BTreeSet::from_iter(groups.iter().copied().flatten().cloned()).into_iter().collect(),
            device: None,
            summary: format!(
                "all-reduce in {} crashed or hung before its first row, and passed when run again",
                counted(groups.len(), "group")
            ),
            evidence: groups.iter().take(MOST_EVIDENCE).map(seen).collect(),
            advice: "If the groups share a node, read its kernel log. If not, try another --launcher.".into(),
            checks: Vec::new(),
        })
    }

    /// `damage` says why the step's records are not all there.
    fn checks(&self, findings: &[Finding], damage: Option<&str>) -> Vec<Check> {
        let mut of_node: BTreeMap<&String, Vec<(&Group, State)>> = BTreeMap::new();
        for (group, trial) in &self.groups {
            group.iter().for_each(|node| of_node.entry(node).or_default().push((group, trial.state)));
        }
        let check = |node: &String| {
            let own = of_node.get(node).map_or(&[][..], Vec::as_slice);
            let open = own
                .iter()
                .find(|(_, state)| matches!(state, State::Untried | State::Doubtful | State::Unstarted));
            let good = own.iter().filter(|(group, state)| *state == State::Good && group.len() > 1).count();
            let coverage = match damage
                .map(String::from)
                .or(open.map(|(group, _)| self.groups[*group].outcome.sweep.detail.clone()))
            {
                Some(reason) => (Status::Unknown, reason),
                None if good == 0 => (Status::Unknown, "it had no good partner to run with".into()),
                None => (Status::Pass, format!("as fast as its equals in {}", counted(good, "group"))),
            };
            let charges = findings
                .iter()
                .filter(|finding| finding.nodes.contains(node))
                .map(|finding| (finding.kind.status_of_nodes(), finding.summary.clone()));
            let (status, detail) = [coverage]
                .into_iter()
                .chain(charges)
                .max_by_key(|(status, _)| *status)
                .expect("there is the coverage");
            Check::new(SUITE, TEST, node, status, detail)
        };
        self.switches.keys().map(check).collect()
    }

    /// In the shape of CVS's `pairwise_results_file`.
    pub fn result_file(&self) -> Value {
        let checks = self.checks(&self.findings(), None);
        let (passed, failed): (Vec<_>, Vec<_>) =
            checks.iter().partition(|check| check.status < Status::Unknown);
        let [passed, failed] =
            [passed, failed].map(|checks| Vec::from_iter(checks.into_iter().map(|check| &check.node)));
        json!({
            "phase1": {"reference_node": passed.first(), "passed": passed.get(1..).unwrap_or_default(), "failed": failed},
            "phase2": {"final_valid_cluster": passed, "excluded_nodes": failed},
        })
    }
}

fn is_of_wrong_data(finding: &Finding) -> bool {
    finding.code.ends_with("wrong_data")
}

/// A group's hang or crash is explained by a node of it that was then dropped. Its wrong data is not.
pub(super) fn is_put_down_to(finding: &Finding, dropped: &[String]) -> bool {
    finding.kind == Kind::Ambiguous
        && !is_of_wrong_data(finding)
        && finding.nodes.iter().any(|node| dropped.contains(node))
}

/// Judges steps of this mode, oldest first. A later one that passes a finding's nodes clears it, unless of wrong data.
pub fn assess(steps: &[(&Step, Settings)], config: Option<&Config>) -> Assessment {
    let (mut assessment, mut latest, mut highest_floor) = (Assessment::default(), BTreeMap::new(), 0.0);
    for (step, settings) in steps {
        let records = step.files.iter().flat_map(|file| &file.records);
        let attempts = records.filter_map(|record| {
            if let Record::Collective(attempt) = record { Some(&**attempt) } else { None }
        });
        let floor = config.map_or(&settings.limits, |config| &config.limits).pairwise_floor;
        let Some(trials) = Trials::new(settings, floor, attempts) else { continue };
        let findings = trials.findings();
        let checks =
            trials.checks(&findings, crate::why_incomplete(step, &Vec::from_iter(&step.files)).as_deref());
        let passed = BTreeSet::from_iter(
            checks.iter().filter(|check| check.status == Status::Pass).map(|check| check.node.clone()),
        );
        assessment.findings.retain(|old| !is_put_down_to(old, &step.launch.left_out));
        let suspects = BTreeSet::from_iter(assessment.findings.iter().flat_map(|old| old.nodes.clone()));
        let has_a_yardstick =
            floor >= highest_floor && (passed.difference(&suspects).count() >= 2 || floor > 0.0);
        highest_floor = floor.max(highest_floor);
        let is_cleared = |old: &mut Finding| {
            let is_covered = match old.kind {
                Kind::Path => trials.state(&old.nodes) == Some(State::Good),
                Kind::Switch => passed.len() > old.nodes.len(),
                _ => true,
            };
            has_a_yardstick
                && is_covered
                && !is_of_wrong_data(old)
                && old.nodes.iter().all(|node| passed.contains(node))
        };
        for old in assessment.findings.extract_if(.., is_cleared) {
            let summary = format!("intermittent: it passed a later step, but earlier {}", old.summary);
            assessment.warnings.push(Finding {
                code: crate::INTERMITTENT.into(),
                summary,
                advice: crate::FRESH_RUN.into(),
                ..old
            });
        }
        let stands = |check: &Check| assessment.findings.iter().any(|old| old.nodes.contains(&check.node));
        latest.extend(
            checks
                .into_iter()
                .filter(|check| check.status == Status::Fail || !stands(check))
                .map(|check| (check.node.clone(), check)),
        );
        assessment
            .findings
            .retain(|old| !findings.iter().any(|new| (&new.code, &new.nodes) == (&old.code, &old.nodes)));
        assessment.findings.extend(findings);
        assessment.warnings.extend(trials.false_starts());

        let mut sizes: BTreeMap<usize, usize> = BTreeMap::new();
        trials.groups.keys().for_each(|group| *sizes.entry(group.len()).or_default() += 1);
        let sizes = Vec::from_iter(
            sizes.into_iter().map(|(size, count)| format!("{count} of {}", counted(size, "node"))),
        );
        let caveat = if floor > 0.0 {
            ""
        } else {
            " Without pairwise_min_bw, one that has no equal, or is as slow as them all, cannot be called slow."
        };
        assessment.notes.push(format!("All-reduce ran on these groups: {}.{caveat}", sizes.join(", ")));
        assessment.sweeps.extend(trials.groups.into_values().map(|trial| trial.outcome.sweep));
    }
    assessment.checks = latest.into_values().collect();
    assessment
}
