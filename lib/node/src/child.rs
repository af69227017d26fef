//! Child processes, each in a process group of its own, with its output drained and an end that is certain.

use std::io::{BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use cvs_model::text;
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

/// How long a child has to end on SIGTERM, and then on SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
/// How long a grandchild may keep the pipes open after the child has ended.
const LINGER: Duration = Duration::from_millis(500);
/// A child that prints faster than we read is held back, so that its output does not pile up in memory.
const QUEUED_LINES: usize = 256;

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
    /// Its standard input stays open and silent until we stop it or die, so that it can tell.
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

pub enum Event {
    Stdout(String),
    Stderr(String),
    Ended(ExitStatus),
}

pub struct Child {
    group: Pid,
    events: Receiver<Event>,
    ended: Option<(ExitStatus, Instant)>,
    lifeline: Option<ChildStdin>,
}

impl Child {
    pub fn spawn(command: &CommandLine) -> Result<Child> {
        let (program, arguments) = command.arguments.split_first().context("the command is empty")?;
        let mut builder = Command::new(program);
        for variable in &command.unset {
            builder.env_remove(variable);
        }
        let mut child = builder
            .envs(command.set.clone())
            .args(arguments)
            .stdin(if command.input.is_some() || command.has_lifeline {
                Stdio::piped()
            } else {
                Stdio::null()
            })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        let lifeline = child.stdin.take_if(|_| command.has_lifeline);
        if let Some((mut pipe, input)) = child.stdin.take().zip(command.input.clone()) {
            thread::spawn(move || pipe.write_all(input.as_bytes()));
        }
        let (sender, events) = mpsc::sync_channel(QUEUED_LINES);
        forward(child.stdout.take(), sender.clone(), Event::Stdout);
        forward(child.stderr.take(), sender.clone(), Event::Stderr);
        let group = Pid::from_raw(child.id() as i32);
        thread::spawn(move || child.wait().map(|status| sender.send(Event::Ended(status)).is_ok()));
        Ok(Child { group, events, ended: None, lifeline })
    }

    pub fn id(&self) -> i32 {
        self.group.as_raw()
    }

    /// The next line, or after the last one the exit status; `None` if `wait` passes with neither.
    pub fn next(&mut self, wait: Duration) -> Option<Event> {
        loop {
            match (self.events.recv_timeout(wait), self.ended) {
                (Ok(Event::Ended(status)), _) => self.ended = Some((status, Instant::now())),
                (Ok(line), _) => return Some(line),
                (Err(RecvTimeoutError::Disconnected), Some((status, _))) => {
                    return Some(Event::Ended(status));
                }
                (Err(_), Some((status, at))) if at.elapsed() >= LINGER => return Some(Event::Ended(status)),
                (Err(_), _) => return None,
            }
        }
    }

    /// For where there is no time to ask first, or to wait.
    pub fn kill(self) {
        let _ = killpg(self.group, Signal::SIGKILL);
    }

    /// Ends the child's group. A process in a wedged driver survives even SIGKILL, so we then stop waiting.
    /// Gives whether it is gone.
    pub fn stop(mut self) -> bool {
        self.lifeline.take();
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let sent = Instant::now();
            // The leader's children may outlast it, so the group gets both signals.
            if killpg(self.group, signal) == Err(Errno::ESRCH) {
                return true;
            }
            while self.ended.is_none() && sent.elapsed() < GRACE {
                self.next(GRACE / 100);
            }
        }
        self.ended.is_some()
    }
}

fn forward(pipe: Option<impl Read + Send + 'static>, sender: SyncSender<Event>, event: fn(String) -> Event) {
    thread::spawn(move || {
        let mut lines =
            pipe.into_iter().flat_map(|pipe| text::lines(BufReader::new(pipe)).map_while(Result::ok));
        lines.all(|line| sender.send(event(line)).is_ok())
    });
}

/// An exit status as a shell gives it: 128 and up for a signal.
pub fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a short command to its end, or stops it at the deadline.
pub fn output(command: &CommandLine, deadline: Duration) -> Result<Output> {
    let (mut child, started) = (Child::spawn(command)?, Instant::now());
    let (mut stdout, mut stderr) = (String::new(), String::new());
    while started.elapsed() < deadline {
        match child.next(LINGER) {
            Some(Event::Stdout(line)) => stdout += &(line + "\n"),
            Some(Event::Stderr(line)) => stderr += &(line + "\n"),
            Some(Event::Ended(status)) => return Ok(Output { status, stdout, stderr }),
            None => {}
        }
    }
    child.stop();
    bail!("{} did not end within {} s", command.arguments[0], deadline.as_secs())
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
            (output.stdout.as_str(), output.stderr.lines().count(), output.status.code()),
            ("out\n", 50000, Some(7))
        );
    }

    #[test]
    fn a_child_that_ignores_sigterm_is_killed_at_the_deadline() {
        let error = shell("trap '' TERM; sleep 600", 1).err().unwrap();
        assert_eq!(error.to_string(), "sh did not end within 1 s");
    }
}
