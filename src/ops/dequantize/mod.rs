//! Decodes a weight to f32, f16 or bf16.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;

use crate::base::Result;
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::{Buffer, CpuRun, Operation, Values};
use crate::format::Weight;
use crate::runtime::memory::Workspace;
use params::{DequantizeParams, Tiling};
use problem::Problem;

pub struct Dequantize {
    pub weight: Weight,
    pub out: Values,
}

impl Dequantize {
    fn params(&self, problem: &Problem, tiling: Tiling) -> DequantizeParams {
        DequantizeParams {
            weight: self.weight.params(),
            out: self.out.pointer,
            out_row_stride: self.out.row_stride,
            out_expert_stride: self.out.expert_stride,
            shape: problem.shape,
            tiling,
        }
    }
}

impl Operation for Dequantize {
    type Problem = Problem;

    fn problem(&self, _: Workspace) -> Result<Problem> {
        Problem::new(&self.weight, &self.out)
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        let out = self.out.buffer(["out", "out_row_stride", "out_expert_stride"], &problem.layout);
        Buffer::of_weight(&self.weight).chain([out.written()])
    }

    unsafe fn on_cpu(&self, CpuRun { problem, isa, .. }: CpuRun<Problem>) -> Result<()> {
        cpu::run(problem, self.params(problem, Tiling::default()), isa);
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { problem, plan, queue, .. }: GpuRun<Problem>) -> Result<()> {
        gpu::launch(queue, problem, &plan, &self.params(problem, plan.tiling))
    }
}
