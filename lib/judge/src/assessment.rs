//! A judged run: the one value that the terminal, JSON, CSV, JUnit and HTML all render.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;

use cvs_model::hostlist;
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

use crate::check::{self, Check, Status};
use crate::finding::{self, Finding};
use crate::series::{Series, Telemetry};
use crate::subject::{self, Kind, Subject};
use crate::sweep::{Collected, Ranking, Sweep};
use crate::topology::Topology;
use crate::training::TrainingRun;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Verdict {
    Pass = 0,
    Fail = 1,
    Incomplete = 3,
}

impl Verdict {
    /// The exit code.
    pub fn code(self) -> u8 {
        self as u8
    }

    pub fn word(self) -> &'static str {
        self.into()
    }
}

impl From<Verdict> for ExitCode {
    fn from(verdict: Verdict) -> ExitCode {
        verdict.code().into()
    }
}

#[derive(Default)]
pub struct Assessment {
    pub checks: Vec<Check>,
    /// In the order in which they were measured.
    pub series: Vec<Series>,
    pub telemetry: Vec<Telemetry>,
    pub sweeps: Vec<Sweep>,
    pub training: Vec<TrainingRun>,
    pub rankings: Vec<Ranking>,
    pub collected: Vec<Collected>,
    /// The latest that was measured of each rail.
    pub topologies: Vec<Topology>,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// Damage to the run that belongs to no one node.
    pub damage: Vec<String>,
    pub notes: Vec<String>,
    /// The names of imported files that stand for nodes. Slurm is never told of them.
    pub files: BTreeSet<String>,
    /// The file that says what was bought, where the run was held to one.
    pub sign_off: Option<String>,
    /// What that file asks for, a sentence each.
    pub terms: Vec<String>,
    /// What the verdict covers and what it does not, in words.
    pub scope: String,
}

impl Assessment {
    pub fn verdict(&self) -> Verdict {
        let any = |status| self.checks.iter().any(|check| check.status == status);
        let checked_something = self.checks.iter().any(|check| check.status != Status::Skip);
        if any(Status::Fail) || !self.findings.is_empty() {
            Verdict::Fail
        } else if any(Status::Unknown) || !self.damage.is_empty() || !checked_something {
            Verdict::Incomplete
        } else {
            Verdict::Pass
        }
    }

