//! `y = x * dequantize(w)` for any weight: a slab of its columns at a time is dequantized into the workspace for GEMM.

use super::request::{Matmul, Part};
use crate::base::Result;
use crate::base::extent::{MAX_ELEMENTS, ceil_div};
use crate::call::epilogue::params::Output;
use crate::call::{Call, Values};
use crate::ops::dequantize::Dequantize;
use crate::runtime::memory::Workspace;

impl Matmul<'_> {
    /// About as many as L2 holds, and at most half, in whole tiles of GEMM.
    pub(super) fn slab_cols(&self, part: &Part) -> i64 {
        const SLAB_BYTES: i64 = 32 << 20;
        const UNIT: i64 = 256;

        let cols = part.output.cols;
        let most = (SLAB_BYTES / self.column_bytes().max(1) / UNIT).max(1);
        let units = ceil_div(cols, UNIT);
        (UNIT * ceil_div(units, ceil_div(units, most).max(2))).min(cols)
    }

    fn column_bytes(&self) -> i64 {
        self.groups().count * self.k() * self.dtype.size()
    }

    /// The workspace for the largest slab.
    pub(super) fn slab_bytes(&self) -> i64 {
        let quantized = self.parts.iter().filter(|part| self.transposed && !part.is_dense());
        let cols = quantized.map(|part| self.slab_cols(part)).max().unwrap_or(0);
        Workspace::padded(cols.saturating_mul(self.column_bytes()).min(MAX_ELEMENTS))
    }

    /// Runs the first launch.
    ///
    /// # Safety
    /// As for [`Call::run`], and the workspace has room for a slab.
    pub(super) unsafe fn run_in_slabs(&self, call: &Call) -> Result<()> {
        let part @ Part { weight, output } = &self.first_launch()[0];
        let mut call = Call { solver: None, ..*call };
        let pointer = call.workspace.take(self.slab_bytes());
        let (k, most) = (self.k(), self.slab_cols(part));
        let mut op = self.as_gemm();
        for col in (0..output.cols).step_by(most as usize) {
            let cols = most.min(output.cols - col);
            let out = Values { pointer, dtype: self.dtype, row_stride: cols, expert_stride: k * cols };
            call.run_part(&Dequantize { weight: weight.view(0, k, col, cols)?, out, gather: None })?;
            op.gemm.b.base = pointer;
            op.gemm.b.stride = cols;
            op.gemm.b.group_stride = self.experts().map_or(0, |_| out.expert_stride);
            op.gemm.output = Output { cols, ..self.epilogue.advanced(output, col) };
            call.run_part(&op)?;
        }
        Ok(())
    }
}
