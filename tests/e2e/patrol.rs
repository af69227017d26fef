//! Patrols, proofs and the ledger: on a real Slurm cluster, on saved runs, and in a simulation.

use serde_json::{Value, json};

use crate::support::tree::{Tree, gpu};
use crate::support::{Ran, Scratch, checkout, lab, node_statuses, places};

/// `step WORDS` marks a place in the output, and `until_so TEST` waits.
const SHELL: &str = r#"step() { echo "== $*"; }
until_so() { for _ in {1..600}; do eval "$1" && return; sleep 0.1; done; echo "never so: $1"; exit 9; }
reasons() { echo "reasons: $(sinfo -hNR -o '%N %E' | paste -sd,)"; }
patrol() { cvs patrol --state state --config lab.json --notify 'cat >>notices' "$@"; echo "patrol $?"; }
prove() { cvs prove --state state --config lab.json --notify 'cat >>notices' "$@"; echo "prove $?"; }
user() { $AS_USER sbatch --quiet -o /dev/null "$@"; }
"#;

/// The lab's links are slow, and its nodes share two cores.
fn run(scratch: &Scratch, nodes: u32, script: &str) -> Ran {
    let fabric =
        json!({"tests": ["bw"], "bsize": "512K", "biters": 4, "unidirectional": true, "probes": false});
    scratch.write("lab.json", json!({"fabric": fabric}).to_string());
    let ran =
        lab::run(scratch, &format!("--nodes {nodes} --rate 100"), &format!("exec 2>&1\n{SHELL}{script}"))
            .exits(0);
    println!("{}", ran.stdout);
    ran
}

/// What follows `step NAME` has each of `lines`.
#[track_caller]
fn step_says(ran: &Ran, name: &str, lines: &[&str]) {
    let said =
        ran.stdout.split("== ").find(|step| step.starts_with(&format!("{name}\n"))).unwrap_or_default();
    for line in lines {
        assert!(said.contains(line), "no {line:?} in the step {name:?} of\n{}", ran.stdout);
    }
}

fn notices(scratch: &Scratch) -> Vec<String> {
    let words = |own: Value| format!("{} {} {}", own["event"], own["code"], own["nodes"]).replace('"', "");
    scratch.read("notices").lines().map(|line| words(serde_json::from_str(line).unwrap())).collect()
}

#[test]
fn a_slow_node_is_drained_and_its_proof_returns_it_with_no_users_job_in_between() {
    let Some(scratch) = lab::scratch() else { return };
    let script = r#"slurm-lab slow node02 30
        step patrol; patrol --wait --drain; reasons
        user -w node02 --wrap 'touch ran'; slurm-lab slow node02 100
        step prove; prove node02 --note 'new cable'
        until_so 'test -e ran'; scontrol show reservation; test ran -nt state/runs/cvs-proof-*/report.html"#;
    let ran = run(&scratch, 3, script);
    step_says(
        &ran,
        "patrol",
        &["is a retest of node[01-03]", "patrol 1", "reasons: node02 cvs: fabric.slow\n"],
    );
    step_says(&ran, "prove", &["node02 passed, and is back in service", "prove 0", "No reservations"]);
    assert_eq!(notices(&scratch), ["new fabric.slow [node02]", "cleared fabric.slow [node02]"]);
    assert_eq!(scratch.sh("cvs-report state --good").exits(0).stdout, "node[01-03]\n");
}