    /// All values, with those of the sweeps and the training runs.
    pub fn all_series(&self) -> impl Iterator<Item = Cow<'_, Series>> {
        let of_launches =
            self.sweeps.iter().flat_map(Sweep::series).chain(TrainingRun::series(&self.training));
        self.series.iter().map(Cow::Borrowed).chain(of_launches.map(Cow::Owned))
    }

    /// Each node with the worst of its own checks, in natural order.
    pub fn nodes(&self) -> Vec<(&str, Status)> {
        let mut worst = HashMap::new();
        for own in self.checks.chunk_by(|a, b| a.node == b.node) {
            let status = worst.entry(own[0].node.as_str()).or_insert(Status::Skip);
            *status = check::worst(own).max(*status);
        }
        let mut nodes = Vec::from_iter(worst);
        nodes.sort_by(|a, b| hostlist::natural_order(a.0, b.0).then(a.0.cmp(b.0)));
        nodes
    }

    /// The host list for `sbatch --exclude=`.
    pub fn exclude(&self) -> String {
        let faulty = self.findings.iter().filter(|finding| finding.kind.excludes_nodes());
        hostlist::fold(faulty.flat_map(|finding| &finding.nodes).filter(|node| !self.files.contains(*node)))
    }

    /// That of a finding's real nodes.
    pub fn drain(&self, finding: &Finding) -> Option<String> {
        let nodes = finding.nodes.iter().filter(|node| !self.files.contains(*node)).cloned().collect();
        Finding { nodes, ..finding.clone() }.drain()
    }

    /// The host list of the nodes that passed all that was planned for them, that no finding names, and that are not intermittent.
    pub fn good_nodes(&self) -> String {
        let unsteady = self.warnings.iter().filter(|warning| warning.is_intermittent);
        let named = self.findings.iter().chain(unsteady).flat_map(|finding| &finding.nodes);
        let named = BTreeSet::from_iter(named.map(String::as_str));
        let is_good = |(node, status): &(&str, Status)| {
            (Status::Pass..=Status::Warn).contains(status)
                && !named.contains(node)
                && !self.files.contains(*node)
        };
        hostlist::fold(self.nodes().into_iter().filter(is_good).map(|(node, _)| node))
    }

    /// What was planned and could not be checked, one entry a reason.
    pub fn unknowns(&self) -> Vec<Finding> {
        let damage = self.damage.iter().map(|damage| Finding {
            code: "run.damaged".into(),
            summary: damage.clone(),
            advice: "Run again with a fresh --out.".into(),
            ..Finding::default()
        });
        // A fault of the set-up is a finding already.
        damage
            .chain(self.by_reason(Status::Unknown).into_iter().filter(|entry| entry.kind != Kind::Job))
            .collect()
    }

    /// The checks that have `status`, one entry a reason.
    pub fn by_reason(&self, status: Status) -> Vec<Finding> {
        let mut on_nodes: BTreeMap<_, Vec<&Check>> = BTreeMap::new();
        for check in self.checks.iter().filter(|check| check.status == status) {
            on_nodes.entry((check.name(), &check.detail, &check.node)).or_default().push(check);
        }
        let mut alike: BTreeMap<_, (&Check, Vec<&String>)> = BTreeMap::new();
        for ((name, detail, node), own) in on_nodes {
            let devices = subject::devices(own.iter().filter_map(|check| check.device.as_deref()));
            alike.entry((name, detail, devices)).or_insert((own[0], Vec::new())).1.push(node);
        }
        let mut entries = BTreeMap::new();
        for ((name, detail, device), (check, nodes)) in alike {
            let kind = if device.is_none() && check.part.excludes_nodes() { Kind::Node } else { check.part };
            let part = [&check.node].into_iter().chain(&check.device).join(" ");
            let found = check.found.as_ref().unwrap_or(detail);
            let entry = Finding {
                code: format!("{}.{}", check.suite, check.test),
                kind,
                nodes: Subject::group(nodes).nodes,
                device,
                summary: detail.clone(),
                evidence: vec![format!("{} on {part}: {found}", check.test)],
                advice: check.advice.clone(),
                checks: vec![name],
                ..Finding::default()
            };
            let of_part: &mut Vec<Finding> = entries.entry(entry.subject()).or_default();
            match of_part.iter_mut().find(|other| other.summary == entry.summary) {
                Some(other) => other.absorb(entry),
                None => of_part.push(entry),
            }
        }
        let mut entries = Vec::from_iter(entries.into_values().flatten());
        finding::sort(&mut entries);
        entries
    }

    pub fn absorb(&mut self, other: Assessment) {
        self.checks.extend(other.checks);
        self.series.extend(other.series);
        self.telemetry.extend(other.telemetry);
        self.sweeps.extend(other.sweeps);
        self.training.extend(other.training);
        self.rankings.extend(other.rankings);
        self.collected.extend(other.collected);
        self.topologies.extend(other.topologies);
        self.findings.extend(other.findings);
        self.warnings.extend(other.warnings);
        self.damage.extend(other.damage);
        self.files.extend(other.files);
        self.notes.extend(other.notes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict_of(statuses: &[Status]) -> Verdict {
        let checks = statuses.iter().map(|&status| Check::new("suite", "test", "node", status, "")).collect();
        Assessment { checks, ..Default::default() }.verdict()
    }

    #[test]
    fn a_pass_needs_something_checked_and_nothing_unknown() {
        assert_eq!(verdict_of(&[]), Verdict::Incomplete);
        assert_eq!(verdict_of(&[Status::Skip]), Verdict::Incomplete);
        assert_eq!(verdict_of(&[Status::Pass, Status::Unknown]), Verdict::Incomplete);
        assert_eq!(verdict_of(&[Status::Skip, Status::Warn]), Verdict::Pass);
        assert_eq!(verdict_of(&[Status::Unknown, Status::Fail]), Verdict::Fail);
    }
}
