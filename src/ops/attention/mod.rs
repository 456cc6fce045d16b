//! Softmax attention, forward: 16-bit, f32 and FP8, on plain, packed or paged keys.

mod arguments;
mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;
mod request;
mod scoring;
mod sequence;
#[cfg(feature = "cuda")]
mod tma;

#[cfg(feature = "cuda")]
pub use plan::size_class;
#[cfg(feature = "cuda")]
pub use problem::Tokens;
pub use problem::{Mode, Problem};
pub use request::{
    Alibi, AttentionOp, Cache, Dropout, Fp8Scalars, Operand, Sequences, Statistics, Strided, TreeMask, Window,
};
pub use sequence::{Sequence, Span};

use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::Rowwise;
use crate::call::{self, Buffer, Call, CpuRun, Operation};
use crate::runtime::memory::Workspace;
use params::Attention;

impl Operation for AttentionOp {
    type Problem = Problem;

    fn problem(&self, workspace: Workspace) -> Result<Problem> {
        self.checked(workspace)
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        self.list_buffers(problem)
    }

    unsafe fn run_without_work(&self, problem: &Problem, call: &Call) -> Result<()> {
        if self.fp8.amax_s.is_null() && self.fp8.amax_o.is_null() {
            return Ok(());
        }
        Call::on(call.stream).run(&ResetAmax(self.params(problem)))
    }

    unsafe fn on_cpu(&self, CpuRun { problem, isa, .. }: CpuRun<Problem>) -> Result<()> {
        cpu::run(&self.params(problem), problem, isa)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        gpu::run(queue, problem, &plan, self.params(problem), call.workspace.aligned())
    }

    fn best_workspace(&self, problem: &Problem, query: &call::Query) -> Result<usize> {
        Ok(query.target()?.gpu().map_or(0, |device| plan::workspace_bytes(problem, device, query.call.solver)) as usize)
    }
}

/// All that a call with no queries does.
struct ResetAmax(Attention);

impl Operation for ResetAmax {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        [("amax_s", self.0.amax_s), ("amax_o", self.0.amax_o)]
            .map(|(name, at)| Buffer::new(name, at, DType::F32, 1).written().optional())
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::write_amax(&self.0, cpu::Amax::default());
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        gpu::reset_amax(queue, &self.0)
    }
}
