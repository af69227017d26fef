//! The stand-in on the lab's nodes, with no container.

use serde_json::json;

use super::{equip, figure, jax, megatron, set_versions};
use crate::support::lab::{self, JOB};
use crate::support::tree::{Tree, port};
use crate::support::{Scratch, entries, node_statuses, places};

/// `with FAULTS DIR CASE` trains on three nodes; commas part the faults.
fn run(scratch: &Scratch, script: &str) {
    let prelude = "with() { tr , '\\n' <<<$1 >faults; salloc -N3 --exclusive --gres=gpu:1 cvs-train --config train.json --out \"${@:2}\"; }";
    lab::run_shared(
        scratch,
        "--nodes 3 --gpus 8",
        &format!("{JOB}; {prelude}\n{script}\n! pgrep -f 'sleep 321[7]'"),
    )
    .exits(0);
}

fn both_layouts(scratch: &Scratch, models: serde_json::Value) {
    equip(scratch, "none", json!({"single_node": models, "multi_node": models}));
}

fn passing_jobs() -> Option<Scratch> {
    let scratch = lab::scratch()?;
    let mut models = jax(json!({"tokens_per_sec_per_gpu": 600, "tflops_per_sec_per_gpu": 300}));
    models["llama3_1_8b"] =
        megatron(json!({"elapsed_time_per_iteration": 2600, "mem_usage": 0.8}))["llama3_1_8b"].clone();
    both_layouts(&scratch, models);
    run(
        &scratch,
        "job -N3 share/train_jax.sbatch --config train.json --out run && job -N3 share/train_megatron.sbatch --config train.json --out run || exit",
    );
    Some(scratch)
}

#[test]
fn both_job_scripts_train_alone_and_together_and_report_the_scaling() {
    let Some(scratch) = passing_jobs() else { return };
    let report = scratch.report("run");
    assert_eq!((&report["verdict"], node_statuses(&report)), (&json!("pass"), vec!["pass"; 3]), "{report}");
    assert_eq!(figure(&report, "jax_70b_single", "tokens_per_gpu"), 840.0);
    assert_eq!(figure(&report, "jax_70b_distributed", "scaling_efficiency"), 80.0);
    // 128 sequences of 8,192 tokens in 2 s on 8 GPUs.
    assert_eq!(figure(&report, "megatron_8b_single", "tokens_per_gpu"), 65536.0);
    assert_eq!(figure(&report, "megatron_8b_distributed", "scaling_efficiency"), 80.0);
    let logs = scratch.sh("cat run/steps/*/raw/node03*distributed.log");
    assert_eq!(logs.stdout.matches("node03: rank 2 of 3 meets at 10.77.0.1 over eth0").count(), 2);
    let rows = scratch.rows("run");
    let loss = rows
        .iter()
        .find(|row| {
            row["test"] == "jax_70b_distributed" && row["variant"] == "step=9" && row["metric"] == "loss"
        })
        .unwrap();
    assert_eq!((loss["node"].as_str(), loss["value"].as_str()), ("node[01-03]", "19.1"));
    let page = scratch.read("run/report.html");
    assert!(
        [
            "Loss of jax_70b_single",
            "Throughput a GPU (tokens/s) of",
            "Step time (s) of",
            "floor of 600 tokens/s (train.json, 1 node)",
            "firewall of"
        ]
        .iter()
        .all(|text| page.contains(&text.replace('/', "&#x2f;")))
    );
    scratch.write("stricter.json", scratch.read("train.json").replace(":600", ":700"));
    assert_eq!(
        places(&scratch.report("run --config stricter.json"), "findings"),
        ["ambiguous node01,node02,node03"]
    );
}

#[test]
#[ignore = "writes the sample run of the current format, which is kept unchanged once that format is released"]
fn write_sample_run() {
    passing_jobs().unwrap().keep_as_sample("train");
}

#[test]
fn a_node_that_fails_alone_beside_sound_peers_is_named_and_left_out_of_the_rest() {
    let Some(scratch) = lab::scratch() else { return };
    both_layouts(&scratch, jax(json!({})));
    let faults = ["slow", "nan", "one-gpu", "hang"];
    let script = String::from_iter(faults.map(|fault| format!("with {fault}:node02 {fault} --timeout 4\n")));
    run(
        &scratch,
        &format!(
            "{script}with slow-once:node01 once single; with nan:all all single; with early:node03,silent:node02 short single"
        ),
    );
    let summaries = [
        "it trains at 77% of its peers' speed, in its retest too",
        "wrong data: the loss is NaN or infinite at step 4",
        "it trained on 1 device, and not on 8",
        "it hung: no step came for 4 s, and it was stopped",
    ];
    for (fault, summary) in faults.iter().zip(summaries) {
        let report = scratch.report(fault);
        assert_eq!(entries(&report, "findings"), [format!("node node02: {summary}")]);
        assert_eq!(node_statuses(&report), ["pass", "fail", "pass"]);
        assert_eq!(
            report["training"].as_array().unwrap().last().unwrap()["nodes"],
            json!(["node01", "node03"])
        );
    }
    assert_eq!(scratch.report("once")["verdict"], "pass");
    assert_eq!(places(&scratch.report("all"), "findings"), ["cluster node01,node02,node03"]);
    assert_eq!(node_statuses(&scratch.report("short")), ["pass", "unknown", "unknown"]);
}

