//! From the runs of each step to one measurement a case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cvs_judge::{
    Blame, Event, Extent, Gravity, Judged, Kind, Measurement, Miss, Observation, Retry, Seen, Standings,
    Style, Subject, Symptom,
};
use cvs_model::hostlist;
use cvs_model::perftest::{Side, Way};
use cvs_model::plan::Launch;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::text::counted;
use itertools::Itertools;

use super::config::Config;
use super::faults;
use super::plan::{Case, Nic, Pairing, Problem, SUITE, Settings};
use super::runs::{CaseRuns, Meeting, observation, subject};
use super::show::{self, Shown};
use super::trial::Trial;
use super::{counters, imported, limits};
use crate::catalogue::perftest::{CHECK_THE_LINK, CLOCK, GIVE_AN_ADDRESS, HUNG, LINK_DOWN, NO_DATA, SLOW};
use crate::catalogue::verbs::RETRIES;
use crate::catalogue::{self, Log};
use crate::hostcheck::snapshot::{self, Watch, Watched};
use crate::observed::{self, LAUNCH, Observed, Results};

/// The least MTU that RoCE commonly has.
const SMALL_BYTES: u64 = 1024;
const RAIL_ONLY: &str = "If the fabric has no route between rails, say so with --rail-only.";
const TOO_FEW_PARTNERS: &str =
    "Too few good partners were at hand to tell which end, or which switch, is at fault.";

/// Takes the steps oldest first.
pub fn observe(steps: &[&Step], config: Option<&Config>) -> Results {
    let settings = Vec::from_iter(steps.iter().map(|step| {
        let planned: Settings = observed::settings_of(step)?;
        Some(Settings { limits: config.map_or(planned.limits, |config| config.limits()), ..planned })
    }));
    let (mut observed, mut collected) = (Observed::new(), Vec::new());
    for (step, settings) in steps.iter().zip(&settings) {
        let Some(settings) = settings else {
            observed.settings::<Settings>(step);
            continue;
        };
        for gap in &settings.gaps {
            let mut measurement = Measurement::new(SUITE, &gap.test, Style::Launches, &step.launch);
            measurement.test.key.case = LAUNCH.into();
            let seen = if gap.is_expected { Seen::NotApplicable } else { Seen::Missing };
            observed.add(measurement.with([Observation::of_node(&gap.node, seen, &gap.reason)]), None);
        }
        let of_cases =
            if settings.is_import { imported::observe(step, settings) } else { of_step(step, settings) };
        of_cases.into_iter().for_each(|(measurement, shown)| observed.add(measurement, shown));
        collected.extend(counters::collected(step, settings));
    }
    let mut snapshots =
        snapshot::observe(SUITE, steps.iter().map(|step| Watched::of(step, Watch::default())));
    // Quiet counters say nothing of NICs that were never tested.
    if settings.iter().flatten().all(|settings| settings.cases.is_empty() || settings.nics.is_empty()) {
        snapshots.iter_mut().for_each(|own| own.observations.retain(|seen| seen.seen != Seen::Whole));
    }
    observed.judge(snapshots, |all, out| {
        show::show(all, settings.iter().flatten().map(|settings| &settings.limits), out);
        out.collected = collected;
        let versions = settings.iter().flatten().flat_map(|settings| &settings.versions);
        observed::show_versions(versions.map(|(node, version)| (node.as_str(), version)), out);
        out.notes.extend(of_the_second_way(steps));
        let last = steps.last().filter(|step| step.launch.trouble.is_none() && step.launch.open_on.is_none());
        out.damage.extend(last.iter().flat_map(|step| &step.files).filter_map(|file| file.damage.clone()));
    })
}

/// Jobs may not fall back as we do, so the operator should know where we did.
fn of_the_second_way(steps: &[&Step]) -> Option<String> {
    let is_of_it = |record: &Record| matches!(record, Record::Perftest(side) if side.way == Way::Second && side.transcript.has_ended);
    let files = steps.iter().flat_map(|step| &step.files).filter(|file| file.records.iter().any(is_of_it));
    let nodes = hostlist::fold(files.map(|file| &file.node));
    (!nodes.is_empty()).then(|| {
        format!("On {nodes}, perftest reached GPU memory by only one of dmabuf and the peer memory module. Its log under raw/ shows which.")
    })
}

