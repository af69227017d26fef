//! Invented outputs in the formats of Slurm, torchrun and NCCL.

use cvs_judge::{Assessment, Verdict};
use cvs_model::job::{Job, SlurmJob};
use cvs_model::plan::{Launch, Plan};
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::log::Reader;

const CANCELLED: &str = "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-02T03:04:05";
const EXITED: &str = "srun: error: n1: task 0: Exited with exit code 1\n";

/// On four nodes, with no state where only its log is given.
fn job(state: &str, log: &str) -> Job {
    let mut reader = Reader::new(&[]);
    reader.read(log.as_bytes()).unwrap();
    let lost = (state == "NODE_FAIL").then(|| ("n4".to_string(), "down, Not responding".to_string()));
    let slurm = SlurmJob {
        state: state.into(),
        nodes: nodes(),
        lost: lost.into_iter().collect(),
        ..SlurmJob::default()
    };
    Job {
        slurm: Some(slurm).filter(|_| !state.is_empty()),
        logs: vec!["log".into()],
        output: reader.finish(),
        ..Job::default()
    }
}

fn nodes() -> Vec<String> {
    (1..=4).map(|node| format!("n{node}")).collect()
}

fn why(state: &str, log: &str) -> Assessment {
    let plan = Plan::of_nodes(&nodes(), &(), Vec::new()).unwrap();
    let records = vec![vec![Record::Job(job(state, log).into())], vec![], vec![], vec![]];
    crate::assess_steps(&[&Step::of_ranks(
        "s".into(),
        Launch::now(super::SUITE, nodes(), Vec::new()),
        plan,
        records,
    )])
}

fn found(state: &str, log: &str) -> Vec<String> {
    why(state, log)
        .findings
        .iter()
        .map(|own| format!("{} {:?} {}", own.code, own.kind, own.nodes.join(",")))
        .collect()
}

fn timed_out(rank: u32, number: u32, name: &str) -> String {
    format!(
        "[rank{rank}]:[E ProcessGroupNCCL.cpp:5] [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={number}, OpType={name}, NumelIn=1)\n"
    )
}

fn started(ranks: u32) -> String {
    (0..ranks)
        .map(|rank| {
            format!(
                "n{}:9:9 [0] NCCL INFO comm 0x1 rank {rank} nranks {ranks} cudaDev 0 busId {rank}b000 - Init COMPLETE\n",
                rank / 2 + 1
            )
        })
        .collect()
}

