//! The catalogue of causes: one table of known failures, for the kernel log, the tools that we run and users' jobs.
//! The first row that matches a line wins, and a site's own rows come before ours.

pub(crate) mod burn_in;
pub(crate) mod gpus;
pub(crate) mod jobs;
pub(crate) mod kernel;
pub(crate) mod nccl;
pub(crate) mod nvidia;
pub(crate) mod patterns;
pub(crate) mod perftest;
mod remedies;
mod row;
#[cfg(test)]
mod tests;
pub(crate) mod verbs;

use std::cell::LazyCell;
use std::sync::{Mutex, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use cvs_judge::{Event, Gravity, Subject, Symptom};
pub use cvs_model::site_row::{Log, Part};
use cvs_model::site_row::{Severity, SiteLine, SiteRow};
use cvs_model::text::shortened;

pub use row::{List, Role, Row};

/// Causes come before what follows from them.
const TABLE: [&[Row]; 10] = [
    nvidia::ROWS,
    kernel::ROWS,
    burn_in::ROWS,
    perftest::CAUSES,
    verbs::ROWS,
    perftest::ENDINGS,
    nccl::CAUSES,
    gpus::ROWS,
    jobs::ROWS,
    nccl::ENDINGS,
];

/// A row of a later version is not thereby harmless.
static UNHEARD_OF: Row =
    row::from("", &[], "").row("unknown-error", Role::Symptom, Part::Unclear, &[], "", "");
static UNHEARD_OF_EVENT: Row = Row { name: "unknown-event", gravity: Gravity::Doubt, ..UNHEARD_OF };

fn all() -> impl Iterator<Item = &'static Row> {
    TABLE.into_iter().flatten()
}

pub(crate) fn of_log(log: Log) -> impl Iterator<Item = &'static Row> {
    all().filter(move |row| row.logs.contains(&log))
}

/// Every row that can give a finding or a warning.
pub fn rows() -> impl Iterator<Item = &'static Row> {
    all().filter(|row| row.gravity > Gravity::Remark)
}

/// Those that have this one of `Row::codes`, however it is spelt: `Xid 79` is `xid-79`.
pub fn with_code(code: &str) -> Vec<&'static Row> {
    let plain = |code: &str| code.to_ascii_lowercase().replace(['-', '_', ' '], "");
    rows().filter(|row| row.codes().iter().any(|own| plain(own) == plain(code))).collect()
}

/// The row under whose name a record was stored, or the site's row that it carries.
pub(crate) fn named(log: Log, name: &str, of_site: Option<&SiteRow>) -> &'static Row {
    let ours =
        || of_log(log).find(|row| row.name == name).or(of_log(log).find(|row| row.name_in(log) == name));
    let unheard_of = if log == Log::Kernel { &UNHEARD_OF_EVENT } else { &UNHEARD_OF };
    of_site.map(self::of_site).or_else(ours).unwrap_or(unheard_of)
}

/// A row that a line matches.
#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    pub row: &'static Row,
    pub pattern: &'static str,
    pub of_site: Option<&'a SiteRow>,
    /// The lower it is, the earlier the row.
    pub place: usize,
}

/// The patterns of one log, each under its keyword. Most lines have none, and cost one pass.
struct Index {
    keywords: AhoCorasick,
    patterns: Vec<Match<'static>>,
}

fn index(log: Log) -> &'static Index {
    static INDEXES: [OnceLock<Index>; Log::ALL.len()] = [const { OnceLock::new() }; Log::ALL.len()];
    INDEXES[log as usize].get_or_init(|| {
        let of_row = |(row, place): (&'static Row, usize)| {
            // The lines that have a status are found by the empty pattern.
            let of_a_status = matches!(row.numbers, Some((List::Status, _))).then_some(&"");
            row.patterns.iter().chain(of_a_status).map(move |pattern| Match {
                row,
                pattern,
                of_site: None,
                place,
            })
        };
        let patterns = Vec::from_iter(of_log(log).zip(1..).flat_map(of_row).flat_map(|own| {
            let keywords = match own.pattern {
                "" => vec!["got completion".into(), "failed status".into()],
                pattern => vec![patterns::keyword(log, pattern)],
            };
            keywords.into_iter().map(move |keyword| (keyword, own))
        }));
        let (keywords, patterns): (Vec<_>, _) = patterns.into_iter().unzip();
        let kind = if log == Log::Job { AhoCorasickKind::DFA } else { AhoCorasickKind::ContiguousNFA };
        let keywords = AhoCorasick::builder().kind(Some(kind)).build(keywords).expect("they are few");
        Index { keywords, patterns }
    })
}