#[test]
#[ignore = "it takes four minutes"]
fn a_watch_of_eight_nodes_leaves_users_alone_drains_within_the_cap_and_returns_what_is_mended() {
    let Some(scratch) = lab::scratch() else { return };
    let script = r#"user -J work -w 'node[07-08]' --wrap 'sleep 900'; until_so '[ "$(squeue -h -o %T)" = RUNNING ]'
        step first; patrol --wait --max-nodes 3
        step second; patrol --wait --max-nodes 3
        slurm-lab slow node03 30
        step named; patrol --wait; reasons
        step drained; patrol --drain --rest 1; reasons
        user -J waiting -w node03 --wrap 'touch ran'
        step slow; prove node03; reasons
        for node in 1 2 4 5; do slurm-lab slow node0$node 30; done
        step cluster; patrol --wait --drain; reasons
        echo "users: $(squeue -h -o '%j %T' | sort | paste -sd,)"; scancel -n work; until_so '[ "$(sinfo -h -t idle -o %D -n "node[07-08]")" = 2 ]'
        step cap; patrol --wait --drain; reasons
        for node in 1 2 3 4 5; do slurm-lab slow node0$node 100; done
        step others; patrol --wait --drain; test ! -e ran || exit
        step mended; prove; reasons; until_so 'test -e ran'; test ran -nt "$(ls -d state/runs/cvs-proof-* | tail -1)/report.html""#;
    let ran = run(&scratch, 8, script);
    step_says(&ran, "first", &["The patrol of node[01-03]: passed", "patrol 0"]);
    step_says(&ran, "second", &["The patrol of node[04-06]: passed", "6 had a whole test", "patrol 0"]);
    step_says(&ran, "named", &["scontrol update nodename=node03 state=drain", "patrol 1", "reasons: \n"]);
    let only_the_first = "reasons: node03 cvs: fabric.slow\n";
    step_says(&ran, "drained", &["Drained node03", only_the_first]);
    step_says(&ran, "slow", &["node03 stays out: slow", "prove 1", only_the_first]);
    step_says(
        &ran,
        "cluster",
        &["DRAINING HAS STOPPED", only_the_first, "users: waiting PENDING,work RUNNING"],
    );
    step_says(
        &ran,
        "cap",
        &["the cap of 1 node is reached. Faulty and still in service: node[01-02,04-05]", only_the_first],
    );
    step_says(&ran, "mended", &["node03 passed, and is back in service", "prove 0", "reasons: \n"]);
}

#[test]
#[ignore = "it takes three minutes"]
fn a_proof_that_is_killed_at_any_point_leaves_its_node_out_of_service() {
    let Some(scratch) = lab::scratch() else { return };
    // Slurm's own command does its work, and then ends the process that called it.
    let script = r#"mkdir killing; for name in scontrol sbatch; do
            printf '#!/bin/bash\n%s "$@"; code=$?\n[[ "%s $*" != $AFTER || -n $SLURM_JOB_ID ]] || kill -KILL $PPID\nexit $code\n' "$(command -v $name)" $name >killing/$name
        done; chmod +x killing/*
        scontrol update nodename=node02 state=drain reason='bad fan'; user -w node02 --wrap 'touch ran'
        step unnamed; prove
        for after in 'scontrol create*' 'sbatch *' '*state=undrain' 'scontrol delete*'; do
            step "$after"; AFTER=$after PATH=$PWD/killing:$PATH prove node02
            [ "$after" != 'sbatch *' ] || scancel --user root
            until_so '[ -z "$(squeue -h --user root)" ]'
            for name in $(scontrol -o show reservation | grep -o 'cvs-proof[^ ]*'); do
                scontrol update reservation=$name endtime=now+1; until_so '! scontrol show reservation | grep -q State=ACTIVE'
            done
            sleep 3; reasons; test ! -e ran || exit
        done
        step named; prove node02; reasons; until_so 'test -e ran'; scontrol show reservation"#;
    let ran = run(&scratch, 3, script);
    step_says(&ran, "unnamed", &["No node of lab is there to prove", "prove 0"]);
    for after in ["scontrol create*", "sbatch *", "*state=undrain", "scontrol delete*"] {
        step_says(&ran, after, &["prove 137", "reasons: node02 bad fan\n"]);
    }
    step_says(&ran, "named", &["prove 0", "reasons: \n"]);
}

#[test]
#[ignore = "it takes three minutes"]
fn rounds_that_race_die_or_lose_the_controller_double_nothing_and_users_wait_for_one_job_at_most() {
    let Some(scratch) = lab::scratch() else { return };
    let script = r#"slurm-lab slow node02 30
        step race; patrol & patrol & wait; echo "priority $(squeue -h -o %y)"; until_so '[ -z "$(squeue -h)" ]'; echo "jobs $(ls state/jobs | wc -l)"
        step killed; cvs patrol --state state --notify 'kill -KILL $PPID'; echo "patrol $?"
        controller=$(</run/slurm-lab/slurmctld.pid); kill -STOP $controller
        step silent; patrol --wait; kill -CONT $controller
        step after; patrol --wait --max-nodes 3 --rest 1; echo "runs $(ls state/runs | cut -d- -f2 | paste -sd,)"
        slurm-lab slow node02 1; cp lab.json quick.json; sed -i 's/"biters":4/"biters":400/' lab.json
        step bounded; cvs patrol --state other --config lab.json --minutes 1; until_so '[ "$(squeue -h -o %T)" = RUNNING ]'
        $AS_USER timeout 60 srun -N4 true; echo "user $?"; cvs patrol --state other --config quick.json --max-nodes 1"#;
    let ran = run(&scratch, 4, script);
    step_says(&ran, "race", &["4 are under test", "priority 2147483645", "jobs 1"]);
    step_says(&ran, "killed", &["patrol 137"]);
    step_says(&ran, "silent", &["sinfo does not list the nodes", "patrol 3"]);
    step_says(&ran, "after", &["runs patrol,retest\n", "nodename=node02 state=drain"]);
    step_says(&ran, "bounded", &["user 0", "no time or partner was left for fabric"]);
    assert_eq!(notices(&scratch), ["new fabric.slow [node02]"]);
}

#[test]
#[ignore = "it takes two minutes"]
fn the_newer_slurm_runs_the_entry_of_scrontab_and_a_proof() {
    let Some(scratch) = lab::newer_scratch() else { return };
    let script = r#"echo ScronParameters=enable >>$SLURM_CONF; scontrol reconfigure; sleep 3
        env | grep -E '^(OMPI|HWLOC|LD_PRELOAD)' | sed 's/^/export /' >profile; cp profile 'a profile'
        CVS_PROFILE='a profile' cvs patrol --state 'the state' --config lab.json --print-scrontab | tee entry
        sed 's|^\*/10 \([^/]*\) env|* \1 env SLURM_CONF='$SLURM_CONF'|' entry | scrontab - || exit
        for _ in 1 2 3; do (until_so 'grep -qs "had a whole" "the state/patrol.log"') && break; done
        step scrontab; cat 'the state/patrol.log'; scrontab -r; until_so '[ -z "$(squeue -h)" ]'
        mv 'the state' state; scontrol update nodename=node02 state=drain reason='cvs: x'; user -w node02 --wrap 'touch ran'
        step prove; prove; until_so 'test -e ran'; test ran -nt state/runs/cvs-proof-*/report.html; cvs-report state --good; true"#;
    let ran = run(&scratch, 4, script);
    step_says(&ran, "scrontab", &["is a patrol of node[02-04]"]);
    step_says(&ran, "prove", &["node02 passed, and is back in service", "node[02-04]"]);
}

