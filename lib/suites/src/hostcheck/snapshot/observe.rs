//! From a node's changes to what they show of it. A test's own verdict never depends on them.

use std::collections::BTreeMap;

use cvs_judge::{Assessment, Check, Kind, Measurement, Observation, Seen, Status, Style};
use cvs_model::host::KernelEvent;
use cvs_model::plan::Launch;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::snapshot::{self as saved, Changes, Description, DeviceChanges, Owner, Source};
use cvs_model::text::counted;

use super::links;
use super::watch::Watch;
use crate::hostcheck::checks::kernel_log::{ONLY_FOR_ROOT, title, with_its_time};
use crate::hostcheck::kernel_log::{explained, status_of};
use crate::hostcheck::outcome::{DEFECT, Outcome, SLOWING_DEFECT, fail, outcome, pass, skip, unknown, warn};
use crate::observed::{self, RERUN, Results};

/// That of a step which `cvs-hostcheck snapshot` made on its own.
pub const SUITE: &str = "snapshot";

/// The check of a node that gave no snapshot, or that restarted.
const SNAPSHOT: &str = "snapshot";

const NIC_COUNTERS: &str = "nic_counters";

type Run = fn(&Node) -> Vec<Outcome>;

const CHECKS: [(&str, Run); 5] = [
    ("ecc_counters", |node| node.counters(&[Source::GpuEcc, Source::HostEcc], node.watch.ecc)),
    ("kernel_log", |node| node.kernel_log()),
    (NIC_COUNTERS, |node| node.counters(&Source::OF_LINKS, node.watch.nic_counters)),
    ("pcie_counters", |node| node.counters(&[Source::Pcie], false)),
    (SNAPSHOT, |node| node.continuity()),
];

/// Whether a check is of what happened around a test, and so no sign that the test ran.
pub fn is_of_a_snapshot(check: &Check) -> bool {
    CHECKS.iter().any(|(name, _)| *name == check.test)
}

/// The snapshots of one step.
pub struct Watched<'a> {
    launch: &'a Launch,
    watch: Watch,
    snapshots: Vec<&'a saved::Observation>,
}

