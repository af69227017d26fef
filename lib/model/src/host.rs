//! Everything that the host checks know of one node. These types are part of the run directory's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::reading::Reading;
use crate::site_row::SiteRow;

/// A PCI function's address, such as `0000:0c:00.0`.
pub type PciAddress = String;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub system: System,
    pub gpus: Reading<Vec<Gpu>>,
    pub nics: Reading<Vec<Nic>>,
    /// RDMA-capable cards on the bus for which the kernel has no RDMA device.
    pub driverless_nics: Vec<PciAddress>,
    /// The GPUs, the NICs and every bridge above one.
    pub pci: BTreeMap<PciAddress, PciFunction>,
    pub kfd: Reading<Kfd>,
    pub gpu_users: Reading<Vec<GpuUser>>,
    /// Each device file that a job needs, and whether it opened.
    pub device_files: Reading<BTreeMap<String, Reading<()>>>,
    pub kernel_log: Reading<KernelLog>,
    /// When the administrator's capture was made, if `--evidence` named one.
    pub evidence: Option<Reading<String>>,
    /// `None` in a run from before they were read.
    #[serde(default)]
    pub drives: Option<Reading<Vec<Drive>>>,
    /// The GPUs that Slurm lists for the node, if it was surveyed in a job.
    #[serde(default)]
    pub gres_gpus: Option<Reading<u32>>,
    /// What the site's own checks saw, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub site: BTreeMap<String, Reading<Sighting>>,
}

impl Host {
    /// The narrowest link above a device, as it was built.
    pub fn built_link(&self, place: &PciPlace) -> Option<PcieLink> {
        PcieLink::narrowest(place.chain().filter_map(|address| self.pci.get(address)?.max_link.clone().ok()))
    }
}

