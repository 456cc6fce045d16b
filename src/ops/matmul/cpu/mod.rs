//! The matmul on the CPU. A task decodes a few rows at a time into the L1 cache and multiplies them there, in f32.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;

use super::params::{MatmulParams, Product};
use crate::base::Float;
use crate::base::extent::ceil_div;
use crate::ops::weight::decode::Matrix;
use crate::runtime::cpu::{Shared, for_each_task};
use std::ops::Range;

/// A task's tile of the output.
pub const TASK_ROWS: i64 = 64;
const TASK_TOKENS: usize = 24;
/// The values of each row that are summed at a time. Adding up short sums also keeps a long one accurate.
const DEPTH: usize = 512;
/// The weight rows that are decoded at a time.
const PANEL_ROWS: usize = 4;

/// Part of a row, as f32.
#[repr(align(64))]
#[derive(Clone, Copy)]
struct Line([f32; DEPTH]);

/// The inner loops. Every method needs the weight to have the values that it is asked for.
trait Kernels {
    unsafe fn widen<T: Float>(from: &[T], to: &mut [f32]);
    unsafe fn decode(matrix: &Matrix, row: i64, col: i64, to: &mut [f32]);
    /// Adds the products of the first `depth` values, a multiple of 8, to `sums[token][first_row + row]`.
    unsafe fn accumulate(rows: &[Line; PANEL_ROWS], x: &[Line], depth: usize, sums: &mut Sums, first_row: usize);
    /// A whole stretch of one row times `x`, if there is a way to do that without storing the decoded values.
    unsafe fn fused_dot(_matrix: &Matrix, _row: i64, _col: i64, _x: &[f32]) -> Option<f32> {
        None
    }
}

type Sums = [[f32; TASK_ROWS as usize]; TASK_TOKENS];

struct Task<'a> {
    params: &'a MatmulParams,
    product: &'a Product,
    expert: i64,
    tokens: Range<i64>,
    rows: Range<i64>,
    invariant: bool,
}

impl Task<'_> {
    unsafe fn x<T>(&self, token: i64, col: i64, count: usize) -> &[T] {
        std::slice::from_raw_parts(
            self.params.x.cast::<T>().add((token * self.params.x_row_stride + col) as usize),
            count,
        )
    }

    /// One token, with no panel. False if the kernels have no way to do that for this weight.
    unsafe fn sum_fused<T: Float, K: Kernels>(&self, matrix: &Matrix, lines: &mut [Line], sums: &mut [f32]) -> bool {
        let buffer = std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast::<f32>(), lines.len() * DEPTH);
        let depth = buffer.len();
        for col in (0..self.params.k).step_by(depth) {
            let x = &mut buffer[..depth.min((self.params.k - col) as usize)];
            K::widen::<T>(self.x(self.tokens.start, col, x.len()), x);
            for (sum, row) in sums.iter_mut().zip(self.rows.clone()) {
                let Some(dot) = K::fused_dot(matrix, row, col, x) else { return false };
                *sum += dot;
            }
        }
        true
    }

    unsafe fn sum_in_panels<T: Float, K: Kernels>(&self, matrix: &Matrix, x: &mut [Line], sums: &mut Sums) {
        let mut panel = [Line([0.0; DEPTH]); PANEL_ROWS];
        for col in (0..self.params.k).step_by(DEPTH) {
            let count = DEPTH.min((self.params.k - col) as usize);
            let padding = count..count.next_multiple_of(8);
            x.iter_mut().chain(&mut panel).for_each(|line| line.0[padding.clone()].fill(0.0));
            for (line, token) in x.iter_mut().zip(self.tokens.clone()) {
                K::widen::<T>(self.x(token, col, count), &mut line.0[..count]);
            }
            for first in self.rows.clone().step_by(PANEL_ROWS) {
                for (line, row) in panel.iter_mut().zip(first..self.rows.end) {
                    K::decode(matrix, row, col, &mut line.0[..count]);
                }
                K::accumulate(&panel, x, padding.end, sums, (first - self.rows.start) as usize);
            }
        }
    }

    unsafe fn run<T: Float, K: Kernels>(&self) {
        let (mut x, mut sums) = ([Line([0.0; DEPTH]); TASK_TOKENS], [[0.0; TASK_ROWS as usize]; TASK_TOKENS]);
        let [tokens, rows] = [&self.tokens, &self.rows].map(|range| (range.end - range.start) as usize);
        if self.params.k > 0 {
            let matrix = Matrix::new(&self.product.weight, self.expert);
            if tokens > 1 || self.invariant || !self.sum_fused::<T, K>(&matrix, &mut x, &mut sums[0]) {
                sums[0].fill(0.0);
                self.sum_in_panels::<T, K>(&matrix, &mut x[..tokens], &mut sums);
            }
        }
        for (token, sums) in self.tokens.clone().zip(&sums) {
            self.params.epilogue.finish(&self.product.output, self.expert, token, self.rows.start, &sums[..rows]);
        }
    }
}

/// # Safety
/// `params` is a checked problem in host memory with tiles of [`TASK_ROWS`], and `avx2` is only set on a CPU that has it.
pub unsafe fn run<T: Float>(params: &MatmulParams, avx2: bool, invariant: bool) {
    let (row_tiles, shared) = (params.products.iter().fold(0, |_, product| product.end_tile), Shared::new(params));
    let mut last_end = 0;
    for (expert, tokens) in (0..).zip(params.groups.ranges()) {
        last_end = tokens.end;
        let token_tiles = ceil_div(tokens.end - tokens.start, TASK_TOKENS as i64);
        for_each_task(row_tiles * token_tiles, |task| {
            let (params, tile) = (*shared.get(), task / token_tiles);
            let index = params.products.partition_point(|product| product.end_tile <= tile);
            let product = &params.products[index];
            let row = (tile - index.checked_sub(1).map_or(0, |before| params.products[before].end_tile)) * TASK_ROWS;
            let token = tokens.start + task % token_tiles * TASK_TOKENS as i64;
            let (tokens, rows) =
                (token..tokens.end.min(token + TASK_TOKENS as i64), row..product.output.cols.min(row + TASK_ROWS));
            let task = Task { params, product, expert, tokens, rows, invariant };
            #[cfg(target_arch = "x86_64")]
            if avx2 {
                return task.run::<T, avx2::Avx2>();
            }
            task.run::<T, portable::Portable>();
        });
    }
    for product in &params.products {
        params.epilogue.clear(&product.output, last_end..params.groups.rows);
    }
}
