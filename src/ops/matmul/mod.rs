//! `y = x * dequantize(w)^T`, straight from the stored bytes, for one or more weights that share x.

mod cpu;
mod dense;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;
mod request;

pub use request::{Matmul, Part};

use crate::base::extent::Axis;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::epilogue::{OutputNames, OutputShape};
use crate::call::{Buffer, Call, CpuRun, Operation, Query};
use crate::runtime::memory::Workspace;
use problem::Problem;

const Y: OutputNames = OutputNames {
    y: "y",
    y_row_stride: "y_row_stride",
    c_row_stride: "c_row_stride",
    bias_group_stride: "bias_expert_stride",
};

impl Matmul<'_> {
    /// Each launch after the first, as a call of its own.
    fn later_launches(&self) -> impl Iterator<Item = Matmul<'_>> {
        self.launches().skip(1).map(|parts| self.with_parts(parts))
    }
}

/// Its problem and its solver are those of its first launch.
impl Operation for Matmul<'_> {
    type Problem = Problem;

    fn problem(&self, workspace: Workspace) -> Result<Problem> {
        self.check()?;
        Ok(self.launch_problem(self.first_launch(), workspace))
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        let groups = self.groups().count;
        let one_matrix = Axis::unnamed(0, 1);
        let shape = OutputShape { rows: self.m, groups, y_groups: one_matrix, c_groups: one_matrix, names: &Y };
        let parts = self.parts.iter().flat_map(move |Part { weight, output }| {
            Buffer::of_weight(weight).chain(self.epilogue.buffers(output, &shape))
        });
        let x = Buffer::new("x", self.x, self.dtype, problem.k).over([self.x_axis()]);
        let row_ends = Buffer::new("row_ends", self.row_ends, DType::I32, groups).optional_if(groups == 1);
        [x, row_ends].into_iter().chain(parts)
    }

    unsafe fn plan_later_launches(&self, call: &Call) -> Result<()> {
        for launch in self.later_launches() {
            call.solver_name(&launch)?;
            if launch.parts[0].is_dense() {
                Call { solver: None, ..*call }.solver_name(&launch.as_gemm())?;
            }
        }
        Ok(())
    }

    unsafe fn on_cpu(&self, run: CpuRun<Problem>) -> Result<()> {
        self.run_first_launch_on_cpu(&run)?;
        let call = run.call;
        self.later_launches().try_for_each(|launch| call.run_part(&launch))
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        match plan {
            plan::Plan::Gemm => self.run_as_gemm(call)?,
            plan::Plan::Launch { kernel, tile_rows, grid } => {
                let mut params = self.params(problem, tile_rows);
                if problem.reorders && matches!(kernel, plan::Kernel::Gemv { .. } | plan::Kernel::Wgmma { .. }) {
                    gpu::reorder_x(queue, &mut params, call.workspace.aligned())?;
                }
                gpu::launch(queue, kernel, grid, self.dtype, &params)?;
            }
        }
        self.later_launches().try_for_each(|launch| call.run_part(&launch))
    }

    fn best_workspace(&self, _: &Problem, query: &Query) -> Result<usize> {
        let reorders = self.parts.iter().any(|part| part.weight.layout.is_reordered());
        let for_x = if reorders { Workspace::asking_for(self.reordered_x_bytes()) } else { 0 };
        let bytes = self.gemm_workspace(query)?.max(for_x as usize);
        query.check_forced_solver(self, bytes).map(|()| bytes)
    }
}
