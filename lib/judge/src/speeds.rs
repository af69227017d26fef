//! Values against their limits, with their retests. A rank picks its retests with this and the report its verdicts,
//! so the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::text::figure;
use itertools::Itertools;

use crate::check::Status;
use crate::limit::{Better, Bound, Limit};
use crate::observation::Symptom;
use crate::peers::{Sample, Tolerance};
use crate::subject::Subject;

/// Controls this close to the median, and the best twice as far, show a quiet cluster and excuse nothing.
const USUAL_SCATTER: f64 = 0.06;
/// However much the controls scatter, they widen a bound by no more than this share.
const MOST_SCATTER_ALLOWANCE: f64 = 0.2;

/// Of a slow launch. With its first try that makes three values, of which the most decide.
pub const RETESTS: u32 = 2;

/// The share of a try from which a wait for a CPU can make a healthy value slow.
pub const NOTABLE_WAIT: f32 = 0.03;

/// What a value is of.
#[derive(Clone, Debug)]
pub struct Part {
    pub subject: Subject,
    /// It tells apart the parts of one subject, such as the ranks of a node.
    pub label: String,
    /// From the top of the topology down to the leaf.
    pub switches: Vec<String>,
    /// Where one test has NICs of several rails.
    pub rail: Option<usize>,
}

impl From<Subject> for Part {
    fn from(subject: Subject) -> Part {
        Part { subject, label: String::new(), switches: Vec::new(), rail: None }
    }
}

/// Values that are held to the same limits.
#[derive(Clone, Debug, Default)]
pub struct Class {
    /// For the reader. Classes of one name and work are peers, in whichever step.
    pub name: String,
    /// What was measured. A bound that was missed also holds for later values of the same work.
    pub work: String,
    pub better: Better,
    /// From the config or the hardware.
    pub fixed: Option<Bound>,
    pub tolerance: Option<Tolerance>,
    /// What the peers' bound is taken from: not the retests, so that no suspect is its own measure.
    pub samples: Vec<Sample>,
    /// The class whose peers' bound holds too.
    pub also: Option<usize>,
    /// The class whose peers' bound gives a warning, where this one has none.
    pub else_warned_by: Option<usize>,
    /// Its fixed bound is ours, and gives only a warning.
    pub only_warns: bool,
    /// From this value up, a wait for a CPU shows in it.
    pub needs_cpu_from: Option<f64>,
    /// It owes no limit on speed, and its own is none: its values are a loss or a dip, or are only ranked.
    pub is_no_speed: bool,
}

/// All the values of one thing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tries {
    pub first: f64,
    /// Of those that a retest could still follow.
    pub best: f64,
    pub latest: f64,
    pub count: u8,
    /// The worst first, and 0 where there are fewer. Three tell whether most of up to five values are slow.
    pub worst: [f32; 3],
}

impl Tries {
    pub fn of(better: Better, values: impl IntoIterator<Item = f64>) -> Tries {
        values.into_iter().fold(Tries::default(), |tries, value| tries.and(better, value, false))
    }

    /// With one more value. `is_last` says that it had its last chance.
    pub fn and(self, better: Better, value: f64, is_last: bool) -> Tries {
        let is_best = self.count == 0 || (!is_last && better.meets(value, self.best));
        let [a, b, c] = self.worst;
        let worst =
            match self.worst.iter().position(|&other| other == 0.0 || better.meets(other.into(), value)) {
                Some(0) => [value as f32, a, b],
                Some(1) => [a, value as f32, b],
                Some(_) => [a, b, value as f32],
                None => [a, b, c],
            };
        Tries {
            worst,
            first: if self.count == 0 { value } else { self.first },
            best: if is_best { value } else { self.best },
            latest: value,
            count: self.count.saturating_add(1),
        }
    }
}

/// Small, since 1,024 nodes give a million for each rail. The numbers index the tables of the speeds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    pub part: u32,
    /// Where it is from `part` to this one.
    pub peer: Option<u32>,
    pub class: u32,
    pub tries: Tries,
    /// The share of the latest try's time that went to waiting for a CPU.
    pub cpu_wait: f32,
    /// Some try lost time so, which explains a slow value among good ones.
    pub has_waited: bool,
    /// What made the latest try worthless.
    pub flaw: Option<Symptom>,
    /// A bad value would prove nothing, since its retests did not come.
    pub is_unconfirmed: bool,
    /// There were too many suspects for it to be retested alone.
    pub was_retest_crowded: bool,
    /// It was measured only to tell a suspect from its partner.
    pub is_retest: bool,
}

