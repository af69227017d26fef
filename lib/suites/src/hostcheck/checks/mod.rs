//! The table of host checks. A new check is a function in one of these modules and a row here.

mod acs;
mod affinity;
mod boot;
pub(super) mod errors;
pub mod firmware;
mod gpus;
mod job;
pub(super) mod kernel_log;
mod memory;
mod nvidia;
mod nvme;
mod pcie;
mod rdma;
pub mod site;
mod versions;

use cvs_model::text::suggestion;

use super::config::Config;
use super::node::Node;
use super::outcome::{Checked, DEFECT, SETTING, SLOWING_DEFECT, SLOWING_SETTING, Trouble};

pub struct Definition {
    pub name: &'static str,
    pub about: &'static str,
    /// When it fails, and when it warns.
    pub rule: &'static str,
    pub advice: &'static str,
    pub(super) trouble: Trouble,
    /// Whether a key of the config asks for it.
    pub(super) is_configured: fn(&Config) -> bool,
    pub(super) run: fn(&Node) -> Checked,
}

/// The first rows are CVS's checks.
const FROM_CVS: usize = 13;

pub const NEED_NVML: [&str; 4] = ["gpu_ecc", "gpu_bad_pages", "nvlink", "gpu_throttling"];

const ALIASES: [(&str, &str); 3] = [
    ("pci_accelerators", "pci_accelarators"),
    ("gpu_pcie_speed_width", "pci_speed_width"),
    ("be_nic_pcie_speed_width", "nic_pcie_speed_width"),
];

/// The proper name of a check, given any that CVS has used for it.
pub fn proper_name(name: &str) -> Result<String, String> {
    let name = name.trim().to_lowercase();
    let name = name.trim_start_matches("test_").trim_start_matches("check_");
    let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, proper)| proper);
    let mut known = CHECKS.iter().map(|check| check.name);
    let advice =
        format!("write a check that `cvs-hostcheck --list` shows{}", suggestion(name, known.clone()));
    known.find(|own| *own == name).map(String::from).ok_or(advice)
}

/// Those that are made unless others are named.
pub fn usual(config: &Config) -> Vec<String> {
    let due = CHECKS.iter().filter(|check| check.name != site::NAME || (check.is_configured)(config));
    due.map(|check| check.name.into()).collect()
}

/// What CVS calls it, if it has it.
pub fn name_in_cvs(name: &str) -> Option<String> {
    CHECKS[..FROM_CVS].iter().any(|check| check.name == name).then(|| format!("check_{name}"))
}

