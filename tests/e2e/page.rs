//! The report's page, in Chromium.

mod every_view;
mod failures;
mod next_step;

use std::path::PathBuf;

use cvs_model::plan::{Endpoint, Launch, Plan, Purpose};
use cvs_model::record::{Pairs, Record};
use cvs_model::rundir::StepDir;
use serde_json::json;

use crate::report::{with_hostile_text, with_sample};
use crate::support::browser::Browser;
use crate::support::{Scratch, checkout};

const FAIL_COLOUR: [u8; 4] = [194, 59, 0, 255];
/// The side of a cell in a small heatmap, in pixels.
const CELL: u32 = 56;

/// The page of one of `tests/samples`.
fn of_sample(scratch: &Scratch, name: &str) -> PathBuf {
    let sample = checkout().join("tests/samples").join(name);
    scratch.sh(&format!("cp -r '{}' {name}; cvs-report {name}", sample.display()));
    scratch.path(&format!("{name}/report.html"))
}

fn open(scratch: &Scratch) -> Option<Browser> {
    scratch.sh("cvs-report run");
    Browser::open(&scratch.path("run/report.html"))
}

#[test]
fn the_verdict_comes_first_then_what_to_fix_then_the_grid_and_the_heatmaps() {
    let scratch = with_sample();
    let Some(page) = open(&scratch) else { return };
    let headings = page
        .evaluate("[...document.querySelectorAll('h1, h2')].map(heading => heading.innerText).slice(0, 4)");
    assert_eq!(headings, json!(["FAIL", "What to fix", "Warnings", "Nodes and checks"]));
    assert!(page.text("#findings li").contains("slow with 3 of 3 peers"));
    assert_eq!(page.text("#exclude"), "--exclude=node[03-04]");
    let rows = page.evaluate("[...document.querySelectorAll('#grid tbody tr')].map(row => row.cells[0].innerText + ' ' + row.cells[1].innerText)");
    assert_eq!(rows, json!(["node03 fail", "node04 fail", "node02 warn", "node01 pass"]));

    page.click("#grid tbody tr:nth-child(2) td.fail:not(.overall)");
    assert!(page.text("#details").contains("2 uncorrectable hardware errors detected"));
    assert_eq!(page.text("#untested"), "Not tested: Burn-in, perftest, RCCL, Training.");
    assert!(page.text("#standing").starts_with("This is not a sign-off"));
    page.follow("#grid tbody tr:nth-child(2) a");
    let node = page.text("#node");
    assert!(
        node.contains("GPU 0000:15:00.0\tserial number\tSYNTHETIC0")
            && node.contains("2 uncorrectable")
            && !node.contains("slow with"),
        "{node}"
    );

    page.go_to("fabric");
    assert_eq!(page.point_at_canvas(5, CELL + 5), json!(FAIL_COLOUR));
    let readout = page.text(".readout");
    assert!(readout == "node03 to node04: 5.98 MB/s, fail; retested, after 6.26 in the sweep", "{readout}");
    assert_ne!(page.point_at_canvas(3 * CELL + 5, 5), json!(FAIL_COLOUR));
    assert!(page.text(".readout").starts_with("node04 to node01: 12."));
    assert_eq!(page.complaints(), [""; 0]);
}

#[test]
fn what_is_missing_does_not_look_good() {
    let scratch = with_sample();
    scratch.sh("rm run/steps/fabric-*/*.jsonl run/steps/hostcheck-*/node04.*").exits(0);
    let Some(page) = open(&scratch) else { return };
    assert_eq!(page.text("h1"), "INCOMPLETE");
    assert!(page.text("#unknowns").contains("missing: it never reported"));
    page.go_to("fabric");
    assert_eq!(page.point_at_canvas(5, 3 * CELL + 5), json!([85, 85, 92, 255]));
    assert_eq!(page.text(".readout"), "node01 to node04: not measured, unknown");
}

#[test]
fn markup_from_a_node_is_shown_and_not_run() {
    let scratch = with_hostile_text();
    let Some(page) = open(&scratch) else { return };
    let findings = page.text("#findings");
    page.follow("#findings a.node");
    page.click("#node .evidence summary");
    page.click("#node .log summary");
    assert!(
        page.text("#node .log pre").contains("</script><script>window.pwned = 1</script> \\u{1b}]0;title")
    );
    for text in [findings, page.text("#node")] {
        assert!(
            text.contains("<img src=x")
                && text.contains("<script>window.pwned = 1</script>")
                && text.contains("{{ 7*7 }}"),
            "{text}"
        );
    }
    assert_eq!(page.evaluate("[window.pwned ?? 0, document.images.length]"), json!([0, 0]));
    assert_eq!(page.complaints(), [""; 0]);
}

