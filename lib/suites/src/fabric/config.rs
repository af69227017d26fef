//! The `fabric` section. Its keys are the long names of the flags, which win over them.

use anyhow::Result;
use cvs_model::config::{ConfigFile, value};
use cvs_model::size;
use serde::{Deserialize, Serialize};

use super::Test;

/// MPI counts a message's bytes in an `int`.
const MOST_MESSAGE_BYTES: u64 = 1 << 30;

/// What a file or the command line says; `None` leaves the choice to the next in line.
#[derive(Clone, Debug, Default)]
pub struct Config {
    pub tests: Option<Vec<Test>>,
    pub biters: Option<u32>,
    pub bsize: Option<u64>,
    pub unidirectional: Option<bool>,
    pub liters: Option<u32>,
    pub lsize: Option<u64>,
    pub retest: Option<bool>,
    pub quick: Option<bool>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub btol: Option<f64>,
    pub ltol: Option<f64>,
    /// MB/s in one direction.
    pub min_bandwidth: Option<f64>,
    /// Microseconds.
    pub max_latency: Option<f64>,
}

/// What a step's plan holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub tests: Vec<Test>,
    pub biters: u32,
    pub bsize: u64,
    pub unidirectional: bool,
    pub liters: u32,
    pub lsize: u64,
    pub retest: bool,
    pub limits: Limits,
    /// A few partners for each endpoint, and not all.
    #[serde(default)]
    pub quick: bool,
    /// If there are any, only these nodes meet all others, and the rest have a few partners.
    #[serde(default)]
    pub focus: Vec<String>,
    /// The first step of the sweep that this one goes on with.
    #[serde(default)]
    pub continues: Option<String>,
}

impl Config {
    /// `None` where the file has no such section.
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let Some(mut fabric) = file.top().section("fabric")? else { return Ok(None) };
        let tests = |text: &str| {
            value::words(text)?.iter().map(|name| Test::named(name)).collect::<Result<Vec<_>, _>>()
        };
        let config = Config {
            tests: fabric.list("tests", tests)?.map(|lists| lists.concat()),
            biters: fabric.get("biters", value::at_least_one)?,
            bsize: fabric.get("bsize", bandwidth_size)?,
            unidirectional: fabric.get("unidirectional", value::boolean)?,
            liters: fabric.get("liters", value::at_least_one)?,
            lsize: fabric.get("lsize", message_size)?,
            retest: fabric.get("retest", value::boolean)?,
            quick: fabric.get("quick", value::boolean)?,
            limits: Limits {
                btol: fabric.get("btol", btol)?,
                ltol: fabric.get("ltol", ltol)?,
                min_bandwidth: fabric.get("min_bandwidth", min_bandwidth)?,
                max_latency: fabric.get("max_latency", max_latency)?,
            },
        };
        fabric.finish();
        Ok(Some(config))
    }

    /// These choices, then the file's, then ClusterKit's defaults.
    pub fn resolve(self, file: Config) -> Settings {
        let chosen = self.tests.or(file.tests).filter(|tests| !tests.is_empty());
        Settings {
            tests: Test::ALL
                .into_iter()
                .filter(|test| chosen.as_ref().is_none_or(|chosen| chosen.contains(test)))
                .collect(),
            biters: self.biters.or(file.biters).unwrap_or(16),
            bsize: self.bsize.or(file.bsize).unwrap_or(32 << 20),
            unidirectional: self.unidirectional.or(file.unidirectional).unwrap_or(false),
            liters: self.liters.or(file.liters).unwrap_or(1024),
            lsize: self.lsize.or(file.lsize).unwrap_or(0),
            retest: self.retest.or(file.retest).unwrap_or(true),
            quick: self.quick.or(file.quick).unwrap_or(false),
            focus: Vec::new(),
            continues: None,
            limits: Limits {
                btol: self.limits.btol.or(file.limits.btol),
                ltol: self.limits.ltol.or(file.limits.ltol),
                min_bandwidth: self.limits.min_bandwidth.or(file.limits.min_bandwidth),
                max_latency: self.limits.max_latency.or(file.limits.max_latency),
            },
        }
    }
}

pub fn message_size(text: &str) -> Result<u64, String> {
    let bytes = size::parse(text).ok().filter(|&bytes| bytes <= MOST_MESSAGE_BYTES);
    bytes.ok_or("write a size of at most 1G, such as 8, 64K or 32M".into())
}

pub fn bandwidth_size(text: &str) -> Result<u64, String> {
    Some(message_size(text)?).filter(|&bytes| bytes > 0).ok_or("write a size above 0, such as 32M".into())
}

pub fn btol(text: &str) -> Result<f64, String> {
    let percentage =
        text.strip_suffix('%').map(|number| value::positive(number.trim()).map(|percent| percent / 100.0));
    let fraction =
        percentage.unwrap_or_else(|| value::positive(text)).ok().filter(|&fraction| fraction <= 1.0);
    fraction.ok_or("write a fraction of the best bandwidth, such as 0.93".into())
}

pub fn ltol(text: &str) -> Result<f64, String> {
    let factor = value::positive(text).ok().filter(|&factor| factor >= 1.0);
    factor.ok_or("write a multiple of the least latency, such as 2.1".into())
}

pub fn min_bandwidth(text: &str) -> Result<f64, String> {
    value::quantity(&["MB/s", "MB/sec"])(text)
}

pub fn max_latency(text: &str) -> Result<f64, String> {
    value::quantity(&["us", "usec", "µs"])(text)
}
