use cvs_judge::{Assessment, Kind};
use cvs_model::collective::{Attempt, Measurement, Transcript};
use cvs_model::ending::{Awaited, Ending};
use cvs_model::hostlist;

use super::*;
use crate::rccl::config::Options;
use crate::rccl::plan::{Case, Layout, Settings, not_made};

pub const HANG: Ending = Ending::Hung { seconds: 9, awaited: Awaited::Progress };

type Findings = Vec<(Kind, String)>;

/// The findings and the number of rounds, where `speed` gives a group's bus bandwidth, or `None` for a hang.
fn search(
    count: usize,
    leaf: usize,
    floor: f64,
    speed: impl FnMut(&[usize]) -> Option<f64>,
) -> (Findings, usize) {
    search_with(HANG, true, count, leaf, floor, speed)
}

/// A group with no speed ends as `broken`, before or after its first row.
fn search_with(
    broken: Ending,
    has_a_row: bool,
    count: usize,
    leaf: usize,
    floor: f64,
    mut speed: impl FnMut(&[usize]) -> Option<f64>,
) -> (Findings, usize) {
    let leaves = Vec::from_iter((0..count).map(|number| vec![format!("leaf{}", number / leaf)]));
    let speeds = |groups: &[Vec<usize>]| groups.iter().map(|group| speed(group)).collect();
    let (assessment, rounds) = search_in_rounds(broken, has_a_row, &leaves, floor, speeds);
    (places(assessment), rounds)
}

fn places(assessment: Assessment) -> Findings {
    assessment.findings.into_iter().map(|finding| (finding.kind, hostlist::fold(finding.nodes))).collect()
}

/// `speeds` gives those of the groups that run at once. `leaves` has each node's switches.
pub fn search_in_rounds(
    broken: Ending,
    has_a_row: bool,
    leaves: &[Vec<String>],
    floor: f64,
    mut speeds: impl FnMut(&[Vec<usize>]) -> Vec<Option<f64>>,
) -> (Assessment, usize) {
    let nodes = Vec::from_iter((0..leaves.len()).map(|number| format!("n{number}")));
    let options = Options { start_bytes: 1 << 30, end_bytes: 1 << 30, ..Options::default() };
    let groups = vec![nodes.clone()];
    let settings = Settings {
        cases: vec![Case { test: "all_reduce_perf".into(), data_type: "float".into(), ..Case::default() }],
        layout: Some(Layout { groups, gpus_per_node: 8, hidden_gpus: 0, has_no_gres: false, options }),
        pairwise: Some(nodes.iter().cloned().zip(leaves.to_vec()).collect()),
        ..Settings::default()
    };
    let attempt = |(nodes, bus_bw): (Group, Option<f64>)| {
        let row = |bus_bw| Measurement {
            cycle: 0,
            size_bytes: 1 << 30,
            data_type: "float".into(),
            reduction: "sum".into(),
            has_root: false,
            in_place: true,
            time_us: 1.0,
            alg_bw: 1.0,
            bus_bw,
            wrong: Some(0),
        };
        let (ranks, measurements) =
            (Some(8 * nodes.len() as u32), Vec::from_iter(bus_bw.or(has_a_row.then_some(350.0)).map(row)));
        let transcript = Transcript {
            ranks,
            measurements,
            worlds: 1,
            has_header: true,
            finished: bus_bw.is_some(),
            ..Transcript::default()
        };
        let ending = bus_bw.map_or(broken.clone(), |_| Ending::Exited(0));
        Attempt { transcript, ..not_made(0, &nodes, ending) }
    };
    let mut attempts = Vec::new();
    for rounds in 0..200 {
        let trials = Trials::new(&settings, floor, &attempts).unwrap();
        let round = trials.next_round(&nodes);
        if round.is_empty() {
            return (trials.assess(), rounds);
        }
        let numbers = |group: &Group| group.iter().map(|node| node[1..].parse().unwrap()).collect();
        let speeds = speeds(&Vec::from_iter(round.iter().map(numbers)));
        attempts.extend(round.into_iter().zip(speeds).map(|own| Attempt {
            is_repeat: trials.would_repeat(&own.0),
            round: rounds,
            ..attempt(own)
        }));
    }
    panic!("the search does not end");
}

/// Slow between nodes wherever one of `bad` takes part.
fn slowed(bad: &[usize]) -> impl Fn(&[usize]) -> Option<f64> {
    move |group| {
        Some(if group.len() > 1 && group.iter().any(|node| bad.contains(node)) { 290.0 } else { 350.0 })
    }
}

fn nodes(names: &[usize]) -> Findings {
    names.iter().map(|name| (Kind::Node, format!("n{name}"))).collect()
}

