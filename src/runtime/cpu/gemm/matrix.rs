//! The GEMM's operands: values in a slice, or a source that decodes them on demand.

use std::ops::Range;

/// A row-major matrix in some other type or format. The GEMM asks for each value once.
pub trait Source<R> {
    /// Decodes a block, each of whose rows goes to the start of the next `stride` values of `to`. Its first
    /// column is a multiple of [`TILE_K`].
    fn decode(&self, rows: Range<usize>, cols: Range<usize>, to: &mut [R], stride: usize);
}

/// The products that are summed before they are added to C. Short sums keep a long one accurate, and a panel of B in
/// the L1 cache.
pub const TILE_K: usize = 256;

#[derive(Clone, Copy)]
enum Values<'a, R> {
    Slice(&'a [R]),
    Source(&'a dyn Source<R>),
}

#[derive(Clone, Copy)]
pub struct Matrix<'a, R> {
    values: Values<'a, R>,
    /// As it is stored.
    rows: usize,
    cols: usize,
    pub(super) transposed: bool,
}

/// Decoded values, as they are stored. Rows are `stride` apart.
pub(super) struct Block<'a, R> {
    pub values: &'a [R],
    pub stride: usize,
}

/// A stride for decoded rows: an odd number of cache lines, so that a column spreads over all the cache's sets.
pub(super) const fn padded<R>(cols: usize) -> usize {
    let line = 64 / size_of::<R>();
    (cols.div_ceil(line) | 1) * line
}

impl<'a, R> Matrix<'a, R> {
    /// Row-major, from the slice's start.
    pub fn new(values: &'a [R], rows: usize, cols: usize) -> Self {
        Self { values: Values::Slice(&values[..rows * cols]), rows, cols, transposed: false }
    }

    pub fn decoded(source: &'a dyn Source<R>, rows: usize, cols: usize) -> Self {
        Self { values: Values::Source(source), rows, cols, transposed: false }
    }

    pub fn transposed(self) -> Self {
        Self { transposed: !self.transposed, ..self }
    }

    pub(super) fn shape(&self) -> [usize; 2] {
        if self.transposed { [self.cols, self.rows] } else { [self.rows, self.cols] }
    }

    /// Some stored rows and columns, in place or else decoded into `buffer`.
    #[inline(always)]
    pub(super) fn block<'b>(&'b self, rows: Range<usize>, cols: Range<usize>, buffer: &'b mut [R]) -> Block<'b, R> {
        assert!(rows.end <= self.rows && cols.end <= self.cols);
        match self.values {
            Values::Slice(values) => {
                Block { values: &values[rows.start * self.cols + cols.start..], stride: self.cols }
            }
            Values::Source(source) => {
                let stride = padded::<R>(cols.len());
                let values = &mut buffer[..rows.len() * stride];
                source.decode(rows, cols, values, stride);
                Block { values, stride }
            }
        }
    }
}
