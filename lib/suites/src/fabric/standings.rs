//! The figures of groups, nodes and devices, held against those of their like. As with a series, rank 0 picks its
//! retests with this and the report its verdicts.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::check::Status;
use cvs_judge::figures::{Figures, Row};
use cvs_model::plan::Endpoint;
use cvs_model::record::{Figure, Record};
use cvs_model::text::counted;
use cvs_model::{hostlist, size};

use super::bounds::Bounds;
use super::{Carrier, SUITE, Settings, Shape, Test};

/// Good subjects that are measured again, for each class that has a suspect.
const CONTROLS: usize = 2;

/// What the ranks of a trial measured at one time, by rank.
pub type Attempt<'a> = BTreeMap<u32, &'a Figure>;

/// The variant, the class and the size.
type Class<'a> = (&'a str, &'a str, u32);

/// One thing that has a value: a trial, or a device in one.
#[derive(Default)]
pub struct Subject<'a> {
    attempts: BTreeMap<u8, Attempt<'a>>,
    control: Attempt<'a>,
    /// The wrong results that each rank got, and from whom.
    pub wrong: Vec<(u32, &'a Figure)>,
}

impl<'a> Subject<'a> {
    pub fn sweep(&self) -> &Attempt<'a> {
        self.attempts.values().next().expect("a subject has an attempt")
    }

    pub fn figure(&self) -> &'a Figure {
        self.sweep().values().next().expect("an attempt has a rank")
    }

    fn class(&self) -> Class<'a> {
        let figure = self.figure();
        (&figure.variant, &figure.class, figure.size)
    }
}

pub struct Standings<'a> {
    pub(super) test: Test,
    settings: &'a Settings,
    pub(super) ranks: &'a [Endpoint],
    pub(super) subjects: Vec<Subject<'a>>,
    bounds: BTreeMap<Class<'a>, Bounds>,
    /// By class, the worst value that a good subject gave when it was measured again, if that fell short.
    unsteady: BTreeMap<Class<'a>, f64>,
}

impl<'a> Standings<'a> {
    pub fn new(
        test: Test,
        settings: &'a Settings,
        ranks: &'a [Endpoint],
        records: impl IntoIterator<Item = (u32, &'a [Record])>,
    ) -> Standings<'a> {
        let mut subjects: BTreeMap<_, Subject> = BTreeMap::new();
        for (rank, record) in
            records.into_iter().flat_map(|(rank, own)| own.iter().map(move |record| (rank, record)))
        {
            let Record::Figure(figure) = record else { continue };
            if figure.test != test.name()
                || !(figure.wrong > 0 || (figure.value.is_finite() && figure.value > 0.0))
            {
                continue;
            }
            let subject = subjects.entry((&figure.variant, &figure.trial, &figure.device)).or_default();
            subject.wrong.extend((figure.wrong > 0).then_some((rank, figure)));
            if figure.control {
                subject.control.insert(rank, figure);
                continue;
            }
            // A sweep that was made again takes the place of the earlier one's retests.
            subject.attempts.retain(|&attempt, of_ranks| {
                of_ranks.retain(|&other, _| attempt < figure.attempt || other != rank);
                !of_ranks.is_empty()
            });
            subject.attempts.entry(figure.attempt).or_default().insert(rank, figure);
        }
        let mut subjects =
            Vec::from_iter(subjects.into_values().filter(|subject| !subject.attempts.is_empty()));
        subjects.sort_by(|a, b| hostlist::natural_order(&a.figure().trial, &b.figure().trial));
        let mut standings =
            Standings { test, settings, ranks, subjects, bounds: BTreeMap::new(), unsteady: BTreeMap::new() };
        standings.bounds = standings.bounds();
        // A control of a node measures its bad parts too.
        let is_a_failed_control = |subject: &&Subject| {
            standings.passes(subject, subject.sweep())
                && !subject.control.is_empty()
                && !standings.passes(subject, &subject.control)
        };
        let controls = standings.subjects.iter().filter(is_a_failed_control);
        let mut controls =
            Vec::from_iter(controls.map(|subject| (subject.class(), standings.value(&subject.control))));
        controls.sort_by(|a, b| test.better().best_first(a.1, b.1));
        standings.unsteady = controls.into_iter().collect();
        standings
    }

