//! Before anything is measured, the ranks agree on one plan and each opens its file.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cvs_launch::flags;
use cvs_launch::task::{self, SrunTask};
use cvs_model::plan::{Endpoint, Launch, Plan, Purpose};
use cvs_node::survey;
use cvs_ranks::Ranks;
use cvs_suites::fabric::{Campaign, SUITE, Settings};
use serde::{Deserialize, Serialize};

use crate::SharedWriter;
use crate::flags::Flags;

const SYSFS_DEADLINE: Duration = Duration::from_secs(3);

/// What this rank would do; rank 0's becomes the plan.
pub struct Proposal {
    run_dir: PathBuf,
    step: String,
    settings: Settings,
    continues: bool,
    scopes: Option<PathBuf>,
    notes: Vec<String>,
    started_ranks: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub run_dir: PathBuf,
    pub step: String,
    pub launch: Launch,
    pub plan: Plan,
    pub settings: Settings,
}

impl Proposal {
    /// Where Slurm names the nodes, this registers the step first: starting MPI may itself hang or abort.
    pub fn announce(
        run_dir: PathBuf,
        flags: &Flags,
        srun: Option<SrunTask>,
        settings: Settings,
        notes: Vec<String>,
    ) -> Result<Proposal> {
        let step = flags
            .common
            .step
            .clone()
            .or(srun.as_ref().map(|srun| srun.step_id(SUITE)))
            .unwrap_or_else(|| task::fresh_step_id(SUITE));
        let started_ranks = srun.as_ref().map(|srun| srun.tasks).or(task::mpirun_ranks());
        if let Some(srun) = srun {
            // Open MPI would abort with status 1, which is our code for a failed cluster.
            let has_pmi = std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with("PMI"));
            let needs_pmi = Ranks::library().is_some_and(|library| library.starts_with("Open MPI"));
            ensure!(
                has_pmi || !needs_pmi,
                "srun gave the ranks no way to find each other: add --mpi=pmix, or use `cvs run fabric`"
            );
            // An error comes again once MPI is up, where all ranks learn of it.
            let _ = task::join_step(&run_dir, &step, &Launch::now(SUITE, srun.nodes, task::arguments()));
        }
        Ok(Proposal {
            run_dir,
            step,
            settings,
            continues: flags.continues,
            scopes: flags.scopes.clone(),
            notes,
            started_ranks,
        })
    }

    fn into_setup(self, mut endpoints: Vec<Endpoint>, campaign: &mut Campaign) -> Result<Setup> {
        let mut nodes: Vec<String> = endpoints.iter().map(|endpoint| endpoint.node.clone()).collect();
        nodes.sort();
        nodes.dedup();
        if let Some(path) = &self.scopes {
            let scopes = flags::scopes(path, &nodes)?;
            endpoints
                .iter_mut()
                .for_each(|endpoint| endpoint.switches = vec![scopes[&endpoint.node].clone()]);
        }
        if self.continues {
            let earlier = serde_json::Deserializer::from_reader(std::io::stdin().lock()).into_iter().next();
            *campaign = earlier.context("the earlier results did not arrive")??;
        }
        let settings = campaign.settings.clone();
        // JSON readers in other languages keep 53 bits.
        let seed = RandomState::new().hash_one(&self.step) >> 11;
        let plan = Plan {
            endpoints,
            config: serde_json::to_value(&settings)?,
            seed,
            purpose: if self.continues { Purpose::Rerun } else { Purpose::Sweep },
            notes: self.notes,
            mpi_library: Ranks::library(),
        };
        Ok(Setup {
            run_dir: self.run_dir,
            step: self.step,
            launch: Launch::now(SUITE, nodes, task::arguments()),
            plan,
            settings,
        })
    }
}

impl Setup {
    /// Every rank gets the same set-up, or the same error. Only rank 0's campaign has the earlier results.
    pub fn agree(ranks: &Ranks, proposal: Proposal, writer: &SharedWriter) -> Result<(Setup, Campaign)> {
        let started = proposal.started_ranks.unwrap_or(ranks.size());
        ensure!(
            started == ranks.size(),
            "{started} ranks were started, but MPI joined {}. Use srun --mpi=pmix, or the mpirun of the MPI that we were built with",
            ranks.size()
        );
        let node = task::node_name();
        let own = Endpoint {
            switches: task::switches(&node),
            line_rate_gbit_per_s: survey::line_rate(SYSFS_DEADLINE),
            ..Endpoint::of_node(&node)
        };
        let all = ranks.gather(&(own, task::host_name()))?;
        let mut campaign = Campaign::new(proposal.settings.clone());
        let setup = ranks.decide(|| {
            proposal.into_setup(name_endpoints(all), &mut campaign).map_err(|error| format!("{error:#}"))
        })?;
        let setup: Setup = setup.map_err(anyhow::Error::msg)?;

        let node = &setup.plan.endpoints[ranks.rank() as usize].node;
        let open = || {
            let step = task::join_step(&setup.run_dir, &setup.step, &setup.launch)?;
            if ranks.rank() == 0 {
                step.agree_on(&setup.plan)?;
            }
            step.rank_writer(node, ranks.rank())
        };
        let opened = ranks.agree(node, open())?;
        *writer.lock().expect("a panic aborts") = Some(opened);
        Ok((setup, campaign))
    }
}

/// Takes each rank's endpoint and host name.
fn name_endpoints(mut ranks: Vec<(Endpoint, String)>) -> Vec<Endpoint> {
    // Some mpiruns copy the first node's Slurm variables to every host.
    let mut host_of = BTreeMap::new();
    if ranks
        .iter()
        .any(|(endpoint, host)| *host_of.entry(endpoint.node.clone()).or_insert(host.clone()) != *host)
    {
        for (endpoint, host) in &mut ranks {
            (endpoint.node, endpoint.switches) = (host.clone(), Vec::new());
        }
    }
    let mut sharing: BTreeMap<String, usize> = BTreeMap::new();
    ranks.iter().for_each(|(endpoint, _)| *sharing.entry(endpoint.node.clone()).or_default() += 1);
    let named = |(rank, (endpoint, _)): (usize, (Endpoint, String))| Endpoint {
        device: (sharing[&endpoint.node] > 1).then(|| format!("rank{rank}")),
        ..endpoint
    };
    ranks.into_iter().enumerate().map(named).collect()
}
