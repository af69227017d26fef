//! Runs one step to its end, or ends it. It uses no MPI, so that it outlives any rank.

use std::time::Duration;

use anyhow::{Result, bail};
use cvs_model::ending::{Awaited, Ending};
use cvs_model::hostlist;
use cvs_model::relay::Inbox;
use cvs_model::rundir::StepDir;
use cvs_model::secrets::struck_out;
use cvs_node::child::{Child, CommandLine};
use cvs_node::log::Log;
use itertools::Itertools;

use crate::launcher::first_words;
use crate::lookout::Lookout;
use crate::progress::{Progress, Signal};
use crate::roll_call::GRACE_WITH_A_DEAD_NODE;

/// The tasks have the same time-out, and need a moment to save what they were waiting for.
const LAST_WORDS: Duration = Duration::from_secs(8);
/// A thousand ranks repeat the same complaint; the log has every line.
const MOST_ECHOED_LINES: usize = 40;
/// A driver needs this long to stop its own launch and save what it has.
const DRIVER_GRACE: Duration = Duration::from_secs(20);

/// What a step's command starts.
#[derive(Clone, Copy, PartialEq)]
pub enum Workers {
    /// On so many nodes.
    Tasks(usize),
    /// One of our binaries, here, which makes launches of its own.
    Driver,
}

/// The error says how the step ended, if not well. Its output, and what its tasks relay, is saved in `step`.
pub fn supervise(
    command: &CommandLine,
    workers: Workers,
    step: &StepDir,
    timeout: Duration,
    mut lookout: Lookout,
    mut progress: Progress,
) -> Result<()> {
    let mut log = Log::at(step.raw_path("launch.log"));
    let mut inbox = Inbox::default();
    let (mut nodes_done, mut remarks, patience) = (0, Vec::new(), timeout + LAST_WORDS);
    log.add(&format!("$ {}", shell_line(command)));
    let mut child = Child::start(command);
    if workers == Workers::Driver {
        child.set_grace(DRIVER_GRACE);
    }
    let ending = child.expect(Awaited::Progress, patience).follow(|child, line| {
        if let Some(absences) = lookout.poll() {
            if workers != Workers::Driver {
                child.set_grace(GRACE_WITH_A_DEAD_NODE);
            }
            let nodes = hostlist::fold(absences.iter().flat_map(|absence| &absence.nodes));
            return child
                .stop(Ending::Stopped(format!("the step was stopped, since it was waiting for {nodes}")));
        }
        let Some(line) = line else { return log.flush() };
        if Inbox::is_for_it(line) {
            if let Some(Err(error)) = inbox.take(line).map(|(name, text)| step.receive(name, &text)) {
                child.stop(Ending::Stopped(format!("{error:#}")));
            }
            return;
        }
        match (Signal::parse(line), workers) {
            (Some(Signal::At { done, total, label }), _) => progress.show(done, total, &label),
            (Some(Signal::NodeDone), Workers::Tasks(nodes)) => {
                nodes_done += 1;
                progress.show(nodes_done, nodes as u64, "nodes checked");
            }
            // A driver has deadlines of its own.
            (Some(Signal::Pulse { has_moved: false, .. }), Workers::Driver) => {
                child.expect(Awaited::Progress, patience);
                return;
            }
            (Some(Signal::Pulse { node, has_moved }), Workers::Tasks(_)) => {
                lookout.rank_is_there(node);
                if !has_moved {
                    return;
                }
            }
            (Some(_), _) => {}
            (None, _) => {
                if remarks.len() < MOST_ECHOED_LINES {
                    progress.remark(line);
                    remarks.extend((workers != Workers::Driver).then(|| line.to_owned()));
                }
                return log.add(line);
            }
        }
        lookout.step_moved();
        child.expect(Awaited::Progress, patience);
    });
    if ending != Ending::Exited(0) {
        lookout.finish();
    }
    let said = first_words(&remarks.join("\n")).map(|words| format!(", saying \"{words}\""));
    let (program, seconds) = (&command.arguments[0], timeout.as_secs());
    match ending {
        Ending::Exited(0) => Ok(()),
        Ending::Exited(status) => bail!("{program} ended with status {status}{}", said.unwrap_or_default()),
        Ending::Hung { .. } => bail!("the step made no progress for {seconds} s, and was stopped"),
        ending => bail!("{ending}"),
    }
}

/// A command as it could be pasted into a shell, less its secrets.
pub fn shell_line(command: &CommandLine) -> String {
    // Quoting a whole `--flag=value` would be right too, but hard to read.
    let quote = |word: &str| {
        shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), |quoted| quoted.into_owned())
    };
    let word = |word: &str| match word.split_once('=').filter(|(flag, _)| flag.starts_with("--")) {
        Some((flag, value)) => format!("{}={}", quote(flag), quote(value)),
        None => quote(word),
    };
    let shown = command.set.iter().filter(|(name, _)| !name.starts_with(crate::flags::CARRIED));
    let set = shown.map(|(name, value)| format!("{name}={}", quote(value)));
    let unset = command.unset.iter().map(|variable| format!("env -u {variable}"));
    let words = command.arguments.iter().map(|own| word(&struck_out(own)));
    set.map(|own| struck_out(&own).into_owned()).chain(unset).chain(words).join(" ")
}
