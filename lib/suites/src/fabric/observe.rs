//! From the records of each sweep to one measurement a test.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use cvs_judge::speeds::Row;
use cvs_judge::{
    Better, Check, Class, Event, Kind, Measurement, Miss, Observation, Seen, Speeds, Standings, Status,
    Style, Subject, Symptom, Tolerance, Tries, Uses,
};
use cvs_model::plan::{Endpoint, Launch};
use cvs_model::record::Record;
use cvs_model::rundir::{RankFile, Step};
use cvs_model::text::figure;
use itertools::Itertools;
use rayon::prelude::*;

use super::catalogue::{ALL_RAILS, SUITE, Shape, Test};
use super::config::Config;
use super::coverage::{self, Coverage};
use super::directions::Directions;
use super::figures::Figures;
use super::recorded::Recorded;
use super::results;
use super::settings::Settings;
use super::show::{self, Shown, Values};
use super::soak::{self, Soak};
use crate::hostcheck::snapshot::{self, Watch, Watched};
use crate::observed::{self, LAUNCH, Observed, Results};

/// A rail below this share of the others is slow.
const LEAST_OF_OTHER_RAILS: f64 = 0.8;

/// The launches of one sweep, as one step.
struct Sweep<'a> {
    step: &'a Step,
    ranks: &'a [Endpoint],
    settings: Settings,
    /// By rank.
    files: Vec<Option<&'a RankFile>>,
    incomplete: HashMap<&'a str, String>,
}

/// Takes the steps oldest first.
pub fn observe(steps: &[&Step], config: Option<&Config>) -> Results {
    let chains = results::chains(steps);
    let merged =
        Vec::from_par_iter(chains.par_iter().map(|chain| results::merged(chain.get(1).map(|_| chain)?)));
    let sweeps = chains
        .par_iter()
        .zip(&merged)
        .map(|(chain, own)| Sweep::new(own.as_ref().unwrap_or(chain[0]), config));
    let sweeps = Vec::from_par_iter(sweeps);
    let tests_of = |sweep| Sweep::tests(sweep, true).map(|test| (test, Sweep::rail(sweep, test)));
    let pairwise = sweeps.iter().flatten().flat_map(tests_of).unique().collect_vec();
    // A test's values on one rail may be a million, so each is judged and put away before the next is read.
    let of_pairs =
        Vec::from_par_iter(pairwise.into_par_iter().with_max_len(1).map(|own| judge_pairs(&sweeps, own)));

    let mut observed = Observed::new();
    for (chain, sweep) in chains.iter().zip(&sweeps) {
        let Some(sweep) = sweep else {
            observed.settings::<Settings>(chain[chain.len() - 1]);
            continue;
        };
        for (measurement, shown) in sweep.tests(false).map(|test| sweep.measurement(test)) {
            observed.add(measurement, shown);
        }
        let rails = sweep.tests(true).map(|test| sweep.rail(test)).unique();
        rails
            .filter(|_| sweeps.iter().any(Option::is_none))
            .for_each(|rail| observed.add(launched(sweep, rail), None));
    }
    let (mut all, mut levels) = (Results::default(), BTreeMap::new());
    for (results, level) in of_pairs {
        all.absorb(results);
        levels.extend(level);
    }
    observed.add(whole_rails(levels), None);
    never_launched(steps).for_each(|measurement| observed.add(measurement, None));
    all.absorb(observed.judge(steps.iter().flat_map(|step| snapshots(step)).collect(), show::show));
    all
}

/// One test on one rail, in all sweeps. For bandwidth it also gives the rail's latest load and level.
fn judge_pairs(sweeps: &[Option<Sweep>], (test, rail): (Test, Option<&str>)) -> (Results, Levels) {
    let (mut observed, mut levels) = (Observed::new(), Levels::new());
    for sweep in
        sweeps.iter().flatten().filter(|own| own.settings.tests.contains(&test) && own.rail(test) == rail)
    {
        let (measurement, shown) = sweep.measurement(test);
        if let (Test::Bandwidth, Some(rail), Some((speeds, _))) = (test, rail, &measurement.speeds) {
            // The user's limit says what a rail is meant to reach.
            let level = level_of(speeds).filter(|_| sweep.settings.limits.fixed(test).is_none());
            levels.insert(rail.into(), (measurement.test.key.load.clone(), level));
        }
        observed.add(measurement, shown);
    }
    (observed.judge(Vec::new(), show::show), levels)
}

