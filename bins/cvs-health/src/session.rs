//! This node's cases in turn, each framed by snapshots and saved as it ends.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cvs_launch::estimate::Estimate;
use cvs_launch::identity::{Claim, Identity};
use cvs_launch::progress::Signal;
use cvs_launch::supervisor::shell_line;
use cvs_launch::{resume, retest, slurm, verdict};
use cvs_model::ending::{Ending, INTERRUPTED};
use cvs_model::health::{BurnIn, TestedGpu};
use cvs_model::hostlist;
use cvs_model::plan::Purpose;
use cvs_model::record::Record;
use cvs_model::rundir::{RankWriter, Run, Step, StepDir};
use cvs_model::snapshot::{Observation, Seen, Snapshot};
use cvs_model::terminal::{self, INCOMPLETE, remark, say};
use cvs_model::text::printable;
use cvs_node::interrupt::is_interrupted;
use cvs_node::log::Log;
use cvs_node::snapshot::{self, Sample};
use cvs_node::survey;
use cvs_suites::health::cases::{self, Case, Tool, Wish};
use cvs_suites::health::{self, SUITE, Settings};
use cvs_suites::hostcheck::snapshot::Now;
use cvs_suites::resume::settled_burn_ins;

use crate::flags::Flags;
use crate::options::Options;
use crate::telemetry::Sampler;
use crate::tools::Tools;
use crate::worker::message::VisibleGpu;
use crate::{built_in, vendor};

/// A case that is slow somewhere is run again if it takes no longer.
const LONGEST_RETEST: Duration = Duration::from_mins(5);
/// For the last snapshot and the report.
const RESERVE: Duration = Duration::from_secs(45);
const READS: Duration = Duration::from_secs(30);

struct Session<'a> {
    tools: &'a Tools<'a>,
    identity: &'a Identity,
    step: StepDir,
    writer: RankWriter,
    gpus: Vec<TestedGpu>,
    visible: Result<Vec<VisibleGpu>, Ending>,
    snapshot: Snapshot,
    /// The job's time limit.
    deadline: Option<Instant>,
    is_wedged: bool,
}

fn sample(options: &Options) -> Sample {
    snapshot::take_here(options.timeout.min(READS), true, options.sudo)
}

fn now<'a>(sample: &'a Sample, options: &'a Options) -> Now<'a> {
    Now {
        host: &sample.host,
        nic_counters: &sample.nic_counters,
        log: &sample.log,
        ignored: &[],
        site_rows: &options.site_rows,
    }
}

pub fn run(flags: &Flags) -> Result<u8> {
    let run_dir = flags.common.run.run_dir();
    let (config, site_rows, notes) = flags.common.run.load_with_rows(health::Config::load, SUITE)?;
    let (options, selected) = (&flags.options(config, site_rows), cases::select(&flags.names()));
    options.config.check_filled(&Vec::from_iter(selected.iter().map(|(case, _)| case.tool)), false)?;
    let claim = Claim { suite: SUITE, node: None, step: flags.common.step.clone(), timeout: READS };
    let identity = Identity::find(claim, None, &run_dir)?;
    if identity.rank == 0 {
        notes.iter().for_each(terminal::warn);
    }
    let scratch = tempfile::TempDir::with_prefix("cvs-health-");
    let scratch = scratch.context("cannot make a temporary directory; see $TMPDIR")?;
    if options.is_dry_run {
        let host = sample(options).host;
        let (gpus, rvs_variant) = (health::tested_gpus(&host), health::rvs_variant(&host));
        let model = gpus.first().map_or("this GPU", |gpu| &gpu.model);
        let tools = Tools { options, model, rvs_variant, versions: Vec::new(), scratch: scratch.path() };
        say(&describe(&tools.with_versions_of(selected.iter().map(|(case, _)| case.tool)), &selected));
        return Ok(0);
    }
    let earlier = earlier_steps(flags, &run_dir, &identity.node)?;
    let settled =
        resume::receive(&flags.common)?.unwrap_or_else(|| settled_burn_ins(&Vec::from_iter(&earlier)));
    let nodes_of = |case: &Case| settled.get(case.name).and_then(|nodes| hostlist::expand(nodes).ok());
    let is_settled = |case| nodes_of(case).is_some_and(|nodes| nodes.contains(&identity.node));
    let pending = Vec::from_iter(selected.iter().copied().filter(|(case, _)| !is_settled(case)));
    let settings = Settings {
        cases: selected.iter().map(|(case, _)| case.name.into()).collect(),
        limits: options.config.limits.clone(),
        is_import: false,
    };
    let purpose = if flags.resume || flags.common.continues { Purpose::Rerun } else { Purpose::Sweep };
    let (step, writer) = identity.begin(&run_dir, SUITE, purpose, &settings, notes)?;
    cvs_node::interrupt::catch()?;
    flags.common.step.iter().for_each(|_| Signal::send_while_watching());
    let scratch = scratch.keep();
    let outcome = run_cases(options, &scratch, &identity, (step, writer), &pending);
    // It is left only where it holds a failed test's files.
    for (case, _) in selected.iter().filter(|(case, _)| case.is_rvs_module()) {
        let _ = fs::remove_file(scratch.join(case.words));
    }
    let _ = fs::remove_dir(&scratch);
    let verdict = outcome.and_then(|()| match flags.common.step {
        Some(_) => Ok(0).inspect(|_| Signal::NodeDone.send()),
        None => verdict(earlier, &identity, &run_dir),
    });
    Ok(verdict.unwrap_or_else(|error| terminal::complain(&error, INCOMPLETE)))
}

