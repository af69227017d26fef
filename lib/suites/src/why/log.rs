//! A job's output, read for its errors and for where its ranks ran. Only lines with a keyword are looked at.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use aho_corasick::{AhoCorasick, MatchKind};
use cvs_model::job::{ErrorLine, Output};
use cvs_model::secrets;
use cvs_model::site_row::SiteRow;
use cvs_model::text::{shortened, without_colour};

use super::ranks::{self, Ranks};
use crate::catalogue::jobs::{EXCEPTION, HANG, OTHER_ERROR};
use crate::catalogue::nccl::LIBRARY_ERROR;
use crate::catalogue::{self, Log, Role, Row, patterns};
use crate::rank_lines::{LastError, add_reason, rank_of};

const BLOCK_BYTES: u64 = 1 << 18;
/// On each side of a keyword. A progress bar can make a line of any length.
const MOST_LINE_BYTES: usize = 2000;
const MOST_QUOTED_CHARACTERS: usize = 300;
const MOST_ERRORS: usize = 2000;
/// An error this close to the end of a file was not followed by more work.
pub(super) const LAST_BYTES: u64 = 2000;
/// The tracebacks and echoes of other ranks may take this much.
pub(super) const NEAR_BYTES: u64 = 64 << 10;

/// Every line that matters has one of these, in any letter case. The search for them sets the speed: it is fast for up
/// to 64, and where their first four letters are rare.
#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "rror", "fail", "l warn", "xception", "imeout", "imed out", "fatal", "egmentation", "gnal ", "ut of memory", "xhausted", "bad_alloc", "s fault",
    "mpi_abort", "daemon:", "enqueued", "init complete", "/task:", "host      :", "rank      :", "world size", "bootstrap", "quota", "space left", "file handle",
    "terminate called", "d not found", "keyboardint", "k (most recent", "gpu is lost", "destroy_process", "fully finished", "g is done]", "bounds values",
    "'t join", "by peer", "ugh slots", "w to route", "bly start", "ct launched", "unhealthy", "due to nan", "due to inf", "kernel abi", "try count",
];

pub struct Reader {
    keywords: AhoCorasick,
    site_rows: Vec<SiteRow>,
    errors: Vec<ErrorLine>,
    /// By cause and what else sets an error apart: its index, and where in this file it last came.
    known: HashMap<(&'static str, String), (usize, Option<u64>)>,
    ranks: Ranks,
    last_error: LastError,
    file: Marks,
    /// Of each file that says.
    have_ended: Vec<bool>,
}

/// Places in the file that is being read.
#[derive(Default)]
struct Marks {
    first_fatal: Option<u64>,
    last_fatal: Option<u64>,
    ended: Option<u64>,
    traceback: Option<u64>,
}

/// `ValueError`, of a line that ends one of Python's tracebacks.
fn exception_of(line: &str) -> Option<&str> {
    let is_a_prefix =
        |word: &&str| word.starts_with('[') || word.starts_with(|first: char| first.is_ascii_digit());
    let words = line.split_ascii_whitespace().map(|word| word.rsplit_once(">:").map_or(word, |own| own.1));
    let first = words.into_iter().find(|word| !word.is_empty() && !is_a_prefix(word))?;
    let name = first.strip_suffix(':').unwrap_or(first).rsplit('.').next()?;
    let is_one = name.chars().all(|own| own.is_ascii_alphanumeric() || own == '_')
        && ["Error", "Exception"].iter().any(|end| name.ends_with(end))
        && name != "Error"
        && (first.ends_with(':') || line.trim_end().ends_with(first));
    is_one.then_some(name)
}

pub(super) fn row_of(error: &ErrorLine) -> &'static Row {
    catalogue::named(Log::Job, &error.cause, error.site_row.as_ref())
}

/// No program goes on after it.
pub(super) fn is_fatal(row: &Row) -> bool {
    row.is_an_error() && !row.is_survivable
}

