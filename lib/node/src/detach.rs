//! A process with a thread stuck in a wedged driver never ends, and whoever started it waits for ever.
//! So the work runs in a child, and the parent, which touches no device, ends in its place.

use std::fs::File;
use std::io::{self, Read, Write};

use anyhow::{Context, Result, bail};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, ForkResult};

pub struct Finished {
    pub exit_code: u8,
    pub may_never_end: bool,
}

/// Runs `work` in a child process and gives its exit code. Call it before any thread starts.
pub fn run(work: impl FnOnce() -> Finished) -> Result<u8> {
    let (mut from_child, mut to_parent) = io::pipe()?;
    // SAFETY: the process has one thread, so the child inherits no lock that another holds.
    #[allow(unsafe_code)]
    let forked = unsafe { unistd::fork() }.context("cannot start a process")?;
    let ForkResult::Parent { child } = forked else {
        let finished = work();
        if finished.may_never_end {
            // Whoever reads our output waits until every copy of it is closed.
            let nothing = File::options().write(true).open("/dev/null")?;
            unistd::dup2_stdout(&nothing)?;
            unistd::dup2_stderr(&nothing)?;
            to_parent.write_all(&[finished.exit_code])?;
        }
        std::process::exit(finished.exit_code.into());
    };
    drop(to_parent);
    let mut code = [0];
    if from_child.read_exact(&mut code).is_ok() {
        return Ok(code[0]);
    }
    match waitpid(child, None)? {
        WaitStatus::Exited(_, code @ 0..=3) => Ok(code as u8),
        other => bail!("the process that reads the node ended abnormally: {other:?}"),
    }
}
