//! Healthy clusters in the lab: what is run, between whom, and what the report shows.

use serde_json::json;

use super::{Cluster, GPUS, assert_code, of_metric, pairs, port};
use crate::support::browser::Browser;
use crate::support::lab::{self, JOB};
use crate::support::{corpus, entries, node_statuses, places};

#[test]
fn p14_one_sbatch_with_no_config_tests_every_nic_of_an_odd_number_of_nodes() {
    let Some(cluster) = Cluster::new(5) else { return };
    cluster
        .run("--leaf 2", &format!("{JOB}; job -N5 share/ibperf.sbatch --out run"))
        .exits(0)
        .says("PASS: 5 nodes: 5 pass")
        .says("--pairing leaves tests the uplinks");
    let rows = of_metric(&cluster.scratch, "run", "bw_avg");
    let writes = Vec::from_iter(
        rows.iter().filter(|row| row["test"] == "ib_write_bw" && row["device"] == "mlx5_1").cloned(),
    );
    let met = pairs(&writes).join(", ").replace("node0", "").replace(" mlx5_1", "");
    assert_eq!(met, "2 1, 4 1, 2 3, 2 5, 4 3, 4 5");
    assert_eq!(
        ["size_bytes", "variant", "value", "unit", "status"].map(|column| &writes[0][column]),
        ["65536", "qps=8 bidirectional neighbours memory=host", "760.0", "Gb/s", "pass"]
    );
    assert_eq!([rows.len(), of_metric(&cluster.scratch, "run", "lat_p99").len()], [3 * 2 * 6; 2]);
    // P24: InfiniBand takes no GID index.
    assert!(
        cluster
            .commands("run", "node01")
            .contains(&"ib_send_bw -d mlx5_1 -i 1 -p 18516 -s 65536 -F -D 4 -q 8 -b --report_gbits".into())
    );
}

#[test]
fn nothing_is_said_of_pairs_where_there_is_no_nic() {
    let Some(scratch) = lab::scratch() else { return };
    if !std::path::Path::new("/sys/class/infiniband").exists() {
        let ran = lab::run_shared(&scratch, "--nodes 2 --leaf 1", "salloc -N2 cvs run ibperf --out run")
            .says("this node has no RDMA device");
        assert!(!ran.stdout.contains("paired"), "{ran:?}");
    }
}

#[test]
fn each_pairing_meets_whom_it_says() {
    let Some(cluster) = Cluster::new(4) else { return };
    let script =
        "for pairing in leaves all rails loopback; do run $pairing ib_write_bw -- --pairing $pairing; done
                  run mesh connectivity; run turns ib_write_bw -- -U; run only ib_write_bw -- --pairing rails --rail-only";
    cluster.run("--leaf 2", script);
    let met = |run: &str| {
        assert_code(&cluster.scratch, run, "0");
        Vec::from_iter(
            pairs(&of_metric(&cluster.scratch, run, "bw_avg"))
                .iter()
                .map(|pair| pair.replace("node0", "").replace(" mlx5_", ".")),
        )
        .join(", ")
    };
    assert_eq!(met("leaves"), "3.0 1.0, 4.0 1.0, 3.1 1.1, 4.1 1.1, 3.0 2.0, 4.0 2.0, 3.1 2.1, 4.1 2.1");
    assert_eq!(met("rails"), "2.1 1.0, 2.0 1.1, 4.1 3.0, 4.0 3.1");
    assert_eq!(met("loopback"), "1.1 1.0, 2.1 2.0, 3.1 3.0, 4.1 4.0");
    assert_eq!(met("all").split(", ").count(), 2 * 6);
    assert!(met("turns").starts_with("1.0 2.0, 2.0 1.0, 1.0 4.0, 4.0 1.0, "));
    assert_eq!(met("mesh"), met("all"));
    assert_code(&cluster.scratch, "only", "3");
    cluster.scratch.sh("cvs-report only").says("the fabric is declared rail-only");
}

