//! From the burn-ins of each step to one measurement a case.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ptr;

use cvs_judge::series::{Layout, Part, Row, Series, Telemetry};
use cvs_judge::{
    Assessment, Event, Judged, Kind, Limit, Measurement, Observation, Seen, Status, Style, Symptom,
};
use cvs_model::health::{BurnIn, Reading, TestedGpu};
use cvs_model::plan::Purpose;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use itertools::Itertools;

use super::config::{Limits, SUITE, Settings};
use super::soundness::{CHECK_THE_GPU, Turn, is_settled};
use super::speeds::{self, model_of};

use crate::hostcheck::models;
use crate::hostcheck::snapshot::{self, Watch, Watched};
use crate::observed::{self, Observed, RERUN, Results};

/// The turns of one measurement, their limits, and the reading of each row.
type Shown<'a> = (Vec<Turn<'a>>, Limits, Vec<&'a Reading>);

fn turns(step: &Step) -> Vec<Turn<'_>> {
    let mut turns = Vec::new();
    for file in &step.files {
        let burn_ins = file.records.iter().filter_map(|record| match record {
            Record::BurnIn(burn_in) => Some(&**burn_in),
            _ => None,
        });
        // A retest comes straight after its case.
        for attempts in burn_ins.collect_vec().chunk_by(|a, b| (&a.origin, &a.case) == (&b.origin, &b.case)) {
            turns.push(Turn::of(attempts[0].origin.as_ref().unwrap_or(&file.node), attempts));
        }
    }
    turns
}

/// What the latest burn-in of each node and case says of the cluster.
struct Fleet<'a> {
    latest: BTreeMap<(&'a str, &'a str), &'a BurnIn>,
    /// By model: the most that a node has.
    gpus: BTreeMap<&'a str, usize>,
    usual_model: &'a str,
    /// By model and work: how many GPUs gave each checksum.
    answers: BTreeMap<(&'a str, &'a str), BTreeMap<&'a str, usize>>,
}