    fn bounds(&self) -> BTreeMap<Class<'a>, Bounds> {
        let mut classes: BTreeMap<Class, Vec<(u32, u32, f64)>> = BTreeMap::new();
        for (index, subject) in (0..).zip(&self.subjects) {
            classes.entry(subject.class()).or_default().push((index, index, self.value(subject.sweep())));
        }
        let peers = match self.test {
            Test::Memory => "peers",
            Test::GpuMemory => "GPUs",
            _ => "scopes",
        };
        let bounds = |(&class, own): (&Class<'a>, &Vec<(u32, u32, f64)>)| {
            let mut bounds = Bounds::new(self.test, self.settings, own, peers);
            bounds.of_peers.take_if(|_| own.len() == 1);
            // A group must also do as well as larger ones: it may have no equal, or share a scope with all its equals.
            let larger = classes.range(class..=(class.0, class.1, u32::MAX)).skip(1);
            let of_larger = Bounds::new(
                self.test,
                self.settings,
                &Vec::from_iter(larger.flat_map(|(_, values)| values).copied()),
                "larger scopes",
            );
            if of_larger.of_peers.as_ref().is_some_and(|theirs| {
                bounds.of_peers.as_ref().is_none_or(|own| self.test.better().meets(theirs.0, own.0))
            }) {
                (bounds.median, bounds.of_peers) = (of_larger.median, of_larger.of_peers);
            }
            // A limit on memory bandwidth is the whole node's.
            let is_a_part =
                self.test == Test::Memory && self.subjects[own[0].0 as usize].figure().device.is_some();
            bounds.fixed.take_if(|_| is_a_part);
            (class, bounds)
        };
        classes.iter().map(bounds).collect()
    }

    /// A collective takes as long as its slowest rank.
    fn value(&self, attempt: &Attempt) -> f64 {
        let values = attempt.values().map(|figure| figure.value);
        match self.test.shape() {
            Shape::ScopePairs => values.sum::<f64>() / attempt.len() as f64,
            _ => values.max_by(|a, b| self.test.better().best_first(*a, *b)).unwrap_or(f64::NAN),
        }
    }

    pub(super) fn meets(&self, subject: &Subject, value: f64) -> bool {
        self.bounds[&subject.class()].are_met_by(value) == (true, true)
    }

    fn passes(&self, subject: &Subject, attempt: &Attempt) -> bool {
        self.meets(subject, self.value(attempt))
    }

    /// The first attempt that passed, or else the last. A retest measures the good parts of a node again too.
    pub(super) fn counted<'s>(&self, subject: &'s Subject<'a>) -> (u8, &'s Attempt<'a>) {
        let passed = subject.attempts.iter().find(|(_, attempt)| self.passes(subject, attempt));
        let (number, attempt) =
            passed.or(subject.attempts.last_key_value()).expect("a subject has an attempt");
        (*number, attempt)
    }

    fn suspects(&self) -> impl Iterator<Item = &Subject<'a>> {
        self.subjects
            .iter()
            .filter(|subject| subject.wrong.is_empty() && !self.passes(subject, self.counted(subject).1))
    }

    /// The names of the trials that have a suspect which has not had retest number `attempt`.
    pub fn due_for_retest(&self, attempt: u8) -> BTreeSet<&'a str> {
        let due = self.suspects().filter(|subject| self.counted(subject).0 < attempt);
        due.map(|subject| subject.figure().trial.as_str()).collect()
    }

    /// Those of trials that passed, to be measured again beside suspects that their retests did not clear.
    pub fn controls(&self) -> BTreeSet<&'a str> {
        let suspects =
            Vec::from_iter(self.suspects().filter(|_| self.settings.limits.tolerance(self.test).is_none()));
        let good_of = |class: Class<'a>| {
            let good = self
                .subjects
                .iter()
                .filter(move |subject| subject.class() == class && self.passes(subject, subject.sweep()));
            good.take(CONTROLS).map(|subject| subject.figure().trial.as_str())
        };
        BTreeSet::from_iter(suspects.iter().map(|subject| subject.class()))
            .into_iter()
            .flat_map(good_of)
            .collect()
    }

    /// `finished` says whether a rank got to the end, and so had its retests.
    pub(super) fn status(&self, subject: &Subject<'a>, finished: &dyn Fn(u32) -> bool) -> Status {
        let ((number, attempt), bounds) = (self.counted(subject), &self.bounds[&subject.class()]);
        let value = self.value(attempt);
        // As with a pair, one rank's wait holds up another.
        let waited = attempt.values().map(|figure| f64::from(figure.cpu_wait)).fold(0.0, f64::max)
            * attempt.len().min(2) as f64;
        let is_like_a_control =
            |&control: &f64| self.test.better().meets(value, super::bounds::near(self.test, control));
        let may_be_noise = self.settings.limits.tolerance(self.test).is_none()
            && (self.unsteady.get(&subject.class()).is_some_and(is_like_a_control)
                || bounds.blame_the_scheduler(self.test, self.settings, value, waited));
        match bounds.are_met_by(value) {
            _ if !subject.wrong.is_empty() => Status::Fail,
            (true, true) => Status::Pass,
            _ if self.settings.retest && number == 0 && !attempt.keys().all(|&rank| finished(rank)) => {
                Status::Unknown
            }
            (true, false) if may_be_noise => Status::Warn,
            _ => Status::Fail,
        }
    }

    pub(super) fn nodes(&self, ranks: impl IntoIterator<Item = u32>) -> Vec<String> {
        let mut nodes = Vec::from_iter(
            ranks.into_iter().filter_map(|rank| Some(self.ranks.get(rank as usize)?.node.clone())),
        );
        nodes.sort_by(|a, b| hostlist::natural_order(a, b));
        nodes.dedup();
        nodes
    }

    /// Each variant's figures, and the subject of each row.
    pub(super) fn figures(&self, finished: &dyn Fn(u32) -> bool) -> Vec<(Figures, Vec<&Subject<'a>>)> {
        let of_variant = |variant: &str| {
            let subjects =
                Vec::from_iter(self.subjects.iter().filter(|subject| subject.class().0 == variant));
            let classes = Vec::from_iter(self.bounds.iter().filter(|(class, _)| class.0 == variant));
            let row = |subject: &&Subject<'a>| {
                let ((number, attempt), figure) = (self.counted(subject), subject.figure());
                let (nodes, value) = (self.nodes(subject.sweep().keys().copied()), self.value(attempt));
                let is_of_a_node = self.test.shape() == Shape::Nodes;
                Row {
                    label: match is_of_a_node {
                        true => Vec::from_iter(nodes.iter().chain(&figure.device).cloned()).join(" "),
                        false => format!("{} ({})", figure.trial, hostlist::fold(&nodes)),
                    },
                    nodes,
                    device: figure.device.clone(),
                    group: (!is_of_a_node).then(|| figure.trial.clone()),
                    class: classes.iter().position(|(class, _)| **class == subject.class()),
                    value,
                    first: (number > 0).then(|| self.value(subject.sweep())),
                    sum: (self.test == Test::Bisection && self.settings.is_simultaneous(self.test))
                        .then_some(value * attempt.len() as f64),
                    status: self.status(subject, finished),
                }
            };
            let size_bytes = subjects[0].figure().size_bytes;
            let figures = Figures {
                suite: SUITE,
                test: self.test.name(),
                metric: self.test.metric(),
                unit: self.test.unit(),
                better: self.test.better(),
                size_bytes,
                variant: variant.into(),
                rail: self.settings.rail.clone(),
                method: self.method(size_bytes),
                rows: subjects.iter().map(row).collect(),
                limits: classes.iter().map(|(class, bounds)| bounds.limit(self.name_of(class))).collect(),
            };
            (figures, subjects)
        };
        BTreeSet::from_iter(self.bounds.keys().map(|class| class.0)).into_iter().map(of_variant).collect()
    }

    fn name_of(&self, &(_, class, size): &Class) -> String {
        match self.test.shape() {
            Shape::Nodes => class.into(),
            Shape::ScopePairs => counted(size as usize, "pair"),
            _ => format!("{} {class}", counted(size as usize, "rank")).trim_end().into(),
        }
    }

    fn method(&self, bytes: u64) -> String {
        let (times, size) = (self.settings.load(self.test).times, size::format(bytes));
        match (self.test, self.test.carrier()) {
            (Test::Memory, _) => {
                format!("The best of {times} passes over arrays of {size}, with bytes counted as STREAM does")
            }
            (Test::GpuMemory, _) => {
                format!("{times} copies of {size} between the GPU and pinned host memory")
            }
            (Test::Bisection, _) => format!(
                "The mean of each direction of each pair, with all at work: {times} messages of {size}"
            ),
            (Test::Barrier, _) => format!("One of {times} barriers: the slowest rank's median batch"),
            (_, Carrier::Nccl) => format!(
                "Bus bandwidth, as rccl-tests counts it, of {times} operations on {size}: the slowest rank's median batch"
            ),
            _ => format!("One of {times} operations on {size}: the slowest rank's median batch"),
        }
    }
}
