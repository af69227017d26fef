//! From the parts of each step to one measurement a case.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::measures::median;
use cvs_judge::speeds::Row;
use cvs_judge::sweep::Collected;
use cvs_judge::training::{Figure, TrainingRun};
use cvs_judge::{
    Assessment, Blame, Check, Class, Event, Judged, Kind, Limit, Measurement, Miss, Observation, Seen,
    Speeds, Standings, Status, Style, Subject, Symptom, Tolerance, Tries, observation,
};
use cvs_model::ending::Ending;
use cvs_model::plan::Launch;
use cvs_model::record::{Record, rounded};
use cvs_model::rundir::Step;
use cvs_model::text::figure;
use cvs_model::tool_version::VendorTool;
use cvs_model::training::Part;
use itertools::Itertools;

use super::config::Config;
use super::figures::{self, METRICS, SCALING, STEP_TIME, TFLOPS, TOKENS};
use super::plan::{Case, SUITE, Settings};
use super::recipe::Recipe;
use super::run::{Held, Run, TOLERANCE};
use crate::catalogue::jobs::FIND_THE_NODE;
use crate::hostcheck::snapshot::{self, Watch, Watched};
use crate::observed::{self, Observed, RERUN, Results};

/// One case of one step: for each node or group, its runs in the order in which they were made.
struct CaseRuns<'a> {
    case: Case,
    runs: Vec<Vec<Run<'a>>>,
}

fn all_parts(step: &Step) -> impl Iterator<Item = &Part> {
    observed::records(step)
        .filter_map(|record| if let Record::Training(part) = record { Some(&**part) } else { None })
}

/// `None` where the step has nothing of this very case.
pub fn parts_of(step: &Step, case: &Case) -> Option<Vec<Part>> {
    let index = observed::settings_of::<Settings>(step)?.cases.iter().position(|other| other == case)?;
    Some(Vec::from_iter(all_parts(step).filter(|part| part.case == index).cloned()))
        .filter(|parts| !parts.is_empty())
}

/// Takes the steps oldest first.
pub fn observe(steps: &[&Step], config: Option<&Config>) -> Results {
    let (mut watched, mut tokens_alone, mut all) = (Vec::new(), BTreeMap::new(), Vec::new());
    for step in steps {
        let Some(settings) = observed::settings_of::<Settings>(step) else {
            all.push((step, None));
            continue;
        };
        watched.push(Watched::of(step, Watch { nic_counters: settings.watches_nics, ..Watch::default() }));
        let damage = observed::why_incomplete(step, &Vec::from_iter(&step.files));
        for (index, mut case) in settings.cases.into_iter().enumerate() {
            let mut parts = Vec::from_iter(all_parts(step).filter(|part| part.case == index));
            let is_its = |recipe: &&Recipe| {
                (recipe.name(), &recipe.variant) == (case.name.clone(), &case.variant)
                    && parts.iter().any(|part| recipe.limits.judge_model(part.gpu.as_deref()))
            };
            if let Some(recipe) = config.and_then(|config| config.recipes.iter().find(is_its)) {
                case.limits = recipe.limits.clone();
            }
            let seen = BTreeSet::from_iter(parts.iter().map(|part| &part.node));
            let is_owed = !settings.is_import || damage.is_some();
            let mut missing =
                step.launch.nodes.iter().filter(|node| is_owed && !seen.contains(node)).collect_vec();
            // Some of the ranks say nothing of the whole.
            if parts.is_empty() || (case.is_distributed && !missing.is_empty()) {
                (parts, missing) = (Vec::new(), Vec::from_iter(&step.launch.nodes));
            }
            let reason = damage.as_deref().unwrap_or("its result is missing");
            let as_missing =
                |node: &String| Observation::of_node(node, Seen::Missing, reason).with_advice(RERUN);
            let missing = missing.into_iter().map(as_missing).collect_vec();
            let name = case.name.rsplit_once('_').map(|(model, _)| model.to_owned());
            let model = (name, case.variant.clone(), case.precision.clone());
            let runs = CaseRuns::of(case, &parts, tokens_alone.get(&model).copied());
            let alone = runs.latest().filter(|run| run.is_sound() && !runs.case.is_distributed);
            let tokens = alone.filter_map(|run| run.values.get(TOKENS).copied());
            tokens_alone.extend(median(tokens).map(|tokens| (model, tokens)));
            all.push((step, Some((runs, missing))));
        }
    }
    let mut observed = Observed::new();
    for (step, case) in &all {
        let Some((runs, missing)) = case else {
            observed.settings::<Settings>(step);
            continue;
        };
        let mut measurement = runs.measurement(&step.launch);
        measurement.observations.extend(missing.iter().cloned());
        observed.add(measurement, runs);
    }
    observed.judge(snapshot::observe(SUITE, watched), |all, out| {
        let mut versions = BTreeMap::new();
        for (runs, judged) in all {
            runs.show(&judged, out);
            versions.extend(runs.versions());
        }
        let alike = versions.into_iter().map(|((_, node), words)| (words, node)).into_group_map();
        let collected = |(words, nodes)| Collected { test: "trainer".into(), nodes, lines: vec![words] };
        out.collected.extend(alike.into_iter().sorted().map(collected));
        let described = steps.last().map(|step| snapshot::descriptions(step)).unwrap_or_default();
        out.collected.extend(snapshot::collected("firewall", &described, |own| vec![own.firewall.clone()]));
    })
}

