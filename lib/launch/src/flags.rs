//! The flags that every measuring binary takes.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use cvs_model::config::{ConfigFile, value};

use crate::task::variable;

#[derive(clap::Args, Clone, Debug)]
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
}

impl RunFlags {
    pub fn run_dir(&self) -> PathBuf {
        let by_job_or_time =
            || Path::new("cvs-runs").join(variable("SLURM_JOB_ID").unwrap_or_else(timestamp));
        self.out.clone().or(variable("CVS_RUN_DIR").map(PathBuf::from)).unwrap_or_else(by_job_or_time)
    }

    pub fn config_file(&self, run_dir: &Path) -> Result<Option<ConfigFile>> {
        self.config.as_ref().map(|path| ConfigFile::read(path, run_dir)).transpose()
    }
}

/// UTC to the second, in a form fit for a file name.
pub fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace([':', '-'], "")
}

/// Parses the value of a `--timeout`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = value::at_least_one(text).map_err(|_| "write a whole number of seconds, 1 or more")?;
    Ok(Duration::from_secs(seconds.into()))
}
