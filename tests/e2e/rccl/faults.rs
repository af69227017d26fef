//! A live run on this machine in which the tool, or the machine, goes wrong.

use serde_json::json;

use super::{configure, run_here, with_tests};
use crate::support::tree::{Tree, gpu};
use crate::support::{Scratch, available, is_root, places};

#[test]
fn exit_status_0_proves_nothing() {
    let scratch = with_tests(Scratch::new());
    for (fault, flags, code, cause) in [
        ("corrupt", "", 1, "wrong data in 2 results, first 3 elements at 8 GiB out-of-place"),
        ("corrupt", "--regression", 1, "wrong data"),
        ("short", "", 3, "its table has 3 of 4 float rows; the size 8 GiB is missing"),
        ("no-mpi", "--launcher mpirun", 1, "it ran as 8 separate jobs of 1 rank, not as one of 8"),
        ("crash", "", 1, "it ended with status 134 after the row of 4 GiB"),
    ] {
        run_here(&scratch, json!({}), &format!("STAND_IN_FAULT={fault}"), flags).exits(code).says(cause);
    }
    for (body, code, cause) in [
        ("true", 3, "printed nothing of rccl-tests"),
        (
            "exec -a all_reduce_perf rccl-tests-stand-in -b 1G -e 8G -g 4",
            1,
            "it ran with 4 ranks, and 8 were asked for",
        ),
        ("exec -a all_reduce_perf rccl-tests-stand-in -b 1G -e 8G -g 8 -d half", 3, "0 of 4 float rows"),
        (
            "echo '# Reducing maxBytes to 5000000000 due to memory limitation'; exec -a all_reduce_perf rccl-tests-stand-in -b 1G -e 4G -g 8",
            3,
            "do not fit in GPU memory",
        ),
    ] {
        scratch.write("body", format!("#!/bin/bash\n{body}\n"));
        scratch.sh("mkdir -p own; install body own/all_reduce_perf").exits(0);
        run_here(&scratch, json!({}), "", "--tests-dir own").exits(code).says(cause);
    }
}

#[test]
fn a_hang_is_stopped_and_after_two_the_rest_is_not_tried() {
    let scratch = with_tests(Scratch::new());
    let keys = json!({"rccl_collective": ["all_reduce_perf", "gather_perf", "scatter_perf"]});
    configure(&scratch, json!({"no_of_local_ranks": 2, "end_msg_size": "8g"}), keys);
    let script = "STAND_IN_FAULT=hang STAND_IN_HOOK='echo $PPID >>pids' cvs run rccl --config c.json --out run --timeout 3
        code=$?; for pid in $(cat pids); do kill -0 $pid && exit 9; done; exit $code";
    scratch
        .sh_alone(script)
        .exits(3)
        .says("it hung: it made no progress for 3 s, and was stopped, after the row of 4 GiB")
        .says("2 tests in a row");
    assert_eq!(scratch.read("pids").lines().count(), 2);
    run_here(&scratch, json!({"cvs_exec_timeout": 1}), "STAND_IN_FAULT=hang", "")
        .exits(3)
        .says("its time limit of 1 s");
}

#[test]
fn an_interrupted_or_killed_run_is_incomplete_and_keeps_what_it_had() {
    let scratch = with_tests(Scratch::new());
    configure(
        &scratch,
        json!({"no_of_local_ranks": 2}),
        json!({"rccl_collective": ["gather_perf", "reduce_perf", "scatter_perf"]}),
    );
    // The hook's grandparent is cvs-rccl.
    for (signal, words) in [("TERM", "the run was interrupted"), ("KILL", "cvs-rccl ended with status 137")] {
        let hook = format!("[ $0 = gather_perf ] || kill -{signal} $(cut -d\" \" -f4 /proc/$PPID/stat)");
        scratch
            .sh(&format!("STAND_IN_HOOK='{hook}' cvs run rccl --config c.json --out {signal}"))
            .exits(3)
            .says(words)
            .says("gather_perf float on");
    }
    // A chain's next job goes on with a rung whose launch says so.
    let hook = "[ $0 = gather_perf ] || { kill -USR1 $(cat supervisor); sleep 5; }";
    scratch
        .sh(&format!(
            "STAND_IN_HOOK='{hook}' cvs run rccl --config c.json --out late & echo $! >supervisor; wait $!"
        ))
        .exits(3);
    scratch.sh("cat late/steps/*/launch.json").says("the run was interrupted");
}

#[test]
fn no_gpu_or_no_program_is_no_pass() {
    let scratch = Scratch::new();
    run_here(&scratch, json!({}), "", "").exits(3).says("run cvs-rccl install");
    let scratch = with_tests(scratch);
    run_here(&scratch, json!({"no_of_local_ranks": 1}), "", "").exits(3).says("a collective needs two GPUs");
    // Older nccl-tests have no alltoallv, which matters only to someone who asks for it.
    scratch.sh("rm rccl-tests/build/alltoallv_perf").exits(0);
    run_here(&scratch, json!({"rccl_collective": null, "start_msg_size": "8g"}), "", "")
        .exits(0)
        .says("has no alltoallv_perf");
    run_here(&scratch, json!({}), "", "--test all_reduce_perf,alltoallv_perf")
        .exits(3)
        .says("has no alltoallv_perf");
    scratch.sh("rm rccl-tests/build/gather_perf").exits(0);
    run_here(&scratch, json!({"rccl_collective": null, "start_msg_size": "8g"}), "", "")
        .exits(3)
        .says("has no gather_perf");
}

