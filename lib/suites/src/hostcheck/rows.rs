//! Checks while they are being judged: first on their own node, then beside their peers.

use std::collections::{BTreeMap, HashMap};

use cvs_judge::check::{self, Check, Status};
use cvs_judge::finding::Kind;
use cvs_judge::peers::{self, Oddity, Trait};
use cvs_model::host::Host;

use super::checks::{CHECKS, Definition, FROM_CVS};
use super::node::Node;
use super::outcome::{Demand, Outcome, unknown};
use super::{SUITE, Settings, classes};

pub struct Row<'a> {
    pub check: Check,
    /// `None` for a node that did not report.
    pub surveyed: Option<(&'a Host, &'a Settings)>,
    traits: Vec<Trait>,
    /// A key of the config gave the check something to expect.
    was_configured: bool,
    /// The check's advice, for when the peers show that something is wrong.
    advice: &'static str,
}

impl Row<'_> {
    pub fn plain(check: Check) -> Self {
        Row { check, surveyed: None, traits: Vec::new(), was_configured: false, advice: "" }
    }
}

pub fn of_node<'a>(name: &str, host: &'a Host, settings: &'a Settings) -> Vec<Row<'a>> {
    let mut node = Node::new(host, &settings.host);
    let mut rows = Vec::new();
    for planned in &settings.checks {
        let Some(position) = CHECKS.iter().position(|definition| definition.name == planned) else {
            rows.push(Row::plain(Check::new(
                SUITE,
                planned,
                name,
                Status::Unknown,
                "this version has no such check",
            )));
            continue;
        };
        let definition = &CHECKS[position];
        node.named = settings.named.contains(planned) || (definition.is_configured)(&settings.host);
        let demand = Demand {
            named: node.named,
            gpu_node: settings.host.expects_gpus(),
            from_cvs: position < FROM_CVS,
        };
        let mut outcomes = (definition.run)(&node).unwrap_or_else(|early| vec![*early]);
        if outcomes.is_empty() {
            outcomes.push(unknown("the check found nothing to look at"));
        }
        rows.extend(
            outcomes.into_iter().map(|outcome| row(name, definition, outcome, demand, (host, settings))),
        );
    }
    rows
}

fn row<'a>(
    name: &str,
    definition: &Definition,
    outcome: Outcome,
    demand: Demand,
    of: (&'a Host, &'a Settings),
) -> Row<'a> {
    let status = outcome.grade.status(demand);
    let advice = match (outcome.advice, status) {
        (Some(advice), _) => advice,
        (None, Status::Warn | Status::Fail) => definition.advice,
        (None, _) => "",
    };
    let (part, device) = outcome.device.unzip();
    let check = Check::new(SUITE, definition.name, name, status, outcome.detail).with_advice(advice);
    let check = Check { device, part: part.unwrap_or(Kind::Node), found: outcome.found, ..check };
    Row {
        check,
        surveyed: Some(of),
        traits: outcome.traits,
        was_configured: (definition.is_configured)(&of.1.host),
        advice: definition.advice,
    }
}

/// The rows that stand when two steps made one check on one node.
pub fn supersede<'a>(earlier: Vec<Row<'a>>, mut later: Vec<Row<'a>>) -> Vec<Row<'a>> {
    let worst = |rows: &[Row]| check::worst(rows.iter().map(|row| &row.check));
    let Some(first) = earlier.first() else { return later };
    let expects_less = first.was_configured && !later.iter().any(|row| row.was_configured);
    if !worst(&later).replaces(worst(&earlier)) || (worst(&earlier) == Status::Fail && expects_less) {
        return earlier;
    }
    // A reboot clears counters and logs, and repairs nothing.
    let fails_again = |device: &Option<String>| {
        later.iter().any(|row| row.check.status == Status::Fail && row.check.device == *device)
    };
    let vanished = earlier.into_iter().filter(|row| {
        row.check.status == Status::Fail && row.check.part != Kind::Node && !fails_again(&row.check.device)
    });
    let intermittent = Vec::from_iter(vanished.map(|row| {
        let detail = format!("intermittent: it passed a later step, but earlier: {}", row.check.detail);
        Row::plain(Check { status: Status::Warn, detail, ..row.check }.with_advice(crate::FRESH_RUN))
    }));
    later.extend(intermittent);
    later
}

/// Marks the odd ones out within each hardware class.
pub fn compare_with_peers(rows: &mut [Row]) {
    let hosts: BTreeMap<&str, &Host> =
        rows.iter().filter_map(|row| Some((row.check.node.as_str(), row.surveyed?.0))).collect();
    let classes = classes::classify(&Vec::from_iter(hosts.values().copied()));
    let class_of: HashMap<&str, _> = hosts.keys().copied().zip(&classes).collect();

    // What has failed already is no model for the others.
    let mut groups: BTreeMap<_, Vec<(usize, &Trait)>> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.check.status != Status::Fail) {
        for shared in &row.traits {
            let key = (class_of[row.check.node.as_str()], &row.check.test, &shared.name, &shared.scope);
            groups.entry(key).or_default().push((index, shared));
        }
    }
    let mut oddities: BTreeMap<usize, Vec<Oddity>> = BTreeMap::new();
    for members in groups.values() {
        let seen: Vec<_> =
            members.iter().map(|&(index, shared)| (rows[index].check.node.as_str(), shared)).collect();
        for oddity in peers::odd_ones(&seen) {
            oddities.entry(members[oddity.index].0).or_default().push(oddity);
        }
    }
    for (index, oddities) in oddities {
        let Row { check, advice, .. } = &mut rows[index];
        let own = (check.status >= Status::Warn).then(|| check.detail.clone());
        check.detail = own
            .into_iter()
            .chain(oddities.iter().map(|odd| odd.detail.clone()))
            .collect::<Vec<_>>()
            .join("; ");
        check.status = oddities.iter().map(|odd| odd.status).fold(check.status, Status::max);
        check.advice = (*advice).into();
    }
}
