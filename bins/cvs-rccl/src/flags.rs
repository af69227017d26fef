//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};
use cvs_launch::driver::DriverFlags;
use cvs_launch::flags::{MeasureFlags, seconds};
use cvs_launch::launcher::Launcher;
use cvs_suites::rccl::collectives::program_name;
use cvs_suites::rccl::plan::{HOST_INFO, NETWORK_INFO};

use crate::{alone, import, install, rank};

const EXAMPLES: &str = "\
Examples:
  cvs-rccl install                                    build rccl-tests in ~/rccl-tests
  cvs-rccl --test all_reduce_perf                     across this allocation
  cvs-rccl --single-node --config mi300x.json         within each node, against limits
  cvs-rccl --regression --config sweep.json --dry-run
  cvs-rccl import slurm-*.out --out run               judge saved logs

Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Launches rccl-tests or nccl-tests on the current allocation, or on this machine, and judges their output.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub common: MeasureFlags,

    /// Only these cases; --list names them [default: the config's rccl_collective, else ten collectives]
    #[arg(long = "test", value_name = "CASE", value_delimiter = ',', value_parser = case)]
    pub tests: Vec<String>,

    /// Run each node alone, and all of them at once
    #[arg(long)]
    pub single_node: bool,

    /// Try every combination of the config's regression settings, and rank them
    #[arg(long)]
    pub regression: bool,

    /// Compare all-reduce on single nodes, pairs and leaves, and trace a bad group to its nodes
    #[arg(long, conflicts_with_all = ["single_node", "regression", "tests"])]
    pub pairwise: bool,

    /// For --pairwise: each node's leaf switch or rack, as lines of SCOPE HOSTLIST [default: Slurm's topology]
    #[arg(long, value_name = "FILE")]
    pub scopes: Option<PathBuf>,

    #[command(flatten)]
    pub driver: DriverFlags,

    /// The directory of all_reduce_perf and the rest [default: the config's, else PATH and the usual places]
    #[arg(long, env = "RCCL_TESTS_DIR", value_name = "DIR")]
    pub tests_dir: Option<PathBuf>,

    /// How to start the ranks [default: the first that works]
    #[arg(long, env = "CVS_LAUNCHER", ignore_case = true)]
    pub launcher: Option<Launcher>,

    /// More flags for mpirun, as one string
    #[arg(long, env = "CVS_MPIRUN_FLAGS", value_name = "FLAGS", allow_hyphen_values = true)]
    pub mpirun_flags: Option<String>,

    /// How long a launch may go without a new row before it counts as hung [default: 300, or the largest row's time at 10 GB/s]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,

    /// Read the kernel log through sudo -n where only root may
    #[arg(long)]
    pub sudo: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Judge saved logs and result files by the rules of a live run
    Import(import::Flags),
    /// Build rccl-tests, or nccl-tests, with MPI and without root
    Install(install::Flags),
    /// Draw bus bandwidth as a percentage of a golden reference; the same as cvs generate heatmap
    #[command(disable_help_flag = true)]
    Heatmap {
        /// Its own arguments, which its --help shows
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
    #[command(hide = true)]
    Rank(rank::Flags),
    #[command(hide = true)]
    Alone(alone::Flags),
}

fn case(name: &str) -> Result<String, String> {
    let collected = [HOST_INFO, NETWORK_INFO].into_iter().find(|known| known.eq_ignore_ascii_case(name));
    collected.map_or_else(|| program_name(name), |known| Ok(known.into()))
}
