//! The catalogue of causes through each importer, on invented lines and on the public reports.

use serde_json::{Value, json};

use crate::support::{Scratch, corpus};

const KERNEL: &str = "cvs-hostcheck --root node --only dmesg_driver_errors --node n1 --dmesg";
const TRAIN: &str = "cvs-train import";
const RCCL: &str = "cvs-rccl import";
const PERFTEST: &str = "cvs-ibperf import";
const BURN_IN: &str = "cvs-health import";
const JOB: &str = "cvs why --log";

/// The verdict, then the code, the device, the summary and the advice of each finding and warning.
fn said(scratch: &Scratch, command: &str, log: &str, flags: &str) -> String {
    scratch.write("log", log);
    let judged = scratch.sh(&format!("rm -rf run; mkdir -p node; {command} log {flags} --out run"));
    assert_ne!(judged.code, 2, "{judged:?}");
    let report = scratch.report("run");
    let entries = ["findings", "warnings"].into_iter().flat_map(|list| report[list].as_array().unwrap());
    let words = entries.flat_map(|entry| ["code", "device", "summary", "advice"].map(|key| &entry[key]));
    Vec::from_iter([&report["verdict"]].into_iter().chain(words).filter_map(Value::as_str)).join(" | ")
}

#[test]
fn each_kind_of_report_gets_its_cause_and_no_other() {
    let xid = |gpu: &str, rest: &str| format!("[9.0] NVRM: Xid (PCI:0000:{gpu}:00): {rest}\n");
    let no_verbs = "n1:7:7 [0] misc/ibvwrap.cc:63 NCCL WARN Failed to open libibverbs.so[.1]\n";
    let alone = |host| format!("{host}:7:7 [0] NCCL INFO comm 0x1 rank 0 nranks 2 cudaDev 0\n");
    #[rustfmt::skip]
    let rows: [(_, String, &[&str], _); _] = [
        (KERNEL, xid("1b", "94, Contained: SM") + &xid("1b", "63, Row Remapper: New row marked for remapping"), &["pass", "gpu-reset-pending", "Reset the GPU"], "fail"),
        (KERNEL, xid("2c", "145, RLW_RXPIPE Nonfatal") + &xid("1b", "149, NETIR_LINK_EVT Fatal") + &xid("2c", "45, Ch 0"), &["fail", "0000:1b:00.0", "NVLink"], "2c:00"),
        (KERNEL, "[9.0] nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 3 LTSSM Fault Up".into(), &["fail", "SXid 20034", "reboot"], "corrected"),
        (KERNEL, "[9.0] NVRM: knvlinkUpdatePostRxDetectLinkMask_IMPL: Failed to update Rx Detect Link mask!".into(), &["fail", "nvlink-failed"], "Xid"),
        (KERNEL, "[9.0] NVRM: API mismatch: the client has the version 1, but".into(), &["fail", "libraries"], "reseat"),
        (KERNEL, "[9.0] nvme nvme1: I/O 7 QID 2 timeout, aborting".into(), &["pass", "| nvme1 |", "SMART"], "Drain"),
        (KERNEL, "[9.0] mlx5_core 0000:41:00.0: Detected insufficient power on the PCIe slot (27W).".into(), &["pass", "0000:41:00.0", "more power"], "cable"),
        (KERNEL, "[9.0] nfs: server home not responding, still trying".into(), &["pass", "file server"], "Drain"),
        (KERNEL, "[9.0] Lustre: fs-OST0001-osc: Connection to fs-OST0001 (at 10.0.0.1@o2ib) was lost".into(), &["pass", "file server"], "Drain"),
        (RCCL, format!("{no_verbs}n1: Test CUDA failure a.cu:1 'CUDA driver version is insufficient for CUDA runtime version'"), &["fail", "too old"], "libibverbs"),
        (RCCL, format!("{no_verbs}n1:7:7 [0] NCCL WARN Cuda failure 35\nn1: Test NCCL failure a.cu:1 'unhandled cuda error'"), &["fail", "too old"], "libibverbs"),
        (RCCL, alone("n1") + &alone("n2"), &["fail", "rccl.alone", "MPI=1"], "cable"),
        (RCCL, "n1: Test CUDA failure a.cu:1 'system not yet initialized'".into(), &["fail", "rccl.fabric_manager"], "cable"),
        (RCCL, "n2:7:8 [0] NCCL WARN NET/IB : Got async event : local catastrophic error".into(), &["fail", "rccl.nic_failed", "on n2"], "cable"),
        (PERFTEST, " Completion with error at client\n Failed status 4: wr_id 0 syndrom 0x51".into(), &["fail", "GPUDirect"], "cable"),
        (PERFTEST, format!(" GID: {}\nFailed to modify QP 1 to RTR", ["00"; 16].join(":")), &["fail", "ibperf.gid", "GID is empty"], "cable"),
        (TRAIN, "[rank3]: RuntimeError: HIP error: unknown error".into(), &["fail", "a GPU stopped working", "unknown error (rank 3)", "kernel log"], "exception"),
        (TRAIN, "[rank9]: RuntimeError: Rank 9, node n2, device 1, iteration 7: Unexpected result nan".into(), &["fail", "NaN", "Rank 9, node n2, device 1"], "exception"),
        (TRAIN, "DistBackendError: NCCL error in: a.cpp\nLast error:\nProxy Call to rank 4 broke".into(), &["fail", "Last error: Proxy Call to rank 4"], "exception"),
        (TRAIN, "E0101 a.cc:1] Execution of replica 0 failed: RESOURCE_EXHAUSTED: allocating 9 bytes".into(), &["fail", "GPU memory", "allocating 9 bytes"], "Drain"),
        (BURN_IN, "RVS-ERROR [CLI] could not load .so 'libiet.so'\nRVS-ERROR [CLI] reason: 'libx.so: undefined symbol: f'".into(), &["fail", "libiet.so", "undefined symbol: f", "this ROCm"], "Drain"),
    ];
    let scratch = Scratch::new();
    for (command, log, wanted, unwanted) in rows {
        let said = said(&scratch, command, &log, "");
        let is_right = said.starts_with(wanted[0]) && wanted.iter().all(|words| said.contains(words));
        assert!(is_right && !said.contains(unwanted), "{log}\n{said}");
    }
}

