//! `cvs-train`: a stand-in in the lab and in real containers, saved logs, CVS's configs, and real training on CPUs.

mod accepted;
mod config;
mod containers;
pub mod import;
mod real;
mod slurm;

use serde_json::{Value, json};

use crate::support::{Scratch, checkout};

/// Writes the stand-in, a tokenizer for it, and `train.json` with these `model_params`.
fn equip(scratch: &Scratch, runtime: &str, models: Value) {
    let copy = format!(
        "mkdir -p tokenizer-llama-3 megatron/{{examples/llama,megatron/core}} maxtext/configs/models; cp {} trainer
         cp trainer megatron/examples/llama/train_llama3.sh",
        checkout().join("tests/stand-ins/trainer").display()
    );
    scratch.sh(&copy).exits(0);
    set_versions(scratch, "0.2.7", 17);
    let home = scratch.path("");
    let config = json!({"container_runtime": runtime, "gpus_per_node": 8, "training_steps": 10, "python": scratch.path("trainer"),
        "megatron_root": scratch.path("megatron"), "env_vars": {"FAULTS": scratch.path("faults")}, "volumes": [home]});
    scratch.write("train.json", json!({"config": config, "model_params": models}).to_string());
}

/// The stand-in reads them too, and behaves as they do.
fn set_versions(scratch: &Scratch, maxtext: &str, megatron: u32) {
    scratch.write("maxtext/version.py", format!("__version__ = \"{maxtext}\"\n"));
    scratch.write(
        "megatron/megatron/core/package_info.py",
        format!("MAJOR = 0\nMINOR = {megatron}\nPATCH = 0\n"),
    );
}

fn jax(results: Value) -> Value {
    json!({"llama3.1-70b": {"any": {"result_dict": results}}})
}

fn megatron(results: Value) -> Value {
    json!({"llama3_1_8b": {"any": {"tokenizer_model": "~/tokenizer-llama-3", "precision": "TE_FP8", "result_dict": results}}})
}

fn figure(report: &Value, test: &str, metric: &str) -> f64 {
    let course = report["training"].as_array().unwrap().iter().find(|course| course["test"] == test).unwrap();
    course["figures"].as_array().unwrap().iter().find(|figure| figure["metric"] == metric).unwrap()["value"]
        .as_f64()
        .unwrap()
}
