//! The command line.

use std::time::Duration;

use clap::{Parser, Subcommand};
use cvs_launch::driver::DriverFlags;
use cvs_launch::flags::{MeasureFlags, seconds};

use crate::plan::Choice;
use crate::{fetch, import, look};

const EXAMPLES: &str = "\
Examples:
  cvs-train fetch megatron                  on a login node: save the image and the tokenizers
  cvs-train megatron_8b                     each node alone, then all together
  cvs-train --config input/config_file/training/jax/mi300x_singlenode_llama3_1_70b.json
  cvs-train import node*.log --steps 30 --out run

Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Trains Llama with MaxText or Megatron-LM on the current allocation, or on this machine, and judges the logs.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub common: MeasureFlags,

    #[command(flatten)]
    pub choice: Choice,

    /// How many steps to train [default: the config's, else 30]
    #[arg(long, value_name = "N")]
    pub steps: Option<u64>,

    /// How long a run may log no step
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "600")]
    pub timeout: Duration,

    /// How long a run may take to log its first step, and a node to load the image
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "1800")]
    pub start_timeout: Duration,

    /// Read the kernel log through sudo -n where it is restricted
    #[arg(long)]
    pub sudo: bool,

    #[command(flatten)]
    pub driver: DriverFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Judge saved logs
    Import(import::Flags),
    /// Save the image and tokenizers, for nodes that have no internet
    Fetch(fetch::Flags),
    /// One node's task.
    #[command(hide = true)]
    Rank,
    /// Removes what was unpacked on this node for this job.
    #[command(hide = true)]
    Tidy,
    /// For `cvs doctor`. It exits 1 if the container lacks something, and 3 if the image is not ready here.
    #[command(hide = true)]
    Look(look::Flags),
}
