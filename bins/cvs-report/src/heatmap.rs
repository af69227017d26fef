//! A series as the page's script draws it: dense arrays in base64, which stay small at a million cells.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cvs_judge::pairwise::Better;
use cvs_model::text::printable;
use serde::Serialize;

use crate::table::Series;

/// The status of a pair that no step planned, such as an endpoint with itself.
const UNPLANNED: u8 = u8::MAX;

/// Beyond this many rows, the GPUs of a node share one, and each cell shows the worst of theirs.
const MOST_ROWS: usize = 2048;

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
    pub fn of(series: &Series) -> Result<Heatmap> {
        let numbers = |name| anyhow::Ok(series.rows.column(name)?.u32()?.into_no_null_iter());
        let values = |name| anyhow::Ok(series.rows.column(name)?.f64()?.iter());
        let is_by_node = series.endpoints.len() > MOST_ROWS;
        let (mut labels, mut row_of) = (Vec::new(), Vec::new());
        for endpoint in &series.endpoints {
            let label = printable(&if is_by_node { endpoint.node.clone() } else { endpoint.to_string() });
            labels.extend((!is_by_node || labels.last() != Some(&label)).then_some(label));
            row_of.push(labels.len() - 1);
        }
        let (side, better) = (labels.len(), series.latest.better);
        let (mut dense, mut statuses) =
            (vec![f32::NAN.to_le_bytes(); side * side], vec![UNPLANNED; side * side]);
        let mut first_values = Vec::new();
        let cells = numbers("from")?
            .zip(numbers("to")?)
            .map(|(from, to)| row_of[from as usize] * side + row_of[to as usize]);
        for (((cell, status), value), first) in
            cells.zip(numbers("status")?).zip(values("value")?).zip(values("first")?)
        {
            let (shown, status) = (f64::from(f32::from_le_bytes(dense[cell])), status as u8);
            let is_worse =
                status.cmp(&statuses[cell]).then(better.best_first(value.unwrap_or(shown), shown)).is_gt();
            if statuses[cell] != UNPLANNED && !is_worse {
                continue;
            }
            dense[cell] = value.map_or(f32::NAN, |value| value as f32).to_le_bytes();
            statuses[cell] = status;
            first_values.extend(first.filter(|_| !is_by_node).map(|first| (cell, first as f32)));
        }
        Ok(Heatmap {
            unit: series.latest.unit,
            higher_is_better: better == Better::Higher,
            labels,
            values: STANDARD.encode(dense.as_flattened()),
            statuses: STANDARD.encode(statuses),
            first_values,
        })
    }
}
