//! From the events of a kernel log to one outcome a device.

use cvs_judge::{Kind, Status};
use cvs_model::host::{Host, KernelEvent};
use cvs_model::text::counted;
use itertools::Itertools;

use super::errors::sole_device_below;
use crate::catalogue::Role;
use crate::catalogue::nvidia::RESET_PENDING;
use crate::hostcheck::kernel_log::{self, explained, row_of, status_of};
use crate::hostcheck::node::Node;
use crate::hostcheck::outcome::{Checked, Lack, Outcome, lacks, outcome, pass, required, warn};

pub const SAVE_EVIDENCE: &str =
    "Have root run share/save-evidence.sh DIR on the node, and add --evidence DIR.";

pub const ONLY_FOR_ROOT: &str = "only root may read the kernel log here (kernel.dmesg_restrict)";
const STALE_HOURS: u64 = 24;

pub fn check(node: &Node) -> Checked {
    let log = match &node.host.kernel_log {
        Err(gap) if gap.lacks_privilege() => {
            return lacks(Lack::Privilege, ONLY_FOR_ROOT).advice(SAVE_EVIDENCE).stop();
        }
        Err(gap) if gap.is_absent() && node.host.evidence.is_none() => return Err(gap.into()),
        log => required(log)
            .map_err(|unread| unread.advice("Give a kernel log with --dmesg FILE or --evidence DIR."))?,
    };
    let mut devices: Vec<(Option<&String>, Vec<&KernelEvent>)> = Vec::new();
    for own in &log.events {
        let device = culprit(own, &log.events);
        // A warning that names no device has nothing to do with any other event.
        let belongs = |first| device.is_some() || (is_a_failure(own) && is_a_failure(first));
        match devices.iter_mut().find(|(other, events)| *other == device && belongs(events[0])) {
            Some((_, events)) => events.push(own),
            None => devices.push((device, vec![own])),
        }
    }
    let mut outcomes =
        Vec::from_iter(devices.iter().map(|(device, events)| of_device(node.host, *device, events)));
    if let Some(hours) = log.age_hours.filter(|&hours| hours >= STALE_HOURS) {
        let age = counted(hours as usize / 24, "day");
        outcomes
            .push(warn(format!("the evidence is {age} old, and no later fault shows")).advice(SAVE_EVIDENCE));
    }
    if outcomes.is_empty() {
        let start = if log.wrapped { "; its start is overwritten" } else { "" };
        outcomes.push(pass(format!("no fault in {} of {}{start}", counted(log.lines, "line"), log.source)));
    }
    Ok(outcomes)
}

fn is_a_failure(event: &KernelEvent) -> bool {
    status_of(event) == Status::Fail
}

/// It also shows on the healthy GPUs of a hive in which one has failed.
fn is_an_echo(event: &KernelEvent) -> bool {
    row_of(event).role == Role::Echo
}

/// What it is called, with the meaning of a number.
pub fn title(event: &KernelEvent) -> String {
    match explained(event) {
        (row, Some(number)) => format!("{} ({number}: {})", event.kind, row.meaning),
        (row, None) if event.site_row.as_ref().is_some_and(|own| !own.meaning.is_empty()) => {
            format!("{} ({})", event.kind, row.meaning)
        }
        _ => event.kind.clone(),
    }
}

pub fn with_its_time(event: &KernelEvent) -> String {
    event.time.as_ref().map(|time| format!("[{time}] ")).unwrap_or_default() + &event.message
}

/// One GPU's fatal error resets its whole hive, and some of a driver's lines name no device.
/// Both belong to the first device of that sort that failed.
fn culprit<'a>(own: &'a KernelEvent, all: &'a [KernelEvent]) -> Option<&'a String> {
    let (spreads, part) = (is_an_echo(own), kernel_log::part_of(own));
    let may_be_anothers = spreads || (own.device.is_none() && part != Kind::Node);
    let failed = all
        .iter()
        .filter(|other| may_be_anothers && is_a_failure(other) && kernel_log::part_of(other) == part);
    // An echo may come before its cause, and a device that has a cause of its own needs no other.
    let first = failed
        .filter(|other| other.device.is_some())
        .min_by_key(|other| (is_an_echo(other), is_an_echo(other) || other.device != own.device));
    first.unwrap_or(own).device.as_ref()
}

/// The GPU or NIC that one of `all` is held against, if any.
pub fn part_of<'a>(host: &'a Host, own: &'a KernelEvent, all: &'a [KernelEvent]) -> Option<(Kind, &'a str)> {
    let device = culprit(own, all)?;
    Some(sole_device_below(host, device).unwrap_or((kernel_log::part_of(own), device)))
}

fn of_device(host: &Host, device: Option<&String>, events: &[&KernelEvent]) -> Outcome {
    let failures = || events.iter().filter(|own| is_a_failure(own));
    let main = failures().min_by_key(|own| (own.device.as_ref() != device, is_an_echo(own)));
    // Of the mild events, that one still has something to be done.
    let main = main.or(events.iter().find(|own| own.kind == RESET_PENDING.name)).unwrap_or(&events[0]);
    let others = events.iter().map(|own| own.kind.clone()).filter(|other| *other != main.kind);
    let names = [title(main)].into_iter().chain(others.unique()).join(", ");
    let line = with_its_time(main);
    // Without its time, the same warning on many nodes is one line of the report.
    let quoted = if is_a_failure(main) { &line } else { &main.message };
    let part =
        device.map(|device| sole_device_below(host, device).unwrap_or((kernel_log::part_of(main), device)));
    Outcome {
        advice: Some(explained(main).0.advice).filter(|advice| !advice.is_empty()),
        lasts: failures().any(|own| row_of(own).lasts),
        found: Some(format!("{}, the first: {line}", counted(main.count, "event"))),
        device: part.map(|(part, name)| (part, name.into())),
        ..outcome(status_of(main), format!("{names}: \"{quoted}\""))
    }
}
