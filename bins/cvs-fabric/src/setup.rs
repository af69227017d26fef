//! Before anything is measured, rank 0 makes the plan.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Result, ensure};
use cvs_launch::{flags, resume, task};
use cvs_model::hostlist;
use cvs_model::plan::{Endpoint, Purpose};
use cvs_model::round_file::Names;
use cvs_ranks::world::JointStep;
use cvs_suites::fabric::{Carrier, Pairing, Pass, Settings, Shape, SweepResults, Test, trials};
use serde::{Deserialize, Serialize};

use crate::flags::Flags;

/// It gives a million values.
const MOST_GPUS_EACH_WITH_EACH: usize = 1024;

#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub step: JointStep,
    pub settings: Settings,
    pub timeout: Duration,
    /// The name under which the launches of all rails find each other.
    pub meeting: Option<String>,
    only_sweep: bool,
    /// Those that failed in an earlier launch, by rank.
    pub failed_gpus: Vec<Vec<String>>,
}

/// Names are checked against the `ends` and the `scopes` where those are known.
pub fn read_round_files(
    flags: &Flags,
    settings: &mut Settings,
    ends: Option<&[String]>,
    scopes: Option<&[String]>,
) -> Result<()> {
    let is_paired = settings.tests.iter().any(|test| matches!(test.shape(), Shape::Pairs | Shape::Laps));
    if let Some(path) = flags.fromfile.as_ref().filter(|_| is_paired) {
        settings.pairing = Pairing::Listed(flags::round_file(path, &Names { noun: "node", known: ends })?);
    }
    if let Some(path) = flags.scope_order.as_ref().filter(|_| settings.tests.contains(&Test::Bisection)) {
        settings.scope_order = flags::round_file(path, &Names { noun: "scope", known: scopes })?;
    }
    Ok(())
}

/// The nodes of the Slurm job, if there is one.
pub fn job_nodes() -> Vec<String> {
    task::variable("SLURM_JOB_NODELIST").and_then(|list| hostlist::expand(&list).ok()).unwrap_or_default()
}

fn add_round_files(flags: &Flags, settings: &mut Settings, endpoints: &[Endpoint]) -> Result<()> {
    let (ends, job) = (Vec::from_iter(endpoints.iter().map(Endpoint::to_string)), job_nodes());
    // A supervisor may have dropped some of the job's nodes. They are passed over, and the others keep their numbers.
    if flags.common.step.is_some() && job.len() > ends.len() && ends.iter().all(|end| job.contains(end)) {
        return read_round_files(flags, settings, Some(&job), None);
    }
    let scopes = Vec::from_iter(trials::scopes(endpoints).into_iter().map(|scope| scope.name));
    read_round_files(flags, settings, Some(&ends), Some(&scopes))
}

impl Setup {
    /// The results of earlier launches, if there are any, take the place of `results`.
    pub fn new(flags: &Flags, mut step: JointStep, results: &mut SweepResults) -> Result<Setup> {
        let plan = &mut step.plan;
        share_out_gpus(&mut plan.endpoints);
        match resume::receive(&flags.common)? {
            Some(earlier) => *results = earlier,
            None => add_round_files(flags, &mut results.settings, &plan.endpoints)?,
        }
        results.begin_launch(&plan.endpoints);
        plan.endpoints.iter_mut().zip(results.ranks()).for_each(|(own, known)| own.gpus = known.gpus);
        let settings = results.settings.clone();
        let gpus: usize = plan.endpoints.iter().map(|endpoint| endpoint.gpus.len()).sum();
        let is_each_with_each =
            |&test: &Test| test.carrier() == Carrier::Gpu && settings.is_all_pairs(test) && !settings.bygpu;
        ensure!(
            gpus <= MOST_GPUS_EACH_WITH_EACH || !settings.tests.iter().any(is_each_with_each),
            "each of {gpus} GPUs with each other makes too many values to judge; add -z, or --sparse"
        );
        // JSON readers in other languages keep 53 bits.
        plan.seed = RandomState::new().hash_one(&step.id) >> 11;
        plan.config = serde_json::to_value(&settings)?;
        plan.purpose = if flags.common.continues { Purpose::Rerun } else { Purpose::Sweep };
        Ok(Setup {
            step,
            settings,
            timeout: flags.timeout,
            meeting: flags.meeting.clone(),
            only_sweep: flags.only_sweep,
            failed_gpus: results.failed_gpus(),
        })
    }

    pub fn passes(&self, test: Test) -> Vec<Pass> {
        if self.only_sweep { vec![Pass::Sweep] } else { self.settings.passes(test) }
    }
}

/// A GPU that several ranks see goes to the one that has fewest so far.
fn share_out_gpus(endpoints: &mut [Endpoint]) {
    let mut seen_by: BTreeMap<(String, String), Vec<usize>> = BTreeMap::new();
    for (rank, Endpoint { node, gpus, .. }) in endpoints.iter_mut().enumerate() {
        gpus.drain(..).for_each(|gpu| seen_by.entry((node.clone(), gpu)).or_default().push(rank));
    }
    for ((_, gpu), ranks) in seen_by {
        let fewest = ranks.into_iter().min_by_key(|&rank| endpoints[rank].gpus.len());
        endpoints[fewest.expect("some rank saw it")].gpus.push(gpu);
    }
}
