//! The host checks on real captures, against the corpus's own index, whose labels are model-labelled.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::tree::Tree;
use crate::support::{Row, Scratch, corpus, entries, places};

fn samples(corpus: &Path, tool: &str) -> Vec<(PathBuf, Value)> {
    let index: Vec<Value> = serde_json::from_slice(&fs::read(corpus.join("index.json")).unwrap()).unwrap();
    let samples = Vec::from_iter(index.into_iter().filter(|sample| sample["tool"] == tool));
    assert!(!samples.is_empty(), "the corpus has no {tool} sample");
    samples.into_iter().map(|sample| (corpus.join(sample["file"].as_str().unwrap()), sample)).collect()
}

/// Checks an archive of sysfs files with no config, and gives the rows.
fn unpacked(scratch: &Scratch, archive: &Path) -> Vec<Row> {
    scratch.sh(&format!(
        "mkdir node; tar -C node -xzf '{}'; cvs-hostcheck --root node --out run",
        archive.display()
    ));
    scratch.rows("run")
}

/// One column of the rows of one check.
fn column<'a>(rows: &'a [Row], test: &str, column: &str) -> Vec<&'a str> {
    rows.iter()
        .filter(|row| row["test"] == test && !row["device"].is_empty())
        .map(|row| row[column].as_str())
        .collect()
}

#[test]
fn kernel_logs_give_their_verdict_and_name_their_devices() {
    let Some(corpus) = corpus() else { return };
    for (file, sample) in samples(&corpus, "dmesg") {
        let scratch = Scratch::new();
        let command = format!(
            "mkdir node; cvs-hostcheck --root node --out run --only dmesg_driver_errors --dmesg '{}'",
            file.display()
        );
        scratch.sh(&command).exits(i32::from(sample["verdict"] == "fail"));
        let (report, expect) = (scratch.report("run"), &sample["expect"]);
        let blamed = places(&report, "findings").join(" ");
        let devices = expect["fault_devices"].as_array().cloned().unwrap_or_default();
        for device in devices.iter().chain([&expect["first_fault_device"]]).filter_map(Value::as_str) {
            assert!(blamed.contains(device), "{file:?}: {blamed}");
        }
        assert!(
            places(&report, "findings").len() <= devices.len().max(1),
            "{file:?} blames too many: {blamed}"
        );
        let warnings = places(&report, "warnings").join(" ");
        if sample["verdict"] == "pass" {
            assert_eq!(warnings.is_empty(), expect["kinds"].is_null(), "{file:?}: {warnings}");
            assert!(warnings.contains(expect["device"].as_str().unwrap_or_default()), "{file:?}: {warnings}");
        }
    }
}

#[test]
fn releases_are_matched_by_their_whole_name() {
    let Some(corpus) = corpus() else { return };
    let scratch = Scratch::new();
    for (file, sample) in samples(&corpus, "os-release") {
        Tree::empty(&scratch, "node").set_bytes("etc/os-release", &fs::read(file).unwrap());
        let name = sample["expect"]["PRETTY_NAME"].as_str().unwrap();
        for (expected, code) in [(name, 0), (&name[..name.len() - 1], 1)] {
            scratch.write("host.json", serde_json::json!({"host": {"os_version": expected}}).to_string());
            scratch
                .sh("cvs-hostcheck --root node --only os_release --config host.json")
                .exits(code)
                .says(name);
        }
    }
}

#[test]
fn both_generations_of_cvss_host_config_load_unchanged() {
    let Some(corpus) = corpus() else { return };
    let scratch = Scratch::new();
    Tree::healthy(&scratch, "node");
    let check = |generation: &str| {
        let config = corpus.join(format!("cvs-configs/{generation}/config_file/platform/host_config.json"));
        let ran = scratch.sh(&format!(
            "cvs-hostcheck --root node --out {generation} --config_file '{}'",
            config.display()
        ));
        (ran.code, ran.stderr, entries(&scratch.report(generation), "findings"))
    };
    assert_eq!(check("2026-08"), (0, String::new(), vec![]));
    assert_eq!(
        check("2025-11"),
        (
            1,
            String::new(),
            vec!["node node: expected ROCm 6.4.1, found 7.0.2 (read from /opt/rocm-7.0.2)".into()]
        )
    );
}

