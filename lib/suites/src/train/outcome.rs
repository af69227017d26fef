//! Whether one training run was sound, and if not, what went wrong first and where. Speeds are another matter.

use cvs_judge::{Blame, Event, Gravity, Subject, Symptom};
use cvs_model::ending::Ending;
use cvs_model::text::{counted, figure};
use cvs_model::training::{ErrorLine, Flaw, Framework, Part, Transcript};

use super::log::{is_fatal, row_of};
use super::network;
use super::plan::{CONTAINER, Case};
use crate::catalogue::jobs::{EXCEPTION, EXITED, FIND_THE_NODE, NAN, NAN_FIX};
use crate::catalogue::nccl::LIBRARY_ERROR;
use crate::catalogue::{Role, read_the_log};

/// A loss that ends this far above its start has diverged, however short the excerpt.
const DIVERGED: f64 = 1.1;

pub fn event(parts: &[&Part], gravity: Gravity, words: impl Into<String>, advice: &str) -> Event {
    let event =
        Event::new(Subject::group(parts.iter().map(|part| &part.node)), Symptom::Broke, words, advice);
    match gravity {
        Gravity::Failure => event.blaming(Blame::Unclear),
        _ => Event { symptom: Symptom::Setting, ..event.weighing(gravity) },
    }
}

/// With the node that saw it first, and its line.
fn witnessed(mut event: Event, node: &str, line: &str) -> Event {
    if event.subject.nodes.len() > 1 {
        event.reporters = vec![node.into()];
        event.words.extend((event.blame != Blame::Reporter).then(|| format!("; first on {node}")));
    }
    Event { found: Some(line.into()), quote: Some(line.into()), ..event }
}

fn of_error(parts: &[&Part], part: &Part, error: &ErrorLine) -> Event {
    let row = row_of(error);
    let symptom = if row.name == NAN { Symptom::WrongData } else { Symptom::Broke };
    let event = Event { blame: row.blame(), symptom, ..event(parts, row.gravity, row.meaning, row.advice) };
    witnessed(event, &part.node, &error.text)
}

/// What a row of the site's warns of.
pub fn hints(parts: &[&Part]) -> Vec<Event> {
    let errors = parts.iter().flat_map(|part| part.transcript.errors.iter().map(move |own| (part, own)));
    let hints = errors.filter(|(_, own)| row_of(own).gravity == Gravity::Hint);
    hints.map(|(part, own)| of_error(&[part], part, own)).collect()
}

fn of_flaw(parts: &[&Part]) -> Option<Event> {
    let steps = parts.iter().flat_map(|part| &part.transcript.steps);
    let (number, flaw) =
        steps.filter_map(|step| Some((step.number, step.flaw?))).min_by_key(|flawed| flawed.0)?;
    let what = match flaw {
        Flaw::LossNotFinite => "the loss is NaN or infinite",
        Flaw::NoLoss => "the loss is missing, which is how Megatron shows a NaN,",
        Flaw::GradientNotFinite => "the gradient is NaN or infinite",
        Flaw::Skipped => "a step was skipped for a NaN or an overflow",
    };
    let words = format!("{what} at step {number}");
    Some(Event { symptom: Symptom::WrongData, ..event(parts, Gravity::Failure, words, NAN_FIX) })
}

/// The first planned step that a log lacks. A saved log may have been abridged, and owes only the last.
fn first_missing(transcript: &Transcript, first: u64, planned: u64, is_saved: bool) -> Option<u64> {
    let last = first.saturating_add(planned) - 1;
    let has = |number: &u64| transcript.steps.binary_search_by_key(number, |step| step.number).is_ok();
    if is_saved {
        (transcript.steps.last().is_none_or(|step| step.number < last)).then_some(last)
    } else {
        (first..=last).find(|number| !has(number))
    }
}

/// Why the logs do not show a whole run.
fn gap(case: &Case, parts: &[&Part], whole: &Transcript) -> Option<String> {
    let is_saved = parts[0].ending == Ending::Imported;
    let Some(framework) = whole.framework.filter(|_| !whole.steps.is_empty()) else {
        return Some("no step of MaxText or Megatron was logged".into());
    };
    let is_told_by_the_log = is_saved && framework == Framework::Megatron;
    let planned = case.steps.filter(|_| !is_told_by_the_log).or(whole.planned_steps);
    let Some(planned) = planned.filter(|&planned| planned > 0) else {
        return Some("the log does not say how many steps were planned; give --steps".into());
    };
    let lacks = |own: &Transcript| first_missing(own, framework.first_step(), planned, is_saved);
    let missing = match framework {
        Framework::Jax => parts.iter().filter_map(|part| lacks(&part.transcript)).min(),
        Framework::Megatron => lacks(whole),
    };
    if let Some(number) = missing {
        let planned = counted(planned as usize, "step");
        return Some(format!("step {number} was not logged, of {planned} planned"));
    }
    let unread = whole.steps.last().filter(|step| step.loss.is_none())?;
    Some(format!("step {} has no loss", unread.number))
}

