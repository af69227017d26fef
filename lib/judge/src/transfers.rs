//! Judged values of transfers between two NICs.

use std::collections::BTreeMap;

use crate::check::Status;
use crate::pairwise::{Better, Limit};

pub const BANDWIDTH: &str = "bw_avg";
pub const MESSAGE_RATE: &str = "msg_rate";
pub const LATENCY: &str = "lat_avg";

pub type Values = BTreeMap<String, f64>;

pub fn unit_of(metric: &str) -> &'static str {
    match metric.split('_').next() {
        Some("bw") => "Gb/s",
        Some("lat") => "us",
        _ => "Mpps",
    }
}

/// One program's values at one size and variant.
pub struct Transfers {
    pub suite: &'static str,
    pub test: String,
    pub size_bytes: u64,
    /// `None` for a latency.
    pub queue_pairs: Option<u32>,
    /// The queue pairs, the direction and the pairing.
    pub variant: String,
    pub better: Better,
    pub limits: Vec<Limit>,
    /// The latest run of each pair.
    pub pairs: Vec<Transfer>,
    /// Each NIC's best run if it passed, and else its last.
    pub nics: Vec<Transfer>,
}

impl Transfers {
    /// The one that is judged.
    pub fn metric(&self) -> &'static str {
        if self.better == Better::Higher { BANDWIDTH } else { LATENCY }
    }

    /// Of the NICs, rising.
    pub fn sorted(&self, metric: &str) -> Vec<f64> {
        let mut values = Vec::from_iter(self.nics.iter().filter_map(|nic| nic.values.get(metric).copied()));
        values.sort_by(f64::total_cmp);
        values
    }
}

#[derive(Clone, Debug)]
pub struct Transfer {
    pub node: String,
    pub device: String,
    /// The node and the device.
    pub peer: Option<(String, String)>,
    pub in_gpu_memory: bool,
    /// Empty where the run gave no row.
    pub values: Values,
    pub status: Status,
}