/// This node's part in those that `--resume` goes on from.
fn earlier_steps(flags: &Flags, run_dir: &Path, node: &str) -> Result<Vec<Step>> {
    if !flags.resume {
        return Ok(Vec::new());
    }
    let runs = [Run::read_of(run_dir, Some(node)).context("--resume needs the earlier run's --out")?];
    let ids =
        Vec::from_iter(cvs_suites::steps_on_present_parts(&runs, SUITE).iter().map(|step| step.id.clone()));
    let [Run { mut steps, .. }] = runs;
    steps.retain(|step| ids.contains(&step.id) && !step.files.is_empty());
    steps.sort_by(|a, b| a.launch.started.cmp(&b.launch.started));
    Ok(steps)
}

fn run_cases(
    options: &Options,
    scratch: &Path,
    identity: &Identity,
    (step, writer): (StepDir, RankWriter),
    cases: &[(&'static Case, Wish)],
) -> Result<()> {
    let (first, deadline) = (sample(options), slurm::time_left().map(|left| Instant::now() + left));
    let (mut gpus, visible) = (health::tested_gpus(&first.host), built_in::look(options));
    // A container may hide the bus.
    for VisibleGpu { address, model, .. } in visible.iter().flatten().cloned() {
        match gpus.iter_mut().find(|gpu| gpu.address == address) {
            // The bus gives only a number for NVIDIA's.
            Some(gpu) if gpu.model.starts_with("NVIDIA") && model.starts_with("NVIDIA") => {
                gpu.whole_model.take_if(|_| model.contains("MIG"));
                gpu.model = model;
            }
            Some(_) => {}
            None => gpus.push(TestedGpu { address, model, ..TestedGpu::default() }),
        }
    }
    let model = gpus.first().map(|gpu| gpu.model.clone()).unwrap_or_default();
    let is_wedged = matches!(visible, Err(Ending::Unkillable { .. }));
    let rvs_variant = health::rvs_variant(&first.host);
    let tools = Tools { options, model: &model, rvs_variant, versions: Vec::new(), scratch };
    // TransferBench opens the GPUs to answer.
    let tools = &tools.with_versions_of(cases.iter().filter(|_| !is_wedged).map(|(case, _)| case.tool));
    let snapshot = now(&first, options).snapshot();
    let mut session = Session { tools, identity, step, writer, gpus, visible, snapshot, deadline, is_wedged };
    cases.iter().try_for_each(|&(case, wish)| session.run_case(case, wish))?;
    session.writer.finish()
}

impl Session<'_> {
    fn why_not_now(&self, case: &Case) -> Option<String> {
        let needed = self.tools.usual_time(case).mul_f32(1.1) + RESERVE;
        if is_interrupted() {
            Some(INTERRUPTED.into())
        } else if self.is_wedged {
            Some("it was not started, since an earlier process could not be killed".into())
        } else {
            let minutes = needed.as_secs().div_ceil(60);
            let is_late = self.deadline.is_some_and(|deadline| deadline < Instant::now() + needed);
            is_late.then(|| format!("it was not started: it needs {minutes} min, and the job has less left. Go on with --resume"))
        }
    }

    fn run_case(&mut self, case: &Case, wish: Wish) -> Result<()> {
        let (tools, node) = (self.tools, [vec![self.identity.node.clone()]]);
        let is_short = tools.usual_time(case) <= LONGEST_RETEST && case.tool != Tool::Agfhc;
        let launch = |_: &[_], _| {
            let burn_in = self.attempt(case, wish);
            let due = health::retests_due(&burn_in, &tools.options.config.limits);
            self.save(burn_in)?;
            Ok(vec![(due, is_short && self.why_not_now(case).is_none())])
        };
        let suspects = |made: &[(u32, bool)]| {
            let ((due, _), (_, has_time)) = (made[0], made[made.len() - 1]);
            if has_time && made.len() as u32 <= due { node.to_vec() } else { Vec::new() }
        };
        retest::measure(Vec::new(), &node, launch, suspects).map(drop)
    }

    fn save(&mut self, burn_in: BurnIn) -> Result<()> {
        self.is_wedged |= matches!(burn_in.ending, Ending::Unkillable { .. });
        // First, so that a case which is on record as done has its errors on record too.
        if !matches!(burn_in.ending, Ending::NotRun(_) | Ending::Skipped(_)) {
            let after = sample(self.tools.options);
            let before = std::mem::replace(&mut self.snapshot, now(&after, self.tools.options).snapshot());
            let seen = Seen::Changes(now(&after, self.tools.options).changes_since(&before, false));
            let observation =
                Observation { node: self.identity.node.clone(), during: burn_in.case.clone(), seen };
            self.writer.append(&Record::Snapshot(Box::new(observation)))?;
        }
        self.writer.append(&Record::BurnIn(Box::new(burn_in)))
    }

    fn attempt(&mut self, case: &Case, wish: Wish) -> BurnIn {
        let (tools, identity) = (self.tools, self.identity);
        let recipe = (case.tool != Tool::BuiltIn).then(|| tools.recipe(case, wish)).transpose();

        let obstacle = match (&recipe, &self.visible) {
            (Err(ending), _) => Some(ending.clone()),
            _ if self.gpus.is_empty() && !tools.is_owed(case, wish) => {
                Some(Ending::Skipped("this node has no GPU".into()))
            }
            (Ok(None), Err(ending)) => Some(ending.clone()),
            _ => self.why_not_now(case).map(Ending::NotRun),
        };
        let version = tools.version(case.tool).cloned();
        let mut burn_in = BurnIn { version, ..BurnIn::new(case.name, Ending::Exited(0)) };
        if let Some(ending) = obstacle {
            return BurnIn { ending, gpus: self.gpus.clone(), ..burn_in };
        }
        if identity.rank == 0 {
            let minutes = tools.usual_time(case).as_secs().div_ceil(60).max(1);
            remark(&format!("cvs-health: {}: {}, about {minutes} min", identity.node, case.name));
        }
        let (sampler, visible) = (Sampler::start(&self.gpus), self.visible.as_deref().unwrap_or_default());
        (burn_in.ending, burn_in.transcript) = match recipe.ok().flatten() {
            None => built_in::run(tools.options, visible),
            Some(recipe) => {
                // AGFHC numbers the GPUs as the bus does, and TransferBench as HIP does.
                let order = match case.tool {
                    Tool::Agfhc => self.gpus.iter().map(|gpu| gpu.address.clone()).collect(),
                    _ if visible.is_empty() => survey::compute_order(READS),
                    _ => visible.iter().map(|seen| seen.address.clone()).collect(),
                };
                let raw =
                    self.step.raw_path_of_rank(&identity.node, identity.rank, &format!("{}.log", case.name));
                let raw = if self.step.is_relayed() { Log::default() } else { Log::at(raw) };
                burn_in.command = shell_line(&recipe.command);
                vendor::run(tools, case, &recipe, order, raw)
            }
        };
        let (traces, complaints) = sampler.finish(&mut self.gpus);
        burn_in.transcript.complaints.extend(complaints);
        BurnIn { gpus: self.gpus.clone(), traces, ..burn_in }
    }
}

/// On this node alone: on its step, and on the `earlier` ones.
fn verdict(mut steps: Vec<Step>, identity: &Identity, run_dir: &Path) -> Result<u8> {
    let saved = Run::read_of(run_dir, Some(&identity.node))?.steps;
    steps.extend(saved.into_iter().filter(|step| step.id == identity.step));
    steps.iter_mut().for_each(|step| step.launch.nodes = vec![identity.node.clone()]);
    let assessment = cvs_suites::assess_steps(&Vec::from_iter(&steps));
    if !identity.is_srun_task {
        return Ok(verdict::tell(&assessment, run_dir));
    }
    let first = verdict::first_trouble(&assessment).map(|trouble| format!("; {trouble}")).unwrap_or_default();
    let (node, verdict) = (&identity.node, assessment.verdict());
    say(&printable(&format!("{node}: {} in {}{first}", verdict.word(), run_dir.display())));
    Ok(verdict.code())
}

/// The plan of a dry run, as it would be on this machine.
fn describe(tools: &Tools, selected: &[(&'static Case, Wish)]) -> String {
    let (mut lines, mut time) = (Vec::new(), Estimate::default());
    for &(case, wish) in selected {
        let how = match (case.tool != Tool::BuiltIn).then(|| tools.recipe(case, wish)) {
            Some(Err(Ending::Skipped(reason))) => {
                lines.push(printable(&format!("{}: skipped, since {reason}", case.name)));
                continue;
            }
            Some(Ok(recipe)) => shell_line(&recipe.command),
            Some(Err(Ending::NotRun(reason))) => {
                format!("{} {} ({reason})", case.tool.program(), case.words)
            }
            _ => "built in".into(),
        };
        let kind = if case.tool == Tool::BuiltIn { Estimate::planned } else { Estimate::guessed };
        time = time + kind(tools.usual_time(case).as_secs_f64());
        let minutes = tools.usual_time(case).as_secs().div_ceil(60);
        lines.push(printable(&format!("{}, about {minutes} min: {how}", case.name)));
    }
    lines.extend(tools.versions.iter().map(|version| version.doubt().unwrap_or(version.to_string())));
    time.tell();
    format!("{}\nEstimated time: {} min", lines.join("\n"), (time.seconds() / 60.0).ceil())
}
