//! All steps as one: the latest outcome of each NIC in each case, and one finding for each part.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{self, Finding, Kind, MOST_EVIDENCE};
use cvs_judge::transfers::Transfers;
use cvs_model::hostlist;
use cvs_model::rundir::Step;
use serde::Deserialize;

use super::plan::{Case, Settings};
use super::step::{self, Judged, Outcome};
use super::{SUITE, counters, imported};
use crate::hostcheck::snapshot::{self, Watch, Watched};
use crate::{FRESH_RUN, INTERMITTENT, LAUNCH, Overrides};

/// The node, the NIC and the test; then the size and the variant.
type Key = ((String, String, String), (u64, String));

fn settings_of(step: &Step, overrides: &Overrides) -> Option<Settings> {
    let planned = Settings::deserialize(&step.plan.as_ref()?.config).ok()?;
    Some(Settings {
        limits: overrides.ibperf.as_ref().map_or(planned.limits, |config| config.limits()),
        ..planned
    })
}

/// The cases that `steps` have settled for all of `nodes`, which a further launch need not run.
pub fn finished_cases(steps: &[&Step], nodes: &[String]) -> Vec<Case> {
    let whole = steps.iter().filter(|step| nodes.iter().all(|node| step.launch.nodes.contains(node)));
    let judged = whole.filter_map(|step| {
        Some(step::judge(
            step,
            &settings_of(step, &Overrides::default()).filter(|settings| !settings.is_import)?,
        ))
    });
    let is_open = |((node, _), outcome): &((String, String), Outcome)| {
        outcome.status == Status::Unknown && outcome.findings.is_empty() && nodes.contains(node)
    };
    judged
        .flatten()
        .filter(|judged| !judged.outcomes.is_empty() && !judged.outcomes.iter().any(is_open))
        .map(|judged| judged.case)
        .collect()
}

pub fn assess(steps: &[&Step], overrides: &Overrides) -> Assessment {
    let mut assessment = Assessment::default();
    let (mut outcomes, mut of_nodes) =
        (BTreeMap::<Key, Outcome>::new(), BTreeMap::<(String, String), Check>::new());
    let (mut order, mut limits) = (Vec::new(), Vec::new());
    for step in steps {
        let Some(settings) = settings_of(step, overrides) else {
            of_nodes.extend(
                crate::unplanned(step).into_iter().map(|check| ((check.node.clone(), LAUNCH.into()), check)),
            );
            continue;
        };
        if !settings.cases.is_empty() {
            of_nodes.retain(|(node, _), _| !step.launch.nodes.contains(node));
        }
        for gap in &settings.gaps {
            let status = if gap.is_expected { Status::Skip } else { Status::Unknown };
            of_nodes.insert(
                (gap.node.clone(), gap.test.clone()),
                Check::new(SUITE, &gap.test, &gap.node, status, &gap.reason),
            );
        }
        let judged =
            if settings.is_import { imported::judge(step, &settings) } else { step::judge(step, &settings) };
        for Judged { case, outcomes: later, transfers, notes } in judged {
            for ((node, nic), later) in later {
                let key = ((node, nic, case.test.clone()), (case.size_bytes, case.variant()));
                let outcome = supersede(outcomes.remove(&key), later);
                outcomes.insert(key, outcome);
            }
            transfers.into_iter().for_each(|later| merge(&mut assessment.transfers, later));
            assessment.notes.extend(notes);
            order.push(case.test);
        }
        assessment.damage.extend(
            step.files
                .iter()
                .filter(|_| step.launch.trouble.is_none() && step.launch.open_on.is_none())
                .filter_map(|file| file.damage.clone())
                .filter(|_| std::ptr::eq(*step, steps[steps.len() - 1])),
        );
        assessment.collected.extend(counters::collected(step, &settings));
        limits.push(settings.limits);
    }
    let run = Vec::from_iter(
        assessment.transfers.iter().filter(|transfers| !transfers.pairs.is_empty()).map(|transfers| Case {
            test: transfers.test.clone(),
            size_bytes: transfers.size_bytes,
            queue_pairs: transfers.queue_pairs,
            is_bidirectional: false,
            pairing: None,
        }),
    );
    assessment.notes.extend(limits.iter().filter_map(|limits| limits.unused(&run)));
    assessment.transfers.retain(|transfers| !transfers.pairs.is_empty());

    let position = |test: &String| order.iter().position(|other| other == test);
    let mut in_order = Vec::from_iter(&outcomes);
    in_order.sort_by_cached_key(|(((_, _, test), _), _)| position(test));
    assessment.findings = one_a_part(
        in_order.iter().flat_map(|(key, outcome)| outcome.findings.iter().map(|finding| (&key.0.2, finding))),
        &outcomes,
    );
    assessment.warnings = one_a_part(
        in_order.iter().flat_map(|(key, outcome)| outcome.warning.iter().map(|warning| (&key.0.2, warning))),
        &outcomes,
    );
    assessment.checks = checks(&outcomes);
    assessment.checks.sort_by_cached_key(|check| position(&check.test));
    assessment.checks.extend(of_nodes.into_values());
    assessment.absorb(snapshot::assess(
        SUITE,
        &Vec::from_iter(steps.iter().map(|step| Watched::of(step, Watch::default()))),
    ));
    // Quiet counters say nothing of NICs that were never tested.
    if outcomes.is_empty() {
        assessment.checks.retain(|check| check.status != Status::Pass);
    }
    assessment
}

