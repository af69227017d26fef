//! Each node's checks, from how far the tests got with it and from the faults that stand.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::check::{Check, Status};
use crate::fault::Fault;
use crate::history::Coverage;
use crate::measurement::{Style, Test};
use crate::observation::{Gravity, Seen};
use crate::subject::{Kind, Subject};
use crate::waiver::{self, Waiver};

/// By suite, test and node, in the order in which they first came.
#[derive(Default)]
struct Checks<'a> {
    lists: Vec<Vec<(&'a Test, Check)>>,
    places: HashMap<(&'a str, &'a str, &'a str), usize>,
}

impl<'a> Checks<'a> {
    fn of(&mut self, test: &'a Test, node: &'a str) -> &mut Vec<(&'a Test, Check)> {
        let next = self.lists.len();
        let place = *self.places.entry((&test.key.suite, &test.key.test, node)).or_insert(next);
        self.lists.resize_with(next.max(place + 1), || Vec::with_capacity(1));
        &mut self.lists[place]
    }

    /// A fact or a GPU's complaint is a check of its own. Else a part has one check in a test: the worst.
    fn add(&mut self, test: &'a Test, part: &'a Subject, mut check: Check, is_of_a_fault: bool) {
        let own = self.of(test, &part.nodes[0]);
        match test.style {
            Style::Facts => own.retain(|(of, other)| {
                // What a later step read does not stand beside a fault that it did not clear.
                !is_of_a_fault
                    || of.started == test.started
                    || other.status > Status::Pass
                    || other.device.as_ref().is_some_and(|device| check.device.as_ref() != Some(device))
            }),
            Style::Launches if check.device.is_some() => {
                own.retain(|(_, other)| other.status != Status::Pass || check.status < Status::Unknown);
            }
            _ => {
                if check.part == Kind::Gpu || test.style == Style::RollCall {
                    (check.device, check.part) = (None, Kind::Node);
                }
                check.has_rows |= is_of_a_fault && test.style == Style::Pairs && check.device.is_some();
                if let Some((_, known)) = own.iter_mut().find(|(_, other)| other.device == check.device) {
                    let has_rows = if is_of_a_fault {
                        known.has_rows && test.style != Style::Launches
                    } else {
                        check.has_rows
                    };
                    if (check.status, !check.lacks_a_limit) > (known.status, !known.lacks_a_limit)
                        || (is_of_a_fault && test.style == Style::RollCall && check.status == known.status)
                    {
                        *known = Check { has_rows, ..check };
                    }
                    return;
                }
            }
        }
        own.push((test, check));
    }
}

fn check(test: &Test, part: &Subject, status: Status, detail: String) -> Check {
    let check = Check::new(&test.key.suite, &test.key.test, &part.nodes[0], status, detail);
    Check { device: part.device.clone(), part: part.kind, ..check }
}

fn of_fault(fault: &Fault, part: &Subject) -> Check {
    let (event, place) = (&fault.event, &fault.place);
    let check =
        check(&fault.test, part, fault.status(), fault.words(event.detail.as_ref().unwrap_or(&event.words)));
    Check {
        part: if [Kind::Ambiguous, Kind::Job].contains(&place.kind) && part.device.is_none() {
            place.kind
        } else {
            check.part
        },
        found: event.found.clone(),
        ..check.with_advice(fault.advice())
    }
}

/// `waived` has each fault that was waived for some of its parts, with the reason.
pub fn of<'a>(
    coverage: &'a Coverage,
    faults: impl Iterator<Item = &'a Fault>,
    waived: &'a [(Fault, String)],
    waivers: &[Waiver],
) -> Vec<Check> {
    let mut checks = Checks::default();
    for (test, seen) in coverage {
        let Some(status) = seen.seen.status() else {
            // It keeps the place for the checks of its faults.
            checks.of(test, &seen.subject.nodes[0]);
            continue;
        };
        let check = check(test, &seen.subject, status, seen.words.clone()).with_advice(&seen.advice);
        let mut check = Check {
            found: seen.found.clone(),
            has_rows: seen.has_rows,
            lacks_a_limit: seen.seen == Seen::Unjudged,
            ..check
        };
        waiver::apply(waivers, &mut check, seen.seen == Seen::Missing);
        checks.add(test, &seen.subject, check, false);
    }
    for fault in faults.filter(|fault| fault.gravity() > Gravity::Remark) {
        for part in &fault.parts {
            let mut check = of_fault(fault, part);
            waiver::apply(waivers, &mut check, false);
            checks.add(&fault.test, part, check, true);
        }
    }
    for (fault, reason) in waived.iter().filter(|(fault, _)| fault.gravity() > Gravity::Remark) {
        for part in &fault.parts {
            checks.add(&fault.test, part, of_fault(fault, part).waived(reason), true);
        }
    }
    // A node's absence takes the place of all that it left unknown in that suite.
    let absent = checks.lists.iter().flatten().filter(|(test, check)| {
        test.style == Style::RollCall && ![Status::Skip, Status::Warn].contains(&check.status)
    });
    let absent = BTreeSet::from_iter(absent.map(|(test, check)| (&test.key.suite, check.node.clone())));
    let is_told = |(test, check): &(&Test, Check)| {
        test.style != Style::RollCall
            && check.status == Status::Unknown
            && absent.contains(&(&test.key.suite, check.node.clone()))
    };
    let mut all = Vec::with_capacity(checks.lists.iter().map(Vec::len).sum());
    all.extend(checks.lists.into_iter().flatten().filter(|own| !is_told(own)).map(|(_, check)| check));
    all
}
