//! Result files: rccl-tests' JSON and CSV, nccl-tests' JSON, and CVS's aggregated and heatmap shapes.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use cvs_model::collective::{Measurement, Message, Transcript};
use cvs_model::saved_log::Origin;
use cvs_model::size;
use cvs_model::text::shortened;
use itertools::Itertools;
use serde_json::{Map, Value};

use super::collectives::{Collective, letters, program_name};
use super::sweep::Setting;
use crate::catalogue::nccl::{BAD_NUMBER, RECORDED_FAILURE, WRONG_DATA};

type Object = Map<String, Value>;

/// One run's results.
#[derive(Debug, Default)]
pub struct Saved {
    pub transcript: Transcript,
    /// Only our own files say which settings were swept.
    pub setting: Setting,
    /// The name that a heatmap file gives the series.
    pub series: Option<String>,
    pub origin: Origin,
}

#[derive(Debug, Default)]
pub struct SavedFile {
    pub runs: Vec<Saved>,
    pub metadata: BTreeMap<String, String>,
}

/// Whether a file that starts with `head` is a result file, and not a log.
pub fn is_result_file(head: &str) -> bool {
    let opens_json = |line: &str| {
        let line = String::from_iter(line.split_whitespace());
        ["{", "["].contains(&line.as_str())
            || ["{\"", "[{", "[]", "{}"].iter().any(|start| line.starts_with(start))
    };
    head.lines().filter(|line| !line.trim().is_empty()).take(3).any(opens_json)
        || head.lines().any(is_csv_header)
}

fn is_csv_header(line: &str) -> bool {
    let line = line.to_lowercase();
    line.contains("inplace") && line.contains("busbw") && !line.contains([':', '{'])
}

pub fn parse(text: &str) -> Result<SavedFile> {
    if let Some(header) = text.lines().position(is_csv_header) {
        return csv(text, header);
    }
    // C++ prints these for a figure that is not one, and JSON has no word for them.
    let mut text = text.to_owned();
    for word in ["-nan", "nan", "-inf", "inf", "NaN", "-Infinity", "Infinity"] {
        text = text.replace(&format!("\":{word}"), "\":null").replace(&format!("\": {word}"), "\":null");
    }
    let text = &text[text.find(['[', '{']).unwrap_or(0)..];
    let values: Vec<Value> = match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(values) => values,
        // What a crash left of a list of rows may still show wrong data.
        Err(error) if error.is_eof() => return salvage(text),
        Err(error) => bail!("it is not valid JSON: {error}; check the quotes, commas and braces there"),
    };
    match &values[..] {
        [Value::Array(rows)] => from_rows(rows, true),
        [Value::Object(document)] if field(document, "results").is_some_and(Value::is_array) => {
            nvidia(document)
        }
        [Value::Object(document)] if field(document, "size").is_none() => heatmap(document),
        rows => from_rows(rows, true),
    }
}

fn salvage(text: &str) -> Result<SavedFile> {
    let last_object = |piece: &str| serde_json::from_str::<Object>(&piece[piece.rfind('{')?..]).ok();
    let rows = text.split_inclusive('}').filter_map(last_object).filter(|row| field(row, "size").is_some());
    from_rows(&rows.map(Value::Object).collect_vec(), false)
}

/// In any letter case, with or without `_` and `#`.
fn field<'a>(object: &'a Object, name: &str) -> Option<&'a Value> {
    object.iter().find(|(key, _)| letters(key).eq(name.chars())).map(|(_, value)| value)
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into())
}

fn number(object: &Object, names: &[&str]) -> Option<f64> {
    let value = names.iter().find_map(|name| field(object, name))?;
    let number = value.as_bool().map(f64::from).or_else(|| text_of(value).parse().ok())?;
    Some(number).filter(|number| number.is_finite() && *number >= 0.0)
}

/// A run whose rows are yet to be added.
fn table(program: Option<String>, ranks: Option<u32>) -> Transcript {
    Transcript { program, ranks, has_header: true, ..Transcript::default() }
}

fn message(kind: &str, text: String) -> Message {
    Message { kind: kind.into(), site_row: None, text: shortened(&text, 300), hosts: Vec::new() }
}

