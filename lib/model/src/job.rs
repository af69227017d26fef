//! What Slurm and its output say of how a user's job ended. These types are part of the run directory's format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::site_row::SiteRow;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    /// `None` where only its logs were given.
    pub slurm: Option<SlurmJob>,
    /// The files that were read.
    pub logs: Vec<String>,
    pub output: Output,
    /// What each node showed when it was read, or why it was not.
    pub sights: BTreeMap<String, Result<Sight, String>>,
    /// A flag asked for those.
    pub are_sights_owed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sight {
    /// In seconds since 1970, as are the times of a job.
    pub booted: u64,
    /// Its kernel log has only the events of the job's time.
    pub host: Host,
}

/// Where the jobs of some days ran that ended well, by `size_class`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SoundJobs(pub BTreeMap<u32, Placements>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Placements {
    pub jobs: usize,
    /// How many of them each node was in.
    pub nodes: BTreeMap<String, usize>,
}

impl SoundJobs {
    /// Jobs within a factor of two are placed alike.
    pub fn size_class(nodes: &[String]) -> u32 {
        nodes.len().max(1).ilog2()
    }

    pub fn add(&mut self, nodes: &[String]) {
        let own = self.0.entry(SoundJobs::size_class(nodes)).or_default();
        own.jobs += 1;
        nodes.iter().for_each(|node| *own.nodes.entry(node.clone()).or_default() += 1);
    }

    pub fn count(&self) -> usize {
        self.0.values().map(|own| own.jobs).sum()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlurmJob {
    pub id: String,
    /// Such as `FAILED` or `TIMEOUT`.
    pub state: String,
    pub exit_code: String,
    pub nodes: Vec<String>,
    pub tasks: u32,
    pub start: Option<u64>,
    /// `None` while it runs.
    pub end: Option<u64>,
    pub partition: String,
    /// Those of its nodes that Slurm lost while it ran, each with its reason.
    pub lost: BTreeMap<String, String>,
    /// Those that Slurm found dead soon after its end.
    pub lost_later: BTreeMap<String, String>,
    pub directory: String,
    /// What followed `sbatch`, or at least the script, where that is known.
    #[serde(serialize_with = "crate::secrets::save_words")]
    pub submitted: Vec<String>,
    /// Where its output should be.
    pub files: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Output {
    /// In the order in which each first came.
    pub errors: Vec<ErrorLine>,
    /// The node of each rank, as far as the output tells.
    pub hosts: BTreeMap<u32, String>,
    /// The GPU of each rank, by its PCI address or else its number.
    pub gpus: BTreeMap<u32, String>,
    /// How many ranks there were at least.
    pub ranks: u32,
    /// The ranks that timed out, each with the number and the name of its collective if it said them.
    pub waiting: BTreeMap<u32, Option<(u64, String)>>,
    /// The ranks that others said they waited for.
    pub awaited: BTreeSet<u32>,
    /// Those that said, when others timed out, that they had no collective under way.
    pub idle: BTreeSet<u32>,
    /// Its last words are those of a program that came to its end by itself.
    pub has_ended: bool,
}

/// The first line of one cause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ErrorLine {
    /// The name of its row of the catalogue.
    pub cause: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site_row: Option<SiteRow>,
    pub line: String,
    pub rank: Option<u32>,
    /// The launcher's task that printed it, or that it tells of.
    pub task: Option<u32>,
    /// Where it happened, which need not be where it was printed.
    pub nodes: Vec<String>,
    /// The NIC or the GPU that it names.
    pub device: Option<String>,
    pub count: usize,
    pub has_a_traceback: bool,
    /// The bytes of output between the last one like it and the job's first fatal line, or else the end of its file.
    pub distance: u64,
}
