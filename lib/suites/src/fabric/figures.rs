//! The values of a test that is not pairwise: one for each group, node or device, and those that are its peers.

use std::collections::BTreeMap;

use cvs_judge::speeds::{Leg, NOTABLE_WAIT, Part, Repeat, Row};
use cvs_judge::{Bound, Class, Event, Extent, Kind, Miss, Speeds, Standings, Subject, Symptom, Tries};
use cvs_model::hostlist;
use cvs_model::plan::Endpoint;
use cvs_model::record::{Figure, Record};
use cvs_model::text::counted;
use itertools::Itertools;

use super::catalogue::{Shape, Test};
use super::limits::{self, GPU_ADVICE, NODE_ADVICE};
use super::recorded::Recorded;
use crate::hardware;

/// The trial that a bisection is held to.
pub const ONE_PAIR: &str = "one pair alone";

/// Of their speed alone, what flows keep on average where each has one of several routes by chance.
const AFTER_COLLISIONS: f64 = 0.5;

/// What the ranks of a trial measured at one time, by rank.
type Attempt = BTreeMap<u32, Figure>;

/// One thing that has a value: a trial, or a device in one.
#[derive(Default)]
pub struct Measured {
    attempts: BTreeMap<u8, Attempt>,
    control: Attempt,
    repeats: BTreeMap<u8, Attempt>,
    /// The wrong results that each rank got.
    wrong: BTreeMap<u32, usize>,
}

impl Measured {
    pub fn sweep(&self) -> &Attempt {
        self.attempts.values().next().expect("it has an attempt")
    }

    pub fn latest(&self) -> &Attempt {
        self.attempts.values().next_back().expect("it has an attempt")
    }

    pub fn figure(&self) -> &Figure {
        self.sweep().values().next().expect("an attempt has a rank")
    }
}

/// As with a pair, one rank's wait holds up another.
fn cpu_wait(attempt: &Attempt) -> f32 {
    attempt.values().map(|figure| figure.cpu_wait).fold(0.0, f32::max) * attempt.len().min(2) as f32
}

pub struct Figures {
    pub test: Test,
    /// Of each row of the speeds.
    pub rows: Vec<Measured>,
}

impl Figures {
    pub fn read(recorded: &Recorded) -> (Figures, Speeds) {
        let (test, mut all) = (recorded.test, BTreeMap::<_, Measured>::new());
        for (rank, record) in recorded.records() {
            let Record::Figure(figure) = record else { continue };
            let has_a_value = figure.value.is_finite() && figure.value > 0.0;
            if figure.test != test.name() || (figure.wrong == 0 && !has_a_value) {
                continue;
            }
            let own = all.entry((&figure.variant, &figure.trial, &figure.device)).or_default();
            if figure.wrong > 0 {
                *own.wrong.entry(rank).or_default() += figure.wrong;
            }
            if figure.repeat {
                own.repeats.entry(figure.attempt).or_default().insert(rank, figure.clone());
                continue;
            }
            if figure.control {
                own.control.insert(rank, figure.clone());
                continue;
            }
            // A sweep that was made again takes the place of the earlier one's retests.
            own.attempts.retain(|&attempt, of_ranks| {
                of_ranks.retain(|&other, _| attempt < figure.attempt || other != rank);
                !of_ranks.is_empty()
            });
            own.attempts.entry(figure.attempt).or_default().insert(rank, figure.clone());
        }
        let one_pair = all.iter().find(|(key, _)| key.1 == ONE_PAIR).map(|(_, own)| own.control.clone());
        let mut rows = Vec::from_iter(all.into_values().filter(|own| !own.attempts.is_empty()));
        rows.sort_by(|a, b| hostlist::natural_order(&a.figure().trial, &b.figure().trial));
        let figures = Figures { test, rows };
        let speeds = figures.speeds(recorded, &one_pair.unwrap_or_default());
        (figures, speeds)
    }

    /// A collective takes as long as its slowest rank.
    fn value(&self, attempt: &Attempt) -> f64 {
        let values = attempt.values().map(|figure| figure.value);
        match self.test.shape() {
            Shape::ScopePairs => values.sum::<f64>() / attempt.len() as f64,
            _ => values.max_by(|a, b| self.test.better().best_first(*a, *b)).unwrap_or(f64::NAN),
        }
    }

