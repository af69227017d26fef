//! One rail's diagnosis in an operator's words: its nodes, switches and cables by name.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::finding::MOST_EVIDENCE;
use cvs_judge::probes::cabling::{self, Stray, Witness};
use cvs_judge::probes::diagnosis::{
    self, Diagnosis, FASTEST_TRAIN_MBIT_PER_S, LEAST_PACKETS, ShortLeaf, Trial,
};
use cvs_judge::probes::explanation::{Cause, Count, MOST_CAUSES};
use cvs_judge::probes::flows::Rail;
use cvs_judge::probes::map::{Map, Part, Switch, Way};
use cvs_judge::probes::rounds::MOST_EACH_WITH_EACH;
use cvs_judge::topology::{self, End, LEAF, Topology};
use cvs_judge::{Event, Gravity, Kind, Observation, Seen, Subject, Symptom};
use cvs_model::hostlist;
use cvs_model::plan::Endpoint;
use cvs_model::probes::{Probe, Probed};
use cvs_model::text::{counted, figure};
use itertools::Itertools;

use crate::fabric::catalogue::SUITE;

const FIREWALL: &str = "A firewall may drop them: let UDP pass between the nodes on this network, or go without probes (--no-probes).";
/// A fabric that loses less than this everywhere is noted, and passes.
const MOST_LOSS_EVERYWHERE: f64 = 1e-4;

pub struct Told<'a> {
    rail: &'a Rail,
    diagnosis: &'a Diagnosis,
    map: &'a Map,
    endpoints: &'a [Endpoint],
    /// By switch.
    names: Vec<String>,
}

fn event(place: Subject, code: &str, symptom: Symptom, words: String, advice: &str) -> Event {
    Event { slows: true, ..Event::new(place, symptom, words, advice).coded(format!("{SUITE}.{code}")) }
}

impl<'a> Told<'a> {
    pub fn new(rail: &'a Rail, diagnosis: &'a Diagnosis, endpoints: &'a [Endpoint]) -> Told<'a> {
        let (map, scopes) = (&diagnosis.map, cabling::names(rail, &diagnosis.map));
        let name = |(index, switch): (usize, &Switch)| {
            // Several leaves may share the address that faces their NICs.
            let own = switch.addresses.iter().skip(usize::from(switch.tier == LEAF)).min();
            let by_a_node =
                || switch.ranks.first().map(|&rank| format!("leaf-of-{}", endpoints[rank as usize].node));
            let name = scopes.get(&index).map(|scope| scope.to_string()).or(own.map(ToString::to_string));
            name.or_else(by_a_node).unwrap_or(format!("unknown-{index}"))
        };
        Told { rail, diagnosis, map, endpoints, names: map.switches.iter().enumerate().map(name).collect() }
    }

    fn node(&self, rank: u32) -> &'a str {
        &self.endpoints[rank as usize].node
    }

    fn nodes(&self, ranks: impl IntoIterator<Item = u32>) -> Subject {
        Subject::group(ranks.into_iter().map(|rank| self.node(rank)))
    }

    fn nic(&self, rank: u32) -> Subject {
        Subject::device(Kind::Nic, self.node(rank), Some(&self.rail.name))
    }

    fn leaf(&self, leaf: usize) -> Subject {
        Subject {
            kind: Kind::Switch,
            device: Some(self.names[leaf].clone()),
            ..self.nodes(self.map.ranks_below(leaf))
        }
    }

    fn ends(&self, link: usize) -> [End; 2] {
        let link = &self.map.links[link];
        [0, 1].map(|end| End { switch: link.switches[end], name: link.addresses[end].iter().join("") })
    }

    fn cable(&self, rank: u32) -> Option<topology::Nic> {
        let switch = self.map.leaf_of[rank as usize]?;
        let gateway =
            self.rail.flows.iter().filter(|flow| flow.from == rank).find_map(|flow| *flow.hops.first()?);
        let leaf = End { switch, name: gateway.iter().join("") };
        Some(topology::Nic { node: self.node(rank).into(), device: Some(self.rail.name.clone()), leaf })
    }

    /// A NIC's cable, whose fault is one of set-up and so excludes no node.
    fn link_of(&self, rank: u32) -> Subject {
        let ends = self.cable(rank).map(|cable| [cable.end(), cable.leaf.name]).unwrap_or_default();
        Subject::link([&ends[0], &ends[1]], &[self.node(rank).into()], Some(&self.rail.name))
    }

