//! A site's own rows of the catalogue of causes. A record carries the row that its line matched, so that a run is
//! judged alike with no config at hand. These types are part of the run directory's format.

use anyhow::Result;
use schemars::JsonSchema;
use serde::de::{DeserializeOwned, IntoDeserializer, value::Error};
use serde::{Deserialize, Serialize};

use crate::config::{ConfigFile, Section, value};
use crate::keys;

pub const SECTION: &str = "causes";
const MOST_ROWS: usize = 200;
/// A shorter one would match by chance.
const FEWEST_LETTERS: usize = 4;

/// A kind of text in which causes are looked for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Log {
    Kernel,
    Health,
    Ibperf,
    Rccl,
    Train,
    Job,
}

impl Log {
    pub const ALL: [Log; 6] = [Log::Kernel, Log::Health, Log::Ibperf, Log::Rccl, Log::Train, Log::Job];
}

/// What is at fault.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Gpu,
    Nic,
    Node,
    /// In our own launches that is the node's fault. In a user's job it may be the request's.
    NodeSetup,
    /// The line does not say.
    #[default]
    Unclear,
    /// One of the nodes that took part, and none of their devices.
    EitherNode,
    /// What the job does. Our own work is known to be good, so there it is unclear.
    Job,
    /// The program, wherever it runs.
    Software,
    /// The build, the launcher, a setting or a service of the site.
    Setup,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Fail,
    Warn,
    Ignore,
}

keys! {
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct SiteRow from Section {
        /// What the cause is called. Its findings have it in their code, after `site_`.
        pub name: String = get(name),
        /// Text of its line, in any letter case, with `*` for any text between. It may be a list.
        pub pattern: Vec<String> = list(pattern),
        /// What is at fault: gpu, nic, node, job, setup or unclear, which is the default.
        pub part: Part = get(one_of::<Part>(&["gpu", "nic", "node", "job", "setup", "unclear"])),
        /// fail, which is the default, warn, or ignore.
        pub severity: Severity = get(one_of::<Severity>(&["fail", "warn", "ignore"])),
        /// The line only follows from another rank's failure, or another GPU's.
        pub echo: bool = get(value::boolean),
        /// What it means, for the finding's summary.
        pub meaning: String = get(value::text),
        /// What to do about it.
        pub advice: String = get(value::text),
        /// Where you know that from, such as a ticket.
        pub source: String = get(value::text),
        /// Where to look for it: kernel, health, ibperf, rccl, train or job. The default is all.
        pub logs: Vec<Log> = words(one_of::<Log>(&["kernel", "health", "ibperf", "rccl", "train", "job"])),
    }
}

/// The first line that matched a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteLine {
    pub row: SiteRow,
    pub line: String,
}

impl SiteRow {
    pub fn is_for(&self, log: Log) -> bool {
        self.logs.is_empty() || self.logs.contains(&log)
    }
}

/// Those by which `cvs-hostcheck snapshot` is given the rows.
pub fn flags(rows: &[SiteRow]) -> impl Iterator<Item = String> {
    rows.iter().filter(|row| row.is_for(Log::Kernel)).map(|row| format!("--cause={}", serde_json::json!(row)))
}

pub fn load(file: &ConfigFile) -> Result<Vec<SiteRow>> {
    let mut rows: Vec<SiteRow> = Vec::new();
    for mut entry in file.top().sections(SECTION)? {
        let row = SiteRow::read(&mut entry)?;
        let lacks_advice = row.advice.is_empty() && row.severity != Severity::Ignore;
        let mistakes = [
            (
                row.name.is_empty() || row.pattern.is_empty() || lacks_advice,
                "give it a name, a pattern and advice".into(),
            ),
            (
                rows.iter().any(|other| other.name == row.name),
                format!("two causes are called {}; rename one", row.name),
            ),
            (
                rows.len() == MOST_ROWS,
                format!("there are over {MOST_ROWS} causes; give one several patterns"),
            ),
        ];
        let complaint =
            mistakes.into_iter().find(|own| own.0).map(|own: (_, String)| entry.complaint(&own.1));
        // A misspelt key is the likelier mistake.
        entry.finish_strictly().and(complaint.map_or(Ok(()), Err))?;
        rows.push(row);
    }
    Ok(rows)
}

fn name(text: &str) -> Result<String, String> {
    let is_one =
        text.len() <= 60 && text.chars().all(|own| own.is_ascii_alphanumeric() || "-_".contains(own));
    is_one
        .then(|| text.to_ascii_lowercase().replace('_', "-"))
        .ok_or("write up to 60 letters, digits and hyphens".into())
}

fn pattern(text: &str) -> Result<String, String> {
    let is_one =
        text.len() <= 200 && text.chars().filter(char::is_ascii_alphanumeric).count() >= FEWEST_LETTERS;
    let fix = format!("write {FEWEST_LETTERS} to 200 letters of the line, with * for any text between them");
    is_one.then(|| text.to_ascii_lowercase()).ok_or(fix)
}

fn one_of<T: DeserializeOwned>(words: &'static [&'static str]) -> impl Fn(&str) -> Result<T, String> {
    move |text| {
        let word = value::one_of(words)(text)?;
        T::deserialize(word.into_deserializer()).map_err(|error: Error| error.to_string())
    }
}
