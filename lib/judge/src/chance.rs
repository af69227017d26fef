//! Which nodes are in more failed jobs than chance explains.
//!
//! By chance, a node is in a failed job as often as in the sound jobs of that size, and at least as often as if nodes
//! were drawn blindly. So neither a node that Slurm favours nor one that large jobs must use stands out.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::job::SoundJobs;
use itertools::Itertools;

/// How often, at most, a cluster with no bad node should have a suspect.
const FALSE_ALARMS: f64 = 0.05;

#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    /// Several, where they were in the very same failures.
    pub nodes: Vec<String>,
    pub failures: usize,
    pub expected: f64,
    pub is_suspect: bool,
}

/// The suspects, then the others, each from the least likely. `failed` has the nodes of each failed job.
pub fn rank(failed: &[&[String]], sound: &SoundJobs) -> Vec<Share> {
    let of_sound = sound.0.values().flat_map(|own| own.nodes.keys());
    let cluster = BTreeSet::from_iter(failed.iter().copied().flatten().chain(of_sound)).len();
    let (mut left, mut shares) = (failed.to_vec(), Vec::new());
    loop {
        let mut all = by_chance(&left, sound, cluster);
        if !all.first().is_some_and(|first| first.is_suspect) {
            shares.extend(all);
            return shares;
        }
        // Its failures say nothing more of the nodes that ran beside it.
        left.retain(|nodes| !nodes.contains(&all[0].nodes[0]));
        shares.push(all.swap_remove(0));
    }
}

fn by_chance(failed: &[&[String]], sound: &SoundJobs, cluster: usize) -> Vec<Share> {
    let mut jobs_of = BTreeMap::<&String, Vec<usize>>::new();
    for (index, nodes) in failed.iter().enumerate() {
        nodes.iter().for_each(|node| jobs_of.entry(node).or_default().push(index));
    }
    let sizes = failed.iter().counts_by(|nodes| (nodes.len(), SoundJobs::size_class(nodes)));
    let of_node = |node: &String, failures: usize| {
        let chance = |&(size, class): &(usize, u32)| {
            let usual = sound.0.get(&class).map_or(0.0, |own| {
                // A count of few jobs may well be too low.
                let count = own.nodes.get(node).copied().unwrap_or(0) as f64;
                (count + count.sqrt()) / (own.jobs as f64 + 1.0)
            });
            usual.max(size as f64 / cluster as f64).min(1.0)
        };
        let expected: f64 = sizes.iter().sorted().map(|(size, &jobs)| chance(size) * jobs as f64).sum();
        // A job on all nodes tells none from another.
        let on_all = sizes.iter().filter(|(size, _)| size.0 == cluster).map(|own| own.1).sum::<usize>();
        (at_least(failures - on_all, failed.len() - on_all, expected - on_all as f64), expected)
    };
    let alike = jobs_of.into_iter().map(|(node, jobs)| (jobs, node.clone())).into_group_map();
    let shares = alike.into_iter().map(|(jobs, nodes)| {
        let each = nodes.iter().map(|node| (of_node(node, jobs.len()), node)).collect_vec();
        let ((chance, expected), _) =
            *each.iter().min_by(|a, b| a.0.0.total_cmp(&b.0.0)).expect("it has a node");
        let is_suspect = |chance: f64| chance * cluster as f64 <= FALSE_ALARMS;
        // One that is in many sound jobs too is thereby cleared.
        let nodes =
            each.iter().filter(|own| is_suspect(own.0.0) == is_suspect(chance)).map(|own| own.1.clone());
        (
            chance,
            Share { nodes: nodes.collect(), failures: jobs.len(), expected, is_suspect: is_suspect(chance) },
        )
    });
    let shares = shares.sorted_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.nodes.cmp(&b.1.nodes)));
    shares.map(|(_, share)| share).collect()
}

/// The chance of so many hits in `tries`. Tries that are alike scatter the most, so it is an upper bound for any.
fn at_least(hits: usize, tries: usize, expected: f64) -> f64 {
    if hits as f64 <= expected {
        return 1.0;
    }
    let (each, ln) = (expected / tries as f64, |count: usize| (count as f64).ln());
    let ways: f64 = (0..hits).map(|done| ln(tries - done) - ln(done + 1)).sum();
    let first = (ways + hits as f64 * each.ln() + (tries - hits) as f64 * (1.0 - each).ln()).exp();
    let later = (hits..tries).scan(first, |term, hits| {
        *term *= (tries - hits) as f64 / (hits + 1) as f64 * each / (1.0 - each);
        Some(*term)
    });
    first + later.sum::<f64>()
}

#[cfg(test)]
mod tests {
    use rand::rngs::ChaCha8Rng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The suspects of a week of 300 jobs on 32 nodes. Slurm favours the first nodes, and larger jobs fail more often.
    fn suspects(seed: u64, bad: Option<&str>) -> Vec<String> {
        let (mut random, mut failed, mut sound) =
            (ChaCha8Rng::seed_from_u64(seed), Vec::new(), SoundJobs::default());
        for _ in 0..300 {
            let size = 1 << random.random_range(0..5);
            let order = (0..32).sorted_by_cached_key(|node| node + random.random_range(0..48));
            let nodes = order.take(size).map(|node| format!("n{node}")).collect_vec();
            let is_hit =
                bad.is_some_and(|bad| nodes.iter().any(|node| node == bad)) && random.random_bool(0.8);
            if is_hit || random.random_bool(0.05 + size as f64 / 100.0) {
                failed.push(nodes)
            } else {
                sound.add(&nodes)
            }
        }
        let shares = rank(&failed.iter().map(Vec::as_slice).collect_vec(), &sound);
        shares.into_iter().filter(|share| share.is_suspect).flat_map(|share| share.nodes).collect()
    }

    #[test]
    fn a_node_that_kills_its_jobs_is_found_and_one_that_is_only_busy_is_not() {
        let alarms = (0..100).filter(|&seed| !suspects(seed, None).is_empty()).count();
        let found = (0..100).filter(|&seed| suspects(seed, Some("n9")) == ["n9"]).count();
        assert!(alarms <= 5 && found >= 90, "{alarms} false alarms, {found} found");
    }

    #[test]
    fn the_tail_is_the_binomials() {
        assert!((at_least(8, 10, 5.0) - 56.0 / 1024.0).abs() < 1e-12);
    }

    #[test]
    fn nodes_that_always_ran_together_are_named_together() {
        let jobs = (3..12).map(|other| ["n1".to_string(), "n2".into(), format!("n{other}")]).collect_vec();
        let first = rank(&jobs.iter().map(|own| &own[..]).collect_vec(), &SoundJobs::default()).remove(0);
        assert_eq!(
            (first.nodes, first.failures, first.is_suspect),
            (vec!["n1".into(), "n2".into()], 9, true)
        );
    }
}