#[rustfmt::skip]
pub const CHECKS: [Definition; 36] = [
    Definition { name: "os_release", run: versions::os_release, trouble: SETTING, is_configured: |config| config.os_version.is_some(),
        about: "The operating system's release",
        rule: "It fails if the name is not that of `os_version`.",
        advice: "Reimage the node, or correct os_version." },
    Definition { name: "kernel_version", run: versions::kernel, trouble: SETTING, is_configured: |config| config.kernel_version.is_some(),
        about: "The running kernel",
        rule: "It fails if the release is not that of `kernel_version`.",
        advice: "Boot the intended kernel, or correct kernel_version." },
    Definition { name: "bios_version", run: versions::bios, trouble: SETTING, is_configured: |config| config.bios_version.is_some(),
        about: "The BIOS version",
        rule: "It fails if the version is not that of `bios_version`.",
        advice: "Flash the intended BIOS, or correct bios_version." },
    Definition { name: "gpu_fw_version", run: firmware::check, trouble: SETTING, is_configured: |config| config.fw_dict.is_some(),
        about: "Every firmware image of every GPU",
        rule: "It fails if an image differs from `fw_dict` or is not reported, or if a GPU of `gpu_count` is missing.",
        advice: "Install the intended driver package and firmware bundle, or correct fw_dict." },
    Definition { name: "online_memory", run: memory::online, trouble: DEFECT, is_configured: |config| config.online_memory.is_some(),
        about: "The amount of host memory",
        rule: "It fails if the amount does not round to `online_memory`, or is less than the node's peers have. It warns if only `MemTotal` is known, and that is 3 to 7% low.",
        advice: "Look for a failed or missing DIMM in the BMC's log." },
    Definition { name: "dmesg_driver_errors", run: kernel_log::check, trouble: DEFECT, is_configured: |_| false,
        about: "GPU, NIC, PCIe, memory and kernel faults in the kernel log",
        rule: "It fails on a line that the catalogue of causes has as a failure. It warns of a corrected error, or of a job's own fault. Lines that `dmesg_ignore` lists are passed over, and an empty log is unknown. The finding names the cause, which `cvs explain` takes too, as in `cvs explain xid-79`.",
        advice: "Read the log around that line; the step's raw/ directory has a copy." },
    Definition { name: "rocm_version", run: versions::rocm, trouble: SETTING, is_configured: |config| config.rocm_version.is_some(),
        about: "The ROCm release that jobs use",
        rule: "It fails if the release is not that of `rocm_version`, or if there is none.",
        advice: "Install or load the intended ROCm, or correct rocm_version." },
    Definition { name: "pci_realloc", run: boot::pci_realloc, trouble: SETTING, is_configured: |config| config.pci_realloc.is_some(),
        about: "The boot option pci=realloc",
        rule: "It fails if the option is not `pci=realloc=off`, or what `pci_realloc` says. With no config it applies to nodes with AMD GPUs, and only warns on a Radeon or in a guest.",
        advice: "Change the kernel command line and reboot." },
    Definition { name: "iommu_pt", run: boot::iommu_pt, trouble: SETTING, is_configured: |config| config.iommu_pt.is_some(),
        about: "The IOMMU is in pass-through mode",
        rule: "It fails if `iommu=pt` is not in effect. It warns if the IOMMU is off, or passes through without the option. With no config it applies to nodes with AMD GPUs, and only warns on a Radeon or in a guest.",
        advice: "Put iommu=pt on the kernel command line and reboot; without it RCCL can hang." },
    Definition { name: "numa_balancing", run: boot::numa_balancing, trouble: SETTING, is_configured: |config| config.numa_balancing.is_some(),
        about: "Automatic NUMA balancing is off",
        rule: "It fails if balancing is on. With no config it applies to nodes with AMD GPUs, and only warns on a Radeon or in a guest.",
        advice: "Set kernel.numa_balancing with sysctl, and in /etc/sysctl.d to keep it." },
    Definition { name: "pci_accelarators", run: gpus::count, trouble: DEFECT, is_configured: |config| config.gpu_count.is_some(),
        about: "The number of GPUs, and that the driver has each",
        rule: "It fails if the count is not `gpu_count`, if Slurm lists more, if a board of 8 shows 5, 6 or 7, or if the driver has not taken a GPU. Against Slurm's number, each partition of an AMD GPU counts, and MIG's slices count as one GPU in all.",
        advice: "Read the kernel log for a failed probe, power-cycle the node, then reseat or replace the GPU." },
    Definition { name: "pci_speed_width", run: pcie::gpu_links, trouble: SLOWING_DEFECT,
        is_configured: |config| config.gpu_pcie_speed.is_some() || config.gpu_pcie_width.is_some(),
        about: "Each GPU's PCIe link, at its weakest hop to the root",
        rule: "It fails if a hop runs below what both its ends can do, if the link is not that of `gpu_pcie_speed` and `gpu_pcie_width`, or if the GPU does not answer. It warns if the slot has fewer lanes than the GPU. A GPU that is not an Instinct may slow its link while idle, so there a low speed warns, or is unknown if a speed is configured.",
        advice: "Reseat the card, riser or cable at that hop, and check the slot's BIOS settings." },
    Definition { name: "pci_acs", run: acs::check, trouble: SETTING, is_configured: |_| false,
        about: "No PCIe bridge redirects traffic between a GPU and its NIC (needs root or --evidence)",
        rule: "It fails if a bridge between a GPU and its NIC redirects peer traffic. Where they share no switch, any bridge above either counts. A bridge above their shared switch only warns.",
        advice: "Turn ACS off on those bridges, in the BIOS or with setpci at every boot." },
    Definition { name: "gpu_driver_version", run: versions::gpu_driver, trouble: SETTING, is_configured: |config| config.gpu_driver_version.is_some(),
        about: "The version of the amdgpu or nvidia module",
        rule: "It fails if the version is not that of `gpu_driver_version`.",
        advice: "Install the intended driver, or correct gpu_driver_version." },
    Definition { name: "gpu_ecc", run: errors::gpu_ecc, trouble: DEFECT, is_configured: |_| false,
        about: "Each GPU's ECC counters",
        rule: "It fails on an uncorrectable error. It warns of a corrected or deferred one, and of an NVIDIA GPU that has ECC off.",
        advice: "Reset the GPU and run a memory burn-in; replace it if uncorrectable errors return." },
    Definition { name: "gpu_bad_pages", run: errors::bad_pages, trouble: DEFECT, is_configured: |config| config.max_bad_pages.is_some(),
        about: "Each GPU's retired memory pages or remapped rows",
        rule: "It fails if a page could not be retired or a row remapped, or if there are more than `max_bad_pages` (by default 128 on MI300X, and 655 on MI210). It warns if there are any.",
        advice: "Reboot to retire pending pages; replace a GPU whose count grows." },
    Definition { name: "xgmi_links", run: gpus::xgmi, trouble: SLOWING_DEFECT, is_configured: |_| false,
        about: "The XGMI links between GPUs",
        rule: "From the MI300 on, it fails if a GPU lacks a link to another, or if a link has gone down. On other models it warns of a GPU with no link. A driver without `gpu_metrics` 1.7 to 1.9 shows only the links that it found when it loaded.",
        advice: "Power-cycle the node; if the link stays away, reseat the GPU or its bridge." },
    Definition { name: "nvlink", run: nvidia::links, trouble: SLOWING_DEFECT, is_configured: |_| false,
        about: "Each NVIDIA GPU's links, their errors, and the fabric manager",
        rule: "It fails if a GPU has fewer links up than another, or, from the H100 on, if the fabric manager has not registered it. It warns of replays or recoveries on a link, and of one card that is not bridged.",
        advice: "Power-cycle the node; if the link stays down, reseat the GPU or its bridge." },
    Definition { name: "gpu_throttling", run: nvidia::throttling, trouble: SLOWING_DEFECT, is_configured: |_| false,
        about: "Neither heat nor the power supply holds an NVIDIA GPU's clock down",
        rule: "It fails if the hardware has cut the clock for heat or for the power supply. It warns if the driver holds the clock down for heat.",
        advice: "Check the GPU's cooling and the node's power supplies." },
    Definition { name: "gpu_partitions", run: gpus::partitions, trouble: SETTING,
        is_configured: |config| config.compute_partition.is_some() || config.memory_partition.is_some(),
        about: "Compute and memory partition modes, and that every partition came up",
        rule: "It fails if a mode is not that of `compute_partition` or `memory_partition`, or if a partition did not come up.",
        advice: "Set the mode with amd-smi. If one partition of 64 is missing, blacklist the BMC's VGA driver." },
    Definition { name: "gpu_in_use", run: job::gpu_in_use, trouble: SETTING, is_configured: |config| config.gpus_idle == Some(true),
        about: "No other process holds GPU memory",
        rule: "It warns of a process that holds GPU memory, and fails if `gpus_idle` is true.",
        advice: "End those processes before measuring; they may be left over from an earlier job." },
    Definition { name: "gpu_nic_affinity", run: affinity::check, trouble: DEFECT, is_configured: |_| false,
        about: "Each GPU has a NIC near it",
        rule: "It fails if three GPUs in four have a NIC of their own under a PCIe switch, and this one has none. It warns if every NIC is on another NUMA node.",
        advice: "Look for a NIC that is missing from lspci, has no RDMA driver or is in the wrong slot." },
    Definition { name: "nic_pcie_speed_width", run: pcie::nic_links, trouble: SLOWING_DEFECT,
        is_configured: |config| config.nic_pcie_speed.is_some() || config.nic_pcie_width.is_some(),
        about: "Each NIC's PCIe link, at its weakest hop to the root",
        rule: "It fails if a hop runs below what both its ends can do, if the link is not that of `nic_pcie_speed` and `nic_pcie_width`, or if the NIC does not answer. It warns if the slot has fewer lanes than the NIC.",
        advice: "Reseat the card, riser or cable at that hop, and check the slot's BIOS settings." },
    Definition { name: "rdma_port_state", run: rdma::port_state, trouble: SLOWING_DEFECT, is_configured: Config::expects_nics,
        about: "The RDMA devices are there, and their ports are active",
        rule: "It fails if a back-end NIC is missing or down, or if a port has no subnet manager. It warns of another port that is down, and of a NIC with no RDMA driver on a GPU node.",
        advice: "Check the NIC's driver, its cable and the switch port. If it is a spare, list the others in rdma_devices." },
    Definition { name: "rdma_rate", run: rdma::rate, trouble: SLOWING_DEFECT, is_configured: |config| config.rdma_rate.is_some(),
        about: "Each RDMA port's rate",
        rule: "It fails if a back-end port is slower than `rdma_rate`, or than most of its kind.",
        advice: "Reseat or replace the cable, and check the speed of the switch port." },
    Definition { name: "rdma_mtu", run: rdma::mtu, trouble: SLOWING_SETTING, is_configured: |config| config.rdma_mtu.is_some(),
        about: "Each RoCE port's MTU",
        rule: "It fails if a RoCE port's MTU is not that of `rdma_mtu`, and warns if it is below 4096. InfiniBand's MTU cannot be read from `/sys`.",
        advice: "Raise the interface's MTU, to 9000 for instance, and the switch port's with it." },
    Definition { name: "rdma_gid", run: rdma::gid, trouble: SLOWING_SETTING, is_configured: |config| config.gid_index.is_some(),
        about: "Each RDMA port has a routable GID",
        rule: "It fails if a back-end port has no routable RoCE v2 GID, or none at `gid_index`.",
        advice: "Give the interface an IP address, and use the GID index of its RoCE v2 entry." },
    Definition { name: "rdma_firmware", run: rdma::firmware, trouble: SETTING, is_configured: |config| config.nic_fw_version.is_some(),
        about: "Each NIC's firmware",
        rule: "It fails if the version is not that of `nic_fw_version`.",
        advice: "Flash the intended NIC firmware, or correct nic_fw_version." },
    Definition { name: "rdma_errors", run: rdma::errors, trouble: SLOWING_DEFECT, is_configured: |_| false,
        about: "Each RDMA port's flaps, physical errors and FEC margin, since the node started",
        rule: "It fails if the link has gone down over 20 times and more than daily, or if that counter is full. It warns of over 10 flaps, of over one physical error an hour, and of FEC at a tenth of what it can correct.",
        advice: "Clear the counters (perfquery -R, or a reboot); if they rise again, replace the cable or its transceiver." },
    Definition { name: "rdma_optics", run: rdma::transceivers, trouble: SLOWING_DEFECT, is_configured: |_| false,
        about: "Each transceiver's heat and light, against its own levels (light needs root or --evidence)",
        rule: "It fails beyond one of the transceiver's own alarm levels. It warns beyond a warning level, or if a lane is 3 dB below the others. A dark lane of a link that is up is not in use, and is passed over.",
        advice: "For heat, check the airflow. For light, clean both ends of the fibre, then replace it or the transceiver." },
    Definition { name: "pcie_aer", run: errors::aer, trouble: SLOWING_DEFECT, is_configured: |_| false,
        about: "The AER counters of the GPUs, the NICs and the bridges above them",
        rule: "It fails on an uncorrectable error, and warns of a corrected one.",
        advice: "Reseat the card, riser or cable at that address; the counters restart at boot." },
    Definition { name: "host_ecc", run: errors::host_ecc, trouble: DEFECT, is_configured: |_| false,
        about: "The ECC counters of host memory",
        rule: "It fails if EDAC counts an uncorrectable error. It warns of a corrected one, and of a GPU node with no EDAC driver.",
        advice: "Find the DIMM in the BMC's log or with edac-util, and replace it if the count grows." },
    Definition { name: "nvme_health", run: nvme::check, trouble: DEFECT, is_configured: |_| false,
        about: "Each local NVMe drive is live, and not too hot",
        rule: "It fails if a drive is dead. It warns if one is resetting or too hot, or if the node's peers have another number of drives. Wear and media errors cannot be read from `/sys`.",
        advice: "Read the kernel log, and have root run nvme smart-log on the drive." },
    Definition { name: "memlock", run: job::memlock, trouble: SETTING, is_configured: |config| config.min_memlock.is_some(),
        about: "The job may lock enough memory for RDMA",
        rule: "On a node with RDMA, it fails if the limit is below 1 GiB or `min_memlock`, and warns if it is below 32 GiB.",
        advice: "Set LimitMEMLOCK=infinity for slurmd, and PropagateResourceLimitsExcept=MEMLOCK in slurm.conf." },
    Definition { name: "device_access", run: job::device_access, trouble: SETTING, is_configured: |_| false,
        about: "The job can open the GPUs' and NICs' device files",
        rule: "It fails if a device file is missing, or closed to this user.",
        advice: "Add the user to the group that owns the file (render or video), or load its driver." },
    Definition { name: site::NAME, run: site::all, trouble: DEFECT, is_configured: |config| !config.site_checks.is_empty(),
        about: "The config's own: mounts, free space and commands; only where it has some",
        rule: "It fails if a `mount` is not mounted, a `path` does not answer, less than `min_free` is free, or a `command` does not exit 0. So does one that takes longer than its `timeout`. It is unknown if it may not be read, or if the time for all checks ends first.",
        advice: "It is a check of your site's own; see site_checks in the config." },
];
