//! When a node leaves service, how many may, and when one returns.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use cvs_model::ledger::{Event, Ledger, Source, Time, Trouble};
use cvs_model::part::Kind;

use super::{time_line, troubles};

/// Starts the reason of each node that we drained.
pub const OUR_MARK: &str = "cvs:";
/// Stand for the leaves where Slurm knows no topology.
const BLOCKS: usize = 32;

/// A node of the partition, as Slurm has it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: String,
    pub is_idle: bool,
    /// Why it is out of service.
    pub reason: Option<String>,
}

impl Member {
    pub fn is_drained_by_us(&self) -> bool {
        self.reason.as_ref().is_some_and(|reason| reason.starts_with(OUR_MARK))
    }
}

/// Takes in Slurm's list.
pub fn list(ledger: &mut Ledger, members: &[Member], now: Time) {
    for block in members.chunks(members.len().div_ceil(BLOCKS).max(1)) {
        for Member { name, reason, .. } in block {
            let node = ledger.nodes.entry(name.clone()).or_default();
            node.listed = now;
            node.leaf.get_or_insert_with(|| block[0].name.clone());
            if node.reason != *reason {
                set_reason(ledger, name, reason.clone(), Source::Patrol, now);
            }
        }
    }
}

/// With no reason, the node is back in service.
pub fn set_reason(ledger: &mut Ledger, node: &String, reason: Option<String>, source: Source, now: Time) {
    let event = if reason.is_some() { Event::Drain } else { Event::Return };
    time_line::add(ledger, node, now, source, event, reason.as_deref().unwrap_or_default());
    if reason.is_none() {
        // Whoever returned it may have mended it.
        let own =
            ledger.troubles.iter_mut().filter(|trouble| trouble.fault.nodes == std::slice::from_ref(node));
        own.filter(|trouble| trouble.passed.is_none() && !troubles::needs_a_repair(trouble))
            .for_each(troubles::doubt);
    }
    ledger.nodes.entry(node.clone()).or_default().reason = reason;
}

/// The most nodes of a partition that may be out of service for a reason of ours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cap {
    Nodes(usize),
    /// And at least one node.
    Percent(f64),
}

impl Cap {
    pub const USUAL: &str = "5%";

    pub fn of(self, nodes: usize) -> usize {
        match self {
            Cap::Nodes(most) => most,
            Cap::Percent(percent) => ((nodes as f64 * percent / 100.0) as usize).max(1),
        }
    }

    /// How many more may be drained. It is negative past the cap.
    pub fn room(self, members: &[Member]) -> isize {
        self.of(members.len()) as isize
            - members.iter().filter(|member| member.is_drained_by_us()).count() as isize
    }
}

impl fmt::Display for Cap {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Cap::Nodes(most) => write!(out, "{most}"),
            Cap::Percent(percent) => write!(out, "{percent}%"),
        }
    }
}

impl FromStr for Cap {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Cap, Self::Err> {
        let cap = match text.trim().strip_suffix('%') {
            Some(share) => {
                share.trim().parse().ok().filter(|share| *share > 0.0 && *share <= 100.0).map(Cap::Percent)
            }
            None => text.trim().parse::<u32>().ok().map(|most| Cap::Nodes(most as usize)),
        };
        cap.ok_or("write a number of nodes, or a share of the partition such as 5%")
    }
}

/// A fault that all nodes have. While there is one, no node is drained.
pub fn of_the_cluster(ledger: &Ledger) -> Option<&Trouble> {
    ledger.troubles.iter().find(|trouble| trouble.fault.kind == Kind::Cluster && troubles::is_open(trouble))
}

/// The confirmed faulty nodes that are in service, each with the code of its fault.
#[derive(Debug, Default, PartialEq)]
pub struct Drains {
    pub due: Vec<(String, String)>,
    /// Those that the cap or a fault of the cluster keeps in service.
    pub spared: Vec<String>,
}

pub fn drains(ledger: &Ledger, members: &[Member], cap: Cap) -> Drains {
    let in_service = members.iter().filter(|member| member.reason.is_none());
    let mut in_service = BTreeSet::from_iter(in_service.map(|member| &member.name));
    let mut confirmed = Vec::from_iter(ledger.troubles.iter().filter(|trouble| {
        trouble.fault.kind.excludes_nodes() && trouble.is_confirmed && troubles::is_open(trouble)
    }));
    // Wrong data does more harm than slowness.
    confirmed.sort_by_key(|trouble| (std::cmp::Reverse(trouble.fault.cure), trouble.first));
    let faulty = confirmed.into_iter().filter(|trouble| in_service.remove(&trouble.fault.nodes[0]));
    let mut due = Vec::from_iter(faulty.map(|own| (own.fault.nodes[0].clone(), own.fault.code.clone())));
    let room = if of_the_cluster(ledger).is_some() { 0 } else { cap.room(members).max(0) as usize };
    let spared = due.split_off(room.min(due.len())).into_iter().map(|(node, _)| node).collect();
    Drains { due, spared }
}

/// Why a node stays out of service after its proof.
#[derive(Debug, PartialEq)]
pub enum Refusal<'a> {
    Fails(&'a Trouble),
    NeedsARepair(&'a Trouble),
    Unproven(String),
}

/// `None` where it may return. Only a whole pass since `begun` will do.
pub fn refusal<'a>(ledger: &'a Ledger, name: &'a String, begun: Time) -> Option<Refusal<'a>> {
    if let Some(trouble) = troubles::against(ledger, name).min_by_key(|trouble| trouble.passed) {
        return Some(match trouble.passed {
            Some(_) => Refusal::NeedsARepair(trouble),
            None if trouble.fault.time >= begun => Refusal::Fails(trouble),
            None => {
                Refusal::Unproven(format!("it has not passed the test that found {}", trouble.fault.code))
            }
        });
    }
    // Also one that a later step of the same proof passed.
    let is_in_doubt = |trouble: &&Trouble| trouble.fault.time >= begun && trouble.fault.nodes.contains(name);
    let doubt = ledger.troubles.iter().find(is_in_doubt).map(|trouble| trouble.fault.summary.clone());
    let node = ledger.nodes.get(name).filter(|node| node.tested >= Some(begun));
    doubt
        .or(node.map_or(Some("its tests did not all end".into()), |node| node.unknown.clone()))
        .map(Refusal::Unproven)
}
