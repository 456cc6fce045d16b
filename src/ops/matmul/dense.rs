//! Dense weights, which GEMM multiplies.

use super::request::Matmul;
use crate::base::Result;
use crate::call::epilogue::params::Output;
use crate::call::{Call, Query};
use crate::format::Plane;
use crate::ops::gemm::GemmOp;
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
        gemm.epilogue = self.epilogue;
        gemm.output = Output { cols: n, ..first.output };
        if self.experts().is_some() {
            gemm.grouping = Grouping::Rows;
            gemm.groups = self.groups();
            gemm.b.group_stride = first.weight.buffer(Plane::Data).expert_stride;
        }
        op
    }

    /// # Safety
    /// As for [`Call::run`].
    pub(super) unsafe fn run_as_gemm(&self, call: &Call) -> Result<()> {
        Call { solver: None, ..*call }.run_part(&self.as_gemm())
    }

    /// What GEMM wants for all the dense weights at once, since the pointers that say which are joined may be absent.
    pub(super) fn gemm_workspace(&self, query: &Query) -> Result<usize> {
        let n: i64 = self.parts.iter().filter(|part| part.is_dense()).map(|part| part.output.cols).sum();
        if n == 0 || self.invariant || self.experts().is_some() {
            return Ok(0);
        }
        query.ask(&GemmOp::plain(self.dtype, [null(); 2], self.parts[0].output.y, [self.m, n, self.k()]))
    }
}
