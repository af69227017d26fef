//! CVS's sections `agfhc`, `transferbench` and `rvs`, and ours, `health`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use cvs_model::config::units::quantity;
use cvs_model::config::{ConfigFile, Object, Schema, Section, value};
use cvs_model::health::Reading;
use cvs_model::keys;
use itertools::Itertools;
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::cases::{Case, Tool};

pub const SUITE: &str = "health";

/// A key that is a path or an address, and what it means.
type Text = (&'static str, &'static str);

const PATH: Text = (
    "path",
    "Where the tool is [default: PATH, where `install` puts it, then ROCm's and the tool's own directories]",
);
const ROCM: Text = ("rocm_path", "The ROCm to use. `<changeme>` has it found.");
const GIT_URL: Text = ("git_url", "For `install`: the repository to build from.");
const GIT_PATH: Text = ("git_install_path", "For `install`: where to build.");

#[rustfmt::skip]
const SECTIONS: [(Tool, &str, &[Text]); 4] = [
    (Tool::Agfhc, "agfhc", &[PATH, ("package_tar_ball", "For `install`: AMD's archive."), ("install_dir", "For `install`: where to unpack it."),
        ("log_dir", "Where AGFHC writes its logs, which must be on the node's own disk [default: $TMPDIR]")]),
    (Tool::TransferBench, "transferbench", &[PATH, ("example_tests_path", "The directory of TransferBench's `example.cfg`."), GIT_PATH, GIT_URL,
        ("git_tag", "For `install`: the tag to build."), ROCM]),
    (Tool::Rvs, "rvs", &[PATH, GIT_PATH, GIT_URL, ROCM, ("rocm_runtime_lib_path", "A directory that goes first on RVS's `LD_LIBRARY_PATH`."),
        ("config_path_mi300x", "The directory of RVS's configurations for the MI300X."), ("config_path_default", "The directory of RVS's configurations.")]),
    (Tool::BuiltIn, "health", &[]),
];
/// Where CVS's placeholder asks for ROCm to be found.
#[rustfmt::skip]
const FOUND_BY_ITSELF: [&str; 6] = [
    "transferbench.rocm_path", "rvs.rocm_path", "rvs.path", "rvs.config_path_default", "rvs.config_path_mi300x",
    "rvs.rocm_runtime_lib_path",
];
const FOR_INSTALLING: [&str; 5] =
    ["package_tar_ball", "install_dir", "git_install_path", "git_url", "git_tag"];

/// A key of `results`, and the metric and the variant that it bounds.
const LIMITS: [(&str, &str, &str); 10] = [
    ("gpu_to_gpu_a2a_rtotal", "rtotal", ""),
    ("avg_gpu_to_gpu_p2p_unidir_bw", "average_gpu_to_gpu", "unidirectional"),
    ("avg_gpu_to_gpu_p2p_bidir_bw", "average_gpu_to_gpu", "bidirectional"),
    ("best_gpu0_bw", "best_local_bw", ""),
    ("32_cu_local_read", "local_read", "cus=32"),
    ("32_cu_local_write", "local_write", "cus=32"),
    ("32_cu_local_copy", "local_copy", "cus=32"),
    ("32_cu_rem_read", "remote_read", "cus=32"),
    ("32_cu_rem_write", "remote_write", "cus=32"),
    ("32_cu_rem_copy", "remote_copy", "cus=32"),
];
const EXAMPLE_LIMITS: [(&str, &str, &str); 6] = [
    ("test1", "transfer_bw", "test=1 transfer=0"),
    ("test2", "transfer_bw", "test=2 transfer=0"),
    ("test3_0_to_1", "transfer_bw", "test=3 transfer=0"),
    ("test3_1_to_0", "transfer_bw", "test=3 transfer=1"),
    ("test4", "transfer_bw", "test=4 transfer=0"),
    ("test6", "transfer_bw", "test=6 transfer=0"),
];
const OWN_LIMITS: [(&str, &str, &str); 3] = [
    ("min_gemm_tflops", "gemm", ""),
    ("min_memory_bw", "memory_bw", ""),
    ("min_copy_bw", "peer_copy_bw", ""),
];

/// What a step's plan holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub cases: Vec<String>,
    pub limits: Limits,
    pub is_import: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// The start of the name of the model that `least` is for.
    pub model: Option<String>,
    /// By key.
    pub least: BTreeMap<String, f64>,
    pub btol: Option<f64>,
}

impl Limits {
    /// The key and its value.
    pub fn least_of(&self, reading: &Reading) -> Option<(&'static str, f64)> {
        let is_of_it = |(_, metric, variant): &&(&str, &str, &str)| {
            *metric == reading.metric && (variant.is_empty() || *variant == reading.variant)
        };
        let (key, ..) = LIMITS.iter().chain(&EXAMPLE_LIMITS).chain(&OWN_LIMITS).find(is_of_it)?;
        Some((key, *self.least.get(*key)?))
    }
}

