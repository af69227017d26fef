//! How perftest fails. A row of a GPU, a NIC or a node is of the end that shows it, so that it needs no retest.

use cvs_model::site_row::Log::Ibperf;
use cvs_model::site_row::Part::{EitherNode, Nic, Node, NodeSetup, Setup, Unclear};

use super::remedies::READ_THE_LOG;
use super::row::Role::{Cause, Echo, Symptom};
use super::row::{List, Row, from};

const PERFTEST: Row = from("perftest", &[Ibperf], "ibperf");

pub const CHECK_THE_LINK: &str = "Check the NIC, its cable and its switch port.";
const CHECK_THE_PATH: &str =
    "Check the NIC, its cable, its route, and that the switch's MTU is no less than the host's.";
pub const GIVE_AN_ADDRESS: &str =
    "Give the NIC an address of the family that the others have, or leave out the GID index.";
/// A run over rdma_cm prints it too, and works.
pub const ALL_ZERO: &str = "GID: 00:00:00:00:00:00:00:00:00:00:00:00:00:00:00:00";
const SAME_OPTIONS: &str = "Give both ends the same program and options.";

/// Each row gets a name, and a place in the list.
macro_rules! rows {
    ($list:ident: $($name:ident = $row:expr;)*) => {
        $(pub const $name: Row = $row;)*
        pub const $list: &[Row] = &[$($name),*];
    };
}

rows! { CAUSES:
    LINK_DOWN = PERFTEST.row("link-down", Cause, Nic, &["state is Down"], "its link is down", CHECK_THE_LINK);
    BAD_OPTIONS = PERFTEST.row("bad-options", Cause, Setup, &["unrecognized option", "Unsupported memory type", "Parser function exited with Error",
        "Invalid Command or flag", "Duration mode currently doesn't support", "Iteration num should be", "Failed to negotiate",
        "invalid option --", "Perftest doesn't support * latency", "Perftest supports"],
        "perftest refused its options", "Give both ends one version. For GPU memory, build it with cvs-ibperf install.");
    NO_DEVICE = PERFTEST.row("no-device", Cause, Nic, &["IB device * not found", "Unable to find the Infiniband/RoCE device", "No IB devices found",
        "Did not detect devices"],
        "perftest cannot find the RDMA device", "See that the job may open /dev/infiniband, and that the NIC's libibverbs provider is installed.");
    NO_DMABUF = PERFTEST.row("no-dmabuf", Cause, Setup, &["could not verify dmabuf support", "DMA-BUF is not supported", "does not support DMA-BUF",
        "failed to export dmabuf", "cuMemGetHandleForAddressRange error"], "the kernel or the GPU's driver has no dmabuf",
        "Load the GPU's peer memory module, which --no-dmabuf uses alone, or install a kernel and a driver that have dmabuf.");
    GPU = PERFTEST.row("gpu", Cause, Node, &["Couldn't initialize ROCm device", "Couldn't init GPU context", "hipMalloc error", "cuMemAlloc error",
        "Failed to init memory"], "perftest cannot use the NIC's GPU", "See that the GPU is idle, and what cvs run hostcheck says of it.");
    REGISTRATION = PERFTEST.row("memory-registration", Cause, NodeSetup, &["Couldn't allocate MR", "Failed to create MR", "failed to create mr"],
        "the NIC cannot register the buffer", "Raise the limit of locked memory (ulimit -l, in the step). For GPU memory, load the peer memory module, or use a perftest that is built with dmabuf.");
    PORT_TAKEN = PERFTEST.row("port-in-use", Cause, NodeSetup, &["Couldn't listen to port"], "the server's TCP port is in use", "Choose another with --port.");
    GID = PERFTEST.row("gid", Cause, Unclear, &["Found Incompatibility issue with GID types"],
        "a GID index is empty, or one end has IPv4 and the other IPv6", GIVE_AN_ADDRESS);
    ZERO_GID = PERFTEST.row("zero-gid", Cause, Unclear, &[ALL_ZERO], "the GID is empty, as when the NIC's interface has no address", GIVE_AN_ADDRESS)
        .called(&[(Ibperf, "gid")]).survivable();
    NO_SERVER = PERFTEST.row("no-server", Cause, EitherNode, &["Couldn't connect to", "Unexpected CM event", "Unable to open file descriptor"],
        "the client cannot reach the server's TCP port", "See that the server runs and that no firewall blocks its port; --interface chooses another network.");
    NO_ROUTE = PERFTEST.row("no-route", Cause, Unclear, &["Failed to modify QP", "Unable to Connect the HCA"],
        "the queue pair cannot be connected", "Check the NIC's address and routes, or on InfiniBand the subnet manager.");
    PROTECTION = PERFTEST.row("local-protection", Cause, NodeSetup, &[], "the NIC may not reach the buffer: a local protection error",
        "For GPU memory, GPUDirect is broken: check the peer memory module or dma-buf, ACS and the IOMMU.").numbered(List::Status, &[4]);
}

rows! { ENDINGS:
    SLOW = PERFTEST.row("slow", Symptom, Unclear, &["is below bw limit", "is below msg_rate limit"],
        "slow", "Check the NIC's link rate, PCIe link, cable and switch port.");
    CRASH = PERFTEST.row("crash", Symptom, Unclear, &["Segmentation fault", "Bus error", "core dumped"], "perftest crashed", "Read the node's kernel log.");
    OTHER = PERFTEST.row("error", Symptom, Unclear, &["ERROR", "FAIL"], "perftest failed", READ_THE_LOG);
    CLOCK = PERFTEST.row("clock", Symptom, EitherNode, &["Correlation coefficient"],
        "perftest could not time the CPU's clock, so its row means nothing", "Run it again on an idle node.");
    PARTNER_GONE = PERFTEST.row("partner-gone", Echo, Unclear, &["Couldn't read remote address", "Couldn't read reports", "Unable to read from socket",
        "Unable to read to socket", "Failed to exchange data", "Failed to close connection", "Failed to sync"],
        "the other end went away: it was killed, has other options, or a port probe took its place", "Read the other end's log.");
    HUNG = PERFTEST.row("hung", Symptom, Unclear, &[], "the transfer hung", CHECK_THE_PATH);
    NO_DATA = PERFTEST.row("no-data", Symptom, Unclear, &[], "no data moved", CHECK_THE_PATH);
    GARBLED = PERFTEST.row("garbled-row", Symptom, Unclear, &[], "the result is garbage, as when the ends differ in -q", SAME_OPTIONS);
    UNITS = PERFTEST.row("wrong-unit", Symptom, Unclear, &[], "the bandwidth is not in its header's unit, as when only one end has --report_gbits", SAME_OPTIONS);
    NOT_ON_GPU = PERFTEST.row("no-gpu-buffer", Cause, Setup, &[], "perftest did not put its buffer on the GPU", "Build it for the GPU with cvs-ibperf install.");
}
