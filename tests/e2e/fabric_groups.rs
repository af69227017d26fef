//! The fabric's tests beyond all pairs: collectives, bisection, rings, memory, the soak and the choice of pairs.

use std::collections::BTreeSet;

use crate::support::browser::Browser;
use crate::support::{Row, Scratch, entries, lab, node_statuses, places};

const SMALL: &str = "-B 512K -b 8 -l 64 -n 64 -e 8 -E 512K --mbsize 4M -I 2";
/// Such short transfers scatter, so faults must be gross.
pub const BRIEF: &str = "-U -B 256K -b 3 -E 256K -e 3 -u 0.6";
const FAULTY: &str = "LD_PRELOAD=$PWD/target/debug/libfaulty_mpi.so:$LD_PRELOAD";

pub fn measured<'a>(rows: &'a [Row], test: &'a str, metric: &'a str) -> Vec<&'a Row> {
    rows.iter().filter(|row| row["test"] == test && row["metric"] == metric).collect()
}

pub fn column(rows: &[&Row], names: &[&str]) -> Vec<String> {
    let line = |row: &&Row| {
        Vec::from_iter(names.iter().map(|&name| row[name].as_str()).filter(|cell| !cell.is_empty())).join(" ")
    };
    BTreeSet::from_iter(rows.iter().map(line)).into_iter().collect()
}

pub fn value(row: &Row) -> f64 {
    row["value"].parse().unwrap()
}

#[test]
fn every_cpu_test_gives_values_and_a_picture_on_five_nodes_with_uneven_leaves() {
    let Some(scratch) = lab::scratch() else { return };
    let tests =
        "-d bw,lat,barrier,allreduce,bcast,alltoall,bisect_bw,beff_o,beff_or,mb -m add,copy,scale,triad";
    let script = format!("$AS_USER salloc -N5 cvs run fabric --out run -- {tests} --soak 3s {SMALL}");
    let ran = lab::run(&scratch, "--nodes 5 --leaf 3 --rate 100", &script).says("Measured:");
    let (report, rows) = (scratch.report("run"), scratch.rows("run"));
    // The lab's nodes share their cores and their memory, so only its links have a known speed.
    let of_the_machine = ["memory", "high latency"];
    let findings = entries(&report, "findings");
    assert!(
        findings.iter().all(|finding| of_the_machine.iter().any(|words| finding.contains(words))),
        "{ran:?}"
    );
    let unjudged =
        "its speed was held to nothing: there is no limit, and no like group of nodes to compare with";
    assert_eq!(
        entries(&report, "unknown"),
        [format!("node node01,node02,node03: {unjudged}")],
        "the larger leaf has no equal"
    );

    for test in ["barrier", "allreduce", "bcast", "alltoall"] {
        let rows = measured(&rows, test, "latency");
        assert_eq!(
            column(&rows, &["variant", "node", "unit"]),
            ["leaf1 node[01-03] us", "leaf2 node[04-05] us"]
        );
        assert!(rows.iter().all(|row| value(row) > 1.0), "{rows:?}");
    }
    let bisection = measured(&rows, "bisect_bw", "bandwidth");
    assert_eq!(
        column(&bisection, &["variant", "node"]),
        ["pass 1 node[01-02,04-05]", "pass 2 node[01,03-05]"]
            .map(|trial| format!("bidirectional leaf1 and leaf2, {trial}"))
    );
    let sum = value(measured(&rows, "bisect_bw", "bandwidth_sum")[0]);
    assert!((sum / value(bisection[0]) - 4.0).abs() < 0.01, "two pairs, both ways");
    assert!(entries(&scratch.report("run"), "warnings").iter().all(|warning| !warning.contains("counters")));
    for test in ["bisect_bw", "beff_o", "beff_or", "soak"] {
        let values = Vec::from_iter(measured(&rows, test, "bandwidth").into_iter().map(value));
        assert!(
            !values.is_empty() && values.iter().all(|value| (6.0..14.5).contains(value)),
            "{test} at 12.5 MB/s: {values:?}"
        );
    }
    let (links, sizes): (Vec<&Row>, Vec<&Row>) =
        measured(&rows, "beff_o", "bandwidth").into_iter().partition(|row| !row["peer"].is_empty());
    assert_eq!(column(&sizes, &["variant"]), ["rings of 2", "rings of 3", "rings of 5"]);
    let links = column(&links, &["node", "peer"]).join(",").replace("node0", "");
    assert!(
        ["1 2", "2 1", "2 3", "3 4", "4 5", "5 3", "5 1"].iter().all(|link| links.contains(link)),
        "{links}"
    );
    assert_eq!(measured(&rows, "soak", "drift").len(), 5);
    assert_eq!(rows.iter().filter(|row| row["test"] == "nic_counters" && row["status"] == "pass").count(), 5);
    let memory = measured(&rows, "mb", "bandwidth");
    assert_eq!(column(&memory, &["variant"]), ["add", "copy", "scale", "triad"]);
    assert_eq!(memory.iter().filter(|row| row["device"].is_empty() && row["peer"].is_empty()).count(), 20);
    assert!(memory.iter().any(|row| row["device"].starts_with("numa")));

    let Some(browser) = Browser::open(&scratch.path("run/report.html")) else { return };
    browser.go_to("fabric");
    let pictured = "[...document.querySelectorAll('section')]
        .filter(section => section.querySelector('canvas, .track i')?.offsetWidth > 0)
        .map(section => section.querySelector('h2').lastChild.textContent).join(';')";
    let pictured = browser.evaluate(pictured).to_string();
    for heading in [
        "Bandwidth (MB/s);",
        "Latency (us);",
        "barrier",
        "allreduce",
        "bcast",
        "alltoall",
        "bisect_bw",
        "beff_o;",
        "beff_or",
        "mb, add",
        "mb, triad",
        "Drift (%): soak",
    ] {
        assert!(pictured.contains(heading), "no {heading} in {pictured}");
    }
    assert_eq!(browser.complaints(), [""; 0]);
}

