//! `--csv`: one check or measurement a row.

use anyhow::Result;
use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::course::Course;
use cvs_judge::sweep::Sweep;
use cvs_judge::transfers::{Transfers, unit_of};
use cvs_judge::vitals::Vitals;
use cvs_model::hostlist;
use cvs_model::record::rounded;
use cvs_model::text::printable;
use cvs_model::training::Flaw;
use polars::prelude::*;

use crate::bars::{self, Bars};
use crate::courses::SERIES;
use crate::table::{self, Series};

/// Text that a spreadsheet would run as a formula gets a leading apostrophe.
fn inert(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, printable(text))
}

fn texts<'a>(name: &str, values: impl Iterator<Item = Option<&'a str>>) -> Column {
    Column::new(
        name.into(),
        Vec::from_iter(values.map(|value| value.filter(|text| !text.is_empty()).map(inert))),
    )
}

pub fn render(assessment: &Assessment) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    CsvWriter::new(&mut bytes).finish(&mut checks(assessment)?)?;
    for steps in table::by_series(assessment) {
        let series = &Series::merge(&steps)?;
        let matrix = series.latest;
        let mut frames = vec![measurements(series, matrix.metric, &series.rows)?];
        if matrix.simultaneous {
            frames.push(measurements(series, &format!("{}_sum", matrix.metric), &series.sums()?)?);
        }
        for mut frame in frames {
            CsvWriter::new(&mut bytes).include_header(false).finish(&mut frame)?;
        }
    }
    for bars in bars::latest(assessment) {
        CsvWriter::new(&mut bytes).include_header(false).finish(&mut figures(&bars)?)?;
    }
    for vitals in &assessment.vitals {
        CsvWriter::new(&mut bytes).include_header(false).finish(&mut within_nodes(vitals)?)?;
    }
    for transfers in &assessment.transfers {
        CsvWriter::new(&mut bytes).include_header(false).finish(&mut between_nics(transfers)?)?;
    }
    for sweep in &assessment.sweeps {
        CsvWriter::new(&mut bytes).include_header(false).finish(&mut points(sweep)?)?;
    }
    for course in &assessment.courses {
        CsvWriter::new(&mut bytes).include_header(false).finish(&mut training(course)?)?;
    }
    Ok(bytes)
}

/// A row for each value of each step, then one for each figure of the whole run.
fn training(course: &Course) -> Result<DataFrame> {
    let mut rows = Vec::new();
    for step in &course.steps {
        let variant = format!("step={} {}", step.number, course.variant);
        for (metric, _, unit, value) in SERIES {
            let value = value(step)
                .or((metric == "loss" && step.flaw == Some(Flaw::LossNotFinite)).then_some(f64::NAN));
            let status = if step.flaw.is_some() { Status::Fail } else { course.status };
            rows.extend(value.map(|value| (variant.clone(), metric, value, unit, status)));
        }
    }
    let variant = format!("summary {}", course.variant);
    rows.extend(course.figures.iter().map(|figure| {
        (variant.clone(), figure.metric, figure.value, figure.unit, figure.status.max(course.status))
    }));
    let constant = |name, value: &str| texts(name, rows.iter().map(|_| Some(value)));
    Ok(DataFrame::new_infer_height(vec![
        constant("suite", course.suite),
        constant("test", &course.test),
        constant("node", &hostlist::fold(&course.nodes)),
        constant("peer", ""),
        constant("device", ""),
        constant("peer_device", ""),
        constant("size_bytes", ""),
        texts("variant", rows.iter().map(|row| Some(row.0.trim_end()))),
        texts("metric", rows.iter().map(|row| Some(row.1))),
        Column::new("value".into(), Vec::from_iter(rows.iter().map(|row| row.2))),
        texts("unit", rows.iter().map(|row| Some(row.3))),
        texts("status", rows.iter().map(|row| Some(row.4.name()))),
    ])?)
}

