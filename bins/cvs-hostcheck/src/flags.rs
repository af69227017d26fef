//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use cvs_launch::flags::{MeasureFlags, seconds};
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

    /// Check a captured /sys, /proc and /etc in place of this machine's
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,

    /// The node's name in the results [default: Slurm's name, else the capture's or this machine's]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node: Option<String>,

    /// Judge this saved kernel log in place of the node's
    #[arg(long, value_name = "FILE")]
    pub dmesg: Option<PathBuf>,

    /// What root saved with share/save-evidence.sh during this boot: ACS, the kernel log, serial numbers
    #[arg(long, value_name = "DIR")]
    pub evidence: Option<PathBuf>,

    /// For a prolog or HealthCheckProgram: print one line, save nothing, and end by the time-out whatever happens
    #[arg(long, conflicts_with_all = ["out", "dry_run"])]
    pub brief: bool,

    /// The time for all reads; one read gets a sixth of it
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub timeout: Duration,
}

#[derive(clap::Subcommand, Clone)]
pub enum Command {
    /// Read the error counters and the kernel log, and judge what changed since the previous snapshot
    Snapshot(crate::snapshot::Flags),
}
