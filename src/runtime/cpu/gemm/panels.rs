//! The blocking and packing around the microkernel.
//!
//! For each k-tile, A is decoded once, and B is cut into panels a few vectors wide. A panel stays in the L1 cache while
//! the microkernel takes all of A's rows past it.
//!
//! | Operand | In a slice | From a source |
//! |---|---|---|
//! | A, either way round | Read in place | Decoded a k-tile at a time |
//! | B as `[k, n]` | Read in place | Decoded a k-tile at a time |
//! | B as `[n, k]`, like a weight | Transposed into the panel | Decoded a few rows at a time, and transposed |
//!
//! Each element of C gains one sum for each k-tile, whose products are added in the order of K. Its bits therefore
//! depend only on its row of A, its column of B and whether the instruction set has FMA, not on the shape or layout.

use super::matrix::{Block, Matrix, TILE_K};
use super::microkernel::{Panel, panel_cols};
use crate::base::Real;
use crate::runtime::cpu::simd::Vector;
use std::ops::Range;

/// `c += a * b`.
///
/// # Safety
/// The shapes agree, C is not empty, and this CPU supports `V`.
#[inline(always)]
pub(super) unsafe fn multiply<R: Real, V: Vector<R>>(
    c: &mut [R],
    a: &Matrix<R>,
    b: &Matrix<R>,
    buffers: &mut [&mut [R]; 3],
) {
    let [m, k] = a.shape();
    let [_, n] = b.shape();
    let [a_buffer, b_buffer, packed] = buffers;
    let width = panel_cols::<R, V>(m);
    for first in (0..k).step_by(TILE_K) {
        let k_tile = first..k.min(first + TILE_K);
        let (rows, cols) = if a.transposed { (k_tile.clone(), 0..m) } else { (0..m, k_tile.clone()) };
        let a_block = a.block(rows, cols, a_buffer);
        let (a_row_stride, a_k_stride) = if a.transposed { (1, a_block.stride) } else { (a_block.stride, 1) };
        let (b_block, staging) = match b.transposed {
            true => (None, &mut **b_buffer),
            false => (Some(b.block(k_tile.clone(), 0..n, b_buffer)), &mut [][..]),
        };
        let packed = &mut packed[..k_tile.len() * width];
        for col in (0..n).step_by(width) {
            let cols = col..n.min(col + width);
            let (b, b_stride) = match &b_block {
                Some(block) if cols.len().is_multiple_of(V::LANES) => (block.values[col..].as_ptr(), block.stride),
                Some(block) => (pack_ragged(block, cols.clone(), packed, width), width),
                None => (pack_transposed::<R, V>(b, cols.clone(), k_tile.clone(), staging, packed, width), width),
            };
            let a = a_block.values.as_ptr();
            let c = c[col..].as_mut_ptr();
            Panel { a, a_row_stride, a_k_stride, b, b_stride, c, c_stride: n, m, k: k_tile.len(), cols: cols.len() }
                .multiply::<V>();
        }
    }
}

/// Copies the last columns of a `[k, n]` block into a panel, with zeros after them. Returns the panel's start.
#[inline(always)]
fn pack_ragged<R: Real>(block: &Block<R>, cols: Range<usize>, panel: &mut [R], width: usize) -> *const R {
    panel.fill(R::ZERO);
    for (to, col) in cols.enumerate() {
        let column = block.values[col..].iter().step_by(block.stride);
        panel[to..].iter_mut().step_by(width).zip(column).for_each(|(to, from)| *to = *from);
    }
    panel.as_ptr()
}

/// Transposes some rows of an `[n, k]` matrix into a panel, with zeros after them. Returns the panel's start.
///
/// # Safety
/// `panel` has `width` values for each of the k-tile's, the rows are at most as many, and this CPU supports `V`.
#[inline(always)]
unsafe fn pack_transposed<R: Real, V: Vector<R>>(
    matrix: &Matrix<R>,
    rows: Range<usize>,
    k_tile: Range<usize>,
    staging: &mut [R],
    panel: &mut [R],
    width: usize,
) -> *const R {
    if !rows.len().is_multiple_of(V::LANES) {
        panel.fill(R::ZERO);
    }
    for first in rows.clone().step_by(V::LANES) {
        let count = V::LANES.min(rows.end - first);
        let k = k_tile.len();
        let Block { values, stride } = matrix.block(first..first + count, k_tile.clone(), staging);
        let mut from = values.as_ptr();
        let mut to = panel[first - rows.start..].as_mut_ptr();
        let squares = if count == V::LANES { k / V::LANES } else { 0 };
        for _ in 0..squares {
            V::transpose(from, stride, to, width);
            from = from.add(V::LANES);
            to = to.wrapping_add(V::LANES * width);
        }
        for row in 0..count {
            for i in 0..k - squares * V::LANES {
                *to.add(i * width + row) = *from.add(row * stride + i);
            }
        }
    }
    panel.as_ptr()
}
