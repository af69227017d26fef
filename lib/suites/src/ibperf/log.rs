//! perftest's output, read by its headers.

use cvs_model::perftest::{Row, Transcript};
use cvs_model::site_row::SiteRow;
use cvs_model::text::shortened;
use itertools::Itertools;

use super::faults;
use super::trial::{BANDWIDTH, LATENCY, MESSAGE_RATE, Values};
use crate::catalogue::{self, Log};

const MOST_ERRORS: usize = 8;
/// `MB/sec` and `MiB/sec` are both 2^20 bytes a second.
const GBIT_PER_MIB: f64 = 8.0 * 1024.0 * 1024.0 / 1e9;

/// A column's metric, and the factor that brings it to our unit. `None` for one that we pass over.
type Column = Option<(&'static str, f64)>;

#[derive(Default)]
pub struct Reader {
    site_rows: Vec<SiteRow>,
    earlier: Vec<Transcript>,
    current: Transcript,
    /// Those after the size and the iterations.
    columns: Vec<Column>,
}

impl Reader {
    pub fn new(site_rows: &[SiteRow]) -> Reader {
        Reader { site_rows: site_rows.into(), ..Reader::default() }
    }

    pub fn read(&mut self, line: &str) {
        let line = cvs_model::text::without_colour(line);
        let line = line.trim();
        let words = Vec::from_iter(line.split_whitespace());
        if let Some(program) = program_of(&words) {
            self.begin(self.current.program.is_some());
            self.current.program = Some(program);
            self.current.is_bidirectional = words.contains(&"Bidirectional");
        } else if let Some((_, header)) = line.split_once("#iterations") {
            self.begin(self.current.has_ended);
            self.columns = columns(header);
        } else if let Some(row) = self.row(&words) {
            self.current.rows.push(row);
            self.current.has_ended = false;
        } else if line.starts_with("----------") {
            self.current.has_ended = !self.current.rows.is_empty();
        } else if line.contains("GPU buffer") && !line.starts_with("deallocating") {
            self.begin(self.current.has_ended);
            self.current.has_gpu_buffer = true;
        } else if let Some(row) =
            catalogue::among(Log::Ibperf, line, &self.site_rows).and_then(|own| own.of_site)
        {
            catalogue::keep(&mut self.current.site_lines, row, line);
        } else if faults::is_known(line) || faults::is_a_complaint(line) {
            self.add_error(line);
        } else {
            self.setting(&words.join(" "));
        }
    }

    /// A saved log may hold several runs.
    fn begin(&mut self, is_another_run: bool) {
        if is_another_run {
            self.earlier.push(std::mem::take(&mut self.current));
            self.columns.clear();
        }
    }

    fn add_error(&mut self, line: &str) {
        let (errors, line) = (&mut self.current.errors, shortened(line, 200));
        let alike = errors.iter().filter(|error| faults::is_known(error) == faults::is_known(&line));
        if alike.count() < MOST_ERRORS && !errors.contains(&line) {
            errors.push(line);
        }
    }

    fn setting(&mut self, line: &str) {
        let line = line.replace(" :", ":");
        let value = |key: &str| line.split_once(key)?.1.split([' ', '[']).next();
        let current = &mut self.current;
        if line.starts_with("Dual-port") {
            current.device = value("Device: ").map(String::from);
        }
        current.queue_pairs =
            value("Number of qps: ").and_then(|count| count.parse().ok()).or(current.queue_pairs);
        current.mtu = value("Mtu: ").and_then(|bytes| bytes.parse().ok()).or(current.mtu);
        current.has_gpu_buffer |= value("Use ROCm memory: ") == Some("ON");
    }

    /// A row that was cut short is none.
    fn row(&self, words: &[&str]) -> Option<Row> {
        let [size, iterations, figures @ ..] = words else { return None };
        let (size_bytes, iterations) = (size.parse().ok()?, iterations.parse().ok()?);
        let figures = figures.iter().map(|figure| figure.parse().ok()).collect::<Option<Vec<f64>>>()?;
        let value = |(column, figure): (&Column, &f64)| {
            let (metric, factor) = column.filter(|_| figure.is_finite())?;
            Some((metric.into(), if factor == 1.0 { *figure } else { (figure * factor * 1e9).round() / 1e9 }))
        };
        let mut values = Values::from_iter(self.columns.iter().zip(&figures).filter_map(value));
        // It is zero where it was not measured.
        values.retain(|metric, value| metric != "bw_peak" || *value > 0.0);
        let is_whole = !self.columns.is_empty() && figures.len() >= self.columns.len();
        is_whole.then_some(Row { size_bytes, iterations, values })
    }

    /// What the latest run has shown so far.
    pub fn current(&self) -> &Transcript {
        &self.current
    }

    pub fn finish(mut self) -> Vec<Transcript> {
        self.begin(true);
        self.earlier
    }
}

/// From a title such as `RDMA_Write Bidirectional BW Test`.
fn program_of(words: &[&str]) -> Option<String> {
    let [verb, .., kind, "Test"] = words else { return None };
    let verb = verb.trim_start_matches("RDMA_").split('_').next()?.to_lowercase();
    let kind = match *kind {
        "BW" => "bw",
        "Latency" => "lat",
        _ => return None,
    };
    ["write", "read", "send", "atomic"].contains(&verb.as_str()).then(|| format!("ib_{verb}_{kind}"))
}

/// Each title but one ends with its unit in brackets, and several hold a space.
fn columns(header: &str) -> Vec<Column> {
    let column = |title: &str| {
        let (name, unit) = title.split_once('[')?;
        let metric = match name.split_whitespace().join(" ").as_str() {
            "BW peak" => "bw_peak",
            "BW average" => BANDWIDTH,
            "MsgRate" => MESSAGE_RATE,
            "t_min" => "lat_min",
            "t_max" => "lat_max",
            "t_typical" => "lat_typical",
            "t_avg" => LATENCY,
            "t_stdev" => "lat_stdev",
            "99% percentile" => "lat_p99",
            "99.9% percentile" => "lat_p999",
            _ => return None,
        };
        match unit {
            "Gb/sec" | "Mpps" | "usec" => Some((metric, 1.0)),
            "MB/sec" | "MiB/sec" => Some((metric, GBIT_PER_MIB)),
            _ => None,
        }
    };
    let header = header.replace("tps average", "tps[]");
    let columns = header.split(']').filter(|title| !title.trim().is_empty()).map(column);
    // --report-per-port repeats the titles for each port, after the total.
    let mut seen = std::collections::BTreeSet::new();
    columns.map(|column| column.filter(|(metric, _)| seen.insert(*metric))).collect()
}
