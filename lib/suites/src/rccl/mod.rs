//! rccl-tests and nccl-tests: their config, their output in all its forms, and the rules that judge it.

pub mod any_file;
pub mod collectives;
pub mod config;
pub mod curves;
mod forecast;
mod gates;
pub mod groups;
pub mod log;
mod observe;
mod outcome;
pub mod plan;
mod rankings;
mod references;
pub mod result_files;
pub mod saved;
mod soundness;
pub mod sweep;
pub mod transport;

pub use config::Config;
pub use forecast::{finished_attempts, foresee};
pub use observe::{due_for_retest, observe, verdict_of};
pub use plan::SUITE;
pub use soundness::has_error;
