//! A failure never looks like a pass, on the screen or on paper, and a limit can be checked by hand.

use serde_json::json;

use super::{of_sample, open};
use crate::rccl::{GIB, Log};
use crate::support::browser::Browser;
use crate::support::{Scratch, checkout};

#[test]
fn every_failure_of_every_sample_is_marked_in_its_suites_view_and_is_in_the_print() {
    let (scratch, mut browser, mut failures) = (Scratch::new(), None, 0);
    let samples = std::fs::read_dir(checkout().join("tests/samples")).unwrap().map(Result::unwrap);
    for sample in samples.filter(|sample| sample.path().join("run.json").exists()) {
        let name = sample.file_name().into_string().unwrap();
        let (file, mut rows) = (of_sample(&scratch, &name), scratch.rows(&name));
        // A sum is of two directions, which have rows of their own.
        rows.retain(|row| row["status"] == "fail" && row["metric"] != "bandwidth_sum");
        let Some(first) = rows.first() else { continue };
        browser = browser.or_else(|| Browser::open(&file));
        let Some(page) = &browser else { return };
        page.load(&file, &format!("#{}", first["suite"]));
        let printed = page.print(&scratch);
        for row in &rows {
            let ends = [["node", "device"], ["peer", "peer_device"]]
                .map(|end| end.map(|key| row[key].as_str()).join(" "));
            let (test, is_a_pair) = (&row["test"], !row["peer"].is_empty());
            let part = match row["device"].as_str() {
                _ if is_a_pair => ends.each_ref().map(|end| end.trim()).join(" to "),
                "" => row["node"].clone(),
                device => format!("{} GPU {device}", row["node"]),
            };
            page.go_to(&row["suite"]);
            let marked = page.texts(if is_a_pair { ".misses tr:has(.fail)" } else { ".troubles li.fail" });
            assert!(
                marked.iter().any(|own| own.contains(&part) && own.contains(test)),
                "{name}: {row:?}: {marked:?}"
            );
            assert!(
                page.texts(".tests tr").iter().any(|own| own.starts_with(&format!("fail\t{test}\t"))),
                "{name}: {test}"
            );
            assert!(
                printed.contains(&part) && printed.contains(&format!("fail {test} ")),
                "{name}: {row:?}: {printed}"
            );
            failures += 1;
        }
    }
    assert!(failures >= 26, "{failures}");
}

#[test]
fn each_test_shows_its_worst_status_and_marks_the_gpu_and_each_limit_its_sum() {
    let scratch = Scratch::new();
    let Some(page) = Browser::open(&of_sample(&scratch, "format-1-health")) else { return };
    page.go_to("health");
    assert_eq!(
        page.texts("h2.test"),
        [
            "fail Burn-in: gst_single",
            "fail Burn-in: test_agfhc_gfx_lvl1",
            "pass Burn-in: test_transfer_bench_schmoo"
        ]
    );
    assert_eq!(page.texts(".places"), ["✕ node02 GPU 0000:65:00.0"; 2]);
    let marked = "[...document.querySelectorAll('.devices td.fail')].map(own => own.parentElement.cells[0].innerText + ' ' + own.dataset.label)";
    assert_eq!(page.evaluate(marked), json!(["node02 0000:65:00.0"]));
    let summary = page.text(".gpus summary");
    assert!(
        summary.starts_with("fail ") && summary.ends_with("544000 (0.85 x its peers' median, 640000)"),
        "{summary}"
    );

    scratch
        .write("w.json", json!({"waivers": [{"check": "health/gst_single", "reason": "known"}]}).to_string());
    scratch.sh("cvs-report format-1-health --config w.json --html waived.html").exits(1);
    page.load(&scratch.path("waived.html"), "#health");
    assert_eq!(page.texts("h2.test .badge"), ["waived", "fail", "pass"]);
    assert_eq!(page.texts(".devices td:is(.waived, .fail)"), ["640000 w"]);

    page.load(&of_sample(&scratch, "format-1-ibperf"), "#ibperf");
    let text = page.text("#ibperf");
    assert!(text.contains("The limit for ConnectX-7 with host memory") && !text.contains("15b3"), "{text}");
    assert!(text.contains("2 x the healthy pairs' median, 3"), "{text}");

    page.load(&of_sample(&scratch, "format-1-train"), "#train");
    let limits =
        page.evaluate("[...document.querySelectorAll('.training svg .limit')].map(own => own.textContent)");
    for limit in ["Limit of tokens_per_gpu: 600 tokens/s", "Limit of tokens_per_gpu: 756 tokens/s"] {
        assert!(limits.as_array().unwrap().contains(&limit.into()), "{limits}");
    }
    assert!(page.text("#train").contains("floor of 756 tokens/s (0.9 x its peers' median, 840)"));

    page.load(&of_sample(&scratch, "format-1-rccl"), "#node=node01");
    let node = page.text("#node");
    assert!(
        ["8 x MI300X, driver 6.14.14", "firmware 28.41.1000"].iter().all(|version| node.contains(version)),
        "{node}"
    );
    let printed = page.print(&scratch);
    for words in ["0.0190 GB/s", "0.95 x 0.02 of rccl.results.connectx", "Kernel: 7.3", "mlx5_7/1: ACTIVE"] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    assert_eq!(page.evaluate("document.querySelectorAll('#rccl details[open]').length"), 0, "it folds again");
}

