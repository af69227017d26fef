//! `--prometheus`: gauges in the text format, as node_exporter's textfile collector takes them.

use std::collections::BTreeMap;

use cvs_judge::series::Layout;
use cvs_judge::{Assessment, Finding, Status, Unit};
use cvs_model::hostlist;
use cvs_model::ledger::{self, Ledger};
use cvs_model::record::rounded;
use cvs_model::rundir::Run;
use cvs_model::text::printable;
use itertools::Itertools;

use crate::table::Table;

/// The gauge of a unit's base unit, and the factor.
fn gauge_of(unit: &Unit) -> (&'static str, f64) {
    const BANDWIDTH: &str = "cvs_bandwidth_bytes_per_second";
    match unit {
        Unit::MegabytesPerSecond => (BANDWIDTH, 1e6),
        Unit::GigabytesPerSecond => (BANDWIDTH, 1e9),
        Unit::GigabitsPerSecond => (BANDWIDTH, 1.25e8),
        Unit::Microseconds => ("cvs_duration_seconds", 1e-6),
        Unit::Seconds => ("cvs_duration_seconds", 1.0),
        Unit::Gflops => ("cvs_operations_per_second", 1e9),
        Unit::Tflops | Unit::TflopPerSecond => ("cvs_operations_per_second", 1e12),
        Unit::TokensPerSecond => ("cvs_tokens_per_second", 1.0),
        _ => ("cvs_figure", 1.0),
    }
}

/// The name and the help.
type Gauge = (&'static str, &'static str);

const VERDICT: Gauge = ("cvs_verdict", "The exit code: 0 pass, 1 fail, 3 incomplete.");
const LAST_STEP: Gauge = ("cvs_last_step_timestamp_seconds", "When the last step began.");
const NODE_STATUS: Gauge = ("cvs_node_status", "1 for the worst of the node's checks.");
const NODE_TESTED: Gauge = ("cvs_node_tested_timestamp_seconds", "When the node last had a whole test.");
const FINDINGS: Gauge = ("cvs_findings", "Findings that name the node.");

/// As they follow a gauge's name. Empty ones are left out.
fn braced(labels: &[(&str, &str)]) -> String {
    let escaped = |text| printable(text).replace('\\', "\\\\").replace('"', "\\\"");
    let given = labels.iter().filter(|(_, text)| !text.is_empty());
    let list = given.map(|(name, text)| format!("{name}=\"{}\"", escaped(text))).join(",");
    if list.is_empty() { list } else { format!("{{{list}}}") }
}

pub fn render(runs: &[Run], ledger: Option<&Ledger>, assessment: &Assessment, table: &Table) -> String {
    let mut gauges = BTreeMap::<Gauge, BTreeMap<String, f64>>::new();
    // Samples with the same labels add up.
    let mut add = |gauge, labels: &[(&str, &str)], value: f64| {
        *gauges.entry(gauge).or_default().entry(braced(labels)).or_default() += value;
    };
    add(VERDICT, &[], assessment.verdict().code().into());
    let steps = runs.iter().flat_map(|run| &run.steps);
    let tested =
        ledger.iter().flat_map(|ledger| &ledger.nodes).filter_map(|(name, node)| Some((name, node.tested?)));
    let times =
        steps.filter_map(|step| ledger::time_of(&step.launch.started)).chain(tested.clone().map(|own| own.1));
    times.max().into_iter().for_each(|time| add(LAST_STEP, &[], time as f64));
    tested.for_each(|(node, time)| add(NODE_TESTED, &[("node", node)], time as f64));
    for ((node, own), status) in assessment.nodes().into_iter().cartesian_product(Status::ALL) {
        add(NODE_STATUS, &[("node", node), ("status", status.name())], f64::from(status == own));
    }
    for Finding { code, kind, nodes, device, .. } in &assessment.findings {
        let (kind, device) = (format!("{kind:?}").to_lowercase(), device.as_deref().unwrap_or_default());
        for node in nodes {
            add(FINDINGS, &[("code", code), ("kind", &kind), ("node", node), ("device", device)], 1.0);
        }
    }
    for partition in table.of(Layout::Figures) {
        let about = &partition.about;
        let ((name, factor), size) = (gauge_of(&about.unit), about.size_bytes.unwrap_or(0).to_string());
        for (part, value) in partition.figures() {
            let labels = [
                ("suite", about.suite),
                ("test", &about.test),
                ("metric", &about.metric),
                ("size_bytes", &size),
                ("variant", &about.variant),
                ("node", &hostlist::fold(&part.nodes)),
                ("device", part.device.as_deref().unwrap_or_default()),
            ];
            add((name, "What was measured of a part."), &labels, rounded(value * factor));
        }
    }
    let family = |((name, help), samples): (Gauge, BTreeMap<String, f64>)| {
        let samples = samples.iter().map(|(labels, value)| format!("{name}{labels} {value}\n")).join("");
        format!("# HELP {name} {help}\n# TYPE {name} gauge\n{samples}")
    };
    gauges.into_iter().map(family).collect()
}