/// What stopped it, or spoilt its numbers.
fn failure(parts: &[&Part], whole: &Transcript, is_whole: bool) -> Option<Event> {
    if let Some(cut) =
        parts.iter().find(|part| matches!(part.ending, Ending::Interrupted | Ending::Stopped(_)))
    {
        let doubt = event(parts, Gravity::Doubt, cut.ending.to_string(), "Go on with cvs run --resume.");
        return of_flaw(parts).or(Some(doubt));
    }
    if let Some(lost) = parts.iter().find(|part| part.ending == Ending::Vanished) {
        let words = "its rank was killed, or the node stopped answering";
        let event =
            event(parts, Gravity::Failure, words, "See scontrol show node, and the node's kernel log.");
        return Some(witnessed(event.blaming(Blame::Reporter), &lost.node, &lost.ending.to_string()));
    }
    let has_ended_well =
        is_whole && parts.iter().all(|part| matches!(part.ending, Ending::Exited(0) | Ending::Imported));
    let counts = |(_, error): &(&Part, &ErrorLine)| {
        // A clean shutdown also closes connections, and warnings are only explanations.
        let is_noise =
            has_ended_well && (row_of(error).role == Role::Echo || parts[0].ending != Ending::Imported);
        is_fatal(error) || (row_of(error).is_an_error() && error.place >= whole.last_step_place && !is_noise)
    };
    let errors = parts.iter().flat_map(|&part| part.transcript.errors.iter().map(move |own| (part, own)));
    let rank = |(part, error): &(&Part, &ErrorLine)| {
        // An exit status says nothing where the node has told why.
        let is_told = error.kind == EXITED
            && part.transcript.errors.iter().any(|other| other.kind != EXITED && counts(&(part, other)));
        let is_vague = [EXCEPTION, LIBRARY_ERROR].map(|kind| error.kind == kind);
        (is_told, row_of(error).role == Role::Echo, is_vague, error.place)
    };
    let hung = parts.iter().find(|part| matches!(part.ending, Ending::Hung { .. }));
    let stall = hung.map(|part| event(parts, Gravity::Failure, part.ending.to_string(), FIND_THE_NODE));
    let Some((part, earliest)) = errors.filter(counts).min_by_key(rank) else {
        return of_flaw(parts).or(stall);
    };
    let error = of_error(parts, part, earliest);
    match stall {
        _ if error.blame == Blame::Reporter => Some(error),
        // An exception from long before the first step is seldom why it never came.
        Some(stall) if whole.steps.is_empty() => Some(witnessed(stall, &part.node, &earliest.text)),
        _ => of_flaw(parts).or(Some(error)),
    }
}

/// `None` where it is sound.
pub fn trouble(case: &Case, parts: &[&Part], whole: &Transcript) -> Option<Event> {
    match &parts[0].ending {
        Ending::Skipped(why) | Ending::NotRun(why) => return Some(event(parts, Gravity::Doubt, why, "")),
        Ending::Exited(0) if case.name == CONTAINER => {
            let lack = parts[0].transcript.network.lack_of_nics.as_ref()?;
            return Some(event(
                parts,
                Gravity::Hint,
                lack,
                "Until then, training across nodes falls back to TCP.",
            ));
        }
        _ => {}
    }
    let of_network = network::trouble(case.is_distributed, parts, whole.devices);
    match (of_training(case, parts, whole), of_network) {
        // TCP explains a stall or a crash, and neither a failed GPU nor wrong data.
        (Some(own), Some(tcp)) if own.blame != Blame::Reporter && own.symptom != Symptom::WrongData => {
            [own, tcp].into_iter().max_by_key(|event| event.gravity)
        }
        (own, of_network) => own.or(of_network),
    }
}

/// A release that we do not know may well refuse our recipe, which says nothing of the nodes.
fn of_strange_version(parts: &[&Part], whole: &Transcript, failure: &Event) -> Option<Event> {
    let (doubt, said) = (whole.version.as_ref()?.doubt()?, failure.quote.as_deref().unwrap_or_default());
    let words = format!("{doubt}. Before its first step, {}: {said}", failure.words);
    let is_a_refusal = whole.steps.is_empty() && matches!(failure.blame, Blame::Software | Blame::Setup);
    is_a_refusal.then(|| event(parts, Gravity::Doubt, words, "Give --image one that has such a version."))
}

fn of_training(case: &Case, parts: &[&Part], whole: &Transcript) -> Option<Event> {
    let gap = gap(case, parts, whole);
    if let Some(failure) = failure(parts, whole, gap.is_none()) {
        return of_strange_version(parts, whole, &failure).or(Some(failure));
    }
    let fail =
        |words, advice| Event { symptom: Symptom::Defect, ..event(parts, Gravity::Failure, words, advice) };
    let unknown =
        |words: &str| event(parts, Gravity::Doubt, words, read_the_log(parts[0].ending == Ending::Imported));
    let losses = Vec::from_iter(whole.steps.iter().filter_map(|step| step.loss));
    let [first, last] = [losses.first(), losses.last()].map(|loss| loss.copied().unwrap_or_default());
    let is_live = parts[0].ending != Ending::Imported;
    let due = case.gpus_per_node.map(|gpus| gpus * parts.len() as u32);
    let curve = format!("the loss went from {} to {}", figure(first), figure(last));
    Some(match (gap, whole.devices.zip(due)) {
        (_, Some((devices, due))) if devices != due => fail(
            format!("it trained on {}, and not on {due}", counted(devices as usize, "device")),
            "Give the job all GPUs of its nodes, and see what cvs run hostcheck says.",
        ),
        _ if last > DIVERGED * first => fail(format!("{curve}: it diverged"), NAN_FIX),
        (Some(gap), _) => unknown(&gap),
        _ if losses.len() < 2 => unknown("one loss cannot show a fall"),
        _ if last >= first && is_live => fail(format!("{curve}: it did not fall"), NAN_FIX),
        _ if last >= first => unknown(&format!("{curve}: it did not fall")),
        (_, None) if is_live => unknown("the log does not say on how many devices it trained"),
        _ => {
            let (ran, asked) = whole.precision().zip(case.precision.as_ref()).filter(|(a, b)| a != b)?;
            // The two are as fast as each other.
            let gravity = if ran == "BF16" && asked == "FP16" { Gravity::Hint } else { Gravity::Doubt };
            let words = format!("it ran in {ran}, and {asked} was asked for");
            event(parts, gravity, words, "Use an image whose script has that precision.")
        }
    })
}
