//! Known deviations that a site accepts, each with a reason that the report shows.

use std::cell::Cell;

use anyhow::Result;
use cvs_model::config::{ConfigFile, Parse, value};
use cvs_model::hostlist::{self, MAX_HOSTS};
use serde::{Deserialize, Serialize};

use crate::check::{Check, Status};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiver {
    pub check: String,
    /// `None` covers every node.
    pub nodes: Option<Vec<String>>,
    pub device: Option<String>,
    pub reason: String,
}

/// Reads the `waivers` list. `check_name` gives the proper name of a check, or refuses it.
pub fn load(file: &ConfigFile, check_name: impl Parse<String>) -> Result<Vec<Waiver>> {
    let listed = Cell::new(0);
    let hosts = |list: &str| {
        let hosts = hostlist::expand(list).map_err(|error| format!("{error:#}"))?;
        listed.set(listed.get() + hosts.len());
        let too_many = || {
            format!(
                "the waivers together pass the limit of {MAX_HOSTS} hosts; leave out \"nodes\" to cover all"
            )
        };
        (listed.get() <= MAX_HOSTS).then_some(hosts).ok_or_else(too_many)
    };
    let mut waivers = Vec::new();
    for mut section in file.top().sections("waivers")? {
        let waiver = Waiver {
            check: section.require("check", &check_name)?,
            nodes: section.list("nodes", hosts)?.map(|lists| lists.concat()),
            device: section.get("device", value::text)?,
            reason: section.require("reason", value::text)?,
        };
        // A misspelt "nodes" or "device" would widen the waiver to everything.
        section.finish_strictly()?;
        waivers.push(waiver);
    }
    Ok(waivers)
}

pub fn apply(waivers: &[Waiver], check: &mut Check) {
    let covers = |waiver: &&Waiver| {
        let device = check.device.as_deref().unwrap_or_default();
        waiver.check == check.test
            && waiver
                .nodes
                .as_ref()
                .is_none_or(|nodes| nodes.iter().any(|node| node.eq_ignore_ascii_case(&check.node)))
            && waiver.device.as_ref().is_none_or(|waived| waived.eq_ignore_ascii_case(device))
    };
    if let Some(waiver) = waivers.iter().find(covers).filter(|_| check.status >= Status::Warn) {
        check.detail = format!("{} (waived: {})", check.detail, waiver.reason);
        check.status = Status::Waived;
        check.advice.clear();
    }
}
