//! What a run is held to beyond each suite's own limits: a baseline, a sign-off, and waivers.

pub mod baseline;
mod misses;
mod names;
mod sign_off;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cvs_judge::measures::Quantity;
use cvs_judge::waiver::{self, Waiver};
use cvs_judge::{Assessment, measures};
use cvs_model::config::ConfigFile;
use cvs_model::rundir::Step;
use serde::{Deserialize, Serialize};

pub use names::check_name;
pub use sign_off::SignOff;

use misses::Held;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Criteria {
    pub waivers: Vec<Waiver>,
    pub sign_off: Option<SignOff>,
    pub baseline: Vec<baseline::Bar>,
    /// What the ledger's sound nodes reach, less some room.
    #[serde(skip)]
    pub of_the_ledger: BTreeMap<Quantity, f64>,
}

impl Criteria {
    pub fn load(file: &ConfigFile) -> Result<Criteria> {
        Ok(Criteria {
            waivers: waiver::load(file, check_name)?,
            sign_off: SignOff::load(file)?,
            baseline: baseline::load(file)?,
            of_the_ledger: BTreeMap::new(),
        })
    }

    /// Refuses a file that lacks the section for which it was given.
    pub fn expect(file: &ConfigFile, section: &'static str) -> Result<()> {
        let fix = match section {
            "baseline" => "make one with cvs-report baseline",
            _ => "see the samples of cvs config copy --list",
        };
        ensure!(
            file.top().section(section)?.is_some(),
            "{} has no \"{section}\" section; {fix}",
            file.name()
        );
        Ok(())
    }

    pub(crate) fn has_a_limit(&self, suite: &str, test: &str) -> bool {
        self.baseline.iter().any(|bar| bar.is_of(suite, test))
            || self.of_the_ledger.keys().any(|own| own.suite == suite && own.test == test)
            || self.sign_off.iter().any(|sign_off| sign_off.has_a_limit(suite, test))
    }

    pub fn is_empty(&self) -> bool {
        self.waivers.is_empty() && self.sign_off.is_none() && self.baseline.is_empty()
    }

    /// Later waivers are added, and the rest takes the place of what was there.
    pub fn then(mut self, later: Criteria) -> Criteria {
        self.waivers.retain(|waiver| !later.waivers.contains(waiver));
        self.waivers.extend(later.waivers);
        Criteria {
            sign_off: later.sign_off.or(self.sign_off),
            baseline: if later.baseline.is_empty() { self.baseline } else { later.baseline },
            of_the_ledger: later.of_the_ledger,
            ..self
        }
    }

    /// Those that the steps were started with, oldest first.
    pub(crate) fn of_steps(steps: &[&Step], damage: &mut Vec<String>) -> Criteria {
        let mut saved =
            Vec::from_iter(steps.iter().filter_map(|step| Some((&step.id, step.launch.criteria.as_ref()?))));
        saved.dedup_by_key(|(_, criteria)| *criteria);
        saved.into_iter().fold(Criteria::default(), |all, (step, criteria)| {
            all.then(Criteria::deserialize(criteria).unwrap_or_else(|error| {
                damage.push(format!("the sign-off and waivers of step {step} cannot be read: {error}"));
                Criteria::default()
            }))
        })
    }

    pub(crate) fn apply(&self, steps: &[&Step], assessment: &mut Assessment) {
        if !self.baseline.is_empty() || self.sign_off.is_some() || !self.of_the_ledger.is_empty() {
            let (measures, mut held) =
                (measures::of(assessment), Held { assessment, waivers: &self.waivers });
            baseline::apply(&self.baseline, &measures, &mut held);
            self.sign_off.iter().for_each(|sign_off| sign_off.apply(steps, &measures, &mut held));
            for (quantity, limit) in &self.of_the_ledger {
                let measured = measures.get_key_value(quantity);
                measured.into_iter().for_each(|own| held.hold_to(*limit, "the ledger", "ledger.slow", own));
            }
        }
    }
}
