//! What one node printed while it trained. These types are part of the run directory's format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ending::Ending;
use crate::site_row::SiteRow;
use crate::tool_version::ToolVersion;

/// One node's part in one case, or one saved log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// Into the plan's cases.
    pub case: usize,
    pub node: String,
    pub is_retest: bool,
    /// The model of its GPUs.
    pub gpu: Option<String>,
    pub command: String,
    /// Where the whole output is.
    pub log: String,
    pub ending: Ending,
    pub transcript: Transcript,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transcript {
    pub framework: Option<Framework>,
    /// The trainer's, as read before it ran.
    pub version: Option<ToolVersion>,
    /// By rising number.
    pub steps: Vec<Step>,
    pub planned_steps: Option<u64>,
    /// Of all nodes together.
    pub devices: Option<u32>,
    pub sequence_length: Option<u64>,
    /// Those of Megatron's arguments that choose its precision.
    pub arguments: BTreeMap<String, String>,
    /// The share of a GPU's memory, where it is printed outside the steps.
    pub memory: Option<f64>,
    /// From the summary of ROCm's script.
    pub mean_tokens_per_gpu: Option<f64>,
    pub errors: Vec<ErrorLine>,
    /// The place of the last step's line, counted as `ErrorLine::place` is.
    pub last_step_place: u64,
    pub network: Network,
}

/// What RCCL says of its network, and what the container was seen to lack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    /// Each with the hosts that say so.
    pub used: BTreeMap<String, BTreeSet<String>>,
    /// Of its widest communicator.
    pub nodes: Option<u32>,
    /// The line that says that it found no RDMA device.
    pub no_device: Option<String>,
    pub is_tcp_chosen: bool,
    pub lack_of_nics: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Framework {
    Jax,
    Megatron,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub number: u64,
    pub loss: Option<f64>,
    pub flaw: Option<Flaw>,
    pub seconds: Option<f64>,
    pub tflops_per_gpu: Option<f64>,
    pub tokens_per_gpu: Option<f64>,
    /// A share of the whole.
    pub memory: Option<f64>,
    pub global_batch: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    LossNotFinite,
    /// Megatron leaves a NaN loss out of its line.
    NoLoss,
    GradientNotFinite,
    Skipped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorLine {
    /// The name of the row of the catalogue that it matched.
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site_row: Option<SiteRow>,
    pub text: String,
    /// Counts the lines of all nodes as they arrived, so that no clocks need agree.
    pub place: u64,
}

impl Framework {
    pub fn name(self) -> &'static str {
        if self == Framework::Jax { "jax" } else { "megatron" }
    }

    pub fn first_step(self) -> u64 {
        u64::from(self == Framework::Megatron)
    }
}

impl Transcript {
    /// What really ran, which the script may have chosen for itself.
    pub fn precision(&self) -> Option<&'static str> {
        let is = |name: &str, value: &str| self.arguments.get(name).map(|given| given == value);
        Some(match (is("fp4", "None"), is("fp8", "None")?) {
            (Some(false), _) => "MXFP4",
            (_, false) if is("fp8_recipe", "mxfp8") == Some(true) => "MXFP8",
            (_, false) => "FP8",
            _ if is("fp16", "True") == Some(true) => "FP16",
            _ => "BF16",
        })
    }
}
