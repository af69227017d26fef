//! `cvs`: the front door. It launches a suite, supervises it and has the report written.

mod cases;
mod chain;
mod cluster_file;
mod configs;
mod doctor;
mod explain;
mod flags;
mod job;
mod ladder;
mod ledger;
mod outputs;
mod pasted;
mod patrol;
mod probes;
mod rails;
mod resume;
mod run;
mod status;
mod submit;
mod supervise;
mod target;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use cvs_model::rundir;
use cvs_model::terminal::{self, say};
use itertools::Itertools;

use target::Target;

const EXAMPLES: &str = "\
Examples:
  cvs doctor                                       see what is missing here, and how to get it
  cvs run acceptance --level quick --out run       test this allocation, or this machine
  cvs submit -w 'node[01-16]' -p gpu --out run     test those nodes, from a login node
  cvs run fabric --out run                         find a slow node or link
  cvs why 81234                                    find why that job died
  cvs patrol --state /shared/cvs --wait            test the idle nodes, and keep the ledger
  cvs explain fabric.slow                          learn what a finding means

Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

const EXAMPLES_OF_RUN: &str = "\
Examples:
  cvs run acceptance --level quick               every suite in turn
  cvs run fabric --out run -- -d bw -U -B 1M     flags after -- go to cvs-fabric
  cvs run hostcheck iommu_pt numa_balancing      only these cases
  cvs run rccl all_reduce_perf --config FILE     one collective, against the config's limits
  cvs run --resume --out run                     what an interrupted run still lacks
  cvs run --only-failed --out run --note 'new cable on node03'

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
    #[command(after_help = EXAMPLES_OF_RUN)]
    Run(Box<flags::Flags>),
    /// Submit the acceptance as a chain of jobs
    Submit(Box<submit::Flags>),
    /// Show how far a run has come, and what it waits for
    Status {
        /// The --out of the run
        run_dir: PathBuf,
    },
    /// Say what is missing on this machine, or in a job try out the set-up on two of its nodes
    Doctor(doctor::Flags),
    /// Say why a job died, and whether a node is at fault
    Why(why::Flags),
    /// Say what a finding means, how it was decided and what to try
    Explain(explain::Flags),
    /// Test idle nodes in short jobs, and keep the ledger: one round, made for scrontab
    Patrol(Box<patrol::round::Flags>),
    /// Test drained nodes, and return those that pass to service
    Prove(Box<patrol::prove::Flags>),
    /// Add saved runs, or a repair, to the ledger
    Record(ledger::Flags),
    /// Drain a node unless the cap is reached, for share/node-check.sh
    #[command(hide = true)]
    Drain(patrol::drain::Flags),
    /// List the suites and their cases, or describe one suite's
    List {
        /// The suite whose cases to describe [default: list all suites]
        #[arg(value_parser = Target::named)]
        suite: Option<Target>,
        /// A config of training, which has cases of its own
        #[arg(long, visible_alias = "config_file", value_name = "FILE")]
        config: Option<PathBuf>,
        #[arg(long = "cluster_file", hide = true)]
        cluster_file: Option<String>,
    },
    /// Copy a sample, or check a config
    #[command(subcommand)]
    Config(configs::Command),
    /// The same as config copy
    CopyConfig(configs::Copy),
    /// Start a run that is incomplete until each of these suites has run in it
    Expect {
        /// The suites that must run
        #[arg(value_name = "SUITE", value_parser = Target::named, required = true)]
        suites: Vec<Target>,
        /// The run directory to start
        #[arg(long, value_name = "RUN_DIR")]
        out: PathBuf,
    },
    /// Judge run directories; the same as cvs-report
    Report(PassedOn),
    /// Make a cluster file, or a page from result files
    Generate {
        #[command(subcommand)]
        what: Option<Product>,
    },
}

#[derive(Subcommand)]
enum Product {
    /// A cluster file, from a list of hosts
    #[command(name = "cluster_json")]
    ClusterJson(cluster_file::Generate),
    /// RCCL's bus bandwidth as a percentage of a golden reference
    Heatmap(PassedOn),
}

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
struct PassedOn {
    /// Its own arguments, which its --help shows
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    flags: Vec<String>,
}

impl PassedOn {
    fn to(self, binary: &str, subcommand: Option<&str>) -> Result<u8> {
        run::in_foreground(binary, subcommand.map(String::from).into_iter().chain(self.flags))
    }
}

fn main() -> ExitCode {
    let outcome = match terminal::parse_from::<Flags>(pasted::mend(std::env::args_os())).command {
        Command::Run(flags) => run::run(*flags),
        Command::Submit(flags) => submit::run(&flags),
        Command::Status { run_dir } => status::run(&run_dir),
        Command::Doctor(flags) => doctor::run(&flags),
        Command::Why(flags) => why::run(&flags),
        Command::Explain(flags) => explain::run(&flags),
        Command::Patrol(flags) => patrol::round::run(&flags),
        Command::Prove(flags) => patrol::prove::run(&flags),
        Command::Record(flags) => ledger::run(&flags),
        Command::Drain(flags) => patrol::drain::run(&flags),
        Command::List { suite, config, .. } => cases::list(suite, config.as_deref()),
        Command::Config(configs::Command::Copy(flags)) | Command::CopyConfig(flags) => configs::copy(&flags),
        Command::Config(configs::Command::Check { files }) => Ok(configs::check(&files)),
        Command::Expect { suites, out } => {
            let names = suites.iter().map(|target| target.suite().map_or("cvs", |suite| suite.name));
            rundir::expect(&out, names.sorted().dedup().map_into().collect(), 0).map(|()| 0)
        }
        Command::Report(flags) => flags.to("cvs-report", None),
        Command::Generate { what: Some(Product::ClusterJson(flags)) } => cluster_file::generate(&flags),
        Command::Generate { what: Some(Product::Heatmap(flags)) } => flags.to("cvs-report", Some("heatmap")),
        Command::Generate { what: None } => {
            say("cluster_json\nheatmap");
            Ok(0)
        }
    };
    terminal::exit_code(outcome)
}
