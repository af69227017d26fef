//! From a node's changes to checks of that node. A test's own verdict never depends on them.

use std::collections::{BTreeMap, BTreeSet};

use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{self, Kind};
use cvs_model::host::KernelEvent;
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use cvs_model::snapshot::{Changes, DeviceChanges, Observation, Owner, Seen, Source};
use cvs_model::text::counted;
use serde::{Deserialize, Serialize};

use super::SUITE;
use super::ecc_table::block_of;
use crate::hostcheck::kernel_log::kinds;

const KERNEL_LOG: &str = "kernel_log";
const ECC: &str = "ecc_counters";
const PCIE: &str = "pcie_counters";
const NIC: &str = "nic_counters";
/// The check of a node that gave no snapshot, or that restarted.
const SNAPSHOT: &str = "snapshot";

/// A link that does this under load is worth a look on any fabric.
const LINK_FAULTS: [&str; 4] = ["link_downed", "link_error_recovery", "symbol_error", "local_link_integrity"];
/// These also move on a healthy fabric that is congested.
const TROUBLES: [&str; 15] = [
    "retry",
    "timeout",
    "exceeded",
    "ooo",
    "out_of_sequence",
    "out_of_buffer",
    "retransmit",
    "err",
    "drop",
    "discard",
    "overflow",
    "fcs",
    "nak",
    "loss",
    "flap",
];
const CONGESTION_MARKS: ([&str; 2], u64) = (["cnp", "ecn"], 1000);

/// Whether a check is of what happened around a test, and so no sign that the test ran.
pub fn is_of_a_snapshot(check: &Check) -> bool {
    [KERNEL_LOG, ECC, PCIE, NIC, SNAPSHOT].contains(&check.test.as_str())
}

/// Whether a NIC's counter tells of errors, pauses or congestion, and not just of traffic.
pub fn tells_of_trouble(counter: &str) -> bool {
    let name = counter.to_lowercase();
    LINK_FAULTS
        .iter()
        .chain(&TROUBLES)
        .chain(&CONGESTION_MARKS.0)
        .chain(&["pause", "pfc", "xmit_wait"])
        .any(|word| name.contains(word))
}

/// What the user asked to have watched. Everything is watched anyway; what was asked for must be readable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub kernel_log: bool,
    pub ecc: bool,
    /// In upper case; none means all.
    pub ecc_blocks: Vec<String>,
    /// It also has the counters of congestion reported.
    pub nic_counters: bool,
    /// Those are reported, whether or not the node has an RDMA NIC.
    #[serde(skip)]
    pub congestion: bool,
}

impl Watch {
    pub(super) fn reports_block(&self, counter: &str) -> bool {
        self.ecc_blocks.is_empty() || self.ecc_blocks.contains(&block_of(counter))
    }

    /// The status of a counter that rose, if that is of any note.
    fn status_of_rise(&self, source: Source, counter: &str, rise: u64) -> Option<Status> {
        let name = counter.to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let warns = match source {
            _ if has(&["uncorrect"]) => return Some(Status::Fail),
            Source::GpuEcc => self.reports_block(counter),
            Source::HostEcc | Source::Pcie => true,
            Source::Rdma | Source::Ethtool => {
                let is_congested = has(&CONGESTION_MARKS.0) && rise > CONGESTION_MARKS.1;
                has(&LINK_FAULTS)
                    || ((self.nic_counters || self.congestion) && (has(&TROUBLES) || is_congested))
            }
        };
        warns.then_some(Status::Warn)
    }
}

/// The observations of one step.
pub struct Watched<'a> {
    pub watch: Watch,
    pub observations: Vec<&'a Observation>,
}

