//! Whether a launch did what was asked, whatever its speed and its exit status.

use std::cmp::Reverse;

use cvs_judge::sweep::placement;
use cvs_judge::{Blame, Gravity};
use cvs_model::collective::{Attempt, Message, Transcript};
use cvs_model::ending::Ending;
use cvs_model::size;
use cvs_model::text::counted;

use super::log::MOST_ROWS;
use super::plan::{Case, Layout, Settings};
use super::references::SCALE_UP;
use super::transport::{self, Tcp};
use crate::catalogue::gpus::NO_GPU;
use crate::catalogue::nccl::{NO_RDMA, OTHER_WARNING, TCP_CHOSEN, WRONG_DATA};
use crate::catalogue::{self, Log, Part, Role, Row};

pub const UNFINISHED: &str = "unfinished";
pub const SKIPPED: &str = "skipped";
pub const REDUCED: &str = "reduced";
const NOT_RUN: &str = "not-run";
const MISSING_ROWS: &str = "missing-rows";
const BUILD_WITH_MPI: &str =
    "Build the tests with MPI=1 (cvs-rccl install does), against the MPI that launches them.";

/// Something that stands between a launch and a clean pass.
#[derive(Clone, Debug)]
pub struct Problem {
    /// Problems of one cause share it, and make one finding.
    pub cause: &'static str,
    pub gravity: Gravity,
    pub blame: Blame,
    /// Those that reported it, as the tool names them.
    pub hosts: Vec<String>,
    pub summary: String,
    pub advice: String,
}

pub fn failure(cause: &'static str, blame: Blame, summary: impl Into<String>, advice: &str) -> Problem {
    let (summary, advice) = (summary.into(), advice.into());
    Problem { cause, gravity: Gravity::Failure, blame, hosts: Vec::new(), summary, advice }
}

pub fn doubt(cause: &'static str, summary: impl Into<String>, advice: &str) -> Problem {
    Problem { gravity: Gravity::Doubt, ..failure(cause, Blame::Unclear, summary, advice) }
}

pub fn hint(cause: &'static str, summary: impl Into<String>, advice: &str) -> Problem {
    Problem { gravity: Gravity::Hint, ..failure(cause, Blame::Setup, summary, advice) }
}

pub struct Launched<'a> {
    pub case: &'a Case,
    pub attempt: &'a Attempt,
    pub settings: &'a Settings,
}

/// The ranks that took part. A saved log may have lost some of its rank lines.
pub fn ranks(case: &Case, attempt: &Attempt) -> Option<u32> {
    let Transcript { ranks: listed, measurements, .. } = &attempt.transcript;
    let implied = case.collective().and_then(|collective| collective.implied_ranks(measurements));
    if attempt.ending == Ending::Imported { implied.max(*listed) } else { listed.or(implied) }
}

fn row(message: &Message) -> &'static Row {
    catalogue::named(Log::Rccl, &message.kind, message.site_row.as_ref())
}

fn role(message: &Message) -> Role {
    row(message).role
}

pub fn has_error(transcript: &Transcript) -> bool {
    transcript.messages.iter().any(|message| role(message) <= Role::Symptom)
}

