//! The values of a pairwise test in one sweep: each direction that is owed, and the pairs that are its peers.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::congestion;
use cvs_judge::diagnosis::Way;
use cvs_judge::finding::MOST_EVIDENCE;
use cvs_judge::speeds::{NOTABLE_WAIT, Part, Repeat, Row};
use cvs_judge::{Blame, Class, Event, Extent, Kind, Miss, Speeds, Standings, Subject, Symptom, Tries};
use cvs_model::host::NicLink;
use cvs_model::plan::Endpoint;
use cvs_model::record::Record;
use cvs_model::text::counted;
use itertools::Itertools;

use super::all_rails;
use super::catalogue::{Shape, Test};
use super::limits::{self, AMBIGUOUS_ADVICE, GPU_ADVICE, NODE_ADVICE};
use super::pairing;
use super::recorded::Recorded;
use super::settings::Settings;
use super::sites::Sites;
use crate::hardware;

const RAILS_ADVICE: &str = "Each NIC is good alone, so check what a node's NICs share: their PCIe switch and its link to the CPU, and the memory.";
const WITHIN_A_NODE: &str = "within a node";

/// Pairs are compared only with pairs that are as far apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    SameNode,
    /// With the slower end's rate in Gb/s, or 0.
    Network(u32),
    Switches(usize),
}

pub struct Directions {
    pub test: Test,
    /// Directions run between these, which are the parts of the speeds.
    pub sites: Sites,
    /// The messages of each direction that did not hold what was sent.
    wrong: BTreeMap<(u32, u32), usize>,
    /// By their size: the nodes of all rings, and the value of each of their links.
    pub rings: BTreeMap<u32, (BTreeSet<String>, Vec<f64>)>,
}

/// The planned directions, by receiver as the records have them, and in the order of their senders.
struct Owed(Vec<Vec<Row>>);

impl Owed {
    fn new(sites: &Sites, &Recorded { test, settings, ranks, .. }: &Recorded) -> Owed {
        let (mut senders, mut turns) = (vec![Vec::new(); sites.endpoints.len()], ((0, 0), Vec::new()));
        for (of_a, of_b) in
            pairing::pairs(test, settings, ranks).into_iter().map(|(a, b)| (sites.of(a), sites.of(b)))
        {
            if turns.0 != (of_a.len(), of_b.len()) {
                turns = ((of_a.len(), of_b.len()), settings.gpu_pairs(test, of_a.len(), of_b.len()));
            }
            for (own, theirs) in &turns.1 {
                senders[(of_a.start + own) as usize].push(of_b.start + theirs);
                senders[(of_b.start + theirs) as usize].push(of_a.start + own);
            }
        }
        let rows_of = |(to, mut senders): (u32, Vec<u32>)| {
            senders.sort_unstable();
            senders.dedup();
            senders.iter().map(|&part| Row { part, peer: Some(to), ..Row::default() }).collect()
        };
        Owed((0..).zip(senders).map(rows_of).collect())
    }

    /// The way back is owed too, except in a ring.
    fn row(&mut self, from: u32, to: u32, is_a_ring: bool) -> &mut Row {
        let place = find(&self.0[to as usize], (from, to), |row| row.part);
        let index = place.unwrap_or_else(|index| {
            self.0[to as usize].insert(index, Row { part: from, peer: Some(to), ..Row::default() });
            if !is_a_ring {
                self.row(to, from, true);
            }
            index
        });
        &mut self.0[to as usize][index]
    }

    /// By sender, and then by receiver.
    fn into_rows(self) -> Vec<Row> {
        let mut next = vec![0; self.0.len() + 1];
        self.0.iter().flatten().for_each(|row| next[row.part as usize + 1] += 1);
        (1..next.len()).for_each(|part| next[part] += next[part - 1]);
        let mut rows = vec![Row::default(); next[self.0.len()]];
        for row in self.0.into_iter().flatten() {
            rows[next[row.part as usize]] = row;
            next[row.part as usize] += 1;
        }
        rows
    }
}