#[test]
fn a_sites_row_serves_every_log_and_is_saved_with_the_run() {
    let scratch = Scratch::new();
    let row = |name, severity| json!({"name": name, "pattern": format!("Gizmo:*{name}"), "part": "node", "severity": severity, "advice": format!("Mend the {name}.")});
    scratch.write(
        "site.json",
        json!({"causes": [row("crack", "fail"), row("squeak", "warn"), row("ERROR", "ignore")]}).to_string(),
    );
    scratch.sh("cvs config check site.json").exits(0);
    for command in [KERNEL, RCCL, PERFTEST, BURN_IN, TRAIN, JOB] {
        let log = "[9.0] gizmo: ERROR 1\n[9.1] gizmo: a squeak\n[9.2] gizmo: a crack\n";
        let said = said(&scratch, command, log, "--config site.json");
        let is_right =
            said.starts_with("fail") && said.contains("Mend the crack.") && said.contains("Mend the squeak.");
        assert!(is_right && !said.contains("ERROR"), "{command}: {said}");
    }
}

#[test]
fn every_public_report_gets_its_cause() {
    let Some(corpus) = corpus() else { return };
    Scratch::new().sh(&format!("'{}'", corpus.join("reports/check").display())).exits(0);
}

/// Each importer's own test holds its samples to their verdicts.
#[test]
fn no_healthy_log_of_the_corpus_is_given_a_cause_of_death() {
    let Some(corpus) = corpus() else { return };
    let index: Vec<Value> =
        serde_json::from_slice(&std::fs::read(corpus.join("index.json")).unwrap()).unwrap();
    let healthy = index
        .iter()
        .filter(|sample| sample["verdict"] == "pass")
        .map(|sample| sample["file"].as_str().unwrap());
    let files = Vec::from_iter(healthy.filter(|file| corpus.join(file).is_file()));
    assert!(files.len() > 100);
    let script =
        format!("cd '{}'; for file in {}; do cvs why --log $file; done", corpus.display(), files.join(" "));
    let said = Scratch::new().sh(&script).stdout;
    let count = |verdict| said.lines().filter(|line| line.starts_with(verdict)).count();
    assert_eq!(count("PASS") + count("INCOMPLETE"), files.len(), "{said}");
}
