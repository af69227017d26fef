//! The acceptance: one suite after another, each on the nodes that would not spoil it. CVS's preflight is a short one.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use cvs_judge::{Finding, Kind};
use cvs_launch::estimate::Estimate;
use cvs_launch::launcher::Launcher;
use cvs_launch::{paths, roll_call, slurm, task};
use cvs_model::config::ConfigFile;
use cvs_model::plan::{Absence, AbsenceKind, Launch};
use cvs_model::rundir::{self, Run};
use cvs_model::terminal::say;
use cvs_model::text::{counted, suggestion};
use cvs_suites::doctor::{self, NEEDS, Need, Spoils};
use cvs_suites::hostcheck::{self, inventory, preflight};
use cvs_suites::registry::{self, Level, Mode, Nodes, Start, Suite, SuiteId};
use cvs_suites::{fabric, rccl};
use itertools::Itertools;

use crate::chain::Chain;
use crate::doctor::Site;
use crate::flags::Flags;
use crate::job::{Job, Shared};
use crate::resume::launches_of;
use crate::supervise::Supervisor;
use crate::target::Target;

const SECONDS_OF_THE_DOCTOR: f64 = 3.0;
const USUAL_RAILS: usize = 8;
/// The sections of a config that belong to no suite.
const CRITERIA: [&str; 3] = ["waivers", "baseline", "sign_off"];

/// With its roll call. It fits the lab up to 32 nodes. The most that it gives is not measured.
fn seconds_of_a_launch(nodes: usize) -> f64 {
    ((nodes as f64).sqrt() / 3.0).min(10.0)
}

pub fn rungs() -> impl Iterator<Item = (&'static Suite, &'static Mode)> {
    registry::modes().filter(|(_, mode)| mode.rung.is_some())
}

pub struct Rung<'a> {
    pub job: Job<'a>,
    /// Why it is not run, if that is known beforehand.
    skip: Option<String>,
    /// The user or the config asked for it, so it runs whatever hardware there is.
    is_owed: bool,
}

pub struct Ladder<'a> {
    flags: &'a Flags,
    shared: &'a Shared<'a>,
    pub rungs: Vec<Rung<'a>>,
    /// Those that the set-up is proved for, also if a later job of a chain runs them.
    planned: Vec<(&'static Suite, &'static Mode)>,
}

/// Takes out what the level chose and the config chooses too.
fn yield_to(file: &ConfigFile, job: &mut Job) -> Result<()> {
    let has_cases = match job.suite.id {
        SuiteId::Fabric => {
            let config = fabric::Config::load(file)?.unwrap_or_default();
            job.flags.passed_on.retain(|_| config.soak.is_none() && config.tests.is_empty());
            !config.tests.is_empty()
        }
        SuiteId::Rccl => rccl::Config::load(file)?.is_some_and(|config| config.programs.is_some()),
        SuiteId::Train => {
            let steps = cvs_suites::train::Config::load(file)?.and_then(|config| config.steps);
            job.flags.passed_on.retain(|_| steps.is_none());
            true
        }
        _ => false,
    };
    job.flags.cases.retain(|_| !has_cases);
    Ok(())
}

/// A run that began as a ladder goes on as one.
pub fn as_it_was_begun(flags: &Flags, run_dir: &Path) -> Result<Flags> {
    let goes_on = flags.goes_on() && flags.suite.and_then(Target::suite).is_none();
    let Some(chain) = Chain::read(run_dir).filter(|_| goes_on) else { return Ok(flags.clone()) };
    Ok(flags.clone().or_those_of(Flags::of_words(&chain.request)?))
}