    /// The bound that needs no config and no peer.
    fn own_bound(&self, recorded: &Recorded, figure: &Figure, one_pair: &Attempt) -> Option<Bound> {
        let Recorded { settings, ranks, .. } = recorded;
        let links =
            hardware::expected_links(ranks).into_iter().collect::<Option<Vec<_>>>().unwrap_or_default();
        let slowest = links.iter().min_by(|a, b| hardware::nic_rate(a).0.total_cmp(&hardware::nic_rate(b).0));
        let is_between_nodes = !ranks.iter().map(|rank| &rank.node).all_equal();
        match self.test {
            Test::Memory => hardware::memory_floor(&figure.channels, figure.threads?),
            Test::Bisection if is_between_nodes => {
                // Of two directions at once, the one that ends early reads too high.
                let alone = one_pair.values().map(|own| own.value).reduce(f64::min);
                let needs_cpu_from = limits::class(self.test, settings, "").needs_cpu_from;
                let has_waited = self
                    .rows
                    .iter()
                    .flat_map(|own| own.sweep().values())
                    .any(|own| own.cpu_wait > NOTABLE_WAIT);
                let alone = alone.filter(|&value| !has_waited || Some(value) < needs_cpu_from);
                let of_hardware = slowest.and_then(|link| limits::of_hardware(recorded, link));
                let both = alone
                    .map(|value| limits::of_a_pair_alone(settings, value))
                    .into_iter()
                    .chain(of_hardware);
                let bound = both.max_by(|a, b| a.0.total_cmp(&b.0))?;
                // Through uplinks that are too narrow, no flow has its full speed.
                let mut flows = self
                    .rows
                    .iter()
                    .flat_map(|own| own.sweep().values())
                    .filter(|own| own.size == figure.size);
                Some(if flows.any(|own| own.value >= bound.0) {
                    hardware::times(AFTER_COLLISIONS, bound)
                } else {
                    bound
                })
            }
            _ if self.test.is_latency() && is_between_nodes => {
                let is_each_with_each = self.test == Test::AllToAll;
                Some(hardware::collective_ceiling(
                    slowest?,
                    figure.size,
                    figure.size_bytes,
                    is_each_with_each,
                ))
            }
            _ => None,
        }
    }

    fn speeds(&self, recorded: &Recorded, one_pair: &Attempt) -> Speeds {
        let &Recorded { test, settings, ranks, .. } = recorded;
        let mut speeds = limits::speeds(settings);
        let of_rank = |endpoint: &Endpoint| recorded.nic_of(&endpoint.node);
        let peers = match test {
            Test::Memory => "peers",
            Test::GpuMemory => "GPUs",
            _ => "scopes",
        };
        let sizes = BTreeMap::from_iter(
            self.rows.iter().map(Measured::figure).map(|own| ((&own.variant, &own.class, own.size), own)),
        );
        for figure in sizes.values() {
            let name = match test.shape() {
                Shape::Nodes => figure.class.clone(),
                Shape::ScopePairs => counted(figure.size as usize, "pair"),
                _ => format!("{} {}", counted(figure.size as usize, "rank"), figure.class).trim_end().into(),
            };
            let work = format!("{} {} {}", figure.variant, figure.class, figure.size_bytes);
            let mut class = Class { name, work, ..limits::class(test, settings, peers) };
            class.fixed = class.fixed.or_else(|| self.own_bound(recorded, figure, one_pair));
            // A limit on memory bandwidth is the whole node's.
            class.fixed.take_if(|_| test == Test::Memory && figure.device.is_some());
            speeds.classes.push(class);
        }
        for (index, own) in self.rows.iter().enumerate() {
            let figure = own.figure();
            let members =
                Vec::from_iter(own.sweep().keys().filter_map(|&rank| ranks.get(rank as usize)).map(of_rank));
            let group = Subject::spanning(Kind::Ambiguous, &members);
            let (subject, label) = match (test.shape(), &group.nodes[..]) {
                (Shape::Nodes, [node]) => {
                    let gpu = figure.device.as_deref().filter(|_| test.uses_gpus());
                    let label = [node].into_iter().chain(&figure.device).join(" ");
                    (Subject::device(Kind::Gpu, node, gpu), label)
                }
                (_, nodes) => {
                    let label = format!("{} ({})", figure.trial, hostlist::fold(nodes));
                    (if nodes.len() == 1 { members[0].clone() } else { group.clone() }, label)
                }
            };
            let tries = Tries::of(test.better(), own.attempts.values().map(|attempt| self.value(attempt)));
            let tries =
                Tries { count: own.attempts.keys().max().map_or(0, |last| last.saturating_add(1)), ..tries };
            let class = sizes.range(..(&figure.variant, &figure.class, figure.size)).count();
            let row = Row {
                cpu_wait: cpu_wait(own.latest()),
                has_waited: own
                    .attempts
                    .values()
                    .flat_map(|all| all.values())
                    .any(|own| own.cpu_wait > NOTABLE_WAIT),
                flaw: (!own.wrong.is_empty()).then_some(Symptom::WrongData),
                ..Row::new(speeds.add_part(Part { label, ..subject.into() }), class, tries)
            };
            speeds.add_peer(row);
            let repeat = |attempt| Repeat { value: self.value(attempt), cpu_wait: cpu_wait(attempt) };
            speeds.repeats.insert(index, own.repeats.values().map(repeat).collect());
            speeds.controls.extend((!own.control.is_empty()).then(|| (index, self.value(&own.control))));
        }
        // A group must also do as well as larger ones: it may have no equal, or share a scope with all its equals.
        let keys = Vec::from_iter(sizes.keys());
        for (index, own) in keys.iter().enumerate() {
            let larger =
                (index + 1..keys.len()).filter(|&other| (keys[other].0, keys[other].1) == (own.0, own.1));
            let samples = Vec::from_iter(larger.flat_map(|other| speeds.classes[other].samples.clone()));
            // One larger group is enough of a yardstick.
            let samples = samples.repeat(if samples.len() == 1 { 2 } else { 1 });
            if !samples.is_empty() {
                speeds.classes[index].also = Some(speeds.classes.len());
                let class = limits::class(test, settings, "larger scopes");
                speeds.classes.push(Class { samples, work: format!("{own:?}"), ..class });
            }
        }
        if test.shape() == Shape::ScopePairs {
            let first = speeds.parts.len() as u32;
            let part = |rank: &Endpoint| Part { switches: rank.switches.clone(), ..of_rank(rank).into() };
            speeds.parts.extend(ranks.iter().map(part));
            for (row, own) in self.rows.iter().enumerate() {
                for (&rank, &Figure { peer, value, .. }) in own.latest() {
                    let peer = peer.filter(|&peer| peer != rank && (peer as usize) < ranks.len());
                    let (to, is_wrong) = (first + rank, own.wrong.contains_key(&rank));
                    speeds.legs.extend(peer.map(|peer| Leg { row, from: first + peer, to, value, is_wrong }));
                }
            }
        }
        speeds
    }

