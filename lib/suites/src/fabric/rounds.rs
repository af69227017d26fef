//! The passes of one test, and the rounds of each: every planned pair, the slow ones again, the endpoints
//! that stay slow against good partners, the rounds whose slow pairs were good alone, rounds that fill an uplink
//! which was never fast, and if any stay slow, a few good pairs.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::schedule::{self, Meeting};
use cvs_judge::{Standings, congestion};
use cvs_model::record::Pairs;
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::catalogue::{Shape, Test};
use super::directions::Directions;
use super::pairing;
use super::results::SweepResults;
use super::settings::{Pairing, Settings};

/// Measurements of good pairs, for each class that has a suspect.
const CONTROLS: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Sweep,
    Retest(u8),
    GoodPartners,
    /// Whole rounds of the sweep again.
    Repeat(u8),
    Fill(u8),
    Control,
}

impl Pass {
    /// 0 for a pair's first value.
    pub fn attempt(self) -> u8 {
        if let Pass::Retest(attempt) | Pass::Repeat(attempt) = self { attempt } else { 0 }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub meeting: Meeting,
    /// The lower rank's GPU and the higher rank's. Empty for all the pairs that the test has.
    pub gpus: Vec<(u32, u32)>,
    /// The number of its round, in a fill.
    pub fill: Option<u32>,
    /// It is a retest that shares its round.
    pub is_crowded: bool,
}

impl From<Meeting> for Assignment {
    fn from(meeting: Meeting) -> Assignment {
        Assignment { meeting, gpus: Vec::new(), fill: None, is_crowded: false }
    }
}

impl Assignment {
    /// Adds to a record what only its round knows.
    pub fn mark(&self, pairs: Pairs) -> Pairs {
        Pairs { fill: self.fill, crowded: self.is_crowded, ..pairs }
    }
}

impl Settings {
    pub fn passes(&self, test: Test) -> Vec<Pass> {
        let retests = (1..=test.retests() + 1).map(Pass::Retest);
        let needs_partners = test.is_pairwise() && !self.is_all_pairs(test);
        let partners = [Pass::GoodPartners].into_iter().chain(retests.clone()).filter(|_| needs_partners);
        let crowds_the_fabric = !test.is_latency() && (test.is_pairwise() || test == Test::Bisection);
        let repeats = (1..=congestion::REPEATS).map(Pass::Repeat).filter(|_| crowds_the_fabric);
        let chooses_its_pairs = test == Test::Bandwidth && !matches!(self.pairing, Pairing::Listed(_));
        let fills = (0..congestion::FILLS.len() as u8).map(Pass::Fill).filter(|_| chooses_its_pairs);
        let further = retests.chain(partners).chain(repeats).chain(fills).chain([Pass::Control]);
        [Pass::Sweep].into_iter().chain(further.filter(|_| self.retest)).collect()
    }
}

impl SweepResults {
    /// By the ranks of the current launch. Pairs of which it lacks an end are left out.
    pub fn rounds(&self, test: Test, pass: Pass) -> Vec<Vec<Assignment>> {
        let (Directions { sites, .. }, speeds) = Directions::read(&self.recorded(test));
        let (standings, places) = (Standings::new(speeds, false), &self.places);
        let rank_of = BTreeMap::from_iter(places.iter().copied().zip(0..));
        let in_launch = |(from, to): (u32, u32)| Some((*rank_of.get(&from)?, *rank_of.get(&to)?));
        // A row's ranks, and its GPUs as an assignment has them.
        let split = |row: usize| {
            let (from, to) = standings.speeds.rows[row].ends();
            let ranks = in_launch((sites.rank(from), sites.rank(to)))?;
            let (low, high) = if ranks.0 < ranks.1 { (from, to) } else { (to, from) };
            Some((ranks, test.uses_gpus().then(|| (sites.gpu(low), sites.gpu(high)))))
        };
        let is_missing = |&row: &usize| standings.value(row).is_none();
        let wanted: Vec<_> = match pass {
            Pass::Sweep => standings.rows().filter(is_missing).filter_map(split).collect(),
            Pass::Retest(attempt) => {
                standings.due_for_retest(attempt, test.retests()).filter_map(split).collect()
            }
            Pass::GoodPartners => {
                let directions = pairing::with_good_partners(&standings, &sites, &self.endpoints);
                directions.into_iter().filter_map(|ranks| Some((in_launch(ranks)?, None))).collect()
            }
            Pass::Repeat(repeat) => {
                let due = standings.due_for_a_repeat(repeat).into_iter().filter_map(split);
                let due = BTreeSet::from_iter(due.map(|((from, to), _)| (from.min(to), from.max(to))));
                return self.rounds_to_repeat(test, &due);
            }
            Pass::Fill(fill) => {
                let assign = |(number, rows): (u32, Vec<usize>)| {
                    let meetings =
                        rows.into_iter().filter_map(split).map(|((from, to), _)| Meeting::one_way(from, to));
                    meetings.map(|meeting| Assignment { fill: Some(number), ..meeting.into() }).collect()
                };
                let rounds = congestion::rounds_to_fill(&standings, fill);
                return (standings.speeds.fills.len() as u32..).zip(rounds).map(assign).collect();
            }
            Pass::Control => {
                let alone = |((from, to), gpus)| {
                    vec![Assignment { gpus: Vec::from_iter(gpus), ..Meeting::one_way(from, to).into() }]
                };
                return standings.controls(CONTROLS).into_iter().filter_map(split).map(alone).collect();
            }
        };
        let mut gpus_of: BTreeMap<(u32, u32), BTreeSet<(u32, u32)>> = BTreeMap::new();
        for &((from, to), gpus) in wanted.iter().filter(|_| test.uses_gpus()) {
            gpus_of.entry((from.min(to), from.max(to))).or_default().extend(gpus);
        }
        let directions = Vec::from_iter(wanted.into_iter().map(|(ranks, _)| ranks));
        let rounds = match pass {
            Pass::Sweep if self.settings.is_all_pairs(test) => {
                let missing = BTreeSet::from_iter(directions.into_iter().map(|(a, b)| (a.min(b), a.max(b))));
                let mut rounds = pairing::planned_rounds(test, &self.settings, &self.ranks());
                rounds
                    .iter_mut()
                    .for_each(|round| round.retain(|own| missing.contains(&(own.low, own.high))));
                rounds.into_iter().filter(|round| !round.is_empty()).collect()
            }
            Pass::Sweep => pairing::rounds_of(test, &self.settings, &self.ranks(), directions),
            _ => {
                let crowded = standings.rows().filter(|&row| standings.speeds.rows[row].was_retest_crowded);
                let crowded = crowded.filter_map(split).map(|(ranks, _)| ranks).collect_vec();
                schedule::retest_rounds(&directions, &crowded, pairing::most_retest_rounds(places.len()))
            }
        };
        let assign = |meeting: Meeting, company: usize| Assignment {
            is_crowded: pass != Pass::Sweep && company > 1,
            gpus: gpus_of.get(&(meeting.low, meeting.high)).into_iter().flatten().copied().collect(),
            ..meeting.into()
        };
        rounds
            .iter()
            .map(|round| round.iter().map(|&meeting| assign(meeting, round.len())).collect())
            .collect()
    }