#[derive(Clone, Debug, Default)]
pub struct RvsTest {
    pub file: Option<String>,
    pub timeout: Option<Duration>,
    pub patterns: Vec<Regex>,
}

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub limits: Limits,
    /// Those that have a section.
    pub tools: Vec<Tool>,
    /// Paths and addresses, by `section.key`.
    texts: BTreeMap<String, String>,
    /// The complaint about each key that still has the placeholder.
    unfilled: Vec<(Tool, &'static str, String)>,
    pub hbm_duration: Option<Duration>,
    pub level: Option<u32>,
    /// By case.
    pub rvs_tests: BTreeMap<&'static str, RvsTest>,
}

keys! {
    #[derive(Default)]
    struct AgfhcKeys from Section {
        /// The length of `test_agfhc_hbm`, such as `00:01:30`.
        #[schemars(with = "String")]
        hbm_test_duration: Option<Duration> = get(clock_time),
    }
}

keys! {
    #[derive(Default)]
    struct RvsKeys from Section {
        /// RVS's level, from 1 to 5, or 0 for its modules one by one [default: 4]
        rvs_test_level: Option<u32> = get(level),
        /// The modules to run where there is no level [default: all ten]
        #[schemars(with = "Vec<RvsTestKeys>")]
        tests: BTreeMap<&'static str, RvsTest> = by(rvs_tests),
    }
}

keys! {
    #[derive(Default)]
    struct RvsTestKeys from Section {
        /// The case, such as `gst_single`. It is required.
        name: &'static str = by(|test, key| test.require(key, rvs_case).map(Some)),
        /// A regular expression. A line that matches it fails, besides those that we know.
        #[schemars(with = "Vec<String>")]
        fail_regex_pattern: Vec<Regex> = list(pattern),
        /// A list of more such expressions.
        #[schemars(with = "Vec<String>")]
        fail_regex_patterns: Vec<Regex> = list(pattern),
        /// The seconds after which the module is stopped.
        timeout: Option<u32> = get(value::at_least_one),
        /// The module's configuration file.
        config_file: Option<String> = get(value::text),
    }
}

keys! {
    #[derive(Default)]
    struct OwnKeys from Section {
        /// The one model that the limits judge; others are held to their peers [default: the one in the file's name, else the commonest]
        gpu_model: Option<String> = get(value::text),
        /// Fail a GPU or link below this fraction of the best [default: about 0.9 of the median]
        btol: Option<f64> = get(value::btol),
    }
}

fn level(text: &str) -> Result<u32, String> {
    value::count(text).ok().filter(|&level| level <= 5).ok_or("write a level from 0 to 5".into())
}

fn rvs_case(name: &str) -> Result<&'static str, String> {
    let case = Case::named(name).filter(|case| case.tool == Tool::Rvs);
    case.map(|case| case.name).ok_or("write a case of RVS, such as gst_single".into())
}

fn rvs_tests(section: &mut Section, key: &'static str) -> Result<Option<BTreeMap<&'static str, RvsTest>>> {
    let test = |mut section: Section| {
        section.accept(&["description", "expected_pass"]);
        let keys = section.into_keys(RvsTestKeys::read)?;
        let timeout = keys.timeout.map(|seconds| Duration::from_secs(seconds.into()));
        let patterns = [keys.fail_regex_pattern, keys.fail_regex_patterns].concat();
        Ok((keys.name, RvsTest { file: keys.config_file, timeout, patterns }))
    };
    section.sections(key)?.into_iter().map(test).collect::<Result<_>>().map(Some)
}

fn clock_time(text: &str) -> Result<Duration, String> {
    let parts: Option<Vec<u32>> = text.split(':').map(|part| part.trim().parse().ok()).collect();
    match parts.as_deref() {
        Some(&[hours, minutes, seconds]) if (hours, minutes, seconds) != (0, 0, 0) => {
            Ok(Duration::from_secs(3600 * u64::from(hours) + 60 * u64::from(minutes) + u64::from(seconds)))
        }
        _ => Err("write hours, minutes and seconds, such as 00:01:30".into()),
    }
}

fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| format!("write a regular expression ({error})"))
}

/// `mi300_health_config.json` is for the MI300X.
fn model_in(file_name: &str) -> Option<String> {
    let name = file_name.rsplit('/').next()?.to_uppercase();
    let number = |word: &str| word.strip_prefix("MI")?.get(..3)?.parse::<u16>().ok();
    let model =
        name.split(|letter: char| !letter.is_ascii_alphanumeric()).find(|word| number(word).is_some())?;
    Some(if model == "MI300" { "MI300X" } else { model }.into())
}