#[test]
fn a_later_step_clears_a_crash_with_a_warning_but_never_wrong_data() {
    let scratch = with_tests(Scratch::new());
    for (fault, code, words) in [("crash", 0, "intermittent"), ("corrupt", 1, "wrong data")] {
        run_here(&scratch, json!({}), &format!("STAND_IN_FAULT={fault}"), "").exits(1);
        scratch.sh("cvs run rccl --config c.json --out run").exits(code).says(words);
    }
}

#[test]
fn a_node_is_held_to_the_links_that_it_shows() {
    if !available(is_root(), "mounting a node's /sys needs root") {
        return;
    }
    let scratch = with_tests(Scratch::new());
    Tree::healthy(&scratch, "node");
    let at_half = r#"STAND_IN_FAULT=slow unshare --mount sh -c 'mount --bind node/sys /sys && exec "$@"' -"#;
    run_here(&scratch, json!({}), at_half, "").exits(1).says("the 7 xGMI links of 64 GB/s of each MI300X");
    let plan: serde_json::Value =
        serde_json::from_str(&scratch.sh("cat run/steps/*/plan.json").stdout).unwrap();
    let links = plan["config"]["links"].as_object().unwrap().values().next().unwrap();
    let nic = json!({"gbit_per_s": 400.0, "pcie": {"gt_per_s": 32.0, "lanes": 16}});
    assert_eq!(links["nics"], json!(vec![nic; 8]));
}

#[test]
fn p8_p22_new_errors_fail_a_check_of_the_node_and_not_the_collective() {
    if !available(is_root(), "mounting a node's /sys needs root") {
        return;
    }
    let scratch = with_tests(Scratch::new());
    Tree::healthy(&scratch, "node");
    scratch.write(
        "hook",
        format!(
            "[ $1 = gather_perf ] || exit 0
             printf 'ue: 50\\nce: 0\\nde: 0\\n' >node/{}; printf 'ue: 0\\nce: 4\\n' >node/{}
             echo '3,900,5000000,-;amdgpu 0000:25:00.0: amdgpu: GPU reset begin!' >>node/dev/kmsg",
            gpu(2, "ras/umc_err_count"),
            gpu(3, "ras/gfx_err_count")
        ),
    );
    let on_the_node = r#"STAND_IN_HOOK='sh hook $0' unshare --mount sh -c 'mount --bind node/sys /sys && mount --bind node/dev/kmsg /dev/kmsg && exec "$@"' -"#;
    // With no no_of_local_ranks, the node's own GPUs are counted.
    let keys = json!({"no_of_local_ranks": null, "rccl_collective": ["reduce_perf", "gather_perf", "scatter_perf"],
        "cvs_params": {"report_ecc_delta": "True", "report_ecc_blocks": ["umc"], "dmesg_during_test": "True", "cluster_snapshot_debug": "True"}});
    let ran = run_here(&scratch, keys, on_the_node, "").exits(1).says("with 8 GPUs a node");
    let ran = ran
        .says("umc uncorrectable of 0000:35:00.0 rose from 0 to 50 during gather_perf float")
        .says("0 50 +50");
    assert_eq!(ran.stderr.matches("ECC on ").count(), 3);
    assert!(
        !ran.stderr.contains("GFX")
            && !ran.stdout.contains("gfx corrected")
            && !ran.stdout.contains("later test"),
        "{ran:?}"
    );
    let report = scratch.report("run");
    assert_eq!(
        Vec::from_iter(places(&report, "findings").iter().map(|place| place.rsplit(' ').next().unwrap())),
        ["0000:25:00.0", "0000:35:00.0"]
    );
    assert_eq!(
        Vec::from_iter(report["sweeps"].as_array().unwrap().iter().map(|sweep| &sweep["status"])),
        ["pass"; 3]
    );
}

#[test]
fn a_setting_that_hangs_or_crashes_neither_ends_the_sweep_nor_blames_the_node() {
    let scratch = with_tests(Scratch::new());
    let sweep =
        json!({"regression": {"NCCL_ALGO": ["Ring", "Tree"], "NCCL_PROTO": ["Simple", "LL", "LL128"]}});
    run_here(&scratch, sweep.clone(), "STAND_IN_FAULT=crash STAND_IN_ALGO=Ring", "--regression").exits(1);
    assert_eq!(scratch.sh("cvs-report run --exclude").stdout, "");
    let script =
        "STAND_IN_FAULT=hang STAND_IN_ALGO=Ring cvs-rccl --config c.json --out hang --regression --timeout 3";
    scratch.sh_alone(script).exits(3).says("export NCCL_ALGO=Tree");
    assert_eq!(scratch.sh("ls hang/steps/*/raw/*.log | wc -l").stdout, "5\n");
}

