//! What a technician does with the page: by keys alone, from a finding to its cells and to the shell.

use std::path::Path;

use serde_json::json;

use super::of_sample;
use crate::support::browser::{Browser, DOWN, ENTER, ESCAPE, PAGE_DOWN, RIGHT, TAB};
use crate::support::{Scratch, lab};

const IS_SHOWN: &str = "document.body.dataset.shows === location.hash";
const NAMES: &str = "#grid tbody th";

fn main_path(open: fn(&Path) -> Option<Browser>) {
    let scratch = Scratch::new();
    assert_eq!(scratch.sh("synthetic-run 6 run").stdout, "node[00002-00003,00006]\n");
    let drain = scratch.report("run")["findings"][0]["drain"].clone();
    scratch.sh("cvs-report run").exits(1);
    let Some(page) = open(&scratch.path("run/report.html")) else { return };
    let enter = |selector: &str| {
        page.focus(selector);
        page.press(ENTER);
    };

    enter("#findings .command button");
    assert_eq!(
        (page.text("#findings .command button"), page.clipboard().into()),
        ("Copied".into(), drain.clone())
    );
    enter("#exclude + button");
    assert_eq!(page.clipboard(), "--exclude=node[00002-00003,00006]");
    page.evaluate("scrollTo(0, 0)");
    page.triple_click("#findings .command pre");
    page.press_with_control("c");
    assert_eq!(page.clipboard().trim(), drain);

    enter("#findings .explanation summary");
    let explained = scratch.sh("cvs explain fabric.slow").exits(0).stdout.replace('`', "");
    let explained = Vec::from_iter(explained.split_whitespace()).join(" ");
    assert!(explained.contains(&page.text("#findings .explanation p")), "{explained}");

    enter("#findings .evidence summary");
    assert_eq!(page.texts("#findings .evidence[open] p:not([class], :has(a))").len(), 8);
    assert_eq!(page.text("#findings .evidence p.advice"), "2 more like these are left out.");
    enter("#findings a.cells");
    page.wait_for(&format!("location.hash.startsWith('#cells') && {IS_SHOWN}"));
    assert_eq!(page.evaluate("document.querySelector('select').value"), "rail5");
    let reads = |start: &str, end: &str| {
        let readout = page.text(".readout");
        assert!(readout.starts_with(start) && readout.ends_with(end), "{readout}");
    };
    reads("node00001 to node00002: 24", "MB/s, fail");
    page.press(&[RIGHT, RIGHT, DOWN, DOWN, DOWN, DOWN].concat());
    reads("node00005 to node00004: 4", "MB/s, pass");
    assert!(page.texts(".of-zoom").is_empty() && page.texts(".of-frames").len() == 1);
    page.navigate("back");
    assert_eq!(page.texts("#findings .evidence[open]").len(), 1);

    let filter = |query: &str| {
        page.focus("#nodes input");
        page.press_with_control("a");
        page.press(query);
        page.texts(NAMES)
    };
    assert_eq!(filter("node[00001-00002,00005]"), ["node00002", "node00001", "node00005"]);
    assert_eq!(
        (filter("node7").len(), page.text("#nodes .outcome")),
        (0, "Nothing matches \"node7\".".into())
    );
    assert_eq!(filter("ecc"), ["node00006"]);
    assert_eq!(filter("fai"), ["node00002", "node00003", "node00006"]);
    page.press(&[TAB, ENTER, ENTER].concat());
    assert_eq!(page.texts(NAMES), ["node00006", "node00003", "node00002"]);
    page.press(&[DOWN, RIGHT, ENTER].concat());
    assert!(
        page.text("#details").starts_with("node00006") && page.text("#details").contains("2 uncorrectable")
    );

    page.evaluate("scrollTo(0, 300)");
    page.wait_for("Math.round(history.state.scroll) === 300");
    page.navigate("refresh");
    assert_eq!(
        (page.texts(NAMES)[..].join(" "), page.evaluate("Math.round(scrollY)")),
        ("node00006 node00003 node00002".into(), json!(300))
    );

    page.focus("#nodes input");
    page.press(&[TAB, DOWN, ENTER].concat());
    page.wait_for(&format!("location.hash === '#node=node00006' && {IS_SHOWN}"));
    page.navigate("refresh");
    assert_eq!(page.text("#node h2"), "fail node00006");
    page.focus("#node th button");
    let before = page.evaluate("scrollY");
    page.press(PAGE_DOWN);
    page.wait_for(&format!("scrollY > {before}"));
    assert!(page.print(&scratch).contains("node[00001,00004-00005] pass"));

    for broken in ["#node=%", "#node=none", "#cells=%&nodes=[", "#%"] {
        page.load(&scratch.path("run/report.html"), broken);
        assert_eq!(page.texts("nav [aria-current]"), ["Summary"], "{broken}");
        assert_eq!(page.texts("article").len(), 1, "{broken}");
    }
}

#[test]
fn the_main_path_works_by_keys() {
    main_path(Browser::open);
}

#[test]
#[ignore = "it needs Firefox and geckodriver"]
fn the_main_path_works_in_firefox() {
    main_path(Browser::open_in_firefox);
}

#[test]
fn a_heatmap_fits_a_phone_and_zooms_by_keys_where_it_says_so() {
    let scratch = Scratch::new();
    scratch.sh("synthetic-run 40 run --quick; cvs-report run").exits(1);
    let Some(page) = Browser::open(&scratch.path("run/report.html")) else { return };
    page.narrow_to(390);
    page.go_to("fabric");
    page.wait_for("(map => map.scrollWidth === map.clientWidth)(document.querySelector('.map'))");
    let hints = || page.texts("[data-test=bw] :is(.of-zoom, .zoom-out, .of-stripes)").len();
    assert_eq!((hints(), page.texts(".zoom-out").len()), (2, 0));
    page.focus("canvas");
    page.press(&[RIGHT, ENTER].concat());
    assert_eq!((hints(), page.texts(".of-zoom").len(), page.texts(".zoom-out").len()), (2, 1, 1));
    page.press(&RIGHT.repeat(39));
    assert!(page.text(".readout").starts_with("node00001 to node00040: "));
    page.press(ESCAPE);
    assert_eq!(page.texts(".zoom-out").len(), 0);

    page.type_into("#fabric .misses input", "node[00041-00099]");
    assert_eq!(page.texts("#fabric .misses tbody tr").len(), 0);
    page.go_to("hostcheck");
    page.type_into("#versions input", "node00017 mi300");
    assert_eq!(page.texts("#versions td:last-child"), ["node[00001-00040]"]);
}

#[test]
fn the_copied_command_drains_a_node_and_leaves_an_administrators_reason() {
    let Some(scratch) = lab::scratch() else { return };
    {
        let Some(page) = Browser::open(&of_sample(&scratch, "format-1")) else { return };
        let copy = |entry: u32| {
            page.click(&format!("#fail-{entry} .command button"));
            page.clipboard() + "\n"
        };
        scratch.write("pasted.sh", copy(1) + &copy(2));
    }
    let script = "scontrol update nodename=node03 state=drain reason='bad fan'; bash -e pasted.sh && sinfo -hN -o '%N %T %E'";
    assert_eq!(
        lab::run_shared(&scratch, "--nodes 4", script).exits(0).stdout,
        "node01 idle none\nnode02 idle none\nnode03 drained bad fan\nnode04 drained cvs: hostcheck.dmesg_driver_errors\n"
    );
}
