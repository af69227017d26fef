//! Keeping watch with Slurm alone: `cvs patrol`, `cvs prove`, and the prolog's `cvs drain`.

pub mod drain;
mod jobs;
mod notify;
pub mod prove;
pub mod round;
