//! Whole runs, from their steps through the judge to an assessment.

use std::collections::BTreeSet;

use cvs_judge::history::Change;
use cvs_judge::{Assessment, Seen, Status, Style, finding};
use cvs_model::rundir::{Run, Step};
use itertools::Itertools;
use rayon::prelude::*;

use crate::criteria::Criteria;
use crate::observed::{Results, in_order};
use crate::overrides::Overrides;
use crate::registry::{SUITES, Suite};
use crate::{absences, explain, fabric, hostcheck, repairs, saved_logs};

/// The steps that measured something, oldest first.
pub fn steps_of<'a>(runs: &'a [Run], suite: &str) -> Vec<&'a Step> {
    of_suite(&in_order(runs), suite)
}

/// Those of them since which no part has changed.
pub fn steps_on_present_parts<'a>(runs: &'a [Run], suite: &str) -> Vec<&'a Step> {
    let mut steps = in_order(runs);
    let change = repairs::of(&steps).into_iter().rfind(|repair| repair.change != Change::Noted);
    steps.retain(|step| change.as_ref().is_none_or(|change| step.launch.started >= change.started));
    of_suite(&steps, suite)
}

fn of_suite<'a>(steps: &[&'a Step], suite: &str) -> Vec<&'a Step> {
    steps
        .iter()
        .copied()
        .filter(|step| {
            step.launch.suite == suite && step.launch.absences.is_empty() && !step.launch.is_of_probes
        })
        .collect()
}

fn observe_all(steps: &[&Step], overrides: &Overrides) -> Results {
    let mut all = Results::default();
    let of_suites =
        SUITES.par_iter().map(|suite| (suite.observe)(&of_suite(steps, suite.name), &overrides.configs));
    Vec::from_par_iter(of_suites).into_iter().for_each(|results| all.absorb(results));
    all.absorb(fabric::probes::observe(
        &steps.iter().copied().filter(|step| step.launch.is_of_probes).collect_vec(),
    ));
    all
}

/// Judges steps by their own records alone, as the binary that made them sees them.
pub fn assess_steps(steps: &[&Step]) -> Assessment {
    conclude(observe_all(steps, &Overrides::default()))
}

/// A pass of some suites must not read as a pass of the cluster, so the verdict says which.
fn conclude(results: Results) -> Assessment {
    // A snapshot around a test is no sign that the test ran.
    let ran = results.history.coverage.iter().filter(|(test, seen)| {
        let is_its_own = test.style != Style::Facts || test.key.suite == hostcheck::SUITE;
        is_its_own
            && test.style != Style::RollCall
            && ![Seen::NotApplicable, Seen::Missing].contains(&seen.seen)
    });
    let ran = ran.map(|(test, _)| (test.key.suite.clone(), test.is_import)).unique().collect_vec();
    let mut assessment = results.conclude();
    let has_failed = |suite: &str| {
        assessment.checks.iter().any(|check| check.suite == suite && check.status == Status::Fail)
    };
    let suites = SUITES.iter().filter(|suite| !suite.modes.is_empty()).map(|suite| suite.name);
    let (tested, left_out): (Vec<_>, Vec<_>) =
        suites.partition(|suite| ran.iter().any(|own| own.0 == *suite) || has_failed(suite));
    let source = match assessment.nodes().len() {
        _ if ran.iter().any(|own| own.1) => ", from saved logs, where speed fails only against a given limit",
        1 => ", on one machine, with no other to compare its speed with",
        _ => "",
    };
    let sentences = [("Tested", tested, source), ("Not tested", left_out, "")]
        .into_iter()
        .filter(|own| !own.1.is_empty());
    assessment.scope =
        sentences.map(|(label, suites, more)| format!("{label}: {}{more}.", suites.join(", "))).join(" ");
    assessment
}

/// Judges whole runs as one.
pub fn assess(runs: &[Run], overrides: &Overrides) -> Assessment {
    let (steps, mut damage) = (in_order(runs), Vec::new());
    let criteria = Criteria::of_steps(&steps, &mut damage).then(overrides.criteria.clone());
    for Step { id, launch, .. } in steps.iter().filter(|step| Suite::named(&step.launch.suite).is_none()) {
        damage
            .push(format!("step {id} is of the suite \"{}\", which this version cannot judge", launch.suite));
    }
    let (mut results, repairs) = (observe_all(&steps, overrides), repairs::of(&steps));
    results.shown.damage.extend(damage);
    results.absorb(absences::observe(runs, &steps));
    results.absorb(saved_logs::observe(&steps));
    results.history.apply(&repairs);
    results.waivers.extend(criteria.waivers.iter().cloned());
    results.history.expect_limits(|key| criteria.has_a_limit(&key.suite, &key.test));
    let mut assessment = conclude(results);
    assessment.notes.extend(repairs::notes(&repairs));
    criteria.apply(&steps, &mut assessment);
    finding::sort(&mut assessment.findings);
    advise(&mut assessment);
    assessment.notes.extend(steps.iter().flat_map(|step| step.launch.notes.clone()));
    let plans = steps.iter().filter_map(|step| step.plan.as_ref());
    assessment.notes.extend(plans.flat_map(|plan| &plan.notes).chain(&overrides.notes).cloned());
    let mut seen = BTreeSet::new();
    assessment.notes.retain(|note| seen.insert(note.clone()));
    assessment
}

/// A failure with no advice of its own gets that of its code. So every test that makes a finding also checks that its code is explained.
fn advise(assessment: &mut Assessment) {
    for code in assessment.findings.iter().chain(&assessment.warnings).map(|own| &own.code).unique() {
        debug_assert!(explain::of(code).is_some(), "{code} needs an entry in explain/table.rs");
    }
    for finding in assessment.findings.iter_mut().filter(|finding| finding.advice.trim().is_empty()) {
        finding.advice.extend(explain::of(&finding.code).map(|own| own.remedy));
    }
}

/// Judges one step, whatever else the run holds.
pub fn assess_step(mut run: Run, step: &str) -> Assessment {
    run.steps.retain(|other| other.id == step);
    (run.manifest.suites, run.manifest.least_nodes) = (Vec::new(), 0);
    assess(&[run], &Overrides::default())
}
