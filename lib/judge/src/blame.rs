//! Where each fault lies, in the light of all the others: with a part, with its node, with the cluster, or with nobody.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use crate::fault::Fault;
use crate::history::{Coverage, History};
use crate::measurement::{Style, Test};
use crate::observation::{Blame, Event, Gravity, Observation, Seen, Symptom};
use crate::subject::{Kind, Subject};

/// Takes the faults out of `history`, sorted into those that are one trouble.
pub fn troubles(history: &mut History) -> Vec<Vec<Fault>> {
    let History { faults, coverage } = history;
    put_links_down_to_failed_gpus(faults);
    put_speeds_down_to_bad_uplinks(faults, coverage);
    put_paths_down_to_slow_hosts(faults);
    name_nodes_whose_every_nic_is_bad(faults, coverage);
    let failures = faults.iter().filter(|fault| fault.is_failure()).cloned().collect_vec();
    let (of_faults, mut examined) =
        (BTreeSet::from_iter(faults.iter().map(|fault| &*fault.test.key.test)), HashMap::new());
    for own in by_test(coverage).filter(|own| of_faults.contains(&*own[0].0.key.test)) {
        let seen = own.iter().map(|(_, seen)| (&seen.subject.nodes[0], seen.seen));
        examined.entry(own[0].0.peer_group()).or_insert_with(Vec::new).extend(seen);
    }
    let mut troubles = Vec::new();
    for mut alike in alike(std::mem::take(faults)) {
        let test = alike[0].test.clone();
        compare_with_peers(
            &mut alike,
            examined.get(&test.peer_group()).map_or(&[], Vec::as_slice),
            &failures,
        );
        let has_a_group = alike.iter().any(|Fault { place, .. }| {
            place.kind.is_of_the_fabric() || (place.nodes.len() > 1 && place.kind != Kind::Cluster)
        });
        if (!has_a_code(&alike[0]) && !has_a_group) || alike[0].place.kind == Kind::Cluster {
            troubles.extend(grouped(alike, |fault| fault.place.kind));
        } else {
            troubles.extend(alike.into_iter().map(|fault| vec![fault]));
        }
    }
    sort_as_tested(&mut troubles, coverage);
    troubles
}

fn by_test(coverage: &Coverage) -> impl Iterator<Item = &[(Arc<Test>, Arc<Observation>)]> {
    coverage.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0))
}

/// In the order of their keys.
fn grouped<T, K: Ord>(all: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    all.into_iter().for_each(|one| groups.entry(key(&one)).or_default().push(one));
    groups.into_values().collect()
}

/// A bad link is no further fault where one of its ends has failed.
fn put_links_down_to_failed_gpus(faults: &mut [Fault]) {
    let failed = faults.iter().filter(|fault| fault.is_failure() && fault.place.kind == Kind::Gpu);
    let failed = BTreeSet::from_iter(failed.map(|fault| (fault.test.key.suite.clone(), fault.place.clone())));
    for link in faults.iter_mut().filter(|fault| fault.place.kind == Kind::Gpu) {
        let ends = [Some(&link.event.subject), link.event.other_end.as_ref()].into_iter().flatten();
        let is_failed = |end: &&Subject| {
            end.overlaps(&link.place) && failed.contains(&(link.test.key.suite.clone(), (*end).clone()))
        };
        if let Some(end) = ends.filter(is_failed).min().cloned() {
            (link.parts, link.place) = (vec![end.clone()], end);
        }
    }
}

