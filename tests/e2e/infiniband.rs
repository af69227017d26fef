//! `cvs-fabric import`, the `topology.conf` that it gives, and the page of cables.

use std::fmt::Write;

use serde_json::json;

use crate::support::browser::{Browser, ENTER};
use crate::support::{Scratch, available, checkout, entries, is_root, lab, places};

fn import(scratch: &Scratch, fabric: &str) -> crate::support::Ran {
    let saved = checkout().join("tests/infiniband").join(fabric);
    scratch.sh(&format!(
        "cp {}/{{ibnetdiscover,iblinkinfo,ibqueryerrors}}.txt . && cvs-fabric import ib*.txt --out {fabric}",
        saved.display()
    ))
}

#[test]
fn saved_output_names_each_cable_however_it_was_saved_and_starts_no_mpi() {
    let scratch = Scratch::new();
    import(&scratch, "healthy").exits(0).says("Tested: fabric, from saved logs");
    import(&scratch, "faulty").exits(1);
    let report = scratch.report("faulty");
    let links =
        Vec::from_iter(report["findings"].as_array().unwrap().iter().filter(|own| own["kind"] == "link"));
    assert!(
        links.iter().any(|own| own["ends"] == json!(["leaf4 port 12", "spine2 port 8"])
            && own["code"] == "fabric.link_errors")
    );
    assert_eq!((links.len(), entries(&report, "findings").len()), (7, 9), "{report:#}");
    assert_eq!(scratch.sh("cvs-report faulty --exclude").stdout.trim(), "node[06,08]");

    // MPI would refuse to start with this component.
    let pasted = "(printf '\\xef\\xbb\\xbf'; cat ib*.txt | sed 's/^/admin1: /; s/$/\\r/') >ticket
         OMPI_MCA_pml=none-such cvs-fabric import ticket --out pasted";
    scratch.sh(pasted).exits(1);
    assert_eq!(entries(&scratch.report("pasted"), "findings"), entries(&report, "findings"));

    scratch.sh("echo 'ibwarn: [7] mad_rpc_open_port: cannot open UMAD port' >refused; cvs-fabric import refused --out none").exits(3);
    scratch.sh("cvs-report none --topology -").exits(2).says("no measured fabric");
    scratch.sh("cvs-fabric import absent.txt --out none").exits(2).says("absent.txt");
}

#[test]
fn slurm_loads_the_measured_topology() {
    let Some(scratch) = lab::scratch() else { return };
    import(&scratch, "healthy").exits(0);
    scratch.sh("cvs-report healthy --topology topology.conf").exits(0);
    // The lab starts with one leaf.
    let script = "set -e; cp topology.conf /run/slurm-lab/topology.conf; scontrol reconfigure
         timeout 60 sh -c 'until scontrol show topology | grep spine1; do sleep 0.2; done'; scontrol show topology >shown";
    lab::run_shared(&scratch, "--nodes 8", script).exits(0);
    let shown = scratch.read("shown").replace(" LinkSpeed=1", "");
    let expected = [
        "SwitchName=leaf1 Level=0 Nodes=node[01-04]",
        "SwitchName=leaf2 Level=0 Nodes=node[05-08]",
        "SwitchName=spine1 Level=1 Nodes=node[01-08] Switches=leaf[1-2]",
    ];
    assert_eq!(Vec::from_iter(shown.lines().map(str::trim)), expected);
}

