//! What a step of this suite sets out to do, as its plan holds it.

use std::fmt;

use cvs_judge::Better;
use cvs_model::host::PcieLink;
use cvs_model::size;
use cvs_model::tool_version::ToolVersion;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub const SUITE: &str = "ibperf";
pub const CONNECTIVITY: &str = "connectivity";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub cases: Vec<Case>,
    pub nics: Vec<Nic>,
    pub limits: Limits,
    /// No NIC reaches one of another rail.
    pub rail_only: bool,
    /// What keeps a node, or its GPUs, out of the test.
    pub gaps: Vec<Gap>,
    /// Each node's perftest.
    #[serde(default)]
    pub versions: Vec<(String, ToolVersion)>,
    /// Each NIC stands for a saved log.
    pub is_import: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    /// A program, or the connectivity mesh.
    pub test: String,
    pub size_bytes: u64,
    /// `None` for a latency.
    pub queue_pairs: Option<u32>,
    pub is_bidirectional: bool,
    /// `None` for a saved log.
    pub pairing: Option<Pairing>,
}

impl Case {
    pub fn program(&self) -> &str {
        if self.test == CONNECTIVITY { "ib_write_bw" } else { &self.test }
    }

    pub fn better(&self) -> Better {
        if self.test.ends_with("_lat") { Better::Lower } else { Better::Higher }
    }

    /// Each pair runs twice, so that each NIC is seen to send and to receive.
    pub fn runs_both_ways_in_turn(&self) -> bool {
        self.queue_pairs.is_some() && !self.is_bidirectional
    }

    /// It tells the case from every other.
    pub fn id(&self) -> String {
        format!("{} {} {}", self.test, self.size_bytes, self.variant())
    }

    pub fn variant(&self) -> String {
        let words = [
            self.queue_pairs.map(|count| format!("qps={count}")),
            self.is_bidirectional.then(|| "bidirectional".into()),
            self.pairing.map(|pairing| pairing.to_string()),
        ];
        words.into_iter().flatten().join(" ")
    }
}

impl fmt::Display for Case {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} at {}", self.test, size::format(self.size_bytes))?;
        let many = self.queue_pairs.filter(|&count| count > 1);
        many.map_or(Ok(()), |count| write!(formatter, " on {count} queue pairs"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Pairing {
    /// Each node with the next and the one before, rail by rail
    #[value(alias = "neighbors")]
    Neighbours,
    /// Each node with two under other leaf switches
    Leaves,
    /// Each node with every other
    All,
    /// Each NIC with those of the next node's other rails
    Rails,
    /// The NICs of one node with each other
    Loopback,
}

/// One RDMA port that is to be tested.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Nic {
    pub rank: u32,
    pub node: String,
    pub device: String,
    pub port: u32,
    /// NICs of one rail are each other's partners.
    pub rail: usize,
    pub is_roce: bool,
    pub gid_index: Option<u32>,
    /// `None` for a software device.
    pub pci_id: Option<String>,
    pub gbit_per_s: Option<f64>,
    /// The narrowest link above it or its GPU, as that was built.
    pub pcie: Option<PcieLink>,
    /// The PCI address of the GPU whose memory it moves.
    pub gpu: Option<String>,
    /// From the top of the topology down to the leaf.
    pub switches: Vec<String>,
    pub problem: Option<Problem>,
}

/// Port 1 goes without saying.
pub fn port_name(device: &str, port: u32) -> String {
    if port > 1 { format!("{device}:{port}") } else { device.into() }
}

impl Nic {
    pub fn name(&self) -> String {
        port_name(&self.device, self.port)
    }

    pub fn describe(&self) -> String {
        let link = self.gid_index.map_or("InfiniBand".into(), |index| format!("RoCE, GID {index}"));
        let memory = self.gpu.as_ref().map_or("host memory".into(), |gpu| format!("the memory of GPU {gpu}"));
        format!("{}: {link}, {memory}", self.name())
    }

    /// NICs of one kind should be equally fast.
    pub fn kind(&self) -> String {
        let memory = if self.gpu.is_some() { "GPU" } else { "host" };
        format!(
            "{} with {memory} memory",
            self.pci_id.as_deref().map_or("software RDMA", crate::hostcheck::models::common_name)
        )
    }
}

impl fmt::Display for Nic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.node, self.name())
    }
}

/// Why a NIC cannot take part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    #[strum(to_string = "its link is down (the port's state is {0})")]
    Down(String),
    /// Nodes or GPUs like this one have it.
    #[strum(to_string = "it is missing: {0}")]
    Missing(String),
    #[strum(transparent)]
    NoGid(String),
    /// Nothing is known against it.
    #[strum(transparent)]
    Untestable(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gap {
    pub node: String,
    pub test: String,
    pub reason: String,
    /// Nobody asked for what is lacking.
    pub is_expected: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub btol: Option<f64>,
    pub ltol: Option<f64>,
    /// The least share of the NIC's rate; 0 sets no limit from the hardware.
    pub floor: Option<f64>,
    pub expected: Vec<Expected>,
}

/// In Gb/s or microseconds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expected {
    pub program: String,
    pub size_bytes: u64,
    /// `None` holds for any number.
    pub queue_pairs: Option<u32>,
    pub value: f64,
}

impl Expected {
    pub fn holds_for(&self, case: &Case) -> bool {
        (&self.program, self.size_bytes) == (&case.test, case.size_bytes)
            && self.queue_pairs.is_none_or(|count| Some(count) == case.queue_pairs)
    }
}