impl<'a> Ladder<'a> {
    pub fn new(flags: &'a Flags, shared: &'a Shared<'a>) -> Result<Ladder<'a>> {
        ensure!(
            flags.passed_on.is_empty(),
            "flags after the -- are for one suite's binary; put them in the --config"
        );
        let file = flags.run.config_file()?;
        let mut ladder = Ladder { flags, shared, rungs: Vec::new(), planned: Vec::new() };
        match flags.suite {
            Some(Target::Acceptance) => ladder.add_acceptance(file.as_ref())?,
            _ => ladder.add_preflight(file.as_ref())?,
        }
        // The host checks alone need nothing that they do not check.
        if matches!(flags.suite, Some(Target::Acceptance))
            && ladder.due().any(|(_, job)| job.suite.id != SuiteId::Hostcheck)
        {
            ladder.planned = ladder.due().map(|(_, job)| (job.suite, job.mode)).collect();
        }
        ladder.rungs.truncate(flags.chained_through.map_or(usize::MAX, |last| last + 1));
        Ok(ladder)
    }

    fn add(&mut self, words: &str, file: Option<&ConfigFile>, skip: Option<String>) -> Result<&mut Rung<'a>> {
        let Flags { suite, cases, quick, passed_on, .. } =
            Flags::of_words(&words.split_whitespace().collect_vec())?;
        let mut flags = Flags { suite, cases, quick, passed_on, level: None, ..self.flags.clone() };
        let suite = suite.and_then(Target::suite).expect("a rung is a suite");
        let has =
            |sections: &[&str]| file.is_some_and(|file| sections.iter().any(|section| file.has(section)));
        // The first rung saves the criteria for all.
        flags.run.config.take_if(|_| !(has(suite.sections) || (self.rungs.is_empty() && has(&CRITERIA))));
        if !suite.takes("--rail") {
            (flags.rails, flags.ranks) = (Vec::new(), None);
        }
        let job = Job::new(flags, self.shared)?;
        Ok(self.rungs.push_mut(Rung { job, skip, is_owed: has(suite.sections) }))
    }

    fn add_acceptance(&mut self, file: Option<&ConfigFile>) -> Result<()> {
        let (level, named) = (self.flags.level.unwrap_or(Level::Standard), &self.flags.cases);
        let names = Vec::from_iter(rungs().map(|(_, mode)| mode.name));
        if let Some(odd) = named.iter().find(|name| !names.contains(&name.as_str())) {
            let hint = suggestion(odd, names.iter().copied());
            bail!("the acceptance has no rung {odd}; write some of {}{hint}", names.join(", "));
        }
        let without = &self.flags.without;
        let is_due = |name: String| (named.is_empty() || named.contains(&name)) && !without.contains(&name);
        for (suite, mode) in rungs().filter(|(_, mode)| is_due(mode.name.into())) {
            let words_of = |mode: &Mode| mode.rung?[level as usize];
            let words = words_of(mode).or((!named.is_empty()).then_some(""));
            // The suite's other modes stand for it.
            if words.is_none() && suite.modes.iter().any(|other| words_of(other).is_some()) {
                continue;
            }
            let skip = words.is_none().then(|| format!("--level {} leaves it out", level.name()));
            let rung = self.add(&format!("{} {}", mode.name, words.unwrap_or_default()), file, skip)?;
            file.filter(|_| rung.is_owed).map(|file| yield_to(file, &mut rung.job)).transpose()?;
            rung.is_owed |= !named.is_empty();
        }
        Ok(())
    }

    fn add_preflight(&mut self, file: Option<&ConfigFile>) -> Result<()> {
        let preflight = file.map(preflight::load).transpose()?.flatten().unwrap_or_default();
        let named = self.flags.cases.iter().map(String::as_str).collect_vec();
        if let Some(odd) = named.iter().find(|name| preflight::CASES.iter().all(|(case, _)| case != *name)) {
            bail!("we have no case {odd} of preflight; cvs list preflight_checks shows those that we have");
        }
        let due = if named.is_empty() { &preflight.cases } else { &named };
        // The first is due whatever was asked for.
        let [first, others @ ..] = &preflight::CASES;
        let cases = others.iter().filter(|(case, _)| due.contains(case));
        let checks = [first].into_iter().chain(cases).flat_map(|(_, checks)| *checks).join(" ");
        self.add(&format!("hostcheck {checks}"), file, None)?;
        let devices = preflight.rdma_devices.iter().map(|devices| format!("--devices={}", devices.join(",")));
        let options =
            devices.chain(preflight.gid_index.map(|index| format!("--gid-index={index}"))).join(" ");
        let skip = (!due.contains(&preflight::CONNECTIVITY))
            .then(|| "the test of connectivity was not asked for".into());
        self.add(&format!("ibperf connectivity -- {options}"), file, skip).map(drop)
    }

