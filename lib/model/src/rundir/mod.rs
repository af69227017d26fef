//! The run directory, which is the interface between the binaries. `docs/results.md` has its layout.

mod format_1;
mod layout;
mod read;
mod write;

pub use layout::{FORMAT, is_file_of};
pub(crate) use layout::{file_stem, read_bytes};
pub use read::{RankFile, Run, Step};
pub use write::{RankWriter, StepDir, expect, snapshot_path};
