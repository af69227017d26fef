//! The command line.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cvs_launch::flags::{MeasureFlags, seconds};
use cvs_launch::identity::Claim;
use cvs_model::site_row::SiteRow;
use cvs_suites::hostcheck::proper_name;

const EXAMPLES: &str = "\
Examples:
  cvs-hostcheck                                  this node, with no config
  srun -N8 cvs-hostcheck --out run               eight nodes; then: cvs-report run
  cvs-hostcheck --config host_config.json --evidence /shared/evidence
  cvs-hostcheck --brief --timeout 10             as a prolog; see share/node-check.sh
  cvs-hostcheck --only dmesg_driver_errors --dmesg saved.log

Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Checks the host, GPU and NIC configuration of this node, as an ordinary user.
#[derive(clap::Parser, Clone)]
#[command(version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub common: MeasureFlags,

    /// Make only these checks; missing hardware then fails, and missing privilege is unknown
    #[arg(long, value_name = "CHECK[,CHECK]", value_delimiter = ',', value_parser = proper_name)]
    pub only: Vec<String>,

    #[command(flatten)]
    pub target: Target,

    /// Judge this saved kernel log in place of the node's
    #[arg(long, value_name = "FILE")]
    pub dmesg: Option<PathBuf>,

    /// What root saved with share/save-evidence.sh during this boot: ACS, the kernel log, serial numbers
    #[arg(long, value_name = "DIR")]
    pub evidence: Option<PathBuf>,

    /// For a prolog or HealthCheckProgram: print one line, save nothing unless --out is given, and end by the time-out whatever happens
    #[arg(long, conflicts_with = "dry_run")]
    pub brief: bool,

    /// Send to `cvs why` what the node shows of a job that ran between these times, in seconds since 1970.
    #[arg(long, hide = true, num_args = 2)]
    pub during: Vec<u64>,

    /// The time for all reads; one read gets a sixth of it
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub timeout: Duration,
}

#[derive(clap::Subcommand, Clone)]
pub enum Command {
    /// Read the error counters and the kernel log, and judge what changed since the previous snapshot
    Snapshot(SnapshotFlags),
}

const SNAPSHOT_EXAMPLES: &str = "\
Examples:
  srun cvs-hostcheck snapshot --out run                     the baseline
  srun ./my-job
  srun cvs-hostcheck snapshot --out run --label my-job      what my-job did to each node
  cvs-report run";

#[derive(clap::Args, Clone)]
#[command(after_help = SNAPSHOT_EXAMPLES)]
pub struct SnapshotFlags {
    /// The run directory, which keeps the previous snapshot [default: as for the host checks]
    #[arg(long, value_name = "RUN_DIR")]
    pub out: Option<PathBuf>,

    /// What ran since the previous snapshot
    #[arg(long, value_name = "TEXT", default_value = "the time since the last snapshot")]
    pub label: String,

    /// Print the GPUs' ECC counters, which must then be readable
    #[arg(long)]
    pub ecc: bool,

    /// Require the NICs' counters, and report their retries, drops and congestion marks
    #[arg(long)]
    pub nic_counters: bool,

    /// Pass over the log lines that hold this text
    #[arg(long, value_name = "TEXT")]
    pub dmesg_ignore: Vec<String>,

    /// Read the kernel log through sudo -n where only root may
    #[arg(long)]
    pub sudo: bool,

    #[command(flatten)]
    pub target: Target,

    /// The time for all reads
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub timeout: Duration,

    /// The step of the suite that asks. It gets the observation on standard output, and saves and judges it.
    #[arg(long, hide = true)]
    pub step: Option<String>,

    /// One of the site's rows of the catalogue, as JSON.
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<SiteRow>(text))]
    pub cause: Vec<SiteRow>,

    /// Start anew, whatever snapshot is there.
    #[arg(long, hide = true)]
    pub baseline: bool,
}

// The node that is read.
#[derive(clap::Args, Clone)]
pub struct Target {
    /// Read a captured /sys, /proc, /etc and /dev/kmsg in place of this machine's
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,

    /// The node's name in the results [default: Slurm's name, else the capture's or this machine's]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node: Option<String>,
}

impl Target {
    pub fn claim(&self, suite: &'static str, step: &Option<String>, timeout: Duration) -> Claim {
        Claim { suite, node: self.node.clone(), step: step.clone(), timeout }
    }

    pub fn root(&self) -> Result<Option<PathBuf>> {
        self.root.as_deref().map(|root| directory("--root", root)).transpose()
    }
}

pub fn directory(flag: &str, path: &Path) -> Result<PathBuf> {
    let given = format!("{flag} {}", path.display());
    let absolute = path.canonicalize().context(given.clone())?;
    ensure!(absolute.is_dir(), "{given} is not a directory; if it is an archive, unpack it first");
    Ok(absolute)
}
