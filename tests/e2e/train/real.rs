//! Real MaxText and a real `torchrun`, on the CPUs of two lab nodes.

use std::path::PathBuf;

use serde_json::json;

use super::{equip, figure, megatron};
use crate::support::lab::{self, JOB};
use crate::support::{Scratch, checkout, entries};

fn installed() -> PathBuf {
    let directory = checkout().join("target/real-trainers");
    assert!(
        std::process::Command::new(checkout().join("tests/lab/real-trainers"))
            .arg(&directory)
            .status()
            .unwrap()
            .success()
    );
    directory
}

fn maxtext(learning_rate: &str, script: &str) -> Scratch {
    let (directory, scratch) = (installed(), lab::scratch().unwrap());
    let tiny = json!({"attention": "dot_product", "dtype": "float32", "weight_dtype": "float32", "base_emb_dim": 128, "base_mlp_dim": 512,
        "base_num_decoder_layers": 2, "base_num_query_heads": 4, "base_num_kv_heads": 4, "head_dim": 32, "vocab_size": 1024,
        "max_target_length": 128, "per_device_batch_size": 8, "enable_tensorboard": false, "learning_rate": learning_rate,
        "result_dict": {"tokens_per_gpu": 1}});
    let config = json!({"container_runtime": "none", "python": directory.join("maxtext/bin/python"), "gpus_per_node": 1, "training_steps": 10,
        "env_vars": {"JAX_PLATFORMS": "cpu"}});
    scratch.write(
        "train.json",
        json!({"config": config, "model_params": {"multi_node": {"default": {"any": tiny}}}}).to_string(),
    );
    lab::run(
        &scratch,
        "--nodes 2 --gpus 8",
        &format!(
            "{JOB}; AS_USER=; train() {{ job share/train_jax.sbatch --config train.json --out run \"$@\"; }}; {script}"
        ),
    );
    scratch
}

#[test]
#[ignore = "installs 6 GB and takes minutes: tests/run train::real --ignored"]
fn maxtext_trains_across_two_nodes() {
    let scratch = maxtext("3e-3", "train");
    scratch
        .sh("cvs-report run; tail -n 30 run/steps/*/raw/*distributed.log >&2; cvs-report run --exclude")
        .exits(0);
    assert!(figure(&scratch.report("run"), "jax_default_distributed", "final_loss") < 6.0);
}

#[test]
#[ignore = "installs 6 GB and takes minutes: tests/run train::real --ignored"]
fn maxtext_fails_with_nan() {
    let findings = entries(&maxtext("1e30", "train").report("run"), "findings");
    assert!(
        matches!(&findings[..], [only] if only.starts_with("ambiguous node01,node02: the loss is NaN")),
        "{findings:?}"
    );
}

#[test]
#[ignore = "installs 6 GB and takes minutes: tests/run train::real --ignored"]
fn a_killed_rank_of_maxtext_is_named() {
    let script = "train -- --steps 5000 & until grep -qs 'completed step: 3' run/steps/*/raw/node02*.log; do jobs -r | grep -q . || exit; sleep 0.5; done
                  for pid in $(ip netns pids node02); do [ $(cat /proc/$pid/comm) != train.py ] || kill -KILL $pid; done; wait";
    let found = entries(&maxtext("3e-3", script).report("run"), "findings");
    assert!(
        matches!(&found[..], [only] if only.starts_with("node node02: a process was killed")),
        "{found:?}"
    );
}

#[test]
#[ignore = "installs 6 GB and takes minutes: tests/run train::real --ignored"]
fn torchrun_meets_where_megatron_would() {
    let (directory, scratch) = (installed(), lab::scratch().unwrap());
    equip(&scratch, "none", json!({"multi_node": megatron(json!({}))}));
    scratch.write(
        "train.json",
        scratch.read("train.json").replace("\"gpus_per_node\":8", "\"gpus_per_node\":2"),
    );
    let launch = "--nproc_per_node 2 --nnodes $NNODES --node_rank $NODE_RANK --master_addr $MASTER_ADDR --master_port $MASTER_PORT";
    let (torchrun, worker) =
        (directory.join("python/bin/torchrun"), checkout().join("tests/real/megatron_worker.py"));
    scratch.write(
        "megatron/examples/llama/train_llama3.sh",
        format!("{} {launch} {} |& tee $LOG_DIR/output.log\n", torchrun.display(), worker.display()),
    );
    let script = format!(
        "{JOB}; AS_USER=; job share/train_megatron.sbatch --config train.json --out run || exit
                          echo 2 >faults; job share/train_megatron.sbatch --config train.json --out killed"
    );
    lab::run(&scratch, "--nodes 2 --gpus 8", &script).exits(1).says("PASS: 2 nodes");
    let found = entries(&scratch.report("killed"), "findings");
    assert!(
        matches!(&found[..], [only] if only.starts_with("node node02: a process was killed")),
        "{found:?}"
    );
}
