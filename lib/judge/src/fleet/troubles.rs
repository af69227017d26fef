//! A fault over time: when it is confirmed, what clears it, and who is a repeat offender.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::ledger::{DAY, Event, Fault, Ledger, Node, NodeVisit, Notice, Source, Time, Trouble, Visit};
use cvs_model::part::{Cure, Kind};

/// How long a failure that has cleared still counts against its node.
pub const MEMORY: Time = 30 * DAY;
/// A node that fails, passes and fails again.
const SPELLS_OF_AN_OFFENDER: u32 = 2;
/// Among a thousand nodes, some will have two stray failures in a month.
const SPELLS_THAT_CONFIRM: u32 = 3;
const REMEMBERED_VISITS: usize = 8;
const NOTICES_ARE_KEPT: Time = 7 * DAY;

pub fn is_of_an_offender(trouble: &Trouble) -> bool {
    trouble.spells >= SPELLS_OF_AN_OFFENDER && trouble.repaired.is_none()
}

pub fn needs_a_repair(trouble: &Trouble) -> bool {
    let lasts = trouble.fault.cure == Cure::Repair && trouble.fault.kind.excludes_nodes();
    is_of_an_offender(trouble) || (lasts && trouble.repaired.is_none())
}

/// Its part has been taken out, and may turn up in another node.
fn is_shelved(trouble: &Trouble) -> bool {
    trouble.fault.kind.excludes_nodes() && trouble.fault.nodes.is_empty()
}

pub fn is_open(trouble: &Trouble) -> bool {
    !is_shelved(trouble) && (trouble.passed.is_none() || needs_a_repair(trouble))
}

/// Its node's hardware failed and then passed, and nothing was mended.
pub fn is_a_past_spell(trouble: &Trouble) -> bool {
    let is_of_the_hardware = trouble.fault.kind.excludes_nodes() && trouble.fault.cure != Cure::Setting;
    is_of_the_hardware && !is_shelved(trouble) && trouble.passed.is_some() && trouble.repaired.is_none()
}

/// The open ones that are the node's own.
pub fn against<'a>(ledger: &'a Ledger, node: &'a String) -> impl Iterator<Item = &'a Trouble> {
    ledger.troubles.iter().filter(move |trouble| is_own(trouble, node) && is_open(trouble))
}

fn is_own(trouble: &Trouble, node: &String) -> bool {
    trouble.fault.kind.excludes_nodes() && trouble.fault.nodes.first() == Some(node)
}

/// The nodes whose retest would tell more of it.
pub fn suspects(trouble: &Trouble) -> impl Iterator<Item = &String> {
    let is_in_doubt = is_open(trouble) && trouble.passed.is_none() && !trouble.is_confirmed;
    trouble.witnesses.difference(&trouble.retested).filter(move |_| is_in_doubt)
}

/// It must be seen again before the node is drained for it.
pub fn doubt(trouble: &mut Trouble) {
    trouble.is_confirmed = false;
    trouble.retested.clear();
}

/// Of the node's troubles, those that `mends` picks then only need a pass.
pub fn repair(ledger: &mut Ledger, node: &String, time: Time, mends: impl Fn(&Trouble) -> bool) {
    for trouble in ledger.troubles.iter_mut().filter(|trouble| trouble.fault.nodes.contains(node)) {
        if trouble.fault.time < time && trouble.repaired.is_none() && mends(trouble) {
            trouble.passed = trouble.passed.filter(|_| !needs_a_repair(trouble));
            trouble.repaired = Some(time);
            doubt(trouble);
        }
    }
}

/// Each node's and each device's share of a finding is followed by itself.
fn split(fault: &Fault) -> Vec<Fault> {
    if !fault.kind.excludes_nodes() {
        return vec![fault.clone()];
    }
    let devices = match &fault.device {
        Some(names) => names.split(',').map(|name| Some(name.to_owned())).collect(),
        None => vec![None],
    };
    let shares = itertools::iproduct!(&fault.nodes, devices);
    shares.map(|(node, device)| Fault { nodes: vec![node.clone()], device, ..fault.clone() }).collect()
}

fn is_the_same(a: &Fault, b: &Fault) -> bool {
    // These are seen from whichever nodes a visit has.
    let is_wider = matches!(a.kind, Kind::Cluster | Kind::Job | Kind::Link | Kind::Switch);
    (&a.code, a.kind, &a.device, &a.ends) == (&b.code, b.kind, &b.device, &b.ends)
        && (is_wider || a.nodes == b.nodes)
}

fn share_a_check(a: &Fault, b: &Fault) -> bool {
    a.checks.iter().any(|check| b.checks.contains(check))
}

