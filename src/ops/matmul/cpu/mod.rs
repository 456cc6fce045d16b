//! The matmul on the CPU. A task decodes a few rows at a time into the L1 cache and multiplies them there, in f32.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod kernels;
pub mod plan;
mod portable;
mod run;

pub use kernels::TASK_ROWS;

use super::params::{MAX_PRODUCTS, MatmulParams, Product};
use crate::base::extent::ceil_div;
use crate::base::{DType, Float, Result};
use crate::format::{Destination, Format, Matrix, Span};
use crate::runtime::cpu::{Arena, Isa, Scratch, Shared};
use kernels::{Accumulators, Kernels, Line, PANEL_ROWS, TASK_TOKENS, TILE_K};
use std::ops::Range;

/// A task's scratch memory, which is too large for a small stack. It starts with any contents.
#[repr(C)]
struct Buffers {
    x: [Line; TASK_TOKENS],
    panel: [Line; PANEL_ROWS],
    acc: Accumulators,
}

pub const SCRATCH_BYTES: usize = size_of::<Buffers>();

impl Buffers {
    fn within<'a>(mut arena: Arena<'a>) -> &'a mut Self {
        let [values] = arena.take::<f32, 1>([SCRATCH_BYTES / size_of::<f32>()]);
        // SAFETY: the struct is nothing but f32.
        &mut unsafe { values.align_to_mut() }.1[0]
    }
}

struct Task<'a> {
    params: &'a MatmulParams,
    product: &'a Product,
    format: &'a Format,
    isa: Isa,
    expert: i64,
    tokens: Range<i64>,
    rows: Range<i64>,
    invariant: bool,
}

impl Task<'_> {
    /// Widens a token's values from `col` on.
    ///
    /// # Safety
    /// x has them.
    #[inline(always)]
    unsafe fn widen_x<T: Float>(&self, token: i64, col: i64, to: &mut [f32]) {
        let from = self.params.x.cast::<T>().add((token * self.params.x_row_stride + col) as usize);
        for (from, to) in std::slice::from_raw_parts(from, to.len()).iter().zip(to) {
            *to = from.widen();
        }
    }

    /// One token, with no panel. None if the format has no way to do that for this weight.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn gemv<T: Float>(&self, matrix: &Matrix, lines: &mut [Line], acc: &mut [f32]) -> Option<()> {
        let dot = self.format.dot?;
        let buffer = std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast::<f32>(), lines.len() * TILE_K);
        let tile_k = buffer.len();
        for col in (0..self.params.k).step_by(tile_k) {
            let count = tile_k.min((self.params.k - col) as usize);
            self.widen_x::<T>(self.tokens.start, col, &mut buffer[..count]);
            for (sum, row) in acc.iter_mut().zip(self.rows.clone()) {
                *sum += dot(matrix, Span { row, col, count }, &buffer[..count], self.isa)?;
            }
        }
        Some(())
    }

    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn multiply_panels<T: Float, K: Kernels>(&self, matrix: &Matrix, buffers: &mut Buffers) {
        let Buffers { x, panel, acc } = buffers;
        let x = &mut x[..(self.tokens.end - self.tokens.start) as usize];
        // Rows beyond the weight's last are multiplied too, and subnormals left there would be slow.
        panel[PANEL_ROWS.min((self.rows.end - self.rows.start) as usize)..].fill(Line([0.0; TILE_K]));
        for col in (0..self.params.k).step_by(TILE_K) {
            let count = TILE_K.min((self.params.k - col) as usize);
            let padding = count..count.next_multiple_of(8);
            x.iter_mut().chain(&mut *panel).for_each(|line| line.0[padding.clone()].fill(0.0));
            for (line, token) in x.iter_mut().zip(self.tokens.clone()) {
                self.widen_x::<T>(token, col, &mut line.0[..count]);
            }
            for first in self.rows.clone().step_by(PANEL_ROWS) {
                for (line, row) in panel.iter_mut().zip(first..self.rows.end) {
                    let to =
                        Destination { pointer: line.0.as_mut_ptr().cast(), dtype: DType::F32, non_temporal: false };
                    (self.format.decode)(matrix, Span { row, col, count }, to, self.isa);
                }
                K::accumulate(panel, x, padding.end, acc, (first - self.rows.start) as usize);
            }
        }
    }

    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn run<T: Float, K: Kernels>(&self, buffers: &mut Buffers) {
        let [tokens, rows] = [&self.tokens, &self.rows].map(|range| (range.end - range.start) as usize);
        buffers.acc[..tokens].fill([0.0; TASK_ROWS as usize]);
        if self.params.k > 0 {
            let matrix = Matrix::new(&self.product.weight, self.expert);
            if tokens > 1 || self.invariant || self.gemv::<T>(&matrix, &mut buffers.x, &mut buffers.acc[0]).is_none() {
                buffers.acc[0].fill(0.0);
                self.multiply_panels::<T, K>(&matrix, buffers);
            }
        }
        for (token, acc) in self.tokens.clone().zip(&buffers.acc) {
            self.params.epilogue.apply(&self.product.output, self.expert, token, self.rows.start, &acc[..rows]);
        }
    }
}

/// # Safety
/// `params` is a checked problem in host memory with tiles of [`TASK_ROWS`], `formats` are its weights', and
/// this CPU supports `isa`.
pub unsafe fn run<T: Float>(
    params: &MatmulParams,
    formats: [&Format; MAX_PRODUCTS],
    isa: Isa,
    invariant: bool,
) -> Result<()> {
    let mut scratch = Scratch::reserve(SCRATCH_BYTES)?;
    let row_tiles = params.products.iter().fold(0, |_, product| product.end_tile);
    let shared = Shared::new(params);
    let mut last_end = 0;
    for (expert, tokens) in (0..).zip(params.groups.ranges()) {
        last_end = tokens.end;
        let token_tiles = ceil_div(tokens.end - tokens.start, TASK_TOKENS as i64);
        scratch.for_each_task(row_tiles * token_tiles, |task, arena| {
            let params = *shared.get();
            let tile = task / token_tiles;
            let index = params.products.partition_point(|product| product.end_tile <= tile);
            let product = &params.products[index];
            let row = (tile - index.checked_sub(1).map_or(0, |before| params.products[before].end_tile)) * TASK_ROWS;
            let token = tokens.start + task % token_tiles * TASK_TOKENS as i64;
            let tokens = token..tokens.end.min(token + TASK_TOKENS as i64);
            let rows = row..product.output.cols.min(row + TASK_ROWS);
            let task = Task { params, product, format: formats[index], isa, expert, tokens, rows, invariant };
            with_isa!(isa, I => task.run::<T, I>(Buffers::within(arena)));
        });
    }
    for product in &params.products {
        params.epilogue.clear(&product.output, last_end..params.groups.rows);
    }
    Ok(())
}