impl<'a> Watched<'a> {
    pub fn of(step: &'a Step, watch: Watch) -> Watched<'a> {
        let observation =
            |record: &'a Record| if let Record::Snapshot(seen) = record { Some(&**seen) } else { None };
        Watched {
            watch,
            observations: step.files.iter().flat_map(|file| &file.records).filter_map(observation).collect(),
        }
    }
}

/// Judges the steps that `cvs-hostcheck snapshot` made on its own.
pub fn assess_steps(steps: &[&Step]) -> Assessment {
    let watch = |step: &Step| Watch::deserialize(&step.plan.as_ref()?.config).ok();
    let watched = Vec::from_iter(steps.iter().map(|step| Watched::of(step, watch(step).unwrap_or_default())));
    let mut assessment = assess(SUITE, &watched);
    for step in steps {
        let files = crate::files_by_node(step);
        for node in &step.launch.nodes {
            let reason = crate::why_incomplete(step, files.get(node.as_str()).map_or(&[], Vec::as_slice));
            assessment
                .checks
                .extend(reason.map(|reason| Check::new(SUITE, SNAPSHOT, node, Status::Unknown, reason)));
        }
    }
    assessment
}

/// Judges steps, oldest first. No later step clears an error, but one may read what an earlier could not.
pub fn assess(suite: &str, steps: &[Watched]) -> Assessment {
    let (mut troubles, mut coverage) = (Vec::new(), BTreeMap::<(&str, String), Vec<Check>>::new());
    for Watched { watch, observations } in steps {
        let mut by_node: BTreeMap<&str, Vec<&Observation>> = BTreeMap::new();
        observations.iter().for_each(|seen| by_node.entry(&seen.node).or_default().push(seen));
        for (node, observations) in by_node {
            let mut checks: BTreeMap<String, Vec<Check>> = BTreeMap::new();
            for check in (Judge { suite, node, watch }).checks(&observations) {
                match check.status {
                    Status::Fail | Status::Warn => troubles.push(check),
                    _ => checks.entry(check.test.clone()).or_default().push(check),
                }
            }
            if observations.iter().any(|seen| matches!(seen.seen, Seen::Changes(_))) {
                coverage.remove(&(node, SNAPSHOT.into()));
            }
            for (test, checks) in checks {
                let latest = coverage.entry((node, test)).or_default();
                if latest.first().is_none_or(|earlier| checks[0].status.replaces(earlier.status)) {
                    *latest = checks;
                }
            }
        }
    }
    let troubled = BTreeSet::from_iter(troubles.iter().map(|check| (&check.node, &check.test)));
    let nodes = BTreeSet::from_iter(coverage.keys().map(|key| key.0)).len();
    let mut checks = Vec::from_iter(coverage.into_values().flatten());
    checks.retain(|check| check.status == Status::Unknown || !troubled.contains(&(&check.node, &check.test)));
    let entries = |status| {
        finding::join(
            finding::group(troubles.iter().filter(|check| check.status == status), |_| nodes),
            |_, _| true,
        )
    };
    let (findings, warnings) = (entries(Status::Fail), entries(Status::Warn));
    checks.extend(troubles);
    Assessment { checks, findings, warnings, ..Default::default() }
}

struct Judge<'a> {
    suite: &'a str,
    node: &'a str,
    watch: &'a Watch,
}

