//! `cvs run`: check the flags, register the step, launch it, and report whatever happened.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use cvs_launch::flags::{RunFlags, seconds};
use cvs_launch::launcher::{self, Launcher};
use cvs_launch::slurm::Allocation;
use cvs_launch::supervisor::{Supervisor, shell_line};
use cvs_launch::task::{self, sibling};
use cvs_model::hostlist;
use cvs_model::plan::Launch;
use cvs_model::rundir::StepDir;
use cvs_model::terminal::{self, BAD_USAGE, INCOMPLETE, remark, say};
use cvs_node::child::{self, CommandLine};

use crate::suites::{Start, Suite, run_in_foreground};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Flags {
    /// hostcheck, fabric, rccl, rccl_singlenode or rccl_regression
    #[arg(value_parser = Suite::named)]
    suite: &'static Suite,

    /// Only these checks or tests; `cvs list SUITE` names them
    #[arg(value_name = "CASE")]
    cases: Vec<String>,

    #[command(flatten)]
    run: RunFlags,

    /// How long the step may make no progress [default: 120; 300 for RCCL]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,

    /// How to start MPI ranks in an allocation [default: the first that works]
    #[arg(long, env = "CVS_LAUNCHER", ignore_case = true)]
    launcher: Option<Launcher>,

    /// MPI ranks to start where there is only one node [default: its cores, from 2 to 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=1024))]
    ranks: Option<u16>,

    /// Flags for the suite's binary
    #[arg(last = true, value_name = "FLAGS FOR THE BINARY")]
    passed_on: Vec<String>,
}

impl Flags {
    fn passes_on(&self, flag: &str) -> bool {
        self.passed_on.iter().any(|word| word.split('=').next() == Some(flag))
    }

    fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// The suite's binary with all its flags.
    fn program(&self, run_dir: &Path, step: &str) -> Result<CommandLine> {
        for own in ["--out", "--node", "--step"] {
            ensure!(
                !self.passes_on(own),
                "cvs run sets {own} itself, so it cannot follow the --; --out goes before it"
            );
        }
        let config = self.run.config.as_deref().map(std::path::absolute).transpose()?;
        let timeout = self.timeout.map(|timeout| timeout.min(self.suite.longest_timeout).as_secs());
        Ok(CommandLine::new([
            sibling(self.suite.binary)?,
            format!("--out={}", run_dir.display()),
            format!("--step={step}"),
        ])
        .with(config.map(|config| format!("--config={}", config.display())))
        .with(timeout.filter(|_| !self.passes_on("--timeout")).map(|seconds| format!("--timeout={seconds}")))
        .with(self.cases.iter().map(|case| format!("{}={case}", self.suite.case_flag)))
        .with(self.passed_on.clone()))
    }

    /// What starts the program on every node. `probe` finds an MPI launcher where the user chose none.
    fn starter(
        &self,
        allocation: Option<&Allocation>,
        probe: impl FnOnce(&Allocation) -> Result<Launcher>,
    ) -> Result<CommandLine> {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        let ranks_on_one_node = self.ranks.map_or(cores.clamp(2, 4), usize::from);
        match allocation {
            None if self.suite.start == Start::AsMpiRanks => launcher::local(ranks_on_one_node),
            None => Ok(CommandLine::default()),
            Some(job) if self.suite.start == Start::AsMpiRanks => {
                let ranks = if job.nodes.len() == 1 { ranks_on_one_node } else { job.nodes.len() };
                self.launcher.map_or_else(|| probe(job), Ok)?.command(job, &job.nodes, ranks)
            }
            Some(job) => Ok(job.srun(&job.nodes, job.nodes.len(), "none")),
        }
    }
}

