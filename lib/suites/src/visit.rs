//! A run as the ledger takes it. This is the one way in, for acceptances, patrols, prologs and `cvs why` alike.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::fleet::parts::{self, CORRECTED_ERRORS};
use cvs_judge::measures::{self, Quantity};
use cvs_judge::series::Layout;
use cvs_judge::{Assessment, Check, Finding, Kind, Status};
use cvs_model::host::Host;
use cvs_model::job::Job;
use cvs_model::ledger::{
    self, Counters, DAY, Errand, Fault, Ledger, Limits, NodeVisit, PartVisit, Pass, Source, Time, Visit,
};
use cvs_model::part::Cure;
use cvs_model::plan::{AbsenceKind, Launch};
use cvs_model::record::Record;
use cvs_model::rundir::{Run, Step};
use cvs_model::snapshot::Line;
use cvs_model::text::shortened;
use itertools::{Itertools, chain};

use crate::observed::LAUNCH;
use crate::overrides::Overrides;
use crate::registry::{self, Level, Mode, Nodes, Suite};
use crate::{ROLL_CALL, assess, hostcheck, rccl, why};

/// Names a bad node of a group.
const PAIRWISE: &str = "rccl_pairwise";

fn modes_of(level: Level) -> impl Iterator<Item = &'static Mode> {
    let modes = registry::modes().map(|(_, mode)| mode);
    modes.filter(move |mode| mode.rung.is_some_and(|words| words[level as usize].is_some()))
}

pub fn rungs(level: Level) -> BTreeSet<String> {
    modes_of(level).map(|mode| mode.name.into()).collect()
}

/// Those that need no second node.
pub fn rungs_alone() -> BTreeSet<String> {
    registry::modes().filter(|(_, mode)| is_of_one_node(mode)).map(|(_, mode)| mode.name.into()).collect()
}

/// The quick level trains on each node alone.
fn is_of_one_node(mode: &Mode) -> bool {
    mode.nodes == Nodes::EachAlone || mode.name == crate::train::SUITE
}

fn mode_of(launch: &Launch) -> Option<&'static Mode> {
    let name = launch.request.first().unwrap_or(&launch.suite);
    registry::modes().map(|(_, mode)| mode).find(|mode| mode.name == name)
}

/// What ranks on one node measure says nothing of its network.
fn is_a_mere_rehearsal(launch: &Launch) -> bool {
    launch.nodes.len() < 2 && mode_of(launch).is_some_and(|mode| !is_of_one_node(mode))
}

fn time_of(launch: &Launch) -> Time {
    ledger::time_of(&launch.started).unwrap_or_default()
}

fn config_of(launch: &Launch) -> Option<String> {
    let words = || chain(&launch.request, &launch.command).map(String::as_str);
    let is_the_flag = |word: &str| ["--config", "--config_file"].contains(&word);
    let joined = words().filter_map(|word| word.split_once('='));
    joined.chain(words().tuple_windows()).find(|(flag, _)| is_the_flag(flag)).map(|(_, path)| path.into())
}

/// The same test again, with all pairs.
fn request_of(launch: &Launch) -> Option<Vec<String>> {
    let own = launch.request.iter().filter(|word| *word != "--quick").cloned().collect_vec();
    let config =
        config_of(launch).filter(|path| path.starts_with('/')).map(|path| format!("--config={path}"));
    mode_of(launch).map(|mode| if own.is_empty() { chain([mode.name.into()], config).collect() } else { own })
}

fn suite_of(check: &str) -> &str {
    check.split('/').next().unwrap_or(check)
}

struct Reader<'a> {
    run: &'a Run,
    source: Source,
    /// By suite and node, the launches that measured it, oldest first.
    launches: BTreeMap<(&'a str, &'a str), Vec<&'a Launch>>,
}

