//! Starting work and knowing where it runs: Slurm, MPI launchers, the supervisor and the shared flags.

pub mod build;
pub mod container;
pub mod driver;
pub mod estimate;
pub mod flags;
pub mod greeting;
pub mod identity;
pub mod import;
pub mod launcher;
pub mod lookout;
pub mod observer;
mod overlay;
pub mod partition;
pub mod paths;
pub mod progress;
pub mod resume;
pub mod retest;
pub mod roll_call;
pub mod slurm;
pub mod supervisor;
pub mod task;
pub mod topology;
mod verbs;
pub mod verdict;
pub mod view;
