//! Values that are slow beside other traffic and good alone. That is a fault of what the flows share, and of no node.
//! Flows that a hash sends over one of several uplinks slow each other too, on a sound fabric. Some of those go at full
//! speed however many there are, and through a narrow uplink none does.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::text::{counted, figure};
use itertools::Itertools;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use crate::limit::Better;
use crate::measurement::{Extent, Miss, Test};
use crate::observation::{Event, Gravity, Symptom};
use crate::speeds::{Repeat, Standing, Standings};
use crate::subject::{Kind, Subject};

/// How often a round is run again. With the sweep's value that makes three, which must all be slow.
pub const REPEATS: u8 = 2;
/// So many rounds are run again: those with the most such values.
const MOST_ROUNDS: usize = 4;
/// Of the flows through a narrow uplink, this share may be fast all the same, by starting late or early.
const MOST_LUCKY: f64 = 0.03;
/// From this share of slow flows, those that cross no narrow uplink are seen to collide.
const LEAST_COLLIDING: f64 = 0.1;
/// Where flows collide, six in seven are slow by chance. So many, all slow, are not.
const LEAST_AMONG_COLLISIONS: usize = 64;
/// They must be so many different ones, since a flow keeps its route.
const LEAST_DIFFERENT_FLOWS: usize = 16;
/// The flows that each fill adds to an uplink that has shown too few. A sound one is mostly cleared by the first.
pub const FILLS: [usize; 3] = [4, 12, LEAST_AMONG_COLLISIONS];
/// Collisions leave most flows a third of their speed or more.
const LEAST_AFTER_COLLISIONS: f64 = 0.3;

const COLLISIONS_ADVICE: &str = "That is usual where each flow keeps to one of several routes. Adaptive routing, or more queue pairs, spread the load.";
const TOO_FEW_ADVICE: &str = "Its nodes have too few partners to tell a narrow uplink from flows that collide. Test them with more nodes of other leaves.";
const ADVICE: &str = "See that all the uplinks are up, and that flows are spread over them. If the fabric is oversubscribed by design, give the fabric test --oversubscription, and waive this check in other suites.";

/// The switches from the top down to one.
type Switch<'a> = &'a [String];

impl Standings {
    fn repeats_of(&self, row: usize) -> impl Iterator<Item = &Repeat> + Clone {
        self.speeds.repeats.get(&row).into_iter().flatten()
    }

    fn is_slow_under_load(&self, row: usize, value: f64) -> bool {
        !self.meets(self.speeds.rows[row].class, value * self.speeds.oversubscription.unwrap_or(1.0))
    }

    /// What the middle one of `rows` had in the sweep, of its own speed alone or of its peers'.
    fn share_under_load(&self, rows: &[usize]) -> f64 {
        let share = |&row: &usize| {
            let tries = self.speeds.rows[row].tries;
            tries.first / tries.best.max(self.limit_of(row).median.unwrap_or_default())
        };
        Better::Higher.ranked(&mut rows.iter().map(share).collect_vec(), 0.5).unwrap_or_default()
    }

    fn is_starved(&self, rows: &[usize]) -> bool {
        self.share_under_load(rows) * self.speeds.oversubscription.unwrap_or(1.0) < LEAST_AFTER_COLLISIONS
    }

    /// It was slow in the sweep and in each repeat of its round so far, and good alone.
    fn is_slow_only_under_load(&self, row: usize) -> bool {
        self.first(row).is_some_and(|first| self.is_slow_under_load(row, first))
            && self.class(row).better == Better::Higher
            && self.of(row) == Standing::Good
            && self.repeats_of(row).all(|repeat| self.is_slow_under_load(row, repeat.value))
    }

    /// The rows that repeat number `repeat` would tell more of.
    pub fn due_for_a_repeat(&self, repeat: u8) -> BTreeSet<usize> {
        let is_due = |&row: &usize| {
            self.is_slow_only_under_load(row) && self.repeats_of(row).count() + 1 == usize::from(repeat)
        };
        self.rows().filter(is_due).collect()
    }

    fn ends(&self, row: usize) -> [u32; 2] {
        self.speeds.rows[row].ends().into()
    }

