//! Which NICs meet in which round of a sweep. No NIC is in two meetings of one round.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::schedule::{round_count, sweep_meeting};

use super::plan::{Case, Nic, Pairing};

/// The client and the server, which index the plan's NICs.
pub type Pair = (usize, usize);

/// A round's pairs in the order in which they run. A node runs at most `seats` of them at once, by its rank.
pub fn turns(nics: &[Nic], seats: &[usize], case: &Case, pairs: &[Pair]) -> Vec<Vec<Pair>> {
    let (mut turns, mut taken) = (Vec::<Vec<Pair>>::new(), BTreeMap::<_, usize>::new());
    for &pair in pairs {
        let ends = [pair.0, pair.1].map(|nic| &nics[nic]);
        let is_free = |turn: usize, end: &Nic| {
            taken.get(&(turn, &end.node)).is_none_or(|&taken| taken < seats[end.rank as usize])
        };
        let turn = (0..).find(|&turn| ends.iter().all(|end| is_free(turn, end))).unwrap_or_default();
        ends.iter().for_each(|end| *taken.entry((turn, &end.node)).or_default() += 1);
        turns.resize_with(turns.len().max(turn + 1), Vec::new);
        turns[turn].push(pair);
    }
    let back = |pairs: &Vec<Pair>| {
        case.runs_both_ways_in_turn().then(|| pairs.iter().map(|&(a, b)| (b, a)).collect())
    };
    turns.iter().flat_map(|pairs| [Some(pairs.clone()), back(pairs)]).flatten().collect()
}

pub struct Sweep<'a> {
    nics: &'a [Nic],
    pairing: Pairing,
    /// The NICs that meet each other.
    groups: Vec<Vec<usize>>,
}

impl<'a> Sweep<'a> {
    /// `able` are those that take part.
    pub fn new(nics: &'a [Nic], able: &[usize], pairing: Pairing) -> Sweep<'a> {
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for &index in able {
            let nic = &nics[index];
            let group = if pairing == Pairing::Loopback { nic.rank as usize } else { nic.rail };
            groups.entry((nic.is_roce, group)).or_default().push(index);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        if pairing == Pairing::Leaves {
            groups.iter_mut().for_each(|group| group.sort_by_key(|&index| &nics[index].switches));
        }
        Sweep { nics, pairing, groups }
    }

    pub fn rounds(&self) -> usize {
        match self.pairing {
            Pairing::Rails => self.groups.len().saturating_sub(1),
            _ => self.groups.iter().map(|group| self.rounds_of(group.len())).max().unwrap_or(0),
        }
    }

    /// Three meet in every way, since one bad NIC could otherwise be in all the pairs, and so look like the norm.
    fn is_each_with_each(&self, count: usize) -> bool {
        self.pairing == Pairing::All || count <= 3
    }

    fn rounds_of(&self, count: usize) -> usize {
        if self.is_each_with_each(count) { round_count(count as u32) as usize } else { 1 + count % 2 }
    }

    pub fn round(&self, round: usize) -> Vec<Pair> {
        if self.pairing == Pairing::Rails {
            return self.across_rails(round + 1);
        }
        let of_group = |group: &Vec<usize>| {
            let pairs = self.within(group.len(), round);
            Vec::from_iter(pairs.into_iter().map(|(client, server)| (group[client], group[server])))
        };
        self.groups.iter().flat_map(of_group).collect()
    }

    fn within(&self, count: usize, round: usize) -> Vec<Pair> {
        let (half, is_across) = (count / 2, self.pairing == Pairing::Leaves);
        match round {
            _ if round >= self.rounds_of(count) => Vec::new(),
            _ if self.is_each_with_each(count) => (0..count as u32)
                .filter_map(|own| {
                    sweep_meeting(count as u32, round as u32, own).filter(|meeting| meeting.low == own)
                })
                .map(|meeting| (meeting.high as usize, meeting.low as usize))
                .collect(),
            0 if is_across => (0..half).map(|server| (server + half, server)).collect(),
            0 => (0..half).map(|pair| (2 * pair + 1, 2 * pair)).collect(),
            _ => vec![(count - 1, if is_across { 0 } else { count - 2 })],
        }
    }

    /// Each node is the client of the one before it or serves the next, so an odd node meets its own other rails.
    fn across_rails(&self, shift: usize) -> Vec<Pair> {
        let ranks = Vec::from_iter(BTreeSet::from_iter(
            self.groups.iter().flatten().map(|&index| self.nics[index].rank),
        ));
        let by_rank = |group: &Vec<usize>| {
            BTreeMap::from_iter(group.iter().map(|&index| (self.nics[index].rank, index)))
        };
        let rails = Vec::from_iter(self.groups.iter().map(by_rank));
        let (mut pairs, mut is_busy) = (Vec::new(), vec![false; self.nics.len()]);
        for two in ranks.chunks(2) {
            for (rail, servers) in rails.iter().enumerate() {
                let ends =
                    rails[(rail + shift) % rails.len()].get(&two[two.len() - 1]).zip(servers.get(&two[0]));
                let can_meet = |&(&client, &server): &(&usize, &usize)| {
                    !is_busy[client]
                        && !is_busy[server]
                        && self.nics[client].is_roce == self.nics[server].is_roce
                };
                if let Some((&client, &server)) = ends.filter(can_meet) {
                    (is_busy[client], is_busy[server]) = (true, true);
                    pairs.push((client, server));
                }
            }
        }
        pairs
    }
}