#[test]
fn a_print_is_whole_whatever_was_filtered_and_a_missed_sign_off_is_no_pass() {
    let scratch = Scratch::new();
    let bought =
        json!({"hosts": [{"nodes": "node[00001-00006]"}], "required": [{"case": "fabric/lat", "limit": 1}]});
    scratch.write("bought.json", json!({"sign_off": bought}).to_string());
    scratch.sh("synthetic-run 6 run; cvs-report run --sign-off bought.json").exits(1);
    let Some(page) = Browser::open(&scratch.path("run/report.html")) else { return };
    page.type_into("#nodes input", "node[00001,00004]");
    page.go_to("fabric");
    assert_eq!(page.texts("h2.test"), ["fail Bandwidth (MB/s)", "fail Latency (us)"]);
    page.type_into(".misses input", "nothing-like-it");
    let printed = page.print(&scratch);
    for words in [
        "node[00001-00005] fail",
        "node00006 fail",
        "node00003 to node00001",
        "node[00001-00006] must take part.",
        "fabric/lat must pass, with a limit of 1.",
        "SYNTHETIC5-7",
        "ConnectX-7",
    ] {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    assert!(!printed.contains("match"), "{printed}");
}

#[test]
fn sizes_sort_by_value_in_both_directions_and_a_node_shows_the_librarys_version() {
    let scratch = Scratch::new();
    let log =
        Log::new("all_reduce_perf", &["n1"]).speeds(&[8, 1 << 20, GIB, 16 * GIB].map(|size| (size, 100.0)));
    scratch.write("a.log", log.text().replacen("#  Rank", "RCCL version : 2.26.6-HEAD\n#  Rank", 1));
    scratch.sh("cvs-rccl import a.log --out run").exits(0);
    let Some(page) = open(&scratch) else { return };
    page.go_to("rccl");
    page.click(".collective summary");
    page.click(".collective details details summary");
    let mut sizes = ["8 B", "1 MiB", "1 GiB", "16 GiB"];
    for direction in ["ascending", "descending"] {
        page.click(".points th:nth-child(2) button");
        let mut shown = page.texts(".points td:nth-child(2)");
        shown.dedup();
        assert_eq!(shown, sizes);
        assert_eq!(page.texts(&format!("[aria-sort={direction}]")), ["Size"]);
        sizes.reverse();
    }
    page.load(&scratch.path("run/report.html"), "#node=n1");
    assert!(page.text("#node").contains("rccl\tRCCL version : 2.26.6-HEAD"));
}
