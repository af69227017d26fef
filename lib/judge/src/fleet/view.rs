//! The ledger as one judged run, so that every output of a run serves the fleet too.

use std::collections::BTreeMap;

use cvs_model::ledger::{DAY, Fault, Ledger, Node, Time, Trouble, date};
use cvs_model::part::Kind;
use cvs_model::text::{counted, figure};
use itertools::Itertools;

use super::{parts, troubles};
use crate::measures::Quantity;
use crate::series::{Layout, Part, Series};
use crate::{Assessment, Check, Finding, Status, Subject, finding};

/// A test that is older says little of a node.
pub const LATELY: Time = 7 * DAY;
const SUITE: &str = "ledger";

pub fn finding_of(fault: &Fault) -> Finding {
    let Fault { code, kind, nodes, device, ends, summary, evidence, advice, checks, cure, .. } =
        fault.clone();
    Finding { code, kind, nodes, device, ends, summary, evidence, advice, checks, cure, ..Finding::default() }
}

/// Such as `2026-12-31 14:02`.
pub fn day_and_time(time: Time) -> String {
    format!("{:.16}", date(time)).replace('T', " ")
}

fn finding_over_time(ledger: &Ledger, trouble: &Trouble) -> Finding {
    let mut finding = finding_of(&trouble.fault);
    let is_open = troubles::is_open(trouble);
    let standing = match trouble.passed {
        _ if troubles::is_of_an_offender(trouble) => {
            "a repeat offender, which failed, passed and failed again: "
        }
        Some(_) if is_open => "it has passed since, but no repair is on record: ",
        Some(_) => "it has passed since, with no repair on record: ",
        None if trouble.repaired.is_some() => "repaired, and not yet tested again: ",
        None if !trouble.is_confirmed => "not yet confirmed: ",
        None => "",
    };
    finding.summary.insert_str(0, standing);
    finding.is_intermittent = !is_open;
    if troubles::needs_a_repair(trouble) {
        finding.advice += " It stays out until a repair is on record: give cvs prove a --note.";
    } else if !is_open {
        finding.advice =
            "If it was repaired, say so: cvs record --state DIR --note 'what was done on NODE'.".into();
    }
    let [first, last] = [trouble.first, trouble.fault.time].map(day_and_time);
    finding.evidence.push(format!("first seen at {first} UTC, and last at {last}"));
    let part = trouble.part.as_ref().and_then(|key| ledger.parts.get(key)?.serial_number.as_ref());
    finding.evidence.extend(part.map(|number| format!("serial number {number}")));
    finding.evidence.extend(trouble.run_dir.iter().map(|path| format!("found by the run in {path}")));
    finding
}

/// The same trouble on several nodes is one entry.
fn joined(findings: impl Iterator<Item = Finding>) -> Vec<Finding> {
    let mut alike = BTreeMap::<_, Finding>::new();
    for own in findings {
        let apart = (!own.kind.excludes_nodes()).then(|| own.subject());
        let key = (own.code.clone(), own.kind, own.device.clone(), own.summary.clone(), apart);
        let join =
            |first: &mut Finding| first.nodes = Subject::group(first.nodes.iter().chain(&own.nodes)).nodes;
        alike.entry(key).and_modify(join).or_insert(own);
    }
    let mut findings = Vec::from_iter(alike.into_values());
    finding::sort(&mut findings);
    findings
}

pub fn findings(ledger: &Ledger) -> Vec<Finding> {
    joined(
        ledger.troubles.iter().filter(|own| troubles::is_open(own)).map(|own| finding_over_time(ledger, own)),
    )
}

/// A part that is getting worse, with the figure that shows it, if it is one.
pub struct Worsening<'a> {
    pub finding: Finding,
    pub figure: Option<(Quantity, &'a [(Time, f32)])>,
}

