//! `cvs`: the front door. It launches a suite, supervises it and has the report written.

mod run;
mod suites;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use cvs_model::terminal::{self, say};

use suites::{SUITES, Suite};

const EXAMPLES: &str = "\
Examples:
  cvs run hostcheck                              this allocation's nodes, or this machine
  cvs run fabric --out run -- -d bw -U -B 1M     flags after -- go to cvs-fabric
  cvs run hostcheck iommu_pt numa_balancing      only these cases
  cvs list hostcheck

Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Says whether a GPU cluster is fit for work, and if not, which part to fix.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Flags {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a suite on the current allocation, or with no Slurm on this machine, and write RUN_DIR/report.html
    #[command(after_help = EXAMPLES)]
    Run(run::Flags),
    /// List the suites, or one suite's cases
    List {
        #[arg(value_parser = Suite::named)]
        suite: Option<&'static Suite>,
    },
}

fn main() -> ExitCode {
    let outcome = match Flags::parse().command {
        Command::Run(flags) => run::run(&flags),
        Command::List { suite } => list(suite),
    };
    terminal::exit_code("cvs", outcome)
}

fn list(suite: Option<&Suite>) -> Result<u8> {
    let Some(suite) = suite else {
        say(&SUITES.iter().map(|suite| format!("{:<22}{}\n", suite.name, suite.about)).collect::<String>());
        return Ok(0);
    };
    suites::run_in_foreground(&[cvs_launch::task::sibling(suite.binary)?, "--list".into()])
}