#[test]
fn p23_p33_each_nic_moves_the_memory_of_the_gpu_under_its_switch() {
    let Some(cluster) = Cluster::new(2).map(Cluster::with_gpus) else { return };
    let script = format!(
        "export LD_LIBRARY_PATH=$PWD/amd STAND_IN_PERFTEST_GPUS=dmabuf
         run on_amd ib_write_bw; run host ib_write_bw -- --memory host
         run mapped ib_write_bw -- --devices mlx5_0={} --no-dmabuf
         STAND_IN_PERFTEST_FAULTS='hostonly:*:*' run ignored ib_write_bw
         STAND_IN_GPUS=1 run hidden ib_write_bw
         STAND_IN_PERFTEST_GPUS= run unbuilt ib_write_bw
         LD_LIBRARY_PATH=$PWD/nvidia STAND_IN_PERFTEST_GPUS=cuda run on_nvidia ib_write_lat ib_read_lat",
        GPUS[0]
    );
    cluster.run("", &script);
    let (scratch, flags) = (&cluster.scratch, |run| {
        let of_command = |command: &String| {
            Vec::from_iter(
                command.split(' ').filter(|word| word.starts_with("mlx5") || word.starts_with("--use")),
            )
            .join(" ")
        };
        Vec::from_iter(cluster.commands(run, "node01").iter().map(of_command))
    });
    for (run, code) in [
        ("on_amd", "0"),
        ("host", "0"),
        ("mapped", "0"),
        ("ignored", "1"),
        ("hidden", "3"),
        ("unbuilt", "3"),
        ("on_nvidia", "0"),
    ] {
        assert_code(scratch, run, code);
    }
    assert_eq!(
        flags("on_amd"),
        ["mlx5_0 --use_rocm=1 --use_rocm_dmabuf", "mlx5_1 --use_rocm=0 --use_rocm_dmabuf"]
    );
    assert_eq!(flags("host"), ["mlx5_0", "mlx5_1"]);
    assert_eq!(flags("mapped"), ["mlx5_0 --use_rocm=0"]);
    assert_eq!(flags("on_nvidia"), ["mlx5_0", "mlx5_1", "mlx5_0 --use_cuda=1", "mlx5_1 --use_cuda=0"]);
    assert!(of_metric(scratch, "on_amd", "bw_avg")[0]["variant"].ends_with("memory=gpu"));
    assert_eq!(
        scratch.report("on_amd")["collected"][0]["lines"][0],
        format!("mlx5_0: InfiniBand, the memory of GPU {}", GPUS[1])
    );
    scratch.sh("cvs-report hidden").says("GPU 0000:a1:00.0 is not visible").says("--gpus-per-node");
    scratch.sh("cvs-report unbuilt").says("has no --use_rocm; build one with cvs-ibperf install");
    assert_eq!(scratch.sh("cvs-report ignored --exclude").stdout, "");
}

#[test]
fn p23_p24_a_nic_that_is_down_missing_or_unroutable_is_named_and_its_partner_is_still_tested() {
    let Some(cluster) = Cluster::new(6).map(Cluster::with_gpus).map(Cluster::with_roce) else { return };
    cluster.trees[0].set(&port(0, "state"), "1: DOWN");
    // The NIC that is left has taken the name of the one that is gone.
    let names = cluster.trees[2].0.join("sys/class/infiniband");
    std::fs::rename(names.join("mlx5_1"), names.join("mlx5_0")).unwrap();
    cluster.trees[4].remove(&port(1, "gids/5"));
    cluster.run("", "run run ib_write_bw -- --memory host; NCCL_IB_GID_INDEX=3 NCCL_IB_TC=104 run rccl ib_write_bw -- --memory host -d mlx5_0 -x rccl --tclass rccl");
    let report = cluster.scratch.report("run");
    assert_eq!(
        entries(&report, "findings"),
        [
            "nic node01 mlx5_0: its link is down (the port's state is DOWN)",
            "nic node03 in the place of the others' mlx5_0: it is missing: most nodes like it have this NIC",
            "nic node05 mlx5_1: its GID 1 is not a routable RoCE v2 entry, as the other NICs' are"
        ]
    );
    assert_eq!(node_statuses(&report), ["fail", "pass", "fail", "pass", "fail", "pass"]);
    let commands = cluster.commands("run", "node02").join("\n");
    assert!(
        commands.contains("-d mlx5_0 -i 1 -x 3 ") && commands.contains("-d mlx5_1 -i 1 -x 5 "),
        "{commands}"
    );
    assert!(cluster.commands("rccl", "node02")[0].contains("-x 3 --tclass=104 "));
    assert_eq!(
        places(&cluster.scratch.report("rccl"), "findings"),
        ["nic node01 mlx5_0", "nic node03 mlx5_0"]
    );
}

