//! From the bad values between parts to the fewest parts that explain them. A part is named only where the values
//! that would rule out the others were measured too.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::diagnosis::{self, Cause, Observation};
use crate::limit::Better;
use crate::measurement::{Extent, Miss};
use crate::observation::Symptom;
use crate::speeds::{Part, Row, Standing, Standings};
use crate::subject::{Kind, Subject};

const NEARLY_ALL: f64 = 0.9;

/// A judged value between two parts.
#[derive(Clone, Copy)]
struct Edge {
    from: u32,
    to: u32,
    row: usize,
    is_bad: bool,
}

/// With the parts whose checks it concerns.
type Placed = (Miss, Vec<Subject>);

#[derive(Default)]
pub struct Diagnosed {
    pub misses: Vec<Placed>,
    /// Parts against which nothing is proven, and which did not pass either, with the reason.
    pub unproven: Vec<(Subject, &'static str)>,
}

/// A bad value with one of the `failed` parts says nothing of its partner, and a slow one of the `congested` rows nothing at all.
pub fn diagnose(
    standings: &Standings,
    failed: &[&Subject],
    congested: &BTreeSet<usize>,
    is_wrong_data: bool,
    out: &mut Diagnosed,
) {
    let speeds = &standings.speeds;
    let shows = |row: usize| {
        let is_wrong = speeds.rows[row].flaw == Some(Symptom::WrongData);
        match standings.of(row) {
            Standing::Missing => None,
            _ if is_wrong_data => Some(is_wrong),
            Standing::Good => Some(false),
            Standing::Slow if congested.contains(&row) => None,
            Standing::Slow | Standing::Broken if !is_wrong => Some(true),
            _ => None,
        }
    };
    let may_show = |row: &usize| !is_wrong_data || speeds.rows[*row].flaw.is_some();
    if !standings.rows().filter(may_show).any(|row| shows(row) == Some(true)) {
        return;
    }
    let of_rows = speeds.rows.iter().enumerate();
    let of_rows = of_rows
        .filter_map(|(row, own)| Some(Edge { from: own.part, to: own.peer?, row, is_bad: shows(row)? }));
    let of_legs = speeds.legs.iter().filter_map(|leg| {
        let is_bad = if is_wrong_data {
            leg.is_wrong
        } else {
            !standings.meets(speeds.rows[leg.row].class, leg.value)
        };
        Some(Edge { from: leg.from, to: leg.to, row: leg.row, is_bad: shows(leg.row)? && is_bad })
    });
    let has_failed =
        Vec::from_iter(speeds.parts.iter().map(|part| failed.iter().any(|own| own.overlaps(&part.subject))));
    let tells =
        |edge: &Edge| !edge.is_bad || !(has_failed[edge.from as usize] || has_failed[edge.to as usize]);
    let mut edges = Vec::with_capacity(speeds.rows.len());
    edges.extend(of_rows.chain(of_legs).filter(tells));

    // A GPU is named where another of its node is good. Else the node is.
    if speeds.parts.iter().any(|part| part.subject.kind == Kind::Gpu) {
        let named = Inquiry::new(standings, &edges, is_wrong_data, |part| part.subject.clone()).bad_gpus(out);
        edges.retain(|edge| {
            !named.contains(speeds.subject(edge.from)) && !named.contains(speeds.subject(edge.to))
        });
    }
    let owner = |part: &Part| match part.subject.kind {
        Kind::Gpu => Subject::node(&part.subject.nodes[0]),
        _ => part.subject.clone(),
    };
    let inquiry = Inquiry::new(standings, &edges, is_wrong_data, owner);
    drop(edges);
    inquiry.explain(out);
}

/// The parts that can be named, and what was seen between them.
struct Inquiry<'a> {
    standings: &'a Standings,
    is_wrong_data: bool,
    ends: Vec<(Subject, &'a Part)>,
    seen: Vec<Observation>,
    /// The rows behind each of `seen` that is bad.
    rows: BTreeMap<usize, Vec<usize>>,
    /// The bad rows that stay within one end, such as those between the ranks of a node.
    within: BTreeMap<usize, Vec<usize>>,
    /// Each end's partners in a good value. Two tell all that is asked.
    good_with: Vec<Vec<usize>>,
}

impl<'a> Inquiry<'a> {
    fn new(
        standings: &'a Standings,
        edges: &[Edge],
        is_wrong_data: bool,
        owner: impl Fn(&Part) -> Subject,
    ) -> Self {
        let (mut ends, mut places) = (Vec::new(), BTreeMap::new());
        let end_of = Vec::from_iter(standings.speeds.parts.iter().map(|part| {
            *places.entry(owner(part)).or_insert_with(|| {
                ends.push((owner(part), part));
                ends.len() - 1
            })
        }));
        let (mut bad, mut within) = (BTreeMap::<_, Vec<usize>>::new(), BTreeMap::<_, Vec<usize>>::new());
        let mut seen = Vec::with_capacity(edges.len());
        for edge in edges {
            let (from, to) = (end_of[edge.from as usize], end_of[edge.to as usize]);
            if from == to && edge.is_bad {
                within.entry(from).or_default().push(edge.row);
            }
            let ways =
                [(from, to), (to, from)].into_iter().take(if standings.speeds.is_directed { 1 } else { 2 });
            for (from, to) in ways.filter(|_| from != to) {
                seen.push(Observation { from, to, bad: edge.is_bad });
                if edge.is_bad {
                    bad.entry((from, to)).or_default().push(edge.row);
                }
            }
        }
        seen.sort_unstable_by_key(|seen| (seen.from, seen.to, !seen.bad));
        seen.dedup_by_key(|seen| (seen.from, seen.to));
        let mut good_with = vec![Vec::new(); ends.len()];
        for (end, other) in
            seen.iter().filter(|seen| !seen.bad).flat_map(|seen| [(seen.from, seen.to), (seen.to, seen.from)])
        {
            if good_with[end].len() < 2 && !good_with[end].contains(&other) {
                good_with[end].push(other);
            }
        }
        let rows = seen.iter().positions(|seen| seen.bad).zip(bad.into_values()).collect();
        Inquiry { standings, is_wrong_data, ends, seen, rows, within, good_with }
    }

