//! Runs that finish on a broken cluster, and runs that go on later.

use crate::slurm::bandwidths;
use crate::support::{Scratch, available, entries, is_root, lab, node_statuses, places};

const SMALL: &str = "-d bw -U -B 1M -b 4";
const ANY_SPEED: &str = "--btol 0.01";

/// Waits until `node` has saved a value, and the next round is under way.
fn in_mid_run(node: &str) -> String {
    format!("until grep -qs pairs run/steps/*/{node}.*; do sleep 0.05; done; sleep 1")
}

/// The supervisor is on the login host, so any node may be the one.
fn survives(fault: &str, node: &str, is_early: bool) {
    let Some(scratch) = lab::scratch() else { return };
    let strike = format!("slurm-lab {fault} {node}");
    let strike = if is_early { format!("{strike};") } else { format!("({}; {strike}) &", in_mid_run(node)) };
    scratch.write(
        "job",
        format!("{strike} timeout 180 cvs run fabric --out run --timeout 10 -- {SMALL} {ANY_SPEED}"),
    );
    let script = "salloc --no-kill -N6 bash job; code=$?; echo took $SECONDS s >&2; exit $code";
    let ran = lab::run_shared(&scratch, "--nodes 6 --rate 100", script)
        .exits(1)
        .says(&format!("going on without {node}"));
    eprintln!("{fault} {node}, early {is_early}: {}", ran.stderr.lines().last().unwrap());
    assert_eq!(scratch.sh("cvs-report run --exclude").stdout, format!("{node}\n"));
    let report = scratch.report("run");
    assert_eq!(
        (places(&report, "findings"), entries(&report, "unknown")),
        (vec![format!("node {node}")], vec![])
    );
    assert_eq!(node_statuses(&report).iter().filter(|status| **status == "pass").count(), 5);
    assert_eq!(
        bandwidths(&scratch, "run").iter().filter(|(from, to, _)| from != node && to != node).count(),
        20
    );
    let first_values = scratch.sh("cat run/steps/*/*.jsonl | grep '\"attempt\":0' | grep -vc control").stdout;
    assert_eq!(
        first_values.trim().parse(),
        Ok(bandwidths(&scratch, "run").len()),
        "a pair was measured twice"
    );
}

#[test]
fn a_node_that_is_cut_off_in_mid_run_is_named_and_the_rest_is_measured() {
    survives("cut", "node01", false);
}

#[test]
fn a_node_that_stands_still_for_a_while_is_not_dropped() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "({}; slurm-lab freeze node02; sleep 11; ip netns pids node02 | xargs kill -CONT) &
         $AS_USER salloc --no-kill -N3 cvs run fabric --out run -- --no-probes -d bw -U -B 1M -b 12 {ANY_SPEED}",
        in_mid_run("node02")
    );
    lab::run_shared(&scratch, "--nodes 3 --rate 100", &script).exits(0);
    assert_eq!(scratch.sh("ls run/steps | wc -l").stdout.trim(), "1");
}

#[test]
fn a_dead_path_is_named_by_its_ends_and_the_rest_is_measured() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "slurm-lab cut-path node02 node05; $AS_USER salloc -N8 timeout 180 cvs run fabric --out run --timeout 10 -- --no-probes {SMALL} {ANY_SPEED}"
    );
    lab::run_shared(&scratch, "--nodes 8 --rate 400", &script)
        .exits(1)
        .says("no MPI message passes between node02 and node05");
    let report = scratch.report("run");
    assert_eq!(places(&report, "findings"), ["path node02,node05"]);
    assert_eq!(node_statuses(&report), ["pass", "warn", "pass", "pass", "warn", "pass", "pass", "pass"]);
    assert_eq!(scratch.sh("cvs-report run --exclude").stdout.trim(), "");
    // In a large job, these are the nodes that are tried.
    let run = cvs_model::rundir::Run::read(&scratch.path("run")).unwrap();
    let stuck = Vec::from_iter(run.steps.iter().flat_map(|step| step.stuck_nodes()).map(String::as_str));
    assert!(stuck.contains(&"node02") && stuck.contains(&"node05"), "{stuck:?}");
}

