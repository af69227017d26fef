//! Whether a burn-in ran whole, and what its tool had against the node. Speeds are another matter.

use std::collections::BTreeSet;

use cvs_judge::{Blame, Event, Gravity, Kind, Observation, Seen, Subject, Symptom, observation};
use cvs_model::ending::Ending;
use cvs_model::health::ComplaintKind::{self, BadOptions, Error, Failed, NoLink, Refused, WrongData};
use cvs_model::health::{BurnIn, Complaint, Sensor, Trace};
use cvs_model::site_row::{Severity, SiteLine};

use crate::catalogue::burn_in::BAD_OPTIONS;
use crate::catalogue::{self, Log, Role, Row};

pub const CHECK_THE_GPU: &str = "Drain the node, and have the GPU checked or replaced.";
const RESTART: &str = "Drain the node, read its kernel log, and restart it.";
const HIDDEN: &str =
    "If the job hides GPUs, add --gpus-per-node to it; else see what cvs run hostcheck says.";
/// Per cent of the time, in the worst stretch of a case.
const MOST_THROTTLING: f32 = 20.0;

/// One case on one node.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub node: &'a str,
    pub burn_in: &'a BurnIn,
    /// The attempts before it, where `burn_in` is a retest.
    pub earlier: [Option<&'a BurnIn>; 2],
}