    /// Those that may run, with their places.
    pub fn due(&self) -> impl Iterator<Item = (usize, &Job<'a>)> {
        self.rungs.iter().positions(|rung| rung.skip.is_none()).map(|index| (index, &self.rungs[index].job))
    }

    /// Has each binary check its part, and in a dry run adds up their estimates.
    pub fn check(&self) -> Result<u8> {
        let (mut total, is_dry_run) = (Estimate::default(), self.flags.is_dry_run());
        let is_named = !self.flags.rails.is_empty() && !self.flags.rails_are("all");
        let rails = if is_named { self.flags.rails.len() } else { USUAL_RAILS };
        if is_dry_run && !self.planned.is_empty() {
            say("\n== doctor\nIn a job of two nodes or more, the set-up is first tried on two of them.");
            total.planned += SECONDS_OF_THE_DOCTOR;
        }
        for Rung { job, skip, .. } in &self.rungs {
            let lacking =
                needs_partners(job, &job.nodes()).filter(|_| self.shared.allocation.is_some() || !is_dry_run);
            let skip = skip.clone().or(lacking).map(|reason| format!(": skipped, since {reason}"));
            if is_dry_run {
                say(&format!("\n== {}{}", job.mode.name, skip.as_deref().unwrap_or_default()));
            }
            let (code, own) = if skip.is_none() { job.check()? } else { continue };
            if code != 0 {
                return Ok(code);
            }
            let nodes =
                task::number("SLURM_JOB_NUM_NODES").map_or(job.expected.len(), |count| count as usize);
            let turns = if job.suite.takes("--rail") { rails } else { 1 };
            total = total
                + Estimate { planned: turns as f64 * (own.planned + seconds_of_a_launch(nodes)), ..own };
        }
        if is_dry_run {
            let (time, rails, planned) = (total.in_minutes(), counted(rails, "rail"), total.planned);
            say(&format!(
                "\nWe set the length of {planned:.0} s. The rest is a guess, mostly for the vendors' tools."
            ));
            say(&format!("Estimated time of all rungs, with {rails} in turn and no retest: {time}"));
        }
        Ok(0)
    }

    /// A chain does so once. One node cannot tell the site's faults from its own.
    pub fn prove_the_site(&self) -> Result<()> {
        let Ladder { flags, shared, planned, .. } = self;
        let Some(job) = shared.allocation.filter(|job| job.nodes.len() > 1 && !planned.is_empty()) else {
            return Ok(());
        };
        if flags.chained_through.is_some()
            && Run::read_launches(shared.run_dir)?.iter().any(|launch| launch.suite == doctor::SUITE)
        {
            return Ok(());
        }
        let matters = |need: &Need| planned.iter().any(|(suite, mode)| depends_on(need, suite, mode));
        // RCCL may have an MPI of its own, of which ours says nothing.
        let has_mpi = planned.iter().any(|(suite, _)| suite.start == Start::AsMpiRanks);
        let launchers = if has_mpi { Launcher::choices(flags.launcher) } else { Vec::new() };
        let site = Site {
            job,
            flags: &flags.run,
            timeout: flags.timeout(),
            launchers,
            has_container: matters(&doctor::CONTAINER),
        };
        crate::doctor::record(&site, shared.run_dir, self.rungs[0].job.criteria.clone(), matters)
    }

