//! The whole product on real Slurm, PMIx and rate-limited links, as an ordinary user.

use std::collections::BTreeSet;

use cvs_model::hostlist;

use crate::support::lab::JOB;
use crate::support::tree::{Tree, gpu};
use crate::support::{Scratch, checkout, entries, lab, node_statuses, places};

const SMALL: &str = "-U -B 1M -b 4";

/// The main job, word for word, with no binary on `PATH`.
const MAIN_JOB: &str = "job -N4 share/fabric.sbatch --out run -- -d bw -d lat -U -B 1M -b 8";

pub fn bandwidths(scratch: &Scratch, run: &str) -> Vec<(String, String, f64)> {
    let rows =
        scratch.rows(run).into_iter().filter(|row| row["metric"] == "bandwidth" && !row["value"].is_empty());
    rows.map(|row| (row["node"].clone(), row["peer"].clone(), row["value"].parse().unwrap())).collect()
}

#[test]
fn a_healthy_cluster_passes_and_every_direction_reads_its_rate() {
    let Some(scratch) = lab::scratch() else { return };
    // A virtual machine is now and then paused for 30 ms, and its links with it. The shaper's burst makes up for
    // 42 ms at this rate, and for only 10 ms at 100 Mbit/s. It adds at most 1.6% to a reading at any rate.
    lab::run(&scratch, "--nodes 4 --rate 25", &format!("{JOB}; {MAIN_JOB}"))
        .exits(0)
        .says("bw rounds: 3 of 3")
        .says("PASS: 4 nodes");
    assert!(scratch.read("run/report.html").contains("<h1>PASS</h1>"));
    let values = bandwidths(&scratch, "run");
    assert_eq!(values.len(), 12);
    assert!(values.iter().all(|(.., value)| (value / 3.125 - 1.0).abs() <= 0.05), "{values:?}");
}

#[test]
fn a_slowed_node_fails_alone() {
    let Some(scratch) = lab::scratch() else { return };
    lab::run(&scratch, "--nodes 4 --rate 100", &format!("slurm-lab slow node01 80; {JOB}; {MAIN_JOB}"))
        .exits(1)
        .says("slow with 3 of 3 peers");
    assert_eq!(node_statuses(&scratch.report("run")), ["fail", "pass", "pass", "pass"]);
    assert_eq!(scratch.sh("cvs-report run --exclude").exits(1).stdout, "node01\n");
}

#[test]
fn six_slow_nodes_of_eight_are_named_and_one_of_two_is_no_pass() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "for node in node0{1..6}; do slurm-lab slow $node 50; done
        $AS_USER srun -N8 --mpi=pmix cvs-fabric --out run -d bw -B 256K -b 4
        $AS_USER srun -N2 -w 'node[06-07]' --mpi=pmix cvs-fabric --out two -d bw -B 256K -b 4";
    lab::run(&scratch, "--nodes 8 --rate 100", script);
    let lists = scratch.sh("cvs-report run --exclude; cvs-report run --good").stdout;
    assert_eq!(lists, "node[01-06]\nnode[07-08]\n");
    assert_ne!(scratch.sh("cvs-report two").code, 0);
}

#[test]
fn a_slow_path_or_uplink_blames_no_node() {
    let Some(scratch) = lab::scratch() else { return };
    let script = format!(
        "slurm-lab slow-path node02 node05 50; slurm-lab slow-uplink leaf2 60
         $AS_USER srun -N6 --mpi=pmix cvs-fabric --out run -d bw {SMALL}"
    );
    lab::run(&scratch, "--nodes 6 --leaf 2 --rate 100", &script).exits(1);
    assert_eq!(
        places(&scratch.report("run"), "findings"),
        ["path node02,node05", "switch node03,node04 leaf2"]
    );
    assert_eq!(scratch.sh("cvs-report run --exclude").stdout, "");
}

#[test]
fn an_odd_count_passes_both_ways_at_once_under_each_launcher() {
    let Some(scratch) = lab::scratch() else { return };
    // With traffic both ways on a busy machine, one of the lab's paths can stay 12% slower than the rest.
    let script = "for launcher in pmix mpirun; do $AS_USER salloc -N5 cvs run fabric --launcher $launcher --out $launcher -- -B 1M -b 4 --btol 0.6 || exit; done";
    lab::run(&scratch, "--nodes 5 --leaf 2 --rate 200", script).exits(0).says("bw rounds: 5 of 5");
    for run in ["pmix", "mpirun"] {
        let pairs =
            BTreeSet::from_iter(bandwidths(&scratch, run).into_iter().map(|(from, to, _)| (from, to)));
        assert!(
            pairs.len() == 20 && pairs.iter().all(|(from, to)| from != to && from.starts_with("node0")),
            "{run}: {pairs:?}"
        );
    }
}