    fn rows_of(&self, explained: &[usize]) -> Vec<usize> {
        explained.iter().flat_map(|&index| self.rows[&index].iter().copied()).sorted().dedup().collect()
    }

    fn ends_of(&self, explained: &[usize]) -> BTreeSet<usize> {
        explained.iter().flat_map(|&index| [self.seen[index].from, self.seen[index].to]).collect()
    }

    fn are_outdone(&self) -> bool {
        self.seen.iter().any(|seen| !seen.bad)
            && self.rows.values().flatten().all(|&row| self.standings.is_outdone(row))
    }

    fn is_good(&self, end: usize) -> bool {
        !self.good_with[end].is_empty()
    }

    /// Whether two of an end's `partners` are good with others, and their own uplinks cannot be the cause.
    fn is_witnessed(&self, end: usize, partners: &BTreeSet<usize>) -> bool {
        let leaf = |end: usize| &self.ends[end].1.switches;
        let has_a_sound_uplink = |other: usize| {
            let is_below = |own: usize| leaf(own) == leaf(other);
            self.seen.iter().any(|seen| !seen.bad && is_below(seen.from) != is_below(seen.to))
        };
        let good =
            partners.iter().copied().filter(|&other| other != end && self.is_good(other)).collect_vec();
        // Between two leaves, either uplink is as much its own.
        let is_placed = partners.iter().any(|&other| other != end && leaf(other) == leaf(end))
            || good.iter().any(|&other| has_a_sound_uplink(other))
            || self.seen.iter().flat_map(|seen| [seen.from, seen.to]).map(leaf).unique().nth(2).is_none();
        good.len() > 1 && is_placed
    }