impl Row {
    pub fn new(part: usize, class: usize, tries: Tries) -> Row {
        Row { part: part as u32, class: class as u32, tries, ..Row::default() }
    }

    /// Of a row with no peer, its part twice.
    pub fn ends(&self) -> (u32, u32) {
        (self.part, self.peer.unwrap_or(self.part))
    }
}

/// One of the transfers whose mean a row has.
#[derive(Clone, Copy, Debug)]
pub struct Leg {
    pub row: usize,
    pub from: u32,
    pub to: u32,
    pub value: f64,
    pub is_wrong: bool,
}

/// What a row gave when its round of the sweep was run again, with all that round's traffic.
#[derive(Clone, Copy, Debug)]
pub struct Repeat {
    pub value: f64,
    pub cpu_wait: f32,
}

#[derive(Clone, Debug, Default)]
pub struct Speeds {
    pub parts: Vec<Part>,
    pub classes: Vec<Class>,
    pub rows: Vec<Row>,
    pub legs: Vec<Leg>,
    /// What rows gave when they were measured again beside the suspects.
    pub controls: Vec<(usize, f64)>,
    /// By row.
    pub repeats: BTreeMap<usize, Vec<Repeat>>,
    /// The rows that ran at once in the sweep, where there are repeats. With none, all of them did.
    pub rounds: Vec<Vec<usize>>,
    /// Further rounds that filled one uplink, with what each of their rows gave.
    pub fills: Vec<Vec<(usize, f64)>>,
    /// The flows between two leaves are known to be spread over several routes.
    pub has_several_routes: bool,
    /// Beside other traffic a value may be this many times lower, by the fabric's design.
    pub oversubscription: Option<f64>,
    /// Each direction of a pair has a row of its own.
    pub is_directed: bool,
}

impl Speeds {
    pub fn add_part(&mut self, part: impl Into<Part>) -> usize {
        self.parts.push(part.into());
        self.parts.len() - 1
    }

    /// The place of the class of that name and work, which is added if it is new.
    pub fn class(&mut self, class: Class) -> usize {
        let known =
            self.classes.iter().position(|other| (&other.name, &other.work) == (&class.name, &class.work));
        known.unwrap_or_else(|| {
            self.classes.push(class);
            self.classes.len() - 1
        })
    }

    /// Adds a row whose first value counts among its class's peers.
    pub fn add_peer(&mut self, row: Row) {
        let sample = (row.part, row.ends().1, row.tries.first);
        self.classes[row.class as usize].samples.extend((row.tries.count > 0).then_some(sample));
        self.rows.push(row);
    }

    pub fn subject(&self, part: u32) -> &Subject {
        &self.parts[part as usize].subject
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Good,
    Missing,
    /// Bad, and its retests did not come.
    Unconfirmed,
    /// Slow, but good parts did no better, or it waited for a CPU.
    Noise,
    /// Slow, against a bound that only warns.
    Outlier,
    Slow,
    /// It has a flaw.
    Broken,
}

impl Standing {
    pub fn status(self) -> Status {
        match self {
            Standing::Good => Status::Pass,
            Standing::Missing | Standing::Unconfirmed => Status::Unknown,
            Standing::Noise | Standing::Outlier => Status::Warn,
            Standing::Slow | Standing::Broken => Status::Fail,
        }
    }
}

/// What the values of a class are held to, beside its fixed bound.
#[derive(Clone, Default)]
struct Peers {
    median: Option<f64>,
    bound: Option<Bound>,
    only_warn: bool,
    /// Most of them miss the fixed bound.
    miss_the_fixed: bool,
    /// What the controls excuse.
    lenient: Option<f64>,
}

#[derive(Default)]
pub struct Standings {
    pub speeds: Speeds,
    /// By class.
    peers: Vec<Peers>,
}

impl Standings {
    /// Nothing of an import can be measured again, so there its peers only warn of a value.
    pub fn new(mut speeds: Speeds, is_import: bool) -> Standings {
        let controls =
            speeds.controls.iter().map(|&(row, value)| (speeds.rows[row].class, value)).into_group_map();
        let own = Vec::from_iter((0..).zip(&mut speeds.classes).map(|(index, class)| {
            let controls = controls.get(&index).map_or(&[][..], Vec::as_slice);
            let (samples, better) = (std::mem::take(&mut class.samples), class.better);
            let median =
                class.tolerance.as_ref().and_then(|rule| rule.healthy_median(better, &samples, controls));
            let bound = class.tolerance.as_ref().and_then(|rule| rule.bound(better, &samples, median?));
            let misses =
                |seen: &&Sample| class.fixed.as_ref().is_some_and(|fixed| !better.meets(seen.2, fixed.0));
            let miss_the_fixed = 2 * samples.iter().filter(misses).count() > samples.len();
            Peers { median, bound, only_warn: is_import, miss_the_fixed, lenient: None }
        }));
        let peers = |(class, peers): (&Class, &Peers)| {
            let is_stricter = |other: &&Peers| {
                other.bound.as_ref().is_some_and(|theirs| {
                    peers.bound.as_ref().is_none_or(|own| class.better.meets(theirs.0, own.0))
                })
            };
            let also = class
                .also
                .map(|other| &own[other])
                .filter(|other| is_stricter(other) || peers.median.is_none());
            let warning = class.else_warned_by.filter(|_| peers.bound.is_none()).map(|other| &own[other]);
            let Peers { median, bound, .. } = also.or(warning).unwrap_or(peers).clone();
            Peers { median, bound, only_warn: is_import || warning.is_some(), ..peers.clone() }
        };
        let mut standings = Standings { peers: speeds.classes.iter().zip(&own).map(peers).collect(), speeds };
        let mut controls: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
        // A control of a node measures its bad parts too.
        for &(row, value) in &standings.speeds.controls {
            let Row { class, tries, .. } = standings.speeds.rows[row];
            if standings.meets(class, tries.first) {
                controls.entry(class as usize).or_default().push(value);
            }
        }
        for (class, values) in controls {
            standings.peers[class].lenient = standings.bound_of_controls(class, values);
        }
        standings
    }

