//! `C += A * B` in f32 or f64, on one thread.
//!
//! The operands are a task's tile, small enough that a k-tile of each stays in the L2 cache. For each k-tile, A is
//! decoded once, and B is cut into panels a few vectors wide. A panel stays in the L1 cache while the microkernel takes
//! all of A's rows past it.
//!
//! | Operand | In a slice | From a [`Source`] |
//! |---|---|---|
//! | A, either way round | Read in place | Decoded a k-tile at a time |
//! | B as `[k, n]` | Read in place | Decoded a k-tile at a time |
//! | B as `[n, k]`, like a weight | Transposed into the panel | Decoded a few rows at a time, and transposed |
//!
//! Each element of C gains one sum for each k-tile, whose products are added in the order of K. Its bits therefore depend
//! only on its row of A, its column of B and whether the instruction set has FMA: not on the shape or the layout.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod matrix;
mod microkernel;
mod portable;
mod vector;

pub use matrix::{Matrix, Source};
pub use vector::Element;

use super::Isa;
use matrix::{Block, TILE_K, padded};
use microkernel::{MAX_PANEL_COLS, Panel, panel_cols};
use std::ops::Range;
use vector::Vector;

/// The lengths of a k-tile of A, of B and of a panel, whichever way round the operands are stored.
fn buffer_lengths<R>([m, n, k]: [usize; 3]) -> [usize; 3] {
    let k = padded::<R>(k.min(TILE_K));
    [padded::<R>(m) * k, padded::<R>(n) * k, MAX_PANEL_COLS * k]
}

/// An instruction set, and the memory that operands are decoded and packed into.
pub struct Multiplier<'a, R> {
    isa: Isa,
    buffers: [&'a mut [R]; 3],
}

impl<'a, R: Element> Multiplier<'a, R> {
    /// The scratch memory for products of up to `[m, n, k]`. m may be given as 0 if A is always a slice, and n if B is.
    pub fn scratch_bytes(largest: [usize; 3]) -> usize {
        super::Arena::bytes_for::<R>(&buffer_lengths::<R>(largest))
    }

    /// # Safety
    /// This CPU supports `isa`.
    pub unsafe fn new(isa: Isa, largest: [usize; 3], arena: &mut super::Arena<'a>) -> Self {
        Self { isa, buffers: arena.take(buffer_lengths::<R>(largest)) }
    }

    /// `c += a * b`, with `c` row-major from the slice's start.
    #[inline(never)]
    pub fn add_product(&mut self, c: &mut [R], a: Matrix<R>, b: Matrix<R>) {
        let ([m, k], [b_rows, n]) = (a.shape(), b.shape());
        assert!(k == b_rows && c.len() >= m * n);
        if m > 0 && n > 0 {
            // SAFETY: the shapes agree, and the instruction set is supported by the contract of `new`.
            unsafe { with_isa!(self.isa, I => multiply::<R, R::Vector<I>>(c, &a, &b, &mut self.buffers)) }
        }
    }
}

/// # Safety
/// The shapes agree, C is not empty, and this CPU supports `V`.
#[inline(always)]
unsafe fn multiply<R: Element, V: Vector<R>>(c: &mut [R], a: &Matrix<R>, b: &Matrix<R>, buffers: &mut [&mut [R]; 3]) {
    let ([m, k], [_, n], [a_buffer, b_buffer, packed]) = (a.shape(), b.shape(), buffers);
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
            let (a, c, k, cols) = (a_block.values.as_ptr(), c[col..].as_mut_ptr(), k_tile.len(), cols.len());
            Panel { a, a_row_stride, a_k_stride, b, b_stride, c, c_stride: n, m, k, cols }.multiply::<V>();
        }
    }
}