/// The first of the site's rows that a line matches.
pub(crate) fn among<'a>(log: Log, line: &str, site: &'a [SiteRow]) -> Option<Match<'a>> {
    let lower = LazyCell::new(|| line.to_ascii_lowercase());
    site.iter().filter(|own| own.is_for(log)).find_map(|own| {
        let at = own.pattern.iter().position(|pattern| patterns::occurs(log, pattern, line, &lower))?;
        let row = of_site(own);
        Some(Match { row, pattern: row.patterns[at], of_site: Some(own), place: 0 })
    })
}

pub(crate) fn recognise<'a>(log: Log, line: &str, site: &'a [SiteRow]) -> Option<Match<'a>> {
    among(log, line, site).or_else(|| among_ours(log, line))
}

fn among_ours(log: Log, line: &str) -> Option<Match<'static>> {
    let (lower, Index { keywords, patterns }) = (line.to_ascii_lowercase(), index(log));
    let status = LazyCell::new(|| patterns::number(List::Status, &lower));
    let candidates = keywords.find_overlapping_iter(&lower).map(|found| patterns[found.pattern().as_usize()]);
    let holds = |own: &Match| match (own.pattern, own.row.numbers) {
        ("", Some((_, numbers))) => status.is_some_and(|status| numbers.contains(&status)),
        (pattern, _) => patterns::occurs(log, pattern, line, &lower),
    };
    candidates.filter(holds).min_by_key(|own| own.place)
}

/// Like ours it then lasts as long as the program, and is made only once.
pub(crate) fn of_site(own: &SiteRow) -> &'static Row {
    static MADE: Mutex<Vec<(&SiteRow, &Row)>> = Mutex::new(Vec::new());
    let mut made = MADE.lock().expect("nothing panics under the lock");
    if let Some((_, row)) = made.iter().find(|(other, _)| *other == own) {
        return row;
    }
    let own: &SiteRow = Box::leak(own.clone().into());
    let (name, patterns) =
        (format!("site-{}", own.name), Vec::from_iter(own.pattern.iter().map(|own| &**own)));
    let (role, gravity) = match own.severity {
        Severity::Fail => (if own.echo { Role::Echo } else { Role::Cause }, Gravity::Failure),
        Severity::Warn => (Role::Context, Gravity::Hint),
        Severity::Ignore => (Role::Context, Gravity::Remark),
    };
    let meaning = if own.meaning.is_empty() { &own.name } else { &own.meaning };
    let row = row::from(&own.source, &own.logs, jobs::QUICK_ACCEPTANCE);
    let row = Row { gravity, ..row.row(name.leak(), role, own.part, patterns.leak(), meaning, &own.advice) };
    made.push((own, Box::leak(row.into())));
    made[made.len() - 1].1
}

/// Keeps the first line of each of the site's rows that is to be heeded.
pub(crate) fn keep(lines: &mut Vec<SiteLine>, row: &SiteRow, line: &str) {
    if row.severity != Severity::Ignore && lines.iter().all(|own| own.row != *row) {
        lines.push(SiteLine { row: row.clone(), line: shortened(line, 300) });
    }
}

/// What such a line holds against the part that printed it.
pub(crate) fn event(log: Log, subject: Subject, SiteLine { row, line }: &SiteLine) -> Event {
    let row = of_site(row);
    let event = Event::new(subject, Symptom::Broke, format!("{}: \"{line}\"", row.meaning), row.advice);
    event.coded(row.code_in(log)).blaming(row.blame()).weighing(row.gravity)
}

/// The advice where nothing better is known. An import saves no copy of its logs.
pub(crate) const fn read_the_log(is_import: bool) -> &'static str {
    if is_import { "Read the log that was imported." } else { remedies::READ_THE_LOG }
}
