//! One step of Slurm, with a task a node. Every node's lines are read as they come.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use cvs_launch::launcher::first_words;
use cvs_launch::slurm::Allocation;
use cvs_launch::task;
use cvs_model::ending::{Awaited, Ending};
use cvs_model::relay::Inbox;
use cvs_model::rundir::StepDir;
use cvs_model::terminal::program;
use cvs_model::training::Part;
use cvs_node::child::{self, Child, CommandLine};
use cvs_node::interrupt::is_interrupted;
use cvs_node::log::Log;
use cvs_suites::train::log::{self, News, Reader};

use crate::order::{Order, VARIABLE, Word, Workload};
use crate::rank::{LAST_WORDS, PULSE, REMOVAL};

/// A task that sends no pulse for this long is gone.
const SILENCE: Duration = Duration::from_secs(60);
/// The same once its run has failed.
const SILENCE_AFTER_A_FAILURE: Duration = Duration::from_secs(15);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

pub struct Launcher<'a> {
    pub allocation: Option<&'a Allocation>,
    pub step: &'a StepDir,
    /// The nodes that have an unpacked image or an overlay.
    pub unpacked: BTreeSet<String>,
}

struct Listener {
    reader: Reader,
    command: String,
    log: Log,
    last_heard: Option<Instant>,
    /// Of anything but its pulse.
    last_news: Instant,
    ending: Option<Ending>,
    has_unpacked: bool,
    lack_of_nics: Option<String>,
}

/// What the nodes of one launch have in common.
struct Watch {
    started: Instant,
    lines: u64,
    last_step: Option<Instant>,
    failed: Option<Instant>,
}

impl Listener {
    fn silence(&self, watch: &Watch) -> Duration {
        self.last_heard.unwrap_or(watch.started).elapsed()
    }
}

impl Watch {
    fn hear(&mut self, listener: &mut Listener, word: Word) {
        (listener.last_heard, self.lines) = (Some(Instant::now()), self.lines + 1);
        if !matches!(word, Word::Alive) {
            listener.last_news = Instant::now();
        }
        let mut is_a_failure = false;
        match word {
            Word::Alive => listener.log.flush(),
            Word::Unpacks => listener.has_unpacked = true,
            Word::LacksNics(lack) => listener.lack_of_nics = Some(lack),
            Word::Command(command) => {
                listener.log.add(&format!("$ {command}"));
                listener.command = command;
            }
            Word::Line(line) => {
                let line = log::redacted(&line);
                listener.log.add(&line);
                let news = listener.reader.read(&line, self.lines);
                self.last_step = (news == News::Step).then(Instant::now).or(self.last_step);
                is_a_failure = news == News::Fatal;
            }
            Word::Ended(ending) => {
                if let Ending::Exited(status) = ending {
                    listener.reader.exited(status, self.lines);
                }
                is_a_failure = *listener.ending.insert(ending) != Ending::Exited(0);
            }
        }
        self.failed = self.failed.or(is_a_failure.then(Instant::now));
    }

    /// How the nodes that train together end, if it is time to stop them.
    fn verdict(&self, order: &Order, listeners: &[Listener]) -> Option<Ending> {
        let running = || listeners.iter().filter(|listener| listener.ending.is_none());
        let (since, patience) =
            self.last_step.map_or((self.started, order.start_timeout), |at| (at, order.timeout));
        let stalled = (since.elapsed() >= patience).then(|| since + patience);
        let lost = running().any(|listener| listener.silence(self) >= SILENCE).then_some(self.started);
        // Each node gets the time to show whether it is still there.
        let moment = self.failed.or(stalled).or(lost)? + LAST_WORDS;
        let is_settled = |listener: &Listener| {
            listener.last_heard > Some(moment) && listener.silence(self) < 3 * PULSE
                || listener.silence(self) >= SILENCE_AFTER_A_FAILURE
        };
        let has_hung = self.failed.is_none() && stalled.is_some();
        let ending = if has_hung { Ending::hung(patience, Awaited::Step) } else { Ending::Halted };
        running().all(is_settled).then_some(ending)
    }
}

