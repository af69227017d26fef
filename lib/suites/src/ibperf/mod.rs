//! perftest between NICs: the plan, its log, the retests, and the part to blame.

mod config;
mod counters;
mod faults;
mod imported;
mod limits;
pub mod log;
pub mod nics;
mod observe;
pub mod pairing;
pub mod plan;
mod retests;
pub mod rounds;
mod runs;
mod show;
#[cfg(test)]
pub(crate) mod tests;
mod trial;

pub use config::{CASES, Config};
pub use faults::{is_port_taken, needs_the_second_way};
pub use observe::{broken_nics, finished_cases, observe};
pub use plan::SUITE;
pub use runs::CaseRuns;
