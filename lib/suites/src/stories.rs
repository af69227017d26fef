//! Findings of several suites about one part become one: the cause first, then what it did.

use cvs_judge::assessment::Assessment;
use cvs_judge::finding::{Finding, Kind};

use crate::{fabric, hostcheck};

/// The host checks whose trouble with a NIC or a GPU would slow it or cut it off.
const SLOWING: [&str; 9] = [
    "nic_pcie_speed_width",
    "rdma_port_state",
    "rdma_rate",
    "rdma_mtu",
    "rdma_gid",
    "rdma_errors",
    "pcie_aer",
    "pci_speed_width",
    "xgmi_links",
];

fn suite(finding: &Finding) -> &str {
    finding.checks.first().and_then(|check| check.split('/').next()).unwrap_or_default()
}

/// A node that a measurement found wanting, with no word of which of its parts is at fault.
fn is_symptom(finding: &Finding) -> bool {
    finding.kind == Kind::Node
        && finding.nodes.len() == 1
        && finding.device.is_none()
        && suite(finding) != hostcheck::SUITE
}

fn explains(cause: &Finding, symptom: &Finding) -> bool {
    let tests = || symptom.checks.iter().map(|check| fabric::Test::of_check(check));
    let is_on_its_way = match cause.kind {
        Kind::Nic => tests().any(|test| test != Some(fabric::Test::Memory)),
        Kind::Gpu => {
            suite(symptom) != fabric::SUITE || tests().all(|test| test.is_some_and(fabric::Test::uses_gpus))
        }
        _ => false,
    };
    let slows =
        cause.checks.iter().any(|check| SLOWING.iter().any(|name| check.ends_with(&format!("/{name}"))));
    is_on_its_way && slows && cause.nodes.contains(&symptom.nodes[0]) && symptom.code != "run.unresponsive"
}

pub fn join(assessment: &mut Assessment) {
    let symptoms = Vec::from_iter(assessment.findings.extract_if(.., |finding| is_symptom(finding)));
    for symptom in symptoms {
        // A warning that is seen to have an effect is a fault.
        let lists = [&mut assessment.findings, &mut assessment.warnings];
        let mut causes =
            Vec::from_iter(lists.into_iter().flatten().filter(|cause| explains(cause, &symptom)));
        let [cause] = &mut causes[..] else {
            assessment.findings.push(symptom);
            continue;
        };
        cause.nodes.retain(|node| *node != symptom.nodes[0]);
        let mut story = Finding { nodes: symptom.nodes.clone(), ..cause.clone() };
        story.absorb(Finding { advice: String::new(), ..symptom });
        assessment.findings.push(story);
    }
    assessment.warnings.retain(|warning| !warning.nodes.is_empty());
    let mut joined: Vec<Finding> = Vec::new();
    for finding in assessment.findings.drain(..).filter(|finding| !finding.nodes.is_empty()) {
        let is_same_part = |other: &&mut Finding| {
            (other.kind, &other.nodes, &other.device) == (finding.kind, &finding.nodes, &finding.device)
                && suite(other) != suite(&finding)
                && (finding.device.is_some() || (is_symptom(other) && is_symptom(&finding)))
        };
        match joined.iter_mut().find(is_same_part) {
            Some(other) => other.absorb(finding),
            None => joined.push(finding),
        }
    }
    assessment.findings = joined;
}
