//! A norm's operands and its shape.

use super::params::{LayerParams, Norm, Operand};
use crate::base::{DType, Result, extent};
use crate::call::Buffer;
use crate::call::rows::params::Rows;

impl Operand {
    pub const NONE: Self = Self { base: std::ptr::null_mut(), stride: 0, head_stride: 0, dtype: DType::F32 };

    /// With the strides of its rows and of its heads.
    pub fn new<T>(base: *const T, dtype: DType, [stride, head_stride]: [i64; 2]) -> Self {
        Self { base: base.cast_mut().cast(), stride, head_stride, dtype }
    }

    pub fn of_rows(rows: Rows, dtype: DType) -> Self {
        Self::new(rows.base, dtype, [rows.stride, 0])
    }

    pub fn weight<T>(base: *const T, dtype: DType) -> Self {
        Self::new(base, dtype, [0; 2])
    }

    pub fn is_present(&self) -> bool {
        !self.base.is_null()
    }
}

impl Norm {
    /// With no heads and no gate. `weight_offset` is added to the weight.
    pub fn plain([rows, cols]: [i64; 2], x: Operand, weight: Operand, weight_offset: f32, eps: f64) -> Self {
        let weight_offset = if weight_offset == 0.0 { -0.0 } else { weight_offset };
        Self { rows, heads: 1, cols, x, weight, gate: Operand::NONE, eps, weight_offset, silu: false }
    }

    pub(super) fn check(&self) -> Result<()> {
        let Self { rows, heads, cols, eps, weight_offset, .. } = *self;
        extent::check_counts(&[("rows", rows), ("heads", heads), ("cols", cols)])?;
        extent::product("rows x heads", rows, heads)?;
        ensure!(eps >= 0.0, InvalidArgument, "eps is {eps}; it must be 0 or more");
        ensure!(weight_offset.is_finite(), InvalidArgument, "weight_offset is {weight_offset}; it must be finite");
        Ok(())
    }

    /// `names` are its own and those of its strides.
    pub(super) fn buffer(&self, [name, stride, head_stride]: [&'static str; 3], of: Operand) -> Buffer {
        let head = Buffer::new(name, of.base, of.dtype, self.cols);
        head.along(stride, of.stride, self.rows).along(head_stride, of.head_stride, self.heads)
    }

    pub(super) fn weight_buffer(&self, name: &'static str, of: Operand) -> Buffer {
        Buffer::new(name, of.base, of.dtype, self.cols).optional()
    }
}

impl LayerParams {
    pub(super) fn norm(&self, [x, y]: [DType; 2]) -> Norm {
        Norm::plain(self.walk.shape(), Operand::of_rows(self.x, x), Operand::weight(self.gamma, y), 0.0, self.eps)
    }
}
