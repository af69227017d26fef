//! Finds the nodes that MPI cannot reach, though Slurm can. All ranks of a stuck job look guilty, so this
//! goes by experiment: ranks greet each other without waiting, and say whom they have heard.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use cvs_model::ending::{Awaited, Ending};
use cvs_model::hostlist;
use cvs_model::plan::{Absence, AbsenceKind};
use cvs_model::terminal::say;
use cvs_node::child::{Child, CommandLine};
use itertools::Itertools;

use crate::roll_call::GRACE_WITH_A_DEAD_NODE;

const MARK: &str = "@cvs-heard ";
/// Up to this many, everyone greets everyone.
const SMALL: usize = 64;
/// Each that fails costs a time-out.
const MOST_LAUNCHES: usize = 40;
const TRIES_FOR_TWO_GREETINGS: usize = 3;

/// The ranks that `rank` greets, and that greet it.
pub fn peers(rank: u32, ranks: u32) -> BTreeSet<u32> {
    let steps = (1..ranks).filter(|step| ranks as usize <= SMALL || step.is_power_of_two());
    steps.flat_map(|step| [(rank + step) % ranks, (rank + ranks - step) % ranks]).collect()
}

/// Runs ranks that greet. They have `to_start` for the first greeting, and `between` for each further one.
/// `None` if we must stop.
pub fn listen(command: &CommandLine, to_start: Duration, between: Duration) -> Option<Heard> {
    let (mut heard, mut child) = (Heard::default(), Child::start(command).with_grace(GRACE_WITH_A_DEAD_NODE));
    let ending = child.expect(Awaited::Progress, to_start).follow(|child, line| {
        if line.is_some_and(|line| heard.take(line)) {
            child.expect(Awaited::Progress, between);
        }
    });
    matches!(ending, Ending::Exited(_) | Ending::Hung { .. }).then_some(heard)
}

pub fn tell(rank: u32, node: &str, peer: u32) {
    say(&format!("{MARK}{rank} {node} {peer}"));
}

/// Who heard whom in one launch.
#[derive(Default)]
pub struct Heard {
    node_of: BTreeMap<u32, String>,
    pairs: BTreeSet<(u32, u32)>,
}

impl Heard {
    /// Whether the line was news.
    pub fn take(&mut self, line: &str) -> bool {
        let words = line.split_once(MARK).and_then(|(_, rest)| rest.split_whitespace().collect_tuple());
        let Some((rank, node, peer)) = words else { return false };
        let (Ok(rank), Ok(peer)) = (rank.parse(), peer.parse()) else { return false };
        self.node_of.insert(rank, node.into());
        self.pairs.insert((rank, peer))
    }

    /// The groups of two or more nodes that are joined by greetings that passed both ways, the largest first.
    pub fn groups(&self) -> Vec<BTreeSet<String>> {
        connected(self.links().into_iter())
    }

    fn ends_of_lost_greetings(&self, ranks: u32) -> BTreeSet<&String> {
        let sent = (0..ranks).flat_map(|rank| peers(rank, ranks).into_iter().map(move |peer| (rank, peer)));
        let lost = sent.filter(|pair| !self.pairs.contains(pair));
        lost.flat_map(<[u32; 2]>::from).filter_map(|rank| self.node_of.get(&rank)).collect()
    }

    /// The pairs of nodes whose greetings passed both ways, each in the order of its names.
    fn links(&self) -> BTreeSet<[&String; 2]> {
        let mutual = self.pairs.iter().filter(|&&(a, b)| self.pairs.contains(&(b, a)));
        mutual.map(|(a, b)| [&self.node_of[a], &self.node_of[b]]).filter(|[a, b]| a < b).collect()
    }
}

