//! Measurements keyed by type, reduction, placement and size, and averaged over their cycles.

use std::collections::BTreeMap;

use cvs_judge::sweep::{Curve, Mean};
use cvs_model::collective::Measurement;

/// The type, and the reduction unless it is the usual one: `float`, `half max`.
pub fn kind_of(measurement: &Measurement) -> String {
    match measurement.reduction.as_str() {
        "" | "none" | "sum" => measurement.data_type.clone(),
        other => format!("{} {other}", measurement.data_type),
    }
}

/// By kind and placement, then by size.
pub fn repeats(measurements: &[Measurement]) -> BTreeMap<(String, bool), BTreeMap<u64, Vec<&Measurement>>> {
    let mut keyed: BTreeMap<_, BTreeMap<_, Vec<_>>> = BTreeMap::new();
    for row in measurements {
        keyed.entry((kind_of(row), row.in_place)).or_default().entry(row.size_bytes).or_default().push(row);
    }
    keyed
}

pub type Figure = fn(&Measurement) -> f64;

pub fn mean(rows: &[&Measurement], figure: Figure) -> f64 {
    // Rounded, so that a mean which equals its limit is not a hair under it.
    cvs_model::record::rounded(rows.iter().map(|row| figure(row)).sum::<f64>() / rows.len() as f64)
}

pub fn of(measurements: &[Measurement], judged_in_place: bool) -> Vec<Curve> {
    let curve = |((data_type, in_place), sizes): ((String, bool), BTreeMap<u64, Vec<&Measurement>>)| {
        let means = sizes.range(1..).map(|(&size_bytes, rows)| Mean {
            size_bytes,
            time_us: mean(rows, |row| row.time_us),
            alg_bw: mean(rows, |row| row.alg_bw),
            bus_bw: mean(rows, |row| row.bus_bw),
        });
        Curve { data_type, in_place, is_judged: in_place == judged_in_place, means: means.collect() }
    };
    repeats(measurements).into_iter().map(curve).collect()
}
