//! The first cause of a job's end, among the echoes of all its ranks.

use cvs_judge::{Gravity, Kind};
use cvs_model::job::{ErrorLine, Job};
use itertools::Itertools;

use super::log::{LAST_BYTES, NEAR_BYTES, is_fatal, row_of};
use crate::catalogue::Role;
use crate::catalogue::jobs::{
    CANCELLED, EXCEPTION, HANG, NODE_FAILURE, NODE_LOST, OF_A_LOST_PEER, OOM_KILLED, OTHER_ERROR, PREEMPTED,
    TIME_LIMIT,
};
use crate::catalogue::verbs::PORT_DOWN;

/// What each of Slurm's states says by itself.
#[rustfmt::skip]
const STATES: [(&str, &str); 7] = [
    ("NODE_FAIL", NODE_FAILURE), ("BOOT_FAIL", NODE_FAILURE), ("OUT_OF_MEMORY", OOM_KILLED), ("TIMEOUT", TIME_LIMIT),
    ("DEADLINE", TIME_LIMIT), ("PREEMPTED", PREEMPTED), ("CANCELLED", CANCELLED),
];

fn role(error: &ErrorLine) -> Role {
    row_of(error).role
}

pub fn said(cause: &str, line: String, nodes: Vec<String>) -> ErrorLine {
    ErrorLine { cause: cause.into(), line, nodes, count: 1, ..ErrorLine::default() }
}

pub fn has_ended_well(job: &Job) -> bool {
    let (output, mut errors) = (&job.output, job.output.errors.iter());
    match &job.slurm {
        // A script goes on after a step that failed, and may then exit 0.
        Some(slurm) => {
            let is_of_a_step = |error: &ErrorLine| {
                ["srun: error:", "ChildFailedError"].iter().any(|mark| error.line.contains(mark))
            };
            slurm.state == "COMPLETED" && (output.has_ended || !errors.any(is_of_a_step))
        }
        None => {
            let is_trouble = |error: &ErrorLine| match row_of(error) {
                row if *row == OTHER_ERROR => error.distance <= LAST_BYTES,
                row => row.gravity > Gravity::Hint && error.distance <= NEAR_BYTES,
            };
            output.has_ended && !errors.any(is_trouble)
        }
    }
}

/// Those of its output, then what only Slurm knows.
fn all_errors(job: &Job) -> Vec<ErrorLine> {
    let mut errors = job.output.errors.clone();
    let Some(slurm) = &job.slurm else { return errors };
    let state = STATES.iter().find(|row| slurm.state.starts_with(row.0));
    let state = state.map(|state| said(state.1, format!("Slurm says {}", slurm.state), Vec::new()));
    // A step that Slurm ends for a time limit may say only that it was cancelled.
    if let Some(signal) = state.as_ref().filter(|state| role(state) == Role::Cancelled) {
        errors
            .iter_mut()
            .filter(|error| role(error) == Role::Cancelled)
            .for_each(|error| error.cause = signal.cause.clone());
    } else if !["COMPLETING", "PENDING", "REQUEUED"].contains(&slurm.state.as_str()) {
        // The job outlived the end of that step, unless a rank's death brought it about.
        let death = errors.iter().position(|error| is_fatal(row_of(error))).unwrap_or(errors.len());
        let later = errors.split_off(death);
        errors.retain(|error| role(error) != Role::Cancelled);
        errors.extend(later);
    }
    errors.extend(state);
    errors
}

