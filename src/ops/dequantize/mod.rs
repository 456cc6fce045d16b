//! Decodes a weight to f32, f16 or bf16.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
mod lookahead;
pub mod params;
mod plan;
mod problem;

use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::{Buffer, CpuRun, Operation, Values};
use crate::format::{Layout, Weight};
use crate::runtime::memory::Workspace;
use params::{DequantizeParams, Lookahead, Tiling};
use problem::Problem;

pub struct Dequantize {
    pub weight: Weight,
    pub out: Values,
    pub gather: Option<Gather>,
}

/// The rows to decode, in place of all.
#[derive(Clone, Copy)]
pub struct Gather {
    pub indices: *const i32,
    pub count: i64,
}

impl Dequantize {
    fn params(&self, problem: &Problem, tiling: Tiling, ahead: Lookahead) -> DequantizeParams {
        DequantizeParams {
            weight: self.weight.params(),
            out: self.out.pointer,
            out_row_stride: self.out.row_stride,
            out_expert_stride: self.out.expert_stride,
            indices: self.gather.map_or(std::ptr::null(), |gather| gather.indices),
            weight_rows: self.weight.layout.rows,
            shape: problem.shape,
            tiling,
            out_dtype: problem.dtype,
            ahead,
        }
    }
}

impl Operation for Dequantize {
    type Problem = Problem;

    fn problem(&self, _: Workspace) -> Result<Problem> {
        Problem::new(&self.weight, &self.out, self.gather.map(|gather| gather.count))
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        let out_shape =
            Layout { rows: self.gather.map_or(problem.layout.rows, |gather| gather.count), ..problem.layout };
        let out = self.out.buffer(["out", "out_row_stride", "out_expert_stride"], &out_shape);
        let indices = self.gather.map(|Gather { indices, count }| Buffer::new("indices", indices, DType::I32, count));
        Buffer::of_weight(&self.weight).chain([out.written()]).chain(indices)
    }

    unsafe fn on_cpu(&self, CpuRun { problem, isa, .. }: CpuRun<Problem>) -> Result<()> {
        cpu::run(problem, self.params(problem, Tiling::default(), Lookahead::NONE), isa);
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { problem, plan, queue, .. }: GpuRun<Problem>) -> Result<()> {
        let params = self.params(problem, plan.tiling, Lookahead::of(&self.weight, &plan));
        gpu::launch(queue, problem, &plan, &DequantizeParams { shape: plan.shape, ..params })
    }
}
