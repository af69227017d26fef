use cvs_judge::{Assessment, Kind, Verdict};
use cvs_model::plan::{Absence, AbsenceKind, Endpoint, Launch, Plan};
use cvs_model::record::{Pairs, Record, WrongData};
use cvs_model::rundir::Step;
use itertools::Itertools;

use super::*;
use crate::assess_steps as judged;

pub fn only(test: Test) -> Settings {
    Settings { tests: vec![test], ..Settings::default() }
}

pub fn launched(settings: Settings, ranks: &[Endpoint]) -> SweepResults {
    let mut results = SweepResults::new(settings);
    results.begin_launch(ranks);
    results
}

pub fn step(results: SweepResults, id: &str) -> Step {
    let nodes = Vec::from_iter(results.endpoints.iter().map(|endpoint| endpoint.node.clone()));
    let plan = Plan::of_nodes(&nodes, &results.settings, Vec::new()).unwrap();
    results.into_step(id.into(), Launch::now(SUITE, nodes, Vec::new()), plan)
}

/// What a rank received in one pass, each value with its sender.
pub fn received(test: Test, pass: Pass, seen: impl IntoIterator<Item = (u32, f64)>) -> Record {
    Record::Pairs(pairs_of(test, pass, seen))
}

pub fn pairs_of(test: Test, pass: Pass, seen: impl IntoIterator<Item = (u32, f64)>) -> Pairs {
    let (peers, values): (Vec<_>, _) = seen.into_iter().unzip();
    let (test, cpu_wait) = (test.name().into(), vec![0.0; peers.len()]);
    let (attempt, control) = (pass.attempt(), pass == Pass::Control);
    let repeat = matches!(pass, Pass::Repeat(_));
    Pairs { test, attempt, control, repeat, peers, values, cpu_wait, ..Pairs::default() }
}

/// A finished step of one test, in which `values(from, to)` gives the sweep's value and then each retest's.
fn step_with(
    test: Test,
    limits: Limits,
    ranks: Vec<Endpoint>,
    values: impl Fn(u32, u32) -> Vec<f64>,
) -> Step {
    let mut results = launched(Settings { limits, ..only(test) }, &ranks);
    let all = 0..ranks.len() as u32;
    for (to, from) in all.clone().cartesian_product(all).filter(|(to, from)| from != to) {
        for (attempt, value) in (0..).zip(values(from, to)) {
            results.add(to, &[received(test, Pass::Retest(attempt), [(from, value)])]);
        }
    }
    step(results, "s")
}

pub fn nodes(count: u32) -> Vec<Endpoint> {
    (0..count).map(|number| Endpoint::of_node(&format!("n{number}"))).collect()
}

fn bandwidth(count: u32, values: impl Fn(u32, u32) -> Vec<f64>) -> Step {
    step_with(Test::Bandwidth, Default::default(), nodes(count), values)
}

/// Bandwidth between nodes whose ports have these rates, of which 0 is none.
fn on_ports(rates: &[f64], values: impl Fn(u32, u32) -> Vec<f64>) -> Assessment {
    let mut ranks = nodes(rates.len() as u32);
    for (rank, &rate) in ranks.iter_mut().zip(rates) {
        rank.line_rate_gbit_per_s = (rate > 0.0).then_some(rate);
    }
    judged(&[&step_with(Test::Bandwidth, Default::default(), ranks, values)])
}

fn n1_reads(slow: &'static [f64]) -> impl Fn(u32, u32) -> Vec<f64> {
    move |from, to| if from == 1 || to == 1 { slow.to_vec() } else { vec![100.0] }
}

fn statuses(assessment: &Assessment) -> Vec<&'static str> {
    assessment.nodes().iter().map(|node| node.1.name()).collect()
}

