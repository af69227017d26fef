//! The step in the run directory, for a live run or an import, and the verdict on it.

use std::path::Path;

use anyhow::Result;
use cvs_judge::summary;
use cvs_model::plan::{Endpoint, Plan, Purpose};
use cvs_model::rundir::{RankWriter, Run, StepDir};
use cvs_model::terminal::say;
use cvs_suites::rccl::plan::Settings;

/// Saves the plan, and starts the step's one file: a driver writes for all nodes, under the name of the first.
pub fn begin(
    step: &StepDir,
    nodes: &[String],
    settings: &Settings,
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