impl Reader {
    pub fn new(site_rows: &[SiteRow]) -> Reader {
        let of_site = site_rows.iter().filter(|row| row.is_for(Log::Job)).flat_map(|row| &row.pattern);
        let of_site = of_site.map(|pattern| patterns::keyword(Log::Job, pattern));
        let keywords = KEYWORDS.iter().map(|own| own.to_string()).chain(of_site);
        Reader {
            keywords: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostFirst)
                .build(keywords)
                .expect("they are few"),
            site_rows: site_rows.into(),
            errors: Vec::new(),
            known: HashMap::new(),
            ranks: Ranks::default(),
            last_error: LastError::default(),
            file: Marks::default(),
            have_ended: Vec::new(),
        }
    }

    pub fn read(&mut self, mut file: impl BufRead) -> io::Result<()> {
        let (mut block, mut lower, mut start) = (Vec::new(), Vec::new(), 0);
        loop {
            block.clear();
            file.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)?;
            file.by_ref().take(MOST_LINE_BYTES as u64).read_until(b'\n', &mut block)?;
            if block.is_empty() {
                self.close(start);
                return Ok(());
            }
            lower.clone_from(&block);
            lower.make_ascii_lowercase();
            let mut from = 0;
            while let Some(at) = self.next_keyword(&lower[from..]).map(|at| from + at) {
                let earliest = from.max(at.saturating_sub(MOST_LINE_BYTES));
                let first = memchr::memrchr2(b'\n', b'\r', &block[earliest..at])
                    .map_or(earliest, |end| earliest + end + 1);
                let rest = &block[at..block.len().min(at + MOST_LINE_BYTES)];
                let end = at + memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
                self.take(&without_colour(&String::from_utf8_lossy(&block[first..end])), start + end as u64);
                from = block.len().min(end + if block[end..].starts_with(b"\r\n") { 2 } else { 1 });
            }
            start += block.len() as u64;
        }
    }

    /// What follows `Last error:` may have none.
    fn next_keyword(&self, text: &[u8]) -> Option<usize> {
        if self.last_error.is_awaited() && !text.is_empty() {
            Some(0)
        } else {
            Some(self.keywords.find(text)?.start())
        }
    }

    fn close(&mut self, bytes: u64) {
        let Marks { first_fatal, last_fatal, ended, .. } = std::mem::take(&mut self.file);
        for (index, last) in self.known.values_mut() {
            let distance =
                last.take().map_or(u64::MAX, |last| first_fatal.unwrap_or(bytes).saturating_sub(last));
            self.errors[*index].distance = self.errors[*index].distance.min(distance);
        }
        let has_ended = ended > last_fatal && ended.is_some_and(|place| place + LAST_BYTES >= bytes);
        self.have_ended.extend((has_ended || last_fatal.is_some()).then_some(has_ended));
    }

    pub fn finish(mut self) -> Output {
        self.errors.iter_mut().for_each(|error| self.ranks.place(error));
        let has_ended = !self.have_ended.is_empty() && !self.have_ended.contains(&false);
        Output { errors: self.errors, has_ended, ..self.ranks.finish() }
    }

    /// `place` is that of the line's end in its file.
    fn take(&mut self, line: &str, place: u64) {
        let reason = self.last_error.take(line);
        self.ranks.read(line);
        let known = catalogue::recognise(Log::Job, line, &self.site_rows);
        let exception = known.is_none().then(|| exception_of(line)).flatten();
        let row = match known {
            Some(known) => known.row,
            None if exception.is_some() => catalogue::named(Log::Job, EXCEPTION, None),
            None if let Some(reason) = reason => return self.explain(reason),
            None if line.contains("above exception") => return self.forget_the_handled(line),
            None if line.contains("Traceback (most") => return self.file.traceback = Some(place),
            None if ["rror", "RROR", "ailed", "FAILED"].iter().any(|word| line.contains(word)) => {
                &OTHER_ERROR
            }
            None => return,
        };
        if row.role == Role::Ended {
            return self.file.ended = Some(place);
        } else if is_fatal(row) || row.role == Role::Cancelled {
            (self.file.first_fatal, self.file.last_fatal) =
                (self.file.first_fatal.or(Some(place)), Some(place));
        }
        if row.name == HANG {
            self.ranks.note_a_wait(line);
        }
        // Each part that fails by itself is a fault of its own.
        let apart = match row.kind().excludes_nodes() {
            true => format!(
                "{:?}",
                Some(ranks::nodes_of(line)).filter(|nodes| !nodes.is_empty()).ok_or(ranks::speaker(line))
            ),
            false => exception.unwrap_or_default().into(),
        };
        let (errors, key) = (&mut self.errors, (row.name, apart));
        if let Some((index, last)) = self.known.get_mut(&key) {
            (errors[*index].count, *last) = (errors[*index].count + 1, Some(place));
            errors[*index].rank = errors[*index].rank.or(self.ranks.signalled(line));
        } else if errors.len() < MOST_ERRORS || errors.iter().all(|own| own.cause != row.name) {
            self.known.insert(key, (errors.len(), Some(place)));
            // A progress bar may have the start of the line.
            let own = line.rsplit("/s]").next().and_then(|rest| rest.rsplit("/it]").next()).unwrap_or(line);
            errors.push(ErrorLine {
                cause: row.name.into(),
                site_row: known.and_then(|known| known.of_site).cloned(),
                line: quoted(own),
                rank: rank_of(line).or(self.ranks.signalled(line)),
                task: ranks::speaker(line).1,
                nodes: self.ranks.nodes_and_peer_of(line),
                device: ranks::device_of(line),
                count: 1,
                has_a_traceback: self.file.traceback.is_some_and(|start| start + NEAR_BYTES >= place),
                distance: u64::MAX,
            });
        }
        self.file.traceback.take_if(|_| exception.is_some());
    }

    /// Python says that this rank's latest exception only led to another.
    fn forget_the_handled(&mut self, line: &str) {
        let is_handled =
            |own: &ErrorLine| own.cause == EXCEPTION && (own.rank, own.task) == ranks::speaker(line);
        if let Some(index) = self.errors.iter().rposition(is_handled) {
            self.errors[index].cause = OTHER_ERROR.name.into();
            self.known.retain(|_, known| known.0 != index);
        }
    }

    fn explain(&mut self, reason: &str) {
        if let Some(error) = self.errors.iter_mut().find(|own| own.cause == LIBRARY_ERROR) {
            add_reason(&mut error.line, &secrets::struck_out(reason));
        }
    }
}

fn quoted(line: &str) -> String {
    shortened(&secrets::struck_out(line.trim()), MOST_QUOTED_CHARACTERS)
}