impl<'a> Turn<'a> {
    /// A retest that was cut short clears nothing.
    pub fn of(node: &'a str, attempts: &[&'a BurnIn]) -> Turn<'a> {
        let retests = attempts[1..].iter().copied().filter(|retest| is_settled(retest));
        let mut all = Vec::from_iter([attempts[0]].into_iter().chain(retests));
        let burn_in = all.pop().expect("it has the first");
        Turn { node, burn_in, earlier: [0, 1].map(|place| all.get(place).copied()) }
    }

    /// The node itself where there is no GPU.
    pub fn gpu(&self, address: Option<&String>) -> Subject {
        Subject::device(Kind::Gpu, self.node, address.map(String::as_str))
    }

    fn read_the_log(&self) -> &'static str {
        catalogue::read_the_log(self.burn_in.ending == Ending::Imported)
    }

    fn complaints(&self, kind: ComplaintKind) -> impl Iterator<Item = &Complaint> {
        self.burn_in.transcript.complaints.iter().filter(move |complaint| complaint.kind == kind)
    }

    /// What the tool holds against the hardware.
    fn verdicts(&self) -> impl Iterator<Item = Event> {
        let is_mesh = self.burn_in.gpus.iter().any(|gpu| gpu.is_in_a_full_mesh);
        let kinds = [WrongData, Failed].into_iter().chain(is_mesh.then_some(NoLink));
        let all = kinds.flat_map(|kind| self.complaints(kind));
        // The partitions of one GPU have one address.
        let real = all.filter(|own| own.peer.is_none() || own.peer != own.device);
        let of_site = self.burn_in.transcript.site_lines.iter();
        let of_tool = real.map(|Complaint { kind, device, peer, text }| {
            let (symptom, words) = match kind {
                WrongData => (Symptom::WrongData, format!("wrong data: {text}")),
                _ => (Symptom::Defect, text.clone()),
            };
            let advice = if device.is_some() { CHECK_THE_GPU } else { self.read_the_log() };
            let other_end = device.as_ref().and(peer.as_ref()).map(|peer| self.gpu(Some(peer)));
            Event { other_end, ..Event::new(self.gpu(device.as_ref()), symptom, words, advice) }
        });
        of_tool.chain(of_site.filter(|own| own.row.severity == Severity::Fail).map(|own| self.of_site(own)))
    }

    fn of_site(&self, line: &SiteLine) -> Event {
        catalogue::event(Log::Health, self.gpu(None), line)
    }

    /// The first of the tool's errors that says why it broke.
    fn cause(&self) -> Option<(&'static Row, &str)> {
        let known = self
            .complaints(Error)
            .filter_map(|own| Some((catalogue::recognise(Log::Health, &own.text, &[])?.row, &*own.text)));
        known.filter(|(row, _)| **row != BAD_OPTIONS).find(|(row, _)| row.role == Role::Cause)
    }

    /// Why it is no whole run, and whom that points to if the tool broke.
    fn breakdown(&self) -> Option<(String, Option<Blame>)> {
        let refusal = self.complaints(Refused).find(|complaint| complaint.device.is_none());
        let gaps = &self.burn_in.transcript.gaps;
        Some(match (&self.burn_in.ending, self.complaints(Error).next(), refusal) {
            _ if let Some((row, line)) = self.cause() => {
                (format!("{}: {line}", row.meaning), Some(row.blame()))
            }
            (Ending::Exited(status @ 129..=192), ..) => {
                (format!("the tool died of signal {}", status - 128), Some(Blame::Unclear))
            }
            _ if let Some(Complaint { text, .. }) = self.complaints(BadOptions).next() => {
                let tool = self.burn_in.version.as_ref().map_or("the tool".into(), ToString::to_string);
                (format!("{tool} {}: {text}", BAD_OPTIONS.meaning), Some(BAD_OPTIONS.blame()))
            }
            (_, _, Some(refusal)) => (format!("it cannot be tested here: {}", refusal.text), None),
            (_, Some(error), _) => (format!("the tool failed: {}", error.text), Some(Blame::Software)),
            (ending, ..) if ending.is_cut_short() => (ending.to_string(), None),
            (Ending::Exited(status @ 1..), ..) => {
                (format!("the tool ended with status {status}"), Some(Blame::Software))
            }
            _ if !gaps.is_empty() => (format!("the output lacks {}", gaps.join("; ")), None),
            _ => return None,
        })
    }

    /// The GPUs that a part of it gave no result for.
    fn omissions(&self) -> impl Iterator<Item = Observation> {
        let BurnIn { gpus, transcript, .. } = self.burn_in;
        let of_gpus = gpus.iter().filter_map(|gpu| {
            let refusal = self.complaints(Refused).find(|own| own.device.as_ref() == Some(&gpu.address));
            // A GPU that we could not put an address to is counted in its place.
            let lacks =
                |covered: &BTreeSet<String>| !covered.contains(&gpu.address) && covered.len() < gpus.len();
            let silent = transcript.covered.iter().find(|(_, covered)| lacks(covered));
            let silence = silent.map(|(part, _)| format!("{part} has no result for it"));
            Some((Some(&gpu.address), refusal.map(|refusal| refusal.text.clone()).or(silence)?))
        });
        let short = transcript.counted.iter().find(|(_, count)| **count < gpus.len());
        let short =
            short.map(|(part, count)| (None, format!("{part} covered {count} of {} GPUs", gpus.len())));
        of_gpus
            .chain(short)
            .map(|(gpu, words)| Observation::new(self.gpu(gpu), Seen::Unproven, words).with_advice(HIDDEN))
    }

    /// How far it got, the node's own entry first, and all that stands in the way of a pass.
    pub fn observe(&self) -> (Vec<Observation>, Vec<Event>) {
        let (mut events, node) = (Vec::from_iter(self.verdicts()), self.gpu(None));
        let mut omissions = Vec::from_iter(self.omissions());
        let (seen, words, advice) = match (&self.burn_in.ending, self.breakdown()) {
            (Ending::Skipped(reason), _) => (Seen::NotApplicable, reason.clone(), ""),
            (Ending::NotRun(reason), _) => (Seen::Missing, reason.clone(), ""),
            (ending @ Ending::Unkillable { .. }, _) => {
                let words = format!("{ending}: a driver is wedged");
                events.push(Event::new(node.clone(), Symptom::Broke, words, RESTART));
                (Seen::Failed, String::new(), "")
            }
            (_, None) if omissions.is_empty() && events.is_empty() => {
                (Seen::Whole, "it ran to its end, and found no fault".into(), "")
            }
            (_, None) if omissions.is_empty() || events.is_empty() => (Seen::Covered, String::new(), ""),
            (_, Some((words, None))) if events.is_empty() => (Seen::Unproven, words, self.read_the_log()),
            (_, Some((words, Some(blame)))) if events.is_empty() => {
                let event = match blame {
                    Blame::Setup => Event::new(node.clone(), Symptom::Setting, words, BAD_OPTIONS.advice)
                        .coded(BAD_OPTIONS.code_in(Log::Health)),
                    _ => Event::new(
                        node.clone(),
                        Symptom::Broke,
                        words,
                        self.cause().map_or(self.read_the_log(), |own| own.0.advice),
                    ),
                };
                events.push(event.blaming(blame));
                (Seen::Failed, String::new(), "")
            }
            _ => (Seen::Failed, String::new(), ""),
        };
        // Where more is amiss, the GPUs that it left out go without saying.
        omissions.retain(|_| seen == Seen::Covered);
        let is_throttled = |trace: &&Trace| {
            trace.sensor == Sensor::Throttling
                && trace.values.iter().any(|&share| share > Some(MOST_THROTTLING))
        };
        for gpu in self.burn_in.traces.iter().filter(is_throttled).map(|trace| self.gpu(Some(&trace.device)))
        {
            let event = Event::new(gpu, Symptom::Defect, "heat held its clock down", "Check its cooling.");
            events.push(event.weighing(Gravity::Hint));
        }
        let hints =
            self.burn_in.transcript.site_lines.iter().filter(|own| own.row.severity == Severity::Warn);
        events.extend(hints.map(|own| self.of_site(own)));
        for burn_in in self.earlier.into_iter().flatten().rev() {
            let first = Turn { burn_in, earlier: [None; 2], ..*self }.observe().1;
            events = observation::after_a_retry(first, events, seen.is_whole());
        }
        ([vec![Observation::new(node, seen, words).with_advice(advice)], omissions].concat(), events)
    }
}

/// Whether a burn-in gave a verdict, so that a resumed run need not repeat it.
pub fn is_settled(burn_in: &BurnIn) -> bool {
    let (observations, events) = Turn::of("", &[burn_in]).observe();
    observations[0].seen == Seen::Whole || events.iter().any(|event| event.gravity == Gravity::Failure)
}
