//! The status that a test and each of its values is shown with, so that no picture looks better than the checks.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashMapExt};

use crate::assessment::Assessment;
use crate::check::{Check, Status};

/// How the nodes did in one test.
pub struct Tally {
    /// A finding fails it even where it fails no node.
    pub status: Status,
    /// The nodes that have each status, in the order of `Status::ALL`.
    pub counts: [usize; 6],
}

/// By suite and test.
pub fn tallies(assessment: &Assessment) -> BTreeMap<(&str, &str), Tally> {
    let mut worst = HashMap::<_, Status>::new();
    for own in assessment.checks.chunk_by(|a, b| (&a.node, &a.test, &a.suite) == (&b.node, &b.test, &b.suite))
    {
        let status = worst.entry(((&*own[0].suite, &*own[0].test), &own[0].node)).or_insert(Status::Skip);
        *status = crate::check::worst(own).max(*status);
    }
    let (mut all, none) = (BTreeMap::new(), || Tally { status: Status::Skip, counts: [0; 6] });
    for ((test, _), status) in worst {
        let tally = all.entry(test).or_insert_with(none);
        tally.status = status.max(tally.status);
        tally.counts[status as usize] += 1;
    }
    let failed = assessment.findings.iter().flat_map(|finding| &finding.checks);
    for test in failed.filter_map(|check| check.split_once('/')) {
        all.entry(test).or_insert_with(none).status = Status::Fail;
    }
    all
}

/// The nodes and the device that a value is of, and how it stands against its own limits.
pub type Value<'a> = (&'a [String], Option<&'a String>, Status);

/// The checks of one test that did not pass, by node. Each has whether some value is as bad, and so shows it already.
pub struct Marks<'a>(HashMap<&'a str, Vec<(&'a Check, bool)>>);

fn is_of(check: &Check, device: Option<&String>) -> bool {
    check.device.as_ref().zip(device).is_none_or(|(all, one)| all.split(',').any(|own| own == one))
}

impl<'a> Marks<'a> {
    /// `values` are all that are drawn of the test.
    pub fn of<'v>(
        assessment: &'a Assessment,
        (suite, test): (&str, &str),
        values: impl IntoIterator<Item = Value<'v>>,
    ) -> Marks<'a> {
        let mut troubles = HashMap::<_, Vec<_>>::new();
        let all = assessment.checks.iter().filter(|check| check.status > Status::Pass);
        for check in all.filter(|check| check.test == test && check.suite == suite) {
            troubles.entry(check.node.as_str()).or_default().push((check, false));
        }
        for (nodes, device, status) in values.into_iter().filter(|value| value.2 > Status::Pass) {
            for node in nodes {
                for (check, is_shown) in troubles.get_mut(node.as_str()).into_iter().flatten() {
                    *is_shown |= status >= check.status && is_of(check, device);
                }
            }
        }
        Marks(troubles)
    }

    fn checks(&self, (nodes, device, _): Value) -> impl Iterator<Item = &(&'a Check, bool)> {
        let of_nodes = nodes.iter().filter_map(|node| self.0.get(node.as_str())).flatten();
        of_nodes.filter(move |(check, _)| is_of(check, device))
    }

    /// A value's own status, unless that was waived.
    pub fn after_waivers(&self, value @ (.., own): Value) -> Status {
        let statuses = || self.checks(value).map(|(check, _)| check.status);
        let is_waived =
            statuses().any(|status| status == Status::Waived) && statuses().all(|status| status < own);
        if is_waived { Status::Waived } else { own }
    }

    /// The same, or that of a fault of its part that no value shows, such as wrong data at a good speed.
    pub fn status(&self, value: Value) -> Status {
        let unshown = self.checks(value).filter(|(_, is_shown)| !is_shown).map(|(check, _)| check.status);
        unshown.fold(self.after_waivers(value), Status::max)
    }
}

#[cfg(test)]
mod tests {
    use Status::{Fail, Pass, Waived, Warn};

    use super::*;
    use crate::finding::Finding;

    /// Of two values of GPU a and one of GPU b, where a's check has `checked`.
    fn shown(checked: Status, own: [Status; 3]) -> Vec<Status> {
        let check = Check { device: Some("a".into()), ..Check::new("s", "t", "n1", checked, "") };
        let assessment = Assessment {
            checks: vec![check, Check::new("s", "other", "n1", Fail, "")],
            ..Default::default()
        };
        let (nodes, devices) = (["n1".to_owned()], ["a", "a", "b"].map(String::from));
        let values = || devices.iter().zip(own).map(|(device, status)| (&nodes[..], Some(device), status));
        let marks = Marks::of(&assessment, ("s", "t"), values());
        values().map(|value| marks.status(value)).collect()
    }

    #[test]
    fn a_fault_that_no_value_shows_marks_all_values_of_its_part_and_a_waiver_holds_for_them() {
        assert_eq!(shown(Fail, [Pass; 3]), [Fail, Fail, Pass]);
        assert_eq!(shown(Fail, [Warn, Pass, Fail]), [Fail, Fail, Fail]);
        assert_eq!(shown(Fail, [Fail, Pass, Pass]), [Fail, Pass, Pass]);
        assert_eq!(shown(Waived, [Fail, Pass, Fail]), [Waived, Pass, Fail]);
    }

    #[test]
    fn a_bad_link_fails_its_test_though_it_fails_no_node() {
        let checks =
            [("n1", Pass), ("n2", Warn), ("n1", Warn)].map(|(node, own)| Check::new("s", "t", node, own, ""));
        let findings = vec![Finding { checks: vec!["s/t".into()], ..Finding::default() }];
        let assessment = Assessment { checks: checks.into(), findings, ..Default::default() };
        let tally = &tallies(&assessment)[&("s", "t")];
        assert_eq!((tally.status, tally.counts), (Fail, [0, 0, 0, 2, 0, 0]));
    }
}
