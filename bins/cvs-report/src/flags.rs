//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

const EXAMPLES: &str = "\
Examples:
  cvs-report run                                 a summary, and run/report.html
  cvs-report /shared/cvs                         the fleet's page, from the ledger of cvs patrol
  cvs-report run --json - | jq .findings
  cvs-report run --config stricter.json          judge the same results again
  cvs-report baseline good-run                   then: cvs-report later-run --baseline good-run
  cvs-report diff before-update after-update
  cvs-report bundle run --node node03
  sbatch --exclude=\"$(cvs-report run --exclude)\" job.sbatch

Each output flag writes just that output; - is standard output.
Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Merges the results of one or more runs into a verdict, findings, heatmaps and one offline HTML page.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, disable_help_subcommand = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    #[command(flatten)]
    pub input: Input,

    /// Write the page [default, with no other output: report.html in the first directory]
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Write the verdict, each node's status and the findings as JSON
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Write one check or measurement a row
    #[arg(long, value_name = "FILE")]
    pub csv: Option<PathBuf>,

    /// Write a test case for each check of each node; unknown is an error
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,

    /// Write the verdict and the findings, for a ticket
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,

    /// Write the statuses and each part's figures, for Prometheus's textfile collector
    #[arg(long, value_name = "FILE")]
    pub prometheus: Option<PathBuf>,

    /// Write Slurm's topology.conf, as the fabric was measured
    #[arg(long, value_name = "FILE")]
    pub topology: Option<PathBuf>,

    /// The directory for CVS's workbooks of perftest's results [default, with no other output: the first directory]
    #[arg(long, value_name = "DIR")]
    pub xlsx: Option<PathBuf>,

    /// Print the faulty nodes as one host list, for sbatch --exclude=
    #[arg(long)]
    pub exclude: bool,

    /// Print the nodes that passed as one host list, for srun --nodelist=
    #[arg(long, conflicts_with = "exclude")]
    pub good: bool,
}

#[derive(clap::Args)]
pub struct Input {
    /// The runs, which are judged as one
    #[arg(value_name = "RUN_DIR", required = true)]
    pub run_dirs: Vec<PathBuf>,

    /// Judge by this config's limits and host section in place of the run's, and add its waivers
    #[arg(long, visible_alias = "config_file", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Judge by this baseline too: a file, or the run that holds one
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,

    /// Hold the run to what was bought
    #[arg(long, value_name = "FILE")]
    pub sign_off: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write limits and a host config from a run that passed
    Baseline {
        #[command(flatten)]
        input: Input,
        /// The file to write [default: baseline.json in the first directory]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Show what changed between two runs: statuses, versions, parts, and figures beyond the noise
    Diff {
        /// The earlier run
        old: PathBuf,
        /// The later run
        new: PathBuf,
    },
    /// Show the parts that are getting slower, or that fail again and again
    Trend {
        /// The runs to compare
        #[arg(value_name = "RUN_DIR", required = true, num_args = 2..)]
        run_dirs: Vec<PathBuf>,
    },
    /// Write one archive of a node's evidence, for its vendor
    Bundle {
        #[command(flatten)]
        input: Input,
        /// The node whose evidence to pack
        #[arg(long, value_name = "NAME")]
        node: String,
        /// The archive to write [default: cvs-NODE.tar.gz]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Draw RCCL's bus bandwidth as a percentage of a golden reference; the same as cvs generate heatmap
    Heatmap(Heatmap),
    /// Print the JSON Schema of config files, or of what --json writes
    Schema {
        /// Which schema to print
        #[arg(value_parser = ["config", "report"])]
        of: String,
    },
}

const HEATMAP_EXAMPLES: &str = "\
Either file may be raw or aggregated results, a log, or series by size (bare, or under \"result\" beside \"metadata\").

Example:
  cvs generate heatmap --actual rccl_result.json --reference golden.json --output heatmap.html --metadata";

#[derive(clap::Args)]
#[command(after_help = HEATMAP_EXAMPLES)]
pub struct Heatmap {
    /// The results to show
    #[arg(short, long, value_name = "FILE")]
    pub actual: PathBuf,

    /// The golden results to hold them against
    #[arg(short, long, value_name = "FILE")]
    pub reference: PathBuf,

    /// The page [default: rccl_heatmap_<time>.html in $TMPDIR or /tmp]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The page's title
    #[arg(short, long, default_value = "RCCL Performance Heatmap")]
    pub title: String,

    /// Add a table of both files' "metadata"
    #[arg(long)]
    pub metadata: bool,

    /// Leave out the table of values
    #[arg(long)]
    pub no_data_table: bool,
}
