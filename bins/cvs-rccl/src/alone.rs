//! `cvs-rccl alone`: runs a test on one node as if there were no other, so that one `srun` can test them all.

use std::time::Duration;

use anyhow::Result;
use cvs_launch::supervisor::{Ended, Supervisor};
use cvs_launch::task;
use cvs_model::terminal::say;
use cvs_node::child::CommandLine;

const MARK: &str = "@cvs-alone ";
/// srun mixes the lines of its tasks once they pass 1,024 bytes.
const MOST_LINE_BYTES: usize = 900;
const NOT_FOUND: i32 = 127;

#[derive(clap::Args)]
pub struct Flags {
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub enum Said<'a> {
    /// The next piece goes on with the same line.
    Piece(&'a str),
    Line(&'a str),
    Exited(i32),
}

/// The node that sent a line, and what it says.
pub fn parse(line: &str) -> Option<(&str, Said<'_>)> {
    let (node, rest) = line.split_once(MARK)?.1.split_once(' ')?;
    match rest.split_at_checked(1)? {
        ("+", text) => Some((node, Said::Piece(text.strip_suffix('$')?))),
        ("|", text) => Some((node, Said::Line(text))),
        ("=", status) => Some((node, Said::Exited(status.parse().ok()?))),
        _ => None,
    }
}

/// An MPI program that sees these takes itself for a task of the step, and waits for the others.
pub fn launcher_variables() -> Vec<String> {
    let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    names
        .filter(|name| {
            ["SLURM_", "PMI_", "PMIX_"].iter().any(|prefix| name.starts_with(prefix))
                && !name.starts_with("PMIX_MCA")
        })
        .collect()
}

pub fn run(flags: &Flags) -> Result<u8> {
    let node = task::node_name();
    let relay = |mut line: &str| {
        while line.len() > MOST_LINE_BYTES {
            let piece;
            (piece, line) = line.split_at(line.floor_char_boundary(MOST_LINE_BYTES));
            say(&format!("{MARK}{node} +{piece}$"));
        }
        say(&format!("{MARK}{node} |{line}"));
        true
    };
    let command = CommandLine { unset: launcher_variables(), ..CommandLine::new(&flags.command) };
    // The driver tells a hang, and ends the step.
    let status = match Supervisor::new(Duration::MAX)?.follow(&command, Duration::MAX, None, relay) {
        Ok(Ended::Exited(status)) => status,
        Ok(Ended::Stopped(_)) => return Ok(0),
        Err(error) => {
            relay(&format!("{}: on {node}: {error:#}", crate::PROGRAM));
            NOT_FOUND
        }
    };
    say(&format!("{MARK}{node} ={status}"));
    Ok(0)
}