#[test]
fn the_first_cause_is_found_among_its_echoes() {
    let echoes = "[rank0]: torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error\n";
    let handled = "ImportError: no flash_attn, going on without\n";
    let address = "n3:9:9 [0] NCCL INFO Bootstrap: Using eth0:10.0.0.3<0>\n";
    let retries = "n1:5:6 [0] NCCL WARN NET/IB: Got completion from peer 10.0.0.3<4> with status=12 opcode=0 hca mlx5_1\n";
    let port_down = |node| {
        format!("{node}:5:6 [0] NCCL WARN NET/IB : mlx5_1:1 Got non-fatal async event: port error(10)\n")
    };
    #[rustfmt::skip]
    let rows = [
        ("FAILED", format!("{}{handled}[rank5]: KeyError: 'loss'\n{echoes}{EXITED}", started(8)), "why.exception Job n3"),
        ("FAILED", format!("{}{echoes}[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n", started(8)), "why.gpu_failed Gpu n2"),
        ("FAILED", "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n".into(), "why.gpu_failed Ambiguous n1,n2,n3,n4"),
        ("", format!("srun: error: Node failure on n3\n{CANCELLED} DUE TO NODE FAILURE ***\n"), "why.node_lost Node n3"),
        ("COMPLETING", format!("{CANCELLED} ***\n"), "why.cancelled Job n1,n2,n3,n4"),
        ("NODE_FAIL", String::new(), "why.node_lost Node n4"),
        ("TIMEOUT", format!("{handled}{CANCELLED} ***\n{EXITED}"), "why.time_limit Job n1,n2,n3,n4"),
        ("", format!("{CANCELLED} DUE to SIGNAL Terminated ***\nKeyError: 1\n"), "why.cancelled Job n1,n2,n3,n4"),
        ("", format!("{CANCELLED} ***\nslurmstepd: error: Detected 1 oom_kill event in StepId=7.0.\n"), "why.out_of_memory Job n1,n2,n3,n4"),
        ("", "n2:5:6 [0] net_ib.cc:1 NCCL WARN NET/IB : mlx5_3:1 async fatal event: local catastrophic error\n".into(), "why.nic_failed Nic n2"),
        ("", "ncclSystemError: a call failed.\nLast error:\nsocketStartConnect: Connect to 10.0.0.2<4> failed\n".into(), "why.bootstrap Ambiguous n1,n2,n3,n4"),
        ("", "srun: error: Node failure on n[2-3]\n".into(), "why.node_lost Node n2,n3"),
        ("FAILED", format!("3: KeyError: 1\n0: ValueError: 2\nsrun: error: n2: task 3: Exited with exit code 1\n{CANCELLED} ***\nsrun: error: n1: tasks 0-1: Killed\n"), "why.exception Job n2"),
        ("FAILED", "[1,2]<stderr>:KeyError: 1\nmpirun detected that one or more processes exited with non-zero status\n".into(), "why.exception Job n1,n2,n3,n4"),
        ("FAILED", "mpirun noticed that process rank 5 with PID 7 on node n3 exited on signal 11 (Segmentation fault).\n".into(), "why.crash Job n3"),
        ("FAILED", format!("[rank5]: RuntimeError: CUDA error: unknown error\n{echoes}  host      : n3.site\n  rank      : 5 (local_rank: 1)\n"), "why.gpu_error Ambiguous n3"),
        ("FAILED", format!("[rank1]: torch.OutOfMemoryError: CUDA out of memory.\n[rank1]: RuntimeError: in the handler\n{EXITED}"), "why.gpu_out_of_memory Job n1,n2,n3,n4"),
        ("FAILED", format!("{handled}failed (exitcode: -9) local_rank: 2\n{EXITED}"), "why.killed Job n1,n2,n3,n4"),
        ("TIMEOUT", format!("{CANCELLED} DUE TO TIME LIMIT ***\n  Remote daemon: [[1,0],1] on node n2\n"), "why.time_limit Job n1,n2,n3,n4"),
        ("", "ImportError: a\nDuring handling of the above exception, another exception occurred:\nImportError: b\n".into(), "why.exception Job n1,n2,n3,n4"),
        ("FAILED", format!("Traceback (most recent call last):\nImportError: a\nDuring handling of the above exception:\n{}", timed_out(0, 1, "SEND")), "why.hang Ambiguous n1,n2,n3,n4"),
        ("FAILED", format!("0: {handled}srun: error: n2: task 1: Exited with exit code 1\n0: {CANCELLED} ***\n1: KeyError: 1\n"), "why.exception Job n2"),
        ("FAILED", "failed (exitcode: -9) local_rank: 0\n  host      : n3\n  rank      : 2 (local_rank: 0)\n  traceback : Signal 9 (SIGKILL) received by PID 7\n".into(), "why.killed Job n3"),
        ("FAILED", format!("{address}{retries}{echoes}"), "why.rdma_retries Ambiguous n1,n3"),
        ("FAILED", format!("{}{retries}{echoes}", port_down("n3")), "why.port_down Nic n3"),
        ("FAILED", format!("{}{}{address}{retries}{echoes}", port_down("n3"), port_down("n4")), "why.rdma_retries Ambiguous n1,n3"),
    ];
    for (state, log, finding) in rows {
        assert_eq!(found(state, &log), [finding], "{log}");
    }
}

#[test]
fn a_hang_names_the_rank_that_the_others_waited_for_and_excludes_nobody() {
    let log = started(8)
        + &String::from_iter((0..8).filter(|&rank| rank != 6).map(|rank| timed_out(rank, 9, "ALLREDUCE")));
    let assessment = why("TIMEOUT", &log);
    assert_eq!(
        (found("TIMEOUT", &log), assessment.exclude()),
        (vec!["why.hang Ambiguous n4".into()], String::new())
    );
    assert!(
        assessment.findings[0].summary.contains("the others waited for rank 6 on n4 (GPU 0000:6b:00.0):")
    );
    assert_eq!(
        found("", &(timed_out(0, 9, "BROADCAST") + &timed_out(1, 8, "ALLREDUCE"))),
        ["why.hang Job n1,n2,n3,n4"]
    );
}

#[test]
fn the_awaited_rank_is_read_from_each_frameworks_words() {
    let labelled =
        String::from_iter([0, 1, 3].map(|rank| format!("{rank}: {}", timed_out(rank, 9, "ALLREDUCE"))));
    let dumped = |rank: u32, done| {
        format!(
            "[rank{rank}]: Received a dump signal. Last enqueued NCCL work: {}, last completed NCCL work: {done}.\n",
            8 + u32::from(rank != 40)
        )
    };
    let rows = [
        (labelled + "srun: error: n3: task 2: Terminated\n", "rank 2 on n3:"),
        (String::from_iter([0, 1, 2].map(|rank| timed_out(rank, 9, "SEND"))) + "srun: error: n1: tasks 0-1: Aborted\nsrun: error: n2: tasks 2-3: Killed\n", "rank 3 on n2:"),
        (timed_out(0, 9, "ALLREDUCE") + &dumped(40, 8) + &dumped(63, 8), "rank 40:"),
        ("RuntimeError: [Rank 0]: Ranks 3, 5 failed to pass monitoredBarrier in 9 ms\n".into(), "rank 3, rank 5:"),
        ("DEADLINE_EXCEEDED: Barrier timed out. Some timed out task names:\n/job:jax_worker/replica:0/task:7\n".into(), "rank 7:"),
    ];
    for (log, ranks) in rows {
        let summary = &why("FAILED", &log).findings[0].summary;
        assert!(summary.contains(&format!("waited for {ranks}")), "{summary}");
    }
}

