//! Two GEMMs on one A and their gate, as one Hopper kernel. The matmul uses it for dense weights.

use super::GemmOp;
use super::gpu;
pub use super::gpu::Gate;
use super::plan::{self, Plan};
use crate::base::Result;
use crate::call::Operation;
use crate::call::activation::params::Activation;
use crate::runtime::gpu::Queue;
use crate::runtime::memory::Workspace;

pub struct GatedGemm {
    /// The gate's product, with the gate's output.
    pub op: GemmOp,
    pub gate: Gate,
}

impl GatedGemm {
    /// None unless the kernel can run it, and is likely to beat a GEMM and a pass for the gate.
    pub fn plan(&self, queue: &Queue) -> Option<Plan> {
        let a = &self.op.gemm.a;
        let Gate { up, gating, a_rows } = self.gate;
        let problem = self.op.problem(Workspace::NONE).ok()?;
        let a_fits =
            a_rows.is_none_or(|(_, count)| count > 0 && problem.k % 8 == 0 && a.stride % 8 == 0 && a.stride < 1 << 31);
        let fits = [Activation::Silu, Activation::GeluTanh].contains(&gating.activation)
            && a_fits
            && up.addr().is_multiple_of(16);
        if fits { plan::gated(&problem, queue.device()) } else { None }
    }

    /// # Safety
    /// The buffers are checked and in the queue's memory, and `plan` is this one's.
    pub unsafe fn run(&self, queue: &Queue, plan: Plan) -> Result<()> {
        gpu::run_swapped(queue, &self.op.problem(Workspace::NONE)?, plan, &self.op.gemm, Some(self.gate))
    }
}
