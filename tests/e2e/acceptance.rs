//! The ladder, in one job and as a chain.

use serde_json::json;

use crate::support::lab::{self, JOB};
use crate::support::tree::Tree;
use crate::support::{Scratch, checkout, entries, node_statuses, places};

/// The lab's links are slow, and its nodes share two cores.
fn equip(scratch: &Scratch) {
    let rccl = json!({"mpi_params": {"no_of_local_ranks": 1}, "rccl_test_params": {"start_msg_size": "256K", "end_msg_size": "256K"},
        "results": {"all_reduce_perf": {"bus_bw": {"256K": 0.001}}}});
    scratch.write("lab.json", json!({"fabric": {"tests": ["bw"], "bsize": "512K", "biters": 4, "unidirectional": true}, "rccl": rccl}).to_string());
    scratch
        .sh("mkdir -p rccl-tests/build; ln target/debug/rccl-tests-stand-in rccl-tests/build/all_reduce_perf")
        .exits(0);
}

/// The suites in which the node passed something.
fn passed(scratch: &Scratch, node: &str) -> Vec<String> {
    let rows = scratch.rows("run").into_iter().filter(|row| row["node"] == node && row["status"] == "pass");
    std::collections::BTreeSet::from_iter(rows.map(|row| row["suite"].clone())).into_iter().collect()
}

#[test]
fn p35_one_sbatch_names_a_slow_node_and_a_dead_one_and_the_others_pass_every_rung() {
    lab::scratch().into_iter().for_each(names_a_slow_node_and_a_dead_one);
}

