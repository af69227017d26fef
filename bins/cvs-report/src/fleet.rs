//! The fleet's page: what to fix today, what is getting worse, what has not been tested lately, and each node's time line.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use cvs_judge::fleet::view::{self, Worsening, day_and_time};
use cvs_judge::fleet::{parts, record, service};
use cvs_judge::{Assessment, Finding, Status, summary};
use cvs_model::hostlist;
use cvs_model::ledger::{DAY, Entry, Event, Ledger, Node, Store, Time};
use cvs_model::text::counted;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::chart::{self, Axis, Line, Quantity};
use crate::entries::Entries;
use crate::flags::Input;
use crate::html;
use crate::table::Table;

const MOST_CHARTS: usize = 30;

/// `None` where the input is of runs.
pub fn read(input: &Input) -> Result<Option<Ledger>> {
    let Some(path) = input.run_dirs.iter().find(|path| Store::is_at(path)) else { return Ok(None) };
    let has_limits = [&input.config, &input.baseline, &input.sign_off].iter().any(|file| file.is_some());
    ensure!(
        input.run_dirs.len() == 1 && !has_limits,
        "{} is a ledger, which is not judged again; give it alone, and add runs to it with cvs record",
        path.display()
    );
    Ok(Some(record::all(Store::open(path)?.read()?)))
}

/// The entries as a run's page has them, each with what `more` gives for it under `key`.
fn list(
    assessment: &Assessment,
    status: Status,
    findings: &[Finding],
    key: &str,
    more: impl Fn(usize) -> Value,
) -> Value {
    let mut list = Entries::new(&[], assessment, &Table::default()).list(status, findings);
    for (index, entry) in list["shown"].as_array_mut().into_iter().flatten().enumerate() {
        entry[key] = more(index);
    }
    list
}

/// A drain for its nodes that are in service, and a proof for the others.
fn commands(finding: &Finding, ledger: &Ledger, assessment: &Assessment, state: &str) -> Value {
    let is_out = |node: &String| ledger.nodes.get(node).is_some_and(|node| node.reason.is_some());
    let (out, nodes): (Vec<_>, Vec<_>) = finding.nodes.iter().cloned().partition(is_out);
    let drain = assessment.drain(&Finding { nodes, ..finding.clone() }).map(|text| ("To drain it", text));
    let words = ["cvs", "prove", &hostlist::fold(&out), "--state", state];
    let prove = shlex::try_join(words).ok().filter(|_| finding.kind.excludes_nodes() && !out.is_empty());
    let prove =
        prove.map(|text| ("It is drained. Once it is mended, run this with a --note of what was done", text));
    json!(Vec::from_iter(drain.into_iter().chain(prove)))
}

fn drawing(Worsening { finding, figure }: &Worsening) -> Option<Value> {
    let (quantity, points) = figure.as_ref()?;
    let since = |&(time, value): &(Time, f32)| ((time - points[0].0 + DAY / 2) / DAY, f64::from(value));
    let line =
        Line { label: finding.place(), hue: 0, is_judged: true, points: points.iter().map(since).collect() };
    let drawn = Quantity { name: &quantity.metric, unit: quantity.unit.symbol(), is_logarithmic: false };
    let mut chart = chart::of(&drawn, Axis::Steps, &[line], Vec::new())?;
    chart["axis"] = format!("Days since {:.10}", day_and_time(points[0].0)).into();
    Some(json!({"name": finding.place(), "charts": [chart]}))
}

fn event(Entry { time, source, event, words, count, since }: &Entry) -> Value {
    let (status, what) = match event {
        Event::Pass => (Some(Status::Pass), source.name()),
        Event::Unknown => (Some(Status::Unknown), source.name()),
        Event::Fail => (Some(Status::Fail), source.name()),
        Event::Repair => (None, "repair"),
        Event::Drain => (None, "out of service"),
        Event::Return => (None, "back in service"),
    };
    let again =
        if *count > 1 { format!(", {count} times since {}", day_and_time(*since)) } else { String::new() };
    let words = [what, words].into_iter().filter(|words| !words.is_empty()).join(": ");
    json!({"status": status, "time": day_and_time(*time), "words": words + &again})
}

fn node(ledger: &Ledger, name: &str, node: &Node, status: Status, now: Time) -> Value {
    let numbered = node.parts.iter().filter_map(|(device, key)| {
        let part = ledger.parts.get(key)?;
        Some(format!("{}: {}", parts::name(part.kind, device), part.serial_number.as_ref()?))
    });
    json!({
        "name": name,
        "status": status,
        "tested": node.tested.map_or("never".into(), day_and_time),
        "doubt": view::doubt(node, now),
        "reason": node.reason,
        "serial_numbers": numbered.format("; ").to_string(),
        "events": Vec::from_iter(node.time_line.iter().rev().map(event)),
    })
}

pub fn render(ledger: &Ledger, assessment: &Assessment, state: &Path, now: Time) -> Result<Vec<u8>> {
    let (statuses, state) = (assessment.nodes(), &std::path::absolute(state)?.display().to_string());
    let known = statuses
        .iter()
        .filter_map(|&(name, status)| Some((name, ledger.nodes.get(name)?, status)))
        .collect_vec();
    let nodes = BTreeMap::from_iter(
        known.iter().map(|&(name, own, status)| (name, node(ledger, name, own, status, now))),
    );
    let untested =
        known.iter().filter(|own| view::doubt(own.1, now).is_some()).sorted_by_key(|own| own.1.tested);
    let untested = untested.map(|own| own.0).collect_vec();
    let out = known.iter().filter(|own| own.1.reason.is_some()).count();
    let unsteady =
        assessment.warnings.iter().filter(|warning| warning.is_intermittent).cloned().collect_vec();
    let worsening = view::worsening(ledger);
    let worse = worsening.iter().map(|own| own.finding.clone()).collect_vec();
    let next_step = |index| commands(&assessment.findings[index], ledger, assessment, state);
    let drawn = |index: usize| json!(worsening.get(index).filter(|_| index < MOST_CHARTS).and_then(drawing));
    let context = json!({
        "verdict": assessment.verdict(),
        "word": assessment.verdict().word(),
        "headline": summary::headline(assessment),
        "out": counted(out, "node"),
        "is_halted": service::of_the_cluster(ledger).is_some(),
        "findings": list(assessment, Status::Fail, &assessment.findings, "commands", next_step),
        "exclude": assessment.exclude(),
        "worsening": list(assessment, Status::Warn, &worse, "drawing", drawn),
        "unsteady": list(assessment, Status::Warn, &unsteady, "drawing", |_| Value::Null),
        "untested": untested,
        "days": view::LATELY / DAY,
        "order": Vec::from_iter(known.iter().map(|own| own.0)),
        "nodes": nodes,
    });
    html::fill("fleet.html", &context)
}
