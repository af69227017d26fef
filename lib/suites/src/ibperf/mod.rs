//! perftest between NICs: the plan, its log, the retests, and the part to blame.

mod assess;
mod causes;
mod config;
mod counters;
mod heat;
mod imported;
pub mod log;
pub mod nics;
pub mod pairing;
pub mod plan;
mod retests;
mod signatures;
mod step;
#[cfg(test)]
mod tests;
mod trial;

pub use assess::{assess, finished_cases};
pub use config::{CASES, Config};
pub use heat::Heat;
pub use signatures::is_port_taken;

pub const SUITE: &str = "ibperf";