    /// From now on the run is incomplete until every rung has had its turn, on `least_nodes` or more.
    pub fn begin(&self, least_nodes: usize) -> Result<()> {
        let run_dir = self.shared.run_dir;
        if self.flags.chained_through.is_some() {
            return self.shared.allocation.map_or(Ok(()), |job| Chain::keep_to(run_dir, job));
        } else if !run_dir.join("run.json").exists() {
            let suites = BTreeSet::from_iter(self.rungs.iter().map(|rung| rung.job.suite.name.to_owned()));
            rundir::expect(run_dir, suites.into_iter().collect(), least_nodes)?;
        }
        Chain { request: self.flags.request()?, ..Chain::read(run_dir).unwrap_or_default() }.write(run_dir)
    }
}

impl Rung<'_> {
    pub fn run(&self) -> Result<()> {
        let (mut job, runs) = (self.job.clone(), [Run::read(self.job.shared.run_dir)?]);
        let is_of_all = |launch: &&Launch| {
            !launch.is_of_probes && launch.absences.iter().all(|absence| absence.kind == AbsenceKind::Skipped)
        };
        let last = launches_of(&runs[0], job.mode).filter(is_of_all).last();
        let is_chained = job.flags.chained_through.is_some();
        let ended = last.filter(|launch| launch.open_on.is_none() && !launch.is_interrupted);
        if ended.is_some_and(|launch| is_chained || (job.flags.goes_on() && !launch.absences.is_empty())) {
            return Ok(());
        }
        let known = runs[0].nodes().into_iter().chain(job.nodes()).sorted().dedup().collect_vec();
        let lacking =
            || needs_partners(&job, &known).or_else(|| lacks_gpus(&job, &runs).filter(|_| !self.is_owed));
        if let Some(reason) = self.skip.clone().or_else(lacking) {
            let skipped = Absence { nodes: known, kind: AbsenceKind::Skipped, reason };
            return Supervisor::new(&job)?.leave_out(vec![skipped]).map(drop);
        }
        let findings = job
            .shared
            .allocation
            .map(|_| cvs_suites::assess(&runs, &Default::default()).findings)
            .unwrap_or_default();
        let mut needed = NEEDS.iter().filter(|need| depends_on(need, job.suite, job.mode)).map(Need::code);
        if let Some(code) = needed.find(|code| findings.iter().any(|finding| finding.code == *code)) {
            let reason = format!("it was not run, since the set-up is at fault ({code})");
            return Supervisor::new(&job)?
                .leave_out(vec![Absence { nodes: known, kind: AbsenceKind::NotSetUp, reason }])
                .map(drop);
        }
        let absences = absences(&job, &runs, findings);
        if job.shared.allocation.is_some() && !job.flags.only_failed {
            job.expected = job.expected.into_iter().chain(known).sorted().dedup().collect();
        }
        job.flags.resume = last.is_some() && (job.flags.resume || is_chained);
        job.flags.only_failed &= last.is_some();
        // Sparse pairs might never bring the two ends of a bad path together.
        job.flags.quick &= !job.flags.only_failed;
        let outcome = Supervisor::new(&job)?.run(absences);
        if is_chained {
            Chain::leave_out_the_dead(job.shared.run_dir);
        }
        outcome
    }
}

