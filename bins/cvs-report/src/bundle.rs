//! `cvs-report bundle`: all that a vendor needs of one node, in one archive.

use std::io::Read;

use anyhow::{Result, ensure};
use cvs_judge::assessment::Assessment;
use cvs_judge::finding::Finding;
use cvs_model::host::Vendor;
use cvs_model::record::Record;
use cvs_model::rundir::{Run, Step};
use cvs_model::text::suggestion;
use cvs_suites::hostcheck::inventory;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::evidence::{self, Log};
use crate::markdown::{entry, section, span};

pub fn name(node: &str) -> String {
    format!(
        "cvs-{}",
        node.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter), "_")
    )
}

/// The node's own, and those that a driver wrote of it.
fn records<'a>(step: &'a Step, node: &'a str) -> impl Iterator<Item = &'a Record> {
    let all = step.files.iter().flat_map(|file| file.records.iter().map(move |record| (file, record)));
    let is_of_it = move |(file, record): &(&cvs_model::rundir::RankFile, &Record)| match record {
        Record::Snapshot(seen) => seen.node == node,
        Record::Training(part) => part.node == node,
        Record::Collective(attempt) => attempt.nodes.iter().any(|own| own == node),
        _ => file.node == node,
    };
    all.filter(is_of_it).map(|(_, record)| record)
}

fn summary(runs: &[Run], assessment: &Assessment, node: &str, steps: &[&Step], logs: &[Log]) -> String {
    let host = inventory::surveys(runs).remove(node);
    let is_nvidia =
        host.is_some_and(|host| host.gpus.iter().flatten().any(|gpu| gpu.vendor == Vendor::Nvidia));
    let with_commands = |finding: &Finding| {
        entry(finding)
            + &String::from_iter(
                evidence::reproduce(finding, logs, is_nvidia)
                    .iter()
                    .map(|command| format!("  - To reproduce: {}\n", span(command))),
            )
    };
    let lists = [
        ("Findings", &assessment.findings),
        ("Warnings", &assessment.warnings),
        ("Could not be checked", &assessment.unknowns()),
    ];
    let mut text = format!(
        "# Evidence for {}\n\n`steps/` has its raw logs, and its records with every counter. All times are UTC.\n",
        span(node)
    );
    text.extend(lists.iter().map(|(title, list)| {
        section(
            title,
            list.iter().filter(|finding| finding.nodes.iter().any(|own| own == node)).map(with_commands),
        )
    }));
    let facts = host.map(inventory::facts).unwrap_or_default();
    let absent = host
        .is_none()
        .then(|| "No host check has surveyed it; run `cvs run hostcheck` into this run.\n".into());
    text += &section(
        "Parts",
        facts
            .iter()
            .map(|(part, property, value)| format!("- {}, {property}: {}\n", span(part), span(value)))
            .chain(absent),
    );
    text + &section(
        "Steps",
        steps.iter().map(|step| {
            format!(
                "- {}, {}: {}\n",
                span(&step.launch.started),
                span(&step.id),
                span(&step.launch.command.join(" "))
            )
        }),
    )
}

pub fn render(runs: &[Run], assessment: &Assessment, node: &str) -> Result<Vec<u8>> {
    let nodes = assessment.nodes();
    ensure!(
        nodes.iter().any(|(own, _)| *own == node),
        "the run has no node {node}{}",
        suggestion(node, nodes.iter().map(|(own, _)| *own))
    );
    let mut steps = Vec::from_iter(
        runs.iter().flat_map(|run| &run.steps).filter(|step| step.launch.nodes.iter().any(|own| own == node)),
    );
    steps.sort_by_key(|step| &step.launch.started);
    let (logs, mut archive) = (
        evidence::of_node(runs, node),
        tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default())),
    );
    let mut add = |path: String, length: usize, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_mode(0o644);
        header.set_size(length as u64);
        header.set_mtime(std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        archive.append_data(&mut header, format!("{}/{path}", name(node)), content.take(length as u64))
    };
    let text = summary(runs, assessment, node, &steps, &logs);
    add("README.md".into(), text.len(), &mut text.as_bytes())?;
    for step in steps {
        let lines = records(step, node)
            .map(|record| Ok(serde_json::to_string(record)? + "\n"))
            .collect::<Result<String>>()?;
        add(format!("steps/{}/records.jsonl", step.id), lines.len(), &mut lines.as_bytes())?;
    }
    for log in logs.iter().filter(|log| log.is_there()) {
        let (mut file, step) =
            (std::fs::File::open(&log.path)?, log.path.iter().nth_back(2).unwrap_or_default());
        add(format!("steps/{}/{}", step.display(), log.name()), file.metadata()?.len() as usize, &mut file)?;
    }
    Ok(archive.into_inner()?.finish()?)
}
