//! Causes, as opposed to symptoms: one line for each thing to fix.

use cvs_model::hostlist;
use cvs_model::part::Cure;
use schemars::JsonSchema;
use serde::Serialize;

use crate::subject::{Kind, Subject};

pub const MOST_EVIDENCE: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub struct Finding {
    /// Names the kind of fault, and does not change between releases.
    pub code: String,
    pub kind: Kind,
    pub nodes: Vec<String>,
    pub device: Option<String>,
    /// Of a link: the address or port of each end that is known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ends: Vec<String>,
    pub summary: String,
    /// What was seen, a line each.
    pub evidence: Vec<String>,
    /// How many more such lines there would be.
    #[serde(skip)]
    pub left_out: usize,
    pub advice: String,
    /// The `suite/test` of each check that this explains.
    pub checks: Vec<String>,
    /// The part failed and then passed, with no repair on record.
    #[serde(skip)]
    pub is_intermittent: bool,
    #[serde(skip)]
    pub cure: Cure,
}

impl Finding {
    /// The command that would take its nodes out of service, less those that already have a reason. We never run it.
    pub(crate) fn drain(&self) -> Option<String> {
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
        self.left_out += other.left_out;
        if !self.advice.contains(&other.advice) {
            self.advice = format!("{} {}", self.advice, other.advice);
        }
        self.checks.extend(other.checks);
        self.checks.sort();
        self.checks.dedup();
    }

    pub fn subject(&self) -> Subject {
        Subject {
            kind: self.kind,
            nodes: self.nodes.clone(),
            device: self.device.clone(),
            ends: self.ends.clone(),
        }
    }

    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.device.iter().flat_map(|names| names.split(','))
    }

    /// The part, in a few words.
    pub fn place(&self) -> String {
        self.subject().to_string()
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
