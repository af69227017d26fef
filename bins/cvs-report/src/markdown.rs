//! `--markdown`: the verdict and the findings, for a ticket. Text from the run stands in code spans, where no markup acts.

use cvs_judge::assessment::Assessment;
use cvs_judge::check::Status;
use cvs_judge::finding::Finding;
use cvs_judge::summary;
use cvs_model::rundir::Run;
use cvs_model::text::printable;

pub fn span(text: &str) -> String {
    let fence = "`".repeat(text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0) + 1);
    let room = if text.starts_with('`') || text.ends_with('`') || text.is_empty() { " " } else { "" };
    format!("{fence}{room}{}{room}{fence}", printable(text))
}

pub fn entry(finding: &Finding) -> String {
    let evidence = finding.evidence.iter().map(|line| format!("  - Seen: {}\n", span(line)));
    let advice = (!finding.advice.is_empty()).then(|| format!("  - Next: {}\n", span(&finding.advice)));
    format!(
        "- {} ({}): {}\n{}",
        span(&finding.place()),
        span(&finding.code),
        span(&finding.summary),
        String::from_iter(evidence.chain(advice))
    )
}

pub fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines = String::from_iter(lines);
    if lines.is_empty() { lines } else { format!("\n## {title}\n\n{lines}") }
}

pub fn render(runs: &[Run], assessment: &Assessment) -> String {
    let standing = assessment
        .sign_off
        .as_ref()
        .map_or("This is not a sign-off.".into(), |file| format!("Held to the sign-off {}.", span(file)));
    let mut text =
        format!("# {}: {}\n\n{standing}\n", assessment.verdict().word(), summary::headline(assessment));
    let lists = [
        ("To fix", &assessment.findings),
        ("Could not be checked", &assessment.unknowns()),
        ("Warnings", &assessment.warnings),
        ("Waived", &assessment.by_reason(Status::Waived)),
    ];
    text.extend(lists.iter().map(|(title, list)| section(title, list.iter().map(entry))));
    text += &section(
        "Skipped",
        assessment.by_reason(Status::Skip).iter().map(|skip| {
            format!(
                "- {} {}: {}\n",
                span(&skip.place()),
                span(&summary::check_names(skip)),
                span(&skip.summary)
            )
        }),
    );
    let exclude = Some(assessment.exclude()).filter(|nodes| !nodes.is_empty());
    text += &section(
        "To keep jobs off the faulty nodes",
        exclude.iter().map(|nodes| span(&format!("--exclude={nodes}")) + "\n"),
    );
    text + &section(
        "Runs",
        runs.iter().map(|run| format!("- {}, begun {}\n", span(&run.id), span(&run.manifest.created))),
    )
}