impl<'a> Fleet<'a> {
    fn of(steps: &[&'a Step]) -> Fleet<'a> {
        let has_results =
            |turn: &Turn| !turn.burn_in.transcript.readings.is_empty() || !turn.burn_in.traces.is_empty();
        let all = steps.iter().flat_map(|step| turns(step)).filter(has_results);
        let latest =
            BTreeMap::from_iter(all.map(|turn| ((turn.node, turn.burn_in.case.as_str()), turn.burn_in)));
        let (mut gpus, mut counts, mut answers) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        for burn_in in latest.values() {
            let (model, count) = (model_of(burn_in), burn_in.gpus.len());
            gpus.entry(model).and_modify(|most| *most = count.max(*most)).or_insert(count);
            *counts.entry(model).or_insert(0) += count.max(1);
            for (work, checksum) in burn_in.transcript.answers.values() {
                let of_work: &mut BTreeMap<_, _> = answers.entry((model, work.as_str())).or_default();
                *of_work.entry(checksum.as_str()).or_default() += 1;
            }
        }
        let usual = counts.into_iter().max_by_key(|(model, count)| (!model.is_empty(), *count));
        Fleet { latest, gpus, usual_model: usual.unwrap_or_default().0, answers }
    }

    /// A GPU that left the bus before the run is in no tool's list, and so is missed by none.
    fn missing_gpus(&self, Turn { node, burn_in, .. }: Turn) -> Option<Observation> {
        let (model, present) = (model_of(burn_in), burn_in.gpus.len());
        let due = [models::named(model).and_then(|model| model.board), self.gpus.get(model).copied()];
        let due = due.into_iter().flatten().filter(|due| (present + 1..2 * present).contains(due)).max()?;
        let words = format!("only {present} of {due} GPUs are there to be tested");
        let short = Observation::of_node(node, Seen::Unproven, words);
        Some(short.with_advice("See what cvs run hostcheck says."))
    }

    /// A GPU's answer must be that of most of its like. With no majority, all are in doubt.
    fn compare_answers(&self, turn: Turn, measurement: &mut Measurement) {
        let attempts = turn.earlier.into_iter().flatten().chain([turn.burn_in]);
        for (gpu, (work, checksum)) in attempts.flat_map(|attempt| &attempt.transcript.answers).unique() {
            let Some(counts) = self.answers.get(&(model_of(turn.burn_in), work)) else { continue };
            let (gpu, all) = (turn.gpu(Some(gpu)), counts.values().sum::<usize>());
            match counts.iter().find(|(_, count)| 2 * **count > all) {
                Some((usual, _)) if usual == checksum => {}
                Some((_, count)) => {
                    let words = format!("wrong data: its matrix product is not that of {count} GPUs like it");
                    measurement.events.push(Event::new(gpu, Symptom::WrongData, words, CHECK_THE_GPU));
                }
                None => {
                    let words = "GPUs that are alike disagree on a matrix product, and none has a majority";
                    let doubt = Observation::new(gpu, Seen::Unproven, words);
                    measurement.observations.push(doubt.with_advice("Run it with more nodes."));
                }
            }
        }
    }
}

/// Takes the steps oldest first.
pub fn observe(steps: &[&Step], later_limits: Option<&Limits>) -> Results {
    let (mut observed, fleet, mut settled) = (Observed::<Shown>::new(), Fleet::of(steps), HashMap::new());
    for step in steps {
        let Some(Settings { cases, limits, is_import }) = observed.settings(step) else { continue };
        let (limits, files) = (later_limits.cloned().unwrap_or(limits), observed::files_by_node(step));
        let damage = |node: &String| observed::why_incomplete(step, &files[node.as_str()]);
        if is_import {
            let lost = step.launch.nodes.first().and_then(|node| Some((node, damage(node)?)));
            observed
                .add_launch(step, lost.map(|(node, words)| Observation::of_node(node, Seen::Missing, words)));
        }
        let (all, planned) = (turns(step), if is_import { &[] } else { &step.launch.nodes[..] });
        let is_resumed = step.plan.as_ref().is_some_and(|plan| matches!(plan.purpose, Purpose::Rerun));
        for case in cases.iter().chain(all.iter().map(|turn| &turn.burn_in.case)).unique() {
            let turns = all.iter().copied().filter(|turn| turn.burn_in.case == *case).collect_vec();
            let present = BTreeSet::from_iter(turns.iter().map(|turn| turn.node));
            let mut measurement = Measurement::new(SUITE, case, Style::Launches, &step.launch);
            (measurement.test.is_import, measurement.test.uses.nics) = (is_import, false);
            for node in planned.iter().filter(|node| !present.contains(node.as_str())) {
                // A whole file leaves out only what an earlier step had settled.
                let is_left_out = is_resumed || damage(node).is_none();
                if !(is_left_out && settled.get(&(node.as_str(), case.clone())) == Some(&true)) {
                    let words = damage(node).unwrap_or("its result is missing".into());
                    let missing = Observation::of_node(node, Seen::Missing, words);
                    measurement.observations.push(missing.with_advice(RERUN));
                    settled.remove(&(node.as_str(), case.clone()));
                }
            }
            for &turn in &turns {
                let (observations, events) = turn.observe();
                let short = fleet.missing_gpus(turn).filter(|_| observations[0].seen == Seen::Whole);
                measurement.observations.extend(short.map_or(observations, |short| vec![short]));
                measurement.events.extend(events);
                fleet.compare_answers(turn, &mut measurement);
                let number =
                    |gpu: &TestedGpu| Some((turn.gpu(Some(&gpu.address)), gpu.serial_number.clone()?));
                measurement.serial_numbers.extend(turn.burn_in.gpus.iter().filter_map(number));
                settled.insert((turn.node, case.clone()), is_settled(turn.burn_in));
            }
            let (speeds, readings) = speeds::of(&turns, &limits, fleet.usual_model);
            let of_rows = readings.clone();
            measurement
                .set_speeds(speeds, move |standings, miss| speeds::describe(&of_rows, standings, miss));
            observed.add(measurement, (turns, limits.clone(), readings));
        }
    }
    let watched = steps.iter().map(|step| Watched::of(step, Watch::default()));
    observed.judge(snapshot::observe(SUITE, watched), |all, out| show(&fleet, all, out))
}

/// The values of one metric on all nodes.
struct Table<'a> {
    series: Series,
    /// The place of each part, by its node and device. The far end of a link has no node.
    parts: BTreeMap<(Option<&'a str>, &'a Option<String>), u32>,
}

impl<'a> Table<'a> {
    fn part(&mut self, node: Option<&'a str>, device: &'a Option<String>) -> u32 {
        *self.parts.entry((node, device)).or_insert_with(|| {
            self.series.parts.push(Part::new(node.map(String::from).as_slice(), device.as_ref(), Kind::Gpu));
            self.series.parts.len() as u32 - 1
        })
    }

