//! Finding the nodes that hold a step up: those that run no task, and those that MPI cannot reach.

use std::time::Duration;

use anyhow::Result;
use cvs_launch::greeting::{self, Heard};
use cvs_launch::launcher::Launcher;
use cvs_launch::lookout::Pause;
use cvs_launch::roll_call;
use cvs_launch::task::{self, sibling};
use cvs_model::ending::Ending;
use cvs_model::plan::Absence;
use cvs_model::rundir::Run;
use cvs_model::terminal::remark;
use cvs_node::child::Child;
use cvs_suites::registry::Start;
use itertools::Itertools;

use super::{Supervisor, rail_flag};

/// Between two greetings, while the step itself stands still.
const SHORT_GREETING: Duration = Duration::from_secs(5);

impl Supervisor<'_> {
    /// Whether any node was dropped.
    pub(super) fn call_the_roll(&mut self) -> Result<bool> {
        let (job, binary, timeout) = (self.job, sibling(self.job.suite.binary)?, self.job.flags.timeout());
        let Some(allocation) = job.shared.allocation else { return Ok(false) };
        let called = roll_call::call(allocation, &self.template.nodes, &binary, timeout);
        let has_dropped = self.leave_out(called.absences)?;
        if called.lacks_file && self.copy.is_none() && job.suite.start != Start::AsDriver {
            let copy = format!("/tmp/{}", task::fresh_step_id(job.suite.binary));
            remark(&format!("cvs: not all nodes see {binary}, so it is copied to {copy}"));
            let send = self.on_each_node([&format!("--bcast={copy}"), &binary, "--version"]);
            let ending = send.map(|send| Child::start(&send).follow_progress(timeout, |_| true));
            self.copy = (ending == Some(Ending::Exited(0))).then_some(copy);
        }
        Ok(has_dropped)
    }

    /// The nodes for which a step on `rail` waits in vain, as far as a few seconds can tell.
    pub(super) fn look(&self, rail: &Option<String>, Pause { heard, has_moved }: Pause) -> Vec<Absence> {
        let (job, nodes) = (self.job, &self.template.nodes);
        let Some(allocation) = job.shared.allocation.filter(|_| nodes.len() > 1) else { return Vec::new() };
        if nodes.iter().any(|node| !heard.contains(node)) {
            // One that is heard shows that Slurm itself works.
            let asked = nodes.iter().filter(|node| !heard.contains(*node)).chain(heard.first());
            let asked = asked.filter(|node| nodes.contains(node)).cloned().collect_vec();
            return roll_call::call(allocation, &asked, "/", roll_call::SHORT_DEADLINE).absences;
        }
        let Some((binary, launcher)) =
            self.binary().ok().zip(self.launcher).filter(|_| has_moved && nodes.len() > 2)
        else {
            return Vec::new();
        };
        greeting::find_cut_off(nodes, |nodes| {
            Some(self.hear((&binary, launcher), rail, nodes, SHORT_GREETING)?.groups())
        })
    }

    /// Whether a node was dropped because MPI cannot reach it, or a dead path was found.
    pub(super) fn greet(&mut self) -> Result<bool> {
        let (job, timeout) = (self.job, self.job.flags.timeout());
        let can_tell = !job.runs_alone() && self.template.nodes.len() > 2;
        let Some(allocation) = job.shared.allocation.filter(|_| can_tell) else { return Ok(false) };
        let runs = [Run::read(job.shared.run_dir)?];
        let last = cvs_suites::steps_of(&runs, job.suite.name).pop();
        let greeter = match job.suite.start {
            Start::AsMpiRanks => self.binary().ok().zip(self.launcher),
            _ if last.is_some_and(|step| step.has_a_hung_launch()) => sibling("cvs-fabric")
                .ok()
                .and_then(|binary| Some((binary.clone(), self.find_launcher(allocation, &binary).ok()?))),
            _ => None,
        };
        let Some((binary, launcher)) = greeter else { return Ok(false) };
        remark("cvs: all nodes run tasks; finding those that MPI cannot reach");
        let greet = |nodes: &[String]| self.hear((&binary, launcher), &self.template.rail, nodes, timeout);
        let absences = greeting::find_cut_off(&self.template.nodes, |nodes| Some(greet(nodes)?.groups()));
        if absences.is_empty() {
            let stuck = last.map(|step| step.stuck_nodes()).unwrap_or_default();
            let dead = greeting::find_dead_paths(&self.template.nodes, &stuck, greet);
            let ends = dead.iter().filter_map(|absence| absence.nodes.iter().cloned().collect_array());
            self.dead_paths.entry(self.template.rail.clone()).or_default().extend(ends);
            return self.leave_out(dead);
        }
        self.leave_off_the_rail(absences)
    }

    /// Has one rank on each of `nodes` greet the others.
    fn hear(
        &self,
        (binary, launcher): (&str, Launcher),
        rail: &Option<String>,
        nodes: &[String],
        patience: Duration,
    ) -> Option<Heard> {
        let timeout = self.job.flags.timeout();
        let starter = launcher.command(self.job.shared.allocation?, nodes, nodes.len()).ok()?;
        let program = [binary, "--greet", &format!("--timeout={}", timeout.as_secs())];
        greeting::listen(&starter.with(program).with(rail_flag(rail)), timeout, patience)
    }
}