fn fail(ledger: &mut Ledger, visit: &Visit, mut fault: Fault) {
    let (time, node) = (fault.time, fault.nodes.first().filter(|_| fault.kind.excludes_nodes()).cloned());
    let known = node.as_ref().and_then(|node| ledger.nodes.get(node));
    let is_overtaken = |node: &Node| {
        node.tested.is_some_and(|tested| time + MEMORY < tested)
            || node
                .time_line
                .iter()
                .any(|entry| entry.event == Event::Repair && entry.time > time.max(visit.time))
    };
    if known.is_some_and(is_overtaken) {
        return;
    }
    let device = fault.device.as_deref().and_then(|name| name.split('/').next()).unwrap_or_default();
    let part = known.and_then(|node| node.parts.get(device)).cloned();
    let past = ledger.troubles.iter().filter(|past| {
        node.as_ref().is_some_and(|node| is_own(past, node))
            && is_a_past_spell(past)
            && past.passed.is_some_and(|passed| passed < time)
            && fault.cure != Cure::Setting
    });
    let spells = 1 + past.clone().map(|past| past.spells).max().unwrap_or(0);
    // A retest that names a candidate of a vague finding is that node's second failure.
    let is_named = |vague: &Trouble| {
        let is_its = node.as_ref().is_some_and(|node| suspects(vague).any(|suspect| suspect == node));
        is_its && vague.fault.time < time && share_a_check(&vague.fault, &fault)
    };
    let is_confirmed = fault.is_certain
        || spells >= SPELLS_THAT_CONFIRM
        || past.clone().any(|past| past.is_confirmed)
        || (visit.source == Source::Retest && ledger.troubles.iter().any(is_named));

    let place = ledger.troubles.iter().position(|trouble| is_the_same(&trouble.fault, &fault));
    let trouble = match place {
        Some(place) => &mut ledger.troubles[place],
        None => ledger.troubles.push_mut(Trouble::default()),
    };
    let latest = [trouble.passed, trouble.repaired].into_iter().flatten().fold(trouble.fault.time, Time::max);
    if time <= latest || trouble.visits.contains(&visit.id) {
        return;
    }
    let goes_on = place.is_some() && trouble.passed.is_none();
    let witnesses =
        if fault.nodes.is_empty() { visit.nodes.keys().cloned().collect() } else { fault.nodes.clone() };
    if goes_on {
        // Of a vague finding, only a retest with good partners says more than the first time did.
        trouble.is_confirmed |=
            is_confirmed || (node.is_some() && visit.source != Source::Why) || visit.source == Source::Retest;
        trouble.spells = if trouble.repaired.is_some() { 1 } else { trouble.spells };
        fault.nodes = crate::Subject::group(fault.nodes.iter().chain(&trouble.fault.nodes)).nodes;
        fault.limits = fault.limits.max(trouble.fault.limits);
        fault.cure = fault.cure.max(trouble.fault.cure);
    } else {
        fault.cure = if needs_a_repair(trouble) { fault.cure.max(trouble.fault.cure) } else { fault.cure };
        trouble.first = if spells > 1 && place.is_some() { trouble.first } else { time };
        (trouble.is_confirmed, trouble.spells) = (is_confirmed, spells);
        (trouble.witnesses, trouble.retested) = Default::default();
    }
    trouble.witnesses.extend(witnesses);
    trouble.visits.push(visit.id.clone());
    trouble.visits.drain(..trouble.visits.len().saturating_sub(REMEMBERED_VISITS));
    (trouble.passed, trouble.repaired) = (fault.has_passed_since.then_some(visit.time), None);
    (trouble.fault, trouble.part, trouble.run_dir) = (fault, part, visit.run_dir.clone());
}

type Nodes = BTreeMap<String, Node>;

/// Only the same checks, made later and under limits as strict, speak for a node.
fn speaks_for(trouble: &Trouble, visit: &Visit, nodes: &Nodes, node: &String) -> bool {
    let (fault, Some(own)) = (&trouble.fault, visit.nodes.get(node)) else { return false };
    let since = trouble.repaired.unwrap_or(fault.time + 1);
    let is_passed = |check: &String| {
        own.passed.get(check).is_some_and(|pass| {
            let nic = fault.device.as_ref().filter(|_| fault.kind == Kind::Nic && !pass.nics.is_empty());
            pass.time >= since && pass.limits >= fault.limits && nic.is_none_or(|nic| pass.nics.contains(nic))
        })
    };
    let has_failed =
        || visit.faults.iter().any(|other| other.nodes.contains(node) && !other.has_passed_since);
    let is_whole =
        nodes.get(node).is_some_and(|node| node.tested == Some(visit.time) && node.unknown.is_none());
    // After a repair, the part that the check was of may be gone.
    let takes_the_level = fault.to_pass.is_empty() || trouble.repaired.is_some();
    (takes_the_level && visit.time >= since && is_whole && !has_failed())
        || (!fault.to_pass.is_empty() && fault.to_pass.iter().all(is_passed))
}