/// Among those that one site has with others, in their order, the one with `other`.
fn find<T>(all: &[T], (other, own): (u32, u32), other_of: impl Fn(&T) -> u32) -> Result<usize, usize> {
    let if_all_pairs = (other - u32::from(other > own)) as usize;
    match all.get(if_all_pairs) {
        Some(one) if other_of(one) == other => Ok(if_all_pairs),
        _ => all.binary_search_by_key(&other, other_of),
    }
}

impl Directions {
    pub fn read(recorded: &Recorded) -> (Directions, Speeds) {
        let &Recorded { test, settings, ranks, .. } = recorded;
        let (sites, is_a_ring) = (Sites::new(test, ranks), test.shape() == Shape::Rings);
        let mut owed = Owed::new(&sites, recorded);
        let mut directions = Directions { test, sites, wrong: BTreeMap::new(), rings: BTreeMap::new() };
        let (Directions { sites, wrong, rings, .. }, mut controls) = (&mut directions, Vec::new());
        let (mut repeats, mut ring_links) = (BTreeMap::<_, Repeat>::new(), Vec::new());
        let mut fills = BTreeMap::<_, Vec<_>>::new();
        for (rank, record) in recorded.records() {
            let ends = |peer: u32, gpus: Option<(u32, u32)>| {
                let (theirs, own) = gpus.unwrap_or_default();
                sites.at(peer, theirs).zip(sites.at(rank, own)).filter(|_| peer != rank)
            };
            match record {
                Record::Pairs(pairs) if pairs.test == test.name() => {
                    if let Some((nodes, values)) =
                        pairs.ring.filter(|_| !pairs.repeat).map(|size| rings.entry(size).or_default())
                    {
                        nodes.insert(ranks[rank as usize].node.clone());
                        values.extend(&pairs.values);
                    }
                    let measurements = pairs.peers.iter().zip(&pairs.values).zip(&pairs.cpu_wait);
                    for (index, ((&peer, &value), &cpu_wait)) in measurements.enumerate() {
                        let ends = ends(peer, pairs.gpus.get(index).copied());
                        let Some((from, to)) = ends.filter(|_| value.is_finite() && value > 0.0) else {
                            continue;
                        };
                        if pairs.repeat {
                            let repeat = Repeat { value, cpu_wait: 2.0 * cpu_wait };
                            let slowest = repeats.entry(((from, to), pairs.attempt)).or_insert(repeat);
                            *slowest = if value < slowest.value { repeat } else { *slowest };
                            continue;
                        }
                        if let Some(round) = pairs.fill {
                            fills.entry(round).or_default().push(((from, to), value));
                            continue;
                        }
                        if pairs.control {
                            controls.push(((from, to), value));
                            continue;
                        }
                        ring_links.extend(pairs.ring.map(|size| (size, (from, to))));
                        let row = owed.row(from, to, is_a_ring);
                        // A link that is in several rings must do well in each.
                        let is_known = pairs.ring.is_some() && row.tries.count > 0;
                        let value = if is_known { value.min(row.tries.first) } else { value };
                        let earlier = if pairs.attempt == 0 { Tries::default() } else { row.tries };
                        let tries = earlier.and(test.better(), value, pairs.attempt >= test.retests());
                        // Either rank's wait holds up both, so up to twice the larger share was not the fabric's time.
                        (row.tries, row.cpu_wait) =
                            (Tries { count: pairs.attempt.saturating_add(1), ..tries }, 2.0 * cpu_wait);
                        row.was_retest_crowded |= pairs.crowded;
                        row.has_waited |= cpu_wait > NOTABLE_WAIT;
                    }
                }
                Record::WrongData(seen) if seen.test == test.name() => {
                    if let Some((from, to)) = ends(seen.peer, seen.gpus) {
                        owed.row(from, to, is_a_ring).flaw = Some(Symptom::WrongData);
                        *wrong.entry((from, to)).or_default() += seen.messages.clamp(1, 1 << 20);
                    }
                }
                _ => {}
            }
        }
        let mut speeds = directions.speeds(recorded, owed);
        let place = |ends| speeds.rows.binary_search_by_key(&ends, Row::ends).ok();
        let with_rows = |values: Vec<(_, f64)>| {
            values.into_iter().filter_map(|(ends, value)| Some((place(ends)?, value))).collect_vec()
        };
        let repeats = repeats.into_iter().filter_map(|((ends, _), repeat)| Some((place(ends)?, repeat)));
        (speeds.controls, speeds.fills, speeds.repeats) = (
            with_rows(controls),
            fills.into_values().map(with_rows).collect(),
            repeats.into_group_map().into_iter().collect(),
        );
        if speeds.repeats.values().any(|own| own.len() >= usize::from(congestion::REPEATS)) {
            let rounds = match is_a_ring {
                true => ring_links.into_iter().into_group_map().into_values().collect(),
                false => directions.planned_rounds(recorded),
            };
            let place = |ends| speeds.rows.binary_search_by_key(&ends, Row::ends).ok();
            speeds.rounds =
                rounds.into_iter().map(|round| round.into_iter().filter_map(place).collect()).collect();
        }
        if test == Test::AllRails {
            all_rails::hold_to_the_speed_alone(&mut speeds, settings);
        }
        (directions, speeds)
    }

