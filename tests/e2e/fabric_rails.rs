//! Each NIC on its own, in a lab with two rails.

use crate::fabric_groups::{BRIEF, column, measured, value};
use crate::support::{entries, lab, node_statuses, places};

const LAB: &str = "--nodes 4 --rails 2 --rate 100";
const RUN: &str = "run() { $AS_USER salloc -N4 cvs run fabric --timeout 10 --out \"$@\" -d bw $BRIEF; }";

#[test]
fn a_nic_that_is_slow_on_one_rail_is_named_and_a_node_that_is_slow_on_both() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "BRIEF='{BRIEF}'; {RUN}; slurm-lab slow node03 35 1
         run nic -- -d gpumb; run unseen --rails none --; run only --rails rail1 --
         slurm-lab slow node03 35 0; run node --"
    );
    lab::run(&scratch, LAB, &script);
    let report = scratch.report("nic");
    assert_eq!(places(&report, "findings"), ["nic node03 rail1"]);
    assert!(
        entries(&report, "unknown")[0].contains("no GPU is visible"),
        "the tests that use no rail ran once: {report}"
    );
    let rows = scratch.rows("nic");
    let rows = measured(&rows, "bw", "bandwidth");
    assert_eq!(
        (rows.len(), column(&rows, &["device", "peer_device"])),
        (24, vec!["rail0 rail0".into(), "rail1 rail1".into()])
    );
    for row in rows {
        let is_slow = row["device"] == "rail1" && [&row["node"], &row["peer"]].contains(&&"node03".into());
        assert_eq!(value(row) < 6.5, is_slow, "{row:?}");
    }
    assert_eq!(node_statuses(&scratch.report("unseen")), ["pass"; 4]);
    assert_eq!(places(&scratch.report("only"), "findings"), ["nic node03 rail1"]);
    assert_eq!(places(&scratch.report("node"), "findings"), ["node node03"]);

    let last = "$(grep -l '\"rail\": *\"rail1\"' node/steps/*/launch.json)";
    scratch
        .sh(&format!("rm -r $(dirname {last}); cvs-report node"))
        .says("the tests on rail1 were planned, and did not start");
}

#[test]
fn a_nic_that_is_cut_down_or_missing_costs_its_node_only_that_rail() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "BRIEF='{BRIEF} --btol 0.01'; {RUN}; slurm-lab cut node02 0; slurm-lab on node04 ip link set rail1 down; run broken --
         slurm-lab on node04 ip link delete rail1; run missing --rails rail1 --"
    );
    lab::run_shared(&scratch, LAB, &script);
    let report = scratch.report("broken");
    assert_eq!(places(&report, "findings"), ["nic node02 rail0", "nic node04 rail1"]);
    assert_eq!(
        (node_statuses(&report), entries(&report, "warnings")),
        (vec!["pass", "fail", "pass", "fail"], vec![])
    );
    let rows = scratch.rows("broken");
    let passed =
        Vec::from_iter(measured(&rows, "bw", "bandwidth").into_iter().filter(|row| row["status"] == "pass"));
    assert_eq!(
        column(&passed, &["device", "node"]).join(",").replace("node0", ""),
        "rail0 1,rail0 3,rail0 4,rail1 1,rail1 2,rail1 3"
    );
    assert_eq!(
        entries(&scratch.report("missing"), "unknown"),
        ["node node04: it has no RDMA port or addressed interface rail1"]
    );
}

#[test]
fn traffic_that_went_another_way_does_not_pass_for_the_rails() {
    let Some(scratch) = lab::scratch() else { return };
    // A site's own setting, which a rank's environment cannot override.
    scratch.sh("mkdir site; echo 'btl_tcp_if_include = rail0' >site/openmpi-mca-params-override.conf");
    let script = "OPAL_SYSCONFDIR=$PWD/site $AS_USER srun -N3 --mpi=pmix cvs-fabric --out run --rail rail1 -d bw -B 1M -b 2";
    lab::run_shared(&scratch, "--nodes 3 --rails 2", script).exits(3).says("MPI did not use rail1");
}

#[test]
fn a_node_whose_rails_share_one_link_is_named_though_each_is_good_alone() {
    let Some(scratch) = lab::scratch() else { return };
    // On a busy machine short transfers may not overlap.
    let script = format!("BRIEF='-U -B 1M -b 8'; {RUN}; slurm-lab shared-link node02 105; run run --");
    lab::run(&scratch, "--nodes 4 --rails 3 --rate 100", &script).exits(1).says("only while all rails work");
    let report = scratch.report("run");
    assert_eq!(places(&report, "findings"), ["node node02"]);
    assert_eq!(report["findings"][0]["checks"], serde_json::json!(["fabric/rails_bw"]));
    assert_eq!(measured(&scratch.rows("run"), "rails_bw", "bandwidth").len(), 24);
}

#[test]
#[ignore = "whether the rails seem to share nothing depends on a calm machine"]
fn rails_that_share_nothing_are_swept_side_by_side_and_only_a_suspects_rail_has_its_turn() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!("BRIEF='-U -B 256K -b 16'; {RUN}; slurm-lab slow-path node03 node01 8; run run --");
    let ran = lab::run(&scratch, "--nodes 4 --rails 3 --rate 20", &script).exits(1).says("side by side");
    assert_eq!(
        Vec::from_iter(ran.stderr.lines().filter(|line| line.starts_with("cvs: rail "))),
        ["cvs: rail rail0"]
    );
    let report = scratch.report("run");
    assert_eq!(
        (places(&report, "findings"), entries(&report, "unknown")),
        (vec!["path node03,node01 rail0".into()], vec![])
    );
    assert_eq!(measured(&scratch.rows("run"), "bw", "bandwidth").len(), 36);

    // Without that turn, nothing is proven.
    scratch.sh("rm -r $(dirname $(grep -l continues run/steps/*/plan.json | tail -1))");
    let report = scratch.report("run");
    assert_eq!((&report["verdict"], places(&report, "findings")), (&"incomplete".into(), vec![]));
}
