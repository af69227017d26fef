//! Saved logs.

use serde_json::Value;

use crate::support::{Row, Scratch, corpus, entries};

/// The value that a label of the corpus stands for. `None` for those that count lines, not values.
fn labelled(label: &str, rows: &[Row], report: &Value) -> Option<f64> {
    let value = |row: &Row| row["value"].parse::<f64>().unwrap();
    let all = |metric: &str, variant: &str| {
        Vec::from_iter(
            rows.iter()
                .filter(|row| row["metric"] == metric && row["variant"].starts_with(variant))
                .map(value),
        )
    };
    let least = |metric: &str, variant: &str| all(metric, variant).into_iter().reduce(f64::min);
    let most = |metric: &str| all(metric, "").into_iter().reduce(f64::max);
    let found = match label {
        "warning_lines" | "error_text" => return None,
        "summary_actions_passed" | "summary_actions_failed" => most(&label[8..]),
        "average_gpu_timed_gbps" | "aggregate_cpu_timed_gbps" | "highest_power_w" | "target_gflops" => {
            most(label.trim_start_matches("highest_").trim_end_matches("_gbps").trim_end_matches("_w"))
        }
        "triad_mbytes_per_s" => most("triad"),
        "violations_total" => {
            rows.iter().filter(|row| row["metric"].ends_with("_violations")).map(value).reduce(|a, b| a + b)
        }
        "first_verdict_line_gflops" => all("gflops", "").first().copied(),
        "gpus_with_pass_false" => Some(
            report["findings"]
                .as_array()
                .unwrap()
                .iter()
                .map(|finding| finding["device"].as_str().unwrap().split(',').count() as f64)
                .sum(),
        ),
        "lowest_test11_bandwidth_gbps" => least("lowest_memory_bw", ""),
        "lowest_bandwidth_gbps" | "slowest_link_gbps" => least("link_bw", "").or(least("host_bw", "")),
        "lowest_rtotal_gbps" => least("rtotal", ""),
        "best_cell_gbps" => most("best_total_bw"),
        "table_rows" => Some(
            std::collections::BTreeSet::from_iter(
                rows.iter().filter_map(|row| row["variant"].strip_prefix("cus=")?.split(' ').next()),
            )
            .len() as f64,
        ),
        "transfer_rows" => Some(all("transfer_bw", "").len() as f64),
        "first_transfer_gbps" => all("transfer_bw", "").first().copied(),
        "last_transfer_gbps" => all("transfer_bw", "").last().copied(),
        "first_failing_measurement_gbps" => all("measured", "bidirectional").first().copied(),
        "unidir_gpu_to_gpu_average_gbps" => least("average_gpu_to_gpu", "uni"),
        "bidir_gpu_to_gpu_average_gbps" => least("average_gpu_to_gpu", "bi"),
        "slowest_unidir_gpu_to_gpu_link_gbps" => least("link_bw", "uni"),
        "best_gpu00_gbps" => most("best_local_bw"),
        "best_gpu01_gbps" => all("best_link_bw", "").first().copied(),
        "local_read_gbps_at_32_cus" => least("local_read", "cus=32"),
        "remote_copy_gbps_at_32_cus" => least("remote_copy", "cus=32"),
        metric => most(metric),
    };
    Some(found.unwrap_or(f64::NAN))
}

#[test]
fn every_sample_of_the_three_tools_gets_its_verdict_and_values() {
    let Some(corpus) = corpus() else { return };
    let index: Vec<Value> =
        serde_json::from_str(&std::fs::read_to_string(corpus.join("index.json")).unwrap()).unwrap();
    let samples = Vec::from_iter(
        index
            .iter()
            .filter(|sample| ["agfhc", "transferbench", "rvs"].iter().any(|tool| sample["tool"] == *tool)),
    );
    let (scratch, mut mistakes) = (Scratch::new(), Vec::new());
    assert!(samples.len() > 30);
    for (number, sample) in samples.into_iter().enumerate() {
        let (file, run) = (sample["file"].as_str().unwrap(), number.to_string());
        let ran = scratch.sh(&format!("cvs-health import {} --out {run}", corpus.join(file).display()));
        let (rows, report) = (scratch.rows(&run), scratch.report(&run));
        if ["pass", "fail", "", "incomplete"][ran.code as usize] != sample["verdict"] {
            mistakes.push(format!("{file}: {}", ran.stdout));
        }
        for (label, expected) in sample["expect"].as_object().unwrap() {
            let found = labelled(label, &rows, &report).filter(|&found| Some(found) != expected.as_f64());
            mistakes.extend(found.map(|found| format!("{file}: {label} is {found}, not {expected}")));
            mistakes.extend(
                expected
                    .as_str()
                    .filter(|text| !ran.stdout.contains(text))
                    .map(|text| format!("{file}: no {text}")),
            );
        }
        let warnings = entries(&report, "warnings").concat();
        if file.contains("slow-link") != warnings.contains("from GPU 07 to GPU 01")
            && !file.contains("v1.50-4m")
        {
            mistakes.push(format!("{file}: {warnings}"));
        }
    }
    assert_eq!(mistakes, [""; 0]);
}

#[test]
fn p33_tables_are_read_by_their_headers_whatever_the_number_of_gpus_and_cpus() {
    let scratch = Scratch::new();
    scratch.write("a2a", "│ SRC\\DST │ GPU 00 GPU 01 │ STotal │\r\n│ GPU 00 │ N/A 40.00 │ 40.00 │\r\n│ GPU 01 │ 41.00 N/A │ 41.00 │\r\n│ RTotal │ 41.00 40.00 │ 81.00 │\r\nAggregate bandwidth (CPU Timed): 70.0 GB/s\r\n");
    scratch.write("scaling", "NumCUs CPU00 CPU01 CPU02 CPU03 GPU00 GPU01\nBest 54.1( 2) 54.2( 2) 54.3( 2) 54.4( 2) 470.00( 32) 59.00( 16)\n");
    scratch.write(
        "c.json",
        r#"{"transferbench": {"results": {"gpu_to_gpu_a2a_rtotal": "40.5", "best_gpu0_bw": 480}}}"#,
    );
    scratch.sh("cvs-health import a2a scaling --config c.json --out run").exits(1);
    assert_eq!(
        entries(&scratch.report("run"), "findings"),
        [
            "gpu a2a GPU 01: rtotal is below gpu_to_gpu_a2a_rtotal, 40.5 GB/s",
            "gpu scaling GPU 00: best_local_bw is below best_gpu0_bw, 480 GB/s"
        ]
    );
    scratch
        .sh("echo hello >other; cvs-health import other --out other.run")
        .exits(3)
        .says("any line of AGFHC, TransferBench or RVS");
    scratch.sh("(echo 'TransferBench v1.62'; echo 'Segmentation fault'; echo 'TransferBench v1.62'; cat a2a) >two; cvs-health import two --out two.run").exits(1);
    assert_eq!(
        scratch
            .sh("cvs-health --dry-run --config input/config_file/health/mi300_health_config.json")
            .exits(0)
            .stderr,
        ""
    );
}