    /// The directions that run at once in the sweep. A meeting has its pairs of GPUs in turn.
    fn planned_rounds(&self, &Recorded { test, settings, ranks, .. }: &Recorded) -> Vec<Vec<(u32, u32)>> {
        let mut turns: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (round, meetings) in pairing::planned_rounds(test, settings, ranks).into_iter().enumerate() {
            for [low, high] in
                meetings.into_iter().map(|own| [own.low, own.high].map(|rank| self.sites.of(rank)))
            {
                for (turn, gpus) in settings.gpu_pairs(test, low.len(), high.len()).into_iter().enumerate() {
                    let (low, high) = (low.start + gpus.0, high.start + gpus.1);
                    turns.entry((round, turn, false)).or_default().push((low, high));
                    turns.entry((round, turn, settings.unidirectional)).or_default().push((high, low));
                }
            }
        }
        turns.into_values().collect()
    }

    fn speeds(&self, recorded: &Recorded, owed: Owed) -> Speeds {
        let (test, sites, settings) = (self.test, &self.sites, recorded.settings);
        let part = |site: &Endpoint| {
            let gpu = || Subject::device(Kind::Gpu, &site.node, site.device.as_deref());
            let subject = if test.uses_gpus() { gpu() } else { recorded.nic_of(&site.node) };
            Part { subject, label: site.to_string(), switches: site.switches.clone(), rail: None }
        };
        // A hiccup in the sweep of the best pair would otherwise lower the bar for all.
        let has_a_tolerance = settings.limits.tolerance(test).is_some();
        let value = |row: &Row| if has_a_tolerance { row.tries.best } else { row.tries.first };
        // When both directions run at once and share a bottleneck, one ends early and reads up to twice the rate
        // that the pair kept up, so the slower counts for both.
        let has_run_at_once = |row: &&Row| row.tries.count > 0 && settings.is_simultaneous(test);
        let received =
            owed.0.iter().map(|own| own.iter().filter(has_run_at_once).map(|row| (row.part, value(row))));
        let received = received.map(Vec::from_iter).collect_vec();
        let (mut rows, links) = (owed.into_rows(), hardware::expected_links(&sites.endpoints));
        let rates = links.iter().map(|link| gbit_per_s(link) as u32).collect_vec();
        let are_ahead = sites
            .endpoints
            .iter()
            .zip(&rates)
            .map(|(site, &rate)| gbit_per_s(&site.nic_link()) as u32 > rate);
        let are_ahead = are_ahead.collect_vec();
        let nodes = numbered(sites.endpoints.iter().map(|site| &site.node));
        let likenesses = numbered(
            (0..)
                .zip(&sites.endpoints)
                .map(|(site, own)| (&own.switches, rates[site as usize], sites.gpu(site))),
        );
        let class_of = |from: u32, to: u32| {
            let (gpus, rate) =
                ((sites.gpu(from), sites.gpu(to)), rates[from as usize].min(rates[to as usize]));
            let (from, to) = (&sites.endpoints[from as usize], &sites.endpoints[to as usize]);
            let shared = || from.switches.iter().zip(&to.switches).take_while(|(a, b)| a == b).count();
            let distance = match test.is_latency() {
                _ if from.node == to.node => Distance::SameNode,
                true if !from.switches.is_empty() && !to.switches.is_empty() => {
                    Distance::Switches(from.switches.len() + to.switches.len() - 2 * shared() + 1)
                }
                true => Distance::Network(0),
                // Alone, a pair gets its full rate however far apart it is; so a slow uplink shows.
                false => Distance::Network(rate),
            };
            // A GPU's place in its node decides how far it is from the NIC.
            (distance, gpus)
        };
        let (mut classes, mut samples) = (BTreeMap::new(), Vec::new());
        let likeness = |row: &Row| {
            let [from, to] = <[u32; 2]>::from(row.ends()).map(|end| end as usize);
            (likenesses[from], likenesses[to], nodes[from] == nodes[to])
        };
        for alike in rows.chunk_by_mut(|a, b| likeness(a) == likeness(b)) {
            let ((from, to), count) = (alike[0].ends(), classes.len() as u32);
            let number = *classes.entry(class_of(from, to)).or_insert(count);
            samples.resize_with(classes.len(), Vec::new);
            for row in alike {
                let (from, to) = row.ends();
                let own = &received[from as usize];
                let back = find(own, (to, from), |back| back.0).map_or(f64::INFINITY, |index| own[index].1);
                // Two nodes with faster ports than the others are no measure of those.
                if row.tries.count > 0 && !(are_ahead[from as usize] && are_ahead[to as usize]) {
                    samples[number as usize].push((from, to, value(row).min(back)));
                }
                row.class = number;
            }
        }
        let mut speeds = limits::speeds(settings);
        // The classes were numbered as they came, and are listed by distance.
        let mut places = vec![0; classes.len()];
        for ((distance, gpus), number) in classes {
            let samples = std::mem::take(&mut samples[number as usize]);
            places[number as usize] = speeds.classes.len() as u32;
            let link = match distance {
                Distance::SameNode => None,
                Distance::Network(rate @ 1..) => rates.iter().position(|&own| own == rate),
                _ => rates.iter().position_min(),
            };
            let of_hardware = link.and_then(|site| limits::of_hardware(recorded, &links[site]?));
            let class = class(test, settings, distance, gpus);
            speeds.classes.push(Class { samples, fixed: class.fixed.clone().or(of_hardware), ..class });
        }
        rows.iter_mut().for_each(|row| row.class = places[row.class as usize]);
        Speeds { parts: sites.endpoints.iter().map(part).collect(), rows, ..speeds }
    }

