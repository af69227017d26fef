//! The built binaries, as users run them: alone, under MPI, on a real Slurm cluster, and in a browser.

mod bad_input;
mod diagnosis;
mod fabric_gpu;
mod fabric_groups;
mod fabric_local;
mod fabric_rails;
mod health;
mod history;
mod host_checks;
mod host_corpus;
mod host_live;
mod host_node;
mod host_peers;
mod ibperf;
mod page;
mod pitfalls;
mod rccl;
mod report;
mod slurm;
mod snapshot;
mod support;
mod survival;
mod train;
