//! Every view of every kind of page: by keyboard, on a phone, and under axe-core.

use std::path::Path;

use cvs_model::plan::{Endpoint, Launch, Plan};
use cvs_model::rundir::{Run, StepDir};
use serde_json::{Value, json};

use crate::rccl::{GIB, Log};
use crate::support::browser::{Browser, TAB};
use crate::support::{Scratch, checkout};
use crate::{ibperf, infiniband, train};

const PHONE: u32 = 390;
const DESK: u32 = 1280;

/// Each gives a list of what is wrong with the view that is shown.
const CHECKS: &str = r#"{
    const seen = (selector) => [...document.querySelectorAll(selector)].filter(own => own.checkVisibility());
    const named = (own) => own.outerHTML.slice(0, 120);
    window.unfold = () => seen('details:not([open])').map(own => own.open = true).length && unfold();
    window.tooWide = () => seen('html, main *')
        .filter(own => own === document.documentElement || getComputedStyle(own).overflowX === 'auto')
        .filter(own => own.scrollWidth > own.clientWidth && !own.querySelector(':scope > :is(table:not(.plain), canvas, svg)'))
        .map(named);
    window.tooSmall = () => seen('svg text').filter(own => own.textContent && own.getBoundingClientRect().height < 11)
        .concat(seen('main :not(svg *)').filter(own => parseFloat(getComputedStyle(own).fontSize) < 11)).map(named);
    window.backticks = () => seen('main :is(p, li, td)').filter(own => own.innerText.includes('`')).map(named);
    window.squeezed = () => seen('.command pre').filter(own => own.offsetWidth < 280 && own.offsetHeight > 40).map(named);
    window.faults = async () => (await axe.run({resultTypes: ['violations']})).violations
        .filter(own => ['serious', 'critical'].includes(own.impact)).map(own => `${own.id}: ${own.nodes[0].html}`);

    // Gives how many presses of Tab should lead from the first control to the last.
    window.startTabbing = () => {
        window.due = seen(':is(a[href], button, input, select, summary, [tabindex]):not([tabindex="-1"])');
        window.reached = [];
        window.onkeyup = () => reached.push(document.activeElement);
        due[0]?.focus();
        return Math.max(0, due.length - 1);
    };
    window.missed = () => due.slice(1).filter((own, index) => own !== reached[index]).slice(0, 1).map(named);
}"#;

fn audit_view(page: &Browser, name: &str) {
    page.evaluate("unfold()");
    page.press(&TAB.repeat(page.evaluate("startTabbing()").as_u64().unwrap() as usize));
    let wrong = page.evaluate(
        "faults().then(faults => Object.entries({faults, missed: missed(), tooWide: tooWide(), tooSmall: tooSmall(),
             backticks: backticks(), squeezed: squeezed()}).filter(([, list]) => list.length))",
    );
    assert_eq!(wrong, json!([]), "{name}");
}

/// Gives the views that it has been through.
fn audit(page: &Browser, file: &Path, width: u32) -> Vec<String> {
    page.narrow_to(width);
    page.load(file, "");
    let axe = checkout().join("bins/cvs-report/page/node_modules/axe-core/axe.min.js");
    let axe = std::fs::read_to_string(axe).expect("tests/run installs axe-core");
    page.evaluate(&format!("void (() => {{ {axe}\n{CHECKS} }})()"));
    let links = "[...document.querySelectorAll('nav a, #grid tbody tr:first-child a')].map(own => own.hash)";
    let views: Vec<String> = serde_json::from_value(page.evaluate(links)).unwrap();
    for view in &views {
        page.evaluate(&format!("location.hash = {view:?}"));
        page.wait_for("document.body.dataset.shows === location.hash");
        audit_view(page, &format!("{} {view} at {width} px", file.display()));
    }
    if views.is_empty() {
        audit_view(page, &file.display().to_string());
    }
    assert_eq!(page.complaints(), [""; 0]);
    views
}

fn names(nodes: usize) -> Vec<String> {
    (1..=nodes).map(|number| format!("node{number:05}")).collect()
}

/// The sample's burn-in on every node. The second has its faulty GPU.
fn add_burn_in(scratch: &Scratch, nodes: &[String]) {
    let sample = Run::read(&checkout().join("tests/samples/format-2-health")).unwrap().steps.remove(0);
    let launch = Launch::now("health", nodes.into(), sample.launch.command.clone());
    let step = StepDir::join(&scratch.path("run"), "health", &launch).unwrap();
    let endpoints = nodes.iter().map(|node| Endpoint::of_node(node)).collect();
    step.agree_on(&Plan { endpoints, ..sample.plan.unwrap() }).unwrap();
    for (rank, node) in (0..).zip(nodes) {
        let (model, mut writer) =
            (&sample.files[usize::from(rank == 1)], step.rank_writer(node, rank).unwrap());
        for record in &model.records {
            let text = serde_json::to_string(record).unwrap().replace(&model.node, node);
            writer.append(&serde_json::from_str(&text).unwrap()).unwrap();
        }
        writer.finish().unwrap();
    }
}

/// A saved log of each node, of which the third is slow.
fn import(scratch: &Scratch, nodes: &[String], command: &str, log: impl Fn(&str, f64) -> String) {
    for (index, node) in nodes.iter().enumerate() {
        scratch.write(node, log(node, if index == 2 { 150.0 } else { 350.0 }));
    }
    let ran = scratch.sh(&format!("{command} node* --out run"));
    assert!(ran.code < 2, "{ran:?}");
}

