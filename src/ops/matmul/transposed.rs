//! `y = x * dequantize(w)` for any weight: a slab of its columns at a time is dequantized into the workspace for GEMM.

use super::request::{Matmul, Part};
use crate::base::Result;
use crate::base::extent::{MAX_ELEMENTS, ceil_div};
use crate::call::epilogue::params::Output;
use crate::call::{Call, Values};
use crate::ops::dequantize::Dequantize;
use crate::runtime::memory::Workspace;

/// Slabs are made of GEMM's widest tiles.
const SLAB_UNIT: i64 = 256;
/// The most that a workspace query asks for. Each further slab costs two launches, and narrow ones do not fill a GPU.
pub const MAX_SLAB_BYTES: i64 = 64 << 20;

impl Matmul<'_> {
    /// The fewest equal slabs that fit in `bytes`, and at least two. With less they take `SLAB_UNIT` columns.
    pub(super) fn slab_cols(&self, part: &Part, bytes: i64) -> i64 {
        let cols = part.output.cols;
        let most = (bytes / self.column_bytes().max(1) / SLAB_UNIT).max(1);
        let units = ceil_div(cols, SLAB_UNIT);
        (SLAB_UNIT * ceil_div(units, ceil_div(units, most).max(2))).min(cols)
    }

    fn column_bytes(&self) -> i64 {
        self.groups().count.saturating_mul(self.k()).saturating_mul(self.dtype.size())
    }

    fn bytes_of(&self, cols: i64) -> i64 {
        Workspace::padded(cols.saturating_mul(self.column_bytes()).min(MAX_ELEMENTS))
    }

    /// The workspace for the largest slab, of those that [`Self::slab_cols`] gives.
    pub(super) fn slab_bytes(&self, bytes: i64) -> i64 {
        let quantized = self.parts.iter().filter(|part| self.transposed && !part.is_dense());
        quantized.map(|part| self.bytes_of(self.slab_cols(part, bytes))).max().unwrap_or(0)
    }

    /// Runs the first launch.
    ///
    /// # Safety
    /// As for [`Call::run`], and the workspace has room for a slab.
    pub(super) unsafe fn run_in_slabs(&self, call: &Call) -> Result<()> {
        let part @ Part { weight, output } = &self.first_launch()[0];
        let mut call = Call { solver: None, ..*call };
        let (k, most) = (self.k(), self.slab_cols(part, call.workspace.usable_bytes().min(MAX_SLAB_BYTES)));
        let pointer = call.workspace.take(self.bytes_of(most));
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
