//! Which NICs meet in which round of a sweep. No NIC is in two meetings of one round.

use std::collections::BTreeMap;

use cvs_judge::schedule::{round_count, sweep_round};
use itertools::Itertools;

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
    if !case.runs_both_ways_in_turn() {
        return turns;
    }
    turns.iter().flat_map(|pairs| [pairs.clone(), pairs.iter().map(|&(a, b)| (b, a)).collect()]).collect()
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
        if self.is_each_with_each(count) { round_count(count as u32) as usize } else { 2 + count % 2 }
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

    /// Each NIC has two partners or three, since one run would often miss a NIC that is slow only at times. It is always
    /// the client or always the server, so that a fault of one role shows with them all.
    fn within(&self, count: usize, round: usize) -> Vec<Pair> {
        let (half, is_across) = (count / 2, self.pairing == Pairing::Leaves);
        match round {
            _ if round >= self.rounds_of(count) => Vec::new(),
            _ if self.is_each_with_each(count) => {
                let meetings = sweep_round(count as u32, round as u32);
                meetings.map(|meeting| (meeting.high as usize, meeting.low as usize)).collect()
            }
            _ => {
                let pair = |own: usize| {
                    let other = (own + round) % (count - half);
                    if is_across { (half + other, own) } else { (2 * own + 1, 2 * other) }
                };
                (0..half).map(pair).collect()
            }
        }
    }

    /// Each node is the client of the one before it or serves the next, so an odd node meets its own other rails.
    fn across_rails(&self, shift: usize) -> Vec<Pair> {
        let with_rank = |&index: &usize| (self.nics[index].rank, index);
        let rails =
            self.groups.iter().map(|group| BTreeMap::from_iter(group.iter().map(with_rank))).collect_vec();
        let ranks = rails.iter().flat_map(BTreeMap::keys).sorted().dedup().collect_vec();
        let (mut pairs, mut is_busy) = (Vec::new(), vec![false; self.nics.len()]);
        for two in ranks.chunks(2) {
            for (rail, servers) in rails.iter().enumerate() {
                let clients = &rails[(rail + shift) % rails.len()];
                if let Some((&client, &server)) = clients.get(two[two.len() - 1]).zip(servers.get(two[0]))
                    && !is_busy[client]
                    && !is_busy[server]
                    && self.nics[client].is_roce == self.nics[server].is_roce
                {
                    (is_busy[client], is_busy[server]) = (true, true);
                    pairs.push((client, server));
                }
            }
        }
        pairs
    }
}