#[test]
fn one_bad_node_is_named_in_a_number_of_rounds_that_hardly_grows() {
    for count in [3, 4, 5, 8, 9, 64, 257] {
        assert_eq!(search(count, 4, 0.0, slowed(&[])).0, []);
        for bad in [0, count / 2, count - 1] {
            let (found, rounds) = search(count, 4, 0.0, slowed(&[bad]));
            assert!(
                found == nodes(&[bad]) && rounds <= 14 + FURTHER_ROUNDS as usize,
                "{bad} of {count}: {found:?} in {rounds}"
            );
            let hangs_with_it =
                |group: &[usize]| (group.len() == 1 || !group.contains(&bad)).then_some(350.0);
            assert_eq!(search(count, 4, 0.0, hangs_with_it).0, nodes(&[bad]));
        }
    }
    let slow_alone_too = |group: &[usize]| Some(if group.contains(&5) { 200.0 } else { 350.0 });
    assert_eq!(search(8, 4, 0.0, slow_alone_too).0, nodes(&[5]));
}

#[test]
fn a_launcher_that_spoils_every_groups_first_launch_blames_no_node_and_hides_none() {
    for broken in [HANG, Ending::Exited(139)] {
        for bad in [&[][..], &[5]] {
            let mut launched = std::collections::BTreeSet::new();
            let speed = |group: &[usize]| slowed(bad)(group).filter(|_| !launched.insert(group.to_vec()));
            assert_eq!(search_with(broken.clone(), false, 8, 4, 0.0, speed).0, nodes(bad));
        }
        let breaks_pairs_with_5 =
            |group: &[usize]| (group.len() == 1 || !group.contains(&5)).then_some(350.0);
        assert_eq!(search_with(broken, false, 8, 4, 0.0, breaks_pairs_with_5).0, nodes(&[5]));
    }
    let crashes_on_5 = |group: &[usize]| (!group.contains(&5)).then_some(350.0);
    assert_eq!(search_with(Ending::Exited(139), false, 8, 4, 0.0, crashes_on_5).0, nodes(&[5]));
}

#[test]
fn half_of_the_nodes_may_be_bad() {
    for mask in (0..256u32).filter(|mask| mask.count_ones() == 4) {
        let bad = Vec::from_iter((0..8).filter(|node| mask >> node & 1 == 1));
        let mut found = search(8, 4, 0.0, slowed(&bad)).0;
        found.sort();
        assert_eq!(found, nodes(&bad));
    }
}

#[test]
fn what_is_not_one_nodes_fault_blames_none() {
    assert_eq!(search(2, 2, 300.0, slowed(&[1])).0, [(Kind::Ambiguous, "n[0-1]".into())]);
    assert_eq!(search(6, 2, 400.0, slowed(&[])).0, [(Kind::Cluster, "n[0-5]".into())]);
    let crosses = |group: &[usize]| group.iter().any(|&node| node < 4) && group.iter().any(|&node| node >= 4);
    let found = search(16, 4, 0.0, |group| Some(if crosses(group) { 200.0 } else { 350.0 })).0;
    assert!(!found.is_empty() && found.iter().all(|(kind, _)| !kind.excludes_nodes()), "{found:?}");
}

#[test]
fn a_fault_that_needs_many_nodes_is_narrowed_by_halving() {
    let speed = |group: &[usize]| (group.len() < 4 || !group.contains(&21)).then_some(350.0);
    let (found, rounds) = search(64, 64, 0.0, speed);
    assert!(
        matches!(&found[..], [(Kind::Ambiguous, nodes)] if hostlist::expand(nodes).unwrap().len() == 4),
        "{found:?}"
    );
    assert!(rounds <= 12 + FURTHER_ROUNDS as usize, "{rounds}");
    // A hang before the first row is tried again, at each of the five sizes from 64 to 4.
    assert_eq!(search_with(HANG, false, 64, 64, 0.0, speed), (found, rounds + 5));
}

#[test]
fn pairs_that_are_slow_only_together_are_their_uplinks_fault() {
    let leaves = Vec::from_iter((0..16).map(|node| vec!["spine".into(), format!("leaf{}", node / 4)]));
    let crosses =
        |group: &Vec<usize>| group.iter().any(|&node| node < 4) && group.iter().any(|&node| node >= 4);
    let speeds = |groups: &[Vec<usize>]| {
        let crossing = groups.iter().filter(|group| crosses(group)).count();
        groups.iter().map(|group| Some(if crosses(group) && crossing > 2 { 200.0 } else { 350.0 })).collect()
    };
    let findings = search_in_rounds(HANG, true, &leaves, 0.0, speeds).0.findings;
    let found = Vec::from_iter(findings.iter().map(|own| (&*own.code, own.kind, own.device.as_deref())));
    assert_eq!(found, [("rccl.congested", Kind::Switch, Some("leaf0"))]);
}

#[test]
fn a_pair_that_is_slow_in_two_launches_of_three_fails() {
    let mut launches = 0;
    let speed = |group: &[usize]| {
        launches += usize::from(group == [0, 1]);
        Some(if group == [0, 1] && launches != 2 { 200.0 } else { 350.0 })
    };
    assert_eq!(search(8, 8, 0.0, speed).0, [(Kind::Path, "n[0-1]".into())]);
}