impl<'a> Reader<'a> {
    fn new(run: &'a Run, source: Source) -> Reader<'a> {
        let mut launches = BTreeMap::<_, Vec<_>>::new();
        for launch in run.steps.iter().map(|step| &step.launch) {
            for node in
                launch.nodes.iter().filter(|_| launch.absences.is_empty() && !is_a_mere_rehearsal(launch))
            {
                launches.entry((launch.suite.as_str(), node.as_str())).or_default().push(launch);
            }
        }
        Reader { run, source, launches }
    }

    fn of(&self, suite: &'a str, node: &'a str) -> &[&'a Launch] {
        self.launches.get(&(suite, node)).map_or(&[], Vec::as_slice)
    }

    fn limits(launch: &Launch) -> Limits {
        let has = |key| launch.criteria.as_ref().and_then(|all| all.get(key));
        let has_a_baseline =
            has("baseline").and_then(|bars| bars.as_array()).is_some_and(|bars| !bars.is_empty());
        match config_of(launch) {
            _ if has_a_baseline || has("sign_off").is_some_and(|own| !own.is_null()) => Limits::SignOff,
            Some(_) => Limits::Config,
            None => Limits::BuiltIn,
        }
    }

    /// By node, the rungs that ran to their end or that it was left out of for a reason.
    fn done(&self) -> BTreeMap<&'a String, BTreeSet<String>> {
        let mut done = BTreeMap::<_, BTreeSet<_>>::new();
        for launch in
            self.run.steps.iter().map(|step| &step.launch).filter(|launch| !is_a_mere_rehearsal(launch))
        {
            let is_a_measurement = launch.absences.is_empty() && !launch.is_of_probes;
            let has_ended =
                launch.open_on.is_none() && !launch.is_interrupted && launch.followed_by.is_empty();
            let absences = launch.absences.iter().filter(|absence| absence.kind != AbsenceKind::NotAllocated);
            let present = launch.nodes.iter().filter(|_| is_a_measurement && has_ended);
            for node in absences.flat_map(|absence| &absence.nodes).chain(present) {
                done.entry(node).or_default().extend(mode_of(launch).map(|mode| mode.name.to_owned()));
            }
        }
        done
    }

    fn add_checks(&self, node: &'a str, own: &mut NodeVisit, checks: &[&'a Check]) {
        for (name, checks) in checks.iter().into_group_map_by(|check| check.name()) {
            let worst = checks.iter().map(|check| check.status).max().unwrap_or(Status::Unknown);
            let launches = self.of(&checks[0].suite, node);
            let limits = launches.iter().map(|launch| Reader::limits(launch)).max().unwrap_or_default();
            if let Some(launch) = launches.last().filter(|_| (Status::Pass..=Status::Warn).contains(&worst)) {
                let nics =
                    checks.iter().filter(|check| check.part == Kind::Nic && check.status != Status::Skip);
                let nics = nics.filter_map(|check| check.device.clone()).collect();
                own.passed.insert(name, Pass { time: time_of(launch), limits, nics });
            }
        }
        // What a job had no time for is owed, and not in doubt.
        let is_owed = |check: &Check| {
            let mut modes = Suite::named(&check.suite).into_iter().flat_map(|suite| suite.modes);
            self.source == Source::Patrol && modes.any(|mode| own.left.contains(mode.name))
        };
        let unknown = checks.iter().find(|check| check.status == Status::Unknown && !is_owed(check));
        own.unknown = unknown.map(|check| format!("{}: {}", check.name(), check.detail));
    }

    fn fault(&self, finding: &'a Finding, visit: &Visit, now: Time) -> Option<Fault> {
        let Finding { code, kind, device, ends, summary, evidence, advice, checks, cure, .. } =
            finding.clone();
        let nodes = finding.nodes.iter().filter(|node| visit.nodes.contains_key(*node)).collect_vec();
        let is_of_a_users_job =
            self.source == Source::Why || checks.iter().any(|check| suite_of(check) == why::SUITE);
        let is_of_the_job = is_of_a_users_job && matches!(kind, Kind::Job | Kind::Cluster);
        if is_of_the_job || (nodes.is_empty() && !finding.nodes.is_empty()) {
            return None;
        }
        let can_be_made_again = |check: &&String| {
            Suite::named(suite_of(check)).is_some_and(|suite| !suite.modes.is_empty())
                && ![ROLL_CALL, LAUNCH].iter().any(|test| check.ends_with(&format!("/{test}")))
        };
        let to_pass = finding.checks.iter().filter(can_be_made_again).collect_vec();
        let is_its = |(suite, node): (&str, &str)| {
            to_pass.iter().any(|check| suite_of(check) == suite)
                && (nodes.is_empty() || finding.nodes.iter().any(|own| own == node))
        };
        let launches =
            self.launches.iter().filter(|(key, _)| is_its(**key)).flat_map(|(_, launches)| launches);
        let launches = launches.copied().unique_by(|launch| &launch.started).collect_vec();
        let mut requests = BTreeSet::from_iter(launches.iter().filter_map(|launch| request_of(launch)));
        if let Some(launch) =
            launches.iter().find(|launch| launch.suite == rccl::SUITE && kind == Kind::Ambiguous)
        {
            let config = config_of(launch).map(|path| format!("--config={path}"));
            requests.insert(chain([PAIRWISE.into()], config).collect());
        }
        let times = launches.iter().map(|launch| time_of(launch));
        let time = if finding.is_intermittent { times.min() } else { times.max() }.unwrap_or(visit.time);
        let is_of_a_contract = code.starts_with("sign_off.") || code.starts_with("baseline.");
        let limits = launches.iter().map(|launch| Reader::limits(launch).min(Limits::Config)).max();
        let is_a_fact = checks.iter().all(|check| suite_of(check) == hostcheck::SUITE);
        let is_certain = match self.source {
            _ if is_of_a_users_job || finding.is_intermittent || now > time + DAY => false,
            Source::Patrol | Source::Retest => is_a_fact || cure == Cure::Repair,
            _ => true,
        };
        // Two nodes of a patrol are not the cluster.
        let is_of_a_pair = kind == Kind::Cluster && nodes.len() < 3 && self.source != Source::Run;
        let kind = if is_of_a_pair { Kind::Ambiguous } else { kind };
        Some(Fault {
            nodes: nodes.into_iter().cloned().collect(),
            limits: if is_of_a_contract { Limits::SignOff } else { limits.unwrap_or_default() },
            to_pass: to_pass.into_iter().filter(|_| !requests.is_empty()).cloned().collect(),
            is_certain: is_certain && kind != Kind::Ambiguous,
            has_passed_since: finding.is_intermittent,
            code,
            kind,
            device,
            ends,
            summary,
            evidence,
            advice,
            checks,
            time,
            cure,
            requests,
        })
    }
}