pub fn run(flags: &Flags) -> Result<u8> {
    if ["--help", "-h", "--list", "--version"].iter().any(|flag| flags.passes_on(flag)) {
        return run_in_foreground(&[vec![sibling(flags.suite.binary)?], flags.passed_on.clone()].concat());
    }
    let run_dir = std::path::absolute(flags.run.run_dir())?;
    let step_id = task::fresh_step_id(flags.suite.recorded_name());
    let program = flags.program(&run_dir, &step_id)?;
    let report = CommandLine::new([sibling("cvs-report")?, run_dir.display().to_string()]);
    let allocation = Allocation::current()?;
    let nodes = allocation.as_ref().map_or(vec![task::node_name()], Allocation::all_nodes);
    let mut launch = Launch::now(flags.suite.recorded_name(), nodes, task::arguments());
    if let Start::Here(mode) = flags.suite.start {
        ensure!(
            flags.ranks.is_none(),
            "--ranks is for the fabric test; RCCL has one rank a GPU, or the config's no_of_local_ranks"
        );
        let launcher = flags.launcher.filter(|_| !flags.passes_on("--launcher"));
        let program = program
            .with(mode.iter().copied().filter(|flag| !flags.passes_on(flag)))
            .with(launcher.map(|launcher| format!("--launcher={launcher:?}").to_lowercase()));
        if flags.run.dry_run || flags.passes_on("--dry-run") {
            return run_in_foreground(
                &program.with((!flags.passes_on("--dry-run")).then_some("--dry-run")).arguments,
            );
        }
        let trouble = match Supervisor::new(flags.timeout())?.delegate(&program) {
            Ok(0) => return Ok(verdict_and_copy(&report, &run_dir, &step_id)),
            Ok(status) if status == i32::from(BAD_USAGE) => return Ok(BAD_USAGE),
            Ok(status) => anyhow!("{} ended with status {status}", flags.suite.binary),
            Err(trouble) => trouble,
        };
        record(&trouble, &StepDir::join(&run_dir, &step_id, &launch)?, &mut launch);
        return Ok(verdict_and_copy(&report, &run_dir, &step_id));
    }

    // The binary knows its own flags and config best, and a mistake in them should cost no launch.
    let plan = child::output(
        &program.clone().with((!flags.passes_on("--dry-run")).then_some("--dry-run")),
        flags.timeout(),
    )?;
    if plan.status.code() == Some(BAD_USAGE.into()) {
        plan.stderr.lines().for_each(remark);
        return Ok(BAD_USAGE);
    }
    if flags.run.dry_run || flags.passes_on("--dry-run") {
        plan.stderr.lines().for_each(remark);
        let command = flags.starter(allocation.as_ref(), |_| Ok(Launcher::ALL[0]))?.with(program.arguments);
        say(&format!("{}Commands:\n  {}\n  {}", plan.stdout, shell_line(&command), shell_line(&report)));
        return Ok(if plan.status.success() { 0 } else { INCOMPLETE });
    }

    let supervisor = Supervisor::new(flags.timeout())?;
    let step = StepDir::join(&run_dir, &step_id, &launch)?;
    remark(&format!(
        "cvs: {} on {}, into {}",
        flags.suite.name,
        hostlist::fold(&launch.nodes),
        run_dir.display()
    ));
    if let Err(trouble) = supervise(flags, &supervisor, allocation.as_ref(), program, &step, &mut launch) {
        record(&trouble, &step, &mut launch);
    }
    Ok(verdict(&report))
}

fn record(trouble: &anyhow::Error, step: &StepDir, launch: &mut Launch) {
    launch.trouble = Some(format!("{trouble:#}"));
    terminal::complain("cvs", trouble, INCOMPLETE);
    step.update_launch(launch).unwrap_or_else(|error| remark(&format!("cvs: {error:#}")));
}

fn verdict(report: &CommandLine) -> u8 {
    match run_in_foreground(&report.arguments) {
        Ok(BAD_USAGE) => INCOMPLETE,
        Ok(verdict) => verdict,
        Err(error) => terminal::complain("cvs", &error, INCOMPLETE),
    }
}

/// Scripts that were written for CVS look for RCCL's page in the temporary directory.
fn verdict_and_copy(report: &CommandLine, run_dir: &Path, step: &str) -> u8 {
    let verdict = verdict(report);
    let copy =
        std::env::temp_dir().join(format!("rccl_perf_report_{}.html", step.trim_start_matches("rccl-")));
    let copied = File::open(run_dir.join("report.html"))
        .and_then(|mut page| io::copy(&mut page, &mut File::create_new(&copy)?));
    match copied {
        Ok(_) => say(&format!("A copy: {}", copy.display())),
        Err(error) => remark(&format!("cvs: warning: cannot copy the report to {}: {error}", copy.display())),
    }
    verdict
}

fn supervise(
    flags: &Flags,
    supervisor: &Supervisor,
    allocation: Option<&Allocation>,
    program: CommandLine,
    step: &StepDir,
    launch: &mut Launch,
) -> Result<()> {
    let log = step.raw_file("launch.log")?;
    let probe = |job: &Allocation| {
        Launcher::probe(job, &program.arguments[0], flags.timeout(), || !supervisor.is_interrupted())
    };
    let starter = flags.starter(allocation, probe);
    if supervisor.is_interrupted() {
        bail!("the run was interrupted");
    }
    let command = starter?.with(program.arguments);
    launch.command = command.arguments.clone();
    step.update_launch(launch)?;
    supervisor.run(&command, launch.nodes.len(), log)
}
