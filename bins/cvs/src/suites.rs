//! The suites that `cvs run` knows, and the binaries behind them.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use cvs_model::terminal::INCOMPLETE;
use cvs_model::text::suggestion;

pub struct Suite {
    pub name: &'static str,
    /// CVS's names for it.
    aliases: &'static [&'static str],
    pub about: &'static str,
    pub binary: &'static str,
    /// The binary's flag that selects a case.
    pub case_flag: &'static str,
    pub start: Start,
    /// The most that the binary's own `--timeout` should be, however patient the user is with the step.
    pub longest_timeout: Duration,
}

#[derive(PartialEq)]
pub enum Start {
    OnEachNode,
    AsMpiRanks,
    /// Once, with these flags. It launches and supervises its own steps.
    Here(&'static [&'static str]),
    /// The binary's `install`, which measures nothing and leaves no run.
    Installer(&'static [&'static str]),
}

const RCCL: Suite = Suite {
    name: "rccl",
    aliases: &["rccl_multinode", "rccl_perf"],
    about: "RCCL or NCCL collectives across all nodes",
    binary: "cvs-rccl",
    case_flag: "--test",
    start: Start::Here(&[]),
    longest_timeout: Duration::MAX,
};

const HEALTH: Suite = Suite {
    name: "health",
    aliases: &[],
    about: "Burn-in of every node's GPUs: a built-in check, AGFHC, TransferBench and RVS",
    binary: "cvs-health",
    case_flag: "--test",
    start: Start::OnEachNode,
    longest_timeout: Duration::MAX,
};

const TRAIN: Suite = Suite {
    name: "train",
    aliases: &[],
    about: "Llama training with JAX and Megatron, on each node and on all together",
    binary: "cvs-train",
    ..RCCL
};

/// One of CVS's suites, which is a case of ours.
const fn of_health(name: &'static str, about: &'static str) -> Suite {
    Suite { name, about, ..HEALTH }
}

const fn installer(name: &'static str, binary: &'static str, tool: &'static [&'static str]) -> Suite {
    Suite {
        name,
        about: "Installs that tool, and measures nothing",
        binary,
        start: Start::Installer(tool),
        ..HEALTH
    }
}

pub static SUITES: [Suite; 19] = [
    Suite {
        name: "hostcheck",
        aliases: &[],
        about: "Host, GPU and NIC configuration of every node",
        binary: "cvs-hostcheck",
        case_flag: "--only",
        start: Start::OnEachNode,
        longest_timeout: Duration::from_secs(30),
    },
    HEALTH,
    of_health("agfhc_cvs", "AGFHC's twelve cases"),
    of_health("csp_qual_agfhc", "AGFHC's qualification for cloud providers"),
    of_health("transferbench_cvs", "TransferBench's seven cases"),
    of_health("rvs_cvs", "RVS's level, or its modules"),
    Suite {
        name: "fabric",
        aliases: &[],
        about: "Bandwidth and latency between every pair of nodes, and ClusterKit's other tests",
        binary: "cvs-fabric",
        case_flag: "--test",
        start: Start::AsMpiRanks,
        longest_timeout: Duration::MAX,
    },
    Suite {
        name: "ibperf",
        aliases: &["ib_perf_bw_test"],
        about: "perftest on every back-end NIC",
        binary: "cvs-ibperf",
        case_flag: "--test",
        start: Start::AsMpiRanks,
        longest_timeout: Duration::MAX,
    },
    RCCL,
    Suite {
        name: "rccl_singlenode",
        aliases: &[],
        about: "The same collectives within each node, on all nodes at once",
        start: Start::Here(&["--single-node"]),
        ..RCCL
    },
    Suite {
        name: "rccl_regression",
        aliases: &[],
        about: "Collectives under every combination of settings, ranked",
        start: Start::Here(&["--regression"]),
        ..RCCL
    },
    Suite {
        name: "rccl_pairwise",
        aliases: &[],
        about: "All-reduce on nodes, pairs, leaves and all, to name a bad node with no published limit",
        start: Start::Here(&["--pairwise"]),
        ..RCCL
    },
    TRAIN,
    Suite {
        name: "train_jax",
        about: "The same with JAX (MaxText) only",
        start: Start::Here(&["--within=jax"]),
        ..TRAIN
    },
    Suite {
        name: "train_megatron",
        about: "The same with Megatron only",
        start: Start::Here(&["--within=megatron"]),
        ..TRAIN
    },
    installer("install_agfhc", "cvs-health", &["agfhc"]),
    installer("install_transferbench", "cvs-health", &["transferbench"]),
    installer("install_rvs", "cvs-health", &["rvs"]),
    installer("install_ibperf_tools", "cvs-ibperf", &[]),
];

impl Suite {
    pub fn named(name: &str) -> Result<&'static Suite, String> {
        let names = || SUITES.iter().map(|suite| suite.name);
        let unknown = || {
            format!("write one of {}{}", names().collect::<Vec<_>>().join(", "), suggestion(name, names()))
        };
        let is_it = |suite: &&Suite| {
            suite.aliases.iter().chain([&suite.name]).any(|known| known.eq_ignore_ascii_case(name))
        };
        SUITES.iter().find(is_it).ok_or_else(unknown)
    }

    pub fn is_health(&self) -> bool {
        self.binary == HEALTH.binary
    }

    pub fn is_rccl(&self) -> bool {
        self.binary == RCCL.binary
    }

    pub fn is_fabric(&self) -> bool {
        self.name == cvs_suites::fabric::SUITE
    }

    /// Whether each node is tested by itself.
    pub fn runs_alone(&self) -> bool {
        matches!(self.start, Start::OnEachNode | Start::Here(["--single-node"]))
    }

    /// The suite's name in a run directory, which all modes of one binary share.
    pub fn recorded_name(&self) -> &'static str {
        self.binary.trim_start_matches("cvs-")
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
