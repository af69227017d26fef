//! Each part by its serial number: where it is, its figures over time, and its counters' rates between visits.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::ledger::{
    Counters, DAY, Event, Fault, HOUR, Ledger, Measure, Part, PartVisit, Time, Trouble, Visit,
};
use cvs_model::part::Kind;
use cvs_model::text::figure;
use itertools::Itertools;

use super::{time_line, troubles};
use crate::links::{self, Count, Sign};
use crate::measures::{self, Quantity};
use crate::{Better, Gravity, Unit};

/// The counter of a GPU's or a server's memory.
pub const CORRECTED_ERRORS: &str = "corrected memory errors";
/// A few a day are usual, and this many come from a part that is wearing out.
const MANY_CORRECTED_A_DAY: f64 = 100.0;
/// A shorter time gives no rate.
const SHORTEST_STRETCH: Time = HOUR;
/// Of one figure's values, so many of the first, of those between, and of the latest are kept.
const KEPT: [usize; 3] = [3, 3, 6];
const FEWEST_FOR_A_DECLINE: usize = 6;
/// A visit has other partners and other traffic than the last, so it gets more room than a baseline gives.
const LEAST_ROOM: f64 = 0.25;
const FEWEST_NODES_FOR_A_LIMIT: usize = 2;
const SHELF_LIFE: Time = 365 * DAY;

pub fn quantity(measure: &Measure) -> Quantity {
    let Measure { suite, test, metric, size_bytes, variant, unit } = measure.clone();
    Quantity { suite, test, metric, size_bytes, variant, unit: unit.into() }
}

pub fn measure(quantity: &Quantity) -> Measure {
    let Quantity { suite, test, metric, size_bytes, variant, unit } = quantity.clone();
    Measure { suite, test, metric, size_bytes, variant, unit: unit.into() }
}

/// Such as `GPU 0000:05:00.0`.
pub fn name(kind: Kind, device: &str) -> String {
    match kind {
        Kind::Gpu => format!("GPU {device}"),
        Kind::Nic => format!("NIC {device}"),
        _ => format!("the server {device}").trim_end().into(),
    }
}

/// Makers leave words such as `Default string`, zeros or a count in the field.
fn is_a_serial_number(text: &str) -> bool {
    let signs = text.trim_start_matches("0x").replace([':', '-'], "");
    signs.contains(char::is_numeric) && !signs.chars().all_equal() && !"01234567890".contains(&signs)
}

/// The key of the part that a visit saw in a place, which is put there if it was elsewhere.
fn place(ledger: &mut Ledger, visit: &Visit, node: &String, device: &String, seen: &PartVisit) -> String {
    let known = ledger.nodes.get(node).and_then(|own| own.parts.get(device)).cloned();
    let number = seen.serial_number.clone().filter(|number| is_a_serial_number(number));
    let number = number.filter(|number| !ledger.shared_serial_numbers.contains(number));
    let by_number = number.as_ref().map(|number| format!("{:?} {number}", seen.kind));
    // An ordinary user cannot read every number, so a visit with none says nothing of a change.
    let key = by_number.or(known.clone()).unwrap_or(format!("{node}/{device}"));
    let is_stale = |key: &String| ledger.parts.get(key).is_some_and(|part| part.seen > visit.time);
    if known.as_ref() == Some(&key) || known.iter().chain([&key]).any(is_stale) {
        return key;
    }
    let (name, here) = (name(seen.kind, device), Some((node.clone(), device.clone())));
    let note = |ledger: &mut Ledger, node: &str, words: String| {
        time_line::add(ledger, node, visit.time, visit.source, Event::Repair, &words)
    };
    let is_of = |trouble: &&mut Trouble, key: &String| trouble.part.as_ref() == Some(key);
    if let Some((old_key, mut old)) = known.and_then(|known| ledger.parts.remove_entry(&known)) {
        let its_troubles = ledger.troubles.iter_mut().filter(|trouble| is_of(trouble, &old_key));
        if let Some(old_number) = old.serial_number.clone() {
            its_troubles.for_each(|trouble| trouble.fault.nodes.clear());
            (old.place, old.seen) = (None, visit.time);
            ledger.parts.insert(old_key, old);
            // A new GPU mends no link.
            let is_of_links = |check: &String| check.starts_with("fabric/") || check.starts_with("ibperf/");
            troubles::repair(ledger, node, visit.time, |trouble| {
                trouble.fault.device.is_none()
                    && (seen.kind != Kind::Gpu || !trouble.fault.checks.iter().any(is_of_links))
            });
            let new_number = number.as_deref().unwrap_or_default();
            note(ledger, node, format!("{name} was replaced: serial number {old_number} to {new_number}"));
        } else {
            // It is the same part, whose number can now be read.
            its_troubles.for_each(|trouble| trouble.part = Some(key.clone()));
            ledger.parts.entry(key.clone()).or_insert(Part { place: here.clone(), ..old });
        }
    }
    let part = ledger.parts.entry(key.clone()).or_insert(Part { place: here.clone(), ..Part::default() });
    (part.kind, part.serial_number) = (seen.kind, number.clone());
    let before = std::mem::replace(&mut part.place, here.clone());
    if before != here {
        for trouble in ledger.troubles.iter_mut().filter(|trouble| is_of(trouble, &key)) {
            trouble.fault.nodes = vec![node.clone()];
            trouble.fault.device = trouble.fault.device.take().map(|_| device.clone());
            trouble.witnesses = BTreeSet::from([node.clone()]);
            if !troubles::needs_a_repair(trouble) {
                troubles::doubt(trouble);
            }
        }
        let number = number.unwrap_or_default();
        note(ledger, node, format!("{name} has the serial number {number}, and brings its history with it"));
        if let Some((other, its_device)) = before {
            ledger.nodes.entry(other.clone()).or_default().parts.remove(&its_device);
            note(
                ledger,
                &other,
                format!("{} ({number}) is now in {node}", self::name(seen.kind, &its_device)),
            );
        }
    }
    ledger.nodes.entry(node.clone()).or_default().parts.insert(device.clone(), key.clone());
    key
}

