//! The unquantized side of a conversion.

use super::buffer::Buffer;
use crate::base::DType;
use crate::base::extent::{self, Axis};
use crate::format::Layout;

/// Plain values in a weight's shape. Strides count elements.
#[derive(Clone, Copy)]
pub struct Values {
    pub pointer: *mut u8,
    pub dtype: DType,
    pub row_stride: i64,
    pub expert_stride: i64,
}

impl Values {
    /// One row-major matrix with `cols` columns.
    pub fn contiguous<T>(pointer: *const T, dtype: DType, cols: i64) -> Self {
        Self { pointer: pointer.cast_mut().cast(), dtype, row_stride: cols, expert_stride: 0 }
    }

    /// `names` are those of the buffer, its row stride and its expert stride.
    pub fn buffer(&self, [name, row_stride, expert_stride]: [&'static str; 3], layout: &Layout) -> Buffer {
        Buffer::new(name, self.pointer, self.dtype, layout.cols).along(row_stride, self.row_stride, layout.rows).along(
            expert_stride,
            self.expert_stride,
            layout.matrices(),
        )
    }

    /// The alignment, up to 16, of the first `rows` rows of every expert.
    pub fn alignment(&self, rows: i64, layout: &Layout) -> i64 {
        let axes = [Axis::unnamed(self.row_stride, rows), Axis::unnamed(self.expert_stride, layout.matrices())];
        extent::alignment(self.pointer.addr(), self.dtype.size(), &axes)
    }
}