fn supersede(earlier: Option<Outcome>, later: Outcome) -> Outcome {
    let Some(earlier) = earlier else { return later };
    match (earlier.findings.first(), later.status) {
        _ if !later.findings.is_empty() => later,
        (Some(finding), Status::Pass | Status::Warn) if earlier.status != Status::Unknown => {
            let summary = format!("intermittent: it passed a later run, but earlier: {}", finding.summary);
            let warning = Finding {
                code: INTERMITTENT.into(),
                summary: summary.clone(),
                advice: FRESH_RUN.into(),
                ..(**finding).clone()
            };
            Outcome { warning: Some(Rc::new(warning)), ..Outcome::new(Status::Warn, summary) }
        }
        (Some(_), Status::Unknown | Status::Skip) => earlier,
        (None, Status::Pass) if earlier.warning.is_some() => earlier,
        _ if later.status.replaces(earlier.status) => later,
        _ => earlier,
    }
}

fn merge(all: &mut Vec<Transfers>, mut later: Transfers) {
    let is_same = |other: &&mut Transfers| {
        (&other.test, other.size_bytes, &other.variant) == (&later.test, later.size_bytes, &later.variant)
    };
    let Some(earlier) = all.iter_mut().find(is_same) else { return all.push(later) };
    if later.pairs.is_empty() {
        return;
    }
    let again = BTreeSet::from_iter(later.nics.iter().map(|nic| (nic.node.clone(), nic.device.clone())));
    let is_again = |node: &String, device: &String| again.contains(&(node.clone(), device.clone()));
    later.nics.extend(earlier.nics.drain(..).filter(|nic| !is_again(&nic.node, &nic.device)));
    later.pairs.extend(earlier.pairs.drain(..).filter(|pair| {
        !is_again(&pair.node, &pair.device)
            || pair.peer.as_ref().is_some_and(|(node, device)| !is_again(node, device))
    }));
    *earlier = later;
}

/// One for each NIC and test: the worst of its sizes and variants.
fn checks(outcomes: &BTreeMap<Key, Outcome>) -> Vec<Check> {
    let mut worst: BTreeMap<_, &Outcome> = BTreeMap::new();
    for ((key, _), outcome) in outcomes {
        let entry = worst.entry(key).or_insert(outcome);
        *entry = if outcome.status > entry.status { outcome } else { entry };
    }
    let check = |((node, nic, test), outcome): (&(String, String, String), &Outcome)| Check {
        device: Some(nic.clone()).filter(|nic| !nic.is_empty()),
        part: if nic.is_empty() { Kind::Node } else { Kind::Nic },
        sums_up_pairs: true,
        ..Check::new(SUITE, test, node, outcome.status, &outcome.detail)
    };
    worst.into_iter().map(check).collect()
}

