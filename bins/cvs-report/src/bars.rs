//! The values of groups, nodes and devices, drawn as bars.

use std::collections::BTreeMap;

use cvs_judge::series::{Layout, Row};
use cvs_judge::{Assessment, Status};
use serde_json::{Value, json};

use crate::marked::{self, Marked};
use crate::table::Table;

/// A longer chart starts with those that did not pass.
const MOST_IN_ORDER: usize = 24;
/// The CSV has all.
const MOST_ROWS: usize = 256;

pub fn context(table: &Table, assessment: &Assessment) -> Vec<Value> {
    marked::of(assessment, table.of(Layout::Groups)).into_iter().map(|one| chart(one, table)).collect()
}

fn chart(Marked { partition, mut rows }: Marked, table: &Table) -> Value {
    let about = &partition.about;
    if rows.len() > MOST_IN_ORDER {
        rows.sort_by_key(|row| row.status == Status::Pass);
    }
    let left_out = rows.drain(MOST_ROWS.min(rows.len())..).count();
    let sums = table.of(Layout::Sums).filter(|sums| sums.about.is_of_the_same_results(about));
    let sums = BTreeMap::from_iter(
        sums.flat_map(|sums| sums.rows().map(|row| (&sums.about.part(&row).label, row.value))),
    );
    let extent = || rows.iter().flat_map(|row| [row.value, about.bound_of(row)]).flatten();
    let (least, most) = (extent().fold(0.0, f64::min), extent().fold(0.0, f64::max));
    let percent =
        |value: f64| (1000.0 * (value - least) / (most - least).max(f64::MIN_POSITIVE)).round() / 10.0;
    let bar = |row: &Row| {
        let (label, value) = (&about.part(row).label, row.value.unwrap_or_default());
        json!({
            "label": label,
            "value": row.value,
            "first": row.first,
            "sum": sums.get(label),
            "status": row.status,
            "start": percent(value.min(0.0)),
            "width": percent(value.max(0.0)) - percent(value.min(0.0)),
            "mark": about.bound_of(row).map(percent),
        })
    };
    let limits = BTreeMap::from_iter(
        rows.iter().filter_map(|row| about.limit_of(row)).map(|limit| (&limit.class, limit)),
    );
    json!({"about": about, "left_out": left_out, "rows": Vec::from_iter(rows.iter().map(bar)), "limits": Vec::from_iter(limits.into_values())})
}
