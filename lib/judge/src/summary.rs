//! An assessment as plain text: the verdict, then what to fix.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cvs_model::text::{counted, figure, printable, shortened};
use cvs_model::{hostlist, size};

use crate::assessment::{Assessment, Verdict};
use crate::check::Status;
use crate::finding::Finding;
use crate::sweep::{Ranking, Sweep};
use crate::transfers::unit_of;

/// Entries of one list; the page and `--json` have them all.
const MOST_ENTRIES: usize = 25;

/// What follows the verdict's word, such as `4 nodes: 1 fail, 3 pass`.
pub fn headline(assessment: &Assessment) -> String {
    let nodes = assessment.nodes();
    let tally = Status::ALL.iter().rev().filter_map(|&status| {
        let count = nodes.iter().filter(|node| node.1 == status).count();
        (count > 0).then(|| format!("{count} {}", status.name()))
    });
    let tally = format!("{}: {}", counted(nodes.len(), "node"), tally.collect::<Vec<_>>().join(", "));
    match assessment.verdict() {
        Verdict::Fail => format!("{} to fix; {tally}", counted(assessment.findings.len(), "thing")),
        _ if nodes.iter().all(|node| node.1 == Status::Skip) => "nothing was checked".into(),
        _ => tally,
    }
}

/// The verdict, and all that stands in the way of a clean pass.
pub fn render_troubles(assessment: &Assessment) -> String {
    let mut lines = vec![format!("{}: {}", assessment.verdict().word(), headline(assessment))];
    list(&mut lines, "To fix", &assessment.findings);
    list(&mut lines, "Could not be checked", &assessment.unknowns());
    list(&mut lines, "Warnings", &assessment.warnings);
    list(&mut lines, "Waived", &assessment.by_reason(Status::Waived));
    as_text(&lines)
}

/// The troubles, then the speeds, what was skipped, the notes and the nodes to avoid.
pub fn render(assessment: &Assessment) -> String {
    let mut lines = Vec::new();
    measured(&mut lines, assessment);
    speeds(&mut lines, &assessment.sweeps);
    assessment.rankings.iter().for_each(|ranking| rank(&mut lines, ranking));
    let mut skipped = assessment.by_reason(Status::Skip);
    skipped.iter_mut().for_each(|entry| entry.advice.clear());
    list(&mut lines, "Skipped", &skipped);
    if !assessment.notes.is_empty() {
        lines.extend([String::new(), "Notes:".into()]);
        lines.extend(assessment.notes.iter().map(|note| format!("  {note}")));
    }
    let exclude = assessment.exclude();
    if !exclude.is_empty() {
        lines.extend([String::new(), format!("To keep jobs off the faulty nodes: --exclude={exclude}")]);
        lines.push("To drain them, once you have checked the findings:".into());
        lines.extend(
            assessment
                .findings
                .iter()
                .filter_map(Finding::drain)
                .take(MOST_ENTRIES)
                .map(|drain| format!("  {drain}")),
        );
    }
    render_troubles(assessment) + &as_text(&lines)
}

/// The range of the latest values of each test.
fn measured(lines: &mut Vec<String>, assessment: &Assessment) {
    let mut entries: Vec<(String, String)> = Vec::new();
    let mut add = |words: [&str; 3], mut values: Vec<f64>, unit: &str| {
        let name = Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(", ");
        values.sort_by(f64::total_cmp);
        let range = match values[..] {
            [] => return,
            [only] => format!("{} {unit}", figure(only)),
            [least, .., most] if least == most => format!("{} {unit}", figure(least)),
            [least, .., most] => format!(
                "{} to {} {unit}, median {}",
                figure(least),
                figure(most),
                figure(values[values.len() / 2])
            ),
        };
        entries.retain(|(earlier, _)| *earlier != name);
        entries.push((name, range));
    };
    for matrix in &assessment.matrices {
        let values = matrix.cells.iter().filter_map(|cell| cell.value).collect();
        add([matrix.test, matrix.variant, matrix.rail.as_deref().unwrap_or_default()], values, matrix.unit);
    }
    for figures in &assessment.figures {
        // Parts of a node count only where there is no value of the whole.
        let is_whole = figures.rows.iter().any(|row| row.device.is_none());
        let rows = figures.rows.iter().filter(|row| row.class.is_some() && row.device.is_none() == is_whole);
        let variant = if figures.unit == "%" { figures.metric } else { &figures.variant };
        add(
            [figures.test, variant, figures.rail.as_deref().unwrap_or_default()],
            rows.map(|row| row.value).collect(),
            figures.unit,
        );
    }
    for transfers in &assessment.transfers {
        let is_larger = |other: &&crate::transfers::Transfers| other.size_bytes > transfers.size_bytes;
        let mut larger = assessment.transfers.iter().filter(is_larger);
        if !larger.any(|other| (&other.test, &other.variant) == (&transfers.test, &transfers.variant)) {
            let (metric, size) = (transfers.metric(), size::format(transfers.size_bytes));
            add([&transfers.test, &size, &transfers.variant], transfers.sorted(metric), unit_of(metric));
        }
    }
    for vitals in assessment.vitals.iter().filter(|vitals| vitals.limit.is_some()).take(MOST_ENTRIES) {
        add(
            [&vitals.test, &vitals.metric, &vitals.variant],
            vitals.rows.iter().map(|row| row.value).collect(),
            &vitals.unit,
        );
    }
    let mut trained: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for course in &assessment.courses {
        for figure in
            course.figures.iter().filter(|figure| figure.metric.ends_with("_per_gpu") || figure.unit == "%")
        {
            trained
                .entry((&course.test, &course.variant, figure.metric, figure.unit))
                .or_default()
                .push(figure.value);
        }
    }
    trained
        .into_iter()
        .for_each(|((test, variant, metric, unit), values)| add([test, variant, metric], values, unit));
    let width = entries.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    lines.extend([String::new(), "Measured:".into()].into_iter().filter(|_| !entries.is_empty()));
    lines.extend(entries.iter().map(|(name, range)| format!("  {name:<width$}  {range}")));
}