    fn miss(&self, kind: Kind, ends: &[usize], extent: Extent, rows: Vec<usize>) -> Placed {
        let parts = Vec::from_iter(ends.iter().map(|&end| self.ends[end].0.clone()));
        let mut place = if kind == Kind::Node { parts[0].clone() } else { Subject::spanning(kind, &parts) };
        match kind {
            Kind::Path => place.nodes = parts.iter().flat_map(|part| part.nodes.clone()).collect(),
            // Of two nodes, either one alone could spoil every value.
            Kind::Cluster if place.nodes.len() <= 2 => place.kind = Kind::Ambiguous,
            _ => {}
        }
        (Miss { place, extent, rows, is_wrong_data: self.is_wrong_data }, parts)
    }

    fn of_switch(&self, name: &str, ends: &[usize], extent: Extent, rows: Vec<usize>) -> Placed {
        let mut miss = self.miss(Kind::Switch, ends, extent, rows);
        miss.0.place.device = Some(name.into());
        miss
    }

    fn bad_gpus(&self, out: &mut Diagnosed) -> BTreeSet<Subject> {
        let mut bad = BTreeMap::new();
        for found in diagnosis::diagnose(&vec![&[][..]; self.ends.len()], &self.seen, self.are_outdone()) {
            if let Cause::Node { node: end, way, bad_peers, peers } = found.cause {
                let extent = Extent::Partners { way, bad: bad_peers, all: peers };
                bad.insert(end, self.miss(Kind::Node, &[end], extent, self.rows_of(&found.explains)));
            }
        }
        let good = (0..self.ends.len()).filter(|end| self.is_good(*end) && !bad.contains_key(end));
        let with_a_good_gpu = BTreeSet::from_iter(good.map(|end| &self.ends[end].0.nodes));
        bad.retain(|&end, _| with_a_good_gpu.contains(&self.ends[end].0.nodes));
        let named = bad.keys().map(|&end| self.ends[end].0.clone()).collect();
        out.misses.extend(bad.into_values());
        named
    }

    /// Whether a value was taken again, or by itself, so that other traffic cannot be its cause.
    fn is_confirmed(&self, row: usize) -> bool {
        let Row { tries, is_retest, .. } = self.standings.speeds.rows[row];
        self.standings.speeds.is_directed || tries.count > 1 || is_retest
    }

    /// For an end that was bad with none of its own leaf: the cause, if that may as well be the leaf's uplink.
    fn doubt_of_the_uplink(&self, end: usize) -> Option<Kind> {
        let (own, seen) = (self.ends[end].1, || self.seen.iter());
        let is_mate = |other: usize| {
            let part = self.ends[other].1;
            other != end
                && !own.switches.is_empty()
                && (&part.switches, part.rail) == (&own.switches, own.rail)
        };
        let with_mates = seen()
            .filter(|seen| (seen.from == end && is_mate(seen.to)) || (seen.to == end && is_mate(seen.from)));
        let with_mates = with_mates.map(|seen| seen.bad).collect_vec();
        if with_mates.contains(&true) || !(0..self.ends.len()).any(is_mate) {
            return None;
        }
        let (bad, good): (Vec<&Observation>, Vec<_>) =
            seen().filter(|seen| is_mate(seen.from) != is_mate(seen.to)).partition(|seen| seen.bad);
        // One that is good with its mates is bad only through the uplink, as they are at times.
        let is_shared = !with_mates.is_empty() && bad.iter().any(|seen| seen.from != end && seen.to != end);
        (is_shared || good.len() <= bad.len()).then_some(if bad.is_empty() {
            Kind::Ambiguous
        } else {
            Kind::Switch
        })
    }

