//! The rows of the table with the statuses that they are drawn with, which the judge gives.

use std::collections::HashMap;

use cvs_judge::Assessment;
use cvs_judge::marks::{Marks, Value};
use cvs_judge::series::{Row, Series};
use itertools::Itertools;

use crate::table::Partition;

pub struct Marked<'a> {
    pub partition: &'a Partition,
    pub rows: Vec<Row>,
}

fn value<'a>(about: &'a Series, row: &Row) -> Value<'a> {
    let part = about.part(row);
    (&part.nodes, part.device.as_ref().or(about.rail.as_ref()), row.status)
}

/// Each of the partitions with its rows. Those of one test are marked together.
pub fn of<'a>(assessment: &Assessment, all: impl Iterator<Item = &'a Partition>) -> Vec<Marked<'a>> {
    let all = all.collect_vec();
    let test = |one: &&'a Partition| (one.about.suite, one.about.test.as_str());
    let of_test = |(test, own): (_, Vec<&Partition>)| {
        let values = own.iter().flat_map(|one| one.rows().map(|row| value(&one.about, &row)));
        (test, Marks::of(assessment, test, values))
    };
    let marks =
        HashMap::<_, _>::from_iter(all.iter().copied().into_group_map_by(test).into_iter().map(of_test));
    let marked = |partition: &'a Partition| {
        let marks = &marks[&test(&partition)];
        let row = |row| Row { status: marks.status(value(&partition.about, &row)), ..row };
        Marked { partition, rows: partition.rows().map(row).collect() }
    };
    all.into_iter().map(marked).collect()
}
