//! `C += A * B` in f32 or f64, on one thread.
//!
//! The operands are a task's tile, small enough that a k-tile of each stays in the L2 cache. Each is a slice, or a
//! [`Source`] of any type or format, which is decoded straight into the blocks that the kernels read.

mod dot;
mod matrix;
mod microkernel;
mod panels;

pub use matrix::{Matrix, Source};

use super::simd::{Simd, Vector};
use super::{Arena, Isa};
use crate::base::Real;
use dot::MAX_DOT_ROWS;
use matrix::{TILE_K, padded};
use microkernel::MAX_PANEL_COLS;

/// f32 or f64.
pub trait Element: Real {
    type Vector<S: Simd>: Vector<Self>;
}

impl Element for f32 {
    type Vector<S: Simd> = S::F32;
}

impl Element for f64 {
    type Vector<S: Simd> = S::F64;
}

/// The lengths of a k-tile of A, of B and of a panel, whichever way round the operands are stored.
fn buffer_lengths<R>([m, n, k]: [usize; 3]) -> [usize; 3] {
    let k = padded::<R>(k.min(TILE_K));
    [padded::<R>(m) * k, padded::<R>(n) * k, MAX_PANEL_COLS * k]
}

/// An instruction set, and the memory that operands are decoded and packed into.
pub struct Multiplier<'a, R> {
    isa: Isa,
    invariant: bool,
    buffers: [&'a mut [R]; 3],
}

impl<'a, R: Element> Multiplier<'a, R> {
    /// The scratch memory for products of up to `[m, n, k]`. m may be given as 0 if A is always a slice, and n if B is.
    pub fn scratch_bytes(largest: [usize; 3]) -> usize {
        Arena::bytes_for::<R>(&buffer_lengths::<R>(largest))
    }

    /// # Safety
    /// This CPU supports `isa`.
    pub unsafe fn new(isa: Isa, largest: [usize; 3], arena: &mut Arena<'a>) -> Self {
        Self { isa, invariant: false, buffers: arena.take(buffer_lengths::<R>(largest)) }
    }

    /// Whether an element's bits must not depend on the shape or the layout. That is slower only for a few rows.
    pub fn invariant(self, invariant: bool) -> Self {
        Self { invariant, ..self }
    }

    /// `c += a * b`, with `c` row-major from the slice's start.
    #[inline(never)]
    pub fn add_product(&mut self, c: &mut [R], a: Matrix<R>, b: Matrix<R>) {
        let [m, k] = a.shape();
        let [b_rows, n] = b.shape();
        assert!(k == b_rows && c.len() >= m * n);
        if m == 0 || n == 0 {
            return;
        }
        // SAFETY: the shapes agree, and the instruction set is supported by the contract of `new`.
        unsafe {
            if m <= MAX_DOT_ROWS && !a.transposed && b.transposed && !self.invariant {
                let [a_buffer, b_buffer, _] = &mut self.buffers;
                with_isa!(self.isa, I => dot::multiply::<R, R::Vector<I>>(c, &a, &b, [a_buffer, b_buffer]));
            } else {
                with_isa!(self.isa, I => panels::multiply::<R, R::Vector<I>>(c, &a, &b, &mut self.buffers));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::cpu::Scratch;
    use std::ops::Range;

    struct Copied<'a, R>(&'a [R], usize);

    impl<R: Copy> Source<R> for Copied<'_, R> {
        fn decode(&self, rows: Range<usize>, cols: Range<usize>, to: &mut [R], stride: usize) {
            for (row, to) in rows.zip(to.chunks_mut(stride)) {
                to[..cols.len()].copy_from_slice(&self.0[row * self.1..][cols.clone()]);
            }
        }
    }

    /// Bits 0 and 1 of `layout` transpose A and B, and bits 2 and 3 put them behind a source. Bit 4 is invariance.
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
            let multiplier = unsafe { Multiplier::new(isa, shape, &mut arena) };
            multiplier.invariant(layout & 16 != 0).add_product(&mut c.lock().unwrap(), a, b);
        });
        c.into_inner().unwrap()
    }

    fn check<R: Element + Send>(isa: Isa) {
        let whole = |i: usize| (i * i % 13) as f64 - 6.0;
        let inexact = |i: usize| (i as f64).sin();
        for k in [0, 1, 9, 4 * TILE_K + 11] {
            let largest = product::<R>(isa, [14, 41, k], 16, inexact);
            for (m, n) in [0, 1, 2, 3, 5, 7, 14].into_iter().flat_map(|m| [0, 1, 8, 14, 23, 41].map(|n| (m, n))) {
                let element =
                    |i: usize| (0..k).map(move |j| whole(i / n * 1009 + j * 31) * whole(j * 1009 + i % n * 31 + 1));
                let exact: Vec<_> = (0..m * n).map(|i| R::from_f64(1.0 + element(i).sum::<f64>())).collect();
                let corner: Vec<_> = (0..m * n).map(|i| largest[i / n * 41 + i % n]).collect();
                for layout in 0..16 {
                    assert!(product::<R>(isa, [m, n, k], layout, whole) == exact, "{isa:?} {m} {n} {k} {layout}");
                    assert!(
                        product::<R>(isa, [m, n, k], layout | 16, inexact) == corner,
                        "{isa:?} {m} {n} {k} {layout}"
                    );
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
