//! NVML's sensors. A GPU's handle is its index.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::has_fault;
use crate::runtimes::{export, give, give_text};

const THERMAL_SLOWDOWN: u64 = 0x20;
static ERRORS: AtomicU64 = AtomicU64::new(0);

fn index_of(address: &CStr) -> Result<usize, c_int> {
    let bus =
        address.to_str().ok().and_then(|address| usize::from_str_radix(address.split(':').nth(1)?, 16).ok());
    bus.and_then(|bus| bus.checked_sub(0xa0)).ok_or(1)
}

export! {
    nvmlInit_v2() => 0;
    nvmlDeviceGetHandleByPciBusId_v2(address: *const c_char, place: *mut usize) => give(place, index_of(CStr::from_ptr(address)));
    nvmlDeviceGetSerial(gpu: c_int, place: *mut u8, length: c_int) => give_text(place, length, &format!("STANDIN{gpu}"));
    nvmlDeviceGetTemperature(gpu: c_int, _which: c_uint, place: *mut c_uint) => give(place, Ok(if has_fault("hot", gpu) { 92 } else { 60 }));
    nvmlDeviceGetPowerUsage(_gpu: c_int, place: *mut c_uint) => give(place, Ok(650_000));
    nvmlDeviceGetClockInfo(_gpu: c_int, _which: c_uint, place: *mut c_uint) => give(place, Ok(1700));
    nvmlDeviceGetCurrentClocksThrottleReasons(gpu: c_int, place: *mut u64) => give(place, Ok(if has_fault("hot", gpu) { THERMAL_SLOWDOWN } else { 0 }));
    nvmlDeviceGetTotalEccErrors(gpu: c_int, _kind: c_uint, _counter: c_uint, place: *mut u64) =>
        give(place, Ok(if has_fault("decays", gpu) { ERRORS.fetch_add(1, Ordering::Relaxed) } else { 3 }));
}