    /// Near the poor quartile of the controls, so that one hiccup of a good part excuses nobody, and wider by twice
    /// their scatter.
    fn bound_of_controls(&self, class: usize, mut values: Vec<f64>) -> Option<f64> {
        let (Class { better, tolerance, .. }, median) =
            (&self.speeds.classes[class], self.peers[class].median?);
        values.sort_by(|a, b| better.best_first(*b, *a));
        let (poor, good) = (values[values.len() / 4], values[3 * values.len() / 4]);
        let is_steady = (poor / median - 1.0).abs() <= USUAL_SCATTER
            && (good / median - 1.0).abs() <= 2.0 * USUAL_SCATTER;
        let widest = poor * MOST_SCATTER_ALLOWANCE;
        (!is_steady).then_some(
            tolerance.as_ref()?.near(*better, poor)? + (2.0 * (poor - good)).clamp(-widest, widest),
        )
    }

    pub fn class(&self, row: usize) -> &Class {
        &self.speeds.classes[self.speeds.rows[row].class as usize]
    }

    /// Whether a value meets the fixed bound, and its peers'.
    fn meets_each(&self, class: u32, value: f64) -> (bool, bool) {
        let (Class { better, fixed, .. }, peers) =
            (&self.speeds.classes[class as usize], &self.peers[class as usize]);
        let meets = |bound: &Option<Bound>| bound.as_ref().is_none_or(|bound| better.meets(value, bound.0));
        (meets(fixed), meets(&peers.bound))
    }

    pub fn meets(&self, class: u32, value: f64) -> bool {
        self.meets_each(class, value) == (true, true)
    }

    /// The value that counts: a slow one if most are slow, and else a good one. The latest goes first.
    pub fn value(&self, row: usize) -> Option<f64> {
        let Row { class, tries: Tries { first, best, latest, count, worst }, .. } = self.speeds.rows[row];
        if count < 2 {
            return (count > 0).then_some(latest);
        }
        let is_good = !self.is_mostly_slow(row);
        let telling = [latest, first, best, worst[0].into()]
            .into_iter()
            .find(|&value| self.meets(class, value) == is_good);
        Some(telling.unwrap_or(latest))
    }

    fn is_mostly_slow(&self, row: usize) -> bool {
        let Row { class, tries, has_waited, .. } = self.speeds.rows[row];
        let middle = tries.worst.get(usize::from(tries.count / 2)).filter(|value| **value > 0.0);
        !has_waited && middle.is_some_and(|&value| !self.meets(class, value.into()))
    }

    /// Most of its values are slow, and some are good.
    pub fn is_slow_at_times(&self, row: usize) -> bool {
        let Row { class, tries, .. } = self.speeds.rows[row];
        self.is_mostly_slow(row)
            && [tries.best, tries.latest].into_iter().any(|value| self.meets(class, value))
    }

    /// The first value, where that of a retest counts.
    pub fn first(&self, row: usize) -> Option<f64> {
        let Row { class, tries, .. } = self.speeds.rows[row];
        (tries.count > 1 && !self.meets(class, tries.first)).then_some(tries.first)
    }