#[test]
fn one_slow_path_shows_among_a_million_cells() {
    const NODES: u32 = 1024;
    let scratch = Scratch::new();
    let nodes = Vec::from_iter((0..NODES).map(|number| format!("n{number:04}")));
    let step = StepDir::join(&scratch.path("run"), "step", &Launch::now("fabric", nodes.clone(), Vec::new()))
        .unwrap();
    let config = json!({"tests": ["bw"], "biters": 16, "bsize": 1, "unidirectional": true, "liters": 1, "lsize": 0, "retest": false, "limits": {}});
    let endpoints = nodes.iter().map(|node| Endpoint::of_node(node)).collect();
    step.agree_on(&Plan {
        endpoints,
        config,
        seed: 0,
        purpose: Purpose::Sweep,
        notes: Vec::new(),
        mpi_library: None,
    })
    .unwrap();
    for (to, node) in (0..).zip(&nodes) {
        let peers = Vec::from_iter((0..NODES).filter(|&from| from != to));
        let values =
            peers.iter().map(|&from| if (from, to) == (1000, 700) { 20000.0 } else { 48000.0 }).collect();
        let mut writer = step.rank_writer(node, to).unwrap();
        writer
            .append(&Record::Pairs(Pairs {
                test: "bw".into(),
                cpu_wait: vec![0.0; peers.len()],
                peers,
                values,
                ..Pairs::default()
            }))
            .unwrap();
        writer.finish().unwrap();
    }
    let Some(page) = open(&scratch) else { return };
    assert!(page.text("#findings").contains("n1000 to n0700"));
    page.go_to("fabric");
    assert_eq!(page.point_at_canvas(NODES - 700, NODES - 1000), json!(FAIL_COLOUR));
    assert!(page.text(".readout").contains("MB/s"));
    page.click_where_it_points();
    page.point_at_canvas(2, 2);
    let readout = page.text(".readout");
    assert!(readout.starts_with("n1023 to n082"), "a quarter of the rows, around the pointer: {readout}");
    page.evaluate("window.scrollTo(0, 0)");
    page.evaluate(
        "void (window.drawn = [], CanvasRenderingContext2D.prototype.fillText = name => drawn.push(name))",
    );
    page.click(".series button");
    page.wait_for("drawn.includes('n1000') && drawn.includes('n0700')");
    assert_eq!(page.evaluate("drawn.includes('n1001') || drawn.includes('n0701')"), false, "no neighbour");
    page.point_at_canvas(9, 3);
    let readout = page.text(".readout");
    assert!(readout.starts_with("n102") && readout.contains(" to n101"), "{readout}");
    assert_eq!(page.complaints(), [""; 0]);
}

#[test]
fn the_worst_rail_shows_first_and_tables_filter_and_sort_and_all_of_it_prints() {
    let scratch = Scratch::new();
    let planted = scratch.sh("synthetic-run 12 run --seed 2 && cvs-report run --exclude").stdout;
    assert!(matches!(Vec::from_iter(planted.lines())[..], [planted, named] if planted == named), "{planted}");
    let Some(page) = open(&scratch) else { return };
    page.type_into("#nodes input", "fail");
    assert_eq!(page.evaluate("document.querySelectorAll('#grid tbody tr').length"), 3);
    let findings = page.text("#findings");
    assert_eq!(findings.matches("all 8 NICs: ").count(), 1, "{findings}");

    page.go_to("fabric");
    let failed_cells = "(c => c.getContext('2d').getImageData(0, 0, c.width, c.height).data.filter((byte, index) => byte == 194 && index % 4 == 0).length)(document.querySelector('canvas'))";
    let with_one_node = page.evaluate(failed_cells).as_f64().unwrap();
    page.click(".series option:nth-child(6)");
    page.wait_for("document.querySelector('canvas').dataset.rail == 5");
    assert!(page.evaluate(failed_cells).as_f64().unwrap() > 1.7 * with_one_node);

    page.go_to("hostcheck");
    assert!(page.text("#versions").contains("GPU\tmodel\tMI300X\t12"));
    page.click("#hostcheck th:nth-child(2) button");
    assert_eq!(page.text("#hostcheck td:nth-child(2)"), "bios_version");
    page.type_into("#hostcheck input", "ECC");
    assert_eq!(page.text("#hostcheck tbody").lines().count(), 2);

    let printed = page.print(&scratch);
    for words in
        ["What to fix", "Evidence for", "Bandwidth (MB/s)", "rail0: fail", "bios_version", "What was run"]
    {
        assert!(printed.contains(words), "{words}: {printed}");
    }
    assert_eq!(
        page.complaints().iter().filter(|complaint| !complaint.contains("willReadFrequently")).count(),
        0
    );
}

#[test]
fn a_value_with_no_reference_does_not_look_like_a_pass() {
    let scratch = Scratch::new();
    scratch.sh("mpirun -np 2 --oversubscribe cvs-fabric --out run -d bw -B 4K").exits(0);
    let Some(page) = open(&scratch) else { return };
    page.go_to("fabric");
    assert_eq!(page.point_at_canvas(5, CELL + 5), json!([200, 190, 172, 255]));
    assert!(page.text(".readout").ends_with("no reference"));
}
