//! `cvs-report` over time, and its exports: on synthetic runs that are then changed by hand.

use serde_json::{Value, json};

use crate::report::{with_hostile_text, with_sample};
use crate::support::{Scratch, checkout, entries, node_statuses, places};

/// A healthy run of six nodes, in which `scale` changes what each sender reaches on each rail.
fn run_with(scratch: &Scratch, name: &str, seed: u32, scale: impl Fn(u64, &str) -> f64) {
    scratch.sh(&format!("synthetic-run 6 {name} --healthy --seed {seed}")).exits(0);
    for path in scratch.sh(&format!("ls {name}/steps/fabric-*/*.jsonl")).stdout.lines() {
        let change = |line: &str| {
            let mut record: Value = serde_json::from_str(line).unwrap();
            if let Some(pairs) = record.get_mut("pairs").filter(|pairs| pairs["test"] == "bw") {
                let values =
                    pairs["peers"].as_array().unwrap().iter().zip(pairs["values"].as_array().unwrap());
                pairs["values"] = values
                    .map(|(peer, value)| json!(value.as_f64().unwrap() * scale(peer.as_u64().unwrap(), path)))
                    .collect();
            }
            format!("{record}\n")
        };
        scratch.write(path, String::from_iter(scratch.read(path).lines().map(change)));
    }
}

