//! AGFHC, TransferBench and RVS, as a stand-in on nodes that show eight MI300X in `/sys`.

use std::collections::BTreeSet;

use super::judged;
use crate::support::lab::JOB;
use crate::support::tree::{Tree, gpu};
use crate::support::{Ran, Scratch, checkout, corpus, entries, lab, node_statuses, places};

const FIFTH: &str = "0000:65:00.0";

const INSTALL: &str = "
    mkdir -p rocm/bin rocm/share/rocm-validation-suite/conf/MI300X/levels TransferBench/examples agfhc
    for program in rocm/bin/rvs TransferBench/TransferBench agfhc/agfhc; do cp $STAND_IN $program; done
    touch TransferBench/examples/example.cfg; cd rocm/share/rocm-validation-suite/conf
    touch MI300X/levels/rvs_level_{1..5}.conf
    for file in {gpup,gst,iet,pebb,pbqt,peqt,rcqt,tst}_single mem babel MI300X/{gst_single,iet_single,iet_stress}; do
        module=${file#*/}; printf 'actions:\\n- name: %s\\n  module: %s\\n' ${file/\\//_} ${module%_*} >$file.conf
    done";

fn cluster(nodes: usize) -> Option<(Scratch, Vec<Tree>)> {
    let scratch = lab::scratch()?;
    scratch
        .sh(&format!("STAND_IN={}{INSTALL}", checkout().join("tests/stand-ins/burn-in").display()))
        .exits(0);
    let trees = (1..=nodes).map(|number| Tree::healthy(&scratch, &format!("node{number:02}"))).collect();
    Some((scratch, trees))
}

/// `with FAULT DIR ARGUMENTS` runs `cvs-health` on all nodes, with the fault on the second.
fn run(scratch: &Scratch, nodes: usize, script: &str) -> Ran {
    let prelude = format!(
        "for node in node??; do slurm-lab on $node mount --bind $PWD/$node/sys /sys; done; export ROCM_PATH=$PWD/rocm
         {JOB}; with() {{ STAND_IN_BURN=$1:node02 $AS_USER srun -N{nodes} --kill-on-bad-exit=0 cvs-health --out \"${{@:2}}\"; }}"
    );
    lab::run_shared(scratch, &format!("--nodes {nodes}"), &format!("{prelude}\n{script}"))
}

fn commands(scratch: &Scratch, run: &str) -> String {
    scratch
        .sh(&format!("grep -h '^[$] ' {run}/steps/*/raw/node01.*"))
        .stdout
        .replace(&scratch.path("").display().to_string(), "")
}

#[test]
fn p11_every_case_runs_from_the_job_script_and_from_srun() {
    let Some((scratch, _)) = cluster(2) else { return };
    scratch.write("sudo", "#!/bin/sh\nshift; exec \"$@\"\n");
    let script = "job -N2 --time=3-0 share/health.sbatch agfhc csp transferbench rvs --out job -- --level 0
                  install sudo target/debug/; srun -N2 cvs-health --out root --sudo test_rvs_level_config peqt_single iet_single test_agfhc_hbm";
    run(&scratch, 2, script).exits(0).says("PASS: 2 nodes: 2 pass").says("node02: PASS in root");
    let passed = scratch
        .rows("job root")
        .into_iter()
        .filter(|row| row["metric"].is_empty() && row["status"] == "pass");
    let passed = BTreeSet::from_iter(passed.map(|row| row["test"].clone()));
    let listed = scratch.sh("cvs list health").stdout;
    let cases = Vec::from_iter(listed.lines().skip(8).map(|line| line.split(' ').next().unwrap()));
    assert!(cases.len() == 37 && cases.iter().all(|&case| passed.contains(case)), "{passed:?}");

    let (of_job, of_root) = (commands(&scratch, "job"), commands(&scratch, "root"));
    for words in [
        "agfhc -r all_lvl5 -o ",
        "agfhc -t 'hbm:d=00h01m30s' -o ",
        "conf/MI300X/gst_single.conf",
        "conf/mem.conf -d 3",
        "'GFX_UNROLL=32' 'SWEEP_MIN=32' stdbuf",
    ] {
        assert!(of_job.contains(words), "no {words} in {of_job}");
    }
    assert!(!of_job.contains("sudo") && !of_job.contains("recipe-info"));
    assert!(
        of_root.contains(
            "$ sudo -n env timeout --foreground --kill-after=3 25201s stdbuf -oL rocm/bin/rvs -r 4 -d 3"
        ),
        "{of_root}"
    );
}

#[test]
fn standard_runs_on_the_oldest_and_the_newest_tools_and_an_unknown_one_gets_a_word() {
    let Some((scratch, _)) = cluster(2) else { return };
    let script = "on() { STAND_IN_TRANSFERBENCH=$1 STAND_IN_RVS=$2 srun -N2 cvs-health --out \"${@:3}\"; }
                  on 1.52 1.1.0 oldest standard; on 1.67.00 1.7.0 newest standard
                  on 1.66.02 1.2.0 between transferbench; on 1.80.00 1.7.0 newer a2a; on 1.52 1.1.0 lacking a2asweep";
    run(&scratch, 2, script);
    let cases = |run: &str, status: &str| {
        let rows =
            scratch.rows(run).into_iter().filter(|row| row["metric"].is_empty() && row["status"] == status);
        BTreeSet::from_iter(rows.map(|row| row["test"].clone()))
    };
    for (run, some) in [("oldest", "gst_single"), ("newest", "level_config")] {
        // The tree's GPUs are only files, so the built-in check cannot run.
        let report = judged(&scratch, run, "incomplete");
        assert_eq!(Vec::from_iter(cases(run, "unknown")), ["gpu"], "{report:#}");
        let passed = cases(run, "pass");
        assert!(
            [some, "test_transfer_bench_scaling", "test_transfer_bench_schmoo"]
                .iter()
                .all(|&own| passed.contains(own))
        );
        assert_eq!(passed.contains("test_transfer_bench_a2asweep"), run == "newest");
        assert!(!report["notes"].to_string().contains("that we know"));
    }
    let recorded = scratch.report("oldest")["collected"].to_string();
    assert!(
        ["TransferBench 1.52", "RVS 1.1.0", "AGFHC 1.23.2"].iter().all(|version| recorded.contains(version)),
        "{recorded}"
    );
    judged(&scratch, "between", "pass");
    scratch
        .sh("cvs-report newer")
        .exits(0)
        .says("On node[01-02], TransferBench 1.80.00 is newer than those that we know");
    scratch.sh("cvs-report lacking").exits(3).says("this version of TransferBench lacks it");
}

#[test]
fn refused_settings_and_a_lost_transfer_fail_the_run_and_exclude_no_node() {
    let Some((scratch, _)) = cluster(2) else { return };
    let script = "GFX_UNROLL=9 with none all a2a p2p
                  srun -N2 bash -c '[ $SLURMD_NODENAME = node01 ] || export GFX_UNROLL=9; exec cvs-health a2a --out one'
                  with zero new a2asweep; STAND_IN_TRANSFERBENCH=1.66.02 with zero old a2asweep";
    run(&scratch, 2, script);
    for (run, place, words) in [
        ("all", "cluster node01,node02", "TransferBench 1.67.00 refused its options: [gfx.unrollFactor]"),
        ("one", "ambiguous node02", "refused its options"),
        ("new", "ambiguous node02", "0.00 for a transfer that failed"),
        ("old", "ambiguous node02", "0.00 for a transfer that failed"),
    ] {
        let report = judged(&scratch, run, "fail");
        assert_eq!(places(&report, "findings"), [place], "{report:#}");
        assert!(entries(&report, "findings")[0].contains(words), "{report:#}");
    }
    assert_eq!(scratch.report("one")["findings"][0]["code"], "health.bad_options");
}

#[test]
fn rvs_gets_the_targets_of_a_gpus_variant_where_it_has_them() {
    let Some((scratch, trees)) = cluster(2) else { return };
    (0..8).for_each(|slot| trees[0].set(&gpu(slot, "device"), "0x74a9"));
    let script = "(cd rocm/share/*/conf; mkdir MI300X-HF; cp MI300X/iet_stress.conf MI300X-HF)
                  with none run iet_stress gst_single";
    run(&scratch, 2, script).exits(0);
    let of_variant = commands(&scratch, "run");
    assert!(
        of_variant.contains("MI300X-HF/iet_stress.conf") && of_variant.contains("MI300X/gst_single.conf")
    );
    scratch.sh("cat run/steps/*/raw/node02.*").says("MI300X/iet_stress.conf");
}

#[test]
fn p1_a_tool_that_crashes_hangs_prints_nothing_or_drops_a_gpu_is_no_pass_and_no_gpus_fault() {
    let Some((scratch, _)) = cluster(2) else { return };
    let script = "cases='healthcheck a2asweep a2a gst_single mem_test test_agfhc_gfx_lvl1'
                  for fault in crash silent drop; do with $fault $fault $cases; done
                  with hang hang a2a --timeout 5
                  for fault in idle hasty; do with $fault $fault test_agfhc_all_lvl5; done
                  with refuse refuse healthcheck test_agfhc_gfx_lvl1; with none user level_config";
    run(&scratch, 2, script);
    let unfinished = |run: &str| {
        scratch
            .rows(run)
            .into_iter()
            .filter(|row| row["metric"].is_empty() && ["fail", "unknown"].contains(&row["status"].as_str()))
            .count()
    };
    assert_eq!(
        entries(&judged(&scratch, "crash", "fail"), "findings"),
        ["node node02: the tool died of signal 11", "ambiguous node02: the tool died of signal 11"],
        "AGFHC's case is not tried again"
    );
    assert_eq!(["crash", "silent", "drop"].map(unfinished), [6, 6, 5]);
    for (run, words) in [
        ("silent", "the output lacks"),
        ("drop", "gpu node02 0000:85:00.0: the table has no result for it"),
        ("drop", "AGFHC covered 7 of 8 GPUs"),
        ("hang", "it hung: it printed nothing for 5 s"),
        ("idle", "AGFHC reported success, and executed none"),
        ("hasty", "it ended after 3 s"),
        ("refuse", "healthcheck preset is currently only supported"),
        ("refuse", "must be run as root"),
    ] {
        let report = judged(&scratch, run, "incomplete");
        assert!(entries(&report, "unknown").concat().contains(words), "{run}: {report:#}");
        assert_eq!(node_statuses(&report), ["pass", "unknown"]);
    }
    assert_eq!(
        entries(&judged(&scratch, "user", "incomplete"), "unknown"),
        ["node node01,node02: it cannot be tested here: peqt needs root; add --sudo"]
    );
}

#[test]
fn p12_one_bad_gpu_or_link_among_four_nodes_is_named_with_its_serial_number() {
    let Some((scratch, _)) = cluster(4) else { return };
    scratch.write("c.json", r#"{"rvs": {"tests": [{"name": "gst_single", "fail_regex_pattern": "pass: FLASE"}, {"name": "gpup_single", "fail_regex_pattern": "simd_count"}]}}"#);
    let script = "with weak weak a2a p2p scaling gst_single babel_stream pebb_single; with link link a2a; with weak-once noise a2a
                  with fail failed gst_single test_agfhc_gfx_lvl1 level_config --config c.json; with fail health healthcheck
                  STAND_IN_RVS=1.2.0 with fail old gst_single; STAND_IN_RVS=1.2.0 with none sound gst_single
                  with wrong wrong mem_test a2a; with none own gpup_single --config c.json";
    run(&scratch, 4, script);
    for (run, checks) in [("weak", 6), ("failed", 3), ("old", 1)] {
        let report = judged(&scratch, run, "fail");
        assert_eq!(places(&report, "findings"), [format!("gpu node02 {FIFTH}")], "{run}: {report:#}");
        assert!(entries(&report, "findings")[0].ends_with("(serial number SYNTHETIC5)"));
        assert_eq!(report["findings"][0]["checks"].as_array().unwrap().len(), checks, "{run}: {report:#}");
    }
    for run in ["link", "health"] {
        assert_eq!(
            places(&judged(&scratch, run, "fail"), "findings"),
            [format!("gpu node02 0000:35:00.0,{FIFTH}")]
        );
    }
    for run in ["noise", "sound"] {
        assert_eq!(node_statuses(&judged(&scratch, run, "pass")), ["pass"; 4]);
    }
    let wrong = judged(&scratch, "wrong", "fail");
    assert_eq!(wrong["findings"][0]["checks"].as_array().unwrap().len(), 2, "{wrong:#}");
    assert_eq!(scratch.sh("cvs-report wrong --exclude").stdout, "node02\n");
    judged(&scratch, "own", "fail");
}

#[test]
fn p38_cvs_s_configs_run_unchanged_and_their_limits_judge_only_their_own_model() {
    let (Some(corpus), Some((scratch, trees))) = (corpus(), cluster(3)) else { return };
    (0..8).for_each(|slot| trees[2].set(&gpu(slot, "device"), "0x75a3"));
    let script = format!(
        "for release in 2025-11 2026-08; do
             cp {}/cvs-configs/$release/config_file/health/mi300_health_config.json .
             with none $release transferbench --config_file mi300_health_config.json 2>>warnings
         done
         sed -i s/320.0/400/ mi300_health_config.json; with none strict a2a --config mi300_health_config.json
         with none generic iet_stress",
        corpus.display()
    );
    run(&scratch, 3, &script);
    assert!(!scratch.read("warnings").contains("warning"), "{}", scratch.read("warnings"));
    judged(&scratch, "2025-11", "pass");
    judged(&scratch, "2026-08", "pass");
    let strict = judged(&scratch, "strict", "fail");
    assert_eq!(node_statuses(&strict), ["fail", "fail", "pass"]);
    assert!(entries(&strict, "findings")[0].ends_with("rtotal is below gpu_to_gpu_a2a_rtotal, 400 GB/s"));
    assert!(strict["notes"].to_string().contains("so MI355X was held only to its peers"));
    scratch.sh("cvs-report generic").exits(3).says("RVS has no iet_stress.conf for MI355X");

    scratch.write("c.json", r#"{"agfhc": {"path": "<changeme>", "log_dir": "/<changeme>/logs", "package_tar_ball": "<changeme>"}, "rvs": {"path": "<changeme>/bin"}}"#);
    scratch.sh("cvs-health rvs --config c.json --dry-run").exits(0);
    let refused = scratch
        .sh("cvs-health agfhc --config c.json --dry-run")
        .exits(2)
        .says("agfhc.path is")
        .says("agfhc.log_dir is");
    assert!(!refused.stderr.contains("package_tar_ball"));
}

#[test]
fn a_long_run_is_saved_by_the_case_and_resumed_and_a_new_ecc_error_fails() {
    let Some((scratch, trees)) = cluster(2) else { return };
    trees[0].set(&gpu(0, "hwmon/hwmon3/temp2_input"), 71_000);
    let script = format!(
        "job -N2 --time=20 share/health.sbatch a2a test_agfhc_gfx_lvl1 test_agfhc_minihpl --out run; cvs-report run >first.txt
         $AS_USER salloc -N2 --time=1-0 cvs run --resume --out run
         (until [ -e stalled.node01 ] && [ -e stalled.node02 ]; do sleep 0.05; done; scancel --signal=USR1 --batch 3) &
         STAND_IN_BURN=stall job -N2 share/health.sbatch a2a p2p schmoo --out cut; cvs-report cut >second.txt
         $AS_USER srun -N2 cvs-health a2a p2p schmoo --out cut --resume
         (until [ -e ecc/steps/*/raw/node02.* ]; do sleep 0.05; done; printf 'ue: 1\\nce: 0\\n' >node02/{}) &
         with slow ecc a2a",
        gpu(5, "ras/umc_err_count")
    );
    run(&scratch, 2, &script);
    assert!(scratch.read("first.txt").contains("[test_agfhc_minihpl]: it was not started: it needs 265 min"));
    assert!(scratch.read("second.txt").contains("the run was interrupted"), "{}", scratch.read("second.txt"));
    for run in ["run", "cut"] {
        assert_eq!(node_statuses(&judged(&scratch, run, "pass")), ["pass"; 2]);
        assert_eq!(commands(&scratch, run).matches("TransferBench a2a").count(), 1);
    }
    assert!(
        scratch
            .sh("grep -h exam run/steps/*/node01.*")
            .stdout
            .contains(r#""sensor":"temperature","seconds_a_value":1,"values":[71.0"#)
    );
    assert_eq!(places(&judged(&scratch, "ecc", "fail"), "findings"), [format!("gpu node02 {FIFTH}")]);
}

#[test]
fn memory_stays_flat_however_long_the_log() {
    let Some((scratch, _)) = cluster(1) else { return };
    scratch.write("peak.py", "import resource, subprocess, sys\nsubprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)\nprint(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)");
    let script = "STAND_IN_BURN=flood rocm/bin/rvs -c rocm/share/*/conf/mem.conf >long; rocm/bin/rvs -c rocm/share/*/conf/mem.conf >short
                  for log in short long; do python3 peak.py cvs-health import $log --out $log.run; done";
    let peaks =
        Vec::from_iter(scratch.sh(script).exits(0).stdout.lines().map(|kib| kib.parse::<u32>().unwrap()));
    assert!(peaks[1] < peaks[0] + 4096, "{peaks:?} KiB, for a log of 9 MB");
}

#[test]
#[ignore = "writes the sample run of the current format, which is kept unchanged once that format is released"]
fn write_sample_run() {
    let (scratch, trees) = cluster(2).unwrap();
    trees[0].set(&gpu(0, "hwmon/hwmon3/temp2_input"), 71_000);
    run(&scratch, 2, "with fail run gst_single test_agfhc_gfx_lvl1 schmoo");
    scratch.keep_as_sample("health");
}

#[test]
fn the_sample_of_format_1_opens_whole() {
    let (scratch, sample) =
        (Scratch::new(), checkout().join("tests/samples/format-1-health").display().to_string());
    let report = judged(&scratch, &sample, "fail");
    assert_eq!(
        (places(&report, "findings"), entries(&report, "unknown")),
        (vec![format!("gpu node02 {FIFTH}")], vec![])
    );
    assert_eq!(scratch.rows(&sample).iter().filter(|row| row["metric"] == "gflops").count(), 16);
}

#[test]
fn a_sites_cause_fails_a_live_run() {
    let Some((scratch, _)) = cluster(1) else { return };
    scratch.add_cause("c.json", "TransferBench v");
    run(&scratch, 1, "with none run a2a --config c.json; cvs-report run").exits(1).says("Mend the gizmo.");
}
