//! One suite of a `cvs run`: its command, and the check of its flags.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cvs_launch::estimate::{ESTIMATE, Estimate};
use cvs_launch::launcher::{self, Launcher};
use cvs_launch::slurm::{Allocation, QUERY_DEADLINE};
use cvs_launch::supervisor::shell_line;
use cvs_launch::task::{self, sibling};
use cvs_model::hostlist;
use cvs_model::repair::Repair;
use cvs_model::terminal::{BAD_USAGE, INCOMPLETE, remark, say};
use cvs_node::child::{self, CommandLine};
use cvs_suites::registry::{Mode, Nodes, Start, Suite};
use itertools::{Itertools, chain};

use crate::flags::{Flags, file_flag};
use crate::resume::NodeStates;
use crate::target::Target;

const CANNOT_LOAD: &str = "error while loading shared libraries";

/// Adds the fix to the complaint of a binary that cannot load MPI.
pub fn explained(error: anyhow::Error) -> anyhow::Error {
    let cannot_load = error.to_string().contains(CANNOT_LOAD);
    if cannot_load { anyhow!("{error}; {}", launcher::how_to_load_mpi()) } else { error }
}

/// What the suites of one command have in common.
pub struct Shared<'a> {
    pub run_dir: &'a Path,
    pub allocation: Option<&'a Allocation>,
    pub repaired: Vec<String>,
    repair: Mutex<Option<Repair>>,
}

impl<'a> Shared<'a> {
    pub fn new(run_dir: &'a Path, allocation: Option<&'a Allocation>, repair: Option<Repair>) -> Shared<'a> {
        let repaired = repair.iter().flat_map(|repair| repair.nodes.clone()).collect();
        Shared { run_dir, allocation, repaired, repair: Mutex::new(repair) }
    }

    /// Only the first step gets it, lest it seem to mend what this run itself finds.
    pub fn take_repair(&self) -> Option<Repair> {
        self.repair.lock().expect("a panic aborts").take()
    }
}

#[derive(Clone)]
pub struct Job<'a> {
    pub flags: Flags,
    pub suite: &'static Suite,
    pub mode: &'static Mode,
    pub shared: &'a Shared<'a>,
    pub expected: Vec<String>,
    pub criteria: Option<serde_json::Value>,
}