    fn explain(&self, out: &mut Diagnosed) {
        let first = out.misses.len();
        let within = self
            .within
            .iter()
            .map(|(&end, rows)| self.miss(Kind::Node, &[end], Extent::WithinNode, rows.clone()));
        out.misses.extend(within);
        let (mut named, mut uplinks, mut rest) =
            (BTreeMap::new(), BTreeMap::<_, Vec<usize>>::new(), Vec::new());
        let switches = Vec::from_iter(self.ends.iter().map(|end| &end.1.switches[..]));
        let mut took_part = self.ends_of(&Vec::from_iter(self.rows.keys().copied()));
        took_part.extend((0..self.ends.len()).filter(|&end| self.is_good(end)));
        let (mut taken, is_directed) = (BTreeSet::new(), self.standings.speeds.is_directed);
        for diagnosis::Diagnosis { cause, mut explains } in
            diagnosis::diagnose(&switches, &self.seen, self.are_outdone())
        {
            // A value with no direction is there twice.
            explains.retain(|&index| is_directed || taken.insert(self.rows[&index][0]));
            let (rows, ends) = (self.rows_of(&explains), self.ends_of(&explains));
            let is_confirmed = rows.iter().any(|&row| self.is_confirmed(row));
            // One that is good with some partners may have been slow with the others only by the sweep's traffic.
            let confirmed =
                explains.iter().filter(|&&index| self.rows[&index].iter().any(|&row| self.is_confirmed(row)));
            let confirmed_ends = self.ends_of(&confirmed.copied().collect_vec());
            match cause {
                _ if rows.is_empty() => {}
                Cause::Cluster => {
                    out.misses.push(self.miss(Kind::Cluster, &Vec::from_iter(ends), Extent::Everywhere, rows))
                }
                Cause::Node { node: end, way, bad_peers: bad, peers: all }
                    if self.is_witnessed(end, if bad < all { &confirmed_ends } else { &ends }) =>
                {
                    match self.doubt_of_the_uplink(end) {
                        None => _ = named.insert((end, way), (Extent::Partners { way, bad, all }, rows)),
                        Some(Kind::Switch) => uplinks.entry(switches[end]).or_default().extend(explains),
                        Some(kind) => out.misses.push(self.miss(kind, &[end], Extent::EitherEnd, rows)),
                    }
                }
                Cause::Switch { names, mut nodes } if is_confirmed => {
                    nodes.retain(|end| is_directed || ends.contains(end));
                    out.misses.push(self.of_switch(&names.join(","), &nodes, Extent::Uplink, rows));
                }
                Cause::Ambiguous { nodes } if is_confirmed => {
                    out.misses.push(self.miss(Kind::Ambiguous, &nodes, Extent::EitherEnd, rows));
                }
                _ => rest.extend(explains),
            }
        }
        for (above, explained) in uplinks {
            let below = Vec::from_iter(took_part.iter().copied().filter(|&end| switches[end] == above));
            let leaf = &above[above.len() - 1];
            out.misses.push(self.of_switch(leaf, &below, Extent::Uplink, self.rows_of(&explained)));
        }

        // A part that is bad one way may be so at times the other way too, as when it holds up acknowledgements.
        let is_named = |end: usize| named.keys().any(|own| own.0 == end);
        rest.retain(|&index| !is_named(self.seen[index].from) && !is_named(self.seen[index].to));

        // Where every NIC that a rail has under one leaf is bad, the switch is the one part that explains it.
        let mut leaves: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        took_part.iter().for_each(|&end| {
            leaves.entry((switches[end].last(), self.ends[end].1.rail)).or_default().push(end)
        });
        for ((leaf, rail), below) in leaves {
            let is_dead = below.len() > 1 && below.iter().all(|end| named.keys().any(|own| own.0 == *end));
            if let Some((leaf, _)) = leaf.zip(rail).filter(|_| is_dead) {
                let rows =
                    named.extract_if(.., |own, _| below.contains(&own.0)).flat_map(|(_, (_, rows))| rows);
                out.misses.push(self.of_switch(leaf, &below, Extent::Leaf, rows.collect()));
            }
        }
        out.misses.extend(
            named.into_iter().map(|((end, _), (extent, rows))| self.miss(Kind::Node, &[end], extent, rows)),
        );
        self.explain_single_pairs(rest, out);

        let concerned = BTreeSet::from_iter(out.misses[first..].iter().flat_map(|miss| &miss.1));
        let alone = took_part.iter().filter(|&&end| !self.is_good(end)).map(|&end| &self.ends[end].0);
        let alone = alone
            .filter(|part| !concerned.contains(part))
            .map(|part| (part.clone(), "it met no good partner"));
        out.unproven.extend(Vec::from_iter(alone));
    }

