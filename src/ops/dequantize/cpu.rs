//! Dequantizes on the CPU, in tasks of a few rows or of part of a long one.

use super::params::{DequantizeParams, Shape};
use crate::base::Float;
use crate::base::extent::ceil_div;
use crate::ops::weight::decode::Matrix;
use crate::runtime::cpu::{Shared, for_each_task};

/// Enough work to repay waking a thread, and a multiple of every power-of-two block size.
const TASK_VALUES: i64 = 1 << 16;

type Decode<T> = unsafe fn(&Matrix, i64, i64, usize, *mut T);

fn decoder<T: Float>(shape: Shape, avx2: bool) -> Decode<T> {
    #[cfg(target_arch = "x86_64")]
    if avx2 {
        use crate::ops::weight::decode_avx2::decode;
        /// An output this large would only evict the cache, and writing round it saves reading each line first.
        const BYPASS_BYTES: i64 = 16 << 20;
        let bypass = shape.experts * shape.rows * shape.cols * T::DTYPE.size() >= BYPASS_BYTES && shape.cols >= 1024;
        return if bypass { decode::<T, true> } else { decode::<T, false> };
    }
    // SAFETY: the caller of a `Decode` keeps `Matrix::decode`'s contract.
    |matrix, row, col, count, out| unsafe { matrix.decode(row, col, count, out) }
}

/// # Safety
/// `params` is a checked problem in host memory, and `avx2` is only set on a CPU that has it.
pub unsafe fn run<T: Float>(params: DequantizeParams, avx2: bool) {
    let Shape { experts, rows, cols } = params.shape;
    let decode = decoder::<T>(params.shape, avx2);
    let task_rows = (TASK_VALUES / cols).max(1);
    let (across, down) = (ceil_div(cols, TASK_VALUES), ceil_div(rows, task_rows));
    let shared = Shared::new(params);
    for_each_task(experts * down * across, |task| {
        let p = shared.get();
        let (expert, first_row, col) =
            (task / across / down, task / across % down * task_rows, task % across * TASK_VALUES);
        let matrix = Matrix::new(&p.weight, expert);
        for row in first_row..rows.min(first_row + task_rows) {
            let out = p.out.cast::<T>().add((expert * p.out_expert_stride + row * p.out_row_stride + col) as usize);
            decode(&matrix, row, col, TASK_VALUES.min(cols - col) as usize, out);
        }
    });
}