    fn place(&self, part: Part) -> Subject {
        match part {
            Part::Nic(rank, _) => self.nic(rank),
            Part::Uplinks(leaf, _) => self.leaf(leaf),
            Part::Path(from, to) => Subject {
                kind: Kind::Path,
                nodes: [from, to].map(|rank| self.node(rank).into()).into(),
                ..Subject::default()
            },
            Part::Link(link, _) => {
                let [lower, upper] = self.ends(link);
                Subject::link(
                    [&lower.name, &upper.name],
                    &self.nodes(self.map.ranks_below(lower.switch)).nodes,
                    None,
                )
            }
        }
    }

    /// Which of a part's probes.
    fn way(&self, part: Part) -> String {
        match part {
            Part::Nic(_, Way::Up) => "that it sent".into(),
            Part::Nic(_, Way::Down) => "that were sent to it".into(),
            Part::Uplinks(_, Way::Up) => "that left by its uplinks".into(),
            Part::Uplinks(_, Way::Down) => "that came by its uplinks".into(),
            Part::Path(..) => "on this path".into(),
            Part::Link(link, way) => {
                let [lower, upper] = self.map.links[link].switches.map(|switch| &self.names[switch]);
                if way == Way::Up {
                    format!("from {lower} up to {upper}")
                } else {
                    format!("from {upper} down to {lower}")
                }
            }
        }
    }

    pub fn events(&self) -> Vec<Event> {
        let mut events = Vec::from_iter(self.diagnosis.trials.iter().flat_map(|trial| self.of_trial(trial)));
        events.extend(self.diagnosis.short_leaves.iter().map(|leaf| self.short_leaf(leaf)));
        events.extend(self.odd_mtus());
        let (dead, rail) = (&self.diagnosis.silence.dead, &self.rail.name);
        let advice = "Check the routes, neighbour entries and firewall rules between them, and the switches on the way.";
        let of_path = |&(from, to): &(u32, u32)| {
            let words = format!("no probe passes on {rail}, though each end reaches other nodes");
            let flows = self.rail.pairs[&(from, to)].flows.len();
            let evidence =
                vec![format!("{} to {}: nothing arrived of {flows} flows", self.node(from), self.node(to))];
            Event {
                evidence,
                slows: false,
                ..event(self.place(Part::Path(from, to)), "dead_path", Symptom::Broke, words, advice)
            }
        };
        if dead.len() <= MOST_CAUSES {
            events.extend(dead.iter().map(of_path));
        } else {
            let words = format!(
                "no probe passes on {} paths of {rail}, though each end reaches other nodes",
                dead.len()
            );
            let evidence = dead.iter().take(MOST_EVIDENCE).flat_map(|path| of_path(path).evidence).collect();
            events.push(Event {
                subject: self.nodes(dead.iter().flat_map(|&(from, to)| [from, to])),
                words,
                evidence,
                left_out: dead.len().saturating_sub(MOST_EVIDENCE),
                ..of_path(&dead[0])
            });
        }
        events
    }

    fn of_trial(&self, trial: &Trial) -> Vec<Event> {
        let place = |cause: &Cause| {
            let candidates =
                [cause.part].into_iter().chain(cause.rivals.iter().copied()).map(|part| self.place(part));
            match candidates.unique().exactly_one() {
                _ if let (Probe::FullSize, Part::Nic(rank, _), []) =
                    (trial.probe, cause.part, &cause.rivals[..]) =>
                {
                    self.link_of(rank)
                }
                Ok(place) => place,
                Err(all) => {
                    Subject { kind: Kind::Ambiguous, ..Subject::group(all.flat_map(|place| place.nodes)) }
                }
            }
        };
        // The sweep judges the speed of NICs and paths, and does it better.
        let is_ours = |cause: &&Cause| {
            trial.probe != Probe::Train
                || (matches!(cause.part, Part::Link(..) | Part::Uplinks(..))
                    && place(cause).kind != Kind::Ambiguous)
        };
        let causes = trial.explanation.causes.iter().filter(is_ours).sorted_by_key(|cause| cause.part);
        let by_place = BTreeMap::from_iter(causes.into_group_map_by(|cause| place(cause)));
        let of_place = |(place, causes): (&Subject, &Vec<&Cause>)| {
            let count = causes.iter().fold(Count::default(), |sum, cause| sum.and(cause.count));
            let flows = causes.iter().flat_map(|cause| cause.flows.clone()).collect_vec();
            let mut event = self.of_count(trial, place.clone(), count, &flows)?;
            let line = |cause: &&Cause| {
                format!(
                    "{} of {} probes {}, in {}",
                    cause.count.bad,
                    cause.count.sent,
                    self.way(cause.part),
                    counted(cause.flows.len(), "flow")
                )
            };
            event.evidence = causes.iter().map(line).collect();
            if place.kind == Kind::Ambiguous {
                let parts = causes.iter().flat_map(|cause| cause.rivals.iter().chain([&cause.part]));
                event.words += &format!(
                    ", at {}",
                    parts.map(|&part| self.place(part).to_string()).unique().take(MOST_EVIDENCE).join(" or ")
                );
                event.advice = "The probes do not tell these apart. Run again with more nodes, or read their error counters.".into();
            }
            Some(event)
        };
        let mut events = Vec::from_iter(by_place.iter().filter_map(of_place));
        if let Some(count) = trial.explanation.everywhere.filter(|_| trial.probe != Probe::Train) {
            let place = Subject {
                kind: Kind::Cluster,
                device: Some(self.rail.name.clone()),
                ..self.nodes(self.rail.ranks())
            };
            let event = self.of_count(trial, place, count, &(0..self.rail.flows.len()).collect_vec());
            events.extend(event.map(|event| {
                if count.rate() < MOST_LOSS_EVERYWHERE { event.weighing(Gravity::Remark) } else { event }
            }));
        }
        events
    }

