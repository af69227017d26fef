//! CVS's commands, as its manuals give them.

use crate::support::{Scratch, checkout, corpus, lab, node_statuses};

fn requirements() -> Option<String> {
    let directory = std::fs::read_dir(corpus()?.join("../requirements")).unwrap();
    Some(directory.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap() + "\n").collect())
}

#[test]
fn every_case_of_the_requirements_is_listed() {
    let Some(text) = requirements() else { return };
    let listed = Scratch::new().sh("cvs list").exits(0).stdout;
    let bullets = text.lines().filter_map(|line| line.strip_prefix("• ")).map(str::trim).filter(|name| {
        name.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_')
    });
    let tests = text
        .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .filter(|word| word.starts_with("test_"));
    let names = std::collections::BTreeSet::from_iter(bullets.chain(tests));
    let missing =
        Vec::from_iter(names.iter().filter(|&&name| !listed.split_whitespace().any(|word| word == name)));
    assert!(names.len() > 60 && missing.is_empty(), "{missing:?}");
}

#[test]
fn every_command_line_of_the_requirements_plans_the_right_work() {
    let (Some(text), scratch) = (requirements(), Scratch::new()) else { return };
    let text = text.replace("\\\n", " ").replace("/var/www", "www").replace("=/tmp/", "=");
    scratch.sh("set -e; rm -r input; cvs config copy --all --output input; mkdir cvs_workspace; cp input/cluster_file/cluster.json cvs_workspace; touch agfhc.tar.bz2").exits(0);
    let plans = [
        ("config copy", "ibperf_config.json"),
        ("cvs list", "test_ib_bw_perf"),
        ("host_configs_cvs", "Would check os_release"),
        ("install_agfhc", "AGFHC"),
        ("install_transferbench", "TransferBench.git"),
        ("install_rvs", "ROCmValidationSuite.git"),
        ("install_ibperf_tools", "autogen.sh"),
        ("csp_qual_agfhc", "test_agfhc_minihpl"),
        ("agfhc_cvs", "test_agfhc_hbm3_lvl3"),
        ("transferbench_cvs", "test_transfer_bench_schmoo"),
        ("rvs_cvs", "gpu_enumeration"),
        ("ib_perf_bw_test", "ib_write_bw"),
        ("rccl_singlenode", "each alone"),
        ("rccl_multinode", "together"),
        ("jax/singlenode", "jax_70b_single,"),
        ("jax/distributed_llama_3_1_70b", "jax_70b_distributed,"),
        ("405b", "jax_405b_distributed,"),
        ("singlenode_llama_3_1_8b", "megatron_8b_single,"),
        ("megatron/singlenode_llama_3_1_70b", "megatron_70b_single,"),
        ("distributed_llama3_1_8b", "megatron_8b_distributed,"),
        ("distributed_llama3_1_70b", "megatron_70b_distributed,"),
    ];
    let mut lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| {
        ["pytest ", "cvs run ", "cvs list", "cvs config "].iter().any(|start| line.starts_with(start))
    }));
    lines.sort_by_key(|line| !line.starts_with("cvs config"));
    assert!(lines.len() >= 26);
    for line in lines {
        let (command, is_a_run) = (line.replacen("pytest", "cvs run", 1), line.contains("--cluster_file"));
        let command = if line.contains("install_agfhc") {
            format!("{command} --dry-run -- agfhc.tar.bz2")
        } else if is_a_run {
            format!("{command} --dry-run")
        } else {
            command
        };
        let expected = plans.iter().find(|(words, _)| line.contains(words)).unwrap().1;
        let plan = scratch.sh(&format!("set -x; {command}")).exits(0).stdout;
        assert!(
            plan.to_lowercase().contains(&expected.to_lowercase())
                && plan.matches("steps; on the first node").count() < 2,
            "{command}\n{plan}"
        );
    }
}

#[test]
fn p40_old_and_new_names_select_the_same_work() {
    let scratch = Scratch::new();
    let plan = |words: &str| scratch.sh(&format!("cvs run {words} --dry-run")).exits(0).stdout;
    for words in [
        "host_configs_cvs test_check_pci_accelerators",
        "hostcheck check_pci_accelarators",
        "./tests/platform/host_configs_cvs.py -k 'pci and accel'",
    ] {
        assert!(plan(words).starts_with("Would check pci_accelarators.\n"), "{words}");
    }
    assert_eq!(plan("agfhc_cvs -k 'hbm and not lvl5'").matches(", about ").count(), 2);
    let reads = plan("ib_perf_bw_test 'test_ib_bw_perf[ib_read_bw]'");
    assert!(
        reads.contains("ib_read_bw -d")
            && !reads.contains("ib_write_bw -d")
            && !plan("ib_perf_bw_test -k test_ib_lat_perf").contains("_bw -d")
    );
    assert!(plan("rccl_perf 'test_rccl_perf[gather_perf]' test_gen_graph").contains("Plan: 2 cases"));
    scratch.sh("cvs run rvs_cvs -k hbm").exits(2).says("matches no case");
    scratch.sh("cvs copy-config platform/host_config.json --output a/ && cvs config copy platform/host_config.json --output b.json && cmp a/host_config.json b.json").exits(0);
}