#[test]
fn a_site_without_pmix_gets_another_launcher() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("srun", "#!/bin/sh\ncase \"$*\" in *--mpi=pmix*) echo 'no such plugin' >&2; exit 1 ;; esac\nexec /usr/bin/srun \"$@\"\n");
    let script = format!(
        "install srun target/debug/; $AS_USER salloc -N2 cvs run fabric bw --out run -- {SMALL} --limit bw=1 && cat run/steps/*/launch.json"
    );
    lab::run(&scratch, "--nodes 2", &script).exits(0).says("\"mpirun\"");
}

#[test]
fn srun_with_no_mpi_plugin_is_bad_usage_and_not_a_failed_cluster() {
    let Some(scratch) = lab::scratch() else { return };
    lab::run_shared(&scratch, "--nodes 2", "$AS_USER srun -N2 cvs-fabric --out run")
        .exits(2)
        .says("--mpi=pmix");
}

#[test]
fn a_node_that_delays_or_corrupts_is_named() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("rank.sh", "[ $SLURMD_NODENAME != node03 ] || export LD_PRELOAD=$PWD/target/debug/libfaulty_mpi.so:$LD_PRELOAD\nexec cvs-fabric \"$@\"");
    let srun = "$AS_USER srun -N4 --mpi=pmix sh rank.sh -d lat -l 32 -L 8";
    lab::run(
        &scratch,
        "--nodes 4",
        &format!("FAULTY_MPI=delay {srun} --out delayed; FAULTY_MPI=corrupt {srun} --out corrupted"),
    )
    .exits(1);
    let delayed = scratch.report("delayed");
    let findings = entries(&delayed, "findings").join("|");
    assert!(findings.starts_with("node node03: high latency with 3 of 3 peers"), "{delayed}");
    assert_eq!(
        entries(&scratch.report("corrupted"), "findings"),
        ["path node03,node02: wrong data on this path: 1 message did not arrive as sent"]
    );
}

#[test]
fn tcp_on_fast_rdma_ports_is_the_clusters_finding() {
    let Some(scratch) = lab::scratch() else { return };
    let class = Tree::empty(&scratch, "tree");
    class.set("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE");
    class.set("class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)");
    class.link("class/infiniband/mlx5_0/device", "../../../devices/pci0000:00/0000:00:01.0");
    let script = format!(
        "for node in node0{{1,2,3}}; do slurm-lab on $node mount --bind $PWD/tree/class /sys/class; done
         $AS_USER srun -N3 --mpi=pmix cvs-fabric --out run -d bw {SMALL}"
    );
    lab::run_shared(&scratch, "--nodes 3", &script).exits(1).says("0.4 x the line rate of 400 Gb/s");
    assert_eq!(places(&scratch.report("run"), "findings"), ["cluster node01,node02,node03"]);
}

#[test]
#[ignore = "most of a minute with the machine to itself"]
fn a_long_round_is_not_taken_for_a_stall() {
    let Some(scratch) = lab::scratch() else { return };
    // Each direction takes about 4 s, while the third rank waits.
    let script = "$AS_USER salloc -N3 cvs run fabric bw --out run --timeout 5 -- -U -B 32K -b 256";
    lab::run(&scratch, "--nodes 3 --rate 16", script).exits(0);
}

#[test]
fn a_bare_step_that_never_gets_going_ends_and_shows_in_the_report() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "slurm-lab cut node02; $AS_USER srun -N3 --mpi=pmix cvs-fabric --out run --timeout 5";
    let ran = lab::run_shared(&scratch, "--nodes 3", script);
    // Open MPI 5 may give up on the peer before we do, with a code of its own.
    assert!([3, 14].contains(&ran.code), "{ran:?}");
    assert_eq!(node_statuses(&scratch.report("run")), ["unknown"; 3]);
}

#[test]
fn the_time_limits_warning_leaves_a_report() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "(until ls run/steps/*/node01.* >/dev/null 2>&1; do sleep 0.1; done; scancel --batch --signal=USR1 1) &
                  $AS_USER sbatch --wait -N2 share/fabric.sbatch --out run";
    lab::run_shared(&scratch, "--nodes 2 --rate 100", script).exits(3);
    assert!(scratch.read("run/report.html").contains("the run was interrupted"));
}

