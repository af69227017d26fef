//! Saved logs.

use serde_json::{Value, json};

use super::{figure, jax, megatron};
use crate::support::{Scratch, corpus, entries};

#[test]
fn every_sample_of_the_corpus_gets_its_verdict_and_values() {
    let (Some(corpus), scratch) = (corpus(), Scratch::new()) else { return };
    let index: Value = serde_json::from_slice(&std::fs::read(corpus.join("index.json")).unwrap()).unwrap();
    let samples = Vec::from_iter(index.as_array().unwrap().iter().filter(|sample| {
        ["maxtext/", "megatron/"].iter().any(|tool| sample["file"].as_str().unwrap().starts_with(tool))
    }));
    assert!(samples.len() >= 22);
    for sample in samples {
        let (file, expected) = (sample["file"].as_str().unwrap(), &sample["expect"]);
        let steps =
            sample["planned_steps"].as_u64().map(|steps| format!("--steps {steps}")).unwrap_or_default();
        scratch
            .sh(&format!("rm -rf run; cvs-train import {} {steps} --out run", corpus.join(file).display()));
        assert_eq!(scratch.report("run")["verdict"], sample["verdict"], "{file}");
        let rows = scratch.rows("run");
        let steps = std::collections::BTreeSet::from_iter(
            rows.iter().filter(|row| row["variant"].starts_with("step=")).map(|row| &row["variant"]),
        );
        assert_eq!(steps.len(), expected["steps"], "{file}");
        for metric in ["loss", "tflops_per_gpu"].into_iter().filter(|_| !steps.is_empty()) {
            let row = rows.iter().find(|row| {
                row["variant"] == format!("step={}", expected["last"]["step"]) && row["metric"] == metric
            });
            let value = row
                .map(|row| row["value"].parse::<f64>().unwrap())
                .map(|value| if value.is_nan() { json!("nan") } else { json!(value) });
            assert_eq!(value.unwrap_or_default(), expected["last"][metric], "{file}: {metric}");
        }
    }
}

pub fn maxtext(tflops: &[u32]) -> String {
    let line = |(step, tflops): (usize, &u32)| {
        format!(
            "completed step: {step}, seconds: 9.5, TFLOP/s/device: {tflops}, Tokens/s/device: 850, loss: {}\r\n",
            20 - step
        )
    };
    format!(
        "Config param steps: {}\n{}",
        tflops.len(),
        String::from_iter(tflops.iter().enumerate().map(line))
    )
}

#[test]
fn p16_a_slow_step_shows_and_a_short_run_meets_no_limit() {
    let scratch = Scratch::new();
    scratch.write(
        "limits.json",
        json!({"model_params": {"single_node": jax(json!({"tflops_per_sec_per_gpu": 380}))}}).to_string(),
    );
    scratch.write(
        "strict.json",
        scratch.read("limits.json").replacen('{', r#"{"train": {"step_tolerance": 0.1},"#, 1),
    );
    scratch.write("dip.log", maxtext(&[9, 9000, 2, 400, 400, 400, 1, 400, 400]));
    scratch.write("steady.log", maxtext(&[9, 9000, 2, 400, 365, 400, 390, 400, 400]));
    scratch.write("short.log", maxtext(&[400; 5]));
    scratch.write("twice.log", maxtext(&[400; 9]) + &maxtext(&[400; 9])[..300]);
    scratch.sh("cvs-train import steady.log --config strict.json --out a").exits(0).says("1 pass");
    scratch
        .sh("cvs-train import dip.log --out b")
        .exits(0)
        .says("1 warn")
        .says("some steps were over 10% slower than the median");
    scratch.sh("cvs-train import dip.log --config strict.json --out c").exits(1);
    scratch.sh("cvs-train import short.log --config limits.json --out d").exits(3).says("too short to judge");
    scratch.sh("cvs-train import twice.log --out e").exits(3).says("twice.log run 2");
    scratch.sh("cvs-train --steps 5").exits(2).says("too few to judge");
}

#[test]
fn p17_megatron_must_end_and_have_every_figure_and_each_limit_has_its_direction() {
    let scratch = Scratch::new();
    let line = |step: u32| {
        let ms = if step < 3 { 90_000 } else { 2000 };
        format!(
            "[default7]: iteration {step}/8 | elapsed time per iteration (ms): {ms}/9 | compute per GPU (TFLOP/s/GPU): 500 (avg 9) | rank-3 rocm max mem usage/usage_ratio: 150GB/60.5% | lm loss: {}E+00 | loss scale: 1.0 |\n",
            20 - step
        )
    };
    scratch.write("whole.log", String::from_iter((1..=8).map(line)));
    scratch.write("begun.log", String::from_iter((1..=7).map(line)));
    scratch.write("first.log", "using world size: 16, data-parallel size: 16\n");
    let judge = |log: &str, results: Value| {
        scratch.write("limits.json", json!({"model_params": {"single_node": megatron(results)}}).to_string());
        scratch.sh(&format!("rm -rf run; cvs-train import {log} --config limits.json --out run"))
    };
    judge(
        "first.log whole.log --together",
        json!({"elapsed_time_per_iteration": 2100, "mem_usage": 0.7, "throughput_per_gpu": 490}),
    )
    .exits(0);
    assert_eq!(figure(&scratch.report("run"), "megatron_8b_single", "memory"), 0.605);
    judge("begun.log", json!({})).exits(3).says("step 8 was not logged");
    judge("whole.log", json!({"tokens_per_gpu": 1}))
        .exits(3)
        .says("tokens_per_gpu has a limit, and the log does not have it");
    judge("whole.log", json!({"mem_usage": 0.6})).exits(1).says("memory misses its ceiling of 0.600");
    judge("whole.log", json!({"elapsed_time_per_iteration": 1900}))
        .exits(1)
        .says("step_time misses its ceiling of 1.90 s");
    judge("whole.log", json!({"throughput_per_gpus": 1}))
        .exits(2)
        .says("did you mean \"throughput_per_gpu\"");
}

#[test]
fn a_slow_log_among_its_peers_is_a_warning_and_a_known_error_fails_however_short() {
    let scratch = Scratch::new();
    for (name, tokens) in [("a", "850"), ("b", "600"), ("c", "860")] {
        scratch.write(name, maxtext(&[400; 9]).replace("850", tokens));
    }
    scratch.write("error", "torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB\n");
    scratch.sh("cvs-train import a b c --out run").exits(0);
    assert_eq!(entries(&scratch.report("run"), "warnings"), ["node b: it trains at 70% of its peers' speed"]);
    scratch.sh("cvs-train import error --out failed").exits(1).says("Lower the batch size");
    scratch.sh("touch empty; cvs-train import empty --out nothing").exits(3);
}
