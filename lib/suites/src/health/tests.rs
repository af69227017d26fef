//! The rules, on invented burn-ins.

use cvs_judge::Kind;
use cvs_judge::{Assessment, Status, Verdict};
use cvs_model::ending::Ending;
use cvs_model::health::{BurnIn, Complaint, ComplaintKind, TestedGpu};
use cvs_model::host::PcieLink;
use cvs_model::plan::{Launch, Plan};
use cvs_model::record::Record;
use cvs_model::rundir::{RankFile, Step};
use cvs_model::tool_version::{ToolVersion, VendorTool};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::cases;
use super::log::{Reader, reading};
use super::{Limits, SUITE, Settings, retests_due};

fn burn_in(is_in_a_full_mesh: bool, speed: impl Fn(usize, usize) -> f64) -> BurnIn {
    let link = |index: usize| {
        let (from, to) = (index / 8, index % 8);
        let speed = reading("link_bw", "", speed(from, to), "GB/s").comparable_if(true);
        speed.between(Some(&format!("g{from}")), Some(&format!("g{to}")))
    };
    let mut burn_in = BurnIn::new("case", Ending::Exited(0));
    let gpu = |address| TestedGpu { address, model: "M".into(), is_in_a_full_mesh, ..TestedGpu::default() };
    burn_in.gpus = (0..8).map(|index| gpu(format!("g{index}"))).collect();
    burn_in.transcript.readings = (0..64).filter(|index| index % 9 != 0).map(link).collect();
    burn_in
}

fn healthy() -> BurnIn {
    burn_in(true, |_, _| 48.0)
}

/// Each step has a burn-in for each of its nodes.
fn judged(steps: Vec<Vec<BurnIn>>) -> Assessment {
    judged_attempts(steps.into_iter().map(|nodes| nodes.into_iter().map(|own| vec![own]).collect()).collect())
}

fn judged_attempts(steps: Vec<Vec<Vec<BurnIn>>>) -> Assessment {
    let step = |burn_ins: Vec<Vec<BurnIn>>| {
        let file = |(index, attempts): (_, Vec<BurnIn>)| RankFile {
            node: format!("n{index}"),
            rank: 0,
            records: attempts.into_iter().map(Box::new).map(Record::BurnIn).collect(),
            damage: None,
        };
        let files = Vec::from_iter(burn_ins.into_iter().enumerate().map(file));
        let settings = Settings { cases: vec!["case".into()], ..Settings::default() };
        let launch = Launch::now(SUITE, files.iter().map(|file| file.node.clone()).collect(), Vec::new());
        Step { id: "s".into(), launch, plan: Plan::of_nodes(&[], &settings, Vec::new()).ok(), files }
    };
    crate::assess_steps(&Vec::from_iter(Vec::from_iter(steps.into_iter().map(step)).iter()))
}

