//! Causes, as opposed to symptoms: one line for each thing to fix.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::hostlist;
use serde::Serialize;

use crate::check::{Check, Status};

const MOST_NAMED_DEVICES: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Node,
    Gpu,
    Nic,
    Path,
    Switch,
    Cluster,
    Ambiguous,
}

impl Kind {
    /// Whether leaving the nodes out of a job avoids the fault.
    pub fn excludes_nodes(self) -> bool {
        matches!(self, Kind::Node | Kind::Gpu | Kind::Nic)
    }

    /// A node never fails for a fault that may be its partner's, or the network's.
    pub fn status_of_nodes(self) -> Status {
        match self {
            Kind::Node | Kind::Gpu | Kind::Nic | Kind::Cluster => Status::Fail,
            Kind::Ambiguous => Status::Unknown,
            Kind::Path | Kind::Switch => Status::Warn,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub nodes: Vec<String>,
    pub device: Option<String>,
    pub summary: String,
    pub advice: String,
    /// The `suite/test` of each check that this explains.
    pub checks: Vec<String>,
}

impl Finding {
    /// The part, in a few words.
    pub fn place(&self) -> String {
        let nodes = hostlist::fold(&self.nodes);
        let device = self.device.as_deref().unwrap_or_default();
        let devices = device.split(',').count();
        match self.kind {
            Kind::Gpu if devices > MOST_NAMED_DEVICES => format!("{nodes}, {devices} GPUs"),
            Kind::Nic if devices > MOST_NAMED_DEVICES => format!("{nodes}, {devices} NICs"),
            Kind::Cluster if devices > MOST_NAMED_DEVICES => {
                format!("all nodes ({nodes}), {devices} devices each")
            }
            Kind::Path => self.nodes.join(" to "),
            Kind::Switch => format!("switch {device} (above {nodes})"),
            Kind::Ambiguous if self.nodes.len() == 1 => format!("the test on {nodes}"),
            Kind::Ambiguous => format!("one or more of {nodes}"),
            Kind::Gpu => format!("{nodes} GPU {device}"),
            Kind::Nic => format!("{nodes} NIC {device}"),
            Kind::Cluster => format!("all nodes ({nodes}) {device}").trim_end().into(),
            Kind::Node if self.nodes.is_empty() => "the run".into(),
            Kind::Node => format!("{nodes} {device}").trim_end().into(),
        }
    }
}

/// One finding for each distinct trouble, however many devices and nodes have it.
/// `examined` counts the nodes on which a check was made: a trouble on all of them is the cluster's.
pub fn group<'a>(
    checks: impl IntoIterator<Item = &'a Check>,
    examined: impl Fn(&Check) -> usize,
) -> Vec<Finding> {
    let mut on_node: BTreeMap<_, (&Check, BTreeSet<&str>)> = BTreeMap::new();
    for check in checks {
        let key = (&check.suite, &check.test, &check.detail, check.part, &check.node);
        on_node.entry(key).or_insert((check, BTreeSet::new())).1.extend(check.device.as_deref());
    }
    let mut alike: BTreeMap<_, (&Check, Vec<String>)> = BTreeMap::new();
    for ((suite, test, detail, part, node), (check, devices)) in on_node {
        alike.entry((suite, test, detail, part, devices)).or_insert((check, Vec::new())).1.push(node.clone());
    }
    let findings = alike.into_iter().map(|((.., devices), (check, mut nodes))| {
        nodes.sort_by(|a, b| hostlist::natural_order(a, b));
        Finding {
            kind: if nodes.len() > 1 && nodes.len() == examined(check) { Kind::Cluster } else { check.part },
            nodes,
            device: (!devices.is_empty()).then(|| Vec::from_iter(devices).join(",")),
            summary: check.detail.clone(),
            advice: check.advice.clone(),
            checks: vec![check.name()],
        }
    });
    findings.collect()
}

/// Makes one finding of those that name the same part and that `belong_together`.
pub fn join(findings: Vec<Finding>, belong_together: impl Fn(&Finding, &Finding) -> bool) -> Vec<Finding> {
    let mut parts: BTreeMap<_, Vec<Finding>> = BTreeMap::new();
    for finding in findings {
        let of_part = parts.entry((finding.kind, finding.nodes.clone(), finding.device.clone())).or_default();
        let Some(joined) = of_part.iter_mut().find(|other| belong_together(other, &finding)) else {
            of_part.push(finding);
            continue;
        };
        if !joined.summary.contains(&finding.summary) {
            joined.summary = format!("{}; {}", joined.summary, finding.summary);
        }
        if !joined.advice.contains(&finding.advice) {
            joined.advice = format!("{} {}", joined.advice, finding.advice);
        }
        joined.checks.extend(finding.checks);
        joined.checks.sort();
        joined.checks.dedup();
    }
    let mut findings: Vec<Finding> = parts.into_values().flatten().collect();
    sort(&mut findings);
    findings
}

/// Faulty nodes first, by name; then what belongs to no one node.
pub fn sort(findings: &mut [Finding]) {
    findings.sort_by(|a, b| {
        let [first_a, first_b] = [a, b].map(|finding| finding.nodes.first().map_or("", String::as_str));
        (!a.kind.excludes_nodes())
            .cmp(&!b.kind.excludes_nodes())
            .then(hostlist::natural_order(first_a, first_b))
    });
}
