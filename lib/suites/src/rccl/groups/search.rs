//! Which groups to run next: single nodes, pairs, each leaf, all, then more pairs. A bad group is taken apart first.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::{congestion, schedule};
use cvs_model::hostlist::natural_order;
use itertools::Itertools;

use super::trials::{Group, State, Trials};

/// Rounds of pairs after the first two, which would often miss a node that is slow only at times.
pub const FURTHER_ROUNDS: u32 = 4;

fn group<'a>(nodes: impl IntoIterator<Item = &'a String>) -> Group {
    BTreeSet::from_iter(nodes).into_iter().cloned().collect()
}

impl Trials {
    /// Groups that share no node, and none once the search is over. Only `answering` nodes are used.
    pub fn next_round(&self, answering: &[String]) -> Vec<Group> {
        let mut nodes = Vec::from_iter(answering.iter().filter(|node| self.switches.contains_key(*node)));
        nodes.sort_by(|a, b| self.switches[*a].cmp(&self.switches[*b]).then(natural_order(a, b)));
        let present = BTreeSet::from_iter(answering);
        let is_present = |group: &Group| group.iter().all(|node| present.contains(node));
        let present_with = |state| self.with(state).filter(|group| is_present(group)).cloned().collect_vec();

        let unstarted = present_with(State::Unstarted);
        if !unstarted.is_empty() {
            return disjoint(unstarted);
        }
        // A retest has the fabric nearly to itself, so that congestion does not pass for a fault.
        let doubtful = present_with(State::Doubtful);
        if !doubtful.is_empty() {
            let width = doubtful.len().div_ceil(4);
            return disjoint(doubtful).into_iter().take(width).collect();
        }
        // Those that were good only by themselves run together again.
        let together = (1..=congestion::REPEATS).rev().map(|repeat| {
            let due = self.standings.due_for_a_repeat(repeat).into_iter().map(|row| &self.groups[row].0);
            disjoint(due.filter(|group| group.len() > 1 && is_present(group)).cloned().collect())
        });
        if let Some(round) = congestion::rounds_to_repeat(together, Vec::len).into_iter().next() {
            return round;
        }
        let alone = nodes.iter().filter(|_| self.has_several_gpus).map(|&node| group([node])).collect();
        nodes.retain(|&node| self.state(std::slice::from_ref(node)).is_none_or(|state| state == State::Good));
        let proven = BTreeSet::from_iter(self.with(State::Good).filter(|group| group.len() == 2).flatten());
        let (good, suspects): (Vec<&String>, Vec<&String>) =
            nodes.iter().partition(|node| proven.contains(**node));
        let mut leaves: BTreeMap<_, Vec<&String>> = BTreeMap::new();
        good.iter().for_each(|&node| leaves.entry(&self.switches[node]).or_default().push(node));
        let large =
            |all: Vec<Vec<&String>>| all.into_iter().filter(|nodes| nodes.len() > 2).map(group).collect();

        let stages = [
            alone,
            pairs(&nodes),
            self.with_good_partners(&suspects, &good),
            self.halves(),
            large(leaves.into_values().collect()),
            large(vec![good]),
        ];
        let (count, circle) = (nodes.len() as u32, schedule::round_count(nodes.len() as u32));
        let further = (0..FURTHER_ROUNDS.min(circle)).map(|turn| {
            let meetings = schedule::sweep_round(count, turn * circle / FURTHER_ROUNDS.min(circle));
            let pairs = meetings.map(|own| [own.low, own.high].map(|place| nodes[place as usize]));
            pairs.filter(|pair| pair.iter().all(|node| proven.contains(node))).map(group).collect()
        });
        let is_untried = |group: &Group| self.state(group).is_none() && is_present(group);
        let untried = |stage: Vec<Group>| disjoint(stage.into_iter().filter(is_untried).collect());
        stages.into_iter().chain(further).map(untried).find(|round| !round.is_empty()).unwrap_or_default()
    }

    /// Each suspect meets two good nodes, one in a round: with one, the path could be at fault.
    fn with_good_partners(&self, suspects: &[&String], good: &[&String]) -> Vec<Group> {
        let (mut busy, mut pairs) = (BTreeSet::new(), Vec::new());
        let leaves = self.with(State::Good).map(|group| group.iter().map(|node| &self.switches[node]));
        let sound_uplinks = BTreeSet::from_iter(leaves.filter(|own| !own.clone().all_equal()).flatten());
        for &suspect in suspects {
            let (met, mut unmet): (Vec<&String>, Vec<&String>) =
                good.iter().partition(|&&partner| self.state(&group([suspect, partner])).is_some());
            // Within its leaf, a bad uplink cannot pass for a bad node.
            let doubt = |partner: &&String| {
                let leaf = &self.switches[*partner];
                let is_far = *leaf != self.switches[suspect];
                (is_far, is_far && !sound_uplinks.contains(leaf))
            };
            unmet.sort_by_key(doubt);
            let is_better = |new: &&String| met.iter().all(|old| doubt(new) < doubt(old));
            if met.len() < 2 || unmet.first().is_some_and(is_better) {
                let partner = unmet.into_iter().find(|&partner| busy.insert(partner));
                pairs.extend(partner.map(|partner| group([suspect, partner])));
            }
        }
        pairs
    }

    /// Of equal size, so that each is the other's yardstick.
    fn halves(&self) -> Vec<Group> {
        let of = |whole: &Group| {
            let (mut nodes, half) = (Vec::from_iter(whole), whole.len().div_ceil(2));
            nodes.sort_by_key(|&node| &self.switches[node]);
            [group(nodes[..half].iter().copied()), group(nodes[nodes.len() - half..].iter().copied())]
        };
        self.with(State::Bad).filter(|group| group.len() > 2).flat_map(of).collect()
    }
}

/// Each node with its neighbour, then with one far off. The first four all meet, so that with half of the
/// nodes bad there is still a good pair to compare with.
fn pairs(nodes: &[&String]) -> Vec<Group> {
    let count = nodes.len();
    let near = (0..count).step_by(2).map(|index| (index, (index + 1) % count));
    let far = (0..count / 2).map(|index| (index, index + count / 2));
    let first_four = (0..count.min(4)).flat_map(|high| (0..high).map(move |low| (low, high)));
    let places = near.chain(far).chain(first_four).filter(|(a, b)| a != b);
    places.map(|(a, b)| group([nodes[a], nodes[b]])).collect()
}

fn disjoint(mut groups: Vec<Group>) -> Vec<Group> {
    let mut busy = BTreeSet::new();
    groups.retain(|group| {
        let is_free = group.iter().all(|node| !busy.contains(node));
        busy.extend(group.iter().filter(|_| is_free).cloned());
        is_free
    });
    groups
}