    pub fn describe(&self, standings: &Standings, miss: &Miss) -> Event {
        let (test, speeds, place) = (self.test, &standings.speeds, &miss.place);
        let directions = counted(miss.rows.len(), "direction");
        let extent = match miss.extent {
            Extent::Partners { way, bad, all } => {
                let way = match way {
                    Way::Both => "with",
                    Way::Sending => "sending to",
                    Way::Receiving => "receiving from",
                };
                format!("{way} {bad} of {all} {}", if place.kind == Kind::Gpu { "GPUs" } else { "peers" })
            }
            Extent::WithinNode => "between the node's own ranks".into(),
            Extent::Path => "on this path".into(),
            Extent::Uplink => format!("in {directions} through its uplink"),
            _ => format!("in {directions}"),
        };
        let extent =
            if test == Test::AllRails { format!("{extent}, only while all rails work") } else { extent };
        #[rustfmt::skip]
        let advice = match (miss.extent, place.kind) {
            _ if test == Test::AllRails => RAILS_ADVICE,
            (Extent::Partners { .. }, Kind::Gpu) => GPU_ADVICE,
            (Extent::Partners { .. }, _) => NODE_ADVICE,
            (Extent::WithinNode, _) => "Look for other load on the node, and at its memory and CPU binding.",
            (Extent::Path, _) => "Both nodes work with other peers, so check the route between them and its switch ports.",
            (Extent::Uplink, _) => "The nodes work with each other, so check the switch's uplinks.",
            (_, Kind::Cluster) => "No one node is at fault. See that MPI uses RDMA and not TCP, and that the limit suits this fabric.",
            _ => AMBIGUOUS_ADVICE,
        };
        let ends = |row: usize| speeds.rows[row].ends();
        let value = |row: &usize| standings.value(*row).unwrap_or_default();
        let by_value =
            miss.rows.iter().copied().sorted_by(|a, b| value(a).total_cmp(&value(b))).collect_vec();
        let amount = match miss.is_wrong_data {
            true => {
                let messages = miss.rows.iter().filter_map(|&row| self.wrong.get(&ends(row))).sum();
                format!("{} did not arrive as sent", counted(messages, "message"))
            }
            false => standings.against(by_value[by_value.len() / 2], test.unit()),
        };
        let line = |&row: &usize| {
            let [from, to] = <[u32; 2]>::from(ends(row)).map(|end| &speeds.parts[end as usize].label);
            limits::evidence(standings, row, &format!("{from} to {to}"), test.unit())
        };
        // Spread over all of them, so that both ways show.
        let (all, shown) = (miss.rows.len(), miss.rows.len().min(MOST_EVIDENCE));
        let evidence = (0..shown).map(|index| line(&miss.rows[index * all / shown])).collect();
        let event = match miss.extent {
            Extent::Noise => limits::inconclusive(place, &directions, "pairs"),
            _ => limits::event(test, place, miss.is_wrong_data, &format!("{extent}: {amount}"), advice),
        };
        // A NIC that is good alone is not what is at fault.
        let blame = if test == Test::AllRails && !miss.is_wrong_data { Blame::Host } else { event.blame };
        Event { evidence, left_out: all - shown, blame, ..event }
    }
}

