//! Broken clusters in the lab: each way in which perftest fails names its cause and its part.

use super::{Cluster, assert_code, of_metric, port};
use crate::support::{Scratch, checkout, entries, node_statuses, places};

/// Each fault is on one NIC of the second node of four. It comes with its finding's place, code and words.
fn check(faults: &[(&str, &str, &str, &str)]) {
    let Some(cluster) = Cluster::new(4) else { return };
    let one = |(fault, ..): &(&str, _, _, _)| {
        format!(
            "STAND_IN_PERFTEST_FAULTS={fault}:node02:mlx5_1 run {fault} ib_read_lat ib_write_bw --timeout 20 -- -D 1\n"
        )
    };
    cluster.run("", &String::from_iter(faults.iter().map(one)));
    for (fault, place, code, words) in faults {
        assert_code(&cluster.scratch, fault, "1");
        let report = cluster.scratch.report(fault);
        assert_eq!(places(&report, "findings"), [*place], "{fault}: {report:#}");
        assert_eq!(report["findings"][0]["code"], format!("ibperf.{code}"), "{fault}");
        assert!(entries(&report, "findings")[0].contains(words), "{fault}: {report:#}");
        assert_eq!(node_statuses(&report), ["pass", "fail", "pass", "pass"], "{fault}: {report:#}");
    }
}

const NIC: &str = "nic node02 mlx5_1";

#[test]
fn p10_an_error_after_the_handshake_or_a_row_that_proves_nothing_names_the_nic() {
    check(&[
        ("slow", NIC, "slow", "slow: 12.0 us against a limit of 6.00"),
        ("retries", NIC, "retries_exceeded", "retry counter exceeded (12)"),
        ("zero", NIC, "no_data", "a row of 0 iterations"),
        ("silent", NIC, "error", "it gave no result"),
        ("gid", NIC, "gid", "one end has IPv4 and the other IPv6"),
        ("mismatch", NIC, "mismatch", "Failed status 10"),
        ("garbled", NIC, "garbled_row", "garbage"),
        ("units", NIC, "wrong_unit", "not in its header's unit"),
        ("nodev", NIC, "no_device", "IB device mlx5_1 not found"),
        ("memlock", "node node02", "memory_registration", "Couldn't allocate MR"),
        ("killed", NIC, "crash", "signal 6"),
        // It leaves the port down, and so comes last.
        ("cable", NIC, "link_down", "left the active state"),
    ]);
}

#[test]
fn a_hang_ends_at_its_deadline_and_one_of_large_messages_points_to_the_mtu() {
    check(&[(
        "mtu",
        NIC,
        "hung",
        "(it was stopped after 6 s), in ib_write_bw at 64 KiB on 8 queue pairs, with 2 of 2 partners; small messages passed",
    )]);
}

#[test]
fn p25_a_client_waits_for_its_server_and_a_taken_port_is_passed_over() {
    let Some(cluster) = Cluster::new(3) else { return };
    let script = "slurm-lab on node01 perftest/bin/ib_write_bw -p 18515 >/dev/null &
                  STAND_IN_PERFTEST_FAULTS=late:node01:mlx5_1 run late ib_write_bw -- --pairing all
                  STAND_IN_PERFTEST_FAULTS='port:node01:*' run taken ib_write_bw
                  STAND_IN_PERFTEST_FAULTS='firewall:node03:*' run blocked ib_write_bw --timeout 20
                  STAND_IN_PERFTEST_FAULTS='memlock:*:*' run locked ib_write_bw
                  run lost ib_write_bw -- --perftest-dir nowhere";
    cluster.run("", script);
    let scratch = &cluster.scratch;
    assert_code(scratch, "late", "0");
    assert!(cluster.commands("late", "node01")[0].contains("-d mlx5_0 -i 1 -p 18579 "));
    assert_eq!(entries(&scratch.report("taken"), "findings").len(), 1);
    scratch.sh("cvs-report taken").exits(1).says("node01 [ib_write_bw]: the server's TCP port is in use");
    assert_eq!(places(&scratch.report("blocked"), "findings"), ["node node03"]);
    scratch.sh("cvs-report blocked").says("no firewall blocks its port");
    scratch.sh("cvs-report locked").exits(1).says("ulimit -l");
    assert_eq!(scratch.sh("cvs-report locked --exclude").stdout, "");
    scratch.sh("cvs-report lost").exits(3).says("there is no ib_write_bw in nowhere");
}

