//! A module a suite: its config, its parsers, and what its records show. Nothing here does I/O.

mod absences;
mod assess;
pub mod catalogue;
pub mod criteria;
pub mod doctor;
pub mod explain;
pub mod fabric;
mod hardware;
pub mod health;
pub mod hostcheck;
pub mod ibperf;
pub mod infiniband;
mod observed;
mod overrides;
mod rank_lines;
pub mod rccl;
pub mod registry;
mod repairs;
pub mod resume;
mod saved_logs;
#[cfg(test)]
mod simulation;
pub mod train;
pub mod visit;
pub mod why;

pub use absences::ROLL_CALL;
pub use assess::{assess, assess_step, assess_steps, steps_of, steps_on_present_parts};
pub use overrides::Overrides;
