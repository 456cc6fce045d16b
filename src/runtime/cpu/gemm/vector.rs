//! What an instruction set gives the GEMM: a vector of f32 and one of f64.

use crate::base::Real;

/// A SIMD register of `R`. Pointers need only the alignment of `R`.
pub trait Vector<R>: Copy {
    const LANES: usize;
    /// How many such registers there are, which bounds a microkernel's tile.
    const REGISTERS: usize;

    /// # Safety
    /// This CPU supports the instruction set.
    unsafe fn splat(value: R) -> Self;

    /// # Safety
    /// Likewise, and `from` has `LANES` values.
    unsafe fn load(from: *const R) -> Self;

    /// # Safety
    /// Likewise, and `to` has room for `LANES` values.
    unsafe fn store(self, to: *mut R);

    /// # Safety
    /// This CPU supports the instruction set.
    unsafe fn add(self, other: Self) -> Self;

    /// `self + a * b`, fused if the instruction set can.
    ///
    /// # Safety
    /// This CPU supports the instruction set.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

    /// The sum of each vector's lanes.
    ///
    /// # Safety
    /// This CPU supports the instruction set.
    unsafe fn horizontal_sums(vectors: [Self; 4]) -> [R; 4];

    /// Copies a square of `LANES` rows, with its rows as columns.
    ///
    /// # Safety
    /// This CPU supports the instruction set, and both squares are there and do not overlap.
    unsafe fn transpose(from: *const R, from_stride: usize, to: *mut R, to_stride: usize);
}

/// Implemented by each instruction set's marker type.
pub trait Vectors {
    type F32: Vector<f32>;
    type F64: Vector<f64>;
}

/// f32 or f64.
pub trait Element: Real {
    type Vector<I: Vectors>: Vector<Self>;
}

impl Element for f32 {
    type Vector<I: Vectors> = I::F32;
}

impl Element for f64 {
    type Vector<I: Vectors> = I::F64;
}
