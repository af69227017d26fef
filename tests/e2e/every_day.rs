//! The prolog, a site's own checks, drain commands and the doctor.

use serde_json::json;

use crate::report::with_sample;
use crate::support::{Scratch, entries, lab};

#[test]
fn a_sites_checks_cover_mounts_free_space_and_commands_with_a_limit() {
    let scratch = Scratch::new();
    let checks = json!([
        {"mount": "/proc"}, {"mount": "/etc"}, {"path": "/", "min_free": "1M"}, {"name": "huge", "path": "/", "min_free": "900T"}, {"path": "/no/such"},
        {"command": "true"}, {"name": "licence", "command": "echo server is down; exit 7"}, {"name": "stuck", "command": "sleep 3218", "timeout": 1},
    ]);
    scratch.write("site.json", json!({"host": {"site_checks": checks}}).to_string());
    scratch.sh("cvs-hostcheck --only site_checks --config site.json --out run; code=$?; ! pgrep -f 'sleep 321[8]' && exit $code").exits(1);
    let findings = Vec::from_iter(
        entries(&scratch.report("run"), "findings")
            .iter()
            .map(|entry| entry.splitn(3, ' ').last().unwrap().to_owned()),
    );
    assert_eq!(
        findings,
        [
            "/etc: it is not mounted",
            "/no/such: /no/such: No such file or directory (os error 2)",
            "huge: under 900 TiB is free",
            "licence: status 7: server is down",
            "stuck: it did not answer within 1 s"
        ]
    );
    scratch.write(
        "long.json",
        json!({"host": {"site_checks": [{"command": "sleep 60", "timeout": 90}]}}).to_string(),
    );
    scratch
        .sh("cvs-hostcheck --only site_checks --config long.json --timeout 2")
        .exits(3)
        .says("of its 90 s");
    scratch
        .write("bad.json", json!({"host": {"site_checks": [{"mount": "/", "command": "true"}]}}).to_string());
    scratch.sh("cvs-hostcheck --config bad.json").exits(2).says("bad.json:1: host.site_checks: give one of");
}

#[test]
fn the_brief_check_ends_even_if_its_config_never_comes() {
    let ran = Scratch::new()
        .sh("mkfifo never.json; cvs-hostcheck --brief --timeout 1 --config never.json")
        .exits(3);
    assert_eq!(ran.stdout, "INCOMPLETE the checks did not end within 1 s\n");
}

#[test]
fn the_prolog_drains_a_planted_fault_and_no_command_of_ours_takes_an_administrators_reason() {
    let (Some(scratch), sample) = (lab::scratch(), with_sample()) else { return };
    scratch.write(
        "host.json",
        json!({"host": {"site_checks": [{"name": "scratch", "command": "! test -e /dev/shm/fault"}]}})
            .to_string(),
    );
    scratch.write("drain.sh", sample.sh("cvs-report run | grep 'scontrol update'").stdout);
    let script = r#"sed "s|^cvs_bin=.*|cvs_bin=$PWD/target/debug|; s|^config=.*|config=$PWD/host.json|" share/node-check.sh >prolog; chmod +x prolog
        echo "Prolog=$PWD/prolog" >>$SLURM_CONF; scontrol reconfigure; sleep 2; before=$(ls -R)
        srun -N4 true && slurm-lab on node02 touch /dev/shm/fault || exit
        timeout 20 srun -w node02 true && exit 1
        [ "$before" = "$(ls -R)" ] || exit
        scontrol update nodename=node03 state=drain reason='bad fan'; bash drain.sh; sinfo -hN -o '%N %E'"#;
    let reasons = "node01 none\nnode02 cvs: FAIL [site_checks] scratch: status 1\nnode03 bad fan\nnode04 cvs: hostcheck.dmesg_driver_errors\n";
    assert_eq!(lab::run_shared(&scratch, "--nodes 4", script).exits(0).stdout, reasons);
}

#[test]
fn the_doctor_speaks_here_and_on_a_node_and_a_missing_mpi_is_named() {
    let Some(scratch) = lab::scratch() else { return };
    let script = r#"salloc -N2 cvs doctor && srun -w node02 cvs doctor || exit
        mount --bind /dev/null "$(ldd target/debug/cvs-fabric | awk '/libmpi/ {print $3; exit}')"
        cvs doctor; echo "doctor $?"; cvs run fabric --out run; echo "fabric $?"
        cvs run hostcheck --out run && cvs list && cvs-health --list && cvs-rccl --list && cvs-train --list"#;
    let ran = lab::run_shared(&scratch, "--nodes 2", script)
        .exits(0)
        .says("ok       PMIx")
        .says("all of the job's nodes see it");
    let ran = ran
        .says("node02: ok       MPI library    Open MPI")
        .says("node02: absent   rccl-tests     run cvs-rccl install");
    let ran = ran.says("MISSING  MPI library").says("doctor 1").says("fabric 2");
    assert!(ran.stderr.contains("load the MPI module that we were built with"), "{}", ran.stderr);
}
