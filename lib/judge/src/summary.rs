//! An assessment as plain text: the verdict, then what to fix.

use std::borrow::Cow;
use std::cmp::Reverse;

use cvs_model::text::{counted, figure, hundredths, printable, shortened};
use cvs_model::{hostlist, size};
use itertools::Itertools;

use crate::assessment::{Assessment, Verdict};
use crate::check::Status;
use crate::finding::Finding;
use crate::series::{Layout, Row, Series};
use crate::sweep::Ranking;
use crate::unit::Unit;

/// Entries of one list; the page and `--json` have them all.
const MOST_ENTRIES: usize = 25;

/// What follows the verdict's word, such as `4 nodes: 1 fail, 3 pass`, and what that covers.
pub fn headline(assessment: &Assessment) -> String {
    let nodes = assessment.nodes();
    let tally = Status::ALL.iter().rev().filter_map(|&status| {
        let count = nodes.iter().filter(|node| node.1 == status).count();
        (count > 0).then(|| format!("{count} {}", status.name()))
    });
    let tally = format!("{}: {}", counted(nodes.len(), "node"), tally.collect::<Vec<_>>().join(", "));
    let scope = &assessment.scope;
    match assessment.verdict() {
        Verdict::Fail => format!("{} to fix; {tally}. {scope}", counted(assessment.findings.len(), "thing")),
        _ if nodes.iter().all(|node| node.1 == Status::Skip) => "nothing was checked".into(),
        _ => format!("{tally}. {scope}"),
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

pub fn render_list(title: &str, entries: &[Finding]) -> String {
    let mut lines = Vec::new();
    list(&mut lines, title, entries);
    as_text(&lines)
}

/// The troubles, then the speeds, what was skipped, the notes and the nodes to avoid.
pub fn render(assessment: &Assessment) -> String {
    let mut lines = Vec::new();
    let mut series =
        Vec::from_iter(assessment.all_series().filter(|series| series.layout != Layout::Listing));
    series.sort_by_cached_key(|series| {
        let name = [&series.test, &series.variant, &series.metric];
        (series.layout, (series.layout == Layout::Runs).then(|| name.map(String::clone)))
    });
    measured(&mut lines, &series);
    speeds(&mut lines, &series);
    assessment.rankings.iter().for_each(|ranking| rank(&mut lines, ranking));
    let mut skipped = assessment.by_reason(Status::Skip);
    skipped.iter_mut().for_each(|entry| entry.advice.clear());
    list(&mut lines, "Skipped", &skipped);
    let sign_off =
        assessment.sign_off.as_ref().map(|file| format!("The run was held to the sign-off {file}."));
    section(&mut lines, "Notes", sign_off.iter().chain(&assessment.notes).map(|note| format!("  {note}")));
    let codes = assessment.findings.iter().map(|finding| &finding.code).unique().take(MOST_ENTRIES).join(" ");
    if !codes.is_empty() {
        lines.extend([String::new(), format!("To learn how that was decided: cvs explain {codes}")]);
    }
    let exclude = assessment.exclude();
    if !exclude.is_empty() {
        lines.extend([String::new(), format!("To keep jobs off the faulty nodes: --exclude={exclude}")]);
        lines.push("To drain them, once you have checked the findings:".into());
        let drains = assessment.findings.iter().filter_map(Finding::drain).take(MOST_ENTRIES);
        lines.extend(drains.map(|drain| format!("  {drain}")));
    }
    render_troubles(assessment) + &as_text(&lines)
}

/// What a series is called in the list of ranges, if it belongs there. `all` is in the order of the layouts.
fn name_of(series: &Series, all: &[Cow<Series>]) -> Option<String> {
    let Series { test, metric, variant, .. } = series;
    let (rail, size) =
        (series.rail.clone().unwrap_or_default(), size::format(series.size_bytes.unwrap_or(0)));
    let alike = || all.iter().filter(|other| other.layout == series.layout);
    let is_larger = |other: &Cow<Series>| {
        (&other.test, &other.variant) == (test, variant) && other.size_bytes > series.size_bytes
    };
    let mut first_judged = alike().filter(|other| !other.limits.is_empty()).take(MOST_ENTRIES);
    let words = match series.layout {
        Layout::Groups if series.unit == Unit::Percent => [test, metric, &rail],
        Layout::Pairs | Layout::Groups => [test, variant, &rail],
        Layout::Nics if series.is_tracked && !alike().any(is_larger) => [test, &size, variant],
        Layout::Gpus if first_judged.any(|other| std::ptr::eq(&**other, series)) => [test, metric, variant],
        Layout::Runs if metric.ends_with("_per_gpu") || series.unit == Unit::Percent => {
            [test, variant, metric]
        }
        _ => return None,
    };
    Some(Vec::from_iter(words.into_iter().filter(|word| !word.is_empty()).cloned()).join(", "))
}

/// The range of the latest values of each test.
fn measured(lines: &mut Vec<String>, all: &[Cow<Series>]) {
    let mut entries: Vec<(String, String)> = Vec::new();
    for (series, name) in all.iter().filter_map(|series| Some((series, name_of(series, all)?))) {
        let (mut values, unit) =
            (Vec::from_iter(series.main_rows().filter_map(|row| row.value)), &series.unit);
        let Some((least, most)) = values.iter().copied().minmax_by(f64::total_cmp).into_option() else {
            continue;
        };
        let middle = values.len() / 2;
        let median = *values.select_nth_unstable_by(middle, f64::total_cmp).1;
        let range = match least == most {
            true => format!("{} {unit}", figure(least)),
            false => format!("{} to {} {unit}, median {}", figure(least), figure(most), figure(median)),
        };
        entries.retain(|(earlier, _)| *earlier != name);
        entries.push((name, range));
    }
    let width = entries.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    section(lines, "Measured", entries.iter().map(|(name, range)| format!("  {name:<width$}  {range}")));
}

/// Each sweep's bus bandwidth at its largest size, and at each size that has a limit.
fn speeds(lines: &mut Vec<String>, all: &[Cow<Series>]) {
    let mut sweeps =
        Vec::from_iter(all.iter().filter(|series| series.layout == Layout::Sizes && series.setup.is_empty()));
    // The list is cut short, and single nodes and pairs would crowd out the whole cluster.
    sweeps.sort_by_key(|series| Reverse(series.parts[0].nodes.len()));
    let entry = |series: &Cow<Series>| {
        let speed = |(count, row): (usize, Row)| {
            let limit = series.bound_of(&row).map(|limit| format!(" (limit {})", hundredths(limit)));
            let limit = limit.or((count == series.rows.len()).then(String::new))?;
            Some(format!(
                "{} {} at {}{limit}",
                hundredths(row.value?),
                series.unit,
                size::format(series.size_of(&row)?)
            ))
        };
        let speeds = (1..).zip(series.rows.iter()).filter_map(speed).join(", ");
        format!(
            "  {} {} on {}: {speeds}",
            series.test,
            series.variant,
            hostlist::fold(&series.parts[0].nodes)
        )
    };
    section(
        lines,
        "Bus bandwidth",
        sweeps.iter().take(MOST_ENTRIES).copied().map(entry).chain(more(sweeps.len())),
    );
}

/// Nothing where there is no entry.
fn section(lines: &mut Vec<String>, title: &str, entries: impl IntoIterator<Item = String>) {
    let mut entries = entries.into_iter().peekable();
    if entries.peek().is_some() {
        lines.extend([String::new(), format!("{title}:")].into_iter().chain(entries));
    }
}

fn more(entries: usize) -> Option<String> {
    (entries > MOST_ENTRIES).then(|| format!("  and {} more, which the report lists", entries - MOST_ENTRIES))
}

fn rank(lines: &mut Vec<String>, ranking: &Ranking) {
    lines.extend([String::new(), format!("Settings for {}, by {}:", ranking.test, ranking.measure)]);
    for place in ranking.places.iter().take(MOST_ENTRIES) {
        let value = place.bus_bw.map_or(place.status.name().into(), hundredths);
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
    let of_entry = |entry: &Finding| {
        let first = format!("  {} {}: {}", entry.place(), check_names(entry), shortened(&entry.summary, 600));
        [first].into_iter().chain((!entry.advice.is_empty()).then(|| format!("      {}", entry.advice)))
    };
    section(lines, title, entries.iter().take(MOST_ENTRIES).flat_map(of_entry).chain(more(entries.len())));
}

/// The checks behind an entry, in brackets: by name, or counted where they are many.
pub fn check_names(entry: &Finding) -> String {
    let names =
        entry.checks.iter().map(|check| check.split_once('/').map_or(check.as_str(), |(_, test)| test));
    match entry.checks.len() {
        0 => "[files]".into(),
        1..=4 => format!("[{}]", names.unique().join(", ")),
        many => format!("[{many} checks]"),
    }
}