    /// One flow cannot crowd itself. Rows that all have one part in common are that part's.
    fn are_several_flows(&self, rows: &[usize]) -> bool {
        let of_part = rows.iter().flat_map(|&row| self.ends(row).into_iter().dedup()).counts();
        of_part.values().max().is_some_and(|&most| most < rows.len())
    }

    fn leaves(&self, row: usize, uplink: Switch) -> bool {
        self.speeds.parts[self.speeds.rows[row].part as usize].switches.starts_with(uplink)
    }

    /// The switches that have just one end of a row below them.
    fn uplinks_of(&self, row: usize) -> Vec<Switch<'_>> {
        let ends = self.ends(row).map(|end| &self.speeds.parts[end as usize].switches[..]);
        let shared = ends[0].iter().zip(ends[1]).take_while(|(a, b)| a == b).count();
        ends.into_iter().flat_map(|end| (shared..end.len()).map(move |depth| &end[..=depth])).collect()
    }
}

/// Of the sweep's rounds, those to run again. `due` counts the flows of a round that are due for it.
pub fn rounds_to_repeat<T>(rounds: impl IntoIterator<Item = T>, due: impl Fn(&T) -> usize) -> Vec<T> {
    let counted = rounds.into_iter().map(|round| (due(&round), round)).filter(|(due, _)| *due > 1);
    let most = counted.sorted_by_key(|(due, _)| std::cmp::Reverse(*due)).take(MOST_ROUNDS);
    most.map(|(_, round)| round).collect()
}

pub struct Congested {
    pub miss: Miss,
    pub parts: Vec<Subject>,
    switches: Vec<Vec<String>>,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq)]
enum Cause {
    Narrow,
    /// The flows only collide.
    Chance,
    /// No flow was fast, but there are too few to rule out chance.
    Either,
}

/// The slow rows that say nothing of their ends, since their retests may have shared a congested uplink. Collisions
/// do not explain a part that was never fast through one.
pub fn explained(standings: &Standings, found: &[Congested]) -> BTreeSet<usize> {
    let mut explained = BTreeSet::new();
    for own in found {
        let is_by_chance = own.cause == Cause::Chance;
        let is_crossing = |row: &usize| {
            let uplinks = standings.uplinks_of(*row);
            own.switches.iter().any(|top| {
                (top.is_empty() && is_by_chance) || uplinks.iter().any(|uplink| uplink.starts_with(top))
            })
        };
        let crossing = standings.rows().filter(is_crossing);
        let (good, slow): (Vec<_>, Vec<_>) = crossing.partition(|&row| standings.of(row) == Standing::Good);
        let were_fast = BTreeSet::from_iter(good.into_iter().flat_map(|row| standings.ends(row)));
        let is_explained = |row: &usize| {
            !is_by_chance
                || (standings.speeds.rows[*row].was_retest_crowded
                    && standings.ends(*row).iter().all(|end| were_fast.contains(end)))
        };
        explained.extend(slow.into_iter().filter(is_explained));
    }
    explained
}

/// A row, and whether it was slow that time.
type Flow = (usize, bool);
/// For each uplink, the rows of the flows through it that were slow.
type SlowFlows<'a> = BTreeMap<Switch<'a>, Vec<usize>>;

/// What the sweep's rounds and the fills show of the uplinks.
struct Uplinks<'a> {
    standings: &'a Standings,
    /// For each, the sets of two flows or more that crossed it at once, in one direction.
    loads: BTreeMap<Switch<'a>, Vec<Vec<Flow>>>,
}

