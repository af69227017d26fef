//! `--junit`: a test case for each check of each node. What is unknown is an error, so that no CI shows it green.

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::assessment::{Assessment, Verdict};
use cvs_judge::check::Status;
use cvs_judge::finding::Kind;
use cvs_judge::summary;
use cvs_model::hostlist;
use cvs_model::text::printable;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

fn case(name: &str, class: &str, status: Status, detail: &str) -> TestCase {
    let mut outcome = match status {
        Status::Pass | Status::Warn => TestCaseStatus::success(),
        Status::Fail => TestCaseStatus::non_success(NonSuccessKind::Failure),
        Status::Unknown => TestCaseStatus::non_success(NonSuccessKind::Error),
        Status::Skip | Status::Waived => TestCaseStatus::skipped(),
    };
    outcome.set_message(printable(detail));
    let mut case = TestCase::new(printable(name), outcome);
    case.set_classname(printable(class));
    if status == Status::Warn {
        case.set_system_out(printable(&format!("warning: {detail}")));
    }
    case
}

pub fn render(assessment: &Assessment) -> Result<Vec<u8>> {
    let mut cases: BTreeMap<&str, Vec<TestCase>> = BTreeMap::new();
    for check in &assessment.checks {
        let name = check.device.iter().fold(check.test.clone(), |test, device| format!("{test}[{device}]"));
        cases.entry(&check.suite).or_default().push(case(&name, &check.node, check.status, &check.detail));
    }
    for (sweep, gate) in
        assessment.sweeps.iter().flat_map(|sweep| sweep.gates.iter().map(move |gate| (sweep, gate)))
    {
        let size = gate.size_bytes.map(|bytes| bytes.to_string()).unwrap_or_default();
        let parts = [gate.name, &gate.data_type, &size, &sweep.settings_line()].join(" ");
        let figures = gate
            .value
            .zip(gate.limit)
            .map(|(value, limit)| format!("{value} {}, limit {limit}: ", gate.unit));
        let (name, detail) =
            (format!("{}[{}]", sweep.test, parts.trim_end()), figures.unwrap_or_default() + &gate.source);
        cases.entry(sweep.suite).or_default().push(case(
            &name,
            &hostlist::fold(&sweep.nodes),
            gate.status,
            &detail,
        ));
    }
    // These faults fail no node, and so have no case above.
    for finding in assessment
        .findings
        .iter()
        .filter(|finding| matches!(finding.kind, Kind::Path | Kind::Switch | Kind::Ambiguous))
    {
        cases.entry("network").or_default().push(case(
            &finding.checks.join(","),
            &finding.place(),
            Status::Fail,
            &finding.summary,
        ));
    }
    for damage in &assessment.damage {
        cases.entry("run").or_default().push(case("files", "run", Status::Unknown, damage));
    }
    if assessment.verdict() == Verdict::Incomplete && assessment.unknowns().is_empty() {
        cases.entry("run").or_default().push(case(
            "coverage",
            "run",
            Status::Unknown,
            &summary::headline(assessment),
        ));
    }
    let mut report = Report::new("cvs");
    for (name, cases) in cases {
        let mut suite = TestSuite::new(printable(name));
        suite.add_test_cases(cases);
        report.add_test_suite(suite);
    }
    Ok(report.to_string()?.into_bytes())
}