    pub fn describe(&self, standings: &Standings, miss: &Miss) -> Event {
        let (test, first, place) = (self.test, self.rows[miss.rows[0]].figure(), &miss.place);
        let label = |row: usize| &standings.speeds.parts[standings.speeds.rows[row].part as usize].label;
        let extent = match (test, miss.rows.len()) {
            (Test::Memory, _) => {
                format!("in memory {} on {}", first.variant, first.device.as_deref().unwrap_or("all cores"))
            }
            (Test::GpuMemory, _) => format!("in copies {}", first.variant),
            (_, 1) => format!("in {} of {}", test.name(), first.trial),
            (_, many) => format!("in {many} trials of {}", test.name()),
        };
        let wrong = miss.rows.iter().flat_map(|&row| self.rows[row].wrong.values());
        let amount = match miss.is_wrong_data {
            true => format!("{} did not match", counted(wrong.sum(), "result")),
            false => standings.against(miss.rows[0], test.unit()),
        };
        #[rustfmt::skip]
        let advice = match (miss.extent, test) {
            (Extent::Shared | Extent::Everywhere, Test::Bisection) => "No one node is at fault. Check the uplinks, or give --oversubscription if they are narrower by design.",
            (Extent::Shared | Extent::Everywhere, _) => "No one node is at fault. See that the limit suits this hardware.",
            (Extent::Partners { .. }, _) => NODE_ADVICE,
            (Extent::Uplink, _) => "All its nodes do badly with other scopes, so check the switch's uplinks.",
            (_, Test::Memory) => "Look for a missing or slow DIMM (dmidecode -t memory), and for other load on the node.",
            (_, Test::GpuMemory) => GPU_ADVICE,
            _ if place.nodes.len() == 1 => "Look for other load on the node, and run `cvs run hostcheck`.",
            _ => "A group is as good as its worst member: see what the pairwise tests say of its nodes, and check its switch.",
        };
        let line = |&row: &usize| limits::evidence(standings, row, label(row), test.unit());
        let event = match miss.extent {
            Extent::Noise => limits::inconclusive(place, &counted(miss.rows.len(), "value"), "peers"),
            _ => limits::event(test, place, miss.is_wrong_data, &format!("{extent}: {amount}"), advice),
        };
        event.shown_by(&miss.rows, line)
    }
}
