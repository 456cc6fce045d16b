//! Small matrices of f32 or f64 for the CPU back ends: a task's scratch memory, and products by the `gemm` crate.

use crate::base::Real;
use std::cell::Cell;

/// Lends slices of these lengths, with any contents. The thread keeps the memory for its next task.
pub fn with_scratch<R: Real, const N: usize>(lengths: [usize; N], work: impl FnOnce([&mut [R]; N])) {
    thread_local!(static KEPT: Cell<Vec<u64>> = const { Cell::new(Vec::new()) });
    // A call from a destructor may come after the thread's own have run.
    let mut memory = KEPT.try_with(Cell::take).unwrap_or_default();
    let words = (lengths.iter().sum::<usize>() * size_of::<R>()).div_ceil(8);
    memory.resize(words.max(memory.len()), 0);
    // SAFETY: R is a float of at most 8 bytes, for which any bits are a value.
    let mut rest = unsafe { memory.align_to_mut::<R>().1 };
    work(lengths.map(|length| rest.split_off_mut(..length).unwrap_or_default()));
    let _ = KEPT.try_with(|kept| kept.set(memory));
}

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
