//! The suites, each once. A new suite is a module of this crate, a binary and a row here.

use std::time::Duration;

use anyhow::Result;
use cvs_model::config::{ConfigFile, Object, Schema};
use cvs_model::rundir::Step;

use self::Nodes::{EachAlone, Together, TwoOrMore};
use crate::observed::{Configs, Results};
use crate::{doctor, fabric, health, hostcheck, ibperf, infiniband, rccl, resume, train, why};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SuiteId {
    Doctor,
    Hostcheck,
    Snapshot,
    Health,
    Fabric,
    InfiniBand,
    Ibperf,
    Rccl,
    Train,
    Why,
}

pub struct Suite {
    pub id: SuiteId,
    /// In a run directory and in reports.
    pub name: &'static str,
    pub binary: &'static str,
    pub start: Start,
    /// The binary's flag that selects a case.
    pub case_flag: &'static str,
    /// Those that `cvs run` gives only to a binary that takes them.
    pub optional_flags: &'static [&'static str],
    /// The most that the binary's own `--timeout` should be, however long the user gives the step.
    pub longest_timeout: Duration,
    /// The fewest and the most MPI ranks that it gets where there is only one node.
    pub local_ranks: (usize, usize),
    /// Those of a config that are about it.
    pub sections: &'static [&'static str],
    /// Adds their keys to the schema of a file.
    pub describe_config: fn(Schema) -> Schema,
    pub(crate) read_config: fn(&ConfigFile, &mut Configs) -> Result<()>,
    /// From its steps, oldest first, to what the judge makes of them.
    pub(crate) observe: fn(&[&Step], &Configs) -> Results,
    /// What a launch on these nodes takes over from the earlier steps, as JSON for the binary.
    pub finished: fn(&[&Step], &[String]) -> Option<String>,
    pub modes: &'static [Mode],
    pub installers: &'static [Installer],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    OnEachNode,
    AsMpiRanks,
    /// Once, beside the supervisor. It makes launches of its own, each of which is as slow as its slowest node.
    AsDriver,
}

/// One of the names by which `cvs run` runs a suite.
pub struct Mode {
    pub name: &'static str,
    /// CVS's names for it.
    pub aliases: &'static [&'static str],
    pub about: &'static str,
    /// For the binary.
    pub flag: Option<&'static str>,
    /// What runs unless cases are named.
    pub case: Option<&'static str>,
    pub nodes: Nodes,
    /// If it is part of the acceptance: for each `Level`, the words after its name, or `None` to go without it.
    pub rung: Option<[Option<&'static str>; 3]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Nodes {
    EachAlone,
    Together,
    TwoOrMore,
}

/// How far the acceptance goes.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Level {
    /// Under twenty minutes, at any size
    Quick,
    Standard,
    #[value(alias = "burnin", alias = "burn_in")]
    BurnIn,
}

impl Level {
    pub fn name(self) -> &'static str {
        ["quick", "standard", "burn-in"][self as usize]
    }
}

/// One of CVS's suites that only installs a tool.
pub struct Installer {
    pub name: &'static str,
    /// CVS's name for its one case.
    pub case: &'static str,
    /// What follows the binary's `install`.
    pub tool: Option<&'static str>,
}

const USUAL: Suite = Suite {
    id: SuiteId::Snapshot,
    name: hostcheck::snapshot::SUITE,
    binary: "cvs-hostcheck",
    start: Start::OnEachNode,
    case_flag: "--test",
    optional_flags: &[],
    longest_timeout: Duration::MAX,
    local_ranks: (1, 1),
    sections: &[],
    describe_config: |file| file,
    read_config: |_, _| Ok(()),
    observe: |steps, _| hostcheck::snapshot::observe_steps(steps),
    finished: |_, _| None,
    modes: &[],
    installers: &[],
};
const AT_EVERY_LEVEL: Option<[Option<&str>; 3]> = Some([Some(""); 3]);
const ALL_REDUCE_IF_QUICK: Option<[Option<&str>; 3]> = Some([Some("all_reduce_perf"), Some(""), Some("")]);

const fn mode(name: &'static str, nodes: Nodes, about: &'static str) -> Mode {
    Mode { name, aliases: &[], about, flag: None, case: None, nodes, rung: None }
}

const fn of_health(name: &'static str, about: &'static str) -> Mode {
    Mode { case: Some(name), ..mode(name, EachAlone, about) }
}

