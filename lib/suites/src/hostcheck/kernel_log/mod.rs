//! A kernel log, event by event. The catalogue says what each means.

mod apei;
mod line;
mod parts;
mod pasted;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::RangeInclusive;

use cvs_judge::{Gravity, Kind, Status};
use cvs_model::host::{KernelEvent, KernelLog};
use cvs_model::reading::{Gap, GapKind, Reading};
use cvs_model::site_row::SiteRow;
use cvs_model::text::shortened;

use line::Line;
pub(super) use line::sequence;
use parts::Parts;

use crate::catalogue::{self, Log, Row, nvidia, patterns};

const MOST_QUOTED_CHARACTERS: usize = 300;

/// Lines that hold one of `ignored`, in any letter case, are passed over.
pub fn classify(source: &str, text: &str, ignored: &[String], site_rows: &[SiteRow]) -> Reading<KernelLog> {
    let logs = pasted::restored(text).into_iter().map(|text| read(source, &text, ignored, site_rows));
    let is_a_fault = |event: &&KernelEvent| status_of(event) == Status::Fail;
    let faults = |log: &Reading<KernelLog>| log.iter().flat_map(|log| &log.events).filter(is_a_fault).count();
    logs.max_by_key(faults).expect("there is a text")
}

/// The same, of the lines that were logged between two times, in seconds since the boot. It counts as `wrapped` only
/// where the start of that time is lost.
pub fn classify_between(
    source: &str,
    text: &str,
    times: RangeInclusive<f64>,
    ignored: &[String],
    site_rows: &[SiteRow],
) -> Reading<KernelLog> {
    let whole = read(source, text, &[], &[])?;
    let timed = Vec::from_iter(text.lines().filter_map(|text| Some((line::parse(text)?.seconds()?, text))));
    let first = timed.first().ok_or(Gap::new(GapKind::Failed, format!("{source} has no times")))?.0;
    let lines = Vec::from_iter(timed.iter().filter(|own| times.contains(&own.0)).map(|own| own.1));
    let events = read(source, &lines.join("\n"), ignored, site_rows).map_or(Vec::new(), |log| log.events);
    Ok(KernelLog { events, wrapped: whole.wrapped && first > *times.start(), ..whole })
}

/// An event's row, and its number in NVIDIA's lists if it has one.
pub(super) fn explained(event: &KernelEvent) -> (&'static Row, Option<String>) {
    let (row, lower) = (row_of(event), event.message.to_ascii_lowercase());
    let xid = nvidia::xid(&lower).map(|(number, row)| (row, Some(format!("Xid {number}"))));
    let sxid =
        || nvidia::sxid(&lower, row.gravity).map(|(number, row)| (row, Some(format!("SXid {number}"))));
    xid.or_else(sxid).filter(|_| event.site_row.is_none()).unwrap_or((row, None))
}

/// For one of NVIDIA's numbered errors, the first row of its kind.
pub(crate) fn row_of(event: &KernelEvent) -> &'static Row {
    catalogue::named(Log::Kernel, &event.kind, event.site_row.as_ref())
}

pub(super) fn part_of(event: &KernelEvent) -> Kind {
    Some(row_of(event).kind()).filter(|kind| kind.excludes_nodes()).unwrap_or(Kind::Node)
}

/// What a site puts down to no part of the node does not fail the node.
pub(crate) fn status_of(event: &KernelEvent) -> Status {
    let row = row_of(event);
    let is_of_the_node = event.site_row.is_none() || row.kind().excludes_nodes();
    if is_of_the_node { row.gravity.status() } else { Status::Warn }
}

