//! One training run, of one node or of several: its figures, the limits that hold for them, and its trouble.

use std::collections::BTreeMap;

use cvs_judge::measures::median;
use cvs_judge::{Better, Blame, Event, Gravity, Observation, Seen, Status, Subject, Symptom};
use cvs_model::ending::Ending;
use cvs_model::text::{counted, figure};
use cvs_model::training::{Part, Step, Transcript};
use itertools::Itertools;

use super::figures::{self, FEWEST_TIMED, METRICS, SCALING, STEP_TIME, TFLOPS, TOKENS};
use super::limits::Bound;
use super::outcome::{self, event};
use super::plan::{CONTAINER, Case};
use crate::hardware;

/// The share by which a node may be slower than its peers, and a step than the others.
pub const TOLERANCE: f64 = 0.1;

/// A figure with one of its limits.
pub struct Held {
    pub metric: &'static str,
    pub unit: &'static str,
    pub bound: Bound,
    pub value: Option<f64>,
    /// In the bound's terms. `None` where the run cannot be held to it.
    pub relative: Option<f64>,
    /// In the figure's unit.
    pub limit: Option<f64>,
    /// The limit, with its source.
    pub words: String,
}

impl Held {
    pub fn better(&self) -> Better {
        if self.bound.is_floor { Better::Higher } else { Better::Lower }
    }

    /// For the table of figures.
    pub fn status(&self) -> Status {
        let meets = self.relative.map(|value| self.better().meets(value, self.bound.value));
        meets.map_or(Status::Unknown, |meets| if meets { Status::Pass } else { Status::Fail })
    }
}

pub struct Run<'a> {
    pub parts: Vec<&'a Part>,
    pub whole: Transcript,
    pub values: BTreeMap<&'static str, f64>,
    pub limits: Vec<Held>,
    /// What stopped it or spoilt it, apart from its speed.
    breakdown: Option<Event>,
}

