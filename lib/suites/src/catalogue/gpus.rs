//! The errors of CUDA, HIP and ROCm's runtime, as any program passes them on.

use cvs_model::site_row::Log::{Health, Job, Rccl, Train};
use cvs_model::site_row::Part::{self, EitherNode, Gpu, Node, Setup, Unclear};

use super::row::Role::{Cause, Symptom};
use super::row::{Row, from};

const RUNTIME: Row = from("CUDA, HIP and ROCr", &[Rccl, Train, Job], "hostcheck");
const ANYWHERE: Row = RUNTIME.within(&[Health, Rccl, Train, Job]);

pub const NO_GPU: &str = "no-gpu";

#[rustfmt::skip]
const FAILED: Row = ANYWHERE.row("gpu-failed", Cause, Gpu, &[
    "uncorrectable ecc error encountered", "uncorrectable nvlink error", "hiperroreccnotcorrectable", "cuda_error_ecc_uncorrectable", "gpu is lost",
], "a GPU failed", "Keep jobs off the node, read its kernel log with cvs run hostcheck, and test its GPUs with cvs run health.");

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    FAILED,
    Row { name: "gpu-exception", patterns: &["hw exception by gpu"], ..FAILED }.within(&[Job]).called(&[(Job, "gpu-failed")]),
    // In a user's job these words may be anyone's.
    Row { name: "gpu-fault", patterns: &["hw exception by gpu", "gpu hang", "gpu reset", "uncorrectable error", "uncorrectable ecc error"], ..FAILED }.within(&[Train]),
    RUNTIME.row("gpu-fault", Symptom, Unclear, &["hw exception by gpu"], "a GPU faulted", "Read the node's kernel log.").within(&[Rccl]),
    ANYWHERE.row("fabric-manager", Cause, Node, &["system not yet initialized", "cuda failure 802", "cuda_error_system_not_ready"],
        "NVIDIA's fabric manager has not set up the NVSwitches", "Start nvidia-fabricmanager, of the driver's own version, and read its log."),
    RUNTIME.row("gpu-driver", Cause, Part::Job, &[
        "driver version is insufficient", "driver version found is*minimum requirement", "nvidia driver on your system is too old", "cuda failure 35", "cuda failure 803", "cuda failure 804",
        "unsupported display driver / cuda driver combination", "driver/library version mismatch", "forward compatibility was attempted", "compiled with an unsupported toolchain",
    ], "the GPU's driver is too old for these libraries, or is of another version", "Update the driver and reboot, or build for the CUDA or ROCm release that the driver supports.")
        .survivable().called(&[(Rccl, NO_GPU)]),
    RUNTIME.row(NO_GPU, Cause, Unclear, &[
        "no cuda-capable device", "no rocm-capable device", "no visible gpu devices", "hip_error_nodevice", "librocm reported version is: not_found",
        "no hip gpus are available", "no cuda gpus are available",
    ], "it sees no GPU", "Ask for the GPUs with --gres, and check the node's GPU driver and that you may use /dev/kfd and /dev/dri.").survivable(),
    RUNTIME.row("wrong-gpu-target", Cause, Setup, &["hiperrornobinaryforgpu", "no compatible code objects found", "no kernel image is available", "error: invalid device function"],
        "the binary was not built for this GPU", "Rebuild it for this GPU. HSA_OVERRIDE_GFX_VERSION only hides the error.").survivable(),
    RUNTIME.row("too-few-gpus", Cause, Part::Job, &["invalid device ordinal", "duplicate gpu detected", "number of requested gpus*is greater than", "invalid number of gpus:"],
        "a node shows fewer GPUs than it has ranks", "Leave all GPUs visible to every task (--gpu-bind=none), and check that the node has them all.").survivable(),
    RUNTIME.row("gpu-busy", Cause, Unclear, &["busy or unavailable"], "a GPU is in exclusive mode and something else opened it, often Open MPI's libfabric",
        "Set OMPI_MCA_mtl_ofi_disable_hmem=true, or mpi_pml to ob1. cvs run hostcheck shows who holds a GPU.").survivable(),
    RUNTIME.row("gpu-out-of-memory", Cause, Part::Job, &["resource_exhausted", "hip out of memory", "cuda out of memory", "error: out of memory", "failure*'out of memory'"],
        "it ran out of GPU memory", "Lower the batch size or use more GPUs, and see that nothing else holds them.")
        .survivable().called(&[(Train, "out-of-memory"), (Rccl, "library-error")]),
    RUNTIME.row("bad-access", Cause, Part::Job, &["an illegal memory access was", "error: device-side assert", "error: misaligned address", "memory access fault by gpu"],
        "a GPU made a bad access", "In a job of your own that is nearly always a bug. If it comes on one node only, run cvs run health there.")
        .called(&[(Train, "memory-fault"), (Rccl, "gpu-fault")]),
    RUNTIME.row("gpu-error", Cause, EitherNode, &[
        "unspecified launch failure", "cuda error: unknown error", "hip error: unknown error", "cuda unknown error", "cuda_error_unknown", "hiperrorunknown", "cuda_error_launch_failed",
        "cuda failure 999", "error: an illegal instruction was", "the launch timed out and was terminated", "cuda driver initialization failed",
    ], "a GPU stopped working, and its driver does not say why", "The node's kernel log tells a failed GPU from a bug: cvs run hostcheck reads it.").within(&[Train, Job]).survivable(),
];
