//! From bad pairs to the fewest parts that explain them. Every bad pair ends up with exactly one cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The share of its pairs that must be bad before a switch, or the whole cluster, takes the blame.
const NEARLY_ALL: f64 = 0.9;

/// A judged direction between two different nodes.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub from: usize,
    pub to: usize,
    pub bad: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    Both,
    Sending,
    Receiving,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    Cluster,
    Node {
        node: usize,
        way: Way,
        bad_peers: usize,
        peers: usize,
    },
    /// More than one name where the data cannot tell their uplinks apart.
    Switch {
        names: Vec<String>,
        nodes: Vec<usize>,
    },
    Ambiguous {
        nodes: Vec<usize>,
    },
    Path {
        from: usize,
        to: usize,
    },
}

pub struct Diagnosis {
    pub cause: Cause,
    /// Indexes of the bad observations that it explains.
    pub explains: Vec<usize>,
}

/// `switches[node]` names the switches above a node, where they are known. `are_outdone` says that the good pairs are
/// so much better than the bad ones that no fault of the whole cluster explains those, however many they are.
pub fn diagnose(switches: &[&[String]], observations: &[Observation], are_outdone: bool) -> Vec<Diagnosis> {
    let mut case = Case::new(switches.len(), observations);
    if case.open_faults().next().is_some() {
        if !are_outdone {
            case.blame_everyone();
        }
        case.blame_nodes_that_are_bad_with_all();
        case.blame_switches(switches);
        case.blame_nodes_that_are_bad_with_most();
        case.blame_paths();
    }
    case.diagnoses
}

struct Case<'a> {
    observations: &'a [Observation],
    /// The observations in which each node takes part.
    of_node: Vec<Vec<usize>>,
    /// Observations that a cause already covers, and which so say nothing of anyone else.
    closed: Vec<bool>,
    diagnoses: Vec<Diagnosis>,
}