fn add_figure(points: &mut Vec<(Time, f32)>, time: Time, value: f32) {
    let place = points.partition_point(|point| point.0 < time);
    if points.get(place).is_none_or(|point| point.0 != time) {
        points.insert(place, (time, value));
    }
    if points.len() > KEPT.iter().sum() {
        // The one that leaves the smallest gap.
        let between = KEPT[0]..points.len() - KEPT[2];
        let crowded = between.min_by_key(|&index| points[index + 1].0 - points[index - 1].0);
        points.remove(crowded.unwrap_or(0));
    }
}

/// What the counters did between two visits of one boot.
fn signs(then: &Counters, now: &Counters) -> Vec<Sign> {
    let seconds = (now.time - then.time) as f64;
    let before = |name: &str| then.values.get(name).copied();
    let count = |(name, &value): (&String, &u64)| {
        let count = Count::between(name, before(name)?, value, now.line.is_infiniband)?;
        Some(Count { words: format!("{name} rose by {}", count.rise), ..count })
    };
    let counts = now.values.iter().filter_map(count).filter(|count| count.rise > 0).collect();
    let port = links::Port { counts, seconds: Some(seconds), gbit_per_s: now.line.gbit_per_s };
    // Work on a switch accounts for a flap or two between visits, though not in a test.
    let flaps = port.since_cleared().into_iter().filter(|sign| sign.trouble == links::Trouble::Flaps);
    let errors = port.during_a_test().into_iter().filter(|sign| match sign.trouble {
        links::Trouble::Errors => {
            sign.gravity == Gravity::Failure
                || port.since_cleared().iter().any(|own| own.trouble == sign.trouble)
        }
        trouble => trouble == links::Trouble::Margin,
    });
    let corrected = now.values.get(CORRECTED_ERRORS).zip(before(CORRECTED_ERRORS));
    let corrected = corrected.map(|(now, then)| now.saturating_sub(then) as f64);
    let memory =
        corrected.filter(|rise| *rise > MANY_CORRECTED_A_DAY * (seconds / DAY as f64).max(1.0)).map(|rise| {
            let words = format!("{rise} {CORRECTED_ERRORS} in {} hours", figure(seconds / HOUR as f64));
            Sign { trouble: links::Trouble::Other, gravity: Gravity::Hint, words }
        });
    flaps.chain(errors).chain(memory).collect()
}

