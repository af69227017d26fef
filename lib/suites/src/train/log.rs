//! The lines of MaxText, and of Megatron-LM in all its dialects. Fields are found by key, since releases reorder them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use cvs_judge::Gravity;
use cvs_model::site_row::SiteRow;
use cvs_model::text::shortened;
use cvs_model::tool_version::{ToolVersion, VendorTool};
use cvs_model::training::{ErrorLine, Flaw, Framework, Step, Transcript};
use regex_lite::Regex;

use super::network;
use crate::catalogue::jobs::{EXCEPTION, EXITED, KILLED, USERS};
use crate::catalogue::nccl::LIBRARY_ERROR;
use crate::catalogue::{self, Log, Row};
use crate::rank_lines::{self, LastError};

/// Beyond these, each new step takes the place of the last, unless that one had a flaw.
const MOST_STEPS: usize = 100_000;
const MOST_ERRORS: usize = 24;
/// The lines of several ranks in one file are never this far apart, so a new run has begun.
const RESTART: u64 = 3;
const DEVICE_COUNTS: [(&str, Framework); 2] =
    [("Num_devices:", Framework::Jax), ("using world size:", Framework::Megatron)];

pub(super) fn row_of(error: &ErrorLine) -> &'static Row {
    catalogue::named(Log::Train, &error.kind, error.site_row.as_ref())
}

/// No step that follows it makes up for it.
pub(super) fn is_fatal(error: &ErrorLine) -> bool {
    row_of(error).is_an_error() && !row_of(error).is_survivable
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

static ITERATION: LazyLock<Regex> = LazyLock::new(|| pattern(r"iteration\s*(\d+)\s*/\s*(\d+)\s*\|"));
static RAISED: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:\s*\d+:|\[\w+\]:|\s)*((?:[a-z_][\w.]*\.)?(?:[A-Z]\w*)?(?:Error|Exception)(?::.*|$))")
});
static TOKEN: LazyLock<Regex> = LazyLock::new(|| pattern("hf_[A-Za-z0-9]{20,}"));

/// A line less its secrets, and less any token of Hugging Face's that we do not know of.
pub fn redacted(line: &str) -> String {
    let line = cvs_model::secrets::struck_out(line);
    if line.contains("hf_") { TOKEN.replace_all(&line, "***").into() } else { line.into() }
}

/// The number that starts `text`; of a `now/average` pair, the first.
fn leading(text: &str) -> Option<f64> {
    let ends_it = |letter: char| !(letter.is_ascii_alphanumeric() || "+-.".contains(letter));
    text.trim_start().split(ends_it).next()?.parse().ok()
}

fn after(line: &str, label: &str) -> Option<f64> {
    leading(line.split_once(label)?.1)
}

fn finite(value: Option<f64>) -> Option<f64> {
    value.filter(|value| value.is_finite())
}

/// The value in a line of Megatron's list of arguments, such as `seq_length ....... 8192`.
fn argument<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_once(&format!(" {name} ..."))?.1.trim_start_matches('.').split_whitespace().next()
}

/// The `key: text` between each two separators.
fn fields_of(text: &str, separator: char) -> impl Iterator<Item = (&str, &str)> {
    text.split(separator).filter_map(|field| field.split_once(':')).map(|(key, text)| (key.trim(), text))
}

fn of_maxtext(line: &str) -> Option<Step> {
    let (_, rest) = line.split_once("completed step:").or(line.split_once("activation/deactivation step:"))?;
    let fields = BTreeMap::from_iter(fields_of(rest, ','));
    let field = |key| leading(fields.get(key)?);
    Some(Step {
        number: leading(rest)? as u64,
        loss: finite(field("loss")),
        flaw: field("loss").filter(|loss| !loss.is_finite()).map(|_| Flaw::LossNotFinite),
        seconds: finite(field("seconds")),
        tflops_per_gpu: finite(field("TFLOP/s/device").or(field("TFLOP/s"))),
        tokens_per_gpu: finite(field("Tokens/s/device")),
        ..Step::default()
    })
}