/// Copies the last columns of a `[k, n]` block into a panel, with zeros after them. Returns the panel's start.
#[inline(always)]
fn pack_ragged<R: Element>(block: &Block<R>, cols: Range<usize>, panel: &mut [R], width: usize) -> *const R {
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
unsafe fn pack_transposed<R: Element, V: Vector<R>>(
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
        let (count, k) = (V::LANES.min(rows.end - first), k_tile.len());
        let Block { values, stride } = matrix.block(first..first + count, k_tile.clone(), staging);
        let (mut from, mut to) = (values.as_ptr(), panel[first - rows.start..].as_mut_ptr());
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::cpu::Scratch;

    struct Copied<'a, R>(&'a [R], usize);

    impl<R: Copy> Source<R> for Copied<'_, R> {
        fn decode(&self, rows: Range<usize>, cols: Range<usize>, to: &mut [R], stride: usize) {
            for (row, to) in rows.zip(to.chunks_mut(stride)) {
                to[..cols.len()].copy_from_slice(&self.0[row * self.1..][cols.clone()]);
            }
        }
    }

    /// Bits 0 and 1 of `layout` transpose A and B, and bits 2 and 3 put them behind a source.
    fn product<R: Element + Send>(isa: Isa, shape: [usize; 3], layout: u32, value: fn(usize) -> f64) -> Vec<R> {
        let [m, n, k] = shape;
        let stored = |operand: u32, rows: usize, cols: usize| {
            let transposed = layout >> operand & 1 == 1;
            let at = |i: usize| if transposed { (i % rows, i / rows) } else { (i / cols, i % cols) };
            let values = (0..rows * cols).map(at).map(|(row, col)| value(row * 1009 + col * 31 + operand as usize));
            (values.map(R::from_f64).collect::<Vec<_>>(), if transposed { [cols, rows] } else { [rows, cols] })
        };
        let c = std::sync::Mutex::new(vec![R::ONE; m * n]);
        Scratch::reserve(Multiplier::<R>::scratch_bytes(shape)).unwrap().for_each_task(1, |_, mut arena| {
            let operands = [stored(0, m, k), stored(1, k, n)];
            let sources = operands.each_ref().map(|(values, [_, cols])| Copied(values, *cols));
            let [a, b] = [0, 1].map(|i| {
                let (values, [rows, cols]) = &operands[i];
                let matrix = match layout >> (i + 2) & 1 {
                    0 => Matrix::new(values, *rows, *cols),
                    _ => Matrix::decoded(&sources[i], *rows, *cols),
                };
                if layout >> i & 1 == 1 { matrix.transposed() } else { matrix }
            });
            // SAFETY: the caller checked the instruction set.
            unsafe { Multiplier::new(isa, shape, &mut arena) }.add_product(&mut c.lock().unwrap(), a, b);
        });
        c.into_inner().unwrap()
    }

    fn check<R: Element + Send>(isa: Isa) {
        let whole = |i: usize| (i * i % 13) as f64 - 6.0;
        let inexact = |i: usize| (i as f64).sin();
        for k in [0, 1, 9, 2 * TILE_K + 3] {
            let largest = product::<R>(isa, [14, 41, k], 0, inexact);
            for (m, n) in (0..=14).flat_map(|m| [0, 1, 4, 8, 13, 16, 23, 32, 41].map(|n| (m, n))) {
                let element =
                    |i: usize| (0..k).map(move |j| whole(i / n * 1009 + j * 31) * whole(j * 1009 + i % n * 31 + 1));
                let exact: Vec<_> = (0..m * n).map(|i| R::from_f64(1.0 + element(i).sum::<f64>())).collect();
                let corner: Vec<_> = (0..m * n).map(|i| largest[i / n * 41 + i % n]).collect();
                for layout in 0..16 {
                    assert!(product::<R>(isa, [m, n, k], layout, whole) == exact, "{isa:?} {m} {n} {k} {layout}");
                    assert!(product::<R>(isa, [m, n, k], layout, inexact) == corner, "{isa:?} {m} {n} {k} {layout}");
                }
            }
        }
    }

    #[test]
    fn every_shape_and_layout_is_right_and_gives_the_same_bits() {
        for isa in Isa::ALL.into_iter().filter(|isa| isa.check_supported().is_ok()) {
            check::<f32>(isa);
            check::<f64>(isa);
        }
    }
}