impl Config {
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let (mut config, mut top) = (Config::default(), file.top());
        config.limits.model = model_in(file.name());
        for (tool, name, texts) in SECTIONS {
            let Some(mut section) = top.section(name)? else { continue };
            config.tools.push(tool);
            // Every build of ours is in one shared place.
            section.accept(&["nfs_install"]);
            texts.iter().try_for_each(|(key, _)| config.read_text(&mut section, tool, key))?;
            match tool {
                Tool::Agfhc => config.hbm_duration = AgfhcKeys::read(&mut section)?.hbm_test_duration,
                Tool::TransferBench => {
                    _ = section.within("results", |results| config.read_results(results))?
                }
                Tool::Rvs => {
                    RvsKeys { rvs_test_level: config.level, tests: config.rvs_tests } =
                        RvsKeys::read(&mut section)?
                }
                Tool::BuiltIn => {
                    config.read_limits(&mut section, &OWN_LIMITS)?;
                    let OwnKeys { gpu_model, btol } = OwnKeys::read(&mut section)?;
                    (config.limits.model, config.limits.btol) = (gpu_model.or(config.limits.model), btol);
                }
            }
            section.finish()?;
        }
        Ok((!config.tools.is_empty()).then_some(config))
    }

    /// Adds our sections to the schema of a file.
    pub fn describe(file: Schema) -> Schema {
        let limits = |own: Schema, table: &[(&'static str, &str, &str)]| {
            own.with_each::<f64>(table.iter().map(|&(key, metric, variant)| {
                let unit = if metric == "gemm" { "TFLOPS" } else { "GB/s" };
                (key, format!("The least `{}`, in {unit}.", format!("{metric} {variant}").trim()))
            }))
        };
        let examples =
            limits(Schema::of::<Object>(), &EXAMPLE_LIMITS).about("Limits for the tests of `example.cfg`.");
        let results = limits(Schema::of::<Object>(), &LIMITS).with(["example_results"], examples);
        let results = results.about("Limits, which take the place of the hardware's.");
        SECTIONS.into_iter().fold(file, |file, (tool, name, texts)| {
            let own = match tool {
                Tool::Agfhc => Schema::of::<AgfhcKeys>(),
                Tool::TransferBench => Schema::of::<Object>().with(["results"], results.clone()),
                Tool::Rvs => Schema::of::<RvsKeys>(),
                Tool::BuiltIn => limits(Schema::of::<OwnKeys>(), &OWN_LIMITS),
            };
            let about = match tool {
                Tool::BuiltIn => "Burn-in as a whole, and its built-in check.".into(),
                _ => format!("Burn-in with `{}`. With this section, a profile does not skip the tool where it is missing.", tool.program()),
            };
            file.with([name], own.with_each::<String>(texts.iter().copied()).about(&about))
        })
    }

    fn read_text(&mut self, section: &mut Section, tool: Tool, key: &'static str) -> Result<()> {
        let name = format!("{}.{key}", tool.name());
        let is_unfilled =
            section.members().any(|member| member.key().eq_ignore_ascii_case(key) && member.is_unfilled());
        match section.get_unless_empty(key, value::text) {
            Ok(text) => self.texts.extend(text.map(|text| (name, text))),
            Err(error) if !is_unfilled => return Err(error),
            Err(_) if FOUND_BY_ITSELF.contains(&name.as_str()) => {}
            Err(error) => self.unfilled.push((tool, key, error.to_string())),
        }
        Ok(())
    }

    fn read_results(&mut self, mut results: Section) -> Result<()> {
        results.accept(&["bytes_to_transfer", "path"]);
        self.read_limits(&mut results, &LIMITS)?;
        results
            .within("example_results", |own| own.into_keys(|own| self.read_limits(own, &EXAMPLE_LIMITS)))?;
        results.finish()
    }

    fn read_limits(&mut self, section: &mut Section, keys: &[(&'static str, &str, &str)]) -> Result<()> {
        for &(key, ..) in keys {
            let unit = if key.ends_with("tflops") { "TFLOPS" } else { "GB/s" };
            let least = section.get(key, quantity(unit))?;
            self.limits.least.extend(least.map(|least| (key.into(), least)));
        }
        Ok(())
    }

    pub fn text(&self, tool: Tool, key: &str) -> Option<&String> {
        self.texts.get(&format!("{}.{key}", tool.name()))
    }

    /// Refuses, all at once, the placeholders in keys that running or installing `tools` would read.
    pub fn check_filled(&self, tools: &[Tool], is_installing: bool) -> Result<()> {
        let is_needed = |tool, key| tools.contains(tool) && FOR_INSTALLING.contains(key) == is_installing;
        let needed = self.unfilled.iter().filter(|(tool, key, _)| is_needed(tool, key));
        let complaints = needed.map(|(.., complaint)| complaint).join(". ");
        anyhow::ensure!(complaints.is_empty(), complaints);
        Ok(())
    }
}
