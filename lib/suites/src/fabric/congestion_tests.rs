//! Speeds that fall only beside other traffic: that of other pairs, or of the node's other rails.

use cvs_judge::{Assessment, Verdict};
use cvs_model::plan::Endpoint;
use cvs_model::record::{Pairs, Record};
use cvs_model::rundir::Step;
use itertools::Itertools;

use super::tests::{launched, nodes, only, pairs_of, received, step};
use super::*;
use crate::assess_steps as judged;

/// Eight nodes. `speed` is given a direction and all those of its round.
fn pairs(
    leaf: Option<u32>,
    limits: Limits,
    cpu_wait: f32,
    speed: impl Fn((u32, u32), &[(u32, u32)]) -> f64,
) -> Assessment {
    judged(&[&sweep(8, leaf, limits, cpu_wait, speed)])
}

fn sweep(
    count: u32,
    leaf: Option<u32>,
    limits: Limits,
    cpu_wait: f32,
    speed: impl Fn((u32, u32), &[(u32, u32)]) -> f64,
) -> Step {
    let switches =
        |node: u32| leaf.map(|size| vec!["spine".into(), format!("leaf{}", node / size)]).unwrap_or_default();
    let ranks =
        (0..).zip(nodes(count)).map(|(node, own)| Endpoint { switches: switches(node), ..own }).collect_vec();
    let settings = Settings { limits, ..only(Test::Bandwidth) };
    let mut results = launched(settings.clone(), &ranks);
    for pass in settings.passes(Test::Bandwidth) {
        for round in results.rounds(Test::Bandwidth, pass) {
            let all = round
                .iter()
                .flat_map(|own| [(own.meeting.low, own.meeting.high), (own.meeting.high, own.meeting.low)])
                .collect_vec();
            for &(from, to) in &all {
                let pairs = pairs_of(Test::Bandwidth, pass, [(from, speed((from, to), &all))]);
                results.add(to, &[Record::Pairs(round[0].mark(Pairs { cpu_wait: vec![cpu_wait], ..pairs }))]);
            }
        }
    }
    step(results, "s")
}

/// Each of the `narrow` leaves of two nodes has room for one flow in each direction.
fn through_uplinks(narrow: &[u32]) -> impl Fn((u32, u32), &[(u32, u32)]) -> f64 {
    move |(from, to), all| {
        let leaving = |leaf: u32| all.iter().filter(|own| own.0 / 2 == leaf && own.1 / 2 != leaf).count();
        let is_crowded =
            [from / 2, to / 2].into_iter().any(|leaf| narrow.contains(&leaf) && leaving(leaf) > 1);
        if is_crowded { 50.0 } else { 100.0 }
    }
}

fn found(assessment: &Assessment) -> Vec<String> {
    assessment.findings.iter().map(|own| format!("{} {}", own.code, own.place())).collect()
}

#[test]
fn a_narrow_uplink_is_named_and_excludes_nobody() {
    for cpu_wait in [0.0, 0.6] {
        let assessment = pairs(Some(2), Limits::default(), cpu_wait, through_uplinks(&[1]));
        assert_eq!(found(&assessment), ["fabric.congested switch leaf1 (above n[2-3])"]);
        assert_eq!(
            assessment.findings[0].summary,
            "congested: beside other traffic, 24 flows reached 50% of the full speed"
        );
        assert_eq!((assessment.verdict(), assessment.exclude()), (Verdict::Fail, String::new()));
    }
}

#[test]
fn an_oversubscribed_fabric_is_one_finding_unless_that_is_by_design() {
    let run = |leaf, oversubscription| {
        found(&pairs(
            leaf,
            Limits { oversubscription, ..Limits::default() },
            0.0,
            through_uplinks(&[0, 1, 2, 3]),
        ))
    };
    assert_eq!(run(Some(2), None), ["fabric.congested switch spine (above n[0-7])"]);
    assert_eq!(run(Some(2), Some(1.5)).len(), 1);
    assert_eq!(run(Some(2), Some(2.0)), [""; 0]);
}

#[test]
fn with_no_topology_the_nodes_that_have_most_of_it_are_the_candidates() {
    assert_eq!(
        found(&pairs(None, Limits::default(), 0.0, through_uplinks(&[1]))),
        ["fabric.congested one or more of n[2-3]"]
    );
}

/// Each flow keeps to one of two spines.
fn hashed(own: (u32, u32), all: &[(u32, u32)]) -> f64 {
    let spine = |(from, to): (u32, u32)| (from * 7 + to * to * 3 + from * to / 2) % 5 % 2;
    let crossing = all.iter().filter(|other| other.0 / 2 != other.1 / 2 && spine(**other) == spine(own));
    let sharing = crossing.filter(|other| other.0 / 2 == own.0 / 2 || other.1 / 2 == own.1 / 2).count();
    if own.0 / 2 != own.1 / 2 && sharing > 1 { 50.0 } else { 100.0 }
}

#[test]
fn a_narrow_uplink_is_named_among_flows_that_collide() {
    for leaf in 0..4 {
        let speed = |own, all: &[_]| hashed(own, all).min(through_uplinks(&[leaf])(own, all));
        let place = format!("fabric.congested switch leaf{leaf} (above n[{}-{}])", 2 * leaf, 2 * leaf + 1);
        assert_eq!(found(&pairs(Some(2), Limits::default(), 0.0, speed)), [place]);
    }
}