#[test]
fn p36_bare_srun_is_one_process_one_line_and_one_record_a_node() {
    let Some(scratch) = lab::scratch() else { return };
    let ran = lab::run_shared(
        &scratch,
        "--nodes 16",
        "$AS_USER srun -N16 cvs-hostcheck --only os_release,kernel_version",
    )
    .exits(0);
    let mut nodes = Vec::from_iter(ran.stdout.lines().map(|line| line.split_once(": PASS").unwrap().0));
    nodes.sort();
    assert_eq!(nodes, hostlist::expand("node[01-16]").unwrap());
    assert_eq!(
        scratch
            .sh("ls -d cvs-runs/*/steps/* | wc -l; cat cvs-runs/1/steps/*/*.jsonl | grep -c '^{\"host\"'")
            .stdout,
        "1\n16\n"
    );
    assert_eq!(node_statuses(&scratch.report("cvs-runs/1")), ["pass"; 16]);
}

#[test]
fn a_job_adds_to_its_own_run_but_not_to_that_of_an_earlier_job_with_its_id() {
    let Some(scratch) = lab::scratch() else { return };
    let script = r#"salloc -N1 sh -c 'run="cvs run hostcheck os_release"; $run && $run && echo twice
        sed -i "/created/s/20[0-9][0-9]-/2020-/" cvs-runs/1/run.json; $run'"#;
    lab::run_shared(&scratch, "--nodes 1", script)
        .exits(2)
        .says("twice")
        .says("holds the run of an earlier job");
}

#[test]
fn a_node_that_never_reports_shows_as_missing() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "$AS_USER srun -N3 sh -c '[ $SLURMD_NODENAME = node01 ] || cvs-hostcheck --out silent --only os_release' &&
                  salloc --no-kill -N3 sh -c 'slurm-lab freeze node03; cvs run hostcheck os_release --out frozen --timeout 3'";
    lab::run_shared(&scratch, "--nodes 3", script).exits(1).says("node03 [roll_call]: it started no task");
    assert_eq!(entries(&scratch.report("silent"), "unknown"), ["node node01: missing: it never reported"]);
    assert_eq!(node_statuses(&scratch.report("frozen")), ["pass", "pass", "fail"]);
}

#[test]
fn tasks_of_one_step_may_differ_in_their_config_and_call_twice() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("node01.json", r#"{"host": {}}"#);
    scratch.write("node02.json", r#"{"host": {"kernel_version": "0.1"}}"#);
    let tasks = "cvs-hostcheck --out run --only kernel_version --config $SLURMD_NODENAME.json; cvs-hostcheck --out run --only os_release";
    lab::run_shared(&scratch, "--nodes 2", &format!("$AS_USER srun -N2 -n4 sh -c '{tasks}'")).exits(0);
    assert_eq!((node_statuses(&scratch.report("run")), scratch.rows("run").len()), (vec!["pass", "fail"], 4));
}

#[test]
fn job_scripts_find_the_binaries_each_way() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "PATH=${PATH#*target/debug:}; mkdir -m 777 home far far/{away,away/decoy}; ln -s $PWD/target/debug home/bin; top=$PWD; cd far/away
                  cp $top/share/hostcheck.sbatch copy.sbatch; ln -s /bin/false decoy/cvs; PATH=$PWD/decoy:$PATH
                  submit() { $AS_USER sbatch --quiet --wait -N2 \"$@\" os_release; echo $?; }
                  submit $top/share/hostcheck.sbatch
                  CVS_HOME=$top/home submit copy.sbatch
                  PATH=$PATH:$top/target/debug submit copy.sbatch
                  submit copy.sbatch";
    assert_eq!(lab::run_shared(&scratch, "--nodes 2", script).stdout, "0\n0\n0\n2\n");
}

#[test]
fn a_step_gets_the_jobs_gpus_however_the_job_asked_for_them() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write(
        "wrapper",
        "#!/bin/sh\necho \"$SLURM_STEP_GPUS\" | grep . >>$SLURM_JOB_ID.gpus\nexec ./real-hostcheck \"$@\"\n",
    );
    let script = "mv target/debug/cvs-hostcheck real-hostcheck; install wrapper target/debug/cvs-hostcheck
                  for request in --exclusive '--exclusive --gpus-per-node=1' '--ntasks-per-node=2 --gpus-per-task=1' '--gpus-per-node=2 --ntasks-per-gpu=1'; do
                      $AS_USER salloc --quiet -N1 $request cvs run hostcheck os_release >&2 || exit
                  done; cat [1-4].gpus";
    assert_eq!(
        lab::run_shared(&scratch, "--nodes 1 --gpus 8", script).exits(0).stdout,
        "0,1,2,3,4,5,6,7\n0,1,2,3,4,5,6,7\n0,1\n0,1\n"
    );
}