impl<'a> Run<'a> {
    /// `alone` is what a GPU of one node makes of the same case, in tokens a second.
    pub fn new(case: &Case, parts: Vec<&'a Part>, alone: Option<f64>) -> Run<'a> {
        let (whole, limits) = (figures::merged(&parts), &case.limits);
        let mut values = figures::of(&whole);
        let baseline = limits.tokens_per_node.zip(case.gpus_per_node);
        let alone = alone.or(baseline.map(|(tokens, gpus)| tokens / f64::from(gpus)));
        let scaling = values.get(TOKENS).zip(alone).filter(|_| case.is_distributed);
        values.extend(scaling.map(|(together, alone)| (SCALING, 100.0 * together / alone)));
        let are_for_its_gpus = parts.iter().all(|part| limits.judge_model(part.gpu.as_deref()));
        let breakdown = outcome::trouble(case, &parts, &whole);
        let mut run = Run { parts, whole, values, limits: Vec::new(), breakdown };
        let configured = limits.bounds.iter().filter(|_| are_for_its_gpus);
        let mut bounds = Vec::from_iter(configured.map(|bound| (bound.clone(), limits.source.clone())));
        // The config's limit on a figure takes the place of ours.
        for (metric, (floor, source), replacements) in run.own_floors(case) {
            if !bounds.iter().any(|(bound, _)| replacements.contains(&bound.metric.as_str())) {
                bounds.push((Bound::new(metric, true, floor), source));
            }
        }
        for (metric, unit, _) in METRICS {
            for (bound, source) in bounds.iter().filter(|(bound, _)| bound.metric == metric) {
                let value = run.values.get(metric).copied();
                let times = bound.times.as_deref().map_or(Some(1.0), |other| run.values.get(other).copied());
                let limit = times.map(|all| all * bound.value);
                let amount = format!("{} {unit}", limit.map_or("none".into(), figure));
                let kind = if bound.is_floor { "floor" } else { "ceiling" };
                let words = format!("{kind} of {} ({source})", amount.trim_end());
                let relative = value.zip(times).filter(|_| !run.is_short()).map(|(own, times)| own / times);
                run.limits.push(Held { metric, unit, bound: bound.clone(), value, relative, limit, words });
            }
        }
        run
    }

    /// The floors that need no config, each with its figure and those whose limits would take its place.
    fn own_floors(&self, case: &Case) -> Vec<(&'static str, cvs_judge::Bound, &'static [&'static str])> {
        let gpu = self.parts.iter().map(|part| part.gpu.as_deref()).all_equal_value().ok().flatten();
        let is_as_published = case.is_built_in && case.gpus_per_node == Some(hardware::BOARD);
        let published =
            gpu.filter(|_| is_as_published).and_then(|gpu| hardware::training_floor(&case.name, gpu));
        let mut floors =
            vec![(SCALING, (hardware::SCALING_PERCENT, "of a node alone".into()), &[SCALING][..])];
        floors.extend(published.map(|floor| (TOKENS, floor, &[TOKENS, TFLOPS, STEP_TIME][..])));
        let is_live = self.parts[0].ending != Ending::Imported;
        floors.retain(|(metric, ..)| is_live && !self.is_short() && self.values.contains_key(metric));
        floors
    }

    fn is_short(&self) -> bool {
        figures::timed(&self.whole, |step| step.seconds).len() < FEWEST_TIMED
    }

    pub fn is_sound(&self) -> bool {
        self.breakdown.as_ref().is_none_or(|trouble| trouble.gravity == Gravity::Hint)
    }

    pub fn subject(&self) -> Subject {
        Subject::group(self.parts.iter().map(|part| &part.node))
    }

    /// Not every dialect gives tokens, and all give the time of a step.
    pub fn pace(&self) -> Option<f64> {
        let of_steps = self.values.get(STEP_TIME).map(|seconds| seconds.recip());
        self.values.get(TOKENS).copied().or(of_steps).filter(|_| self.is_sound())
    }

    /// The gravest, apart from a missed limit.
    fn trouble(&self, case: &Case) -> Option<Event> {
        let are_unused = !case.limits.bounds.is_empty()
            && !self.parts.iter().all(|part| case.limits.judge_model(part.gpu.as_deref()));
        let misfit = case.limits.gpu.as_ref().filter(|_| are_unused).map(|gpu| {
            let words = format!("its speed is not held to the config's limits, which are for {gpu}");
            event(&self.parts, Gravity::Hint, words, "Add limits for this GPU.")
        });
        let unheld = self.limits.iter().rev().filter(|held| held.relative.is_none()).map(|held| {
            let why = match held.metric {
                _ if self.is_short() => "the run is too short to judge it",
                SCALING => "no single-node case or scaling_baseline gives it a base",
                _ => "the log does not have it",
            };
            // CVS turns that limit off where it has no base.
            let gravity = if held.metric == SCALING { Gravity::Hint } else { Gravity::Doubt };
            event(&self.parts, gravity, format!("{} has a limit, and {why}", held.metric), "")
        });
        let of_speed = unheld.chain(misfit).chain(self.unsteadiness(case)).filter(|_| self.is_sound());
        of_speed.chain(self.breakdown.clone()).max_by_key(|trouble| trouble.gravity)
    }

    fn unsteadiness(&self, case: &Case) -> Option<Event> {
        let tolerance = case.limits.step_tolerance.unwrap_or(TOLERANCE);
        let speeds: [fn(&Step) -> Option<f64>; 3] =
            [|step| step.tokens_per_gpu, |step| step.tflops_per_gpu, |step| Some(step.seconds?.recip())];
        let rates = speeds.map(|speed| figures::timed(&self.whole, speed));
        let slow = rates.into_iter().filter(|rates| rates.len() >= FEWEST_TIMED).filter_map(|rates| {
            let least = median(rates.clone())? * (1.0 - tolerance);
            Some(rates.iter().filter(|&&rate| rate < least).count())
        });
        let found = Some(counted(slow.max().filter(|&count| count > 0)?, "step"));
        let gravity = if case.limits.step_tolerance.is_some() { Gravity::Failure } else { Gravity::Hint };
        let words = format!("some steps were over {:.0}% slower than the median", 100.0 * tolerance);
        let advice = "Look for throttling, or for other work on the node.";
        Some(Event { found, symptom: Symptom::Slow, ..event(&self.parts, gravity, words, advice) })
    }

    pub fn observations(&self, case: &Case) -> Vec<Observation> {
        let trouble =
            self.trouble(case).filter(|own| own.gravity >= Gravity::Doubt && own.symptom != Symptom::Slow);
        let of_part = |Part { node, ending, .. }: &&Part| {
            let seen = |seen, words: &str| Observation::of_node(node, seen, words);
            match (ending, &trouble) {
                (Ending::Skipped(reason), _) => seen(Seen::NotApplicable, reason),
                (_, None) if case.name == CONTAINER => seen(Seen::Whole, "the image is ready"),
                (_, None) => seen(Seen::Whole, "every step was logged, and the loss fell"),
                (_, Some(Event { gravity: Gravity::Doubt, words, advice, .. })) => {
                    seen(Seen::Missing, words).with_advice(advice)
                }
                (_, Some(Event { blame: Blame::Reporter, reporters, .. }))
                    if reporters.iter().any(|own| own != node) =>
                {
                    let words = format!("the run was ended by {}", reporters[0]);
                    seen(Seen::Missing, &words).with_advice("Run it again without that node.")
                }
                _ => seen(Seen::Failed, ""),
            }
        };
        self.parts.iter().map(of_part).collect()
    }

    pub fn events(&self, case: &Case) -> Vec<Event> {
        let Some(mut event) = self.trouble(case) else { return outcome::hints(&self.parts) };
        if event.symptom == Symptom::WrongData
            && !case.is_distributed
            && self.parts[0].ending != Ending::Imported
        {
            event.words.insert_str(0, "wrong data: ");
        }
        event.detail = event.quote.as_ref().map(|line| format!("{}: \"{line}\"", event.words));
        let of_part = |part: &&Part| Event { subject: Subject::node(&part.node), ..event.clone() };
        let events = match event.gravity {
            Gravity::Failure => vec![event],
            Gravity::Hint => self.parts.iter().map(of_part).collect(),
            _ => Vec::new(),
        };
        [events, outcome::hints(&self.parts)].concat()
    }
}
