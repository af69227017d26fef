//! What one end of one run of perftest showed. These types are part of the run directory's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ending::Ending;
use crate::site_row::SiteLine;

/// The client's or the server's part of a run. Each is saved by the rank that started it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Side {
    /// Into the plan's cases.
    pub case: usize,
    /// Counted within the case, through the sweep and then its retests.
    pub round: usize,
    pub is_retest: bool,
    /// A round of the sweep was run again, to see whether other traffic slows its pairs.
    #[serde(default)]
    pub is_repeat: bool,
    /// Into the plan's NICs.
    pub client: usize,
    pub server: usize,
    pub is_client: bool,
    pub ending: Ending,
    /// The port was no longer active.
    pub lost_its_link: bool,
    pub wanted_gpu_memory: bool,
    #[serde(default)]
    pub way: Way,
    pub transcript: Transcript,
}

/// A NIC reaches a GPU's memory by a peer memory module or by dma-buf, and only a try shows which a node has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    /// There is no other to try.
    #[default]
    Only,
    First,
    /// The first was refused. This run takes the place of that one.
    Second,
}

impl Side {
    pub fn nic(&self) -> usize {
        if self.is_client { self.client } else { self.server }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    /// Such as `ib_write_bw`.
    pub program: Option<String>,
    pub device: Option<String>,
    pub is_bidirectional: bool,
    pub queue_pairs: Option<u32>,
    pub mtu: Option<u32>,
    pub has_gpu_buffer: bool,
    pub rows: Vec<Row>,
    /// The rule under the table was printed.
    pub has_ended: bool,
    /// The first few lines that may tell of an error.
    pub errors: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub site_lines: Vec<SiteLine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub size_bytes: u64,
    pub iterations: u64,
    /// By metric, in Gb/s, Mpps and microseconds, whatever was printed.
    pub values: BTreeMap<String, f64>,
}
