//! The one watcher of child processes. Each has a process group of its own, its output is drained, and its end
//! is certain: past a deadline or on an interruption it is stopped, and after SIGKILL we stop waiting.

use std::io::{BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use cvs_model::ending::{Awaited, Ending};
use cvs_model::text;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::interrupt;

const POLL: Duration = Duration::from_millis(20);
/// How long a child has to end on SIGTERM, and then on SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// How long a grandchild may keep the pipes open and silent after the child has ended.
const LINGER: Duration = Duration::from_millis(500);
/// A child that prints faster than we read is held back, so that its output does not pile up in memory.
const QUEUED_LINES: usize = 256;
pub const BETWEEN_SIGNS_OF_LIFE: Duration = Duration::from_secs(2);

/// With the time of its last call.
static SIGN_OF_LIFE: OnceLock<(Sign, Mutex<Instant>)> = OnceLock::new();
static HAS_HEARD_A_LINE: AtomicBool = AtomicBool::new(true);

/// It is told whether any child has printed since its last call.
type Sign = fn(bool);

/// Has `sign` called every few seconds while a child is watched. A process that is stuck elsewhere falls silent.
pub fn while_watching(sign: Sign) {
    SIGN_OF_LIFE.get_or_init(|| (sign, Instant::now().into()));
}

/// The lines so far show no progress, though a child has printed them.
pub fn disregard_lines() {
    HAS_HEARD_A_LINE.store(false, Relaxed);
}

/// A command as data: a dry run prints it, a test compares it, and `Child` runs it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandLine {
    pub arguments: Vec<String>,
    /// Variables of ours that the child must not inherit.
    pub unset: Vec<String>,
    /// Those that it gets on top of ours.
    pub set: Vec<(String, String)>,
    /// Its standard input.
    pub input: Option<String>,
    /// After the input, its standard input stays open and silent until we stop it or die, so that it can tell.
    pub has_lifeline: bool,
}

impl CommandLine {
    pub fn new<S: Into<String>>(arguments: impl IntoIterator<Item = S>) -> CommandLine {
        CommandLine::default().with(arguments)
    }

    pub fn with<S: Into<String>>(mut self, arguments: impl IntoIterator<Item = S>) -> CommandLine {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }
}

enum Event {
    Stdout(String),
    Stderr(String),
    Ended(Ending),
}

pub struct Child {
    /// The error is why it could not be started.
    group: Result<Pid>,
    lines: Receiver<Event>,
    last_line: Instant,
    /// As a shell counts it, and when it came.
    status: Arc<OnceLock<(i32, Instant)>>,
    lifeline: Option<Arc<ChildStdin>>,
    /// What it must come up with, within how long, and from when.
    deadlines: Vec<(Awaited, Duration, Instant)>,
    is_interruptible: bool,
    grace: Duration,
    /// Why we stop it, and since when.
    stopping: Option<(Ending, Instant)>,
}

impl Child {
    /// One that cannot be started ends at once, as not run.
    pub fn start(command: &CommandLine) -> Child {
        let (sender, lines) = mpsc::sync_channel(QUEUED_LINES);
        let (status, mut lifeline) = (Arc::new(OnceLock::new()), None);
        let group = spawn(command).map(|mut child| {
            lifeline = child.stdin.take().map(Arc::new);
            if let Some((pipe, input)) = lifeline.clone().zip(command.input.clone()) {
                thread::spawn(move || (&*pipe).write_all(input.as_bytes()));
            }
            lifeline.take_if(|_| !command.has_lifeline);
            forward(child.stdout.take(), sender.clone(), Event::Stdout);
            forward(child.stderr.take(), sender.clone(), Event::Stderr);
            let (group, status) = (Pid::from_raw(child.id() as i32), status.clone());
            thread::spawn(move || {
                let code =
                    child.wait().ok().and_then(|end| end.code().or(end.signal().map(|signal| 128 + signal)));
                status.get_or_init(|| (code.unwrap_or(-1), Instant::now()));
                drop(sender);
            });
            group
        });
        let deadlines = Vec::new();
        Child {
            group,
            lines,
            last_line: Instant::now(),
            status,
            lifeline,
            deadlines,
            is_interruptible: true,
            grace: GRACE,
            stopping: None,
        }
    }

    /// For one that needs more or less time than usual to end in good order.
    pub fn with_grace(self, grace: Duration) -> Child {
        Child { grace, ..self }
    }

    pub fn set_grace(&mut self, grace: Duration) {
        self.grace = grace;
    }

    /// Unless it was not started, or has ended.
    pub fn pid(&self) -> Option<i32> {
        self.group.as_ref().ok().filter(|_| self.status.get().is_none()).map(|group| group.as_raw())
    }

