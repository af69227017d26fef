//! The page: one file that needs no network. The template escapes all text, and the script sets only text.

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::series::{Layout, Series};
use cvs_judge::{Assessment, Status, summary};
use cvs_model::hostlist;
use cvs_model::rundir::Run;
use cvs_model::text::{figure, in_full, printable};
use itertools::Itertools;
use minijinja::value::Serde;
use minijinja::{Environment, HtmlEscape, UndefinedBehavior};
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::entries::Entries;
use crate::heatmap::{self, packed};
use crate::table::{Partition, Table};
use crate::{bars, cables, collectives, devices, evidence, nodes, suites, training};

/// Of all heatmaps together, as they are in the page.
const MOST_HEATMAP_BYTES: usize = 6_000_000;
/// In the order of the statuses. They go with the colours, for readers who cannot tell those apart.
const MARKS: [&str; 6] = ["–", "✓", "w", "!", "?", "✕"];

const TEMPLATES: &[(&str, &str)] = &[
    ("report.html", include_str!("../page/report.html")),
    ("bars.html", include_str!("../page/bars.html")),
    ("cables.html", include_str!("../page/cables.html")),
    ("chart.html", include_str!("../page/chart.html")),
    ("collectives.html", include_str!("../page/collectives.html")),
    ("devices.html", include_str!("../page/devices.html")),
    ("entries.html", include_str!("../page/entries.html")),
    ("fleet.html", include_str!("../page/fleet.html")),
    ("golden.html", include_str!("../page/golden.html")),
    ("heatmaps.html", include_str!("../page/heatmaps.html")),
    ("layout.html", include_str!("../page/layout.html")),
    ("parts.html", include_str!("../page/parts.html")),
    ("suite.html", include_str!("../page/suite.html")),
    ("training.html", include_str!("../page/training.html")),
];
const SCRIPTS: &[&str] = &[
    include_str!("../page/common.js"),
    include_str!("../page/filter.js"),
    include_str!("../page/tables.js"),
    include_str!("../page/heatmap.js"),
    include_str!("../page/nodes.js"),
    include_str!("../page/grid.js"),
    include_str!("../page/views.js"),
    include_str!("../page/report.js"),
];

/// Our sentences put commands between backticks.
fn prose(text: &str) -> minijinja::Value {
    let (text, mut html) = (printable(text), String::new());
    let mut rest = text.as_str();
    while let Some((before, code, after)) = rest.splitn(3, '`').collect_tuple() {
        html += &format!("{}<code>{}</code>", HtmlEscape(before), HtmlEscape(code));
        rest = after;
    }
    minijinja::Value::from_safe_string(format!("{html}{}", HtmlEscape(rest)))
}

pub fn fill(template: &str, context: &Value) -> Result<Vec<u8>> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.add_filter("figure", |value: Option<f64>| value.map_or("none".into(), figure));
    environment.add_filter("in_full", |value: Option<f64>| value.map_or("none".into(), in_full));
    environment.add_filter("printable", printable);
    environment.add_filter("prose", prose);
    environment
        .add_global("marks", BTreeMap::from_iter(Status::ALL.map(Status::name).into_iter().zip(MARKS)));
    environment.add_global("style", include_str!("../page/report.css"));
    environment.add_global("script", SCRIPTS.concat());
    TEMPLATES.iter().try_for_each(|&(name, text)| environment.add_template(name, text))?;
    Ok(environment.get_template(template)?.render(minijinja::Value::from(Serde(context)))?.into_bytes())
}

pub fn render(runs: &[Run], assessment: &Assessment, table: &Table) -> Result<Vec<u8>> {
    let (unknowns, waived) = (assessment.unknowns(), assessment.by_reason(Status::Waived));
    let lists = [
        (Status::Fail, &assessment.findings[..]),
        (Status::Unknown, &unknowns),
        (Status::Warn, &assessment.warnings),
        (Status::Waived, &waived),
    ];
    let ((heatmaps, suites), nodes) = rayon::join(
        || (heatmaps(table), suites::context(assessment, table, &lists)),
        || serde_json::to_vec(&nodes::of(runs, assessment, table)).map(|bytes| packed(&bytes)),
    );
    let mut entries = Entries::new(runs, assessment, table);
    let [findings, unknowns, warnings, waived] = lists.map(|(status, list)| entries.list(status, list));
    let context = json!({
        "verdict": assessment.verdict(),
        "word": assessment.verdict().word(),
        "headline": summary::headline(assessment),
        "sign_off": assessment.sign_off,
        "terms": assessment.terms,
        "findings": findings,
        "unknowns": unknowns,
        "warnings": warnings,
        "waived": waived,
        "skipped": entries.list(Status::Skip, &assessment.by_reason(Status::Skip)),
        "notes": assessment.notes,
        "exclude": assessment.exclude(),
        "suites": suites,
        "heatmaps": heatmaps?,
        "cables": cables::context(assessment),
        "charts": bars::context(table, assessment),
        "nics": devices::of_nics(table, assessment),
        "gpus": devices::of_gpus(table, assessment),
        "sweeps": collectives::context(assessment),
        "training": training::context(assessment),
        "steps": steps(runs),
        "version": env!("CARGO_PKG_VERSION"),
        "nodes": nodes?,
    });
    fill("report.html", &context)
}

/// For each test, its rails.
fn heatmaps(table: &Table) -> Result<Vec<Value>> {
    let all = table.of(Layout::Pairs).collect_vec();
    let rail = |pairs: &Partition| {
        let (data, worst) = heatmap::of(pairs, MOST_HEATMAP_BYTES / all.len())?;
        let classes = pairs.statistics()?;
        Ok(
            json!({"name": pairs.about.rail, "worst": worst, "rank": worst as u8, "classes": classes, "data": data}),
        )
    };
    let test = |rails: &[&Partition]| {
        let drawn = rails.par_iter().copied().map(rail).collect::<Result<Vec<_>>>()?;
        Ok(json!({"about": rails[0].about, "rails": drawn}))
    };
    let is_one_test =
        |a: &Series, b: &Series| (&a.test, &a.metric, &a.method) == (&b.test, &b.metric, &b.method);
    all.par_chunk_by(|a, b| is_one_test(&a.about, &b.about)).map(test).collect()
}

fn steps(runs: &[Run]) -> Vec<Value> {
    let row = |(run, step): (&Run, &cvs_model::rundir::Step)| {
        let launch = &step.launch;
        json!({
            "started": printable(&format!("{:.19}", launch.started).replace('T', " ")),
            "suite": printable(&launch.suite),
            "nodes": printable(&hostlist::fold(&launch.nodes)),
            "command": printable(&shlex::try_join(launch.command.iter().map(String::as_str)).unwrap_or_default()),
            "library": step.plan.as_ref().and_then(|plan| plan.mpi_library.as_deref()).map(printable),
            "trouble": launch.trouble.as_deref().map(printable),
            "run": printable(&run.id),
        })
    };
    evidence::steps(runs).map(row).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backticks_become_code_and_all_else_stays_text() {
        assert_eq!(prose("<b> `a<b` and `c").to_string(), "&lt;b&gt; <code>a&lt;b</code> and `c");
    }
}