impl<'a> Uplinks<'a> {
    fn new(standings: &'a Standings, is_telling: impl Fn(usize) -> bool) -> Uplinks<'a> {
        let speeds = &standings.speeds;
        let all_at_once = [standings.rows().filter(|&row| !speeds.rows[row].is_retest).collect()];
        let swept = if speeds.rounds.is_empty() { &all_at_once[..] } else { &speeds.rounds };
        let with_values =
            |round: &Vec<usize>| round.iter().map(|&row| (row, speeds.rows[row].tries.first)).collect();
        let mut loads: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for round in swept.iter().map(with_values).chain(speeds.fills.iter().cloned()) {
            let crossings = round.into_iter().filter(|&(row, _)| is_telling(row)).flat_map(|(row, value)| {
                let flow = (row, standings.is_slow_under_load(row, value));
                let with_way =
                    move |uplink| ((uplink, speeds.is_directed && standings.leaves(row, uplink)), flow);
                standings.uplinks_of(row).into_iter().map(with_way)
            });
            for ((uplink, _), flows) in
                crossings.into_group_map().into_iter().filter(|(_, flows)| flows.len() > 1)
            {
                loads.entry(uplink).or_default().push(flows);
            }
        }
        Uplinks { standings, loads }
    }

    /// The flows that crossed an uplink under its heaviest loads, as far down as nearly none of them was fast.
    fn always_slow(&self, uplink: Switch) -> Vec<usize> {
        let by_load = self.loads[uplink].iter().into_group_map_by(|flows| flows.len());
        let (mut slow, mut fast) = (Vec::new(), 0);
        for (_, sets) in by_load.into_iter().sorted_by_key(|(load, _)| std::cmp::Reverse(*load)) {
            let (more, others): (Vec<Flow>, Vec<_>) = sets.into_iter().flatten().partition(|flow| flow.1);
            fast += others.len();
            if fast as f64 > MOST_LUCKY * (slow.len() + more.len()) as f64 {
                break;
            }
            slow.extend(more.into_iter().map(|flow| flow.0));
        }
        slow
    }

    /// Whether many flows are slow beside others though they cross none of the `narrow` uplinks.
    fn show_collisions(&self, narrow: &SlowFlows) -> bool {
        let is_clear =
            |flow: &Flow| !self.standings.uplinks_of(flow.0).iter().any(|own| narrow.contains_key(own));
        let loaded = BTreeSet::from_iter(self.loads.values().flatten().flatten().copied().filter(is_clear));
        let slow = loaded.iter().filter(|flow| flow.1).map(|flow| flow.0).collect_vec();
        self.standings.are_several_flows(&slow) && slow.len() as f64 >= LEAST_COLLIDING * loaded.len() as f64
    }

    /// Those through which no flow was fast under load: the ones that chance cannot explain, and the others.
    fn never_fast(&self, confirmed: &[usize], has_several_routes: bool) -> (SlowFlows<'a>, SlowFlows<'a>) {
        let standings = self.standings;
        let mut all =
            BTreeMap::from_iter(self.loads.keys().map(|&uplink| (uplink, self.always_slow(uplink))));
        all.retain(|_, rows| standings.are_several_flows(rows));
        let do_flows_collide = has_several_routes || self.show_collisions(&all);
        // One that is slow for a lone flow too is not congested, unless crowded retests only made it seem so.
        let may_be_good =
            |row: &usize| standings.speeds.rows[*row].was_retest_crowded || confirmed.contains(row);
        all.retain(|_, rows| rows.iter().any(may_be_good));
        let are_many = |rows: &[usize]| {
            rows.len() >= LEAST_AMONG_COLLISIONS && rows.iter().unique().count() >= LEAST_DIFFERENT_FLOWS
        };
        all.into_iter()
            .partition(|(_, rows)| !do_flows_collide || are_many(rows) || standings.is_starved(rows))
    }
}

/// For fill number `fill`, rounds of rows that load one uplink each, in one direction and with ever other partners.
/// They are for the uplinks that were never fast, but have had too few flows for that to mean anything.
pub fn rounds_to_fill(standings: &Standings, fill: u8) -> Vec<Vec<usize>> {
    let confirmed = confirmed(standings).collect_vec();
    if !standings.are_several_flows(&confirmed) {
        return Vec::new();
    }
    let is_good = |row: usize| standings.of(row) == Standing::Good;
    let (_, open) =
        Uplinks::new(standings, |row| standings.value(row).is_some()).never_fast(&confirmed, true);
    let (mut rounds, mut random) = (Vec::new(), ChaCha8Rng::seed_from_u64(fill.into()));
    for (uplink, slow) in open {
        let crossing = standings.rows().filter(|&row| standings.uplinks_of(row).contains(&uplink));
        let (leaving, coming) = crossing.partition(|&row| standings.leaves(row, uplink));
        let mut ways: [Vec<usize>; 2] = [leaving, coming];
        let mut owed = FILLS[usize::from(fill)].min(LEAST_AMONG_COLLISIONS.saturating_sub(slow.len()));
        while owed > 0 {
            let (rows, mut busy) = (&mut ways[rounds.len() % 2], BTreeSet::new());
            rows.shuffle(&mut random);
            // A row that is slow alone too would count against the uplink for nothing.
            rows.sort_by_key(|&row| !is_good(row));
            let is_free = |row: &usize| {
                let ends = standings.ends(*row);
                !ends.iter().any(|end| busy.contains(end)) && ends.map(|end| busy.insert(end)) == [true; 2]
            };
            let round = rows.iter().copied().filter(is_free).collect_vec();
            owed = if round.len() > 1 { owed.saturating_sub(round.len()) } else { 0 };
            rounds.extend((round.len() > 1).then_some(round));
        }
    }
    rounds
}

/// The rows that were slow in each repeat of their round, and good alone.
fn confirmed(standings: &Standings) -> impl Iterator<Item = usize> {
    standings.speeds.repeats.keys().copied().filter(|&row| {
        // With no uplink on its way, ranks that wait for a CPU may share just that.
        let is_of_the_cpu = |repeat: &Repeat| {
            standings.is_explained_by_a_wait(row, repeat.value, repeat.cpu_wait)
                && (standings.shows_a_wait(row, repeat.value) || standings.uplinks_of(row).is_empty())
        };
        standings.repeats_of(row).count() >= usize::from(REPEATS)
            && standings.is_slow_only_under_load(row)
            && !standings.repeats_of(row).any(is_of_the_cpu)
    })
}

/// The fewest uplinks that are too narrow, and what they leave unexplained. `failed` parts explain their own rows.
pub fn diagnose(standings: &Standings, failed: &[&Subject]) -> Vec<Congested> {
    let speeds = &standings.speeds;
    let has_failed = |end: u32| failed.iter().any(|part| part.overlaps(speeds.subject(end)));
    let is_telling =
        |row: usize| speeds.rows[row].tries.count > 0 && !standings.ends(row).into_iter().any(has_failed);
    let mut rest = confirmed(standings).filter(|&row| is_telling(row)).collect_vec();
    if !standings.are_several_flows(&rest) {
        return Vec::new();
    }
    let (mut narrow, mut undecided) =
        Uplinks::new(standings, is_telling).never_fast(&rest, speeds.has_several_routes);
    // Where no fill could be made, a few slow flows are collisions like any other.
    undecided.retain(|_, rows| rows.len() >= LEAST_AMONG_COLLISIONS);
    narrow.extend(undecided.clone());
    narrow.values_mut().for_each(|rows| *rows = rows.iter().copied().unique().collect());

    let mut found = Vec::new();
    while let Some(rows) = narrow.values().max_by_key(|rows| rows.len()).cloned() {
        let rows = BTreeSet::from_iter(rows);
        let is_alike = |_: &Switch, own: &mut Vec<usize>| {
            own.len() == rows.len() && own.iter().all(|row| rows.contains(row))
        };
        let alike = narrow.extract_if(.., is_alike).map(|(uplink, _)| uplink).collect_vec();
        let is_left = |row: &usize| !standings.uplinks_of(*row).iter().any(|own| alike.contains(own));
        rest.retain(is_left);
        narrow.values_mut().for_each(|own| own.retain(is_left));
        narrow.retain(|_, own| standings.are_several_flows(own));
        let cause =
            if alike.iter().all(|own| undecided.contains_key(own)) { Cause::Either } else { Cause::Narrow };
        found.push(Congested { cause, ..Congested::under(standings, &alike, rows.into_iter().collect()) });
    }
    let leaves = speeds.parts.iter().map(|part| &part.switches).unique().collect_vec();
    let is_shared = |depth: &usize| leaves.iter().all(|leaf| leaf.get(*depth) == leaves[0].get(*depth));
    let top = [&leaves[0][..(0..leaves[0].len()).take_while(is_shared).count()]];
    if found.len() > (leaves.len() / 3).max(1) {
        let rows = found.into_iter().flat_map(|own| own.miss.rows).collect();
        return vec![Congested::under(standings, &top, rows)];
    }
    if standings.are_several_flows(&rest) {
        found.push(unplaced(standings, Congested::under(standings, &top, rest)));
    }
    found
}

/// Congestion that no known uplink explains. It is a fault where it starves the flows, or where a few nodes have most of
/// it, as behind a switch that we were not told of. So it is for whole groups, whose own flows collide alone too.
fn unplaced(standings: &Standings, mut all: Congested) -> Congested {
    let speeds = &standings.speeds;
    if standings.is_starved(&all.miss.rows) || speeds.rows[all.miss.rows[0]].peer.is_none() {
        return all;
    }
    let mut counts = vec![0; speeds.parts.len()];
    let slow = standings.rows().filter(|&row| standings.is_slow_only_under_load(row));
    slow.flat_map(|row| standings.ends(row)).for_each(|end| counts[end as usize] += 1);
    let usual = counts.iter().sorted().nth(counts.len() / 2).copied().unwrap_or(0);
    let worst = speeds
        .parts
        .iter()
        .zip(&counts)
        .filter(|(part, count)| part.switches.is_empty() && **count > 2 * usual + 3);
    let worst = worst.map(|(part, _)| part.subject.clone()).collect_vec();
    if worst.len() < 2 {
        all.cause = Cause::Chance;
    } else {
        (all.miss.place, all.parts) = (Subject::spanning(Kind::Ambiguous, &worst), worst);
    }
    all
}

impl Congested {
    fn under(standings: &Standings, switches: &[Switch], rows: Vec<usize>) -> Congested {
        let all = standings.speeds.parts.iter();
        let below = all.filter(|part| switches.iter().any(|own| part.switches.starts_with(own)));
        let parts = below.flat_map(|part| part.subject.parts()).sorted().dedup().collect_vec();
        let names = switches.iter().filter_map(|switch| switch.last()).join(",");
        let place = match names.is_empty() {
            true => Subject::spanning(Kind::Ambiguous, &parts),
            false => Subject { device: Some(names), ..Subject::spanning(Kind::Switch, &parts) },
        };
        let miss = Miss { place, extent: Extent::Uplink, rows, is_wrong_data: false };
        let switches = switches.iter().map(|switch| switch.to_vec()).collect();
        Congested { miss, parts, switches, cause: Cause::Narrow }
    }