#[test]
fn firmware_is_written_as_amd_smi_writes_it() {
    let Some(corpus) = corpus() else { return };
    let (file, sample) = samples(&corpus, "sysfs")
        .into_iter()
        .find(|(_, sample)| sample["expect"]["as_amd_smi"].is_object())
        .unwrap();
    let scratch = Scratch::new();
    let rows = unpacked(&scratch, &file);
    assert_eq!(column(&rows, "pci_speed_width", "value"), ["16 GT/s x16"]);
    assert_eq!(column(&rows, "gpu_ecc", "status"), ["skip"], "a Radeon has no RAS counters");
    scratch.write(
        "host.json",
        serde_json::json!({"host": {"fw_dict": sample["expect"]["as_amd_smi"]}}).to_string(),
    );
    scratch.sh("cvs-hostcheck --root node --only gpu_fw_version,pcie_aer --config host.json").exits(0);
}

#[test]
fn kfd_topologies_give_their_links_and_partitions() {
    let Some(corpus) = corpus() else { return };
    for (name, links, findings) in [
        ("kfd-8xmi210-two-hives", "3", &[][..]),
        ("kfd-8xmi308x-cpx", "7", &[]),
        ("kfd-8xmi300x-cpx-63-of-64", "7", &["gpu node 0000:e5:00.0: 7 of 8 partitions came up"]),
    ] {
        let scratch = Scratch::new();
        let rows = unpacked(&scratch, &corpus.join(format!("sysfs/{name}.tar.gz")));
        assert_eq!(column(&rows, "xgmi_links", "value"), [links; 8], "{name}");
        assert_eq!(entries(&scratch.report("run"), "findings"), findings, "{name}");
    }
}

#[test]
fn rdma_ports_give_their_state_and_rate() {
    let Some(corpus) = corpus() else { return };
    for (name, rates, findings) in [
        (
            "sysfs/infiniband-8xcx7-ndr-plus-bond",
            &["400", "400", "400", "400", "400", "400", "400", "400", "200"][..],
            &["nic node mlx5_1"][..],
        ),
        ("sysfs/infiniband-mlx4-mlx5-hfi1-mixed", &["100", "40", "40", "25"], &[]),
        ("sysfs/hpc-node-mlx4-unprivileged-pci-tree", &["56"], &[]),
    ] {
        let scratch = Scratch::new();
        let rows = unpacked(&scratch, &corpus.join(format!("{name}.tar.gz")));
        assert_eq!(column(&rows, "rdma_rate", "value"), rates, "{name}");
        assert_eq!(column(&rows, "rdma_port_state", "status"), vec!["pass"; rates.len()], "{name}");
        assert_eq!(places(&scratch.report("run"), "findings"), findings, "{name}");
    }
}

#[test]
fn soft_roce_has_a_routable_gid() {
    let Some(corpus) = corpus() else { return };
    let rows = unpacked(&Scratch::new(), &corpus.join("perftest/sys-class-infiniband.tar.gz"));
    assert_eq!(column(&rows, "rdma_gid", "value"), ["1", "1"]);
}

#[test]
fn an_unprivileged_capture_leaves_acs_and_links_unknown() {
    let Some(corpus) = corpus() else { return };
    let scratch = Scratch::new();
    unpacked(&scratch, &corpus.join("sysfs/hpc-node-mlx4-unprivileged-pci-tree.tar.gz"));
    for check in ["pci_acs", "nic_pcie_speed_width"] {
        scratch.sh(&format!("cvs-hostcheck --root node --only {check}")).exits(3);
    }
    scratch.write("host.json", r#"{"host": {"bios_version": "1.0.30", "online_memory": "32G"}}"#);
    scratch.sh("cvs-hostcheck --root node --only bios_version,online_memory --config host.json").exits(0);
}

/// Each function of an `lspci -vvvxxxx` listing: its address, its decoded text and its config space.
fn lspci_functions(file: &Path) -> Vec<(String, String, Vec<u8>)> {
    let mut functions: Vec<(String, String, Vec<u8>)> = Vec::new();
    for line in fs::read_to_string(file).unwrap().lines() {
        let (first, rest) = line.split_once(' ').unwrap_or_default();
        if first.len() == 7 && first.as_bytes()[2] == b':' {
            functions.push((format!("0000:{first}"), line.into(), Vec::new()));
        } else if first.strip_suffix(':').is_some_and(|offset| u16::from_str_radix(offset, 16).is_ok()) {
            functions
                .last_mut()
                .unwrap()
                .2
                .extend(rest.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()));
        } else {
            functions.last_mut().unwrap().1 += &format!("\n{line}");
        }
    }
    functions
}

