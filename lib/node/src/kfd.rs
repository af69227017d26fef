//! ROCm's compute driver: its GPU nodes, the XGMI links between them, and the processes that use them.

use std::collections::{BTreeMap, BTreeSet};

use cvs_model::host::{GpuUser, Kfd, KfdGpu, PciAddress};
use cvs_model::reading::{Reading, optional};

use crate::tree::{Tree, field};

const NODES: &str = "/sys/class/kfd/kfd/topology/nodes";
const PROCESSES: &str = "/sys/class/kfd/kfd/proc";
const XGMI: u64 = 11;

fn property(properties: &str, key: &str) -> Option<u64> {
    field(properties, key)?.parse().ok()
}

pub fn topology(tree: &Tree) -> Reading<Kfd> {
    let mut kfd = Kfd { gpus: BTreeMap::new(), hidden_nodes: 0 };
    let mut address_of = BTreeMap::new();
    for node in tree.numbered(NODES)? {
        match tree.parsed(&format!("{NODES}/{node}/properties"), gpu_of_node) {
            Ok(Some((address, device_id))) => {
                let gpu = KfdGpu { device_id, partitions: 0, xgmi_peers: Ok(BTreeSet::new()) };
                kfd.gpus.entry(address.clone()).or_insert(gpu).partitions += 1;
                address_of.insert(u64::from(node), address);
            }
            Ok(None) => {}
            Err(gap) if gap.lacks_privilege() => kfd.hidden_nodes += 1,
            Err(gap) => return Err(gap),
        }
    }
    for (address, gpu) in &mut kfd.gpus {
        let own_nodes = address_of.iter().filter(|(_, owner)| *owner == address);
        let targets: Reading<Vec<Vec<u64>>> = own_nodes.map(|(&node, _)| xgmi_targets(tree, node)).collect();
        gpu.xgmi_peers = targets.map(|targets| {
            let peers = targets.iter().flatten().filter_map(|target| address_of.get(target));
            peers.filter(|peer| *peer != address).cloned().collect()
        });
    }
    Ok(kfd)
}

pub fn order(tree: &Tree) -> Vec<PciAddress> {
    let gpu = |node| Some(tree.parsed(&format!("{NODES}/{node}/properties"), gpu_of_node).ok()??.0);
    tree.numbered(NODES).into_iter().flatten().filter_map(gpu).collect()
}

/// The address and device id of a node's GPU; the inner `None` is a CPU node.
fn gpu_of_node(properties: &str) -> Option<Option<(PciAddress, u16)>> {
    if property(properties, "simd_count")? == 0 {
        return Some(None);
    }
    // A partition has its index where the function number would be.
    let (location, domain) =
        (property(properties, "location_id")?, property(properties, "domain").unwrap_or(0));
    let address = format!("{domain:04x}:{:02x}:{:02x}.0", location >> 8 & 0xff, location >> 3 & 0x1f);
    Some(Some((address, property(properties, "device_id")?.try_into().ok()?)))
}

fn xgmi_targets(tree: &Tree, node: u64) -> Reading<Vec<u64>> {
    let mut targets = Vec::new();
    for link in tree.numbered(&format!("{NODES}/{node}/io_links"))? {
        let parse = |text: &str| Some((property(text, "type")?, property(text, "node_to")?));
        let (kind, target) = tree.parsed(&format!("{NODES}/{node}/io_links/{link}/properties"), parse)?;
        targets.extend((kind == XGMI).then_some(target));
    }
    Ok(targets)
}

pub fn users(tree: &Tree) -> Reading<Vec<GpuUser>> {
    let mut users = Vec::new();
    for pid in tree.numbered(PROCESSES)? {
        // A process that has just ended is no user.
        let Some(files) = optional(tree.matching(&format!("{PROCESSES}/{pid}"), "vram_*"))? else { continue };
        let sizes: Option<Vec<u64>> =
            files.iter().map(|file| tree.number(&format!("{PROCESSES}/{pid}/{file}")).ok()).collect();
        let vram_bytes = sizes
            .filter(|sizes| !sizes.is_empty())
            .map(|sizes| sizes.into_iter().fold(0, u64::saturating_add));
        users.push(GpuUser { pid, command: tree.line(&format!("/proc/{pid}/comm")).ok(), vram_bytes });
    }
    Ok(users)
}
