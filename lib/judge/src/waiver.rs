//! Known deviations that a site accepts, each with a reason that the report shows.

use anyhow::Result;
use cvs_model::config::{ConfigFile, Parse, value};
use cvs_model::hostlist;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Check, Status};
use crate::fault::Fault;
use crate::subject::Kind;

/// Their names stand alone.
const HOST_CHECKS: &str = "hostcheck";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    /// A host check, `SUITE` or `SUITE/TEST` [default: all]
    pub check: String,
    /// A host list, such as `node[01-04]` [default: all]
    pub nodes: Option<Vec<String>>,
    /// A GPU's PCI address or a NIC's name, as the report shows it [default: all]
    pub device: Option<String>,
    /// Why it is accepted. The report shows it.
    pub reason: String,
}

/// Reads the `waivers` list. `check_name` gives the proper name of a check, or refuses it.
pub fn load(file: &ConfigFile, check_name: impl Parse<String>) -> Result<Vec<Waiver>> {
    let budget = hostlist::Budget::default();
    let hosts = |list: &str| budget.expand(list).map_err(|error| format!("{error:#}"));
    let mut waivers = Vec::new();
    for mut section in file.top().sections("waivers")? {
        let waiver = Waiver {
            check: section.get("check", &check_name)?.unwrap_or_default(),
            nodes: section.list("nodes", hosts)?.map(|lists| lists.concat()),
            device: section.get("device", value::text)?,
            reason: section.require("reason", value::text)?,
        };
        if waiver.check.is_empty() && waiver.nodes.is_none() && waiver.device.is_none() {
            section.require("check", &check_name)?;
        }
        // A misspelt "nodes" or "device" would widen the waiver to everything.
        section.finish_strictly()?;
        waivers.push(waiver);
    }
    Ok(waivers)
}

impl Waiver {
    /// What it says of one suite on one node, if anything.
    pub fn narrowed(&self, suite: &str, node: &str) -> Option<Waiver> {
        let check = if self.check.is_empty() { suite.into() } else { self.check.clone() };
        let holds = self.covers(&format!("{suite}/{check}"), node, self.device.as_deref());
        holds.then(|| Waiver { check, nodes: Some(vec![node.into()]), ..self.clone() })
    }

    /// `check` is `SUITE/TEST`, and `devices` may be a list.
    fn covers(&self, check: &str, node: &str, devices: Option<&str>) -> bool {
        let (suite, test) = check.split_once('/').unwrap_or_default();
        let is_named = |nodes: &Vec<String>| nodes.iter().any(|named| named.eq_ignore_ascii_case(node));
        (self.check.is_empty()
            || [check, suite].contains(&self.check.as_str())
            || (suite == HOST_CHECKS && self.check == test))
            && self.nodes.as_ref().is_none_or(is_named)
            && self.device.as_ref().is_none_or(|waived| {
                devices.unwrap_or_default().split(',').all(|device| waived.eq_ignore_ascii_case(device))
            })
    }
}

/// A waiver of one host check does not cover a node that never reported, which `is_missing` says.
pub fn apply(waivers: &[Waiver], check: &mut Check, is_missing: bool) {
    let covers = |waiver: &&Waiver| {
        !(is_missing && check.suite == HOST_CHECKS && waiver.check == check.test)
            && waiver.covers(&check.name(), &check.node, check.device.as_deref())
    };
    if let Some(waiver) = waivers.iter().take_while(|_| check.status >= Status::Warn).find(covers) {
        *check = check.clone().waived(&waiver.reason);
    }
}

/// Moves the parts of a fault that are waived to `waived`, with the reason. Says whether any is left.
pub fn spares(waivers: &[Waiver], fault: &mut Fault, waived: &mut Vec<(Fault, String)>) -> bool {
    let (check, device) = (fault.test.key.check(), fault.place.device.as_deref());
    let waiver_of = |node: &String| waivers.iter().find(|waiver| waiver.covers(&check, node, device));
    // A link between spines has no nodes, so only a waiver that names none covers it.
    let of_no_node = fault.place.nodes.is_empty().then(String::new);
    let Some(waiver) = fault.place.nodes.iter().chain(&of_no_node).find_map(waiver_of) else { return true };
    let mut rest = Vec::from_iter(fault.place.nodes.iter().filter(|node| waiver_of(node).is_none()).cloned());
    // A path is gone with either end. A link, a switch or a group stands as long as any of its nodes does.
    match fault.place.kind {
        Kind::Path => rest.clear(),
        Kind::Link | Kind::Switch | Kind::Job | Kind::Ambiguous if !rest.is_empty() => return true,
        _ => {}
    }
    let parts = fault.parts.extract_if(.., |part| !rest.contains(&part.nodes[0])).collect();
    waived.push((Fault { parts, ..fault.clone() }, waiver.reason.clone()));
    fault.place.nodes = rest;
    !fault.place.nodes.is_empty()
}