#[test]
fn real_config_spaces_give_their_acs_bits() {
    let Some(corpus) = corpus() else { return };
    for (name, code) in [
        ("acs-on-root-port-above-connectx3", 1),
        ("acs-off-root-port-above-gpu", 0),
        ("endpoint-sriov-no-acs", 0),
    ] {
        let scratch = Scratch::new();
        let (tree, (bridge, _, config)) = (
            Tree::empty(&scratch, "node"),
            lspci_functions(&corpus.join(format!("pci-config/{name}.lspci"))).remove(0),
        );
        tree.set_bytes(
            &format!("{}/config", tree.add_function(std::slice::from_ref(&bridge), (0x8086, 0), 0x06_0400)),
            &config,
        );
        tree.add_function(&[bridge, "0000:f0:00.0".into()], (0x10de, 0x2330), 0x03_0200);
        scratch.sh("cvs-hostcheck --root node --only pci_acs").exits(code);
    }
}

#[test]
fn a_real_h100_server_passes_despite_its_downgraded_links_and_acs_elsewhere() {
    let Some(corpus) = corpus() else { return };
    let scratch = Scratch::new();
    let tree = Tree::empty(&scratch, "node");
    let mut above_bus = std::collections::BTreeMap::<String, Vec<String>>::new();
    for (number, (address, text, _)) in
        lspci_functions(&corpus.join("pci-config/8xh100-8xcx7-acs-off-on-data-path.lspci-vvv"))
            .iter()
            .enumerate()
    {
        let after =
            |line: &str, word: &str| Some(text.split_once(line)?.1.lines().next()?.split_once(word)?.1);
        let figure = |line, word| {
            after(line, word)?.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse::<f64>().ok()
        };
        let chain =
            [above_bus.get(&address[5..7]).cloned().unwrap_or_default(), vec![address.clone()]].concat();
        let is_gpu = text.contains("3D controller");
        let directory = tree.add_function(
            &chain,
            (if is_gpu { 0x10de } else { 0x8086 }, 0x2330),
            if is_gpu { 0x03_0200 } else { 0x06_0400 },
        );
        above_bus.extend(after("Bus:", "secondary=").map(|rest| (rest[..2].into(), chain)));
        for (line, which) in [("LnkCap:", "max"), ("LnkSta:", "current")] {
            if let (Some(speed), Some(lanes)) = (figure(line, "Speed "), figure(line, "Width x")) {
                tree.set_link(&directory, which, speed, lanes as u32);
            }
        }
        let redirects = after("ACSCtl:", "ReqRedir").is_some_and(|rest| rest.starts_with('+'));
        tree.set_bytes(
            &format!("{directory}/config"),
            &crate::support::tree::config_space(if redirects { 0x1d } else { 0 }),
        );
        if text.lines().next().unwrap().contains("ConnectX-7") {
            tree.add_rdma_device(&directory, &format!("mlx5_{number}"));
        }
    }
    scratch.sh("cvs-hostcheck --root node --out run --only pci_acs,pci_speed_width,nic_pcie_speed_width,gpu_nic_affinity").exits(0);
    let rows = scratch.rows("run");
    assert!(rows.iter().all(|row| row["status"] == "pass"), "{rows:?}");
    assert_eq!(column(&rows, "pci_speed_width", "value"), ["32 GT/s x16"; 8]);
    assert_eq!(std::collections::BTreeSet::from_iter(column(&rows, "gpu_nic_affinity", "value")).len(), 8);
}

#[test]
fn real_pcie_trees_pair_each_gpu_with_its_nic() {
    let Some(corpus) = corpus() else { return };
    for (file, sample) in
        samples(&corpus, "sysfs").into_iter().filter(|(file, _)| file.extension().unwrap() == "xml")
    {
        let scratch = Scratch::new();
        let (tree, xml) = (Tree::empty(&scratch, "node"), fs::read_to_string(&file).unwrap());
        for function in
            roxmltree::Document::parse(&xml).unwrap().descendants().filter(|node| node.has_tag_name("pci"))
        {
            let mut chain = Vec::from_iter(
                function.ancestors().filter_map(|node| node.attribute("busid").map(String::from)),
            );
            chain.reverse();
            let id = |name| u32::from_str_radix(&function.attribute(name).unwrap()[2..], 16).unwrap();
            let directory =
                tree.add_function(&chain, (id("vendor") as u16, id("device") as u16), id("class"));
            let nets =
                function.children().filter(|node| node.has_tag_name("nic")).flat_map(|nic| nic.children());
            nets.filter_map(|net| net.attribute("name"))
                .for_each(|name| tree.add_rdma_device(&directory, name));
        }
        scratch.sh("cvs-hostcheck --root node --out run --only gpu_nic_affinity");
        let rows = scratch.rows("run");
        assert_eq!(rows.len(), 8);
        for row in rows {
            let nic = sample["expect"]["nics_under_same_top_switch"][&row["device"]][0].as_str();
            assert_eq!(
                (row["value"].as_str(), row["status"].as_str()),
                nic.map_or(("", "unknown"), |nic| (nic, "pass")),
                "{file:?}"
            );
        }
    }
}