/// The groups of nodes that `links` join, the largest first.
fn connected<'a>(links: impl Iterator<Item = [&'a String; 2]>) -> Vec<BTreeSet<String>> {
    let mut groups: Vec<BTreeSet<String>> = Vec::new();
    for ends in links {
        let mut touched =
            Vec::from_iter(groups.extract_if(.., |group| ends.iter().any(|&end| group.contains(end))));
        let mut joined = touched.pop().unwrap_or_default();
        joined.extend(touched.into_iter().flatten().chain(ends.map(String::clone)));
        groups.push(joined);
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    groups
}

/// Finds the pairs that twice fail to greet, though other nodes join them. `stuck` nodes were waiting for one peer.
pub fn find_dead_paths(
    nodes: &[String],
    stuck: &BTreeSet<&String>,
    mut greet: impl FnMut(&[String]) -> Option<Heard>,
) -> Vec<Absence> {
    let mut nodes = nodes.to_vec();
    // Too many to all meet. A path that stopped one of MPI's collectives is likely to be among those of `peers`.
    if nodes.len() > SMALL {
        let heard = greet(&nodes).unwrap_or_default();
        let unheard = heard.ends_of_lost_greetings(nodes.len() as u32);
        nodes.sort_by_key(|node| (!unheard.contains(node), !stuck.contains(node)));
        nodes.truncate(SMALL);
    }
    let nodes = &nodes;
    let mut dead = BTreeSet::from_iter(nodes.iter().sorted().array_combinations());
    let joins_all = |heard: &Heard| heard.groups().first().is_some_and(|group| group.len() == nodes.len());
    // A launch may break by chance, and then says nothing of any path.
    let mut greetings = (0..TRIES_FOR_TWO_GREETINGS).map_while(|_| greet(nodes)).filter(joins_all);
    for _ in 0..2 {
        let Some(heard) = greetings.next() else { return Vec::new() };
        let links = heard.links();
        dead.retain(|pair| !links.contains(pair));
        if dead.is_empty() {
            break;
        }
    }
    let absence = |[a, b]: [&String; 2]| {
        let reason = format!("no MPI message passes between {a} and {b}, though each reaches other nodes");
        Absence { nodes: vec![a.clone(), b.clone()], kind: AbsenceKind::NoPath, reason }
    };
    dead.into_iter().map(absence).collect()
}

/// `greet` launches one rank on each of some nodes, and gives their groups, or `None` once we must stop.
/// A node is named only after it has failed beside two nodes that do reach each other.
pub fn find_cut_off(
    nodes: &[String],
    mut greet: impl FnMut(&[String]) -> Option<Vec<BTreeSet<String>>>,
) -> Vec<Absence> {
    let mut launches = 0..MOST_LAUNCHES;
    let mut greet = |nodes: &[String]| launches.next().and_then(|_| greet(nodes));
    // One node that hangs in MPI's start-up leaves no clue at all, so then the set is split.
    let mut candidates = VecDeque::from([nodes.to_vec()]);
    let good = loop {
        let Some((groups, set)) = candidates.pop_front().and_then(|set| Some((greet(&set)?, set))) else {
            return Vec::new();
        };
        match (groups.into_iter().next(), &set[..]) {
            (Some(largest), _) => break largest,
            (None, [a, b, c]) => {
                candidates.extend([[a, b], [b, c], [a, c]].map(|pair| pair.map(String::clone).into()))
            }
            (None, _) if set.len() > 3 => {
                candidates.extend([set[..set.len() / 2].into(), set[set.len() / 2..].into()])
            }
            (None, _) => {}
        }
    };
    let anchors = Vec::from_iter(good.iter().take(2).cloned());
    let suspects = Vec::from_iter(nodes.iter().filter(|node| !good.contains(*node)).cloned());
    let (mut chunks, mut absences) = (VecDeque::from_iter(suspects.chunks(SMALL - 2)), Vec::new());
    let mut name = |nodes: Vec<String>, what: &str| {
        let reason = format!("{what} {}, which reach each other", hostlist::fold(&anchors));
        absences.push(Absence { nodes, kind: AbsenceKind::CutOff, reason });
    };
    while let Some(chunk) = chunks.pop_front() {
        let Some(groups) = greet(&[&anchors, chunk].concat()) else { break };
        let has_anchors = |group: &BTreeSet<String>| anchors.iter().all(|anchor| group.contains(anchor));
        if groups.iter().any(has_anchors) {
            let is_grouped = |node: &&String| groups.iter().any(|group| group.contains(*node));
            for node in chunk.iter().filter(|node| !is_grouped(node)) {
                name(vec![node.clone()], "it runs tasks, but no MPI message passes between it and");
            }
            for group in groups.iter().filter(|group| !has_anchors(group)) {
                name(group.iter().cloned().collect(), "they reach each other, but not");
            }
        } else if chunk.len() > 1 {
            chunks.extend(<[_; 2]>::from(chunk.split_at(chunk.len() / 2)));
        } else if greet(&anchors).is_some_and(|groups| !groups.is_empty()) {
            name(chunk.into(), "MPI does not start when it joins");
        }
    }
    absences
}

#[cfg(test)]
mod tests {
    use super::*;

    fn greetings(set: &[String], reach: impl Fn(u32, u32) -> bool) -> Heard {
        let (number, mut heard) = (|rank: u32| set[rank as usize].parse().unwrap(), Heard::default());
        for rank in 0..set.len() as u32 {
            for peer in
                peers(rank, set.len() as u32).into_iter().filter(|&peer| reach(number(peer), number(rank)))
            {
                heard.take(&format!("{MARK}{rank} {} {peer}", set[rank as usize]));
            }
        }
        heard
    }

    /// The names for a cluster in which `reach` says which pairs work, and `wedged` keeps MPI from starting.
    fn named(count: u32, wedged: Option<u32>, reach: impl Fn(u32, u32) -> bool) -> (Vec<String>, usize) {
        let (nodes, mut launches) = (Vec::from_iter((0..count).map(|number| number.to_string())), 0);
        let absences = find_cut_off(&nodes, |set| {
            launches += 1;
            let starts = wedged.is_none_or(|node| !set.contains(&node.to_string()));
            Some(greetings(set, |from, to| starts && reach(from, to)).groups())
        });
        (absences.iter().map(|absence| absence.nodes.join(",")).collect(), launches)
    }

    #[test]
    fn a_cut_node_is_named_in_two_launches_wherever_it_is() {
        for (count, cut) in [(3, 0), (3, 2), (6, 0), (6, 3), (1024, 0), (1024, 777)] {
            assert_eq!(named(count, None, |from, to| from != cut && to != cut), (vec![cut.to_string()], 2));
        }
        assert_eq!(named(6, None, |from, _| from != 4).0, ["4"], "it only receives");
        assert_eq!(named(8, None, |from, to| from % 2 == 1 && to % 2 == 1).0, ["0", "2", "4", "6"]);
    }

    #[test]
    fn a_node_that_keeps_mpi_from_starting_is_found_by_splitting() {
        for (count, wedged) in [(3, 0), (3, 1), (6, 0), (6, 5), (100, 42)] {
            assert_eq!(named(count, Some(wedged), |_, _| true).0, [wedged.to_string()]);
        }
    }

    #[test]
    fn a_dead_path_is_named_by_its_ends_if_it_stays_dead() {
        let ends = |dead_in_each_launch: &[&[(u32, u32)]]| {
            let (nodes, mut launches) =
                (Vec::from_iter((0..6).map(|number| number.to_string())), dead_in_each_launch.iter());
            let absences = find_dead_paths(&nodes, &BTreeSet::new(), |set| {
                launches.next().map(|dead| greetings(set, |from, to| !dead.contains(&(from, to))))
            });
            Vec::from_iter(absences.iter().map(|absence| absence.nodes.join(",")))
        };
        let (one, three) = (&[(4, 1)][..], &[(0, 1), (2, 1), (4, 5)][..]);
        let all_of_a_node = &[(0, 1), (0, 2), (0, 3), (0, 4), (0, 5)][..];
        assert_eq!(ends(&[one; 2]), ["1,4"]);
        assert_eq!(ends(&[three; 2]), ["0,1", "1,2", "4,5"]);
        assert_eq!(ends(&[one, &[(2, 3)]]), [""; 0]);
        assert_eq!(ends(&[all_of_a_node; 3]), [""; 0], "it is cut off");
        assert_eq!(ends(&[one, all_of_a_node, one]), ["1,4"], "it crashed once");
    }

    #[test]
    fn in_a_large_job_a_dead_path_is_found_by_a_lost_greeting_or_by_who_was_stuck() {
        let nodes = Vec::from_iter((0..1024).map(|number| number.to_string()));
        for (dead, stuck) in [((700, 828), vec![]), ((700, 803), vec![&nodes[700], &nodes[803]])] {
            let greet = |set: &[String]| Some(greetings(set, |from, to| (from, to) != dead));
            let found = find_dead_paths(&nodes, &stuck.into_iter().collect(), greet);
            let ends = Vec::from_iter(found.iter().map(|absence| absence.nodes.join(",")));
            assert_eq!(ends, [format!("{},{}", dead.0, dead.1)]);
        }
    }

    #[test]
    fn what_cannot_be_told_names_no_one_node() {
        assert_eq!(named(6, None, |_, _| true), (vec![], 1));
        assert_eq!(named(2, None, |_, _| false).0, [""; 0]);
        assert_eq!(named(6, None, |_, _| false).0, [""; 0]);
        assert_eq!(named(6, None, |from, to| (from, to) != (1, 2)).0, [""; 0]);
        assert_eq!(named(6, None, |from, to| (from < 2) == (to < 2)).0, ["0,1"]);
    }
}