#[test]
#[ignore = "takes ten minutes: tests/run every_death --ignored"]
fn every_death_is_survived() {
    for (fault, node, is_early) in ["cut", "freeze", "kill"].into_iter().flat_map(|fault| {
        [("node01", true), ("node01", false), ("node05", true), ("node05", false)]
            .map(|(node, is_early)| (fault, node, is_early))
    }) {
        survives(fault, node, is_early);
    }
}

#[test]
fn a_cancelled_run_is_resumed_by_a_new_job_and_an_absent_node_has_slurms_reason() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "({}; scancel 1) & $AS_USER sbatch --wait -o first.log -N4 share/fabric.sbatch --out run -- {SMALL} {ANY_SPEED}; cvs-report run --csv first.csv
         scontrol update node=node04 state=drain reason='bad fan'
         $AS_USER salloc -N3 cvs run --resume --out run --expect node09 >second.log; echo $?
         scontrol update node=node04 state=resume
         $AS_USER salloc -N4 cvs run fabric --resume --out run >third.log",
        in_mid_run("node01")
    );
    assert_eq!(lab::run_shared(&scratch, "--nodes 4 --rate 100", &script).stdout.lines().last(), Some("3"));
    assert!(
        scratch.read("first.log").contains("INCOMPLETE") && scratch.read("first.csv").contains("MB/s,pass")
    );
    assert!(scratch.read("second.log").contains(
        "node04 [roll_call]: it was expected, and is not in the job: Slurm has it as drained, \"bad fan\""
    ));
    let report = scratch.report("run");
    assert_eq!(
        entries(&report, "unknown"),
        ["node node09: it was expected, and is not in the job: Slurm has no such node"]
    );
    assert_eq!(
        (node_statuses(&report)[..4].to_vec(), bandwidths(&scratch, "run").len()),
        (vec!["pass"; 4], 12)
    );
    assert_eq!(
        scratch.sh("cat run/steps/*/*.jsonl | grep '\"attempt\":0' | grep -vc control").stdout,
        "12\n"
    );
}

#[test]
fn only_failed_retests_a_repaired_node_and_runs_what_it_missed() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "$AS_USER salloc -w node[01-03] cvs run hostcheck os_release --out run
         slurm-lab slow node04 200; $AS_USER salloc -N4 cvs run fabric --out run -- {SMALL}
         $AS_USER salloc -N4 cvs run fabric --only-failed --out run >still.log
         slurm-lab slow node04 400; cp -a run unnoted; $AS_USER salloc -N4 cvs run fabric --only-failed --out unnoted >unnoted.log
         $AS_USER salloc -N4 cvs run fabric --only-failed --out unnoted --note late >noted.log
         $AS_USER salloc -N4 cvs run --only-failed --out run --note 'new cable'"
    );
    let ran =
        lab::run(&scratch, "--nodes 4 --rate 400", &script).exits(0).says("Repair of node04: new cable");
    ran.says("cvs: hostcheck on node04,");
    scratch.sh("grep -h -A1 focus run/steps/*/plan.json").says("node04");
    assert!(
        scratch.read("still.log").contains("--exclude=node04")
            && scratch.read("unnoted.log").contains("intermittent")
    );
    assert_eq!(
        [node_statuses(&scratch.report("run")), node_statuses(&scratch.report("unnoted"))],
        [["pass"; 4]; 2]
    );
    scratch.sh("cvs run --resume --out run").exits(2).says("there is no Slurm job here");
    scratch.sh("cvs run fabric lat --resume --out run").exits(2).says("the run's own cases and flags");
    scratch.sh("cvs run --resume --out absent").exits(2).says("need the earlier run's --out");
}

