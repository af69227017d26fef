//! What one launch of rccl-tests or nccl-tests printed. These types are part of the run directory's format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ending::Ending;
use crate::site_row::SiteRow;

/// One case of a step's plan, as it went on one group of nodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// In `rccl_pairwise`, its group ran again beside others, to see whether they slow it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_repeat: bool,
    /// Groups that ran side by side have the same.
    #[serde(default)]
    pub round: usize,
    /// Into the plan's cases.
    pub case: usize,
    pub nodes: Vec<String>,
    /// As it could be pasted into a shell; empty for an import.
    pub command: String,
    /// Where the tool's own output is.
    pub log: String,
    pub ending: Ending,
    pub transcript: Transcript,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    /// The program, where the text names it.
    pub program: Option<String>,
    /// How often the opening line was printed. Each separate MPI world prints its own.
    pub worlds: u32,
    /// The highest rank that was listed, plus one.
    pub ranks: Option<u32>,
    pub gpus_per_process: Option<u32>,
    /// The ranks form several groups, each with a collective of its own.
    pub is_split: bool,
    /// Each listed host, with its number of listed ranks.
    pub hosts: BTreeMap<String, u32>,
    pub gpu: Option<String>,
    pub versions: BTreeSet<String>,
    /// What rank 0 started with, of the variables that steer RCCL, UCX and MPI.
    pub environment: BTreeMap<String, String>,
    /// Each network that RCCL says it uses, with the hosts that say so.
    pub networks: BTreeMap<String, BTreeSet<String>>,
    /// The largest size, where the tool lowered it to fit GPU memory.
    pub reduced_to_bytes: Option<u64>,
    pub has_header: bool,
    pub measurements: Vec<Measurement>,
    /// Rows that were cut short, or that came after the most that are kept.
    pub lost_rows: u64,
    /// The first line of each kind of trouble, in the order in which they came.
    pub messages: Vec<Message>,
    pub finished: bool,
}

/// Half a row of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    /// From 0.
    pub cycle: u32,
    pub size_bytes: u64,
    pub data_type: String,
    /// `none` for a collective that does not reduce; empty where the table has no such cell.
    pub reduction: String,
    pub has_root: bool,
    pub in_place: bool,
    pub time_us: f64,
    /// GB/s.
    pub alg_bw: f64,
    pub bus_bw: f64,
    /// Wrong elements; `None` where the data was not checked.
    pub wrong: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// The name of the row of the catalogue that the line matched.
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site_row: Option<SiteRow>,
    pub text: String,
    /// Those that printed such a line, the first one first.
    pub hosts: Vec<String>,
}