    /// A bad pair is a path where both ends are good with others and it was bad again. Else either end may be at fault.
    fn explain_single_pairs(&self, explained: Vec<usize>, out: &mut Diagnosed) {
        let speeds = &self.standings.speeds;
        let (mut paths, mut doubtful) = (BTreeMap::<_, Vec<usize>>::new(), BTreeMap::<_, Vec<usize>>::new());
        for index in explained {
            let (Observation { from, to, .. }, row) = (self.seen[index], self.rows[&index][0]);
            let is_good_elsewhere =
                |end: usize| self.good_with[end].iter().any(|&other| other != from + to - end);
            let (own, unordered) = (speeds.rows[row], [from.min(to), from.max(to)]);
            match (own.peer, self.ends[to].1.rail) {
                (None, _) => doubtful.entry([row, usize::MAX]).or_default().push(index),
                _ if is_good_elsewhere(from) && is_good_elsewhere(to) => {
                    let is_turned =
                        speeds.subject(own.part).overlaps(&self.ends[to].0) && !speeds.is_directed;
                    let ends = match self.standings.class(row).better {
                        // A round trip has no direction.
                        Better::Lower if speeds.is_directed && !self.is_wrong_data => unordered,
                        _ if is_turned => [to, from],
                        _ => [from, to],
                    };
                    paths.entry(ends).or_default().extend(&self.rows[&index]);
                }
                (_, Some(rail)) => doubtful.entry([usize::MAX, rail]).or_default().push(index),
                _ => doubtful.entry(unordered).or_default().push(index),
            }
        }
        let swept = speeds.rows.iter().filter(|row| !row.is_retest).count();
        let is_repeated = |rows: &Vec<usize>| speeds.is_directed || speeds.rows[rows[0]].tries.count > 1;
        if paths.len() > 2
            && paths.len() as f64 >= NEARLY_ALL * swept as f64
            && paths.values().any(is_repeated)
        {
            let ends = Vec::from_iter(BTreeSet::from_iter(paths.keys().flatten().copied()));
            let rows = std::mem::take(&mut paths).into_values().flatten().collect();
            out.misses.push(self.miss(Kind::Cluster, &ends, Extent::Sweep, rows));
        }
        for (ends, rows) in paths {
            match (is_repeated(&rows), speeds.rows[rows[0]].flaw) {
                (true, _) => out.misses.push(self.miss(Kind::Path, &ends, Extent::Path, rows)),
                (false, Some(_)) => {
                    out.misses.push(self.miss(Kind::Ambiguous, &ends, Extent::EitherEnd, rows))
                }
                (false, None) => {
                    out.unproven.extend(
                        ends.map(|end| (self.ends[end].0.clone(), "a bad run of it was not repeated")),
                    );
                }
            }
        }
        for explained in doubtful.into_values() {
            let mut ends = Vec::from_iter(self.ends_of(&explained));
            let is_cleared = |&end: &usize| self.ends[end].1.rail.is_some() && self.is_good(end);
            ends.retain(|end| !is_cleared(end));
            out.misses.push(self.miss(Kind::Ambiguous, &ends, Extent::EitherEnd, self.rows_of(&explained)));
        }
    }
}