/// Gives the faults that the rates show.
pub(super) fn record(ledger: &mut Ledger, visit: &Visit) -> Vec<Fault> {
    let numbers =
        visit.nodes.values().flat_map(|own| own.parts.values()).flat_map(|part| &part.serial_number);
    ledger.shared_serial_numbers.extend(numbers.duplicates().cloned());
    let mut index_of = |measure: &Measure| {
        ledger.measures.iter().position(|known| known == measure).unwrap_or_else(|| {
            ledger.measures.push(measure.clone());
            ledger.measures.len() - 1
        })
    };
    let (indexes, mut faults) = (Vec::from_iter(visit.measures.iter().map(&mut index_of)), Vec::new());
    for (node, own) in &visit.nodes {
        for (device, seen) in &own.parts {
            let key = place(ledger, visit, node, device, seen);
            let Some(part) = ledger.parts.get_mut(&key) else { continue };
            part.seen = part.seen.max(visit.time);
            for (index, value) in
                seen.figures.iter().filter_map(|(own, value)| Some((indexes.get(*own)?, value)))
            {
                add_figure(part.figures.entry(*index).or_default(), visit.time, *value);
            }
            let is_later = |now: &&Counters| {
                part.counters.as_ref().is_none_or(|then| now.time >= then.time + SHORTEST_STRETCH)
            };
            let Some(now) = seen.counters.as_ref().filter(is_later) else { continue };
            let then = part.counters.replace(now.clone()).filter(|then| then.boot_id == now.boot_id);
            let signs = then.map(|then| signs(&then, now)).unwrap_or_default();
            let (failures, hints): (Vec<_>, Vec<_>) =
                signs.into_iter().partition(|sign| sign.gravity == Gravity::Failure);
            part.rates = hints.into_iter().map(|sign| sign.words).collect();
            faults.extend(failures.first().map(|first| Fault {
                code: "ledger.link_errors".into(),
                kind: seen.kind,
                nodes: vec![node.clone()],
                device: Some(device.clone()),
                summary: format!(
                    "since its last visit, {}",
                    failures.iter().map(|sign| &sign.words).join("; ")
                ),
                advice: first.trouble.advice().into(),
                checks: vec!["ledger/counters".into()],
                time: now.time,
                ..Fault::default()
            }));
        }
    }
    faults
}

/// The level at which a figure began and that which it has now, if it has been getting worse.
pub fn decline(quantity: &Quantity, points: &[(Time, f32)]) -> Option<(f64, f64)> {
    let values = Vec::from_iter(points.iter().map(|point| f64::from(point.1)));
    quantity.decline(&values).filter(|_| values.len() >= FEWEST_FOR_A_DECLINE)
}

/// What the sound nodes of one model reach, less some room. It judges a node that has too few peers in its job.
pub fn limits(ledger: &Ledger, model: Option<&String>) -> BTreeMap<Quantity, f64> {
    let open = ledger
        .troubles
        .iter()
        .filter(|trouble| troubles::is_open(trouble) && trouble.fault.kind.excludes_nodes());
    let faulty = BTreeSet::from_iter(open.flat_map(|trouble| &trouble.fault.nodes));
    let quantities = Vec::from_iter(ledger.measures.iter().map(quantity));
    let mut levels = BTreeMap::<usize, (BTreeSet<&String>, Vec<f64>)>::new();
    for (name, node) in
        ledger.nodes.iter().filter(|(name, node)| node.model.as_ref() == model && !faulty.contains(name))
    {
        for (index, points) in
            node.parts.values().filter_map(|key| ledger.parts.get(key)).flat_map(|part| &part.figures)
        {
            let (nodes, values) = levels.entry(*index).or_default();
            nodes.insert(name);
            // Its third best of twelve, so that a lasting fall never becomes the usual level.
            let mut own = Vec::from_iter(points.iter().map(|point| f64::from(point.1)));
            values
                .extend(quantities.get(*index).and_then(|quantity| quantity.better().ranked(&mut own, 0.2)));
        }
    }
    let limit = |(index, (nodes, values)): (usize, (BTreeSet<_>, Vec<f64>))| {
        let (quantity, level) = (quantities.get(index)?.clone(), measures::median(values.iter().copied())?);
        let room = 1.0 + LEAST_ROOM.max(4.0 * measures::spread_of(&values));
        let limit = if quantity.better() == Better::Higher { level / room } else { level * room };
        // A latency depends on where the partners are.
        (nodes.len() >= FEWEST_NODES_FOR_A_LIMIT && quantity.unit != Unit::Microseconds)
            .then_some((quantity, limit))
    };
    levels.into_iter().filter_map(limit).collect()
}

pub(super) fn forget(ledger: &mut Ledger, now: Time) {
    let Ledger { parts, nodes, .. } = ledger;
    parts.retain(|_, part| match &part.place {
        Some((node, _)) => nodes.contains_key(node),
        None => now < part.seen + SHELF_LIFE,
    });
    for part in parts.values_mut() {
        part.figures.retain(|_, points| points.last().is_some_and(|last| now < last.0 + SHELF_LIFE));
    }
}