#[test]
fn the_page_lists_and_marks_the_cables_for_a_keyboard_and_a_phone() {
    let scratch = Scratch::new();
    import(&scratch, "faulty").exits(1);
    scratch
        .sh("sed -i 's/spine2/<b>spine2/' ib*.txt; cvs-fabric import ib*.txt --out run; cvs-report run")
        .exits(1);
    let Some(page) = Browser::open(&scratch.path("run/report.html")) else { return };
    let press = |selector: &str| {
        page.type_into(selector, ENTER);
        page.wait_for("location.hash && document.body.dataset.shows === location.hash");
    };
    page.narrow_to(390);
    press("nav a[href='#cables']");
    let count = |selector: &str| page.evaluate(&format!("document.querySelectorAll({selector:?}).length"));
    assert_eq!([count("#cable-list li"), count(".rails a.fail"), count(".rails rect")], [9, 9, 8]);
    let list = page.text("#cable-list");
    for told in [
        "<b>spine2 port 8",
        "node06 mlx5_0 to leaf2 port 2",
        "leaf3 port 10 to a port of spine1",
        "narrow: 1x",
    ] {
        assert!(list.contains(told), "{told}: {list}");
    }
    let widths = "[document.documentElement, document.querySelector('figure')].map(own => own.scrollWidth - own.clientWidth)";
    assert_eq!((page.evaluate("innerWidth"), page.evaluate(widths)), (json!(390), json!([0, 0])));
    press(".rails a[href='#cable-4']");
    page.wait_for("document.activeElement.id === 'cable-4'");
    assert_eq!(page.complaints(), [""; 0]);
}

/// 1,024 nodes on 8 subnets of 32 leaves and 16 spines. One uplink is narrow.
pub fn large_fabric() -> String {
    let mut text = String::new();
    let mut cable = |a: (&str, u32, u32, String), b: (&str, u32, u32, String), lanes: u32| {
        for (a, b) in [(&a, &b), (&b, &a)] {
            writeln!(
                text,
                "{} 1 {} {:#x} {lanes}x NDR - {} 1 {} {:#x} ( '{}' - '{}' )",
                a.0, a.1, a.2, b.0, b.1, b.2, a.3, b.3
            )
            .unwrap();
        }
    };
    for (rail, leaf, port) in
        (0..8).flat_map(|rail| (0..32).flat_map(move |leaf| (0..32).map(move |port| (rail, leaf, port))))
    {
        let (node, first) = (32 * leaf + port, 10_000 * (rail + 1));
        let of_leaf = |port| ("SW", port, first + 2000 + leaf, format!("r{rail}-leaf{leaf:02}"));
        cable(("CA", 1, first + node, format!("gpu{node:04} mlx5_{rail}")), of_leaf(port + 1), 4);
        let spine =
            ("SW", 2 * leaf + port % 2 + 1, first + 3000 + port / 2, format!("r{rail}-spine{:02}", port / 2));
        cable(of_leaf(port + 33), spine, if (rail, leaf, port) == (5, 20, 7) { 2 } else { 4 });
    }
    text
}

#[test]
fn the_drawing_of_1024_nodes_on_8_rails_stays_small() {
    let scratch = Scratch::new();
    scratch.write("large.txt", large_fabric());
    scratch.sh("cvs-fabric import large.txt --out run; cvs-report run").exits(1);
    assert_eq!(
        scratch.report("run")["findings"][0]["ends"],
        json!(["r5-leaf20 port 40", "r5-spine03 port 42"])
    );
    let Some(page) = Browser::open(&scratch.path("run/report.html")) else { return };
    page.go_to("cables");
    let size = page.evaluate("document.querySelector('#cables').outerHTML.length").as_u64().unwrap();
    assert!(size < 120_000, "{size}");
    assert_eq!(
        page.evaluate(
            "[...document.querySelectorAll('.rails svg')].map(own => own.querySelectorAll('a').length)"
        ),
        json!([0, 0, 0, 0, 0, 1, 0, 0])
    );
}

#[test]
#[ignore = "it needs ibsim-utils, opensm and infiniband-diags"]
fn the_real_tools_still_print_what_the_samples_hold() {
    let scratch = Scratch::new();
    if !available(is_root(), "the simulator's namespace needs root") {
        return;
    }
    import(&scratch, "faulty").exits(1);
    scratch.sh(&format!("{}/tests/lab/ib-sim faulty fresh", checkout().display())).exits(0);
    scratch.sh("cvs-fabric import fresh/*.txt --out run").exits(1);
    assert_eq!(places(&scratch.report("run"), "findings"), places(&scratch.report("faulty"), "findings"));
}