/// Each sweep's bus bandwidth at its largest size, and at each size that has a limit.
fn speeds(lines: &mut Vec<String>, sweeps: &[Sweep]) {
    let mut sweeps = Vec::from_iter(sweeps.iter().filter(|sweep| sweep.settings.is_empty()));
    // The list is cut short, and single nodes and pairs would crowd out the whole cluster.
    sweeps.sort_by_key(|sweep| Reverse(sweep.nodes.len()));
    let mut entries = Vec::new();
    for sweep in sweeps {
        for curve in sweep.curves.iter().filter(|curve| curve.is_judged) {
            let limit_at = |size| {
                let gates = sweep
                    .gates
                    .iter()
                    .filter(|gate| gate.name == "bus_bw" && gate.data_type == curve.data_type);
                gates.filter(|gate| gate.size_bytes == Some(size)).find_map(|gate| gate.limit)
            };
            let shown = curve
                .means
                .iter()
                .filter(|mean| Some(*mean) == curve.means.last() || limit_at(mean.size_bytes).is_some());
            let figures = shown.map(|mean| {
                let limit = limit_at(mean.size_bytes).map(|limit| format!(" (limit {limit:.2})"));
                format!(
                    "{:.2} GB/s at {}{}",
                    mean.bus_bw,
                    size::format(mean.size_bytes),
                    limit.unwrap_or_default()
                )
            });
            let (nodes, figures) = (hostlist::fold(&sweep.nodes), Vec::from_iter(figures).join(", "));
            entries.push(format!("  {} {} on {nodes}: {figures}", sweep.test, curve.data_type));
        }
    }
    if !entries.is_empty() {
        lines.extend([String::new(), "Bus bandwidth:".into()]);
        let more = entries.len().saturating_sub(MOST_ENTRIES);
        lines.extend(entries.into_iter().take(MOST_ENTRIES));
        lines.extend((more > 0).then(|| format!("  and {more} more, which the report lists")));
    }
}

fn rank(lines: &mut Vec<String>, ranking: &Ranking) {
    lines.extend([String::new(), format!("Settings for {}, by {}:", ranking.test, ranking.measure)]);
    for place in ranking.places.iter().take(MOST_ENTRIES) {
        let value = place.bus_bw.map_or(place.status.name().into(), |value| format!("{value:.2}"));
        lines.push(format!("  {value:>8}  {}", place.settings));
    }
    lines.extend(ranking.remark.iter().map(|remark| format!("  {remark}")));
    lines.extend((!ranking.exports.is_empty()).then(|| "The best:".into()));
    lines.extend(ranking.exports.iter().cloned());
}

fn as_text(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn list(lines: &mut Vec<String>, title: &str, entries: &[Finding]) {
    if entries.is_empty() {
        return;
    }
    lines.extend([String::new(), format!("{title}:")]);
    for entry in entries.iter().take(MOST_ENTRIES) {
        lines.push(format!("  {} {}: {}", entry.place(), check_names(entry), shortened(&entry.summary, 600)));
        if !entry.advice.is_empty() {
            lines.push(format!("      {}", entry.advice));
        }
    }
    if entries.len() > MOST_ENTRIES {
        lines.push(format!("  and {} more, which the report lists", entries.len() - MOST_ENTRIES));
    }
}

/// The checks behind an entry, in brackets: by name, or counted where they are many.
pub fn check_names(entry: &Finding) -> String {
    let names =
        entry.checks.iter().map(|check| check.split_once('/').map_or(check.as_str(), |(_, test)| test));
    match entry.checks.len() {
        0 => "[files]".into(),
        1..=4 => format!("[{}]", names.collect::<Vec<_>>().join(", ")),
        many => format!("[{many} checks]"),
    }
}
