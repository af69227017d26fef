//! One test's values in one step, held against their limits. Rank 0 picks its retests with this, and the
//! report its verdicts, so the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::Status;
use cvs_judge::pairwise::{Cell, Matrix};
use cvs_model::plan::Endpoint;
use cvs_model::record::Record;
use cvs_model::size;

use super::bounds::{self, Bounds};
use super::sites::Sites;
use super::{Carrier, SUITE, Settings, Shape, Test, pairing};

/// One MPI process reaches more than this share of its port's rate, and TCP on a fast port does not.
const LEAST_OF_LINE_RATE: f64 = 0.4;
const LINE_RATE_MESSAGE_BYTES: u64 = 1 << 20;
/// A pair this much faster than the median suggests that most nodes are slow.
const MUCH_FASTER: f64 = 1.5;
/// Fewer nodes than this with a port rate of their own are faulty, and not another kind of node.
const LEAST_OF_A_RATE: usize = 3;
/// Measurements of good pairs, for each class that has a suspect.
const CONTROLS: usize = 4;
/// Controls this close to the median, and the best twice as far, show a quiet fabric and excuse nothing.
const USUAL_SCATTER: f64 = 0.06;
/// However much the controls scatter, they widen a bound by no more than this share.
const MOST_SCATTER_ALLOWANCE: f64 = 0.2;

#[derive(Clone, Copy, Default)]
struct Link {
    to: u32,
    sweep: Option<f64>,
    /// Of the values that a retest could still follow.
    best: Option<f64>,
    latest: Option<f64>,
    attempt: u8,
    cpu_wait: f32,
    wrong_messages: u32,
}

/// Pairs are compared only with pairs that are as far apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    distance: Distance,
    /// A GPU's place in its node decides how far it is from the NIC.
    gpus: (u32, u32),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    SameNode,
    /// With the slower end's line rate in Gb/s, or 0.
    Network(u32),
    Switches(usize),
}

pub struct Series<'a> {
    pub(super) test: Test,
    pub(super) settings: &'a Settings,
    pub(super) ranks: &'a [Endpoint],
    /// Directions run between these.
    pub(super) sites: Sites,
    /// What each site's port should do, in Gb/s, or 0.
    rates: Vec<u32>,
    /// The planned ones, by sender and in the order of their receivers.
    links: Vec<Vec<Link>>,
    bounds: BTreeMap<Class, Bounds>,
    controls: BTreeMap<Class, Vec<f64>>,
}

