//! What MPI ranks do beside measuring: they see that they are one world, name each other, and keep their files.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use cvs_launch::flags::MeasureFlags;
use cvs_launch::launcher::PROBE_REPLY;
use cvs_launch::task::{self, SrunTask};
use cvs_launch::{greeting, topology};
use cvs_model::plan::{Endpoint, Launch, Plan};
use cvs_model::record::Record;
use cvs_model::rundir::{RankWriter, StepDir};
use cvs_model::terminal::{INCOMPLETE, complain, program, remark, say, warn};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ranks::Ranks;
use crate::watchdog::Watchdog;

const STALLED: &str = "the watchdog has already given up";

/// The flags with which `cvs run` tries MPI out.
#[derive(clap::Args)]
pub struct WorldFlags {
    /// Print the size of the MPI world, for `cvs run` to choose a launcher by.
    #[arg(long, hide = true)]
    probe: bool,

    /// Only greet the other ranks, for `cvs run` to find those that are cut off.
    #[arg(long, hide = true)]
    greet: bool,
}

impl WorldFlags {
    pub fn is_a_trial(&self) -> bool {
        self.probe || self.greet
    }

    pub fn try_out(&self, watchdog: Watchdog) -> Result<u8> {
        let (ranks, node) = (Ranks::join(watchdog)?, task::node_name());
        if self.probe {
            say(&format!("{PROBE_REPLY} {}", ranks.size()));
        } else {
            let peers = greeting::peers(ranks.rank(), ranks.size());
            ranks.greet(&peers, |peer| greeting::tell(ranks.rank(), &node, peer));
        }
        Ok(0)
    }
}

/// How many ranks the launcher says that it started.
fn started_ranks() -> Result<Option<u32>> {
    Ok(SrunTask::current()?.map(|srun| srun.tasks).or(task::mpirun_ranks()))
}

/// The first rank prints the config's warnings, and the plan for as many ranks as a run would have, if that is known.
pub fn dry_run(notes: &[String], describe: impl FnOnce(Option<u32>) -> Result<String>) -> Result<u8> {
    if SrunTask::current()?.is_none_or(|srun| srun.rank == 0) {
        notes.iter().for_each(warn);
        say(&describe(started_ranks()?.or(task::number("SLURM_JOB_NUM_NODES")))?);
    }
    Ok(0)
}

/// The step that the ranks make together. It has its nodes and its plan once they have agreed.
#[derive(Serialize, Deserialize)]
pub struct JointStep {
    pub run_dir: PathBuf,
    pub id: String,
    pub launch: Launch,
    pub plan: Plan,
}

