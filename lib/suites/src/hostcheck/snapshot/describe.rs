//! What a node is made of: the facts behind `hostinfo` and `networkinfo`, and what a launch needs to know.

use std::collections::BTreeMap;

use cvs_judge::sweep::Collected;
use cvs_model::host::{Host, Nic};
use cvs_model::reading::Reading;
use cvs_model::snapshot::Description;

use super::Now;
use crate::hostcheck::node::{self, Node, Role};
use crate::hostcheck::{Config, models};

pub fn describe(now: &Now, host_name: String, firewall: String) -> Description {
    let (host, config) = (now.host, Config::default());
    let node = Node::new(host, &config);
    let partitions =
        host.kfd.iter().flat_map(|kfd| kfd.gpus.values()).map(|gpu| gpu.partitions).sum::<usize>();
    Description {
        host_name,
        switches: Vec::new(),
        gpus: partitions.max(host.gpus.iter().flatten().count()) as u32,
        gpu_model: host.gpus.iter().flatten().next().map(models::name),
        back_end_ports: back_end_ports(host).into_iter().filter(|port| port.1).map(|port| port.0).collect(),
        nic_model: host.nics.iter().flatten().filter(|nic| node.role(nic) != Role::Other).find_map(model),
        host: host_lines(host),
        network: network_lines(host),
        firewall,
        earlier_events: now.events(now.log.iter().flat_map(|log| log.lines())),
    }
}

/// The ports of the NICs that serve the GPUs, and whether each is active.
pub fn back_end_ports(host: &Host) -> Vec<(String, bool)> {
    let config = Config::default();
    let node = Node::new(host, &config);
    let ports = |nic: &Nic| {
        Vec::from_iter(
            node::ports(nic).iter().map(|port| (format!("{}:{}", nic.name, port.number), port.is_active())),
        )
    };
    host.nics.iter().flatten().filter(|nic| node.role(nic) == Role::BackEnd).flat_map(ports).collect()
}

fn model(nic: &Nic) -> Option<String> {
    let name = match nic.pci_id.as_ref()?.split(':').next()? {
        "14e4" => "thor",
        "15b3" => "connectx",
        "1dd8" => "ainic",
        _ => return None,
    };
    Some(name.into())
}

fn shown<T: ToString>(reading: &Reading<T>) -> String {
    reading.as_ref().map_or_else(|gap| format!("not known ({gap})"), T::to_string)
}

fn host_lines(host: &Host) -> Vec<String> {
    let system = &host.system;
    let release =
        system.os_release.clone().map(|fields| fields.get("PRETTY_NAME").cloned().unwrap_or_default());
    let rocm = system.rocm.clone().map(|rocm| format!("{} in {}", rocm.version, rocm.root));
    let mut gpus: BTreeMap<String, usize> = BTreeMap::new();
    for gpu in host.gpus.iter().flatten() {
        *gpus.entry(format!("{}, driver {}", models::name(gpu), shown(&gpu.driver_version))).or_default() +=
            1;
    }
    let gpus = Vec::from_iter(gpus.iter().map(|(name, count)| format!("{count} x {name}")));
    let gpus = host.gpus.clone().map(|all| if all.is_empty() { "none".into() } else { gpus.join("; ") });
    vec![
        format!("System: {}", shown(&release)),
        format!("Kernel: {}", shown(&system.kernel)),
        format!("ROCm: {}", shown(&rocm)),
        format!("GPUs: {}", shown(&gpus)),
    ]
}

fn network_lines(host: &Host) -> Vec<String> {
    let nics = match &host.nics {
        Ok(nics) if nics.is_empty() => return vec!["RDMA devices: none".into()],
        Ok(nics) => nics,
        Err(gap) => return vec![format!("RDMA devices: not known ({gap})")],
    };
    let of_nic = |nic: &Nic| {
        Vec::from_iter(node::ports(nic).iter().map(|port| {
            let (state, layer, rate) = (shown(&port.state), shown(&port.link_layer), shown(&port.gbit_per_s));
            format!(
                "{}/{}: {state}, {layer}, {rate} Gb/s, firmware {}",
                nic.name,
                port.number,
                shown(&nic.firmware)
            )
        }))
    };
    nics.iter().flat_map(of_nic).collect()
}

/// One entry for each group of nodes of which `lines` says the same.
pub fn collected(
    test: &str,
    descriptions: &BTreeMap<&str, &Description>,
    lines: impl Fn(&Description) -> Vec<String>,
) -> Vec<Collected> {
    let mut alike: BTreeMap<Vec<String>, Vec<String>> = BTreeMap::new();
    for (node, description) in descriptions {
        alike.entry(lines(description)).or_default().push(node.to_string());
    }
    alike.into_iter().map(|(lines, nodes)| Collected { test: test.into(), nodes, lines }).collect()
}
