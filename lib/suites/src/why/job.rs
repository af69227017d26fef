//! One job, from Slurm's word, its output and its nodes to what the judge is told.

use std::collections::BTreeSet;

use cvs_judge::{Event, Gravity, Kind, Observation, Seen, Subject, Symptom};
use cvs_model::job::{ErrorLine, Job};
use cvs_model::text::counted;
use itertools::Itertools;

use super::first_cause;
use super::log::row_of;
use super::sights::Evidence;
use crate::catalogue::jobs::{HANG, KILLED, OTHER_ERROR};
use crate::catalogue::{Log, Role};

/// More than these are not the few that the others wait for.
const MOST_NAMED_RANKS: usize = 16;

/// The nodes that the findings will name.
pub fn named_nodes(job: &Job) -> Vec<String> {
    first_cause::of(job).iter().flat_map(|error| nodes_of(job, error)).sorted().dedup().collect()
}

/// `all` are the job's nodes, or what stands for them.
pub fn observe(job: &Job, all: &[String]) -> (Vec<Observation>, Vec<Event>) {
    let Evidence { causes, counted, hints, out_of_memory, unread } = Evidence::of(job);
    let has_ended_well = first_cause::has_ended_well(job);
    let mut errors = if has_ended_well { Vec::new() } else { first_cause::of(job) };
    if !has_ended_well && errors.iter().all(|error| row_of(error).name_in(Log::Job) == KILLED) {
        errors = out_of_memory.map_or(errors, |error| vec![error]);
    }
    let mut events = errors.iter().map(|error| event(job, error, all)).collect_vec();
    let as_hints = |events: Vec<Event>| events.into_iter().map(|event| event.weighing(Gravity::Hint));
    if has_ended_well {
        events.extend(as_hints(causes));
    } else if !causes.is_empty() {
        // What the job said is then the echo of what its node did.
        let is_told_better = |own: &Event| {
            !own.subject.kind.excludes_nodes()
                || causes.iter().any(|cause| cause.subject.overlaps(&own.subject))
        };
        events.retain(|own| !is_told_better(own));
        events.extend(
            causes
                .into_iter()
                .map(|own| Event { evidence: [own.evidence.clone(), evidence(job)].concat(), ..own }),
        );
    }
    let (seen, words, advice) = match has_ended_well {
        true => (Seen::Whole, "the job ended well".into(), ""),
        false if events.is_empty() => unknown(job),
        false => (Seen::Covered, String::new(), ""),
    };
    let is_open = !has_ended_well && events.iter().all(|event| event.subject.kind == Kind::Ambiguous);
    if is_open {
        events.extend(counted)
    } else {
        events.extend(as_hints(counted))
    }
    let is_of_note = |error: &&ErrorLine| {
        let is_told = errors.iter().any(|own| own.line == error.line);
        row_of(error).gravity == Gravity::Hint && !is_told && (!has_ended_well || error.site_row.is_some())
    };
    let warned = job.output.errors.iter().filter(is_of_note).map(|error| event(job, error, all)).collect();
    events.extend(as_hints(warned).chain(hints));
    let of_nodes = all.iter().map(|node| Observation::of_node(node, seen, &words).with_advice(advice));
    (of_nodes.chain(unread).collect(), events)
}

fn unknown(job: &Job) -> (Seen, String, &'static str) {
    let errors = job
        .output
        .errors
        .iter()
        .filter(|error| *row_of(error) == OTHER_ERROR || row_of(error).gravity > Gravity::Hint);
    let seen = match errors.min_by_key(|error| [Role::Echo, Role::Cancelled].contains(&row_of(error).role)) {
        Some(first) => format!("the first error is \"{}\"", first.line),
        None if job.logs.is_empty() => "its output was not found".into(),
        None => "its output has no error".into(),
    };
    let slurm =
        job.slurm.iter().map(|slurm| format!(" (Slurm says {}, exit code {})", slurm.state, slurm.exit_code));
    let advice = match job.logs.is_empty() {
        true => "Give the job's output with --log.",
        false if job.slurm.as_ref().is_some_and(|own| own.state == "RUNNING") => {
            "Ask again once it has ended."
        }
        false => {
            "If its ranks wrote files of their own, give those with --log. cvs run acceptance --level quick on its nodes says whether they are sound."
        }
    };
    (Seen::Missing, format!("no known cause{}; {seen}", String::from_iter(slurm)), advice)
}

