//! Why a user's job died: from Slurm's word, the job's output and its nodes to a finding.

mod first_cause;
mod job;
pub mod log;
pub mod many;
mod ranks;
mod sights;
#[cfg(test)]
mod tests;

use cvs_judge::{Measurement, Observation, Seen, Style};
use cvs_model::record::Record;
use cvs_model::rundir::Step;
use itertools::Itertools;

use crate::observed::{self, Results};
pub use job::named_nodes;
pub use sights::COUNTERS;

pub const SUITE: &str = "why";

pub fn observe(steps: &[&Step]) -> Results {
    Results::of(steps.iter().flat_map(|step| of_step(step)))
}

fn of_step(step: &Step) -> Vec<Measurement<'static>> {
    let (launch, mut jobs, mut all) = (&step.launch, Vec::new(), Vec::new());
    for record in observed::records(step) {
        let mut test = Measurement::new(SUITE, "job", Style::Facts, launch);
        match record {
            Record::Job(job) => {
                let nodes = job.slurm.as_ref().map(|slurm| &slurm.nodes).filter(|nodes| !nodes.is_empty());
                test.test.key.case = job.slurm.as_ref().map_or(job.logs.join(","), |slurm| slurm.id.clone());
                (test.observations, test.events) = job::observe(job, nodes.unwrap_or(&launch.nodes));
                jobs.push(&**job);
            }
            // It follows the failed jobs of the same days.
            Record::SoundJobs(sound) => {
                let nodes = sound.0.values().flat_map(|own| own.nodes.keys()).unique();
                test = test
                    .with(nodes.map(|node| Observation::of_node(node, Seen::Whole, "jobs ended well on it")));
                test.events = many::suspects(&jobs, sound);
            }
            _ => continue,
        }
        all.push(test);
    }
    all
}
