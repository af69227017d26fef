//! All the runs of one case, and the limits that they are held to.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::pairwise::{self, Better, Limit};
use cvs_judge::transfers::{BANDWIDTH, LATENCY};
use cvs_model::perftest::Side;
use cvs_model::text::figure;

use super::plan::{CONNECTIVITY, Case, Limits, Nic};
use super::trial::Trial;

/// From here up a NIC's speed is the link's. Below, it is the CPU's, which varies more.
const LARGE_BYTES: u64 = 64 << 10;
const LEAST_OF_LINE_RATE: f64 = 0.6;
/// With fewer pairs of nodes, one slow node could be the norm of its hop count.
const LEAST_PAIRS_OF_A_CLASS: usize = 3;

/// The kinds of the two NICs, and the switches between them where the pairs are enough to tell those apart.
type Class = ([String; 2], Option<usize>);

pub struct Heat<'a> {
    pub(super) case: &'a Case,
    pub(super) nics: &'a [Nic],
    pub(super) rail_only: bool,
    limits: &'a Limits,
    /// In the order in which they ran.
    pub(super) trials: Vec<Trial>,
    of_peers: BTreeMap<Class, Limit>,
}

/// The worst value that is still close to `reference`. `None` where healthy values differ too much for any.
pub fn near(case: &Case, is_software: bool, reference: f64) -> Option<f64> {
    match (case.better(), is_software) {
        (Better::Higher, true) => Some(0.1 * reference),
        (Better::Higher, false) => Some(if case.size_bytes >= LARGE_BYTES { 0.9 } else { 0.7 } * reference),
        (Better::Lower, true) => None,
        (Better::Lower, false) => Some((2.0 * reference).max(reference + 1.5)),
    }
}

/// Each value comes with the two that it was measured between.
pub fn limit_of_peers(
    case: &Case,
    limits: &Limits,
    is_software: bool,
    values: &[(u32, u32, f64)],
    class: String,
) -> Limit {
    let better = case.better();
    let median = pairwise::healthy_median(values, better, |median| {
        near(case, is_software, median).unwrap_or(f64::MAX)
    });
    let best = better.ranked(&mut Vec::from_iter(values.iter().map(|value| value.2)), 0.0);
    let bound = match if better == Better::Higher { limits.btol } else { limits.ltol } {
        _ if values.len() < 2 => None,
        Some(factor) => best.map(|best| (factor * best, format!("{factor} x the best, {}", figure(best)))),
        None => median.and_then(|median| {
            Some((
                near(case, is_software, median)?,
                format!("from the healthy pairs' median, {}", figure(median)),
            ))
        }),
    };
    let (bound, source) = bound.unzip();
    Limit { class, median, bound, source: source.unwrap_or("none applies".into()) }
}

/// CVS's limits are strict, so the bound is the next number that passes.
pub fn configured(case: &Case, limits: &Limits) -> Option<(f64, String)> {
    let value = limits.expected_of(case)?;
    Some((
        if case.better() == Better::Higher { value.next_up() } else { value.next_down() },
        "expected_results".into(),
    ))
}

