//! Who meets whom, and when. Nobody is in two meetings of one round.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Two endpoints, `low < high`, and the directions to measure between them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meeting {
    pub low: u32,
    pub high: u32,
    pub upward: bool,
    pub downward: bool,
}

impl Meeting {
    pub fn both_ways(a: u32, b: u32) -> Meeting {
        Meeting { low: a.min(b), high: a.max(b), upward: true, downward: true }
    }

    pub fn one_way(from: u32, to: u32) -> Meeting {
        Meeting { upward: from < to, downward: to < from, ..Meeting::both_ways(from, to) }
    }

    pub fn partner_of(&self, endpoint: u32) -> Option<u32> {
        [(self.low, self.high), (self.high, self.low)]
            .iter()
            .find(|pair| pair.0 == endpoint)
            .map(|pair| pair.1)
    }

    /// Each (from, to) to measure, in an order on which both ends agree.
    pub fn directions(&self) -> impl Iterator<Item = (u32, u32)> {
        self.upward
            .then_some((self.low, self.high))
            .into_iter()
            .chain(self.downward.then_some((self.high, self.low)))
    }
}

/// n - 1 for an even count. An odd count takes n, because one endpoint rests in each round.
pub fn round_count(endpoints: u32) -> u32 {
    if endpoints < 2 { 0 } else { endpoints.next_multiple_of(2) - 1 }
}

/// An endpoint's meeting in one round of the all-pairs sweep, by the circle method; `None` is a rest.
pub fn sweep_meeting(endpoints: u32, round: u32, endpoint: u32) -> Option<Meeting> {
    let circle = round_count(endpoints);
    let partner = match endpoint {
        centre if centre == circle => round,
        facing_centre if facing_centre == round => circle,
        _ => (2 * round + circle - endpoint) % circle,
    };
    (partner < endpoints).then(|| Meeting::both_ways(endpoint, partner))
}

/// All the meetings of one round of that sweep.
pub fn sweep_round(endpoints: u32, round: u32) -> impl Iterator<Item = Meeting> {
    (0..endpoints).filter_map(move |own| sweep_meeting(endpoints, round, own).filter(|met| met.low == own))
}

fn meetings(directions: &[(u32, u32)]) -> BTreeMap<(u32, u32), Meeting> {
    let mut meetings = BTreeMap::new();
    for &(from, to) in directions {
        let unplanned = Meeting { upward: false, downward: false, ..Meeting::both_ways(from, to) };
        let meeting = meetings.entry((unplanned.low, unplanned.high)).or_insert(unplanned);
        *(if from < to { &mut meeting.upward } else { &mut meeting.downward }) = true;
    }
    meetings
}

/// Few rounds that measure each (from, to): under twice as many as one endpoint has partners.
pub fn packed_rounds(directions: &[(u32, u32)], endpoints: u32) -> Vec<Vec<Meeting>> {
    let mut meetings = Vec::from_iter(meetings(directions).into_values());
    // Meetings with the same sum share no endpoint, as in the circle method.
    meetings.sort_by_key(|meeting| (meeting.low + meeting.high) % endpoints);
    let mut busy = vec![vec![0u64; (endpoints as usize).div_ceil(32)]; endpoints as usize];
    let mut rounds: Vec<Vec<Meeting>> = Vec::new();
    for meeting in meetings {
        let [low, high] = [meeting.low, meeting.high].map(|end| end as usize);
        let mut either = busy[low].iter().zip(&busy[high]).map(|(a, b)| a | b).enumerate();
        let (word, bits) =
            either.find(|&(_, bits)| bits != u64::MAX).expect("there is room for twice the endpoints");
        [low, high].into_iter().for_each(|end| busy[end][word] |= 1 << bits.trailing_ones());
        let round = 64 * word + bits.trailing_ones() as usize;
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push(meeting);
    }
    rounds
}

