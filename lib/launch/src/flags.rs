//! The flags that every measuring binary takes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::Result;
use cvs_model::config::{ConfigFile, MAX_BYTES, value};
use cvs_model::round_file::{self, Entry, Names};
use cvs_model::site_row::{self, SiteRow};
use cvs_model::text::read_file;

use crate::task::{timestamp, variable};

#[derive(clap::Args, Clone, Debug, Default)]
pub struct RunFlags {
    /// The run directory [default: $CVS_RUN_DIR, else ./cvs-runs/<Slurm job id or time>]
    #[arg(long, value_name = "RUN_DIR")]
    pub out: Option<PathBuf>,

    /// Expected values and limits, as JSON
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Print the plan and run nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args, Clone, Debug)]
pub struct MeasureFlags {
    #[command(flatten)]
    pub run: RunFlags,

    /// List the tests and run nothing
    #[arg(long)]
    pub list: bool,

    /// The step that `cvs run` has prepared. It then renders the progress and gives the verdict.
    #[arg(long, hide = true)]
    pub step: Option<String>,

    /// Go on from the earlier results that `cvs run` sends to standard input.
    #[arg(long, hide = true)]
    pub continues: bool,
}

impl RunFlags {
    pub fn run_dir(&self) -> PathBuf {
        static BY_JOB_OR_TIME: LazyLock<PathBuf> =
            LazyLock::new(|| Path::new("cvs-runs").join(variable("SLURM_JOB_ID").unwrap_or_else(timestamp)));
        self.out.clone().or(variable("CVS_RUN_DIR").map(PathBuf::from)).unwrap_or(BY_JOB_OR_TIME.clone())
    }

    pub fn config_file(&self) -> Result<Option<ConfigFile>> {
        let Some(path) = &self.config else { return Ok(None) };
        let run_dir = std::path::absolute(self.run_dir())?;
        ConfigFile::of_text(path, &carried_text("CONFIG", path)?, &run_dir).map(Some)
    }

    /// What `load` finds in the config, if one was given, and the file's warnings. One names the `section` that it lacks.
    pub fn load<T>(&self, load: impl Load<T>, section: &str) -> Result<(Option<T>, Vec<String>)> {
        let Some(file) = self.config_file()? else { return Ok((None, Vec::new())) };
        let config = load(&file)?;
        if config.is_none() {
            file.warn(&format!("there is no \"{section}\" section, so only the defaults apply"));
        }
        Ok((config, file.warnings()))
    }

    pub fn load_or_default<T: Default>(&self, load: impl Load<T>, section: &str) -> Result<(T, Vec<String>)> {
        self.load(load, section).map(|(config, notes)| (config.unwrap_or_default(), notes))
    }

    /// The same, with the site's rows of the catalogue between the two.
    pub fn load_with_rows<T: Default>(
        &self,
        load: impl Load<T>,
        section: &str,
    ) -> Result<(T, Vec<SiteRow>, Vec<String>)> {
        let mut rows = Vec::new();
        let load = |file: &ConfigFile| {
            rows = site_row::load(file)?;
            load(file)
        };
        let (config, notes) = self.load_or_default(load, section)?;
        Ok((config, rows, notes))
    }
}

/// Reads a suite's part of a config, if it has one.
pub trait Load<T>: FnOnce(&ConfigFile) -> Result<Option<T>> {}
impl<T, F: FnOnce(&ConfigFile) -> Result<Option<T>>> Load<T> for F {}

/// Starts the variables in which a supervisor gives its tasks a file's text, since they may not see the file.
pub const CARRIED: &str = "CVS_TEXT_OF_";

/// The variable that carries the file of a flag, unless it is too large for one.
pub fn carry(flag: &str, path: &Path) -> Result<Option<(String, String)>> {
    const MOST_BYTES: usize = 100_000;
    let text =
        Some(read_file(path, MAX_BYTES)?).filter(|text| text.len() <= MOST_BYTES && !text.contains('\0'));
    Ok(text.map(|text| (format!("{CARRIED}{flag}"), text)))
}

fn carried_text(flag: &str, path: &Path) -> Result<String> {
    variable(&format!("{CARRIED}{flag}")).map_or_else(|| read_file(path, MAX_BYTES), Ok)
}

/// The scope of each of `nodes`, by the file of `--scopes`.
pub fn scopes(path: &Path, nodes: &[String]) -> Result<BTreeMap<String, String>> {
    cvs_model::scopes::parse(&path.display().to_string(), &carried_text("SCOPES", path)?, nodes)
}

/// The entries of a pair file or of an order of scopes.
pub fn round_file(path: &Path, names: &Names) -> Result<Vec<Entry>> {
    round_file::parse(&path.display().to_string(), &read_file(path, MAX_BYTES)?, names)
}

/// Parses the value of a `--timeout`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = value::at_least_one(text).map_err(|_| "write a whole number of seconds, 1 or more")?;
    Ok(Duration::from_secs(seconds.into()))
}
