//! A series as the page's script draws it: dense arrays in base64, which stay small at a million cells.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cvs_judge::pairwise::Better;
use cvs_model::text::printable;
use serde::Serialize;

use crate::table::{Series, Table};

/// The status of a pair that no step planned, such as an endpoint with itself.
const UNPLANNED: u8 = u8::MAX;

#[derive(Serialize)]
pub struct Heatmap {
    unit: &'static str,
    higher_is_better: bool,
    labels: Vec<String>,
    /// Little-endian `f32`, by sender and then receiver; NaN where there is none.
    values: String,
    /// One byte a cell, which indexes the page's statuses.
    statuses: String,
    /// The cell and the sweep's value, of each that was retested.
    first_values: Vec<(usize, f32)>,
}

impl Heatmap {
    pub fn of(table: &Table, series: &Series) -> Result<Heatmap> {
        let numbers = |name| anyhow::Ok(series.rows.column(name)?.u32()?.into_no_null_iter());
        let values = |name| anyhow::Ok(series.rows.column(name)?.f64()?.iter());
        let side = table.endpoints.len();
        let (mut dense, mut statuses) =
            (vec![f32::NAN.to_le_bytes(); side * side], vec![UNPLANNED; side * side]);
        let mut first_values = Vec::new();
        let cells = numbers("from")?.zip(numbers("to")?).map(|(from, to)| from as usize * side + to as usize);
        for (((cell, status), value), first) in
            cells.zip(numbers("status")?).zip(values("value")?).zip(values("first")?)
        {
            dense[cell] = value.map_or(f32::NAN, |value| value as f32).to_le_bytes();
            statuses[cell] = status as u8;
            first_values.extend(first.map(|first| (cell, first as f32)));
        }
        Ok(Heatmap {
            unit: series.latest.unit,
            higher_is_better: series.latest.better == Better::Higher,
            labels: table.endpoints.iter().map(|endpoint| printable(&endpoint.to_string())).collect(),
            values: STANDARD.encode(dense.as_flattened()),
            statuses: STANDARD.encode(statuses),
            first_values,
        })
    }
}
