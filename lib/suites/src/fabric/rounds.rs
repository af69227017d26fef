//! The passes of one test, and the rounds of each: every planned pair, the slow ones again, the endpoints
//! that stay slow against good partners, and if any stay slow, a few good pairs.

use std::collections::BTreeMap;

use cvs_judge::schedule::{self, Meeting};

use super::{Campaign, Settings, Test};

/// A retest takes about as long as the sweep, or this many rounds on a small cluster.
const LEAST_RETEST_ROUNDS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    Sweep,
    Retest(u8),
    GoodPartners,
    Control,
}

impl Pass {
    /// 0 for a pair's first value.
    pub fn attempt(self) -> u8 {
        if let Pass::Retest(attempt) = self { attempt } else { 0 }
    }
}

impl Settings {
    pub fn is_all_pairs(&self) -> bool {
        !self.quick && self.focus.is_empty()
    }

    pub fn passes(&self, test: Test) -> Vec<Pass> {
        let retests = (1..=test.retests() + 1).map(Pass::Retest);
        let partners =
            [Pass::GoodPartners].into_iter().chain(retests.clone()).filter(|_| !self.is_all_pairs());
        let further = retests.chain(partners).chain([Pass::Control]);
        [Pass::Sweep].into_iter().chain(further.filter(|_| self.retest)).collect()
    }
}

impl Campaign {
    /// By the ranks of the launch that has these `places`. Pairs of which it lacks an end are left out.
    pub fn rounds(&self, test: Test, pass: Pass, places: &[u32]) -> Vec<Vec<Meeting>> {
        let (series, rank_of) = (self.series(test), BTreeMap::from_iter(places.iter().zip(0..)));
        let directions = match pass {
            Pass::Sweep => series.missing(),
            Pass::Retest(attempt) => series.due_for_retest(attempt),
            Pass::GoodPartners => series.with_good_partners(),
            Pass::Control => series.controls(),
        };
        let directions = Vec::from_iter(
            directions.iter().filter_map(|(from, to)| Some((*rank_of.get(from)?, *rank_of.get(to)?))),
        );
        match pass {
            Pass::Sweep => schedule::packed_rounds(&directions, places.len() as u32),
            Pass::Control => {
                directions.into_iter().map(|(from, to)| vec![Meeting::one_way(from, to)]).collect()
            }
            _ => schedule::retest_rounds(&directions, LEAST_RETEST_ROUNDS.max(places.len())),
        }
    }
}
