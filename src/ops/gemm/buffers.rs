//! A GEMM's buffers.

use super::params::{Gemm, Grouping, Operand, SCALE_BLOCK, Scales};
use crate::base::DType;
use crate::base::extent::{Axis, ceil_div};
use crate::call::Buffer;
use crate::call::epilogue::{OutputNames, OutputShape};
use std::ptr::null;

/// What the arguments call an operand's parts.
struct OperandNames {
    base: &'static str,
    stride: &'static str,
    group_stride: &'static str,
    scales: &'static str,
    scales_mn_stride: &'static str,
    scales_k_stride: &'static str,
    scales_group_stride: &'static str,
}

const A: OperandNames = OperandNames {
    base: "a",
    stride: "a_stride",
    group_stride: "a_batch_stride",
    scales: "a_scales",
    scales_mn_stride: "a_scales_row_stride",
    scales_k_stride: "a_scales_k_stride",
    scales_group_stride: "a_scales_batch_stride",
};
const B: OperandNames = OperandNames {
    base: "b",
    stride: "b_stride",
    group_stride: "b_batch_stride",
    scales: "b_scales",
    scales_mn_stride: "b_scales_col_stride",
    scales_k_stride: "b_scales_k_stride",
    scales_group_stride: "b_scales_batch_stride",
};
const D: OutputNames =
    OutputNames { y: "d", y_row_stride: "d_stride", c_row_stride: "c_stride", bias_group_stride: "bias_batch_stride" };

impl Scales {
    pub const NONE: Self = Self { at: null(), mn_stride: 0, k_stride: 0, group_stride: 0 };
}

impl Operand {
    /// The length of its contiguous axis, then its strided axis and that of the groups.
    pub(super) fn axes(&self, mn: i64, k: i64, groups: i64) -> (i64, [Axis; 2]) {
        let (run, length) = if self.transposed { (mn, k) } else { (k, mn) };
        (run, [Axis::unnamed(self.stride, length), Axis::unnamed(self.group_stride, groups)])
    }
}

impl Gemm {
    pub(super) fn is_empty(&self) -> bool {
        // Even with no group, the rows that groups divide become zeros.
        self.m == 0 || self.output.cols == 0 || (self.groups.count == 0 && self.grouping != Grouping::Rows)
    }

    /// An operand and its scales. `mn_per_scale` rows of A or columns of B share a scale.
    #[inline]
    fn operand_buffers(&self, operand: &Operand, names: &OperandNames, mn: i64, mn_per_scale: i64) -> [Buffer; 2] {
        let groups = self.groups.count;
        let scales = operand.scales;
        let (run, [outer, _]) = operand.axes(mn, self.k, groups);
        [
            Buffer::new(names.base, operand.base, self.dtype, run)
                .along(names.stride, outer.stride, outer.length)
                .along(names.group_stride, operand.group_stride, groups),
            Buffer::new(names.scales, scales.at, DType::F32, 1)
                .along(names.scales_mn_stride, scales.mn_stride, ceil_div(mn, mn_per_scale))
                .along(names.scales_k_stride, scales.k_stride, ceil_div(self.k, SCALE_BLOCK.into()))
                .along(names.scales_group_stride, scales.group_stride, groups)
                .optional(),
        ]
    }

    /// With a list, the sizes are only bounds, so the matrices here stand for their strides alone.
    #[inline]
    pub(super) fn buffers(&self) -> impl Iterator<Item = Buffer> + use<> {
        let groups = self.groups.count;
        let listed = self.grouping == Grouping::List;
        let matrices = match self.grouping {
            Grouping::Batch | Grouping::K => groups,
            Grouping::Rows => 1,
            Grouping::List => groups.min(1),
        };
        let shape = OutputShape {
            rows: self.m,
            groups,
            y_groups: Axis::new("d_batch_stride", self.y_group_stride, matrices),
            c_groups: Axis::new("c_batch_stride", self.c_group_stride, groups),
            names: &D,
        };
        let cols_per_scale = if self.outer_scales { 1 } else { SCALE_BLOCK.into() };
        let [a, a_scales] = self.operand_buffers(&self.a, &A, self.m, 1);
        let [b, b_scales] = self.operand_buffers(&self.b, &B, self.output.cols, cols_per_scale);
        let [d, c, bias, alpha, beta] = self.epilogue.buffers(&self.output, &shape);
        let has_ends = matches!(self.grouping, Grouping::Rows | Grouping::K);
        let ends = Buffer::new("ends", self.groups.ends, DType::I32, if has_ends { groups } else { 0 });
        let matrices = [a, a_scales, b, b_scales, c, bias].into_iter().chain(self.list.strides.is_null().then_some(d));
        matrices.map(move |buffer| buffer.untouched_if(listed)).chain([alpha, beta, ends])
    }
}