/// A row for each value, and one for its sum where it has one.
fn figures(bars: &Bars) -> Result<DataFrame> {
    let (figures, sum) = (bars.latest, format!("{}_sum", bars.latest.metric));
    let values = bars.rows.iter().flat_map(|&(_, row)| {
        [Some((row, figures.metric, row.value)), row.sum.map(|value| (row, sum.as_str(), value))]
    });
    let rows = Vec::from_iter(values.flatten());
    let constant = |name, value: &str| texts(name, rows.iter().map(|_| Some(value)));
    let nodes = Vec::from_iter(rows.iter().map(|(row, ..)| hostlist::fold(&row.nodes)));
    let variants = Vec::from_iter(
        rows.iter()
            .map(|(row, ..)| format!("{} {}", figures.variant, row.group.as_deref().unwrap_or_default())),
    );
    Ok(DataFrame::new_infer_height(vec![
        constant("suite", figures.suite),
        constant("test", figures.test),
        texts("node", nodes.iter().map(|nodes| Some(nodes.as_str()))),
        constant("peer", ""),
        texts("device", rows.iter().map(|(row, ..)| row.device.as_deref().or(figures.rail.as_deref()))),
        constant("peer_device", ""),
        constant("size_bytes", &figures.size_bytes.to_string()),
        texts("variant", variants.iter().map(|variant| Some(variant.trim()))),
        texts("metric", rows.iter().map(|(_, metric, _)| Some(*metric))),
        Column::new("value".into(), Vec::from_iter(rows.iter().map(|(.., value)| rounded(*value)))),
        constant("unit", figures.unit),
        texts("status", rows.iter().map(|(row, ..)| Some(row.status.name()))),
    ])?)
}

fn within_nodes(vitals: &Vitals) -> Result<DataFrame> {
    let rows = || vitals.rows.iter();
    let constant = |name, value: &str| texts(name, rows().map(|_| Some(value)));
    Ok(DataFrame::new_infer_height(vec![
        constant("suite", vitals.suite),
        constant("test", &vitals.test),
        texts("node", rows().map(|row| Some(row.node.as_str()))),
        constant("peer", ""),
        texts("device", rows().map(|row| row.device.as_deref())),
        texts("peer_device", rows().map(|row| row.peer_device.as_deref())),
        constant("size_bytes", ""),
        constant("variant", &vitals.variant),
        constant("metric", &vitals.metric),
        Column::new("value".into(), Vec::from_iter(rows().map(|row| row.value))),
        constant("unit", &vitals.unit),
        texts("status", rows().map(|row| Some(row.status.name()))),
    ])?)
}

/// A row for each metric of each pair, or one with no value for a pair that gave none. `node` is the client.
fn between_nics(transfers: &Transfers) -> Result<DataFrame> {
    let mut rows = Vec::new();
    for pair in &transfers.pairs {
        rows.extend(pair.values.iter().map(|(metric, value)| (pair, metric.as_str(), Some(*value))));
        rows.extend(pair.values.is_empty().then_some((pair, transfers.metric(), None)));
    }
    let constant = |name, value: &str| texts(name, rows.iter().map(|_| Some(value)));
    let variants = ["host", "gpu"].map(|memory| format!("{} memory={memory}", transfers.variant));
    Ok(DataFrame::new_infer_height(vec![
        constant("suite", transfers.suite),
        constant("test", &transfers.test),
        texts("node", rows.iter().map(|(pair, ..)| Some(pair.node.as_str()))),
        texts("peer", rows.iter().map(|(pair, ..)| Some(pair.peer.as_ref()?.0.as_str()))),
        texts("device", rows.iter().map(|(pair, ..)| Some(pair.device.as_str()))),
        texts("peer_device", rows.iter().map(|(pair, ..)| Some(pair.peer.as_ref()?.1.as_str()))),
        constant("size_bytes", &transfers.size_bytes.to_string()),
        texts(
            "variant",
            rows.iter().map(|(pair, ..)| Some(variants[usize::from(pair.in_gpu_memory)].trim())),
        ),
        texts("metric", rows.iter().map(|(_, metric, _)| Some(*metric))),
        Column::new("value".into(), Vec::from_iter(rows.iter().map(|(.., value)| *value))),
        texts("unit", rows.iter().map(|(_, metric, _)| Some(unit_of(metric)))),
        texts("status", rows.iter().map(|(pair, ..)| Some(pair.status.name()))),
    ])?)
}

