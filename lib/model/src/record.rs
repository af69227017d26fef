//! One line of a rank's file. A record holds what was seen, never a status, so that a run can be judged again.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::collective::Attempt;
use crate::health::BurnIn;
use crate::host::Host;
use crate::infiniband::Listing;
use crate::job::{Job, SoundJobs};
use crate::perftest::Side;
use crate::probes::Probed;
use crate::setup::Sight;
use crate::snapshot::Observation;
use crate::training::Part;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// The first line, which ties the file to its place in one run.
    Start(Start),
    /// This rank's config, where it is not the plan's.
    Config(serde_json::Value),
    /// All that was read of a node. Each fact is a value, or the reason why there is none.
    Host(Box<Host>),
    /// Values that this rank received from its peers.
    Pairs(Pairs),
    /// Messages from a peer that did not arrive as sent.
    WrongData(WrongData),
    /// What this rank measured of a group, a node or a device.
    Figure(Figure),
    /// Why a rank or a GPU could not take part.
    Trouble(Trouble),
    /// One launch of rccl-tests. The first node's file has those of all nodes.
    Collective(Box<Attempt>),
    /// One case of burn-in on one node.
    #[serde(rename = "exam")]
    BurnIn(Box<BurnIn>),
    /// One node's part in a case of training.
    Training(Box<Part>),
    /// One end of one run of perftest.
    Perftest(Box<Side>),
    /// A NIC that took part in the probes, or what it sent and counted in one round.
    Probed(Box<Probed>),
    /// Rank 0 saw the last round of this case of the plan end, retests and all.
    CaseEnded(usize),
    /// A node's description, or what changed on it during a test.
    Snapshot(Box<Observation>),
    /// One thing that the doctor saw.
    Setup(Sight),
    /// What one of InfiniBand's tools listed.
    #[serde(rename = "infiniband")]
    InfiniBand(Box<Listing>),
    /// What Slurm said of a user's job, and the errors in its output.
    Job(Box<Job>),
    SoundJobs(SoundJobs),
    /// The watchdog ended this rank while it waited for `peer`, or for everyone.
    Stalled {
        peer: Option<u32>,
        seconds: u64,
    },
    /// The last line; `records` counts those between the first and this.
    End {
        records: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub format: u32,
    pub run_id: String,
    pub step: String,
    pub node: String,
    pub rank: u32,
}

/// What this rank measured from each of `peers`, which index the plan's endpoints.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pairs {
    pub test: String,
    /// 0 for the sweep, then 1, 2... for the retests.
    pub attempt: u8,
    /// A pair that passed was measured again, to see whether good values repeat.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub control: bool,
    /// Its round of the sweep was run again, to see whether other traffic slows it. `attempt` then counts those.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,
    /// It is a retest that shared its round with others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub crowded: bool,
    /// The number of a further round that filled one uplink, to see whether any flow through it is fast.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fill: Option<u32>,
    pub peers: Vec<u32>,
    /// In a test between GPUs, the peer's and this rank's, which index the endpoints' GPUs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<(u32, u32)>,
    /// In a test of rings, how many ranks this rank's ring had.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ring: Option<u32>,
    pub values: Vec<f64>,
    /// The share of each measurement for which one of the two ranks waited for a CPU.
    pub cpu_wait: Vec<f32>,
}

impl Record {
    /// Adds it to `all`. A rank saves each value as it comes, and a million of those take far less room as a few records.
    pub fn add_to(self, all: &mut Vec<Record>) {
        match (all.last_mut(), self) {
            (Some(Record::Pairs(last)), Record::Pairs(more)) if last.goes_on_in(&more) => {
                last.peers.extend(more.peers);
                last.gpus.extend(more.gpus);
                last.values.extend(more.values);
                last.cpu_wait.extend(more.cpu_wait);
            }
            (_, record) => all.push(record),
        }
    }
}

impl Pairs {
    fn goes_on_in(&self, more: &Pairs) -> bool {
        let pass = |own: &Pairs| (own.attempt, own.control, own.repeat, own.crowded, own.fill, own.ring);
        let is_even = |own: &Pairs| {
            let gpus = if self.gpus.is_empty() { 0 } else { own.peers.len() };
            [own.values.len(), own.cpu_wait.len()] == [own.peers.len(); 2] && own.gpus.len() == gpus
        };
        self.test == more.test && pass(self) == pass(more) && is_even(self) && is_even(more)
    }
}

/// Messages from `peer` that did not hold what was sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrongData {
    pub test: String,
    pub peer: u32,
    /// As in `Pairs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpus: Option<(u32, u32)>,
    pub messages: usize,
}

/// What this rank measured of a group that it was part of, or of a part of its node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Figure {
    pub test: String,
    pub variant: String,
    /// As in `Pairs`.
    pub attempt: u8,
    pub control: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub repeat: bool,
    /// The name of the group, or of the node.
    pub trial: String,
    /// The ranks or pairs of the group, or 1.
    pub size: u32,
    /// Only figures of one class are compared.
    pub class: String,
    pub device: Option<String>,
    /// Where the data came from one rank.
    pub peer: Option<u32>,
    pub size_bytes: u64,
    pub value: f64,
    pub cpu_wait: f32,
    /// Results that did not hold what they should.
    pub wrong: usize,
    /// Of a whole node's memory: its channels by their kind, as EDAC names that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub channels: BTreeMap<String, u32>,
    /// Those that worked on its memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<u32>,
}

/// Why this rank, or one of its GPUs, could not take part in a test.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trouble {
    pub test: String,
    pub device: Option<String>,
    pub message: String,
    /// The device failed, as opposed to being absent, full or badly set up.
    pub is_fault: bool,
}

/// A measurement to six digits, which is more than any fabric repeats and keeps the files small.
pub fn rounded(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_values_of_one_pass_of_one_test_are_joined() {
        let one =
            |peer| Pairs { peers: vec![peer], values: vec![1.0], cpu_wait: vec![0.0], ..Pairs::default() };
        let others = [
            Pairs { test: "lat".into(), ..one(3) },
            Pairs { attempt: 1, ..one(3) },
            Pairs { control: true, ..one(3) },
            Pairs { repeat: true, ..one(3) },
            Pairs { crowded: true, ..one(3) },
            Pairs { fill: Some(0), ..one(3) },
            Pairs { ring: Some(2), ..one(3) },
            Pairs { gpus: vec![(0, 1)], ..one(3) },
            Pairs { values: Vec::new(), ..one(3) },
        ];
        for other in others {
            let mut all = Vec::new();
            [one(1), one(2), other, one(4)].into_iter().for_each(|own| Record::Pairs(own).add_to(&mut all));
            let peers = |record| if let Record::Pairs(own) = record { own.peers } else { Vec::new() };
            assert_eq!(Vec::from_iter(all.into_iter().map(peers)), [vec![1, 2], vec![3], vec![4]]);
        }
    }
}