    /// It is stopped as hung unless `awaited` comes within `time` from now, or this is called again for it.
    pub fn expect(&mut self, awaited: Awaited, time: Duration) -> &mut Child {
        self.deadlines.retain(|deadline| deadline.0 != awaited);
        self.deadlines.push((awaited, time, Instant::now()));
        self
    }

    /// Begins to end its group. What it prints from now on means nothing, and is dropped.
    pub fn stop(&mut self, ending: Ending) {
        if self.stopping.is_none() {
            (self.stopping, self.lifeline) = (Some((ending, Instant::now())), None);
            self.signal(Signal::SIGTERM);
            self.signal(Signal::SIGCONT);
        }
    }

    fn signal(&self, signal: Signal) {
        let _ = self.group.as_ref().map(|&group| killpg(group, signal));
    }

    /// The next line, or after the last one how it ended; `None` if `wait` passes with neither.
    fn next(&mut self, wait: Duration) -> Option<Event> {
        if let Some((sign, last)) = SIGN_OF_LIFE.get()
            && let Ok(mut last) = last.try_lock()
            && last.elapsed() >= BETWEEN_SIGNS_OF_LIFE
        {
            sign(HAS_HEARD_A_LINE.swap(false, Relaxed));
            *last = Instant::now();
        }
        let late = self.deadlines.iter().find(|(_, time, since)| since.elapsed() >= *time);
        match (&self.group, late) {
            (Err(error), _) => return Some(Event::Ended(Ending::NotRun(format!("{error:#}")))),
            _ if self.is_interruptible && interrupt::is_interrupted() => self.stop(Ending::Interrupted),
            (_, Some(&(awaited, time, _))) => self.stop(Ending::hung(time, awaited)),
            _ => {}
        }
        if let Some((ending, since)) = &self.stopping {
            thread::sleep(wait);
            self.lines.try_iter().take(QUEUED_LINES).for_each(drop);
            let has_ended = self.status.get().is_some();
            // The leader's children may outlast it. A process in a wedged driver outlasts even SIGKILL.
            if has_ended || since.elapsed() >= self.grace {
                self.signal(Signal::SIGKILL);
            }
            let is_over = has_ended || since.elapsed() >= self.grace + self.grace.min(GRACE);
            return is_over.then(|| Event::Ended(ending.clone()));
        }
        let are_pipes_closed = match self.lines.recv_timeout(wait) {
            Ok(line) => {
                HAS_HEARD_A_LINE.store(true, Relaxed);
                self.last_line = Instant::now();
                let renewed = self.deadlines.iter_mut().filter(|deadline| deadline.0 == Awaited::Output);
                renewed.for_each(|deadline| deadline.2 = Instant::now());
                return Some(line);
            }
            Err(error) => error == RecvTimeoutError::Disconnected,
        };
        // On a busy machine the child's last lines may still be on their way.
        let has_lingered = |at: Instant| at.max(self.last_line).elapsed() >= LINGER || at.elapsed() >= GRACE;
        let &(status, _) = self.status.get().filter(|(_, at)| are_pipes_closed || has_lingered(*at))?;
        let is_interrupted = self.is_interruptible
            && if status == 0 { interrupt::is_interrupted() } else { interrupt::is_interrupted_shortly() };
        Some(Event::Ended(if is_interrupted { Ending::Interrupted } else { Ending::Exited(status) }))
    }

    /// Of one that we have stopped: `ending`, unless it is still there.
    pub fn unless_unkillable(&self, ending: Ending) -> Ending {
        self.pid().map_or(ending, |pid| Ending::Unkillable { pid })
    }

    /// Gives `take` each line that comes within a short turn, so that several children can be watched side by side.
    pub fn take_turn(&mut self, wait: Duration, mut take: impl FnMut(&str)) -> Option<Ending> {
        let started = Instant::now();
        while started.elapsed() < 10 * POLL {
            match self.next(wait)? {
                Event::Stdout(line) | Event::Stderr(line) => take(&line),
                Event::Ended(ending) => return Some(ending),
            }
        }
        None
    }

    /// Watches it to its end. Until it is stopped, `take` gets each line, and `None` whenever there is a pause.
    pub fn follow(&mut self, mut take: impl FnMut(&mut Child, Option<&str>)) -> Ending {
        loop {
            match self.next(POLL) {
                Some(Event::Stdout(line) | Event::Stderr(line)) => take(self, Some(&line)),
                Some(Event::Ended(ending)) => return ending,
                None if self.stopping.is_none() => take(self, None),
                None => {}
            }
        }
    }