pub fn names_a_slow_node_and_a_dead_one(scratch: Scratch) {
    equip(&scratch);
    let script = format!("{JOB}; slurm-lab slow node03 30; slurm-lab kill node05; job -N6 share/acceptance.sbatch --level quick --out run --config lab.json --timeout 20 &
         until grep -qs ^Report: job.log || ! kill -0 $!; do sleep 0.2; done; cat job.log");
    lab::run(&scratch, "--nodes 6 --rate 100", &script).says("FAIL: 2 things to fix");
    assert_eq!(scratch.sh("cvs-report run --exclude").exits(1).stdout, "node[03,05]\n");
    assert_eq!(node_statuses(&scratch.report("run")), ["pass", "pass", "fail", "pass", "fail", "pass"]);
    assert_eq!(passed(&scratch, "node06"), ["fabric", "hostcheck", "rccl"]);
    scratch
        .sh("cvs status run")
        .exits(0)
        .says("rccl             without node03: it was left out")
        .says("train            skipped: ");
}

#[test]
fn a_chain_survives_the_death_of_its_batch_host_and_shrinks_to_the_rest() {
    let Some(scratch) = lab::scratch() else { return };
    equip(&scratch);
    let script = "slurm-lab slow node03 30
        $AS_USER cvs submit hostcheck fabric rccl -w 'node[01-05]' -p lab --level quick --out run --state state --config lab.json --timeout 20 || exit
        until ls run/steps/fabric-*/plan.json &>/dev/null; do [ -n \"$(squeue -h)\" ] || exit; sleep 0.05; done
        slurm-lab kill node01; cvs status run; scontrol update nodename=node01 state=down reason=test
        until grep -qs ^Report: run/report.log || [ -z \"$(squeue -h -t PD,R)\" ]; do sleep 0.2; done; tail -n 40 run/*.log";
    let ran = lab::run(&scratch, "--nodes 6 --rate 100", script)
        .exits(0)
        .says("running from node01")
        .says("PENDING (Dependency)")
        .says("Report: ");
    assert_eq!(scratch.sh("cvs-report run --exclude").stdout, "node[01,03]\n", "{}", ran.stdout);
    assert_eq!(scratch.sh("cvs-report state --exclude").stdout, "node[01,03]\n");
    assert_eq!(
        node_statuses(&scratch.report("run")),
        ["fail", "pass", "fail", "pass", "pass"],
        "{}",
        ran.stdout
    );
    assert_eq!(passed(&scratch, "node05"), ["fabric", "hostcheck", "rccl"]);
}

#[test]
fn a_lab_with_no_gpu_passes_but_not_as_a_sign_off_of_gpus_and_the_gate_starts_a_job_on_it() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("limits.json", json!({"fabric": {"min_bandwidth": 1, "max_latency": 100_000}}).to_string());
    scratch.write("bought.json", json!({"sign_off": {"hosts": [{"nodes": "node[01-03]", "gpus": 8}], "required": [{"case": "health/gpu", "limit": 1}]}}).to_string());
    let script = format!(
        "{JOB}; job -N2 share/acceptance.sbatch --level quick --out run; echo with no limit $?
         cvs-report run --config limits.json || exit
         job -N2 share/acceptance.sbatch hostcheck --sign-off bought.json --out signed; echo signed $?
         GATE_CONFIG=limits.json job -N2 sbatch/gated-job.sbatch 2 sh -c 'echo started on $SLURMD_NODENAME'
         scontrol update nodename=node02 state=drain reason=fan; cvs submit -w 'node[01-02]' --dry-run | grep -m1 -o -e '--nodes=.*minutes'
         cvs submit -N2 -A team --qos high --reservation r --dry-run
         cvs submit hostcheck -N2 --level quick --out short && scancel $(squeue -h -n cvs-hostcheck -o %i)
         while [ -n \"$(squeue -h)\" ]; do sleep 0.2; done; cat short/report.log"
    );
    let ran = lab::run_shared(&scratch, "--nodes 2 --rate 0", &script)
        .exits(0)
        .says("with no limit 3")
        .says("PASS: 2 nodes")
        .says("signed 1")
        .says("--nodes=1-2 --time=240 --exclusive")
        .says("the run has 1 of the 2 nodes that were asked for")
        .says("started on node02");
    ran.says("--account=team --reservation=r --qos=high --nodes=1 --time=15");
    assert!(scratch.read("run/report.html").contains("This is not a sign-off"));
    assert_eq!(
        entries(&scratch.report("signed"), "findings"),
        ["cluster node01,node02: it has 0 GPUs, of 8 that were bought"]
    );
    assert_eq!(node_statuses(&scratch.report("signed")), ["fail", "fail", "unknown"]);
    scratch.write(
        "w.json",
        json!({"waivers": [{"check": "sign_off/hosts", "reason": "in transit"}]}).to_string(),
    );
    assert_eq!(node_statuses(&scratch.report("signed --config w.json")), ["fail", "fail", "waived"]);
}

#[test]
fn a_sign_off_is_incomplete_for_an_absent_host_a_skipped_case_or_no_limit_unless_waived() {
    let scratch = Scratch::new();
    scratch.sh("synthetic-run 4 run --healthy").exits(0);
    let judge = |nodes: &str, model: &str, required: serde_json::Value, waivers: serde_json::Value| {
        let hosts = json!([{"nodes": nodes, "gpus": 8, "gpu_model": model, "nics": 8}]);
        scratch.write(
            "s.json",
            json!({"sign_off": {"hosts": hosts, "required": required}, "waivers": waivers}).to_string(),
        );
        scratch.sh("cvs-report run --sign-off s.json")
    };
    let (all, none, bandwidth) = (
        "node[00001-00004]",
        || json!([]),
        |limit: u32| json!([{"case": "hostcheck"}, {"case": "fabric/bw", "limit": limit}]),
    );
    judge(all, "mi300x", bandwidth(45000), none()).exits(0);
    assert!(scratch.read("run/report.html").contains("Held to the sign-off s.json"));
    judge(all, "MI300X", bandwidth(50000), none())
        .exits(1)
        .says("all nodes")
        .says("misses 50000 MB/s (the sign-off)");
    judge(all, "MI355X", none(), none()).exits(1).says("it has 0 MI355X GPUs, of 8");
    judge(all, "MI300X", json!([{"case": "fabric/lat"}]), none())
        .exits(3)
        .says("the sign-off has no limit for it");
    judge(all, "MI300X", json!([{"case": "fabric/lat", "limit": 5, "variant": "other"}]), none())
        .exits(3)
        .says("has a limit, and no value");
    judge(all, "MI300X", json!([{"case": "rccl"}]), none())
        .exits(3)
        .says("rccl is required, and was skipped or not run");
    judge(
        all,
        "MI300X",
        json!([{"case": "rccl"}]),
        json!([{"check": "sign_off/required", "reason": "later"}]),
    )
    .exits(0);
    judge(
        all,
        "MI300X",
        json!([{"case": "fabric/bw", "limit": 1}, {"case": "fabric/bw", "variant": "other"}]),
        none(),
    )
    .exits(3)
    .says("fabric/bw other is required, and has no value");
    judge("node[00001-00005]", "MI300X", none(), none()).exits(3).says("node00005 [hosts]: it was bought");
    judge("node[00001-00005]", "MI300X", none(), json!([{"nodes": "node00005", "reason": "in transit"}]))
        .exits(0)
        .says("in transit");
    for (limit, code) in [("360 Gb/s", 0), ("360 GB/s", 1), ("360 us", 3)] {
        judge(all, "MI300X", json!([{"case": "fabric/bw", "limit": limit}]), none()).exits(code);
    }
    judge(all, "MI300X", json!([{"case": "fabric/bw", "limt": 1}]), none())
        .exits(2)
        .says("did you mean \"limit\"");
    scratch.sh("rm -r run/{steps,begun}/fabric-[1-7]").exits(0);
    judge(all, "MI300X", bandwidth(45000), none()).exits(3).says("a value for only 1 of 8 NICs");
    scratch.sh(r#"sed -i 's/"named": \[/&"memlock"/' run/steps/hostcheck/plan.json"#).exits(0);
    judge(all, "MI300X", json!([{"case": "hostcheck"}]), none()).exits(3).says("only some of it was run");
}

#[test]
fn a_ladder_keeps_the_criteria_and_the_choices_of_its_config() {
    let scratch = Scratch::new();
    scratch.write("bought.json", json!({"sign_off": {"hosts": [{"nodes": "absent"}]}}).to_string());
    scratch
        .sh("cvs run acceptance health --level quick --config bought.json --out run")
        .exits(3)
        .says("absent [hosts]: it was bought");
    scratch.write(
        "site.json",
        json!({"fabric": {"soak": "8h"}, "rccl": {"rccl_collective": ["gather_perf"]}}).to_string(),
    );
    let plan = |words: &str| {
        scratch
            .sh(&format!("cvs run acceptance {words} --config site.json --dry-run --expect 'n[1-2]'"))
            .exits(0)
            .stdout
    };
    assert!(plan("train --level quick").contains("megatron_8b_single, 6 steps"));
    let (soak, collectives) = (plan("fabric --level burn-in"), plan("rccl --level quick"));
    assert!(soak.contains("=soak") && !soak.contains("--soak="), "{soak}");
    assert!(collectives.contains("gather_perf") && !collectives.contains("all_reduce_perf"), "{collectives}");
}

#[test]
fn the_quick_level_takes_under_twenty_minutes_at_any_size_and_the_others_longer() {
    let scratch = Scratch::new();
    let tools = format!(
        "for tool in rvs TransferBench; do cp {} target/debug/$tool; done",
        checkout().join("tests/stand-ins/burn-in").display()
    );
    scratch.sh(&tools).exits(0);
    let minutes = |level: &str, nodes: u32| {
        let plan = scratch
            .sh(&format!("cvs run acceptance --level {level} --dry-run --expect 'n[1-{nodes}]'"))
            .exits(0)
            .says(&format!("of {nodes} ranks"))
            .stdout;
        plan.trim_end().rsplit(' ').nth(1).unwrap().parse::<u32>().unwrap()
    };
    assert!([4, 10_000].iter().all(|&nodes| (3..20).contains(&minutes("quick", nodes))));
    assert!([20, minutes("standard", 64), minutes("burn-in", 64)].is_sorted());
}

#[test]
fn p6_preflight_fails_the_check_that_is_at_fault_on_a_node_with_no_gpu() {
    let Some(scratch) = lab::scratch() else { return };
    Tree::healthy(&scratch, "node01");
    let config = json!({"preflight": {"node_check": {"gpus_per_node": 8}, "connectivity_check": {"rdma": {"connectivity_mode": "skip"}}}});
    scratch.write("preflight.json", config.to_string());
    let script = "slurm-lab on node01 mount --bind $PWD/node01/sys /sys; salloc -N2 cvs run preflight_checks --config_file preflight.json --out run";
    lab::run_shared(&scratch, "--nodes 2", script).exits(1).says("connectivity was not asked for");
    let report = scratch.report("run");
    assert!(places(&report, "findings").contains(&"node node02".into()), "{report}");
    assert!(scratch.rows("run").iter().any(|row| [&row["test"], &row["node"], &row["status"]] == ["pci_accelarators", "node02", "fail"]));
}