impl Launcher<'_> {
    pub fn command(allocation: Option<&Allocation>, nodes: &[String]) -> Result<CommandLine> {
        let starter = allocation.map(|job| job.on_each(nodes));
        Ok(starter.unwrap_or_default().with([task::sibling(program())?, "rank".into()]))
    }

    /// Has those of the nodes that still answer remove what they unpacked.
    pub fn tidy(&self, live_nodes: &[String]) -> Result<()> {
        let nodes = Vec::from_iter(live_nodes.iter().filter(|node| self.unpacked.contains(*node)).cloned());
        if !nodes.is_empty() {
            let starter = self.allocation.map(|job| job.on_each(&nodes)).unwrap_or_default();
            let mut child = Child::start(&starter.with([task::sibling(program())?, "tidy".into()]));
            child.expect(Awaited::End, REMOVAL).follow(|_, _| {});
        }
        Ok(())
    }

    /// Fills in `parts`, which are those of the order's nodes, by rank.
    pub fn run(&mut self, order: &Order, parts: &mut [Part], name: &str) -> Result<()> {
        let nodes = Vec::from_iter(parts.iter().map(|part| part.node.clone()));
        let mut command = Launcher::command(self.allocation, &nodes)?;
        command.set.push((VARIABLE.into(), serde_json::to_string(order)?));
        let mut own_log = Log::at(self.step.raw_path(&format!("{name}.launch.log")));
        let mut complaints = String::new();
        let reader = |own: &Workload| Reader::new(&own.error_patterns).with_rows(&own.site_rows);
        let log_of = |node: &str| self.step.raw_path_of_rank(node, 0, &format!("{name}.log"));
        let listener = |node: &String| Listener {
            reader: order.workload.as_ref().map(reader).unwrap_or_default(),
            command: String::new(),
            log: Log::at(log_of(node)),
            last_heard: None,
            last_news: Instant::now(),
            ending: None,
            has_unpacked: false,
            lack_of_nics: None,
        };
        let (mut listeners, mut inbox) = (Vec::from_iter(nodes.iter().map(listener)), Inbox::default());
        let is_together = order.workload.as_ref().is_some_and(|workload| workload.meeting.is_some());
        let mut watch = Watch { started: Instant::now(), lines: 0, last_step: None, failed: None };
        let (mut rest, mut last_look, mut is_held_up) = (None, Instant::now(), false);
        let ended = Child::start(&command).follow(|child, line| {
            match line {
                Some(line) if Inbox::is_for_it(line) => {
                    if let Some((rank, text)) = inbox.take(line)
                        && let Some(listener) = rank.parse().ok().and_then(|at: usize| listeners.get_mut(at))
                        && let Ok(word) = serde_json::from_str(&text)
                    {
                        watch.hear(listener, word);
                    }
                }
                Some(line) => {
                    own_log.add(line);
                    complaints.extend((complaints.len() < 1000).then(|| format!("{line}\n")));
                }
                None => own_log.flush(),
            }
            // The others' pulses must not keep `cvs run` from looking for the node that they wait for.
            if is_held_up {
                child::disregard_lines();
            }
            if last_look.elapsed() < BETWEEN_LOOKS {
                return;
            }
            if last_look.elapsed() > 5 * PULSE {
                // It is we who were held up, as by a file system.
                listeners.iter_mut().flat_map(|own| &mut own.last_heard).for_each(|at| *at = Instant::now());
            }
            last_look = Instant::now();
            // A task keeps its own time, unless it is stuck before its program starts.
            let patience = order.start_timeout.max(order.timeout) + SILENCE;
            for stuck in listeners.iter_mut().filter(|own| !is_together && own.last_news.elapsed() > patience)
            {
                let reason = "its task is stuck; check the file system of --cache";
                stuck.ending.get_or_insert(Ending::NotRun(reason.into()));
            }
            is_held_up = is_together
                && listeners.iter().any(|own| own.ending.is_none() && own.silence(&watch) > 2 * PULSE);
            let is_over = |own: &Listener| own.ending.is_some() || own.silence(&watch) >= SILENCE;
            if is_together && !listeners.iter().all(is_over) {
                rest = watch.verdict(order, &listeners);
            }
            if rest.is_some()
                || listeners.iter().all(|own| is_over(own) && own.last_news.elapsed() >= LAST_WORDS)
            {
                child.stop(Ending::Halted);
            }
        });
        if let Ending::NotRun(reason) = ended {
            anyhow::bail!(reason);
        }
        // Slurm signals the tasks and us at about the same time.
        std::thread::sleep(if watch.failed.is_some() { PULSE / 2 } else { Duration::ZERO });
        let last_word = listeners.iter().filter_map(|listener| listener.last_heard).max();
        let why = first_words(&complaints).unwrap_or("its task gave no word".into());
        for (part, listener) in parts.iter_mut().zip(listeners) {
            let Listener { reader, command, last_heard, ending, has_unpacked, lack_of_nics, .. } = listener;
            self.unpacked.extend(has_unpacked.then(|| part.node.clone()));
            let is_silent =
                last_heard.is_none_or(|at| last_look.duration_since(at) >= SILENCE_AFTER_A_FAILURE);
            part.ending = match (ending, &rest) {
                (ending, _) if is_interrupted() && ending != Some(Ending::Exited(0)) => Ending::Interrupted,
                (Some(Ending::NotRun(reason)), _) if is_together => {
                    Ending::Stopped(format!("{} could not start: {reason}", part.node))
                }
                (Some(ending), _) => ending,
                (None, Some(ending)) if !is_silent => ending.clone(),
                (None, _) if last_heard.is_some_and(|at| Some(at + 5 * PULSE) < last_word) => {
                    Ending::Vanished
                }
                (None, _) => Ending::Stopped(format!("the launch broke off: {why}")),
            };
            part.command = command;
            part.log = log_of(&part.node).file_name().unwrap_or_default().to_string_lossy().into_owned();
            // A run that starts over within a launch is judged by its first try, if that failed.
            let mut runs = reader.finish();
            let flawed = runs.iter().position(|run| run.steps.iter().any(|step| step.flaw.is_some()));
            part.transcript = runs.remove(flawed.unwrap_or(runs.len() - 1));
            part.transcript.network.lack_of_nics = lack_of_nics;
        }
        Ok(())
    }
}
