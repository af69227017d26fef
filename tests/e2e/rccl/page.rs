//! The report's part for collectives, in Chromium.

use serde_json::json;

use super::{GIB, Log, import};
use crate::support::browser::Browser;
use crate::support::{Scratch, checkout, places};

#[test]
fn p29_the_chart_shows_the_judged_values_with_their_limit_and_a_launch_opens_into_its_checks() {
    let scratch = Scratch::new();
    let rows = [(GIB, 200.0), (8 * GIB, 340.0), (GIB, 200.0), (8 * GIB, 300.0)];
    let log =
        rows.into_iter().fold(Log::new("all_reduce_perf", &["<img/src=x>", "n2"]), |log, (size, speed)| {
            log.row(size, "float", [50.0, speed], ["N/A"; 2])
        });
    import(
        &scratch,
        &log.text(),
        json!({"verify_bus_bw": true, "results": {"all_reduce_perf": {"bus_bw": {"1g": 100, "8g": 300}}}}),
    )
    .exits(0);
    scratch.sh("cvs-report run").exits(0);
    let Some(page) = Browser::open(&scratch.path("run/report.html")) else { return };
    page.go_to("rccl");
    let all = |selector: &str, value: &str| {
        page.evaluate(&format!("[...document.querySelectorAll('{selector}')].map(one => {value})"))
    };
    assert_eq!(
        all("svg > text:first-child", "one.textContent"),
        json!(["Bus bandwidth (GB/s)", "Time (us)"])
    );
    assert_eq!(
        all("svg:first-child circle", "one.textContent"),
        json!(["200 GB/s at 1 GiB", "320 GB/s at 8 GiB"])
    );
    assert_eq!(
        all("svg .limit", "one.textContent"),
        json!(["Limit of bus_bw: 95 GB/s at 1 GiB", "Limit of bus_bw: 285 GB/s at 8 GiB"])
    );
    // From the top down: 320, 285, 200, 95.
    let heights = all("svg:first-child circle, svg .limit", "one.getBoundingClientRect().top");
    assert!([1, 3, 0, 2].map(|index| heights[index].as_f64().unwrap()).is_sorted(), "{heights}");

    assert!(
        page.text(".collective summary").contains("<img/src=x>,n2: 320.00 GB/s at 8 GiB; data not checked")
    );
    assert_eq!(all(".gates", "one.checkVisibility()"), json!([false]));
    page.click(".collective summary");
    assert_eq!(
        page.text(".gates tbody tr:last-child"),
        "pass\tbus_bw\tfloat\t8 GiB\t320.00 GB/s\t285.00 GB/s\t0.95 x 300 of rccl.results.all_reduce_perf, the generic two-node fall-back"
    );
    assert_eq!(page.complaints(), [""; 0]);
}

#[test]
fn a_saved_regression_opens_whole_and_its_page_ranks_the_settings() {
    let scratch = Scratch::new();
    scratch
        .sh(&format!(
            "cp -r '{}' run; cvs-report run",
            checkout().join("tests/samples/format-1-rccl").display()
        ))
        .exits(1);
    let report = scratch.report("run");
    assert_eq!(
        (places(&report, "findings"), &report["unknown"]),
        (vec!["gpu node02 0000:65:00.0".into()], &json!([]))
    );
    assert_eq!(scratch.rows("run").iter().filter(|row| row["metric"] == "bus_bw").count(), 12);
    let Some(page) = Browser::open(&scratch.path("run/report.html")) else { return };
    assert_eq!(
        [page.text("#collectives h2"), page.text(".ranking pre")],
        ["RCCL Multi Node Performance Report", "export NCCL_ALGO=Ring"]
    );
    assert!(page.text(".ranking tbody tr:last-child").ends_with("NCCL_ALGO=Tree"));
    assert!(page.text("#collected").contains("networkinfo of node[01-02]"));
}