/// At most six partners each, for endpoints in the order of their switches: the two beside it, which
/// share its leaf if any does, and four far off, which are reached through its uplink.
pub fn quick_pairs(order: &[u32]) -> impl Iterator<Item = (u32, u32)> {
    let count = order.len();
    let at_distance =
        move |distance: usize| (0..count).map(move |index| (order[index], order[(index + distance) % count]));
    [1, count / 3 + 1, count.saturating_sub(1) / 2].into_iter().flat_map(at_distance).filter(|(a, b)| a != b)
}

/// Rounds that measure each suspect (from, to) again. A pair has its round to itself, so that congestion
/// shows, unless that would take more than `most_rounds`: then a sample has, and as few as possible share the others.
/// Those that were `crowded` before are not in the sample, so that some pairs have all their retests alone.
pub fn retest_rounds(
    suspects: &[(u32, u32)],
    crowded: &[(u32, u32)],
    most_rounds: usize,
) -> Vec<Vec<Meeting>> {
    let (mut meetings, crowded) = (Vec::from_iter(meetings(suspects).into_values()), meetings(crowded));
    let may_be_alone = |meeting: &Meeting| !crowded.contains_key(&(meeting.low, meeting.high));
    let (stride, mut places) =
        (meetings.iter().filter(|own| may_be_alone(own)).count().div_ceil(most_rounds), 0..);
    let is_alone =
        |own: &mut Meeting| may_be_alone(own) && places.next().is_some_and(|place| place % stride == 0);
    let alone = Vec::from_iter(meetings.extract_if(.., is_alone));
    let width = meetings.len().div_ceil(most_rounds);
    let mut rounds: Vec<(Vec<Meeting>, BTreeSet<u32>)> = Vec::new();
    let mut first_open = 0;
    for meeting in meetings {
        let fits = |(round, busy): &(Vec<Meeting>, BTreeSet<u32>)| {
            round.len() < width && !busy.contains(&meeting.low) && !busy.contains(&meeting.high)
        };
        let index =
            first_open + rounds[first_open..].iter().position(fits).unwrap_or(rounds.len() - first_open);
        if index == rounds.len() {
            rounds.push(Default::default());
        }
        rounds[index].0.push(meeting);
        rounds[index].1.extend([meeting.low, meeting.high]);
        first_open += rounds[first_open..].iter().take_while(|(round, _)| round.len() == width).count();
    }
    alone.into_iter().map(|meeting| vec![meeting]).chain(rounds.into_iter().map(|(round, _)| round)).collect()
}

