//! The probes of the paths, on a lab whose first rail is routed over two spines.

use serde_json::Value;

use crate::slurm::bandwidths;
use crate::support::{Scratch, entries, lab, node_statuses, places};

const ROUTED: &str = "--nodes 8 --leaf 2 --spines 2 --rate 100";
const RUN: &str = "$AS_USER salloc --no-kill -N$(sinfo -ho %D) cvs run fabric --timeout 15 --out";
const ANY_SPEED: &str = "-d bw -U -B 64K -b 2 --btol 0.001";

/// Each as `code kind nodes device ends`.
fn findings(report: &Value) -> Vec<String> {
    let describe = |(finding, place): (&Value, String)| {
        let ends = finding["ends"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|end| format!(" [{}]", end.as_str().unwrap()));
        format!("{} {place}{}", finding["code"].as_str().unwrap(), String::from_iter(ends))
    };
    report["findings"].as_array().unwrap().iter().zip(places(report, "findings")).map(describe).collect()
}

fn excluded(scratch: &Scratch) -> String {
    scratch.sh("cvs-report run --exclude").stdout.trim().into()
}

#[test]
fn a_lossy_uplink_a_wrong_leaf_and_two_dead_paths_are_named_and_all_other_pairs_measured() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "slurm-lab recable node01 leaf3; slurm-lab lossy-uplink leaf2 spine1 0.1
         slurm-lab cut-path node02 node05; slurm-lab cut-path node08 node03; {RUN} run -- {ANY_SPEED}"
    );
    lab::run(&scratch, ROUTED, &script).exits(1).says("cabled to leaf3").says("belongs in leaf1");
    let report = scratch.report("run");
    let expected = [
        "fabric.miswired link node01 rail0 [10.77.1.203] [node01 rail0]",
        "fabric.dead_path path node02,node05",
        "fabric.lossy link node03,node04 [10.78.1.4] [10.78.1.5]",
        "fabric.dead_path path node08,node03",
    ];
    assert_eq!((findings(&report), entries(&report, "unknown")), (expected.map(String::from).into(), vec![]));
    assert_eq!((excluded(&scratch), bandwidths(&scratch, "run").len()), (String::new(), 56 - 4));
}

#[test]
fn a_firewall_is_unknown_and_the_probes_carry_their_traffic_class() {
    let Some(scratch) = lab::scratch() else { return };
    let rules = "add table ip wall; add chain ip wall in { type filter hook input priority 0; }
                 add rule ip wall in iifname rail0 meta l4proto udp ip dscp != 26 drop";
    scratch.write("rules", rules);
    let script = format!(
        "slurm-lab on node02 nft -f rules; {RUN} walled -- {ANY_SPEED}; NCCL_IB_TC=104 {RUN} run -- {ANY_SPEED}"
    );
    lab::run_shared(&scratch, "--nodes 3", &script).exits(0).says("A firewall may drop them");
    let report = scratch.report("walled");
    assert_eq!((findings(&report), node_statuses(&report)), (vec![], vec!["pass", "unknown", "pass"]));
    let rows = scratch.rows("run");
    assert_eq!(rows.iter().filter(|row| row["test"] == "paths" && row["status"] == "pass").count(), 3);
}

