//! `y = x * dequantize(w)^T`, straight from the stored bytes, for one or more weights that share x.

mod cpu;
mod dense;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod passes;
mod plan;
mod problem;
mod request;
pub mod steps;
mod transposed;
mod w8a8;

pub use request::{Matmul, Part};

use crate::base::extent::Axis;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::epilogue::params::Output;
use crate::call::epilogue::{OutputNames, OutputShape};
use crate::call::{Buffer, Call, CpuRun, Operation, Query};
use crate::format::Layout;
use crate::runtime::memory::Workspace;
use problem::Problem;
use steps::{Fused, Steps};

const Y: OutputNames = OutputNames {
    y: "y",
    y_row_stride: "y_row_stride",
    c_row_stride: "c_row_stride",
    bias_group_stride: "bias_expert_stride",
};

impl Matmul<'_> {
    /// Each launch after the first, as a call of its own.
    fn later_launches(&self) -> impl Iterator<Item = Matmul<'_>> {
        self.launches().zip(self.launches().skip(1)).map(|(before, parts)| {
            let rounding = self.rounding(&parts[0]);
            Matmul {
                x_is_quantized: rounding.is_some() && rounding == self.rounding(&before[0]),
                steps: Steps { gate: None, ..self.steps },
                ..self.with_parts(parts)
            }
        })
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
        let parts = self.parts.iter().enumerate().flat_map(move |(i, part @ Part { weight, output })| {
            let mut buffers = self.epilogue.buffers(output, &shape);
            if self.steps.gate.is_some() {
                let cols = if i == 0 { self.y_cols(part) } else { 0 };
                let [gate, up] = [0, self.parts.len() - 1].map(|i| &self.parts[i].output);
                // One weight's halves have one bias.
                let is_joined = self.epilogue.advanced(gate, gate.cols).bias == up.bias && self.parts.len() == 2;
                if is_joined && i == 0 {
                    buffers[2] = self.epilogue.buffers(&Output { cols: 2 * gate.cols, ..*gate }, &shape)[2];
                } else if i == 1 {
                    buffers[2] = buffers[2].named("up_bias");
                }
                buffers[0] = self.epilogue.y(&Output { cols, ..*output }, &shape);
            }
            Buffer::of_weight(weight).chain(buffers)
        });
        let x = Buffer::new("x", self.x, self.dtype, problem.k).over([self.x_axis()]);
        let row_ends = Buffer::new("row_ends", self.row_ends, DType::I32, groups).optional_if(groups == 1);
        let norm =
            self.steps.norm.map(|norm| Buffer::new("norm_weight", norm.weight, norm.dtype, problem.k).optional());
        let x_rows = self.steps.gather.map(|gather| Buffer::new("x_rows", gather.indices, DType::I32, self.m));
        [x, row_ends].into_iter().chain(norm).chain(x_rows).chain(parts)
    }

    fn min_workspace(&self, _: &Problem) -> (usize, &'static str) {
        let [normalized, gathered, ungated] = self.pass_bytes();
        let needs = [
            (normalized, "the norm"),
            (gathered, "x_rows"),
            (ungated, "the gate"),
            (self.w8a8_bytes(), "quantize_x"),
            (self.slab_bytes(0), "transpose"),
        ];
        let bytes = Workspace::asking_for(needs.iter().map(|need| need.0).sum());
        (bytes as usize, needs.into_iter().max().map_or("", |need| need.1))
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
        if self.steps.asked() != Fused::default() {
            return self.run_in_passes(run.call, Fused::default());
        }
        match run.problem.w8a8 {
            Some(rounding) => self.run_w8a8(run.call, rounding, |operands| {
                with_float!(self.dtype, T => w8a8::prepare_on_cpu::<T>(operands, run.isa));
                Ok(())
            })?,
            None => self.run_first_launch_on_cpu(&run)?,
        }
        let call = run.call;
        self.later_launches().try_for_each(|launch| call.run_part(&launch))
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        let gated = matches!(plan, plan::Plan::Gemm).then(|| self.as_gated_gemm()).flatten();
        let gated = gated.and_then(|gemm| Some((gemm.plan(queue)?, gemm)));
        let fused = match (plan, &gated) {
            (plan::Plan::Launch { kernel: plan::Kernel::Gemv { .. }, .. }, _) => problem.fusable,
            (_, Some((_, gemm))) => Fused { norm: false, gather: gemm.gate.a_rows.is_some(), gate: true },
            _ => Fused::default(),
        };
        if self.steps.asked() != fused {
            return self.run_in_passes(call, fused);
        }
        if let Some((plan, gemm)) = gated {
            return gemm.run(queue, plan);
        }
        match plan {
            plan::Plan::Gemm => self.run_by_gemm(call)?,
            plan::Plan::W8a8(rounding) => {
                self.run_w8a8(call, rounding, |operands| gpu::prepare_w8a8(queue, self.dtype, operands))?
            }
            plan::Plan::Launch { kernel, tile_rows, grid } => {
                let mut params = self.params(problem, tile_rows);
                let mut workspace = call.workspace.aligned();
                if problem.reorders && kernel.is_fused() {
                    gpu::reorder_x(queue, &mut params, workspace)?;
                    workspace = workspace.add(self.reordered_x_bytes() as usize);
                }
                gpu::launch(queue, kernel, grid, &params, &self.steps, workspace)?;
            }
        }
        self.later_launches().try_for_each(|launch| call.run_part(&launch))
    }

    fn best_workspace(&self, problem: &Problem, query: &Query) -> Result<usize> {
        let any = |holds: fn(&Layout) -> bool| self.parts.iter().any(|part| holds(&part.weight.layout));
        let for_x = if any(Layout::is_reordered) { self.reordered_x_bytes() } else { 0 };
        let mut for_stream_k = 0;
        if plan::wants_workspace(problem) && any(|layout| layout.fused_decoder().is_ok()) {
            for_stream_k = query.target()?.gpu().map_or(0, |device| plan::workspace_bytes(problem, device));
        }
        let mut for_slabs = self.slab_bytes(transposed::MAX_SLAB_BYTES);
        if for_slabs > 0 && self.parts.len() == 1 && !plan::prefers_slabs(&Problem { workspace: i64::MAX, ..*problem })
        {
            let is_fused = query.target()?.gpu().is_some_and(|device| plan::transposed(problem, device).is_ok());
            for_slabs *= i64::from(!is_fused);
        }
        let for_product = (self.gemm_workspace(query)? as i64 + Workspace::asking_for(for_slabs))
            .max(Workspace::asking_for(for_x.max(self.w8a8_bytes()) + for_stream_k));
        let bytes = (for_product + self.pass_bytes().iter().sum::<i64>()) as usize;
        let bytes = bytes.max(self.min_workspace(problem).0);
        query.check_forced_solver(self, bytes).map(|()| bytes)
    }
}