#[test]
fn nccls_reason_is_quoted_though_another_rank_speaks_first() {
    let log = "[rank2]: DistBackendError: NCCL error in: x.cpp\r\n[rank2]: Last error:\r\n[rank3]:   File \"a.py\"\r\n[rank2]: Proxy Call to rank 4 broke\r\n";
    assert!(why("", log).findings[0].summary.ends_with("Last error: Proxy Call to rank 4 broke\""));
}

#[test]
fn an_error_that_the_job_outlived_is_not_its_cause() {
    let work = "step 1, loss 2.0\n".repeat(5000);
    for early in
        ["ValueError: handled", "RuntimeError: CUDA out of memory.", "Segmentation fault in a worker"]
    {
        assert_eq!(found("FAILED", &format!("{early}\n{work}{EXITED}")), [""; 0], "{early}");
        assert_eq!(found("TIMEOUT", &format!("{early}\n{work}")), ["why.time_limit Job n1,n2,n3,n4"]);
    }
}

#[test]
fn with_no_slurm_a_log_passes_only_where_it_shows_an_orderly_end() {
    let exit = "[rank0]:[W ProcessGroupNCCL.cpp:1] Warning: WARNING: destroy_process_group() was not called before program exit\n";
    let work = "step 1, loss 2.0\n".repeat(500);
    let logs = [
        format!("{work}{exit}"),
        format!("{exit}{work}"),
        format!("{work}{exit}{EXITED}"),
        format!("{work}KeyError: 1\n{exit}"),
    ];
    assert_eq!(
        logs.map(|log| why("", &log).verdict()),
        [Verdict::Pass, Verdict::Incomplete, Verdict::Incomplete, Verdict::Fail]
    );
    assert_eq!(why("FAILED", exit).verdict(), Verdict::Incomplete);
}

#[test]
fn a_node_that_died_soon_after_is_blamed_only_by_a_job_that_missed_a_peer() {
    let blamed = |log: &str| {
        let mut job = job("FAILED", log);
        job.slurm.as_mut().unwrap().lost_later.insert("n2".into(), "it went down".into());
        super::named_nodes(&job).join(",")
    };
    assert_eq!([EXITED, "RuntimeError: Connection reset by peer\n"].map(blamed), ["", "n2"]);
}

#[test]
fn time_limits_count_against_no_node() {
    let on = |state: &str, number: usize| {
        let mut job = job(state, "");
        let slurm = job.slurm.as_mut().unwrap();
        (slurm.id, slurm.nodes) = (number.to_string(), vec!["n1".into(), format!("m{number}")]);
        job
    };
    let suspects = |state| {
        let jobs = Vec::from_iter((0..8).map(|number| on(state, number)));
        super::many::suspects(&Vec::from_iter(&jobs), &Default::default()).len()
    };
    assert_eq!(["FAILED", "TIMEOUT"].map(suspects), [1, 0]);
}

#[test]
fn only_a_job_that_ended_well_passes() {
    let worked_on = format!("ValueError: handled\n{}", "step 1, loss 2.0\n".repeat(500));
    let verdicts = [
        ("COMPLETED", &*worked_on),
        ("", &worked_on),
        ("RUNNING", ""),
        ("FAILED", "oops, an error"),
        ("COMPLETED", EXITED),
    ];
    let verdicts = verdicts.map(|(state, log)| why(state, log).verdict());
    assert_eq!(
        verdicts,
        [Verdict::Pass, Verdict::Incomplete, Verdict::Incomplete, Verdict::Incomplete, Verdict::Incomplete]
    );
    assert!(
        why("FAILED", "oops, an error").unknowns()[0]
            .summary
            .ends_with("the first error is \"oops, an error\"")
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_noise_and_no_end_of_a_block_hides_a_lost_node(noise in "(Error|\\[rank|é|:| NCCL |Last error:|  rank  |/task:|9{12}| |\r|\n){0,40}", filler in 0..60usize) {
        let log = format!("{}\nsrun: error: Node failure on n3\n{noise}", "x".repeat(((1 << 20) - filler) * usize::from(filler % 8 == 0)));
        prop_assert_eq!(found("", &log), ["why.node_lost Node n3"]);
    }
}

#[test]
fn a_job_that_still_runs_asks_for_no_test_of_its_nodes() {
    let advice = |state| why(state, "step 7\n").unknowns().remove(0).advice;
    assert_eq!(advice("RUNNING"), "Ask again once it has ended.");
    assert!(advice("FAILED").contains("--log") && advice("FAILED").contains("cvs run acceptance"));
}
