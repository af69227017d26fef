//! ClusterKit's tests: pairs, collectives, rings, memory and GPUs.

mod all_rails;
mod catalogue;
mod config;
#[cfg(test)]
mod congestion_tests;
mod coverage;
mod directions;
mod figures;
mod limits;
pub mod nics;
mod observe;
pub mod pairing;
pub mod probes;
mod recorded;
mod results;
mod rounds;
mod settings;
mod show;
mod sites;
pub mod soak;
#[cfg(test)]
pub(crate) mod tests;
#[cfg(test)]
mod trial_tests;
pub mod trials;

pub use all_rails::do_rails_share_nothing;
pub use catalogue::{ALL_RAILS, Carrier, SUITE, Shape, Test, WHOLE_RAIL};
pub use config::Config;
pub use observe::{is_settled, observe};
pub use results::SweepResults;
pub use rounds::{Assignment, Pass, rings};
pub use settings::{Kernel, Limits, Load, Pairing, Settings};
