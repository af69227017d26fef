//! The rules of a cluster over time: what a visit changes in the ledger, whom to test next, and when a node leaves
//! service or returns to it. They are pure functions of the ledger and the time.

pub mod parts;
pub mod plan;
pub mod record;
pub mod service;
#[cfg(test)]
mod tests;
pub mod time_line;
pub mod troubles;
pub mod view;
