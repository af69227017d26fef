//! Checks while they are being judged: first on their own node, then beside their peers.

use std::collections::{BTreeMap, HashMap};

use cvs_judge::check::{self, Check, Status};
use cvs_judge::finding::Kind;
use cvs_judge::peers::{self, Oddity, Trait};
use cvs_judge::waiver::Waiver;

use super::checks::{CHECKS, Definition, FROM_CVS};
use super::classes::Class;
use super::node::Node;
use super::outcome::{Demand, Outcome, unknown};
use super::{SUITE, Settings};

pub struct Row<'a> {
    pub check: Check,
    /// `None` unless the row comes from looking at the node.
    pub waivers: Option<&'a [Waiver]>,
    traits: Vec<Trait>,
    was_configured: bool,
    advice: &'static str,
}

impl Row<'_> {
    fn plain(check: Check) -> Self {
        Row { check, waivers: None, traits: Vec::new(), was_configured: false, advice: "" }
    }
}

/// One node in one step.
pub struct Survey<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    /// Or why there is none.
    pub node: Result<Node<'a>, &'a String>,
}

/// What stands of one check after all the surveys of a node, which come oldest first.
pub fn standing<'a>(surveys: &[Survey<'a>], test: &String) -> Vec<Row<'a>> {
    let planned = surveys.iter().filter(|survey| survey.settings.checks.contains(test));
    planned.map(|survey| of_survey(survey, test)).reduce(supersede).unwrap_or_default()
}

fn of_survey<'a>(&Survey { name, settings, ref node }: &Survey<'a>, test: &String) -> Vec<Row<'a>> {
    let unmade = |reason: &str, advice| {
        vec![Row::plain(Check::new(SUITE, test, name, Status::Unknown, reason).with_advice(advice))]
    };
    let (node, position) = match (node, CHECKS.iter().position(|definition| definition.name == test)) {
        (Err(reason), _) => return unmade(reason, crate::RERUN),
        (_, None) => return unmade("this version has no such check", ""),
        (Ok(node), Some(position)) => (node, position),
    };
    let definition = &CHECKS[position];
    let named = settings.named.contains(test) || (definition.is_configured)(&settings.host);
    let demand = Demand { named, gpu_node: settings.host.expects_gpus(), from_cvs: position < FROM_CVS };
    let mut outcomes = (definition.run)(&Node { named, ..node.clone() }).unwrap_or_else(|early| vec![*early]);
    if outcomes.is_empty() {
        outcomes.push(unknown("the check found nothing to look at"));
    }
    outcomes.into_iter().map(|outcome| row(name, definition, outcome, demand, settings)).collect()
}

fn row<'a>(
    name: &str,
    definition: &Definition,
    outcome: Outcome,
    demand: Demand,
    settings: &'a Settings,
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
        waivers: Some(&settings.waivers),
        traits: outcome.traits,
        was_configured: (definition.is_configured)(&settings.host),
        advice: definition.advice,
    }
}

/// The rows that stand when two steps made one check on one node.
fn supersede<'a>(earlier: Vec<Row<'a>>, mut later: Vec<Row<'a>>) -> Vec<Row<'a>> {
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
/// Takes the rows of one check.
pub fn compare_with_peers(rows: &mut [Row], class_of: &HashMap<&str, Class>) {
    // What has failed already is no model for the others.
    let mut groups: BTreeMap<_, Vec<(usize, &Trait)>> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.check.status != Status::Fail) {
        let Some(class) = class_of.get(row.check.node.as_str()) else { continue };
        for shared in &row.traits {
            groups.entry((class, &shared.name, &shared.scope)).or_default().push((index, shared));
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
