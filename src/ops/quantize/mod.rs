//! Encodes f32, f16 or bf16 values as a quantized weight. Both back ends give the same bytes.

mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;
mod steps;

pub use problem::Quantize;

use crate::base::Result;
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::{Buffer, CpuRun, Operation};
use crate::format::Plane;
use crate::runtime::memory::Workspace;
use problem::Problem;
use steps::Sequence;

impl Operation for Quantize {
    type Problem = Problem;

    fn problem(&self, _: Workspace) -> Result<Problem> {
        Problem::new(self)
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        let is_read = |plane: Plane| plane.is_table() || (plane == Plane::TensorScale && self.keep_tensor_scale);
        let planes =
            problem.layout.planes().map(move |plane| Buffer::of_plane(&self.weight, plane).written_if(!is_read(plane)));
        planes.chain([self.input.buffer(["input", "input_row_stride", "input_expert_stride"], &problem.layout)])
    }

    fn min_workspace(&self, problem: &Problem) -> (usize, &'static str) {
        (problem.workspace_bytes(), "nested absmax")
    }

    unsafe fn on_cpu(&self, CpuRun { call, problem, isa, .. }: CpuRun<Problem>) -> Result<()> {
        Sequence { quantize: self, problem, backend: &isa, vectors: false, workspace: call.workspace.aligned() }.run()
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        Sequence { quantize: self, problem, backend: queue, vectors: plan.vectors, workspace: call.workspace.aligned() }
            .run()
    }
}
