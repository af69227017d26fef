//! Causes, as opposed to symptoms: one line for each thing to fix.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::hostlist;
use schemars::JsonSchema;
use serde::Serialize;

use crate::check::{Check, Status};

const MOST_NAMED_DEVICES: usize = 4;
pub const MOST_EVIDENCE: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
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

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    /// Names the kind of fault, and does not change between releases.
    pub code: String,
    pub kind: Kind,
    pub nodes: Vec<String>,
    pub device: Option<String>,
    pub summary: String,
    /// What was seen, a line each.
    pub evidence: Vec<String>,
    pub advice: String,
    /// The `suite/test` of each check that this explains.
    pub checks: Vec<String>,
}

impl Finding {
    /// The command that would take its nodes out of service, less those that already have a reason. We never run it.
    pub fn drain(&self) -> Option<String> {
        let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
        let (nodes, reason) = (quoted(&hostlist::fold(&self.nodes)), quoted(&format!("cvs: {}", self.code)));
        let of_node = |node: &str| {
            format!(
                "[ -n \"$(sinfo -hRa -n {node})\" ] || scontrol update nodename={node} state=drain reason={reason}"
            )
        };
        match self.nodes.len() {
            _ if !self.kind.excludes_nodes() => None,
            0 => None,
            1 => Some(of_node(&nodes)),
            _ => {
                Some(format!("for node in $(scontrol show hostnames {nodes}); do {}; done", of_node("$node")))
            }
        }
    }

    /// Takes in what another finding has to say of the same part.
    pub fn absorb(&mut self, other: Finding) {
        if !self.summary.contains(&other.summary) {
            self.summary = format!("{}; {}", self.summary, other.summary);
            self.evidence.extend(other.evidence);
        }
        if !self.advice.contains(&other.advice) {
            self.advice = format!("{} {}", self.advice, other.advice);
        }
        self.checks.extend(other.checks);
        self.checks.sort();
        self.checks.dedup();
    }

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
        let (device, found) = (
            check.device.iter().map(|device| format!(" {device}")),
            check.found.as_ref().unwrap_or(&check.detail),
        );
        Finding {
            code: format!("{}.{}", check.suite, check.test),
            evidence: vec![format!("{} on {}{}: {found}", check.test, check.node, String::from_iter(device))],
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
        joined.absorb(finding);
    }
    let mut findings: Vec<Finding> = parts.into_values().flatten().collect();
    sort(&mut findings);
    findings
}

/// One list from those of several rails. A node that is bad on them all is at fault itself, and else its NIC.
pub fn across_rails(rails: Vec<(String, Vec<Finding>)>) -> Vec<Finding> {
    let mut bad_rails: BTreeMap<Vec<String>, BTreeSet<&str>> = BTreeMap::new();
    for (rail, findings) in &rails {
        for finding in findings.iter().filter(|finding| finding.kind == Kind::Node) {
            bad_rails.entry(finding.nodes.clone()).or_default().insert(rail);
        }
    }
    let (mut all, mut alike) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (rail, finding) in rails.iter().flat_map(|(rail, own)| own.iter().map(move |finding| (rail, finding)))
    {
        match finding.kind {
            Kind::Node if bad_rails[&finding.nodes].len() == rails.len() => alike
                .entry((&finding.nodes, &finding.code, &finding.checks))
                .or_default()
                .push((rail, finding)),
            Kind::Node => {
                all.push(Finding { kind: Kind::Nic, device: Some(rail.clone()), ..finding.clone() })
            }
            _ => {
                all.push(Finding { device: finding.device.clone().or(Some(rail.clone())), ..finding.clone() })
            }
        }
    }
    join(alike.values().map(|seen| said_once(seen)).chain(all).collect(), |_, _| true)
}

/// One trouble of one node, from each of the rails that show it.
fn said_once(seen: &[(&String, &Finding)]) -> Finding {
    let ((rail, first), others) = (seen[0], &seen[1..]);
    if others.is_empty() {
        return first.clone();
    }
    let (names, lines): (Vec<&String>, Vec<_>) =
        others.iter().map(|&(rail, other)| (rail, format!("on {rail}: {}", other.summary))).unzip();
    Finding {
        summary: format!("{} (on {rail}, and likewise on {})", first.summary, hostlist::fold(names)),
        evidence: [first.evidence.clone(), lines].concat(),
        advice: format!("Every rail has it, so look first at what the NICs share. {}", first.advice),
        ..first.clone()
    }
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
