//! The host checks: each node against the config, then against its peers.

mod checks;
mod classes;
mod config;
pub mod inventory;
pub mod kernel_log;
pub(crate) mod models;
pub(crate) mod node;
mod outcome;
pub mod preflight;
mod rows;
pub mod snapshot;

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding;
use cvs_judge::waiver::{self, Waiver};
use cvs_model::config::ConfigFile;
use cvs_model::host::Host;
use cvs_model::record::Record;
use cvs_model::rundir::{RankFile, Step};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

pub use checks::site::NAME as SITE_CHECKS;
pub use checks::{CHECKS, name_in_cvs, proper_name, usual};
pub use config::Config;
pub use inventory::{latest_surveys, usual_config};
use rows::{Row, Survey};

use crate::Overrides;

pub const SUITE: &str = "hostcheck";

/// What a step's plan holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub host: Config,
    pub waivers: Vec<Waiver>,
    /// The checks that were planned, so that a later version expects no more of a saved run.
    pub checks: Vec<String>,
    /// Those that a flag asked for.
    pub named: Vec<String>,
}

pub fn load_waivers(file: &ConfigFile) -> Result<Vec<Waiver>> {
    waiver::load(file, crate::terms::check_name)
}

/// The nodes of the steps that made every check, and not only some that were named.
pub(crate) fn wholly_checked<'a>(steps: &[&'a Step]) -> std::collections::BTreeSet<&'a String> {
    let is_whole = |step: &&Step| planned(step).is_some_and(|settings| settings.named.is_empty());
    crate::of_suite(steps, SUITE).into_iter().filter(is_whole).flat_map(|step| &step.launch.nodes).collect()
}

fn planned(step: &Step) -> Option<Settings> {
    Settings::deserialize(&step.plan.as_ref()?.config).ok()
}

/// Judges one node alone.
pub fn assess_node(name: &str, host: &Host, settings: &Settings) -> Assessment {
    conclude(&[Report { node: name, settings: settings.clone(), host: Ok(host) }], Vec::new())
}

pub(crate) fn assess(steps: &[&Step], overrides: &Overrides, waivers: &[Waiver]) -> Assessment {
    let (mut all, mut unlaunched) = (Vec::new(), BTreeMap::new());
    for step in steps {
        let reports = reports(step, overrides, waivers);
        if reports.is_empty() {
            unlaunched.extend(crate::unplanned(step).into_iter().map(|check| (check.node.clone(), check)));
        }
        for report in reports.into_iter().filter(|report| !report.settings.checks.is_empty()) {
            unlaunched.remove(report.node);
            all.push(report);
        }
    }
    all.sort_by_key(|report| report.node);
    conclude(&all, unlaunched.into_values().collect())
}

/// What one node of one step had to check, and what it reported.
struct Report<'a> {
    node: &'a str,
    settings: Settings,
    host: Result<&'a Host, String>,
}

/// None at all where the step has no readable plan.
fn reports<'a>(step: &'a Step, overrides: &Overrides, waivers: &[Waiver]) -> Vec<Report<'a>> {
    let Some(planned) = planned(step) else {
        return Vec::new();
    };
    let by_node = crate::files_by_node(step);
    let report = |node: &'a String| {
        let files: &[&RankFile] = by_node.get(node.as_str()).map_or(&[], Vec::as_slice);
        let (mut settings, mut host) = (Ok(planned.clone()), None);
        for record in files.iter().take(1).flat_map(|file| &file.records) {
            match record {
                Record::Config(own) => settings = Settings::deserialize(own),
                Record::Host(surveyed) => host = Some(&**surveyed),
                _ => {}
            }
        }
        let host = host.filter(|_| settings.is_ok()).ok_or("its result file holds no readable survey".into());
        let mut settings = settings.unwrap_or(planned.clone());
        settings.host = overrides.host.clone().unwrap_or(settings.host);
        overrides.usual_host.iter().for_each(|usual| settings.host.fill_from(usual));
        settings.waivers.extend_from_slice(waivers);
        Report { node, settings, host: crate::why_incomplete(step, files).map_or(host, Err) }
    };
    step.launch.nodes.iter().map(report).collect()
}

/// Takes the reports by node, and each node's oldest first. One check is made on all nodes before the next,
/// so that only its traits are in memory.
fn conclude(reports: &[Report], mut checks: Vec<Check>) -> Assessment {
    let surveys = Vec::from_par_iter(reports.par_iter().map(|report| Survey {
        name: report.node,
        settings: &report.settings,
        node: report.host.as_ref().map(|host| node::Node::new(host, &report.settings.host)),
    }));
    let hosts = reports.iter().filter_map(|report| Some((report.node, *report.host.as_ref().ok()?)));
    let classes = classes::classify(&hosts.collect());
    let planned = HashSet::<_>::from_iter(reports.iter().flat_map(|report| &report.settings.checks));
    let mut tests = Vec::from_iter(planned);
    tests.sort_by_key(|&test| (CHECKS.iter().position(|check| check.name == test), test));
    let mut examined = BTreeMap::new();
    for test in tests {
        let of_nodes = surveys.par_chunk_by(|a, b| a.name == b.name);
        let mut rows = Vec::from_par_iter(of_nodes.flat_map_iter(|own| rows::standing(own, test)));
        rows::compare_with_peers(&mut rows, &classes);
        rows.iter_mut().for_each(|row| waiver::apply(row.waivers.unwrap_or_default(), &mut row.check));
        let was_examined = |row: &Row| row.waivers.is_some() && row.check.status != Status::Skip;
        let of_nodes = rows.chunk_by(|a, b| a.check.node == b.check.node);
        examined.insert(test, of_nodes.filter(|own| own.iter().any(was_examined)).count());
        checks.extend(rows.into_iter().map(|row| row.check));
    }
    let causes = |status| {
        let troubles = checks.iter().filter(|check: &&Check| check.status == status);
        let grouped = finding::group(troubles, |check| examined.get(&check.test).copied().unwrap_or(0));
        finding::join(grouped, |a, b| a.device.is_some() || a.summary == b.summary)
    };
    Assessment {
        findings: causes(Status::Fail),
        warnings: causes(Status::Warn),
        checks,
        ..Assessment::default()
    }
}
