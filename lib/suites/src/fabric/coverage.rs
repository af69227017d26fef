//! Which pairs a run that is not of all pairs measures, and how it says so.

use std::collections::BTreeSet;

use cvs_judge::pairwise::Matrix;
use cvs_judge::schedule;
use cvs_model::hostlist;
use cvs_model::plan::Endpoint;

use super::{Series, Settings};

/// Neighbours in this order share a leaf, if any do.
fn by_switch(endpoints: &[Endpoint]) -> Vec<u32> {
    let mut order = Vec::from_iter(0..endpoints.len() as u32);
    order.sort_by(|&a, &b| {
        let (a, b) = (&endpoints[a as usize], &endpoints[b as usize]);
        a.switches.cmp(&b.switches).then(hostlist::natural_order(&a.node, &b.node))
    });
    order
}

/// None where all pairs are measured.
pub(super) fn sparse_pairs(settings: &Settings, endpoints: &[Endpoint]) -> Vec<(u32, u32)> {
    if settings.is_all_pairs() {
        return Vec::new();
    }
    let order = by_switch(endpoints);
    let is_in_focus = |end: &u32| !settings.quick && settings.focus.contains(&endpoints[*end as usize].node);
    let (focus, rest): (Vec<u32>, Vec<u32>) = order.iter().copied().partition(is_in_focus);
    let with_all = focus.iter().flat_map(|&end| order.iter().map(move |&other| (end, other)));
    with_all.chain(schedule::quick_pairs(&rest)).collect()
}

impl Series<'_> {
    /// New directions between each endpoint that is slow with most of its partners and four that are not:
    /// two near it and two far off. Its few partners may all have been bad, or beyond a bad uplink.
    pub fn with_good_partners(&self) -> Vec<(u32, u32)> {
        let (planned, mut slow) = (BTreeSet::from_iter(self.directions()), vec![0; self.endpoints.len()]);
        self.suspects().into_iter().flat_map(|(from, to)| [from, to]).for_each(|end| slow[end as usize] += 1);
        let is_suspect = |end: u32| slow[end as usize] >= planned.range((end, 0)..(end + 1, 0)).count();
        let order = by_switch(self.endpoints);
        let good = Vec::from_iter(order.iter().copied().enumerate().filter(|&(_, end)| !is_suspect(end)));
        let mut directions = Vec::new();
        for (place, &suspect) in order.iter().enumerate().filter(|&(_, &end)| is_suspect(end)) {
            let switches = |end: u32| &self.endpoints[end as usize].switches;
            let mut unmet =
                Vec::from_iter(good.iter().filter(|(_, end)| !planned.contains(&(suspect, *end))));
            unmet.sort_by_key(|(other_place, end)| {
                (switches(*end) != switches(suspect), other_place.abs_diff(place))
            });
            let chosen = BTreeSet::from_iter(
                [0, 1, unmet.len() / 2, unmet.len() * 3 / 4].iter().filter_map(|&index| unmet.get(index)),
            );
            directions.extend(
                chosen.into_iter().flat_map(|(_, partner)| [(suspect, *partner), (*partner, suspect)]),
            );
        }
        directions
    }
}

pub(super) fn note(settings: &Settings, matrix: &Matrix) -> Option<String> {
    let measured = Vec::from_iter(
        matrix
            .cells
            .iter()
            .filter(|cell| cell.value.is_some())
            .map(|cell| [cell.from, cell.to].map(|end| &matrix.endpoints[end as usize])),
    );
    let nodes = |endpoints: &mut dyn Iterator<Item = &Endpoint>| {
        BTreeSet::from_iter(endpoints.map(|endpoint| &endpoint.node)).len()
    };
    let leaves = |endpoints: &mut dyn Iterator<Item = &Endpoint>| {
        BTreeSet::from_iter(endpoints.filter_map(|endpoint| endpoint.switches.last())).len()
    };
    let mut across = measured.iter().filter(|[from, to]| from.switches != to.switches).flatten().copied();
    let uplinks = match leaves(&mut matrix.endpoints.iter()) {
        0 | 1 => "no known uplink".into(),
        all => format!("the uplinks of {} of {all} leaves", leaves(&mut across)),
    };
    let what = match settings.quick {
        true => "A quick run".into(),
        false if settings.focus.is_empty() => return None,
        false => format!("The retest of {}", hostlist::fold(&settings.focus)),
    };
    let count = matrix.endpoints.len();
    Some(format!(
        "{what} measured the {} of {} of {} directions, covering {} of {} nodes and {uplinks}. A slow path elsewhere would not show.",
        matrix.metric,
        measured.len(),
        count * count.saturating_sub(1),
        nodes(&mut measured.iter().flatten().copied()),
        nodes(&mut matrix.endpoints.iter()),
    ))
}