const fn of_train(name: &'static str, aliases: &'static [&'static str], flag: &'static str) -> Mode {
    Mode { aliases, flag: Some(flag), ..mode(name, Together, "Those cases of train") }
}

/// In the order of the acceptance.
#[rustfmt::skip]
pub static SUITES: &[Suite] = &[
    Suite { id: SuiteId::Doctor, name: doctor::SUITE, binary: "cvs", observe: |steps, _| doctor::observe(steps), ..USUAL },
    Suite {
        id: SuiteId::Hostcheck,
        name: hostcheck::SUITE,
        case_flag: "--only",
        longest_timeout: Duration::from_secs(30),
        sections: &["host", "preflight"],
        describe_config: |file| {
            let host = Schema::of::<hostcheck::Config>().about("What every node should have. Values are compared whole and in any letter case, never as patterns.");
            file.with(["host"], host).with_each::<Object>([("preflight", "CVS's section of that name, for `cvs run preflight_checks`.")])
        },
        read_config: |file, all| {
            hostcheck::Config::load(file).map(|own| match file.has("baseline") {
                true => all.set(own.map(hostcheck::OfBaseline)),
                false => all.set(own),
            })
        },
        observe: |steps, configs| hostcheck::observe(steps, configs.get(), configs.get()),
        modes: &[
            Mode { aliases: &["host_configs_cvs"], rung: AT_EVERY_LEVEL, ..mode("hostcheck", EachAlone, "Host, GPU and NIC configuration of every node") },
        ],
        ..USUAL
    },
    Suite { id: SuiteId::Snapshot, name: hostcheck::snapshot::SUITE, ..USUAL },
    Suite {
        id: SuiteId::Health,
        name: health::SUITE,
        binary: "cvs-health",
        sections: &["health", "agfhc", "transferbench", "rvs"],
        describe_config: health::Config::describe,
        read_config: |file, all| health::Config::load(file).map(|own| all.set(own.map(|own| own.limits))),
        observe: |steps, configs| health::observe(steps, configs.get()),
        finished: |steps, _| resume::json(resume::settled_burn_ins(steps)),
        modes: &[
            Mode {
                rung: Some([Some("quick"), Some("standard"), Some("burn-in")]),
                ..mode("health", EachAlone, "Burn-in of every node's GPUs: a built-in check, AGFHC, TransferBench and RVS")
            },
            of_health("agfhc_cvs", "AGFHC's twelve cases"),
            of_health("csp_qual_agfhc", "AGFHC's qualification for cloud providers"),
            of_health("transferbench_cvs", "TransferBench's seven cases"),
            of_health("rvs_cvs", "RVS's level, or its modules"),
        ],
        installers: &[
            Installer { name: "install_agfhc", case: "test_install_agfhc", tool: Some("agfhc") },
            Installer { name: "install_transferbench", case: "test_install_transferbench", tool: Some("transferbench") },
            Installer { name: "install_rvs", case: "test_install_rvs", tool: Some("rvs") },
        ],
        ..USUAL
    },
    Suite {
        id: SuiteId::Fabric,
        name: fabric::SUITE,
        binary: "cvs-fabric",
        start: Start::AsMpiRanks,
        optional_flags: &["--scopes", "--sparse", "--focus", "--rail"],
        local_ranks: (2, 4),
        sections: &["fabric"],
        describe_config: |file| file.with(["fabric"], Schema::of::<fabric::Config>().about("The fabric test. A flag of `cvs-fabric` wins over its key.")),
        read_config: |file, all| fabric::Config::load(file).map(|own| all.set(own)),
        observe: |steps, configs| fabric::observe(steps, configs.get()),
        finished: |steps, _| fabric::SweepResults::latest(steps).and_then(resume::json),
        modes: &[Mode {
            rung: Some([Some("--quick"), Some(""), Some("bw lat barrier allreduce bcast alltoall mb soak -- --soak=30m")]),
            ..mode("fabric", Together, "Bandwidth and latency between every pair of nodes, and ClusterKit's other tests")
        }],
        ..USUAL
    },
    Suite { id: SuiteId::InfiniBand, name: infiniband::SUITE, binary: "cvs-fabric", observe: |steps, _| infiniband::observe(steps), ..USUAL },
    Suite {
        id: SuiteId::Ibperf,
        name: ibperf::SUITE,
        binary: "cvs-ibperf",
        start: Start::AsMpiRanks,
        optional_flags: &["--scopes"],
        sections: &["ibperf"],
        describe_config: |file| file.with(["ibperf"], Schema::of::<ibperf::Config>().about("perftest. A flag of `cvs-ibperf` wins over its key.")),
        read_config: |file, all| ibperf::Config::load(file).map(|own| all.set(own)),
        observe: |steps, configs| ibperf::observe(steps, configs.get()),
        finished: |steps, nodes| resume::json(ibperf::finished_cases(steps, nodes)),
        modes: &[Mode { aliases: &["ib_perf_bw_test"], rung: AT_EVERY_LEVEL, ..mode("ibperf", Together, "perftest on every back-end NIC") }],
        installers: &[Installer { name: "install_ibperf_tools", case: "test_install_ib_perf", tool: None }],
        ..USUAL
    },
    Suite {
        id: SuiteId::Rccl,
        name: rccl::SUITE,
        binary: "cvs-rccl",
        start: Start::AsDriver,
        optional_flags: &["--scopes", "--launcher"],
        sections: &["rccl"],
        describe_config: rccl::Config::describe,
        read_config: |file, all| rccl::Config::load(file).map(|own| all.set(own)),
        observe: |steps, configs| rccl::observe(steps, configs.get()),
        finished: resume::step_ids,
        modes: &[
            Mode {
                aliases: &["rccl_singlenode_cvs"],
                flag: Some("--single-node"),
                rung: ALL_REDUCE_IF_QUICK,
                ..mode("rccl_singlenode", EachAlone, "RCCL or NCCL collectives within each node, on all nodes at once")
            },
            Mode {
                flag: Some("--pairwise"),
                rung: Some([None, Some(""), Some("")]),
                ..mode("rccl_pairwise", TwoOrMore, "All-reduce on nodes, pairs, leaves and all, to name a bad node with no published limit")
            },
            Mode {
                aliases: &["rccl_multinode", "rccl_perf", "rccl_multinode_cvs", "rccl_multinode_default_cvs"],
                rung: ALL_REDUCE_IF_QUICK,
                ..mode("rccl", TwoOrMore, "RCCL or NCCL collectives across all nodes")
            },
            Mode { flag: Some("--regression"), ..mode("rccl_regression", Together, "Collectives under every combination of settings, ranked") },
        ],
        ..USUAL
    },
    Suite {
        id: SuiteId::Train,
        name: train::SUITE,
        binary: "cvs-train",
        start: Start::AsDriver,
        sections: &["train", "config", "model_params", "training"],
        describe_config: train::Config::describe,
        read_config: |file, all| train::Config::load(file).map(|own| all.set(own)),
        observe: |steps, configs| train::observe(steps, configs.get()),
        finished: resume::step_ids,
        modes: &[
            Mode {
                rung: Some([Some("megatron_8b_single -- --steps=6"), Some("megatron_8b"), Some("")]),
                ..mode("train", Together, "Llama training with JAX and Megatron, on each node and on all together")
            },
            Mode { about: "The same with JAX (MaxText) only", ..of_train("train_jax", &[], "--within=jax") },
            Mode { about: "The same with Megatron only", ..of_train("train_megatron", &[], "--within=megatron") },
            of_train("jax_llama3_1_70b_single", &["jax/singlenode_llama_3_1_70b"], "--within=jax_70b_single"),
            of_train("jax_llama3_1_70b_distributed", &["distributed_llama_3_1_70b"], "--within=jax_70b_distributed"),
            of_train("jax_llama3_1_405b_distributed", &["distributed_llama3_1_405b"], "--within=jax_405b_distributed"),
            of_train("jaxmaxtext_single", &[], "--within=jax_single"),
            of_train("jaxmaxtext_distributed", &[], "--within=jax_distributed"),
            of_train("megatron_llama3_1_8b_single", &["singlenode_llama_3_1_8b"], "--within=megatron_8b_single"),
            of_train("megatron_llama3_1_70b_single", &["megatron/singlenode_llama_3_1_70b"], "--within=megatron_70b_single"),
            of_train("megatron_llama3_1_8b_distributed", &["distributed_llama3_1_8b"], "--within=megatron_8b_distributed"),
            of_train("megatron_llama3_1_70b_distributed", &["distributed_llama3_1_70b"], "--within=megatron_70b_distributed"),
            of_train("megatron_single", &[], "--within=megatron_single"),
            of_train("megatron_distributed", &[], "--within=megatron_distributed"),
            of_train("singlenode_llama_3_1_70b", &[], "--within=70b_single"),
        ],
        ..USUAL
    },
    Suite { id: SuiteId::Why, name: why::SUITE, binary: "cvs", observe: |steps, _| why::observe(steps), ..USUAL },
];

impl Suite {
    /// Whether the binary takes this one of the optional flags, which may have its value.
    pub fn takes(&self, flag: &str) -> bool {
        self.optional_flags.iter().any(|own| flag.split('=').next() == Some(own))
    }

    /// That of a step, unless a later version made it.
    pub fn named(name: &str) -> Option<&'static Suite> {
        SUITES.iter().find(|suite| suite.name == name)
    }
}

/// Every mode, with its suite.
pub fn modes() -> impl Iterator<Item = (&'static Suite, &'static Mode)> {
    SUITES.iter().flat_map(|suite| suite.modes.iter().map(move |mode| (suite, mode)))
}