#[test]
#[ignore = "most of a minute with the machine to itself"]
fn bisection_and_quick_pairs_name_a_slow_uplink_and_rings_a_slow_node() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write(
        "order.csv",
        "pass;a;b\r\n1;Leaf1;leaf2\r\n1;leaf3;leaf4\r\n2;leaf2;leaf3\r\n2;leaf1;leaf4\r\n",
    );
    scratch.write("pairs.txt", "1 node01 node02\n1 node03 node04\n2 node01 node07\n");
    let script = format!(
        "run() {{ $AS_USER salloc -N8 cvs run fabric --out $1 -- {BRIEF} ${{@:2}}; }}
         slurm-lab slow-uplink leaf3 40
         run bisect -d bisect_bw; run ordered -d bisect_bw --scope_order order.csv -x; run halves -d bw -q
         run listed -d bw -f pairs.txt --no-probes
         slurm-lab slow-uplink leaf3 1000; slurm-lab slow node04 35
         run rings -d beff_or"
    );
    lab::run(&scratch, "--nodes 8 --leaf 2 --rate 100", &script);
    for run in ["bisect", "halves"] {
        assert_eq!(places(&scratch.report(run), "findings"), ["switch node05,node06 leaf3"], "{run}");
    }
    let trials = |run| {
        column(&measured(&scratch.rows(run), "bisect_bw", "bandwidth"), &["variant"])
            .join(";")
            .replace("unidirectional ", "")
    };
    assert_eq!(
        trials("ordered"),
        "leaf1 and leaf2, pass 1;leaf1 and leaf4, pass 2;leaf2 and leaf3, pass 2;leaf3 and leaf4, pass 1"
    );
    assert_eq!(trials("bisect").split(';').count(), 6);
    let listed = column(&measured(&scratch.rows("listed"), "bw", "bandwidth"), &["node", "peer"]);
    assert_eq!(listed.join(",").replace("node0", ""), "1 2,1 7,2 1,3 4,4 3,7 1");
    let skipped = node_statuses(&scratch.report("listed")).iter().filter(|status| **status == "skip").count();
    assert_eq!(skipped, 3);
    assert_eq!(places(&scratch.report("rings"), "findings"), ["node node04"]);
}

