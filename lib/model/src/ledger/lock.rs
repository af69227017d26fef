//! One writer at a time, on any shared file system.
//!
//! `flock` is local or refused on many NFS and Lustre mounts, so this needs only an exclusive create, and no common clock.
//! The holder is whoever made the file with the highest number. It keeps that file changing, and marks it free at the
//! end. A file that is free or has stopped changing is never removed to take the lock: the next number is created.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const FREE: &str = "free";
const BEATS: u32 = 20;

pub struct Lock {
    directory: PathBuf,
    number: u64,
    heart: Option<(Sender<()>, JoinHandle<()>)>,
}

fn numbers(directory: &Path) -> Result<Vec<u64>> {
    let entries = fs::read_dir(directory).with_context(|| format!("cannot list {}", directory.display()))?;
    Ok(entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

fn highest(directory: &Path) -> Result<u64> {
    Ok(numbers(directory)?.into_iter().max().unwrap_or(0))
}

impl Lock {
    /// A holder that gives no sign for `patience` is taken for dead.
    pub(super) fn take(directory: &Path, patience: Duration, longest_wait: Duration) -> Result<Lock> {
        let path = |number: u64| directory.join(number.to_string());
        let (started, mut last) = (Instant::now(), (None, Instant::now()));
        loop {
            let number = highest(directory)?;
            let sign = Some((number, fs::read_to_string(path(number)).unwrap_or_default()));
            let is_free = number == 0 || sign.as_ref().is_some_and(|(_, text)| text == FREE);
            if sign != last.0 {
                last = (sign, Instant::now());
            }
            if is_free || last.1.elapsed() > patience {
                match File::create_new(path(number + 1)) {
                    // A client's cache may have hidden a higher one, and creating a file refreshes it.
                    Ok(_) if highest(directory)? == number + 1 => {
                        let older = numbers(directory)?.into_iter().filter(|older| *older <= number);
                        older.for_each(|older| drop(fs::remove_file(path(older))));
                        return Ok(Lock::held(directory, number + 1, patience / BEATS));
                    }
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                        return Err(error).context(format!("cannot write in {}", directory.display()));
                    }
                    _ => {}
                }
            }
            ensure!(
                started.elapsed() < longest_wait,
                "another cvs has held {} for {} s, and is still at work; try again later",
                path(number).display(),
                longest_wait.as_secs()
            );
            thread::sleep(patience / BEATS / 10);
        }
    }

    fn held(directory: &Path, number: u64, beat: Duration) -> Lock {
        let (path, (stop, stopped)) = (directory.join(number.to_string()), mpsc::channel());
        let heart = thread::spawn(move || {
            let mut beats = 0_u64;
            while stopped.recv_timeout(beat) == Err(RecvTimeoutError::Timeout) {
                beats += 1;
                let _ = fs::write(&path, beats.to_string());
            }
            let _ = fs::write(&path, FREE);
        });
        Lock { directory: directory.into(), number, heart: Some((stop, heart)) }
    }

    /// A process that was stopped for long has lost the lock, and must change nothing more.
    pub fn check(&self) -> Result<()> {
        ensure!(highest(&self.directory)? == self.number, "this process stalled, and another has taken over");
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((stop, heart)) = self.heart.take() {
            drop(stop);
            let _ = heart.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    #[test]
    fn racing_writers_lose_no_update() {
        let directory = tempfile::tempdir().unwrap();
        let count = directory.path().join("count");
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    let _lock = Lock::take(directory.path(), Duration::from_secs(20), LONG).unwrap();
                    let before = fs::read_to_string(&count).unwrap_or_default();
                    thread::sleep(Duration::from_millis(20));
                    fs::write(&count, before + "x").unwrap();
                });
            }
        });
        assert_eq!(fs::read_to_string(&count).unwrap(), "xxxx");
        assert_eq!(numbers(directory.path()).unwrap(), [4]);
    }

    #[test]
    fn a_silent_holder_loses_the_lock_and_learns_of_it() {
        let directory = tempfile::tempdir().unwrap();
        let stalled = Lock::take(directory.path(), 100 * LONG, LONG).unwrap();
        let refusal = Lock::take(directory.path(), LONG, Duration::ZERO).err().unwrap().to_string();
        assert!(refusal.contains("is still at work") && stalled.check().is_ok(), "{refusal}");
        let next = Lock::take(directory.path(), Duration::from_millis(50), LONG).unwrap();
        assert!(stalled.check().is_err());
        drop(stalled);
        assert!(next.check().is_ok());
    }
}