pub fn worsening(ledger: &Ledger) -> Vec<Worsening<'_>> {
    let (quantities, mut all) = (Vec::from_iter(ledger.measures.iter().map(parts::quantity)), Vec::new());
    for part in ledger.parts.values() {
        let Some((node, device)) = &part.place else { continue };
        let warning = |code: &str, check: String, summary, advice: &str| {
            let Subject { kind, nodes, device, .. } = Subject::device(part.kind, node, Some(device));
            let evidence =
                Vec::from_iter(part.serial_number.iter().map(|number| format!("serial number {number}")));
            let (code, advice, checks) = (code.into(), advice.into(), vec![check]);
            Finding { code, kind, nodes, device, summary, evidence, advice, checks, ..Finding::default() }
        };
        for words in &part.rates {
            let advice = "It still works. Look at it when the node is next out of service.";
            let summary = format!("between its last two visits, {words}");
            let finding = warning("ledger.rising_errors", format!("{SUITE}/counters"), summary, advice);
            all.push(Worsening { finding, figure: None });
        }
        let declines = part.figures.iter().filter_map(|(index, points)| {
            let quantity = quantities.get(*index)?;
            parts::decline(quantity, points).map(|(then, now)| (quantity, points, then, now))
        });
        let declines = declines
            .sorted_by(|a, b| a.0.worsening(a.2, a.3).total_cmp(&b.0.worsening(b.2, b.3)))
            .collect_vec();
        if let Some((&(quantity, points, then, now), others)) = declines.split_last() {
            let (days, percent) =
                ((points[points.len() - 1].0 - points[0].0).div_ceil(DAY), 100.0 * (now / then - 1.0));
            let (then, now, days) = (figure(then), figure(now), counted(days as usize, "day"));
            let summary =
                format!("{quantity} went from {then} to {now} {} ({percent:+.0}%) in {days}", quantity.unit);
            let more = format!(", and so did {}", counted(others.len(), "other figure"));
            let summary = if others.is_empty() { summary } else { summary + &more };
            let advice = "See what has changed on the node since, and look at its cooling and its cables.";
            let finding =
                warning("ledger.decline", format!("{}/{}", quantity.suite, quantity.test), summary, advice);
            all.push(Worsening { finding, figure: Some((quantity.clone(), points)) });
        }
    }
    all.sort_by(|a, b| cvs_model::hostlist::natural_order(&a.finding.nodes[0], &b.finding.nodes[0]));
    all
}

/// Why the ledger cannot vouch for the node.
pub fn doubt(node: &Node, now: Time) -> Option<String> {
    match node.tested {
        Some(tested) if now <= tested + LATELY => node.unknown.clone(),
        Some(_) => Some(format!("it has had no whole test for over {} days", LATELY / DAY)),
        None => Some(node.unknown.clone().unwrap_or("it has had no whole test".into())),
    }
}

/// The latest figure of each part.
fn figures(ledger: &Ledger) -> Vec<Series> {
    let empty = |quantity: Quantity| Series {
        size_bytes: Some(quantity.size_bytes),
        variant: quantity.variant,
        ..Series::new(quantity.suite.leak(), &quantity.test, &quantity.metric, quantity.unit, Layout::Figures)
    };
    let mut all = Vec::from_iter(ledger.measures.iter().map(parts::quantity).map(empty));
    for part in ledger.parts.values() {
        let Some((node, device)) = &part.place else { continue };
        let device = Some(device).filter(|device| !device.is_empty());
        for (index, points) in &part.figures {
            let (Some(series), Some(last)) = (all.get_mut(*index), points.last()) else { continue };
            series.push(
                Part::new(std::slice::from_ref(node), device, part.kind),
                Some(last.1.into()),
                Status::Pass,
            );
        }
    }
    all
}

pub fn assess(ledger: &Ledger, now: Time) -> Assessment {
    let findings = findings(ledger);
    let past = ledger.troubles.iter().filter(|own| troubles::is_a_past_spell(own) && !troubles::is_open(own));
    let mut warnings = joined(past.map(|own| finding_over_time(ledger, own)));
    warnings.extend(worsening(ledger).into_iter().map(|own| own.finding));
    let mut checks = Vec::from_iter(ledger.nodes.iter().map(|(name, node)| {
        match doubt(node, now) {
            Some(doubt) => Check::new(SUITE, "tested", name, Status::Unknown, doubt)
                .with_advice("cvs patrol tests it when it is idle, and cvs prove if it is drained."),
            None => Check::new(SUITE, "tested", name, Status::Pass, "it was tested lately"),
        }
    }));
    let graded = findings.iter().map(|own| (own, Status::of_nodes(own.kind)));
    for (finding, status) in graded.chain(warnings.iter().map(|own| (own, Status::Warn))) {
        // Of a kind that the list of unknowns leaves to the findings.
        let part = if status == Status::Unknown { Kind::Job } else { finding.kind };
        let check = |node: &String| Check::new(SUITE, &finding.code, node, status, &finding.summary);
        checks.extend(finding.nodes.iter().map(|node| Check {
            device: finding.device.clone(),
            part,
            ..check(node)
        }));
    }
    let scope = format!("The ledger as of {} UTC.", day_and_time(now));
    Assessment { checks, findings, warnings, series: figures(ledger), scope, ..Assessment::default() }
}