/// A check of the site's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SiteCheck {
    pub name: String,
    pub probe: Probe,
    pub seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    Directory { path: String, is_a_mount: bool, least_free_bytes: Option<u64> },
    Command(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sighting {
    Directory { is_a_mount: bool, free_bytes: u64 },
    Command { status: i32, last_line: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct System {
    pub boot_id: Reading<String>,
    #[serde(default)]
    pub uptime_seconds: Option<f64>,
    pub os_release: Reading<BTreeMap<String, String>>,
    pub kernel: Reading<String>,
    pub cmdline: Reading<String>,
    pub numa_balancing: Reading<u64>,
    pub bios_version: Reading<String>,
    pub product_name: Reading<String>,
    pub serial_number: Reading<String>,
    pub cpu_model: Reading<String>,
    pub online_memory_bytes: Reading<u64>,
    pub mem_total_bytes: Reading<u64>,
    /// By memory controller.
    pub memory_errors: Reading<BTreeMap<String, ErrorCounts>>,
    /// The soft limit; `None` is unlimited.
    pub memlock_bytes: Reading<Option<u64>>,
    pub rocm: Reading<Rocm>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rocm {
    pub root: String,
    pub version: String,
    pub other_roots: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorCounts {
    pub corrected: u64,
    pub uncorrected: u64,
    pub deferred: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Vendor {
    Amd,
    Nvidia,
}

/// Where a device sits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PciPlace {
    pub address: PciAddress,
    /// From the root port down to the device's parent.
    pub bridges: Vec<PciAddress>,
    pub numa_node: Option<u32>,
}

/// An address less its function number, which the functions of one card share.
pub fn slot(address: &str) -> &str {
    address.rsplit_once('.').map_or(address, |(slot, _)| slot)
}

impl PciPlace {
    /// The bridges, then the device itself.
    pub fn chain(&self) -> impl DoubleEndedIterator<Item = &PciAddress> {
        self.bridges.iter().chain([&self.address])
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gpu {
    pub place: PciPlace,
    pub vendor: Vendor,
    pub device_id: u16,
    pub class: u32,
    pub driver: Reading<Option<String>>,
    pub driver_version: Reading<String>,
    /// By the name of the sysfs file, less `_fw_version`. Versions of zero are left out.
    pub firmware: Reading<BTreeMap<String, u32>>,
    pub vbios: Reading<String>,
    pub serial_number: Reading<String>,
    pub iommu_domain: Reading<String>,
    pub compute_partition: Reading<String>,
    pub memory_partition: Reading<String>,
    /// By RAS block.
    pub ecc: Reading<BTreeMap<String, Reading<ErrorCounts>>>,
    pub bad_pages: Reading<BadPages>,
    /// Its XGMI links as they are now. `None` where the driver does not tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xgmi: Option<Reading<Links>>,
    /// `None` for AMD's GPUs, and for a capture.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nvml: Option<Reading<Nvml>>,
}

/// Those that are unused by design are in neither count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Links {
    pub up: usize,
    pub down: usize,
}

/// What NVIDIA's library says of a GPU. Each `None` is something that the GPU does not have.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Nvml {
    pub is_ecc_on: Option<bool>,
    /// Since the driver loaded.
    pub ecc: Option<ErrorCounts>,
    pub rows: Option<RemappedRows>,
    /// MIG turns NVLink off.
    pub is_mig_on: bool,
    pub links: Links,
    /// Replays and recoveries on all its links, since the driver loaded.
    pub link_errors: u64,
    /// Whether the fabric manager has joined it to the NVSwitches.
    pub is_registered: Option<bool>,
    /// The bits of NVML's reasons for holding its clock down.
    pub throttle_reasons: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct RemappedRows {
    pub count: u32,
    pub is_pending: bool,
    pub has_failed: bool,
}

/// A local NVMe controller, as an ordinary user sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Drive {
    pub name: String,
    /// `live`, `resetting`, `dead`...
    pub state: Reading<String>,
    pub is_too_hot: Reading<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadPages {
    pub retired: usize,
    pub pending: usize,
    pub unreservable: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PciFunction {
    pub link: Reading<PcieLink>,
    pub max_link: Reading<PcieLink>,
    pub aer: Reading<AerCounts>,
    /// A bridge's ACS control word; `None` where there is no such capability.
    pub acs_control: Reading<Option<u16>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PcieLink {
    pub gt_per_s: f64,
    pub lanes: u32,
}

impl PcieLink {
    /// That of a function which does not answer.
    pub const DEAD: PcieLink = PcieLink { gt_per_s: 0.0, lanes: 0 };

    /// The narrowest on a device's way to the CPU. Virtual machines invent slow ports, so those below 8 GT/s do not count.
    pub fn narrowest(links: impl IntoIterator<Item = PcieLink>) -> Option<PcieLink> {
        let real = links.into_iter().filter(|link| link.gt_per_s >= 8.0 && link.lanes > 0);
        real.min_by_key(|link| link.gt_per_s as u32 * link.lanes)
    }
}

/// What bounds the speed of an RDMA port on a PCI device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NicLink {
    pub gbit_per_s: f64,
    /// As it was built, so that a link which trained badly does not lower its own limit.
    pub pcie: Option<PcieLink>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AerCounts {
    pub corrected: u64,
    pub nonfatal: u64,
    pub fatal: u64,
}

/// An RDMA device.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nic {
    pub name: String,
    /// `None` for a software device.
    pub place: Option<PciPlace>,
    /// The board id, else the PCI id: what NICs that should match have in common.
    pub model: Option<String>,
    /// `vendor:device`, which is the same for every board with one chip.
    pub pci_id: Option<String>,
    pub firmware: Reading<String>,
    /// It serves as a serial number.
    #[serde(default)]
    pub guid: Option<String>,
    pub ports: Reading<Vec<Port>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    pub number: u32,
    /// `ACTIVE`, `DOWN`, `INIT`...
    pub state: Reading<String>,
    /// `LinkUp`, `Polling`, `Disabled`...
    pub physical_state: Reading<String>,
    pub gbit_per_s: Reading<f64>,
    /// `InfiniBand` or `Ethernet`.
    pub link_layer: Reading<String>,
    /// The slots that are in use.
    pub gids: Reading<Vec<Gid>>,
    pub netdev_mtu: Reading<u32>,
    /// Those of its link, with those of its interfaces.
    pub error_counters: Reading<BTreeMap<String, u64>>,
    /// The Ethernet interfaces that its cables belong to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub optics: Vec<Gauge>,
}

/// Something that a transceiver measures of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gauge {
    pub quantity: Quantity,
    /// By lane.
    pub values: Vec<f64>,
    pub alarm: Levels,
    pub warning: Levels,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    pub low: Option<f64>,
    pub high: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quantity {
    Temperature,
    Sent,
    Received,
}

impl Quantity {
    pub fn name(self) -> &'static str {
        match self {
            Quantity::Temperature => "temperature",
            Quantity::Sent => "sent power",
            Quantity::Received => "received power",
        }
    }

    pub fn unit(self) -> &'static str {
        if self == Quantity::Temperature { "C" } else { "dBm" }
    }
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.state.as_deref() == Ok("ACTIVE")
    }

    pub fn is_infiniband(&self) -> bool {
        self.link_layer.as_deref() == Ok("InfiniBand")
    }

    pub fn is_roce(&self) -> bool {
        self.link_layer.as_deref() == Ok("Ethernet")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gid {
    pub index: u32,
    pub address: std::net::Ipv6Addr,
    /// `RoCE v2` or `IB/RoCE v1`; `None` on InfiniBand.
    pub kind: Option<String>,
}

impl Gid {
    pub fn is_routable(&self) -> bool {
        self.kind.as_deref() == Some("RoCE v2")
            && !self.address.is_unicast_link_local()
            && !self.address.to_ipv4_mapped().is_some_and(|address| address.is_link_local())
    }

    /// The routable one to use: IPv4 where there is one.
    pub fn best(gids: &[Gid]) -> Option<&Gid> {
        gids.iter().filter(|gid| gid.is_routable()).min_by_key(|gid| gid.address.to_ipv4_mapped().is_none())
    }
}

/// The GPUs as ROCm's compute driver sees them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Kfd {
    pub gpus: BTreeMap<PciAddress, KfdGpu>,
    /// Topology nodes outside the job's device cgroup.
    pub hidden_nodes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KfdGpu {
    pub device_id: u16,
    pub partitions: usize,
    pub xgmi_peers: Reading<std::collections::BTreeSet<PciAddress>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuUser {
    pub pid: u32,
    pub command: Option<String>,
    pub vram_bytes: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelLog {
    pub source: String,
    pub lines: usize,
    /// The ring buffer has overwritten the start of this boot.
    pub wrapped: bool,
    /// For a log from `--evidence`: the hours since it was saved, which it does not cover.
    pub age_hours: Option<u64>,
    /// In the order in which they first appear.
    pub events: Vec<KernelEvent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelEvent {
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub site_row: Option<SiteRow>,
    pub device: Option<String>,
    /// The first occurrence's timestamp, as the log wrote it.
    pub time: Option<String>,
    pub message: String,
    pub count: usize,
}