    fn of_count(&self, trial: &Trial, place: Subject, count: Count, flows: &[usize]) -> Option<Event> {
        let flows =
            || flows.iter().filter(|&&flow| trial.counts[flow].bad > 0).map(|&flow| &self.rail.flows[flow]);
        let on = if place.device.as_ref() == Some(&self.rail.name) {
            String::new()
        } else {
            format!(" on {}", self.rail.name)
        };
        let advice = match (trial.probe, place.kind) {
            (Probe::FullSize, _) => "Give every port on the way the MTU of the NICs, or more.",
            (_, Kind::Nic) => {
                "Clean or replace its cable and optics, and read the error counters of the NIC and of its switch port."
            }
            (_, Kind::Cluster) => {
                "No one link is at fault. Look for other traffic, and try the RoCE traffic class (--traffic-class)."
            }
            (_, Kind::Path) => {
                "Both NICs work with other peers, so check the routes and filters between them."
            }
            (Probe::Train, Kind::Link) => {
                "Check the speed that both ports have agreed on, and the cable between them."
            }
            (_, Kind::Link) => {
                "Clean or replace the cable and its optics. Until then, shut the link so that flows avoid it."
            }
            _ => "Read the speeds and error counters of its uplinks. The traces do not tell which it is.",
        };
        let (code, symptom, words) = match trial.probe {
            Probe::Train => {
                let rates = flows()
                    .flat_map(|flow| &flow.tries)
                    .filter_map(|own| own.mbit_per_s)
                    .sorted_by(f32::total_cmp)
                    .collect_vec();
                let [own, usual] = [rates[rates.len() / 2], diagnosis::usual_mbit_per_s(self.rail)?]
                    .map(|rate| figure(rate.into()));
                (
                    "slow_link",
                    Symptom::Slow,
                    format!("it carries {own} Mbit/s{on}, where other links carry {usual}"),
                )
            }
            Probe::FullSize => {
                let sizes = flows()
                    .filter_map(|flow| Some(self.rail.nic(flow.from)?.mtu.min(self.rail.nic(flow.to)?.mtu)));
                let told = flows()
                    .filter_map(|flow| flow.mtu)
                    .min()
                    .map(|mtu| format!("; a router gives its MTU as {mtu}"));
                (
                    "mtu",
                    Symptom::Setting,
                    format!(
                        "it passes small packets{on}, and drops those of {} bytes{}",
                        sizes.min()?,
                        told.unwrap_or_default()
                    ),
                )
            }
            _ => (
                "lossy",
                Symptom::Defect,
                format!("it loses {}% of the packets{on}", figure(100.0 * count.rate())),
            ),
        };
        let mut event = event(place, code, symptom, words, advice);
        event.evidence = vec![format!("{} of {} probes", count.bad, count.sent)];
        if count.is_repeated() {
            return Some(event);
        }
        event.words = format!(
            "it lost {}{on} in one round of probes, and none in the others",
            counted(count.bad as usize, "packet")
        );
        event.advice =
            "A burst of other traffic does that, and so does a link that flaps. See the switches' logs."
                .into();
        (trial.probe == Probe::Loss).then(|| Event { slows: false, ..event.weighing(Gravity::Hint) })
    }

