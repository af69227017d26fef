//! The output of rccl-tests and nccl-tests, read a line at a time in bounded memory.

mod fragments;
mod row;
pub(crate) mod speaker;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::collective::{Measurement, Message, Transcript};
use cvs_model::site_row::SiteRow;
use cvs_model::text::shortened;

use super::collectives::Collective;
use super::transport::USING;
use crate::catalogue::nccl::{BAD_NUMBER, OTHER_WARNING};
use crate::catalogue::{self, Log, Role};
use fragments::Fragments;
use row::{Header, Row};

/// What a rank prints before `NAME=VALUE`, for each variable that is worth recording.
pub const ENVIRONMENT_MARK: &str = "@cvs-env ";

/// Each has two measurements.
pub const MOST_ROWS: usize = 50_000;
const MOST_RUNS: usize = 5_000;
const MOST_HOSTS: usize = 20_000;
const MOST_SMALL_FACTS: usize = 200;
/// No line that we look for is longer.
const MOST_LINE_CHARACTERS: usize = 2_000;
const MOST_QUOTED_CHARACTERS: usize = 300;
const FOOTERS: [&str; 3] = ["out of bounds values", "avg bus bandwidth", "collective test concluded"];
const VERSIONS: [&str; 6] =
    ["rccl-tests", "nccl-tests version", "rccl version", "nccl version", "rocm version", "hip version"];

/// The parts of a run's output, in their order. One that comes again begins another run.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    #[default]
    Before,
    Named,
    Banner,
    Devices,
    Placements,
    Header,
    Rows,
    Footer,
}

#[derive(Default)]
pub struct Reader {
    /// A saved log may hold several runs. A launch is one, even if it made several worlds.
    splits_runs: bool,
    site_rows: Vec<SiteRow>,
    earlier: Vec<Transcript>,
    current: Transcript,
    stage: Stage,
    header: Option<Header>,
    lone_placement: bool,
    /// The start of a row that a debug line broke into.
    torn_row: Option<String>,
    fragments: Fragments,
    host_of_rank: BTreeMap<usize, String>,
    /// The hosts that have said since the last heading that they have rank 0. One job has one.
    first_hosts: BTreeSet<String>,
    /// By type and reduction: the cycle, and its latest size.
    cycles: BTreeMap<(String, String), (u32, u64)>,
    kept: usize,
    rows: usize,
}

impl Reader {
    pub fn of_saved_log() -> Reader {
        Reader { splits_runs: true, ..Reader::default() }
    }

    pub fn with_rows(self, site_rows: &[SiteRow]) -> Reader {
        Reader { site_rows: site_rows.into(), ..self }
    }

    /// It grows with each row and each new part of the output, and with nothing else.
    pub fn progress(&self) -> usize {
        self.rows + self.stage as usize
    }

    /// One for each run; at least one.
    pub fn finish(mut self) -> Vec<Transcript> {
        std::mem::take(&mut self.fragments).leftovers().for_each(|line| self.read_whole(&line));
        self.end_run();
        self.earlier
    }

    pub fn read(&mut self, text: &str) {
        let uncoloured = cvs_model::text::without_colour(text);
        let line = self.fragments.join(&uncoloured);
        self.read_whole(&line);
    }

    fn read_whole(&mut self, text: &str) {
        for line in text.split('\r').filter(|line| !line.is_empty()) {
            let (line, process) = speaker::without_label(line);
            // Nearly all of a large log is such lines, so they get the least work.
            match line.split_once(" NCCL INFO ") {
                Some((head, message)) => self.read_debug(head, message),
                None => self.read_other(&shortened(line, MOST_LINE_CHARACTERS), process),
            }
        }
    }

    fn read_debug(&mut self, head: &str, message: &str) {
        let is_of_note = [USING, "NET/IB : No", "Failed to open libib", "NCCL_IB_DISABLE", "NCCL_NET "];
        let is_of_note = is_of_note.iter().any(|start| message.starts_with(start));
        if self.splits_runs && message.starts_with("comm ") && message.contains(" rank 0 nranks ") {
            let host = self.read_debug_head(head).filter(|_| self.first_hosts.len() < MOST_HOSTS);
            self.first_hosts.extend(host);
            self.current.worlds = self.current.worlds.max(self.first_hosts.len() as _);
            return;
        }
        let is_before_the_table = self.stage < Stage::Header && self.stage > Stage::Before;
        let is_of_note = is_of_note || catalogue::among(Log::Rccl, message, &self.site_rows).is_some();
        if !is_of_note && (is_before_the_table || head.trim_start().matches(' ').count() < 2) {
            return;
        }
        let host = self.read_debug_head(head);
        match message.strip_prefix(USING) {
            Some(network) if self.current.networks.len() < MOST_SMALL_FACTS => {
                let hosts = self.current.networks.entry(shortened(network.trim(), 40)).or_default();
                hosts.extend(host.filter(|_| hosts.len() < MOST_HOSTS));
            }
            None if is_of_note => self.note_if_known(&shortened(message, MOST_LINE_CHARACTERS), host),
            _ => {}
        }
    }

