//! Decodes a weight to f32, f16 or bf16.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;

pub use plan::SOLVERS;
pub use problem::Problem;

use super::buffer::check_memory;
use super::values::Values;
use super::weight::Weight;
use super::weight::params::WeightParams;
use crate::base::{DType, Result, extent};
use crate::runtime::memory::Workspace;
use crate::runtime::{Backend, Stream};
use params::{DequantizeParams, Shape, Tiling};
use plan::{Kernel, Plan};
use std::ffi::CStr;

pub struct Request<'a> {
    pub weight: Weight,
    pub out: Values,
    pub solver: Option<&'a CStr>,
}

impl Request<'_> {
    pub fn problem(&self) -> Result<Problem> {
        Problem::new(&self.weight, &self.out)
    }

    /// # Safety
    /// The buffers are in the stream's memory and cover their extents, and a GPU stream is special or alive.
    pub unsafe fn run(&self, stream: Stream) -> Result<()> {
        let problem = self.problem()?;
        if problem.layout.is_empty() {
            return Ok(());
        }
        self.weight.check_pointers(stream.is_host())?;
        extent::check_pointer("out", self.out.pointer, self.out.dtype.size())?;
        let backend = stream.enter(&[self.out.pointer])?;
        check_memory(&backend, Workspace::NONE, || {
            self.weight.planes().chain([self.out.buffer("out", &problem.layout)])
        })?;
        let (_, plan) = SOLVERS.choose(&problem, &backend.target(), self.solver)?;
        execute(&backend, plan, self.weight.params(), problem.shape, &self.out)
    }
}

/// Decodes `shape` of any weight to contiguous f32.
///
/// # Safety
/// As for [`Request::run`].
pub unsafe fn decode_to_f32(backend: &Backend, weight: WeightParams, shape: Shape, out: *mut f32) -> Result<()> {
    let plan = match backend {
        Backend::Cpu => Plan::Cpu { avx2: false },
        Backend::Gpu(_) => plan::tile(shape, Kernel::Scalar, 1),
    };
    let out = Values { expert_stride: shape.rows * shape.cols, ..Values::contiguous(out, DType::F32, shape.cols) };
    execute(backend, plan, weight, shape, &out)
}

unsafe fn execute(backend: &Backend, plan: Plan, weight: WeightParams, shape: Shape, out: &Values) -> Result<()> {
    let (out_row_stride, out_expert_stride, tiling) = (out.row_stride, out.expert_stride, Tiling::default());
    let params = DequantizeParams { weight, out: out.pointer, out_row_stride, out_expert_stride, shape, tiling };
    match (backend, plan) {
        (Backend::Cpu, Plan::Cpu { avx2 }) => {
            with_float!(out.dtype, T => cpu::run::<T>(params, avx2));
            Ok(())
        }
        #[cfg(feature = "cuda")]
        (Backend::Gpu(queue), Plan::Gpu { kernel, tiling, cover }) => {
            queue.launch(gpu::variants(kernel).of(out.dtype)?, cover, &DequantizeParams { tiling, ..params })
        }
        _ => unreachable!("{plan:?} is for another back end"),
    }
}
