//! What a visit changes in the ledger. To record one twice is to record it once, so a writer may be killed at any point.

use cvs_model::ledger::{Event, Ledger, Node, NodeVisit, Saved, Source, Time, Visit};
use itertools::Itertools;

use super::{parts, time_line, troubles};

/// More than can wait at once. An older one that comes again is known by its time.
const REMEMBERED_VISITS: usize = 2 * MOST_WAITING;
/// Where no patrol takes the visits in, whoever adds one more does.
pub const MOST_WAITING: usize = 4096;

/// The ledger with the visits that wait.
pub fn all(Saved { mut ledger, waiting }: Saved) -> Ledger {
    waiting.iter().for_each(|(_, own)| visit(&mut ledger, own));
    ledger
}

pub fn visit(ledger: &mut Ledger, visit: &Visit) {
    let name = format!("{} {}", visit.time, visit.id);
    if ledger.recorded.contains(&name) {
        return;
    }
    ledger.recorded.push_back(name);
    ledger.recorded.drain(..ledger.recorded.len().saturating_sub(REMEMBERED_VISITS));
    for (node, own) in &visit.nodes {
        if let Some((time, note)) = &own.repair {
            troubles::repair(ledger, node, *time, |_| true);
            time_line::add(ledger, node, *time, visit.source, Event::Repair, note);
        }
        let known = ledger.nodes.entry(node.clone()).or_default();
        known.model = own.model.clone().or(known.model.take());
        known.leaf = own.leaf.clone().or(known.leaf.take());
    }
    let of_rates = parts::record(ledger, visit);
    let faults = || visit.faults.iter().chain(&of_rates);
    visit.nodes.iter().for_each(|(node, own)| progress(ledger, visit, node, own));
    troubles::record(ledger, visit, faults());
    for (node, own) in &visit.nodes {
        let mut against = faults().filter(|fault| fault.nodes.contains(node)).peekable();
        let is_to_blame = against.clone().any(|fault| fault.kind.excludes_nodes());
        let (event, words) = match (against.peek(), &own.unknown) {
            (Some(_), _) if is_to_blame => (Event::Fail, against.map(|fault| &fault.summary).join("; ")),
            (Some(fault), _) => (Event::Unknown, fault.summary.clone()),
            // A prolog runs before every job, and a job's end says nothing for its other nodes.
            _ if [Source::Check, Source::Why, Source::Note].contains(&visit.source) => continue,
            (None, Some(reason)) => (Event::Unknown, reason.clone()),
            (None, None) if own.done.is_empty() => (Event::Unknown, "no test came to its end".into()),
            (None, None) if own.left.is_empty() || visit.source == Source::Patrol => {
                (Event::Pass, String::new())
            }
            (None, None) => (Event::Pass, format!("only {}", own.done.iter().join(", "))),
        };
        time_line::add(ledger, node, visit.time, visit.source, event, &words);
    }
}

/// How far the node is with its level, and which leaves it has met.
fn progress(ledger: &mut Ledger, visit: &Visit, name: &str, own: &NodeVisit) {
    let leaves = own.met.iter().filter_map(|other| ledger.nodes.get(other)?.leaf.clone()).collect_vec();
    let node = ledger.nodes.entry(name.into()).or_default();
    for leaf in leaves {
        let met = node.met.entry(leaf).or_default();
        *met = visit.time.max(*met);
    }
    let counts = match visit.source {
        // The others are only partners in it.
        Source::Patrol => !visit.is_of_a_part || !node.owed.is_empty(),
        _ => !visit.is_of_a_part && own.left.is_empty() && !own.done.is_empty(),
    };
    if !counts || visit.time <= node.visited {
        return;
    }
    let left = if visit.is_of_a_part { &node.owed - &own.done } else { own.left.clone() };
    // A rung that fits in no job must not be tried in every round.
    let is_stuck = own.done.is_empty() || (visit.is_of_a_part && left == node.owed);
    let stuck =
        is_stuck.then(|| format!("its patrols had no time or no partner for {}", left.iter().join(", ")));
    node.unknown = own.unknown.clone().or(stuck).or(node.unknown.take().filter(|_| visit.is_of_a_part));
    node.tested = if left.is_empty() && !is_stuck { Some(visit.time) } else { node.tested };
    node.owed = if is_stuck { Default::default() } else { left };
    node.visited = visit.time;
}

/// Keeps the ledger's size bounded.
pub fn forget(ledger: &mut Ledger, now: Time) {
    let heard_of =
        |node: &Node| node.time_line.last().map_or(0, |entry| entry.time).max(node.listed).max(node.visited);
    let latest = ledger.nodes.values().map(|node| node.listed).max().unwrap_or(0);
    // Slurm has long listed others, and not this one.
    ledger.nodes.retain(|_, node| latest < heard_of(node) + troubles::MEMORY);
    let Ledger { nodes, troubles: all, .. } = ledger;
    for trouble in
        all.iter_mut().filter(|trouble| !trouble.witnesses.iter().any(|node| nodes.contains_key(node)))
    {
        trouble.passed.get_or_insert(now);
        trouble.repaired.get_or_insert(now);
    }
    parts::forget(ledger, now);
    troubles::forget(ledger, now);
}
