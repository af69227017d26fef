//! Every host check on the synthetic node, with good, bad and missing evidence.

use crate::support::Scratch;
use crate::support::tree::{KFD, Part, Tree, address, config_space, gpu, pci, port};

/// Runs one check on a healthy node that `change` has altered. `settings` is the inside of the `host` section.
/// `expected` is the start of the status and then part of the text, as in `fail: found 7`.
#[track_caller]
fn case(check: &str, settings: &str, change: impl Fn(&Tree), expected: &str) {
    let scratch = Scratch::new();
    change(&Tree::healthy(&scratch, "node01"));
    scratch.write("host.json", format!("{{\"host\": {{{settings}}}}}"));
    let (status, text) = expected.split_once(": ").unwrap_or((expected, ""));
    let code = [("fail", 1), ("unknown", 3), ("skip", 3)]
        .iter()
        .find(|known| known.0 == status)
        .map_or(0, |known| known.1);
    let ran = scratch
        .sh(&format!("cvs-hostcheck --root node01 --only {check} --config host.json"))
        .exits(code)
        .says(text);
    assert_eq!(ran.stdout.split_whitespace().take(2).collect::<Vec<_>>(), [status, check], "{ran:?}");
}

fn as_built(_: &Tree) {}

#[test]
fn os_release() {
    for spelling in ["Ubuntu 24.04.1 LTS", "ubuntu 24.04", "Ubuntu\u{a0}24.04", "24.04"] {
        case("os_release", &format!(r#""os_version": "{spelling}""#), as_built, "pass");
    }
    case("os_release", r#""os_version": "Ubuntu 24.04.2 LTS""#, as_built, "fail: found Ubuntu 24.04.1 LTS");
    case("os_release", r#""os_version": "Ubuntu""#, as_built, "fail");
    case("os_release", "", |tree| tree.remove("etc/os-release"), "unknown");
}

#[test]
fn kernel_version() {
    case("kernel_version", r#""kernel_version": "6.8.0-60-GENERIC""#, as_built, "pass");
    case(
        "kernel_version",
        r#""kernel_version": "6.8.0-6""#,
        as_built,
        "fail: expected kernel 6.8.0-6, found 6.8.0-60-generic",
    );
    case("kernel_version", "", |tree| tree.set("proc/sys/kernel/osrelease", ""), "unknown");
}

#[test]
fn bios_version() {
    case("bios_version", r#""bios_version": 20171212"#, as_built, "pass");
    case("bios_version", r#""bios_version": "2017""#, as_built, "fail: found 20171212");
    case("bios_version", r#""bios_version": "2017""#, |tree| tree.remove("sys/class/dmi"), "unknown");
}

#[test]
fn gpu_fw_version() {
    let firmware = r#""fw_dict": {"RLC": 65, "ta_ras": "1b.36.02.14", "PM": "07.85.11.01", "VBIOS": "113-M3000108-103"}"#;
    let rlc = gpu(3, "fw_version/rlc_fw_version");
    case("gpu_fw_version", firmware, as_built, "pass");
    case(
        "gpu_fw_version",
        firmware,
        |tree| tree.set(&rlc, "0x00000040"),
        "fail: 0000:45:00.0: expected RLC 65, found 64",
    );
    case(
        "gpu_fw_version",
        "",
        |tree| tree.set(&rlc, "0x00000040"),
        "warn: 7 devices have RLC 65, node01 has 64",
    );
    case("gpu_fw_version", firmware, |tree| tree.spoil(&rlc), "unknown: cannot read");
    case("gpu_fw_version", "", |tree| tree.remove(&gpu(3, "fw_version")), "unknown");
    case("gpu_fw_version", r#""fw_dict": {"RLCC": 65}"#, as_built, "unknown: did you mean \"RLC\"");
}

#[test]
fn online_memory() {
    let blocks = "sys/devices/system/memory";
    for amount in ["1.3T", "1344 gb"] {
        case("online_memory", &format!(r#""online_memory": "{amount}""#), as_built, "pass");
    }
    case("online_memory", r#""online_memory": "1T""#, as_built, "fail");
    case(
        "online_memory",
        r#""online_memory": "1344G""#,
        |tree| tree.set(&format!("{blocks}/memory7/state"), "offline"),
        "fail: found 1.25 TiB",
    );
    case("online_memory", r#""online_memory": "1.3T""#, |tree| tree.remove(blocks), "pass: MemTotal");
    case("online_memory", r#""online_memory": "1.5T""#, |tree| tree.remove(blocks), "fail: MemTotal");
    case(
        "online_memory",
        "",
        |tree| [blocks, "proc/meminfo"].iter().for_each(|path| tree.remove(path)),
        "unknown",
    );
}

#[test]
fn dmesg_driver_errors() {
    let logs = |line: &'static str| move |tree: &Tree| tree.set("dev/kmsg", format!("3,7,2500000,-;{line}"));
    let (check, reset) = ("dmesg_driver_errors", "amdgpu 0000:25:00.0: amdgpu: GPU reset begin!");
    case(check, "", as_built, "pass: no fault in 2 lines");
    case(
        check,
        "",
        logs(reset),
        "fail: node01 GPU 0000:25:00.0 [dmesg_driver_errors]: gpu-reset: \"[2.500000] amdgpu",
    );
    case(
        check,
        "",
        logs("pcieport 0000:12:01.0: PCIe Bus Error: severity=Corrected, type=Physical Layer"),
        "warn: NIC mlx5_0",
    );
    case(check, r#""dmesg_ignore": "gpu RESET""#, logs(reset), "pass: its start is overwritten");
    case(check, "", |tree| tree.remove("dev/kmsg"), "unknown");
}

#[test]
fn rocm_version() {
    let version = "opt/rocm-7.0.2/.info/version";
    case(
        "rocm_version",
        r#""rocm_version": "7.0.2""#,
        |tree| tree.set(version, "7.0.2-56"),
        "pass: read from /opt/rocm-7.0.2",
    );
    case(
        "rocm_version",
        r#""rocm_version": "6.4.1""#,
        |tree| tree.set("opt/rocm-6.4.1/.info/version", "6.4.1"),
        "fail: also installed: /opt/rocm-6.4.1",
    );
    let side_by_side = |tree: &Tree| {
        tree.remove("opt");
        ["7.12", "10.1"].iter().for_each(|release| {
            tree.set(&format!("opt/rocm/core-{release}/.info/version"), format!("{release}.0"))
        });
    };
    case("rocm_version", r#""rocm_version": "10.1.0""#, side_by_side, "pass");
    case(
        "rocm_version",
        r#""rocm_version": "7.12.0", "rocm_path": "/opt/rocm/core-7.12""#,
        side_by_side,
        "pass",
    );
    case("rocm_version", r#""rocm_version": "7.0.2""#, |tree| tree.remove("opt"), "fail: there is no ROCm");
    case("rocm_version", "", |tree| tree.spoil(version), "unknown");
}

fn boots_with(cmdline: &'static str) -> impl Fn(&Tree) {
    move |tree| tree.set("proc/cmdline", cmdline)
}

#[test]
fn pci_realloc() {
    case("pci_realloc", "", boots_with("pci=realloc pci=noaer,realloc=off"), "pass");
    case("pci_realloc", r#""pci_realloc": "ON""#, boots_with("pci=realloc"), "pass");
    case("pci_realloc", "", boots_with("pci=realloc=off pci=realloc"), "fail: found pci=realloc=on");
    case(
        "pci_realloc",
        "",
        boots_with("note=\"a pci=realloc=off b\" -- pci=realloc=off"),
        "fail: not on the kernel command line",
    );
    case("pci_realloc", "", |tree| tree.remove("proc/cmdline"), "unknown");
}

#[test]
fn iommu_pt() {
    case("iommu_pt", "", boots_with("iommu.passthrough=1"), "pass");
    case("iommu_pt", "", boots_with("amd_iommu=pt"), "fail");
    case("iommu_pt", "", boots_with("iommu=pt iommu=nopt"), "fail");
    case("iommu_pt", "", |tree| tree.set(&gpu(0, "iommu_group/type"), "DMA-FQ"), "fail: translates");
    case("iommu_pt", "", |tree| tree.remove("proc/cmdline"), "unknown");
}

#[test]
fn numa_balancing() {
    let setting = "proc/sys/kernel/numa_balancing";
    case("numa_balancing", "", as_built, "pass");
    case("numa_balancing", "", |tree| tree.set(setting, 2), "fail: found 2");
    case("numa_balancing", "", |tree| tree.remove(setting), "unknown");
}

#[test]
fn pci_accelarators() {
    let (check, eight) = ("pci_accelarators", r#""gpu_count": "8""#);
    let with_console_and_virtual_function = |tree: &Tree| {
        tree.add_function(&["0000:01:00.0".into()], (0x1002, 0x515e), 0x03_0000);
        let function = tree.add_function(&["0000:15:02.0".into()], (0x1002, 0x74b5), 0x12_0000);
        tree.link(&format!("{function}/physfn"), "../0000:15:00.0");
    };
    case(check, eight, with_console_and_virtual_function, "pass: 8 x MI300X");
    case(check, eight, |tree| tree.remove_gpu(5), "fail: expected 8 GPUs, found 7");
    case(check, "", |tree| tree.remove_gpu(5), "fail: board of 8");
    case(check, eight, |tree| tree.remove(&gpu(1, "driver")), "fail: GPU 0000:25:00.0");
    case(check, eight, |tree| tree.remove(&format!("{KFD}/3")), "fail: GPU 0000:25:00.0");
    case(check, eight, |tree| tree.spoil(&gpu(1, "vendor")), "unknown");
    case(check, eight, |tree| tree.remove("sys/bus"), "unknown");
}

#[test]
fn pci_speed_width() {
    let (check, gen5) = ("pci_speed_width", r#""gpu_pcie_speed": "32", "gpu_pcie_width": "x16""#);
    let link = |part, which: &'static [&str], speed, lanes| {
        move |tree: &Tree| {
            which.iter().for_each(|which| tree.set_link(&pci(2, part, ""), which, speed, lanes))
        }
    };
    case(check, gen5, as_built, "pass: 32 GT/s x16");
    let all_ones = |tree: &Tree| {
        for which in ["current", "max"] {
            tree.set(&gpu(2, &format!("{which}_link_speed")), "Unknown");
            tree.set(&gpu(2, &format!("{which}_link_width")), 63);
        }
    };
    case(check, "", all_ones, "fail: does not answer");
    case(
        check,
        "",
        link(Part::Package, &["current"], 32.0, 8),
        "fail: found 32 GT/s x8 at the link 0000:32:00.0 to 0000:33:00.0",
    );
    case(
        check,
        "",
        link(Part::RootPort, &["current"], 16.0, 16),
        "fail: at the link 0000:30:01.1 to 0000:31:00.0",
    );
    case(check, "", link(Part::RootPort, &["current", "max"], 16.0, 16), "pass");
    case(
        check,
        gen5,
        link(Part::RootPort, &["current", "max"], 16.0, 16),
        "fail: expected 32 GT/s x16, found 16 GT/s x16",
    );
    case(check, "", link(Part::GpuPort, &["current", "max"], 32.0, 8), "warn: all that its slot offers");
    case(check, "", |tree| tree.set(&gpu(2, "current_link_speed"), "Unknown"), "unknown: fallen off the bus");
    case(check, gen5, |tree| tree.spoil(&pci(2, Part::Package, "current_link_width")), "unknown");
}

#[test]
fn pci_acs() {
    let control =
        |part, bits| move |tree: &Tree| tree.set_bytes(&pci(4, part, "config"), &config_space(bits));
    let elsewhere = |tree: &Tree| {
        let bridge = tree.add_function(&["0000:00:07.0".into()], (0x8086, 0x352a), 0x06_0400);
        tree.set_bytes(&format!("{bridge}/config"), &config_space(0x1d));
    };
    case("pci_acs", "", elsewhere, "pass: none of 48 bridges");
    case("pci_acs", "", control(Part::GpuPort, 0x01), "pass");
    case("pci_acs", "", control(Part::GpuPort, 0x1d), "fail: at 0000:52:00.0");
    case("pci_acs", "", control(Part::NicPort, 0x20), "fail: at 0000:52:01.0");
    case("pci_acs", "", control(Part::RootPort, 0x1d), "warn: above the switch");
    case(
        "pci_acs",
        "",
        |tree| tree.set_bytes(&pci(4, Part::GpuPort, "config"), &[0; 64]),
        "unknown: only root",
    );
}

#[test]
fn gpu_driver_version() {
    case("gpu_driver_version", r#""gpu_driver_version": "6.14.14""#, as_built, "pass");
    case("gpu_driver_version", r#""gpu_driver_version": "6.14.1""#, as_built, "fail");
    case("gpu_driver_version", "", |tree| tree.remove("sys/module"), "unknown");
}

#[test]
fn gpu_ecc() {
    let reads = |file: &'static str, text: &'static str| move |tree: &Tree| tree.set(&gpu(6, file), text);
    case("gpu_ecc", "", as_built, "pass");
    case("gpu_ecc", "", reads("ras/umc_err_count", "ue: 0\nce: 12\nde: 0"), "warn: 12 corrected in umc");
    case(
        "gpu_ecc",
        "",
        reads("ras/aca_umc", "ue: 2\nce: 0\nde: 0"),
        "fail: GPU 0000:75:00.0 [gpu_ecc]: ECC errors: 2 uncorrectable",
    );
    case("gpu_ecc", "", reads("ras/gfx_err_count", "Query currently inaccessible"), "unknown");
    case("gpu_ecc", "", |tree| tree.remove(&gpu(6, "ras")), "unknown");
}

#[test]
fn gpu_bad_pages() {
    let pages = |flag: &'static str, count| {
        move |tree: &Tree| {
            tree.set(
                &gpu(0, "ras/gpu_vram_bad_pages"),
                format!("0x00001234 : 0x00001000 : {flag}\n").repeat(count),
            )
        }
    };
    case("gpu_bad_pages", "", as_built, "pass");
    case("gpu_bad_pages", "", pages("R", 127), "warn: 127 bad pages, all retired");
    case("gpu_bad_pages", "", pages("R", 128), "fail");
    case("gpu_bad_pages", "", pages("F", 1), "fail: could not be retired");
    case("gpu_bad_pages", r#""max_bad_pages": 2"#, pages("R", 2), "pass");
    case("gpu_bad_pages", "", |tree| tree.remove(&gpu(0, "ras/gpu_vram_bad_pages")), "unknown");
}

#[test]
fn xgmi_links() {
    case("xgmi_links", "", as_built, "pass: XGMI links to 7 GPUs");
    case("xgmi_links", "", |tree| tree.cut_xgmi(0, 7), "fail: no XGMI link to 0000:85:00.0");
    case("xgmi_links", "", |tree| tree.remove(&format!("{KFD}/4/io_links")), "unknown");
    case("xgmi_links", "", |tree| tree.remove("sys/class/kfd"), "unknown");
}

#[test]
fn gpu_partitions() {
    let (check, modes) = ("gpu_partitions", r#""compute_partition": "spx", "memory_partition": "nps1""#);
    case(check, modes, as_built, "pass");
    case(
        check,
        modes,
        |tree| tree.set(&gpu(1, "current_memory_partition"), "NPS4"),
        "fail: expected memory partition mode NPS1, found NPS4",
    );
    case(
        check,
        "",
        |tree| tree.set(&gpu(1, "current_compute_partition"), "CPX"),
        "fail: 1 of 8 partitions came up",
    );
    case(check, modes, |tree| tree.remove(&gpu(1, "current_compute_partition")), "unknown");
}

#[test]
fn gpu_in_use() {
    let busy = |tree: &Tree| {
        tree.set("sys/class/kfd/kfd/proc/4242/vram_1001", 3u64 << 30);
        tree.set("proc/4242/comm", "python3");
    };
    case("gpu_in_use", "", as_built, "pass");
    case("gpu_in_use", "", busy, "warn: python3 (pid 4242, 3 GiB)");
    case("gpu_in_use", r#""gpus_idle": "True""#, busy, "fail");
    case("gpu_in_use", "", |tree| tree.remove("sys/class/kfd/kfd/proc"), "unknown");
}

#[test]
fn gpu_nic_affinity() {
    let without_nics = |slots: &'static [usize]| {
        move |tree: &Tree| {
            slots.iter().for_each(|slot| tree.remove(&format!("sys/class/infiniband/mlx5_{slot}")))
        }
    };
    case("gpu_nic_affinity", "", as_built, "pass: 0000:15:00.0: mlx5_0 is under the same PCIe switch");
    case("gpu_nic_affinity", "", without_nics(&[3]), "fail: GPU 0000:45:00.0");
    case("gpu_nic_affinity", "", without_nics(&[1, 3, 5, 7]), "pass");
    case("gpu_nic_affinity", "", without_nics(&[4, 5, 6, 7]), "warn: another NUMA node");
    let on_no_bus = |tree: &Tree| {
        tree.remove("sys/class/infiniband");
        tree.add_rdma_device("sys/devices/virtual", "rxe0");
    };
    case("gpu_nic_affinity", "", on_no_bus, "unknown");
}

#[test]
fn nic_pcie_speed_width() {
    let (check, gen5) = ("nic_pcie_speed_width", r#""nic_pcie_speed": "32 GT/s", "nic_pcie_width": 16"#);
    let with_front_end = |tree: &Tree| {
        let function =
            tree.add_function(&["0000:00:07.0".into(), "0000:03:00.0".into()], (0x15b3, 0x101d), 0x02_0000);
        ["current", "max"].iter().for_each(|which| tree.set_link(&function, which, 16.0, 8));
        tree.add_rdma_device(&function, "mlx5_8");
    };
    case(check, gen5, with_front_end, "pass");
    case(check, "", |tree| tree.set_link(&pci(7, Part::Nic, ""), "current", 32.0, 4), "fail: NIC mlx5_7");
    case(check, gen5, |tree| tree.remove(&pci(7, Part::Nic, "current_link_speed")), "unknown");
}

fn port_reads(file: &'static str, text: &'static str) -> impl Fn(&Tree) {
    move |tree| tree.set(&port(2, file), text)
}

#[test]
fn rdma_port_state() {
    let check = "rdma_port_state";
    let spare_is_down = |tree: &Tree| {
        let chain = ["0000:10:01.1", "0000:11:00.0", "0000:12:01.0", "0000:16:00.1"].map(String::from);
        tree.add_rdma_device(&tree.add_function(&chain, (0x15b3, 0x1021), 0x02_0000), "mlx5_00");
        tree.set("sys/class/infiniband/mlx5_00/ports/1/state", "1: DOWN");
    };
    case(check, r#""nic_count": 8"#, as_built, "pass");
    case(check, "", port_reads("state", "1: DOWN"), "fail: NIC mlx5_2");
    case(check, "", port_reads("state", "2: INIT"), "fail: subnet manager");
    case(check, "", spare_is_down, "warn: it may be a spare");
    case(check, r#""rdma_devices": "mlx5_0, mlx5_1""#, spare_is_down, "pass");
    case(
        check,
        r#""rdma_devices": ["mlx5_0", "mlx5_9"]"#,
        as_built,
        "fail: mlx5_9: the RDMA device is missing",
    );
    case(check, r#""nic_count": 8"#, |tree| tree.remove("sys/class/infiniband/mlx5_2"), "fail: found 7");
    case(check, "", |tree| tree.remove(&port(2, "state")), "unknown");
}

fn add_storage_nic(tree: &Tree, slot: usize, device_id: u16) {
    let chain = [
        address(slot, Part::RootPort),
        address(slot, Part::Switch),
        "0000:f0:00.0".into(),
        "0000:f1:00.0".into(),
    ];
    tree.add_rdma_device(&tree.add_function(&chain, (0x15b3, device_id), 0x02_0700), "mlx5_9");
}

#[test]
fn a_storage_nic_neither_stands_in_for_a_dead_one_nor_makes_the_others_look_missing() {
    let dead_beside_storage = |tree: &Tree| {
        add_storage_nic(tree, 2, 0x101b);
        tree.set(&port(2, "state"), "1: DOWN");
    };
    case("rdma_port_state", r#""nic_count": 8"#, dead_beside_storage, "fail: NIC mlx5_2");
    let four_and_storage = |tree: &Tree| {
        [1, 3, 5, 7].iter().for_each(|slot| tree.remove(&format!("sys/class/infiniband/mlx5_{slot}")));
        add_storage_nic(tree, 1, 0x1021);
    };
    case("gpu_nic_affinity", "", four_and_storage, "pass");
}

#[test]
fn rdma_rate() {
    case("rdma_rate", r#""rdma_rate": "400 Gb/s""#, as_built, "pass");
    case("rdma_rate", r#""rdma_rate": 800"#, as_built, "fail: expected 800 Gb/s, found 400");
    case(
        "rdma_rate",
        "",
        port_reads("rate", "200 Gb/sec (2X NDR)"),
        "fail: 200 Gb/s, while 7 NICs of its kind have 400",
    );
    let none_beside_a_gpu = |tree: &Tree| {
        (0..8).for_each(|slot| tree.remove(&format!("sys/class/infiniband/mlx5_{slot}")));
        for slot in 0..3 {
            let chain = [format!("0000:f{slot}:01.1"), format!("0000:f{}:00.0", slot + 4)];
            tree.add_rdma_device(
                &tree.add_function(&chain, (0x15b3, 0x1021), 0x02_0700),
                &format!("mlx5_{slot}"),
            );
        }
        tree.set(&port(2, "rate"), "200 Gb/sec (2X NDR)");
    };
    case("rdma_rate", "", none_beside_a_gpu, "unknown: have 400, and it may serve the GPUs");
    case("rdma_rate", "", |tree| tree.spoil(&port(2, "rate")), "unknown");
}

#[test]
fn rdma_mtu() {
    let mtu = "sys/class/net/rdma2/mtu";
    case("rdma_mtu", r#""rdma_mtu": 4096"#, |tree| tree.set(mtu, 4200), "pass");
    case("rdma_mtu", "", |tree| tree.set(mtu, 1500), "warn: RDMA MTU 1024");
    case("rdma_mtu", r#""rdma_mtu": 4096"#, |tree| tree.set(mtu, 4096), "fail: RDMA MTU 2048");
    case("rdma_mtu", "", |tree| tree.remove(mtu), "unknown");
    case("rdma_mtu", r#""rdma_mtu": 4096"#, port_reads("link_layer", "InfiniBand"), "unknown: ibv_devinfo");
}

#[test]
fn rdma_gid() {
    case("rdma_gid", r#""gid_index": "3""#, as_built, "pass");
    case(
        "rdma_gid",
        r#""gid_index": "1""#,
        as_built,
        "fail: GID 1 is not a routable RoCE v2 entry; GID 3 is",
    );
    case(
        "rdma_gid",
        "",
        port_reads("gids/3", "0000:0000:0000:0000:0000:0000:0000:0000"),
        "fail: no routable",
    );
    case("rdma_gid", "", |tree| tree.remove(&port(2, "gids")), "unknown");
    case("rdma_gid", "", |tree| tree.spoil(&port(2, "gid_attrs/types/3")), "unknown");
}

#[test]
fn rdma_firmware() {
    let older = port_reads("../../fw_ver", "28.39.1002");
    case("rdma_firmware", r#""nic_fw_version": "28.41.1000""#, as_built, "pass");
    case("rdma_firmware", r#""nic_fw_version": "28.41.1000""#, &older, "fail: NIC mlx5_2");
    case("rdma_firmware", "", &older, "warn: 7 devices have NIC firmware 28.41.1000");
    case("rdma_firmware", "", |tree| tree.remove(&port(2, "../../fw_ver")), "unknown");
}

#[test]
fn rdma_optics() {
    case("rdma_optics", "", as_built, "pass: temperature 45.0 C");
    let hot = port_reads("../../device/hwmon/hwmon3/temp2_input", "72000");
    case("rdma_optics", "", hot, "warn: above its warning level of 70.0");
    let saved = "\tRcvr signal avg optical power (Channel 1) : 0.0316 mW / -15.00 dBm
        \tLaser rx power high alarm threshold : 2.5119 mW / 4.00 dBm
        \tLaser rx power low alarm threshold  : 0.0501 mW / -13.00 dBm";
    case(
        "rdma_optics",
        "",
        |tree| tree.set("transceivers/rdma2", saved),
        "fail: received power is -15.0 dBm",
    );
    case("rdma_optics", "", |tree| tree.remove(&port(2, "../../device/hwmon")), "unknown");
}

#[test]
fn rdma_errors() {
    case("rdma_errors", "", port_reads("counters/symbol_error", "N/A (no PMA)"), "pass");
    case("rdma_errors", "", port_reads("counters/symbol_error", "40"), "warn: symbol_error 40");
    case("rdma_errors", "", port_reads("counters/link_downed", "255"), "fail: counter is full");
    case("rdma_errors", "", port_reads("counters/link_downed", "0"), "unknown: no counter that can show");
    let flaps = |uptime: u32| {
        move |tree: &Tree| {
            tree.set("sys/class/net/rdma2/carrier_down_count", 40);
            tree.set("proc/uptime", format!("{uptime}.00 9.00"));
        }
    };
    case("rdma_errors", "", flaps(36_000), "fail: its link went down 40 times in 10.0 hours");
    case("rdma_errors", "", flaps(36_000_000), "warn");
    case("rdma_errors", "", |tree| tree.remove(&port(2, "counters")), "unknown");
}

#[test]
fn pcie_aer() {
    let counts =
        |part, file: &'static str, text: &'static str| move |tree: &Tree| tree.set(&pci(0, part, file), text);
    case("pcie_aer", "", as_built, "pass: no errors on 64 PCI functions");
    case(
        "pcie_aer",
        "",
        counts(Part::Switch, "aer_dev_correctable", "TOTAL_ERR_COR 9"),
        "warn: 9 corrected PCIe errors at 0000:11:00.0",
    );
    case(
        "pcie_aer",
        "",
        counts(Part::GpuPort, "aer_dev_fatal", "TOTAL_ERR_FATAL 1"),
        "fail: GPU 0000:15:00.0",
    );
    case("pcie_aer", "", counts(Part::Gpu, "aer_dev_fatal", "Undefined 0"), "unknown");
}

#[test]
fn host_ecc() {
    let counter = |name: &'static str| {
        move |tree: &Tree| tree.set(&format!("sys/devices/system/edac/mc/mc0/{name}"), 3)
    };
    case("host_ecc", "", as_built, "pass");
    case("host_ecc", "", counter("ce_count"), "warn");
    case("host_ecc", "", counter("ue_count"), "fail: 3 uncorrectable in mc0");
    case("host_ecc", "", |tree| tree.remove("sys/devices/system/edac"), "unknown");
}

#[test]
fn memlock() {
    let limit = |bytes: u64| {
        move |tree: &Tree| {
            tree.set("proc/self/limits", format!("Max locked memory  {bytes}  unlimited  bytes"))
        }
    };
    case("memlock", r#""min_memlock": "Unlimited""#, as_built, "pass");
    case("memlock", "", limit(8 << 20), "fail: locked memory is 8 MiB");
    case("memlock", r#""min_memlock": "128G""#, limit(64 << 30), "fail");
    case("memlock", "", |tree| tree.remove("proc/self/limits"), "unknown");
}

#[test]
fn an_idle_nvidia_gpu_may_slow_its_link_but_not_narrow_it() {
    let link = |speed, lanes| {
        move |tree: &Tree| {
            tree.make_nvidia();
            tree.set_link(&gpu(0, ""), "current", speed, lanes);
        }
    };
    case("pci_speed_width", "", link(2.5, 16), "warn: while idle");
    case("pci_speed_width", r#""gpu_pcie_speed": 32"#, link(2.5, 16), "unknown: under load");
    case("pci_speed_width", "", link(32.0, 8), "fail");
    let slow_root_port = |tree: &Tree| {
        tree.make_nvidia();
        tree.set_link(&pci(0, Part::RootPort, ""), "current", 2.5, 16);
    };
    case("pci_speed_width", "", slow_root_port, "fail");
}