/// The cases that `steps` have settled for all of `nodes`, which a further launch need not run.
pub fn finished_cases(steps: &[&Step], nodes: &[String]) -> Vec<Case> {
    let mut finished = Vec::new();
    for step in steps.iter().filter(|step| nodes.iter().all(|node| step.launch.nodes.contains(node))) {
        let Some(settings) = observed::settings_of::<Settings>(step).filter(|settings| !settings.is_import)
        else {
            continue;
        };
        for (case, (measurement, _)) in settings.cases.iter().zip(of_step(step, &settings)) {
            let seen = Judged::of(measurement).observations;
            let is_open = |seen: &Arc<Observation>| {
                matches!(seen.seen, Seen::Missing | Seen::Unproven) && nodes.contains(&seen.subject.nodes[0])
            };
            finished.extend((!seen.is_empty() && !seen.iter().any(is_open)).then(|| case.clone()));
        }
    }
    finished
}

fn of_step<'a>(step: &'a Step, settings: &'a Settings) -> Vec<(Measurement<'a>, Shown<'a>)> {
    let (mut sides, mut ended) = (BTreeMap::<usize, Vec<&Side>>::new(), BTreeSet::new());
    for record in observed::records(step) {
        match record {
            Record::Perftest(side) => sides.entry(side.case).or_default().push(side),
            Record::CaseEnded(case) => _ = ended.insert(*case),
            _ => {}
        }
    }
    let (files, moved) = (observed::files_by_node(step), Arc::new(counters::moved(step)));
    // A NIC that breaks its runs is left out of the later cases, which fail it for the same cause.
    let (mut dropped, mut passed_small) = (BTreeMap::<usize, Event>::new(), BTreeSet::new());
    let of_case = |(index, case): (usize, &'a Case)| {
        let own = sides.remove(&index).unwrap_or_default();
        let runs = Arc::new(CaseRuns::new(case, settings, own));
        let has_ended = ended.contains(&index);
        let context =
            Context { runs: runs.clone(), moved: moved.clone(), passed_small: passed_small.clone() };
        let mut measurement = context.clone().measurement(&step.launch, has_ended);
        for (index, nic) in settings.nics.iter().enumerate() {
            let files = files.get(nic.node.as_str()).map_or(&[][..], Vec::as_slice);
            let (damage, took_part) =
                (observed::why_incomplete(step, files), runs.partners.contains_key(&index));
            let cut_short = damage.clone().unwrap_or("the step ended before this test did".into());
            let (seen, words) = match (&nic.problem, dropped.get(&index)) {
                (Some(Problem::Untestable(reason)), _) => (Seen::Missing, reason.clone()),
                (Some(problem), _) => {
                    measurement.events.push(of_problem(nic, problem));
                    (Seen::Failed, String::new())
                }
                _ if runs.own_faults.contains_key(&index) => (Seen::Failed, String::new()),
                _ if !has_ended || (files.is_empty() && runs.good.contains(&index)) => {
                    (Seen::Missing, cut_short)
                }
                _ if runs.good.contains(&index) => (Seen::Whole, "it passed".into()),
                _ if runs.meetings_of(index).any(Meeting::is_timed_wrongly) => {
                    (Seen::Unproven, CLOCK.meaning.into())
                }
                _ if took_part => (Seen::Unproven, "it met no good partner".into()),
                (_, Some(event)) => {
                    measurement.events.push(event.clone());
                    (Seen::Failed, String::new())
                }
                _ if damage.is_some() => (Seen::Missing, cut_short),
                _ => unmeasured(&runs),
            };
            passed_small.extend((seen == Seen::Whole && case.size_bytes <= SMALL_BYTES).then_some(index));
            measurement.observations.push(observation(nic, seen, words));
        }
        dropped.extend(context.broken().into_iter().filter(|_| has_ended));
        (measurement, Shown::Runs(runs))
    };
    settings.cases.iter().enumerate().map(of_case).collect()
}

fn of_problem(nic: &Nic, problem: &Problem) -> Event {
    let (code, symptom, advice) = match problem {
        Problem::Down(_) => (LINK_DOWN.name, Symptom::Defect, CHECK_THE_LINK),
        Problem::NoGid(_) => ("gid", Symptom::Setting, GIVE_AN_ADDRESS),
        _ => ("missing", Symptom::Defect, "See that the NIC is on the bus, and that its driver has loaded."),
    };
    let event =
        Event::new(subject(nic), symptom, problem.to_string(), advice).coded(format!("{SUITE}.{code}"));
    Event { evidence: vec![format!("{nic}, before any test: {problem}")], ..event }
}