impl<'a> Heat<'a> {
    /// A run of which one side is missing is left out.
    pub fn new<'s>(
        case: &'a Case,
        nics: &'a [Nic],
        limits: &'a Limits,
        rail_only: bool,
        sides: impl IntoIterator<Item = &'s Side>,
    ) -> Heat<'a> {
        let mut runs: BTreeMap<_, [Option<&Side>; 2]> = BTreeMap::new();
        for side in sides
            .into_iter()
            .filter(|side| side.client.max(side.server) < nics.len() && side.client != side.server)
        {
            runs.entry((side.round, side.client, side.server)).or_default()[usize::from(!side.is_client)] =
                Some(side);
        }
        let mut pairs: BTreeMap<_, Vec<Trial>> = BTreeMap::new();
        for ((round, a, b), [client, server]) in runs {
            let trial = client.zip(server).map(|(client, server)| Trial::new(case, client, server));
            pairs.entry((round, a.min(b), a.max(b))).or_default().extend(trial);
        }
        let is_whole = |runs: &Vec<Trial>| runs.len() > usize::from(case.runs_both_ways_in_turn());
        let trials = pairs
            .into_values()
            .filter(is_whole)
            .filter_map(|runs| runs.into_iter().reduce(Trial::worse_of))
            .collect();
        let mut heat = Heat { case, nics, limits, rail_only, trials, of_peers: BTreeMap::new() };
        heat.of_peers = heat.limits_of_peers();
        heat
    }

    /// The sweep sets them, so that no suspect is its own measure. Retests help out where it gave only one value.
    fn limits_of_peers(&self) -> BTreeMap<Class, Limit> {
        let mut classes: BTreeMap<Class, Vec<(u32, u32, f64)>> = BTreeMap::new();
        let sound =
            || self.trials.iter().filter(|trial| trial.fault.is_none() && self.case.test != CONNECTIVITY);
        let is_sparse = sound().filter(|trial| !trial.is_retest).count() < 2;
        for trial in sound().filter(|trial| !trial.is_retest || is_sparse) {
            let (kinds, hops) = self.class_of(trial);
            for class in [(kinds.clone(), hops), (kinds, None)] {
                classes
                    .entry(class)
                    .or_default()
                    .extend(self.value(trial).map(|value| (trial.client as u32, trial.server as u32, value)));
            }
        }
        let pairs_of_nodes = |values: &[(u32, u32, f64)]| {
            let ranks =
                |&(a, b, _): &(u32, u32, f64)| BTreeSet::from([a, b].map(|nic| self.nics[nic as usize].rank));
            BTreeSet::from_iter(values.iter().map(ranks)).len()
        };
        classes.retain(|class, values| class.1.is_none() || pairs_of_nodes(values) >= LEAST_PAIRS_OF_A_CLASS);
        let limit = |(class, values): (Class, Vec<(u32, u32, f64)>)| {
            let ([one, other], hops) = &class;
            let kinds = if one == other { one.clone() } else { format!("{one} to {other}") };
            let name = match hops {
                Some(0) | None => kinds,
                Some(hops) => format!("{kinds}, through {} switches", hops + 1),
            };
            let is_software = values.iter().any(|value| self.nics[value.0 as usize].pci_id.is_none());
            (class, limit_of_peers(self.case, self.limits, is_software, &values, name))
        };
        classes.into_iter().map(limit).collect()
    }

    fn class_of(&self, trial: &Trial) -> Class {
        let [client, server] = trial.ends().map(|end| &self.nics[end]);
        let shared = client.switches.iter().zip(&server.switches).take_while(|(a, b)| a == b).count();
        let mut kinds = [client.kind(), server.kind()];
        kinds.sort();
        (kinds, Some(client.switches.len() + server.switches.len() - 2 * shared))
    }

    pub(super) fn metric(&self) -> &'static str {
        if self.case.better() == Better::Higher { BANDWIDTH } else { LATENCY }
    }

    pub(super) fn value(&self, trial: &Trial) -> Option<f64> {
        trial.values.get(self.metric()).copied()
    }

    fn floor(&self, trial: &Trial) -> Option<(f64, String)> {
        let [client, server] =
            trial.ends().map(|end| &self.nics[end]).map(|nic| nic.pci_id.as_ref().and(nic.gbit_per_s));
        // A port that came up below its twin's rate must not lower its own floor.
        let is_one_chip = self.nics[trial.client].pci_id == self.nics[trial.server].pci_id;
        let (rate, share) = (
            if is_one_chip { client?.max(server?) } else { client?.min(server?) },
            self.limits.floor.unwrap_or(LEAST_OF_LINE_RATE),
        );
        let (ways, words) = if self.case.is_bidirectional { (2.0, ", each way") } else { (1.0, "") };
        (self.case.better() == Better::Higher && self.case.size_bytes >= LARGE_BYTES && share > 0.0)
            .then(|| (share * ways * rate, format!("{share} x the line rate of {rate} Gb/s{words}")))
    }

    /// The strictest of those that hold for it.
    pub(super) fn limit(&self, trial: &Trial) -> Limit {
        let (better, (kinds, hops)) = (self.case.better(), self.class_of(trial));
        // A retest may join kinds that no two pairs of the sweep had.
        let loosest = || {
            self.of_peers
                .values()
                .filter(|limit| trial.is_retest && limit.bound.is_some())
                .max_by(|a, b| better.best_first(a.bound.unwrap_or_default(), b.bound.unwrap_or_default()))
        };
        let own = [hops, None].into_iter().find_map(|hops| self.of_peers.get(&(kinds.clone(), hops)));
        let none =
            || Limit { class: kinds[0].clone(), median: None, bound: None, source: "none applies".into() };
        let mut limit =
            own.filter(|own| own.bound.is_some()).or_else(loosest).or(own).cloned().unwrap_or_else(none);
        if let Some((bound, source)) = configured(self.case, self.limits).or_else(|| self.floor(trial))
            && limit.bound.is_none_or(|of_peers| better.meets(bound, of_peers))
        {
            (limit.bound, limit.source) = (Some(bound), source);
        }
        limit
    }

    pub(super) fn is_good(&self, trial: &Trial) -> bool {
        trial.fault.is_none()
            && self.value(trial).is_some_and(|value| {
                self.limit(trial).bound.is_none_or(|bound| self.case.better().meets(value, bound))
            })
    }

    /// No run gave a result, so more of this program would only cost time.
    pub fn is_hopeless(&self) -> bool {
        !self.trials.is_empty() && self.trials.iter().all(|trial| trial.fault.is_some())
    }
}