fn pass(trouble: &mut Trouble, visit: &Visit, nodes: &Nodes) {
    let seen = Vec::from_iter(visit.nodes.keys().filter(|node| trouble.witnesses.contains(*node)));
    let good =
        BTreeSet::from_iter(seen.iter().copied().filter(|node| speaks_for(trouble, visit, nodes, node)));
    let is_to_blame = |node: &String| {
        let mut own =
            visit.faults.iter().filter(|fault| fault.kind.excludes_nodes() && fault.nodes.contains(node));
        own.any(|fault| fault.time > trouble.fault.time && share_a_check(fault, &trouble.fault))
    };
    let has_crossed = || good.iter().all(|a| good.iter().all(|b| a == b || visit.nodes[*a].met.contains(*b)));
    let is_cleared = match trouble.fault.kind {
        Kind::Node | Kind::Gpu | Kind::Nic | Kind::Job => !good.is_empty(),
        Kind::Path => good.len() == trouble.witnesses.len() && has_crossed(),
        Kind::Link | Kind::Switch => {
            good.len() == seen.len() && good.len() >= trouble.witnesses.len().clamp(1, 2)
        }
        Kind::Cluster | Kind::Ambiguous => {
            let settled =
                Vec::from_iter(seen.into_iter().filter(|node| good.contains(node) || is_to_blame(node)));
            trouble.witnesses.retain(|node| !settled.contains(&node));
            if !settled.is_empty() && !trouble.witnesses.is_empty() {
                // It is not the same on all nodes, then.
                trouble.fault.kind = Kind::Ambiguous;
                trouble.fault.nodes.retain(|node| !settled.contains(&node));
                doubt(trouble);
            }
            trouble.witnesses.is_empty()
        }
    };
    trouble.passed = is_cleared.then_some(visit.time);
}

/// `faults` are the visit's own, and what its counters show.
pub(super) fn record<'a>(ledger: &mut Ledger, visit: &Visit, faults: impl Iterator<Item = &'a Fault>) {
    faults.flat_map(split).for_each(|fault| fail(ledger, visit, fault));
    for trouble in ledger.troubles.iter_mut().filter(|trouble| trouble.passed.is_none()) {
        if trouble.visits.contains(&visit.id) {
            continue;
        }
        pass(trouble, visit, &ledger.nodes);
        // One that decided nothing is not made over and over.
        let is_its_retest = |own: &NodeVisit| match trouble.fault.requests.is_empty() {
            true => visit.source == Source::Patrol && !visit.is_of_a_part,
            false => visit.source == Source::Retest && own.left.is_empty(),
        };
        let tried =
            visit.nodes.iter().filter(|(_, own)| visit.time > trouble.fault.time && is_its_retest(own));
        let tried =
            Vec::from_iter(tried.map(|own| own.0).filter(|node| trouble.witnesses.contains(*node)).cloned());
        trouble.retested.extend(tried);
    }
    tell(ledger, visit.time);
}

/// Gives a notice of each that has opened or closed.
fn tell(ledger: &mut Ledger, time: Time) {
    for trouble in ledger.troubles.iter_mut().filter(|trouble| is_open(trouble) != trouble.is_told) {
        trouble.is_told = !trouble.is_told;
        let id = ledger.notices.last().map_or(1, |last| last.id + 1);
        let mut fault = trouble.fault.clone();
        if is_shelved(trouble) {
            fault.nodes = trouble.witnesses.iter().cloned().collect();
        }
        ledger.notices.push(Notice { id, time, is_new: trouble.is_told, fault });
    }
}

pub(super) fn forget(ledger: &mut Ledger, now: Time) {
    tell(ledger, now);
    let Ledger { troubles, parts, notices, .. } = ledger;
    troubles.retain(|trouble| match is_shelved(trouble) {
        true => trouble.part.as_ref().is_some_and(|part| parts.contains_key(part)),
        false => is_open(trouble) || trouble.passed.is_some_and(|passed| now < passed + MEMORY),
    });
    // The last one has the count, and one of an old run may only just have come.
    let old = notices.iter().take_while(|notice| notice.time + NOTICES_ARE_KEPT < now).count();
    notices.drain(..old.min(notices.len().saturating_sub(1000)));
}