#[test]
fn an_uplink_with_too_few_different_flows_to_rule_out_collisions_is_unknown() {
    let mut step = sweep(4, Some(2), Limits::default(), 0.0, through_uplinks(&[0]));
    assert_eq!(judged(&[&step]).verdict(), Verdict::Fail);
    step.launch.has_several_routes = true;
    let assessment = judged(&[&step]);
    assert_eq!((assessment.verdict(), found(&assessment)), (Verdict::Incomplete, vec![]));
    assert!(assessment.unknowns()[0].advice.contains("more nodes of other leaves"));
}

#[test]
fn flows_that_collide_on_one_of_two_spines_are_only_remarked_on() {
    for leaf in [Some(2), None] {
        let assessment = pairs(leaf, Limits::default(), 0.0, hashed);
        assert_eq!((found(&assessment), assessment.good_nodes()), (vec![], "n[0-7]".into()));
        assert_eq!(assessment.warnings[0].code, "fabric.collisions");
    }
}

#[test]
fn a_round_that_was_slow_once_is_noise_and_so_are_ranks_that_share_only_a_cpu() {
    let slow_rounds = std::cell::Cell::new(8);
    let hiccup = |_, _: &[_]| if slow_rounds.replace(slow_rounds.get() - 1) > 0 { 50.0 } else { 100.0 };
    assert_eq!(pairs(Some(2), Limits::default(), 0.0, hiccup).verdict(), Verdict::Pass);
    assert_eq!(pairs(None, Limits::default(), 0.6, through_uplinks(&[1])).verdict(), Verdict::Pass);
}

/// Two rails of five nodes. Each closure is given a link's ends.
fn all_rails(alone: impl Fn(u32, u32) -> f64, together: impl Fn(u32, u32) -> f64) -> Assessment {
    by_rail(alone, |_, from, to| together(from, to))
}

fn by_rail(alone: impl Fn(u32, u32) -> f64, together: impl Fn(&str, u32, u32) -> f64) -> Assessment {
    let rails = ["r0", "r1"].map(String::from);
    let steps = rails.clone().map(|rail| {
        let settings = Settings { rail: Some(rail.clone()), rails: rails.to_vec(), ..only(Test::AllRails) };
        let mut results = launched(settings, &nodes(5));
        for (from, to) in (0..5).flat_map(|to| [((to + 1) % 5, to), ((to + 4) % 5, to)]) {
            let tries = (0..3).map(|attempt| (Pass::Retest(attempt), together(&rail, from, to)));
            for (pass, value) in tries.chain([(Pass::Control, alone(from, to))]) {
                results.add(to, &[received(Test::AllRails, pass, [(from, value)])]);
            }
        }
        let mut step = step(results, &rail);
        (step.launch.rail, step.launch.started) = (Some(ALL_RAILS.into()), "at once".into());
        step
    });
    judged(&steps.each_ref())
}

#[test]
fn a_node_whose_nics_slow_each_other_is_named_even_in_one_direction() {
    let assessment =
        all_rails(|_, _| 100.0, |from, to| if from == 2 || (from, to) == (1, 2) { 50.0 } else { 100.0 });
    assert_eq!(
        (found(&assessment), assessment.good_nodes()),
        (vec!["fabric.slow n2".into()], "n[0-1,3-4]".into())
    );
    assert!(assessment.findings[0].summary.contains("sending to 2 of 2 peers, only while all rails work"));
}

#[test]
fn a_node_is_named_though_one_of_its_rails_gets_most_of_the_link_that_they_share() {
    let with_slow_paths = |paths: &[(u32, u32)]| {
        let is_slow =
            |rail: &str, from, to| if rail == "r0" { from == 2 } else { paths.contains(&(from, to)) };
        by_rail(|_, _| 100.0, |rail, from, to| if is_slow(rail, from, to) { 30.0 } else { 100.0 })
    };
    for paths in [&[][..], &[(2, 1)], &[(2, 1), (3, 2)]] {
        let assessment = with_slow_paths(paths);
        assert_eq!(
            (found(&assessment), assessment.good_nodes()),
            (vec!["fabric.slow n2".into()], "n[0-1,3-4]".into())
        );
    }
    assert_eq!(found(&with_slow_paths(&[(4, 0)])), ["fabric.slow n2", "fabric.slow n4 to n0"]);
}

#[test]
fn nics_that_slow_each_other_everywhere_are_the_clusters_fault_unless_no_host_could_feed_them() {
    let assessment = all_rails(|_, _| 100.0, |_, _| 50.0);
    assert!(
        assessment.verdict() == Verdict::Fail && assessment.exclude().is_empty(),
        "{:?}",
        found(&assessment)
    );
    assert_eq!(all_rails(|_, _| 96e3, |_, _| 50e3).verdict(), Verdict::Pass);
}

#[test]
fn a_link_that_is_slow_alone_too_is_left_to_the_pairs() {
    let speed = |from, to| if (from, to) == (1, 2) { 30.0 } else { 100.0 };
    assert_eq!(all_rails(speed, speed).verdict(), Verdict::Pass);
}