#[test]
fn p30_every_mistake_exits_2_before_any_work() {
    let scratch = Scratch::new();
    for (command, message) in [
        ("copy-config platform/host_confg.json --output .", "did you mean \"platform/host_config.json\""),
        ("config copy platform/host_config.json --output share/cvs", "add --force"),
        ("generate heatmap -a none.json -r none.json", "none.json"),
        ("run hostcheck --html /proc/page.html", "--html /proc/page.html cannot be written"),
        ("run hostcheck --log-file share", "--log-file share cannot be written"),
        ("run hostcheck --cluster_file none.json", "cannot read none.json"),
    ] {
        scratch
            .sh(&format!("cvs {command}; code=$?; [ ! -e cvs-runs ] && exit $code"))
            .exits(2)
            .says(message);
    }
}

#[test]
fn a_config_is_accepted_or_its_unfilled_keys_are_listed() {
    let scratch = Scratch::new();
    let ours = scratch
        .sh(&format!("cvs config check $(find {} -name '*.json')", checkout().join("input").display()))
        .exits(0);
    assert_eq!(ours.stderr, "");
    let Some(corpus) = corpus() else { return };
    let files = scratch.sh(&format!("find {}/cvs-configs -name '*.json'", corpus.display())).stdout;
    assert!(files.lines().count() > 35);
    for file in files.lines() {
        let ran = scratch.sh(&format!("cvs config check {file}"));
        assert!(
            (ran.code == 0 && ran.stdout.contains("accepted"))
                || (ran.code == 2 && ran.stderr.contains(" is <changeme>\n")),
            "{ran:?}"
        );
    }
}

#[test]
fn a_list_of_hosts_is_read_however_it_was_saved() {
    let scratch = Scratch::new();
    let clean = scratch.sh("cvs generate cluster_json --hosts 'n[2-3],192.0.2.9-10,n1'").exits(0).stdout;
    assert_eq!(
        Vec::from_iter(
            clean.lines().filter(|line| line.contains("vpc_ip")).map(|line| line.split('"').nth(1).unwrap())
        ),
        ["n2", "n3", "192.0.2.9", "192.0.2.10", "n1"]
    );
    scratch.write("hosts", "\u{feff}# rack 1\r\n\r\n\"n2\";\r\n n3 ,\r\n192.0.2.9-10\r\n# spare\rn1\r\nn2");
    assert_eq!(scratch.sh("cvs generate cluster_json --input_hosts_file hosts").exits(0).stdout, clean);
    scratch
        .sh("printf 'Hosts\\nn1\\n' >hosts; cvs generate cluster_json --input_hosts_file hosts")
        .exits(2)
        .says("hosts:1: \"Hosts\" looks like a title");
}

#[test]
fn p42_a_cluster_file_gets_its_nodes_from_slurm_and_the_log_and_the_page_are_whole() {
    let Some(scratch) = lab::scratch() else { return };
    let script = "cvs generate cluster_json --hosts node04,10.77.0.2,NODE03.example.com --output_json_file cluster.json --username me --key_file key
        scontrol update nodename=node03 state=drain reason=fan
        run() { cvs run -vvv --log-file=logs/$1.log -s ./tests/platform/host_configs_cvs.py --cluster_file cluster.json --html=www/$1.html --capture=tee-sys --self-contained-html --out $1; }
        export -f run; salloc -w node01,node02 bash -c 'run inside'; run outside";
    lab::run_shared(&scratch, "--nodes 4", script).exits(3).says("asking Slurm for the nodes");
    assert_eq!(node_statuses(&scratch.report("outside")), ["pass", "unknown", "pass"]);
    assert_eq!(node_statuses(&scratch.report("inside")), ["pass", "unknown", "unknown"]);
    scratch
        .sh("cat logs/outside.log")
        .says("cvs: hostcheck on node[02,04]")
        .says("drained, \"fan\"")
        .says("$ srun --nodes=2");
    scratch.sh("cmp www/outside.html outside/report.html && ! grep -E '(src|href)=\"(https?:)?//' www/outside.html").exits(0);
}