    /// One limit stands for all its rows: the first that has peers, else the last that has a bound.
    fn offer(&mut self, limit: Limit) {
        if self.series.limits.iter().all(|own| own.median.is_none()) && limit.bound.or(limit.median).is_some()
        {
            self.series.limits = vec![Limit { class: String::new(), ..limit }];
        }
    }
}

/// The readings and the sensors of each node's latest burn-in.
fn show(fleet: &Fleet, all: Vec<(Shown, Judged)>, out: &mut Assessment) {
    let turns = all.iter().flat_map(|((turns, ..), _)| turns);
    observed::show_versions(turns.filter_map(|turn| Some((turn.node, turn.burn_in.version.as_ref()?))), out);
    let (mut tables, mut misfits) = (BTreeMap::new(), BTreeSet::new());
    for ((turns, limits, readings), Judged { standings, observations, .. }) in &all {
        let rows: HashMap<_, _> = readings.iter().map(|&reading| ptr::from_ref(reading)).zip(0..).collect();
        let open =
            observations.iter().filter(|seen| seen.seen == Seen::Unproven && seen.subject.kind == Kind::Node);
        let open = BTreeSet::from_iter(open.map(|seen| seen.subject.nodes[0].as_str()));
        for &Turn { node, burn_in, .. } in turns {
            let (model, case) = (model_of(burn_in), &burn_in.case);
            if !fleet.latest.get(&(node, case)).is_some_and(|latest| ptr::eq(*latest, burn_in)) {
                continue;
            }
            for reading in &burn_in.transcript.readings {
                let Reading { metric, variant, device, peer, unit, .. } = reading;
                let has_a_floor = limits.least_of(reading).is_some();
                if has_a_floor && !speeds::are_for(limits, model, fleet.usual_model) {
                    misfits.insert(model);
                }
                let table = tables.entry((case, model, metric, variant)).or_insert_with(|| {
                    let mut series = Series::new(SUITE, case, metric, unit.as_str(), Layout::Gpus);
                    (series.variant, series.setup) = (variant.clone(), model.into());
                    series.is_tracked = reading.is_comparable || has_a_floor;
                    Table { series, parts: BTreeMap::new() }
                });
                let mut row = Row::new(0, Some(reading.value), Status::Pass);
                if let Some(&judged) = rows.get(&ptr::from_ref(reading)) {
                    row = Row::of(standings, judged);
                    table.offer(standings.limit_of(judged));
                }
                if row.status == Status::Pass && open.contains(node) {
                    row.status = Status::Unknown;
                }
                row.part = table.part(Some(node), device);
                row.peer = peer.is_some().then(|| table.part(None, peer));
                table.series.rows.push(row);
            }
            let traced = |trace| Telemetry { test: case.clone(), node: node.into(), trace };
            out.telemetry.extend(burn_in.traces.iter().cloned().map(traced));
        }
    }
    for Table { mut series, .. } in tables.into_values() {
        series.rows =
            series.rows.iter().map(|row| Row { class: series.limits.first().map(|_| 0), ..row }).collect();
        out.series.push(series);
    }
    out.notes.extend(misfits.into_iter().map(|model| {
        format!("The config's limits are for another GPU, so {model} was held only to its peers. health.gpu_model says which they are for.")
    }));
}