impl Launched<'_> {
    /// The gravest first.
    pub fn problems(&self) -> Vec<Problem> {
        let found = [self.wrong_data(), self.first_error(), self.too_few_ranks(), self.tcp()];
        let mut problems = Vec::from_iter(found.into_iter().flatten());
        if !problems.iter().any(|problem| problem.gravity == Gravity::Failure || problem.cause == NO_GPU) {
            problems.extend(self.ending().or_else(|| self.missing_rows()));
        }
        let hints = self.transcript().messages.iter().filter(|message| row(message).gravity == Gravity::Hint);
        problems.extend(hints.map(|message| self.explained(message)).chain(self.reduced()));
        problems.sort_by_key(|problem| Reverse(problem.gravity));
        problems
    }

    /// `None` for an import.
    fn layout(&self) -> Option<&Layout> {
        self.settings.layout.as_ref()
    }

    fn transcript(&self) -> &Transcript {
        &self.attempt.transcript
    }

    fn first_of(&self, wanted: Role) -> Option<&Message> {
        self.transcript().messages.iter().find(|message| role(message) == wanted)
    }

    fn message(&self, kind: &str) -> Option<&Message> {
        self.transcript().messages.iter().find(|message| message.kind == kind)
    }

    fn read_the_log(&self) -> String {
        format!("Read {}.", self.attempt.log)
    }

    fn explained(&self, message: &Message) -> Problem {
        let (row, name) = (row(message), row(message).name_in(Log::Rccl));
        if name == NO_GPU && self.layout().is_some_and(|layout| layout.has_no_gres) {
            let summary = format!("the job was given no GPU, and the tool says \"{}\"", message.text);
            return doubt(NO_GPU, summary, catalogue::named(Log::Rccl, NO_GPU, None).advice);
        }
        let place = message.hosts.first().map(|host| format!(" on {host}")).unwrap_or_default();
        let (gravity, opening) = match row.gravity {
            Gravity::Hint => (Gravity::Hint, "a warning"),
            _ => (Gravity::Failure, "the first error"),
        };
        let cause = if row.meaning.is_empty() { String::new() } else { format!("; {}", row.meaning) };
        let summary = format!("{opening}{place} is \"{}\"{cause}", message.text);
        let hosts = message.hosts.clone();
        Problem { gravity, hosts, ..failure(name, row.blame(), summary, row.advice) }
    }

    fn reduced(&self) -> Option<Problem> {
        let bytes = self.transcript().reduced_to_bytes?;
        let most = size::format(bytes);
        let summary = format!("the tool left out the sizes above {most}, which do not fit in GPU memory");
        let required = self.layout().map(|layout| &layout.options).filter(|options| options.is_end_required);
        let was_required = required.is_some_and(|options| options.sizes().last() > Some(&bytes));
        let problem = if was_required { doubt } else { hint };
        Some(problem(REDUCED, summary, "Lower end_msg_size."))
    }

    fn wrong_data(&self) -> Option<Problem> {
        let wrong = Vec::from_iter(self.transcript().measurements.iter().filter(|row| row.wrong > Some(0)));
        let summary = match wrong.first() {
            Some(first) => format!(
                "wrong data in {}, first {} at {} {}",
                counted(wrong.len(), "result"),
                counted(first.wrong.unwrap_or(0) as usize, "element"),
                size::format(first.size_bytes),
                placement(first.in_place)
            ),
            None => format!("wrong data: \"{}\"", self.message(WRONG_DATA)?.text),
        };
        let row = catalogue::named(Log::Rccl, WRONG_DATA, None);
        Some(failure(WRONG_DATA, Blame::Reporter, format!("{summary}; {}", row.meaning), row.advice))
    }

    /// The earliest error that is no mere consequence, explained by what its own node had said before.
    fn first_error(&self) -> Option<Problem> {
        let errors = || self.transcript().messages.iter().filter(|message| message.kind != WRONG_DATA);
        let Some(first) = errors().find(|message| role(message) <= Role::Symptom) else {
            // When a job is ended, or wrong data or a failed start makes it exit, every rank complains.
            let is_explained = self.first_of(Role::NotStarted).is_some()
                || self.attempt.ending.is_cut_short()
                || self.wrong_data().is_some();
            let is_unfinished = !self.transcript().finished;
            let counts =
                |own: &&Message| role(own) == Role::Echo && (is_unfinished || !row(own).is_survivable);
            // Slurm also says that it cancels a step when one of its ranks has failed.
            let echo = errors().take_while(|message| role(message) != Role::Cancelled).find(counts)?;
            return (!is_explained).then(|| self.explained(echo));
        };
        let is_of_its_node = |message: &&Message| {
            first.hosts.first().is_none_or(|host| message.hosts.is_empty() || message.hosts.contains(host))
        };
        if let Some(cause) = errors().filter(|message| role(message) == Role::Cause).find(is_of_its_node) {
            return Some(self.explained(cause));
        }
        let mut problem = self.explained(first);
        if let Some(warning) = errors().filter(|message| message.kind == OTHER_WARNING).find(is_of_its_node) {
            problem.summary += &format!(", after \"{}\"", warning.text);
            problem.advice = self.read_the_log();
        }
        Some(problem)
    }

    fn too_few_ranks(&self) -> Option<Problem> {
        let (transcript, ranks) = (self.transcript(), ranks(self.case, self.attempt));
        let rows = &transcript.measurements;
        let moved_nothing =
            rows.iter().any(|row| row.alg_bw >= 1.0) && rows.iter().all(|row| row.bus_bw == 0.0);
        let of_build = |cause, summary: &str| Some(failure(cause, Blame::Setup, summary, BUILD_WITH_MPI));
        let alone = of_build("alone", "it ran as a job of one rank, so nothing crossed a link");
        let summary = "its ranks were split into groups, so the figures are not those of all ranks together";
        let split = hint("ranks", summary, "Unset NCCL_TESTS_SPLIT and NCCL_TESTS_SPLIT_MASK.");
        let Some(layout) = self.layout() else {
            return match ranks.zip(self.settings.least_ranks).filter(|(ranks, asked)| ranks < asked) {
                _ if (ranks == Some(1) && !rows.is_empty()) || moved_nothing => alone,
                _ if transcript.worlds > 1 && !transcript.is_split => of_build(
                    "alone",
                    &format!("it ran as {} separate jobs, each with its own rank 0", transcript.worlds),
                ),
                Some((ranks, asked)) if !rows.is_empty() => {
                    let summary = format!("it ran with {ranks} ranks, and the config asks for {asked}");
                    let advice = "If that was meant, correct or remove no_of_nodes and no_of_global_ranks.";
                    Some(doubt("ranks", summary, advice))
                }
                _ => transcript.is_split.then_some(split),
            };
        };
        let (nodes, hosts, worlds) = (self.attempt.nodes.len(), transcript.hosts.len(), transcript.worlds);
        let size = counted(ranks.unwrap_or(1) as usize, "rank");
        let asked = layout.gpus_per_node * nodes as u32;
        // A list that was cut off by a hang or a crash is not thereby short.
        let is_listed_whole = transcript.has_header || transcript.finished;
        if worlds > 1 {
            of_build("alone", &format!("it ran as {worlds} separate jobs of {size}, not as one of {asked}"))
        } else if is_listed_whole && ranks.is_some_and(|ranks| ranks != asked) {
            of_build("ranks", &format!("it ran with {size}, and {asked} were asked for"))
        } else if is_listed_whole && (1..nodes).contains(&hosts) {
            let summary = format!("its ranks ran on {}, and {nodes} were asked for", counted(hosts, "host"));
            let advice = "Check the launcher's flags, and that each node has a host name of its own.";
            Some(failure("ranks", Blame::Setup, summary, advice))
        } else if transcript.is_split {
            Some(Problem { gravity: Gravity::Failure, ..split })
        } else {
            alone.filter(|_| moved_nothing)
        }
    }

    fn tcp(&self) -> Option<Problem> {
        let Transcript { networks, hosts, finished, measurements, messages, .. } = self.transcript();
        // What stopped it before it sent anything is not the network's doing, unless that is unclear.
        let is_of_its_own = |own: &Message| {
            role(own) == Role::Cause && (row(own).part != Part::Unclear || own.kind == NO_GPU)
        };
        let is_beside_the_point = measurements.is_empty() && messages.iter().any(is_of_its_own);
        if is_beside_the_point || self.layout().map_or(hosts.len(), |_| self.attempt.nodes.len()) == 1 {
            return None;
        }
        let no_device = self.message(NO_RDMA);
        if networks.is_empty() && *finished {
            return self.case.is_transport().then(|| hint("network-unseen", transport::UNSEEN, ""));
        } else if networks.is_empty() {
            // A plugin may carry the traffic where RCCL's own verbs find no device, so it counts only by itself.
            return no_device
                .filter(|_| self.layout().is_none() && !has_error(self.transcript()))
                .map(|message| self.explained(message));
        }
        let why = no_device.map(|message| message.text.as_str());
        let Tcp::FallenBackTo { summary, hosts, others_have_rdma } =
            transport::tcp(networks, self.message(TCP_CHOSEN).is_some(), why)?
        else {
            return Some(hint("tcp", transport::CHOSEN, ""));
        };
        if self.settings.limits.fabric.as_deref() == Some(SCALE_UP) {
            let summary =
                "RCCL's network is TCP, which is harmless only if the scale-up fabric carries the data";
            return Some(hint("tcp", summary, "Check the speed against a limit."));
        }
        let blame = if others_have_rdma { Blame::Reporter } else { Blame::Setup };
        Some(Problem {
            hosts,
            ..failure("tcp", blame, summary, catalogue::named(Log::Rccl, NO_RDMA, None).advice)
        })
    }

    fn ending(&self) -> Option<Problem> {
        if let Some(message @ Message { text, .. }) = self.first_of(Role::NotStarted) {
            let summary = format!("it could not be started: \"{text}\"");
            return Some(doubt(NOT_RUN, summary, row(message).advice));
        }
        let (transcript, log) = (self.transcript(), &self.read_the_log());
        let has_begun = transcript.worlds > 0 || transcript.ranks.is_some() || transcript.has_header;
        let is_blank = !has_begun && transcript.measurements.is_empty();
        let is_cancelled = self.first_of(Role::Cancelled).is_some();
        let reached = match transcript.measurements.last() {
            _ if transcript.finished => "after its last line".into(),
            Some(last) => format!("after the row of {}", size::format(last.size_bytes)),
            None if transcript.has_header => "after the table's header".into(),
            None => "before its table".into(),
        };
        Some(match &self.attempt.ending {
            Ending::Skipped(reason) => doubt(SKIPPED, reason, ""),
            Ending::NotRun(reason) => doubt(NOT_RUN, format!("it was not run: {reason}"), ""),
            ending if ending.is_cut_short() => doubt(UNFINISHED, format!("{ending}, {reached}"), log),
            Ending::Exited(status @ 1..) if is_cancelled => {
                doubt(UNFINISHED, format!("Slurm cancelled it {reached} (status {status})"), log)
            }
            Ending::Imported if is_cancelled => {
                doubt(UNFINISHED, format!("Slurm cancelled the job {reached}"), "")
            }
            ending @ Ending::Exited(1..) if has_begun => {
                failure("exit-status", Blame::Unclear, format!("{ending} {reached}"), log)
            }
            ending @ Ending::Exited(_) if is_blank => {
                doubt(NOT_RUN, format!("{ending}, and printed nothing of rccl-tests"), log)
            }
            _ if is_blank => doubt(
                NOT_RUN,
                "it holds no output of rccl-tests or nccl-tests",
                "Check that it is the right file.",
            ),
            _ if !transcript.finished => {
                doubt(UNFINISHED, format!("its output stops {reached}: it hung, or was cut off"), "")
            }
            _ if transcript.measurements.is_empty() => doubt(MISSING_ROWS, "its table has no row", log),
            _ => return None,
        })
    }

    fn missing_rows(&self) -> Option<Problem> {
        let (transcript, data_type) = (self.transcript(), &self.case.data_type);
        let unknown = |summary: String| Some(doubt(MISSING_ROWS, summary, &self.read_the_log()));
        if transcript.lost_rows > 0 {
            let lost = counted(transcript.lost_rows as usize, "row");
            return unknown(format!("{lost} cut short, or past the limit of {MOST_ROWS} rows"));
        }
        let (layout, collective) = (self.layout()?, self.case.collective()?);
        let Some(ranks) = ranks(self.case, self.attempt) else {
            return unknown("it does not list its ranks, so they cannot be counted".into());
        };
        let rows = transcript.measurements.iter().filter(|row| row.data_type == *data_type);
        let rows = rows.filter(|row| row.in_place == collective.is_judged_in_place());
        let printed = Vec::from_iter(rows.map(|row| row.size_bytes));
        let mut sizes = layout.options.sizes();
        sizes.retain(|&size| transcript.reduced_to_bytes.is_none_or(|most| size <= most));
        // Smaller ones may be rounded beyond recognition, and are only counted.
        let smallest_known = u64::from(ranks).pow(2).max(32 * u64::from(ranks)) * 8;
        let is_missing = |&&size: &&u64| {
            let found = printed.iter().filter(|&&row| collective.is_size(row, size, ranks)).count();
            size >= smallest_known && found < layout.options.cycles as usize
        };
        let missing = sizes.iter().find(is_missing).map(|&bytes| size::format(bytes));
        let missing = missing.map(|size| format!("; the size {size} is missing"));
        let (found, expected) = (printed.len(), sizes.len() * layout.options.cycles as usize);
        let named = missing.or((found < expected).then(String::new))?;
        unknown(format!("its table has {found} of {expected} {data_type} rows{named}"))
    }
}