/// `row` has the size and type, and `figures` the rest; they are one object in all but NVIDIA's files.
fn add(transcript: &mut Transcript, row: &Object, figures: &Object, in_place: bool) -> Result<()> {
    let size = number(row, &["size"]).context("a row has no size")?;
    field(figures, "busbw").or(field(figures, "busbwmean")).context("a row has no busBw")?;
    let word = |name| field(row, name).map(|value| text_of(value).to_lowercase());
    let check = field(figures, "wrong").or(field(figures, "nwrong"));
    let is_checked = check.is_some_and(|own| !own.is_null() && !text_of(own).eq_ignore_ascii_case("N/A"));
    let measurement = || {
        Some(Measurement {
            cycle: number(row, &["numcycle"]).unwrap_or(0.0) as u32,
            size_bytes: size as u64,
            data_type: word("type").unwrap_or("float".into()),
            reduction: word("redop").unwrap_or_default(),
            has_root: number(row, &["root"]).is_some(),
            in_place,
            time_us: number(figures, &["time", "timemean", "cputime"])?,
            alg_bw: number(figures, &["algbw", "algbwmean"])?,
            bus_bw: number(figures, &["busbw", "busbwmean"])?,
            wrong: if is_checked { Some(number(figures, &["wrong", "nwrong"])?.ceil() as u64) } else { None },
        })
    };
    match measurement() {
        Some(measurement) => transcript.measurements.push(measurement),
        None if transcript.messages.is_empty() => {
            transcript.messages.push(message(BAD_NUMBER, Value::Object(figures.clone()).to_string()))
        }
        None => {}
    }
    Ok(())
}

/// Raw or aggregated rows, which may be of several runs.
fn from_rows(rows: &[Value], is_whole: bool) -> Result<SavedFile> {
    let (mut runs, mut places) = (Vec::<Saved>::new(), BTreeMap::new());
    for (row, place) in rows.iter().zip(1..) {
        let row = row.as_object().with_context(|| format!("row {place} is not an object"))?;
        let name = ["program", "name", "collective"].iter().find_map(|key| field(row, key)).map(text_of);
        let program = name.and_then(|name| program_name(&name).ok());
        // Some builds give every rank as a node's, so `nodes` and `ranksPerNode` are not read.
        let processes =
            number(row, &["ranks"]).map(|ranks| ranks * number(row, &["gpusperrank"]).unwrap_or(1.0));
        let ranks = processes.or(number(row, &["gpus"])).map(|ranks| ranks as u32);
        let pairs = field(row, "settings").and_then(Value::as_object).into_iter().flatten();
        let setting = Setting::from_iter(pairs.map(|(name, value)| (name.clone(), text_of(value))));
        let node = field(row, "node").map(text_of);
        let index =
            *places.entry((program.clone(), ranks, setting.clone(), node.clone())).or_insert(runs.len());
        if index == runs.len() {
            let hosts = node.into_iter().map(|node| (node, ranks.unwrap_or(1))).collect();
            let transcript = Transcript { hosts, finished: is_whole, ..table(program, ranks) };
            runs.push(Saved { transcript, setting, ..Saved::default() });
        }
        let in_place =
            number(row, &["inplace"]).with_context(|| format!("row {place} has no inPlace"))? > 0.0;
        let transcript = &mut runs[index].transcript;
        transcript.finished &= field(row, "unfinished").is_none();
        let failure = field(row, "failure").filter(|_| transcript.messages.is_empty());
        transcript.messages.extend(failure.map(|failure| message(RECORDED_FAILURE, text_of(failure))));
        add(transcript, row, row, in_place).with_context(|| format!("row {place}"))?;
    }
    Ok(SavedFile { runs, ..SavedFile::default() })
}

fn csv(text: &str, header: usize) -> Result<SavedFile> {
    let table = text.lines().skip(header).join("\n");
    let separator = table.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .flexible(true)
        .trim(csv::Trim::All)
        .from_reader(table.as_bytes());
    let names = Vec::from_iter(reader.headers()?.iter().filter(|name| !name.is_empty()).map(String::from));
    let (mut rows, mut is_whole) = (Vec::new(), true);
    for record in reader.records() {
        let record = record?;
        // Where commas do not separate, they mark decimals.
        let cells =
            Vec::from_iter(record.iter().filter(|cell| !cell.is_empty()).map(|cell| cell.replace(',', ".")));
        let mut names = names.clone();
        // With MPI, the tool writes a column of nodes and no name for it.
        if cells.len() == names.len() + 1 {
            names.insert(2.min(names.len()), "nodes".into());
        }
        match cells.first() {
            None => {}
            Some(first) if *first == names[0] => {}
            Some(_) if cells.len() != names.len() => is_whole = false,
            Some(_) => rows.push(Value::from_iter(names.into_iter().zip(cells))),
        }
    }
    from_rows(&rows, is_whole)
}

