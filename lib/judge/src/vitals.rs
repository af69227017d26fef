//! Judged values of the GPUs within nodes, and their sensors over time.

use cvs_model::health::Trace;

use crate::check::Status;
use crate::pairwise::Limit;

/// One metric and variant of one test, on one model of GPU.
pub struct Vitals {
    pub suite: &'static str,
    pub test: String,
    pub model: String,
    pub metric: String,
    pub variant: String,
    pub unit: String,
    /// Healthy GPUs have it in common, or it has a floor.
    pub is_a_speed: bool,
    /// `None` where the values are only shown.
    pub limit: Option<Limit>,
    pub rows: Vec<Vital>,
}

pub struct Vital {
    pub node: String,
    pub device: Option<String>,
    pub peer_device: Option<String>,
    pub value: f64,
    pub status: Status,
}

pub struct Telemetry {
    pub test: String,
    pub node: String,
    pub trace: Trace,
}
