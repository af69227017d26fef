//! Seeded clusters with planted faults, measured by the real schedules and judged by the real rules.
//! `docs/figures.md` has the method and the figures.

mod cluster;
mod suites;

use cluster::Cluster;
use cvs_judge::Verdict;
use rayon::prelude::*;
use suites::Suite;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Planted {
    Nothing,
    SteadyFaults,
    Congestion,
    SlowAtTimes,
    /// Of the three kinds at once.
    Everything,
}

#[derive(Debug, Default)]
struct Score {
    faults: usize,
    named: usize,
    runs_that_passed: usize,
    healthy_nodes_blamed: usize,
    other_findings: usize,
}

fn score(suite: Suite, planted: Planted, seed: u64, most_nodes: usize) -> Score {
    let (mut cluster, has_rails) = (Cluster::healthy(seed, most_nodes), suite != Suite::RcclPairwise);
    cluster.hash = (suite == Suite::RoutedFabric).then_some(seed);
    cluster.rails = if has_rails && cluster.hash.is_none() { cluster.rails } else { 1 };
    let has_paths = suite == Suite::Fabric;
    let mut cluster = match planted {
        Planted::Nothing => cluster,
        Planted::SteadyFaults => cluster.with_faults(has_paths),
        Planted::Congestion => cluster.with_congestion(),
        Planted::SlowAtTimes => cluster.with_a_nic_slow_at_times(),
        Planted::Everything => cluster.with_faults(has_paths).with_congestion().with_a_nic_slow_at_times(),
    };
    let assessment = suite.run(&mut cluster);
    let (faults, findings) = (&cluster.faults, &assessment.findings);
    let is_named =
        |fault: &&cluster::Fault| findings.iter().any(|own| fault.part.is_named_by(own, has_rails));
    let others =
        findings.iter().filter(|own| !faults.iter().any(|fault| fault.part.is_named_by(own, has_rails)));
    let (blamed, others): (Vec<_>, Vec<_>) = others.partition(|finding| cluster.is_wronged_by(finding));
    for finding in &blamed {
        println!(
            "{suite:?}, seed {seed}, leaves of {}, {faults:?}: {}: {}",
            cluster.leaf,
            finding.place(),
            finding.summary
        );
    }
    if assessment.verdict() == Verdict::Pass && !faults.is_empty() {
        println!(
            "{suite:?}, seed {seed}, {} nodes in leaves of {}, {faults:?}: passed",
            cluster.nodes, cluster.leaf
        );
    }
    Score {
        faults: faults.len(),
        named: faults.iter().filter(is_named).count(),
        runs_that_passed: usize::from(assessment.verdict() == Verdict::Pass),
        healthy_nodes_blamed: blamed.len(),
        other_findings: others.len(),
    }
}

/// Holds a suite to the least share of each kind of fault that it must name.
fn simulate(suite: Suite, runs: u64, most_nodes: usize) {
    use Planted::*;
    #[rustfmt::skip]
    let least_named = match suite {
        Suite::Fabric => [0.99, 0.97, 0.85],
        Suite::QuickFabric => [0.99, 0.9, 0.6],
        Suite::RoutedFabric => [0.99, 0.97, 0.5],
        Suite::Perftest => [0.97, 0.97, 0.4],
        Suite::RcclPairwise => [0.97, 0.9, 0.35],
    };
    let kinds = [SteadyFaults, Congestion, SlowAtTimes].into_iter().zip(least_named);
    let mut misses = Vec::new();
    for (planted, least) in kinds.chain([(Everything, 0.0), (Nothing, 0.0)]) {
        let scores = (0..runs).into_par_iter().map(|seed| score(suite, planted, seed, most_nodes));
        let all = scores.reduce(Score::default, |a, b| Score {
            faults: a.faults + b.faults,
            named: a.named + b.named,
            runs_that_passed: a.runs_that_passed + b.runs_that_passed,
            healthy_nodes_blamed: a.healthy_nodes_blamed + b.healthy_nodes_blamed,
            other_findings: a.other_findings + b.other_findings,
        });
        println!("{suite:?}, {planted:?}, {runs} runs: {all:?}");
        let is_right = all.named as f64 >= least * all.faults as f64
            && all.healthy_nodes_blamed == 0
            && (if planted == Nothing { 0.99..=1.0 } else { 0.0..=0.05 })
                .contains(&(all.runs_that_passed as f64 / runs as f64));
        misses.extend((!is_right).then_some(planted));
    }
    assert_eq!(misses, [], "{suite:?}");
}

#[test]
fn small_fabrics() {
    simulate(Suite::Fabric, 40, 24);
    simulate(Suite::QuickFabric, 40, 64);
    simulate(Suite::RoutedFabric, 40, 32);
}

#[test]
fn small_clusters_in_perftest_and_rccl() {
    simulate(Suite::Perftest, 40, 32);
    simulate(Suite::RcclPairwise, 40, 32);
}

/// Each once blamed a healthy node whose partners were slow by their uplinks.
#[test]
fn the_hardest_seeds() {
    for (suite, seeds) in [(Suite::Perftest, [13, 277, 717, 866]), (Suite::RcclPairwise, [74, 292, 409, 680])]
    {
        for seed in seeds {
            assert_eq!(score(suite, Planted::Everything, seed, 128).healthy_nodes_blamed, 0);
        }
    }
}

mod a_thousand_runs_of_each_kind {
    use super::*;

    #[test]
    #[ignore = "takes minutes: cargo test --release -p cvs-suites simulation -- --ignored --nocapture"]
    fn in_perftest() {
        simulate(Suite::Perftest, 1000, 128);
    }

    #[test]
    #[ignore = "as above"]
    fn in_rccl() {
        simulate(Suite::RcclPairwise, 1000, 128);
    }

    #[test]
    #[ignore = "as above"]
    fn of_a_few_pairs() {
        simulate(Suite::QuickFabric, 1000, 1024);
    }

    #[test]
    #[ignore = "as above"]
    fn of_all_pairs() {
        simulate(Suite::Fabric, 1000, 128);
        simulate(Suite::RoutedFabric, 1000, 128);
    }
}