/// Each finding comes with a test that it explains. A part keeps the first finding of each code.
fn one_a_part<'a>(
    findings: impl Iterator<Item = (&'a String, &'a Rc<Finding>)>,
    outcomes: &BTreeMap<Key, Outcome>,
) -> Vec<Finding> {
    let (mut parts, mut seen) = (BTreeMap::<_, Finding>::new(), BTreeSet::new());
    for (test, finding) in findings.filter(|(test, finding)| seen.insert((*test, Rc::as_ptr(finding)))) {
        let first = parts
            .entry((finding.kind, &finding.nodes, &finding.device, &finding.code))
            .or_insert((**finding).clone());
        let (check, room) = (format!("{SUITE}/{test}"), MOST_EVIDENCE.saturating_sub(first.evidence.len()));
        first.checks.extend((!first.checks.contains(&check)).then_some(check));
        first.evidence.extend(Vec::from_iter(
            finding.evidence.iter().filter(|line| !first.evidence.contains(line)).take(room).cloned(),
        ));
    }
    let mut nics_of: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    outcomes.keys().for_each(|((node, nic, _), _)| _ = nics_of.entry(node).or_default().insert(nic));
    finding::join(
        across_nodes(within_nodes(parts.into_values().collect(), &nics_of), nics_of.len()),
        |_, _| true,
    )
}

/// A node whose every NIC has the same trouble is at fault itself.
fn within_nodes(findings: Vec<Finding>, nics_of: &BTreeMap<&String, BTreeSet<&String>>) -> Vec<Finding> {
    let (of_nics, mut others): (Vec<Finding>, Vec<_>) =
        findings.into_iter().partition(|finding| finding.kind == Kind::Nic);
    let mut alike: BTreeMap<_, Vec<Finding>> = BTreeMap::new();
    of_nics.into_iter().for_each(|finding| {
        alike.entry((finding.nodes[0].clone(), finding.code.clone())).or_default().push(finding)
    });
    for ((node, _), findings) in alike {
        if findings.len() == 1 || findings.len() < nics_of[&node].len() {
            others.extend(findings);
            continue;
        }
        others.push(Finding {
            kind: Kind::Node,
            device: None,
            summary: format!("all {} NICs: {}", findings.len(), findings[0].summary),
            evidence: findings.iter().flat_map(|finding| finding.evidence.first().cloned()).collect(),
            checks: BTreeSet::from_iter(findings.iter().flat_map(|finding| finding.checks.clone()))
                .into_iter()
                .collect(),
            ..findings[0].clone()
        });
    }
    others
}

/// The same words of every node are of the cluster.
fn across_nodes(findings: Vec<Finding>, nodes: usize) -> Vec<Finding> {
    let (of_nodes, mut others): (Vec<Finding>, Vec<_>) =
        findings.into_iter().partition(|finding| finding.kind.excludes_nodes());
    let mut alike: BTreeMap<_, Vec<Finding>> = BTreeMap::new();
    of_nodes.into_iter().for_each(|finding| {
        alike
            .entry((finding.kind, finding.device.clone(), finding.summary.clone()))
            .or_default()
            .push(finding)
    });
    for findings in alike.into_values() {
        let mut all = Vec::from_iter(findings.iter().flat_map(|finding| finding.nodes.clone()));
        all.sort_by(|a, b| hostlist::natural_order(a, b));
        match nodes > 1 && all.len() == nodes {
            true => others.push(Finding { kind: Kind::Cluster, nodes: all, ..findings[0].clone() }),
            false => others.extend(findings),
        }
    }
    others
}
