//! Which nodes still run a task. It uses no MPI and none of our files.

use std::collections::BTreeMap;
use std::time::Duration;

use cvs_model::ending::Awaited;
use cvs_model::plan::{Absence, AbsenceKind};
use cvs_node::child::Child;
use cvs_node::interrupt::is_interrupted;
use itertools::Itertools;

use crate::slurm::{self, Allocation};

const MARK: &str = "@cvs-here ";
/// More steps at once would flood the controller.
const MOST_AT_ONCE: usize = 32;
/// Once some nodes have answered, one that takes this much longer is asked alone.
const AFTER_THE_OTHERS: Duration = Duration::from_secs(3);
/// For a node that has already run a task of the job, and so has no prolog ahead of it.
pub const SHORT_DEADLINE: Duration = Duration::from_secs(10);
/// `srun` passes on a signal at once, and would then wait for that node.
pub const GRACE_WITH_A_DEAD_NODE: Duration = Duration::from_secs(1);

pub struct RollCall {
    pub absences: Vec<Absence>,
    /// Some node does not have the file that was asked after.
    pub lacks_file: bool,
}

/// One absence for each state that Slurm gives.
pub fn with_states(nodes: &[String], kind: AbsenceKind, what: &str) -> Vec<Absence> {
    let states = if nodes.is_empty() { BTreeMap::new() } else { slurm::states(nodes) };
    let absence = |(state, nodes)| Absence { nodes, kind, reason: format!("{what}: {state}") };
    states.into_iter().map(absence).collect()
}

/// Of the nodes that Slurm has taken from the job.
pub fn lost(nodes: &[String]) -> Vec<Absence> {
    with_states(nodes, AbsenceKind::Unresponsive, "it was taken from the job")
}

/// For a node to start a task.
pub fn deadline(timeout: Duration) -> Duration {
    timeout.clamp(SHORT_DEADLINE, Duration::from_secs(30))
}

/// Each node that answered, and whether it has the file.
fn ask(job: &Allocation, nodes: &[String], file: &str, timeout: Duration) -> BTreeMap<String, bool> {
    let script = format!("test -x \"$1\"; echo \"{MARK}$SLURMD_NODENAME $?\"");
    let command = job.on_each(nodes).with(["--chdir=/", "/bin/sh", "-c", &script, "sh", file]);
    let mut answers = BTreeMap::new();
    let mut child = Child::start(&command).with_grace(GRACE_WITH_A_DEAD_NODE);
    child.expect(Awaited::Progress, deadline(timeout)).follow(|child, line| {
        if let Some((node, status)) = line.and_then(|line| line.split_once(MARK)?.1.split_once(' ')) {
            answers.insert(node.to_owned(), status == "0");
            child.expect(Awaited::Progress, AFTER_THE_OTHERS);
        }
    });
    answers
}

/// Those of `nodes` that are dead. One frozen node can spoil a step for all, so each that is not among the `answers`
/// is asked alone, beside one that is.
pub(crate) fn ask_the_silent(
    job: &Allocation,
    nodes: &[String],
    answers: &mut BTreeMap<String, bool>,
    file: &str,
    timeout: Duration,
) -> Vec<String> {
    let silent = nodes.iter().filter(|node| !answers.contains_key(*node)).cloned().collect_vec();
    let ask_alone = |node: &String| ask(job, std::slice::from_ref(node), file, timeout);
    let mut dead = Vec::new();
    for wave in silent.chunks(MOST_AT_ONCE).take_while(|_| !is_interrupted()) {
        let asked = wave.iter().chain(answers.keys().next());
        let fresh = std::thread::scope(|scope| {
            let threads = asked.map(|node| scope.spawn(|| ask_alone(node))).collect_vec();
            BTreeMap::from_iter(threads.into_iter().flat_map(|thread| thread.join().unwrap_or_default()))
        });
        // If none answers, it is Slurm that does not work.
        dead.extend(wave.iter().filter(|node| !fresh.is_empty() && !fresh.contains_key(*node)).cloned());
        answers.extend(fresh);
    }
    if is_interrupted() { Vec::new() } else { dead }
}

pub fn call(job: &Allocation, nodes: &[String], file: &str, timeout: Duration) -> RollCall {
    let mut present = nodes.to_vec();
    let mut absences = lost(&job.take_out_lost(&mut present));
    let mut answers = if present.is_empty() { BTreeMap::new() } else { ask(job, &present, file, timeout) };
    let dead = ask_the_silent(job, &present, &mut answers, file, timeout);
    if !dead.is_empty() {
        let seconds = deadline(timeout).as_secs();
        let reason = format!("it started no task when other nodes did, nor alone within {seconds} s");
        absences.push(Absence { nodes: dead, kind: AbsenceKind::Unresponsive, reason });
    }
    RollCall { absences, lacks_file: answers.values().any(|has_file| !has_file) }
}