fn kinds(assessment: &Assessment) -> Vec<Kind> {
    assessment.findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_slow_node_fails_and_its_partners_pass() {
    let assessment = judged(&[&bandwidth(4, n1_reads(&[85.0, 85.0, 85.0]))]);
    assert_eq!(assessment.findings[0].summary, "slow with 3 of 3 peers: 85.0 MB/s against a median of 100");
    assert_eq!(
        (statuses(&assessment), assessment.exclude()),
        (vec!["pass", "fail", "pass", "pass"], "n1".into())
    );
}

#[test]
fn a_value_that_a_retest_clears_passes_and_both_are_kept() {
    let assessment = judged(&[&bandwidth(4, n1_reads(&[50.0, 99.0]))]);
    assert_eq!((assessment.verdict(), assessment.warnings.len()), (Verdict::Pass, 0));
    assert_eq!(
        (
            assessment.series[0].rows.iter().next().unwrap().first,
            assessment.series[0].rows.iter().next().unwrap().value
        ),
        (Some(50.0), Some(99.0))
    );
}

#[test]
fn a_slow_value_whose_retest_never_came_blames_nobody() {
    let mut step = bandwidth(4, n1_reads(&[50.0]));
    step.files.iter_mut().for_each(|file| file.damage = Some("has no end marker".into()));
    let assessment = judged(&[&step]);
    assert_eq!((assessment.verdict(), kinds(&assessment)), (Verdict::Incomplete, vec![]));
}

#[test]
fn a_missing_or_impossible_value_is_unknown() {
    for values in [vec![], vec![f64::NAN], vec![0.0], vec![f64::INFINITY]] {
        let step = bandwidth(4, |from, to| if (from, to) == (0, 2) { values.clone() } else { vec![100.0] });
        assert_eq!(statuses(&judged(&[&step])), ["pass", "pass", "unknown", "pass"], "{values:?}");
    }
}

#[test]
fn a_slow_path_excludes_nobody() {
    let assessment =
        judged(&[&bandwidth(4, |from, to| vec![if (from, to) == (3, 0) { 50.0 } else { 100.0 }; 3])]);
    assert_eq!(
        (kinds(&assessment), &assessment.findings[0].nodes),
        (vec![Kind::Path], &vec!["n3".to_string(), "n0".into()])
    );
    assert_eq!((assessment.verdict(), assessment.exclude()), (Verdict::Fail, String::new()));
}

#[test]
fn btol_judges_against_the_best() {
    let limits = Limits { btol: Some(0.97), ..Default::default() };
    assert_eq!(judged(&[&bandwidth(4, n1_reads(&[95.0; 3]))]).exclude(), "");
    assert_eq!(
        judged(&[&step_with(Test::Bandwidth, limits, nodes(4), n1_reads(&[95.0; 3]))]).exclude(),
        "n1"
    );
}

#[test]
fn a_hiccup_of_the_best_pair_does_not_lower_the_bar_of_a_tolerance() {
    let values = |test, hiccup: f64, good: f64, bad: f64, limits| {
        let values = move |from, to| if from == 1 || to == 1 { vec![bad; 5] } else { vec![hiccup, good] };
        judged(&[&step_with(test, limits, nodes(3), values)]).exclude()
    };
    let ltol = Limits { ltol: Some(2.1), ..Default::default() };
    assert_eq!(values(Test::Latency, 4000.0, 1.0, 1000.0, ltol), "n1");
    let btol = Limits { btol: Some(0.93), ..Default::default() };
    assert_eq!(values(Test::Bandwidth, 20.0, 100.0, 50.0, btol), "n1");
}

#[test]
fn a_cluster_far_below_its_line_rate_is_one_finding() {
    let at = |count, value: f64| on_ports(&vec![400.0; count], |_, _| vec![value; 3]);
    assert_eq!(at(4, 46000.0).verdict(), Verdict::Pass);
    assert_eq!((kinds(&at(4, 3000.0)), at(4, 3000.0).exclude()), (vec![Kind::Cluster], String::new()));
    assert_eq!(kinds(&at(2, 3000.0)), [Kind::Ambiguous]);
    assert_eq!(statuses(&at(2, 3000.0)), ["unknown"; 2]);
}

#[test]
fn a_cluster_at_half_its_line_rate_is_one_finding_unless_its_slots_allow_no_more() {
    let half = on_ports(&[400.0; 4], |_, _| vec![25000.0; 3]);
    assert_eq!((kinds(&half), half.exclude()), (vec![Kind::Cluster], String::new()));
    assert!(
        half.findings[0].summary.ends_with("37500 (0.75 x the line rate of 400 Gb/s)"),
        "{}",
        half.findings[0].summary
    );
    let pcie = Some(cvs_model::host::PcieLink { gt_per_s: 16.0, lanes: 16 });
    let ranks = nodes(4).into_iter().map(|node| Endpoint { line_rate_gbit_per_s: Some(400.0), pcie, ..node });
    let step = step_with(Test::Bandwidth, Default::default(), ranks.collect(), |_, _| vec![25000.0]);
    assert_eq!(judged(&[&step]).verdict(), Verdict::Pass);
}

#[test]
fn latency_has_a_ceiling_only_on_rdma_ports() {
    let at = |line_rate_gbit_per_s, value: f64| {
        let ranks = nodes(4).into_iter().map(|node| Endpoint { line_rate_gbit_per_s, ..node }).collect();
        kinds(&judged(&[&step_with(Test::Latency, Default::default(), ranks, |_, _| vec![value; 5])]))
    };
    assert_eq!(
        [at(Some(400.0), 40.0), at(Some(400.0), 2.0), at(None, 40.0)],
        [vec![Kind::Cluster], vec![], vec![]]
    );
}

#[test]
fn port_rates_split_a_mixed_partition_but_excuse_no_single_node() {
    let at = |rates: [f64; 6], share: f64| {
        let rate = |from: u32, to: u32| rates[from as usize].min(rates[to as usize]).max(10.0);
        on_ports(&rates, |from, to| vec![rate(from, to) * 125.0 * share; 3])
    };
    assert_eq!(at([400.0, 400.0, 400.0, 200.0, 200.0, 200.0], 0.95).verdict(), Verdict::Pass);
    assert_eq!(at([400.0, 400.0, 400.0, 400.0, 400.0, 200.0], 0.95).exclude(), "n5");
    assert_eq!(kinds(&at([400.0, 400.0, 400.0, 400.0, 400.0, 0.0], 0.03)), [Kind::Cluster]);
}

#[test]
fn six_slow_nodes_of_eight_are_named_and_the_other_two_pass() {
    let values = |from: u32, to: u32| if from.min(to) >= 6 { vec![100.0] } else { vec![80.0; 3] };
    let assessment = judged(&[&bandwidth(8, values)]);
    assert_eq!((assessment.exclude(), assessment.good_nodes()), ("n[0-5]".into(), "n[6-7]".into()));
}

#[test]
fn two_nodes_with_faster_ports_make_no_other_slow() {
    let port =
        |(number, node)| Endpoint { line_rate_gbit_per_s: Some(if number < 2 { 2.0 } else { 1.0 }), ..node };
    let endpoints = nodes(8).into_iter().enumerate().map(port).collect();
    let values = |from: u32, to: u32| vec![if from.max(to) < 2 { 250.0 } else { 125.0 }; 3];
    let step = step_with(Test::Bandwidth, Default::default(), endpoints, values);
    assert_eq!(judged(&[&step]).verdict(), Verdict::Pass);
}

#[test]
fn a_node_that_is_slow_in_most_tries_fails() {
    for values in [&[50.0, 99.0, 50.0, 50.0], &[50.0, 50.0, 50.0, 99.0]] {
        let findings = judged(&[&bandwidth(4, n1_reads(values))]).findings;
        let summary = "slow with 3 of 3 peers: 50.0 MB/s against a median of 100, in most tries but not all";
        assert_eq!((findings.len(), findings[0].place(), &*findings[0].summary), (1, "n1".into(), summary));
    }
    assert_eq!(judged(&[&bandwidth(4, n1_reads(&[50.0, 50.0, 99.0, 99.0]))]).verdict(), Verdict::Pass);
}

#[test]
fn latency_is_compared_within_a_hop_class() {
    let leaf = |(number, node): (u32, Endpoint)| Endpoint {
        switches: vec!["spine".into(), format!("leaf{}", number / 4)],
        ..node
    };
    let endpoints = Vec::from_iter((0..).zip(nodes(8)).map(leaf));
    let with_n1_at = |factor: f64| {
        let usual = |from: u32, to: u32| if from / 4 == to / 4 { 1.5 } else { 4.0 };
        let values = |from, to| vec![usual(from, to) * if from == 1 || to == 1 { factor } else { 1.0 }; 5];
        judged(&[&step_with(Test::Latency, Default::default(), endpoints.clone(), values)])
    };
    assert_eq!(with_n1_at(1.0).verdict(), Verdict::Pass);
    assert_eq!(with_n1_at(2.5).exclude(), "n1");
}

#[test]
fn latency_on_a_starved_cpu_is_a_warning_but_slow_bandwidth_still_fails() {
    let waiting = |share: f32, mut step: Step| {
        for record in step.files.iter_mut().flat_map(|file| &mut file.records) {
            if let Record::Pairs(pairs) = record {
                pairs.cpu_wait = vec![share];
            }
        }
        judged(&[&step])
    };
    let ninefold = || step_with(Test::Latency, Default::default(), nodes(4), n1_reads(&[900.0; 5]));
    assert_eq!(waiting(0.2, ninefold()).exclude(), "n1", "that wait cannot explain it");
    let latency = waiting(0.9, ninefold());
    assert_eq!((latency.verdict(), latency.warnings.len()), (Verdict::Pass, 1));
    assert_eq!(waiting(0.9, bandwidth(4, n1_reads(&[50.0; 3]))).exclude(), "n1");
}

#[test]
fn a_direction_that_ends_early_does_not_make_the_other_slow() {
    let step = bandwidth(3, |from, to| vec![if from < to { 200.0 } else { 100.0 }; 3]);
    assert_eq!(statuses(&judged(&[&step])), ["pass"; 3]);
}

#[test]
fn a_slow_node_is_inconclusive_only_if_good_pairs_repeatedly_do_no_better() {
    let with_controls = |values: [f64; 4]| {
        let mut step = bandwidth(4, n1_reads(&[80.0; 3]));
        step.files[0].records.push(received(Test::Bandwidth, Pass::Control, values.map(|value| (2, value))));
        let assessment = judged(&[&step]);
        (assessment.exclude(), assessment.warnings.len())
    };
    assert_eq!(with_controls([100.0, 60.0, 99.0, 101.0]), ("n1".into(), 0));
    assert_eq!(with_controls([100.0, 95.0, 110.0, 120.0]), (String::new(), 1));
    assert_eq!(with_controls([100.0, 78.0, 85.0, 101.0]), (String::new(), 1));
}

#[test]
fn ranks_of_one_node_are_not_held_to_each_other() {
    let ranks = Vec::from_iter(
        (0..4).map(|rank| Endpoint { device: Some(format!("rank{rank}")), ..Endpoint::of_node("n0") }),
    );
    let assessment = judged(&[&step_with(Test::Bandwidth, Default::default(), ranks, n1_reads(&[20.0]))]);
    assert_eq!(statuses(&assessment), ["pass"]);
    assert!(assessment.scope.starts_with("Tested: fabric, on one machine"), "{}", assessment.scope);
}

#[test]
fn a_part_that_passes_a_later_step_is_intermittent() {
    let (slow, healthy) = (bandwidth(4, n1_reads(&[50.0; 3])), bandwidth(4, |_, _| vec![100.0]));
    let assessment = judged(&[&slow, &healthy]);
    assert_eq!(
        (assessment.verdict(), statuses(&assessment)),
        (Verdict::Pass, vec!["pass", "warn", "pass", "pass"])
    );
    assert_eq!(judged(&[&healthy, &slow]).exclude(), "n1");
    assert_eq!(judged(&[&slow, &slow]).findings.len(), 1);
    assert_eq!(judged(&[&slow, &bandwidth(3, |_, _| vec![50.0])]).exclude(), "n1", "all were slow");
    // Two nodes alone have nothing to be slow against.
    assert_eq!(judged(&[&slow, &bandwidth(2, |_, _| vec![50.0])]).exclude(), "n1");
}

#[test]
fn no_later_step_clears_wrong_data() {
    let (mut corrupt, healthy) = (bandwidth(4, |_, _| vec![100.0]), bandwidth(4, |_, _| vec![100.0]));
    for file in corrupt.files.iter_mut().filter(|file| file.rank != 2) {
        let wrong = WrongData { test: "bw".into(), peer: 2, gpus: None, messages: 1 };
        file.records.push(Record::WrongData(wrong));
    }
    let assessment = judged(&[&corrupt, &healthy]);
    assert_eq!(
        assessment.findings[0].summary,
        "wrong data sending to 3 of 3 peers: 3 messages did not arrive as sent"
    );
    assert_eq!(statuses(&assessment), ["pass", "pass", "fail", "pass"]);
}

#[test]
fn an_inconclusive_retest_clears_nothing() {
    let (slow, mut again) = (bandwidth(4, n1_reads(&[80.0; 3])), bandwidth(4, n1_reads(&[80.0; 3])));
    again.files[0].records.push(received(Test::Bandwidth, Pass::Control, [(2, 80.0); 4]));
    assert_eq!(
        (judged(&[&again]).exclude(), judged(&[&slow, &again]).exclude()),
        (String::new(), "n1".into())
    );
}

#[test]
fn a_node_that_was_cut_off_is_cleared_only_beside_two_others() {
    let absence = Absence { nodes: vec!["n0".into()], kind: AbsenceKind::CutOff, reason: "silent".into() };
    let mut roll_call = bandwidth(4, |_, _| Vec::new());
    roll_call.launch.absences.push(absence);
    for (count, excluded) in [(1, "n0"), (2, "n0"), (3, "")] {
        let later = bandwidth(count, |_, _| vec![100.0]);
        let assessment = crate::absences::observe(&[], &[&roll_call, &later]).conclude();
        assert_eq!(
            (assessment.exclude(), assessment.warnings.len()),
            (excluded.into(), usize::from(count == 3))
        );
    }
}

#[test]
fn a_dead_path_is_cleared_only_by_a_step_that_used_it() {
    let (mut roll_call, nodes) = (bandwidth(5, |_, _| Vec::new()), vec!["n0".into(), "n2".into()]);
    roll_call.launch.request = vec![SUITE.into()];
    roll_call.launch.absences.push(Absence { nodes, kind: AbsenceKind::NoPath, reason: "silent".into() });
    for (count, flag, pairs_them, stands) in [
        (5, Some("--quick"), false, true),
        (4, None, false, true),
        (5, Some("--quick"), true, false),
        (4, None, true, false),
        (5, None, false, false),
    ] {
        let is_measured = |from, to| pairs_them || ![(0, 2), (2, 0)].contains(&(from, to));
        let mut later = bandwidth(count, |from, to| Vec::from_iter(is_measured(from, to).then_some(100.0)));
        later.launch.request = [SUITE].into_iter().chain(flag).map(String::from).collect();
        let assessment = crate::absences::observe(&[], &[&roll_call, &later]).conclude();
        assert_eq!(kinds(&assessment) == [Kind::Path], stands, "{count} {flag:?} {pairs_them}");
    }
}

#[test]
fn a_rail_that_is_slow_on_every_node_fails_unless_a_limit_allows_it() {
    let findings = |min_bandwidth| {
        let steps = [("r0", 100.0), ("r1", 50.0)].map(|(rail, value)| {
            let limits = Limits { min_bandwidth, ..Limits::default() };
            let mut step = step_with(Test::Bandwidth, limits, nodes(4), |_, _| vec![value]);
            step.launch.rail = Some(rail.into());
            step
        });
        judged(&steps.each_ref())
            .findings
            .iter()
            .map(|own| format!("{} {}", own.code, own.place()))
            .collect_vec()
    };
    assert_eq!(
        [findings(None), findings(Some(40.0))],
        [vec!["fabric.slow_rail all nodes (n[0-3]) r1"], vec![]]
    );
}

#[test]
fn a_slow_value_of_a_sweep_beside_other_rails_proves_nothing_until_its_retests() {
    let swept = |slow| {
        let mut step = bandwidth(4, n1_reads(slow));
        step.launch.is_only_a_sweep = true;
        (is_settled(&step), judged(&[&step]).verdict())
    };
    assert_eq!([swept(&[99.0]), swept(&[50.0])], [(true, Verdict::Pass), (false, Verdict::Incomplete)]);
}

#[test]
fn rails_share_nothing_if_most_nics_of_each_keep_their_speed_beside_the_others() {
    let rail = |together: [f64; 3]| {
        let mut results = launched(only(Test::AllRails), &nodes(3));
        for (rank, value) in (0..).zip(together) {
            let passes = [(Pass::Control, 100.0), (Pass::Retest(0), value)];
            results.add(
                rank,
                &passes.map(|(pass, value)| received(Test::AllRails, pass, [((rank + 1) % 3, value)])),
            );
        }
        step(results, "s")
    };
    assert!(do_rails_share_nothing(&[rail([96.0; 3]), rail([99.0, 50.0, 99.0])]));
    assert!(!do_rails_share_nothing(&[rail([99.0; 3]), rail([99.0, 90.0, 90.0])]));
    assert!(!do_rails_share_nothing(&[step(launched(only(Test::AllRails), &nodes(3)), "s")]));
}

#[test]
fn a_launch_that_left_no_plan_counts_until_a_later_one_on_its_rail() {
    let on = |rail: &str, started: &str, has_a_plan: bool| {
        let mut step = bandwidth(4, n1_reads(&[100.0]));
        (step.launch.rail, step.launch.started) = (Some(rail.into()), started.into());
        step.plan.take_if(|_| !has_a_plan);
        step
    };
    let (broken, later) = (on("a", "1", false), on("a", "2", true));
    assert_eq!(judged(&[&broken, &later]).verdict(), Verdict::Pass);
    assert_eq!(judged(&[&broken, &on("b", "2", true)]).verdict(), Verdict::Incomplete);
    assert_eq!(judged(&[&later, &on("a", "3", false)]).verdict(), Verdict::Incomplete);
}