/// The nodes that a rung goes without, since earlier ones found them dead or spoiling.
fn absences(job: &Job, runs: &[Run], findings: Vec<Finding>) -> Vec<Absence> {
    let Some(allocation) = job.shared.allocation else { return Vec::new() };
    let (dead, faulty): (Vec<_>, Vec<_>) =
        findings.into_iter().partition(|finding| finding.code == "run.unresponsive");
    let mut absences = Vec::new();
    // After a repair, the roll is called afresh.
    for Finding { nodes, summary, .. } in dead.into_iter().filter(|_| !job.flags.goes_on()) {
        absences.push(Absence { nodes, kind: AbsenceKind::Unresponsive, reason: summary });
    }

    // A node that went down between two jobs of a chain, such as the host of the last one's script.
    let measuring = runs[0].steps.iter().filter(|step| step.launch.absences.is_empty());
    let mut gone = BTreeSet::from_iter(measuring.flat_map(|step| &step.launch.nodes));
    allocation.all_nodes().iter().for_each(|node| _ = gone.remove(node));
    if job.flags.chained_through.is_some() && !gone.is_empty() {
        let down = slurm::members().into_iter().flatten().filter(|node| node.state.starts_with("down"));
        let down = down.map(|node| node.name).filter(|name| gone.contains(name)).collect_vec();
        absences.extend(roll_call::with_states(
            &down,
            AbsenceKind::Unresponsive,
            "it went down during the run",
        ));
    }

    for Finding { nodes, code, .. } in faulty.into_iter().filter(|finding| spoils(finding, job)) {
        let reason = format!("it was left out, since it would spoil its partners' results ({code})");
        absences.push(Absence { nodes, kind: AbsenceKind::Faulty, reason });
    }
    let mut named = BTreeSet::new();
    absences.retain_mut(|absence| {
        absence.nodes.retain(|node| named.insert(node.clone()));
        !absence.nodes.is_empty()
    });
    absences
}

fn depends_on(need: &Need, suite: &Suite, mode: &Mode) -> bool {
    let is_between_nodes = mode.nodes != Nodes::EachAlone;
    match need.spoils {
        Spoils::Everything => true,
        Spoils::Measurements => suite.id != SuiteId::Hostcheck,
        Spoils::Rdma => is_between_nodes || suite.id == SuiteId::Hostcheck,
        Spoils::GpuWork => suite.id != SuiteId::Fabric,
        Spoils::Mpi => is_between_nodes && suite.id != SuiteId::Train,
        Spoils::GpuTraffic => is_between_nodes && [SuiteId::Ibperf, SuiteId::Rccl].contains(&suite.id),
        Spoils::Training => suite.id == SuiteId::Train,
    }
}

fn needs_partners(job: &Job, nodes: &[String]) -> Option<String> {
    (job.mode.nodes == Nodes::TwoOrMore && nodes.len() < 2).then(|| "it needs two nodes".into())
}

/// Burn-in and perftest find out for themselves. GPUs that only Slurm knows of count where their tests are at hand.
fn lacks_gpus(job: &Job, runs: &[Run]) -> Option<String> {
    let surveys = inventory::surveys(runs);
    let has_none = !surveys.is_empty()
        && surveys.values().all(|host| host.gpus.as_ref().map_or_else(|gap| gap.is_absent(), Vec::is_empty));
    let has_tests = task::variable("RCCL_TESTS_DIR").is_some() || paths::on_path("all_reduce_perf").is_some();
    let is_trusted = job.suite.id == SuiteId::Rccl
        && has_tests
        && job.shared.allocation.is_some_and(|job| job.gpus_per_node > 0);
    (has_none && job.suite.start == Start::AsDriver && !is_trusted).then(|| "there is no GPU".into())
}

/// A collective is as slow as its slowest node. A wrong version spoils nothing, and the tests of pairs name a bad node by themselves.
/// A retry is there to clear the faults that its own suite found.
fn spoils(finding: &Finding, job: &Job) -> bool {
    let is_of_a_group = job.suite.start == Start::AsDriver && !job.runs_alone();
    let is_retried = job.flags.only_failed;
    let is_a_fault = |check: &String| match check.strip_prefix(hostcheck::SUITE) {
        Some(name) => {
            !["version", "firmware"].iter().any(|word| name.contains(word))
                && (finding.kind != Kind::Node
                    || ["/pci_accelarators", "/device_access", "/memlock"].contains(&name))
        }
        None => !is_retried || !check.starts_with(job.suite.name),
    };
    let is_cut_off =
        finding.code == "run.cut_off" && finding.kind == Kind::Node && !job.runs_alone() && !is_retried;
    finding.kind.excludes_nodes() && (is_cut_off || (is_of_a_group && finding.checks.iter().any(is_a_fault)))
}
