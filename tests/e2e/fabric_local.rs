//! `cvs-fabric` on real MPI ranks of this machine.

use std::collections::BTreeSet;

use crate::support::{Scratch, entries, node_statuses};

/// Three ranks, of which the second has a fault.
fn with_fault(fault: &str, flags: &str) -> String {
    let program = format!("cvs-fabric --out run {flags}");
    let faulty = format!("env FAULTY_MPI={fault} LD_PRELOAD=$PWD/target/debug/libfaulty_mpi.so {program}");
    format!("mpirun --oversubscribe -np 1 {program} : -np 1 {faulty} : -np 1 {program}")
}

#[test]
fn with_no_slurm_both_suites_run_here_into_one_report() {
    let scratch = Scratch::new();
    scratch.sh("$AS_USER cvs run hostcheck os_release kernel_version --out run").exits(0);
    let page = scratch.path("run/report.html");
    scratch
        .sh("$AS_USER cvs run fabric --out run -- -B 4M")
        .exits(0)
        .says(&format!("Report: {}", page.display()))
        .says("lat rounds: ");
    let rows = scratch.rows("run");
    assert_eq!(
        BTreeSet::from_iter(rows.iter().map(|row| row["test"].as_str())),
        BTreeSet::from(["bw", "kernel_version", "lat", "os_release"])
    );
    assert!(scratch.read("run/report.html").contains("<canvas"));
}

#[test]
fn an_odd_count_measures_every_pair_and_sums_both_directions() {
    let scratch = Scratch::new();
    scratch.sh("mpirun --oversubscribe -np 5 cvs-fabric --out run -B 100001 -b 300 -L 3 -l 100").exits(0);
    let rows = scratch.rows("run");
    let of = |metric: &'static str| rows.iter().filter(move |row| row["metric"] == metric);
    for (metric, unit, size, count) in [
        ("bandwidth", "MB/s", "100001", 20),
        ("bandwidth_sum", "MB/s", "100001", 10),
        ("latency", "us", "3", 20),
    ] {
        let pairs = BTreeSet::from_iter(of(metric).map(|row| (&row["device"], &row["peer_device"])));
        assert_eq!((pairs.len(), of(metric).count()), (count, count), "{metric}");
        assert!(
            of(metric)
                .all(|row| row["node"] == row["peer"] && row["unit"] == unit && row["size_bytes"] == size)
        );
    }
    let total = |metric| of(metric).map(|row| row["value"].parse::<f64>().unwrap()).sum::<f64>();
    assert!((total("bandwidth") / total("bandwidth_sum") - 1.0).abs() < 1e-4);
}

#[test]
fn one_flipped_bit_in_one_message_fails() {
    for flags in ["-d bw -B 256K", "-d bw -U -B 3", "-d lat -L 8"] {
        let scratch = Scratch::new();
        scratch.sh(&with_fault("corrupt", flags)).exits(1).says("1 message did not arrive as sent");
        let failed = Vec::from_iter(
            scratch
                .rows("run")
                .into_iter()
                .filter(|row| row["status"] == "fail" && row["metric"] != "bandwidth_sum"),
        );
        assert!(failed.len() == 1 && failed[0]["device"] == "rank1", "{flags}: {failed:?}");
    }
}

#[test]
fn ltol_judges_against_the_least_and_x_turns_retests_off() {
    let scratch = Scratch::new();
    scratch
        .sh_alone(&with_fault("crawl", "-d lat -l 7 --ltol 1.5"))
        .exits(1)
        .says("high latency")
        .says("retest 4");
    let once = scratch.sh_alone(&with_fault("crawl", "-d lat -l 7 --ltol 1.5 -x")).exits(1);
    assert!(!once.stderr.contains("retest"), "{once:?}");
}

#[test]
fn a_saved_run_is_judged_again_under_other_limits() {
    let scratch = Scratch::new();
    scratch.write("strict.json", r#"{"fabric": {"min_bandwidth": "1e9 MB/s"}}"#);
    scratch.sh("cvs run fabric bw --out run -- -B 1M").exits(0);
    scratch
        .sh("cvs-report run --config strict.json")
        .exits(1)
        .says("against a limit of 1000000000 (min_bandwidth)");
    scratch.sh("cvs-report run").exits(0);
}

#[test]
fn one_rank_checks_nothing_and_says_so() {
    let scratch = Scratch::new();
    scratch.sh("mpirun -np 1 cvs-fabric --out run").exits(3).says("nobody to talk to");
    scratch.sh("cvs-report run").exits(3);
}

#[test]
fn ranks_agree_that_one_of_them_cannot_write() {
    let scratch = Scratch::new();
    let ranks = "mpirun --oversubscribe -np 1 cvs-fabric --out run : -np 1 --wdir /proc cvs-fabric --out run";
    scratch.sh(ranks).exits(2).says("cannot use run as the run directory");
    scratch.sh("cvs-report run").exits(3);
}

#[test]
fn a_launch_that_fails_is_not_hidden_by_an_earlier_pass() {
    let scratch = Scratch::new();
    scratch.sh("cvs run fabric --out run -- -B 1M").exits(0);
    scratch.sh("PATH=/nowhere target/debug/cvs run fabric --out run").exits(3).says("install Open MPI");
    assert_eq!(node_statuses(&scratch.report("run")), ["unknown"]);
    scratch.sh("cvs run fabric --out run -- -B 1M").exits(0);
}

#[test]
fn a_signal_stops_the_ranks_and_leaves_an_incomplete_report() {
    let scratch = Scratch::new();
    let script = "cvs run fabric lat --out run -- -l 4000000000 & supervisor=$!
                  until ls run/steps/*/*.1.jsonl 2>/dev/null; do sleep 0.1; done
                  kill -TERM $supervisor; wait $supervisor";
    scratch.sh(script).exits(3);
    assert!(entries(&scratch.report("run"), "unknown")[0].contains("the run was interrupted"));
    assert!(scratch.path("run/report.html").exists());
    let survivors = scratch.sh("grep -lsa -- \"--out=$PWD/[r]un\" /proc/[0-9]*/cmdline");
    assert_eq!(survivors.stdout, "");
}

#[test]
fn a_terminal_gets_a_bar() {
    let ran = Scratch::new()
        .sh("TERM=xterm script -qec 'stty cols 100; cvs run fabric bw --ranks 4' /dev/null")
        .exits(0)
        .says("bw rounds [");
    assert!(!ran.stdout.contains("rounds: "), "{ran:?}");
}