impl<'a> Watched<'a> {
    pub fn of(step: &'a Step, watch: Watch) -> Watched<'a> {
        Watched { launch: &step.launch, watch, snapshots: snapshots(step).collect() }
    }
}

fn snapshots(step: &Step) -> impl Iterator<Item = &saved::Observation> {
    observed::records(step).filter_map(|record| match record {
        Record::Snapshot(snapshot) => Some(&**snapshot),
        _ => None,
    })
}

/// What each node of a step is made of.
pub fn descriptions(step: &Step) -> BTreeMap<&str, &Description> {
    let baselines = snapshots(step).filter_map(|own| match &own.seen {
        saved::Seen::Baseline(made_of) => Some((own.node.as_str(), made_of)),
        _ => None,
    });
    baselines.collect()
}

/// Judges one snapshot by itself.
pub fn assess(watch: Watch, snapshot: &saved::Observation) -> Assessment {
    let watched = Watched { launch: &Launch::default(), watch, snapshots: vec![snapshot] };
    Results::of(observe(SUITE, [watched])).conclude()
}

/// Takes the steps that `cvs-hostcheck snapshot` made on its own.
pub fn observe_steps(steps: &[&Step]) -> Results {
    let watched = steps.iter().map(|step| Watched::of(step, observed::settings_of(step).unwrap_or_default()));
    let mut all = observe(SUITE, watched);
    for step in steps {
        let lost = observed::files_by_node(step).into_iter().filter_map(|(node, files)| {
            Some(Observation::of_node(node, Seen::Missing, observed::why_incomplete(step, &files)?))
        });
        let mut measurement = Measurement::new(SUITE, SNAPSHOT, Style::Facts, &step.launch).with(lost);
        measurement.test.key.case = step.id.clone();
        all.push(measurement);
    }
    Results::of(all)
}

/// One measurement for each step and check. What arose under load lasts, whatever a later snapshot shows.
pub fn observe<'a, 'm>(suite: &str, steps: impl IntoIterator<Item = Watched<'a>>) -> Vec<Measurement<'m>> {
    let mut all = Vec::new();
    for Watched { launch, watch, snapshots } in steps {
        let mut nodes = BTreeMap::new();
        for snapshot in snapshots {
            let new = || Node { watch: &watch, rail: launch.rail.as_deref(), seen: vec![], changes: vec![] };
            let node = nodes.entry(snapshot.node.as_str()).or_insert_with(new);
            match &snapshot.seen {
                saved::Seen::Changes(changes) => {
                    node.changes
                        .retain(|(_, earlier)| !(earlier.is_of_links_alone && changes.is_of_links_alone));
                    node.changes.push((&snapshot.during, changes));
                }
                other => node.seen.push(other),
            }
        }
        for (test, run) in CHECKS {
            let mut measurement = Measurement::new(suite, test, Style::Facts, launch);
            measurement.test.key.rail = launch.rail.clone();
            for (name, node) in &nodes {
                let mut node = node.clone();
                node.changes.retain(|(_, own)| test == NIC_COUNTERS || !own.is_of_links_alone);
                let trouble = if test == NIC_COUNTERS { SLOWING_DEFECT } else { DEFECT };
                run(&node)
                    .into_iter()
                    .for_each(|own| own.lasting().tell(name, trouble, "", &mut measurement));
                if test == SNAPSHOT && !node.changes.is_empty() {
                    measurement.observations.push(Observation::of_node(name, Seen::Covered, ""));
                }
            }
            all.push(measurement);
        }
    }
    all.retain(|own| !own.observations.is_empty() || !own.events.is_empty());
    all
}

fn owned_by(owner: &Owner, outcome: Outcome) -> Outcome {
    match owner {
        Owner::Node => outcome,
        Owner::Gpu(address) => outcome.on(Kind::Gpu, address),
        Owner::Nic(name) => outcome.on(Kind::Nic, name),
    }
}

/// One node's snapshots in one step.
#[derive(Clone)]
struct Node<'a> {
    watch: &'a Watch,
    rail: Option<&'a str>,
    /// Each with what ran meanwhile.
    changes: Vec<(&'a str, &'a Changes)>,
    /// The baselines, and the snapshots that did not come.
    seen: Vec<&'a saved::Seen>,
}

impl Node<'_> {
    /// `coverage` says how far the check could look, and is left out where it adds nothing to the troubles.
    fn sum_up(&self, mut troubles: Vec<Outcome>, coverage: Outcome) -> Vec<Outcome> {
        let is_unread = coverage.status == Status::Unknown;
        if !self.changes.is_empty() && troubles.iter().all(|own| is_unread && own.status != Status::Unknown) {
            let rail = self.rail.filter(|_| !is_unread).map(|rail| (Kind::Nic, rail.into()));
            troubles.push(Outcome { device: rail, ..coverage });
        }
        troubles
    }

    fn continuity(&self) -> Vec<Outcome> {
        let missing = self.seen.iter().filter_map(|seen| match seen {
            saved::Seen::Nothing(reason) => Some(unknown(reason).advice(RERUN)),
            _ => None,
        });
        let restarts = self.changes.iter().filter(|(_, changes)| changes.restarted);
        missing
            .chain(restarts.map(|(during, _)| fail(format!("the node restarted during {during}"))))
            .collect()
    }

    fn kernel_log(&self) -> Vec<Outcome> {
        let (mut troubles, mut events) = (Vec::new(), Vec::new());
        for seen in &self.seen {
            let saved::Seen::Baseline(Description { earlier_events, .. }) = seen else { continue };
            if let Some(fault) = earlier_events.iter().find(|own| status_of(own) == Status::Fail) {
                let detail =
                    format!("before any test, the log already had {}: {}", fault.kind, quoted(fault));
                troubles.push(warn(detail).advice("cvs run hostcheck judges the whole log."));
            }
        }
        let unread = if self.watch.kernel_log { Status::Unknown } else { Status::Skip };
        let mut coverage = pass("no new fault in the kernel log");
        for (during, changes) in &self.changes {
            match &changes.kernel_log {
                Err(gap) if gap.lacks_privilege() => {
                    coverage =
                        outcome(unread, ONLY_FOR_ROOT).advice("Add --sudo, if sudo needs no password.");
                }
                Err(gap) if gap.is_absent() => coverage = outcome(unread, &gap.reason),
                Err(gap) => coverage = unknown(&gap.reason),
                Ok(log) => {
                    let lost = counted(log.overwritten as usize, "record");
                    let detail =
                        format!("the kernel log wrapped during {during}, and {lost} could not be read");
                    troubles.extend((log.overwritten > 0).then(|| outcome(unread.max(Status::Warn), detail)));
                    for (owner, event) in &log.events {
                        if !events.contains(&(owner, &event.kind)) {
                            events.push((owner, &event.kind));
                            let detail = format!("{} during {during}: {}", title(event), quoted(event));
                            troubles.push(owned_by(
                                owner,
                                outcome(status_of(event), detail).advice(explained(event).0.advice),
                            ));
                        }
                    }
                }
            }
        }
        self.sum_up(troubles, coverage)
    }