/// One lab for each case whose faults hold `$CASE`, if that is set.
#[test]
#[ignore = "takes ten minutes: tests/run every_fault_of_a_cable --ignored --nocapture"]
fn every_fault_of_a_cable_is_exactly_one_finding() {
    let silence = "for router in leaf{1..4} spine{1,2}; do ip netns exec $router nft 'add table ip mute; add chain ip mute out { type filter hook output priority 0; }; add rule ip mute out icmp type time-exceeded drop'; done";
    #[rustfmt::skip]
    let cases: [(&str, &[&str], &str); 10] = [
        ("true", &[], ""),
        ("slurm-lab lossy-uplink leaf4 spine2 0.1", &["fabric.lossy link node07,node08 [10.78.2.8] [10.78.2.9]"], ""),
        ("slurm-lab slow-uplink leaf1 40 spine2", &["fabric.slow_link link node01,node02 [10.78.2.2] [10.78.2.3]"], ""),
        ("slurm-lab down-uplink leaf3 spine1", &["fabric.missing_uplink switch node05,node06 leaf3"], ""),
        ("slurm-lab lossy node01 0.1", &["fabric.lossy nic node01 rail0"], "node01"),
        ("slurm-lab flap node06 8", &[" nic node06 rail0"], "node06"),
        ("slurm-lab recable node08 leaf2", &["fabric.miswired link node08 rail0 [10.77.1.202] [node08 rail0]"], ""),
        ("slurm-lab cut-path node01 node02; slurm-lab cut-path node07 node01",
            &["fabric.dead_path path node01,node02", "fabric.dead_path path node07,node01"], ""),
        ("ip -n leaf2 link set spine2 mtu 4000; ip -n spine2 link set leaf2 mtu 4000",
            &["fabric.mtu link node03,node04 [10.78.2.4] [10.78.2.5]"], ""),
        (&format!("{silence}; slurm-lab lossy-uplink leaf2 spine1 0.2"), &["fabric.lossy switch node03,node04 leaf2"], ""),
    ];
    let only = std::env::var("CASE").unwrap_or_default();
    for (faults, expected, exclude) in cases.into_iter().filter(|case| case.0.contains(&only)) {
        let Some(scratch) = lab::scratch() else { return };
        let script = format!("{faults}; {RUN} run -- -U -B 1M -b 6 -l 64; echo $SECONDS s");
        eprintln!("{faults}: {}", lab::run(&scratch, ROUTED, &script).stdout.lines().last().unwrap());
        let (report, found) = (scratch.report("run"), findings(&scratch.report("run")));
        let is_right =
            found.len() == expected.len() && found.iter().zip(expected).all(|(own, due)| own.ends_with(due));
        assert!(is_right, "{faults}: {found:?}");
        assert_eq!((excluded(&scratch), entries(&report, "unknown")), (exclude.into(), vec![]), "{faults}");
    }
}

#[test]
#[ignore = "takes a minute: tests/run freezes_during_the_probes --ignored"]
fn a_node_that_freezes_during_the_probes_is_named_and_holds_up_no_other() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "(until ls run/steps/probes-*/plan.json &>/dev/null; do sleep 0.05; done; sleep 0.7; slurm-lab freeze node03) &
         {RUN} run -- {ANY_SPEED}"
    );
    lab::run_shared(&scratch, "--nodes 4", &script).exits(1).says("not every node took the probes' orders");
    let report = scratch.report("run");
    assert_eq!(findings(&report), ["run.unresponsive node node03"]);
    assert_eq!(node_statuses(&report), ["pass", "pass", "fail", "pass"]);
}

#[test]
#[ignore = "takes a minute: tests/run clears_a_link --ignored"]
fn only_a_run_that_crosses_it_clears_a_link() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "slurm-lab lossy-uplink leaf1 spine1 1; {RUN} run -- {ANY_SPEED}; slurm-lab lossy-uplink leaf1 spine1 0
         $AS_USER salloc -w node[01-02] cvs run fabric --out run -- {ANY_SPEED}; cp -a run within; {RUN} run -- {ANY_SPEED}"
    );
    lab::run(&scratch, ROUTED, &script).exits(0);
    assert_eq!(
        findings(&scratch.report("within")),
        ["fabric.lossy link node01,node02 [10.78.1.2] [10.78.1.3]"]
    );
    let warnings = entries(&scratch.report("run"), "warnings");
    assert!(warnings.iter().any(|own| own.starts_with("link node01,node02: intermittent")), "{warnings:?}");
}

/// `$RUNS` sets another number.
#[test]
#[ignore = "takes half an hour: tests/run twenty_healthy_routed --ignored"]
fn twenty_healthy_routed_runs_on_a_busy_machine_give_no_finding() {
    let script =
        format!("for _ in $(seq $(nproc)); do while :; do :; done & done; {RUN} run -- -U -B 1M -b 6 -l 64");
    for run in 1..=std::env::var("RUNS").map_or(20, |runs| runs.parse().unwrap()) {
        let Some(scratch) = lab::scratch() else { return };
        eprintln!("run {run}");
        lab::run(&scratch, ROUTED, &script).exits(0);
    }
}
