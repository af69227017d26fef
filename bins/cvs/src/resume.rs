//! `--resume` and `--only-failed`: what a run directory still needs, and of which nodes.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cvs_judge::{Assessment, Check, Status};
use cvs_launch::slurm::{Allocation, CHOSEN_NODES};
use cvs_launch::task;
use cvs_model::plan::Launch;
use cvs_model::repair::{Candidates, Repair};
use cvs_model::rundir::Run;
use cvs_suites::registry::{self, Mode, Suite};

use crate::flags::Flags;
use crate::target::Target;

/// The steps that were run by this name, oldest first.
pub fn launches_of<'a>(run: &'a Run, mode: &Mode) -> impl Iterator<Item = &'a Launch> {
    let launches = run.steps.iter().map(|step| &step.launch);
    launches.filter(|launch| launch.request.first().is_some_and(|name| name == mode.name))
}

/// The suites to run, each with the flags of its last step where these give none.
pub fn requests(flags: &Flags, run_dir: &Path) -> Result<Vec<Flags>> {
    let run = Run::read(run_dir).context("--resume and --only-failed need the earlier run's --out")?;
    let last_of = |mode: &Mode| launches_of(&run, mode).last();
    // One that was planned, or was run without us, has no request; its usual mode is taken.
    let is_due = |&(suite, mode): &(&Suite, &Mode)| {
        let mut names = run.manifest.suites.iter().chain(run.steps.iter().map(|step| &step.launch.suite));
        let is_implied =
            names.any(|name| name == mode.name) && suite.modes.iter().all(|other| last_of(other).is_none());
        flags.suite.map_or(last_of(mode).is_some() || is_implied, |named| named.name() == mode.name)
    };
    let request = |(suite, mode)| {
        let own = Flags { suite: Some(Target::Measure(suite, mode)), ..flags.clone() };
        let Some(launch) = last_of(mode) else { return Ok(own) };
        let earlier = Flags::of_words(&launch.request).with_context(|| {
            format!(
                "{} holds flags that this version does not know; go on with the version that began the run",
                run_dir.display()
            )
        })?;
        let merged = own.or_those_of(earlier);
        ensure!(
            !flags.resume || merged.request()? == launch.request,
            "--resume goes on with the run's own cases and flags ({}); leave out yours, or leave out --resume",
            launch.request.join(" ")
        );
        Ok(merged)
    };
    registry::modes().filter(is_due).map(request).collect()
}

fn intermittent_nodes(assessment: &Assessment) -> BTreeSet<String> {
    let flaky = assessment.warnings.iter().filter(|warning| warning.is_intermittent);
    flaky.flat_map(|warning| warning.nodes.clone()).collect()
}

/// Which nodes `--note` is about. It is refused where that cannot be told.
pub fn repair(flags: &Flags, run_dir: &Path, allocation: Option<&Allocation>) -> Result<Option<Repair>> {
    let Some(note) = &flags.note else { return Ok(None) };
    let present = allocation.map_or(vec![task::node_name()], |job| job.nodes.clone());
    let (mut known, mut retested) = (BTreeSet::from_iter(present.clone()), present.clone());
    if let Ok(run) = Run::read(run_dir) {
        known.extend(run.nodes());
        if flags.goes_on() {
            let assessment = cvs_suites::assess(&[run], &Default::default());
            let mut open = intermittent_nodes(&assessment);
            let findings = assessment.unknowns().into_iter().chain(assessment.findings);
            open.extend(findings.flat_map(|finding| finding.nodes));
            retested.retain(|node| open.contains(node));
        }
    }
    let chosen = task::nodes_in(CHOSEN_NODES)?;
    let candidates = Candidates { known: &known, present: &present, retested: &retested, chosen: &chosen };
    Repair::of_note(note, &candidates).map(Some)
}

/// What the run has against its nodes.
pub struct NodeStates {
    /// Those with a failure or a finding in any suite.
    pub faulty: BTreeSet<String>,
    /// Those with something unknown in this suite.
    pub unfinished: BTreeSet<String>,
    /// Those whose speed was measured, and had no limit. A retest may bring one.
    pub unjudged: BTreeSet<String>,
    pub intermittent: BTreeSet<String>,
    /// All that the run knows.
    pub nodes: BTreeSet<String>,
    /// Those of which this suite has any result.
    seen: BTreeSet<String>,
}

impl NodeStates {
    pub fn of(run_dir: &Path, suite: &Suite, mode: &Mode) -> Result<NodeStates> {
        let runs = [Run::read(run_dir)?];
        let assessment = cvs_suites::assess(&runs, &Default::default());
        // RCCL's modes share their checks, and the results of one say nothing of another.
        let steps = cvs_suites::steps_of(&runs, suite.name);
        let has_run =
            steps.iter().any(|step| step.launch.request.first().is_none_or(|name| name == mode.name));
        let nodes_with = |is_it: &dyn Fn(&Check) -> bool| {
            let own = assessment.checks.iter().filter(|check| check.suite == suite.name && is_it(check));
            own.map(|check| check.node.clone()).collect()
        };
        // Nobody saw that step end, so nothing in it is taken for done.
        let has_run = has_run && steps.last().is_some_and(|step| step.launch.open_on.is_none());
        Ok(NodeStates {
            intermittent: intermittent_nodes(&assessment),
            nodes: assessment.checks.iter().map(|check| check.node.clone()).collect(),
            faulty: assessment.findings.iter().flat_map(|finding| finding.nodes.clone()).collect(),
            unfinished: nodes_with(&|check| check.status == Status::Unknown && !check.lacks_a_limit),
            unjudged: nodes_with(&|check| check.status == Status::Unknown && check.lacks_a_limit),
            seen: nodes_with(&|check| has_run && check.test != cvs_suites::ROLL_CALL),
        })
    }

    pub fn has_missed_something(&self, node: &String) -> bool {
        self.unfinished.contains(node) || !self.seen.contains(node)
    }
}