fn add_survey(own: &mut NodeVisit, host: &Host, time: Time) {
    let counters = |line: Line, values: BTreeMap<String, u64>| {
        let boot_id = host.system.boot_id.clone().ok().filter(|_| !values.is_empty())?;
        Some(Counters { time, boot_id, line, values })
    };
    let of_memory = |corrected: Option<u64>| {
        counters(
            Line::default(),
            corrected.into_iter().map(|count| (CORRECTED_ERRORS.into(), count)).collect(),
        )
    };
    let mut add = |device: &str, kind, serial_number, counters| {
        own.parts.insert(device.into(), PartVisit { kind, serial_number, counters, ..PartVisit::default() })
    };
    let corrected = host.system.memory_errors.iter().flatten().map(|(_, counts)| counts.corrected).sum1();
    add("", Kind::Node, host.system.serial_number.clone().ok(), of_memory(corrected));
    for gpu in host.gpus.iter().flatten() {
        let blocks = gpu.ecc.iter().flatten().flat_map(|(_, counts)| counts);
        let counts = blocks.chain(gpu.nvml.iter().flatten().flat_map(|nvml| &nvml.ecc));
        let corrected = of_memory(counts.map(|counts| counts.corrected).sum1());
        add(&gpu.place.address, Kind::Gpu, gpu.serial_number.clone().ok(), corrected);
    }
    for nic in host.nics.iter().flatten() {
        let port = nic.ports.iter().flatten().find(|port| port.is_active());
        let counters = port.and_then(|port| {
            let line = Line { is_infiniband: port.is_infiniband(), gbit_per_s: port.gbit_per_s.clone().ok() };
            counters(line, port.error_counters.clone().ok()?)
        });
        add(&nic.name, Kind::Nic, nic.guid.clone(), counters);
    }
    // Not their number, since a node that has lost one is still of its kind.
    let gpus = host.gpus.iter().flatten().map(hostcheck::models::name);
    let nics = host.nics.iter().flatten().filter_map(|nic| nic.pci_id.clone());
    own.model = Some(gpus.sorted().dedup().chain(nics.sorted().dedup()).join(", "));
}

