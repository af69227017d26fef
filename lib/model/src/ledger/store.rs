//! The ledger's directory. Every file appears whole or not at all, so readers and those who only add need no lock.
//!
//! ```text
//! ledger.json     all that is known
//! inbox/          visits that it does not have yet
//! jobs/NAME/      the run directory of a job that has not been collected
//! runs/NAME/      the same afterwards, for a while
//! notified.json   the last notice that --notify has taken
//! lock/
//! ```

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::content::Ledger;
use super::lock::Lock;
use super::visit::{Errand, Visit};
use crate::rundir::{file_stem, read_bytes};
use crate::terminal;

const FORMAT: u32 = 1;

const LEDGER: &str = "ledger.json";
const NOTIFIED: &str = "notified.json";
const ERRAND: &str = "errand.json";
const DIRECTORIES: [&str; 4] = ["inbox", "jobs", "runs", "lock"];
const PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

/// `None` where there is no such file.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let name = path.display();
    let bytes = match read_bytes(path) {
        Err(_) if path.try_exists().is_ok_and(|exists| !exists) => return Ok(None),
        bytes => bytes.map_err(|error| anyhow!("{name} {error:#}"))?,
    };
    let file = serde_json::from_slice::<Versioned<T>>(&bytes);
    // A later format need not parse as this one.
    let format = file.as_ref().map(|file| file.format);
    let format = format.or_else(|_| serde_json::from_slice(&bytes).map(|file: Version| file.format));
    if let Ok(format @ (0 | 2..)) = format {
        anyhow::bail!(
            "{name} has format {format}, and this version reads format {FORMAT}; use a later version"
        );
    }
    Ok(Some(
        file.with_context(|| format!("{name} is damaged; restore it, or remove it to go without it"))?
            .content,
    ))
}

fn write(path: &Path, content: &impl Serialize, lock: Option<&Lock>) -> Result<()> {
    let cannot = || format!("cannot write {}", path.display());
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(path))
        .with_context(cannot)?;
    let bytes = serde_json::to_vec(&Versioned { format: FORMAT, content })?;
    draft.write_all(&bytes).and_then(|()| draft.as_file().sync_all()).with_context(cannot)?;
    lock.map(Lock::check).transpose()?;
    draft.persist(path).map(drop).with_context(cannot)
}

pub struct Saved {
    pub ledger: Ledger,
    /// Oldest first, with their files. The ledger may have some of them already.
    pub waiting: Vec<(PathBuf, Visit)>,
}

pub struct Store {
    pub path: PathBuf,
}

impl Store {
    pub fn is_at(path: &Path) -> bool {
        path.join(LEDGER).exists() || (path.join("inbox").is_dir() && path.join("lock").is_dir())
    }

    pub fn open(path: &Path) -> Result<Store> {
        ensure!(
            Store::is_at(path),
            "{} holds no ledger; give the directory that --state named",
            path.display()
        );
        Ok(Store { path: std::path::absolute(path)? })
    }

    pub fn create(path: &Path) -> Result<Store> {
        let name = path.display();
        ensure!(!path.join("run.json").exists(), "{name} is a run directory; give --state one of its own");
        let made = DIRECTORIES.iter().try_for_each(|directory| fs::create_dir_all(path.join(directory)));
        made.with_context(|| {
            format!("cannot use {name} for the ledger; give --state one that you can write to")
        })?;
        Store::open(path)
    }

    pub fn lock(&self) -> Result<Lock> {
        Lock::take(&self.path.join("lock"), PATIENCE, LONGEST_WAIT)
    }

    /// Less drafts, whose names start with a dot.
    fn names(&self, directory: &str) -> Result<Vec<String>> {
        let path = self.path.join(directory);
        let entries = match fs::read_dir(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.with_context(|| format!("cannot list {}", path.display()))?,
        };
        let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        Ok(names.filter(|name| !name.starts_with('.')).sorted().collect())
    }

    /// It takes the place of a waiting visit of the same name. Gives how many are waiting.
    pub fn add(&self, name: &str, visit: &Visit) -> Result<usize> {
        write(&self.path.join("inbox").join(file_stem(name, 0) + ".json"), visit, None)?;
        Ok(self.names("inbox")?.len())
    }

    pub fn read(&self) -> Result<Saved> {
        // The inbox comes first: a visit that leaves it meanwhile is then in the ledger.
        let waiting = |name: String| {
            let path = self.path.join("inbox").join(name);
            let visit = read::<Visit>(&path).inspect_err(|error| terminal::warn(format!("{error:#}")));
            Some((path, visit.ok()??))
        };
        let waiting = self.names("inbox")?.into_iter().filter_map(waiting);
        let waiting = waiting.sorted_by_key(|(_, visit)| visit.time).collect();
        Ok(Saved { ledger: read(&self.path.join(LEDGER))?.unwrap_or_default(), waiting })
    }

    pub fn save(&self, ledger: &Ledger, lock: &Lock) -> Result<()> {
        write(&self.path.join(LEDGER), ledger, Some(lock))
    }

    pub fn notified(&self) -> Result<u64> {
        Ok(read(&self.path.join(NOTIFIED))?.unwrap_or(0))
    }

    pub fn set_notified(&self, id: u64, lock: &Lock) -> Result<()> {
        write(&self.path.join(NOTIFIED), &id, Some(lock))
    }

    pub fn job_dir(&self, name: &str) -> PathBuf {
        self.path.join("jobs").join(name)
    }

    pub fn run_dir(&self, name: &str) -> PathBuf {
        self.path.join("runs").join(name)
    }

    pub fn jobs(&self) -> Result<Vec<String>> {
        self.names("jobs")
    }

    pub fn runs(&self) -> Result<Vec<String>> {
        self.names("runs")
    }

    pub fn begin_job(&self, name: &str, errand: &Errand, lock: &Lock) -> Result<()> {
        let directory = self.job_dir(name);
        fs::create_dir_all(&directory).with_context(|| format!("cannot create {}", directory.display()))?;
        write(&directory.join(ERRAND), errand, Some(lock))
    }

    pub fn errand(&self, name: &str) -> Result<Option<Errand>> {
        read(&self.job_dir(name).join(ERRAND))
    }

    /// Removes the drafts of writers that were killed long ago.
    pub fn remove_old_drafts(&self) {
        let entries = [self.path.clone(), self.path.join("inbox")].into_iter().flat_map(fs::read_dir);
        for entry in entries.flatten().flatten() {
            let age =
                entry.metadata().and_then(|own| own.modified()).ok().and_then(|time| time.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(".tmp") && age > Some(12 * LONGEST_WAIT) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_or_damaged_ledger_is_refused_and_a_damaged_visit_costs_only_itself() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::create(directory.path()).unwrap();
        store.add("../a", &Visit { time: 7, ..Visit::default() }).unwrap();
        fs::write(directory.path().join("inbox/torn.json"), "{").unwrap();
        assert_eq!(store.read().unwrap().waiting.iter().map(|(_, visit)| visit.time).collect_vec(), [7]);
        for (text, refusal) in
            [(r#"{"format": 2, "content": 1}"#, "has format 2"), ("", "is damaged; restore it")]
        {
            fs::write(directory.path().join(LEDGER), text).unwrap();
            assert!(store.read().err().unwrap().to_string().contains(refusal));
        }
    }
}