    pub fn event(&self, test: &Test, standings: &Standings) -> Event {
        let (Miss { place, rows, .. }, speeds) = (&self.miss, &standings.speeds);
        let (name, gravity, advice) = match self.cause {
            Cause::Chance => ("collisions", Gravity::Remark, COLLISIONS_ADVICE),
            Cause::Either => ("congested", Gravity::Doubt, TOO_FEW_ADVICE),
            Cause::Narrow => ("congested", Gravity::Failure, ADVICE),
        };
        let words = format!(
            "{name}: beside other traffic, {} reached {:.0}% of the full speed{}",
            counted(rows.len(), "flow"),
            100.0 * standings.share_under_load(rows),
            test.key.rail.as_ref().map(|rail| format!(" (on {rail})")).unwrap_or_default()
        );
        let label = |end: u32| {
            let part = &speeds.parts[end as usize];
            if part.label.is_empty() { part.subject.to_string() } else { part.label.clone() }
        };
        let line = |&row: &usize| {
            let values = [speeds.rows[row].tries.first]
                .into_iter()
                .chain(standings.repeats_of(row).map(|own| own.value));
            let ends = standings.ends(row).into_iter().dedup().map(label).join(" to ");
            let retested = figure(standings.value(row).unwrap_or_default());
            format!(
                "{ends}: {} beside other traffic, and {retested} in its retests",
                values.map(figure).join(", ")
            )
        };
        let telling = rows.iter().sorted_by_key(|&&row| {
            !standings.is_slow_only_under_load(row) || standings.repeats_of(row).count() == 0
        });
        let event = Event::new(place.clone(), Symptom::Slow, words, advice).weighing(gravity);
        event.coded(format!("{}.{name}", test.key.suite)).shown_by(telling, line)
    }
}
