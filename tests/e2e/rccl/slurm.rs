//! The job scripts and the chain on real Slurm, as an ordinary user.

use serde_json::{Value, json};

use super::{configure, gates, with_tests};
use crate::support::lab::JOB;
use crate::support::tree::{Tree, gpu};
use crate::support::{Scratch, checkout, entries, lab, node_statuses, places};

fn cluster() -> Option<Scratch> {
    lab::scratch().map(with_tests)
}

fn small(scratch: &Scratch, keys: Value) {
    let usual = json!({"no_of_local_ranks": 2, "rccl_collective": ["all_reduce_perf"], "start_msg_size": "1m", "end_msg_size": "4m",
        "results": {"all_reduce_perf": {"bus_bw": {"1m": 0.001}}}});
    configure(scratch, usual, keys);
}

fn commands(scratch: &Scratch, run: &str) -> String {
    scratch.sh(&format!("grep -ho '\"command\":\"[^\"]*' {run}/steps/*/*.jsonl")).stdout
}

#[test]
fn the_main_job_needs_no_config_and_says_that_virtual_links_set_no_limit() {
    let Some(scratch) = cluster() else { return };
    let script = format!("{JOB}; STAND_IN_MEMORY=256K job -A team share/rccl_multinode.sbatch");
    lab::run(&scratch, "--nodes 3 --gpus 8 --rate 800", &script)
        .exits(3)
        .says("its speed was held to nothing")
        .says("Give a limit (rccl.results)")
        .says("on node[01-02], together, with 8 GPUs a node")
        .says("transport: pass: RCCL uses IB");
    let report = scratch.report("cvs-runs/1");
    assert_eq!((report["sweeps"].as_array().unwrap().len(), entries(&report, "unknown").len()), (11, 1));
    assert!(
        commands(&scratch, "cvs-runs/1")
            .lines()
            .all(|command| command.contains("--ntasks=16 ") && command.contains("--gres=gpu:8"))
    );
    assert!(
        scratch
            .sh("cmp rccl_perf_report_*.html cvs-runs/1/report.html && cat rccl_perf_report_*")
            .stdout
            .contains("RCCL Multi Node Performance Report</title>")
    );
}

#[test]
fn the_three_job_scripts_run_under_srun_and_mpirun_and_every_node_gets_the_script_and_its_gpus() {
    let Some(scratch) = cluster() else { return };
    scratch.write("env.sh", "MARK=sourced NCCL_ALGO=Other");
    small(&scratch, json!({"env_source_script": "env.sh", "regression": {"NCCL_ALGO": ["Tree", "Ring"]}}));
    let script = format!(
        "{JOB}; for launcher in srun mpirun; do for name in multinode singlenode regression; do
            STAND_IN_HOOK='echo $(hostname) $MARK $NCCL_ALGO $CUDA_VISIBLE_DEVICES >>'$launcher-$name.seen \
                job -N2 share/rccl_$name.sbatch --config c.json --launcher $launcher --out $launcher-$name || exit
         done; done"
    );
    lab::run(&scratch, "--nodes 2 --gpus 8 --rate 400", &script).exits(0);
    for launcher in ["srun", "mpirun"] {
        for (name, algorithms) in [
            ("multinode", &["Other"][..]),
            ("singlenode", &["Other"]),
            ("regression", &["Other", "Ring", "Tree"]),
        ] {
            let run = format!("{launcher}-{name}");
            let lines = ["node01", "node02"].map(|node| {
                String::from_iter(
                    algorithms
                        .iter()
                        .map(|algorithm| format!("{node} sourced {algorithm} 0,1,2,3,4,5,6,7\n")),
                )
            });
            assert_eq!(scratch.sh(&format!("sort -u {run}.seen")).stdout, lines.concat(), "{run}");
            assert!(
                commands(&scratch, &run)
                    .lines()
                    .all(|command| command.contains("mpirun -np") == (launcher == "mpirun")),
                "{run}"
            );
            assert_eq!(node_statuses(&scratch.report(&run)), ["pass"; 2]);
        }
        assert_eq!(
            scratch.report(&format!("{launcher}-regression"))["rankings"][0]["exports"],
            json!(["export NCCL_ALGO=Ring"])
        );
    }
}