#[test]
fn one_bad_config_drains_no_more_than_the_cap_and_the_checks_feed_the_ledger() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write(
        "host.json",
        json!({"host": {"site_checks": [{"name": "scratch", "command": "false"}]}}).to_string(),
    );
    let script = r#"sed "s|^cvs_bin=.*|cvs_bin=$PWD/target/debug|; s|^config=.*|config=$PWD/host.json|; s|^state=.*|state=$PWD/state|" share/node-check.sh >check
        for node in node0{1..4}; do SLURMD_NODENAME=$node bash check & done; wait; (($(sinfo -hNR | wc -l) <= 1)) || exit
        for node in node0{1..4}; do SLURMD_NODENAME=$node bash check; echo $?; done | sort | paste -sd ' '; sinfo -hNR -o %E"#;
    let ran = lab::run_shared(&scratch, "--nodes 4", script).exits(0);
    assert_eq!(ran.stdout, "0 0 0 1\ncvs: FAIL [site_checks] scratch: status 1\n");
    assert_eq!(scratch.sh("cvs-report state --exclude").exits(1).stdout, "node[01-04]\n");
}

fn samples() -> String {
    checkout().join("tests/samples").display().to_string()
}

#[test]
fn a_saved_run_goes_into_the_ledger_once_and_every_output_works_as_for_the_run() {
    let (scratch, run) = (Scratch::new(), format!("{}/format-2", samples()));
    scratch.sh(&format!("cvs record {run} {run} --state state")).exits(0).says("Recorded");
    let (of_run, of_ledger) = (scratch.report(&run), scratch.report("state"));
    let exclude = |input: &str| scratch.sh(&format!("cvs-report {input} --exclude")).exits(1).stdout;
    assert_eq!(
        (places(&of_ledger, "findings"), exclude("state")),
        (places(&of_run, "findings"), exclude(&run))
    );
    let page = scratch.sh("cvs-report state >/dev/null; cat state/report.html").stdout;
    assert!(page.contains("What to fix today") && !page.contains("2 times since"));
    scratch
        .sh("cvs-report state --prometheus - --csv c --junit j --markdown m")
        .exits(1)
        .says("cvs_findings{code=")
        .says("cvs_bandwidth");
    scratch.sh(&format!("cvs-report state {run}")).exits(2).says("state is a ledger");
    scratch.sh("cvs record --state state --note 'new cable'").exits(2).says("names no node");
    scratch
        .sh("cvs record --state state --note 'new cable on node03'")
        .exits(0)
        .says("Recorded a repair of node03");
    scratch.sh("cvs-report state").says("repaired, and not yet tested again");
}

