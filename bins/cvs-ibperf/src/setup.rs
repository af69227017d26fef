//! Before anything runs, the ranks agree on one plan.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use cvs_launch::estimate::Estimate;
use cvs_launch::resume;
use cvs_launch::supervisor::shell_line;
use cvs_model::hostlist;
use cvs_model::plan::Endpoint;
use cvs_model::text::{counted, printable};
use cvs_model::tool_version::ToolVersion;
use cvs_ranks::Ranks;
use cvs_ranks::world::JointStep;
use cvs_suites::ibperf::nics::{self, NodeNics};
use cvs_suites::ibperf::pairing::Sweep;
use cvs_suites::ibperf::plan::{Case, Nic, Pairing, Settings};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::local_node::LocalNode;
use crate::perftest::{self, FIRST_PORT};

/// To start perftest, connect it and end it.
const SECONDS_AROUND_A_RUN: u64 = 3;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub step: JointStep,
    pub settings: Settings,
    /// By rank, the runs that it can have at once. perftest polls, and software RDMA takes all the CPUs.
    pub seats: Vec<usize>,
    /// By rank.
    addresses: Vec<IpAddr>,
}

fn is_software(nics: &[Nic]) -> bool {
    !nics.is_empty() && nics.iter().all(|nic| nic.pci_id.is_none())
}

impl Setup {
    /// Every rank gets the same set-up, or the same error.
    pub fn agree(ranks: &Ranks, local: &LocalNode, step: JointStep) -> Result<Setup> {
        let version = local.perftest.as_ref().ok().and_then(|perftest| perftest.version.clone());
        let (all, cpus, versions) =
            ranks.gather(&(local.node_nics.clone(), local.cpus.len(), version))?.into_iter().multiunzip();
        let plan = |step| Setup::new(local, step, all, cpus, versions);
        let mut setup = step.agree(ranks, Endpoint::default(), local.flags.scopes.as_deref(), plan)?;
        if setup.step.launch.nodes.len() > 1 {
            let addresses = ranks.gather(&ranks.agree(local.address())?)?;
            setup.addresses = ranks.decide(|| addresses)?;
        }
        Ok(setup)
    }

    /// Takes each rank's NICs, its number of CPUs and its perftest's version.
    fn new(
        local: &LocalNode,
        mut step: JointStep,
        mut all: Vec<NodeNics>,
        cpus: Vec<usize>,
        versions: Vec<Option<ToolVersion>>,
    ) -> Result<Setup> {
        let (config, flags, endpoints) = (local.config, local.flags, &step.plan.endpoints);
        all.iter_mut().zip(endpoints).for_each(|(own, endpoint)| own.node.clone_from(&endpoint.node));
        let has = |cases: &[Case], pairing| cases.iter().any(|case| case.pairing == Some(pairing));
        let is_loopback = has(&config.cases(all.len() as u32, false), Pairing::Loopback);
        let (mut nics, remarks) = nics::of_cluster(all.clone(), is_loopback);
        for nic in &mut nics {
            let endpoint = &endpoints[nic.rank as usize];
            (nic.node, nic.switches) = (endpoint.node.clone(), endpoint.switches.clone());
        }
        let mut cases = config.cases(all.len() as u32, is_software(&nics));
        let finished: Vec<Case> = resume::receive(&flags.common)?.unwrap_or_default();
        cases.retain(|case| finished.iter().all(|done| done.id() != case.id()));

        let is_asked_for =
            flags.common.run.config.is_some() || config.memory.is_some() || is_loopback && all.len() > 1;
        let gaps = all.iter().flat_map(|own| own.gaps(&nics, is_asked_for)).collect();
        let real_nics = nics.iter().filter(|nic| nic.pci_id.is_some()).counts_by(|nic| nic.rank as usize);
        let cramped = real_nics.into_iter().filter(|&(rank, count)| count > cpus[rank]);
        let cramped = hostlist::fold(cramped.map(|(rank, _)| &all[rank].node));
        let leaves = endpoints.iter().unique_by(|endpoint| &endpoint.switches).count();
        let is_paired = |pairing| !nics.is_empty() && has(&cases, pairing);
        let remarks = remarks.into_iter().map(Some).chain([
            (!cramped.is_empty()).then(|| format!("The step has fewer CPUs than NICs on {cramped}, so the NICs took turns. Give the job whole nodes.")),
            (is_paired(Pairing::Leaves) && leaves < 2).then(|| "Only one leaf switch is known, so no pair is known to cross an uplink. --scopes names the leaves.".into()),
            (is_paired(Pairing::Neighbours) && leaves > 1).then(|| "perftest paired neighbours, which mostly share a leaf switch. --pairing leaves tests the uplinks.".into()),
            (config.gid_index.is_some() && nics.iter().any(|nic| !nic.is_roce && nic.problem.is_none())).then(|| "InfiniBand ports need no GID index, and were given none.".into()),
        ]);
        step.plan.notes.extend(remarks.flatten());
        let seats = cpus.into_iter().map(|cpus| if is_software(&nics) { 1 } else { cpus.max(1) }).collect();
        let (limits, rail_only) = (config.limits(), config.rail_only == Some(true));
        let versions = all.iter().zip(versions).filter(|(own, _)| !own.ports.is_empty());
        let versions = versions.filter_map(|(own, version)| Some((own.node.clone(), version?))).collect();
        let settings = Settings { cases, nics, limits, rail_only, gaps, versions, is_import: false };
        step.plan.config = serde_json::to_value(&settings)?;
        Ok(Setup { step, settings, seats, addresses: Vec::new() })
    }