/// Pairs hash onto a bad uplink at random, so a node, a path or a whole leaf can seem slow by it. Values that were
/// slow only on the way past a link that is known to be bad are that link's.
fn put_speeds_down_to_bad_uplinks(faults: &mut [Fault], coverage: &Coverage) {
    let is_a_cause = |Fault { event, place, .. }: &&Fault| {
        event.slows && event.gravity == Gravity::Failure && matches!(place.kind, Kind::Link | Kind::Switch)
    };
    let causes = faults.iter().filter(is_a_cause).cloned().collect_vec();
    if causes.is_empty() {
        return;
    }
    let of_their_tests =
        coverage.iter().filter(|(test, _)| causes.iter().any(|cause| cause.test.key.test == test.key.test));
    let rails = BTreeSet::from_iter(of_their_tests.filter_map(|(test, _)| test.key.rail.as_ref()));
    for fault in faults.iter_mut().filter(|fault| !fault.between.is_empty()) {
        let cause_of = |ends: &[Arc<Subject>; 2]| {
            causes.iter().find(|cause| {
                let mut named = ends.iter().flat_map(|end| &end.device).chain(&fault.test.key.rail);
                let is_elsewhere =
                    named.any(|rail| rails.contains(rail) && cause.test.key.rail.as_ref() != Some(rail));
                // A NIC's own cable is on the way of all its values, and would hide that it is slow.
                let would_hide = cause.place.kind == Kind::Link
                    && cause.place.device.is_some()
                    && fault.place.kind.excludes_nodes();
                let mut is_below =
                    ends.iter().flat_map(|end| &end.nodes).map(|node| cause.place.nodes.contains(node));
                !is_elsewhere
                    && !would_hide
                    && (cause.is_failure() || !fault.is_failure())
                    && !is_below.all_equal()
            })
        };
        if let Some(causes) = Option::<Vec<_>>::from_iter(fault.between.iter().map(cause_of)) {
            let event = Event {
                evidence: fault.event.evidence.clone(),
                left_out: fault.event.left_out,
                ..causes[0].event.clone()
            };
            *fault = Fault { test: fault.test.clone(), event, ..causes[0].clone() };
        }
    }
}

/// NICs that share a host's link get unequal parts of it, so on some rails only one path may seem slow.
fn put_paths_down_to_slow_hosts(faults: &mut [Fault]) {
    let is_slow = |fault: &Fault, kind| {
        fault.is_failure() && (fault.event.symptom, fault.place.kind) == (Symptom::Slow, kind)
    };
    let hosts = faults.iter().filter(|fault| is_slow(fault, Kind::Node) && fault.event.blame == Blame::Host);
    let hosts = hosts.cloned().collect_vec();
    for path in faults.iter_mut().filter(|fault| is_slow(fault, Kind::Path)) {
        let is_an_end = |host: &&Fault| {
            (&host.test.key.test, &host.test.started) == (&path.test.key.test, &path.test.started)
                && path.place.nodes.contains(&host.place.nodes[0])
        };
        if let Some(host) = hosts.iter().find(is_an_end) {
            path.parts.retain(|part| part.nodes == host.place.nodes);
            (path.place, path.event.words) = (host.place.clone(), host.event.words.clone());
        }
    }
}

/// A node whose every NIC has the same trouble in the measurements is at fault itself.
fn name_nodes_whose_every_nic_is_bad(faults: &mut [Fault], coverage: &Coverage) {
    let is_of_a_nic = |test: &Test, part: &Subject| {
        part.kind == Kind::Nic && matches!(test.style, Style::Pairs | Style::Groups)
    };
    let suspects: foldhash::HashSet<_> =
        faults.iter().flat_map(|fault| fault.place.nodes.first().cloned()).collect();
    let tested = coverage
        .iter()
        .filter(|(test, seen)| is_of_a_nic(test, &seen.subject) && suspects.contains(&seen.subject.nodes[0]));
    let tested = tested.map(|(test, seen)| ((&test.key.suite, &seen.subject.nodes[0]), &seen.subject.device));
    let nic_counts = tested.unique().counts_by(|(node, _)| node);
    let trouble = |fault: &&mut Fault| {
        // However it is slow, it is one trouble.
        let code = fault.event.code.clone().filter(|_| fault.event.symptom != Symptom::Slow);
        (fault.test.key.suite.clone(), fault.place.nodes.clone(), fault.gravity(), code)
    };
    for alike in grouped(faults.iter_mut().filter(|fault| is_of_a_nic(&fault.test, &fault.place)), trouble) {
        let node = alike[0].place.nodes[0].clone();
        let bad = alike.iter().map(|fault| &fault.place.device).unique().count();
        if bad > 1 && nic_counts.get(&(&alike[0].test.key.suite, &node)).is_some_and(|all| bad >= *all) {
            alike.into_iter().for_each(|fault| fault.place = Subject::node(&node));
        }
    }
}

/// Whether its code tells its cause. Else only faults that show the very same are alike.
fn has_a_code(fault: &Fault) -> bool {
    fault.event.code.is_some() && fault.test.style != Style::RollCall
}

