//! Nodes that took no part: those that were dropped or never allocated, and a supervisor that vanished.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{self, Finding, Kind};
use cvs_model::plan::{Absence, AbsenceKind};
use cvs_model::record::Record;
use cvs_model::rundir::Step;

use crate::{FRESH_RUN, INTERMITTENT};

pub const ROLL_CALL: &str = "roll_call";

pub fn apply(steps: &[&Step], assessment: &mut Assessment) {
    let (mut findings, mut warnings) = (Vec::new(), Vec::new());
    // By suite and node. They take the place of all that the node left unknown in that suite.
    let mut checks: BTreeMap<(&String, &String), Check> = BTreeMap::new();
    for (index, step) in steps.iter().enumerate() {
        let suite = &step.launch.suite;
        let later = crate::of_suite(&steps[index + 1..], suite);
        for absence in &step.launch.absences {
            let back = BTreeSet::from_iter(
                later
                    .iter()
                    .filter(|later| makes_up_for(later, step, absence))
                    .flat_map(|later| &later.launch.nodes),
            );
            let (returned, gone): (Vec<&String>, Vec<&String>) =
                absence.nodes.iter().partition(|node| back.contains(node));
            let Some(finding) = finding_of(step, absence) else {
                let advice = match absence.kind {
                    AbsenceKind::NoRail => {
                        "See what cvs run hostcheck says of its NICs. If their names differ by design, use --rails none."
                    }
                    AbsenceKind::Faulty => "After its repair, cvs run --only-failed tests it.",
                    _ => "When it is back in service, cvs run --resume tests it.",
                };
                for node in gone {
                    if absence.kind == AbsenceKind::Skipped {
                        assessment.checks.push(Check::new(suite, suite, node, Status::Skip, &absence.reason));
                        continue;
                    }
                    let check = Check::new(suite, ROLL_CALL, node, Status::Unknown, &absence.reason);
                    checks.entry((suite, node)).or_insert(check.with_advice(advice));
                }
                continue;
            };
            for node in &gone {
                let check =
                    Check::new(suite, ROLL_CALL, node, finding.kind.status_of_nodes(), &absence.reason);
                checks.insert((suite, node), check.with_advice(&finding.advice));
            }
            let summary =
                format!("intermittent: it took part in a later step, but earlier {}", absence.reason);
            assessment.checks.extend(
                returned.iter().map(|node| Check::new(suite, ROLL_CALL, node, Status::Warn, &summary)),
            );
            let of = |nodes: Vec<&String>| {
                (!nodes.is_empty())
                    .then(|| Finding { nodes: nodes.into_iter().cloned().collect(), ..finding.clone() })
            };
            findings.extend(of(gone));
            warnings.extend(of(returned).map(|finding| Finding {
                code: INTERMITTENT.into(),
                summary,
                advice: FRESH_RUN.into(),
                ..finding
            }));
        }
        if let Some(host) = step.launch.open_on.as_ref().filter(|_| later.is_empty()) {
            let detail = format!("the run stopped on {host}, where its supervisor died or is still at work");
            let advice = "See that the host is up (scontrol show node), then go on with cvs run --resume.";
            match step.launch.nodes.contains(host) {
                true => drop(checks.entry((suite, host)).or_insert(
                    Check::new(suite, ROLL_CALL, host, Status::Unknown, detail).with_advice(advice),
                )),
                false => assessment.damage.push(detail),
            }
        }
    }
    assessment.checks.retain(|check| {
        check.status != Status::Unknown || !checks.contains_key(&(&check.suite, &check.node))
    });
    assessment.checks.extend(checks.into_values());
    assessment.findings.extend(finding::join(findings, |_, _| true));
    assessment.warnings.extend(finding::join(warnings, |_, _| true));
}

