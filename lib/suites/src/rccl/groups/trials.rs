//! All that is known so far of each group.

use std::collections::BTreeMap;

use cvs_judge::speeds::{Part, Repeat, Row};
use cvs_judge::{
    Better, Class, Event, Gravity, Speeds, Standing, Standings, Subject, Symptom, Tolerance, Tries,
};
use cvs_model::collective::Attempt;
use cvs_model::ending::Ending;
use itertools::Itertools;

use crate::catalogue::nccl::WRONG_DATA;
use crate::rccl::config::Limits;
use crate::rccl::gates;
use crate::rccl::outcome::Outcome;
use crate::rccl::plan::Settings;
use crate::rccl::soundness::UNFINISHED;

/// Sorted by name.
pub type Group = Vec<String>;

/// With half of the nodes bad, a small cluster may have just one good pair.
const GOOD_SHARE: f64 = 0.03;
/// Before the first row, these may as well come from the launcher as from a node.
const FALSE_STARTS: [&str; 5] = [UNFINISHED, "crash", "rank-failed", "exit-status", "mpi-daemons"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Good,
    /// It was slow once, and its retests have not decided.
    Doubtful,
    /// It broke, and has not had all its tries.
    Unstarted,
    Bad,
    /// It could not be run.
    Untried,
}

pub struct Trials {
    pub(super) switches: BTreeMap<String, Vec<String>>,
    pub(super) has_several_gpus: bool,
    pub(super) floor: f64,
    /// Each group's launches, oldest first. It is the row of the speeds that has its place.
    pub(super) groups: Vec<(Group, Vec<Outcome>)>,
    pub(super) speeds: Speeds,
    pub(super) standings: Standings,
}

fn has_hung(outcome: &Outcome) -> bool {
    matches!(outcome.ending, Ending::Hung { .. })
        && outcome.problems.iter().any(|problem| problem.cause == UNFINISHED)
}

pub(super) fn is_a_false_start(outcome: &Outcome) -> bool {
    let mut grave = outcome.problems.iter().filter(|problem| problem.gravity >= Gravity::Doubt);
    outcome.sweep.curves.is_empty()
        && (outcome.has(Gravity::Failure) || has_hung(outcome))
        && grave.all(|problem| FALSE_STARTS.contains(&problem.cause))
}

/// A node alone is blamed on its own launches. Of a larger group, a node must fail in another too.
fn is_owed_a_try(launches: &[Outcome]) -> bool {
    let latest = &launches[launches.len() - 1];
    let has_crashed_alone = latest.subject.nodes.len() == 1
        && latest.events(&BTreeMap::new()).iter().any(Event::deserves_a_retry);
    let false_starts = launches.iter().filter(|own| is_a_false_start(own)).count();
    match is_a_false_start(latest) {
        true => false_starts < 2 + usize::from(has_crashed_alone),
        false => has_crashed_alone && launches.len() == 1,
    }
}