/// Those of one test and cause, on the same devices of each node.
fn alike(faults: Vec<Fault>) -> impl Iterator<Item = Vec<Fault>> {
    let trouble = |fault: &Fault| {
        let cause = fault.event.code.as_ref().filter(|_| has_a_code(fault)).unwrap_or(&fault.event.words);
        let test = format!("{:?}", fault.test.peer_group());
        (test, fault.gravity(), fault.is_intermittent(), cause.clone(), fault.place.kind)
    };
    let on_each_node = grouped(faults, |fault| (trouble(fault), fault.place.nodes.clone()));
    let across_nodes = grouped(on_each_node, |own| {
        let places = own.iter().map(|fault| &fault.place).filter(|place| place.kind != Kind::Cluster);
        (trouble(&own[0]), BTreeSet::from_iter(places.map(|place| place.device.clone())))
    });
    across_nodes.into_iter().map(|nodes| nodes.concat())
}

/// What every node has is the cluster's. What is unclear is its node's, once it is confirmed and a peer is sound.
fn compare_with_peers(alike: &mut [Fault], examined: &[(&String, Seen)], failures: &[Fault]) {
    let test = alike[0].test.clone();
    let Event { blame, symptom, .. } = alike[0].event;
    let nodes: HashSet<_> = alike.iter().flat_map(|fault| &fault.place.nodes).collect();
    let mut others = examined.iter().filter(|(node, _)| !nodes.contains(node));
    // A node that hung, crashed or never ran is no witness, unless the trouble would have shown on it all the same.
    let is_own = matches!(blame, Blame::Reporter | Blame::Host);
    let is_a_witness =
        |seen: Seen| seen.is_whole() || (is_own && matches!(seen, Seen::Failed | Seen::Unproven));
    let is_of_one_node = |fault: &Fault| {
        !fault.is_compared
            && !fault.place.kind.is_of_the_fabric()
            && ![Kind::Ambiguous, Kind::Job].contains(&fault.event.subject.kind)
            && fault.event.other_end.is_none()
    };
    let is_everywhere = nodes.len() > 1
        && test.style != Style::RollCall
        && alike.iter().all(is_of_one_node)
        && !others.clone().any(|&(_, seen)| is_a_witness(seen));
    let has_it_too = |node: &String| {
        let same = failures.iter().filter(|fault| fault.test.peer_group() == test.peer_group());
        same.filter(|fault| fault.event.symptom == symptom).any(|fault| fault.place.nodes.contains(node))
    };
    let has_a_sound_peer =
        blame == Blame::Unclear && others.any(|(node, seen)| seen.is_whole() && !has_it_too(node));
    for Fault { event, place, .. } in alike {
        let is_confirmed = !(event.deserves_a_retry() || (test.is_import && symptom == Symptom::Broke));
        let is_unclear = (place.kind, event.blame) == (Kind::Ambiguous, Blame::Unclear)
            && event.other_end.is_none()
            && place.nodes == event.subject.nodes
            && test.style != Style::Groups;
        if is_everywhere {
            place.kind = Kind::Cluster;
        } else if is_unclear && is_confirmed && has_a_sound_peer {
            place.kind = event.subject.kind;
        }
    }
}

/// The first trouble of a part gives its finding the code. The user orders a tool's cases, so those go by name.
fn sort_as_tested(troubles: &mut [Vec<Fault>], coverage: &Coverage) {
    let (mut suites, mut slots) = (HashMap::new(), HashMap::new());
    for (index, test) in by_test(coverage).map(|own| &own[0].0).enumerate() {
        suites.entry(&test.key.suite).or_insert(index);
        slots.entry(test.key.slot()).or_insert(index);
    }
    troubles.sort_by_cached_key(|faults| {
        let Test { key, style, .. } = &*faults[0].test;
        let name = (*style == Style::Launches && !has_a_code(&faults[0])).then(|| key.test.clone());
        (suites.get(&key.suite).copied(), name.is_none(), name, slots.get(&key.slot()).copied())
    });
}