fn read(source: &str, text: &str, ignored: &[String], site_rows: &[SiteRow]) -> Reading<KernelLog> {
    let ignored: Vec<String> = ignored.iter().map(|phrase| phrase.to_ascii_lowercase()).collect();
    let is_ignored = |lower: &str| ignored.iter().any(|phrase| lower.contains(phrase));
    let (mut events, mut records) = (Events::default(), apei::Records::default());
    let (mut lines, mut first_sequence, mut parts) = (0, None, Parts::default());
    for line in text.lines().filter_map(line::parse) {
        first_sequence = first_sequence.or(line.sequence);
        let lower = line.message.to_ascii_lowercase();
        parts.read(&lower);
        let event = if records.take(&line) { None } else { event_of(&line, &lower, &parts, site_rows) };
        lines += usize::from(event.is_some() || line.is_evidence());
        event.into_iter().filter(|_| !is_ignored(&lower)).for_each(|(event, form)| events.add(event, form));
    }
    for event in records.into_events().filter(|event| !is_ignored(&event.message.to_ascii_lowercase())) {
        events.add(event, Form::default());
    }
    events.list.retain(|event| event.count >= row_of(event).least);
    parts.settle(&mut events.list);
    if lines == 0 {
        let first = text.lines().map(str::trim).find(|line| !line.is_empty());
        let content = first.map_or("is empty".into(), |line| {
            format!("has no kernel line; it starts \"{}\"", shortened(line, 80))
        });
        return Err(Gap::new(GapKind::Failed, format!("{source} {content}")));
    }
    Ok(KernelLog {
        source: source.into(),
        lines,
        wrapped: first_sequence.is_some_and(|first| first > 0),
        age_hours: None,
        events: events.list,
    })
}

/// What tells one line of an event from its others.
#[derive(Clone, Copy, Default, PartialEq)]
struct Form {
    pattern: &'static str,
    xid: Option<u32>,
}

fn event_of(line: &Line, lower: &str, parts: &Parts, site_rows: &[SiteRow]) -> Option<(KernelEvent, Form)> {
    // A loop device is a job's container image, and not the node's disk.
    if lower.contains("(loop") {
        return None;
    }
    let known = catalogue::recognise(Log::Kernel, lower, site_rows);
    let site_row = known.and_then(|known| known.of_site).cloned();
    let xid = nvidia::xid(lower).map(|(number, row)| (row.name, Form { pattern: "", xid: Some(number) }));
    let (kind, form) = xid.or_else(|| machine_check(lower)).filter(|_| site_row.is_none()).or_else(|| {
        let known = known.filter(|known| known.row.gravity > Gravity::Remark)?;
        Some((known.row.name, Form { pattern: known.pattern, xid: None }))
    })?;
    // A root port reports for the device that it names last.
    let mut addresses = line::addresses(line.message);
    let device = if form.pattern.ends_with(" received") { addresses.last() } else { addresses.next() };
    let device = device.or_else(|| parts.of_line(kind, line.message));
    let time = line.time.map(|time| match time.parse::<u64>() {
        Ok(microseconds) => format!("{}.{:06}", microseconds / 1_000_000, microseconds % 1_000_000),
        Err(_) => time.into(),
    });
    let message = shortened(line.message, MOST_QUOTED_CHARACTERS);
    Some((KernelEvent { kind: kind.into(), site_row, device, time, message, count: 1 }, form))
}

/// `CPU 3: Machine Check: 0 Bank 5: be00000000800400`, where only the status word tells the severity.
fn machine_check(lower: &str) -> Option<(&'static str, Form)> {
    const UNCORRECTED: u64 = 1 << 61;
    let [.., "bank", _, status] = patterns::words(lower.split_once("machine check")?.1)[..] else {
        return None;
    };
    let status = u64::from_str_radix(status, 16).ok()?;
    Some((if status & UNCORRECTED == 0 { "mce-corrected" } else { "mce-uncorrected" }, Form::default()))
}

/// One entry for each kind of event on each device, however often it repeats.
#[derive(Default)]
struct Events {
    list: Vec<KernelEvent>,
    known: HashMap<EventKey, (usize, Form)>,
}

/// The kind, the device and the Xid.
type EventKey = (String, Option<String>, Option<u32>);

impl Events {
    fn add(&mut self, event: KernelEvent, form: Form) {
        let key = (event.kind.clone(), event.device.clone(), form.xid);
        let (index, first_form) = *self.known.entry(key).or_insert((self.list.len(), form));
        match self.list.get_mut(index) {
            // An event's further lines have other forms, and are not further events.
            Some(known) => known.count += usize::from(form == first_form),
            None => self.list.push(event),
        }
    }
}
