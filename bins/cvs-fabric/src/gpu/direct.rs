//! Giving MPI a GPU's memory.

use std::ffi::c_int;

use cvs_gpu::{DeviceBuffer, Vendor};
use libloading::os::unix::Library;
use mpi::datatype::DynBufferMut;
use mpi::traits::Equivalence;

/// Why MPI may not be given it. One that cannot take it would crash.
pub fn obstacle(vendor: Vendor) -> Option<String> {
    // Open MPI's names, and MPICH's.
    let (kind, queries) = match vendor {
        Vendor::Amd => ("ROCm", &["MPIX_Query_rocm_support", "MPIX_Query_hip_support"][..]),
        Vendor::Nvidia => ("CUDA", &["MPIX_Query_cuda_support"][..]),
    };
    let this_process = Library::this();
    // SAFETY: in every MPI that has them, these take nothing and return an int.
    let says_yes = |name: &&str| unsafe {
        this_process.get::<extern "C" fn() -> c_int>(name.as_bytes()).is_ok_and(|query| query() != 0)
    };
    (!queries.iter().any(says_yes) && cvs_launch::task::variable("CVS_GPU_AWARE_MPI").as_deref() != Some("1")).then(|| {
        format!(
            "-G needs an MPI with {kind} support, and this one reports none; leave out -G, or set CVS_GPU_AWARE_MPI=1 if you know that it has"
        )
    })
}

/// The first `bytes` of a buffer, for an MPI to which there is no `obstacle`.
pub fn for_mpi(buffer: &mut DeviceBuffer, bytes: usize) -> DynBufferMut<'_> {
    // SAFETY: the buffer has that many bytes and is borrowed for as long. Only MPI follows the pointer.
    unsafe {
        DynBufferMut::from_raw(buffer.address_of(bytes).cast::<u8>(), bytes as i32, u8::equivalent_datatype())
    }
}
