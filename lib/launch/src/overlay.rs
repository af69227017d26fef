//! The directory, in the node's `$TMPDIR`, that takes what a container of Apptainer writes into its image.

use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use cvs_node::child::{self, CommandLine};

use crate::task::node_name;

fn path(job: &str) -> PathBuf {
    std::env::temp_dir().join(format!("{job}overlay-{}@{}", nix::unistd::getuid(), node_name()))
}

/// Anyone may put a directory or a link of that name there.
fn is_ours(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_dir() && found.uid() == nix::unistd::getuid().as_raw())
}

pub fn create(job: &str) -> Result<()> {
    let path = path(job);
    if is_ours(&path) {
        return Ok(());
    }
    fs::DirBuilder::new().mode(0o700).create(&path).with_context(|| format!("cannot make {}", path.display()))
}

pub fn flag(job: &str) -> String {
    let path = path(job);
    if is_ours(&path) { format!("--overlay={}", path.display()) } else { "--writable-tmpfs".into() }
}

/// Gives the names of those that it removed.
pub fn remove(is_due: impl Fn(&str) -> bool, deadline: Duration) -> Vec<String> {
    let all = fs::read_dir(std::env::temp_dir()).into_iter().flatten().flatten();
    let names = all.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()));
    // The kernel leaves a directory in it that not even its owner may enter.
    let script = ["sh", "-c", r#"chmod -R u+rwX "$1"; rm -rf "$1""#, "sh"];
    let removes = |path: &Path| {
        child::answer(&CommandLine::new(script).with([path.display().to_string()]), deadline).is_ok()
    };
    let removed = names.filter(|(name, path)| is_due(name) && is_ours(path) && removes(path));
    removed.map(|(name, _)| name).collect()
}