#[test]
fn p3_cvs_s_sample_config_runs_unchanged_and_its_limits_apply() {
    let (Some(corpus), Some(cluster)) = (corpus(), Cluster::new(2)) else { return };
    let script = format!(
        "cp {}/cvs-configs/2026-08/config_file/ibperf/ibperf_config.json .
         export PERFTEST_DIR=$PWD/perftest
         STAND_IN_PERFTEST_FAULTS='slow:*:*' run slow ib_write_bw --config_file ibperf_config.json -- --sizes 8K
         run whole --config_file ibperf_config.json",
        corpus.display()
    );
    cluster.run("", &script);
    assert_code(&cluster.scratch, "whole", "0");
    let commands = cluster.commands("whole", "node01");
    // P26: the lists choose the programs.
    assert_eq!(commands.len(), 2 * 16 * (3 + 2 * 2));
    assert!(
        commands
            .contains(&"ib_send_bw -d mlx5_0 -i 1 -p 1516 -s 8192 -F -D 30 -q 16 -b --report_gbits".into())
    );
    cluster
        .scratch
        .sh("cvs-report whole")
        .says("apply to no run: ib_write_bw at 8 MiB on 8 queue pairs; ib_write_bw at 8 MiB on 16");
    assert_code(&cluster.scratch, "slow", "1");
    let findings = entries(&cluster.scratch.report("slow"), "findings");
    assert!(
        findings.len() == 1
            && findings[0]
                .starts_with("ambiguous node01,node02 mlx5_0,mlx5_1: slow: 164 Gb/s against a limit of 180"),
        "{findings:?}"
    );
}

#[test]
fn the_report_has_a_heatmap_curves_and_workbooks_with_charts() {
    let Some(cluster) = Cluster::new(4) else { return };
    let cases = "test_build_ib_bw_perf_chart test_build_ib_lat_perf_chart";
    cluster.scratch.write("c.json", r#"{"ibperf": {"ib_bw_test_list": ["ib_write_bw"], "ib_lat_test_list": "ib_send_lat", "msg_size_list": "1K, 64K"}}"#);
    cluster
        .run("", &format!("STAND_IN_PERFTEST_FAULTS=slow:node03:mlx5_1 run run {cases} --config c.json"))
        .says("Workbook: ");
    let part = |book: &str, name: &str| {
        cluster.scratch.sh(&format!("unzip -p run/{book}.xlsx xl/{name}.xml")).exits(0).stdout
    };
    assert!(part("ib_bw_pps_perf", "workbook").contains(r#"name="ib_write_bw_qp_8""#));
    assert!(part("ib_lat_perf", "workbook").contains(r#"name="ib_send_lat_lat""#));
    assert!(part("ib_bw_pps_perf", "charts/chart1").contains("ib_write_bw_qp_8!$F$6:$F$9"));
    let sheet = part("ib_bw_pps_perf", "worksheets/sheet1");
    let sheet = roxmltree::Document::parse(&sheet).unwrap();
    let cell = |name| {
        sheet
            .descendants()
            .find(|cell| cell.attribute("r") == Some(name))
            .unwrap()
            .first_child()
            .unwrap()
            .text()
            .unwrap()
    };
    assert_eq!(["B8", "D8", "E8", "F8"].map(cell), ["65536", "760", "190", "950"]);

    let Some(page) = Browser::open(&cluster.scratch.path("run/report.html")) else { return };
    let all = |selector: &str| {
        page.evaluate(&format!(
            "[...document.querySelectorAll('.nics {selector}')].map(one => one.textContent)"
        ))
    };
    assert_eq!(
        all("svg > text:first-child"),
        json!(["Latency (us)", "Bandwidth (Gb/s)", "Message rate (Mpps)"])
    );
    assert_eq!(all("tbody tr:first-child th"), json!(vec!["node03"; 4]));
    assert_eq!(all("td.fail"), json!(["12.0 ✕", "12.0 ✕", "190 ✕", "20.5 ✕"]));
    assert_eq!(all("td.pass").as_array().unwrap().len(), 4 * 7);
}

#[test]
fn p43_the_default_takes_under_three_minutes_at_any_size_and_runs_nothing_without_rdma() {
    let scratch = crate::support::Scratch::new();
    for nodes in [1, 2, 3, 5, 1023, 1024] {
        let plan = scratch
            .sh(&format!("SLURM_JOB_NUM_NODES={nodes} cvs-ibperf --dry-run"))
            .exits(0)
            .says("6 cases")
            .stdout;
        let seconds: u32 =
            plan.trim_end().trim_end_matches(" s").rsplit(' ').next().unwrap().parse().unwrap();
        assert!((30..=90).contains(&seconds), "{plan}");
    }
    if !std::path::Path::new("/sys/class/infiniband").exists() {
        scratch
            .sh("cvs run ibperf --out none")
            .exits(3)
            .says("nothing was checked")
            .says("this node has no RDMA device");
        scratch
            .sh("cvs run ibperf --out named -- -d mlx5_0")
            .exits(3)
            .says("no node has such an RDMA device");
    }
}
