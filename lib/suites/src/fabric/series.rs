//! One test's values in one step, held against their limits. Rank 0 picks its retests with this, and the
//! report its verdicts, so the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::Status;
use cvs_judge::pairwise::{self, Better, Cell, Limit, Matrix};
use cvs_model::plan::Endpoint;
use cvs_model::record::Record;
use cvs_model::size;
use cvs_model::text::figure;

use super::{SUITE, Settings, Test, coverage};

/// Below this share of the median a link is slow. A healthy one repeats within a few per cent.
const LEAST_BANDWIDTH: f64 = 0.9;
/// Latency must be this many times the median, and this many microseconds above it.
const MOST_LATENCY: (f64, f64) = (2.0, 1.0);
/// One MPI process reaches more than this share of its port's rate, and TCP on a fast port does not.
const LEAST_OF_LINE_RATE: f64 = 0.4;
const LINE_RATE_MESSAGE_BYTES: u64 = 1 << 20;
/// A pair this much faster than the median suggests that most nodes are slow.
const MUCH_FASTER: f64 = 1.5;
/// Fewer nodes than this with a port rate of their own are faulty, and not another kind of node.
const LEAST_OF_A_RATE: usize = 3;
/// A transfer that lasts longer outlasts the scheduler's time slices.
const BRIEF_SECONDS: f64 = 0.1;
/// Measurements of good pairs, for each class that has a suspect.
const CONTROLS: usize = 4;
/// Controls this close to the median, and the best twice as far, show a quiet fabric and excuse nothing.
const USUAL_SCATTER: f64 = 0.06;
/// However much the controls scatter, they widen a bound by no more than this share.
const MOST_SCATTER_ALLOWANCE: f64 = 0.2;

#[derive(Clone, Copy, Default)]
struct Link {
    is_planned: bool,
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
enum Class {
    SameNode,
    /// With the slower end's line rate in Gb/s, or 0.
    Network(u32),
    Switches(usize),
}

struct Bounds {
    median: Option<f64>,
    /// Each with where it comes from.
    of_peers: Option<(f64, String)>,
    fixed: Option<(f64, String)>,
}

pub struct Series<'a> {
    pub(super) test: Test,
    settings: &'a Settings,
    pub(super) endpoints: &'a [Endpoint],
    /// What each endpoint's port should do, in Gb/s, or 0.
    rates: Vec<u32>,
    /// By sender, then receiver.
    links: Vec<Link>,
    bounds: BTreeMap<Class, Bounds>,
    controls: BTreeMap<Class, Vec<f64>>,
}

impl<'a> Series<'a> {
    /// `records` has each rank's own; a rank records what it receives.
    pub fn new<'r>(
        test: Test,
        settings: &'a Settings,
        endpoints: &'a [Endpoint],
        records: impl IntoIterator<Item = (u32, &'r [Record])>,
    ) -> Series<'a> {
        let is_planned = settings.is_all_pairs();
        let links = vec![Link { is_planned, ..Link::default() }; endpoints.len().pow(2)];
        let mut series = Series {
            test,
            settings,
            endpoints,
            rates: expected_rates(endpoints),
            links,
            bounds: BTreeMap::new(),
            controls: BTreeMap::new(),
        };
        for (a, b) in coverage::sparse_pairs(settings, endpoints) {
            series.plan(a, b);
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
        let value = |link: &Link| if self.tolerance().is_some() { link.best } else { link.sweep };
        let (own, back) = (value(self.link(from, to))?, value(self.link(to, from)));
        Some(back.filter(|_| self.is_simultaneous()).map_or(own, |back| own.min(back)))
    }

    fn is_simultaneous(&self) -> bool {
        self.test == Test::Bandwidth && !self.settings.unidirectional
    }

    fn plan(&mut self, a: u32, b: u32) {
        let count = self.endpoints.len();
        [(a, b), (b, a)]
            .into_iter()
            .for_each(|(from, to)| self.links[from as usize * count + to as usize].is_planned = true);
    }

    fn add(&mut self, rank: u32, record: &Record) {
        let count = self.endpoints.len();
        let index =
            |peer: u32| (peer.max(rank) < count as u32).then_some(peer as usize * count + rank as usize);
        match record {
            Record::Pairs(pairs) if pairs.test == self.test.name() => {
                for ((&peer, &value), &cpu_wait) in pairs.peers.iter().zip(&pairs.values).zip(&pairs.cpu_wait)
                {
                    let Some(index) = index(peer).filter(|_| value.is_finite() && value > 0.0) else {
                        continue;
                    };
                    if pairs.control {
                        self.controls.entry(self.class(peer, rank)).or_default().push(value);
                        continue;
                    }
                    self.plan(peer, rank);
                    let link = &mut self.links[index];
                    let sweep = if pairs.attempt == 0 { Some(value) } else { link.sweep };
                    let candidates =
                        link.best.into_iter().chain((pairs.attempt < self.test.retests()).then_some(value));
                    let best = candidates.min_by(|a, b| self.test.better().best_first(*a, *b));
                    *link =
                        Link { sweep, best, latest: Some(value), attempt: pairs.attempt, cpu_wait, ..*link };
                }
            }
            Record::WrongData(wrong) if wrong.test == self.test.name() => {
                if let Some(index) = index(wrong.peer) {
                    self.plan(wrong.peer, rank);
                    self.links[index].wrong_messages += wrong.messages.clamp(1, 1 << 20) as u32;
                }
            }
            _ => {}
        }
    }

