//! Reads a job's nodes for its time, with one task on each.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use cvs_launch::flags::carry;
use cvs_launch::launcher::first_words;
use cvs_launch::paths::resolved;
use cvs_launch::slurm::{self, Allocation};
use cvs_launch::task::sibling;
use cvs_model::hostlist;
use cvs_model::job::{Sight, SlurmJob};
use cvs_model::relay::Inbox;
use cvs_node::child::{Child, CommandLine};
use itertools::Itertools;

/// For Slurm to find the nodes free.
const QUEUE_SECONDS: u64 = 60;
/// For a node's reads, and as much again for srun.
const READS_SECONDS: u64 = 60;

/// Those of the job's nodes on which Slurm would start a task.
pub fn in_service(job: &SlurmJob) -> Vec<String> {
    let members = slurm::members().unwrap_or_default().into_iter().filter(slurm::Member::is_in_service);
    members.map(|member| member.name).filter(|name| job.nodes.contains(name)).collect()
}

/// The flags of `srun` or `salloc` that ask for these of the job's nodes.
pub fn request(job: &SlurmJob, nodes: &[String]) -> Vec<String> {
    let partition = Some(format!("--partition={}", job.partition)).filter(|_| !job.partition.is_empty());
    let of_nodes = [format!("--nodes={}", nodes.len()), format!("--nodelist={}", hostlist::fold(nodes))];
    partition.into_iter().chain(of_nodes).collect()
}

/// Nothing where we have no allocation, and `may_ask` for none.
pub fn read(
    job: &SlurmJob,
    may_ask: bool,
    config: Option<&Path>,
) -> Result<BTreeMap<String, Result<Sight, String>>> {
    // A task of srun cannot start a step.
    let allocation = Allocation::current().ok().flatten();
    let Some(start) = job.start.filter(|_| may_ask || allocation.is_some()) else {
        return Ok(BTreeMap::new());
    };
    let (nodes, lack) = match &allocation {
        Some(own) => (
            own.nodes.iter().filter(|node| job.nodes.contains(node)).cloned().collect(),
            "it is not in this allocation",
        ),
        None => (in_service(job), "Slurm starts no job on it"),
    };
    let mut sights = BTreeMap::from_iter(job.nodes.iter().map(|node| (node.clone(), Err(lack.into()))));
    if nodes.is_empty() {
        return Ok(sights);
    }
    let srun = allocation.map_or_else(|| own_job(job, &nodes), |own| own.on_each(&nodes));
    let [start, end] = [start, job.end.unwrap_or(super::slurm::now())].map(|time| time.to_string());
    let mut command = srun.with(["--chdir=/", &sibling("cvs-hostcheck")?, "--during", &start, &end]);
    command.arguments.extend(config.map(|path| format!("--config={}", resolved(path).display())));
    command.set.extend(config.map(|path| carry("CONFIG", path)).transpose()?.flatten());

    let (mut given, mut errors, mut inbox) = (BTreeMap::new(), String::new(), Inbox::default());
    let ending =
        Child::start(&command).follow_progress(Duration::from_secs(QUEUE_SECONDS + READS_SECONDS), |line| {
            errors.extend(
                [line, "\n"]
                    .into_iter()
                    .filter(|_| !Inbox::is_for_it(line))
                    .take(1000usize.saturating_sub(errors.len())),
            );
            let sight = inbox
                .take(line)
                .and_then(|(node, text)| Some((node.to_owned(), serde_json::from_str(&text).ok()?)));
            sight.is_some_and(|(node, sight)| given.insert(node, sight).is_none())
        });
    let why = first_words(&errors.lines().filter(|line| !line.contains(" queued and waiting")).join("\n"));
    let why = format!("it did not answer ({})", why.unwrap_or(ending.to_string()));
    sights.extend(nodes.into_iter().map(|node| (node.clone(), given.remove(&node).ok_or(why.clone()))));
    Ok(sights)
}

/// It takes one CPU a node, so that it fits beside other jobs.
fn own_job(job: &SlurmJob, nodes: &[String]) -> CommandLine {
    let wait = format!("--immediate={QUEUE_SECONDS}");
    let srun = [
        "srun",
        "--job-name=cvs-why",
        "--time=5",
        &wait,
        "--ntasks-per-node=1",
        "--mpi=none",
        "--no-kill",
        "--kill-on-bad-exit=0",
        "--wait=0",
    ];
    slurm::command(srun).with(request(job, nodes))
}