fn named(assessment: &Assessment) -> Vec<String> {
    assessment.findings.iter().map(|finding| finding.place()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_slow_gpu_is_named_alone_through_noise(nodes in 1..5usize, bad in 0..8usize, share in 0.1..0.84, noise in prop::collection::vec(0.98..1.02, 64)) {
        let speed = |node, from: usize, to: usize| 48.0 * noise[(node + 8 * from + to) % 64] * if node == 0 && [from, to].contains(&bad) { share } else { 1.0 };
        let assessment = judged(vec![(0..nodes).map(|node| burn_in(true, |from, to| speed(node, from, to))).collect()]);
        prop_assert_eq!(named(&assessment), [format!("n0 GPU g{bad}")]);
    }

    #[test]
    fn no_text_makes_a_reader_panic_or_passes_without_an_end(lines in prop::collection::vec("( |\\[RESULT\\] \\[1\\] |\\[a\\] |\\[GPU::|\\]|GPU|CPU|0|1.5|N/A|nan|é|\\||->|SRC\\\\DST|NumCUs|Best |RTotal|Transfer|Test 1:|Averages|GB/s|GBps| - |Tests:|Total|AGFHC|mem|gm){0,9}", 0..9)) {
        let mut reader = Reader::default();
        lines.iter().for_each(|line| reader.read(line));
        for (case, transcript) in reader.finish() {
            prop_assert!(transcript.readings.iter().all(|reading| reading.value.is_finite()));
            prop_assert!(!transcript.gaps.is_empty() || case.ends_with("scaling"), "{case}");
        }
    }
}

#[test]
fn links_that_differ_by_design_are_held_to_their_like() {
    let two_sockets = |from: usize, to: usize| if from / 2 == 3 && to / 2 == 0 { 20.0 } else { 48.0 };
    let odd = burn_in(false, |from, to| if (from, to) == (2, 3) { 20.0 } else { two_sockets(from, to) });
    assert_eq!(
        named(&judged(vec![vec![burn_in(false, two_sockets), odd, burn_in(false, two_sockets)]])),
        ["n1 GPU g2,g3"]
    );
}

#[test]
fn a_whole_retest_clears_a_stray_value_and_one_that_was_cut_short_does_not() {
    let slow = || burn_in(true, |from, _| if from == 3 { 20.0 } else { 48.0 });
    let after = |retest| named(&judged_attempts(vec![vec![vec![slow(), retest]]]));
    assert_eq!([slow(), healthy()].map(|own| retests_due(&own, &Limits::default())), [2, 0]);
    assert!(after(healthy()).is_empty());
    assert_eq!(after(slow()), ["n0 GPU g3"]);
    assert_eq!(after(BurnIn { ending: Ending::Interrupted, ..healthy() }), ["n0 GPU g3"]);
}

#[test]
fn gpus_that_are_all_far_below_their_hardware_fail_and_published_speeds_pass() {
    let nodes = |case: &str, metric: &str, variant: &str, value: f64, whole_model: Option<&str>| {
        let mut all = BurnIn { case: case.into(), ..burn_in(true, |_, _| value) };
        for gpu in &mut all.gpus {
            (gpu.whole_model, gpu.pcie) =
                (whole_model.map(String::from), Some(PcieLink { gt_per_s: 32.0, lanes: 16 }));
        }
        for own in &mut all.transcript.readings {
            (own.metric, own.variant) = (metric.into(), variant.into());
            own.peer.take_if(|_| metric != "link_bw");
        }
        judged(vec![vec![all.clone(), all]]).findings
    };
    for (case, metric, variant, model, published, low) in [
        (cases::A2A, "link_bw", "", "MI300X", 29.0, 23.0),
        (cases::P2P, "link_bw", "unidirectional", "MI350X", 47.0, 28.0),
        (cases::P2P, "host_bw", "unidirectional", "MI300X", 54.0, 27.0),
        (cases::GPU, "gemm", "bf16 8192x8192x8192", "MI355X", 956.0, 478.0),
    ] {
        assert_eq!(nodes(case, metric, variant, published, Some(model)), []);
        assert_eq!(nodes(case, metric, variant, low, None), [], "a partition has no floor");
        let findings = nodes(case, metric, variant, low, Some(model));
        assert!(findings.len() == 1 && findings[0].kind == Kind::Cluster, "{findings:#?}");
        assert!(findings[0].summary.contains(" is below 0."), "{}", findings[0].summary);
    }
    assert_eq!(nodes(cases::GPU, "gemm", "bf16 24x24x24", 0.1, Some("MI300X")), []);
}

#[test]
fn another_model_is_no_peer() {
    let mut older = burn_in(true, |_, _| 20.0);
    older.gpus.iter_mut().for_each(|gpu| gpu.model = "Older".into());
    assert_eq!(judged(vec![vec![healthy(), healthy(), older]]).verdict(), Verdict::Pass);
}

#[test]
fn a_process_that_survives_is_the_nodes_finding() {
    let assessment =
        judged(vec![vec![healthy(), BurnIn { ending: Ending::Unkillable { pid: 77 }, ..healthy() }]]);
    assert_eq!(assessment.exclude(), "n1");
    assert!(assessment.findings[0].summary.starts_with("process 77 survived SIGKILL"));
}

#[test]
fn the_odd_answer_fails_and_a_tie_is_unknown() {
    let answering = |checksum: &str| {
        let mut burn_in = healthy();
        burn_in.transcript.answers.insert("g0".into(), ("work".into(), checksum.into()));
        burn_in
    };
    assert_eq!(named(&judged(vec![["a", "b", "a"].map(answering).into()])), ["n1 GPU g0"]);
    assert_eq!(judged(vec![["a", "b"].map(answering).into()]).verdict(), Verdict::Incomplete);
}

#[test]
fn a_later_pass_makes_a_failure_intermittent_but_clears_no_wrong_data_and_silence_clears_nothing() {
    let with = |kind| {
        let mut burn_in = healthy();
        burn_in.transcript.complaints.push(Complaint {
            kind,
            device: Some("g3".into()),
            peer: None,
            text: "bad".into(),
        });
        burn_in
    };
    let then = |first, second| judged(vec![vec![first], vec![second]]).nodes()[0].1;
    assert_eq!(then(with(ComplaintKind::Failed), healthy()), Status::Warn);
    assert_eq!(then(with(ComplaintKind::WrongData), healthy()), Status::Fail);
    assert_eq!(
        then(with(ComplaintKind::Failed), BurnIn { ending: Ending::NotRun("no time".into()), ..healthy() }),
        Status::Fail
    );
    assert_eq!(judged(vec![vec![with(ComplaintKind::NoLink)]]).verdict(), Verdict::Fail);
}

#[test]
fn a_gpu_that_was_gone_before_the_run_is_missed() {
    let mut short = healthy();
    short.gpus.pop();
    let assessment = judged(vec![vec![healthy(), short.clone()]]);
    assert_eq!(assessment.nodes(), [("n0", Status::Pass), ("n1", Status::Unknown)]);
    short.gpus.iter_mut().for_each(|gpu| gpu.model = "MI300X".into());
    assert_eq!(judged(vec![vec![short]]).unknowns()[0].summary, "only 7 of 8 GPUs are there to be tested");
}

fn of_rvs(module: &str, lines: &[&str], result: &str, status: i32) -> Assessment {
    let mut reader = Reader::default();
    reader.read("[RESULT] [1.0] Action name :act");
    reader.read(&format!("[RESULT] [1.0] Module name :{module}"));
    lines.iter().for_each(|line| reader.read(line));
    reader.read(&format!("| act | {module} | {result} |"));
    reader.read("+-----+");
    let transcript = reader.finish().remove(0).1;
    judged(vec![vec![BurnIn { transcript, gpus: Vec::new(), ending: Ending::Exited(status), ..healthy() }]])
}

#[test]
fn rvs_fails_a_gpu_for_its_self_check_but_no_node_for_its_own_errors() {
    let met = "[RESULT] [1.0] [act] [GPU:: 42] GFLOPS 9 Target GFLOPS: 8 met: TRUE";
    assert_eq!(of_rvs("gst", &[met], "PASS", 0).verdict(), Verdict::Pass);
    let corrupt = of_rvs("gst", &["[RESULT] [1.0] [act] [GPU:: 42] self-check error 0.5", met], "PASS", 0);
    assert_eq!(named(&corrupt), ["n0 GPU GPU id 42"]);
    assert_eq!(of_rvs("gst", &["RVS-ERROR [gst] [act] rocBLAS set-up failed"], "FAIL", 0).exclude(), "");
    assert_eq!(
        of_rvs("gst", &["No test levels support for MI210"], "PASS", 255).verdict(),
        Verdict::Incomplete
    );
}

#[test]
fn pbqts_all_to_all_lines_are_links() {
    let line = "[RESULT] [1.0] [act] a2a-p2p-bandwidth[ 1/56] [GPU:: 2 - 42 - 0000:05:00.0] [GPU:: 3 - 43 - 0000:15:00.0] 48.500 GBps";
    let assessment = of_rvs("pbqt", &[line], "PASS", 0);
    let series = assessment.series.iter().find(|series| series.metric == "link_bw").unwrap();
    let first = series.rows.iter().next().unwrap();
    let peer = &series.parts[first.peer.unwrap() as usize];
    assert_eq!((peer.device.as_deref(), first.value), (Some("0000:15:00.0"), Some(48.5)));
}

#[test]
fn a_key_that_rvs_refuses_is_a_fault_of_the_set_up() {
    let refused = of_rvs("gst", &["RVS-ERROR [GST] [act] invalid 'target_stress' key value"], "FAIL", 0);
    let codes = Vec::from_iter(refused.findings.iter().map(|finding| finding.code.as_str()));
    assert_eq!((codes, refused.exclude().as_str()), (vec!["health.bad_options"], ""));
}

#[test]
fn only_nodes_with_one_version_of_the_tool_are_peers() {
    let with = |text, speed: f64| BurnIn {
        version: Some(ToolVersion::read(VendorTool::Rvs, text)),
        ..burn_in(true, |_, _| speed)
    };
    let excluded =
        |last| judged(vec![vec![with("1.7.0", 48.0), with("1.7.0", 48.0), with(last, 30.0)]]).exclude();
    assert_eq!(["1.7.0", "1.1.0"].map(excluded), ["n2", ""]);
}

#[test]
fn the_a2asweep_of_1_67_is_read_by_its_header_and_is_whole_only_with_its_end() {
    let read = |text: &str| {
        let mut reader = Reader::default();
        text.lines().for_each(|line| reader.read(line));
        reader.finish().remove(0)
    };
    let table =
        " BlkS   UnR    SE 004  SE004Mx   SE 008  SE008Mx\n  256     3   120.50   121.00   230.25   231.00\n";
    let (case, whole) =
        read(&format!("{table}=====\nHighest GPU-event-timed (min) bandwidth found:  230.25 GB/s"));
    let values = Vec::from_iter(whole.readings.iter().map(|own| (own.variant.as_str(), own.value)));
    assert_eq!(values[1..3], [("cus=4 max unroll=3 block=256", 121.0), ("cus=8 unroll=3 block=256", 230.25)]);
    assert_eq!(
        (case.as_str(), whole.gaps.len(), whole.complaints.len()),
        ("test_transfer_bench_a2asweep", 0, 0)
    );
    assert_eq!(read(table).1.gaps, ["the end of TransferBench's results"]);
}