    /// The same, where `is_progress` tells the lines of which there must be one in every `patience`.
    pub fn follow_progress(
        &mut self,
        patience: Duration,
        mut is_progress: impl FnMut(&str) -> bool,
    ) -> Ending {
        self.expect(Awaited::Progress, patience).follow(|child, line| {
            if line.is_some_and(&mut is_progress) {
                child.expect(Awaited::Progress, patience);
            }
        })
    }
}

/// Runs commands side by side, each for at most `total` and with no pause of `silence`. `take` gets each line with
/// the index of its command.
pub fn side_by_side(
    commands: &[CommandLine],
    silence: Duration,
    total: Duration,
    mut take: impl FnMut(usize, &str),
) -> Vec<Ending> {
    let mut children = Vec::from_iter(commands.iter().map(Child::start));
    for child in &mut children {
        child.expect(Awaited::Output, silence).expect(Awaited::End, total);
    }
    let mut endings = vec![None; children.len()];
    while endings.contains(&None) {
        for (index, child) in children.iter_mut().enumerate() {
            if endings[index].is_none() {
                let ending = child.take_turn(POLL, |line| take(index, line));
                endings[index] = ending.map(|ending| child.unless_unkillable(ending));
            }
        }
    }
    endings.into_iter().flatten().collect()
}

fn spawn(command: &CommandLine) -> Result<std::process::Child> {
    let (program, arguments) = command.arguments.split_first().context("the command is empty")?;
    let mut builder = Command::new(program);
    for variable in &command.unset {
        builder.env_remove(variable);
    }
    builder
        .envs(command.set.clone())
        .args(arguments)
        .stdin(if command.input.is_some() || command.has_lifeline { Stdio::piped() } else { Stdio::null() })
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .with_context(|| format!("cannot run {program}"))
}

fn forward(pipe: Option<impl Read + Send + 'static>, sender: SyncSender<Event>, event: fn(String) -> Event) {
    thread::spawn(move || {
        let mut lines =
            pipe.into_iter().flat_map(|pipe| text::lines(BufReader::new(pipe)).map_while(Result::ok));
        lines.all(|line| sender.send(event(line)).is_ok())
    });
}

pub struct Output {
    /// As a shell counts it: 128 and up for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a short command to its end or to the deadline. An interruption does not stop it, since it may be tidying up.
pub fn output(command: &CommandLine, deadline: Duration) -> Result<Output> {
    let mut child = Child { is_interruptible: false, ..Child::start(command) };
    let (mut stdout, mut stderr) = (String::new(), String::new());
    child.expect(Awaited::End, deadline);
    loop {
        match child.next(POLL) {
            Some(Event::Stdout(line)) => stdout += &(line + "\n"),
            Some(Event::Stderr(line)) => stderr += &(line + "\n"),
            Some(Event::Ended(Ending::Exited(status))) => return Ok(Output { status, stdout, stderr }),
            Some(Event::Ended(Ending::NotRun(reason))) => bail!(reason),
            Some(Event::Ended(_)) => {
                bail!("{} did not end within {} s", command.arguments[0], deadline.as_secs())
            }
            None => {}
        }
    }
}

/// What a short command prints, or its complaint.
pub fn answer(command: &CommandLine, deadline: Duration) -> Result<String> {
    let output = output(command, deadline)?;
    ensure!(output.status == 0, "{}", output.stderr.trim());
    Ok(output.stdout)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str, seconds: u64) -> Result<Output> {
        output(&CommandLine::new(["sh", "-c", script]), Duration::from_secs(seconds))
    }

    #[test]
    fn output_errors_and_status_stay_apart_and_a_full_pipe_blocks_nothing() {
        let output = shell("seq 50000 >&2; echo out; exit 7", 60).unwrap();
        assert_eq!(
            (output.stdout.as_str(), output.stderr.lines().count(), output.status),
            ("out\n", 50000, 7)
        );
    }

    #[test]
    fn a_child_is_ended_at_its_deadline_though_it_floods_is_frozen_or_ignores_sigterm() {
        for script in ["yes", "kill -STOP $$", "trap '' TERM; sleep 600"] {
            let mut child =
                Child::start(&CommandLine::new(["sh", "-c", script])).with_grace(Duration::from_secs(1));
            let ending = child.follow_progress(Duration::from_millis(300), |line| line != "y");
            assert_eq!(
                (ending, child.pid()),
                (Ending::Hung { seconds: 0, awaited: Awaited::Progress }, None),
                "{script}"
            );
        }
        assert_eq!(shell("sleep 600", 1).err().unwrap().to_string(), "sh did not end within 1 s");
    }
}
