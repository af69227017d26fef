//! What a node's burn-in showed. These types are part of the run directory's format.
//!
//! A GPU is named by its PCI address where that is known, and else as its tool names it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ending::Ending;
use crate::host::PcieLink;
use crate::site_row::SiteLine;
use crate::tool_version::ToolVersion;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TestedGpu {
    pub address: String,
    pub model: String,
    pub serial_number: Option<String>,
    /// It has a link to every other GPU of its node, by design.
    pub is_in_a_full_mesh: bool,
    /// Its model as the bus names it, where a test has all of it: it is neither virtual nor cut into partitions.
    #[serde(default)]
    pub whole_model: Option<String>,
    /// What its way to the host was built for.
    #[serde(default)]
    pub pcie: Option<PcieLink>,
}

/// One case on one node, or one saved log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BurnIn {
    pub case: String,
    /// For a saved log, the name that stands for its node.
    pub origin: Option<String>,
    pub gpus: Vec<TestedGpu>,
    pub command: String,
    /// What its tool said before it was run.
    #[serde(default)]
    pub version: Option<ToolVersion>,
    pub ending: Ending,
    pub transcript: Transcript,
    pub traces: Vec<Trace>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    /// The GPU's, where the text names it.
    pub model: Option<String>,
    pub readings: Vec<Reading>,
    pub complaints: Vec<Complaint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub site_lines: Vec<SiteLine>,
    /// What a whole run has and this one lacks.
    pub gaps: Vec<String>,
    /// For each part that is to cover every GPU, those that it gave a result for.
    pub covered: BTreeMap<String, BTreeSet<String>>,
    /// The same, where the tool gives only their number.
    pub counted: BTreeMap<String, usize>,
    /// By GPU: what was computed with which library, and the checksum of the answer.
    pub answers: BTreeMap<String, (String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    pub metric: String,
    pub variant: String,
    pub device: Option<String>,
    /// The other end of a link: a GPU, or such as `CPU 00`.
    pub peer: Option<String>,
    pub value: f64,
    pub unit: String,
    /// It is a speed that healthy GPUs of one model have in common.
    pub is_comparable: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Complaint {
    pub kind: ComplaintKind,
    pub device: Option<String>,
    pub peer: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ComplaintKind {
    /// The tool's verdict on the hardware, or a GPU's own error.
    Failed,
    WrongData,
    /// The tool finds no direct link between two GPUs.
    NoLink,
    /// The tool broke, and does not say that the hardware did.
    Error,
    /// It cannot test this, for want of privilege, a library or support for the hardware.
    Refused,
    /// It does not take our flags, our variables or its configuration.
    BadOptions,
}

/// One sensor of one GPU through a case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trace {
    pub device: String,
    pub sensor: Sensor,
    /// Each value is the worst of so many seconds.
    pub seconds_a_value: u32,
    pub values: Vec<Option<f32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sensor {
    /// Degrees Celsius.
    Temperature,
    /// Watts.
    Power,
    /// MHz.
    Clock,
    /// Per cent of the time for which heat held the clock down.
    Throttling,
}

impl BurnIn {
    /// With nothing seen yet.
    pub fn new(case: &str, ending: Ending) -> BurnIn {
        let (gpus, command, transcript, traces) = Default::default();
        BurnIn { case: case.into(), origin: None, gpus, command, version: None, ending, transcript, traces }
    }
}

impl Reading {
    pub fn between(self, device: Option<&str>, peer: Option<&str>) -> Reading {
        Reading { device: device.map(String::from), peer: peer.map(String::from), ..self }
    }

    pub fn comparable_if(self, is_comparable: bool) -> Reading {
        Reading { is_comparable, ..self }
    }
}

impl Transcript {
    /// Gives each GPU that `address_of` knows its address.
    pub fn rename(&mut self, address_of: &BTreeMap<String, String>) {
        let named = |name: &String| address_of.get(name).unwrap_or(name).clone();
        let of_readings =
            self.readings.iter_mut().flat_map(|reading| [&mut reading.device, &mut reading.peer]);
        let of_complaints =
            self.complaints.iter_mut().flat_map(|complaint| [&mut complaint.device, &mut complaint.peer]);
        of_readings.chain(of_complaints).flatten().for_each(|name| *name = named(name));
        self.covered.values_mut().for_each(|gpus| *gpus = gpus.iter().map(named).collect());
    }
}
