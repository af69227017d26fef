//! Saved logs as a step of a run.

use std::path::Path;

use anyhow::Result;
use cvs_model::plan::{Endpoint, Launch, Plan, Purpose};
use cvs_model::record::Record;
use cvs_model::rundir::StepDir;

use crate::task;

/// A node's name must fit in a file's.
const MOST_NAME_BYTES: usize = 70;

/// A log that names no node stands for it.
pub fn name_of(path: &Path) -> String {
    let name = path.display().to_string();
    name[name.ceil_char_boundary(name.len().saturating_sub(MOST_NAME_BYTES))..].into()
}

/// Writes all the records under the first node's name, and gives the step's id.
pub fn save(
    run_dir: &Path,
    suite: &str,
    nodes: &[String],
    config: serde_json::Value,
    notes: Vec<String>,
    records: impl IntoIterator<Item = Record>,
) -> Result<String> {
    let id = task::fresh_step_id(suite);
    let step = StepDir::join(run_dir, &id, &Launch::now(suite, nodes.into(), task::arguments()))?;
    let endpoints = nodes.iter().map(|node| Endpoint::of_node(node)).collect();
    step.agree_on(&Plan { endpoints, config, seed: 0, purpose: Purpose::Sweep, notes, mpi_library: None })?;
    let mut writer = step.rank_writer(&nodes[0], 0)?;
    records.into_iter().try_for_each(|record| writer.append(&record))?;
    writer.finish()?;
    Ok(id)
}