impl JointStep {
    /// Where Slurm names the nodes, it registers the step: starting MPI may itself hang or abort.
    pub fn announce(flags: &MeasureFlags, suite: &str, rail: Option<String>) -> Result<JointStep> {
        let (run_dir, srun) = (flags.run.run_dir(), SrunTask::current()?);
        let launch = Launch { rail, ..Launch::now(suite, Vec::new(), task::arguments()) };
        let id = flags.step.clone().or(srun.as_ref().map(|srun| srun.step_id(suite)));
        let id = id.unwrap_or_else(|| task::fresh_step_id(suite));
        let plan = Plan { mpi_library: Ranks::library(), ..Plan::of_nodes(&[], &(), Vec::new())? };
        if let Some(srun) = srun {
            // Open MPI would abort with status 1, which is our code for a failed cluster.
            ensure!(
                std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with("PMI"))
                    || !plan.mpi_library.as_ref().is_some_and(|library| library.starts_with("Open MPI")),
                "srun gave the ranks no way to find each other: add --mpi=pmix, or use `cvs run {suite}`"
            );
            // An error comes again once MPI is up, where all ranks learn of it.
            let _ = task::join_step(&run_dir, &id, &Launch { nodes: srun.nodes, ..launch.clone() });
        }
        Ok(JointStep { run_dir, id, launch, plan })
    }

    /// Rank 0 names the endpoints, and has `complete` the plan. Every rank gets the same result, or the same error.
    pub fn agree<T: Serialize + DeserializeOwned>(
        mut self,
        ranks: &Ranks,
        own: Endpoint,
        scopes: Option<&Path>,
        complete: impl FnOnce(JointStep) -> Result<T>,
    ) -> Result<T> {
        let joined = ranks.size();
        let started = started_ranks()?.unwrap_or(joined);
        ensure!(
            started == joined,
            "{started} ranks were started, but MPI joined {joined}. Use srun --mpi=pmix, or the mpirun of the MPI that we were built with"
        );
        let node = task::node_name();
        let all = ranks.gather(&(
            Endpoint { switches: topology::of_this_node(&node), node, ..own },
            task::host_name(),
        ))?;
        ranks.try_to_decide(|| {
            (self.plan.endpoints, self.launch.nodes) = name_endpoints(all, scopes)?;
            complete(self)
        })
    }

    /// Starts each rank's file, or gives them all the same error.
    pub fn open(&self, ranks: &Ranks, writer: &SharedWriter) -> Result<StepDir> {
        let rank = ranks.rank();
        ranks.agree(task::join_step(&self.run_dir, &self.id, &self.launch).and_then(|step| {
            if rank == 0 {
                step.agree_on(&self.plan)?;
            }
            *writer.lock() = Some(step.rank_writer(&self.plan.endpoints[rank as usize].node, rank)?);
            Ok(step)
        }))
    }

    /// The first rank of each node reads that node's counters.
    pub fn is_first_on_its_node(&self, rank: u32) -> bool {
        let (earlier, own) = self.plan.endpoints.split_at(rank as usize);
        earlier.iter().all(|other| other.node != own[0].node)
    }
}

/// A rank's file, which its watchdog writes to as well. It is empty before set-up and after the end.
#[derive(Clone, Default)]
pub struct SharedWriter(Arc<Mutex<Option<RankWriter>>>);

impl SharedWriter {
    fn lock(&self) -> MutexGuard<'_, Option<RankWriter>> {
        self.0.lock().expect("a panic aborts")
    }

    pub fn append(&self, record: &Record) -> Result<()> {
        self.lock().as_mut().context(STALLED)?.append(record)
    }

    pub fn finish(&self) -> Result<()> {
        self.lock().take().context(STALLED)?.finish()
    }

    /// The watchdog's last records. The file gets no end marker.
    pub fn give_up(&self, awaited: &str, seconds: u64, records: impl IntoIterator<Item = Record>) {
        remark(&format!(
            "{}: {}: giving up after {seconds} s of waiting for {awaited}",
            program(),
            task::node_name()
        ));
        if let Some(mut writer) = self.lock().take()
            && let Err(error) = records.into_iter().try_for_each(|record| writer.append(&record))
        {
            complain(&error, INCOMPLETE);
        }
    }
}

/// Takes each rank's endpoint and host name. Gives the endpoints, each in its scope if there is a file, and their nodes.
fn name_endpoints(
    ranks: Vec<(Endpoint, String)>,
    scopes: Option<&Path>,
) -> Result<(Vec<Endpoint>, Vec<String>)> {
    // Some mpiruns copy the first node's Slurm variables to every host.
    let places = ranks.iter().map(|(endpoint, host)| (&endpoint.node, host)).unique();
    let are_names_true = places.map(|(node, _)| node).all_unique();
    let renamed = |(endpoint, host)| match are_names_true {
        true => endpoint,
        false => Endpoint { node: host, switches: Vec::new(), ..endpoint },
    };
    let mut endpoints = ranks.into_iter().map(renamed).collect_vec();
    let sharing = endpoints.iter().map(|endpoint| endpoint.node.clone()).counts();
    let nodes = sharing.keys().cloned().sorted().collect_vec();
    let chosen = topology::chosen(scopes, &nodes)?;
    for (rank, endpoint) in endpoints.iter_mut().enumerate() {
        endpoint.device = (sharing[&endpoint.node] > 1).then(|| format!("rank{rank}"));
        if let Some(chosen) = &chosen {
            endpoint.switches = chosen[&endpoint.node].clone();
        }
    }
    Ok((endpoints, nodes))
}
