//! Judged values that belong to no pair: one for each group of nodes, node or device.

use crate::check::Status;
use crate::pairwise::{Better, Limit};

/// One test's values of one variant.
pub struct Figures {
    pub suite: &'static str,
    pub test: &'static str,
    pub metric: &'static str,
    pub unit: &'static str,
    pub better: Better,
    pub size_bytes: u64,
    pub variant: String,
    pub rail: Option<String>,
    /// How the figure was taken, for the reader.
    pub method: String,
    pub rows: Vec<Row>,
    pub limits: Vec<Limit>,
}

#[derive(Clone, Debug)]
pub struct Row {
    pub label: String,
    pub nodes: Vec<String>,
    /// A part of the node.
    pub device: Option<String>,
    /// What the nodes did together, such as the name of their scope.
    pub group: Option<String>,
    /// Into the limits, for a value that is judged.
    pub class: Option<usize>,
    pub value: f64,
    /// The first value, where a retest followed it.
    pub first: Option<f64>,
    /// Of all the transfers whose mean `value` is.
    pub sum: Option<f64>,
    pub status: Status,
}