#[test]
fn p18_the_earliest_error_of_any_rank_ends_a_distributed_run_and_names_its_node() {
    let Some(scratch) = lab::scratch() else { return };
    equip(&scratch, "none", json!({"multi_node": megatron(json!({}))}));
    run(
        &scratch,
        "with gpu:node01,echo:node03 gpu; with killed:node02 killed; with hang:node02 hang --timeout 3; with echo:node02 echo; with no-fp8:all fp8",
    );
    for (run, finding, statuses) in [
        ("gpu", "node node01: a GPU failed", ["fail", "unknown", "unknown"]),
        ("killed", "node node02: a process was killed", ["unknown", "fail", "unknown"]),
        ("hang", "ambiguous node01,node02,node03: it hung: no step came for 3 s", ["unknown"; 3]),
        (
            "echo",
            "ambiguous node01,node02,node03: a collective timed out; first on node02: \"[rank9]",
            ["unknown"; 3],
        ),
    ] {
        let report = scratch.report(run);
        assert!(matches!(&entries(&report, "findings")[..], [only] if only.starts_with(finding)), "{report}");
        assert_eq!(node_statuses(&report), statuses);
    }
    assert_eq!(
        entries(&scratch.report("fp8"), "unknown"),
        ["node node01,node02,node03: it ran in BF16, and FP8 was asked for"]
    );
}

#[test]
fn training_over_tcp_is_one_finding_of_the_set_up_and_megatron_gets_no_fixed_gid() {
    let Some(scratch) = lab::scratch() else { return };
    both_layouts(&scratch, megatron(json!({})));
    set_versions(&scratch, "0.2.0", 10);
    // As CVS's configs do.
    scratch.write(
        "train.json",
        scratch.read("train.json").replace("\"python\"", "\"nccl_debug\":\"ERROR\",\"python\""),
    );
    run(&scratch, "with tcp:all all; NCCL_IB_GID_INDEX=1 with tcp:node02 one distributed");
    for (run, place, gid) in [("all", "node[01-03]", -1), ("one", "node02", 1)] {
        let words = format!(
            "RCCL fell back to TCP (\"Using network Socket\") on {place}, after \"NET/IB : No device found.\""
        );
        assert_eq!(
            entries(&scratch.report(run), "findings"),
            [format!("cluster node01,node02,node03: {words}")]
        );
        scratch.sh(&format!("cvs-report {run} --exclude | wc -c")).says("0\n");
        scratch.sh(&format!("cat {run}/steps/*/raw/*distributed.log")).says(&format!("node03: GID {gid}\n"));
    }
}

#[test]
fn on_nodes_with_gpus_megatron_gets_the_routable_gid() {
    let Some(scratch) = lab::scratch() else { return };
    equip(&scratch, "none", json!({"multi_node": megatron(json!({}))}));
    let tree = Tree::healthy(&scratch, "tree");
    for slot in 0..8 {
        tree.set(&port(slot, "gids/1"), "fd00:0000:0000:0000:0000:0000:0000:0001");
        tree.set(&port(slot, "gids/3"), "0000:0000:0000:0000:0000:0000:0000:0000");
    }
    let script =
        "for node in node01 node02 node03; do slurm-lab on $node mount --bind $PWD/tree/sys /sys; done
        with '' run";
    run(&scratch, script);
    scratch.sh("cat run/steps/*/raw/*distributed.log").says("node03: GID 1\n");
}

#[test]
fn a_trainers_version_is_recorded_and_a_refusal_by_one_that_we_do_not_know_fails_nothing() {
    let scratch = Scratch::new();
    let mut models = jax(json!({}));
    models["llama3_1_8b"] = megatron(json!({}))["llama3_1_8b"].clone();
    equip(&scratch, "none", json!({"single_node": models}));
    let train = |run: &str| scratch.sh(&format!("cvs run train --config train.json --out {run}"));
    set_versions(&scratch, "0.2.0", 10);
    train("oldest").exits(0);
    scratch.sh("cat oldest/report.html").says("MaxText 0.2.0").says("Megatron 0.10.0");
    set_versions(&scratch, "0.3.1", 18);
    train("later")
        .exits(3)
        .says("MaxText 0.3.1 is newer than those that we know, 0.2;")
        .says("Megatron 0.18.0 is newer than those that we know, 0.10 to 0.17;")
        .says("unrecognized arguments: --use-mcore-models");
    set_versions(&scratch, "0.2.7", 17);
    scratch.write(
        "train.json",
        scratch.read("train.json").replacen("\"result_dict", "\"max_segments_per_seq\":-1,\"result_dict", 1),
    );
    train("refused").exits(1).says("the trainer refuses its settings: \"Value error, max_segments_per_seq");
    scratch.sh("cvs-report refused --exclude | wc -c").says("0\n");
}

#[test]
fn with_no_gpu_training_is_skipped_unless_it_was_asked_for() {
    let scratch = Scratch::new();
    if std::path::Path::new("/dev/kfd").exists() || std::path::Path::new("/dev/nvidiactl").exists() {
        return;
    }
    scratch.sh("cvs run train --out plain").exits(3).says("Skipped:").says("there is no GPU");
    scratch.sh("cvs run train_jax --out asked").exits(3).says("Could not be checked:");
}

#[test]
fn a_failed_snapshot_costs_only_that_snapshot() {
    let Some(scratch) = lab::scratch() else { return };
    both_layouts(&scratch, jax(json!({})));
    crate::snapshot::fail_snapshots(&scratch, "2");
    run(&scratch, "with '' run");
    let report = scratch.report("run");
    assert_eq!(
        entries(&report, "unknown"),
        ["node node01,node02,node03: it gave no snapshot after jax_70b_single (no room)"]
    );
    assert_eq!(figure(&report, "jax_70b_distributed", "scaling_efficiency"), 80.0);
}

#[test]
fn a_sites_cause_fails_a_live_run() {
    let scratch = Scratch::new();
    equip(&scratch, "none", json!({"single_node": jax(json!({}))}));
    scratch.add_cause("train.json", "completed step: 9,");
    scratch.sh("cvs run train --config train.json --out run").exits(1).says("Mend the gizmo.");
}