/// Also gives the planned number of steps.
fn of_megatron(line: &str) -> Option<(Step, u64)> {
    let found = line.contains("iteration").then(|| ITERATION.captures(line))??;
    let fields = Vec::from_iter(fields_of(&line[found.get(0)?.end()..], '|'));
    let field = |keys: &[&str]| {
        leading(fields.iter().find(|(key, _)| keys.iter().any(|wanted| key.starts_with(wanted)))?.1)
    };
    let ratios = fields.iter().filter(|(key, _)| key.ends_with("usage_ratio"));
    let percent = ratios.filter_map(|(_, text)| leading(text.rsplit('/').next()?)).reduce(f64::max);
    let milliseconds = field(&["elapsed time per iteration (ms)"]);
    let loss = field(&["lm loss", "lm-loss"]);
    // The loss comes before these, so a line that has them was not cut short.
    let is_whole = field(&["loss scale", "number of skipped"]).is_some();
    let flaw = match loss {
        Some(loss) if !loss.is_finite() => Some(Flaw::LossNotFinite),
        _ if field(&["number of skipped"]) > Some(0.0) => Some(Flaw::Skipped),
        _ if field(&["number of nan"]) > Some(0.0) => Some(Flaw::LossNotFinite),
        None if is_whole => Some(Flaw::NoLoss),
        _ => field(&["grad norm"]).filter(|norm| !norm.is_finite()).map(|_| Flaw::GradientNotFinite),
    };
    let step = Step {
        number: found[1].parse().ok()?,
        loss: finite(loss),
        flaw,
        seconds: finite(milliseconds.map(|ms| ms / 1000.0).or(field(&["elapsed time per iteration (s)"]))),
        tflops_per_gpu: finite(field(&["throughput per GPU", "compute per GPU", "TFLOPs"])),
        tokens_per_gpu: finite(field(&["tokens per GPU", "tokens/s/GPU", "tokens per gpu per second"])),
        memory: finite(field(&["mem usages"]).or(percent.map(|percent| percent / 100.0))),
        global_batch: field(&["global batch size"]).map(|size| size as u64),
    };
    Some((step, found[2].parse().ok()?))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum News {
    Nothing,
    Step,
    /// There is no use in going on.
    Fatal,
}

#[derive(Default)]
pub struct Reader {
    patterns: Vec<Regex>,
    site_rows: Vec<SiteRow>,
    last_error: LastError,
    transcript: Transcript,
    steps: BTreeMap<u64, Step>,
    earlier_runs: Vec<Transcript>,
}

impl Reader {
    /// `patterns` are the user's, and add to our own.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Reader {
        let patterns = patterns.into_iter().filter_map(|text| Regex::new(text).ok()).collect();
        Reader { patterns, ..Reader::default() }
    }

    pub fn with_rows(self, site_rows: &[SiteRow]) -> Reader {
        Reader { site_rows: site_rows.into(), ..self }
    }

    pub fn read(&mut self, line: &str, place: u64) -> News {
        let line = cvs_model::text::without_colour(line);
        let line = line.trim_end();
        // The dump of the config has "nan" and "error" in harmless keys.
        if let Some((_, setting)) = line.split_once("Config param ") {
            let planned = setting.strip_prefix("steps:").and_then(leading).filter(|steps| *steps > 0.0);
            if planned.is_some() && !self.steps.is_empty() {
                self.close();
            }
            self.transcript.planned_steps =
                planned.map(|steps| steps as u64).or(self.transcript.planned_steps);
            return News::Nothing;
        }
        let news = match (of_maxtext(line), of_megatron(line)) {
            (Some(step), _) => self.add(step, Framework::Jax, None, place),
            (_, Some((step, planned))) => self.add(step, Framework::Megatron, Some(planned), place),
            _ => News::Nothing,
        };
        // Another rank's error may be glued to a step's line.
        self.read_facts(line);
        if self.read_error(line, place) { News::Fatal } else { news }
    }

    fn add(&mut self, step: Step, framework: Framework, planned: Option<u64>, place: u64) -> News {
        let (first, last) = (self.steps.keys().next().copied(), self.steps.keys().next_back().copied());
        if first >= Some(step.number) && last >= Some(step.number.saturating_add(RESTART)) {
            self.close();
        }
        let transcript = &mut self.transcript;
        (transcript.framework, transcript.last_step_place) = (Some(framework), place);
        transcript.planned_steps = planned.or(transcript.planned_steps);
        // The loss scale of fp16 starts too high by design.
        let is_scaling = step.flaw == Some(Flaw::Skipped)
            && transcript.arguments.get("fp16").is_some_and(|on| on == "True")
            && self.steps.values().all(|step| step.loss.is_none());
        let step = Step { flaw: step.flaw.filter(|_| !is_scaling), ..step };
        let news = match (step.flaw, self.steps.get(&step.number)) {
            (Some(_), _) => News::Fatal,
            (None, Some(earlier)) if earlier.flaw.is_some() || earlier.loss.is_some() => {
                return News::Nothing;
            }
            _ => News::Step,
        };
        if self.steps.len() >= MOST_STEPS {
            match self.steps.last_entry() {
                Some(last) if last.get().flaw.is_none() => drop(last.remove()),
                _ => return news,
            }
        }
        self.steps.insert(step.number, step);
        news
    }

    fn read_facts(&mut self, line: &str) {
        let transcript = &mut self.transcript;
        network::read(&mut transcript.network, line);
        for (start, tool) in
            [("MaxText version", VendorTool::MaxText), ("Megatron version", VendorTool::Megatron)]
        {
            if line.starts_with(start) {
                transcript.version.get_or_insert(ToolVersion::read(tool, line));
            }
        }
        for (label, framework) in DEVICE_COUNTS {
            if let Some(devices) = after(line, label) {
                (transcript.devices, transcript.framework) = (Some(devices as u32), Some(framework));
            }
        }
        if let Some(percent) = line.split_once("Using (GB)").and_then(|(_, rest)| finite(after(rest, "("))) {
            transcript.memory = Some(transcript.memory.unwrap_or(0.0).max(percent / 100.0));
        }
        transcript.mean_tokens_per_gpu =
            finite(after(line, "tokens/GPU/s:")).or(transcript.mean_tokens_per_gpu);
        if line.contains(" ...") {
            let length = argument(line, "seq_length").and_then(|text| text.parse().ok());
            transcript.sequence_length = length.or(transcript.sequence_length);
            let given = |name: &str| Some((name.into(), shortened(argument(line, name)?, 20)));
            transcript.arguments.extend(["fp4", "fp8", "fp8_recipe", "fp16"].into_iter().filter_map(given));
        }
    }

    /// Whether the line is fatal.
    fn read_error(&mut self, line: &str, place: u64) -> bool {
        let chained = ["During handling of the above exception", "The above exception was the direct cause"];
        if chained.iter().any(|words| line.contains(words)) {
            self.transcript.errors.pop_if(|last| last.kind == EXCEPTION);
        }
        let may_be_raised = line.contains("Error") || line.contains("Exception");
        let raised = may_be_raised.then(|| Some(RAISED.captures(line)?.get(1)?.as_str())).flatten();
        if let Some(reason) = self.last_error.take(line)
            && let Some(error) = self.transcript.errors.iter_mut().find(|own| own.kind == LIBRARY_ERROR)
        {
            rank_lines::add_reason(&mut error.text, &redacted(reason));
        }
        let known = catalogue::recognise(Log::Train, line, &self.site_rows);
        let site_row = known.and_then(|known| known.of_site).cloned();
        // NCCL's hints are for its own suite.
        let row = known.map(|known| known.row).filter(|row| row.is_an_error() || site_row.is_some());
        let (kind, text) = match (row, raised) {
            (Some(row), _) if row.gravity == Gravity::Remark => return false,
            (Some(row), raised) => (row.name, raised.unwrap_or(line)),
            (None, _) if self.patterns.iter().any(|pattern| pattern.is_match(line)) => (USERS, line),
            (None, Some(raised)) => (EXCEPTION, raised),
            (None, None) => return false,
        };
        let rank = rank_lines::rank_of(line).filter(|_| rank_lines::rank_of(text).is_none());
        let text = shortened(&redacted(text.trim()), 300)
            + &rank.map(|rank| format!(" (rank {rank})")).unwrap_or_default();
        self.note(ErrorLine { kind: kind.into(), site_row, text, place })
    }

    /// Keeps the first line of each kind, or its first since the last step where training may outlive it. Says whether
    /// it is fatal.
    fn note(&mut self, new: ErrorLine) -> bool {
        let (Transcript { errors, last_step_place, .. }, is_fatal) = (&mut self.transcript, is_fatal(&new));
        errors.retain(|error| error.place >= *last_step_place || !row_of(error).is_survivable);
        let of_kind = errors.iter().filter(|error| error.kind == new.kind).count();
        errors.extend((of_kind < if new.kind == EXCEPTION { MOST_ERRORS } else { 1 }).then_some(new));
        is_fatal
    }

    /// An exit status takes its place among the errors.
    pub fn exited(&mut self, status: i32, place: u64) {
        if status != 0 {
            let kind = if status == 128 + 9 { KILLED } else { EXITED };
            self.note(ErrorLine {
                kind: kind.into(),
                site_row: None,
                text: format!("exit status {status}"),
                place,
            });
        }
    }

    fn close(&mut self) {
        let steps = std::mem::take(&mut self.steps).into_values().collect();
        self.earlier_runs.push(Transcript { steps, ..std::mem::take(&mut self.transcript) });
    }

    /// Each run of the log.
    pub fn finish(mut self) -> Vec<Transcript> {
        self.close();
        self.earlier_runs
    }
}
