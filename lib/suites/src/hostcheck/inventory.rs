//! What a node is made of, and what all nodes of a run have in common.

use std::collections::BTreeMap;

use cvs_model::host::Host;
use cvs_model::record::Record;
use cvs_model::rundir::{Run, Step};
use itertools::Itertools;
use serde_json::{Map, Value};

use super::config::Config;
use super::models;
use super::node::{Node, Role};

/// The part, such as `GPU 0000:05:00.0`, then the property and its value.
pub type Fact = (String, &'static str, String);

pub const SERIAL_NUMBER: &str = "serial number";
pub const GUID: &str = "GUID";

/// Takes the steps oldest first.
pub fn latest_surveys<'a>(steps: &[&'a Step]) -> BTreeMap<&'a str, &'a Host> {
    let mut surveys = BTreeMap::new();
    for file in steps.iter().flat_map(|step| &step.files) {
        for record in &file.records {
            let Record::Host(host) = record else { continue };
            surveys.insert(file.node.as_str(), &**host);
        }
    }
    surveys
}

pub fn surveys(runs: &[Run]) -> BTreeMap<&str, &Host> {
    latest_surveys(&crate::observed::in_order(runs))
}

/// Those that could be read.
pub fn facts(host: &Host) -> Vec<Fact> {
    let (system, mut all) = (&host.system, Vec::new());
    let mut add = |part: &str, property, value: Option<&String>| {
        let known = value.filter(|value| !value.is_empty());
        all.extend(known.map(|value| (part.to_owned(), property, value.clone())))
    };
    let memory = system.online_memory_bytes.clone().map(cvs_model::size::format);
    let driver = host.gpus.iter().flatten().find_map(|gpu| gpu.driver_version.as_ref().ok());
    add("server", "model", system.product_name.as_ref().ok());
    add("server", "CPU", system.cpu_model.as_ref().ok());
    add("server", "memory", memory.as_ref().ok());
    add("server", SERIAL_NUMBER, system.serial_number.as_ref().ok());
    add("server", "BIOS", system.bios_version.as_ref().ok());
    add("software", "system", system.os_release.as_ref().ok().and_then(|release| release.get("PRETTY_NAME")));
    add("software", "kernel", system.kernel.as_ref().ok());
    add("software", "ROCm", system.rocm.as_ref().ok().map(|rocm| &rocm.version));
    add("software", "GPU driver", driver);
    for gpu in host.gpus.iter().flatten() {
        let part = format!("GPU {}", gpu.place.address);
        let firmware =
            gpu.firmware.iter().flatten().map(|(name, version)| format!("{name} {version}")).join(", ");
        add(&part, "model", Some(&models::common_name(&models::name(gpu)).into()));
        add(&part, SERIAL_NUMBER, gpu.serial_number.as_ref().ok());
        add(&part, "VBIOS", gpu.vbios.as_ref().ok());
        add(&part, "firmware", Some(&firmware));
    }
    for nic in host.nics.iter().flatten() {
        let part = format!("NIC {}", nic.name);
        add(&part, "model", nic.pci_id.as_deref().map(|id| models::common_name(id).into()).as_ref());
        add(&part, "board", nic.model.as_ref().filter(|_| nic.model != nic.pci_id));
        add(&part, "address", nic.place.as_ref().map(|place| &place.address));
        add(&part, GUID, nic.guid.as_ref());
        add(&part, "firmware", nic.firmware.as_ref().ok());
    }
    all
}

/// The keys of a `host` section that one node would give. A key has a value for each device.
fn config_of(host: &Host) -> Vec<(&'static str, Option<Value>)> {
    let (system, config) = (&host.system, Config::default());
    let text = |value: Option<&String>| value.filter(|value| !value.is_empty()).cloned().map(Value::from);
    let (gpus, node) = (host.gpus.as_deref().unwrap_or_default(), Node::new(host, &config));
    let nics = Vec::from_iter(host.nics.iter().flatten().filter(|nic| node.role(nic) == Role::BackEnd));
    let gibibytes = system.online_memory_bytes.as_ref().map(|&bytes| bytes as f64 / f64::from(1 << 30));
    let is_all_readable =
        host.kernel_log.is_ok() && host.pci.values().all(|function| function.acs_control.is_ok());
    let mut keys = vec![
        ("os_version", text(system.os_release.as_ref().ok().and_then(|release| release.get("PRETTY_NAME")))),
        ("kernel_version", text(system.kernel.as_ref().ok())),
        ("bios_version", text(system.bios_version.as_ref().ok())),
        ("rocm_version", text(system.rocm.as_ref().ok().map(|rocm| &rocm.version))),
        ("online_memory", gibibytes.ok().map(|size| format!("{size:.1}G").into())),
        // It makes ACS and the kernel log required, so it is given only where they could be read.
        ("gpu_count", (!gpus.is_empty() && is_all_readable).then(|| gpus.len().into())),
        ("nic_count", Some(nics.len().into()).filter(|_| !nics.is_empty())),
    ];
    for gpu in gpus {
        keys.extend([
            ("gpu_driver_version", text(gpu.driver_version.as_ref().ok())),
            ("compute_partition", text(gpu.compute_partition.as_ref().ok())),
            ("memory_partition", text(gpu.memory_partition.as_ref().ok())),
            ("fw_dict", gpu.vbios.as_ref().ok().map(|vbios| serde_json::json!({"VBIOS": vbios}))),
        ]);
    }
    for nic in nics {
        keys.push(("nic_fw_version", text(nic.firmware.as_ref().ok())));
        let active = nic.ports.iter().flatten().filter(|port| port.is_active());
        keys.extend(active.map(|port| ("rdma_rate", port.gbit_per_s.clone().ok().map(Value::from))));
    }
    keys
}

/// The `host` section of all that the nodes agree on.
pub fn usual_config(runs: &[Run]) -> Map<String, Value> {
    let hosts = surveys(runs);
    let of_node = |host: &&Host| config_of(host).into_iter().into_group_map();
    let nodes = hosts.values().map(of_node).collect_vec();
    let agreed = |key: &&str| {
        let values: Vec<_> = nodes.iter().map(|own| own.get(key)).collect::<Option<_>>()?;
        Some((key.to_string(), values.into_iter().flatten().all_equal_value().ok()?.clone()?))
    };
    nodes.iter().take(1).flat_map(|first| first.keys().sorted()).filter_map(agreed).collect()
}
