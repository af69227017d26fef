//! The command line.

use std::time::Duration;

use cvs_launch::flags::{MeasureFlags, seconds};
use cvs_model::config::value;
use cvs_model::site_row::SiteRow;
use cvs_suites::health::Config;
use cvs_suites::health::cases::{self, BURN_IN, QUICK};

use crate::options::Options;
use crate::{import, install, worker};

const EXAMPLES: &str = "\
Examples:
  srun -N8 --exclusive --gpus-per-node=8 cvs-health --out run      the quick profile; then: cvs-report run
  cvs-health gpu --duration 10m                                    the built-in check, on AMD or NVIDIA
  cvs run health transferbench --config mi300_health_config.json
  cvs run health burn-in -- --sudo                                 if it is cut short: cvs run --resume
  cvs-health import a2a.log --out run

Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Burns in the GPUs of this node, with AGFHC, TransferBench and RVS where they are installed, and by itself.
#[derive(clap::Parser)]
#[command(version, after_help = EXAMPLES, args_override_self = true, args_conflicts_with_subcommands = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Cases, suites or profiles, which --list shows [default: quick]
    #[arg(value_name = "CASE", value_delimiter = ',', value_parser = cases::check_name)]
    cases: Vec<String>,

    /// Another way to name a case
    #[arg(long, visible_alias = "profile", alias = "only", value_name = "CASE", value_delimiter = ',', value_parser = cases::check_name)]
    test: Vec<String>,

    #[command(flatten)]
    pub common: MeasureFlags,

    /// The length of the built-in check: seconds, or such as 10m or 2h [default: 60, or 1h in burn-in]
    #[arg(long, value_name = "TIME", value_parser = time)]
    duration: Option<Duration>,

    /// The side of the built-in check's matrices. Its copies move four times the square of this, in bytes
    #[arg(long, value_name = "N", default_value = "8192", value_parser = clap::value_parser!(u32).range(16..=16384))]
    matrix: u32,

    /// RVS's level, or 0 for its modules one by one [default: 4]
    #[arg(long, value_parser = clap::value_parser!(u32).range(0..=5))]
    level: Option<u32>,

    /// Fail a GPU or link below this fraction of the best [default: about 0.9 of the median]
    #[arg(long, value_name = "FRACTION", value_parser = value::btol)]
    btol: Option<f64>,

    /// Stop a tool that prints nothing for this long [default: only its case's limit; 120 for the built-in check]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// Run AGFHC, and RVS's levels and peqt, through sudo -n; read the kernel log so too
    #[arg(long)]
    sudo: bool,

    /// Leave out the cases that this node has finished in the run of --out
    #[arg(long)]
    pub resume: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Judge logs of AGFHC, TransferBench or RVS that you already have
    Import(import::Flags),
    /// Install AGFHC, TransferBench or RVS
    Install(install::Flags),
    #[command(hide = true)]
    Worker(worker::Flags),
}

fn time(text: &str) -> Result<Duration, String> {
    let time = seconds(text).ok().or(humantime::parse_duration(text).ok());
    time.filter(|time| (1..=1 << 24).contains(&time.as_secs()))
        .ok_or("write seconds, or a time such as 10m or 2h".into())
}

impl Flags {
    pub fn names(&self) -> Vec<String> {
        let names = [&self.cases[..], &self.test].concat();
        if names.is_empty() { vec![QUICK.into()] } else { names }
    }

    pub fn options(&self, mut config: Config, site_rows: Vec<SiteRow>) -> Options {
        let is_burn_in =
            self.names().iter().filter_map(|name| cases::group(name)).any(|own| own.names[0] == BURN_IN);
        config.limits.btol = self.btol.or(config.limits.btol);
        Options {
            duration: self.duration.unwrap_or(Duration::from_secs(if is_burn_in { 3600 } else { 60 })),
            matrix: self.matrix,
            level: self.level.or(config.level).unwrap_or(4),
            silence: self.timeout.unwrap_or(Duration::MAX),
            timeout: self.timeout.unwrap_or(Duration::from_secs(120)),
            sudo: self.sudo,
            is_dry_run: self.common.run.dry_run,
            config,
            site_rows,
        }
    }
}
