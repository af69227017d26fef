//! What stands after all the steps. Only the same measurement, under limits as strict, clears a fault; a part that
//! passes with no repair on record is intermittent; and wrong data and errors stay until a repair.

use std::collections::BTreeMap;
use std::sync::Arc;

use cvs_model::part::Cure;
use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;
use rayon::prelude::*;

use crate::check::Status;
use crate::fault::{self, Bar, Fault, Judged, Rows};
use crate::measurement::{Key, Measurement, Style, Test};
use crate::observation::{Gravity, Observation, Retry, Seen, Symptom};
use crate::peers::Sample;
use crate::speeds::Standing;
use crate::subject::{Kind, Subject};

/// The operator's word that a node was mended, or a change that its surveys show.
pub struct Repair {
    /// When the step that shows it began.
    pub started: String,
    pub part: Subject,
    pub change: Change,
    pub words: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Change {
    Noted,
    /// Its serial number changed.
    Replaced,
    /// Its firmware changed.
    Flashed,
}

impl Repair {
    /// A new GPU mends no link, and voids no test that did not use the old one.
    fn follows(&self, test: &Test) -> bool {
        self.started > test.started && (self.part.kind != Kind::Gpu || test.uses.gpus)
    }

    fn mends(&self, fault: &Fault) -> bool {
        let is_passed_since = || fault.passed.as_ref().is_some_and(|passed| *passed >= self.started);
        let is_mended = match fault.event.symptom.lasts() {
            true => {
                self.change != Change::Flashed
                    && is_passed_since()
                    && fault.parts.iter().any(|part| part.overlaps(&self.part))
            }
            false => fault.is_intermittent() && fault.place.nodes.contains(&self.part.nodes[0]),
        };
        is_mended && self.follows(&fault.test)
    }
}

/// The latest observation of each test and part.
pub type Coverage = Vec<(Arc<Test>, Arc<Observation>)>;

#[derive(Default)]
pub struct History {
    pub faults: Vec<Fault>,
    pub coverage: Coverage,
}

impl History {
    /// Judges measurements, which come oldest first. Each is also given back as it stands by itself.
    pub fn of(mut measurements: Vec<Measurement>) -> (History, Vec<Judged>) {
        add_peers_of_other_steps(&mut measurements);
        let judged = Vec::from_par_iter(measurements.into_par_iter().map(Judged::of));
        let mut faults = Vec::new();
        for later in &judged {
            let mut new = later.faults.clone();
            faults.retain_mut(|fault: &mut Fault| {
                fault.test.key != later.test.key || stands(fault, later, &mut new)
            });
            faults.extend(new);
        }
        (History { faults, coverage: latest_coverage(&judged) }, judged)
    }

    pub fn absorb(&mut self, other: History) {
        self.faults.extend(other.faults);
        self.coverage.extend(other.coverage);
    }

    /// A speed that had nothing to be judged by passes where its test will be held to a limit from outside the run.
    pub fn expect_limits(&mut self, has_one: impl Fn(&Key) -> bool) {
        for (test, seen) in self.coverage.iter_mut().filter(|(_, seen)| seen.seen == Seen::Unjudged) {
            if has_one(&test.key) {
                let whole = Observation::new(seen.subject.clone(), Seen::Whole, "it was measured");
                *seen = Arc::new(Observation { has_rows: seen.has_rows, ..whole });
            }
        }
    }