impl<'a> Case<'a> {
    fn new(nodes: usize, observations: &'a [Observation]) -> Case<'a> {
        let mut of_node = vec![Vec::new(); nodes];
        for (index, seen) in observations.iter().enumerate() {
            of_node[seen.from].push(index);
            of_node[seen.to].push(index);
        }
        Case { observations, of_node, closed: vec![false; observations.len()], diagnoses: Vec::new() }
    }

    fn open(&self) -> impl Iterator<Item = usize> {
        (0..self.observations.len()).filter(|&index| !self.closed[index])
    }

    fn open_faults(&self) -> impl Iterator<Item = usize> {
        self.open().filter(|&index| self.observations[index].bad)
    }

    fn close(&mut self, cause: Cause, covered: Vec<usize>) {
        let newly_closed =
            covered.into_iter().filter(|&index| !std::mem::replace(&mut self.closed[index], true));
        let explains = newly_closed.filter(|&index| self.observations[index].bad).collect();
        self.diagnoses.push(Diagnosis { cause, explains });
    }

    fn each_of(&self, node: usize, way: Way) -> impl Iterator<Item = usize> {
        let goes_that_way = move |&index: &usize| {
            way == Way::Both || (self.observations[index].from == node) == (way == Way::Sending)
        };
        self.of_node[node].iter().copied().filter(goes_that_way)
    }

    fn involving(&self, node: usize, way: Way) -> Vec<usize> {
        self.each_of(node, way).collect()
    }

    /// The other ends of those of a node's `indexes` that are `wanted`.
    fn peers(&self, node: usize, indexes: &[usize], wanted: impl Fn(usize) -> bool) -> BTreeSet<usize> {
        let other_end = |index: usize| self.observations[index].from + self.observations[index].to - node;
        indexes.iter().copied().filter(|&index| wanted(index)).map(other_end).collect()
    }

    fn open_bad_peers(&self, node: usize, way: Way) -> usize {
        let is_open_fault = |index: usize| !self.closed[index] && self.observations[index].bad;
        self.peers(node, &self.involving(node, way), is_open_fault).len()
    }

    fn blame_node(&mut self, node: usize, way: Way) {
        let own = self.involving(node, way);
        let bad_peers = self.peers(node, &own, |index| self.observations[index].bad).len();
        let peers = self.peers(node, &own, |_| true).len();
        self.close(Cause::Node { node, way, bad_peers, peers }, own);
    }

    fn blame_everyone(&mut self) {
        if (self.open_faults().count() as f64) < NEARLY_ALL * self.observations.len() as f64 {
            return;
        }
        let nodes: Vec<usize> =
            (0..self.of_node.len()).filter(|&node| !self.of_node[node].is_empty()).collect();
        // Where some pairs were never measured, a node that is part of every fault may still explain them all.
        let in_every_fault =
            |&node: &usize| self.open_faults().all(|index| self.of_node[node].binary_search(&index).is_ok());
        match nodes.len() {
            2 => self.close(Cause::Ambiguous { nodes }, self.open().collect()),
            _ if nodes.iter().any(in_every_fault) => {}
            _ => self.close(Cause::Cluster, self.open().collect()),
        }
    }

    fn blame_nodes_that_are_bad_with_all(&mut self) {
        let ways = |node| [Way::Both, Way::Sending, Way::Receiving].map(|way| (node, way));
        let mut candidates: Vec<_> = (0..self.of_node.len()).flat_map(ways).collect();
        candidates.retain(|&(node, way)| self.each_of(node, way).all(|index| self.observations[index].bad));
        candidates.sort_by_cached_key(|&(node, way)| Reverse(self.involving(node, way).len()));
        for (node, way) in candidates {
            // One bad partner could as well be the partner's fault.
            if self.open_bad_peers(node, way) >= 2 {
                self.blame_node(node, way);
            }
        }
    }

    fn blame_switches(&mut self, switches: &[&[String]]) {
        while self.open_faults().next().is_some() {
            let mut crossing: BTreeMap<&String, Vec<usize>> = BTreeMap::new();
            for index in self.open() {
                let (from, to) =
                    (switches[self.observations[index].from], switches[self.observations[index].to]);
                let shared = from.iter().zip(to).take_while(|(a, b)| a == b).count();
                for name in from[shared..].iter().chain(&to[shared..]) {
                    crossing.entry(name).or_default().push(index);
                }
            }
            crossing.retain(|name, indexes| {
                let bad: Vec<_> =
                    indexes.iter().map(|&index| self.observations[index]).filter(|seen| seen.bad).collect();
                let ends = BTreeSet::from_iter(bad.iter().flat_map(|seen| [seen.from, seen.to]));
                let below = ends.iter().filter(|&&node| switches[node].contains(name)).count();
                bad.len() as f64 >= NEARLY_ALL * indexes.len() as f64 && below >= 2 && ends.len() - below >= 2
            });
            let Some(covered) = crossing.values().max_by_key(|indexes| indexes.len()) else { return };
            let names: Vec<String> =
                crossing.iter().filter(|entry| entry.1 == covered).map(|entry| (*entry.0).clone()).collect();
            let nodes =
                (0..switches.len()).filter(|&node| names.iter().any(|name| switches[node].contains(name)));
            self.close(Cause::Switch { nodes: nodes.collect(), names }, covered.clone());
        }
    }

    fn blame_nodes_that_are_bad_with_most(&mut self) {
        let is_bad_with_most = |case: &Case, node: usize| {
            let bad = case.open_bad_peers(node, Way::Both);
            bad >= 3 && 2 * bad > case.peers(node, &case.of_node[node], |index| !case.closed[index]).len()
        };
        let ends =
            self.open_faults().flat_map(|index| [self.observations[index].from, self.observations[index].to]);
        let mut suspects = BTreeSet::from_iter(ends);
        suspects.retain(|&node| is_bad_with_most(self, node));
        // Suspects that work well with each other look like nodes behind a switch that we were not told of.
        let (grouped, lone): (Vec<usize>, Vec<usize>) = suspects.iter().partition(|&&node| {
            let bad = self.peers(node, &self.of_node[node], |index| self.observations[index].bad);
            self.peers(node, &self.of_node[node], |_| true)
                .difference(&bad)
                .any(|peer| suspects.contains(peer))
        });
        for node in lone {
            if is_bad_with_most(self, node) {
                self.blame_node(node, Way::Both);
            }
        }
        if !grouped.is_empty() {
            let covered = grouped.iter().flat_map(|&node| self.involving(node, Way::Both)).collect();
            self.close(Cause::Ambiguous { nodes: grouped }, covered);
        }
    }

    fn blame_paths(&mut self) {
        for index in self.open_faults().collect::<Vec<_>>() {
            let Observation { from, to, .. } = self.observations[index];
            self.close(Cause::Path { from, to }, vec![index]);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn observe(nodes: usize, bad: impl Fn(usize, usize) -> bool) -> Vec<Observation> {
        let pairs =
            (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to))).filter(|(from, to)| from != to);
        pairs.map(|(from, to)| Observation { from, to, bad: bad(from, to) }).collect()
    }

    /// Diagnoses nodes on leaves of `leaf` nodes each.
    fn diagnoses(nodes: usize, leaf: usize, observations: &[Observation]) -> Vec<Diagnosis> {
        let switches: Vec<_> =
            (0..nodes).map(|node| ["spine".to_string(), format!("leaf{}", node / leaf)]).collect();
        diagnose(&switches.iter().map(|names| &names[..]).collect::<Vec<_>>(), observations, false)
    }

    fn causes(nodes: usize, leaf: usize, bad: impl Fn(usize, usize) -> bool) -> Vec<Cause> {
        diagnoses(nodes, leaf, &observe(nodes, bad)).into_iter().map(|diagnosis| diagnosis.cause).collect()
    }

    fn node(node: usize, way: Way, peers: usize) -> Cause {
        Cause::Node { node, way, bad_peers: peers, peers }
    }

    #[test]
    fn a_healthy_cluster_has_no_cause() {
        assert_eq!(causes(8, 2, |_, _| false), []);
    }

    #[test]
    fn a_slow_node_and_an_unrelated_path_are_two_causes() {
        let found = causes(8, 2, |from, to| from == 0 || to == 0 || (from, to) == (3, 6));
        assert_eq!(found, [node(0, Way::Both, 7), Cause::Path { from: 3, to: 6 }]);
    }

    #[test]
    fn a_node_that_only_sends_slowly_is_named() {
        assert_eq!(causes(3, 3, |from, _| from == 1), [node(1, Way::Sending, 2)]);
    }

    #[test]
    fn two_slow_nodes_of_one_leaf_are_not_their_switch() {
        assert_eq!(
            causes(8, 2, |from, to| from < 2 || to < 2),
            [node(0, Way::Both, 7), node(1, Way::Both, 7)]
        );
    }

    #[test]
    fn a_slow_uplink_blames_no_node() {
        let crosses = |from: usize, to: usize| (from < 2) != (to < 2);
        assert_eq!(causes(8, 2, crosses), [Cause::Switch { names: vec!["leaf0".into()], nodes: vec![0, 1] }]);
        assert_eq!(causes(8, 8, crosses), [Cause::Ambiguous { nodes: vec![0, 1] }]);
    }

    #[test]
    fn two_nodes_cannot_be_told_apart_and_three_bad_ones_are_the_cluster() {
        assert_eq!(causes(2, 2, |_, _| true), [Cause::Ambiguous { nodes: vec![0, 1] }]);
        assert_eq!(causes(3, 3, |_, _| true), [Cause::Cluster]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn up_to_half_the_nodes_are_named_exactly(
            nodes in 4usize..20, leaf in 1usize..6, picks in prop::collection::btree_set(0usize..20, 0..10)
        ) {
            let slow: Vec<usize> = picks.into_iter().filter(|&pick| pick < nodes).take(nodes / 2).collect();
            let expected: Vec<_> = slow.iter().map(|&slow| node(slow, Way::Both, nodes - 1)).collect();
            prop_assert_eq!(causes(nodes, leaf, |from, to| slow.contains(&from) || slow.contains(&to)), expected);
        }

        #[test]
        fn every_bad_pair_has_exactly_one_cause(
            nodes in 2usize..9, leaf in 1usize..5, bad in prop::collection::vec(any::<bool>(), 81)
        ) {
            let observations = observe(nodes, |from, to| bad[9 * from + to]);
            let found = diagnoses(nodes, leaf, &observations);
            let mut explained: Vec<usize> = found.iter().flat_map(|diagnosis| diagnosis.explains.clone()).collect();
            explained.sort();
            prop_assert_eq!(explained, (0..observations.len()).filter(|&index| observations[index].bad).collect::<Vec<_>>());
        }
    }
}
