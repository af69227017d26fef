//! The `host` section: CVS's keys, and ours. Every key is optional.

pub(super) mod firmware;

use std::collections::BTreeMap;

use anyhow::Result;
use cvs_judge::Waiver;
use cvs_model::config::units::quantity;
use cvs_model::config::{ConfigFile, Section, value};
use cvs_model::host::{Probe, SiteCheck};
use cvs_model::site_row::SiteRow;
use cvs_model::{keys, size};
use serde::{Deserialize, Serialize};

use super::preflight::{self, Preflight};

pub const SUITE: &str = "hostcheck";
const USUAL_SECONDS: u32 = 5;
const ONE_PROBE: &str = "give one of mount, path and command; min_free goes with the first two";

/// What a step's plan holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub host: Config,
    pub waivers: Vec<Waiver>,
    /// The events carry those that they matched.
    #[serde(skip)]
    pub site_rows: Vec<SiteRow>,
    /// The checks that were planned, so that a later version expects no more of a saved run.
    pub checks: Vec<String>,
    /// Those that a flag asked for.
    pub named: Vec<String>,
}

keys! {
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    #[serde(default)]
    pub struct Config from Section {
        /// The `PRETTY_NAME` of os-release, or its name and version: `Ubuntu 24.04` matches every point release.
        pub os_version: Option<String> = get(value::text),
        /// The kernel's release, as `uname -r` prints it.
        pub kernel_version: Option<String> = get(value::text),
        /// The version of the BIOS.
        pub bios_version: Option<String> = get(value::text),
        /// ROCm's release, such as `7.0.2`. A build suffix such as `-66` counts only if you write it.
        pub rocm_version: Option<String> = get(value::text),
        /// Where ROCm is [default: $ROCM_PATH, else /opt/rocm, else the newest /opt/rocm/core-* or /opt/rocm-*]
        pub rocm_path: Option<String> = get(absolute_path),
        /// The version of the `amdgpu` or `nvidia` module.
        pub gpu_driver_version: Option<String> = get(value::text),
        /// The version of each firmware image, as `amd-smi firmware` prints them: `{"RLC": 65}`. `VBIOS` is the part number.
        pub fw_dict: Option<BTreeMap<String, String>> = within(|ids| ids.into_map(&firmware::ids(), value::text)),
        /// The host's memory, such as `1.3T`. It matches what rounds to it, so more digits are stricter.
        pub online_memory: Option<String> = get(memory),
        /// `on` or `off`, as the boot option `pci=realloc` should be.
        pub pci_realloc: Option<bool> = get(|text| value::boolean(text).map_err(|_| "write on or off".into())),
        /// `true` requires `iommu=pt`, and `false` skips the check.
        pub iommu_pt: Option<bool> = get(value::boolean),
        /// Whether automatic NUMA balancing should be on.
        pub numa_balancing: Option<bool> = get(value::boolean),
        /// The number of GPUs, as PCI devices. It also makes ACS and the kernel log required. Give 0 for GPUs that are not AMD's or NVIDIA's.
        pub gpu_count: Option<u32> = get(value::count),
        /// The speed of each GPU's PCIe link, in GT/s.
        pub gpu_pcie_speed: Option<f64> = get(pcie_speed),
        /// The lanes of each GPU's PCIe link.
        pub gpu_pcie_width: Option<u32> = get(pcie_width),
        /// The GPUs' compute mode: SPX, DPX, TPX, QPX or CPX.
        pub compute_partition: Option<String> = get(value::one_of(&["SPX", "DPX", "TPX", "QPX", "CPX"])),
        /// The GPUs' memory mode: NPS1, NPS2, NPS4 or NPS8.
        pub memory_partition: Option<String> = get(value::one_of(&["NPS1", "NPS2", "NPS4", "NPS8"])),
        /// The most retired pages that a GPU may have.
        pub max_bad_pages: Option<u32> = get(value::count),
        /// If true, a process on a GPU fails the node.
        pub gpus_idle: Option<bool> = get(value::boolean),
        /// The least number of back-end NICs.
        pub nic_count: Option<u32> = get(value::count),
        /// The speed of each NIC's PCIe link, in GT/s.
        pub nic_pcie_speed: Option<f64> = get(pcie_speed),
        /// The lanes of each NIC's PCIe link.
        pub nic_pcie_width: Option<u32> = get(pcie_width),
        /// The version of the NICs' firmware.
        pub nic_fw_version: Option<String> = get(value::text),
        /// The names of the back-end NICs. Others are then ignored.
        pub rdma_devices: Option<Vec<String>> = words(value::text),
        /// The least rate of a port, in Gb/s.
        pub rdma_rate: Option<f64> = get(port_rate),
        /// The MTU of each RoCE port, such as 4096.
        pub rdma_mtu: Option<u32> = get(rdma_mtu),
        /// The index at which each port must have its routable GID.
        pub gid_index: Option<u32> = get(value::count),
        /// The least memory that a job may lock, such as `32G` or `unlimited`.
        pub min_memlock: Option<u64> = get(memlock),
        /// Lines of the kernel log that hold one of these texts are passed over. It applies when the log is read, so a saved run needs a waiver.
        pub dmesg_ignore: Vec<String> = list(phrase),
        /// Checks of your own. Each has one of `mount`, `path` and `command`.
        #[schemars(with = "Vec<SiteEntry>")]
        pub site_checks: Vec<SiteCheck> = by(site_checks),
    }
}

