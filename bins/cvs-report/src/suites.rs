//! What the view of every suite has: its tests with their statuses, and the parts and the values that did not pass.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cvs_judge::marks::{self, Marks, Tally};
use cvs_judge::series::{Layout, Part, Row, Series};
use cvs_judge::{Assessment, Finding, Status};
use cvs_model::size;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::entries::{MOST_ENTRIES, first_of, in_brief};
use crate::table::{Partition, Table};

/// In the order of the ladder, with their titles.
const SUITES: [(&str, &str); 6] = [
    ("hostcheck", "Host checks"),
    ("health", "Burn-in"),
    ("fabric", "Fabric"),
    ("ibperf", "perftest"),
    ("rccl", "RCCL"),
    ("train", "Training"),
];
/// Of one suite. The JSON and the CSV have all.
const MOST_TROUBLES: usize = 64;
const MOST_PLACES_A_TEST: usize = 12;

/// `lists` are those of the summary, the gravest first.
pub fn context(assessment: &Assessment, table: &Table, lists: &[(Status, &[Finding])]) -> Vec<Value> {
    let tallies = marks::tallies(assessment);
    let troubles = |most, is_of_it: &dyn Fn((&str, &str)) -> bool| {
        let all = lists.iter().flat_map(|&(status, list)| (1..).zip(list).map(move |own| (status, own)));
        let own = all.filter(|(_, (_, entry))| {
            entry.checks.iter().filter_map(|check| check.split_once('/')).any(is_of_it)
        });
        first_of(
            own,
            most,
            |(status, (number, entry))| json!({"status": status, "brief": in_brief(entry), "number": (number <= MOST_ENTRIES).then_some(number)}),
        )
    };
    let suite = |(name, title): (&str, &str)| {
        let mut tests = tallies.iter().filter(|((suite, _), _)| *suite == name).collect_vec();
        tests.sort_by_key(|(_, tally)| Reverse(tally.status));
        let test = |&(own, Tally { status, counts }): &(&(&str, &str), &Tally)| {
            let troubles = troubles(MOST_PLACES_A_TEST, &|check| check == *own);
            json!({"name": own.1, "status": status, "counts": counts, "troubles": troubles})
        };
        json!({
            "name": name,
            "title": title,
            "status": tests.first().map(|(_, tally)| tally.status),
            "tests": tests.iter().map(test).collect_vec(),
            "troubles": troubles(MOST_TROUBLES, &|(suite, _)| suite == name),
            "misses": misses(assessment, table, name),
        })
    };
    SUITES.map(suite).into()
}

/// A picture shows one rail or a few sizes, and on paper it cannot be asked for its values.
fn misses(assessment: &Assessment, table: &Table, suite: &str) -> Value {
    let is_listed = |Partition { about, .. }: &&Partition| {
        let has_each_value = [Layout::Pairs, Layout::Groups, Layout::Gpus, Layout::Listing];
        about.suite == suite && has_each_value.contains(&about.layout) && !about.limits.is_empty()
    };
    let partitions = table.all().filter(is_listed).collect_vec();
    let of_each = Vec::from_par_iter(partitions.into_par_iter().map(|partition| {
        let mut count = 0;
        let missed = partition.rows().filter(|row| row.status > Status::Pass).inspect(|_| count += 1);
        let worst = missed.k_smallest_by_key(MOST_TROUBLES, |row| (Reverse(row.status), row.part, row.peer));
        (&partition.about, worst.collect_vec(), count)
    }));
    let count: usize = of_each.iter().map(|own| own.2).sum();
    // In turn from each, so that one slow node does not hide the other rails and tests.
    let all =
        of_each.iter().flat_map(|(about, rows, _)| rows.iter().enumerate().map(move |row| (*about, row)));
    let chosen = all.enumerate().sorted_by_key(|(_, (_, (turn, row)))| (Reverse(row.status), *turn));
    let chosen =
        chosen.take(MOST_TROUBLES).sorted_by_key(|(place, (_, (_, row)))| (Reverse(row.status), *place));
    let mut marks = BTreeMap::new();
    let shown = Vec::from_iter(chosen.map(|(_, (about, (_, row)))| {
        miss(
            marks.entry(&about.test).or_insert_with(|| Marks::of(assessment, (suite, &about.test), [])),
            about,
            row,
        )
    }));
    json!({"more": count - shown.len(), "shown": shown})
}

fn miss(marks: &Marks, about: &Series, row: &Row) -> Value {
    let ends = [Some(row.part), row.peer].into_iter().flatten().map(|end| &about.parts[end as usize]);
    let status = |end: &Part| {
        marks.after_waivers((&end.nodes, end.device.as_ref().or(about.rail.as_ref()), row.status))
    };
    let name = |end: &Part| if end.label.is_empty() { end.to_string() } else { end.label.clone() };
    let size = about.size_of(row).filter(|&bytes| bytes > 0).map(size::format);
    let metric = (about.layout == Layout::Gpus).then_some(&about.metric);
    let test = [Some(&about.test), metric, Some(&about.variant), size.as_ref(), about.rail.as_ref()];
    json!({
        "status": ends.clone().map(status).min(),
        "test": test.into_iter().flatten().filter(|word| !word.is_empty()).join(", "),
        "part": ends.map(|end| name(end).trim().to_owned()).join(" to "),
        "value": row.value,
        "unit": about.unit,
        "limit": about.limit_of(row).or(about.limits.iter().exactly_one().ok()),
    })
}
