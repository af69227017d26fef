//! The built-in check, on the stand-in for the vendors' libraries.

use serde_json::json;

use super::judged;
use crate::fabric_gpu::with_libraries;
use crate::support::browser::Browser;
use crate::support::{Scratch, entries, lab, node_statuses, places};

/// The stand-in's speed is a sleep, which a busy machine stretches; its weak GPU is ten times slower.
const SMALL: &str = "gpu --matrix 24 --duration 1 --btol 0.3";
const SECOND: &str = "0000:a1:00.0";

#[test]
fn among_four_nodes_a_weak_gpu_is_named_and_one_that_computes_a_wrong_answer() {
    let Some(scratch) = lab::scratch().map(with_libraries) else { return };
    let script = format!(
        "run() {{ STAND_IN_GPU_FAULT=$3:1:node03 LD_LIBRARY_PATH=$PWD/$2 $AS_USER srun -N4 cvs-health --out $1 $4; }}
         run weak nvidia weak '{SMALL}'; run wrong amd miscounts 'gpu --matrix 24 --duration 1 --btol 0.001'"
    );
    lab::run(&scratch, "--nodes 4", &script).says("node01: PASS in weak").says("node03: FAIL in weak");
    let weak = judged(&scratch, "weak", "fail");
    let findings = entries(&weak, "findings");
    assert!(
        findings.len() == 1
            && findings[0].starts_with(&format!("gpu node03 {SECOND}: slow: gemm bf16 24x24x24 is ")),
        "{findings:?}"
    );
    assert!(findings[0].ends_with("(serial number STANDIN1)"));
    assert_eq!(node_statuses(&weak), ["pass", "pass", "fail", "pass"]);
    let rows = scratch.rows("weak");
    let count = |metric: &str| {
        rows.iter()
            .filter(|row| row["metric"] == metric && row["value"].parse::<f64>().unwrap() > 0.0)
            .count()
    };
    assert_eq!(["gemm", "memory_bw", "memory_tested", "peer_copy_bw"].map(count), [8; 4]);

    let wrong = judged(&scratch, "wrong", "fail");
    assert_eq!(places(&wrong, "findings"), [format!("gpu node03 {SECOND}")]);
    assert!(entries(&wrong, "findings")[0].contains("wrong data: "));
}

#[test]
fn each_fault_of_a_gpu_names_it_and_a_wedged_one_stops_no_other() {
    let scratch = with_libraries(Scratch::new());
    let run = |name: &str, libraries: &str, more: &str| {
        format!(
            "STAND_IN_GPUS=3 STAND_IN_GPU_FAULT={name}:1 LD_LIBRARY_PATH=$PWD/{libraries} cvs-health --out {name}.run {SMALL} {more}"
        )
    };
    for (fault, libraries, words) in [
        ("corrupt", "amd", "wrong data: a copy did not arrive"),
        ("deaf", "nvidia", "wrong data"),
        ("glitch", "amd", "wrong data: it gave two answers to one matrix product"),
        ("ecc", "amd", "gave error 214"),
        ("decays", "nvidia", "its uncorrectable ECC errors rose from 0 to "),
        ("hang", "amd", "it hung: it printed nothing for 6 s"),
    ] {
        scratch.sh(&run(fault, libraries, "--btol 0.001 --timeout 6")).exits(1);
        let report = scratch.report(&format!("{fault}.run"));
        let findings = entries(&report, "findings");
        assert!(
            findings.len() == 1
                && findings[0].contains(&format!(" {SECOND}: "))
                && findings[0].contains(words),
            "{fault}: {findings:?}"
        );
    }
    assert_eq!(
        scratch
            .rows("hang.run")
            .iter()
            .filter(|row| ["gemm", "peer_copy_bw"].contains(&row["metric"].as_str()))
            .count(),
        2 + 2
    );
    scratch.sh(&run("full", "amd", "--btol 0.001")).exits(3).says("out of memory");
    // One node alone cannot tell a slow link from one that is slow by design.
    scratch.sh_alone(&run("narrow", "amd", "--matrix 64")).exits(0).says("on the link from 0000:a");
}

#[test]
fn what_is_lacking_is_a_skip_until_it_is_asked_for() {
    let scratch = with_libraries(Scratch::new());
    let none = "STAND_IN_GPU_FAULT=absent:0 LD_LIBRARY_PATH=$PWD/amd:$PWD/nvidia";
    if scratch.sh("cvs-hostcheck --only gpu_count").stdout.contains("has no GPU") {
        scratch
            .sh(&format!("{none} cvs run health --out quick"))
            .exits(3)
            .says("nothing was checked")
            .says("this node has no GPU");
        scratch.sh(&format!("{none} cvs-health gpu --out named")).exits(3).says("no GPU is visible");
    }
    let script =
        "LD_LIBRARY_PATH=$PWD/amd cvs run health --out alone -- --matrix 24 --duration 1 --btol 0.001";
    scratch.sh(script).exits(0).says("gpu, gemm").says("TransferBench is not installed");
    scratch
        .sh(&format!(
            "rm amd/libhipblas.so; LD_LIBRARY_PATH=$PWD/amd cvs-health --out bare {SMALL} --btol 0.001"
        ))
        .exits(3)
        .says("libhipblas.so was not found");
    scratch.sh("cvs-health gpus").exits(2).says("did you mean \"gpu\"?");
}

#[test]
fn the_sensors_are_drawn_beside_the_results_and_heat_is_a_warning() {
    let scratch = with_libraries(Scratch::new());
    scratch.sh(&format!("STAND_IN_GPU_FAULT=hot:1 LD_LIBRARY_PATH=$PWD/nvidia cvs-health --out run {SMALL} --btol 0.001; cvs-report run")).exits(0).says("heat held its clock down");
    let Some(page) = Browser::open(&scratch.path("run/report.html")) else { return };
    let all = |selector: &str| {
        page.evaluate(&format!(
            "[...document.querySelectorAll('.gpus {selector}')].map(one => one.textContent)"
        ))
    };
    assert_eq!(
        all("svg > text:first-child"),
        json!(["Temperature (°C)", "Power (W)", "Clock (MHz)", "Held down by heat (%)"])
    );
    assert_eq!(all("svg:first-child .hue0 circle")[0], "92.0 °C at 0:00:00");
    assert_eq!(all("details:first-of-type thead th"), json!(["0000:a0:00.0", SECOND]));
}
