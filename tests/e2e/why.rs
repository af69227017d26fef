//! `cvs why` on jobs that really died in the lab.

use std::process::Command;

use crate::support::{Scratch, available, checkout, lab, places};

/// `kernel NODE SECONDS LINE` gives a node a kernel log with that line, logged so long from now.
const SHELL: &str = r#"
    why() { $AS_USER cvs why "${@:2}" --out $1; echo "$1 gave $?"; }
    start() { $AS_USER sbatch --parsable -N3 "$@"; }
    ended() { while [ -n "$(squeue -h -j $1)" ]; do sleep 0.2; done; echo $1; }
    running() { until [ -e started ]; do sleep 0.1; done; rm started; }
    lose() { slurm-lab kill $1; scontrol update node=$1 state=down reason='Not responding'; }
    kernel() {
        printf '6,0,0,-;Linux version 6.8\n3,1,%s000000,-;%s\n' $(($(cut -d. -f1 /proc/uptime) + $2)) "$3" >kmsg-$1
        slurm-lab on $1 mount --bind kmsg-$1 /dev/kmsg
    }
"#;

/// Each finding's code and place, and the nodes to exclude.
fn found(scratch: &Scratch, run: &str) -> String {
    let report = scratch.report(run);
    let codes = report["findings"].as_array().unwrap().iter().map(|own| own["code"].as_str().unwrap());
    let findings = codes.zip(places(&report, "findings")).map(|(code, place)| format!("{code} {place}"));
    let excluded = scratch.sh(&format!("cvs-report {run} --exclude")).stdout;
    format!("{} [{}]", Vec::from_iter(findings).join("; "), excluded.trim())
}

#[test]
fn a_jobs_id_gives_the_cause_of_its_end_and_only_a_lost_node_is_excluded() {
    let Some(scratch) = lab::scratch() else { return };
    // Slurm may lose the last lines of a task that ends its step at once.
    scratch.write(
        "raises",
        "[ $SLURM_PROCID = 1 ] || exec sleep 20; /usr/bin/python3 -c '{}[\"loss\"]'; sleep 1; exit 1",
    );
    scratch.write("job.sh", "#!/bin/sh\ntouch started; srun sleep 60");
    let script = "
        why sound $(ended $(start --wrap 'srun true'))
        why raised $(ended $(start -o 'my log-%j-%N' --wrap 'srun --label --kill-on-bad-exit bash raises'))
        why silent $(ended $(start --wrap 'exit 7'))
        id=$(start job.sh); running; scancel $id; why cancelled $(ended $id)
        id=$(start --no-requeue job.sh); running; lose node03; why lost $(ended $id)
        why absent 9999; why week --since 7d";
    lab::run_shared(&scratch, "--nodes 3", &format!("{SHELL}{script}"))
        .says("sound gave 0")
        .says("raised gave 1")
        .says("KeyError: 'loss'")
        .says("--nodelist='node[01-03]' --exclusive cvs run acceptance --level quick\nsilent gave 3")
        .says("&& sbatch --exclude=node03 /")
        .says("Slurm knows no job 9999")
        .says("absent gave 2")
        .says("--since needs Slurm's accounting");
    assert_eq!(found(&scratch, "raised"), "why.exception job node02 []");
    assert_eq!(found(&scratch, "cancelled"), "why.cancelled job node01,node02,node03 []");
    assert_eq!(found(&scratch, "lost"), "why.node_lost node node03 [node03]");
}

#[test]
fn a_nodes_kernel_log_names_the_gpu_but_only_for_the_jobs_own_time() {
    let Some(scratch) = lab::scratch() else { return };
    let script = r#"
        lost='NVRM: Xid (PCI:0000:9b:00): 79, GPU has fallen off the bus.'
        kernel node01 -100 "$lost"; kernel node02 10 "$lost"; kernel node03 900 "$lost"
        id=$(ended $(start --wrap 'echo "RuntimeError: CUDA error: unspecified launch failure"; exit 1'))
        why outside $id | tee said
        $AS_USER bash -c "$(sed -n 's/.*or run: //p' said) --out inside"
        why checked $id --check
        install -m 600 /dev/null closed; slurm-lab on node01 mount --bind closed /dev/kmsg
        why sound $(ended $(start --wrap true)) --check"#;
    lab::run_shared(&scratch, "--nodes 3", &format!("{SHELL}{script}"))
        .says("Xid 79: the GPU fell off the bus")
        .says("node01: its kernel log of the job's time was not read: only root may")
        .says("sound gave 3");
    assert_eq!(found(&scratch, "outside"), "why.gpu_error ambiguous node01,node02,node03 []");
    for run in ["inside", "checked"] {
        assert_eq!(found(&scratch, run), "why.kernel_fault gpu node02 0000:9b:00.0 [node02]");
    }
    assert_eq!(found(&scratch, "sound"), " []");
}

