//! Which further runs would tell a bad NIC from its partner.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::congestion;
use itertools::Itertools;

use super::pairing::{Pair, Sweep};
use super::plan::Pairing;
use super::runs::{CaseRuns, Meeting};

/// The good partners with which a NIC must be slow. One that breaks runs needs one fewer.
const GOOD_PARTNERS: usize = 3;
/// So many suspects under one uplink take turns on it. For more, the rounds would run out.
const MOST_IN_TURN: usize = CaseRuns::MOST_RETEST_ROUNDS / GOOD_PARTNERS;

/// The partners that a suspect still needs.
#[derive(Clone, Copy)]
struct Wants {
    a_good_one: bool,
    one_of_its_leaf: bool,
    any: bool,
    /// It is slow, which other traffic could cause too.
    room: bool,
}

impl CaseRuns<'_> {
    /// Retests end after this many rounds, and what they have not settled by then is unknown.
    pub const MOST_RETEST_ROUNDS: usize = 12;

    /// The next round of retests; empty once there is nothing more to learn.
    pub fn retests(&self) -> Vec<Pair> {
        let pairs = self.with_other_partners();
        if pairs.is_empty() { self.alone() } else { pairs }
    }

    /// The rounds of the sweep to run again, for repeat number `repeat`.
    pub fn rounds_to_repeat(&self, sweep: &Sweep, repeat: u8) -> Vec<Vec<Pair>> {
        let due = self.standings.due_for_a_repeat(repeat);
        let is_due = |(a, b): &&Pair| {
            self.partners.get(a).and_then(|own| own.get(b)).is_some_and(|row| due.contains(row))
        };
        let rounds = (0..sweep.rounds()).filter(|_| !due.is_empty()).map(|round| sweep.round(round));
        let mut rounds = congestion::rounds_to_repeat(rounds, |round| round.iter().filter(is_due).count());
        // A NIC that breaks its runs would cost another deadline.
        rounds
            .iter_mut()
            .for_each(|round| round.retain(|(a, b)| self.good.contains(a) && self.good.contains(b)));
        rounds
    }

    fn share_a_leaf(&self, a: usize, b: usize) -> bool {
        self.nics[a].switches == self.nics[b].switches
    }

    fn is_good_through_its_uplink(&self, nic: usize) -> bool {
        self.partners[&nic]
            .iter()
            .any(|(&other, &row)| self.meetings[row].is_good && !self.share_a_leaf(nic, other))
    }

    /// How well `partner` would serve to retest `suspect`; lower is better.
    fn merit(&self, suspect: usize, partner: usize, wants: Wants) -> Option<u8> {
        let [own, other] = [suspect, partner].map(|index| &self.nics[index]);
        let is_loopback = self.case.pairing == Some(Pairing::Loopback);
        if partner == suspect
            || (own.rank == other.rank) != is_loopback
            || own.is_roce != other.is_roce
            || self.own_faults.contains_key(&partner)
            || self.partners[&suspect].contains_key(&partner)
        {
            return None;
        }
        let (is_good, is_on_its_rail) = (self.good.contains(&partner), own.rail == other.rail || is_loopback);
        match () {
            _ if !is_on_its_rail => (is_good && wants.a_good_one && !self.rail_only).then_some(4),
            // Behind a bad uplink a NIC is bad with all but those of its own leaf.
            _ if wants.one_of_its_leaf && self.share_a_leaf(suspect, partner) => Some(u8::from(!is_good)),
            _ if is_good => wants.a_good_one.then_some(2),
            _ => wants.any.then_some(3),
        }
    }

    fn wants(&self, suspect: usize) -> Wants {
        let partners = &self.partners[&suspect];
        let met = partners.keys().copied().filter(|nic| !self.own_faults.contains_key(nic)).collect_vec();
        let breaks = met.iter().all(|nic| self.meetings[partners[nic]].latest().fault.is_some());
        let is_good = |nic: &&usize| self.good.contains(nic);
        let is_telling = |nic: &&usize| is_good(nic) || self.nics[**nic].rail == self.nics[suspect].rail;
        let in_its_leaf = || met.iter().filter(|&&nic| self.share_a_leaf(suspect, nic)).filter(is_telling);
        // The sweep's traffic could have slowed all of its runs there, so those count as one.
        let (retested, swept): (Vec<&usize>, Vec<_>) = met
            .iter()
            .filter(is_good)
            .partition(|nic| breaks || self.meetings[partners[nic]].latest().is_retest);
        Wants {
            a_good_one: retested.len() + swept.len().min(1) < GOOD_PARTNERS - usize::from(breaks),
            one_of_its_leaf: in_its_leaf().count() < 2 && !in_its_leaf().any(|nic| is_good(&nic)),
            any: met.len() < 2,
            room: !breaks,
        }
    }

    fn with_other_partners(&self) -> Vec<Pair> {
        let (mut pairs, mut free) = (Vec::new(), BTreeSet::from_iter(self.partners.keys().copied()));
        let mut crossing: BTreeMap<_, usize> = BTreeMap::new();
        let uplink = |nic: usize| (&self.nics[nic].switches, self.nics[nic].rail);
        let is_suspect = |nic: &usize| !self.good.contains(nic) && !self.own_faults.contains_key(nic);
        let suspects = self.partners.keys().copied().filter(is_suspect).collect_vec();
        let below = suspects.iter().counts_by(|&nic| uplink(nic));
        for suspect in suspects {
            if !free.contains(&suspect) {
                continue;
            }
            let (wants, kind) = (self.wants(suspect), self.nics[suspect].kind());
            let candidates = free.iter().filter_map(|&nic| Some((self.merit(suspect, nic, wants)?, nic)));
            let order = |&(merit, nic): &(u8, usize)| {
                // Partners of one leaf may all be slow by its uplink.
                let knows_its_leaf = self.partners[&suspect].keys().any(|&met| uplink(met) == uplink(nic));
                (merit, self.nics[nic].kind() != kind, !self.is_good_through_its_uplink(nic), knows_its_leaf)
            };
            let equals = candidates.min_set_by_key(order).into_iter().map(|(_, nic)| nic);
            // Retests through one uplink crowd each other, and would pass for a slow NIC.
            let load = |nic: usize| crossing.get(&uplink(nic)).copied();
            let is_clear =
                |&nic: &usize| self.share_a_leaf(suspect, nic) || load(suspect).or(load(nic)).is_none();
            let may_share = !wants.room || below[&uplink(suspect)] > MOST_IN_TURN;
            let equals = equals.filter(|nic| may_share || is_clear(nic));
            let Some(partner) = equals.min_by_key(|&nic| load(nic)) else { continue };
            for end in [suspect, partner].into_iter().filter(|_| !self.share_a_leaf(suspect, partner)) {
                *crossing.entry(uplink(end)).or_default() += 1;
            }
            free.retain(|&nic| nic != suspect && nic != partner);
            // A fault may show only in the server, or only in the client.
            let first = self.meetings_of(suspect).map(|own| &own.runs[0]).find(|trial| !trial.is_retest);
            let served = first.is_some_and(|trial| trial.server == suspect);
            pairs.push(if served { (partner, suspect) } else { (suspect, partner) });
        }
        pairs
    }

    /// Bad pairs that no one NIC explains run again, one for each leaf and rail, so that congestion shows.
    fn alone(&self) -> Vec<Pair> {
        let is_convicted = |nic: usize| {
            self.own_faults.contains_key(&nic) || (!self.good.contains(&nic) && self.partners[&nic].len() > 1)
        };
        let (mut pairs, mut busy, mut uplinks) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let is_open = |(row, meeting): &(usize, &Meeting)| {
            (!meeting.is_good && meeting.runs.len() == 1) || self.standings.is_undecided(*row)
        };
        for (_, meeting) in self.meetings.iter().enumerate().filter(is_open) {
            let ends = meeting.latest().ends();
            let own_uplinks = ends.map(|end| (&self.nics[end].switches, self.nics[end].rail));
            let is_crowded = !self.share_a_leaf(ends[0], ends[1])
                && own_uplinks.iter().any(|uplink| uplinks.contains(uplink));
            if !is_crowded && ends.iter().all(|end| !is_convicted(*end) && !busy.contains(end)) {
                busy.extend(ends);
                uplinks.extend(own_uplinks);
                pairs.push((ends[0], ends[1]));
            }
        }
        pairs
    }
}
