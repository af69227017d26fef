//! Saved logs, and config files as people write them.

use serde_json::{Value, json};

use super::of_metric;
use crate::support::{Scratch, corpus, entries, places};

pub fn log(device: &str, gbit: f64) -> String {
    format!(
        "----------\n RDMA_Write Bidirectional BW Test\n Dual-port : OFF\t\tDevice : {device}\n Number of qps : 8\n----------\n \
         #bytes #iterations BW peak[Gb/sec] BW average[Gb/sec] MsgRate[Mpps]\n 8192 5000 0.00 {gbit:.2} {:.6}\n------------\n",
        gbit / 65.536
    )
}

#[test]
fn every_perftest_sample_of_the_corpus_gets_its_verdict_and_values() {
    let Some(corpus) = corpus() else { return };
    let index: Value =
        serde_json::from_str(&std::fs::read_to_string(corpus.join("index.json")).unwrap()).unwrap();
    let (scratch, samples) = (Scratch::new(), index.as_array().unwrap());
    let samples = Vec::from_iter(samples.iter().filter(|sample| sample["tool"] == "perftest"));
    assert!(samples.len() > 100);
    for (number, sample) in samples.into_iter().enumerate() {
        let file = sample["file"].as_str().unwrap();
        let ran = scratch.sh(&format!("cvs-ibperf import {} --out {number}", corpus.join(file).display()));
        assert_eq!(
            ["pass", "fail", "", "incomplete"][ran.code as usize],
            sample["verdict"],
            "{file}: {ran:?}"
        );
        assert!(!ran.stdout.contains("perftest failed"), "{file} has no cause: {}", ran.stdout);
        let mut rows = scratch.rows(&number.to_string());
        rows.retain(|row| ["bw_avg", "lat_avg"].contains(&row["metric"].as_str()));
        assert_eq!(rows.len(), sample["expect"]["rows"], "{file}");
        let (Some(row), last) = (rows.last(), &sample["expect"]["last"]) else { continue };
        let expected = last["bw_avg_gbps"].as_f64().or(last["lat_avg_us"].as_f64()).unwrap();
        assert_eq!(row["size_bytes"], last["size"].to_string(), "{file}");
        assert!((row["value"].parse::<f64>().unwrap() - expected).abs() < 1e-6, "{file}: {row:?}");
    }
    let server = corpus.join("perftest/rxe/mismatched_units/server.stdout");
    scratch
        .sh(&format!("cvs-ibperf import {} --out units", server.display()))
        .exits(1)
        .says("not in its header's unit");
}

#[test]
fn logs_are_held_against_each_other_and_a_second_run_in_one_file_hides_no_failure() {
    let scratch = Scratch::new();
    for (name, gbit) in [("a", 390.0), ("b", 391.0), ("c", 200.0)] {
        scratch.write(name, log("mlx5_0", gbit));
    }
    scratch.sh("cvs-ibperf import a b c --out run").exits(0);
    assert_eq!(places(&scratch.report("run"), "warnings"), ["ambiguous c mlx5_0"]);
    scratch.write("twice", log("mlx5_0", 0.0) + &log("mlx5_0", 390.0));
    scratch.sh("cvs-ibperf import twice --out twice.run").exits(1).says("no data moved");
    scratch
        .write("windows", format!("\u{feff}My test\r\n\r\n{}", log("mlx5_0", 390.0).replace('\n', "\r\n")));
    scratch.sh("cvs-ibperf import windows --out windows.run").exits(0);
    assert_eq!(of_metric(&scratch, "windows.run", "bw_avg")[0]["value"], "390.0");
    scratch.write("many", log("mlx5_0", 390.0).repeat(2000));
    scratch.sh("cvs-ibperf import many --out many.run").exits(0).says("2000 pass");
    scratch.write("empty", "");
    scratch.sh("cvs-ibperf import empty --out empty.run").exits(3);
    scratch.sh("cvs-ibperf import absent --out absent.run").exits(2).says("cannot read absent");
}

#[test]
fn p3_a_limit_applies_however_its_keys_are_typed_and_is_strict() {
    let scratch = Scratch::new();
    scratch.write("a", log("mlx5_0", 180.0));
    let judge = |number: usize, section: Value| {
        scratch.write("c.json", json!({"ibperf": section}).to_string());
        scratch.sh(&format!("cvs-ibperf import a --config c.json --out {number}"))
    };
    let limits = [
        json!({"ib_write_bw": {"8192": {"8": "180.0"}}}),
        json!({"IB_Write_BW": {"8K": {"8": 180}}}),
        json!({"ib_write_bw": {"8 KiB": "180 Gb/s"}}),
    ];
    for (number, limits) in limits.iter().enumerate() {
        judge(number, json!({"expected_results": limits})).exits(1);
        assert!(
            entries(&scratch.report(&number.to_string()), "findings")[0]
                .contains("180 Gb/s against a limit of 180")
        );
    }
    judge(3, json!({"expected_results": {"ib_write_bw": {"8192": {"8": 179.9, "16": 500}}}}))
        .exits(0)
        .says("apply to no run: ib_write_bw at 8 KiB on 16");
    judge(4, json!({"expected_results": limits[0], "verify_bw": "False"}))
        .exits(0)
        .says("verify_bw is false");
    judge(5, json!({"expected_results": {"ib_wirte_bw": {}}}))
        .exits(2)
        .says("c.json:1: ibperf.expected_results.ib_wirte_bw is not a program");
    judge(6, json!({"msg_size_list": [2, "lots"]}))
        .exits(2)
        .says("ibperf.msg_size_list is \"lots\"; write a size");
    judge(7, json!({"expected_results": {"ib_write_bw": {"8192": 1, "8K": 2}}}))
        .exits(2)
        .says("two different limits");
}

#[test]
fn our_sample_config_and_both_of_cvs_s_load_with_no_warning() {
    let scratch = Scratch::new();
    let of_cvs = corpus().into_iter().flat_map(|corpus| {
        ["2025-11", "2026-08"].map(|release| format!("{}/cvs-configs/{release}", corpus.display()))
    });
    for directory in of_cvs.chain(["input".into()]) {
        let ran = scratch
            .sh(&format!("cvs-ibperf --dry-run --config {directory}/config_file/ibperf/ibperf_config.json"))
            .exits(0);
        assert_eq!(ran.stderr, "");
    }
}
