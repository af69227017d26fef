use cvs_model::config::ConfigFile;
use cvs_model::site_row;
use itertools::Itertools;

use super::*;

fn name(log: Log, line: &str) -> Option<&'static str> {
    Some(recognise(log, line, &[])?.row.name)
}

#[test]
fn every_row_says_what_it_means_what_to_do_and_where_that_is_from() {
    for row in rows() {
        assert!(
            [row.meaning, row.advice, row.source, row.test].iter().all(|text| !text.is_empty()),
            "{row:?}"
        );
        assert!(row.codes().iter().all(|code| with_code(code).contains(&row)), "{row:?}");
    }
    assert_eq!(with_code("Xid 79").iter().map(|row| row.meaning).collect_vec(), ["the GPU fell off the bus"]);
}

#[test]
fn a_stored_name_is_of_one_row_and_a_number_too() {
    for log in Log::ALL.into_iter().filter(|log| *log != Log::Kernel) {
        assert_eq!(of_log(log).map(|row| row.name).duplicates().collect_vec(), [""; 0], "{log:?}");
    }
    assert!(jobs::OF_A_LOST_PEER.iter().all(|name| named(Log::Job, name, None).name == *name));
    assert!(of_log(Log::Kernel).filter_map(|row| row.numbers).flat_map(|own| own.1).all_unique());
}

#[test]
fn no_pattern_is_hidden_by_an_earlier_row() {
    for (log, row) in Log::ALL.into_iter().flat_map(|log| of_log(log).map(move |row| (log, row))) {
        for pattern in row.patterns {
            assert_eq!(
                name(log, &pattern.replace('*', " x ").replace('#', "7")),
                Some(row.name),
                "{log:?}: {pattern}"
            );
        }
    }
}

#[test]
fn every_status_of_a_completion_is_known_in_each_of_its_forms() {
    for status in 1..=23 {
        let forms = [
            format!("NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4> with error {status}, opcode 0"),
            format!("NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4> with status={status} opcode=0"),
            format!(
                "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4> with status=IBV_WC_X({status}) opcode=Y(0)"
            ),
        ];
        let of_nccl =
            forms.iter().flat_map(|line| [Log::Rccl, Log::Train, Log::Job].map(|log| (log, line.clone())));
        let of_perftest = [
            format!(" Failed status {status}: wr_id 0"),
            format!("Failed status-some error ({status}): wr_id 0"),
        ];
        for (log, line) in of_nccl.chain(of_perftest.map(|line| (Log::Ibperf, line))) {
            let numbers = recognise(log, &line, &[]).and_then(|known| known.row.numbers);
            assert!(numbers.is_some_and(|own| own.1.contains(&status)), "{line}");
        }
    }
}

#[test]
fn one_row_has_the_code_that_each_suite_released() {
    let code = |log, line| recognise(log, line, &[]).unwrap().row.code_in(log);
    assert_eq!(code(Log::Ibperf, "Failed status 12: wr_id 0"), "ibperf.retries_exceeded");
    assert_eq!(code(Log::Rccl, "Got completion with error 12, opcode 0"), "rccl.rdma_retries");
    assert_eq!(code(Log::Rccl, "Memory access fault by GPU node-2"), "rccl.gpu_fault");
    assert_eq!(code(Log::Rccl, "CUDA driver version is insufficient"), "rccl.no_gpu");
    assert_eq!(named(Log::Train, "memory-fault", None).name, "bad-access");
}

fn site_rows(entries: &str) -> anyhow::Result<Vec<SiteRow>> {
    site_row::load(&ConfigFile::parse("site.json", &format!("{{\"causes\": [{entries}]}}"))?)
}

#[test]
fn a_sites_row_comes_before_ours_in_the_logs_that_it_names() {
    let rows = site_rows(
        r#"{"name": "Old_BIOS", "pattern": "Node failure*n7", "severity": "ignore", "logs": "job"}"#,
    )
    .unwrap();
    let name =
        |log, node| recognise(log, &format!("srun: error: Node failure on {node}"), &rows).unwrap().row.name;
    assert_eq!(
        [name(Log::Job, "n7"), name(Log::Job, "n8"), name(Log::Rccl, "n7")],
        ["site-old-bios", "node-lost", "node-lost"]
    );
}

#[test]
fn a_sites_mistake_is_named_with_its_fix() {
    let row = r#"{"name": "a", "pattern": "mmfsd died", "advice": "Restart it."}"#;
    let mistakes = [
        (row.replace("advice", "advise"), "did you mean \"advice\"?"),
        (row.replace("mmfsd died", "*"), "causes.pattern is \"*\"; write 4 to 200 letters"),
        (row.replace("\"name\": \"a\"", "\"part\": \"cable\""), "write one of gpu, nic, node"),
        (row.replace("\"name\": \"a\", ", ""), "site.json:1: causes: give it a name"),
        (format!("{row}, {row}"), "two causes are called a"),
    ];
    for (entries, words) in mistakes {
        let error = site_rows(&entries).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
