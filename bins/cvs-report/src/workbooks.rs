//! CVS's two workbooks of perftest's results: a sheet for each program, with a row for each size and node.

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::assessment::Assessment;
use cvs_judge::check::Status;
use cvs_judge::pairwise::Better;
use cvs_judge::transfers::{BANDWIDTH, LATENCY, MESSAGE_RATE, Transfers, unit_of};
use cvs_model::text::printable;
use rust_xlsxwriter::{Chart, ChartType, Format, Workbook, Worksheet};

use crate::transfers::sorted;

const LEADING: [&str; 3] = ["Node", "Size (bytes)", "Variant"];
const ROWS_OF_A_CHART: u32 = 16;

/// Each one's file name and content. There is none for a kind of test that was not run.
pub fn render(assessment: &Assessment) -> Result<Vec<(&'static str, Vec<u8>)>> {
    let kinds = [
        ("ib_bw_pps_perf.xlsx", Better::Higher, &[BANDWIDTH, MESSAGE_RATE][..]),
        ("ib_lat_perf.xlsx", Better::Lower, &[LATENCY, "lat_p99"]),
    ];
    let mut books = Vec::new();
    for (file, better, metrics) in kinds {
        let mut sheets: BTreeMap<String, Vec<&Transfers>> = BTreeMap::new();
        for transfers in assessment
            .transfers
            .iter()
            .filter(|transfers| transfers.better == better && transfers.test.starts_with("ib_"))
        {
            let ending = transfers.queue_pairs.map_or("lat".into(), |count| format!("qp_{count}"));
            sheets.entry(format!("{}_{ending}", transfers.test)).or_default().push(transfers);
        }
        let mut book = Workbook::new();
        for (name, all) in &mut sheets {
            all.sort_by_key(|transfers| (&transfers.variant, transfers.size_bytes));
            fill(book.add_worksheet().set_name(name)?, all, metrics)?;
        }
        if !sheets.is_empty() {
            books.push((file, book.save_to_buffer()?));
        }
    }
    Ok(books)
}

/// For each metric, a column for each NIC and one for the node: its total, or its mean latency.
fn fill(sheet: &mut Worksheet, all: &[&Transfers], metrics: &[&str]) -> Result<()> {
    let (name, is_total) = (sheet.name(), all[0].better == Better::Higher);
    let (bold, failed) =
        (Format::new().set_bold(), Format::new().set_font_color(0xffffff).set_background_color(0xc23b00));
    let nics = sorted(all.iter().flat_map(|transfers| &transfers.nics).map(|nic| &nic.device));
    let column = |metric: usize, nic: usize| (LEADING.len() + metric * (nics.len() + 1) + nic) as u16;
    let title = |metric: &str, of: &str| printable(&format!("{of} {metric} ({})", unit_of(metric)));
    let of_node = if is_total { "Total" } else { "Mean" };
    let titles = metrics
        .iter()
        .flat_map(|metric| nics.iter().map(|nic| nic.as_str()).chain([of_node]).map(|of| title(metric, of)));
    sheet.write_row_with_format(0, 0, LEADING.map(String::from).into_iter().chain(titles), &bold)?;

    let (mut row, mut blocks) = (1, Vec::new());
    for transfers in all {
        let first = row;
        let by_name = BTreeMap::from_iter(transfers.nics.iter().map(|nic| ((&nic.node, &nic.device), nic)));
        for node in sorted(transfers.nics.iter().map(|nic| &nic.node)) {
            sheet.write(row, 0, printable(node))?.write(row, 1, transfers.size_bytes as f64)?.write(
                row,
                2,
                &transfers.variant,
            )?;
            for (index, &metric) in metrics.iter().enumerate() {
                let mut values = Vec::new();
                for (place, nic) in nics
                    .iter()
                    .enumerate()
                    .filter_map(|(place, &nic)| Some((place, by_name.get(&(node, nic))?)))
                {
                    let (value, format) = (
                        nic.values.get(metric).copied(),
                        if nic.status == Status::Fail { &failed } else { &Format::new() },
                    );
                    match value {
                        Some(value) => sheet.write_with_format(row, column(index, place), value, format)?,
                        None => {
                            sheet.write_with_format(row, column(index, place), nic.status.name(), format)?
                        }
                    };
                    values.extend(value);
                }
                if !values.is_empty() {
                    sheet.write(
                        row,
                        column(index, nics.len()),
                        values.iter().sum::<f64>() / if is_total { 1.0 } else { values.len() as f64 },
                    )?;
                }
            }
            row += 1;
        }
        blocks.push((transfers.size_bytes, first, row - 1));
    }
    sheet.set_freeze_panes(1, 2)?.autofit();
    for (index, &metric) in metrics.iter().enumerate() {
        let (mut chart, values) = (Chart::new(ChartType::Column), column(index, nics.len()));
        for &(size, first, last) in &blocks {
            chart
                .add_series()
                .set_name(format!("{size} bytes").as_str())
                .set_categories((name.as_str(), first, 0, last, 0))
                .set_values((name.as_str(), first, values, last, values));
        }
        chart.set_width(900).title().set_name(title(metric, of_node).as_str());
        sheet.insert_chart(1 + index as u32 * ROWS_OF_A_CHART, column(metrics.len(), 1), &chart)?;
    }
    Ok(())
}