fn unmeasured(runs: &CaseRuns) -> (Seen, String) {
    #[rustfmt::skip]
    let (seen, words) = match (runs.case.pairing, runs.meetings.is_empty()) {
        (Some(Pairing::Rails | Pairing::Loopback), _) if runs.rail_only => (Seen::NotApplicable, "the fabric is declared rail-only"),
        (Some(Pairing::Loopback), true) if runs.nics.len() == 1 => (Seen::Missing, "it has no partner: that takes a second NIC, or a second node"),
        (_, true) => (Seen::Missing, "it was not run: it has no partner, or the program had already failed everywhere"),
        _ => (Seen::Missing, "it has no partner in this pairing"),
    };
    (seen, words.into())
}

/// The NICs that break their runs. Each further run of one would cost a deadline.
pub fn broken_nics(runs: CaseRuns) -> Vec<usize> {
    let context = Context { runs: Arc::new(runs), moved: Arc::default(), passed_small: BTreeSet::new() };
    context.broken().into_keys().collect()
}

/// The runs of a case, with what else helps to explain a bad one.
#[derive(Clone)]
struct Context<'a> {
    runs: Arc<CaseRuns<'a>>,
    /// By node and NIC, the counters that rose.
    moved: Arc<BTreeMap<(&'a str, &'a str), String>>,
    passed_small: BTreeSet<usize>,
}

