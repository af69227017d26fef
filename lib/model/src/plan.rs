//! What a run and each of its steps set out to do. Results are held against this, so silence shows as missing.

use std::collections::BTreeMap;
use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::host::{NicLink, PcieLink};
use crate::repair::Repair;
use crate::secrets::save_words;

/// `run.json`, as its first writer saw the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub created: String,
    pub version: String,
    pub suites: Vec<String>,
    /// Empty where the run was announced before it had nodes: those of its steps are then expected.
    pub nodes: Vec<String>,
    /// How many nodes such a run was asked to have, if that was said.
    #[serde(default)]
    pub least_nodes: usize,
}

/// `launch.json`: written before anything starts, so that a step which never starts is still expected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub suite: String,
    pub nodes: Vec<String>,
    /// UTC to the microsecond; it orders the steps.
    pub started: String,
    #[serde(serialize_with = "save_words")]
    pub command: Vec<String>,
    /// What the supervisor saw go wrong.
    pub trouble: Option<String>,
    /// The user or Slurm ended the run during this step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_interrupted: bool,
    /// The supervisor's host, until it has seen the step end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub open_on: Option<String>,
    /// What followed `cvs run`, for running it again.
    #[serde(default, skip_serializing_if = "Vec::is_empty", serialize_with = "save_words")]
    pub request: Vec<String>,
    /// Nodes that were dropped before this step, and whose results it therefore does not owe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// Pairs of nodes between which nothing passes, and whose values it therefore does not owe.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dead_paths: Vec<[String; 2]>,
    /// The probes saw the flows of a leaf spread over several uplinks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_several_routes: bool,
    /// A step that has these is a roll call, and has nothing else.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absences: Vec<Absence>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
    /// It probes the paths before the suite's own launches, and stands for none of those.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_probes: bool,
    /// Other rails were measured beside it, so its retests are left to a later step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_only_a_sweep: bool,
    /// The one NIC of each node that this step uses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rail: Option<String>,
    /// Steps that are to follow this one, by rail; `None` is a step for the tests that use no one rail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub followed_by: Vec<Option<String>>,
    /// The waivers and the sign-off that the supervisor was given, which hold for the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "terms")]
    pub criteria: Option<serde_json::Value>,
    /// What the supervisor has to tell a reader of the report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Of an import: what each of `nodes` stands for.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub logs: BTreeMap<String, SavedLog>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SavedLog {
    /// Else its name is that of a file, which means nothing to Slurm.
    pub is_a_node: bool,
    /// Why its text cannot be read with certainty.
    pub doubt: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Absence {
    pub nodes: Vec<String>,
    pub kind: AbsenceKind,
    /// What was seen, in words.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AbsenceKind {
    /// It was expected, and the job does not have it.
    NotAllocated,
    /// It runs no task, or Slurm has taken it from the job.
    Unresponsive,
    /// It runs tasks, and no message passes between them and the other nodes.
    CutOff,
    /// They reach other nodes, but not each other.
    NoPath,
    /// It has no NIC of the step's rail.
    NoRail,
    /// It has failed an earlier suite, and would spoil its partners' results.
    Faulty,
    /// The set-up has a fault that would fail healthy nodes in this suite.
    NotSetUp,
    /// The suite does not apply, or was not asked for.
    Skipped,
}

/// UTC to the microsecond.
pub fn now() -> String {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string()
}

impl Manifest {
    pub(crate) fn new(suites: Vec<String>, nodes: Vec<String>, least_nodes: usize) -> Manifest {
        Manifest { created: now(), version: env!("CARGO_PKG_VERSION").into(), suites, nodes, least_nodes }
    }
}

impl Launch {
    pub fn now(suite: &str, nodes: Vec<String>, command: Vec<String>) -> Launch {
        Launch { suite: suite.into(), nodes, started: now(), command, ..Launch::default() }
    }

    /// Those that the operator had mended before this step.
    pub fn repaired_nodes(&self) -> &[String] {
        self.repair.as_ref().map_or(&[], |repair| &repair.nodes)
    }
}

/// `plan.json`: written by the ranks once they know each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// By rank, for an MPI step; one a node otherwise.
    pub endpoints: Vec<Endpoint>,
    /// The suite's settings, with flags and defaults applied.
    pub config: serde_json::Value,
    /// Payloads derive from it.
    pub seed: u64,
    pub purpose: Purpose,
    /// What a reader of the report should know, such as a config key that was ignored.
    pub notes: Vec<String>,
    pub mpi_library: Option<String>,
}

impl Plan {
    /// With one endpoint a node.
    pub fn of_nodes(nodes: &[String], settings: &impl Serialize, notes: Vec<String>) -> anyhow::Result<Plan> {
        let endpoints = nodes.iter().map(|node| Endpoint::of_node(node)).collect();
        let config = serde_json::to_value(settings)?;
        Ok(Plan { endpoints, config, seed: 0, purpose: Purpose::Sweep, notes, mpi_library: None })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Sweep,
    /// It goes on where an earlier step stopped.
    Rerun,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub node: String,
    /// Tells apart the ranks that share a node.
    pub device: Option<String>,
    /// From the top of Slurm's topology down to the leaf.
    pub switches: Vec<String>,
    /// The rate of the rail's RDMA port, or of the node's fastest active one, on a PCI device.
    pub line_rate_gbit_per_s: Option<f64>,
    /// The narrowest link above that port, as it was built.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pcie: Option<PcieLink>,
    /// The PCI addresses of the GPUs that this rank tests.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<String>,
}

impl Endpoint {
    pub fn of_node(node: &str) -> Endpoint {
        Endpoint { node: node.into(), ..Endpoint::default() }
    }

    pub fn nic_link(&self) -> Option<NicLink> {
        Some(NicLink { gbit_per_s: self.line_rate_gbit_per_s?, pcie: self.pcie })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.device {
            Some(device) => write!(formatter, "{}:{device}", self.node),
            None => formatter.write_str(&self.node),
        }
    }
}
