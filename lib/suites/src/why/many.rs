//! The failed jobs of some days together: how often each cause came, and each node.

use std::cmp::Reverse;

use cvs_judge::chance::{self, Share};
use cvs_judge::{Event, Gravity, Kind, Subject, Symptom};
use cvs_model::job::{Job, SoundJobs};
use cvs_model::text::{counted, figure};
use itertools::Itertools;

use super::first_cause;
use super::job::observe;
use super::log::row_of;
use crate::catalogue::jobs::REPEATED;
use crate::catalogue::{self, Log, Role};

fn nodes_of(job: &Job) -> &[String] {
    job.slurm.as_ref().map_or(&[], |slurm| &slurm.nodes)
}

fn id_of(job: &Job) -> &str {
    job.slurm.as_ref().map_or("", |slurm| &slurm.id)
}

/// The ids of the jobs that had each code, from the commonest. `None` is for those with no known cause.
pub fn causes<'a>(failed: &[&'a Job]) -> Vec<(Option<String>, Vec<&'a str>)> {
    let code_of = |job: &Job| {
        observe(job, nodes_of(job)).1.into_iter().find(|own| own.gravity == Gravity::Failure)?.code
    };
    let by_code = failed.iter().map(|job| (code_of(job), id_of(job))).into_group_map();
    by_code.into_iter().sorted_by_key(|(code, ids)| (Reverse(ids.len()), code.clone())).collect()
}

/// Also gives how many failures that is of.
pub fn shares(failed: &[&Job], sound: &SoundJobs) -> (Vec<Share>, usize) {
    // A bad node can look like a crash or an exception, and hardly like a time limit or a full disk.
    let may_be_a_nodes = |job: &&&Job| {
        let causes = first_cause::of(job);
        causes.is_empty()
            || causes.iter().map(row_of).any(|row| row.kind() != Kind::Job || row.role == Role::Symptom)
    };
    // The tasks of an array share their bugs, so on one node they are one failure.
    let open =
        failed.iter().filter(may_be_a_nodes).unique_by(|job| (id_of(job).split('_').next(), nodes_of(job)));
    let open = open.map(|job| nodes_of(job)).filter(|nodes| !nodes.is_empty()).collect_vec();
    (chance::rank(&open, sound), open.len())
}

pub fn in_words(share: &Share, failures: usize) -> String {
    format!(
        "in {} of {}, where chance gives {}",
        share.failures,
        counted(failures, "failure"),
        figure(share.expected)
    )
}

/// A count is no evidence against a node, so these exclude none.
pub(super) fn suspects(failed: &[&Job], sound: &SoundJobs) -> Vec<Event> {
    let ((shares, failures), row) = (shares(failed, sound), catalogue::named(Log::Job, REPEATED, None));
    let event = |share: &Share| {
        let subject = Subject { kind: Kind::Ambiguous, ..Subject::group(&share.nodes) };
        let words = format!("{}: {}", row.meaning, in_words(share, failures));
        Event::new(subject, Symptom::Broke, words, row.advice).coded(row.code_in(Log::Job))
    };
    shares.iter().filter(|share| share.is_suspect).map(event).collect()
}
