//! `cvs generate heatmap`.

use serde_json::{Value, json};

use super::{run_here, with_tests};
use crate::support::Scratch;
use crate::support::browser::Browser;

fn series(speeds: &[(&str, f64)]) -> Value {
    Value::Object(
        speeds
            .iter()
            .map(|&(size, speed)| {
                (size.into(), json!({"bus_bw": speed, "alg_bw": speed / 2.0, "time": 10.0}))
            })
            .collect(),
    )
}

#[test]
fn p30_raw_aggregated_bare_and_wrapped_files_serve_on_either_side() {
    let scratch = with_tests(Scratch::new());
    run_here(
        &scratch,
        json!({"rccl_result_file": "r.json", "start_msg_size": "8g", "no_of_cycles": 2}),
        "",
        "",
    )
    .exits(0);
    let bare = json!({"all_reduce_perf-float-8": series(&[("8589934592", 319.86)])});
    scratch.write("bare.json", bare.to_string());
    scratch.write("wrapped.json", json!({"metadata": {"date": "2026-01-02"}, "result": bare}).to_string());
    let files = ["r.json", "r_all_reduce_perf_aggregated.json", "bare.json", "wrapped.json"];
    for (actual, reference) in files.iter().flat_map(|actual| files.map(|reference| (actual, reference))) {
        scratch
            .sh(&format!("cvs generate heatmap -a {actual} -r {reference} -o page.html --metadata"))
            .exits(0)
            .says("1 compared, 0 of them under 95%; 0 with no reference");
        assert!(scratch.read("page.html").contains(">100.00<"));
    }
}

#[test]
fn p30_any_error_is_a_status_of_2() {
    let scratch = Scratch::new();
    scratch.write("good.json", json!({"all_reduce_perf-float-8": series(&[("8", 1.0)])}).to_string());
    for (content, words) in [
        ("{}", "holds no results"),
        ("{\"a\": [1]}", "is not a series"),
        ("{\"a\" 1}", "not valid JSON"),
        ("hello", "holds no results"),
    ] {
        scratch.write("bad.json", content);
        for flags in ["-a bad.json -r good.json", "-a good.json -r bad.json"] {
            scratch.sh(&format!("cvs generate heatmap {flags}")).exits(2).says("bad.json").says(words);
        }
    }
    scratch.sh("cvs generate heatmap -a absent.json -r good.json").exits(2).says("cannot read absent.json");
    scratch.sh("cvs generate heatmap -a good.json").exits(2).says("--reference");
    scratch
        .sh("cvs generate heatmap -a good.json -r good.json -o good.json")
        .exits(2)
        .says("would overwrite");
    for (name, words) in [("all_reduce_perf", "1 compared"), ("gather_perf-float-8", "nothing was compared")]
    {
        scratch.write("other.json", json!({name: series(&[("8", 1.0)])}).to_string());
        scratch.sh("cvs generate heatmap -a good.json -r other.json -o page.html").says(words);
    }
    scratch.sh("ls rccl_heatmap_*").exits(2);
    scratch
        .sh("cvs generate heatmap -a good.json -r good.json --no-data-table; cat rccl_heatmap_*.html")
        .says("<h1>RCCL Performance Heatmap</h1>");
    scratch.sh("grep -c 'id=\"values\"\\|id=\"metadata\"' rccl_heatmap_*.html").exits(1);
}

#[test]
fn p15_a_cell_with_no_reference_or_no_measurement_has_a_colour_of_its_own() {
    let scratch = Scratch::new();
    let actual = json!({"all_reduce_perf-float-16-ring": series(&[("1024", 101.0), ("2048", 95.0), ("4096", 80.0), ("8192", 10.0), ("16384", 0.01), ("32768", 5.0)])});
    let golden = json!({
        "all_reduce_perf-float-16": series(&[("1024", 100.0), ("2048", 100.0), ("4096", 100.0), ("8192", 100.0), ("32768", 0.0), ("65536", 100.0)]),
        "gather_perf-float-16": series(&[("1024", 1.0)]),
    });
    scratch.write(
        "a.json",
        json!({"metadata": {"date": "today", "nic_model": "<b>thor</b>"}, "result": actual}).to_string(),
    );
    scratch.write(
        "g.json",
        json!({"metadata": {"date": "2026-01-02", "nic_model": "cx7"}, "result": golden}).to_string(),
    );
    let command = "cvs generate heatmap --actual a.json --reference g.json --output www/page.html --title '<i>Ours</i>' --metadata";
    scratch.sh(command).exits(0).says("4 compared, 2 of them under 95%; 2 with no reference; 2 not measured");
    let Some(page) = Browser::open(&scratch.path("www/page.html")) else { return };
    let cells = "[...document.querySelectorAll('#heatmap tbody tr:first-child td')]";
    assert_eq!(
        page.evaluate(&format!("{cells}.map(cell => cell.innerText)")),
        json!(["101.00", "95.00", "80.00", "10.00", "no ref.", "no ref.", "none"])
    );
    assert_eq!(
        page.evaluate(&format!("new Set({cells}.map(cell => getComputedStyle(cell).backgroundColor)).size")),
        6
    );
    assert_eq!(
        [page.text("h1"), page.text("#metadata tbody")],
        ["<i>Ours</i>", "Current\ttoday\t<b>thor</b>\nGolden\t2026-01-02\tcx7"]
    );
    assert_eq!(
        page.text("#values tbody tr:nth-child(3)"),
        "all_reduce-float-16-ring\t4 KiB\t▼ 40.0\t50.0\t▼ 80.0\t100\t10.0\t10.0"
    );
    assert_eq!(page.complaints(), [""; 0]);
}