    /// `required` holds for the first of `sources`.
    fn counters(&self, sources: &[Source], required: bool) -> Vec<Outcome> {
        let (mut troubles, mut by_device) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for &(during, changes) in &self.changes {
            for device in changes.devices.iter().filter(|device| sources.contains(&device.source)) {
                by_device.entry((device.source, &device.device)).or_default().push((during, device));
            }
        }
        let is_of_links = sources[0].is_of_a_link();
        if is_of_links {
            troubles = links::troubles(&self.changes, self.watch);
        }
        for ((source, name), seen) in by_device {
            if !is_of_links {
                troubles.extend(self.moves(&seen));
            }
            let unread =
                seen.iter().find_map(|(during, own)| Some((during, own, own.counters.as_ref().err()?)));
            let Some((during, device, gap)) = unread else { continue };
            let is_owed = device.was_readable || (required && source == sources[0]);
            let when = if device.was_readable { format!(" after {during}") } else { String::new() };
            let detail = format!("the counters of {name} cannot be read{when}: {gap}");
            troubles.push(owned_by(&device.owner, if is_owed { unknown(detail) } else { warn(detail) }));
        }
        let watched =
            |source: &Source| self.changes.iter().filter_map(|(_, own)| own.watched.get(source)).max();
        let coverage = match sources.iter().filter_map(watched).sum::<usize>() {
            _ if required && watched(&sources[0]).is_none() => {
                unknown("the config asks for these counters, and the node shows none")
            }
            0 => skip("the node shows no such counters"),
            devices => match links::coverage(&self.changes).filter(|_| is_of_links) {
                Some(blind) if required && blind.status == Status::Skip => unknown(blind.detail),
                coverage => {
                    coverage.unwrap_or(pass(format!("no new error on {}", counted(devices, "device"))))
                }
            },
        };
        self.sum_up(troubles, coverage)
    }

    /// One device's counters that moved: each from before the first test that moved it to after the last.
    fn moves(&self, seen: &[(&str, &DeviceChanges)]) -> Vec<Outcome> {
        let (DeviceChanges { device: name, source, owner, .. }, mut moves) = (seen[0].1, BTreeMap::new());
        for (during, device) in seen {
            for (counter, &(then, now)) in device.counters.iter().flatten() {
                let status = self.watch.status_of_rise(*source, counter);
                let Some(status) = status.filter(|_| then != now) else { continue };
                let key = (if now > then { status } else { Status::Warn }, counter, now > then);
                let (.., last, tests) = moves.entry(key).or_insert((during, then, now, 0));
                (*last, *tests) = (now, *tests + 1);
            }
        }
        let outcomes = moves.into_iter().map(|((status, counter, rose), (during, then, now, tests))| {
            let more =
                if tests > 1 { format!(" and {}", counted(tests - 1, "later test")) } else { String::new() };
            let verb = if rose { "rose" } else { "was reset" };
            let detail = format!("{counter} of {name} {verb} from {then} to {now} during {during}{more}");
            let advice =
                (status == Status::Fail).then_some("Drain the node, and have the part checked or replaced.");
            owned_by(owner, Outcome { advice, ..outcome(status, detail) })
        });
        outcomes.collect()
    }
}

fn quoted(event: &KernelEvent) -> String {
    format!("\"{}\"", with_its_time(event))
}
