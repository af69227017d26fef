//! The one matrix product of hipBLAS and cuBLAS that is asked of them: bfloat16, with the first matrix transposed.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::runtimes::{export, give};
use crate::*;

const F32: c_int = 0;
/// One product takes as long as moving this many times the bytes of its result.
const COST: usize = 200;
static PRODUCTS: AtomicUsize = AtomicUsize::new(0);

fn floats(bf16: &[u8]) -> Vec<f32> {
    bf16.chunks(2).map(|bytes| f32::from_le_bytes([0, 0, bytes[0], bytes[1]])).collect()
}

fn multiply(side: usize, [a, b, result]: [usize; 3], is_f32: bool, (alpha, beta): (f32, f32)) -> c_int {
    let (gpu, width) = (SELECTED.get(), if is_f32 { 4 } else { 2 });
    let [Some(a), Some(b), Some(result)] =
        [(a, 2), (b, 2), (result, width)].map(|(at, width)| on_gpu(gpu, at, width * side * side))
    else {
        return INVALID_VALUE;
    };
    enqueue(gpu, move || {
        let is_wrong = has_fault("miscounts", gpu)
            || (is_f32 && has_fault("glitch", gpu) && PRODUCTS.fetch_add(1, Ordering::Relaxed) == 1);
        at_speed(
            gpu,
            COST * 4 * side * side * if has_fault("weak", gpu) { SLOWDOWN as usize } else { 1 },
            || {
                let (a, b) = (floats(a), floats(b));
                for (index, cell) in result.chunks_mut(width).enumerate() {
                    let sum: f32 = a[index % side * side..][..side]
                        .iter()
                        .zip(&b[index / side * side..])
                        .map(|(a, b)| a * b)
                        .sum();
                    let before =
                        if beta == 0.0 { 0.0 } else { beta * f32::from_le_bytes(cell.try_into().unwrap()) };
                    let value = alpha * (sum + f32::from(u8::from(is_wrong && index == side + 3))) + before;
                    cell.copy_from_slice(&value.to_le_bytes()[4 - width..]);
                }
            },
        );
        0
    });
    0
}

export! {
    hipblasCreate | cublasCreate_v2 (place: *mut usize) => give(place, Ok(1));
    hipblasSetStream | cublasSetStream_v2 () => 0;
    cublasGetVersion_v2(_handle: usize, place: *mut c_int) => give(place, Ok(1));
    hipblasGemmEx_v2 | cublasGemmEx (_handle: usize, first: c_int, second: c_int, side: c_int, _n: c_int, _k: c_int, alpha: *const f32, a: usize, _a_type: c_int, _lda: c_int, b: usize, _b_type: c_int, _ldb: c_int, beta: *const f32, result: usize, kind: c_int) =>
        if first == second + 1 { multiply(side as usize, [a, b, result], kind == F32, (*alpha, *beta)) } else { INVALID_VALUE };
}