    /// Takes any piece of a row out of the start of a debug line, and gives the line's host.
    fn read_debug_head(&mut self, head: &str) -> Option<String> {
        let head = shortened(head, MOST_LINE_CHARACTERS);
        let (before, host) = speaker::of_debug_line(&head, |host| self.current.hosts.contains_key(host));
        self.read_row(&words_of(before));
        host.map(|host| shortened(host, 255))
    }

    fn read_other(&mut self, line: &str, process: Option<usize>) {
        if let Some((name, value)) = line.split_once(ENVIRONMENT_MARK).and_then(|own| own.1.split_once('=')) {
            let environment = &mut self.current.environment;
            environment.extend((environment.len() < MOST_SMALL_FACTS).then(|| (name.into(), value.into())));
            return;
        }
        if let Some((head, message)) = line.split_once(" NCCL WARN ") {
            let host = self.read_debug_head(head);
            return self.note_if_known(&format!("NCCL WARN {}", words_of(message).join(" ")), host);
        }
        let words = words_of(line);
        if words.is_empty() || self.read_row(&words) {
            return;
        }
        let text = words.join(" ");
        self.read_structure(&words, &text.to_lowercase());
        let gpus_per_process = self.current.gpus_per_process.unwrap_or(1) as usize;
        let of_label = || self.host_of_rank.get(&process?.checked_mul(gpus_per_process)?).cloned();
        let host = speaker::of_error_line(&words).map(|host| shortened(host, 255)).or_else(of_label);
        self.note_if_known(&text, host);
    }

    fn read_structure(&mut self, words: &[&str], lower: &str) {
        let after = |names: &[&str]| {
            let is_named = |word: &str| {
                names.iter().any(|name| word.trim_matches([':', '#']).eq_ignore_ascii_case(name))
            };
            words.windows(2).find(|pair| is_named(pair[0])).map(|pair| pair[1])
        };
        let number_after = |names: &[&str]| after(names)?.parse::<u32>().ok();
        let program_after =
            |word| Some(after(&[word])?.to_lowercase()).filter(|own| Collective::of_program(own).is_some());
        if lower.contains("collective test starting") {
            self.enter(Stage::Named);
            self.current.program = program_after("starting");
        } else if let (Some(threads), Some(gpus)) =
            (number_after(&["nThread", "nThreads"]), number_after(&["nGpus"]))
        {
            self.enter(Stage::Banner);
            self.current.worlds =
                if self.splits_runs { self.current.worlds.max(1) } else { self.current.worlds + 1 };
            self.current.gpus_per_process = Some(threads.saturating_mul(gpus));
        } else if let (Some(rank), Some(host), Some(_)) =
            (number_after(&["Rank"]), after(&["on"]), after(&["Pid"]).and(after(&["device"])))
        {
            self.read_rank(rank, host, words);
            self.current.is_split |= number_after(&["Group"]) > Some(0);
        } else if let Some(header) = Header::parse(words) {
            self.enter(Stage::Header);
            (self.header, self.current.has_header) = (Some(header), true);
        } else if is_placements_line(lower) {
            self.enter(Stage::Placements);
            self.lone_placement = !lower.contains("out-of-place");
        } else if FOOTERS.iter().any(|end| lower.contains(end)) {
            (self.stage, self.current.finished) = (Stage::Footer, true);
            self.current.program = self.current.program.take().or(program_after("concluded"));
        } else if lower.contains("reducing maxbytes to") {
            self.current.reduced_to_bytes = after(&["to"]).and_then(|bytes| bytes.parse().ok());
        } else if VERSIONS.iter().any(|start| lower.trim_start_matches(['#', ' ']).starts_with(start))
            && self.current.versions.len() < VERSIONS.len()
        {
            self.current.versions.insert(shortened(words.join(" ").trim_start_matches(['#', ' ']), 100));
        }
    }

    /// `#  Rank  0 Group  0 Pid 4101 on node01 device  0 [0000:05:00] AMD Instinct MI300X`
    fn read_rank(&mut self, rank: u32, host: &str, words: &[&str]) {
        if self.stage != Stage::Devices {
            self.enter(Stage::Devices);
        }
        let (transcript, host) = (&mut self.current, shortened(host, 255));
        // The tool cuts each process's list at 2,048 bytes, which is about 24 GPUs.
        let whole_processes =
            rank.saturating_add(1).checked_next_multiple_of(transcript.gpus_per_process.unwrap_or(1));
        transcript.ranks = transcript.ranks.max(whole_processes);
        let bus = words.iter().rposition(|word| word.ends_with(']'));
        let name = bus.map(|bus| shortened(&words[bus + 1..].join(" "), 80));
        transcript.gpu = transcript.gpu.take().or(name.filter(|name| !name.is_empty()));
        if transcript.hosts.len() < MOST_HOSTS && self.host_of_rank.len() < 8 * MOST_HOSTS {
            *transcript.hosts.entry(host.clone()).or_default() += 1;
            self.host_of_rank.insert(rank as usize, host);
        }
    }

