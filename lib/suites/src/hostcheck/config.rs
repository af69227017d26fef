//! The `host` section: CVS's keys, and ours. Every key is optional.

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_model::config::{ConfigFile, value};
use cvs_model::host::SiteCheck;
use cvs_model::size;
use serde::{Deserialize, Serialize};

use super::checks::{firmware, site};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub os_version: Option<String>,
    pub kernel_version: Option<String>,
    pub bios_version: Option<String>,
    pub rocm_version: Option<String>,
    pub rocm_path: Option<String>,
    pub gpu_driver_version: Option<String>,
    pub fw_dict: Option<BTreeMap<String, String>>,
    /// As it was typed, because its digits say how exact it is.
    pub online_memory: Option<String>,
    pub pci_realloc: Option<bool>,
    pub iommu_pt: Option<bool>,
    pub numa_balancing: Option<bool>,
    pub gpu_count: Option<u32>,
    pub gpu_pcie_speed: Option<f64>,
    pub gpu_pcie_width: Option<u32>,
    pub compute_partition: Option<String>,
    pub memory_partition: Option<String>,
    pub max_bad_pages: Option<u32>,
    pub gpus_idle: Option<bool>,
    pub nic_count: Option<u32>,
    pub nic_pcie_speed: Option<f64>,
    pub nic_pcie_width: Option<u32>,
    pub nic_fw_version: Option<String>,
    pub rdma_devices: Option<Vec<String>>,
    pub rdma_rate: Option<f64>,
    pub rdma_mtu: Option<u32>,
    pub gid_index: Option<u32>,
    pub min_memlock: Option<u64>,
    pub dmesg_ignore: Vec<String>,
    pub site_checks: Vec<SiteCheck>,
}

impl Config {
    /// `None` where the file has no such section.
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        let Some(mut host) = file.top().section("host")? else {
            return Ok(super::preflight::load(file)?.map(|preflight| preflight.host));
        };
        let config = Config {
            os_version: host.get("os_version", value::text)?,
            kernel_version: host.get("kernel_version", value::text)?,
            bios_version: host.get("bios_version", value::text)?,
            rocm_version: host.get("rocm_version", value::text)?,
            rocm_path: host.get("rocm_path", absolute_path)?,
            gpu_driver_version: host.get("gpu_driver_version", value::text)?,
            fw_dict: host
                .section("fw_dict")?
                .map(|ids| ids.into_map(&firmware::ids(), value::text))
                .transpose()?,
            online_memory: host.get("online_memory", memory)?,
            pci_realloc: host
                .get("pci_realloc", |text| value::boolean(text).map_err(|_| "write on or off".into()))?,
            iommu_pt: host.get("iommu_pt", value::boolean)?,
            numa_balancing: host.get("numa_balancing", value::boolean)?,
            gpu_count: host.get("gpu_count", value::count)?,
            gpu_pcie_speed: host.get("gpu_pcie_speed", pcie_speed)?,
            gpu_pcie_width: host.get("gpu_pcie_width", pcie_width)?,
            compute_partition: host
                .get("compute_partition", value::one_of(&["SPX", "DPX", "TPX", "QPX", "CPX"]))?,
            memory_partition: host
                .get("memory_partition", value::one_of(&["NPS1", "NPS2", "NPS4", "NPS8"]))?,
            max_bad_pages: host.get("max_bad_pages", value::count)?,
            gpus_idle: host.get("gpus_idle", value::boolean)?,
            nic_count: host.get("nic_count", value::count)?,
            nic_pcie_speed: host.get("nic_pcie_speed", pcie_speed)?,
            nic_pcie_width: host.get("nic_pcie_width", pcie_width)?,
            nic_fw_version: host.get("nic_fw_version", value::text)?,
            rdma_devices: host.list("rdma_devices", value::words)?.map(|lists| lists.concat()),
            rdma_rate: host.get("rdma_rate", value::quantity(&["Gb/s", "Gb/sec", "Gbps", "G"]))?,
            rdma_mtu: host.get("rdma_mtu", rdma_mtu)?,
            gid_index: host.get("gid_index", value::count)?,
            min_memlock: host.get("min_memlock", memlock)?,
            dmesg_ignore: host.list("dmesg_ignore", phrase)?.unwrap_or_default(),
            site_checks: site::load(&mut host)?,
        };
        host.finish();
        Ok(Some(config))
    }

    /// Takes the keys that this lacks.
    pub fn fill_from(&mut self, other: &Config) {
        let (mut own, other) = (serde_json::json!(self), serde_json::json!(other));
        for (key, value) in own.as_object_mut().into_iter().flatten() {
            if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
                value.clone_from(&other[key]);
            }
        }
        *self = Config::deserialize(own).expect("each key is from a config");
    }

    pub fn expects_gpus(&self) -> bool {
        self.gpu_count.is_some_and(|count| count > 0)
    }
}

fn absolute_path(text: &str) -> Result<String, String> {
    text.starts_with('/').then(|| text.into()).ok_or("write a path that starts with /".into())
}

fn memory(text: &str) -> Result<String, String> {
    let plausible = size::parse(text).is_ok_and(|bytes| bytes >= 1 << 20);
    plausible
        .then(|| text.into())
        .ok_or("write a size with its unit, as lsmem prints it: 512G or 1.3T".into())
}

fn memlock(text: &str) -> Result<u64, String> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(u64::MAX);
    }
    size::parse(text).map_err(|_| "write unlimited, or a size such as 32G".into())
}

fn pcie_speed(text: &str) -> Result<f64, String> {
    let speed = value::quantity(&["GT/s", "GT/s PCIe", "GT"])(text).ok();
    let speed = speed.filter(|speed| [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0].contains(speed));
    speed.ok_or("write GT/s: 2.5, 5, 8, 16 (Gen4), 32 (Gen5) or 64".into())
}

fn pcie_width(text: &str) -> Result<u32, String> {
    let lanes = value::count(text.trim_start_matches(['x', 'X'])).ok();
    lanes
        .filter(|lanes| [1, 2, 4, 8, 12, 16, 32].contains(lanes))
        .ok_or("write the lanes: 1, 2, 4, 8 or 16".into())
}

fn rdma_mtu(text: &str) -> Result<u32, String> {
    let mtu = value::count(text).ok().filter(|mtu| [256, 512, 1024, 2048, 4096].contains(mtu));
    mtu.ok_or("write 256, 512, 1024, 2048 or 4096 (an interface MTU of 9000 gives 4096)".into())
}

fn phrase(text: &str) -> Result<String, String> {
    (text.len() >= 4)
        .then(|| text.into())
        .ok_or("write at least four characters of the line to ignore".into())
}
