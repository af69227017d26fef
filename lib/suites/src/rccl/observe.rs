//! From the attempts of each step to one measurement a case.

use std::collections::BTreeMap;

use cvs_judge::speeds::Row;
use cvs_judge::sweep::Gate;
use cvs_judge::{
    Assessment, Better, Blame, Class, Event, Gravity, Judged, Measurement, Miss, Observation, Seen, Speeds,
    Standing, Standings, Status, Style, Tries, observation,
};
use cvs_model::collective::Attempt;
use cvs_model::ending::Ending;
use cvs_model::plan::Launch;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::size;
use cvs_model::snapshot::Description;
use cvs_model::text::hundredths;
use itertools::Itertools;

use super::config::{Config, Limits};
use super::gates::{self, BUS_BW};
use super::groups::Trials;
use super::outcome::{self, NodeNames, Outcome, SLOW};
use super::plan::{HOST_INFO, SUITE, Settings, not_made};
use super::rankings;
use super::soundness::failure;
use crate::hostcheck::snapshot::{self, Watched};
use crate::observed::{self, Observed, Results};

/// One case of one step: for each group of nodes, its attempts in the order in which they ran.
struct CaseRuns(Vec<Vec<Outcome>>);

enum Runs {
    OfCase(CaseRuns),
    Pairwise(Box<Trials>),
}

/// Takes the steps oldest first.
pub fn observe(steps: &[&Step], config: Option<&Config>) -> Results {
    let read = |step: &&Step| {
        let settings: Settings = observed::settings_of(step)?;
        Some((runs_of(step, &settings, config.map_or(&settings.limits, |config| &config.limits)), settings))
    };
    let all = steps.iter().map(read).collect_vec();
    let described = steps.iter().flat_map(|step| snapshot::descriptions(step));
    let node_of =
        BTreeMap::from_iter(described.map(|(node, own)| (own.host_name.to_lowercase(), node.into())));
    let (mut observed, mut watched) = (Observed::new(), Vec::new());
    let mut collected = Vec::new();
    for (step @ Step { launch, .. }, read) in steps.iter().zip(&all) {
        let Some((all_runs, settings)) = read else {
            observed.settings::<Settings>(step);
            continue;
        };
        let incomplete = observed::why_incomplete(step, &Vec::from_iter(&step.files));
        observed.add_launch(step, launch.nodes.iter().filter_map(|node| gap(settings, node, &incomplete)));
        watched.push(Watched::of(step, config.map_or(&settings.watch, |config| &config.watch).clone()));
        for runs in all_runs {
            let measurement = match runs {
                Runs::Pairwise(trials) => trials.measurement(launch, incomplete.as_deref()),
                Runs::OfCase(case) => case.measurement(settings, launch, &node_of),
            };
            observed.add(measurement, runs);
        }
        collected.retain(|_| settings.collects.is_empty());
        let descriptions = snapshot::descriptions(step);
        for test in &settings.collects {
            collected.extend(snapshot::collected(test, &descriptions, |own| lines_of(test, own)));
            let seen = descriptions.iter().map(|(node, own)| as_collected(test, node, own));
            observed.add(Measurement::new(SUITE, test, Style::Facts, launch).with(seen), None);
        }
    }
    observed.judge(snapshot::observe(SUITE, watched), |all, out| {
        show(all, out);
        out.collected = collected;
    })
}

fn lines_of(test: &str, node: &Description) -> Vec<String> {
    let firewall = format!("Firewall: {}", node.firewall);
    if test == HOST_INFO { node.host.clone() } else { [&node.network[..], &[firewall]].concat() }
}

/// Collecting a fact checks nothing, so this is never a pass.
fn as_collected(test: &str, node: &str, own: &Description) -> Observation {
    let firewall =
        (test != HOST_INFO).then(|| format!("; the firewall, which is left as it is: {}", own.firewall));
    let words = format!("collected, not judged{}", firewall.unwrap_or_default());
    Observation { found: Some("collected".into()), ..Observation::of_node(node, Seen::NotApplicable, words) }
}

