//! The pages of `docs/reference` and the schemas, as the code gives them.

use std::fs;

use cvs_model::self_description::cell;
use cvs_suites::hostcheck::CHECKS;
use cvs_suites::registry::modes;
use cvs_suites::{catalogue, explain};
use itertools::Itertools;
use serde_json::Value;

use crate::support::{Scratch, checkout};

const REWRITE: &str = "REWRITE_DOCS=1 tests/run the_reference";

fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows = rows.into_iter().map(|row| format!("| {} |\n", row.iter().map(|own| cell(own)).join(" | ")));
    format!("| {} |\n|{}\n{}", heads.join(" | "), "---|".repeat(N), String::from_iter(rows))
}

fn quoted(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).join(", ")
}

fn commands(scratch: &Scratch) -> String {
    let script = "for own in '' -{hostcheck,health,fabric,ibperf,rccl,train,report}; do CVS_DESCRIBE=markdown cvs$own || exit; done";
    let text = scratch.sh(script).exits(0).stdout;
    let bare = text.lines().filter(|row| row.contains("` |  |") || row.contains("` | [")).collect_vec();
    assert!(bare.is_empty(), "these need a doc comment: {bare:#?}");
    format!("# Commands and flags\n\nEach command prints its part of this page with `--help`.\n{text}")
}

fn suites(scratch: &Scratch) -> String {
    let names = modes().map(|(_, mode)| [quoted([mode.name]), mode.about.into(), quoted(mode.aliases)]);
    let level = |words: Option<&str>| match words {
        None => "Left out".into(),
        Some("") => "Its default".into(),
        Some(words) => quoted([words]),
    };
    let rungs = modes().filter_map(|(_, mode)| {
        let [quick, standard, burn_in] = mode.rung?.map(level);
        Some([quoted([mode.name]), quick, standard, burn_in])
    });
    let cases = ["health", "fabric", "ibperf", "rccl", "train"].map(|suite| {
        let list = scratch.sh(&format!("cvs list {suite}")).exits(0).stdout;
        format!("\n## Cases of `{suite}`\n\n```text\n{list}```\n")
    });
    format!(
        "# Suites and cases\n\n`cvs run SUITE [CASE...]` takes these names. The cases of `hostcheck` are the [host checks](checks.md).\n\n{}\n\
         ## Levels of the acceptance\n\nThe rungs run in this order, each as `cvs run RUNG` with these words after it.\n\n{}{}",
        table(["Suite", "What it runs", "Other names"], names),
        table(["Rung", "`quick`", "`standard`", "`burn-in`"], rungs),
        cases.concat()
    )
}

fn checks() -> String {
    let rows =
        CHECKS.iter().map(|own| [&quoted([own.name]), own.about, own.rule, own.advice].map(String::from));
    format!(
        "# Host checks\n\nA check's finding has the code `hostcheck.CHECK`, and its keys are in the config's [`host` section](config.md#host).\n\n{}",
        table(["Check", "What it checks", "How it is decided", "What to try"], rows)
    )
}

fn codes() -> String {
    let section = |entry: explain::Entry| {
        let (first, others) = entry.codes.split_first().unwrap();
        let others = if others.is_empty() { String::new() } else { format!("Also {}.\n\n", quoted(others)) };
        let [meaning, decided, remedy] = [entry.meaning, entry.decided, entry.remedy].map(|text| cell(&text));
        format!(
            "\n## `{first}`\n\n{others}{meaning}\n\n**How it was decided.** {decided}\n\n**What to try.** {remedy}\n"
        )
    };
    format!(
        "# Codes of findings\n\n`cvs explain CODE` prints these. A code keeps its meaning in later releases, and a word in capitals stands for any name.\n\
         The codes of the [host checks](checks.md) and of the [known causes](causes.md) have pages of their own.\n{}",
        String::from_iter(explain::entries().into_iter().map(section))
    )
}

fn causes() -> String {
    let section = |source: &str| {
        let rows = catalogue::rows().filter(|row| row.source == source).map(explain::of_cause);
        let rows = rows.map(|own| [quoted(own.codes), own.meaning, own.decided, own.remedy]);
        format!(
            "\n## {source}\n\n{}",
            table(["Codes", "What it means", "How it is decided", "What to try"], rows)
        )
    };
    format!(
        "# Known causes\n\nOne catalogue serves the kernel log, the tools that we run and users' jobs. It is listed here by source, and\n\
         `cvs explain CODE` prints one cause. In a pattern, `*` stands for any text, and `#` for a number above zero.\n{}",
        String::from_iter(catalogue::rows().map(|row| row.source).unique().map(section))
    )
}

/// A row for each key at any depth. A key that only repeats another says which.
fn keys(path: &str, schema: &Value, rows: &mut Vec<[String; 2]>) {
    for (key, own) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}{key}");
        rows.push([quoted([&path]), described(&path, own)]);
        keys(&format!("{path}."), own, rows);
        keys(&format!("{path}[]."), &own["items"], rows);
    }
}

fn described(path: &str, schema: &Value) -> String {
    let other = schema["$ref"]
        .as_str()
        .map(|other| other.trim_start_matches("#/properties/").replace("/properties/", "."));
    let text = schema["description"]
        .as_str()
        .map(String::from)
        .or(other.map(|other| format!("The same as `{other}`.")));
    text.unwrap_or_else(|| panic!("the config key {path} needs a description"))
}

fn config(schema: &Value) -> String {
    let mut text = "# Config keys\n\nEvery key is optional unless it says otherwise. [Config files](../config.md) has the syntax.\n".to_owned();
    let mut others = Vec::new();
    for (name, section) in schema["properties"].as_object().unwrap() {
        let (about, mut rows) = (described(name, section), Vec::new());
        keys("", section, &mut rows);
        keys("", &section["items"], &mut rows);
        match rows.is_empty() {
            true => others.push([quoted([name]), about]),
            false => {
                text += &format!("\n## `{name}`\n\n{}\n\n{}", cell(&about), table(["Key", "Meaning"], rows))
            }
        }
    }
    format!("{text}\n## Other sections\n\n{}", table(["Section", "Meaning"], others))
}

#[test]
fn the_reference_and_the_schemas_are_what_the_code_gives() {
    let scratch = Scratch::new();
    let [of_config, of_report] =
        ["config", "report"].map(|kind| scratch.sh(&format!("cvs-report schema {kind}")).exits(0).stdout);
    let pages = [
        ("commands", commands(&scratch)),
        ("suites", suites(&scratch)),
        ("config", config(&serde_json::from_str(&of_config).unwrap())),
        ("checks", checks()),
        ("codes", codes()),
        ("causes", causes()),
    ];
    let pages = pages.map(|(name, text)| {
        (format!("reference/{name}.md"), format!("<!-- Generated by: {REWRITE} -->\n{text}"))
    });
    let schemas =
        [("schemas/config.schema.json".into(), of_config), ("schemas/report.schema.json".into(), of_report)];
    for (name, text) in pages.into_iter().chain(schemas) {
        let path = checkout().join("docs").join(&name);
        if std::env::var_os("REWRITE_DOCS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        assert!(
            fs::read_to_string(path).is_ok_and(|saved| saved == text),
            "docs/{name} is stale; run {REWRITE}"
        );
    }
}