    pub(super) fn directions(&self) -> impl Iterator<Item = (u32, u32)> {
        let count = self.endpoints.len() as u32;
        let all = (0..count).flat_map(move |from| (0..count).map(move |to| (from, to)));
        all.filter(|&(from, to)| from != to && self.link(from, to).is_planned)
    }

    /// The planned directions that have no value yet.
    pub fn missing(&self) -> Vec<(u32, u32)> {
        self.directions().filter(|&(from, to)| self.link(from, to).latest.is_none()).collect()
    }

    /// The suspects that have not had retest number `attempt`. One more than the usual is for those whose
    /// values disagree: among a million directions, some have a hiccup several times running.
    pub fn due_for_retest(&self, attempt: u8) -> Vec<(u32, u32)> {
        let is_due = |link: &Link| {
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

    fn link(&self, from: u32, to: u32) -> &Link {
        &self.links[from as usize * self.endpoints.len() + to as usize]
    }

    pub(super) fn wrong_messages(&self, cell: &Cell) -> u32 {
        self.link(cell.from, cell.to).wrong_messages
    }

    fn class(&self, from: u32, to: u32) -> Class {
        let rate = self.rates[from as usize].min(self.rates[to as usize]);
        let (from, to) = (&self.endpoints[from as usize], &self.endpoints[to as usize]);
        let shared = || from.switches.iter().zip(&to.switches).take_while(|(a, b)| a == b).count();
        match self.test {
            _ if from.node == to.node => Class::SameNode,
            Test::Latency if !from.switches.is_empty() && !to.switches.is_empty() => {
                Class::Switches(from.switches.len() + to.switches.len() - 2 * shared() + 1)
            }
            // Alone, a pair gets its full rate however far apart it is; so a slow uplink shows.
            Test::Bandwidth => Class::Network(rate),
            Test::Latency => Class::Network(0),
        }
    }

    fn tolerance(&self) -> Option<f64> {
        match self.test {
            Test::Bandwidth => self.settings.limits.btol,
            Test::Latency => self.settings.limits.ltol,
        }
    }

    /// The worst value that is still close to `reference`.
    fn near(&self, reference: f64) -> f64 {
        match self.test.better() {
            Better::Higher => reference * LEAST_BANDWIDTH,
            Better::Lower => (reference * MOST_LATENCY.0).max(reference + MOST_LATENCY.1),
        }
    }

    fn bounds_of(&self, class: Class, values: &[(u32, u32, f64)]) -> Bounds {
        let better = self.test.better();
        let near = |median| self.near(median);
        let median = pairwise::healthy_median(values, better, near);
        let best = better.ranked(&mut Vec::from_iter(values.iter().map(|value| value.2)), 0.0);
        let of_peers = match (self.tolerance(), better) {
            (Some(factor), _) => {
                best.map(|best| (best * factor, format!("{factor} x the best, {}", figure(best))))
            }
            // Healthy ranks of one node differ severalfold, by which cores and caches they share.
            (None, _) if class == Class::SameNode => None,
            (None, Better::Higher) => median.map(|median| {
                (near(median), format!("{LEAST_BANDWIDTH} x the healthy pairs' median, {}", figure(median)))
            }),
            (None, Better::Lower) => median.map(|median| {
                (
                    near(median),
                    format!(
                        "{} x the healthy pairs' median, {}, and at least {} us more",
                        MOST_LATENCY.0,
                        figure(median),
                        MOST_LATENCY.1
                    ),
                )
            }),
        };
        let fixed = match self.test {
            Test::Latency => self.settings.limits.max_latency.map(|most| (most, "max_latency".into())),
            Test::Bandwidth => {
                let configured =
                    self.settings.limits.min_bandwidth.map(|least| (least, "min_bandwidth".into()));
                configured.or_else(|| self.line_rate_floor(class))
            }
        };
        Bounds { median, of_peers, fixed }
    }

    fn line_rate_floor(&self, class: Class) -> Option<(f64, String)> {
        let Class::Network(rate @ 1..) = class else { return None };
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
            let compared = both_ways.zip(self.bounds[&class].median).filter(|_| class != Class::SameNode);
            compared.is_some_and(|(value, median)| value >= MUCH_FASTER * median)
        };
        let (from, to) =
            self.directions().take_while(|_| self.test == Test::Bandwidth).find(is_much_faster)?;
        let (from, to) = (&self.endpoints[from as usize], &self.endpoints[to as usize]);
        Some(format!(
            "{from} and {to} reach over {MUCH_FASTER} times the median bandwidth, so most pairs may be slow or congested: set min_bandwidth."
        ))
    }

    /// Whether a value meets its fixed bound, and its peers'.
    fn meets(&self, from: u32, to: u32, value: f64) -> (bool, bool) {
        let bounds = &self.bounds[&self.class(from, to)];
        let meets = |bound: &Option<(f64, String)>| {
            bound.as_ref().is_none_or(|bound| self.test.better().meets(value, bound.0))
        };
        (meets(&bounds.fixed), meets(&bounds.of_peers))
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
        let suspects =
            BTreeSet::from_iter(self.suspects().into_iter().filter(|_| self.tolerance().is_none()));
        let mut controls = Vec::new();
        for class in BTreeSet::from_iter(suspects.iter().map(|&(from, to)| self.class(from, to))) {
            let passed =
                |(from, to)| self.link(from, to).attempt == 0 && self.status(from, to, true) == Status::Pass;
            let good =
                self.directions().filter(|&(from, to)| self.class(from, to) == class && passed((from, to)));
            let good = Vec::from_iter(good);
            controls.extend(good.iter().step_by((good.len() / CONTROLS).max(1)).cycle().take(CONTROLS));
        }
        controls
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
        let seconds = self.settings.bsize as f64 * f64::from(self.settings.biters) / (value * 1e6);
        let is_brief = self.test == Test::Latency || seconds < BRIEF_SECONDS;
        // Either rank's wait holds up both, so up to twice the larger share was not the fabric's time.
        let running = (1.0 - 2.0 * f64::from(self.link(from, to).cpu_wait)).max(0.0);
        let unhindered = if self.test == Test::Latency { value * running } else { value / running };
        let timed_the_scheduler = is_brief && self.meets(from, to, unhindered).1;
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
        Some(self.near(poor) + (2.0 * (poor - good)).clamp(-widest, widest))
    }

    /// Whether a slow pair could have shown: it takes a third node, or a limit.
    pub(super) fn has_a_yardstick(&self) -> bool {
        let nodes = BTreeSet::from_iter(self.endpoints.iter().map(|endpoint| &endpoint.node)).len();
        nodes > 2
            || (self.tolerance().is_some() && self.endpoints.len() > 2)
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
                status: self.status(from, to, finished(from) && finished(to)),
            }
        };
        let Settings { biters, bsize, liters, lsize, unidirectional, .. } = *self.settings;
        let transfer = format!(
            "{biters} messages of {}, timed at the receiver; 1 MB is 10^6 bytes",
            size::format(bsize)
        );
        let (size_bytes, variant, method) = match self.test {
            Test::Bandwidth if unidirectional => {
                (bsize, "unidirectional", format!("Each direction in turn: {transfer}"))
            }
            Test::Bandwidth => {
                (bsize, "bidirectional", format!("Each direction, while both run: {transfer}"))
            }
            Test::Latency => (
                lsize,
                "",
                format!("Half a round trip: {liters} exchanges of {}, the median batch", size::format(lsize)),
            ),
        };
        Matrix {
            suite: SUITE,
            test: self.test.name(),
            metric: self.test.metric(),
            unit: self.test.unit(),
            better: self.test.better(),
            size_bytes,
            variant,
            simultaneous: self.is_simultaneous(),
            method,
            endpoints: self.endpoints.to_vec(),
            cells: self.directions().map(cell).collect(),
            limits: self.bounds.iter().map(|(&class, bounds)| self.limit(class, bounds)).collect(),
        }
    }

    fn limit(&self, class: Class, bounds: &Bounds) -> Limit {
        let stricter = |a: &'_ (f64, String), b: &'_ (f64, String)| self.test.better().meets(a.0, b.0);
        let strictest =
            bounds.fixed.iter().chain(&bounds.of_peers).reduce(|a, b| if stricter(a, b) { a } else { b });
        let class = match class {
            Class::SameNode => "within a node".into(),
            Class::Network(0) => "between nodes".into(),
            Class::Network(rate) => format!("between nodes, at {rate} Gb/s"),
            Class::Switches(1) => "on one switch".into(),
            Class::Switches(count) => format!("across {count} switches"),
        };
        let (bound, source) = strictest.cloned().unzip();
        Limit { class, median: bounds.median, bound, source: source.unwrap_or("none applies".into()) }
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