/// What keeps a step as a whole from being complete on a node.
fn gap(settings: &Settings, node: &String, incomplete: &Option<String>) -> Option<Observation> {
    let words = match (&settings.layout, incomplete) {
        (Some(layout), _) if !layout.groups.iter().any(|group| group.contains(node)) => {
            "Slurm had taken it from the job".into()
        }
        (_, Some(reason)) => reason.clone(),
        (Some(layout), _) if layout.hidden_gpus > 0 => {
            let (given, all) = (layout.gpus_per_node, layout.gpus_per_node + layout.hidden_gpus);
            let fix = format!("add --gres=gpu:{all}, or set no_of_local_ranks");
            format!("the job has {given} of each node's {all} GPUs; {fix}")
        }
        _ => return None,
    };
    Some(Observation::of_node(node, Seen::Missing, words))
}

/// Each planned case on each group of nodes, whether or not it left a record.
fn runs_of(step: &Step, settings: &Settings, limits: &Limits) -> Vec<Runs> {
    let attempts = observed::records(step)
        .filter_map(|record| if let Record::Collective(own) = record { Some(&**own) } else { None })
        .collect_vec();
    if let Some(trials) = Trials::new(settings, limits.pairwise_floor, attempts.iter().copied()) {
        return vec![Runs::Pairwise(Box::new(trials))];
    }
    let reason = observed::why_incomplete(step, &Vec::from_iter(&step.files));
    let ending = Ending::NotRun(reason.unwrap_or("it left no record".into()));
    let of_case = |case: usize| {
        let own = attempts.iter().copied().filter(|attempt| attempt.case == case).collect_vec();
        let of_import = Vec::from_iter(own.is_empty().then(|| step.launch.nodes.clone()));
        let groups = settings.layout.as_ref().map_or(&of_import, |layout| &layout.groups);
        let absent = groups.iter().filter(|nodes| !own.iter().any(|attempt| attempt.nodes == **nodes));
        let absent = absent.map(|nodes| not_made(case, nodes, ending.clone())).collect_vec();
        CaseRuns::of(settings, limits, own.into_iter().chain(&absent))
    };
    let mut all = (0..settings.cases.len()).filter_map(of_case).collect_vec();
    let latest = all.iter_mut().flat_map(|runs| &mut runs.0).filter_map(|attempts| attempts.last_mut());
    let sweeps = latest.into_group_map_by(|own| (own.case.test.clone(), own.subject.clone()));
    let speed = |outcome: &Outcome| outcome.peak().map_or(0.0, |peak| peak.1);
    let best = sweeps
        .into_values()
        .filter_map(|sweep| sweep.into_iter().max_by(|a, b| speed(a).total_cmp(&speed(b))));
    best.filter(|own| own.is_only_ranked).for_each(Outcome::stand_for_its_sweep);
    all.into_iter().map(Runs::OfCase).collect()
}

