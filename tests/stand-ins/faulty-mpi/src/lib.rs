//! Preloaded into a rank of Open MPI, this stands in for a faulty NIC. `FAULTY_MPI` names the fault:
//! `corrupt` flips one bit of one message, and `delay` or `crawl` holds back every blocking send. `miscount` spoils
//! one result of each collective, `dawdle` holds back every all-reduce, and `gpu-aware` claims support for CUDA.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

/// Open MPI's handles are pointers.
type Handle = *mut c_void;

/// The tag of `cvs-fabric`'s payloads.
const DATA: c_int = 1;
/// Late enough to be a timed message, and not the last of its window.
const CORRUPTED_MESSAGE: usize = 21;

static SENT: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    static ompi_mpi_uint32_t: c_void;
    fn PMPI_Allreduce(
        from: Handle,
        to: *mut u32,
        count: c_int,
        kind: Handle,
        op: Handle,
        comm: Handle,
    ) -> c_int;
    fn PMPI_Bcast(data: *mut u32, count: c_int, kind: Handle, root: c_int, comm: Handle) -> c_int;
    fn PMPI_Alltoall(
        from: Handle,
        sent: c_int,
        sent_kind: Handle,
        to: *mut u32,
        count: c_int,
        kind: Handle,
        comm: Handle,
    ) -> c_int;
    fn PMPI_Send(data: *const u8, count: c_int, kind: Handle, to: c_int, tag: c_int, comm: Handle) -> c_int;
    fn PMPI_Isend(
        data: *const u8,
        count: c_int,
        kind: Handle,
        to: c_int,
        tag: c_int,
        comm: Handle,
        request: Handle,
    ) -> c_int;
}

fn has_fault(name: &str) -> bool {
    std::env::var("FAULTY_MPI").is_ok_and(|fault| fault == name)
}

unsafe fn as_sent(data: *const u8, count: c_int, tag: c_int) -> *const u8 {
    if tag != DATA
        || count == 0
        || !has_fault("corrupt")
        || SENT.fetch_add(1, Ordering::Relaxed) != CORRUPTED_MESSAGE
    {
        return data;
    }
    let copy = unsafe { std::slice::from_raw_parts(data, count as usize) }.to_vec().leak();
    copy[copy.len() / 2] ^= 0x10;
    copy.as_ptr()
}

/// # Safety
/// As for MPI's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Send(
    data: *const u8,
    count: c_int,
    kind: Handle,
    to: c_int,
    tag: c_int,
    comm: Handle,
) -> c_int {
    // On a busy machine a healthy exchange can take a millisecond. `crawl` outlasts even the time slices of ranks that share a core.
    for (_, milliseconds) in [("delay", 12), ("crawl", 80)].into_iter().filter(|(fault, _)| has_fault(fault))
    {
        std::thread::sleep(std::time::Duration::from_millis(milliseconds));
    }
    unsafe { PMPI_Send(as_sent(data, count, tag), count, kind, to, tag, comm) }
}

/// # Safety
/// As for MPI's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Isend(
    data: *const u8,
    count: c_int,
    kind: Handle,
    to: c_int,
    tag: c_int,
    comm: Handle,
    request: Handle,
) -> c_int {
    unsafe { PMPI_Isend(as_sent(data, count, tag), count, kind, to, tag, comm, request) }
}

/// Only the measured collectives are of 32-bit words.
unsafe fn miscount(calls: &AtomicUsize, result: *mut u32, count: c_int, kind: Handle) {
    if has_fault("miscount")
        && kind.cast_const() == &raw const ompi_mpi_uint32_t
        && calls.fetch_add(1, Ordering::Relaxed) == CORRUPTED_MESSAGE
    {
        unsafe { *result.add(count as usize - 1) ^= 0x10 };
    }
}

/// # Safety
/// As for MPI's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Allreduce(
    from: Handle,
    to: *mut u32,
    count: c_int,
    kind: Handle,
    op: Handle,
    comm: Handle,
) -> c_int {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    if has_fault("dawdle") {
        std::thread::sleep(std::time::Duration::from_millis(40));
    }
    let status = unsafe { PMPI_Allreduce(from, to, count, kind, op, comm) };
    unsafe { miscount(&CALLS, to, count, kind) };
    status
}

/// # Safety
/// As for MPI's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Bcast(
    data: *mut u32,
    count: c_int,
    kind: Handle,
    root: c_int,
    comm: Handle,
) -> c_int {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let status = unsafe { PMPI_Bcast(data, count, kind, root, comm) };
    unsafe { miscount(&CALLS, data, count, kind) };
    status
}

/// # Safety
/// As for MPI's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn MPI_Alltoall(
    from: Handle,
    sent: c_int,
    sent_kind: Handle,
    to: *mut u32,
    count: c_int,
    kind: Handle,
    comm: Handle,
) -> c_int {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let status = unsafe { PMPI_Alltoall(from, sent, sent_kind, to, count, kind, comm) };
    unsafe { miscount(&CALLS, to, count, kind) };
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn MPIX_Query_cuda_support() -> c_int {
    has_fault("gpu-aware").into()
}
