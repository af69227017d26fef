//! Whom a round tests, with whom, and with what.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::ledger::{DAY, Errand, Ledger, Node, Source, Time};
use itertools::Itertools;

use super::troubles::{self, MEMORY};

/// Small jobs fit in the gaps of a busy cluster.
const MOST_NODES_A_JOB: usize = 8;
/// A suspect and two good nodes: the good pair is what it is slow against.
const PARTNERS: usize = 2;

/// The quick level takes a quarter of an hour, which is then under 0.5% of a node's time.
pub const USUAL_REST: Time = 3 * DAY;
pub const USUAL_NODES: u32 = 32;
/// The longest rung of the quick level fits in it.
pub const USUAL_MINUTES: u32 = 10;

pub struct Policy {
    pub most_nodes: usize,
    /// A node that has had a visit is left alone for so long, unless it is a suspect.
    pub rest: Time,
    /// Those of the quick level, and of them those that need no second node.
    pub rungs: BTreeSet<String>,
    pub rungs_alone: BTreeSet<String>,
}

type Requests = BTreeSet<Vec<String>>;
type Idle<'a> = (&'a String, &'a Node);

/// Of `idle`, those that passed their last test and that nothing open names, the most lately tested first.
fn known_good<'a>(ledger: &'a Ledger, idle: &[String]) -> Vec<&'a String> {
    let open = ledger.troubles.iter().filter(|trouble| troubles::is_open(trouble));
    let named = BTreeSet::from_iter(open.flat_map(|trouble| match trouble.fault.kind.excludes_nodes() {
        true => trouble.fault.nodes.iter().collect_vec(),
        // What all nodes have, or the fabric above them, is no worse in these than in any others.
        false => troubles::suspects(trouble).collect(),
    }));
    let sound =
        idle.iter().filter_map(|name| ledger.nodes.get_key_value(name)).filter(|own| !named.contains(own.0));
    let order = |(_, node): &Idle| std::cmp::Reverse((node.unknown.is_none(), node.tested));
    sound.sorted_by_key(order).map(|own| own.0).collect()
}

/// For each suspect, the tests that would decide. With none, it takes the whole level.
fn suspicions(ledger: &Ledger) -> BTreeMap<&String, Requests> {
    let mut all = BTreeMap::<_, Requests>::new();
    for trouble in &ledger.troubles {
        troubles::suspects(trouble)
            .for_each(|node| all.entry(node).or_default().extend(trouble.fault.requests.clone()));
    }
    all
}

struct Round<'a> {
    ledger: &'a Ledger,
    policy: &'a Policy,
    now: Time,
    /// Those that no job has yet, in the order of their claim.
    idle: Vec<Idle<'a>>,
    good: Vec<&'a String>,
    room: usize,
    errands: Vec<Errand>,
}

