//! What the kernel and its drivers log, less NVIDIA's numbered errors.

use cvs_model::site_row::Log::Kernel;
use cvs_model::site_row::Part::{Gpu, Nic, Node, NodeSetup};

use super::remedies::*;
use super::row::Role::{Cause, Context, Echo};
use super::row::{Row, from};

const AMDGPU: Row = from("amdgpu and amdkfd, in Linux 6.12 and ROCm", &[Kernel], "hostcheck");
const NVIDIA: Row = from("NVIDIA's open kernel modules", &[Kernel], "hostcheck");
const NICS: Row = from("Linux's drivers of NICs, and its bonding", &[Kernel], "hostcheck");
const LINUX: Row = from("Linux", &[Kernel], "hostcheck");
const FILE_SYSTEMS: Row = from("The clients of NFS and Lustre", &[Kernel], "hostcheck");

const HUNG: &str =
    "If it follows one job, debug that. Else drain the node, reboot it and run cvs run health.";
const SERVER: &str = "The BMC's event log names the part. Drain the node until that is replaced.";

pub const OUT_OF_MEMORY: &str = "out-of-memory";
pub const BOND_LINK_DOWN: &str = "bond-link-down";

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    LINUX.row("benign", Context, Node, &[
        "command line", "audit type", "apparmor", "traps", "module verification failed", "aca entry",
        "ucode is not available", "may trigger hung task watchdog", "0 uncorrectable hardware error",
    ], "", ""),
    AMDGPU.row("gpu-ras-uncorrectable", Cause, Gpu, &[
        "# uncorrectable hardware errors", "# new uncorrectable hardware errors", "uncorrectable hardware error",
        "amdgpu * poison consumption", "poison is consumed", "uncorrectable error detected in",
    ], "a GPU had an error that it could not correct", GPU_MEMORY).lasting(),
    AMDGPU.row("gpu-bad-page-limit", Cause, Gpu, &[
        "ras records * exceed threshold", "saved bad pages * reaches threshold", "saved bad pages * exceed threshold",
    ], "a GPU has retired as much memory as it may", RETURN_THE_GPU).lasting(),
    AMDGPU.row("gpu-init-failed", Cause, Gpu, &[
        "fatal error during gpu init", "amdgpu probe of * failed with error", "probe with driver amdgpu failed",
        "hw_init of ip block * failed", "sw_init of ip block * failed", "amdgpu_device_ip_init failed",
        "amdgpu_discovery_init failed", "amdgpu * discovery failed", "amdgpu * memory training failed",
        "amdgpu * link training failed", "hbm * test failed", "rminitadapter failed",
        "nvidia probe of * failed with error", "probe with driver nvidia failed",
    ], "the driver could not start a GPU", RESEAT),
    AMDGPU.row("gpu-lost", Cause, Gpu, &["device lost from bus", "device unplugged skipping recovery", "fallen off the bus"], "a GPU no longer answers on PCIe", RESEAT),
    AMDGPU.row("gpu-reset-failed", Cause, Gpu, &[
        "gpu reset # failed", "gpu reset failed", "gpu mode1 reset failed", "gpu reset end with ret", "asic reset failed", "asic reset on init failed",
        "pcie error recovery failed", "gpu recovery failed", "resume of ip block * failed",
    ], "a GPU did not come back from a reset", RESEAT),
    AMDGPU.hint("gpu-soft-recovery", Gpu, &["timeout but soft recovered"], "a job's work hung, and was removed with no reset", RESTART_THE_JOB),
    AMDGPU.row("gpu-ring-timeout", Cause, Gpu, &["amdgpu * ring * timeout", "amdgpu_job_timedout", "gpu hang", "ip block * is hung"], "a GPU hung", HUNG),
    AMDGPU.row("gpu-ring-test-failed", Cause, Gpu, &["ring * test failed", "ib test failed on"], "a GPU failed the driver's own test", RESET),
    AMDGPU.row("gpu-reset", Echo, Gpu, &[
        "gpu reset begin", "gpu reset succeeded", "gpu reset # succeeded", "vram is lost due to gpu reset",
    ], "a GPU was reset, as all of a hive are when one fails", HUNG),
    AMDGPU.row("gpu-queue-stuck", Echo, Gpu, &[
        "might be in an unrecoverable state", "might be in unrecoverable state", "queue preemption time out",
        "fence wait loop timeout expired", "queue preemption failed", "mes * failed to respond", "mes failed to response",
    ], "a GPU does not give up a job's queues", REBOOT),
    AMDGPU.row("gpu-firmware-stall", Cause, Gpu, &["not done with your previous command", "smu * response 0xffffffff"], "a GPU's power firmware does not answer", REBOOT),
    AMDGPU.row("gpu-overheat", Cause, Gpu, &["gpu over temperature range", "critical temperature fault"], "a GPU is too hot to go on", COOLING),
    AMDGPU.hint("gpu-ras-correctable", Gpu, &[
        "# correctable hardware errors", "# new correctable hardware errors", "# deferred hardware errors",
        "# new deferred hardware errors", "accelerator check architecture events logged", "poison is created",
        "ras records * exceeds * of threshold",
    ], "a GPU corrected an error, or set bad memory aside", WATCH),
    AMDGPU.row("benign", Context, Node, &["hardware errors detected", "no hardware error"], "", ""),
    AMDGPU.hint("gpu-page-fault", Gpu, &[
        "amdgpu * page fault", "vm_l2_protection_fault_status", "amdgpu * queues reset on process", "amdgpu * queue id * is reset", "amdgpu * sq_intr error",
    ], "a job made a bad access on a GPU", RESTART_THE_JOB),
    AMDGPU.hint("gpu-slowed", Gpu, &["runlist is getting oversubscribed", "amdgpu * thermal throttled"], "a GPU is slowed by heat or by sharing",
        "Check the cooling, and that no more processes share the GPU than it has queues for."),
    NVIDIA.row("nvlink-failed", Cause, Gpu, &["postrxdetlinkmask failed", "failed to update rx detect link mask"], "a GPU's NVLinks did not come up", RESET_ALL),
    NVIDIA.row("gpu-needs-a-reset", Cause, Gpu, &["nv_err_reset_required"], "the driver refuses a GPU until it is reset", RESET),
    NVIDIA.row("gpu-driver-mismatch", Cause, NodeSetup, &["nvrm api mismatch"], "a program's libraries are not of the loaded driver",
        "The GPU's libraries are not of the loaded driver. Reboot after an update; else mend the job's libraries."),
    NICS.row("nic-health-fatal", Cause, Nic, &[
        "health compromised", "mlx5_core * fatal error # detected", "health recovery flow aborted",
        "health recovery failed", "will cause a leak of a command resource", "mlx4_core * internal error detected",
        "fatal firmware reset event", "synd * unrecoverable hardware error", "health issue observed",
        "firmware fatal reset event", "mlx5_core probe of * failed with error", "probe with driver mlx5_core failed",
        "bnxt_en probe of * failed with error", "probe with driver bnxt_en failed",
        "ionic probe of * failed with error", "probe with driver ionic failed",
    ], "a NIC failed", NIC),
    NICS.row("nic-firmware-stall", Cause, Nic, &["fw stall detected", "fw heartbeat stalled", "infiniband * couldn t start port", "lifs restart failed"],
        "a NIC's firmware stopped", NIC),
    NICS.hint("nic-overheat", Nic, &["mlx5_core * high temperature"], "a NIC is too hot", COOLING),
    NICS.hint("nic-power", Nic, &["insufficient power on the pcie slot"], "a NIC's slot gives it too little power",
        "Move the NIC to a slot that gives more power, or raise the slot's limit in the BIOS."),
    // A port comes up two or three times in a boot.
    Row { least: 4, ..NICS.hint("nic-link-flaps", Nic, &[
        "mlx5_core * link up", "mlx5_core * link active", "bnxt_en * link is up", "ionic * link up", "ice * link is up", "i40e * link is up", "ixgbe * link is up",
    ], "a link comes up again and again", LINK) },
    NICS.hint(BOND_LINK_DOWN, Node, &["link status definitely down", "link status up again after"], "a link of a bond went down", LINK),
    NICS.hint("nic-trouble", Nic, &["netdev watchdog * timed out", "mlx5_core * tx timeout", "port module event error"], "a NIC could not send, or its transceiver has a fault", LINK),
    LINUX.row("pcie-aer-uncorrectable", Cause, Node, &[
        "aer * uncorrected * error * received", "aer * uncorrectable * error * received",
        "pcie bus error severity uncorrected", "pcie bus error severity uncorrectable",
        "aer device recovery failed", "dpc containment event",
    ], "a PCIe link had an error that it could not correct", RESEAT).lasting(),
    LINUX.hint("pcie-aer-correctable", Node, &[
        "aer * corrected error * received", "aer * correctable error * received",
        "pcie bus error severity corrected", "pcie bus error severity correctable",
    ], "a PCIe link corrected an error", "It was corrected. Reseat the card and its riser if such errors keep coming."),
    LINUX.row("apei-uncorrected", Cause, Node, &[], "the firmware reports an error that was not corrected", SERVER).lasting(),
    LINUX.hint("apei-corrected", Node, &[], "the firmware reports an error that was corrected", WATCH),
    LINUX.hint("apei-previous-boot", Node, &[], "the firmware reports an error from before this boot", SERVER),
    LINUX.row("mce-uncorrected", Cause, Node, &[
        "uncorrected hardware memory error", "hardware error uncorrected", "hardware error system fatal error",
        "edac * # ue", "memory failure * recovery action", "memory error not recovered", "due to hardware memory corruption",
    ], "the host's memory or a CPU had an error that was not corrected", "Drain the node, and replace the DIMM or the CPU. The BMC's event log names it too.").lasting(),
    LINUX.hint("mce-corrected", Node, &[
        "edac * # ce", "hardware error corrected error", "hardware error deferred error", "machine check events logged",
    ], "the host's memory or a CPU corrected an error", WATCH),
    LINUX.row("kernel-crash", Cause, Node, &[
        "kernel panic not syncing", "kernel bug at", "bug unable to handle", "bug kernel null pointer dereference",
        "general protection fault * smp", "internal error oops", "detected hard lockup",
    ], "the kernel crashed", REBOOT),
    LINUX.hint("kernel-stall", Node, &[
        "bug soft lockup", "blocked for more than", "rcu * detected stall", "rcu * detected stalls", "warning cpu * pid * at", "cpu clock throttled",
    ], "a CPU or a task was stuck", "Read the stack under that line. It is often a driver, or a file system that does not answer."),
    LINUX.row("disk-failed", Cause, Node, &[
        "remounting filesystem read only", "xfs * shutting down filesystem", "nvme * controller is down",
        "nvme * disabling device after reset failure", "nvme * removing after probe failure", "nvme * device not ready aborting",
    ], "a drive or its file system failed", "Drain the node, and reseat or replace the drive."),
    LINUX.hint("disk-error", Node, &[
        "critical medium error", "nvme * timeout aborting", "nvme * timeout reset controller", "nvme * timeout disable controller",
    ], "a drive was slow to answer, or could not read a block", "Read the drive's SMART log, and replace the drive if this keeps coming."),
    FILE_SYSTEMS.hint("shared-file-system", Node, &[
        "nfs server * not responding", "lustre * was lost", "lustreerror * was lost", "client was evicted by", "lustre * request sent has",
        "lustreerror * failed rc", "lnet * timed out", "lneterror * timed out",
    ], "a file server did not answer", "A file server did not answer. If other nodes have it too, it is not this node's fault."),
    LINUX.hint("pcie-link-down", Node, &["pciehp * link down"], "a PCIe slot lost its link", RESEAT),
    LINUX.hint("iommu-fault", Node, &["io_page_fault", "dmar * fault reason"], "the IOMMU refused a device's access",
        "Add iommu=pt to the kernel's command line, and see that ACS is off between GPUs and NICs."),
    LINUX.hint(OUT_OF_MEMORY, Node, &["out of memory killed process", "out of memory kill process", "oom kill constraint"],
        "the kernel killed a process for want of memory", "A job used more memory than it had. The node needs nothing."),
    AMDGPU.hint("gpu-driver-error", Gpu, &["amdgpu * error", "amdgpu * failed", "amdgpu * gpu recovery disabled"], "another error of amdgpu",
        "Read the log around that line, and run cvs run health on the node."),
];
