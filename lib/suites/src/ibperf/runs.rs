//! All the runs of one case, by pair, and which pairs are each other's peers.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::peers::Sample;
use cvs_judge::speeds::{Part, Repeat, Row};
use cvs_judge::{Class, Kind, Observation, Seen, Speeds, Standing, Standings, Subject, Symptom, Tries};
use cvs_model::perftest::Side;
use itertools::{Either, Itertools};

use super::pairing::Pair;
use super::plan::{CONNECTIVITY, Case, Limits, Nic, Settings};
use super::trial::{Fault, Trial};
use crate::catalogue::perftest::CLOCK;

/// With fewer pairs of nodes, one slow node could be the norm of its hop count.
const LEAST_PAIRS_OF_A_CLASS: usize = 3;

/// The kinds of the two NICs, and the switches between them where the pairs are enough to tell those apart.
type Likeness = ([String; 2], Option<usize>);

/// All the runs of one pair, in the order in which they ran.
pub struct Meeting {
    pub runs: Vec<Trial>,
    /// Its values when its round of the sweep was run again.
    repeats: Vec<f64>,
    pub is_good: bool,
}

impl Meeting {
    pub fn latest(&self) -> &Trial {
        self.runs.last().expect("a meeting has a run")
    }

    pub fn is_timed_wrongly(&self) -> bool {
        self.latest().fault.as_ref().is_some_and(|fault| *fault.cause == CLOCK)
    }
}

pub struct CaseRuns<'a> {
    pub(super) case: &'a Case,
    pub(super) nics: &'a [Nic],
    pub(super) rail_only: bool,
    /// Each is the row of the speeds that has its place.
    pub(super) meetings: Vec<Meeting>,
    pub(super) speeds: Speeds,
    pub(super) standings: Standings,
    /// Each NIC's partners, with the place of their meeting.
    pub(super) partners: BTreeMap<usize, BTreeMap<usize, usize>>,
    /// Those that have had a good run, and shown no fault of their own.
    pub(super) good: BTreeSet<usize>,
    pub(super) own_faults: BTreeMap<usize, Fault>,
}

pub fn subject(nic: &Nic) -> Subject {
    Subject::device(Kind::Nic, &nic.node, Some(&nic.name()))
}

pub fn observation(nic: &Nic, seen: Seen, words: String) -> Observation {
    Observation { has_rows: true, ..Observation::new(subject(nic), seen, words) }
}

impl<'a> CaseRuns<'a> {
    /// A run of which one side is missing is left out, and one that was made again in its round replaces the first.
    pub fn new<'s>(
        case: &'a Case,
        settings: &'a Settings,
        sides: impl IntoIterator<Item = &'s Side>,
    ) -> Self {
        let &Settings { ref nics, ref limits, rail_only, .. } = settings;
        let mut runs: BTreeMap<_, [Option<&Side>; 2]> = BTreeMap::new();
        let is_planned =
            |side: &&Side| side.client.max(side.server) < nics.len() && side.client != side.server;
        for side in sides.into_iter().filter(is_planned) {
            let both = runs.entry((side.round, side.client, side.server)).or_default();
            both[usize::from(!side.is_client)] = Some(side);
        }
        let mut pairs: BTreeMap<Pair, BTreeMap<usize, Vec<Trial>>> = BTreeMap::new();
        for ((round, a, b), [client, server]) in runs {
            let trial = client.zip(server).map(|(client, server)| Trial::new(case, client, server));
            pairs.entry((a.min(b), a.max(b))).or_default().entry(round).or_default().extend(trial);
        }
        let is_whole = |runs: &Vec<Trial>| runs.len() > usize::from(case.runs_both_ways_in_turn());
        let meetings = pairs.into_values().map(|rounds| {
            let whole = rounds.into_values().filter(is_whole);
            let runs = whole.filter_map(|ways| ways.into_iter().reduce(Trial::worse_of));
            // A repeat that breaks counts like any other run.
            let (repeats, runs) = runs.partition_map(|run| match run.sound_value(case.metric()) {
                Some(value) if run.is_repeat => Either::Left(value),
                _ => Either::Right(run),
            });
            Meeting { runs, repeats, is_good: false }
        });
        let mut meetings = Vec::from_iter(meetings.filter(|meeting| !meeting.runs.is_empty()));
        let trials = meetings.iter().flat_map(|meeting| &meeting.runs);
        let own_faults = BTreeMap::from_iter(trials.flat_map(|trial| trial.own_faults.clone()));
        let speeds = speeds(case, nics, limits, &meetings);
        let standings = Standings::new(speeds.clone(), false);
        let (mut partners, mut good) = (BTreeMap::<_, BTreeMap<_, _>>::new(), BTreeSet::new());
        for (row, meeting) in meetings.iter_mut().enumerate() {
            meeting.is_good = standings.of(row) == Standing::Good;
            for end in meeting.latest().ends() {
                partners.entry(end).or_default().insert(meeting.latest().partner_of(end), row);
                good.extend((meeting.is_good && !own_faults.contains_key(&end)).then_some(end));
            }
        }
        CaseRuns { case, nics, rail_only, meetings, speeds, standings, partners, good, own_faults }
    }

    pub(super) fn meetings_of(&self, nic: usize) -> impl Iterator<Item = &Meeting> + Clone {
        self.partners.get(&nic).into_iter().flat_map(|own| own.values()).map(|&place| &self.meetings[place])
    }

    pub(super) fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.meetings.iter().flat_map(|meeting| &meeting.runs)
    }

    /// No run gave a result, so more of this program would only cost time.
    pub fn is_hopeless(&self) -> bool {
        !self.meetings.is_empty() && self.trials().all(|trial| trial.fault.is_some())
    }
}

