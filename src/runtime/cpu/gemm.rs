//! Products of small f32 or f64 matrices on one thread, by the `gemm` crate.

use crate::base::Real;

/// A matrix inside a slice.
#[derive(Clone, Copy)]
pub struct View<'a, R> {
    values: &'a [R],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a, R> View<'a, R> {
    /// Row-major, from the slice's start.
    pub fn new(values: &'a [R], rows: usize, cols: usize) -> Self {
        Self { values: &values[..rows * cols], shape: [rows, cols], strides: [cols, 1] }
    }

    pub fn transposed(self) -> Self {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        Self { shape: [cols, rows], strides: [across, down], ..self }
    }

    pub fn rows(self, first: usize, count: usize) -> Self {
        assert!(first + count <= self.shape[0]);
        Self { values: &self.values[first * self.strides[0]..], shape: [count, self.shape[1]], ..self }
    }
}

/// `sums += a * b`, with `sums` row-major, on this thread.
pub fn add_product<R: Real>(sums: &mut [R], a: View<R>, b: View<R>) {
    let ([m, k], [depth, n]) = (a.shape, b.shape);
    assert!(k == depth && sums.len() >= m * n);
    let ([a_down, a_across], [b_down, b_across]) = (a.strides.map(|s| s as isize), b.strides.map(|s| s as isize));
    let (to, left, right, alone) = (sums.as_mut_ptr(), a.values.as_ptr(), b.values.as_ptr(), gemm::Parallelism::None);
    // SAFETY: a view lies inside its slice, `sums` was checked above, and R is a type that the crate has.
    unsafe {
        gemm::gemm(
            m,
            n,
            k,
            to,
            1,
            n as isize,
            true,
            left,
            a_across,
            a_down,
            right,
            b_across,
            b_down,
            R::ONE,
            R::ONE,
            false,
            false,
            false,
            alone,
        );
    }
}