    pub fn of(&self, row: usize) -> Standing {
        let Row { class, cpu_wait, flaw, is_unconfirmed, .. } = self.speeds.rows[row];
        let (own, peers) = (self.class(row), &self.peers[class as usize]);
        let value = match (flaw, self.value(row)) {
            (Some(Symptom::Broke), _) if is_unconfirmed => return Standing::Unconfirmed,
            (Some(_), _) => return Standing::Broken,
            (None, None) => return Standing::Missing,
            (None, Some(value)) => value,
        };
        let may_be_noise = || {
            let waited = self.shows_a_wait(row, value) && self.is_explained_by_a_wait(row, value, cpu_wait);
            let is_excused = |bound| own.better.meets(value, bound) || self.is_slow_at_times(row);
            !is_by_the_best(own) && (waited || peers.lenient.is_some_and(is_excused))
        };
        match self.meets_each(class, value) {
            (true, true) => Standing::Good,
            _ if is_unconfirmed => Standing::Unconfirmed,
            (true, false) if peers.only_warn => Standing::Outlier,
            (true, false) if may_be_noise() => Standing::Noise,
            _ if own.only_warns => Standing::Outlier,
            _ => Standing::Slow,
        }
    }

    pub(crate) fn shows_a_wait(&self, row: usize, value: f64) -> bool {
        self.class(row).needs_cpu_from.is_some_and(|least| value >= least)
    }

    /// It would have been as good as its peers, but for the time that it waited for a CPU.
    pub(crate) fn is_explained_by_a_wait(&self, row: usize, value: f64, cpu_wait: f32) -> bool {
        let running = (1.0 - f64::from(cpu_wait)).max(0.0);
        let unhindered =
            if self.class(row).better == Better::Lower { value * running } else { value / running };
        cpu_wait > 0.0 && self.meets_each(self.speeds.rows[row].class, unhindered).1
    }

    /// For a suite that retests only until it knows: it was slow at first, and its values so far disagree.
    pub fn is_undecided(&self, row: usize) -> bool {
        let count = u32::from(self.speeds.rows[row].tries.count);
        let is_open = self.is_suspect(row) && self.disagrees(row);
        self.first(row).is_some()
            && ((count == RETESTS && self.of(row) == Standing::Good) || (count <= RETESTS + 1 && is_open))
    }

    fn disagrees(&self, row: usize) -> bool {
        let Tries { best, latest, worst, .. } = self.speeds.rows[row].tries;
        [worst[0].into(), best].into_iter().any(|earlier: f64| (latest / earlier - 1.0).abs() > USUAL_SCATTER)
    }

    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.speeds.rows.len()
    }

    pub fn misses_the_fixed(&self, row: usize) -> bool {
        self.value(row).is_some_and(|value| !self.meets_each(self.speeds.rows[row].class, value).0)
    }

    /// It is slow beside the level that good peers repeat.
    pub fn is_outdone(&self, row: usize) -> bool {
        let Row { class, flaw, .. } = self.speeds.rows[row];
        let is_slow = self.value(row).is_some_and(|value| !self.meets_each(class, value).1);
        is_slow && flaw.is_none() && !is_by_the_best(self.class(row))
    }

    /// It misses a fixed bound as most of its peers do, and is no slower than they are.
    pub fn is_shared(&self, row: usize) -> bool {
        let class = self.speeds.rows[row].class;
        self.peers[class as usize].miss_the_fixed
            && self.value(row).is_some_and(|value| self.meets_each(class, value) == (false, true))
    }

    /// The nodes whose every speed with another node was held to nothing. Peers are no yardstick unless some of them
    /// have another node than these.
    pub fn unjudged_nodes(&self) -> BTreeSet<&String> {
        let Speeds { rows, classes, .. } = &self.speeds;
        let nodes = |row: &Row| {
            let (part, peer) = row.ends();
            self.speeds.subject(part).nodes.iter().chain(&self.speeds.subject(peer).nodes)
        };
        let is_between = |row: &&Row| {
            row.tries.count > 0 && !classes[row.class as usize].is_no_speed && !nodes(row).all_equal()
        };
        let is_judged = Vec::from_iter((0..).zip(classes).map(|(index, class)| {
            let own = || rows.iter().filter(|row| row.class == index).filter(is_between);
            let has_a_third =
                || own().any(|row| row.peer.is_none()) || own().flat_map(nodes).unique().nth(2).is_some();
            class.fixed.is_some() || (self.peers[index as usize].bound.is_some() && has_a_third())
        }));
        if !is_judged.contains(&false) {
            return BTreeSet::new();
        }
        let nodes_of = |judged: bool| {
            let rows = rows.iter().filter(|row| is_judged[row.class as usize] == judged);
            BTreeSet::from_iter(rows.filter(is_between).flat_map(nodes))
        };
        let unjudged = nodes_of(false);
        if unjudged.is_empty() { unjudged } else { &unjudged - &nodes_of(true) }
    }

