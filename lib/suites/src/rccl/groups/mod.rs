//! `rccl_pairwise`: all-reduce on groups of nodes, each held against the groups of its size, so no limit is needed.

mod search;
#[cfg(test)]
mod tests;
mod verdict;

use std::collections::BTreeMap;

use cvs_judge::check::Status;
use cvs_model::collective::Attempt;

use super::comparison;
use super::config::Limits;
use super::outcome::{Outcome, SLOW};
use super::plan::Settings;
use super::signatures::Blame;
use super::soundness::{Problem, UNFINISHED};

pub(super) use verdict::assess;

/// Sorted by name.
pub type Group = Vec<String>;

/// With half of the nodes bad, a small cluster may have just one good pair.
const GOOD_SHARE: f64 = 0.03;
/// Before the first row, these may as well come from the launcher as from a node.
const FALSE_STARTS: [&str; 5] = [UNFINISHED, "crash", "rank-failed", "exit-status", "mpi-daemons"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Good,
    /// It was slow once, and has not been retested.
    Doubtful,
    /// It had a false start, and has not had all its tries.
    Unstarted,
    Bad,
    /// It could not be run.
    Untried,
}

struct Trial {
    /// The latest.
    outcome: Outcome,
    first_value: Option<f64>,
    /// Of the launches before the latest: what went wrong, with its log.
    false_starts: Vec<String>,
    state: State,
}

/// All that is known so far.
pub struct Trials<'a> {
    switches: &'a BTreeMap<String, Vec<String>>,
    has_several_gpus: bool,
    groups: BTreeMap<Group, Trial>,
}

impl<'a> Trials<'a> {
    /// `None` where the settings are of another mode.
    pub fn new<'t>(
        settings: &'a Settings,
        floor: f64,
        attempts: impl IntoIterator<Item = &'t Attempt>,
    ) -> Option<Trials<'a>> {
        let (switches, case, mut groups) =
            (settings.pairwise.as_ref()?, settings.cases.first()?, BTreeMap::<Group, Trial>::new());
        for attempt in attempts.into_iter().filter(|attempt| {
            !attempt.nodes.is_empty() && attempt.nodes.iter().all(|node| switches.contains_key(node))
        }) {
            let outcome = Outcome::of(settings, &Limits::default(), case, attempt);
            let mut trial =
                Trial { outcome, first_value: None, false_starts: Vec::new(), state: State::Untried };
            if let Some(earlier) = groups.remove(&attempt.nodes) {
                let false_start = earlier.false_start();
                trial.first_value = earlier.outcome.peak().map(|peak| peak.1).or(earlier.first_value);
                trial.false_starts = earlier.false_starts.into_iter().chain(false_start).collect();
            }
            groups.insert(attempt.nodes.clone(), trial);
        }
        let mut values: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
        for (group, trial) in &groups {
            values.entry(group.len()).or_default().extend(trial.outcome.peak().map(|peak| peak.1));
        }
        let medians = BTreeMap::from_iter(
            values.into_iter().map(|(size, values)| (size, comparison::healthy_median(values, GOOD_SHARE))),
        );
        for (group, trial) in &mut groups {
            trial.judge(medians[&group.len()], if group.len() > 1 { floor } else { 0.0 });
        }
        Some(Trials { switches, has_several_gpus: settings.layout.as_ref()?.gpus_per_node > 1, groups })
    }

    fn state(&self, group: &[String]) -> Option<State> {
        self.groups.get(group).map(|trial| trial.state)
    }

    fn with(&self, state: State) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(move |(_, trial)| trial.state == state).map(|(group, _)| group)
    }
}

fn is_a_hang(problem: &Problem) -> bool {
    problem.cause == UNFINISHED && problem.summary.starts_with("it hung")
}

impl Trial {
    fn false_start(&self) -> Option<String> {
        let Outcome { problems, sweep, log, .. } = &self.outcome;
        let mut grave = problems.iter().filter(|problem| problem.status >= Status::Unknown);
        let is_one = sweep.curves.is_empty()
            && problems.iter().any(|problem| problem.status == Status::Fail || is_a_hang(problem))
            && grave.all(|problem| FALSE_STARTS.contains(&problem.cause));
        is_one.then(|| format!("{} ({log})", sweep.detail))
    }

    fn judge(&mut self, median: f64, floor: f64) {
        let is_alone = self.outcome.sweep.nodes.len() == 1;
        // A node alone is blamed on its own launches. Of a larger group, a node must fail in another too.
        let tries = if is_alone && self.outcome.sweep.status == Status::Fail { 3 } else { 2 };
        if self.false_start().is_some() && self.false_starts.len() + 1 < tries {
            return self.state = State::Unstarted;
        }
        // A launch that was cancelled, or a hang of a node alone, proves nothing against it.
        let broke = |problem: &Problem| problem.status == Status::Fail || (is_a_hang(problem) && !is_alone);
        let Some((size, value)) = self.outcome.peak() else {
            self.state = if self.outcome.problems.iter().any(broke) { State::Bad } else { State::Untried };
            return;
        };
        let against = match comparison::is_slow(value, median) {
            true => format!("a median of {median:.2} for groups of its size"),
            false if value < floor => format!("a limit of {floor} (pairwise_min_bw)"),
            false => return self.state = State::Good,
        };
        let (state, status, first) = match self.first_value {
            Some(first) => (State::Bad, Status::Fail, format!(" ({first:.2} at first)")),
            None => (State::Doubtful, Status::Unknown, String::new()),
        };
        let summary =
            format!("slow: {value:.2} GB/s{first} at {} against {against}", cvs_model::size::format(size));
        self.state = state;
        self.outcome.add(Problem::new(SLOW, status, Blame::Unclear, summary, ""));
    }
}