fn add_figures(visit: &mut Visit, reader: &Reader, assessment: &Assessment) {
    for (quantity, values) in measures::of(assessment) {
        for (part, value) in values {
            let [node] = &part.nodes[..] else { continue };
            let own = visit.nodes.get_mut(node).filter(|_| !reader.of(&quantity.suite, node).is_empty());
            let Some(own) = own else { continue };
            let new = PartVisit { kind: part.kind, ..PartVisit::default() };
            let figures = &mut own.parts.entry(part.device.unwrap_or_default()).or_insert(new).figures;
            figures.insert(visit.measures.len(), value as f32);
        }
        visit.measures.push(parts::measure(&quantity));
    }
    // A thousand nodes have a million pairs, so each meets one node of a leaf for all of them.
    let is_small = visit.nodes.len() <= 64;
    for series in assessment.series.iter().filter(|series| series.layout == Layout::Pairs) {
        let stands_for_its_leaf = series.parts.iter().enumerate().unique_by(|(_, part)| &part.switches);
        let stands_for_its_leaf = BTreeSet::from_iter(stands_for_its_leaf.map(|(index, _)| index as u32));
        for row in series.rows.iter().filter(|row| row.value.is_some()) {
            let peer = row.peer.filter(|peer| is_small || stands_for_its_leaf.contains(peer));
            let Some(peer) = peer.and_then(|peer| series.parts[peer as usize].nodes.first()) else {
                continue;
            };
            let part = series.part(&row);
            let Some(own) = part.nodes.first().and_then(|node| visit.nodes.get_mut(node)) else { continue };
            own.met.insert(peer.clone());
            own.leaf = part.switches.last().cloned();
        }
    }
}

/// Judges the run, and holds it to what the ledger's nodes of the same model reach.
fn assess_against(runs: &[Run], ledger: &Ledger, model: Option<&String>) -> Assessment {
    let (mut overrides, first) = (Overrides::default(), assess(runs, &Overrides::default()));
    let (mut limits, measured) = (parts::limits(ledger, model), measures::of(&first));
    let test = |quantity: &Quantity| (quantity.suite.clone(), quantity.test.clone());
    let unlimited = BTreeSet::from_iter(measured.keys().filter(|own| !limits.contains_key(own)).map(test));
    limits.retain(|quantity, _| measured.contains_key(quantity) && !unlimited.contains(&test(quantity)));
    overrides.criteria.of_the_ledger = limits;
    if overrides.criteria.of_the_ledger.is_empty() { first } else { assess(runs, &overrides) }
}

/// What names the jobs of a run of `cvs why`, and the end of its one job. Logs alone have none.
fn job_of(steps: &[Step]) -> (String, Option<Time>) {
    let records = steps.iter().flat_map(|step| &step.files).flat_map(|file| &file.records);
    let jobs = records.filter_map(|record| if let Record::Job(job) = record { Some(job) } else { None });
    let name = |job: &Job| job.slurm.as_ref().map_or(job.logs.join(" "), |job| format!("job {}", job.id));
    let names = jobs.clone().map(|job| name(job)).join(", ");
    (shortened(&names, 200), jobs.exactly_one().ok().and_then(|job| job.slurm.as_ref()?.end))
}