fn class(test: Test, settings: &Settings, distance: Distance, (from, to): (u32, u32)) -> Class {
    let mut class = limits::class(test, settings, "pairs");
    let name = match distance {
        Distance::SameNode => WITHIN_A_NODE.into(),
        Distance::Network(0) => "between nodes".into(),
        Distance::Network(rate) => format!("between nodes, at {rate} Gb/s"),
        Distance::Switches(1) => "on one switch".into(),
        Distance::Switches(count) => format!("across {count} switches"),
    };
    let gpus = if test.uses_gpus() { format!("GPU {from} to GPU {to}, ") } else { String::new() };
    // A repair may change a port's rate, and the bar stays.
    class.work = format!("{gpus}{}", if let Distance::Network(_) = distance { "" } else { &name });
    class.name = gpus + &name;
    // Healthy ranks of one node differ severalfold, by which cores and caches they share.
    if let (Distance::SameNode, Some(tolerance)) = (distance, &mut class.tolerance) {
        tolerance.factor = None;
    }
    class
}

/// Equal ones get the same number.
fn numbered<T: Ord>(all: impl Iterator<Item = T>) -> Vec<usize> {
    let mut numbers = BTreeMap::new();
    all.enumerate().map(|(index, own)| *numbers.entry(own).or_insert(index)).collect()
}

fn gbit_per_s(link: &Option<NicLink>) -> f64 {
    link.as_ref().map_or(0.0, |link| hardware::nic_rate(link).0)
}
