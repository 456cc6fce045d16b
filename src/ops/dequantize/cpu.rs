//! Dequantizes on the CPU, in tasks of a few rows or of part of a long one.

use super::params::{DequantizeParams, Shape};
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::format::{Destination, Matrix, Span};
use crate::runtime::cpu::{Isa, Shared, for_each_task};

/// Enough work to repay waking a thread, and a multiple of every power-of-two block size.
const TASK_VALUES: i64 = 1 << 16;
/// An output this large would only evict the cache, and non-temporal stores save reading each line first.
const NON_TEMPORAL_BYTES: i64 = 16 << 20;
/// Each row of such stores ends in a fence, which a shorter row does not repay.
const NON_TEMPORAL_COLS: i64 = 1024;

/// # Safety
/// `params` is `problem` in host memory, and this CPU supports `isa`.
pub unsafe fn run(problem: &Problem, params: DequantizeParams, isa: Isa) {
    let Shape { experts, rows, cols } = params.shape;
    let dtype = problem.dtype;
    let non_temporal = experts * rows * cols * dtype.size() >= NON_TEMPORAL_BYTES && cols >= NON_TEMPORAL_COLS;
    let task_rows = (TASK_VALUES / cols).max(1);
    let across = ceil_div(cols, TASK_VALUES);
    let down = ceil_div(rows, task_rows);
    let shared = Shared::new(params);
    for_each_task(experts * down * across, |task| {
        let p = shared.get();
        let expert = task / across / down;
        let first_row = task / across % down * task_rows;
        let col = task % across * TASK_VALUES;
        let matrix = (p.weight_rows > 0).then(|| Matrix::new(&p.weight, expert));
        for row in first_row..rows.min(first_row + task_rows) {
            let source = if p.indices.is_null() { row } else { p.indices.add(row as usize).read().into() };
            let span = Span { row: source, col, count: TASK_VALUES.min(cols - col) as usize };
            let index = expert * p.out_expert_stride + row * p.out_row_stride + col;
            let to = Destination { pointer: p.out.add((index * dtype.size()) as usize), dtype, non_temporal };
            match &matrix {
                Some(matrix) if (0..p.weight_rows).contains(&source) => {
                    (problem.layout.format.decode)(matrix, span, to, isa)
                }
                _ => to.pointer.write_bytes(0, span.count * dtype.size() as usize),
            }
        }
    });
}