impl<'a> Series<'a> {
    /// `records` has each rank's own; a rank records what it receives.
    pub fn new<'r>(
        test: Test,
        settings: &'a Settings,
        ranks: &'a [Endpoint],
        records: impl IntoIterator<Item = (u32, &'r [Record])>,
    ) -> Series<'a> {
        let sites = Sites::new(test, ranks);
        let mut series = Series {
            test,
            settings,
            ranks,
            rates: expected_rates(&sites.endpoints),
            links: vec![Vec::new(); sites.endpoints.len()],
            sites,
            bounds: BTreeMap::new(),
            controls: BTreeMap::new(),
        };
        // Inserting a million links one by one would take a quarter of the report's time.
        let mut receivers = vec![Vec::new(); series.links.len()];
        for (a, b) in pairing::pairs(test, settings, ranks) {
            let (of_a, of_b) = (series.sites.of(a), series.sites.of(b));
            for (own, theirs) in settings.gpu_pairs(test, of_a.len(), of_b.len()) {
                let (own, theirs) = (of_a.start + own, of_b.start + theirs);
                receivers[own as usize].push(theirs);
                receivers[theirs as usize].push(own);
            }
        }
        for (row, mut receivers) in series.links.iter_mut().zip(receivers) {
            receivers.sort_unstable();
            receivers.dedup();
            row.extend(receivers.into_iter().map(|to| Link { to, ..Link::default() }));
        }
        for (rank, records) in records {
            records.iter().for_each(|record| series.add(rank, record));
        }
        let mut sweeps: BTreeMap<Class, Vec<(u32, u32, f64)>> = BTreeMap::new();
        for (from, to) in series.directions() {
            let values = sweeps.entry(series.class(from, to)).or_default();
            values.extend(series.yardstick(from, to).map(|value| (from, to, value)));
        }
        series.bounds =
            sweeps.iter().map(|(&class, values)| (class, series.bounds_of(class, values))).collect();
        series
            .controls
            .values_mut()
            .for_each(|values| values.sort_by(|a, b| test.better().best_first(*b, *a)));
        series
    }

    /// What a direction's sweep contributes to the reference. When both run at once and share a bottleneck,
    /// one ends early and reads up to twice the rate that the pair kept up, so the slower counts for both.
    fn yardstick(&self, from: u32, to: u32) -> Option<f64> {
        // A hiccup in the sweep of the best pair would otherwise lower the bar for all.
        let value = |link: Link| if self.tolerance().is_some() { link.best } else { link.sweep };
        let (own, back) = (value(self.link(from, to))?, value(self.link(to, from)));
        Some(back.filter(|_| self.settings.is_simultaneous(self.test)).map_or(own, |back| own.min(back)))
    }

    fn find(&self, from: u32, to: u32) -> Result<usize, usize> {
        let (row, if_all_pairs) = (&self.links[from as usize], (to - u32::from(to > from)) as usize);
        match row.get(if_all_pairs) {
            Some(link) if link.to == to => Ok(if_all_pairs),
            _ => row.binary_search_by_key(&to, |link| link.to),
        }
    }

    /// The way back is owed too, except in a ring.
    fn plan(&mut self, from: u32, to: u32) -> &mut Link {
        let owes_the_way_back = self.test.shape() != Shape::Rings && self.find(from, to).is_err();
        let mut insert = |from: u32, to| {
            self.find(from, to).unwrap_or_else(|index| {
                self.links[from as usize].insert(index, Link { to, ..Link::default() });
                index
            })
        };
        if owes_the_way_back {
            insert(to, from);
        }
        let index = insert(from, to);
        &mut self.links[from as usize][index]
    }

    fn ends(&self, peer: u32, rank: u32, gpus: Option<(u32, u32)>) -> Option<(u32, u32)> {
        let (theirs, own) = gpus.unwrap_or_default();
        self.sites.at(peer, theirs).zip(self.sites.at(rank, own)).filter(|_| peer != rank)
    }

    fn add(&mut self, rank: u32, record: &Record) {
        let test = self.test;
        match record {
            Record::Pairs(pairs) if pairs.test == test.name() => {
                let measurements = pairs.peers.iter().zip(&pairs.values).zip(&pairs.cpu_wait);
                for (index, ((&peer, &value), &cpu_wait)) in measurements.enumerate() {
                    let ends = self.ends(peer, rank, pairs.gpus.get(index).copied());
                    let Some((from, to)) = ends.filter(|_| value.is_finite() && value > 0.0) else {
                        continue;
                    };
                    if pairs.control {
                        self.controls.entry(self.class(from, to)).or_default().push(value);
                        continue;
                    }
                    let link = self.plan(from, to);
                    // A link that is in several rings must do well in each.
                    let value =
                        link.sweep.filter(|_| pairs.ring.is_some()).map_or(value, |other| value.min(other));
                    let sweep = if pairs.attempt == 0 { Some(value) } else { link.sweep };
                    let candidates =
                        link.best.into_iter().chain((pairs.attempt < test.retests()).then_some(value));
                    let best = candidates.min_by(|a, b| test.better().best_first(*a, *b));
                    *link =
                        Link { sweep, best, latest: Some(value), attempt: pairs.attempt, cpu_wait, ..*link };
                }
            }
            Record::WrongData(wrong) if wrong.test == test.name() => {
                if let Some((from, to)) = self.ends(wrong.peer, rank, wrong.gpus) {
                    self.plan(from, to).wrong_messages += wrong.messages.clamp(1, 1 << 20) as u32;
                }
            }
            _ => {}
        }
    }

    pub(super) fn directions(&self) -> impl Iterator<Item = (u32, u32)> {
        (0..).zip(&self.links).flat_map(|(from, row)| row.iter().map(move |link| (from, link.to)))
    }

    /// The planned directions that have no value yet.
    pub fn missing(&self) -> Vec<(u32, u32)> {
        self.directions().filter(|&(from, to)| self.link(from, to).latest.is_none()).collect()
    }

    /// The suspects that have not had retest number `attempt`. One more than the usual is for those whose
    /// values disagree: among a million directions, some have a hiccup several times running.
    pub fn due_for_retest(&self, attempt: u8) -> Vec<(u32, u32)> {
        let is_due = |link: Link| {
            let differs = |earlier: Option<f64>| {
                earlier
                    .zip(link.latest)
                    .is_some_and(|(earlier, latest)| (latest / earlier - 1.0).abs() > USUAL_SCATTER)
            };
            link.attempt < attempt
                && (attempt <= self.test.retests() || differs(link.sweep) || differs(link.best))
        };
        self.suspects().into_iter().filter(|&(from, to)| is_due(self.link(from, to))).collect()
    }

    fn link(&self, from: u32, to: u32) -> Link {
        self.find(from, to).map_or(Link::default(), |index| self.links[from as usize][index])
    }

    pub(super) fn wrong_messages(&self, cell: &Cell) -> u32 {
        self.link(cell.from, cell.to).wrong_messages
    }

    fn class(&self, from: u32, to: u32) -> Class {
        let rate = self.rates[from as usize].min(self.rates[to as usize]);
        let gpus = (self.sites.gpu(from), self.sites.gpu(to));
        let (from, to) = (&self.sites.endpoints[from as usize], &self.sites.endpoints[to as usize]);
        let shared = || from.switches.iter().zip(&to.switches).take_while(|(a, b)| a == b).count();
        let distance = match self.test.is_latency() {
            _ if from.node == to.node => Distance::SameNode,
            true if !from.switches.is_empty() && !to.switches.is_empty() => {
                Distance::Switches(from.switches.len() + to.switches.len() - 2 * shared() + 1)
            }
            true => Distance::Network(0),
            // Alone, a pair gets its full rate however far apart it is; so a slow uplink shows.
            false => Distance::Network(rate),
        };
        Class { distance, gpus }
    }

    fn tolerance(&self) -> Option<f64> {
        self.settings.limits.tolerance(self.test)
    }

    fn bounds_of(&self, class: Class, values: &[(u32, u32, f64)]) -> Bounds {
        let mut bounds = Bounds::new(self.test, self.settings, values, "pairs");
        // Healthy ranks of one node differ severalfold, by which cores and caches they share.
        bounds.of_peers.take_if(|_| class.distance == Distance::SameNode && self.tolerance().is_none());
        bounds.fixed = bounds.fixed.take().or_else(|| self.line_rate_floor(class));
        bounds
    }

    fn line_rate_floor(&self, class: Class) -> Option<(f64, String)> {
        let (Test::Bandwidth, Distance::Network(rate @ 1..)) = (self.test, class.distance) else {
            return None;
        };
        let source = format!("{LEAST_OF_LINE_RATE} x the line rate of {rate} Gb/s");
        (self.settings.bsize >= LINE_RATE_MESSAGE_BYTES)
            .then_some((f64::from(rate) * 125.0 * LEAST_OF_LINE_RATE, source))
    }

    /// A remark for when the median itself may be a slow value.
    pub(super) fn faster_pairs(&self) -> Option<String> {
        let is_much_faster = |&(from, to): &(u32, u32)| {
            let class = self.class(from, to);
            let both_ways =
                self.link(from, to).sweep.zip(self.link(to, from).sweep).map(|(own, back)| own.min(back));
            let compared =
                both_ways.zip(self.bounds[&class].median).filter(|_| class.distance != Distance::SameNode);
            compared.is_some_and(|(value, median)| value >= MUCH_FASTER * median)
        };
        let (from, to) =
            self.directions().take_while(|_| self.test == Test::Bandwidth).find(is_much_faster)?;
        let (from, to) = (&self.ranks[from as usize], &self.ranks[to as usize]);
        Some(format!(
            "{from} and {to} reach over {MUCH_FASTER} times the median bandwidth, so most pairs may be slow or congested: set min_bandwidth."
        ))
    }

    fn meets(&self, from: u32, to: u32, value: f64) -> (bool, bool) {
        self.bounds[&self.class(from, to)].are_met_by(value)
    }

    /// The directions whose latest value is slow. Wrong data is not among them: no retry clears it.
    pub(super) fn suspects(&self) -> Vec<(u32, u32)> {
        let is_suspect = |&(from, to): &(u32, u32)| {
            let link = self.link(from, to);
            link.wrong_messages == 0
                && link.latest.is_some_and(|value| self.meets(from, to, value) != (true, true))
        };
        self.directions().filter(is_suspect).collect()
    }

    /// Directions that passed the sweep, to be measured again beside suspects that their retests did not clear.
    pub fn controls(&self) -> Vec<(u32, u32)> {
        let suspects = self.suspects().into_iter().filter(|_| self.tolerance().is_none());
        let mut good = BTreeMap::from_iter(suspects.map(|(from, to)| (self.class(from, to), Vec::new())));
        for (from, to) in self.directions() {
            let passed = |_: &&mut Vec<_>| {
                self.link(from, to).attempt == 0 && self.status(from, to, true) == Status::Pass
            };
            good.get_mut(&self.class(from, to))
                .filter(passed)
                .into_iter()
                .for_each(|of_class| of_class.push((from, to)));
        }
        good.values()
            .flat_map(|good| good.iter().step_by((good.len() / CONTROLS).max(1)).cycle().take(CONTROLS))
            .copied()
            .collect()
    }

    fn status(&self, from: u32, to: u32, finished: bool) -> Status {
        let link = self.link(from, to);
        match link.latest.map(|value| (value, self.meets(from, to, value))) {
            _ if link.wrong_messages > 0 => Status::Fail,
            None => Status::Unknown,
            Some((_, (true, true))) => Status::Pass,
            Some(_) if self.settings.retest && link.attempt == 0 && !finished => Status::Unknown,
            Some((value, (true, false))) if self.may_be_noise(from, to, value) => Status::Warn,
            Some(_) => Status::Fail,
        }
    }

    /// Whether a value that falls short of its peers' says too little to blame anyone.
    fn may_be_noise(&self, from: u32, to: u32, value: f64) -> bool {
        // Either rank's wait holds up both, so up to twice the larger share was not the fabric's time.
        let waited = 2.0 * f64::from(self.link(from, to).cpu_wait);
        let timed_the_scheduler =
            self.bounds[&self.class(from, to)].blame_the_scheduler(self.test, self.settings, value, waited);
        let lenient = self.bound_of_controls(self.class(from, to));
        let good_pairs_are_no_better = lenient.is_some_and(|bound| self.test.better().meets(value, bound));
        self.tolerance().is_none() && (timed_the_scheduler || good_pairs_are_no_better)
    }

    /// The bound that the controls set: near their second worst, so that one hiccup of a good pair excuses
    /// nobody, and wider by twice their scatter.
    fn bound_of_controls(&self, class: Class) -> Option<f64> {
        let [_, poor, _, good, ..] = self.controls.get(&class)?[..] else { return None };
        let median = self.bounds[&class].median?;
        if (poor / median - 1.0).abs() <= USUAL_SCATTER && (good / median - 1.0).abs() <= 2.0 * USUAL_SCATTER
        {
            return None;
        }
        let widest = poor * MOST_SCATTER_ALLOWANCE;
        Some(bounds::near(self.test, poor) + (2.0 * (poor - good)).clamp(-widest, widest))
    }

    /// Whether a slow pair could have shown: it takes a third node, or a limit.
    pub(super) fn has_a_yardstick(&self) -> bool {
        let in_use = || {
            self.sites
                .endpoints
                .iter()
                .zip(&self.links)
                .filter(|(_, row)| !row.is_empty())
                .map(|(site, _)| site)
        };
        let nodes = BTreeSet::from_iter(in_use().map(|site| &site.node)).len();
        nodes > 2
            || (self.tolerance().is_some() && in_use().count() > 2)
            || self.bounds.values().any(|bounds| bounds.fixed.is_some())
    }

    /// `finished` says whether a rank got to the end, and so had its retests.
    pub(super) fn matrix(&self, finished: impl Fn(u32) -> bool) -> Matrix {
        let cell = |(from, to)| {
            let link = self.link(from, to);
            let class = self.bounds.range(..self.class(from, to)).count() as u32;
            let first = link.sweep.filter(|_| link.attempt > 0);
            Cell {
                from,
                to,
                class,
                value: link.latest,
                first,
                status: self.status(from, to, [from, to].iter().all(|&end| finished(self.sites.rank(end)))),
            }
        };
        let (variant, method) = self.method();
        Matrix {
            suite: SUITE,
            test: self.test.name(),
            metric: self.test.metric(),
            unit: self.test.unit(),
            better: self.test.better(),
            size_bytes: self.settings.load(self.test).bytes,
            variant,
            rail: self.settings.rail.clone(),
            simultaneous: self.settings.is_simultaneous(self.test),
            method,
            endpoints: self.sites.endpoints.clone(),
            cells: self.directions().map(cell).collect(),
            limits: self.bounds.iter().map(|(&class, bounds)| bounds.limit(self.name_of(class))).collect(),
        }
    }

    /// The variant, and how a value was taken.
    fn method(&self) -> (&'static str, String) {
        let (test, load) = (self.test, self.settings.load(self.test));
        let (times, size) = (load.times, size::format(load.bytes));
        let transfer = format!("{times} messages of {size}, timed at the receiver; 1 MB is 10^6 bytes");
        let (variants, method) = match test.shape() {
            _ if test.is_latency() => (
                ["", "gpudirect"],
                format!("Half a round trip: {times} exchanges of {size}, the median batch"),
            ),
            Shape::Rings => {
                ([""; 2], format!("Each link in its slowest ring, with all rings at work: {transfer}"))
            }
            _ if self.settings.unidirectional => (
                ["unidirectional", "unidirectional gpudirect"],
                format!("Each direction in turn: {transfer}"),
            ),
            _ => (
                ["bidirectional", "bidirectional gpudirect"],
                format!("Each direction, while both run: {transfer}"),
            ),
        };
        match test.carrier() {
            Carrier::Gpu if self.settings.gpudirect => {
                (variants[1], method + ". MPI is given the GPUs' memory")
            }
            Carrier::Gpu => (variants[0], method + ". Each message is copied through the hosts' memory"),
            Carrier::Host | Carrier::Nccl => (variants[0], method),
        }
    }

    fn name_of(&self, class: Class) -> String {
        let distance = match class.distance {
            Distance::SameNode => "within a node".into(),
            Distance::Network(0) => "between nodes".into(),
            Distance::Network(rate) => format!("between nodes, at {rate} Gb/s"),
            Distance::Switches(1) => "on one switch".into(),
            Distance::Switches(count) => format!("across {count} switches"),
        };
        let (from, to) = class.gpus;
        if self.test.uses_gpus() { format!("GPU {from} to GPU {to}, {distance}") } else { distance }
    }
}

/// Each endpoint's own line rate where enough nodes share it, and else the commonest.
fn expected_rates(endpoints: &[Endpoint]) -> Vec<u32> {
    let rate = |endpoint: &Endpoint| endpoint.line_rate_gbit_per_s.unwrap_or(0.0) as u32;
    let mut nodes: BTreeMap<u32, BTreeSet<&str>> = BTreeMap::new();
    for endpoint in endpoints {
        nodes.entry(rate(endpoint)).or_default().insert(&endpoint.node);
    }
    let commonest = nodes.iter().max_by_key(|(_, nodes)| nodes.len()).map_or(0, |(rate, _)| *rate);
    endpoints
        .iter()
        .map(rate)
        .map(|own| if nodes[&own].len() >= LEAST_OF_A_RATE { own } else { commonest })
        .collect()
}
