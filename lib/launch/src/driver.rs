//! What the binaries share that launch their own steps: one file for all nodes, and the verdict on it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use cvs_judge::summary;
use cvs_model::plan::{Endpoint, Plan, Purpose};
use cvs_model::rundir::{RankWriter, Run, StepDir};
use cvs_model::terminal::say;

/// Saves the plan, and starts the step's one file: a driver writes for all nodes, under the name of the first.
pub fn begin(
    step: &StepDir,
    nodes: &[String],
    settings: &impl serde::Serialize,
    notes: Vec<String>,
) -> Result<RankWriter> {
    step.agree_on(&Plan {
        endpoints: nodes.iter().map(|node| Endpoint::of_node(node)).collect(),
        config: serde_json::to_value(settings)?,
        seed: 0,
        purpose: Purpose::Sweep,
        notes,
        mpi_library: None,
    })?;
    step.rank_writer(&nodes[0], 0)
}

/// Prints the verdict on one step, whatever else the run holds.
pub fn verdict(run_dir: &Path, step: &str) -> Result<u8> {
    let assessment = cvs_suites::assess_step(Run::read(run_dir)?, step);
    say(&format!("{}\nFor the page, run: cvs-report {}", summary::render(&assessment), run_dir.display()));
    Ok(assessment.verdict().code())
}

/// Of equally common ones, the largest: parts go missing.
pub fn most_common<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0) += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}
