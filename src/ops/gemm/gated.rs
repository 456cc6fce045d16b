//! Two GEMMs on one A and their gate, as one Hopper kernel. The matmul uses it for dense weights.

use super::GemmOp;
use super::gpu;
pub use super::gpu::Gate;
use super::params::Gemm;
use super::plan::{self, Plan};
use crate::base::Result;
use crate::base::extent::Axis;
use crate::call::Operation;
use crate::call::activation::params::Activation;
use crate::runtime::gpu::Queue;
use crate::runtime::memory::Workspace;
use crate::runtime::tensor_map::is_tma_compatible;

pub struct GatedGemm {
    /// The gate's product, with the gate's output.
    pub op: GemmOp,
    pub gate: Gate,
}

impl GatedGemm {
    /// None unless the kernel can run it, and is likely to beat a GEMM and a pass for the gate.
    pub fn plan(&self, queue: &Queue) -> Option<Plan> {
        let Gemm { a, dtype, epilogue, output, .. } = &self.op.gemm;
        let Gate { up, gating, a_rows } = self.gate;
        let problem = self.op.problem(Workspace::NONE).ok()?;
        let is_only_a_gate = output.bias.is_null() && epilogue.alpha.at.is_null() && epilogue.alpha.value == 1.0;
        let rows = [Axis::unnamed(output.y_row_stride, problem.m)];
        let in_vectors = is_tma_compatible(output.y, 2, problem.n, &rows) && problem.n % 8 == 0;
        let a_fits =
            a_rows.is_none_or(|(_, count)| count > 0 && problem.k % 8 == 0 && a.stride % 8 == 0 && a.stride < 1 << 31);
        let fits = [Activation::Silu, Activation::GeluTanh].contains(&gating.activation)
            && (is_only_a_gate && epilogue.y_dtype == *dtype)
            && (in_vectors && a_fits && up.addr().is_multiple_of(16));
        plan::gated(&problem, queue.device(), a_rows.is_some()).filter(|_| fits)
    }

    /// # Safety
    /// The buffers are checked and in the queue's memory, and `plan` is this one's.
    pub unsafe fn run(&self, queue: &Queue, plan: Plan) -> Result<()> {
        gpu::run_gated(queue, &self.op.problem(Workspace::NONE)?, plan, self.op.gemm, self.gate)
    }
}
