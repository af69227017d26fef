//! Training with MaxText and Megatron-LM: recipes, logs and rules.

mod config;
mod figures;
mod limits;
pub mod log;
mod network;
mod observe;
mod outcome;
mod plan;
pub mod recipe;
mod run;
#[cfg(test)]
mod tests;

pub use config::Config;
pub use figures::FEWEST_STEPS;
pub use limits::check_thresholds;
pub use observe::{checks_of, due_for_retest, observe, parts_of};
pub use plan::{CONTAINER, Case, SUITE, Settings, not_made};