#[test]
fn a_baseline_catches_what_peers_cannot_and_passes_the_noise() {
    let scratch = Scratch::new();
    run_with(&scratch, "good", 1, |_, _| 1.0);
    run_with(&scratch, "again", 2, |_, _| 1.0);
    run_with(&scratch, "slower", 3, |_, _| 0.9);
    run_with(
        &scratch,
        "one",
        4,
        |sender, path| if sender == 2 && path.contains("fabric-4") { 0.925 } else { 1.0 },
    );
    scratch.sh("cvs-report baseline good && cvs-report good --baseline good && cvs-report again --baseline good/baseline.json && cvs-report slower").exits(0);
    let baseline: Value = serde_json::from_str(&scratch.read("good/baseline.json")).unwrap();
    assert!(baseline["host"]["gpu_count"] == 8 && baseline["host"]["bios_version"].is_string(), "{baseline}");
    let slower = scratch.report("slower --baseline good");
    assert!(matches!(&places(&slower, "findings")[..], [only] if only.starts_with("cluster ")), "{slower}");
    assert_eq!(places(&scratch.report("one --baseline good"), "findings"), ["nic node00003 rail4"]);

    scratch.sh("sed -i 's/\"bios_version\":{\"Ok\":\"/&9/' again/steps/hostcheck/*.jsonl; cvs-report again --baseline good").exits(1).says("bios_version");
    scratch
        .sh("sed -i 's/\"bsize\": /&1/' slower/steps/*/plan.json; cvs-report slower --baseline good")
        .exits(3)
        .says("under other settings");
    scratch
        .sh(r#"sed -i 's/"rdma_mtu": null/"rdma_mtu": 256/' one/steps/hostcheck/plan.json; cvs-report one --baseline good"#)
        .exits(1)
        .says("[rdma_mtu]");
    scratch
        .sh("sed 's/\"fabric\"/\"rccl\"/' good/baseline.json >of-rccl.json; cvs-report good --baseline of-rccl.json")
        .exits(3)
        .says("no limit for anything that was measured");
    scratch.sh("synthetic-run 6 sick; cvs-report baseline sick; code=$?; [ ! -e sick/baseline.json ] && exit $code").exits(1);
    scratch
        .sh("echo '{\"host\": {}}' >other.json; cvs-report good --baseline other.json")
        .exits(2)
        .says("has no \"baseline\" section");
}

#[test]
fn a_baseline_of_format_1_still_judges() {
    let (scratch, sample) = (Scratch::new(), checkout().join("tests/samples/format-1-baseline.json"));
    run_with(&scratch, "run", 5, |_, _| 0.9);
    scratch
        .sh(&format!("cvs-report run --baseline {}", sample.display()))
        .exits(1)
        .says("held to 2 of the baseline's 2 limits");
}

#[test]
fn a_diff_has_the_versions_the_parts_and_only_the_figures_that_moved() {
    let scratch = Scratch::new();
    run_with(&scratch, "old", 1, |_, _| 1.0);
    run_with(&scratch, "same", 2, |_, _| 1.0);
    run_with(
        &scratch,
        "new",
        3,
        |sender, path| if sender == 1 && path.contains("fabric-0") { 0.8 } else { 1.2 },
    );
    scratch
        .sh("sed -i 's/\"bios_version\":{\"Ok\":\"/&9/; s/SYNTHETIC3-1/OTHER/' new/steps/hostcheck/*.jsonl")
        .exits(0);
    assert_eq!(
        scratch.sh("cvs-report diff old same").exits(0).stdout,
        "PASS to PASS\nNothing changed beyond the noise.\n"
    );
    let diff = scratch
        .sh("cvs-report diff old new")
        .exits(0)
        .says("node[00001-00006]: server BIOS: ")
        .says("was replaced: serial number SYNTHETIC3-1 to OTHER");
    let diff =
        diff.says("the median of 48 parts: fabric/bw").says("%, better)").says("node00002 rail0: fabric/bw");
    assert_eq!(diff.stdout.matches("fabric/").count(), 2, "{}", diff.stdout);
}

#[test]
fn a_trend_names_the_fading_part_and_the_one_that_keeps_failing() {
    let scratch = Scratch::new();
    for day in 1..=5 {
        run_with(&scratch, &format!("day{day}"), day, |sender, path| match (sender, day) {
            (4, _) if path.contains("fabric-2") => 1.02 - 0.02 * f64::from(day),
            (0, 2 | 4) => 0.5,
            _ => 1.0,
        });
    }
    let trend = scratch
        .sh("cvs-report trend day5 day[1-5]")
        .exits(0)
        .says("5 runs, oldest first: PASS FAIL PASS FAIL")
        .says("node00001: in 2 of 5 runs");
    let slower = Vec::from_iter(trend.stdout.split_once("Getting slower:\n").unwrap().1.lines());
    assert!(matches!(slower[..], [only] if only.starts_with("  node00005 rail2: fabric/bw")), "{slower:?}");
}

#[test]
fn waivers_cover_a_test_a_node_or_a_device_and_nothing_else() {
    let scratch = with_sample();
    let with = |waivers: Value| {
        scratch.write("w.json", json!({"waivers": waivers}).to_string());
        scratch.report("run --config w.json")
    };
    let both = with(
        json!([{"check": "fabric/bw", "nodes": "node03", "reason": "cable on order"}, {"device": "0000:65:00.0", "reason": "RMA 7"}]),
    );
    assert_eq!(
        (&both["verdict"], node_statuses(&both)),
        (&json!("pass"), vec!["pass", "warn", "waived", "waived"])
    );
    assert!(entries(&both, "waived").iter().any(|entry| entry.ends_with("(waived: cable on order)")));
    assert_eq!(places(&with(json!([{"nodes": "node04", "reason": "r"}])), "findings"), ["node node03"]);
    assert_eq!(places(&with(json!([{"check": "fabric/lat", "reason": "r"}, {"nodes": "node03", "device": "x", "reason": "r"}])), "findings").len(), 2);
    scratch
        .sh("echo '{\"waivers\": [{\"reason\": \"all\"}]}' >w.json; cvs-report run --config w.json")
        .exits(2)
        .says("waivers.check is missing");
}

#[test]
fn a_bundle_has_one_nodes_findings_parts_times_logs_and_a_vendors_command() {
    let scratch = with_sample();
    scratch.sh("cvs-report bundle run --node node04 && tar xzf cvs-node04.tar.gz").exits(0);
    let text = scratch.read("cvs-node04/README.md");
    let wanted = [
        "2 uncorrectable",
        "To reproduce: `amd-smi metric --gpu 0000:65:00.0",
        "`GPU 0000:65:00.0`, serial number: `SYNTHETIC",
        "firmware: ",
        "Z`, `hostcheck-",
    ];
    assert!(wanted.iter().all(|words| text.contains(words)) && !text.contains("slow with"), "{text}");
    scratch
        .sh("cd cvs-node04/steps; ls */*.kernel.log && grep -c '\"uncorrected\":2' hostcheck*/records.jsonl")
        .exits(0)
        .says("node04");
    scratch.sh("cvs-report bundle run --node node03 --out - | tar xzO").says("ib_write_bw");
    scratch.sh("cvs-report bundle run --node node9").exits(2).says("the run has no node node9");
}

#[test]
fn markdown_and_prometheus_keep_hostile_text_as_text() {
    let (scratch, sample) = (with_hostile_text(), with_sample());
    let markdown = scratch.sh("cvs-report run --markdown -").exits(1).says("<script>").stdout;
    let outside_code = String::from_iter(markdown.split('`').step_by(2));
    assert!(!outside_code.contains(['<', '[', '\u{1b}']) && markdown.starts_with("# FAIL"), "{markdown}");
    scratch
        .sh("cvs-report bundle run --node '<img src=x onerror=alert(1)>' && tar tzf cvs-*.tar.gz")
        .exits(0)
        .says("cvs-_img_src_x_onerror_alert_1__/README.md");
    scratch.sh("cvs-hostcheck --root capture --out run --node $'a\"b\\\\\\nc'");
    for scratch in [&scratch, &sample] {
        scratch
            .sh(&format!(
                "cvs-report run --prometheus - | {}/target/prometheus/usr/bin/promtool check metrics",
                checkout().display()
            ))
            .exits(0);
    }
    let gauges = sample
        .sh("cvs-report run --prometheus -")
        .says("\ncvs_verdict 1\n")
        .says("cvs_node_status{node=\"node03\",status=\"fail\"} 1\n");
    gauges.says("variant=\"bidirectional\",node=\"node01\"} 12");
}

/// So that a key of a sample that the schema lacks is an error, as it is not in a user's file.
fn refuse_other_keys(schema: &mut serde_json::Value) {
    let Some(own) = schema.as_object_mut() else { return };
    own.values_mut().for_each(refuse_other_keys);
    if own.contains_key("properties") {
        own.insert("additionalProperties".into(), false.into());
        own.entry("patternProperties").or_insert(serde_json::json!({}))["^_"] = true.into();
    }
}

#[test]
fn the_published_schemas_fit_every_sample() {
    let (scratch, root) = (Scratch::new(), checkout().display());
    let script = format!(
        "set -e
         fits() {{ /usr/bin/python3 -m jsonschema {root}/docs/schemas/$1.schema.json --instance $2; }}
         for run in {root}/tests/samples/*/; do cvs-report $run --json r.json || true; fits report r.json; done
         /usr/bin/python3 -m jsonschema strict.json $(find {root}/input/config_file {root}/tests/samples/*.json -name '*.json' -printf '-i %p ')"
    );
    let published = std::fs::read(checkout().join("docs/schemas/config.schema.json")).unwrap();
    let mut strict = serde_json::from_slice(&published).unwrap();
    refuse_other_keys(&mut strict);
    scratch.write("strict.json", strict.to_string());
    scratch.sh(&script).exits(0);
    for bad in [
        r#"{"host": {"gpu_count": [8]}}"#,
        r#"{"rccl": {"mpi_params": {"no_of_nodes": [8]}}}"#,
        r#"{"config": {"training_steps": [8]}}"#,
        r#"{"model_params": {"single_node": {"m": {"any": {"result_dict": {"tokens_per_gpu": [8]}}}}}}"#,
    ] {
        scratch.write("bad.json", bad);
        let check =
            format!("/usr/bin/python3 -m jsonschema {root}/docs/schemas/config.schema.json -i bad.json");
        scratch.sh(&check).exits(1).says("[8] is not of type");
    }
}