#[test]
fn a_hang_names_the_rank_that_never_came() {
    let Some(scratch) = lab::scratch() else { return };
    let watchdog = checkout().join("tests/stand-ins/watchdog").display().to_string();
    let script = format!(
        "cp {watchdog} .; why hung $(ended $(start -n6 --wrap 'srun --label --kill-on-bad-exit ./watchdog 5'))"
    );
    lab::run_shared(&scratch, "--nodes 3", &format!("{SHELL}{script}"))
        .says("the others waited for rank 5 on node03")
        .says("--nodelist='node[01-03]' --exclusive cvs run");
    assert_eq!(found(&scratch, "hung"), "why.hang ambiguous node03 []");
}

#[test]
#[ignore = "Slurm's shortest time limit is a minute"]
fn a_time_limit_is_the_jobs_own() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "why late $(ended $(start --time=1 --wrap 'srun sleep 600'))";
    lab::run_shared(&scratch, "--nodes 3", &format!("{SHELL}{script}")).says("(TIMEOUT on node[01-03])");
    assert_eq!(found(&scratch, "late"), "why.time_limit job node01,node02,node03 []");
}

#[test]
#[ignore = "it needs slurmdbd and MariaDB"]
fn the_accounting_gives_old_jobs_and_the_node_that_is_in_every_failure() {
    let Some(scratch) = lab::scratch() else { return };
    let is_there =
        Command::new("sh").args(["-c", "PATH=$PATH:/usr/sbin; command -v slurmdbd mariadbd"]).output();
    if !available(is_there.unwrap().status.success(), "it needs `tests/lab/slurm-lab install accounting`") {
        return;
    }
    scratch.write("job.sh", "#!/bin/sh\n#SBATCH -o %x-%j.log\nsrun sh -c '[ $SLURMD_NODENAME != node04 ]'");
    let script = r#"
        accounted() { until [ "$(sacct -aXDn -o End -S now-3600 | grep -c T)" -ge $1 ]; do sleep 0.5; done; }
        for a in 1 2 3 4 5; do for b in $(seq $((a + 1)) 6); do
            start -N2 -w node0$a,node0$b job.sh; start -N2 -w node0$a,node0$b job.sh
        done; done >/dev/null
        bug=$(start -N2 -w node0[1-2] -o bug.log --wrap 'echo "torch.OutOfMemoryError: CUDA out of memory."; exit 1')
        accounted 31; why week --since 7d
        id=$(start -N2 -w node0[5-6] --wrap 'touch started; srun sleep 60'); running; lose node06; accounted 32
        why requeued $id
        echo MinJobAge=2 >>$SLURM_CONF; scontrol reconfigure
        while scontrol show job $bug &>/dev/null; do sleep 1; done
        why forgotten $bug; why again --since 1h"#;
    let ran = lab::run_shared(&scratch, "--nodes 6 --accounting yes", &format!("{SHELL}{script}"));
    ran.says("FAIL: 11 of 31 jobs failed")
        .says("10  no known cause")
        .says("node04: in 10 of 10 failures")
        .says("1  why.node_lost")
        .says("sbatch --exclude=node06 --parsable");
    let of_the_bug = "why.gpu_out_of_memory job node01,node02";
    assert_eq!(found(&scratch, "week"), format!("{of_the_bug}; why.repeated_failures ambiguous node04 []"));
    assert_eq!(found(&scratch, "forgotten"), format!("{of_the_bug} []"));
    assert_eq!(found(&scratch, "requeued"), "why.node_lost node node06 [node06]");
}

#[test]
fn a_reboot_a_counter_and_the_kernels_own_killer_each_explain_a_silent_end() {
    let Some(scratch) = lab::scratch() else { return };
    let script = r#"
        for node in node01 node02 node03; do kernel $node 0 'pci: ready'; done
        id=$(ended $(start --wrap 'exit 1'))
        kernel node01 0 'Out of memory: Killed process 7 (python)'; why killed $id --check
        kernel node01 0 'pci: ready'
        mkdir -p system/edac/mc/mc0; echo 0 >system/edac/mc/mc0/ce_count; echo 2 >system/edac/mc/mc0/ue_count
        slurm-lab on node02 mount --bind system /sys/devices/system
        why counted $id --check
        why sound $(ended $(start --wrap true)) --check
        echo 0 0 >uptime; slurm-lab on node03 mount --bind uptime /proc/uptime
        id=$(start --wrap 'touch started; sleep 60'); running; sleep 2; why rebooted $id --check"#;
    lab::run_shared(&scratch, "--nodes 3", &format!("{SHELL}{script}")).says("sound gave 0");
    assert_eq!(found(&scratch, "killed"), "why.out_of_memory job node01 []");
    assert_eq!(found(&scratch, "counted"), "why.counted_errors node node02 [node02]");
    assert_eq!(found(&scratch, "rebooted"), "why.rebooted node node03 [node03]");
}
