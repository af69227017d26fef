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
    fn both_ways(a: u32, b: u32) -> Meeting {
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

/// Rounds that measure each suspect (from, to) again. A pair has its round to itself, so that congestion
/// shows, unless that would take more than `most_rounds`: then as few as possible share one.
pub fn retest_rounds(suspects: &[(u32, u32)], most_rounds: usize) -> Vec<Vec<Meeting>> {
    let mut meetings = BTreeMap::new();
    for &(from, to) in suspects {
        let unplanned = Meeting { upward: false, downward: false, ..Meeting::both_ways(from, to) };
        let meeting = meetings.entry((unplanned.low, unplanned.high)).or_insert(unplanned);
        *(if from < to { &mut meeting.upward } else { &mut meeting.downward }) = true;
    }
    let width = meetings.len().div_ceil(most_rounds);
    let mut rounds: Vec<(Vec<Meeting>, BTreeSet<u32>)> = Vec::new();
    let mut first_open = 0;
    for meeting in meetings.into_values() {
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
    rounds.into_iter().map(|(round, _)| round).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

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

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn retests_cover_just_the_suspects_in_disjoint_rounds(
            pairs in prop::collection::btree_set((0u32..12, 0u32..12), 0..60),
            most_rounds in 1usize..80,
        ) {
            let suspects: Vec<_> = pairs.into_iter().filter(|(from, to)| from != to).collect();
            let rounds = retest_rounds(&suspects, most_rounds);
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