    /// Where a client finds its server.
    pub fn address_for(&self, client: &Nic, server: &Nic) -> IpAddr {
        if client.node == server.node {
            Ipv4Addr::LOCALHOST.into()
        } else {
            self.addresses[server.rank as usize]
        }
    }
}

/// The plan of a dry run, for `ranks` nodes like this one.
pub fn describe(local: &LocalNode, ranks: u32) -> String {
    let (config, (own, notes)) = (local.config, nics::of_cluster(vec![local.node_nics.clone()], true));
    let mut lines = vec![format!("NICs on {}:", local.node_nics.node)];
    lines.extend(own.iter().map(|nic| match &nic.problem {
        Some(problem) => format!("  {}: {problem}", nic.name()),
        None => format!("  {}", nic.describe()),
    }));
    lines.extend(own.is_empty().then(|| "  none; each node finds its own".into()));
    lines.extend(notes.iter().chain(&local.node_nics.gpu_trouble).map(|note| format!("  {note}")));

    let cases = config.cases(ranks, is_software(&own));
    let example = Nic { device: "DEVICE".into(), port: 1, ..Nic::default() };
    let of_node = if own.is_empty() { vec![example] } else { own };
    let all =
        (0..ranks).cartesian_product(&of_node).map(|(rank, nic)| Nic { rank, ..nic.clone() }).collect_vec();
    let (able, mut time) = (Vec::from_iter(0..all.len()), Estimate::default());
    let (port, is_software) =
        (config.port.unwrap_or(FIRST_PORT), is_software(&of_node) && of_node[0].is_roce);
    let extent = format!("{} on {}", counted(cases.len(), "case"), counted(ranks as usize, "rank"));
    lines.push(format!("{extent}. Each server runs this, and its client adds the server's address:"));
    for case in &cases {
        let rounds = case.pairing.map_or(0, |pairing| Sweep::new(&all, &able, pairing).rounds()) as u64;
        let transfers = if case.queue_pairs.is_some() { perftest::length(config, case).as_secs() } else { 0 };
        let ways = 1 + u64::from(case.runs_both_ways_in_turn());
        let runs = rounds.max(1) * ways;
        time = time
            + Estimate { planned: (runs * transfers) as f64, guessed: (runs * SECONDS_AROUND_A_RUN) as f64 };
        let (command, _) = local.command(case, &of_node[0], port, is_software, false);
        lines.push(format!("  {}", shell_line(&command)));
    }
    lines.extend(config.limits().unused(&cases));
    time.tell();
    lines.push(format!("Estimated time, retests aside: {} s", time.seconds()));
    lines.iter().map(|line| printable(line)).join("\n")
}
