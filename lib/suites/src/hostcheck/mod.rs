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

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding;
use cvs_judge::waiver::{self, Waiver};
use cvs_model::config::ConfigFile;
use cvs_model::host::Host;
use cvs_model::record::Record;
use cvs_model::rundir::{RankFile, Step};
use serde::{Deserialize, Serialize};

pub use checks::site::NAME as SITE_CHECKS;
pub use checks::{CHECKS, name_in_cvs, proper_name, usual};
pub use config::Config;
pub use inventory::{latest_surveys, usual_config};
use rows::Row;

use crate::{LAUNCH, Overrides, RERUN};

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
    conclude(rows::of_node(name, host, settings))
}

pub(crate) fn assess(steps: &[&Step], overrides: &Overrides, waivers: &[Waiver]) -> Assessment {
    let reports: Vec<Vec<Report>> = steps.iter().map(|step| reports(step, overrides, waivers)).collect();
    let mut latest: BTreeMap<(String, String), Vec<Row>> = BTreeMap::new();
    for (step, reports) in steps.iter().zip(&reports) {
        let mut rows: Vec<Row> = reports.iter().flat_map(Report::rows).collect();
        if reports.is_empty() {
            rows.extend(crate::unplanned(step).into_iter().map(Row::plain));
        }
        let mut of_step: BTreeMap<(String, String), Vec<Row>> = BTreeMap::new();
        for row in rows {
            latest.remove(&(row.check.node.clone(), LAUNCH.into()));
            of_step.entry((row.check.node.clone(), row.check.test.clone())).or_default().push(row);
        }
        for (key, later) in of_step {
            let earlier = latest.remove(&key).unwrap_or_default();
            latest.insert(key, rows::supersede(earlier, later));
        }
    }
    let mut rows: Vec<Row> = latest.into_values().flatten().collect();
    rows.sort_by_key(|row| CHECKS.iter().position(|check| check.name == row.check.test));
    conclude(rows)
}

/// What one node of one step had to check, and what it reported.
struct Report<'a> {
    node: &'a str,
    settings: Settings,
    host: Result<&'a Host, String>,
}

impl Report<'_> {
    fn rows(&self) -> Vec<Row<'_>> {
        let missing = |reason: &String| {
            let unknown = |test: &String| {
                Check::new(SUITE, test, self.node, Status::Unknown, reason).with_advice(RERUN)
            };
            self.settings.checks.iter().map(unknown).map(Row::plain).collect()
        };
        self.host.as_ref().map_or_else(missing, |host| rows::of_node(self.node, host, &self.settings))
    }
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

fn conclude(mut rows: Vec<Row>) -> Assessment {
    rows::compare_with_peers(&mut rows);
    let mut examined: BTreeMap<String, std::collections::BTreeSet<String>> = BTreeMap::new();
    let mut checks = Vec::new();
    for Row { mut check, surveyed, .. } in rows {
        if let Some((_, settings)) = surveyed {
            waiver::apply(&settings.waivers, &mut check);
            if check.status != Status::Skip {
                examined.entry(check.test.clone()).or_default().insert(check.node.clone());
            }
        }
        checks.push(check);
    }
    let causes = |status| {
        let troubles = checks.iter().filter(|check: &&Check| check.status == status);
        let grouped =
            finding::group(troubles, |check| examined.get(&check.test).map_or(0, |nodes| nodes.len()));
        finding::join(grouped, |a, b| a.device.is_some() || a.summary == b.summary)
    };
    Assessment {
        findings: causes(Status::Fail),
        warnings: causes(Status::Warn),
        checks,
        ..Assessment::default()
    }
}