/// The one that explains the others, where no part of a node is known to have failed.
fn earliest<'a>(job: &Job, errors: &'a [ErrorLine]) -> Option<&'a ErrorLine> {
    // What follows the signal to end is no cause. Slurm also sends that for a rank's failure, which it tells of first.
    let (before, end) = errors
        .split_at(errors.iter().position(|error| role(error) == Role::Cancelled).unwrap_or(errors.len()));
    let death = before.iter().position(|error| is_fatal(row_of(error)));
    let has_failed = death.is_some() || job.slurm.as_ref().is_some_and(|slurm| slurm.state == "FAILED");
    // Jobs live through many errors. One counts if little work followed it, and before a signal only if it stalls a job.
    let counts = |error: &&ErrorLine| match row_of(error) {
        row if is_fatal(row) => true,
        _ if has_failed => error.distance <= NEAR_BYTES,
        row => {
            error.distance <= LAST_BYTES
                && (end.is_empty() || (row.role, row.kind()) == (Role::Cause, Kind::Ambiguous))
        }
    };
    // A rank's last words can arrive after the signal that its death brought about.
    let (early, late) = before.split_at(death.map_or(before.len(), |death| death + 1));
    let last_words = if death.is_some() { end } else { &[] };
    let is_raised = |error: &&ErrorLine| error.cause == EXCEPTION || role(error) == Role::NotStarted;
    let is_a_symptom =
        |error: &&ErrorLine| (role(error) == Role::Symptom && !is_raised(error)) || error.cause == HANG;
    // That of the task that died first, or else the last before its death, or else the first after it.
    let first_dead = death.and_then(|death| errors[death].task);
    let raised = late.iter().chain(last_words).rev().chain(early).filter(counts).filter(is_raised);
    let raised =
        raised.max_by_key(|own| (first_dead.is_some() && own.task == first_dead, own.has_a_traceback));
    let is_early = |own: &&ErrorLine| early.iter().any(|other| std::ptr::eq(other, *own));
    let ending =
        end.iter().filter(|own| role(own) == Role::Cancelled).min_by_key(|own| own.cause == CANCELLED);
    let is_by_slurm = job.slurm.as_ref().is_some_and(|slurm| slurm.state.starts_with("CANCELLED"));
    (before.iter().chain(last_words).filter(counts).find(|error| role(error) == Role::Cause))
        .or(end.iter().find(|error| [OOM_KILLED, NODE_FAILURE].contains(&&*error.cause)))
        .or(before.iter().find(|error| error.cause == NODE_FAILURE))
        .or(raised.filter(|own| own.has_a_traceback).filter(is_early))
        .or(early.iter().filter(counts).find(is_a_symptom))
        .or(raised)
        .or(late.iter().filter(counts).find(is_a_symptom))
        .or(ending.filter(|own| death.is_none() || own.cause != CANCELLED || is_by_slurm))
}

/// One, unless several parts failed by themselves. None if nothing explains the end.
pub fn of(job: &Job) -> Vec<ErrorLine> {
    let mut errors = all_errors(job);
    let is_of_a_part =
        |error: &mut ErrorLine| row_of(error).kind().excludes_nodes() && role(error) <= Role::Symptom;
    let mut of_parts = errors.extract_if(.., is_of_a_part).collect_vec();
    let first = earliest(job, &errors);
    let is_open = first.is_none_or(|own| row_of(own).kind() == Kind::Ambiguous);
    if is_open || first.is_some_and(|own| role(own) == Role::Cancelled) {
        // A node that dies after a job has nothing to do with it, unless the job had already missed a peer.
        let has_missed_one = errors.iter().any(|error| OF_A_LOST_PEER.contains(&&*error.cause));
        let lost = job
            .slurm
            .iter()
            .flat_map(|slurm| slurm.lost.iter().chain(slurm.lost_later.iter().filter(|_| has_missed_one)));
        let lost = lost.unique_by(|(node, _)| *node);
        let untold =
            lost.filter(|(node, _)| of_parts.iter().all(|own| !own.nodes.contains(node))).collect_vec();
        of_parts.extend(
            untold
                .into_iter()
                .map(|(node, why)| said(NODE_LOST, format!("Slurm says {why}"), vec![node.clone()])),
        );
    }
    // A link that went down just before explains a stall. Where several did, their switch may be at fault.
    let links = errors.iter().filter(|error| error.cause == PORT_DOWN && error.distance <= NEAR_BYTES);
    of_parts.extend(links.exactly_one().ok().filter(|_| is_open && first.is_some()).cloned());
    let is_explained = of_parts.iter().any(|own| role(own) != Role::Symptom);
    first.filter(|_| !is_explained).cloned().into_iter().chain(of_parts).collect()
}
