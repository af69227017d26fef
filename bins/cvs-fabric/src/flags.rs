//! The command line, with ClusterKit's letters.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use cvs_launch::flags::{MeasureFlags, seconds};
use cvs_ranks::world::WorldFlags;
use cvs_suites::fabric::nics::rail_name;
use cvs_suites::fabric::{Config, Pairing, SUITE, Settings, Test};

const EXAMPLES: &str = "\
Examples:
  srun -N8 --mpi=pmix cvs-fabric --out run       bw and lat; then: cvs-report run
  mpirun -np 2 cvs-fabric -d bw -U -B 1M -b 8    one direction at a time, with small messages
  cvs run fabric -- -d allreduce -d mb           with a launcher, a supervisor, each rail and a report
  cvs run fabric -- -d nccl_bw -d gpumb          the GPUs, with no rccl-tests build
  cvs-fabric import iblinkinfo.txt --out run     InfiniBand's cables, from saved output

Sizes take K, M and G, as powers of 1024.
Exit codes: 0 pass, 1 fail, 2 bad usage or config, 3 incomplete.";

/// Measures the fabric, the memory and the GPUs' links, with ClusterKit's tests. Start one MPI rank on each node.
#[derive(clap::Parser)]
#[command(version, after_help = EXAMPLES, args_override_self = true, args_conflicts_with_subcommands = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Each node's leaf switch or rack, as lines of SCOPE HOSTLIST [default: Slurm's topology]
    #[arg(long, value_name = "FILE")]
    pub scopes: Option<PathBuf>,

    /// The passes of bisect_bw, as lines of PASS,SCOPE,SCOPE [default: every two scopes]
    #[arg(long = "scope_order", alias = "scope-order", value_name = "FILE")]
    pub scope_order: Option<PathBuf>,

    /// Use only this RDMA port or interface of each node, from the CPUs beside it
    #[arg(long, value_name = "NIC", value_parser = |nic: &str| Ok::<_, String>(rail_name(nic).to_owned()))]
    pub rail: Option<String>,

    /// Give up after this long with no message arriving
    #[arg(long, value_name = "SECONDS", default_value = "120", value_parser = seconds)]
    pub timeout: Duration,

    #[command(flatten)]
    pub common: MeasureFlags,

    #[command(flatten)]
    config: Config,

    /// Only these pairs, as lines of ROUND NODE NODE
    #[arg(help_heading = "Pairs of ranks", short = 'f', long, value_name = "FILE", group = "pairing")]
    pub fromfile: Option<PathBuf>,

    #[command(flatten)]
    pub world: WorldFlags,

    /// Print the version of the MPI that is loaded.
    #[arg(long, hide = true)]
    pub mpi_library: bool,

    /// Print this node's NICs, for `cvs run` to choose rails from.
    #[arg(long, hide = true)]
    pub list_nics: bool,

    /// Print the names of the tests that several rails would get, for `cvs run` to plan its launches by.
    #[arg(long, hide = true)]
    pub selected: bool,

    /// Print the traffic class of the probes, if `cvs run` is to send any.
    #[arg(long, hide = true)]
    pub probe_class: bool,

    /// Send and count probes of this traffic class, as `cvs run` orders.
    #[arg(long, hide = true)]
    pub prober: Option<u8>,

    /// Leave out the tests that run on a rail, or with --rail those that do not: other launches have them.
    #[arg(long, hide = true)]
    part: bool,

    /// Leave the retests to a later launch, since other rails are measured beside this one.
    #[arg(long, hide = true)]
    pub only_sweep: bool,

    /// Test only all of these rails at once, beside a launch for each of the others.
    #[arg(long, hide = true, value_delimiter = ',', requires_all = ["rail", "meeting"])]
    beside: Vec<String>,

    /// The name under which those launches find each other on a node.
    #[arg(long, hide = true)]
    pub meeting: Option<String>,

    /// Measure all pairs of these nodes only.
    #[arg(long, hide = true, value_delimiter = ',')]
    focus: Vec<String>,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Name the bad cables in saved output of ibnetdiscover, iblinkinfo and ibqueryerrors
    Import(crate::import::Flags),
}

impl Flags {
    /// The settings, and the warnings that the config gave.
    pub fn settings(&self) -> Result<(Settings, Vec<String>)> {
        let bare = Settings { focus: self.focus.clone(), rail: self.rail.clone(), ..Settings::default() };
        self.config.check()?;
        let (of_file, site_rows, notes) =
            self.common.run.load_with_rows(|file: &_| Ok(Config::load(file)?.map(Some)), SUITE)?;
        let mut settings = self.config.over(of_file.iter().fold(bare, |bare, config| config.over(bare)));
        let is_of_this_part =
            |test: &Test| test.runs_on_a_rail() == self.rail.is_some() && *test != Test::AllRails;
        settings.tests.retain(|test| !self.part || is_of_this_part(test));
        if !self.beside.is_empty() {
            (settings.tests, settings.rails) = (vec![Test::AllRails], self.beside.clone());
        }
        // Whoever chose the pairs meant only those.
        let has_our_pairs =
            matches!(settings.pairing, Pairing::Full | Pairing::Sparse) && self.fromfile.is_none();
        if self.selected && has_our_pairs && settings.tests.contains(&Test::Bandwidth) {
            settings.tests.push(Test::AllRails);
        }
        Ok((Settings { site_rows, ..settings }, notes))
    }
}
