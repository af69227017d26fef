//! The command line of `cvs run`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use cvs_launch::flags::{RunFlags, seconds};
use cvs_launch::launcher::Launcher;
use cvs_model::config::ConfigFile;
use cvs_suites::criteria::Criteria;
use cvs_suites::registry::Level;
use itertools::chain;

use crate::ledger::StateFlag;
use crate::target::Target;

#[derive(clap::Parser, Clone)]
pub struct Flags {
    /// The suite, as `cvs list` names it, or the path of its script in CVS [default, with --resume or --only-failed: all suites of the run]
    #[arg(value_parser = Target::named, required_unless_present_any = ["resume", "only_failed"])]
    pub suite: Option<Target>,

    /// Run only these checks or tests; `cvs list SUITE` names them
    #[arg(value_name = "CASE")]
    pub cases: Vec<String>,

    #[command(flatten)]
    pub run: RunFlags,

    /// How long a step may make no progress [default: 120; 300 for RCCL, 600 for training]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,

    /// How to start MPI ranks in an allocation [default: the first that works]
    #[arg(long, env = "CVS_LAUNCHER", ignore_case = true)]
    pub launcher: Option<Launcher>,

    /// MPI ranks to start where there is only one node [default: its cores, from 2 to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=1024))]
    pub ranks: Option<u16>,

    /// Have the fabric test cover every node and uplink in a few rounds, and not every pair
    #[arg(long)]
    pub quick: bool,

    /// The NICs to run the fabric test on, one at a time: all, none, or their names [default: all, if there are several]
    #[arg(long, alias = "hca_list", value_name = "NICS", value_delimiter = ',', value_parser = cvs_model::config::value::text)]
    pub rails: Vec<String>,

    /// Each node's leaf switch or rack, as lines of SCOPE HOSTLIST [default: Slurm's topology]
    #[arg(long, value_name = "FILE")]
    pub scopes: Option<PathBuf>,

    /// The nodes that should take part. Those that the job lacks are listed with Slurm's reason
    #[arg(long, env = "CVS_EXPECT", value_name = "HOSTLIST")]
    pub expect: Option<String>,

    /// Go on with the run in --out, measuring only what it lacks
    #[arg(long)]
    pub resume: bool,

    /// Test again those nodes of the run in --out that did not pass, with the job's others as partners
    #[arg(long, conflicts_with = "resume")]
    pub only_failed: bool,

    /// What was repaired, and on which nodes. A part that now passes is then not called intermittent
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,

    /// How far the acceptance goes [default: standard]
    #[arg(long, ignore_case = true)]
    pub level: Option<Level>,

    /// What was bought: the hosts, their GPUs and NICs, and the cases and limits that they must pass
    #[arg(long, value_name = "FILE")]
    pub sign_off: Option<PathBuf>,

    #[command(flatten)]
    pub ledger: StateFlag,

    /// The rungs that a patrol's job leaves to another.
    #[arg(long, hide = true)]
    pub without: Vec<String>,

    /// The last rung that this job of a chain sees to.
    #[arg(long, hide = true)]
    pub chained_through: Option<usize>,

    #[command(flatten)]
    pub of_cvs: OfCvs,

    /// Flags for the suite's binary, such as those of cvs-fabric --help
    #[arg(last = true, help_heading = "After the --", value_name = "FLAGS FOR THE BINARY")]
    pub passed_on: Vec<String>,
}

/// The flags of CVS, and of pytest, that scripts have.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "As in CVS")]
pub struct OfCvs {
    /// Test only the nodes of this file. Outside a job, Slurm is asked for them
    #[arg(long = "cluster_file", alias = "cluster-file", value_name = "FILE")]
    pub cluster_file: Option<PathBuf>,

    /// Run only the cases whose names match, such as 'hbm and not lvl5'
    #[arg(short, value_name = "EXPRESSION")]
    pub keywords: Option<String>,

    /// Also write the report's page to this file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// Also write all that is printed to this file, with each step's command
    #[arg(long, value_name = "FILE")]
    pub log_file: Option<PathBuf>,

