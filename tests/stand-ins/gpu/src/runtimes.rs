//! HIP's and CUDA's entry points. Handles and addresses are plain numbers here.

use std::ffi::{CStr, c_char, c_int, c_uint};

use crate::*;

const HOST_TO_DEVICE: c_uint = 1;
const DEVICE_TO_DEVICE: c_uint = 3;

fn error_text(status: c_int) -> &'static CStr {
    match status {
        OUT_OF_MEMORY => c"out of memory",
        NO_DEVICE => c"no device",
        ECC_ERROR => c"uncorrectable ECC error",
        _ => c"invalid argument",
    }
}

pub unsafe fn give<T>(place: *mut T, value: Result<T, c_int>) -> c_int {
    value.map(|value| unsafe { place.write(value) }).err().unwrap_or(0)
}

pub unsafe fn give_text(place: *mut u8, length: c_int, text: &str) -> c_int {
    let buffer = unsafe { std::slice::from_raw_parts_mut(place, length as usize) };
    buffer[..=text.len()].copy_from_slice(format!("{text}\0").as_bytes());
    0
}

fn select(gpu: c_int) -> c_int {
    SELECTED.set(gpu);
    if (0..count()).contains(&gpu) { 0 } else { INVALID_VALUE }
}

macro_rules! export {
    (@each [$($name:ident)+] $parameters:tt $body:expr) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        pub unsafe extern "C" fn $name $parameters -> c_int {
            unsafe { $body }
        }
    )+};
    ($($($name:ident)|+ ($($parameters:tt)*) => $body:expr;)*) => {
        $(export!(@each [$($name)+] ($($parameters)*) $body);)*
    };
}

export! {
    cuInit(_flags: c_uint) => if count() == 0 { NO_DEVICE } else { 0 };
    hipGetDeviceCount | cuDeviceGetCount (place: *mut c_int) => give(place, Some(count()).filter(|&count| count > 0).ok_or(NO_DEVICE));
    cuDeviceGet(place: *mut c_int, index: c_int) => give(place, Ok(index));
    hipDeviceGetPCIBusId | cuDeviceGetPCIBusId (place: *mut u8, length: c_int, gpu: c_int) => give_text(place, length, &format!("0000:{:02X}:00.0", 0xa0 + gpu));
    hipDeviceGetName | cuDeviceGetName (place: *mut u8, length: c_int, _gpu: c_int) => give_text(place, length, "Stand-in");
    hipSetDevice(gpu: c_int) => select(gpu);
    cuDevicePrimaryCtxRetain(place: *mut usize, gpu: c_int) => give(place, Ok(gpu as usize + 1));
    cuCtxSetCurrent(context: usize) => select(gpu_of(context));
    hipStreamCreateWithFlags | cuStreamCreate (place: *mut usize, _flags: c_uint) => give(place, Ok(SELECTED.get() as usize + 1));
    hipStreamSynchronize | cuStreamSynchronize (_stream: usize) => wait();
    hipStreamQuery | cuStreamQuery (_stream: usize) => crate::query();
    hipMalloc | cuMemAlloc_v2 (place: *mut usize, bytes: usize) => give(place, allocate(Some(SELECTED.get()), bytes));
    hipHostMalloc | cuMemHostAlloc (place: *mut usize, bytes: usize, _flags: c_uint) => give(place, allocate(None, bytes));
    hipFree | hipHostFree | cuMemFree_v2 | cuMemFreeHost (address: usize) => free(address);
    cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) => copy(from, to, bytes, true, stream);
    cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) => copy(to, from, bytes, false, stream);
    hipMemcpyAsync(to: usize, from: usize, bytes: usize, kind: c_uint, stream: usize) => match kind {
        HOST_TO_DEVICE => copy(from, to, bytes, true, stream),
        DEVICE_TO_DEVICE => copy_between((SELECTED.get(), to), (SELECTED.get(), from), bytes, stream),
        _ => copy(to, from, bytes, false, stream),
    };
    cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) => copy_between((SELECTED.get(), to), (SELECTED.get(), from), bytes, stream);
    hipMemcpyPeerAsync(to: usize, target: c_int, from: usize, source: c_int, bytes: usize, stream: usize) => copy_between((target, to), (source, from), bytes, stream);
    cuMemcpyPeerAsync(to: usize, target: usize, from: usize, source: usize, bytes: usize, stream: usize) => copy_between((gpu_of(target), to), (gpu_of(source), from), bytes, stream);
    hipDeviceEnablePeerAccess | cuCtxEnablePeerAccess () => 0;
    cuGetErrorString(status: c_int, place: *mut *const c_char) => give(place, Ok(error_text(status).as_ptr()));
}

pub(crate) use export;

#[unsafe(no_mangle)]
pub extern "C" fn hipGetErrorString(status: c_int) -> *const c_char {
    error_text(status).as_ptr()
}
