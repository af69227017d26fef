//! The suites that `cvs run` knows, and the binaries behind them.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use cvs_model::terminal::INCOMPLETE;
use cvs_model::text::suggestion;

pub struct Suite {
    pub name: &'static str,
    pub about: &'static str,
    pub binary: &'static str,
    /// The binary's flag that selects a case.
    pub case_flag: &'static str,
    pub uses_mpi: bool,
    /// The most that the binary's own `--timeout` should be, however patient the user is with the step.
    pub longest_timeout: Duration,
}

pub static SUITES: [Suite; 2] = [
    Suite {
        name: "hostcheck",
        about: "Host, GPU and NIC configuration of every node",
        binary: "cvs-hostcheck",
        case_flag: "--only",
        uses_mpi: false,
        longest_timeout: Duration::from_secs(30),
    },
    Suite {
        name: "fabric",
        about: "Bandwidth and latency between every pair of nodes",
        binary: "cvs-fabric",
        case_flag: "--test",
        uses_mpi: true,
        longest_timeout: Duration::MAX,
    },
];

impl Suite {
    pub fn named(name: &str) -> Result<&'static Suite, String> {
        let names = || SUITES.iter().map(|suite| suite.name);
        let unknown = || {
            format!("write one of {}{}", names().collect::<Vec<_>>().join(", "), suggestion(name, names()))
        };
        SUITES.iter().find(|suite| suite.name.eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }
}

/// Runs one of our binaries on this terminal. A crash is not a verdict, and so is incomplete.
pub fn run_in_foreground(command: &[String]) -> Result<u8> {
    let status = Command::new(&command[0])
        .args(&command[1..])
        .status()
        .with_context(|| format!("cannot run {}", command[0]))?;
    Ok(status.code().filter(|code| (0..=3).contains(code)).map_or(INCOMPLETE, |code| code as u8))
}
