//! Which ranks a pairwise test pairs, and how it says so where that is not all of them.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::schedule::Meeting;
use cvs_judge::series::{Part, Series};
use cvs_judge::{Standings, schedule};
use cvs_model::hostlist;
use cvs_model::plan::Endpoint;
use cvs_model::round_file::Entry;
use itertools::Itertools;

use super::catalogue::{Shape, Test};
use super::settings::{Pairing, Settings};
use super::sites::Sites;

/// Neighbours in this order share a leaf, if any do.
pub fn by_switch(endpoints: &[Endpoint]) -> Vec<u32> {
    let order = (0..).zip(endpoints).sorted_by(|(_, a), (_, b)| {
        a.switches.cmp(&b.switches).then(hostlist::natural_order(&a.node, &b.node))
    });
    order.map(|(rank, _)| rank).collect()
}

/// The round and the ranks of each entry whose two ends are here.
pub(super) fn listed(entries: &[Entry], ranks: &[Endpoint]) -> Vec<(u32, (u32, u32))> {
    let rank_of = BTreeMap::from_iter(ranks.iter().map(Endpoint::to_string).zip(0..));
    let find =
        |entry: &Entry| Some((entry.round, (*rank_of.get(&entry.ends[0])?, *rank_of.get(&entry.ends[1])?)));
    entries.iter().filter_map(find).collect()
}

/// The pairs of ranks that the sweep owes. Rings owe none in particular.
pub fn pairs(test: Test, settings: &Settings, ranks: &[Endpoint]) -> Vec<(u32, u32)> {
    let takes_part = |rank: &u32| !test.uses_gpus() || !ranks[*rank as usize].gpus.is_empty();
    let in_rank_order = Vec::from_iter((0..ranks.len() as u32).filter(takes_part));
    let order = Vec::from_iter(by_switch(ranks).into_iter().filter(takes_part));
    let mut pairs: Vec<(u32, u32)> = match (test.shape(), &settings.pairing) {
        (Shape::Rings, _) => Vec::new(),
        (Shape::Neighbors, _) => order.iter().copied().circular_tuple_windows().collect(),
        (_, Pairing::Listed(entries)) => listed(entries, ranks).into_iter().map(|(_, pair)| pair).collect(),
        (_, Pairing::Halves) => {
            // With an odd count, the middle rank is in both halves.
            let upper = &in_rank_order[in_rank_order.len() / 2..];
            in_rank_order.iter().copied().zip(upper.iter().copied()).collect()
        }
        (Shape::Laps, _) | (_, Pairing::Sparse) => schedule::quick_pairs(&order).collect(),
        _ if settings.focus.is_empty() => in_rank_order.into_iter().tuple_combinations().collect(),
        _ => {
            let is_in_focus = |rank: &u32| settings.focus.contains(&ranks[*rank as usize].node);
            let (focus, rest): (Vec<u32>, Vec<u32>) = order.iter().copied().partition(is_in_focus);
            let with_all = focus.iter().flat_map(|&rank| order.iter().map(move |&other| (rank, other)));
            with_all.chain(schedule::quick_pairs(&rest)).collect()
        }
    };
    pairs.retain(|(a, b)| a != b);
    pairs
}

/// The rounds of a sweep that has all of its pairs still to measure.
pub(super) fn planned_rounds(test: Test, settings: &Settings, ranks: &[Endpoint]) -> Vec<Vec<Meeting>> {
    let count = ranks.len() as u32;
    if settings.is_all_pairs(test) {
        return (0..schedule::round_count(count))
            .map(|round| schedule::sweep_round(count, round).collect())
            .collect();
    }
    let directions = pairs(test, settings, ranks).into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
    rounds_of(test, settings, ranks, directions.collect())
}

/// Those of one that has these directions left.
pub(super) fn rounds_of(
    test: Test,
    settings: &Settings,
    ranks: &[Endpoint],
    mut directions: Vec<(u32, u32)>,
) -> Vec<Vec<Meeting>> {
    let (Pairing::Listed(entries), Shape::Pairs) = (&settings.pairing, test.shape()) else {
        return schedule::packed_rounds(&directions, ranks.len() as u32);
    };
    directions.sort_unstable();
    let mut rounds: BTreeMap<u32, Vec<Meeting>> = BTreeMap::new();
    for (round, (a, b)) in listed(entries, ranks) {
        if [(a, b), (b, a)].iter().any(|way| directions.binary_search(way).is_ok()) {
            rounds.entry(round).or_default().push(Meeting::both_ways(a, b));
        }
    }
    rounds.into_values().collect()
}

