//! The page: one file that needs no network. The template escapes all text, and the script sets only text.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use cvs_judge::assessment::Assessment;
use cvs_judge::check::{self, Check, Status};
use cvs_judge::finding::Finding;
use cvs_judge::summary;
use cvs_model::hostlist;
use cvs_model::rundir::Run;
use cvs_model::text::{figure, printable};
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value};
use serde_json::json;

use crate::bars::{self, Bars};
use crate::heatmap::Heatmap;
use crate::table::Table;

pub fn render(runs: &[Run], assessment: &Assessment, table: &Table) -> Result<Vec<u8>> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("figure", |value: Option<f64>| value.map_or("none".into(), figure));
    environment.add_filter("printable", printable);
    environment.add_template("report.html", include_str!("../page/report.html"))?;
    environment.add_template("bars.html", include_str!("../page/bars.html"))?;
    environment.add_template("chart.html", include_str!("../page/chart.html"))?;
    environment.add_template("transfers.html", include_str!("../page/transfers.html"))?;
    environment.add_template("vitals.html", include_str!("../page/vitals.html"))?;
    environment.add_template("courses.html", include_str!("../page/courses.html"))?;
    environment.add_template("sweeps.html", include_str!("../page/sweeps.html"))?;

    let (grid, details) = grid(runs, assessment);
    let heatmaps = table.series.iter().map(Heatmap::of).collect::<Result<Vec<_>>>()?;
    let series = table.series.iter().map(|series| {
        let matrix = series.latest;
        Ok(json!({"test": matrix.test, "metric": matrix.metric, "unit": matrix.unit, "rail": matrix.rail, "method": matrix.method, "classes": series.statistics()?}))
    });
    let context = json!({
        "verdict": assessment.verdict(),
        "word": assessment.verdict().word(),
        "headline": summary::headline(assessment),
        "findings": entries(&assessment.findings),
        "unknowns": entries(&assessment.unknowns()),
        "warnings": entries(&assessment.warnings),
        "waived": entries(&assessment.by_reason(Status::Waived)),
        "skipped": entries(&assessment.by_reason(Status::Skip)),
        "notes": Vec::from_iter(assessment.notes.iter().map(|note| printable(note))),
        "exclude": printable(&assessment.exclude()),
        "grid": grid,
        "series": series.collect::<Result<Vec<_>>>()?,
        "charts": Vec::from_iter(bars::latest(assessment).iter().map(Bars::context)),
        "sweeps": crate::sweeps::context(assessment),
        "transfers": crate::transfers::context(assessment),
        "vitals": crate::vitals::context(assessment),
        "courses": crate::courses::context(assessment),
        "steps": steps(runs),
        "version": env!("CARGO_PKG_VERSION"),
        "style": include_str!("../page/report.css"),
        "script": include_str!("../page/report.js"),
        "data": script_safe(&json!({"statuses": Status::ALL, "details": details, "heatmaps": heatmaps})),
    });
    Ok(environment.get_template("report.html")?.render(Value::from(Serde(&context)))?.into_bytes())
}

/// JSON that cannot end the script element that holds it.
fn script_safe(data: &serde_json::Value) -> String {
    data.to_string().replace('<', "\\u003c")
}

fn entries(findings: &[Finding]) -> Vec<serde_json::Value> {
    let entry = |finding: &Finding| {
        json!({
            "kind": finding.kind,
            "code": printable(&finding.code),
            "evidence": finding.evidence,
            "drain": finding.drain(),
            "place": printable(&finding.place()),
            "checks": printable(&finding.checks.iter().map(|name| name.rsplit('/').next().unwrap_or(name)).collect::<Vec<_>>().join(", ")),
            "summary": printable(&finding.summary),
            "advice": printable(&finding.advice),
        })
    };
    findings.iter().map(entry).collect()
}

/// The node by check grid, worst nodes first, and what the script shows for each of its cells.
fn grid(runs: &[Run], assessment: &Assessment) -> (serde_json::Value, serde_json::Value) {
    let mut columns: Vec<(&str, &str)> = Vec::new();
    let mut cells: BTreeMap<(&str, usize), Vec<&Check>> = BTreeMap::new();
    for check in &assessment.checks {
        let name = (check.suite.as_str(), check.test.as_str());
        let column = columns.iter().position(|column| *column == name).unwrap_or(columns.len());
        if column == columns.len() {
            columns.push(name);
        }
        cells.entry((&check.node, column)).or_default().push(check);
    }
    let mut nodes = assessment.nodes();
    nodes.sort_by_key(|(_, status)| std::cmp::Reverse(*status.max(&Status::Pass)));

    // A thousand nodes say the same few things, so each text is stored once.
    let mut texts: HashMap<String, usize> = HashMap::new();
    let mut intern = |text: &str| {
        let next = texts.len();
        *texts.entry(printable(text)).or_insert(next)
    };
    let inventory = BTreeMap::from_iter(cvs_suites::hostcheck::inventory(runs));
    let (mut rows, mut details) = (Vec::new(), Vec::new());
    for (node, status) in nodes {
        let of_node = Vec::from_iter((0..columns.len()).map(|column| cells.get(&(node, column))));
        let statuses = Vec::from_iter(
            of_node.iter().map(|checks| checks.map(|checks| check::worst(checks.iter().copied()))),
        );
        rows.push(json!({"node": printable(node), "status": status, "cells": statuses}));
        let mut lines = Vec::new();
        for (column, checks) in of_node.into_iter().enumerate() {
            for check in checks.into_iter().flatten() {
                let found = check
                    .found
                    .as_deref()
                    .filter(|found| !check.detail.contains(found) && check.status != Status::Pass);
                let [device, detail, found] = [check.device.as_deref(), Some(&check.detail), found]
                    .map(|text| intern(text.unwrap_or_default()));
                lines.push([column, check.status as usize, device, detail, found]);
            }
        }
        let parts = Vec::from_iter(inventory.get(node).into_iter().flatten().map(|line| intern(line)));
        details.push(json!({"node": printable(node), "checks": lines, "parts": parts}));
    }
    let mut texts = Vec::from_iter(texts);
    texts.sort_by_key(|(_, index)| *index);
    let texts = Vec::from_iter(texts.into_iter().map(|(text, _)| text));
    let columns = Vec::from_iter(columns.iter().map(|(_, test)| printable(test)));
    (json!({"columns": columns, "rows": rows}), json!({"columns": columns, "texts": texts, "nodes": details}))
}

fn steps(runs: &[Run]) -> Vec<serde_json::Value> {
    let mut steps = Vec::from_iter(runs.iter().flat_map(|run| run.steps.iter().map(move |step| (run, step))));
    steps.sort_by_key(|(_, step)| &step.launch.started);
    let row = |(run, step): (&Run, &cvs_model::rundir::Step)| {
        let launch = &step.launch;
        json!({
            "started": printable(&launch.started.chars().take(19).collect::<String>().replace('T', " ")),
            "suite": printable(&launch.suite),
            "nodes": printable(&hostlist::fold(&launch.nodes)),
            "command": printable(&launch.command.join(" ")),
            "library": step.plan.as_ref().and_then(|plan| plan.mpi_library.as_deref()).map(printable),
            "trouble": launch.trouble.as_deref().map(printable),
            "run": printable(&run.id),
        })
    };
    steps.into_iter().map(row).collect()
}
