//! Ways in which AMD's CVS misleads, by their numbers in our survey of it. P36 needs Slurm, and is in `slurm`.

use crate::support::tree::{Part, Tree, gpu, pci};
use crate::support::{Ran, Scratch};

fn check(settings: &str, flags: &str, change: impl Fn(&Tree)) -> Ran {
    let scratch = Scratch::new();
    change(&Tree::healthy(&scratch, "node"));
    scratch.write("host.json", format!("{{\"host\": {{{settings}}}}}"));
    scratch.sh(&format!("$AS_USER cvs-hostcheck --root node --config host.json {flags}"))
}

fn check_log(log: &str) -> Ran {
    let scratch = Scratch::new();
    scratch.write("saved.log", log);
    scratch.sh("cvs-hostcheck --only dmesg_driver_errors --dmesg saved.log")
}

#[test]
fn p4_firmware_needs_every_gpu_and_every_configured_id() {
    let (settings, only) = (r#""gpu_count": 8, "fw_dict": {"RLC": "65"}"#, "--only gpu_fw_version");
    check(settings, only, |tree| (0..8).for_each(|slot| tree.remove_gpu(slot)))
        .exits(1)
        .says("this node has no GPU");
    check(settings, only, |tree| tree.remove_gpu(4)).exits(1).says("expected 8 GPUs, found 7");
    check(settings, only, |tree| tree.remove(&gpu(4, "fw_version/rlc_fw_version")))
        .exits(1)
        .says("RLC 65, which the GPU does not report");
    check(settings, only, |_| {}).exits(0).says("CP_MEC1 32945");
}

#[test]
fn p5_a_source_that_cannot_be_read_is_neither_a_pass_nor_a_fault() {
    let unprivileged = |tree: &Tree| {
        tree.set_bytes(&pci(0, Part::GpuPort, "config"), &[0; 64]);
        std::fs::set_permissions(
            tree.0.join("dev/kmsg"),
            std::os::unix::fs::PermissionsExt::from_mode(0o000),
        )
        .unwrap();
    };
    check("", "", unprivileged).exits(0).says("skip    pci_acs").says("skip    dmesg_driver_errors");
    let asked = check(r#""gpu_count": 8"#, "", unprivileged).exits(3);
    asked.says("unknown pci_acs").says("unknown dmesg_driver_errors").says("only root").says("--evidence");
    check_log("dmesg: read kernel buffer failed: Operation not permitted\n").exits(3);
    check_log("").exits(3).says("is empty");
}

#[test]
fn p13_values_are_compared_whole_and_never_as_patterns() {
    let rocm = |tree: &Tree| tree.set("opt/rocm-7.0.2/.info/version", "6.4.10");
    check(r#""rocm_version": "6.4.1""#, "--only rocm_version", rocm).exits(1);
    check(r#""gpu_pcie_width": "1""#, "--only pci_speed_width", |_| {})
        .exits(1)
        .says("expected 32 GT/s x1, found 32 GT/s x16");
    check(r#""kernel_version": "6.8.0-.*""#, "--only kernel_version", |_| {}).exits(1);
    let plus = |tree: &Tree| tree.set("proc/sys/kernel/osrelease", "6.12.9+bpo-amd64");
    check(r#""kernel_version": "6.12.9+bpo-amd64""#, "--only kernel_version", plus).exits(0);
    check("", "--only iommu_pt", |tree| tree.set("proc/cmdline", "iommu=pt iommu=nopt")).exits(1);
}

#[test]
fn p21_log_lines_are_read_by_whole_words_and_counts_and_are_quoted_with_their_time() {
    let harmless = "[1.0] iommu: Default domain type: Translated\n\
                    [2.0] amdgpu 0000:05:00.0: amdgpu: using the default mode after a change of clocks\n\
                    [3.0] amdgpu 0000:05:00.0: amdgpu: 0 uncorrectable hardware errors detected in umc block\n\
                    [3.1] amdgpu 0000:05:00.0: {1}socket: 0, die: 0, 0 new correctable hardware errors detected in umc block\n\
                    [4.0] EDAC MC0: 0 UE on mc#0\n";
    check_log(harmless).exits(0).says("pass    dmesg_driver_errors");
    let line = "[5.25] amdgpu 0000:05:00.0: amdgpu: 10 uncorrectable hardware errors detected in umc block";
    check_log(&format!("{harmless}{line}")).exits(1).says(line);
}

#[test]
fn p32_an_odd_kernel_or_a_missing_source_gives_a_finding_and_not_a_crash() {
    let oracle = |tree: &Tree| tree.set("proc/sys/kernel/osrelease", "5.15.0-1074-oracle");
    check(r#""kernel_version": "6.8.0-60-generic""#, "", oracle)
        .exits(1)
        .says("expected kernel 6.8.0-60-generic, found 5.15.0-1074-oracle");
    let no_dmi = check(r#""bios_version": "20171212""#, "", |tree| tree.remove("sys/class/dmi")).exits(3);
    no_dmi.says("unknown bios_version          there is no /sys/class/dmi/id/bios_version");
    // No program is needed, so none can be missing.
    let scratch = Scratch::new();
    Tree::healthy(&scratch, "node");
    scratch.sh("PATH=/nowhere target/debug/cvs-hostcheck --root node").exits(0);
}
