//! The unquantized side of a conversion.

use super::buffer::Buffer;
use super::weight::Layout;
use crate::base::DType;
use crate::base::extent::Axis;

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

    pub fn buffer(&self, name: &'static str, layout: &Layout) -> Buffer {
        let axes = self.axes(layout, "", "").map(|axis| (axis.stride, axis.length));
        Buffer::new(name, self.pointer, self.dtype, layout.cols).over(axes)
    }

    pub fn axes(&self, layout: &Layout, row_name: &'static str, expert_name: &'static str) -> [Axis<'static>; 2] {
        [
            Axis { stride_name: row_name, stride: self.row_stride, length: layout.rows },
            Axis { stride_name: expert_name, stride: self.expert_stride, length: layout.matrices() },
        ]
    }
}