    /// `due` are pairs of ranks. For rings, the one round has them, and stands for all the rings.
    fn rounds_to_repeat(&self, test: Test, due: &BTreeSet<(u32, u32)>) -> Vec<Vec<Assignment>> {
        let ranks = self.ranks();
        let rounds = match test.shape() {
            // Ranks of one node crowd each other at its NIC.
            _ if due.len() < 2 || !ranks.iter().map(|rank| &rank.node).all_unique() => Vec::new(),
            Shape::Rings => vec![due.iter().map(|&(a, b)| Meeting::both_ways(a, b)).collect()],
            _ => pairing::planned_rounds(test, &self.settings, &ranks),
        };
        let count_due =
            |round: &Vec<Meeting>| round.iter().filter(|own| due.contains(&(own.low, own.high))).count();
        let chosen = congestion::rounds_to_repeat(rounds, count_due);
        chosen.into_iter().map(|round| round.into_iter().map(Assignment::from).collect()).collect()
    }

    /// One lap of the soak.
    pub fn lap(&self) -> Vec<Vec<Assignment>> {
        let pairs = pairing::pairs(Test::Soak, &self.settings, &self.ranks());
        let directions = Vec::from_iter(pairs.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]));
        let rounds = schedule::packed_rounds(&directions, self.places.len() as u32);
        rounds.into_iter().map(|round| round.into_iter().map(Assignment::from).collect()).collect()
    }
}

/// The rings of each round: of 2 ranks, of 4 and so on, and last one of all. A rank left over joins a ring.
pub fn rings(test: Test, ranks: u32, seed: u64) -> Vec<Vec<Vec<u32>>> {
    let (mut order, mut random) = (Vec::from_iter(0..ranks), ChaCha8Rng::seed_from_u64(seed));
    let sizes = (1..).map(|power| 1 << power).take_while(|&size| size < order.len().saturating_sub(1));
    let sizes = Vec::from_iter(sizes.chain(Some(order.len()).filter(|&all| all > 1)));
    let round = |size: usize| {
        if test == Test::RingsAtRandom {
            order.shuffle(&mut random);
        }
        let mut rings = Vec::from_iter(order.chunks(size).map(Vec::from));
        if let Some(left_over) = rings.pop_if(|ring| ring.len() == 1) {
            rings.last_mut().expect("there are two ranks or more").extend(left_over);
        }
        rings
    };
    sizes.into_iter().map(round).collect()
}