/// A group that was measured together is as bad as a part of it that is known to have the same trouble, and that cause
/// then stands for the group's test too. Gives the groups that are so explained, as warnings.
pub fn explain_groups(troubles: &mut [Vec<Fault>]) -> Vec<Fault> {
    let failures = troubles.iter_mut().flatten().filter(|fault| fault.is_failure());
    let (named, vague): (Vec<_>, Vec<_>) = failures.partition(|fault| fault.place.kind.excludes_nodes());
    let mut explained = Vec::new();
    for group in
        vague.into_iter().filter(|own| (own.place.kind, own.test.style) == (Kind::Ambiguous, Style::Groups))
    {
        let explains = |cause: &&&mut Fault| {
            let (own, its) = (&group.test, &cause.test);
            // A bad link slows what crosses it, and a bad GPU what uses it; slow memory explains neither.
            let is_on_its_way = if its.uses.gpus { own.uses.gpus } else { its.uses.nics && own.uses.nics };
            (&own.key.suite, &own.key.rail, group.event.symptom)
                == (&its.key.suite, &its.key.rail, cause.event.symptom)
                && is_on_its_way
                && cause.place.nodes.iter().all(|node| group.place.nodes.contains(node))
        };
        if let Some(cause) = named.iter().find(explains) {
            explained.push(Fault { event: group.event.clone().weighing(Gravity::Hint), ..group.clone() });
            let event = Event {
                evidence: group.event.evidence.clone(),
                left_out: group.event.left_out,
                ..cause.event.clone()
            };
            *group = Fault { test: group.test.clone(), event, ..Fault::clone(cause) };
        }
    }
    explained
}

#[cfg(test)]
mod tests {
    use cvs_model::plan::Launch;

    use super::*;
    use crate::speeds::Row;
    use crate::{Better, Class, Measurement, Speeds, Tolerance, Tries, causes};

    /// The findings of a sweep of 8 nodes on rail `a`, where the leaf of the first two has a slow uplink on `rail`.
    fn places(rail: &str, is_slow: impl Fn(usize, usize) -> bool) -> Vec<String> {
        let nodes = Vec::from_iter((0..8).map(|node| format!("n{node}")));
        let measurement = |test, rail: &str| {
            let seen = nodes.iter().map(|node| Observation::of_node(node, Seen::Whole, ""));
            let mut measurement =
                Measurement::new("fabric", test, Style::Pairs, &Launch::default()).with(seen);
            measurement.test.key.rail = Some(rail.into());
            measurement
        };
        let mut speeds = Speeds { is_directed: true, ..Speeds::default() };
        let class = speeds.class(Class { tolerance: Some(Tolerance::of(0.9)), ..Class::default() });
        nodes.iter().for_each(|node| _ = speeds.add_part(Subject::node(node)));
        for (from, to) in (0..8).cartesian_product(0..8).filter(|(from, to)| from != to) {
            let tries = Tries::of(Better::Higher, [if is_slow(from, to) { 40.0 } else { 100.0 }; 3]);
            speeds.add_peer(Row { peer: Some(to as u32), ..Row::new(from, class, tries) });
        }
        let (mut sweep, mut probes) = (measurement("bw", "a"), measurement("paths", rail));
        sweep.set_speeds(speeds, |_, miss| {
            Event::new(miss.place.clone(), Symptom::Slow, "slow", "").coded("slow")
        });
        let link = Event::new(Subject::link(["x", "y"], &nodes[..2], None), Symptom::Slow, "slow link", "");
        probes.events.push(Event { slows: true, ..link.coded("slow_link") });
        let history = History::of(vec![measurement("paths", "a"), probes, sweep]).0;
        causes::conclude(history, &[]).findings.iter().map(|finding| finding.place()).collect()
    }

    #[test]
    fn a_slow_uplink_takes_the_blame_only_for_pairs_that_pass_it_on_its_own_rail() {
        const LINK: &str = "the link between x and y";
        // By chance, nearly all of the first node's flows take it.
        let hashed = |from: usize, to: usize| (from.min(to) == 0 && from.max(to) > 1) || (from, to) == (1, 6);
        assert_eq!(places("a", hashed), [LINK]);
        assert_eq!(places("b", hashed), ["n0", LINK, "n1 to n6"]);
        assert_eq!(places("a", |from, to| hashed(from, to) || from == 0 || to == 0), ["n0", LINK]);
        assert_eq!(places("a", |from, to| hashed(from, to) || (from, to) == (4, 7)), [LINK, "n4 to n7"]);
    }
}
