//! What `ledger.json` holds. The rules that change it are the judge's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::visit::{Counters, Fault, Measure, Source, Time};
use crate::part::Kind;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub nodes: BTreeMap<String, Node>,
    /// By kind and serial number, or else by node and device.
    pub parts: BTreeMap<String, Part>,
    /// Those that more than one part has shown, and that therefore name none.
    pub shared_serial_numbers: BTreeSet<String>,
    /// What the parts' figures are of.
    pub measures: Vec<Measure>,
    pub troubles: Vec<Trouble>,
    /// Oldest first.
    pub notices: Vec<Notice>,
    /// The latest visits, by time and id.
    pub recorded: VecDeque<String>,
    /// By reservation.
    pub holds: BTreeMap<String, Hold>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub model: Option<String>,
    pub leaf: Option<String>,
    /// The key of the part in each place; the server's place is empty.
    pub parts: BTreeMap<String, String>,
    /// When it last had the whole level.
    pub tested: Option<Time>,
    /// When it last had a part of it.
    pub visited: Time,
    /// The rungs that its last visit had no time or no partner for.
    pub owed: BTreeSet<String>,
    /// Why its last test proved less than it should.
    pub unknown: Option<String>,
    /// When it last sent to each leaf.
    pub met: BTreeMap<String, Time>,
    /// When Slurm last listed it, and why it was out of service then.
    pub listed: Time,
    pub reason: Option<String>,
    /// Oldest first.
    pub time_line: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Time,
    pub source: Source,
    pub event: Event,
    pub words: String,
    /// The same in a row are one entry, with the time of the first.
    pub count: u32,
    pub since: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Pass,
    Unknown,
    Fail,
    Repair,
    Drain,
    Return,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub kind: Kind,
    pub serial_number: Option<String>,
    /// Its node and device; `None` once it has been taken out.
    pub place: Option<(String, String)>,
    /// When it was last seen there, or taken out.
    pub seen: Time,
    /// By their place among the measures: the first, some between and the latest, each with its time.
    pub figures: BTreeMap<usize, Vec<(Time, f32)>>,
    pub counters: Option<Counters>,
    /// What its counters showed between its last two visits.
    pub rates: Vec<String>,
}

/// A fault over time. That of a node, a GPU or a NIC has one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trouble {
    /// As it was last seen.
    pub fault: Fault,
    pub first: Time,
    /// The latest that showed it.
    pub visits: Vec<String>,
    pub run_dir: Option<String>,
    /// The key of the part that it goes with.
    pub part: Option<String>,
    /// The nodes that a retest would need, and those that have had one.
    pub witnesses: BTreeSet<String>,
    pub retested: BTreeSet<String>,
    pub is_confirmed: bool,
    /// How often its node has failed, with passes between and no repair.
    pub spells: u32,
    pub passed: Option<Time>,
    pub repaired: Option<Time>,
    /// Its latest notice says that it is open.
    pub is_told: bool,
}

/// A finding that is new, or that was cleared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    /// Counts up from 1.
    pub id: u64,
    pub time: Time,
    pub is_new: bool,
    pub fault: Fault,
}

/// The nodes of a proof, each with the reason for which it is out of service.
pub type Hold = BTreeMap<String, String>;