impl<'a> CaseRuns<'a> {
    /// `alone` is what a GPU of one node makes of the same case, in tokens a second.
    fn of(case: Case, parts: &[&'a Part], alone: Option<f64>) -> CaseRuns<'a> {
        let (mut runs, mut together) = (BTreeMap::<_, Vec<Run>>::new(), Vec::new());
        for &part in parts {
            let has_started = !matches!(part.ending, Ending::NotRun(_) | Ending::Skipped(_));
            match part.ending {
                // A retest that did not run clears nothing.
                Ending::Interrupted | Ending::Stopped(_) | Ending::NotRun(_) if part.is_retest => {}
                _ if case.is_distributed && has_started => together.push(part),
                _ => runs.entry(&part.node).or_default().push(Run::new(&case, vec![part], None)),
            }
        }
        let together = (!together.is_empty()).then(|| vec![Run::new(&case, together, alone)]);
        CaseRuns { runs: runs.into_values().chain(together).collect(), case }
    }

    fn latest(&self) -> impl Iterator<Item = &Run<'a>> {
        self.runs.iter().filter_map(|runs| runs.last())
    }

    /// By trainer and node.
    fn versions(&self) -> impl Iterator<Item = ((VendorTool, String), String)> {
        self.latest().flat_map(|run| &run.parts).filter_map(|part| {
            let version = part.transcript.version.as_ref()?;
            Some(((version.tool, part.node.clone()), version.doubt().unwrap_or(version.to_string())))
        })
    }

    fn measurement(&self, launch: &Launch) -> Measurement<'_> {
        let (case, mut speeds) = (&self.case, Speeds::default());
        let mut measurement = Measurement::new(SUITE, &case.label(), Style::Launches, launch);
        let test = &mut measurement.test;
        (test.code, test.uses.nics) = (format!("{SUITE}.{}", case.name), case.is_distributed);
        test.is_import = self.latest().any(|run| run.parts[0].ending == Ending::Imported);
        test.is_configured = case.limits.step_tolerance.is_some();
        test.how_to_limit = "tokens_per_gpu; or run the same case on single nodes first".into();
        test.key.load = format!("{:?}", (case.gpus_per_node, &case.precision));
        // Of each row, its limit.
        let mut limits = Vec::new();
        for (runs, latest) in self.runs.iter().zip(self.latest()) {
            measurement.observations.extend(latest.observations(case));
            measurement.events.extend(runs.iter().fold(Vec::new(), |events, run| {
                observation::after_a_retry(events, run.events(case), run.is_sound())
            }));
            let part = speeds.add_part(latest.subject());
            let mut add = |class: Class, values: Vec<f64>, limit| {
                let tries = Tries::of(class.better, values);
                let row = Row::new(part, speeds.class(class), tries);
                speeds.add_peer(row);
                limits.push(limit);
            };
            for held @ Held { metric, bound, .. } in latest.limits.iter().filter(|_| latest.is_sound()) {
                let Some(value) = held.relative else { continue };
                let work = format!("{metric} {} {:?} {}", bound.is_floor, bound.times, latest.parts.len());
                let (name, fixed) = (bound.value.to_string(), Some((bound.value, String::new())));
                let is_no_speed = ![TOKENS, TFLOPS, STEP_TIME, SCALING].contains(metric);
                let class =
                    Class { name, work, better: held.better(), fixed, is_no_speed, ..Class::default() };
                add(class, vec![value], Some(held));
            }
            if latest.pace().is_some() {
                let work = (&latest.parts[0].gpu, latest.whole.framework, latest.values.contains_key(TOKENS));
                let tolerance = (!case.is_distributed).then(|| Tolerance::of(1.0 - TOLERANCE));
                let paces = runs.iter().filter_map(Run::pace).collect();
                add(Class { work: format!("{work:?}"), tolerance, ..Class::default() }, paces, None);
            }
        }
        measurement.set_speeds(speeds, move |standings, miss| match limits[miss.rows[0]] {
            Some(limit) => self.of_limit(limit, &miss.place),
            None => of_peers(standings, miss),
        });
        measurement
    }