/// Whether `later` did for its nodes all that they had missed after `roll_call`.
fn makes_up_for(later: &Step, roll_call: &Step, absence: &Absence) -> bool {
    let (then, now) = (&roll_call.launch, &later.launch);
    let ended_well = now.trouble.is_none()
        && now.open_on.is_none()
        && !later.files.is_empty()
        && later.files.iter().all(|file| file.damage.is_none());
    // The mode, then the cases. No case means all.
    let [missed, run] = [then, now]
        .map(|launch| Vec::from_iter(launch.request.iter().take_while(|word| !word.starts_with("--"))));
    let is_as_wide = run.is_empty()
        || (run.first() == missed.first()
            && (run.len() == 1 || (missed.len() > 1 && missed.iter().all(|case| run.contains(case)))));
    // Alone or with one partner, a node has nothing to be slow against.
    let others = |nodes: &[String]| {
        nodes
            .iter()
            .filter(|node| absence.kind == AbsenceKind::NotAllocated || !absence.nodes.contains(node))
            .count()
    };
    let has_partners = ![crate::fabric::SUITE, crate::ibperf::SUITE].contains(&then.suite.as_str())
        || others(&now.nodes)
            >= others(&then.nodes).min(2 + usize::from(absence.kind == AbsenceKind::NotAllocated));
    // Both ends of a dead path can take part in a step that never uses it.
    let is_a_repeat =
        || now.request == then.request && BTreeSet::from_iter(&now.nodes) == BTreeSet::from_iter(&then.nodes);
    let has_used_the_path =
        absence.kind != AbsenceKind::NoPath || is_a_repeat() || has_paired(later, &absence.nodes);
    let is_of_a_rail =
        matches!(absence.kind, AbsenceKind::CutOff | AbsenceKind::NoPath | AbsenceKind::NoRail);
    ended_well && is_as_wide && has_partners && has_used_the_path && (!is_of_a_rail || then.rail == now.rail)
}

/// Whether `step` measured every two of `nodes` against each other.
fn has_paired(step: &Step, nodes: &[String]) -> bool {
    let has_heard = |to: &String, from: &String| {
        let mut records = step.files.iter().filter(|file| file.node == *to).flat_map(|file| &file.records);
        records.any(|record| matches!(record, Record::Pairs(pairs) if pairs.peers.iter().any(|&peer| step.node_of(peer) == Some(from))))
    };
    nodes.iter().all(|a| nodes.iter().all(|b| a >= b || has_heard(a, b) || has_heard(b, a)))
}

/// `None` where nothing is known against the nodes.
fn finding_of(step: &Step, absence: &Absence) -> Option<Finding> {
    let (code, kind, advice) = match absence.kind {
        AbsenceKind::NotAllocated | AbsenceKind::NoRail | AbsenceKind::Faulty | AbsenceKind::Skipped => {
            return None;
        }
        AbsenceKind::Unresponsive => {
            ("run.unresponsive", Kind::Node, "See scontrol show node, its console and its kernel log.")
        }
        AbsenceKind::CutOff if absence.nodes.len() == 1 && step.launch.rail.is_some() => {
            ("run.cut_off", Kind::Nic, "Check the NIC, its cable and its switch port.")
        }
        AbsenceKind::CutOff if absence.nodes.len() == 1 => (
            "run.cut_off",
            Kind::Node,
            "Check the node's NIC, its cable and its switch port, and that it has the same MPI as the others.",
        ),
        AbsenceKind::CutOff => {
            ("run.cut_off", Kind::Ambiguous, "Check the switch that they share, and its uplinks.")
        }
        AbsenceKind::NoPath => (
            "run.no_path",
            Kind::Ambiguous,
            "Check the routes and firewall rules between them, and the switches on the way.",
        ),
    };
    Some(Finding {
        code: code.into(),
        kind,
        nodes: absence.nodes.clone(),
        device: step.launch.rail.clone().filter(|_| absence.kind != AbsenceKind::Unresponsive),
        summary: absence.reason.clone(),
        evidence: vec![format!(
            "the roll call of {} at {}: {}",
            step.launch.suite, step.launch.started, absence.reason
        )],
        advice: advice.into(),
        checks: vec![format!("{}/{ROLL_CALL}", step.launch.suite)],
    })
}