#[test]
fn split_groups_fail_and_a_rank_list_that_the_tool_cut_short_does_not() {
    let scratch = with_tests(Scratch::new());
    let filtered = |filter: &str, ranks: u32| {
        scratch.write("body", format!("#!/bin/bash\nrccl-tests/build/all_reduce_perf \"$@\" | {filter}\n"));
        scratch.sh("mkdir -p own; install body own/all_reduce_perf").exits(0);
        run_here(&scratch, json!({"no_of_local_ranks": ranks}), "", "--tests-dir own")
    };
    filtered("sed '/Rank  [4-7]/s/Group  0/Group  1/'", 8).exits(1).says("Unset NCCL_TESTS_SPLIT");
    filtered("grep -Ev 'Rank (2[3-9]|[3-6][0-9])'", 64).exits(0);
}

#[test]
fn the_result_file_of_a_failed_or_unfinished_run_does_not_import_as_a_pass() {
    let scratch = with_tests(Scratch::new());
    for (fault, code) in [("no-mpi", 1), ("crash", 1), ("short", 3)] {
        run_here(
            &scratch,
            json!({"rccl_result_file": "r.json", "no_of_local_ranks": 2}),
            &format!("STAND_IN_FAULT={fault}"),
            "--launcher mpirun",
        )
        .exits(code);
        scratch.sh(&format!("cvs-rccl import r.json --out {fault}")).exits(code);
        scratch
            .sh("cvs generate heatmap -a r.json -r r.json")
            .says("a run failed, or did not come to its end");
    }
}

#[test]
fn a_resumed_run_launches_only_what_was_left_and_writes_whole_result_files() {
    let scratch = with_tests(Scratch::new());
    configure(
        &scratch,
        json!({"no_of_local_ranks": 2, "rccl_result_file": "r.json"}),
        json!({"rccl_collective": ["gather_perf", "reduce_perf"]}),
    );
    let hook = "[ $0 = gather_perf ] || { kill $(cut -d\" \" -f4 /proc/$PPID/stat); sleep 9; }";
    scratch.sh(&format!("STAND_IN_HOOK='{hook}' cvs run rccl --config c.json --out run")).exits(3);
    scratch.sh("STAND_IN_HOOK='echo $0 >>seen' cvs run --resume --out run").exits(0);
    scratch
        .sh("STAND_IN_HOOK='echo $0 >>seen' cvs run --resume --out run")
        .exits(0)
        .says("nothing left to do");
    assert_eq!(scratch.read("seen"), "reduce_perf\n");
    assert_eq!(super::json_file(&scratch, "r.json").as_array().unwrap().len(), 100);
}

#[test]
fn a_driver_that_stops_making_progress_is_stopped_like_any_step_and_a_slow_one_is_not() {
    let scratch = with_tests(Scratch::new());
    configure(
        &scratch,
        json!({"no_of_local_ranks": 2}),
        json!({"rccl_collective": ["gather_perf", "reduce_perf"]}),
    );
    // The hook's grandparent is cvs-rccl.
    let hook = "[ $0 = gather_perf ] || kill -STOP $(cut -d\" \" -f4 /proc/$PPID/stat)";
    scratch
        .sh(&format!("STAND_IN_HOOK='{hook}' cvs run rccl --config c.json --out frozen --timeout 2"))
        .exits(3)
        .says("the step made no progress for 2 s, and was stopped")
        .says("gather_perf float on");
    let slow = "STAND_IN_HOOK='[ $0 = gather_perf ] || sleep 11' cvs run rccl --config c.json --out slow --timeout 1 -- --timeout 60";
    scratch.sh(slow).exits(0);
}

#[test]
fn a_failed_snapshot_costs_only_that_snapshot() {
    let scratch = with_tests(Scratch::new());
    let keys = json!({"rccl_collective": ["gather_perf", "reduce_perf", "scatter_perf"]});
    // The first call is for the baseline, which is asked for twice.
    for (failing, code, lost) in
        [("1", 0, None), ("1|2", 3, Some("the start")), ("2", 3, Some("gather_perf float"))]
    {
        crate::snapshot::fail_snapshots(&scratch, failing);
        run_here(&scratch, keys.clone(), "", "").exits(code).says("[3/3] scatter_perf float: pass");
        let unknown = crate::support::entries(&scratch.report("run"), "unknown");
        let reasons = Vec::from_iter(unknown.iter().map(|entry| entry.split_once(": ").unwrap().1));
        assert_eq!(
            reasons,
            Vec::from_iter(lost.map(|test| format!("it gave no snapshot after {test} (no room)")))
        );
    }
}

#[test]
fn a_sites_cause_fails_a_live_run() {
    let scratch = with_tests(Scratch::new());
    configure(
        &scratch,
        json!({"no_of_local_ranks": 8, "rccl_collective": "all_reduce_perf", "start_msg_size": "8g", "end_msg_size": "8g"}),
        json!({}),
    );
    scratch.add_cause("c.json", "using devices");
    scratch.sh("cvs-rccl --config c.json --out run").exits(1).says("Mend the gizmo.");
}