#[test]
fn a_run_feeds_the_ledger_and_one_node_alone_has_not_had_its_whole_test() {
    let scratch = Scratch::new();
    scratch
        .sh("cvs run hostcheck --out run --state state; cvs patrol --state run --print-scrontab")
        .exits(2)
        .says("is a run directory");
    assert_eq!(node_statuses(&scratch.report("state")), ["unknown"]);
    let entry = scratch.sh("cvs patrol --state state -p gpu --drain --notify 'mail -s cvs ops' --print-scrontab | sed \"s|$PWD|.|g\"").stdout;
    let command = "./target/debug/cvs patrol --state=./state --partition=gpu --notify='mail -s cvs ops' --max-nodes=32 --minutes=10 --rest=72 --drain --max-drained='5%' >./state/patrol.log 2>&1";
    assert!(entry.ends_with(&format!(" --partition=gpu\n*/10 * * * * {command}\n")), "{entry}");
}

#[test]
fn a_gpu_with_uncorrectable_errors_takes_them_to_another_node_though_a_reboot_hides_them() {
    let scratch = Scratch::new();
    let tree = Tree::healthy(&scratch, "tree");
    let after = |node: &str, third: &str, errors: u32| {
        (0..8).for_each(|slot| tree.set(&gpu(slot, "serial_number"), format!("{node}-{slot}")));
        tree.set(&gpu(3, "serial_number"), third);
        tree.set(&gpu(3, "ras/umc_err_count"), format!("ue: {errors}\nce: 0\nde: 0"));
        // The ledger counts in seconds.
        let check = format!("sleep 1; rm -rf run; cvs-hostcheck --brief --root tree --node {node} --out run");
        scratch.sh(&format!("{check}; cvs record run --state state")).exits(0);
        scratch.sh("cvs-report state --exclude").stdout
    };
    assert_eq!([after("n1", "BAD1", 2), after("n1", "BAD1", 0)], ["n1\n", "n1\n"]);
    assert_eq!([after("n1", "NEW2", 0), after("n2", "BAD1", 0)], ["", "n2\n"]);
}

#[test]
fn a_job_that_lost_its_node_makes_that_node_a_suspect_and_a_bug_does_not() {
    let scratch = Scratch::new();
    scratch.write("lost.out", "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T03:00:00 DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***\nsrun: error: Node failure on n3\n");
    scratch.write("bug.out", "Traceback (most recent call last):\nKeyError: 'lr'\nsrun: error: n2: task 1: Exited with exit code 1\n");
    scratch.sh("cvs why --log bug.out --state state; cvs why --log lost.out --state state").exits(1);
    assert_eq!(places(&scratch.report("state"), "findings"), ["node n3"]);
    scratch.sh("cvs-report state").says("not yet confirmed");
}

#[test]
fn a_ledger_of_the_first_format_opens_with_its_waiting_visits() {
    let report = Scratch::new().report(&format!("{}/ledger-1", samples()));
    assert_eq!(places(&report, "findings"), ["node node02", "node node03 scratch"]);
}

#[test]
fn a_simulated_month_finds_faults_for_little_node_time_and_drains_no_healthy_node() {
    let ran = Scratch::new().sh("synthetic-fleet 64 --days 30 --faults 10").exits(0);
    let figure = |label: &str| -> f64 {
        let rest = ran.stdout.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        rest.split([',', '%']).next().unwrap().parse().unwrap()
    };
    assert!(
        figure("drained: ") > 0.7 * figure("faults: ") && figure("healthy nodes drained: ") == 0.0,
        "{}",
        ran.stdout
    );
    assert!(
        figure("node time spent: ") < 1.0 && figure("nodes with no whole test in the last week: ") < 7.0,
        "{}",
        ran.stdout
    );
}