/// `errand` is that of a patrol's or a proof's job, which is also held to the ledger.
pub fn of(run: Run, errand: Option<(&Errand, &Ledger)>, now: Time) -> Visit {
    let runs = [run];
    let (run, surveys) = (&runs[0], hostcheck::inventory::surveys(&runs));
    let is_all = |suite: &str| run.steps.iter().all(|step| step.launch.suite == suite);
    let source = match errand {
        Some((errand, _)) => errand.source,
        None if is_all(why::SUITE) => Source::Why,
        None if is_all(hostcheck::SUITE) && run.nodes().len() == 1 => Source::Check,
        None => Source::Run,
    };
    let (reader, last) = (Reader::new(run, source), run.steps.last());
    let job = (source == Source::Why).then(|| job_of(&run.steps));
    let mut visit = Visit {
        id: job.clone().map_or(format!("{} {}", run.id, run.steps.len()), |job| job.0),
        time: job.as_ref().and_then(|job| job.1).or(last.map(|step| time_of(&step.launch))).unwrap_or(now),
        source,
        ..Visit::default()
    };
    let mut nodes = BTreeMap::from_iter(run.nodes().into_iter().map(|node| (node, NodeVisit::default())));
    nodes.extend(errand.iter().flat_map(|own| &own.0.nodes).map(|node| (node.clone(), NodeVisit::default())));
    for (node, host) in &surveys {
        let time = reader.of(hostcheck::SUITE, node).last().map_or(visit.time, |launch| time_of(launch));
        nodes.get_mut(*node).into_iter().for_each(|own| add_survey(own, host, time));
    }
    let assessment = match errand {
        Some((_, ledger)) => {
            let mut models = nodes
                .iter()
                .filter_map(|(name, own)| own.model.as_ref().or(ledger.nodes.get(name)?.model.as_ref()));
            let model = models.next().filter(|first| models.all(|other| other == *first));
            assess_against(&runs, ledger, model)
        }
        None => assess(&runs, &Overrides::default()),
    };
    let asked = errand.map_or(rungs(Level::Quick), |(errand, _)| {
        chain(&errand.rungs, errand.requests.iter().filter_map(|request| request.first())).cloned().collect()
    });
    visit.is_of_a_part = !asked.is_superset(&rungs(Level::Quick));
    let (mut done, checks) = (reader.done(), assessment.checks.iter().into_group_map_by(|check| &check.node));
    for (node, mut own) in nodes.into_iter().filter(|(node, _)| !assessment.files.contains(node)) {
        own.done = done.remove(&node).unwrap_or_default();
        own.left = &asked - &own.done;
        if let Some((name, checks)) = checks.get_key_value(&node) {
            reader.add_checks(name, &mut own, checks);
        }
        own.unknown =
            own.unknown.take().or(assessment.damage.first().filter(|_| own.left.is_empty()).cloned());
        let mut repairs = run.steps.iter().filter(|step| step.launch.repaired_nodes().contains(&node));
        own.repair = repairs
            .next_back()
            .and_then(|step| Some((time_of(&step.launch), step.launch.repair.clone()?.note)));
        visit.nodes.insert(node, own);
    }
    add_figures(&mut visit, &reader, &assessment);
    let unsteady = assessment.warnings.iter().filter(|own| own.is_intermittent && own.kind.excludes_nodes());
    visit.faults =
        chain(&assessment.findings, unsteady).filter_map(|own| reader.fault(own, &visit, now)).collect();
    if job.is_some_and(|job| job.1.is_none()) {
        // A log may be of any age, so it makes a suspect and counts against nobody.
        visit.faults.iter_mut().for_each(|fault| fault.cure = Cure::Setting);
    }
    visit
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use cvs_judge::fleet::record;

    use super::*;

    fn sample(name: &str) -> Run {
        Run::read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/samples").join(name)).unwrap()
    }

    /// The sample's burn-in, as if its first node had been alone in the job.
    fn lone() -> Run {
        let mut run = sample("format-2-health");
        for step in &mut run.steps {
            step.launch.nodes.truncate(1);
            step.files.retain(|file| file.node == step.launch.nodes[0]);
            step.plan.iter_mut().for_each(|plan| plan.endpoints.truncate(1));
        }
        run.manifest.nodes.truncate(1);
        run
    }

    #[test]
    fn a_lone_node_is_held_to_what_the_ledgers_nodes_reach() {
        let codes = |times: f32| {
            let (mut ledger, mut past) = (Ledger::default(), of(lone(), None, 0));
            let mut own = past.nodes.pop_first().unwrap().1;
            own.parts
                .values_mut()
                .flat_map(|part| part.figures.values_mut())
                .for_each(|value| *value *= times);
            past.nodes = [("a".into(), own.clone()), ("b".into(), own)].into();
            record::visit(&mut ledger, &past);
            let errand = Errand { source: Source::Patrol, ..Errand::default() };
            let faults = of(lone(), Some((&errand, &ledger)), 0).faults.into_iter();
            faults.map(|fault| format!("{} {}", fault.code, fault.nodes.join(","))).unique().join(", ")
        };
        assert_eq!([codes(1.2), codes(1.3)], ["", "ledger.slow node01"]);
    }

    #[test]
    fn ranks_on_one_node_pass_no_check_of_its_network() {
        let passes_the_fabric =
            |run| of(run, None, 0).nodes["node01"].passed.keys().any(|check| suite_of(check) == "fabric");
        let mut alone = sample("format-2");
        alone.steps.iter_mut().for_each(|step| step.launch.nodes.truncate(1));
        assert_eq!([sample("format-2"), alone].map(passes_the_fabric), [true, false]);
    }
}