impl<'a> Context<'a> {
    /// All but how far each NIC got.
    fn measurement(self, launch: &Launch, has_ended: bool) -> Measurement<'a> {
        let runs @ CaseRuns { case, nics, meetings, .. } = &*self.runs;
        let mut measurement = Measurement::new(SUITE, &case.test, Style::Pairs, launch);
        (measurement.test.key.case, measurement.test.how_to_limit) =
            (case.id(), "ibperf.expected_results".into());
        for (&nic, fault) in &runs.own_faults {
            let trials = runs.meetings_of(nic).flat_map(|meeting| &meeting.runs);
            let trials = trials.filter(|trial| trial.own_faults.iter().any(|own| own.0 == nic));
            let event = faults::event(fault.cause, subject(&nics[nic]), fault.to_string());
            measurement.events.push(self.shown_by(event, trials.map(|trial| (trial, fault.to_string()))));
        }
        let hints = runs.trials().flat_map(|trial| &trial.hints).unique_by(|(nic, own)| (nic, &own.row.name));
        measurement
            .events
            .extend(hints.map(|(nic, own)| catalogue::event(Log::Ibperf, subject(&nics[*nic]), own)));
        for meeting in meetings.iter().filter(|meeting| meeting.is_good && has_ended) {
            let broken = meeting.runs.iter().filter(|run| run.own_faults.is_empty());
            let Some((run, fault)) = broken.rev().find_map(|run| Some((run, run.fault.as_ref()?))) else {
                continue;
            };
            let [client, server] = run.ends().map(|end| subject(&nics[end]));
            let event =
                faults::event(fault.cause, client, format!("{fault}, in {case}")).blaming(Blame::Unclear);
            let event = Event { other_end: Some(server), retry: Retry::Passed, ..event };
            measurement.events.push(self.shown_by(event, [(run, fault.to_string())].into_iter()));
        }
        // A failure between rails says nothing of either NIC, unless some run between rails has passed.
        let crosses_rails =
            |meeting: &Meeting| nics[meeting.latest().client].rail != nics[meeting.latest().server].rail;
        let is_routed = case.pairing == Some(Pairing::Loopback)
            || meetings.iter().any(|own| own.is_good && crosses_rails(own));
        let mut speeds = runs.speeds.clone();
        for (row, meeting) in speeds.rows.iter_mut().zip(meetings) {
            row.is_unconfirmed = !has_ended
                || (!is_routed && row.is_retest && crosses_rails(meeting))
                || meeting.is_timed_wrongly();
        }
        measurement.set_speeds(speeds, move |standings, miss| self.describe(standings, miss));
        measurement
    }

    /// Each NIC that is named for breaking its runs, with what it showed.
    fn broken(self) -> BTreeMap<usize, Event> {
        let nics = self.runs.nics;
        if self.runs.trials().all(|trial| trial.fault.is_none()) {
            return BTreeMap::new();
        }
        let faults = Judged::of(self.measurement(&Launch::default(), true)).faults.into_iter();
        let named = faults.filter(|fault| {
            fault.gravity() == Gravity::Failure
                && fault.event.symptom != Symptom::Slow
                && fault.place.kind.excludes_nodes()
        });
        let index_of = |part: &Subject| nics.iter().position(|nic| subject(nic) == *part);
        named.filter_map(|fault| Some((index_of(&fault.parts[0])?, fault.event))).collect()
    }

    /// With some of the runs as its evidence, and then the counters of its NICs.
    fn shown_by<'t>(&self, event: Event, runs: impl Iterator<Item = (&'t Trial, String)>) -> Event {
        let CaseRuns { case, nics, .. } = &*self.runs;
        let mut event = event.shown_by(runs, |(run, words)| {
            format!("{case}, {} to {}: {words}", nics[run.client], nics[run.server])
        });
        let own = nics.iter().filter(|nic| subject(nic).overlaps(&event.subject));
        let counters = own.filter_map(|nic| self.moved.get(&(nic.node.as_str(), nic.device.as_str())));
        event.evidence.extend(counters.take(2).map(|rises| format!("counters: {rises}")));
        event
    }

    fn describe(&self, standings: &Standings, Miss { place, extent, rows, .. }: &Miss) -> Event {
        let (runs, case) = (&*self.runs, self.runs.case);
        let words = |row: usize, trial: &Trial| {
            if let Some(fault) = &trial.fault {
                return fault.to_string();
            }
            let mtu = trial.mtu.filter(|&own| runs.trials().any(|other| other.mtu > Some(own)));
            let mtu = mtu.map(|bytes| format!(", with an MTU of only {bytes}")).unwrap_or_default();
            limits::slow(case, trial.sound_value(case.metric()), standings.limit_of(row)) + &mtu
        };
        let (last, typical) = (rows[rows.len() - 1], runs.meetings[rows[rows.len() - 1]].latest());
        let cause = typical.fault.as_ref().map_or(&SLOW, |fault| fault.cause);
        let below =
            typical.ends().map(|end| &runs.nics[end]).into_iter().find(|nic| place.nodes.contains(&nic.node));
        let between =
            if case.pairing == Some(Pairing::Rails) { RAIL_ONLY } else { "Check the switches between them." };
        let undecided = format!("{} {TOO_FEW_PARTNERS}", cause.advice);
        #[rustfmt::skip]
        let (extent, advice) = match *extent {
            Extent::Partners { bad, all, .. } => (format!(", with {bad} of {}", counted(all, "partner")), cause.advice),
            Extent::Everywhere => (", on nearly all pairs".into(), cause.advice),
            Extent::Uplink => (", on the pairs that cross its uplink".into(), "Check the switch's uplinks."),
            Extent::Leaf => (format!(", on every {} under it", below.map(Nic::name).unwrap_or_default()), "Check the switch, and then its NICs."),
            Extent::Sweep => (", on nearly all pairs of this pairing, though the NICs pass with others".into(), between),
            Extent::Path => (", though both NICs pass with others".into(), "Check the route between the two, and the switch ports on it."),
            _ => (String::new(), undecided.as_str()),
        };
        let ends = rows.iter().flat_map(|&row| runs.meetings[row].latest().ends());
        let mut own =
            ends.filter(|&end| place.kind == Kind::Switch || subject(&runs.nics[end]).overlaps(place));
        let loses_packets = [&HUNG, &NO_DATA, &RETRIES].contains(&cause) && case.size_bytes > SMALL_BYTES;
        let mtu = match loses_packets && own.all(|nic| self.passed_small.contains(&nic)) {
            true => "; small messages passed, as they do where a switch's MTU is below the host's",
            false => "",
        };
        let seen = rows
            .iter()
            .flat_map(|&row| runs.meetings[row].runs.iter().map(move |run| (run, words(row, run))));
        let event =
            faults::event(cause, place.clone(), format!("{}, in {case}{extent}{mtu}", words(last, typical)));
        self.shown_by(Event { advice: advice.into(), ..event }, seen)
    }
}