#[test]
fn a_note_is_a_repair_only_of_the_nodes_that_it_names() {
    let Some(scratch) = lab::scratch() else { return };
    let check = r#"test ! -e $SLURMD_NODENAME.broken"#;
    scratch.write(
        "c.json",
        serde_json::json!({"host": {"site_checks": [{"name": "cable", "command": check}]}}).to_string(),
    );
    let script = "touch node02.broken node03.broken; cvs run hostcheck site_checks --config c.json --out run; rm *.broken
        ls run/steps >before; cvs run --only-failed --out run --note 'new cable'; echo $? >refused; ls run/steps >after
        cvs run --only-failed --out run --note 'new cable on node03'";
    scratch.write("job", script);
    lab::run_shared(&scratch, "--nodes 3", "$AS_USER salloc -N3 bash job")
        .says("--note names no node, and node[02-03] are tested again")
        .says("Repair of node03: new cable on node03");
    assert_eq!((scratch.read("refused").as_str(), scratch.read("after")), ("2\n", scratch.read("before")));
    assert_eq!(node_statuses(&scratch.report("run")), ["pass", "warn", "pass"]);
}

#[test]
fn it_works_with_no_shared_file_system() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("c.json", r#"{"host": {"kernel_version": "0.1"}, "fabric": {"min_bandwidth": 1}}"#);
    // Two nodes get a /tmp of their own, which hides the binaries, the config and the run directory.
    let script = format!(
        "for node in node01 node03; do slurm-lab on $node mount -t tmpfs own /tmp; done; unset TMPDIR
         $AS_USER salloc -N3 sh -c 'cvs run hostcheck kernel_version --out run --config c.json; cvs run fabric --out run --config c.json -- {SMALL} {ANY_SPEED}'
         for node in node01 node03; do slurm-lab on $node sh -c 'ls /tmp | grep cvs' >>left; done"
    );
    lab::run_shared(&scratch, "--nodes 3", &script).says("so it is copied to");
    let report = scratch.report("run");
    assert_eq!(
        (places(&report, "findings"), entries(&report, "unknown")),
        (vec!["cluster node01,node02,node03".into()], vec![])
    );
    assert_eq!((bandwidths(&scratch, "run").len(), scratch.read("left")), (6, String::new()));
}

#[test]
fn a_full_disk_loses_nothing_that_was_saved() {
    if !available(is_root(), "mounting a small disk needs root") {
        return;
    }
    let scratch = Scratch::new();
    scratch.write(
        "script",
        "mkdir disk; mount -t tmpfs -o size=1m disk disk; cvs run hostcheck os_release --out disk/run || exit 9
         cvs-report disk/run --csv before.csv; cp disk/run/report.html before.html; cat /dev/zero >disk/filler
         cvs run hostcheck kernel_version --out disk/run; echo $? >code
         cmp before.html disk/run/report.html && cvs-report disk/run --csv after.csv; cmp before.csv after.csv",
    );
    scratch.sh("unshare --mount bash script").exits(0).says("No space left on device");
    assert_eq!(scratch.read("code"), "3\n");
}

#[test]
fn a_disk_that_fills_during_a_step_is_not_taken_for_a_dead_supervisor() {
    if !available(is_root(), "mounting a small disk needs root") {
        return;
    }
    let scratch = Scratch::new();
    let check = serde_json::json!({"name": "filler", "command": "cat /dev/zero >disk/filler; true"});
    scratch.write("c.json", serde_json::json!({"host": {"site_checks": [check]}}).to_string());
    scratch.write(
        "script",
        "mkdir disk; mount -t tmpfs -o size=1m disk disk; cvs run hostcheck --config c.json --out disk/run >&2
         cvs status disk/run; cvs-report disk/run --json -",
    );
    let told = scratch.sh("unshare --mount bash script").stdout;
    assert!(
        told.contains("broke off") && told.contains("No space left") && !told.contains("supervisor"),
        "{told}"
    );
}

#[test]
fn a_run_that_is_interrupted_before_its_launch_does_not_pass_on_earlier_results() {
    // The pipe holds the check of the config until the signal has been sent.
    let script = r#"cvs run hostcheck os_release --out run || exit 9; mkfifo c.json
        cvs run hostcheck --config c.json --out run & exec 3>c.json
        kill $!; rm c.json; echo '{"host": {}}' | tee c.json >&3; exec 3>&-; wait $!"#;
    Scratch::new().sh(script).exits(3).says("hostcheck was not started");
}