/// It takes the place of an earlier launch on the rail that did not start.
fn launched(sweep: &Sweep, rail: Option<&str>) -> Measurement<'static> {
    let mut launch = Measurement::new(SUITE, LAUNCH, Style::Launches, &sweep.step.launch);
    (launch.test.key.case, launch.test.key.rail) = (LAUNCH.into(), rail.map(String::from));
    launch.with(sweep.step.launch.nodes.iter().map(|node| Observation::of_node(node, Seen::Covered, "")))
}

/// Whether a sweep has all its values, and none that waits for a retest.
pub fn is_settled(step: &Step) -> bool {
    let is_open =
        |check: &Check| check.status == Status::Unknown && !check.lacks_a_limit && check.test != LAUNCH;
    step.plan.is_some() && !observe(&[step], None).conclude().checks.iter().any(is_open)
}

fn snapshots(step: &Step) -> Vec<Measurement<'static>> {
    let congestion = observed::settings_of(step).is_some_and(|own: Settings| own.tests.contains(&Test::Soak));
    let mut all = snapshot::observe(SUITE, [Watched::of(step, Watch { congestion, ..Watch::default() })]);
    // Quiet counters are no pass of a node that measured nothing.
    let is_a_value = |record: &Record| matches!(record, Record::Pairs(_) | Record::Figure(_));
    let measured = step.files.iter().filter(|file| file.records.iter().any(is_a_value));
    let measured = BTreeSet::from_iter(measured.map(|file| &file.node));
    for own in all.iter_mut().flat_map(|measurement| &mut measurement.observations) {
        if own.seen == Seen::Whole && !measured.contains(&own.subject.nodes[0]) {
            own.seen = Seen::Covered;
        }
    }
    all
}