#[test]
fn a_node_that_lacks_the_gpus_of_its_gres_fails_unless_a_config_expects_none() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("none.json", r#"{"host": {"gpu_count": 0}}"#);
    let script = "$AS_USER srun cvs-hostcheck --only pci_accelarators --config none.json --out none || exit 9
                  $AS_USER srun cvs-hostcheck --out run";
    let ran = lab::run_shared(&scratch, "--nodes 1 --gpus 8", script);
    ran.exits(1).says("Slurm lists 8 GPUs, and the node has no GPU");
}

#[test]
fn a_job_whose_gpus_cannot_be_asked_for_is_not_taken_to_have_none() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "ln -s /bin/false target/debug/scontrol; $AS_USER salloc -N1 --exclusive cvs run hostcheck";
    lab::run_shared(&scratch, "--nodes 1", script).exits(2).says("scontrol cannot show job 1's GPUs");
}

#[test]
fn the_supervisor_refuses_to_run_inside_a_step_but_a_job_may_be_submitted_from_one() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "$AS_USER srun -N1 sbatch --wait -N2 share/hostcheck.sbatch os_release --out run && $AS_USER srun -N1 cvs run hostcheck";
    lab::run_shared(&scratch, "--nodes 3", script).exits(2).says("this is a task of srun");
    assert_eq!(node_statuses(&scratch.report("run")), ["pass"; 2]);
}

#[test]
fn host_lists_mean_the_same_to_slurm() {
    let Some(scratch) = lab::scratch() else { return };
    let names = [
        "gpu_a1", "gpu_a2", "n08", "n9", "n09", "n10", "n11", "n100", "r1n01", "r1n02", "r2n01", "login",
        "n1-ib",
    ];
    for list in [hostlist::fold(names), "r[1-2]n[08-10,12]".into()] {
        let expanded = lab::run_shared(&scratch, "--nodes 1", &format!("scontrol show hostnames '{list}'"))
            .exits(0)
            .stdout;
        assert_eq!(Vec::from_iter(expanded.lines()), hostlist::expand(&list).unwrap());
    }
}

#[test]
fn one_sbatch_checks_hosts_and_fabric_into_one_report() {
    let Some(scratch) = lab::scratch() else { return };
    scratch.write("host.json", r#"{"host": {"kernel_version": "0.1"}, "fabric": {"min_bandwidth": 1}}"#);
    let script = format!("{JOB}; job -N3 sbatch/check-cluster.sbatch --config host.json -- {SMALL}");
    lab::run(&scratch, "--nodes 3", &script).exits(1);
    assert_eq!(places(&scratch.report("cvs-runs/1"), "findings"), ["cluster node01,node02,node03"]);
    assert_eq!(bandwidths(&scratch, "cvs-runs/1").len(), 6);
}

#[test]
#[ignore = "writes the sample run of the current format, which is kept unchanged once that format is released"]
fn write_sample_run() {
    let Some(scratch) = lab::scratch() else { return };
    let trees = ["node01", "node02", "node03", "node04"].map(|name| Tree::healthy(&scratch, name));
    (0..8).for_each(|slot| trees[1].set(&gpu(slot, "fw_version/rlc_fw_version"), "0x00000040"));
    trees[3].set(&gpu(5, "ras/umc_err_count"), "ue: 2\nce: 31\nde: 0");
    trees[3].set(
        "dev/kmsg",
        "3,0,81000000,-;amdgpu 0000:65:00.0: amdgpu: 2 uncorrectable hardware errors detected in umc block",
    );
    let script =
        "slurm-lab slow node03 50; $AS_USER srun -N4 sh -c 'cvs-hostcheck --out run --root $SLURMD_NODENAME'
                  $AS_USER srun -N4 --mpi=pmix cvs-fabric --out run -B 1M -b 8";
    lab::run(&scratch, "--nodes 4 --leaf 2 --rate 100", script).exits(1);
    let sample = checkout().join(format!("tests/samples/format-{}", cvs_model::rundir::FORMAT));
    scratch.sh(&format!("rm -rf '{0}'; mkdir -p '{0}'; cp -r run/. '{0}'", sample.display())).exits(0);
}