/// A retest takes about as long as the sweep, and on a small cluster longer.
pub(super) fn most_retest_rounds(ranks: usize) -> usize {
    ranks.max(32)
}

/// New directions, by rank, between each that is slow with most of its partners and four that are not:
/// two near it and two far off. Its few partners may all have been bad, or beyond a bad uplink; so it
/// also meets the two beside it, suspect or not.
pub(super) fn with_good_partners(
    standings: &Standings,
    sites: &Sites,
    ranks: &[Endpoint],
) -> Vec<(u32, u32)> {
    let ends = |row: usize| standings.speeds.rows[row].ends();
    let all = || standings.rows().map(ends);
    let (mut sent, mut slow) = (vec![0; sites.endpoints.len()], vec![0; sites.endpoints.len()]);
    all().for_each(|(from, _)| sent[from as usize] += 1);
    standings.suspects().map(ends).flat_map(|(from, to)| [from, to]).for_each(|end| slow[end as usize] += 1);
    let is_suspect = |rank| sites.of(rank).any(|site| slow[site as usize] >= sent[site as usize].max(1));
    let met = BTreeSet::from_iter(all().map(|(from, to)| (sites.rank(from), sites.rank(to))));
    let takes_part = |rank: &u32| sites.of(*rank).any(|site| sent[site as usize] > 0);
    let order = Vec::from_iter(by_switch(ranks).into_iter().filter(takes_part));
    let good = Vec::from_iter(order.iter().copied().enumerate().filter(|&(_, rank)| !is_suspect(rank)));
    let mut directions = Vec::new();
    for (place, &suspect) in order.iter().enumerate().filter(|&(_, &rank)| is_suspect(rank)) {
        let switches = |rank: u32| &ranks[rank as usize].switches;
        let mut unmet = Vec::from_iter(good.iter().filter(|(_, rank)| !met.contains(&(suspect, *rank))));
        unmet.sort_by_key(|(other_place, rank)| {
            (switches(*rank) != switches(suspect), other_place.abs_diff(place))
        });
        let chosen = [0, 1, unmet.len() / 2, unmet.len() * 3 / 4].map(|index| Some(unmet.get(index)?.1));
        let beside = [place.wrapping_sub(1), place + 1].map(|place| order.get(place).copied());
        let partners = BTreeSet::from_iter(chosen.into_iter().chain(beside).flatten());
        directions.extend(partners.into_iter().flat_map(|partner| [(suspect, partner), (partner, suspect)]));
    }
    directions.retain(|direction| !met.contains(direction));
    directions
}

pub(super) fn note(test: Test, settings: &Settings, series: &Series) -> Option<String> {
    let what = match &settings.pairing {
        _ if test.shape() != Shape::Pairs || settings.is_all_pairs(test) => return None,
        Pairing::Sparse | Pairing::Halves => "A quick run".into(),
        Pairing::Listed(_) => "The pair file".into(),
        Pairing::Full => format!("The retest of {}", hostlist::fold(&settings.focus)),
    };
    let measured = series.rows.iter().filter_map(|row| row.value.and(Some([row.part, row.peer?])));
    let (mut took_part, mut crossed) = (vec![false; series.parts.len()], vec![false; series.parts.len()]);
    let measured = measured.map(|ends| ends.map(|end| end as usize)).inspect(|&[from, to]| {
        for end in [from, to] {
            took_part[end] = true;
            crossed[end] |= series.parts[from].switches != series.parts[to].switches;
        }
    });
    let measured = measured.count();
    let among = |chosen: Vec<bool>| series.parts.iter().zip(chosen).filter(|own| own.1).map(|own| own.0);
    let nodes = |endpoints: &mut dyn Iterator<Item = &Part>| {
        BTreeSet::from_iter(endpoints.map(|endpoint| &endpoint.nodes)).len()
    };
    let leaves = |endpoints: &mut dyn Iterator<Item = &Part>| {
        BTreeSet::from_iter(endpoints.filter_map(|endpoint| endpoint.switches.last())).len()
    };
    let uplinks = match leaves(&mut series.parts.iter()) {
        0 | 1 => "no known uplink".into(),
        all => format!("the uplinks of {} of {all} leaves", leaves(&mut among(crossed))),
    };
    let directions = series.parts.len() * series.parts.len().saturating_sub(1);
    (measured < directions).then(|| format!(
        "{what} measured the {} of {} of {directions} directions, covering {} of {} nodes and {uplinks}. A slow path elsewhere would not show.",
        if test.uses_gpus() { test.name() } else { test.metric() },
        measured,
        nodes(&mut among(took_part)),
        nodes(&mut series.parts.iter()),
    ))
}