impl<'a> Job<'a> {
    pub fn new(flags: Flags, shared: &'a Shared<'a>) -> Result<Job<'a>> {
        let Some(Target::Measure(suite, mode)) = flags.suite else { bail!("name a suite") };
        let (run_dir, allocation) = (shared.run_dir, shared.allocation);
        if let Some(own) = ["--out", "--node", "--nodes", "--step"].iter().find(|own| flags.passes_on(own)) {
            bail!("cvs run sets {own} itself, so it cannot follow the --; --out goes before it");
        }
        ensure!(
            flags.ranks.is_none() || suite.start != Start::AsDriver,
            "--ranks is for the fabric test; RCCL has one rank a GPU, or the config's no_of_local_ranks"
        );
        ensure!(
            !flags.passes_on("--rail"),
            "cvs run sets --rail itself; name the NICs with --rails, before the --"
        );
        let may_have_rails = suite.takes("--rail") && allocation.is_some_and(|job| job.all_nodes().len() > 1);
        ensure!(
            flags.rails.is_empty() || flags.rails_are("none") || may_have_rails,
            "--rails is for the fabric test, in a Slurm job of two nodes or more"
        );
        let may_expect = allocation.is_some() || flags.is_dry_run();
        let named = hostlist::expand(flags.expect.as_deref().unwrap_or_default()).context("--expect")?;
        ensure!(named.is_empty() || may_expect, "--expect needs a Slurm job; run this from sbatch or salloc");
        if flags.goes_on() && allocation.is_none() {
            let nodes = NodeStates::of(run_dir, suite, mode)?.nodes;
            if !nodes.is_empty() && !nodes.contains(&task::node_name()) {
                let nodes = hostlist::fold(nodes);
                bail!("the run is of {nodes}, and there is no Slurm job here; use sbatch or salloc");
            }
        }
        if let Some((path, job)) = flags.scopes.as_ref().zip(allocation) {
            cvs_launch::flags::scopes(path, &job.nodes)?;
        }
        let criteria = flags.criteria(run_dir)?;
        let bought = criteria.sign_off.iter().filter(|_| may_expect).flat_map(|sign_off| sign_off.nodes());
        let expected = chain(named, bought).sorted().dedup().collect();
        let criteria = (!criteria.is_empty()).then(|| serde_json::to_value(criteria)).transpose()?;
        Ok(Job { flags, suite, mode, shared, expected, criteria })
    }

    pub fn runs_alone(&self) -> bool {
        self.mode.nodes == Nodes::EachAlone
    }

    /// The suite's binary with all its flags.
    pub fn program(&self, step: &str) -> Result<CommandLine> {
        let (flags, suite) = (&self.flags, self.suite);
        let optional = chain!(
            file_flag("--scopes", &flags.scopes)?,
            flags.quick.then(|| "--sparse".into()),
            flags.launcher.map(|launcher| format!("--launcher={launcher:?}").to_lowercase()),
        );
        let of_case = |case: &str| format!("{}={case}", suite.case_flag);
        let timeout = flags.timeout.map(|timeout| timeout.min(suite.longest_timeout));
        let own = chain!(
            timeout.map(|timeout| format!("--timeout={}", timeout.as_secs())),
            self.mode.flag.map(String::from),
            self.mode.case.filter(|_| flags.cases.is_empty()).map(of_case),
            optional.filter(|flag| suite.takes(flag)),
        );
        Ok(CommandLine::new([sibling(suite.binary)?])
            .with([format!("--out={}", self.shared.run_dir.display()), format!("--step={step}")])
            .with(file_flag("--config", &flags.run.config)?)
            .with(own.filter(|flag| !flags.passes_on(flag.split('=').next().unwrap_or_default())))
            .with(flags.cases.iter().map(|case| of_case(case)))
            .with(&flags.passed_on))
    }

    /// What starts the program on each of `nodes`. `launcher` is asked only where MPI ranks run under Slurm.
    pub fn starter(
        &self,
        nodes: &[String],
        launcher: impl FnOnce(&Allocation) -> Result<Launcher>,
    ) -> Result<CommandLine> {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let (fewest, most) = self.suite.local_ranks;
        let local_ranks = self.flags.ranks.map_or(cores.clamp(fewest, most), usize::from);
        let ranks = if nodes.len() > 1 { nodes.len() } else { local_ranks };
        match (self.shared.allocation, &self.suite.start) {
            (None, Start::AsMpiRanks) => launcher::local(ranks),
            (Some(job), Start::AsMpiRanks) => launcher(job)?.command(job, nodes, ranks),
            (Some(job), Start::OnEachNode) => Ok(job.on_each(nodes)),
            _ => Ok(CommandLine::default()),
        }
    }

    pub fn nodes(&self) -> Vec<String> {
        self.shared.allocation.map_or(vec![task::node_name()], |job| job.nodes.clone())
    }

    /// Has the binary check its flags and config, and in a dry run prints its plan. 0 means that it may run.
    /// Also gives a dry run's estimate.
    pub fn check(&self) -> Result<(u8, Estimate)> {
        let program = self.program(&task::fresh_step_id(self.suite.name))?;
        let is_a_driver = self.suite.start == Start::AsDriver;
        let flag = if is_a_driver && !self.flags.is_dry_run() { "--preflight" } else { "--dry-run" };
        let mut dry = program.clone().with((!self.flags.passes_on(flag)).then_some(flag));
        dry.set.push((ESTIMATE.into(), "1".into()));
        if self.shared.allocation.is_none() && !self.expected.is_empty() {
            dry.set.push(("SLURM_JOB_NUM_NODES".into(), self.expected.len().to_string()));
        }
        let plan = child::output(&dry, self.flags.timeout().max(QUERY_DEADLINE))?;
        if plan.stderr.contains(CANNOT_LOAD) {
            return Err(explained(anyhow!("{}", plan.stderr.trim())));
        }
        if plan.status != i32::from(BAD_USAGE) && !self.flags.is_dry_run() {
            return Ok((0, Estimate::default()));
        }
        plan.stderr.lines().for_each(remark);
        if plan.status == i32::from(BAD_USAGE) {
            return Ok((BAD_USAGE, Estimate::default()));
        }
        let (estimates, lines): (Vec<&str>, Vec<&str>) =
            plan.stdout.lines().partition(|line| line.starts_with(ESTIMATE));
        let estimate = estimates.into_iter().filter_map(Estimate::parse).sum();
        let launcher = |_: &Allocation| Ok(self.flags.launcher.unwrap_or(Launcher::ALL[0]));
        let command = self.starter(&self.nodes(), launcher)?.with(program.arguments);
        let report = CommandLine::new([sibling("cvs-report")?, self.shared.run_dir.display().to_string()]);
        let (command, report) = (shell_line(&command), shell_line(&report));
        say(&format!("{}\nCommands:\n  {command}\n  {report}", lines.join("\n")));
        Ok((if plan.status == 0 { 0 } else { INCOMPLETE }, estimate))
    }
}