/// Three rows for each half of a row of the tool's table, in its order.
fn points(sweep: &Sweep) -> Result<DataFrame> {
    const METRICS: [(&str, &str); 3] = [("bus_bw", "GB/s"), ("alg_bw", "GB/s"), ("time", "us")];
    let rows = || sweep.points.iter().flat_map(|point| METRICS.map(|metric| (point, metric)));
    let constant =
        |name, value: &str| texts(name, [Some(value)].into_iter()).new_from_index(0, rows().count());
    let settings = sweep.settings_line();
    let variants = Vec::from_iter(rows().map(|(point, _)| format!("{} {settings}", point.variant)));
    let values = sweep.points.iter().flat_map(|point| [point.bus_bw, point.alg_bw, point.time_us]);
    Ok(DataFrame::new_infer_height(vec![
        constant("suite", sweep.suite),
        constant("test", &sweep.test),
        constant("node", &hostlist::fold(&sweep.nodes)),
        constant("peer", ""),
        constant("device", ""),
        constant("peer_device", ""),
        Column::new("size_bytes".into(), Vec::from_iter(rows().map(|(point, _)| point.size_bytes))),
        texts("variant", variants.iter().map(|variant| Some(variant.trim_end()))),
        texts("metric", rows().map(|(_, (metric, _))| Some(metric))),
        Column::new("value".into(), Vec::from_iter(values)),
        texts("unit", rows().map(|(_, (_, unit))| Some(unit))),
        texts("status", rows().map(|(point, _)| Some(point.status.name()))),
    ])?)
}

fn checks(assessment: &Assessment) -> Result<DataFrame> {
    // Pairwise values have their own rows, but these alone may show that a node left none.
    let checks = Vec::from_iter(
        assessment.checks.iter().filter(|check| !check.sums_up_pairs || check.status == Status::Unknown),
    );
    let column =
        |name, value: fn(&Check) -> Option<&str>| texts(name, checks.iter().map(|check| value(check)));
    Ok(DataFrame::new_infer_height(vec![
        column("suite", |check| Some(&check.suite)),
        column("test", |check| Some(&check.test)),
        column("node", |check| Some(&check.node)),
        column("peer", |_| None),
        column("device", |check| check.device.as_deref()),
        column("peer_device", |_| None),
        column("size_bytes", |_| None),
        column("variant", |_| None),
        column("metric", |_| None),
        column("value", |check| check.found.as_deref()),
        column("unit", |_| None),
        column("status", |check| Some(check.status.name())),
    ])?)
}

fn measurements(series: &Series, metric: &str, rows: &DataFrame) -> Result<DataFrame> {
    let matrix = series.latest;
    let constant =
        |name, value: &str| texts(name, [Some(value)].into_iter()).new_from_index(0, rows.height());
    let nodes = |name| texts(name, series.endpoints.iter().map(|endpoint| Some(endpoint.node.as_str())));
    let devices = |name| {
        texts(
            name,
            series.endpoints.iter().map(|endpoint| endpoint.device.as_deref().or(matrix.rail.as_deref())),
        )
    };
    let (from, to) = (rows.column("from")?.u32()?, rows.column("to")?.u32()?);
    Ok(DataFrame::new_infer_height(vec![
        constant("suite", matrix.suite),
        constant("test", matrix.test),
        nodes("node").take(from)?,
        nodes("peer").take(to)?,
        devices("device").take(from)?,
        devices("peer_device").take(to)?,
        constant("size_bytes", &matrix.size_bytes.to_string()),
        constant("variant", matrix.variant),
        constant("metric", metric),
        rows.column("value")?.clone(),
        constant("unit", matrix.unit),
        texts("status", Status::ALL.iter().map(|status| Some(status.name())))
            .take(rows.column("status")?.u32()?)?,
    ])?)
}
