//! One run, shrunk to its findings and figures. These types are part of the ledger's format.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::part::{Cure, Kind};
use crate::snapshot::Line;

/// Seconds since 1970.
pub type Time = u64;

pub const HOUR: Time = 3600;
pub const DAY: Time = 24 * HOUR;

pub fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// Of a time as a run directory has it.
pub fn time_of(text: &str) -> Option<Time> {
    Some(humantime::parse_rfc3339(text).ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_secs())
}

/// UTC, such as `2026-12-31T14:02:42Z`.
pub fn date(time: Time) -> String {
    const YEAR_9999: Time = 253_370_764_800;
    humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(time.min(YEAR_9999)))
        .to_string()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// An operator's own, such as an acceptance.
    #[default]
    Run,
    Patrol,
    /// A suspect's failed tests again, with known-good partners.
    Retest,
    Proof,
    /// The host checks of one node, as a prolog makes them.
    Check,
    /// A user's job that died.
    Why,
    Note,
}

impl Source {
    pub fn name(self) -> &'static str {
        ["run", "patrol", "retest", "proof", "check", "why", "note"][self as usize]
    }
}

/// What one job of a patrol or a proof is to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Errand {
    pub source: Source,
    /// With their partners.
    pub nodes: Vec<String>,
    /// Those of the acceptance that the nodes owe.
    pub rungs: BTreeSet<String>,
    /// What follows `cvs run` for each test that they failed.
    pub requests: BTreeSet<Vec<String>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Visit {
    /// The same for the same evidence.
    pub id: String,
    pub source: Source,
    /// When its last step began.
    pub time: Time,
    pub run_dir: Option<String>,
    /// It was asked for only some rungs of the level.
    pub is_of_a_part: bool,
    pub nodes: BTreeMap<String, NodeVisit>,
    pub faults: Vec<Fault>,
    /// What the figures are of.
    pub measures: Vec<Measure>,
}

impl Visit {
    pub fn of_repair(nodes: &[String], note: &str, time: Time) -> Visit {
        let own = NodeVisit { repair: Some((time, note.into())), ..NodeVisit::default() };
        let id = crate::hostlist::fold(nodes);
        let nodes = nodes.iter().map(|node| (node.clone(), own.clone())).collect();
        Visit { id, source: Source::Note, time, nodes, ..Visit::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeVisit {
    /// By check, as `suite/test`.
    pub passed: BTreeMap<String, Pass>,
    /// Why something could not be checked.
    pub unknown: Option<String>,
    /// The rungs that ended, and those of the level that did not.
    pub done: BTreeSet<String>,
    pub left: BTreeSet<String>,
    /// The operator's note, with its time.
    pub repair: Option<(Time, String)>,
    /// Its GPUs and NICs. Only nodes with the same are compared.
    pub model: Option<String>,
    pub leaf: Option<String>,
    /// The nodes that it sent to.
    pub met: BTreeSet<String>,
    /// By device; the server's name is empty.
    pub parts: BTreeMap<String, PartVisit>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pass {
    pub time: Time,
    pub limits: Limits,
    /// The NICs that it was of, where it names any.
    pub nics: BTreeSet<String>,
}

/// What a test was held to, in rising order of strictness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limits {
    #[default]
    BuiltIn,
    Config,
    /// Or a baseline.
    SignOff,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PartVisit {
    pub kind: Kind,
    pub serial_number: Option<String>,
    /// By their place among the measures.
    pub figures: BTreeMap<usize, f32>,
    pub counters: Option<Counters>,
}

/// A part's error counters at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counters {
    pub time: Time,
    pub boot_id: String,
    pub line: Line,
    pub values: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measure {
    pub suite: String,
    pub test: String,
    pub metric: String,
    pub size_bytes: u64,
    pub variant: String,
    pub unit: String,
}

/// A finding, with what it takes to test it again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub code: String,
    pub kind: Kind,
    pub nodes: Vec<String>,
    pub device: Option<String>,
    pub ends: Vec<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: String,
    pub checks: Vec<String>,
    pub time: Time,
    pub cure: Cure,
    pub limits: Limits,
    /// Those of its checks that can be made again. With none, it takes a pass of the whole level.
    pub to_pass: Vec<String>,
    /// What follows `cvs run` to make them.
    pub requests: BTreeSet<Vec<String>>,
    /// It needs no second look.
    pub is_certain: bool,
    /// A later step of the same run passed.
    pub has_passed_since: bool,
}
