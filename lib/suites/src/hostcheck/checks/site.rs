//! Checks that a site adds in its config: a mount, free space, or a command.

use anyhow::Result;
use cvs_judge::finding::Kind;
use cvs_model::config::{Section, value};
use cvs_model::host::{Probe, Sighting, SiteCheck};
use cvs_model::reading::GapKind;
use cvs_model::size;

use crate::hostcheck::node::Node;
use crate::hostcheck::outcome::{Judged, Outcome, fail, pass, unknown};

pub const NAME: &str = "site_checks";
const USUAL_SECONDS: u32 = 5;

pub fn load(host: &mut Section) -> Result<Vec<SiteCheck>> {
    let mut checks: Vec<SiteCheck> = Vec::new();
    for mut entry in host.sections(NAME)? {
        let (mount, path, command) = (
            entry.get("mount", value::text)?,
            entry.get("path", value::text)?,
            entry.get("command", value::text)?,
        );
        let least_free_bytes = entry.get("min_free", size::parse)?;
        let (usual_name, probe) = match (mount, path, command) {
            (Some(path), None, None) => {
                (path.clone(), Probe::Directory { path, is_a_mount: true, least_free_bytes })
            }
            (None, Some(path), None) => {
                (path.clone(), Probe::Directory { path, is_a_mount: false, least_free_bytes })
            }
            (None, None, Some(script)) if least_free_bytes.is_none() => {
                (script.clone(), Probe::Command(script))
            }
            _ => {
                return Err(
                    entry.complaint("give one of mount, path and command; min_free goes with the first two")
                );
            }
        };
        let name = entry.get("name", value::text)?.unwrap_or(usual_name);
        if checks.iter().any(|other| other.name == name) {
            return Err(entry.complaint(&format!("two checks are called \"{name}\"; give each a name")));
        }
        checks.push(SiteCheck {
            name,
            probe,
            seconds: entry.get("timeout", value::at_least_one)?.unwrap_or(USUAL_SECONDS),
        });
        entry.finish_strictly()?;
    }
    Ok(checks)
}

fn judge(probe: &Probe, seen: &Sighting) -> Outcome {
    match (probe, seen) {
        (Probe::Directory { is_a_mount: true, .. }, Sighting::Directory { is_a_mount: false, .. }) => {
            fail("it is not mounted")
        }
        (Probe::Directory { least_free_bytes, .. }, Sighting::Directory { free_bytes, .. }) => {
            match least_free_bytes.filter(|least| free_bytes < least) {
                Some(least) => fail(format!("under {} is free", size::format(least))),
                None => pass("it answers, and has room"),
            }
            .found(format!("{:.1} GiB", *free_bytes as f64 / f64::from(1 << 30)))
        }
        (Probe::Command(_), Sighting::Command { status: 0, .. }) => pass("the command succeeded"),
        (Probe::Command(_), Sighting::Command { status, last_line }) => {
            fail(format!("status {status}: {last_line}").trim_end_matches(": "))
        }
        _ => unknown("the run made another kind of check under this name"),
    }
}

pub fn all(node: &Node) -> Judged {
    let outcome = |check: &SiteCheck| match node.host.site.get(&check.name) {
        Some(Ok(seen)) => judge(&check.probe, seen),
        Some(Err(gap)) if gap.kind == GapKind::Failed => fail(&gap.reason),
        Some(Err(gap)) => unknown(&gap.reason),
        None => unknown("it was not made in this run, or on a capture"),
    };
    Ok(node.config.site_checks.iter().map(|check| outcome(check).on(Kind::Node, &check.name)).collect())
}