fn a_failure_in_every_suite(count: usize, widths: &[u32]) {
    let (scratch, nodes) = (Scratch::new(), names(count));
    scratch.sh(&format!("synthetic-run {count} run --quick")).exits(0);
    add_burn_in(&scratch, &nodes);
    import(&scratch, &nodes, "cvs-ibperf import", |_, speed| ibperf::import::log("mlx5_0", speed));
    import(&scratch, &nodes, "cvs-train import --steps 8", |_, speed| {
        train::import::maxtext(&[speed as u32; 8])
    });
    import(&scratch, &nodes, "cvs-rccl import", |node, speed| {
        let log =
            Log::new("all_reduce_perf", &["NODE"]).speeds(&[(1 << 20, 20.0), (GIB, speed), (8 * GIB, speed)]);
        log.text().replace("NODE", node)
    });
    let small =
        std::fs::read_to_string(checkout().join("tests/infiniband/faulty/ibnetdiscover.txt")).unwrap();
    scratch.write("cables.txt", if count > 8 { infiniband::large_fabric() } else { small });
    scratch.sh("cvs-fabric import cables.txt --out run; cvs-report run").exits(1);
    let file = scratch.path("run/report.html");
    let Some(page) = Browser::open(&file) else { return };
    let suites = ["#hostcheck", "#health", "#fabric", "#ibperf", "#rccl", "#train"];
    for &width in widths {
        let views = audit(&page, &file, width);
        assert!(
            views[1..7] == suites && views[7..9] == ["#cables", "#run"] && views[9].starts_with("#node="),
            "{views:?}"
        );
    }
    let printed = page.print(&scratch);
    for suite in ["Host checks", "Burn-in", "Fabric", "perftest", "RCCL", "Training"] {
        assert!(printed.contains(&format!("{suite}: nodes by test")), "{suite}");
    }
}

fn the_other_verdicts(count: usize) {
    let scratch = Scratch::new();
    let hosts = json!([{"nodes": format!("node[00001-{count:05}]"), "gpus": 8, "nics": 8}]);
    let bought = json!({"sign_off": {"hosts": hosts, "required": [{"case": "fabric/bw", "limit": 45000}]}});
    scratch.write("bought.json", bought.to_string());
    let waiver = |check: &str| json!({"check": check, "reason": "`ticket` 7"});
    scratch.write(
        "waivers.json",
        json!({"waivers": Value::from_iter(["fabric", "hostcheck"].map(waiver))}).to_string(),
    );
    scratch
        .sh(&format!("synthetic-run {count} good --quick --healthy && synthetic-run {count} bad --quick"))
        .exits(0);
    let kinds = [
        ("cvs-report good", "PASS", "This is not a sign-off"),
        ("cvs-report good --sign-off bought.json", "PASS", "Held to the sign-off"),
        ("cvs-report bad --config waivers.json", "PASS", "(waived: ticket 7)"),
        ("rm good/steps/*/node00002.*; cvs-report good", "INCOMPLETE", "it never reported"),
    ];
    let mut browser = None;
    for (number, (command, verdict, words)) in kinds.into_iter().enumerate() {
        let file = scratch.path(&format!("{number}.html"));
        scratch.sh(&format!("{command} --html {}", file.display()));
        browser = browser.or_else(|| Browser::open(&file));
        let Some(page) = &browser else { return };
        assert_eq!(audit(page, &file, PHONE).len(), 5);
        page.go_to("summary");
        assert!(page.text("h1") == verdict && page.text("body").contains(words), "{command}");
    }
}

fn a_fleet(count: usize, days: u32) {
    let scratch = Scratch::new();
    scratch
        .sh(&format!("synthetic-fleet {count} state --days {days} --troubled && cvs-report state"))
        .exits(1);
    let file = scratch.path("state/report.html");
    let Some(page) = Browser::open(&file) else { return };
    assert_eq!(audit(&page, &file, PHONE), ["#today", "#worse", "#untested", "#lines"]);
    page.load(&file, "#line-node00003");
    assert_eq!(page.texts("[id^=line-]").len(), 1);
    let printed = page.print(&scratch);
    for (view, selector) in [("today", ".command pre"), ("untested", "#untested tbody tr")] {
        page.go_to(view);
        let start = page.texts(selector)[0].replace('\n', " ");
        assert!(printed.contains(&start[..19]), "{start}: {printed}");
    }
}

#[test]
fn of_a_fleet_at_6_nodes() {
    a_fleet(6, 10);
}

#[test]
#[ignore = "it takes minutes"]
fn of_a_fleet_at_1024_nodes() {
    a_fleet(1024, 1);
}

#[test]
fn of_a_failure_at_6_nodes() {
    a_failure_in_every_suite(6, &[PHONE]);
}

#[test]
#[ignore = "twenty more views, which take a minute"]
fn of_a_pass_a_sign_off_a_waiver_and_a_gap_at_6_nodes() {
    the_other_verdicts(6);
}

#[test]
#[ignore = "it takes minutes"]
fn of_a_failure_at_1024_nodes() {
    a_failure_in_every_suite(1024, &[PHONE, DESK]);
}

#[test]
#[ignore = "it takes minutes"]
fn of_a_pass_a_sign_off_a_waiver_and_a_gap_at_1024_nodes() {
    the_other_verdicts(1024);
}

#[test]
fn of_a_comparison_with_a_golden_run() {
    let scratch = Scratch::new();
    let speeds = Vec::from_iter((10..34).map(|power| (1 << power, 300.0)));
    scratch.write("a.log", Log::new("all_reduce_perf", &["n1", "n2"]).speeds(&speeds).text());
    scratch.sh("cvs generate heatmap -a a.log -r a.log -o page.html").exits(0);
    let Some(page) = Browser::open(&scratch.path("page.html")) else { return };
    audit(&page, &scratch.path("page.html"), PHONE);
}
