//! Limits that take the place of those with which a run was made.

use anyhow::Result;
use cvs_model::config::ConfigFile;

use crate::criteria::Criteria;
use crate::observed::Configs;
use crate::registry::SUITES;

#[derive(Default)]
pub struct Overrides {
    pub(crate) configs: Configs,
    pub(crate) criteria: Criteria,
    pub(crate) notes: Vec<String>,
}

impl Overrides {
    /// Refuses a file that any suite would refuse.
    pub fn check(file: &ConfigFile) -> Result<()> {
        Overrides::default().add(file)
    }

    /// Those of a later file take the place of these, section by section.
    pub fn add(&mut self, file: &ConfigFile) -> Result<()> {
        SUITES.iter().try_for_each(|suite| (suite.read_config)(file, &mut self.configs))?;
        cvs_model::site_row::load(file)?;
        self.criteria = std::mem::take(&mut self.criteria).then(Criteria::load(file)?);
        self.notes.extend(file.warnings());
        Ok(())
    }
}
