//! `cvs`: the front door. It launches a suite, supervises it and has the report written.

mod again;
mod flags;
mod job;
mod rails;
mod relaunch;
mod roster;
mod run;
mod suites;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use cvs_launch::task::sibling;
use cvs_model::rundir;
use cvs_model::terminal::{self, say};
use cvs_node::child::CommandLine;

use suites::{SUITES, Suite};

const EXAMPLES: &str = "\
Examples:
  cvs run hostcheck                              this allocation's nodes, or this machine
  cvs run fabric --out run -- -d bw -U -B 1M     flags after -- go to cvs-fabric
  cvs run hostcheck iommu_pt numa_balancing      only these cases
  cvs run rccl all_reduce_perf --config FILE     one collective, against the config's limits
  cvs generate heatmap -a results.json -r golden.json
  cvs run fabric --quick                         every node and uplink, in a few rounds
  cvs run --resume --out run                     what an interrupted run still lacks
  cvs run --only-failed --out run --note 'new cable'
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
    Run(Box<flags::Flags>),
    /// List the suites, or one suite's cases
    List {
        #[arg(value_parser = Suite::named)]
        suite: Option<&'static Suite>,
    },
    /// Start a run that is incomplete until each of these suites has run in it
    Expect {
        #[arg(value_name = "SUITE", value_parser = Suite::named, required = true)]
        suites: Vec<&'static Suite>,
        #[arg(long, value_name = "RUN_DIR")]
        out: PathBuf,
    },
    /// Judge run directories; the same as cvs-report
    Report(PassedOn),
    /// Make a page from result files
    #[command(subcommand)]
    Generate(Page),
}

#[derive(Subcommand)]
enum Page {
    /// RCCL's bus bandwidth as a percentage of a golden reference
    Heatmap(PassedOn),
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct PassedOn {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<String>,
}

impl PassedOn {
    fn to(self, binary: &str, subcommand: Option<&str>) -> Result<u8> {
        suites::run_in_foreground(
            &CommandLine::new([sibling(binary)?]).with(subcommand).with(self.flags).arguments,
        )
    }
}

fn main() -> ExitCode {
    let outcome = match Flags::parse().command {
        Command::Run(flags) => run::run(&flags),
        Command::List { suite } => list(suite),
        Command::Expect { suites, out } => {
            let names = BTreeSet::from_iter(suites.iter().map(|suite| suite.recorded_name().to_owned()));
            rundir::expect(&out, names.into_iter().collect()).map(|()| 0)
        }
        Command::Report(flags) => flags.to("cvs-report", None),
        Command::Generate(Page::Heatmap(flags)) => flags.to("cvs-rccl", Some("heatmap")),
    };
    terminal::exit_code("cvs", outcome)
}

fn list(suite: Option<&Suite>) -> Result<u8> {
    let Some(suite) = suite else {
        say(&SUITES.iter().map(|suite| format!("{:<24}{}\n", suite.name, suite.about)).collect::<String>());
        return Ok(0);
    };
    if matches!(suite.start, suites::Start::Installer(_)) {
        say(&format!("{:<24}{}", suite.name, suite.about));
        return Ok(0);
    }
    suites::run_in_foreground(&[sibling(suite.binary)?, "--list".into()])
}
