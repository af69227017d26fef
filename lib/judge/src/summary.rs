//! An assessment as plain text: the verdict, then what to fix.

use cvs_model::text::{counted, printable, shortened};

use crate::assessment::{Assessment, Verdict};
use crate::check::Status;
use crate::finding::Finding;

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

/// The troubles, then what was skipped, the notes and the nodes to avoid.
pub fn render(assessment: &Assessment) -> String {
    let mut lines = Vec::new();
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
    }
    render_troubles(assessment) + &as_text(&lines)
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