#[test]
fn a_slow_scope_a_miscounted_collective_and_a_link_that_fades_in_a_soak_are_found() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("on3", format!("[ $SLURMD_NODENAME = node03 ] && export {FAULTY}; exec \"$@\""));
    let script = format!(
        "run() {{ $AS_USER srun -N4 --mpi=pmix bash on3 cvs-fabric --out $1 {SMALL} ${{@:2}}; }}
         FAULTY_MPI=dawdle run slow -d allreduce -n 8 -t 20
         FAULTY_MPI=miscount run wrong -d allreduce,bcast,alltoall --csize 1K -t 10000
         slurm-lab on node04 sh -c 'ip link add spare type veth peer name far; ip address add 10.9.9.1/24 dev spare
             ip link set spare up; ip link set far up; ip neighbour add 10.9.9.2 lladdr 2:0:0:0:0:2 dev spare; ip link set far mtu 68'
         run soak -d soak --soak 8s --limit soak=30 -b 2 &
         until grep -qs 'stage 3' soak/steps/*/*.jsonl || ! kill -0 $!; do sleep 0.1; done
         slurm-lab slow node02 40
         slurm-lab on node04 bash -c 'for _ in 1 2 3; do head -c 1000 /dev/zero >/dev/udp/10.9.9.2/9; done'
         wait"
    );
    lab::run(&scratch, "--nodes 4 --leaf 2 --rate 100", &script);
    let slow = entries(&scratch.report("slow"), "findings");
    assert!(
        slow.len() == 1
            && slow[0].starts_with("ambiguous node03,node04: high latency in allreduce of leaf2: "),
        "{slow:?}"
    );
    let wrong = scratch.report("wrong");
    assert_eq!(places(&wrong, "findings"), ["ambiguous node03,node04"]);
    for test in ["allreduce", "bcast", "alltoall"] {
        assert!(
            entries(&wrong, "findings")[0]
                .contains(&format!("wrong data in {test} of leaf2: 1 result did not match")),
            "{wrong}"
        );
    }
    let soak = scratch.report("soak");
    assert_eq!(places(&soak, "findings"), ["node node02"]);
    let rows = scratch.rows("soak");
    assert!(
        (-75.0..-45.0).contains(&value(measured(&rows, "soak", "drift")[1])),
        "from 100 Mb/s to 40: {rows:?}"
    );
    // Slowing a link drops what was queued on it.
    let mut warnings = entries(&soak, "warnings");
    warnings.retain(|warning| !warning.starts_with("path node02 rail0: "));
    assert!(
        warnings.len() == 1
            && warnings[0].starts_with("path node04 spare: ")
            && warnings[0].contains("tx_dropped"),
        "{warnings:?}"
    );
}

#[test]
fn memory_is_held_to_its_limit_and_arrays_that_do_not_fit_are_not_tried() {
    let scratch = Scratch::new();
    scratch.sh("mpirun -np 2 cvs-fabric --out low -d mb --mbsize 4M -I 2 --limit mb=1").exits(0);
    scratch
        .sh("cvs-fabric --out high -d mb -m COPY --mbsize 4M -I 2 --limit mb=1e9")
        .exits(1)
        .says("slow in memory copy on all cores: ");
    scratch
        .sh("cvs-fabric --out huge -d mb --mbsize 100T")
        .exits(3)
        .says("do not fit the memory that is left");
    // mpirun bound each rank to one core, and the test still has them all.
    let threads = std::thread::available_parallelism().unwrap();
    scratch.sh("cat low/steps/*/*.jsonl").says(&format!("a node with {threads} thread"));
    assert_eq!(
        measured(&scratch.rows("low"), "mb", "bandwidth")
            .iter()
            .filter(|row| row["device"].is_empty())
            .count(),
        1
    );
}

#[test]
fn clusterkits_options_are_accepted_whatever_the_test_and_its_slips_are_explained() {
    let scratch = Scratch::new();
    let all = "-b4 -B1M -U -u 0.93 -l8 -L0 -t2.1 -k8 -K0 -a4 -A1M -z -G -n5 -I 3 --mbsize=1M -m add -e4 -E1M -j2 -J0 -x -q --scope_order=none";
    scratch.sh(&format!("cvs-fabric -d lat {all} --dry-run")).exits(0).says("lat: 8 round trips of 0");
    scratch
        .sh("cvs-fabric -d gpumb,gpu_gpu_lat -J0 -K0 --dry-run")
        .says("copies of 256 MiB")
        .says("round trips of 8");
    scratch.sh("cvs-fabric -d mb -I 64M").exits(2).says("the arrays' size is --mbsize");
    scratch.sh("cvs-fabric -q -f pairs").exits(2).says("cannot be used with");
    scratch.write("pairs", "1 a b\n1 b c\n");
    scratch.sh("cvs-fabric -f pairs --dry-run").exits(2).says("pairs: line 2: b is already in round 1");
    scratch.write("pairs", "1 0 3\n1 1 2\n");
    scratch.sh("mpirun --oversubscribe -np 4 cvs-fabric --out run -d lat -l 16 -f pairs").exits(0);
    let pairs = column(&measured(&scratch.rows("run"), "lat", "latency"), &["device", "peer_device"]);
    assert_eq!(pairs, ["rank0 rank3", "rank1 rank2", "rank2 rank1", "rank3 rank0"]);
}