fn nvidia(document: &Object) -> Result<SavedFile> {
    let object = |parent, name| field(parent, name).and_then(Value::as_object);
    let list = |parent, name| field(parent, name).and_then(Value::as_array).into_iter().flatten();
    let path = list(document, "args").next().map(text_of);
    let mut transcript = table(path.and_then(|path| program_name(path.rsplit('/').next()?).ok()), None);
    let config = object(document, "config");
    // It lists one device a process.
    let per_process = config.and_then(|own| Some(number(own, &["ngpus"])? * number(own, &["nthreads"])?));
    for device in config.into_iter().flat_map(|config| list(config, "devices")).filter_map(Value::as_object) {
        let host = field(device, "hostname").map(text_of).unwrap_or_default();
        *transcript.hosts.entry(host).or_default() += per_process.unwrap_or(1.0) as u32;
        transcript.gpu = field(device, "deviceinfo").map(text_of);
    }
    transcript.ranks = Some(transcript.hosts.values().sum()).filter(|&ranks| ranks > 0);
    for row in list(document, "results").filter_map(Value::as_object) {
        for (name, in_place) in [("outofplace", false), ("inplace", true)] {
            let Some(figures) = object(row, name) else { continue };
            add(&mut transcript, row, figures, in_place)?;
        }
    }
    for (name, kind) in [("outofbounds", WRONG_DATA), ("averagebusbandwidth", "below-min-bw")] {
        let Some(footer) = object(document, name) else { continue };
        transcript.finished = true;
        let failed = field(footer, "okay").is_some_and(|okay| text_of(okay) == "false");
        transcript.messages.extend(failed.then(|| message(kind, Value::Object(footer.clone()).to_string())));
    }
    Ok(SavedFile { runs: vec![Saved { transcript, ..Saved::default() }], ..SavedFile::default() })
}

/// `{SERIES: {SIZE: {"bus_bw": ...}}}`, bare or under `result` beside `metadata`.
fn heatmap(document: &Object) -> Result<SavedFile> {
    let metadata = field(document, "metadata").and_then(Value::as_object).into_iter().flatten();
    let metadata = metadata.map(|(key, value)| (key.clone(), text_of(value))).collect();
    let mut file = SavedFile { runs: Vec::new(), metadata };
    let all = field(document, "result").and_then(Value::as_object).unwrap_or(document);
    let is_a_series = |name: &str| !name.starts_with('_') && !name.eq_ignore_ascii_case("metadata");
    for (name, sizes) in all.iter().filter(|(name, sizes)| is_a_series(name) && !sizes.is_null()) {
        let short = shortened(name, 60);
        let shape = || format!("\"{short}\" is not a series such as {{\"1024\": {{\"bus_bw\": 1.5}}}}");
        let parts = Vec::from_iter(name.split('-'));
        let program = program_name(parts[0]).ok();
        let in_place =
            program.as_deref().and_then(Collective::of_program).is_none_or(Collective::is_judged_in_place);
        let ranks = parts.get(2).and_then(|ranks| ranks.parse().ok());
        let mut transcript = Transcript { finished: true, ..table(program, ranks) };
        for (size, figures) in
            sizes.as_object().with_context(shape)?.iter().filter(|own| !own.0.starts_with('_'))
        {
            let mut row = figures.as_object().with_context(shape)?.clone();
            row.insert("size".into(), size::parse(size).ok().with_context(shape)?.into());
            row.extend(ranks.map(|_| ("type".into(), parts[1].into())));
            // A golden file that was written by hand may have the one figure.
            for name in ["algbw", "time"] {
                row.extend(field(&row, name).is_none().then(|| (name.into(), 0.into())));
            }
            add(&mut transcript, &row, &row, in_place).with_context(shape)?;
        }
        transcript.measurements.sort_by_key(|row| row.size_bytes);
        file.runs.push(Saved { transcript, series: Some(name.clone()), ..Saved::default() });
    }
    Ok(file)
}