/// Groups of `all`, of which none has both ends of a `dead` pair, and which together have every other pair.
pub fn apart<T: Ord + Clone>(all: &[T], dead: &[[T; 2]]) -> Vec<Vec<T>> {
    let is_dead = |a: &T, b: &T| dead.iter().any(|[from, to]| (from, to) == (a, b) || (from, to) == (b, a));
    let ends = Vec::from_iter(all.iter().filter(|&own| {
        dead.iter().any(|pair| pair.contains(own) && pair.iter().all(|end| all.contains(end)))
    }));
    // An end with itself stands for its pairs with those that have no dead one.
    let owed = ends.iter().enumerate().flat_map(|(place, &a)| ends[place..].iter().map(move |&b| [a, b]));
    let (mut owed, mut groups) = (Vec::from_iter(owed.filter(|[a, b]| !is_dead(a, b))), Vec::new());
    while groups.is_empty() || !owed.is_empty() {
        let mut chosen = BTreeSet::from_iter(owed.first().into_iter().flatten().copied());
        let next = |chosen: &BTreeSet<&T>| {
            let fitting =
                ends.iter().filter(|&new| !chosen.iter().any(|old| old == new || is_dead(new, old)));
            let gain = |new: &&&T| {
                owed.iter()
                    .filter(|pair| {
                        pair.contains(new) && pair.iter().all(|end| end == *new || chosen.contains(end))
                    })
                    .count()
            };
            fitting.max_by_key(gain).copied()
        };
        while let Some(end) = next(&chosen) {
            chosen.insert(end);
        }
        owed.retain(|pair| !pair.iter().all(|end| chosen.contains(end)));
        groups.push(all.iter().filter(|own| !ends.contains(own) || chosen.contains(own)).cloned().collect());
    }
    groups
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn groups_keep_the_ends_of_dead_paths_apart_and_bring_all_other_pairs_together() {
        let (all, many) =
            (Vec::from_iter(0..16), Vec::from_iter((0..8).map(|pair| [2 * pair, 2 * pair + 1])));
        for (dead, count) in [
            (&[][..], 1),
            (&[[3, 99]], 1),
            (&[[5, 2]], 2),
            (&[[1, 2], [1, 7]], 2),
            (&[[0, 1], [6, 4]], 4),
            (&many, 10),
        ] {
            let groups = apart(&all, dead);
            for (a, b) in (0..16).flat_map(|a| (0..a).map(move |b| (a, b))) {
                let meet = groups.iter().any(|group| group.contains(&a) && group.contains(&b));
                assert_eq!(meet, !dead.contains(&[a, b]) && !dead.contains(&[b, a]), "{a} {b} of {dead:?}");
            }
            assert!(groups.len() <= count, "{groups:?}");
        }
    }

    #[test]
    fn every_pair_meets_once_and_both_ends_agree() {
        for endpoints in (0..=33).chain([255, 256]) {
            let mut met = BTreeSet::new();
            for round in 0..round_count(endpoints) {
                let meetings: Vec<_> =
                    (0..endpoints).map(|own| sweep_meeting(endpoints, round, own)).collect();
                assert_eq!(meetings.iter().filter(|meeting| meeting.is_none()).count() as u32, endpoints % 2);
                for (own, meeting) in (0..).zip(&meetings) {
                    let Some(partner) = meeting.and_then(|meeting| meeting.partner_of(own)) else { continue };
                    assert_eq!(meetings[partner as usize], *meeting);
                    assert!(own != partner && met.insert((own, partner)));
                }
            }
            assert_eq!(met.len() as u32, endpoints * endpoints.saturating_sub(1));
        }
        assert_eq!([2, 4, 5, 1024].map(round_count), [1, 3, 5, 1023]);
    }

    #[test]
    fn a_quick_run_takes_no_more_rounds_on_a_larger_cluster() {
        for count in (2..40).chain([128, 1000, 1024, 4096]) {
            let pairs = Vec::from_iter(quick_pairs(&Vec::from_iter(0..count)));
            assert_eq!(BTreeSet::from_iter(pairs.iter().map(|pair| pair.0)).len() as u32, count);
            assert!(packed_rounds(&pairs, count).len() <= 11, "{count}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn packed_rounds_cover_just_the_directions(pairs in prop::collection::btree_set((0u32..70, 0u32..70), 0..900)) {
            let directions: Vec<_> = pairs.into_iter().filter(|(from, to)| from != to).collect();
            let rounds = packed_rounds(&directions, 70);
            let mut covered: Vec<_> = rounds.iter().flatten().flat_map(Meeting::directions).collect();
            covered.sort();
            prop_assert_eq!(&covered, &directions);
            for round in &rounds {
                let busy = BTreeSet::from_iter(round.iter().flat_map(|meeting| [meeting.low, meeting.high]));
                prop_assert_eq!(busy.len(), 2 * round.len());
            }
        }

        #[test]
        fn retests_cover_just_the_suspects_in_disjoint_rounds(
            pairs in prop::collection::btree_set((0u32..12, 0u32..12), 0..60),
            most_rounds in 1usize..80,
        ) {
            let suspects: Vec<_> = pairs.into_iter().filter(|(from, to)| from != to).collect();
            let rounds = retest_rounds(&suspects, &[], most_rounds);
            let mut covered: Vec<_> = rounds.iter().flatten().flat_map(Meeting::directions).collect();
            covered.sort();
            prop_assert_eq!(&covered, &suspects);
            for round in &rounds {
                let busy = BTreeSet::from_iter(round.iter().flat_map(|meeting| [meeting.low, meeting.high]));
                prop_assert_eq!(busy.len(), 2 * round.len());
                prop_assert!(round.len() == 1 || suspects.len() > most_rounds);
            }
        }
    }
}
