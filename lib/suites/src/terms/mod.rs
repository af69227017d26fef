//! What a run is held to beyond each suite's own limits: a baseline, a sign-off, and waivers.

pub mod baseline;
mod sign_off;

use std::collections::BTreeSet;

use anyhow::Result;
use cvs_judge::assessment::Assessment;
use cvs_judge::check::{Check, Status};
use cvs_judge::finding::{self, Kind};
use cvs_judge::measures::{self, Quantity, Values};
use cvs_judge::waiver::{self, Waiver};
use cvs_model::config::ConfigFile;
use cvs_model::rundir::Step;
use cvs_model::text::{figure, suggestion};
use serde::{Deserialize, Serialize};

pub use sign_off::SignOff;

use crate::{SUITES, fabric, hostcheck};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Terms {
    pub waivers: Vec<Waiver>,
    pub sign_off: Option<SignOff>,
    pub baseline: Vec<baseline::Bar>,
}

/// A host check's name, a suite's, or `SUITE/TEST`.
pub fn check_name(name: &str) -> Result<String, String> {
    let (name, suites) = (name.trim(), || SUITES.into_iter().chain([sign_off::SUITE]));
    let (suite, test) = name.split_once('/').map_or((name, None), |(suite, test)| (suite, Some(test)));
    match (suites().find(|known| known.eq_ignore_ascii_case(suite)), test) {
        (Some(hostcheck::SUITE), Some(test)) => hostcheck::proper_name(test),
        (Some(suite), Some(test)) => Ok(format!(
            "{suite}/{}",
            fabric::Test::named(test)
                .ok()
                .filter(|_| suite == fabric::SUITE)
                .map_or(test, |test| test.name())
        )),
        (Some(suite), None) => Ok(suite.into()),
        (None, Some(_)) => Err(format!(
            "write SUITE/TEST, with one of {}{}",
            Vec::from_iter(suites()).join(", "),
            suggestion(suite, suites())
        )),
        (None, None) => {
            hostcheck::proper_name(name).map_err(|fix| format!("{fix} (or a suite, or SUITE/TEST)"))
        }
    }
}

impl Terms {
    pub fn load(file: &ConfigFile) -> Result<Terms> {
        Ok(Terms {
            waivers: waiver::load(file, check_name)?,
            sign_off: SignOff::load(file)?,
            baseline: baseline::load(file)?,
        })
    }

    /// Refuses a file that lacks the section for which it was given.
    pub fn expect(file: &ConfigFile, section: &'static str) -> Result<()> {
        let fix = if section == "baseline" {
            "make one with cvs-report baseline"
        } else {
            "see the samples of cvs config copy --list"
        };
        anyhow::ensure!(
            file.top().section(section)?.is_some(),
            "{} has no \"{section}\" section; {fix}",
            file.name()
        );
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.waivers.is_empty() && self.sign_off.is_none() && self.baseline.is_empty()
    }

    /// Later waivers are added, and the rest takes the place of what was there.
    pub fn then(mut self, later: Terms) -> Terms {
        self.waivers.extend(
            later.waivers.into_iter().filter(|waiver| !self.waivers.contains(waiver)).collect::<Vec<_>>(),
        );
        Terms {
            sign_off: later.sign_off.or(self.sign_off),
            baseline: if later.baseline.is_empty() { self.baseline } else { later.baseline },
            ..self
        }
    }

    /// Those that the steps were started with, oldest first.
    pub(crate) fn of_steps(steps: &[&Step], damage: &mut Vec<String>) -> Terms {
        let mut saved =
            Vec::from_iter(steps.iter().filter_map(|step| Some((&step.id, step.launch.terms.as_ref()?))));
        saved.dedup_by_key(|(_, terms)| *terms);
        saved.into_iter().fold(Terms::default(), |all, (step, terms)| {
            all.then(Terms::deserialize(terms).unwrap_or_else(|error| {
                damage.push(format!("the sign-off and waivers of step {step} cannot be read: {error}"));
                Terms::default()
            }))
        })
    }

    pub(crate) fn apply(&self, steps: &[&Step], assessment: &mut Assessment) {
        if !self.baseline.is_empty() || self.sign_off.is_some() {
            let measures = measures::of(assessment);
            baseline::apply(&self.baseline, &measures, assessment);
            self.sign_off.iter().for_each(|sign_off| sign_off.apply(steps, &measures, assessment));
        }
        // A waiver of one host check does not cover a node that never reported, and the host checks have seen to the rest.
        let wider = Vec::from_iter(
            self.waivers.iter().filter(|waiver| hostcheck::proper_name(&waiver.check).is_err()).cloned(),
        );
        waiver::apply_to_all(&wider, assessment);
    }
}

/// Fails the parts that miss `limit`, unless a finding already explains them. `code` names the finding.
fn hold_to(
    limit: f64,
    source: &str,
    code: &str,
    (quantity, values): (&Quantity, &Values),
    assessment: &mut Assessment,
) {
    let name = format!("{}/{}", quantity.suite, quantity.test);
    let is_explained = |part: &measures::Part| {
        assessment.findings.iter().any(|finding| {
            finding.checks.contains(&name)
                && finding.kind.excludes_nodes()
                && part.nodes.iter().any(|node| finding.nodes.contains(node))
                && finding
                    .device
                    .as_ref()
                    .zip(part.device.as_ref())
                    .is_none_or(|(named, own)| named.contains(own.as_str()))
        })
    };
    let slow = Vec::from_iter(
        values.iter().filter(|(part, value)| !quantity.better().meets(**value, limit) && !is_explained(part)),
    );
    let detail = format!("{quantity} misses {} {} ({source})", figure(limit), quantity.unit);
    let mut checks = Vec::new();
    for (part, value) in &slow {
        // With nothing to set it beside, a part that misses a limit from elsewhere is not known to be at fault.
        let kind = if values.len() == 1 { Kind::Ambiguous } else { part.kind };
        checks.extend(part.nodes.iter().map(|node| {
            Check {
                device: part.device.clone(),
                part: kind,
                found: Some(format!("{} {}", figure(**value), quantity.unit)),
                ..Check::new(&quantity.suite, &quantity.test, node, Status::Fail, &detail)
                    .with_advice("See what has changed with cvs-report diff, and run the test again.")
            }
        }));
    }
    let everywhere = BTreeSet::from_iter(values.keys().flat_map(|part| &part.nodes)).len();
    let findings =
        finding::group(&checks, |check| if check.part == Kind::Ambiguous { 0 } else { everywhere });
    assessment
        .findings
        .extend(findings.into_iter().map(|found| finding::Finding { code: code.into(), ..found }));
    assessment
        .checks
        .extend(checks.into_iter().map(|check| Check { status: check.part.status_of_nodes(), ..check }));
}
