//! A vector of f32 or of f64, which is all that the GEMM needs.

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
