//! The values between pairs as the page's script draws it: two bytes a cell, which pack small, and the exact values that matter.

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cvs_judge::series::Part;
use cvs_judge::{Better, Status, Unit};
use cvs_model::text::printable;
use itertools::Itertools;
use miniz_oxide::DataFormat;
use miniz_oxide::deflate::core::{CompressionStrategy, CompressorOxide, TDEFLFlush, compress_to_output};
use serde::Serialize;

use crate::table::Partition;

/// These follow the statuses: a value that no limit applies to, and a pair that no step planned.
const UNJUDGED: u8 = Status::ALL.len() as u8;
const UNPLANNED: u8 = u8::MAX;

/// Beyond this many, neighbours share a row, and each cell shows the worst of theirs.
const MOST_ROWS: usize = 1024;
/// Of a map with more cells, only those in trouble or retested are exact.
const MOST_EXACT: usize = 4096;
/// Each level is at least this many times the one below.
const FINEST: f64 = 1.01;

/// Where a map takes too much room, good cells keep only every so many levels.
const COARSENESS: [u16; 5] = [1, 2, 4, 8, 16];

/// As the script's `unpack` takes it.
pub fn packed(bytes: &[u8]) -> String {
    packed_by(CompressionStrategy::Default, 2, bytes)
}

fn packed_by(strategy: CompressionStrategy, effort: u8, bytes: &[u8]) -> String {
    let (mut compressor, mut out) =
        (CompressorOxide::with_params(DataFormat::Raw, effort, strategy, 15), Vec::new());
    compress_to_output(&mut compressor, bytes, TDEFLFlush::Finish, |piece| {
        out.extend(piece);
        true
    });
    STANDARD.encode(out)
}

/// The statuses by sender and then receiver; then the levels, of which 0 is no value. If it can be, in `room` bytes.
fn packed_cells(statuses: &[u8], levels: &[u8], room: usize) -> String {
    let mut text = String::new();
    for step in COARSENESS {
        let coarse = |(&status, &level): (&u8, &u8)| match level > 0 && !is_in_trouble(status) {
            true => ((u16::from(level) - 1 + step / 2) & !(step - 1)).min(254) as u8 + 1,
            false => level,
        };
        let cells = statuses.iter().copied().chain(statuses.iter().zip(levels).map(coarse)).collect_vec();
        // Noise does not repeat, so a search for more than runs takes longer and packs worse.
        text = packed_by(CompressionStrategy::RLE, 6, &cells);
        if text.len() <= room {
            break;
        }
    }
    text
}

fn is_in_trouble(status: u8) -> bool {
    (Status::Warn as u8..UNJUDGED).contains(&status)
}

#[derive(Serialize)]
struct Heatmap {
    unit: Unit,
    higher_is_better: bool,
    labels: Vec<String>,
    /// Those of each row.
    nodes: Vec<Vec<String>>,
    /// The first row of each leaf switch.
    switches: Vec<(usize, String)>,
    is_merged: bool,
    /// The value of level 1, and the ratio of each further one.
    scale: (f64, f64),
    /// The cell, its value, and the sweep's where it was retested.
    exact: Vec<(usize, f32, Option<f32>)>,
}