    fn of_limit(&self, Held { metric, unit, value, words, .. }: &Held, place: &Subject) -> Event {
        let advice = match self.case.is_distributed {
            true => FIND_THE_NODE,
            false => "Check that the limit is for this GPU and image, then run cvs run health.",
        };
        let event = Event::new(place.clone(), Symptom::Slow, format!("{metric} misses its {words}"), advice);
        let found = value.map(|value| format!("{metric} is {} {unit}", figure(value)));
        Event { found, ..event.blaming(Blame::Unclear) }
    }

    /// A run takes the place of those of its case that had any of its nodes.
    fn show(&self, judged: &Judged, out: &mut Assessment) {
        for run in self.latest().filter(|run| !run.whole.steps.is_empty()) {
            let Case { name, variant, .. } = &self.case;
            let nodes = run.parts.iter().map(|part| part.node.clone()).collect_vec();
            out.training.retain(|other| {
                (&other.test, &other.variant) != (name, variant)
                    || !other.nodes.iter().any(|node| nodes.contains(node))
            });
            let of_peers = limit_of_peers(run, &judged.standings);
            let figures = METRICS.iter().filter_map(|&(metric, unit, _)| {
                let held = run
                    .limits
                    .iter()
                    .map(|held| (held.metric, held.status(), held.limit, held.words.clone()));
                let limits = held.chain(of_peers.clone()).filter(|limit| limit.0 == metric).collect_vec();
                Some(Figure {
                    metric,
                    value: rounded(*run.values.get(metric)?),
                    unit,
                    status: limits.iter().map(|limit| limit.1).max().unwrap_or(Status::Pass),
                    bounds: limits.iter().filter_map(|limit| limit.2).collect(),
                    limits: limits.into_iter().map(|limit| limit.3).collect(),
                })
            });
            out.training.push(TrainingRun {
                suite: SUITE,
                test: name.clone(),
                variant: variant.clone(),
                status: judged.worst_of(&Subject::group(&nodes)).0,
                nodes,
                figures: figures.collect(),
                first_judged_step: figures::first_timed_step(&run.whole),
                steps: run.whole.steps.clone(),
            });
        }
    }
}

/// The figure that its peers hold a run to, how it stands, and the limit as a number and in words.
fn limit_of_peers(run: &Run, standings: &Standings) -> Option<(&'static str, Status, Option<f64>, String)> {
    let is_its_pace = |&row: &usize| {
        standings.class(row).tolerance.is_some()
            && standings.speeds.subject(standings.speeds.rows[row].part).nodes[0] == run.parts[0].node
    };
    let row = standings.rows().find(is_its_pace)?;
    let (Limit { bound, source, .. }, status) = (standings.limit_of(row), standings.of(row).status());
    let pace = bound?;
    Some(if run.values.contains_key(TOKENS) {
        (TOKENS, status, Some(pace), format!("floor of {} tokens/s ({source})", figure(pace)))
    } else {
        let words = format!("ceiling of {} s ({source} steps a second)", figure(pace.recip()));
        (STEP_TIME, status, Some(pace.recip()), words)
    })
}

fn of_peers(standings: &Standings, Miss { place, rows, .. }: &Miss) -> Event {
    let paces = standings.value(rows[0]).zip(standings.limit_of(rows[0]).median);
    let percent = 100.0 * paces.map_or(0.0, |(pace, usual)| pace / usual);
    let twice = if standings.first(rows[0]).is_some() { ", in its retest too" } else { "" };
    let words = format!("it trains at {percent:.0}% of its peers' speed{twice}");
    let advice = "Run cvs run health and cvs run rccl_singlenode on it, and check its cooling and power.";
    Event::new(place.clone(), Symptom::Slow, words, advice)
}

/// The nodes of a single-node case that deserve a retest.
pub fn due_for_retest(case: &Case, parts: &[Part]) -> Vec<String> {
    let runs = CaseRuns::of(case.clone(), &Vec::from_iter(parts), None);
    let judged = Judged::of(runs.measurement(&Launch::default()));
    judged.due_for_retest().into_iter().map(|node| node.nodes[0].clone()).collect()
}

/// Those of one case by itself. A run that failed for no one node's fault has a verdict all the same.
pub fn checks_of(case: &Case, parts: &[Part]) -> Vec<Check> {
    let runs = CaseRuns::of(case.clone(), &Vec::from_iter(parts), None);
    let mut checks = Results::of([runs.measurement(&Launch::default())]).conclude().checks;
    let candidates =
        checks.iter_mut().filter(|own| (own.part, own.status) == (Kind::Ambiguous, Status::Unknown));
    candidates.for_each(|check| check.status = Status::Fail);
    checks
}
