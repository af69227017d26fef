//! The report's page, in Chromium.

use cvs_model::plan::{Endpoint, Launch, Plan, Purpose};
use cvs_model::record::{Pairs, Record};
use cvs_model::rundir::StepDir;
use serde_json::json;

use crate::report::{with_hostile_text, with_sample};
use crate::support::Scratch;
use crate::support::browser::Browser;

const FAIL_COLOUR: [u8; 4] = [194, 59, 0, 255];
/// The side of a cell in a small heatmap, in pixels.
const CELL: u32 = 56;

fn open(scratch: &Scratch) -> Option<Browser> {
    scratch.sh("cvs-report run");
    Browser::open(&scratch.path("run/report.html"))
}

#[test]
fn the_verdict_comes_first_then_what_to_fix_then_the_grid_and_the_heatmaps() {
    let scratch = with_sample();
    let Some(page) = open(&scratch) else { return };
    let headings = page
        .evaluate("[...document.querySelectorAll('h1, h2')].map(heading => heading.innerText).slice(0, 6)");
    assert_eq!(
        headings,
        json!(["FAIL", "What to fix", "Warnings", "Nodes and checks", "Bandwidth (MB/s)", "Latency (us)"])
    );
    assert!(page.text("#findings li").contains("slow with 3 of 3 peers"));
    assert_eq!(page.text("#exclude"), "--exclude=node[03-04]");
    let rows = page.evaluate("[...document.querySelectorAll('#grid tbody tr')].map(row => row.cells[0].innerText + ' ' + row.cells[1].innerText)");
    assert_eq!(rows, json!(["node03 fail", "node04 fail", "node02 warn", "node01 pass"]));

    page.click("#grid tbody tr:nth-child(2) td.fail:not(.overall)");
    assert!(page.text("#details").contains("2 uncorrectable hardware errors detected"));
    page.click("#grid tbody tr:nth-child(4) button");
    assert!(page.text("#details").contains("GPU 0000:15:00.0: MI300X, serial number SYNTHETIC0"));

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
    assert_eq!(page.point_at_canvas(5, 3 * CELL + 5), json!([85, 85, 92, 255]));
    assert_eq!(page.text(".readout"), "node01 to node04: not measured, unknown");
}

#[test]
fn markup_from_a_node_is_shown_and_not_run() {
    let scratch = with_hostile_text();
    let Some(page) = open(&scratch) else { return };
    page.click("#grid button");
    for selector in ["#findings", "#details"] {
        let text = page.text(selector);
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
                gpus: Vec::new(),
                ring: None,
                test: "bw".into(),
                attempt: 0,
                control: false,
                cpu_wait: vec![0.0; peers.len()],
                peers,
                values,
            }))
            .unwrap();
        writer.finish().unwrap();
    }
    let Some(page) = open(&scratch) else { return };
    assert!(page.text("#findings").contains("n1000 to n0700"));
    assert_eq!(page.point_at_canvas(NODES - 700, NODES - 1000), json!(FAIL_COLOUR));
    assert!(page.text(".readout").contains("MB/s"));
    assert_eq!(page.complaints(), [""; 0]);
}
