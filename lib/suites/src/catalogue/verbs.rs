//! Every status of a completion and every asynchronous event of RDMA, as NCCL, UCX and perftest print them.

use cvs_model::site_row::Log::{self, Ibperf, Job, Rccl, Train};
use cvs_model::site_row::Part::{Nic, NodeSetup, Unclear};

use super::remedies::{LINK, NIC};
use super::row::List::Status;
use super::row::Role::{Cause, Context, Echo, Symptom};
use super::row::{Row, from};

const EVENTS: Row = from("rdma-core's libibverbs", &[Rccl, Train, Job], "ibperf").survivable();
const STATUSES: Row = EVENTS.within(&[Ibperf, Rccl, Train, Job]);
const OTHER_COMPLETION: &[(Log, &str)] = &[(Ibperf, "completion-error"), (Rccl, "completion-error")];
const READ_THE_PEERS: &str = "Read the peer's first error, and its kernel log.";
const LIBRARY: &str = "Check that the NIC's library in the container is the host's, then the NIC's firmware.";

pub const PORT_DOWN: &str = "port-down";
#[rustfmt::skip]
pub const RETRIES: Row = STATUSES.row("rdma-retries", Cause, Unclear, &["transport retry count"], "the other end stopped answering",
    "Check the NICs of both ends, their cables and the route, and that the switch's MTU is no less than the host's. Right after the start, it is more often a wrong GID index: choose the routable RoCE v2 entry, with NCCL_IB_GID_INDEX or perftest's -x.")
    .numbered(Status, &[12]).called(&[(Ibperf, "retries-exceeded")]);

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    EVENTS.row("retrying", Context, Unclear, &["nccl warn*retrying", "connect*retrying"], "", ""),
    RETRIES,
    EVENTS.row("local-protection", Cause, Unclear, &[], "a local protection error, usually because PCIe ACS breaks GPU Direct RDMA",
        "If NCCL_NET_GDR_LEVEL=0 makes it work, slowly, disable ACS.").numbered(Status, &[4]),
    STATUSES.row("peer-refused", Cause, Unclear, &[], "the other end refused the request, as when the ends differ in MTU, size or program",
        "Give both ends the same MTU, program and options.").numbered(Status, &[9]).called(&[(Ibperf, "mismatch")]),
    STATUSES.row("peer-denied", Symptom, Unclear, &[], "the other end refused access to its buffer, as when the ends differ in size or its program has failed",
        "Give both ends the same program and options. Read the peer's first error, and its kernel log.").numbered(Status, &[10]).called(&[(Ibperf, "mismatch"), (Rccl, "peer-failed")]),
    STATUSES.row("peer-failed", Symptom, Unclear, &[], "the peer could not take the data", READ_THE_PEERS)
        .numbered(Status, &[11, 13, 15, 16]).called(&[(Ibperf, "completion-error")]),
    Row { is_survivable: false, ..STATUSES.row("nic-failed", Cause, Nic, &["async*event*: local catastrophic error"], "the NIC failed", NIC) }
        .numbered(Status, &[19]).called(&[(Ibperf, "completion-error")]),
    STATUSES.row("bad-length", Symptom, Unclear, &[], "a message did not fit its buffer", "Give both ends the same sizes, MTU and library version.")
        .numbered(Status, &[1]).called(OTHER_COMPLETION),
    STATUSES.row("bad-request", Symptom, Unclear, &[], "the NIC refused a request of its own host", LIBRARY)
        .numbered(Status, &[2, 3, 6, 8, 14, 17, 18, 22, 23]).called(OTHER_COMPLETION),
    STATUSES.row("bad-response", Symptom, Unclear, &[], "the peer's answer was wrong, or never came", READ_THE_PEERS)
        .numbered(Status, &[7, 20]).called(OTHER_COMPLETION),
    STATUSES.row("flushed", Echo, Unclear, &[], "a queue pair had already failed", "Find the earliest completion error of any rank, and act on that.")
        .numbered(Status, &[5]).called(&[(Ibperf, "completion-error")]),
    STATUSES.row("completion-error", Symptom, Unclear, &["got completion*vendor err", "got completion*vendor_err", "Completion with error", "Failed status"],
        "a transfer ended with an error", "Check the NIC, its cable and its switch port.").numbered(Status, &[21]),
    Row { is_survivable: false, ..EVENTS.row("queue-fault", Cause, NodeSetup, &["local work queue catastrophic error"], "an RDMA queue failed", LIBRARY) },
    EVENTS.row("queue-error", Symptom, Unclear, &[
        "async*event*: cq error", "async*event*: invalid request local work queue error", "async*event*: local access violation work queue error",
        "async*event*: srq catastrophic error", "async*event*: wq fatal",
    ], "an RDMA queue overflowed, or got a request that it could not serve", READ_THE_PEERS),
    EVENTS.hint(PORT_DOWN, Nic, &["async*event*: port error"], "a NIC's link went down", LINK),
    EVENTS.hint("fabric-changed", Unclear, &[
        "async*event*: lid change", "async*event*: p_key change", "async*event*: sm change", "async*event*: client reregistration", "async*event*: gid table change",
        "net/ib*gid table changed", "async*event*: path migration request error", "async*event*: device link speed change",
    ], "a NIC's address, speed or subnet manager changed during the run", "Ask what changed on the fabric then. Connections may not outlive such a change."),
    EVENTS.row("rdma-news", Context, Unclear, &[
        "async*event*: port active", "async*event*: communication established", "async*event*: send queue drained", "async*event*: path migrated",
        "async*event*: srq limit reached", "async*event*: last wqe reached",
    ], "", ""),
];