impl Judge<'_> {
    fn check(&self, test: &str, status: Status, detail: impl Into<String>, owner: &Owner) -> Check {
        let (part, device) = match owner {
            Owner::Node => (Kind::Node, None),
            Owner::Gpu(address) => (Kind::Gpu, Some(address.clone())),
            Owner::Nic(name) => (Kind::Nic, Some(name.clone())),
        };
        Check { part, device, ..Check::new(self.suite, test, self.node, status, detail) }
    }

    fn checks(&self, observations: &[&Observation]) -> Vec<Check> {
        let (mut checks, mut intervals) = (Vec::new(), Vec::new());
        for Observation { during, seen, .. } in observations {
            match seen {
                Seen::Baseline(description) => {
                    checks.extend(self.earlier_faults(&description.earlier_events))
                }
                Seen::Nothing(reason) => {
                    let check = self.check(SNAPSHOT, Status::Unknown, reason, &Owner::Node);
                    checks.push(check.with_advice(crate::RERUN));
                }
                Seen::Changes(changes) => intervals.push((during.as_str(), changes)),
            }
        }
        for (during, _) in intervals.iter().filter(|(_, changes)| changes.restarted) {
            checks.push(self.check(
                SNAPSHOT,
                Status::Fail,
                format!("the node restarted during {during}"),
                &Owner::Node,
            ));
        }
        if !intervals.is_empty() {
            checks.extend(self.log(&intervals));
            checks.extend(self.counters(ECC, &[Source::GpuEcc, Source::HostEcc], self.watch.ecc, &intervals));
            checks.extend(self.counters(PCIE, &[Source::Pcie], false, &intervals));
            checks.extend(self.counters(
                NIC,
                &[Source::Rdma, Source::Ethtool],
                self.watch.nic_counters,
                &intervals,
            ));
        }
        checks
    }

    fn earlier_faults(&self, events: &[KernelEvent]) -> Option<Check> {
        let fault = events.iter().find(|event| kinds::named(&event.kind).status == Status::Fail)?;
        let detail = format!("before any test, the log already had {}: {}", fault.kind, quoted(fault));
        Some(
            self.check(KERNEL_LOG, Status::Warn, detail, &Owner::Node)
                .with_advice("cvs run hostcheck judges the whole log."),
        )
    }

    fn log(&self, intervals: &[(&str, &Changes)]) -> Vec<Check> {
        let (mut checks, mut reported) = (Vec::new(), Vec::new());
        let unread = if self.watch.kernel_log { Status::Unknown } else { Status::Skip };
        let mut coverage =
            self.check(KERNEL_LOG, Status::Pass, "no new fault in the kernel log", &Owner::Node);
        for (during, changes) in intervals {
            let log = match &changes.kernel_log {
                Ok(log) => log,
                Err(gap) if gap.lacks_privilege() => {
                    let detail = "only root may read the kernel log here (kernel.dmesg_restrict)";
                    coverage = self
                        .check(KERNEL_LOG, unread, detail, &Owner::Node)
                        .with_advice("Add --sudo, if sudo needs no password.");
                    continue;
                }
                Err(gap) => {
                    let status = if gap.is_absent() { unread } else { Status::Unknown };
                    coverage = self.check(KERNEL_LOG, status, &gap.reason, &Owner::Node);
                    continue;
                }
            };
            if log.overwritten > 0 {
                let lost = counted(log.overwritten as usize, "record");
                let detail = format!("the kernel log wrapped during {during}, and {lost} could not be read");
                checks.push(self.check(KERNEL_LOG, unread.max(Status::Warn), detail, &Owner::Node));
            }
            for (owner, event) in &log.events {
                if !reported.contains(&(owner, &event.kind)) {
                    reported.push((owner, &event.kind));
                    let detail = format!("{} during {during}: {}", event.kind, quoted(event));
                    checks.push(self.check(KERNEL_LOG, kinds::named(&event.kind).status, detail, owner));
                }
            }
        }
        checks.extend((!checks.iter().any(|check| check.status == Status::Unknown)).then_some(coverage));
        checks
    }

    /// `required` holds for the first of `sources`.
    fn counters(
        &self,
        test: &str,
        sources: &[Source],
        required: bool,
        intervals: &[(&str, &Changes)],
    ) -> Vec<Check> {
        let mut checks = Vec::new();
        let mut by_device: BTreeMap<_, Vec<(&str, &DeviceChanges)>> = BTreeMap::new();
        for (during, changes) in intervals {
            for device in changes.devices.iter().filter(|device| sources.contains(&device.source)) {
                by_device.entry((device.source, &device.device)).or_default().push((during, device));
            }
        }
        for seen in by_device.values() {
            checks.extend(self.moves(test, seen));
            let unread = seen
                .iter()
                .find_map(|(during, device)| Some((during, device, device.counters.as_ref().err()?)));
            checks.extend(unread.map(|(during, device, gap)| {
                let (status, when) = match device.was_readable {
                    true => (Status::Unknown, format!(" after {during}")),
                    false if required && device.source == sources[0] => (Status::Unknown, String::new()),
                    false => (Status::Warn, String::new()),
                };
                let detail = format!("the counters of {} cannot be read{when}: {gap}", device.device);
                self.check(test, status, detail, &device.owner)
            }));
        }
        let watched =
            |source: &Source| intervals.iter().filter_map(|(_, changes)| changes.watched.get(source)).max();
        let (status, detail) = match sources.iter().filter_map(watched).sum::<usize>() {
            _ if required && watched(&sources[0]).is_none() => {
                (Status::Unknown, "the config asks for these counters, and the node shows none".into())
            }
            0 => (Status::Skip, "the node shows no such counters".into()),
            devices => (Status::Pass, format!("no new error on {}", counted(devices, "device"))),
        };
        if !checks.iter().any(|check| check.status == Status::Unknown) {
            checks.push(self.check(test, status, detail, &Owner::Node));
        }
        checks
    }

    /// One device's counters that moved: each from before the first test that moved it to after the last.
    fn moves(&self, test: &str, seen: &[(&str, &DeviceChanges)]) -> Vec<Check> {
        let mut moves = BTreeMap::new();
        for (during, device) in seen {
            for (counter, &(then, now)) in
                device.counters.iter().flatten().filter(|(_, (then, now))| then != now)
            {
                let Some(status) =
                    self.watch.status_of_rise(device.source, counter, now.saturating_sub(then))
                else {
                    continue;
                };
                let key = (if now > then { status } else { Status::Warn }, counter, now > then);
                let entry = moves.entry(key).or_insert((then, now, Vec::new()));
                entry.1 = now;
                entry.2.push(*during);
            }
        }
        let device = seen[0].1;
        let mut checks = Vec::new();
        for ((status, counter, rose), (then, now, tests)) in moves {
            let more = if tests.len() > 1 {
                format!(" and {}", counted(tests.len() - 1, "later test"))
            } else {
                String::new()
            };
            let verb = if rose { "rose" } else { "was reset" };
            let detail = format!(
                "{counter} of {} {verb} from {then} to {now} during {}{more}",
                device.device, tests[0]
            );
            let advice = if status == Status::Fail {
                "Drain the node, and have the part checked or replaced."
            } else {
                ""
            };
            checks.push(self.check(test, status, detail, &device.owner).with_advice(advice));
        }
        checks
    }
}

fn quoted(event: &KernelEvent) -> String {
    format!(
        "\"{}{}\"",
        event.time.as_ref().map(|time| format!("[{time}] ")).unwrap_or_default(),
        event.message
    )
}