impl Trials {
    /// `None` where the settings are of another mode.
    pub fn new<'a>(
        settings: &Settings,
        floor: f64,
        all: impl IntoIterator<Item = &'a Attempt>,
    ) -> Option<Trials> {
        let switches = settings.pairwise.clone().filter(|_| !settings.cases.is_empty())?;
        let is_planned = |own: &&Attempt| {
            own.case == 0 && !own.nodes.is_empty() && own.nodes.iter().all(|node| switches.contains_key(node))
        };
        let limits = Limits { pairwise_floor: floor, ..Limits::default() };
        let (repeats, tries): (Vec<_>, Vec<_>) =
            all.into_iter().filter(is_planned).partition(|own| own.is_repeat);
        let firsts = tries.iter().unique_by(|own| &own.nodes).map(|own| (own.round, &own.nodes));
        let rounds = BTreeMap::from_iter(firsts.into_group_map());
        let [mut repeats, mut groups] =
            [repeats, tries].map(|own| Outcome::by_group(settings, &limits, own.into_iter()));
        // A repeat that breaks is told of like any launch that did. It has no value, and so ends the repeats.
        let mut of_rows = BTreeMap::new();
        for (row, (group, tries)) in groups.iter_mut().enumerate() {
            for launch in repeats.remove(group).unwrap_or_default() {
                let value = launch.peak().map_or(f64::INFINITY, |peak| peak.1);
                of_rows.entry(row).or_insert_with(Vec::new).push(Repeat { value, cpu_wait: 0.0 });
                if launch.peak().is_none() {
                    tries.insert(0, launch);
                }
            }
        }
        let part = |(node, switches): (&String, &Vec<String>)| Part {
            switches: switches.clone(),
            ..Subject::node(node).into()
        };
        let mut speeds = Speeds { parts: switches.iter().map(part).collect(), ..Speeds::default() };
        let rows = BTreeMap::from_iter(groups.keys().zip(0..));
        speeds.rounds =
            rounds.values().map(|round| round.iter().map(|group| rows[group]).collect()).collect();
        speeds.repeats = of_rows;
        let places = BTreeMap::from_iter(switches.keys().zip(0..));
        for (index, (group, launches)) in (0..).zip(&groups) {
            let (latest, is_alone) = (&launches[launches.len() - 1], group.len() == 1);
            let configured = (!is_alone && floor > 0.0).then(|| (floor, "pairwise_min_bw".into()));
            let class = speeds.class(Class {
                name: latest.hardware_floor.iter().map(|floor| floor.1.as_str()).collect(),
                work: group.len().to_string(),
                fixed: configured.or(latest.hardware_floor.clone()),
                tolerance: Some(Tolerance { good_share: GOOD_SHARE, ..gates::tolerance() }),
                ..Class::default()
            });
            speeds.classes[class].samples.extend(latest.peak().map(|peak| (index, index, peak.1)));
            let values = launches.iter().filter_map(|own| latest.peak().and(own.peak())).map(|peak| peak.1);
            let part =
                if group.len() > 2 { speeds.add_part(latest.subject.clone()) } else { places[&group[0]] };
            let row = Row::new(part, class, Tries::of(Better::Higher, values));
            // A launch that was cancelled, or a hang of a node alone, proves nothing against it.
            let broke =
                (latest.has(Gravity::Failure) || (has_hung(latest) && !is_alone)) && !is_owed_a_try(launches);
            let is_wrong = latest.problems.iter().any(|problem| problem.cause == WRONG_DATA);
            speeds.rows.push(Row {
                peer: (group.len() == 2).then(|| places[&group[1]] as u32),
                flaw: broke.then_some(if is_wrong { Symptom::WrongData } else { Symptom::Broke }),
                is_unconfirmed: row.tries.count == 1,
                is_retest: broke,
                ..row
            });
        }
        let has_several_gpus = settings.layout.as_ref()?.gpus_per_node > 1;
        let (groups, standings) = (groups.into_iter().collect(), Standings::new(speeds.clone(), false));
        Some(Trials { switches, has_several_gpus, floor, groups, speeds, standings })
    }

    pub(super) fn state_of(&self, row: usize) -> State {
        match self.standings.of(row) {
            Standing::Good | Standing::Slow if self.standings.is_undecided(row) => State::Doubtful,
            Standing::Good => State::Good,
            Standing::Unconfirmed => State::Doubtful,
            Standing::Missing if is_owed_a_try(&self.groups[row].1) => State::Unstarted,
            Standing::Missing => State::Untried,
            _ => State::Bad,
        }
    }

    pub(super) fn state(&self, group: &[String]) -> Option<State> {
        Some(self.state_of(self.groups.binary_search_by(|own| own.0[..].cmp(group)).ok()?))
    }

    /// A group that has passed runs again only beside the others that were slow with it.
    pub fn would_repeat(&self, group: &[String]) -> bool {
        self.state(group) == Some(State::Good)
    }

    pub(super) fn with(&self, state: State) -> impl Iterator<Item = &Group> {
        (0..self.groups.len()).filter(move |&row| self.state_of(row) == state).map(|row| &self.groups[row].0)
    }
}