    /// Put the run under this directory's cvs_runs/, unless --out is given
    #[arg(long, env = "CVS_WORKSPACE", value_name = "DIR")]
    pub workspace: Option<PathBuf>,

    /// No effect, like --capture, --log-level, -s, -v and -x: the page is always whole, and all output is kept
    #[arg(long)]
    self_contained_html: bool,

    #[arg(long, hide = true)]
    capture: Option<String>,

    #[arg(long, hide = true)]
    log_level: Option<String>,

    #[arg(short = 'v', short_aliases = ['s', 'x', 'q'], long, hide = true, action = clap::ArgAction::Count)]
    verbose: u8,
}

/// The flag for a file, if one was given, with a path that holds from any directory.
pub fn file_flag(flag: &str, path: &Option<PathBuf>) -> Result<Option<String>> {
    let path = path.as_ref().map(std::path::absolute).transpose()?;
    Ok(path.map(|path| format!("{flag}={}", path.display())))
}

impl Flags {
    /// Of the words that follow `cvs run`.
    pub fn of_words(words: &[impl AsRef<str>]) -> Result<Flags> {
        Ok(clap::Parser::try_parse_from(chain(["run"], words.iter().map(AsRef::as_ref)))?)
    }

    pub fn goes_on(&self) -> bool {
        self.resume || self.only_failed
    }

    /// Whether `--rails` is just this word.
    pub fn rails_are(&self, word: &str) -> bool {
        matches!(&self.rails[..], [only] if only.eq_ignore_ascii_case(word))
    }

    pub fn passes_on(&self, flag: &str) -> bool {
        self.passed_on.iter().any(|word| word.split('=').next() == Some(flag))
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(120))
    }

    pub fn is_dry_run(&self) -> bool {
        self.run.dry_run || self.passes_on("--dry-run")
    }

    /// The waivers, baseline and sign-off of the files.
    pub fn criteria(&self, run_dir: &Path) -> Result<Criteria> {
        let mut all = self.run.config_file()?.as_ref().map(Criteria::load).transpose()?.unwrap_or_default();
        if let Some(path) = &self.sign_off {
            let file = ConfigFile::read(path, run_dir)?;
            Criteria::expect(&file, "sign_off")?;
            all = all.then(Criteria::load(&file)?);
        }
        Ok(all)
    }

    /// What says what is measured, as it is saved with a step.
    pub fn request(&self) -> Result<Vec<String>> {
        let words = chain!(
            self.suite.map(|suite| suite.name().into()),
            self.cases.clone(),
            file_flag("--config", &self.run.config)?,
            file_flag("--scopes", &self.scopes)?,
            self.quick.then(|| "--quick".into()),
            self.level.map(|level| format!("--level={}", level.name())),
            self.rails.iter().map(|rail| format!("--rails={rail}")),
            ["--".into()],
            self.passed_on.clone(),
        );
        Ok(words.collect())
    }

    /// These flags, with what they leave open taken from an earlier request.
    pub fn or_those_of(mut self, earlier: Flags) -> Flags {
        let or = |own: Vec<String>, theirs| if own.is_empty() { theirs } else { own };
        self.run.config = self.run.config.or(earlier.run.config);
        Flags {
            suite: self.suite.or(earlier.suite),
            cases: or(self.cases, earlier.cases),
            scopes: self.scopes.or(earlier.scopes),
            // Sparse pairs might never bring the two ends of a bad path together.
            quick: self.quick || (earlier.quick && !self.only_failed),
            level: self.level.or(earlier.level),
            rails: or(self.rails, earlier.rails),
            passed_on: or(self.passed_on, earlier.passed_on),
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Flags;

    #[test]
    fn sparse_pairs_are_resumed_but_a_retest_does_not_inherit_them() {
        let after_quick = |flag| {
            let earlier = Flags::of_words(&["fabric", "--quick"]).unwrap();
            Flags::of_words(&[flag]).unwrap().or_those_of(earlier).quick
        };
        assert_eq!(["--resume", "--only-failed"].map(after_quick), [true, false]);
    }
}