/// The ranks that did not come to the collective in which the others timed out.
fn awaited(job: &Job) -> BTreeSet<u32> {
    let output = &job.output;
    let ranks = output.ranks.max(job.slurm.as_ref().map_or(0, |slurm| slurm.tasks));
    let silent = BTreeSet::from_iter((0..ranks).filter(|rank| !output.waiting.contains_key(rank)));
    let are_few =
        |ranks: &BTreeSet<u32>| (1..=output.waiting.len().min(MOST_NAMED_RANKS)).contains(&ranks.len());
    let inferred = [&silent & &output.idle, silent].into_iter().find(are_few);
    Some(output.awaited.clone()).filter(|named| !named.is_empty()).or(inferred).unwrap_or_default()
}

/// Where it happened, as far as there is evidence.
fn nodes_of(job: &Job, error: &ErrorLine) -> Vec<String> {
    let of_rank = |rank: &u32| job.output.hosts.get(rank).cloned();
    let nodes = match error.cause.as_str() {
        HANG => awaited(job).iter().filter_map(of_rank).sorted().dedup().collect(),
        _ if error.nodes.is_empty() => error.rank.iter().filter_map(of_rank).collect(),
        _ => error.nodes.clone(),
    };
    match job.slurm.as_ref().map_or(&[][..], |slurm| &slurm.nodes) {
        [] => nodes,
        [only] => vec![only.clone()],
        // A host's name need not be Slurm's, and only Slurm's can be excluded.
        all => nodes.into_iter().filter(|node| all.contains(node)).collect(),
    }
}

/// With its node and its GPU, where the output tells them.
fn in_words(job: &Job, rank: u32) -> String {
    let node = job.output.hosts.get(&rank).map(|node| format!(" on {node}"));
    let gpu = job.output.gpus.get(&rank).map(|gpu| format!(" (GPU {gpu})"));
    format!("rank {rank}{}{}", node.unwrap_or_default(), gpu.unwrap_or_default())
}

/// What the waits show, and whether that is the job's own fault.
fn of_a_hang(job: &Job) -> (String, bool) {
    let waiting =
        job.output.waiting.iter().filter_map(|(rank, collective)| Some((rank, collective.as_ref()?)));
    let waits = waiting.unique_by(|(_, collective)| *collective).collect_vec();
    let awaited = awaited(job).into_iter().take(MOST_NAMED_RANKS).map(|rank| in_words(job, rank)).join(", ");
    match &waits[..] {
        _ if !awaited.is_empty() => (format!(": the others waited for {awaited}"), false),
        // In a large job each rank has several groups, and they wait in different ones.
        [(a, (first, one)), (b, (second, other))] if one != other => (
            format!(
                ": the ranks are out of step, with rank {a} in {one} number {first} and rank {b} in {other} number {second}"
            ),
            true,
        ),
        _ => (String::new(), false),
    }
}

fn evidence(job: &Job) -> Vec<String> {
    let errors = job.output.errors.iter().filter(|error| row_of(error).gravity > Gravity::Remark);
    errors.map(|error| format!("{}: {}", counted(error.count, "time"), error.line)).collect()
}

fn event(job: &Job, error: &ErrorLine, all: &[String]) -> Event {
    let (row, nodes) = (row_of(error), nodes_of(job, error));
    let (detail, is_the_jobs) = match (error.rank, error.task) {
        _ if row.name == HANG => of_a_hang(job),
        (Some(rank), _) => (format!(" in {}", in_words(job, rank)), false),
        (None, Some(task)) if row.role != Role::Cancelled => (format!(" in task {task}"), false),
        _ => (String::new(), false),
    };
    let device = match row.kind() {
        Kind::Gpu => error.rank.and_then(|rank| job.output.gpus.get(&rank)).or(error.device.as_ref()),
        Kind::Nic => error.device.as_ref(),
        _ => None,
    };
    // The time limit and scancel are of the whole job, whichever node tells of them.
    let place = Subject::group(if nodes.is_empty() || row.role == Role::Cancelled { all } else { &nodes });
    let subject = match (row.kind(), device, &nodes[..]) {
        _ if is_the_jobs => Subject { kind: Kind::Job, ..place },
        (kind, Some(device), [node]) => Subject::device(kind, node, Some(device)),
        (Kind::Gpu | Kind::Nic, _, [_]) | (Kind::Node, _, [_, ..]) => Subject { kind: Kind::Node, ..place },
        (Kind::Job, ..) => Subject { kind: Kind::Job, ..place },
        _ => Subject { kind: Kind::Ambiguous, ..place },
    };
    let advice =
        if is_the_jobs { "Every rank must call the same collectives in the same order." } else { row.advice };
    let event =
        Event::new(subject, Symptom::Broke, format!("{}{detail}: \"{}\"", row.meaning, error.line), advice);
    Event { evidence: evidence(job), ..event.coded(row.code_in(Log::Job)) }
}