    /// Whether the words were a row, or the rest of one.
    fn read_row(&mut self, words: &[&str]) -> bool {
        let text = match row::start(words) {
            Some(start) => {
                self.current.lost_rows += u64::from(self.torn_row.take().is_some());
                words[start..].join(" ")
            }
            None => {
                let rest = &words[words.iter().take_while(|word| word.ends_with([':', ']'])).count()..];
                let is_rest = rest.first().is_some_and(|word| row::is_cell(word));
                let Some(start) = self.torn_row.take_if(|_| is_rest) else { return false };
                format!("{start} {}", rest.join(" "))
            }
        };
        if self.stage != Stage::Rows {
            let header = self.header;
            self.enter(Stage::Rows);
            self.header = header;
        }
        match row::parse(&words_of(&text), self.header, self.lone_placement) {
            Row::Whole(measurements) => self.keep(measurements),
            Row::Impossible => self.note(BAD_NUMBER, None, &text, None),
            Row::Partial => {
                self.torn_row = Some(shortened(&text, MOST_LINE_CHARACTERS));
                // An error may be what broke the row.
                return !words.iter().any(|word| word.starts_with("Test"));
            }
        }
        true
    }

    fn keep(&mut self, mut measurements: Vec<Measurement>) {
        let first = &measurements[0];
        let is_wrong = measurements.iter().any(|half| half.wrong > Some(0));
        // Past the limit only wrong data matters, and a little of it says enough.
        if self.kept >= 2 * MOST_ROWS + if is_wrong { MOST_SMALL_FACTS } else { 0 } {
            self.current.lost_rows += 1;
            return;
        }
        // Sizes rise within a cycle, though the smallest may all be rounded down to nothing.
        let (cycle, latest) =
            self.cycles.entry((first.data_type.clone(), first.reduction.clone())).or_default();
        *cycle += u32::from(first.size_bytes < *latest || (first.size_bytes == *latest && *latest > 0));
        *latest = first.size_bytes;
        measurements.iter_mut().for_each(|half| half.cycle = *cycle);
        self.rows += 1;
        self.kept += measurements.len();
        self.current.measurements.extend(measurements);
    }

    fn note_if_known(&mut self, text: &str, host: Option<String>) {
        let Some(known) = catalogue::recognise(Log::Rccl, text, &self.site_rows) else { return };
        let (row, site_row) = (known.row, known.of_site.cloned());
        // A run may fail before it prints its first line.
        let hosts = &self.current.hosts;
        let is_elsewhere = !hosts.is_empty() && host.as_ref().is_some_and(|host| !hosts.contains_key(host));
        let is_after_a_run = self.splits_runs && self.stage == Stage::Footer;
        if is_after_a_run && is_elsewhere && row.role <= Role::Symptom {
            self.enter(Stage::Footer);
        }
        self.note(row.name, site_row, text, host);
    }

    fn note(&mut self, kind: &str, site_row: Option<SiteRow>, text: &str, host: Option<String>) {
        let messages = &mut self.current.messages;
        let fresh = Message {
            kind: kind.into(),
            site_row,
            text: shortened(text, MOST_QUOTED_CHARACTERS),
            hosts: Vec::new(),
        };
        // A warning that we do not know may explain its own host's failure, so each host's first is kept.
        let is_by_host = kind == OTHER_WARNING && messages.len() < MOST_SMALL_FACTS;
        let is_same = |own: &Message| own.kind == kind && (!is_by_host || own.hosts.first() == host.as_ref());
        let index = messages.iter().position(is_same).unwrap_or(messages.len());
        messages.extend((index == messages.len()).then_some(fresh));
        let hosts = &mut messages[index].hosts;
        hosts.extend(host.filter(|host| hosts.len() < MOST_HOSTS && !hosts.contains(host)));
    }

    fn enter(&mut self, stage: Stage) {
        if stage < Stage::Rows {
            self.first_hosts.clear();
        }
        if self.splits_runs && stage <= self.stage && self.earlier.len() < MOST_RUNS {
            self.end_run();
            self.stage = stage;
        } else if self.stage == Stage::Footer && self.splits_runs {
            // There is no room for another run, so this one is no longer whole.
            self.current.lost_rows += 1;
        }
        self.stage = self.stage.max(stage);
    }

    fn end_run(&mut self) {
        self.current.lost_rows += u64::from(self.torn_row.take().is_some());
        self.earlier.push(std::mem::take(&mut self.current));
        self.header = None;
        self.host_of_rank.clear();
        self.cycles.clear();
    }
}

fn words_of(line: &str) -> Vec<&str> {
    line.split('|').flat_map(str::split_whitespace).collect()
}

/// `#  out-of-place  in-place`, and not a sentence about them.
fn is_placements_line(lower: &str) -> bool {
    let mut words = lower.rsplit('#').next().unwrap_or_default().split_whitespace();
    lower.contains("-place") && words.all(|word| word.ends_with("-place") || word.contains(['(', ')']))
}