impl Config {
    /// `None` where the file has no such section.
    pub fn load(file: &ConfigFile) -> Result<Option<Config>> {
        if let Some(host) = file.top().section("host")? {
            return host.into_keys(Config::read).map(Some);
        }
        let Some(preflight) = preflight::load(file)? else { return Ok(None) };
        let Preflight { gpu_count, rocm_version, rdma_devices, gid_index, .. } = preflight;
        Ok(Some(Config { gpu_count, rocm_version, rdma_devices, gid_index, ..Config::default() }))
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

    pub fn expects_nics(&self) -> bool {
        self.nic_count > Some(0) || self.rdma_devices.iter().flatten().next().is_some()
    }

    pub fn expects_gpus(&self) -> bool {
        self.gpu_count.is_some_and(|count| count > 0)
    }
}

keys! {
    #[derive(Default)]
    struct SiteEntry from Section {
        /// A directory that must be a mount point.
        mount: Option<String> = get(value::text),
        /// A directory that only has to answer.
        path: Option<String> = get(value::text),
        /// It runs in `sh`, and must exit 0.
        command: Option<String> = get(value::text),
        /// The least free space of the directory, such as `500G`.
        min_free: Option<u64> = get(size::parse),
        /// What the report calls the check.
        name: Option<String> = get(value::text),
        /// The seconds after which it fails [default: 5]
        timeout: Option<u32> = get(value::at_least_one),
    }
}

fn site_checks(host: &mut Section, key: &'static str) -> Result<Option<Vec<SiteCheck>>> {
    let mut checks: Vec<SiteCheck> = Vec::new();
    for mut entry in host.sections(key)? {
        let SiteEntry { mount, path, command, min_free, name, timeout } = SiteEntry::read(&mut entry)?;
        let is_a_mount = mount.is_some();
        let (usual_name, probe) = match (mount, path, command) {
            (Some(path), None, None) | (None, Some(path), None) => {
                (path.clone(), Probe::Directory { path, is_a_mount, least_free_bytes: min_free })
            }
            (None, None, Some(script)) if min_free.is_none() => (script.clone(), Probe::Command(script)),
            _ => return Err(entry.complaint(ONE_PROBE)),
        };
        let name = name.unwrap_or(usual_name);
        if checks.iter().any(|other| other.name == name) {
            return Err(entry.complaint(&format!("two checks are called \"{name}\"; give each a name")));
        }
        checks.push(SiteCheck { name, probe, seconds: timeout.unwrap_or(USUAL_SECONDS) });
        entry.finish_strictly()?;
    }
    Ok(Some(checks))
}

fn absolute_path(text: &str) -> Result<String, String> {
    text.starts_with('/').then(|| text.into()).ok_or("write a path that starts with /".into())
}

fn memory(text: &str) -> Result<String, String> {
    let bytes = size::parse(text).ok().filter(|&bytes| bytes >= 1 << 20);
    bytes.map(|_| text.into()).ok_or("write a size with its unit, as lsmem prints it: 512G or 1.3T".into())
}

fn memlock(text: &str) -> Result<u64, String> {
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(u64::MAX);
    }
    size::parse(text).map_err(|_| "write unlimited, or a size such as 32G".into())
}

/// A port is sold as 400G.
fn port_rate(text: &str) -> Result<f64, String> {
    quantity("Gb/s")(text.trim_end_matches(['G', 'g']))
}

fn pcie_speed(text: &str) -> Result<f64, String> {
    let speed = quantity("GT/s")(text.to_lowercase().trim_end_matches(" pcie").trim_end_matches("gt")).ok();
    let speed = speed.filter(|speed| [2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0].contains(speed));
    speed.ok_or("write GT/s: 2.5, 5, 8, 16 (Gen4), 32 (Gen5) or 64".into())
}

fn pcie_width(text: &str) -> Result<u32, String> {
    let lanes = value::count(text.trim_start_matches(['x', 'X'])).ok();
    let lanes = lanes.filter(|lanes| [1, 2, 4, 8, 12, 16, 32].contains(lanes));
    lanes.ok_or("write the lanes: 1, 2, 4, 8 or 16".into())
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