/// The text that the script reads, of about `room` bytes at most, and the worst status in it.
pub fn of(pairs: &Partition, room: usize) -> Result<(String, Status)> {
    let (about, share) = (&pairs.about, pairs.about.parts.len().div_ceil(MOST_ROWS));
    let (mut labels, mut switches) = (Vec::new(), Vec::<(usize, String)>::new());
    for (row, endpoints) in about.parts.chunks(share).enumerate() {
        let last = endpoints[1..].last().map(|last| format!(" … {}", last.label)).unwrap_or_default();
        labels.push(printable(&format!("{}{last}", endpoints[0].label)));
        let leaf = endpoints[0].switches.last().map(|leaf| printable(leaf));
        let is_new = |leaf: &String| switches.last().is_none_or(|(_, before)| before != leaf);
        switches.extend(leaf.filter(is_new).map(|leaf| (row, leaf)));
    }
    let (side, better) = (labels.len(), about.better);
    let (mut shown, mut firsts) = (vec![f32::NAN; side * side], vec![f32::NAN; side * side]);
    let (mut statuses, mut worst) = (vec![UNPLANNED; side * side], Status::Skip as u8);
    for row in pairs.rows() {
        let cell = row.part as usize / share * side + row.peer.unwrap_or(row.part) as usize / share;
        let (before, status) = (f64::from(shown[cell]), row.status as u8);
        let earlier = if statuses[cell] == UNJUDGED { Status::Pass as u8 } else { statuses[cell] };
        if earlier == UNPLANNED
            || status.cmp(&earlier).then(better.best_first(row.value.unwrap_or(before), before)).is_gt()
        {
            (shown[cell], firsts[cell]) =
                (row.value.unwrap_or(f64::NAN) as f32, row.first.unwrap_or(f32::NAN));
            let is_unjudged = row.status == Status::Pass && about.bound_of(&row).is_none();
            statuses[cell] = if is_unjudged { UNJUDGED } else { status };
            worst = worst.max(status);
        }
    }
    let (least, most) =
        (shown.iter().copied().fold(f32::MAX, f32::min), shown.iter().copied().fold(0.0, f32::max));
    let ratio = (f64::from(most) / f64::from(least)).powf(1.0 / 254.0).max(FINEST);
    let per_level = (ratio.ln() as f32).recip();
    let levels = shown
        .iter()
        .map(|value| if value.is_nan() { 0 } else { ((value / least).ln() * per_level + 1.5) as u8 });
    let matters =
        |&cell: &usize| shown.len() <= MOST_EXACT || !firsts[cell].is_nan() || is_in_trouble(statuses[cell]);
    let exact = (0..shown.len()).filter(|&cell| !shown[cell].is_nan()).filter(matters).take(MOST_EXACT);
    let nodes_of =
        |row: &[Part]| row.iter().flat_map(|part| &part.nodes).dedup().map(|node| printable(node)).collect();
    let map = Heatmap {
        unit: about.unit.clone(),
        higher_is_better: better == Better::Higher,
        exact: exact
            .map(|cell| (cell, shown[cell], Some(firsts[cell]).filter(|first| !first.is_nan())))
            .collect(),
        labels,
        nodes: about.parts.chunks(share).map(nodes_of).collect(),
        switches,
        is_merged: share > 1,
        scale: (least.into(), ratio),
    };
    let about = packed(&serde_json::to_vec(&map)?);
    let cells = packed_cells(&statuses, &levels.collect_vec(), room.saturating_sub(about.len()));
    Ok((format!("{about} {cells}"), Status::ALL[worst as usize]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn good_cells_are_rounded_until_a_map_fits_and_those_in_trouble_never() {
        let statuses = Vec::from_iter(
            (0..40_000).map(|cell| if cell % 1000 == 0 { Status::Fail } else { Status::Pass } as u8),
        );
        let levels =
            Vec::from_iter((0..40_000u32).map(|cell| 100 + (cell.wrapping_mul(2_654_435_761) >> 28) as u8));
        let errors = |room| {
            let text = packed_cells(&statuses, &levels, room);
            assert!(text.len() <= room, "{}", text.len());
            let cells = miniz_oxide::inflate::decompress_to_vec(&STANDARD.decode(text).unwrap()).unwrap();
            assert_eq!(cells[..40_000], statuses);
            let error = |cell: usize| cells[40_000 + cell].abs_diff(levels[cell]);
            [(0..40_000).map(error).max(), (0..40_000).step_by(1000).map(error).max()].map(Option::unwrap)
        };
        assert_eq!([errors(30_000), errors(24_000), errors(18_000)], [[0, 0], [1, 0], [2, 0]]);
    }
}
