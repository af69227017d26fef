//! What MPI ranks must see to before they measure: that they are one world, and who each of them is.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cvs_model::plan::Endpoint;

/// For a task of `srun`. Open MPI would abort with status 1, which is our code for a failed cluster.
pub fn check_pmi(library: Option<String>, suite: &str) -> Result<()> {
    let has_pmi = std::env::vars_os().any(|(name, _)| name.to_string_lossy().starts_with("PMI"));
    let needs_pmi = library.is_some_and(|library| library.starts_with("Open MPI"));
    ensure!(
        has_pmi || !needs_pmi,
        "srun gave the ranks no way to find each other: add --mpi=pmix, or use `cvs run {suite}`"
    );
    Ok(())
}

pub fn check_size(started: Option<u32>, joined: u32) -> Result<()> {
    let started = started.unwrap_or(joined);
    ensure!(
        started == joined,
        "{started} ranks were started, but MPI joined {joined}. Use srun --mpi=pmix, or the mpirun of the MPI that we were built with"
    );
    Ok(())
}

/// Takes each rank's endpoint and host name.
pub fn name_endpoints(mut ranks: Vec<(Endpoint, String)>) -> Vec<Endpoint> {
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