impl CaseRuns {
    /// `None` where there is no attempt.
    fn of<'a>(settings: &Settings, limits: &Limits, all: impl Iterator<Item = &'a Attempt>) -> Option<Self> {
        let groups = Outcome::by_group(settings, limits, all);
        (!groups.is_empty()).then(|| CaseRuns(groups.into_values().collect()))
    }

    fn latest(&self) -> impl Iterator<Item = &Outcome> {
        self.0.iter().filter_map(|attempts| attempts.last())
    }

    fn measurement(&self, settings: &Settings, launch: &Launch, node_of: &NodeNames) -> Measurement<'_> {
        let Outcome { case, subject, .. } = &self.0[0][0];
        let is_alone = subject.nodes.len() == 1;
        let mut measurement = Measurement::new(SUITE, &case.test, Style::Launches, launch);
        let test = &mut measurement.test;
        (test.uses.nics, test.is_import) = (!is_alone, settings.layout.is_none());
        test.how_to_limit = "rccl.results".into();
        test.key.case = format!("{}{}", case.label(), if is_alone { ", alone" } else { "" });
        test.key.load =
            format!("{:?}", settings.layout.as_ref().map(|layout| (layout.gpus_per_node, &layout.options)));
        // Of each row, its gate.
        let (mut speeds, mut gates) = (Speeds::default(), Vec::new());
        for (attempts, latest) in self.0.iter().zip(self.latest()) {
            let retried = |events, own: &Outcome| {
                observation::after_a_retry(events, own.events(node_of), !own.has(Gravity::Doubt))
            };
            measurement.observations.extend(latest.observations(node_of));
            measurement.events.extend(attempts.iter().fold(Vec::new(), retried));
            let part = speeds.add_part(latest.subject.clone());
            let shape = (&case.setting, latest.ranks, latest.subject.nodes.len());
            let mut add = |class: Class, values: Vec<f64>, gate| {
                let row = Row::new(part, speeds.class(class), Tries::of(Better::Higher, values));
                speeds.add_peer(row);
                gates.push(gate);
            };
            // The speed of a run that broke is no second fault.
            for gate in latest.sweep.gates.iter().filter(|_| !latest.has(Gravity::Failure)) {
                let Some((value, limit)) = gate.value.zip(gate.limit) else { continue };
                // A dip is against the launch's own smaller size, so it is a share that a later launch must reach.
                let (value, limit) = if gate.name == BUS_BW { (value, limit) } else { (value / limit, 1.0) };
                let work = format!("{:?}", (gate.name, &gate.data_type, gate.size_bytes, shape));
                let fixed = Some((limit, gate.source.clone()));
                let class = Class {
                    name: limit.to_string(),
                    work,
                    fixed,
                    is_no_speed: gate.name != BUS_BW,
                    ..Class::default()
                };
                add(class, vec![value], Some(gate));
            }
            if let Some((size, _)) = latest.peak() {
                let work = format!("{:?}", (size, &latest.sweep.curves[0].data_type, &latest.gpu, shape));
                let values = attempts.iter().filter_map(Outcome::peak).map(|peak| peak.1).collect();
                let (tolerance, is_no_speed) = (Some(gates::tolerance()), latest.is_only_ranked);
                add(Class { work, tolerance, is_no_speed, ..Class::default() }, values, None);
            }
        }
        measurement.set_speeds(speeds, move |standings, miss| self.describe(&gates, standings, miss));
        measurement
    }

    fn describe(&self, gates: &[Option<&Gate>], standings: &Standings, miss: &Miss) -> Event {
        let (row, part) = (miss.rows[0], standings.speeds.rows[miss.rows[0]].part);
        let outcome = self.0[part as usize].last().expect("a group has an attempt");
        let is_missed = |&other: &usize| {
            standings.speeds.rows[other].part == part
                && standings.of(other) == Standing::Slow
                && standings.is_shared(other) == standings.is_shared(row)
        };
        let missed = Vec::from_iter(standings.rows().filter(is_missed).filter_map(|row| gates[row]));
        let problem = match outcome::summary(&missed).filter(|_| standings.of(row) == Standing::Slow) {
            Some(summary) if outcome.hardware_floor.is_some() && outcome.subject.nodes.len() > 1 => {
                let advice = "Check RCCL's settings and the fabric. One slow node does this too: cvs run rccl_pairwise names it.";
                failure(SLOW, Blame::Setup, summary, advice)
            }
            Some(summary) => {
                // A swept setting may be what slows it.
                let is_unclear = outcome.has_borrowed_limit || !outcome.case.setting.is_empty();
                let advice = "Check that the limit is for this GPU, NIC and rank count. Then cvs run rccl_pairwise narrows it down.";
                failure(SLOW, if is_unclear { Blame::Unclear } else { Blame::Reporter }, summary, advice)
            }
            None => {
                let (size, value) =
                    (outcome.peak().unwrap_or_default().0, standings.value(row).unwrap_or_default());
                let (size, median) = (size::format(size), standings.limit_of(row).median.unwrap_or_default());
                let summary = format!(
                    "slower than its peers: {} GB/s at {size} against a median of {}",
                    hundredths(value),
                    hundredths(median)
                );
                let advice = "Run cvs run hostcheck on it: look at its XGMI and PCIe links, and for other users of its GPUs.";
                failure(SLOW, Blame::Reporter, summary, advice)
            }
        };
        outcome.event(&problem, &BTreeMap::new())
    }

    /// The latest attempts, each sweep with what the judge has to say of it.
    fn judged(&self, judged: &Judged) -> impl Iterator<Item = Outcome> {
        self.latest().cloned().map(|mut outcome| {
            let (status, detail) = judged.worst_of(&outcome.subject);
            let origin = outcome.case.origin.as_ref().map(|origin| format!("{origin}: ")).unwrap_or_default();
            outcome.sweep.status = status;
            outcome.sweep.detail = detail.strip_prefix(&origin).unwrap_or(detail).into();
            outcome
        })
    }
}

