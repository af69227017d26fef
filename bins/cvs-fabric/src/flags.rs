//! The command line, with ClusterKit's letters.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use cvs_launch::flags::{MeasureFlags, seconds};
use cvs_model::config::value::at_least_one;
use cvs_suites::fabric::config::{self, Limits};
use cvs_suites::fabric::{Config, Settings, Test};

const EXAMPLES: &str = "\
Examples:
  srun -N8 --mpi=pmix cvs-fabric --out run       both tests; then: cvs-report run
  mpirun -np 2 cvs-fabric -d bw -U -B 1M -b 8    one direction at a time, with small messages
  cvs run fabric -- -d lat -L 8                  with a launcher, a supervisor and a report

Sizes take K, M and G, as powers of 1024.
Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Measures bandwidth and latency between every pair of MPI ranks. Start one rank on each node.
#[derive(clap::Parser)]
#[command(version, after_help = EXAMPLES, args_override_self = true)]
pub struct Flags {
    /// A test to run: bw or lat; repeat it for more [default: both]
    #[arg(short = 'd', long = "test", value_name = "TEST", value_delimiter = ',', value_parser = Test::named)]
    tests: Vec<Test>,

    /// Messages in each bandwidth measurement [default: 16]
    #[arg(short = 'b', long, value_name = "ITERS", value_parser = at_least_one)]
    biters: Option<u32>,

    /// Size of a bandwidth message [default: 32M]
    #[arg(short = 'B', long, value_name = "SIZE", value_parser = config::bandwidth_size)]
    bsize: Option<u64>,

    /// Measure the two directions in turn, not at once
    #[arg(short = 'U', long)]
    unidirectional: bool,

    /// Fail bandwidth below this fraction of the best, as ClusterKit does with 0.93 [default: 0.9 of the median]
    #[arg(short = 'u', long, value_name = "FRACTION", value_parser = config::btol)]
    btol: Option<f64>,

    /// Fail bandwidth below this, whatever the peers have
    #[arg(long, value_name = "MB/S", value_parser = config::min_bandwidth)]
    min_bandwidth: Option<f64>,

    /// Round trips in each latency measurement [default: 1024]
    #[arg(short = 'l', long, value_name = "ITERS", value_parser = at_least_one)]
    liters: Option<u32>,

    /// Size of a latency message [default: 0]
    #[arg(short = 'L', long, value_name = "SIZE", value_parser = config::message_size)]
    lsize: Option<u64>,

    /// Fail latency above this multiple of the least, as ClusterKit does with 2.1 [default: twice the median]
    #[arg(short = 't', long, value_name = "FACTOR", value_parser = config::ltol)]
    ltol: Option<f64>,

    /// Fail latency above this, whatever the peers have
    #[arg(long, value_name = "US", value_parser = config::max_latency)]
    max_latency: Option<f64>,

    /// Judge the first value of a slow pair, and do not measure it again
    #[arg(short = 'x', long)]
    no_retest: bool,

    /// Measure each node with a few partners and through its uplink, in at most 11 rounds
    #[arg(long)]
    quick: bool,

    /// Each node's leaf switch or rack, as lines of SCOPE HOSTLIST [default: Slurm's topology]
    #[arg(long, value_name = "FILE")]
    pub scopes: Option<PathBuf>,

    /// Give up after this long with no message arriving
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    pub timeout: Duration,

    #[command(flatten)]
    pub common: MeasureFlags,

    /// Print the size of the MPI world, for `cvs run` to choose a launcher by.
    #[arg(long, hide = true)]
    pub probe: bool,

    /// Only greet the other ranks, for `cvs run` to find those that are cut off.
    #[arg(long, hide = true)]
    pub greet: bool,

    /// Go on with the sweep that rank 0 reads from standard input.
    #[arg(long, hide = true)]
    pub continues: bool,

    /// Measure all pairs of these nodes only.
    #[arg(long, hide = true, value_delimiter = ',')]
    focus: Vec<String>,
}

impl Flags {
    /// The settings, and the warnings that the config gave.
    pub fn settings(&self, run_dir: &Path) -> Result<(Settings, Vec<String>)> {
        let given = Config {
            tests: (!self.tests.is_empty()).then(|| self.tests.clone()),
            biters: self.biters,
            bsize: self.bsize,
            unidirectional: self.unidirectional.then_some(true),
            liters: self.liters,
            lsize: self.lsize,
            retest: self.no_retest.then_some(false),
            quick: self.quick.then_some(true),
            limits: Limits {
                btol: self.btol,
                ltol: self.ltol,
                min_bandwidth: self.min_bandwidth,
                max_latency: self.max_latency,
            },
        };
        let resolve = |file| Settings { focus: self.focus.clone(), ..given.resolve(file) };
        let Some(file) = self.common.run.config_file(run_dir)? else {
            return Ok((resolve(Config::default()), Vec::new()));
        };
        let configured = Config::load(&file)?;
        if configured.is_none() {
            file.warn("there is no \"fabric\" section, so the fabric has only its default limits");
        }
        Ok((resolve(configured.unwrap_or_default()), file.warnings()))
    }
}
