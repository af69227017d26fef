//! `rccl_pairwise`: all-reduce on groups of nodes, each held against the groups of its size, so no limit is needed.

mod observe;
mod search;
#[cfg(test)]
pub(crate) mod tests;
mod trials;

pub use search::FURTHER_ROUNDS;
pub use trials::{Group, Trials};