#[test]
fn counters_that_rise_are_shown_and_a_repaired_nic_passes_again() {
    let Some(cluster) = Cluster::new(4) else { return };
    let script = format!(
        "(until [ -s run/steps/*/raw/node02.1.perftest.log ]; do sleep 0.05; done; echo 905 >node02/{}) &
         STAND_IN_PERFTEST_FAULTS=slow:node02:mlx5_1,late:node04:mlx5_0 run run ib_write_bw ib_send_bw
         cp -a run again; cp -a run mended; cp -a run lenient
         run again --only-failed; run mended --only-failed --note 'new cable'",
        port(1, "hw_counters/np_cnp_sent")
    );
    cluster.run("", &script);
    let (scratch, report) = (&cluster.scratch, cluster.scratch.report("run"));
    assert!(
        report["findings"][0]["evidence"].to_string().contains("counters: np_cnp_sent +900"),
        "{report:#}"
    );
    assert_eq!(
        report["findings"][0]["checks"],
        serde_json::json!(["ibperf/ib_send_bw", "ibperf/ib_write_bw"])
    );
    assert_eq!(node_statuses(&scratch.report("again")), ["pass", "warn", "pass", "pass"]);
    assert_eq!(node_statuses(&scratch.report("mended")), ["pass"; 4]);
    scratch.write("lenient.json", r#"{"ibperf": {"btol": 0.1, "floor": 0}}"#);
    scratch.sh("cvs-report lenient --config lenient.json").exits(0);
}

#[test]
fn a_node_that_dies_is_named_and_the_others_finish_without_repeating_what_was_done() {
    let Some(cluster) = Cluster::new(5) else { return };
    let script =
        "(until grep -qs case_ended run/steps/*/node01.0.jsonl; do sleep 0.05; done; slurm-lab kill node03) &
                  STAND_IN_PERFTEST_FAULTS=late:node02:mlx5_0 run run ib_write_lat ib_write_bw --timeout 10";
    cluster.run("", script);
    assert_code(&cluster.scratch, "run", "1");
    let report = cluster.scratch.report("run");
    assert_eq!(places(&report, "findings"), ["node node03"]);
    assert_eq!(node_statuses(&report), ["pass", "pass", "fail", "pass", "pass"], "{report:#}");
    assert_eq!(
        of_metric(&cluster.scratch, "run", "bw_avg").iter().filter(|row| row["node"] == "node05").count(),
        2 * 2
    );
    assert_eq!(
        cluster
            .commands("run", "node01")
            .iter()
            .filter(|command| command.starts_with("ib_write_lat"))
            .count(),
        2 * 2
    );
}

#[test]
#[ignore = "writes the sample run of the current format, which is kept unchanged once that format is released"]
fn write_sample_run() {
    let cluster = Cluster::new(3).unwrap();
    cluster.run("", "STAND_IN_PERFTEST_FAULTS=retries:node02:mlx5_1 run run ib_write_lat ib_write_bw");
    cluster.scratch.keep_as_sample("ibperf");
}

#[test]
fn the_sample_of_format_1_opens_whole() {
    let (scratch, sample) =
        (Scratch::new(), checkout().join("tests/samples/format-1-ibperf").display().to_string());
    let report = scratch.report(&sample);
    assert_eq!((places(&report, "findings"), entries(&report, "unknown")), (vec![NIC.into()], vec![]));
    assert_eq!(of_metric(&scratch, &sample, "bw_avg").len(), 4);
}

#[test]
fn two_dead_paths_are_each_named_and_their_ends_are_measured_with_others() {
    let Some(cluster) = Cluster::new(5) else { return };
    let script =
        "slurm-lab cut-path node01 node02; slurm-lab cut-path node02 node03; run run ib_write_bw --timeout 8";
    cluster.run("", script);
    assert_code(&cluster.scratch, "run", "1");
    let report = cluster.scratch.report("run");
    assert_eq!(places(&report, "findings"), ["path node01,node02", "path node02,node03"]);
    assert_eq!(node_statuses(&report), ["warn", "warn", "warn", "pass", "pass"], "{report:#}");
    let rows = of_metric(&cluster.scratch, "run", "bw_avg");
    for node in ["node01", "node02", "node03"] {
        assert!(rows.iter().any(|row| row["node"] == node || row["peer"] == node), "{node}");
    }
}

#[test]
fn a_sites_cause_fails_a_live_run() {
    let Some(cluster) = Cluster::new(2) else { return };
    cluster.scratch.add_cause("c.json", "number of qps");
    cluster.run("", "run run ib_write_lat --config c.json").says("Mend the gizmo.");
    assert_code(&cluster.scratch, "run", "1");
}