/// Of the launches that are the same measurement, the report shows the latest that came to its end.
fn show(all: Vec<(&Runs, Judged)>, out: &mut Assessment) {
    let mut standing: Vec<(&Judged, Outcome)> = Vec::new();
    for (shown, judged) in &all {
        let outcomes = match shown {
            Runs::OfCase(runs) => Vec::from_iter(runs.judged(judged)),
            Runs::Pairwise(trials) => {
                trials.show(out);
                continue;
            }
        };
        standing.retain(|(of, old)| {
            let is_repeated = |new: &Outcome| new.subject == old.subject && !new.has(Gravity::Doubt);
            let is_same = of.test.key == judged.test.key
                || (of.test.key.slot() == judged.test.key.slot() && old.sweep.points.is_empty());
            !(is_same && outcomes.iter().any(is_repeated))
                || old.sweep.points.iter().any(|point| point.wrong > Some(0))
        });
        standing.extend(outcomes.into_iter().map(|outcome| (judged, outcome)));
    }
    for of_step in standing.chunk_by(|a, b| a.0.test.started == b.0.test.started) {
        out.rankings.extend(rankings::of(&Vec::from_iter(of_step.iter().map(|(_, outcome)| outcome))));
    }
    for (_, outcome) in standing {
        out.notes.extend(outcome.notes);
        out.sweeps.extend((outcome.sweep.status != Status::Skip).then_some(outcome.sweep));
    }
}

fn judge(settings: &Settings, attempts: &[Attempt]) -> Option<(CaseRuns, Judged)> {
    let runs = CaseRuns::of(settings, &settings.limits, attempts.iter())?;
    let judged = Judged::of(runs.measurement(settings, &Launch::default(), &BTreeMap::new()));
    Some((runs, judged))
}

/// The worst status among one case's attempts, and its words, for the line that follows the launch.
pub fn verdict_of(settings: &Settings, attempts: &[Attempt]) -> (Status, String) {
    let Some((runs, judged)) = judge(settings, attempts) else { return (Status::Unknown, String::new()) };
    let worst = runs.judged(&judged).map(|own| own.sweep).max_by_key(|sweep| sweep.status);
    worst.map_or((Status::Unknown, String::new()), |sweep| (sweep.status, sweep.detail))
}

/// The nodes that deserve a retest, from all of one case's attempts, oldest first.
pub fn due_for_retest(settings: &Settings, attempts: &[Attempt]) -> Vec<Vec<String>> {
    let Some((_, judged)) = judge(settings, attempts) else { return Vec::new() };
    judged.due_for_retest().into_iter().map(|subject| subject.nodes.clone()).collect()
}
