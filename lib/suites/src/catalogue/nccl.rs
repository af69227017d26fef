//! How NCCL, RCCL and their tests fail.

use cvs_model::site_row::Log::{self, Job, Rccl, Train};
use cvs_model::site_row::Part::{self, NodeSetup, Setup, Unclear};

use super::row::Role::{Cause, Context, Echo, NotStarted, Symptom};
use super::row::{Row, from};

const ALL: &[Log] = &[Rccl, Train, Job];
/// The library warns of much that its caller then gets over.
const NCCL: Row = from("NCCL 2 and RCCL", ALL, "rccl all_reduce_perf").survivable();
const TESTS: Row = from("nccl-tests and rccl-tests", &[Rccl], "rccl all_reduce_perf");

pub const WRONG_DATA: &str = "wrong-data";
pub const BAD_NUMBER: &str = "bad-number";
/// What one of our result files says of the launch that it comes from.
pub const RECORDED_FAILURE: &str = "recorded-failure";
pub const NO_RDMA: &str = "no-rdma-device";
pub const TCP_CHOSEN: &str = "tcp-chosen";
pub const LIBRARY_ERROR: &str = "library-error";
pub const OTHER_WARNING: &str = "warning";

#[rustfmt::skip]
pub const CAUSES: &[Row] = &[
    NCCL.row("qp-unreachable", Cause, Unclear, &["ibv_modify_qp failed*connection timed out"],
        "two NICs cannot reach each other, typically across the rails of a rail-only fabric", "Set NCCL_CROSS_NIC=0, or route between the rails."),
    NCCL.row("qp-refused", Cause, Unclear, &["ibv_modify_qp failed"],
        "a queue pair could not be connected, most often for a GID that is empty or not routable", "Check NCCL_IB_GID_INDEX, and that each NIC has an address."),
    NCCL.row("memlock", Cause, NodeSetup, &["ibv_reg_mr*failed*cannot allocate memory", "ibv_create_cq*failed*cannot allocate memory", "ibv_create_qp*failed*cannot allocate memory"],
        "the job's locked-memory limit (ulimit -l) is too small",
        "Make memlock unlimited for slurmd (LimitMEMLOCK=infinity), and check it with srun, not in a login shell."),
    NCCL.row("gpu-memory-registration", Cause, Setup, &["ibv_reg_mr*failed with error bad address", "ib_umem_get failed! rc = -14"],
        "the NIC cannot register GPU memory: there is no peer-memory module, and newer RCCL skips DMA-BUF unless cuMem is on",
        "Set NCCL_CUMEM_ENABLE=1 and NCCL_DMABUF_ENABLE=1, as input/env_file/rccl/thor2_env_script.sh does."),
    NCCL.row("mixed-nics", Cause, Setup, &["nccl warn*incompatible devices", "nccl warn*device is incompatible with the local"],
        "it was given NICs of both InfiniBand and RoCE", "Name the NICs of one fabric in NCCL_IB_HCA."),
    NCCL.hint("verbs-abi", NodeSetup, &["does not support the kernel abi"],
        "the verbs provider is not the one made for the host's driver", "Install the provider from the same vendor release as the driver."),
    NCCL.row(NO_RDMA, Context, NodeSetup, &["net/ib : no device found", "failed to open libibverbs"],
        "RCCL found no usable RDMA device", "Install rdma-core and the NIC's provider, let the job open /dev/infiniband, and check NCCL_IB_HCA.").within(&[Rccl, Train]),
    NCCL.row(TCP_CHOSEN, Context, Setup, &["nccl_ib_disable set by environment to 1", "nccl_net set by environment to socket"], "", "").within(&[Rccl, Train]),
    NCCL.row("no-interface", Cause, Setup, &["bootstrap : no socket interface found", "net/socket : no interface found", "nccl warn*no usable listening interface"],
        "no network interface fits NCCL_SOCKET_IFNAME", "Name one that every node has, or unset the variable."),
    NCCL.row("bootstrap", Cause, Unclear, &["socketstartconnect: connect to*failed", "socketpollconnect: connect to*returned", "socketpollconnect: connect to*failed"],
        "a TCP connection between two ranks failed", "Try setting NCCL_SOCKET_IFNAME to an interface that all nodes share, and check the firewalls."),
    NCCL.row("ranks-differ", Cause, Setup, &[
        "nccl warn*mismatched nccl version", "nccl warn*message truncated", "bootstrap root : mismatch in", "nccl warn*ranks has already checked in", "nccl warn*collective mismatch",
    ], "the ranks differ in their library, their settings or what they call", "Give all ranks one version and the same NCCL variables, and have them call the same collectives."),
    NCCL.row("no-transport", Cause, Unclear, &["no transport found for rank", "nccl warn*p2p is disabled between nvlink connected"],
        "two GPUs have no way to each other", "Unset NCCL_P2P_DISABLE and NCCL_SHM_DISABLE, and check the GPUs' links with cvs run hostcheck."),
    NCCL.row("nvlink-multicast", Cause, Unclear, &["failed to bind nvlink sharp"],
        "the NVSwitches refused multicast memory", "Restart the fabric manager and reset the GPUs. Until then, set NCCL_NVLS_ENABLE=0."),
    TESTS.row(WRONG_DATA, Cause, Unclear, &["out of bounds values*failed"], "a layer under the collective corrupts data",
        "Do not retry it into a pass. Run each node alone, then pairs; suspect self-built libraries too.").within(&[Rccl, Job]),
    TESTS.row(RECORDED_FAILURE, Cause, Setup, &[], "that is what its result file records", "Read the report of that run."),
    TESTS.row(BAD_NUMBER, Cause, Unclear, &[], "the table holds a figure that cannot be true", "Rebuild rccl-tests against the installed RCCL."),
    TESTS.row("below-min-bw", Cause, Unclear, &["avg bus bandwidth*failed"], "the average is below NCCL_TESTS_MIN_BW", "cvs run rccl_pairwise finds a slow node."),
    NCCL.hint("iommu", NodeSetup, &["missing \"iommu=pt\""],
        "the IOMMU translates peer-to-peer traffic, which can hang RCCL", "Add iommu=pt to the kernel's command line, and reboot."),
    NCCL.hint("numa-balancing", NodeSetup, &["numa auto balancing enabled"],
        "the kernel moves pages during the run, so results vary", "Run sysctl kernel.numa_balancing=0."),
    NCCL.row("scratch-reclaim", Cause, Setup, &["hsa_no_scratch_reclaim=1 must be set"],
        "this RCCL does not start without it", "Export HSA_NO_SCRATCH_RECLAIM=1 in the environment script."),
    NCCL.row("gpu-ipc", Cause, NodeSetup, &["ipcgetmemhandle failed"],
        "ranks cannot share GPU memory on this node", "Try the amdgpu driver and firmware that match the ROCm release. On NVIDIA, let the ranks share one IPC namespace."),
    NCCL.row("shm-full", Cause, NodeSetup, &["error while creating shared memory segment", "failed to extend /dev/shm/nccl-", "shm*posix_fallocate failed", "insufficient shared memory (shm)"],
        "/dev/shm is full", "Enlarge /dev/shm, and remove the nccl-* files of killed jobs."),
    NCCL.row("empty-numa-node", Cause, NodeSetup, &["error while attaching to shared memory segment"],
        "ranks chose different kinds of host memory, as when a NUMA node is empty", "Check the DIMM population and the NUMA layout."),
    // The tool then ends with status 0, or goes on with another type.
    TESTS.row("bad-options", Cause, Setup, &["_perf*: invalid option --", "_perf*: unrecognized option", "invalid option '?'"],
        "this version of the tests refused a flag",
        "Remove no_of_cycles or output_algo_proto_channels from the config, or build a later version with cvs-rccl install. nccl-tests never has the second."),
    TESTS.row("bad-type", Cause, Setup, &["invalid type *, defaulting to"], "this build of the tests lacks the type",
        "Correct data_types: rccl-tests has fp8_e4m3 and fp8_e5m2, and nccl-tests f8e4m3 and f8e5m2."),
    TESTS.row("not-started", NotStarted, Setup, &["cvs-rccl: on *: cannot"], "the test could not be started", "Mend what the line says."),
    TESTS.row("timeout", Symptom, Unclear, &["test timeout ("], "a collective hung", "Run cvs run fabric, which tests each pair."),
];

#[rustfmt::skip]
pub const ENDINGS: &[Row] = &[
    NCCL.row("peer-gone", Echo, Unclear, &["connection closed by remote peer", "socket recv failed while polling"], "another rank had died", "Find the first error of any rank."),
    Row { is_survivable: false, ..NCCL }.row("bad-call", Symptom, Part::Job, &["ncclinvalidusage", "ncclinvalidargument"],
        "the program called NCCL wrongly", "Run it again with NCCL_DEBUG=WARN, and read the first NCCL WARN.").within(&[Train, Job]),
    Row { is_survivable: false, ..NCCL }.row(LIBRARY_ERROR, Symptom, Unclear, &[
        "test nccl failure", "test cuda failure", "test hip failure", "nccl error", "nccl operation nccl", "ncclsystemerror", "ncclinternalerror", "ncclunhandledcudaerror",
    ], "NCCL or RCCL failed", "Run again with NCCL_DEBUG=INFO, and read the first NCCL WARN."),
    TESTS.row("test-failed", Echo, Unclear, &[": test failure"], "a rank failed", "Read the log from its start.").called(&[(Rccl, "rank-failed")]),
    NCCL.row(OTHER_WARNING, Context, Unclear, &["nccl warn"], "", ""),
];