impl<'a> Round<'a> {
    fn new(ledger: &'a Ledger, idle: &[String], policy: &'a Policy, now: Time) -> Round<'a> {
        let (good, room) = (known_good(ledger, idle), policy.most_nodes);
        let idle = idle.iter().filter_map(|name| ledger.nodes.get_key_value(name)).collect();
        Round { ledger, policy, now, idle, good, room, errands: Vec::new() }
    }

    fn take(&mut self, name: &String) -> Option<Idle<'a>> {
        let place = self.idle.iter().position(|own| own.0 == name).filter(|_| self.room > 0)?;
        self.room -= 1;
        Some(self.idle.remove(place))
    }

    /// How long the group's nodes and this one have not met each other's leaves.
    fn novelty(&self, group: &[Idle], (_, node): Idle) -> Time {
        let unmet = |from: &Node, leaf: &String| {
            from.met.get(leaf).map_or(2 * MEMORY, |met| self.now.saturating_sub(*met).min(MEMORY))
        };
        let leaves = group.iter().flat_map(|(_, member)| &member.leaf).collect_vec();
        let gain = |(_, member): &Idle| {
            let others = leaves.iter().filter(|leaf| node.leaf.as_ref() == Some(leaf)).count();
            let is_new = others == usize::from(member.leaf == node.leaf);
            node.leaf.as_ref().filter(|_| is_new).map_or(0, |leaf| unmet(member, leaf))
        };
        leaves.iter().unique().map(|leaf| unmet(node, leaf)).chain(group.iter().map(gain)).sum()
    }

    /// Of equals, the first.
    fn most_novel(
        &self,
        group: &[Idle],
        candidates: impl DoubleEndedIterator<Item = Idle<'a>>,
    ) -> Option<&'a String> {
        candidates.rev().max_by_key(|own| self.novelty(group, *own)).map(|own| own.0)
    }

    fn add_partners(&mut self, group: &mut Vec<Idle<'a>>, size: usize) {
        while group.len() < size {
            let good =
                self.good.iter().filter_map(|name| self.idle.iter().find(|own| own.0 == *name).copied());
            let partner = self.most_novel(group, good.filter(|own| is_alike(own.1, group[0].1)));
            let Some(partner) = partner.and_then(|name| self.take(name)) else { break };
            group.push(partner);
        }
    }

    fn send(&mut self, group: &[Idle], errand: Errand) {
        let nodes = crate::Subject::group(group.iter().map(|own| own.0)).nodes;
        self.errands.push(Errand { nodes, ..errand });
    }

    /// Suspects of the same tests go together, with partners that are known to be good.
    fn retest(&mut self) {
        let suspicions = suspicions(self.ledger);
        let requests_of = |own: &Idle| suspicions.get(own.0).filter(|requests| !requests.is_empty());
        for first in self.idle.clone() {
            let Some(requests) = requests_of(&first).filter(|_| self.idle.iter().any(|own| own.0 == first.0))
            else {
                continue;
            };
            let before = (self.idle.clone(), self.room);
            let alike =
                self.idle.iter().filter(|own| requests_of(own) == Some(requests) && is_alike(own.1, first.1));
            let most = self.room.min(MOST_NODES_A_JOB).saturating_sub(PARTNERS).max(1);
            let suspects = alike.take(most).map(|own| own.0).collect_vec();
            let mut group = Vec::from_iter(suspects.iter().filter_map(|name| self.take(name)));
            if group.is_empty() {
                return;
            }
            self.add_partners(&mut group, suspects.len() + PARTNERS);
            let is_alone = |request: &Vec<String>| {
                request.first().is_some_and(|own| self.policy.rungs_alone.contains(own))
            };
            if group.len() >= suspects.len() + PARTNERS || requests.iter().all(is_alone) {
                self.send(
                    &group,
                    Errand { source: Source::Retest, requests: requests.clone(), ..Errand::default() },
                );
            } else {
                // It would decide nothing. They get the usual visit, which may.
                (self.idle, self.room) = before;
            }
        }
    }

    fn patrol(&mut self) {
        let (suspicions, policy, now) = (suspicions(self.ledger), self.policy, self.now);
        let is_rested = |node: &Node| now >= node.visited + policy.rest;
        let is_urgent = |own: &Idle| suspicions.get(own.0).is_some_and(|requests| requests.is_empty());
        self.idle.sort_by_key(|own| (!is_urgent(own), own.1.owed.is_empty(), own.1.visited));
        let is_due = |own: &Idle| is_urgent(own) || !own.1.owed.is_empty() || is_rested(own.1);
        // What it passed days ago is no part of today's test.
        let goes_on =
            |own: &Idle| !own.1.owed.is_empty() && !is_urgent(own) && now < own.1.visited + USUAL_REST;
        let rungs_of = |own: &Idle<'a>| if goes_on(own) { &own.1.owed } else { &policy.rungs };
        let mut passed_over = BTreeSet::new();
        while let Some(first) =
            self.idle.iter().copied().find(|own| is_due(own) && !passed_over.contains(own.0))
        {
            let mut rungs = rungs_of(&first);
            let fits =
                |own: &Idle<'a>| is_due(own) && is_alike(own.1, first.1) && rungs_of(own) == rungs_of(&first);
            let count = self.idle.iter().filter(|own| fits(own)).count().min(self.room);
            let Some(mut group) = self.take(first.0).map(|first| vec![first]) else { return };
            let size = count.div_ceil(count.div_ceil(MOST_NODES_A_JOB));
            while group.len() < size {
                let due = self.idle.iter().copied().filter(fits).collect_vec();
                let (head, rest) = due.split_at(count - group.len());
                let is_pressing =
                    |own: &Idle| own.1.tested.is_none() || is_urgent(own) || !own.1.owed.is_empty();
                // The last place is open to all, or the same nodes would always be tested together.
                let is_open = group.len() + 1 == size && !head.iter().any(is_pressing);
                let next =
                    self.most_novel(&group, head.iter().chain(rest.iter().filter(|_| is_open)).copied());
                group.extend(next.and_then(|name| self.take(name)));
            }
            if !rungs.is_subset(&policy.rungs_alone) {
                self.add_partners(&mut group, 1 + PARTNERS);
            }
            if group.len() == 1 && rungs.is_disjoint(&policy.rungs_alone) {
                if !is_rested(first.1) {
                    passed_over.insert(first.0);
                    self.room += 1;
                    continue;
                }
                rungs = &policy.rungs;
            }
            self.send(&group, Errand { source: Source::Patrol, rungs: rungs.clone(), ..Errand::default() });
        }
    }
}

/// A node that has never been surveyed may be of any model.
fn is_alike(a: &Node, b: &Node) -> bool {
    a.model.is_none() || b.model.is_none() || a.model == b.model
}

/// Suspects come first, and then the nodes that were visited longest ago. No node is in two jobs.
pub fn round(ledger: &Ledger, idle: &[String], policy: &Policy, now: Time) -> Vec<Errand> {
    let mut round = Round::new(ledger, idle, policy, now);
    round.retest();
    round.patrol();
    round.errands
}

/// The suspects' part of a round.
pub fn retests(ledger: &Ledger, idle: &[String], policy: &Policy, now: Time) -> Vec<Errand> {
    let mut round = Round::new(ledger, idle, policy, now);
    round.retest();
    round.errands
}

/// What the nodes failed and the `rungs`, with partners if any are idle.
pub fn proof(ledger: &Ledger, nodes: &[String], idle: &[String], rungs: BTreeSet<String>) -> Errand {
    let own = nodes.iter().filter_map(|name| ledger.nodes.get(name));
    let fits = |partner: &&String| own.clone().all(|node| is_alike(node, &ledger.nodes[*partner]));
    let partners = known_good(ledger, idle).into_iter().filter(fits).take(PARTNERS);
    let failed = nodes.iter().flat_map(|node| troubles::against(ledger, node));
    let requests = failed.flat_map(|trouble| trouble.fault.requests.clone()).collect();
    Errand { source: Source::Proof, nodes: nodes.iter().chain(partners).cloned().collect(), rungs, requests }
}