fn speeds(case: &Case, nics: &[Nic], limits: &Limits, meetings: &[Meeting]) -> Speeds {
    let value = |trial: &Trial| trial.sound_value(case.metric());
    let likeness = |trial: &Trial| {
        let [client, server] = trial.ends().map(|end| &nics[end]);
        let shared = client.switches.iter().zip(&server.switches).take_while(|(a, b)| a == b).count();
        let mut kinds = [client.kind(), server.kind()];
        kinds.sort();
        [(kinds.clone(), Some(client.switches.len() + server.switches.len() - 2 * shared)), (kinds, None)]
    };
    // The sweep sets the limits. Retests help out where it gave only one value.
    let trials = meetings.iter().flat_map(|meeting| &meeting.runs).filter(|_| case.test != CONNECTIVITY);
    let sound = trials.filter_map(|trial| Some((trial, value(trial)?))).collect_vec();
    let is_sparse = sound.iter().filter(|(trial, _)| !trial.is_retest).count() < 2;
    let mut peers = BTreeMap::<Likeness, Vec<Sample>>::new();
    for (trial, value) in sound.into_iter().filter(|(trial, _)| !trial.is_retest || is_sparse) {
        for likeness in likeness(trial) {
            peers.entry(likeness).or_default().push((trial.client as u32, trial.server as u32, value));
        }
    }
    let ranks = |&(a, b, _): &Sample| BTreeSet::from([a, b].map(|nic| nics[nic as usize].rank));
    peers.retain(|(_, hops), own| {
        hops.is_none() || BTreeSet::from_iter(own.iter().map(ranks)).len() >= LEAST_PAIRS_OF_A_CLASS
    });

    let part =
        |nic: &Nic| Part { switches: nic.switches.clone(), rail: Some(nic.rail), ..subject(nic).into() };
    let (better, mut speeds) =
        (case.better(), Speeds { parts: nics.iter().map(part).collect(), ..Speeds::default() });
    for (([one, other], hops), samples) in &peers {
        let kinds = if one == other { one.clone() } else { format!("{one} to {other}") };
        let name = match hops {
            Some(hops @ 1..) => format!("{kinds}, through {} switches", hops + 1),
            _ => kinds,
        };
        let is_software = samples.iter().any(|seen| nics[seen.0 as usize].pci_id.is_none());
        let tolerance = Some(limits.tolerance(case, is_software));
        speeds.classes.push(Class { name, better, tolerance, samples: samples.clone(), ..Class::default() });
    }
    // A retest may join kinds that no two pairs of the sweep had, and is then held to the slowest kind.
    let level = |samples: &[Sample]| {
        better.ranked(&mut Vec::from_iter(samples.iter().map(|seen| seen.2)), 0.25).unwrap_or_default()
    };
    let telling = peers.values().enumerate().filter(|(_, samples)| samples.len() > 1);
    let slowest = telling.max_by(|a, b| better.best_first(level(a.1), level(b.1))).map(|(place, _)| place);
    let swept =
        meetings.iter().map(|meeting| &meeting.runs[0]).enumerate().filter(|(_, first)| !first.is_retest);
    speeds.rounds = swept.map(|(row, first)| (first.round, row)).into_group_map().into_values().collect();
    let mut classes = BTreeMap::new();
    for Meeting { runs, repeats, .. } in meetings {
        let repeats = repeats.iter().map(|&value| Repeat { value, cpu_wait: 0.0 }).collect_vec();
        speeds.repeats.extend((!repeats.is_empty()).then_some((speeds.rows.len(), repeats)));
        let latest = &runs[runs.len() - 1];
        let own = likeness(latest).iter().find_map(|own| peers.keys().position(|other| other == own));
        let telling = own.filter(|&own| speeds.classes[own].samples.len() > 1);
        let also = telling.or(slowest.filter(|_| latest.is_retest)).or(own);
        let ends = latest.ends().map(|end| &nics[end]);
        let fixed = limits.configured(case).or_else(|| limits.of_hardware(case, ends));
        let name =
            also.map_or_else(|| likeness(latest)[0].0[0].clone(), |peers| speeds.classes[peers].name.clone());
        let class =
            *classes.entry((also, name.clone(), fixed.clone().map(|fixed| fixed.1))).or_insert_with(|| {
                speeds.classes.push(Class { name, better, fixed, also, ..Class::default() });
                speeds.classes.len() - 1
            });
        let tries = Tries::of(better, runs.iter().filter_map(value));
        speeds.rows.push(Row {
            peer: Some(latest.server as u32),
            flaw: value(latest).is_none().then_some(Symptom::Broke),
            is_retest: runs[0].is_retest,
            ..Row::new(latest.client, class, Tries { count: runs.len() as u8, ..tries })
        });
    }
    speeds
}