    fn short_leaf(&self, &ShortLeaf { leaf, uplinks, usual }: &ShortLeaf) -> Event {
        let words = format!(
            "it has {} on {}, where other leaves have {usual}",
            counted(uplinks, "working uplink"),
            self.rail.name
        );
        let advice =
            "Find the uplink that is down or that the routes avoid, and check its cable and both ports.";
        let above = |leaf: usize| {
            self.map.links.iter().filter(move |link| link.switches[0] == leaf).map(|link| link.switches[1])
        };
        let own = BTreeSet::from_iter(above(leaf));
        let neighbours =
            self.map.links.iter().filter(|link| own.contains(&link.switches[1])).map(|link| link.switches[0]);
        let lacking = neighbours.unique().flat_map(above).filter(|switch| !own.contains(switch)).unique();
        let line = |switch: usize| format!("no flow passes between it and {}", self.names[switch]);
        event(self.leaf(leaf), "missing_uplink", Symptom::Defect, words, advice).shown_by(lacking, line)
    }

    fn odd_mtus(&self) -> Vec<Event> {
        let mtus = self.rail.ranks().filter(|&rank| self.map.leaf_of[rank as usize].is_some());
        let mtus = mtus.filter_map(|rank| Some((rank, self.rail.nic(rank)?.mtu))).collect_vec();
        let usual = mtus
            .iter()
            .map(|own| own.1)
            .counts()
            .into_iter()
            .max_by_key(|&(mtu, nics)| (nics, mtu))
            .map_or(0, |most| most.0);
        let odd = |&(rank, mtu): &(u32, u32)| {
            let words =
                format!("its NIC has an MTU of {mtu}, where others of {} have {usual}", self.rail.name);
            Event {
                slows: false,
                ..event(
                    self.link_of(rank),
                    "mtu",
                    Symptom::Setting,
                    words,
                    "Give all NICs of a rail one MTU.",
                )
            }
        };
        mtus.iter().filter(|own| own.1 != usual).map(odd).collect()
    }

    /// `rails` has the names of all.
    pub fn miswired(&self, &Stray { rank, home, witness, .. }: &Stray, rails: &[String]) -> Event {
        let with_mates = |leaf: usize| {
            let mates = self.map.switches[leaf]
                .ranks
                .iter()
                .filter(|&&other| other != rank)
                .map(|&other| self.node(other));
            let mates = Some(hostlist::fold(mates)).filter(|mates| !mates.is_empty());
            mates.iter().fold(self.names[leaf].clone(), |name, mates| format!("{name}, with {mates}"))
        };
        let leaf = self.map.leaf_of[rank as usize].map(with_mates).unwrap_or_default();
        let (source, advice) = match witness {
            Witness::Scope => (
                "Slurm's topology or the scope file",
                "Move the cable, or correct topology.conf or the scope file.",
            ),
            _ => ("its node's other NICs", "Move the cable."),
        };
        let belongs = match (witness, home) {
            (Witness::Rail(other), _) => {
                format!("which is a leaf of {}; it belongs in one of {}", rails[other], self.rail.name)
            }
            (_, Some(home)) => format!("and by {source} belongs in {}", with_mates(home)),
            (_, None) => format!("and by {source} either it or those belong in another"),
        };
        let words = format!("{} of {} is cabled to {leaf}, {belongs}", self.rail.name, self.node(rank));
        event(self.link_of(rank), "miswired", Symptom::Setting, words, advice)
    }