impl<'a> Sweep<'a> {
    /// `None` if it left no plan.
    fn new(step: &'a Step, config: Option<&Config>) -> Option<Sweep<'a>> {
        let (mut settings, ranks): (Settings, _) =
            (observed::settings_of(step)?, &step.plan.as_ref()?.endpoints);
        if let Some(config) = config {
            settings.limits = config.over(Settings::default()).limits;
        }
        settings.rail = step.launch.rail.clone().filter(|rail| rail != ALL_RAILS).or(settings.rail);
        let mut files = vec![None; ranks.len()];
        for file in step.files.iter().filter(|file| results::is_planned(file, ranks)) {
            files[file.rank as usize] = Some(file);
        }
        Some(Sweep {
            step,
            ranks,
            settings,
            incomplete: coverage::incomplete_nodes(step, ranks, &files),
            files,
        })
    }

    fn tests(&self, is_pairwise: bool) -> impl Iterator<Item = Test> {
        self.settings.tests.iter().copied().filter(move |test| test.is_pairwise() == is_pairwise)
    }

    fn rail(&self, test: Test) -> Option<&str> {
        self.settings.rail_of(test)
    }

    fn measurement(&self, test: Test) -> (Measurement<'static>, Arc<Shown>) {
        let Sweep { step, ranks, settings, files, incomplete } = self;
        // A rank that did not get to the end has not had its retests.
        let has_ended = |rank: u32| files[rank as usize].is_some_and(|file| file.damage.is_none());
        let is_cut_short = |rank: u32| settings.retest && (step.launch.is_only_a_sweep || !has_ended(rank));
        let by_rank = files.iter().map(|file| file.map_or(&[][..], |file| &file.records)).collect();
        let recorded = Recorded { test, settings, ranks, by_rank };
        let style = if test.is_pairwise() { Style::Pairs } else { Style::Groups };
        let mut measurement = Measurement::new(SUITE, test.name(), style, &step.launch);
        let (values, speeds) = if test.is_pairwise() {
            let (directions, mut speeds) = Directions::read(&recorded);
            let has_any = (0..ranks.len() as u32).any(is_cut_short);
            let is_cut_short = |site: u32| is_cut_short(directions.sites.rank(site));
            for row in speeds.rows.iter_mut().take_while(|_| has_any).filter(|row| row.tries.count == 1) {
                row.is_unconfirmed = is_cut_short(row.part) || row.peer.is_some_and(is_cut_short);
            }
            (Values::Directions(directions), speeds)
        } else if test == Test::Soak {
            let (mut soak, speeds) = Soak::read(&recorded);
            measurement.events.append(&mut soak.wrong_data);
            (Values::Soak(soak), speeds)
        } else {
            let (figures, mut speeds) = Figures::read(&recorded);
            for (row, own) in speeds.rows.iter_mut().zip(&figures.rows) {
                row.is_unconfirmed = row.tries.count == 1 && own.sweep().keys().copied().any(is_cut_short);
            }
            (Values::Figures(figures), speeds)
        };
        let (key, coverage) = (&mut measurement.test.key, Coverage::new(&recorded));
        key.rail = settings.rail_of(test).map(String::from);
        key.load = format!("{} {}", settings.load(test).bytes, show::variant(test, settings));
        measurement.test.how_to_limit = "--limit TEST=VALUE, or fabric.limits".into();
        measurement.test.uses = Uses { nics: test.shape() != Shape::Nodes, gpus: test.uses_gpus() };
        measurement.observations = coverage.observe(step, &speeds, incomplete);
        measurement.events.extend(coverage.failed_devices());
        let shown = Arc::new(Shown { test, settings: settings.clone(), values });
        let own = shown.clone();
        measurement.set_speeds(speeds, move |standings, miss| describe(&own, standings, miss));
        (measurement, shown)
    }
}

fn describe(Shown { test, settings, values }: &Shown, standings: &Standings, miss: &Miss) -> Event {
    let mut event = match values {
        Values::Directions(directions) => directions.describe(standings, miss),
        Values::Figures(figures) => figures.describe(standings, miss),
        Values::Soak(_) => soak::describe(standings, miss),
    };
    if !matches!(miss.place.kind, Kind::Node | Kind::Nic) {
        event.detail = Some(format!("{}: {}", miss.place, event.words));
    }
    if let (Kind::Path | Kind::Switch | Kind::Ambiguous, Some(rail)) =
        (miss.place.kind, settings.rail_of(*test))
    {
        event.words += &format!(" (on {rail})");
    }
    event
}

/// A rail as a whole.
struct Level {
    nodes: Subject,
    /// That of its farthest pairs, which tells their line rate.
    class: String,
    median: f64,
}

/// By rail, with the load.
type Levels = BTreeMap<String, (String, Option<Level>)>;

fn level_of(speeds: &Speeds) -> Option<Level> {
    let nodes = Subject::spanning(Kind::Cluster, speeds.parts.iter().map(|part| &part.subject));
    speeds.classes.iter().rev().find_map(|class| {
        let median = class.tolerance.as_ref()?.healthy_median(class.better, &class.samples, &[])?;
        // What misses the hardware's limit has its finding.
        let is_told = class.fixed.as_ref().is_some_and(|fixed| median < fixed.0);
        Some((!is_told).then(|| Level { nodes: nodes.clone(), class: class.name.clone(), median }))
    })?
}

/// A rail that is slow on every node sets its own median, and shows only beside the others of its line rate.
fn whole_rails(rails: Levels) -> Measurement<'static> {
    let mut speeds = Speeds::default();
    for (work, level) in rails.into_values().filter_map(|(load, level)| Some((load, level?))) {
        let tolerance = Some(Tolerance::of(LEAST_OF_OTHER_RAILS));
        let class = speeds.class(Class { name: level.class, work, tolerance, ..Class::default() });
        let part = speeds.add_part(level.nodes);
        speeds.add_peer(Row::new(part, class, Tries::of(Better::Higher, [level.median])));
    }
    let mut measurement = Measurement::new(SUITE, Test::Bandwidth.name(), Style::Groups, &Launch::default());
    measurement.set_speeds(speeds, |standings, miss| {
        let [own, usual] = [standings.value(miss.rows[0]), standings.limit_of(miss.rows[0]).median]
            .map(|value| figure(value.unwrap_or_default()));
        let words = format!("the whole rail is slow: {own} MB/s against {usual} on others");
        let advice = "Check this rail's switches. If it is slower by design, give min_bandwidth, or leave it out with --rails.";
        let event =
            Event::new(miss.place.clone(), Symptom::Slow, &words, advice).coded(format!("{SUITE}.slow_rail"));
        Event { evidence: vec![words], ..event }
    });
    measurement
}

/// The rails that a step said would follow it, and that did not.
fn never_launched(steps: &[&Step]) -> impl Iterator<Item = Measurement<'static>> {
    let mut owed: BTreeMap<&Option<String>, BTreeSet<&String>> = BTreeMap::new();
    for step in steps {
        owed.remove(&step.launch.rail);
        for rail in &step.launch.followed_by {
            owed.entry(rail).or_default().extend(&step.launch.nodes);
        }
    }
    owed.into_iter().map(|(rail, nodes)| {
        let which = rail.as_ref().map_or("of memory and GPUs".into(), |rail| format!("on {rail}"));
        let what = format!("the tests {which}");
        let missing = |node: &String| {
            Observation::of_node(node, Seen::Missing, format!("{what} were planned, and did not start"))
                .with_advice("cvs run --resume goes on with them.")
        };
        let mut measurement = Measurement::new(SUITE, LAUNCH, Style::Facts, &Launch::default());
        measurement.test.key.case = what.clone();
        measurement.with(nodes.into_iter().map(missing))
    })
}
