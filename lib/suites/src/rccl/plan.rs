//! What a step sets out to run. Results are held against this.

use std::collections::BTreeMap;

use cvs_judge::sweep::settings_line;
use cvs_model::collective::{Attempt, Transcript};
use cvs_model::ending::Ending;
use cvs_model::snapshot::{Description, Links};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::collectives::Collective;
use super::config::{Limits, Options};
use super::sweep::Setting;
use crate::hardware;
use crate::hostcheck::snapshot::Watch;

pub const SUITE: &str = "rccl";
pub const TRANSPORT: &str = "transport";
pub const HOST_INFO: &str = "hostinfo";
pub const NETWORK_INFO: &str = "networkinfo";
/// The test of a log that does not say which collective it is of.
pub const UNNAMED: &str = "collective";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub cases: Vec<Case>,
    /// `None` for an import, which asks for nothing.
    pub layout: Option<Layout>,
    /// For `rccl_pairwise`, which chooses its groups as it goes: the switches above each node.
    #[serde(default)]
    pub pairwise: Option<BTreeMap<String, Vec<String>>>,
    /// For an import: those that the config asks for.
    pub least_ranks: Option<u32>,
    /// `hostinfo` and `networkinfo`, if they were asked for.
    pub collects: Vec<String>,
    pub limits: Limits,
    /// That of the nodes, for where the limits name none.
    pub found_nic_model: Option<String>,
    /// The hardware that each node is held to.
    #[serde(default)]
    pub links: BTreeMap<String, Links>,
    pub watch: Watch,
}

pub fn expected_links(nodes: &BTreeMap<String, Description>) -> BTreeMap<String, Links> {
    let own = nodes.iter().map(|(node, own)| (node.as_str(), own.links.clone())).collect_vec();
    nodes.keys().cloned().zip(hardware::expected(&own, hardware::total_rate)).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Every case runs on each of these.
    pub groups: Vec<Vec<String>>,
    pub gpus_per_node: u32,
    /// Those that the nodes have and the job was not given.
    pub hidden_gpus: u32,
    /// Slurm gave the job no GPU, and so may be hiding them.
    pub has_no_gres: bool,
    pub options: Options,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Case {
    /// The program, or `transport`.
    pub test: String,
    /// Empty for an import, whose table may have several.
    pub data_type: String,
    pub setting: Setting,
    /// For an import: the file, and which of its runs.
    pub origin: Option<String>,
}

impl Case {
    pub fn collective(&self) -> Option<&'static Collective> {
        Collective::of_program(&self.test)
    }

    /// A brief launch with RCCL's log turned up, which shows the network that it chose.
    pub fn is_transport(&self) -> bool {
        self.test == TRANSPORT
    }

    pub fn is_judged_in_place(&self) -> bool {
        self.collective().is_none_or(Collective::is_judged_in_place)
    }

    pub fn label(&self) -> String {
        let origin = self.origin.as_ref().map(|origin| format!("in {origin}")).unwrap_or_default();
        let data_type = if self.is_transport() { "" } else { &self.data_type };
        let parts = [self.test.as_str(), data_type, &settings_line(&self.setting), &origin];
        parts.into_iter().filter(|part| !part.is_empty()).join(" ")
    }
}

/// An attempt with no command and no output.
pub fn not_made(case: usize, nodes: &[String], ending: Ending) -> Attempt {
    let (command, log) = (String::new(), String::new());
    Attempt {
        is_repeat: false,
        round: 0,
        case,
        nodes: nodes.into(),
        command,
        log,
        ending,
        transcript: Transcript::default(),
    }
}
