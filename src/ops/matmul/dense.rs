//! Dense weights, which GEMM multiplies.

use super::request::{Matmul, Part};
use super::transposed::MAX_SLAB_BYTES;
use crate::base::Result;
use crate::call::epilogue::params::Output;
use crate::call::{Call, Query};
use crate::format::Plane;
use crate::ops::gemm::GemmOp;
#[cfg(feature = "cuda")]
use crate::ops::gemm::gated::{Gate, GatedGemm};
use crate::ops::gemm::params::Grouping;
use std::ptr::null;

impl Matmul<'_> {
    /// The GEMM for the first launch, whose dense weights lie end to end.
    pub(super) fn as_gemm(&self) -> GemmOp {
        let parts = self.first_launch();
        let first = &parts[0];
        let n = parts.iter().map(|part| part.output.cols).sum();
        let mut op = GemmOp::plain(self.dtype, [self.x, first.row(0)], first.output.y, [self.m, n, self.k()]);
        op.invariant = self.invariant;
        let gemm = &mut op.gemm;
        gemm.a.stride = self.x_row_stride;
        gemm.b.stride = first.weight.layout.stored_cols;
        gemm.b.transposed = self.transposed;
        gemm.epilogue = self.epilogue;
        gemm.output = Output { cols: n, ..first.output };
        if self.experts().is_some() {
            gemm.grouping = Grouping::Rows;
            gemm.groups = self.groups();
            gemm.b.group_stride = first.weight.buffer(Plane::Data).expert_stride;
        }
        op
    }

    /// The whole call but for its norm as one kernel, if it has a gate and dense weights that are laid out alike.
    #[cfg(feature = "cuda")]
    pub(super) fn as_gated_gemm(&self) -> Option<GatedGemm> {
        let gate = self.steps.gate?;
        let [first, last] = [0, self.parts.len() - 1].map(|i| &self.parts[i]);
        if !(first.is_dense() && last.is_dense() && first.strides() == last.strides() && last.output.bias.is_null()) {
            return None;
        }
        let mut op = self.with_parts(&self.parts[..1]).as_gemm();
        op.gemm.output.cols = self.y_cols(first);
        op.gemm.b.stride <<= u32::from(gate.is_interleaved);
        let up = last.row(gate.is_interleaved.into());
        let a_rows = self.steps.gather.map(|gather| (gather.indices, gather.rows));
        Some(GatedGemm { op, gate: Gate { up, gating: gate.gating, a_rows } })
    }

    /// Runs the first launch, whose weights are dense or transposed.
    ///
    /// # Safety
    /// As for [`Call::run`].
    pub(super) unsafe fn run_by_gemm(&self, call: &Call) -> Result<()> {
        if !self.first_launch()[0].is_dense() {
            return self.run_in_slabs(call);
        }
        Call { solver: None, ..*call }.run_part(&self.as_gemm())
    }

    /// What GEMM wants for all the dense weights at once, since the pointers that say which are joined may be absent.
    pub(super) fn gemm_workspace(&self, query: &Query) -> Result<usize> {
        let cols = |part: &Part| match part.is_dense() {
            true => part.output.cols,
            false => i64::from(self.transposed) * self.slab_cols(part, MAX_SLAB_BYTES),
        };
        let n: i64 = self.parts.iter().map(cols).sum();
        if n == 0 || self.invariant || self.experts().is_some() {
            return Ok(0);
        }
        query.ask(&GemmOp::plain(self.dtype, [null(); 2], self.parts[0].output.y, [self.m, n, self.k()]))
    }
}