#[test]
fn a_slowed_node_lowers_the_bandwidth_below_its_limit() {
    let Some(scratch) = cluster() else { return };
    // The links carry 0.1 GB/s, and the slowed one at most 0.02. TCP's retransmissions may lower either.
    small(
        &scratch,
        json!({"no_of_local_ranks": 1, "verify_bus_bw": true, "results": {"thor": {"all_reduce_perf-float-3": {"4m": {"bus_bw": 0.03}}}}}),
    );
    let script = format!(
        "{JOB}; job -N3 share/rccl_multinode.sbatch --config c.json --out healthy || exit 9
         slurm-lab slow node02 160; job -N3 share/rccl_multinode.sbatch --config c.json --out run"
    );
    lab::run(&scratch, "--nodes 3 --gpus 8 --rate 800", &script).exits(1);
    let gate = gates(&scratch).concat();
    assert!(
        ["0.01", "0.02"]
            .iter()
            .any(|value| gate == format!("bus_bw float 4 MiB: {value} against 0.0285: fail")),
        "{gate}"
    );
    assert_eq!(places(&scratch.report("run"), "findings"), ["ambiguous node01,node02,node03"]);
}

#[test]
fn a_fault_of_one_node_in_a_run_across_nodes_is_never_a_pass() {
    let Some(scratch) = cluster() else { return };
    let limit = json!({"bus_bw": {"1m": 0.001}});
    let results = json!({"reduce_perf": limit, "gather_perf": limit});
    small(
        &scratch,
        json!({"rccl_collective": ["reduce_perf", "gather_perf"], "end_msg_size": "1m", "results": results}),
    );
    let script = format!(
        "{JOB}; export STAND_IN_NODE=node02
         run() {{ job -N2 share/rccl_multinode.sbatch --config c.json --timeout 8 --out \"$@\"; }}
         STAND_IN_FAULT=tcp run tcp
         STAND_IN_FAULT=tcp run swept-tcp -- --regression --test gather_perf
         export STAND_IN_PROGRAM=gather_perf
         for fault in hang crash corrupt; do STAND_IN_FAULT=$fault run $fault; done
         STAND_IN_FAULT=crash run mpirun-crash --launcher mpirun
         unset STAND_IN_NODE STAND_IN_PROGRAM; STAND_IN_FAULT=no-mpi run no-mpi
         squeue --noheader --steps >left"
    );
    lab::run(&scratch, "--nodes 2 --gpus 8 --rate 800", &script);
    for (run, verdict, list, start, cause) in [
        ("tcp", "fail", "findings", "node node02:", "fell back to TCP"),
        ("hang", "incomplete", "unknown", "node node01,node02:", "it hung"),
        ("crash", "fail", "findings", "ambiguous", "the first error on node02"),
        ("mpirun-crash", "fail", "findings", "ambiguous", "the first error on node02"),
        ("corrupt", "fail", "findings", "ambiguous", "wrong data"),
        ("no-mpi", "fail", "findings", "cluster", "4 separate jobs of 1 rank, not as one of 4"),
    ] {
        let report = scratch.report(run);
        let found = entries(&report, list);
        assert!(
            report["verdict"] == verdict
                && found.len() == 1
                && found[0].starts_with(start)
                && found[0].contains(cause),
            "{run}: {found:?}, and {:?}",
            entries(&report, "findings")
        );
        assert_eq!(
            scratch.sh(&format!("cvs-report {run} --exclude")).stdout,
            if run == "tcp" { "node02\n" } else { "" }
        );
    }
    let swept = scratch.report("swept-tcp");
    assert!(swept["sweeps"].as_array().unwrap().iter().all(|sweep| sweep["status"] == "fail"), "{swept}");
    assert_eq!(swept["rankings"][0]["exports"], json!([]));
    assert_eq!(scratch.read("left"), "");
}

#[test]
fn alone_each_node_answers_for_itself_and_a_slow_one_is_retested() {
    let Some(scratch) = cluster() else { return };
    let results = json!({"all_reduce_perf": {"bus_bw": {"8g": 1}}});
    small(&scratch, json!({"start_msg_size": "4g", "end_msg_size": "8g", "results": results}));
    let script = format!(
        "{JOB}; for fault in slow slow-once corrupt crash hang; do
            STAND_IN_NODE=node03 STAND_IN_FAULT=$fault job -N4 share/rccl_singlenode.sbatch --config c.json --timeout 5 --out $fault
         done
         STAND_IN_FAULT=slow job -w node03 share/rccl_singlenode.sbatch --config c.json --out slow"
    );
    lab::run(&scratch, "--nodes 4 --gpus 8", &script).says("Retesting node03");
    for (run, status) in
        [("slow", "fail"), ("slow-once", "pass"), ("corrupt", "fail"), ("crash", "fail"), ("hang", "unknown")]
    {
        let report = scratch.report(run);
        assert_eq!(node_statuses(&report), ["pass", "pass", status, "pass"], "{run}: {}", report["findings"]);
    }
}

/// A job on two synthetic GPU nodes, in which the second gets an uncorrectable error.
fn run_with_an_ecc_error(scratch: &Scratch, name: &str) {
    for node in ["node01", "node02"] {
        Tree::healthy(scratch, node);
    }
    let counter = format!("node02/{}", gpu(5, "ras/umc_err_count"));
    let script = format!(
        "{JOB}; unset LD_LIBRARY_PATH; for node in node01 node02; do slurm-lab on $node mount --bind $node/sys /sys; done; chmod a+w {counter}
         STAND_IN_HOOK='echo $NCCL_IB_HCA >hca; printf \"ue: 1\\nce: 0\\nde: 0\\n\" >{counter}' job -N2 share/rccl_{name}.sbatch --config c.json --out run"
    );
    lab::run(scratch, "--nodes 2 --gpus 8 --rate 800", &script).exits(1);
}

#[test]
#[ignore = "writes the sample run of the current format, which is kept unchanged once that format is released"]
fn write_sample_run() {
    let scratch = cluster().unwrap();
    let results = json!({"connectx": {"all_reduce_perf-float-4": {"4m": {"bus_bw": 0.02}}}});
    small(
        &scratch,
        json!({"verify_bus_bw": true, "regression": {"NCCL_ALGO": ["Ring", "Tree"]}, "results": results}),
    );
    run_with_an_ecc_error(&scratch, "regression");
    let sample = checkout().join(format!("tests/samples/format-{}-rccl", cvs_model::rundir::FORMAT));
    assert!(!sample.exists());
    scratch
        .sh(&format!("rm -r run/report.html run/steps/*/{{raw,snapshots}}; cp -r run '{}'", sample.display()))
        .exits(0);
}

#[test]
fn the_nodes_give_their_nics_and_each_reports_its_own_new_errors() {
    let Some(scratch) = cluster() else { return };
    let results = json!({"connectx": {"all_reduce_perf-float-4": {"1m": {"bus_bw": 0.001}}}, "thor": {"all_reduce_perf-float-4": {"1m": {"bus_bw": 350}}}});
    small(&scratch, json!({"end_msg_size": "1m", "verify_bus_bw": true, "results": results}));
    run_with_an_ecc_error(&scratch, "multinode");
    assert_eq!(
        scratch.read("hca"),
        format!("={}\n", Vec::from_iter((0..8).map(|slot| format!("mlx5_{slot}:1"))).join(","))
    );
    let report = scratch.report("run");
    assert_eq!(
        (places(&report, "findings"), node_statuses(&report)),
        (vec!["gpu node02 0000:65:00.0".into()], vec!["pass", "fail"])
    );
}

#[test]
fn p34_a_config_that_contradicts_the_allocation_is_refused() {
    let Some(scratch) = cluster() else { return };
    let contradictions = [
        (json!({"no_of_nodes": "2"}), "no_of_nodes is 2, and the allocation has 4 nodes"),
        (json!({"no_of_global_ranks": "16", "no_of_local_ranks": "8"}), "4 nodes of 8 ranks make 32"),
        (json!({"no_of_local_ranks": "16"}), "need 16 GPUs on each node, and the job has 8"),
    ];
    for (index, (keys, _)) in contradictions.iter().enumerate() {
        scratch.write(&format!("{index}.json"), json!({"rccl": keys}).to_string());
    }
    let script = format!(
        "{JOB}; for index in 0 1 2; do job -N4 share/rccl_multinode.sbatch --config $index.json --out run; [ $? = 2 ] || exit 9; done"
    );
    contradictions
        .iter()
        .fold(lab::run_shared(&scratch, "--nodes 4 --gpus 8", &script).exits(0), |ran, (_, words)| {
            ran.says(words)
        });
    assert!(!scratch.path("run").exists());
}

#[test]
fn the_launcher_that_works_is_found_and_the_aac_profile_is_applied() {
    let Some(scratch) = cluster() else { return };
    small(&scratch, json!({"end_msg_size": "1m"}));
    let script = format!(
        r#"{JOB}; mkdir bin; printf '#!/bin/bash\nexec /usr/bin/srun "${{@/--mpi=pmix/--mpi=absent}}"' >bin/srun; chmod +x bin/srun
        PATH=${{PATH/target\/debug:/target\/debug:$PWD\/bin:}} job share/rccl_multinode.sbatch --config c.json --out found || exit
        module() {{ echo "$@" >modules; }}; export -f module
        # The guide's settings need UCX and InfiniBand, so only the lab's own transport is put back.
        echo '. sbatch/aac.profile; CVS_MPIRUN_FLAGS=${{CVS_MPIRUN_FLAGS/^self,vader,openib/self,tcp}}' >lab.profile
        CVS_PROFILE=$PWD/lab.profile job share/rccl_multinode.sbatch --config c.json --out aac"#
    );
    lab::run_shared(&scratch, "--nodes 2 --gpus 8 --rate 800", &script).exits(0);
    assert!(commands(&scratch, "found").lines().all(|command| command.contains("mpirun -np 4")));
    assert_eq!(scratch.read("modules"), "load rocm/7.2.0\n");
    assert!(commands(&scratch, "aac").contains("--mca coll_hcoll_enable 0"));
    scratch.sh("cat aac/steps/*/raw/002*").says("NCCL_NET_GDR_LEVEL=3").says("UCX_TLS=self,sm,rc_x");
}

#[test]
fn a_node_that_dies_in_a_collective_ends_the_run_with_a_report() {
    let Some(scratch) = cluster() else { return };
    small(&scratch, json!({"rccl_collective": ["reduce_perf", "gather_perf", "scatter_perf"]}));
    let script = format!(
        "{JOB}; (until [ -e started ]; do sleep 0.1; done; slurm-lab kill node02; scontrol update node=node02 state=down reason=test) &
         STAND_IN_HOOK='[ $0 = reduce_perf ] || {{ touch started; sleep 30; }}' job -N2 share/rccl_multinode.sbatch --config c.json --timeout 10 --out run"
    );
    lab::run_shared(&scratch, "--nodes 2 --gpus 8 --rate 800", &script)
        .exits(1)
        .says("going on without node02")
        .says("Report: ");
    assert_eq!(node_statuses(&scratch.report("run")), ["unknown", "fail"]);
}

const CHAIN: &str = "sbatch/chain.sh 'node[02-03]' 'my run' -p lab";
const UNTIL_IDLE: &str = "while [ -n \"$(squeue --noheader)\" ]; do sleep 0.5; done; cat 'my run/report.log'";

#[test]
fn the_chain_leaves_one_report_even_after_a_failure() {
    let Some(scratch) = cluster() else { return };
    let rccl = json!({"no_of_local_ranks": 1, "rccl_collective": ["all_reduce_perf"], "end_msg_size": "1m"});
    scratch.write(
        "c.json",
        json!({"host": {"gpu_count": 8}, "fabric": {"bsize": "1M", "biters": 4}, "rccl": rccl}).to_string(),
    );
    let script = format!("CVS_CONFIG=c.json $AS_USER {CHAIN} || exit; {UNTIL_IDLE}");
    lab::run(&scratch, "--nodes 3 --gpus 8 --rate 800", &script)
        .exits(0)
        .says("FAIL")
        .says("all_reduce_perf float on node[02-03]");
    assert!(scratch.read("my run/report.html").contains("Covers: hostcheck, fabric, rccl."));
    assert_eq!(scratch.sh("find . -name report.html").stdout, "./my run/report.html\n");
}

#[test]
fn the_chain_reports_what_never_ran_when_a_job_is_cancelled_or_a_node_stays_down() {
    let Some(scratch) = cluster() else { return };
    let script = format!(
        "scontrol update node=node03 state=down reason=test
         CVS_DEADLINE=now+64seconds $AS_USER {CHAIN} --time=1 || exit; scancel 2; {UNTIL_IDLE}"
    );
    lab::run_shared(&scratch, "--nodes 3 --gpus 8", &script)
        .exits(0)
        .says("INCOMPLETE")
        .says("the suite rccl was planned, and has not run");
    assert!(scratch.read("my run/report.html").contains("<h1>INCOMPLETE</h1>"));
}

#[test]
fn when_a_node_dies_the_others_go_on_alone() {
    let Some(scratch) = cluster() else { return };
    small(&scratch, json!({"rccl_collective": ["reduce_perf", "gather_perf"]}));
    let script = format!(
        "{JOB}; (until [ -e started ]; do sleep 0.1; done; slurm-lab kill node02; scontrol update node=node02 state=down reason=test) &
         STAND_IN_HOOK='[ $(hostname) != node02 ] || {{ touch started; sleep 30; }}' job -N3 share/rccl_singlenode.sbatch --config c.json --timeout 5 --out run"
    );
    lab::run_shared(&scratch, "--nodes 3 --gpus 8", &script).exits(1).says("gather_perf float on node03");
    assert_eq!(node_statuses(&scratch.report("run")), ["pass", "fail", "pass"]);
}

#[test]
fn a_job_with_no_gpus_blames_no_node() {
    let Some(scratch) = cluster() else { return };
    small(&scratch, json!({}));
    let error = "echo \"$(hostname): Test HIP failure common.cu:9 'no ROCm-capable device is detected'\"";
    // A long line is relayed whole.
    scratch.write("all_reduce_perf", format!("#!/bin/bash\nprintf '%2000s\\n' end; {error}; exit 2"));
    let script = "chmod a+x all_reduce_perf; $AS_USER salloc -N1 cvs run rccl --config c.json --out run -- --tests-dir .";
    lab::run_shared(&scratch, "--nodes 1 --gpus 8", script)
        .exits(3)
        .says("the job was given no GPU")
        .says("--gres");
    scratch.sh("cat run/steps/*/raw/*.log").says(&format!("\n{:>2000}\n", "end"));
}

#[test]
fn the_chain_reports_when_the_node_that_runs_its_script_dies() {
    let Some(scratch) = cluster() else { return };
    scratch.write(
        "c.json",
        json!({"fabric": {"bsize": "1M", "biters": 4}, "rccl": {"no_of_local_ranks": 1}, "host": {"gpu_count": 0}}).to_string(),
    );
    let script = format!(
        "STAND_IN_HOOK='touch started; sleep 30' CVS_CONFIG=c.json $AS_USER {CHAIN} || exit
         until [ -e started ]; do sleep 0.1; done
         slurm-lab kill node02; scontrol update node=node02 state=down reason=test; {UNTIL_IDLE}"
    );
    lab::run_shared(&scratch, "--nodes 3 --gpus 8 --rate 800", &script)
        .exits(0)
        .says("INCOMPLETE")
        .says("the run stopped on node02");
}

#[test]
fn with_no_limit_the_pairwise_run_names_a_slowed_node_among_eight() {
    let Some(scratch) = cluster() else { return };
    small(
        &scratch,
        json!({"no_of_local_ranks": 1, "start_msg_size": "2m", "end_msg_size": "2m", "pairwise_results_file": "pairs.json"}),
    );
    let script = "slurm-lab slow node06 100; $AS_USER salloc --exclusive -N8 cvs run rccl_pairwise --config c.json --out run";
    lab::run(&scratch, "--nodes 8 --gpus 8 --leaf 4 --rate 400", script)
        .exits(1)
        .says("all-reduce with 2 of 2 partners: slow")
        .says("Bus bandwidth:\n  all_reduce_perf float on node[01-05,07-08]: ");
    assert_eq!(places(&scratch.report("run"), "findings"), ["node node06"]);
    assert_eq!(
        node_statuses(&scratch.report("run")),
        ["pass", "pass", "pass", "pass", "pass", "fail", "pass", "pass"]
    );
    let results = super::json_file(&scratch, "pairs.json");
    assert_eq!([&results["phase1"]["failed"], &results["phase2"]["excluded_nodes"]], [&json!(["node06"]); 2]);
    assert_eq!(
        (
            &results["phase1"]["reference_node"],
            results["phase2"]["final_valid_cluster"].as_array().unwrap().len()
        ),
        (&"node01".into(), 7)
    );
}

#[test]
fn the_pairwise_run_checks_data_and_traces_corruption_to_its_node() {
    let Some(scratch) = cluster() else { return };
    small(
        &scratch,
        json!({"no_of_local_ranks": 1, "end_msg_size": "1m", "check_iteration_count": 0, "pairwise_min_bw": 0.001}),
    );
    let script = "STAND_IN_NODE=node01 STAND_IN_FAULT=corrupt $AS_USER salloc --exclusive -N3 cvs run rccl_pairwise --config c.json --out run";
    lab::run(&scratch, "--nodes 3 --gpus 8 --rate 400", script).exits(1).says("wrong data");
    assert_eq!(node_statuses(&scratch.report("run")), ["fail", "pass", "pass"]);
}

#[test]
fn a_pair_that_crashes_at_its_start_and_then_passes_is_a_warning() {
    let Some(scratch) = cluster() else { return };
    small(&scratch, json!({"no_of_local_ranks": 1, "end_msg_size": "1m", "pairwise_min_bw": 0.001}));
    let script = "STAND_IN_NODE=node01 STAND_IN_FAULT=crash-at-first-start $AS_USER salloc --exclusive -N2 cvs run rccl_pairwise --config c.json --out run";
    lab::run_shared(&scratch, "--nodes 2 --gpus 8 --rate 800", script)
        .exits(0)
        .says("crashed or hung before its first row, and passed when run again");
    assert_eq!(places(&scratch.report("run"), "warnings"), ["ambiguous node01,node02"]);
}

#[test]
fn a_node_that_is_cut_off_is_named_and_the_collectives_run_on_the_rest() {
    let Some(scratch) = cluster() else { return };
    small(&scratch, json!({"no_of_local_ranks": 1, "end_msg_size": "1m"}));
    let script = "slurm-lab cut node02; $AS_USER salloc --exclusive -N3 cvs run rccl --config c.json --out run --timeout 10 --launcher pmix";
    lab::run_shared(&scratch, "--nodes 3 --gpus 8 --rate 800", script)
        .exits(1)
        .says("all_reduce_perf float on node[01,03]");
    assert_eq!(scratch.sh("cvs-report run --exclude").stdout, "node02\n");
}

#[test]
fn two_dead_paths_are_each_named_and_the_collectives_go_around_them() {
    let Some(scratch) = cluster() else { return };
    small(&scratch, json!({"no_of_local_ranks": 1, "end_msg_size": "1m"}));
    let script = "slurm-lab cut-path node01 node02; slurm-lab cut-path node02 node03
                  $AS_USER salloc --exclusive -N4 cvs run rccl --config c.json --out run --timeout 10 --launcher pmix";
    lab::run_shared(&scratch, "--nodes 4 --gpus 8 --rate 800", script)
        .exits(1)
        .says("all_reduce_perf float on node[01,03-04]")
        .says("all_reduce_perf float on node[02,04]");
    assert_eq!(places(&scratch.report("run"), "findings"), ["path node01,node02", "path node02,node03"]);
    assert_eq!(scratch.sh("cvs-report run --exclude").stdout.trim(), "");
}
