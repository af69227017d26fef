//! What we know of each Instinct model, and what other parts are called.

use cvs_model::host::{Gpu, Vendor};
use itertools::Itertools;

pub struct Model {
    pub name: &'static str,
    physical_ids: &'static [u16],
    virtual_ids: &'static [u16],
    /// Every GPU of a node has an XGMI link to every other.
    pub full_mesh: bool,
    /// The GPUs on one baseboard, where the model comes no other way.
    pub board: Option<usize>,
    pub cpx_partitions: Option<usize>,
    /// The retired pages at which the driver gives a GPU up.
    pub bad_page_threshold: Option<u32>,
}

#[rustfmt::skip]
const CARD: Model = Model { name: "", physical_ids: &[], virtual_ids: &[], full_mesh: false, board: None, cpx_partitions: None, bad_page_threshold: None };
const OAM: Model = Model { full_mesh: true, board: Some(8), cpx_partitions: Some(8), ..CARD };

#[rustfmt::skip]
const MODELS: [Model; 10] = [
    Model { name: "MI100", physical_ids: &[0x738c, 0x738e], ..CARD },
    Model { name: "MI210", physical_ids: &[0x740f], virtual_ids: &[0x7410], bad_page_threshold: Some(655), ..CARD },
    Model { name: "MI250", physical_ids: &[0x7408, 0x740c], ..CARD },
    Model { name: "MI300A", physical_ids: &[0x74a0], full_mesh: true, cpx_partitions: Some(6), ..CARD },
    Model { name: "MI300X", physical_ids: &[0x74a1, 0x74a9], virtual_ids: &[0x74b5, 0x74bd], bad_page_threshold: Some(128), ..OAM },
    Model { name: "MI308X", physical_ids: &[0x74a2, 0x74a8], virtual_ids: &[0x74b6, 0x74bc], cpx_partitions: Some(4), ..OAM },
    Model { name: "MI325X", physical_ids: &[0x74a5], virtual_ids: &[0x74b9], ..OAM },
    Model { name: "MI350X", physical_ids: &[0x75a0], virtual_ids: &[0x75b0], ..OAM },
    Model { name: "MI355X", physical_ids: &[0x75a3], virtual_ids: &[0x75b3], ..OAM },
    Model { name: "MI350P", physical_ids: &[0x75a8], virtual_ids: &[0x75b8], ..CARD },
];

pub fn by_id(device_id: u16) -> Option<&'static Model> {
    MODELS.iter().find(|model| model.physical_ids.iter().chain(model.virtual_ids).contains(&device_id))
}

pub fn named(name: &str) -> Option<&'static Model> {
    MODELS.iter().find(|model| model.name == name)
}

pub fn of(gpu: &Gpu) -> Option<&'static Model> {
    by_id(gpu.device_id).filter(|_| gpu.vendor == Vendor::Amd)
}

/// A known model, or a newer one by its PCI class; not a Radeon.
pub fn is_instinct(gpu: &Gpu) -> bool {
    of(gpu).is_some() || (gpu.vendor == Vendor::Amd && gpu.class >> 16 == 0x12)
}

/// A guest's view of a GPU, whose links, ECC and boot options are its host's affair.
pub fn is_virtual(gpu: &Gpu) -> bool {
    of(gpu).is_some_and(|model| model.virtual_ids.contains(&gpu.device_id))
}

pub fn name(gpu: &Gpu) -> String {
    match (of(gpu), gpu.vendor) {
        (Some(model), _) if is_virtual(gpu) => format!("{} VF", model.name),
        (Some(model), _) => model.name.into(),
        (None, Vendor::Amd) => format!("AMD {:04x}", gpu.device_id),
        (None, Vendor::Nvidia) => format!("NVIDIA {:04x}", gpu.device_id),
    }
}

/// By the name that `name` gives, which configs and stored runs use.
const NVIDIA_GPUS: [(&str, &str); 5] = [
    ("NVIDIA 20b0", "A100 40 GB"),
    ("NVIDIA 20b2", "A100 80 GB"),
    ("NVIDIA 2330", "H100"),
    ("NVIDIA 2335", "H200"),
    ("NVIDIA 2901", "B200"),
];

/// No two have the same name, since NICs of one name are peers.
const NICS: [(&str, &str); 17] = [
    ("14e4:1750", "Thor"),
    ("14e4:1760", "Thor2"),
    ("14e4:1807", "Thor VF"),
    ("14e4:1819", "Thor2 VF"),
    ("15b3:1017", "ConnectX-5"),
    ("15b3:1019", "ConnectX-5 Ex"),
    ("15b3:101b", "ConnectX-6"),
    ("15b3:101c", "ConnectX-6 VF"),
    ("15b3:101d", "ConnectX-6 Dx"),
    ("15b3:101e", "ConnectX VF"),
    ("15b3:101f", "ConnectX-6 Lx"),
    ("15b3:1021", "ConnectX-7"),
    ("15b3:1023", "ConnectX-8"),
    ("15b3:a2d6", "BlueField-2"),
    ("15b3:a2dc", "BlueField-3"),
    ("1dd8:1002", "Pollara or Pensando DSC"),
    ("1dd8:1003", "Pollara or Pensando DSC VF"),
];

/// What people call the part that has this PCI id or this `name`. One that we do not know keeps that.
pub fn common_name(id: &str) -> &str {
    NICS.iter().chain(&NVIDIA_GPUS).find(|known| known.0 == id).map_or(id, |known| known.1)
}
