//! A transcript in the making, in bounded memory, and what the parsers that fill it have in common.

use std::collections::BTreeMap;

use cvs_model::health::{Complaint, ComplaintKind, Reading, Transcript};
use cvs_model::text::shortened;
use itertools::Itertools;
use regex_lite::Regex;

use crate::health::cases::Tool;

const MOST_READINGS: usize = 20_000;
const MOST_COMPLAINTS: usize = 200;
pub const MOST_PARTS: usize = 1000;

/// What a live run knows and a saved log does not.
#[derive(Clone, Default)]
pub struct Expected {
    /// RVS's actions, or the tests of a file of TransferBench.
    pub parts: Vec<String>,
    /// RVS chooses the actions itself.
    pub is_a_level: bool,
    pub lacks_privilege: bool,
    /// RVS has no targets for this model, and runs with its generic ones.
    pub has_generic_targets: bool,
    /// The user's. They add to our own rules.
    pub patterns: Vec<Regex>,
}

#[derive(Default)]
pub struct Draft {
    pub(super) expected: Expected,
    pub(super) transcript: Transcript,
    /// Each reading's place.
    places: BTreeMap<[String; 4], usize>,
    /// All that were made, kept or not.
    pub(super) complaints: usize,
}

pub fn reading(metric: &str, variant: &str, value: f64, unit: &str) -> Reading {
    Reading { metric: metric.into(), variant: variant.into(), value, unit: unit.into(), ..Reading::default() }
}

/// As TransferBench and AGFHC number them.
pub fn numbered(index: usize) -> String {
    format!("GPU {index:02}")
}

impl Draft {
    pub fn expecting(expected: Expected) -> Draft {
        Draft { expected, ..Draft::default() }
    }

    /// Of a value that comes again the lower is kept, or of a power the higher.
    pub fn add(&mut self, reading: Reading) {
        if !reading.value.is_finite() {
            return self.lacks(format!("a number for {}", reading.metric));
        }
        let key =
            [Some(&reading.metric), Some(&reading.variant), reading.device.as_ref(), reading.peer.as_ref()]
                .map(|part| part.cloned().unwrap_or_default());
        let readings = &mut self.transcript.readings;
        match self.places.get(&key).map(|&place| &mut readings[place].value) {
            Some(value) if reading.unit == "W" => *value = value.max(reading.value),
            Some(value) => *value = value.min(reading.value),
            None if self.places.len() < MOST_READINGS => {
                self.places.insert(key, self.places.len());
                self.transcript.readings.push(reading);
            }
            None => self.lacks(format!("room for more than {MOST_READINGS} values")),
        }
    }

    pub fn count(&mut self, metric: &str, count: usize) {
        self.add(reading(metric, "", count as f64, ""));
    }

    /// One is kept for each kind and part.
    pub fn complain(&mut self, kind: ComplaintKind, device: Option<&str>, peer: Option<&str>, text: &str) {
        let (device, peer) = (device.map(String::from), peer.map(String::from));
        let new = Complaint { kind, device, peer, text: shortened(&text.split_whitespace().join(" "), 200) };
        let alike = || self.transcript.complaints.iter().filter(|other| other.kind == kind);
        let is_new = match new.device {
            Some(_) => !alike().any(|other| (&other.device, &other.peer) == (&new.device, &new.peer)),
            None => !alike().contains(&new) && alike().filter(|other| other.device.is_none()).count() < 4,
        };
        if is_new && alike().count() < MOST_COMPLAINTS {
            self.transcript.complaints.push(new);
        }
        self.complaints += 1;
    }

    /// Adds a tool's reason to the error that it has just told of.
    pub fn explain(&mut self, reason: &str) {
        let errors = self.transcript.complaints.iter_mut().filter(|own| own.kind == ComplaintKind::Error);
        if let Some(last) = errors.last().filter(|last| !last.text.contains("reason:")) {
            last.text += &format!(", {}", shortened(reason, 200));
        }
        self.complaints += 1;
    }

    pub fn lacks(&mut self, what: String) {
        let gaps = &mut self.transcript.gaps;
        gaps.extend((gaps.len() < 8 && !gaps.contains(&what)).then_some(what));
    }

    /// With no `gpu`, it only says that the part is due.
    pub fn cover(&mut self, part: &str, gpu: Option<&str>) {
        let covered = &mut self.transcript.covered;
        if covered.len() < MOST_PARTS || covered.contains_key(part) {
            let gpus = covered.entry(part.into()).or_default();
            gpus.extend(gpu.filter(|_| gpus.len() < MOST_PARTS).map(String::from));
        }
    }

    pub fn answer(&mut self, gpu: &str, work: String, checksum: String) {
        self.transcript.answers.insert(gpu.into(), (work, checksum));
    }

    pub fn finish(self) -> Transcript {
        self.transcript
    }
}

pub trait Parser {
    fn read(&mut self, line: &str, draft: &mut Draft);
    /// Whether a saved log goes on with another run here. `marked` is the tool whose mark the line has.
    fn is_over_at(&self, line: &str, marked: Option<Tool>) -> bool;
    /// Notes what is lacking, and gives the name of the case that the text shows.
    fn finish(&mut self, draft: &mut Draft) -> String;
}

/// The number that follows `label`.
pub fn number_after(line: &str, label: &str) -> Option<f64> {
    let rest = line.split_once(label)?.1.trim_start_matches([' ', '\t', ':', '=', '"']);
    rest.split(|letter: char| !letter.is_ascii_digit() && letter != '.').next()?.parse().ok()
}

/// The number just before `label`.
pub fn number_before(line: &str, label: &str) -> Option<f64> {
    line.split_once(label)?.0.split([' ', '\t', '"']).rfind(|word| !word.is_empty())?.parse().ok()
}
