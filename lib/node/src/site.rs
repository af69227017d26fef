//! A site's own checks. They run side by side, and none is awaited beyond its limit.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cvs_model::host::{Probe, Sighting, SiteCheck};
use cvs_model::reading::{Gap, GapKind, Reading};
use cvs_model::text::shortened;

use crate::child::{Child, CommandLine, Event, shell_status};

fn look(probe: &Probe, limit: Duration) -> Result<Sighting> {
    match probe {
        Probe::Directory { path, .. } => {
            // Going into it has an automounter mount it.
            let real = std::fs::canonicalize(format!("{path}/.")).with_context(|| path.clone())?;
            let (room, mounts) =
                (nix::sys::statvfs::statvfs(&real)?, std::fs::read_to_string("/proc/self/mounts")?);
            let wanted = real.display().to_string().replace(' ', "\\040");
            let is_a_mount = mounts.lines().any(|line| matches!(Vec::from_iter(line.split(' '))[..], [_, place, kind, ..] if place == wanted && kind != "autofs"));
            Ok(Sighting::Directory {
                is_a_mount,
                free_bytes: room.blocks_available().saturating_mul(room.fragment_size()),
            })
        }
        Probe::Command(script) => {
            let (mut child, started, mut last_line) =
                (Child::spawn(&CommandLine::new(["/bin/sh", "-c", script]))?, Instant::now(), String::new());
            while started.elapsed() < limit {
                match child.next(Duration::from_millis(50)) {
                    Some(Event::Stdout(line) | Event::Stderr(line)) if !line.trim().is_empty() => {
                        last_line = shortened(line.trim(), 200)
                    }
                    Some(Event::Ended(status)) => {
                        return Ok(Sighting::Command { status: shell_status(status), last_line });
                    }
                    _ => {}
                }
            }
            child.kill();
            anyhow::bail!(late(limit))
        }
    }
}

fn late(limit: Duration) -> String {
    format!("it did not answer within {} s", limit.as_secs())
}

/// Starts them, and gives what waits for their results, and tells whether one is still blocked.
pub fn start(
    checks: &[SiteCheck],
    most: Duration,
) -> impl FnOnce() -> (BTreeMap<String, Reading<Sighting>>, bool) + use<> {
    let started = Instant::now();
    let start_one = |check: &SiteCheck| {
        let ((sender, receiver), probe, limit) =
            (mpsc::channel(), check.probe.clone(), Duration::from_secs(check.seconds.into()).min(most));
        std::thread::spawn(move || {
            sender.send(look(&probe, limit).map_err(|error| format!("{error:#}"))).is_ok()
        });
        (check.name.clone(), receiver, limit)
    };
    let running = Vec::from_iter(checks.iter().map(start_one));
    move || {
        let (mut seen, mut is_blocked) = (BTreeMap::new(), false);
        for (name, receiver, limit) in running {
            let answer =
                receiver.recv_timeout((limit + Duration::from_millis(500)).saturating_sub(started.elapsed()));
            is_blocked |= answer.is_err();
            seen.insert(
                name,
                answer.unwrap_or(Err(late(limit))).map_err(|reason| Gap::new(GapKind::Failed, reason)),
            );
        }
        (seen, is_blocked)
    }
}