    pub fn limit(&self, class: usize) -> Limit {
        let (own, peers) = (&self.speeds.classes[class], &self.peers[class]);
        let both = own.fixed.iter().chain(&peers.bound);
        let (bound, source) =
            both.reduce(|a, b| if own.better.meets(a.0, b.0) { a } else { b }).cloned().unzip();
        let source = source.unwrap_or("none applies".into());
        Limit { class: own.name.clone(), median: peers.median, bound, source }
    }

    pub fn limit_of(&self, row: usize) -> Limit {
        self.limit(self.speeds.rows[row].class as usize)
    }

    /// A value beside what it was held against.
    pub fn against(&self, row: usize, unit: &str) -> String {
        let (Limit { median, bound, source, .. }, value) = (self.limit_of(row), self.value(row));
        let against =
            match median.zip(bound).filter(|&(median, bound)| self.class(row).better.meets(median, bound)) {
                Some((median, _)) => format!("a median of {}", figure(median)),
                None => format!("a limit of {} ({source})", bound.map(figure).unwrap_or_default()),
            };
        format!("{} {unit} against {against}", value.map(figure).unwrap_or_default())
    }

    /// It misses a bound, and has no flaw: no retest clears wrong data.
    fn is_suspect(&self, row: usize) -> bool {
        let Row { class, flaw, .. } = self.speeds.rows[row];
        flaw.is_none() && self.value(row).is_some_and(|value| !self.meets(class, value))
    }

    pub fn suspects(&self) -> impl Iterator<Item = usize> {
        self.rows().filter(|&row| self.is_suspect(row))
    }

    /// The rows that were slow at first. One good retest does not clear them, since all their values count.
    pub fn slow_at_first(&self) -> impl Iterator<Item = usize> {
        let is_slow =
            |row: &Row| row.flaw.is_none() && row.tries.count > 0 && !self.meets(row.class, row.tries.first);
        self.speeds.rows.iter().positions(is_slow)
    }

    /// Those of them that have not had retest number `attempt`. One more than the `usual` is for the suspects whose
    /// values disagree: among a million, some have a hiccup several times running.
    pub fn due_for_retest(&self, attempt: u8, usual: u8) -> impl Iterator<Item = usize> {
        self.slow_at_first().filter(move |&row| {
            let is_open = || self.is_suspect(row) && self.disagrees(row);
            self.speeds.rows[row].tries.count <= attempt && (attempt <= usual || is_open())
        })
    }

    /// For each class that has a suspect, `count` rows that were good at once, to be measured again beside it.
    pub fn controls(&self, count: usize) -> Vec<usize> {
        let suspects = self.suspects().filter(|&row| !is_by_the_best(self.class(row)));
        let suspects = suspects.map(|row| self.speeds.rows[row]).collect_vec();
        let classes = BTreeSet::from_iter(suspects.iter().map(|row| row.class));
        // A part that is slow at times has good rows too, and as its own control it would excuse itself.
        let of_part = suspects.iter().flat_map(|row| <[u32; 2]>::from(row.ends())).counts();
        let suspicion = |row: usize| {
            let ends = <[u32; 2]>::from(self.speeds.rows[row].ends());
            ends.iter().filter_map(|end| of_part.get(end)).max().copied().unwrap_or(0)
        };
        let is_good = |&row: &usize| self.of(row) == Standing::Good && self.first(row).is_none();
        let of_classes = self.speeds.rows.iter().positions(|row| classes.contains(&row.class));
        let good = of_classes.filter(is_good).into_group_map_by(|&row| self.speeds.rows[row].class);
        let spread = |good: &Vec<usize>| {
            // One suspect partner gives a part two suspect directions.
            let most = good.iter().map(|&row| suspicion(row)).min().unwrap_or(0) + 2;
            let good = good.iter().copied().filter(|&row| suspicion(row) <= most).collect_vec();
            Vec::from_iter(good.iter().copied().step_by((good.len() / count).max(1)).cycle().take(count))
        };
        classes.iter().filter_map(|class| good.get(class)).flat_map(spread).collect()
    }
}

/// ClusterKit's rule excuses nothing.
fn is_by_the_best(class: &Class) -> bool {
    class.tolerance.as_ref().is_some_and(|tolerance| tolerance.of_best.is_some())
}
