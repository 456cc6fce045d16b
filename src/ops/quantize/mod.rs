//! Encodes f32, f16 or bf16 values as a quantized weight. Both back ends give the same bytes.

mod cells;
mod cpu;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;

pub use plan::SOLVERS;
pub use problem::{Options, Problem};

use super::buffer::check_memory;
use super::values::Values;
use super::weight::{Plane, Weight};
use crate::base::{DType, Format, Result, extent};
use crate::runtime::memory::Workspace;
use crate::runtime::{Backend, Stream};
use params::{BlocksParams, MeanParams, Parts, Scaling, Source, TensorScaleParams, TilesParams};
use plan::Plan;
use std::ffi::CStr;

/// The steps that every format is made of. Each runs after the one before.
///
/// # Safety
/// For each method, the pointers in `params` are in the back end's memory and cover their extents.
trait Steps {
    unsafe fn blocks(&self, format: Format, dtype: DType, params: BlocksParams) -> Result<()>;
    unsafe fn tiles(&self, dtype: DType, params: TilesParams) -> Result<()>;
    unsafe fn tensor_scale(&self, dtype: DType, params: TensorScaleParams) -> Result<()>;
    unsafe fn mean(&self, params: MeanParams) -> Result<()>;
}

pub struct Request<'a> {
    pub input: Values,
    pub weight: Weight,
    pub options: Options,
    pub workspace: Workspace,
    pub solver: Option<&'a CStr>,
}

impl Request<'_> {
    pub fn problem(&self) -> Result<Problem> {
        Problem::new(&self.input, &self.weight, self.options)
    }

    /// # Safety
    /// The buffers are in the stream's memory and cover their extents, and a GPU stream is special or alive.
    pub unsafe fn run(&self, stream: Stream) -> Result<()> {
        let problem = self.problem()?;
        if problem.layout.is_empty() {
            return Ok(());
        }
        extent::check_pointer("input", self.input.pointer, self.input.dtype.size())?;
        self.weight.check_pointers(stream.is_host())?;
        self.workspace.require(problem.workspace_bytes(), "nested absmax")?;
        let backend = stream.enter(&[self.weight.pointer(Plane::Data)])?;
        check_memory(&backend, self.workspace, || {
            self.weight.planes().chain([self.input.buffer("input", &problem.layout)])
        })?;
        match (&backend, SOLVERS.choose(&problem, &backend.target(), self.solver)?.1) {
            (Backend::Cpu, Plan::Cpu { avx2 }) => self.encode(&problem, &cpu::Cpu { avx2 }, false),
            #[cfg(feature = "cuda")]
            (Backend::Gpu(queue), Plan::Gpu { vectors }) => self.encode(&problem, queue, vectors),
            (_, plan) => unreachable!("{plan:?} is for another back end"),
        }
    }

    fn parts(&self, plane: Plane) -> Parts {
        Parts { base: self.weight.pointer(plane), pitch: self.weight.pitch(plane) }
    }

    unsafe fn encode(&self, problem: &Problem, steps: &impl Steps, vectors: bool) -> Result<()> {
        let (layout, Values { pointer, dtype, row_stride, expert_stride }) = (&problem.layout, self.input);
        let (experts, rows, cols) = (layout.matrices(), layout.rows, layout.cols);
        let source = Source { values: pointer, row_stride, expert_stride, experts, rows, cols, vectors };
        let (data, scales) = (self.parts(Plane::Data), self.parts(Plane::Scales));
        if layout.is_tiled() {
            let (tile_rows, tile_cols) = (layout.block_rows.min(rows), layout.blocksize.min(cols));
            let e8m0_scales = layout.scale_dtype == Some(DType::E8M0);
            let round_up = self.options.round_scales_up || e8m0_scales;
            let params = TilesParams {
                source,
                data,
                scales,
                tile_rows,
                tile_cols,
                group_shift: 0,
                lane_shift: 0,
                round_up,
                e8m0_scales,
            };
            return steps.tiles(dtype, params);
        }
        let scaling = match layout.format {
            Format::Nvfp4 => Scaling::Nvfp4,
            Format::Mxfp4 if self.options.round_scales_up => Scaling::MxRoundedUp,
            Format::Mxfp4 => Scaling::MxRoundedDown,
            _ => Scaling::Absmax,
        };
        let (scalar, code) = (self.parts(Plane::TensorScale), self.weight.pointer(Plane::Code));
        if scaling == Scaling::Nvfp4 && !self.options.keep_tensor_scale {
            steps.tensor_scale(dtype, TensorScaleParams { source, scale: scalar })?;
        }
        let (block_shift, cells) = (layout.blocksize.ilog2() as i32, cells::of(layout.format));
        let params = BlocksParams { source, data, scales, scalar, code, block_shift, scaling, cells };
        if layout.is_nested() {
            self.encode_nested(problem, steps, params)
        } else {
            steps.blocks(layout.format, dtype, params)
        }
    }

    /// Encodes with the absmax values going to the workspace, and then encodes those, less their mean, as int8.
    unsafe fn encode_nested(&self, problem: &Problem, steps: &impl Steps, first: BlocksParams) -> Result<()> {
        let (layout, scratch, start) = (&problem.layout, problem.scratch(), self.workspace.aligned());
        let (experts, count) = (layout.matrices(), layout.elements(Plane::Scales));
        let absmax = Parts { base: start, pitch: scratch.absmax_pitch };
        let sums = Parts { base: start.add((experts * scratch.absmax_pitch) as usize), pitch: scratch.sums_pitch };
        let mean = self.parts(Plane::NestedOffset);
        steps.blocks(layout.format, self.input.dtype, BlocksParams { scales: absmax, ..first })?;
        steps.mean(MeanParams { values: absmax, sums, mean, experts, count })?;
        let vectors = first.source.vectors && self.weight.alignment(Plane::Scales) == 16;
        let second = BlocksParams {
            source: Source {
                values: start,
                row_stride: 0,
                expert_stride: absmax.pitch / 4,
                experts,
                rows: 1,
                cols: count,
                vectors,
            },
            data: first.scales,
            scales: self.parts(Plane::NestedScales),
            scalar: mean,
            code: self.weight.pointer(Plane::NestedCode),
            block_shift: layout.nested_blocksize.ilog2() as i32,
            ..first
        };
        steps.blocks(Format::Int8, DType::F32, second)
    }
}