    /// Takes out the faults that a repair has mended. What a changed part had passed must be passed again.
    pub fn apply(&mut self, repairs: &[Repair]) {
        let of_node = repairs.iter().into_group_map_by(|repair| &repair.part.nodes[0]);
        let of =
            |part: &Subject| Vec::from_iter(part.nodes.iter().filter_map(|node| of_node.get(node)).flatten());
        self.faults.retain(|fault| !of(&fault.place).iter().any(|repair| repair.mends(fault)));
        for (test, seen) in self.coverage.iter_mut().filter(|(_, seen)| seen.seen == Seen::Whole) {
            let voids = |repair: &&&Repair| repair.change != Change::Noted && repair.follows(test);
            if let Some(change) = of(&seen.subject).into_iter().find(voids) {
                let words = format!("it passed, but then {}", change.words);
                let void = Observation::of_node(&seen.subject.nodes[0], Seen::Missing, words);
                *seen = Arc::new(void.with_advice("cvs run --only-failed tests it again."));
            }
        }
    }
}

/// A node that is measured without its former peers is still held to them: each counts with its latest values before
/// the step, or else with its first after it.
fn add_peers_of_other_steps(measurements: &mut [Measurement]) {
    type Owner = (String, Vec<String>);
    // By class, then by whose they are: the measurements that have values, oldest first.
    let mut pools: BTreeMap<_, BTreeMap<Owner, BTreeMap<usize, Vec<f64>>>> = BTreeMap::new();
    let mut members = Vec::new();
    for (index, Measurement { test, speeds, .. }) in measurements.iter().enumerate() {
        let Some((speeds, _)) = speeds.as_ref().filter(|_| test.style != Style::Pairs) else { continue };
        for (place, class) in speeds.classes.iter().enumerate() {
            let key = (test.key.test.clone(), test.key.load.clone(), class.name.clone(), class.work.clone());
            let pool = pools.entry(key.clone()).or_default();
            for &(part, _, value) in &class.samples {
                let nodes = &speeds.subject(part).nodes;
                if nodes.len() == 1 || test.is_import {
                    let case = if test.is_import { test.key.case.clone() } else { String::new() };
                    pool.entry((case, nodes.clone())).or_default().entry(index).or_default().push(value);
                }
            }
            members.push((index, place, key));
        }
    }
    for (index, place, key) in members {
        let Some((speeds, _)) = &mut measurements[index].speeds else { continue };
        let others = pools[&key].values().filter(|own| !own.contains_key(&index));
        let values = others
            .filter_map(|own| own.range(..index).next_back().or(own.first_key_value()))
            .flat_map(|own| own.1);
        let samples = &mut speeds.classes[place].samples;
        // Each counts as a part of its own, since the links of a GPU are no pairs of the cluster.
        let all = Vec::from_iter(samples.iter().map(|seen| seen.2).chain(values.copied()));
        *samples = Vec::<Sample>::from_iter((0..).zip(all).map(|(part, value)| (part, part, value)));
    }
}

/// Not looking again clears nothing, and any other result takes the place of the earlier one.
fn latest_coverage(judged: &[Judged]) -> Coverage {
    let (mut slots, mut places) = (Vec::<(usize, Vec<(&Judged, &Arc<Observation>)>)>::new(), HashMap::new());
    let is_skipped = |seen: &Observation| seen.seen == Seen::NotApplicable;
    for (index, later) in judged.iter().enumerate() {
        let mut own: BTreeMap<usize, Vec<_>> = BTreeMap::new();
        for seen in &later.observations {
            // A later step may have fewer NICs, and then says nothing of the others.
            let nic = seen.subject.device.as_ref().filter(|_| later.test.style == Style::Pairs);
            let place =
                *places.entry((later.test.key.slot(), &seen.subject.nodes, nic)).or_insert_with(|| {
                    slots.push((index, Vec::new()));
                    slots.len() - 1
                });
            own.entry(place).or_default().push((later, seen));
        }
        for (place, now) in own {
            if !now.iter().all(|(_, seen)| is_skipped(seen))
                || slots[place].1.iter().all(|(_, seen)| is_skipped(seen))
            {
                slots[place] = (index, now);
            }
        }
    }
    slots.into_iter().flat_map(|slot| slot.1).map(|(of, seen)| (of.test.clone(), seen.clone())).collect()
}

/// Whether a fault is still to be told of once the same measurement has been made again, and has found `new`.
fn stands(fault: &mut Fault, later: &Judged, new: &mut [Fault]) -> bool {
    let (symptom, gravity) = (fault.event.symptom, fault.event.gravity);
    if fault.test.is_configured && !later.test.is_configured && gravity == Gravity::Failure {
        return true;
    }
    let is_alike = |other: &Fault| other.event.symptom == symptom && other.gravity() >= gravity;
    if let Some(again) = new.iter_mut().find(|other| is_alike(other) && other.place == fault.place) {
        if symptom.lasts() && again.event.words != fault.event.words {
            return true;
        }
        if gravity == Gravity::Failure {
            let earlier = fault.bars.iter().filter(|bar| !again.bars.contains(bar)).cloned().collect_vec();
            again.bars.extend(earlier);
            again.event.retry = if symptom == Symptom::Broke { Retry::BrokeAgain } else { again.event.retry };
        }
        return false;
    }
    // A group's hang or crash is explained by a node of it that was then dropped. Its wrong data is not.
    let was_dropped = fault.place.nodes.iter().any(|node| later.test.left_out.contains(node));
    if was_dropped
        && symptom == Symptom::Broke
        && fault.event.subject.nodes.len() > 1
        && fault.place.kind == Kind::Ambiguous
        && fault.test.style != Style::RollCall
    {
        return false;
    }
    let concerns = |other: &&Fault| {
        is_alike(other)
            && (other.place.kind, fault.place.kind) != (Kind::Link, Kind::Link)
            && other.status() >= gravity.status().min(Status::Unknown)
            && other.parts.iter().any(|part| fault.parts.iter().any(|own| own.overlaps(part)))
    };
    let concerning = Vec::from_iter(new.iter().filter(concerns));
    if !concerning.is_empty() {
        // A vague fault gives way to one that names a part of it.
        let is_named = !fault.place.kind.excludes_nodes()
            && concerning.iter().all(|other| other.place.kind.excludes_nodes());
        return !(is_named && is_covered(fault, later) && meets_its_bars(fault, later, true));
    }
    if !is_covered(fault, later) || !meets_its_bars(fault, later, false) {
        return true;
    }
    fault.passed = Some(later.test.started.clone());
    symptom.lasts() || (gravity >= Gravity::Doubt && fault.event.cure() == Cure::Pass)
}

/// Whether `later` did all that it should for each of the fault's parts.
fn is_covered(fault: &Fault, later: &Judged) -> bool {
    let mut of_node: HashMap<&String, Vec<&Observation>> =
        HashMap::from_iter(fault.parts.iter().map(|part| (&part.nodes[0], Vec::new())));
    for seen in &later.observations {
        of_node.entry(&seen.subject.nodes[0]).and_modify(|own| own.push(seen));
    }
    if fault.parts.is_empty() {
        return !later.observations.is_empty() && later.observations.iter().all(|seen| seen.seen.is_whole());
    }
    fault.parts.iter().all(|part| {
        let own = || of_node[&part.nodes[0]].iter();
        let is_its = |seen: &Observation| seen.subject.overlaps(part);
        // A check that finds nothing wrong with a device need not name it.
        own().any(|seen| seen.seen.is_whole() && (is_its(seen) || later.test.style == Style::Facts))
            && !own().any(|seen| {
                is_its(seen) && matches!(seen.seen, Seen::Failed | Seen::Unproven | Seen::Missing)
            })
    })
}

/// With `of_the_rest`, the rows that `later` finds bad itself are left to its own faults.
fn meets_its_bars(fault: &Fault, later: &Judged, of_the_rest: bool) -> bool {
    let (standings, speeds) = (&later.standings, &later.standings.speeds);
    let is_inside = if fault.bars.is_empty() { Vec::new() } else { fault::inside(standings, &fault.parts) };
    let verdict = |bar: &Bar| {
        let is_of_its_work = speeds.classes.iter().map(|class| class.work == bar.work).collect_vec();
        let is_its = |index: &usize| {
            let row = &speeds.rows[*index];
            let touching = fault::touching(&is_inside, row);
            is_of_its_work[row.class as usize]
                && match &bar.rows {
                    Rows::Same(ends) => touching > 0 && *ends == fault::ends(standings, row),
                    Rows::Touching(count) => touching == *count,
                }
        };
        let is_told = |&row: &usize| !of_the_rest || standings.of(row) < Standing::Slow;
        let meets = |&row: &usize| {
            let is_fast =
                |value| bar.bound.is_none_or(|bound| standings.class(row).better.meets(value, bound));
            standings.of(row) == Standing::Good && standings.value(row).is_some_and(is_fast)
        };
        let (good, bad): (Vec<usize>, Vec<usize>) =
            standings.rows().filter(is_its).filter(is_told).partition(meets);
        let is_owed = matches!(bar.rows, Rows::Same(_)) && !of_the_rest;
        (is_owed || good.len() + bad.len() > 0).then_some(good.len() > bad.len())
    };
    let verdicts = Vec::from_iter(fault.bars.iter().filter_map(verdict));
    !verdicts.contains(&false) && (of_the_rest || fault.bars.is_empty() || !verdicts.is_empty())
}