    /// Of the records by rank, and whether each rank's are whole.
    pub fn observations(&self, records: &[Vec<&Probed>], is_whole: &[bool]) -> Vec<Observation> {
        let Diagnosis { silence, packets, .. } = self.diagnosis;
        let (mut counted_of, mut thin) = (vec![[0; 2]; records.len()], BTreeSet::new());
        for (part, &packets) in self.map.parts.iter().zip(packets) {
            if let &Part::Nic(rank, way) = part {
                counted_of[rank as usize][way as usize] = packets;
            }
        }
        for part in self.diagnosis.thinly_probed() {
            if let Part::Link(link, _) = part {
                thin.extend(self.map.ranks_below(self.map.links[link].switches[0]));
            }
        }
        thin.extend(silence.doubtful.iter().flat_map(|&(from, to)| [from, to]));
        let observe = |rank: u32| {
            let lacking = records[rank as usize].iter().find_map(|record| match record {
                Probed::NoNic { rail, reason, is_by_design } if *rail == self.rail.name => {
                    Some((reason, *is_by_design))
                }
                _ => None,
            });
            let [sent, received] = counted_of[rank as usize];
            #[rustfmt::skip]
            let (seen, words, advice) = match lacking {
                Some((reason, true)) => (Seen::NotApplicable, reason.clone(), ""),
                Some((reason, false)) => (Seen::Missing, format!("its paths were not probed: {reason}"), "See what cvs run hostcheck says of it."),
                _ if self.rail.ranks().count() < 2 => (Seen::Missing, "no other node has this NIC up".into(), ""),
                _ if silence.unreached.contains(&rank) => (Seen::Unproven, "few or none of the UDP probes to it or from it arrive".into(), FIREWALL),
                _ if sent.min(received) < LEAST_PACKETS || thin.contains(&rank) => (Seen::Unproven,
                    "too few probes were counted on its paths".into(), "The nodes dropped them for want of room. Run again when they are idle."),
                _ => (Seen::Whole, format!("probed with {sent} packets from it and {received} to it"), ""),
            };
            Observation::new(self.nic(rank), seen, words).with_advice(advice)
        };
        (0..records.len() as u32).filter(|&rank| is_whole[rank as usize]).map(observe).collect()
    }

    /// Whether this step would have seen a fault that an earlier one found between the nodes.
    pub fn has_probed(&self, place: &Subject) -> bool {
        let is_it = |part: Part| match part {
            Part::Link(link, _) => {
                let ends = self.ends(link);
                place.ends.iter().all(|name| ends.iter().any(|end| end.name == *name))
                    && (place.kind == Kind::Link
                        || place.device.as_ref() == Some(&self.names[ends[0].switch]))
            }
            Part::Uplinks(leaf, _) => place.device.as_ref() == Some(&self.names[leaf]),
            Part::Nic(..) | Part::Path(..) => false,
        };
        match place.kind {
            Kind::Path => self
                .map
                .parts
                .iter()
                .any(|&part| matches!(part, Part::Path(..)) && self.place(part) == *place),
            // A NIC's own cable. Only a rail with routers shows which leaf it is in.
            Kind::Link if place.device.is_some() => self.map.is_routed || place.ends.len() == 1,
            _ => self
                .map
                .parts
                .iter()
                .zip(&self.diagnosis.packets)
                .any(|(&part, &packets)| packets >= LEAST_PACKETS && is_it(part)),
        }
    }

    pub fn topology(&self) -> Option<Topology> {
        let switch =
            |(name, own): (&String, &Switch)| topology::Switch { name: name.clone(), tier: own.tier };
        self.map.is_routed.then(|| Topology {
            rail: Some(self.rail.name.clone()),
            switches: self.names.iter().zip(&self.map.switches).map(switch).collect(),
            links: (0..self.map.links.len()).map(|link| topology::Link { ends: self.ends(link) }).collect(),
            nics: self.rail.ranks().filter_map(|rank| self.cable(rank)).collect(),
        })
    }

    /// What the probes could not see. Each goes on from the name of the rail.
    pub fn notes(&self) -> Vec<String> {
        let untold = self
            .map
            .routes
            .iter()
            .filter(|route| route.iter().any(|&part| matches!(self.map.parts[part], Part::Uplinks(..))));
        let (untold, is_routed) = (untold.count(), self.map.is_routed);
        let notes = [
            (self.diagnosis.has_thin_upper_links(), "some links above the spines had too few probes to show a small loss".into()),
            (!is_routed && untold > 0, "no router lies between the leaves, so the probes can name no uplink and check no cabling".into()),
            (is_routed && untold > 0, "not all switches answer a trace, so a fault between those is put down to a leaf, and not to a link".into()),
            (self.rail.ranks().count() > MOST_EACH_WITH_EACH, "the probes covered each NIC and link, and not each pair of nodes".into()),
            (
                diagnosis::usual_mbit_per_s(self.rail) > Some(FASTEST_TRAIN_MBIT_PER_S),
                format!("the probes name a slow link only if it carries under {} Gb/s", FASTEST_TRAIN_MBIT_PER_S / 1000.0),
            ),
        ];
        notes.into_iter().filter_map(|(applies, note): (bool, String)| applies.then_some(note)).collect()
    }
}
