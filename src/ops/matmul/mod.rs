//! `y = x * dequantize(w)^T`, straight from the stored bytes, for one or more weights that share x.

mod cpu;
mod dense;
#[cfg(feature = "cuda")]
mod gpu;
pub mod params;
mod plan;
mod problem;

pub use plan::SOLVERS;

use super::buffer::{Buffer, check_memory};
use super::epilogue::params::{Epilogue, Groups, Output};
use super::tensor_map::{MAX_EXTENT, MAX_STRIDE};
use super::weight::{Plane, Weight};
use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
use crate::runtime::memory::Workspace;
use crate::runtime::{Backend, Stream};
use params::{MAX_PRODUCTS, MatmulParams, Product};
use plan::Plan;
use problem::{Decoder, Problem};
use std::ffi::CStr;

/// A weight, and where its product goes.
#[derive(Clone, Copy)]
pub struct Part {
    pub weight: Weight,
    pub output: Output,
}

pub struct Request<'a> {
    pub x: *const u8,
    pub dtype: DType,
    pub m: i64,
    pub x_row_stride: i64,
    pub row_ends: *const i32,
    pub epilogue: Epilogue,
    /// At least one.
    pub parts: &'a [Part],
    pub invariant: bool,
    pub solver: Option<&'a CStr>,
}

impl Request<'_> {
    fn k(&self) -> i64 {
        self.parts[0].weight.layout.cols
    }

    fn groups(&self) -> Groups {
        Groups { ends: self.row_ends, count: self.parts[0].weight.layout.matrices(), rows: self.m }
    }

    /// How many experts share out the tokens, if `row_ends` is in use.
    fn experts(&self) -> Option<i64> {
        let groups = self.groups();
        (groups.count > 1 || !groups.ends.is_null()).then_some(groups.count)
    }

    fn x_axis(&self) -> Axis<'static> {
        Axis { stride_name: "x_row_stride", stride: self.x_row_stride, length: self.m }
    }

    /// Checks everything but the pointers.
    fn check(&self) -> Result<()> {
        self.dtype.among(DType::FLOATS, "matmul", "x_dtype")?;
        extent::count("m", self.m)?;
        extent::check_input(&[self.x_axis()])?;
        let (k, groups) = (self.k(), self.groups());
        for part @ Part { weight, output } in self.parts {
            let (cols, experts) = (weight.layout.cols, weight.layout.matrices());
            if let Some(dtype) = weight.layout.dtype.filter(|_| part.is_dense()) {
                dtype.among(&[self.dtype], "matmul", "a dense weight.dtype, given x_dtype,")?;
            }
            ensure!(cols == k, InvalidArgument, "weight.cols is {cols}; it must be the first weight's, {k}");
            ensure!(
                experts == groups.count,
                InvalidArgument,
                "weight.experts is {experts}; it must be the first weight's, {}",
                groups.count
            );
            output.check_strides(&groups)?;
        }
        Ok(())
    }

    fn check_pointers(&self, on_host: bool) -> Result<()> {
        if self.k() > 0 {
            extent::check_pointer("x", self.x, self.dtype.size())?;
        }
        if self.experts().is_some() {
            extent::check_pointer("row_ends", self.row_ends, 4)?;
        }
        self.parts.iter().filter(|part| part.output.cols > 0).try_for_each(|Part { weight, output }| {
            self.epilogue.check_pointers("y", output)?;
            if self.k() > 0 { weight.check_pointers(on_host) } else { Ok(()) }
        })
    }

    fn buffers(&self) -> impl Iterator<Item = Buffer> {
        let experts = self.groups().count;
        let x = Buffer::new("x", self.x, self.dtype, self.k()).over([(self.x_row_stride, self.m)]);
        let parts = self.launches().flatten().flat_map(move |Part { weight, output }| {
            weight.planes().chain(self.epilogue.buffers("y", output, self.m, experts, [0; 2]))
        });
        [x, Buffer::new("row_ends", self.row_ends, DType::I32, experts)].into_iter().chain(parts)
    }

    /// Neighbours that decode alike, or dense ones that lie end to end, share a launch, unless their plans must not
    /// depend on each other. A weight with no rows is left out.
    fn launches(&self) -> impl Iterator<Item = &[Part]> {
        let alike = |a: &Part, b: &Part| {
            let decoder = |part: &Part| Decoder::of(&part.weight, false);
            let joined =
                if a.is_dense() || b.is_dense() { self.lie_end_to_end(a, b) } else { decoder(a) == decoder(b) };
            !self.invariant && a.output.cols > 0 && b.output.cols > 0 && joined
        };
        self.parts.chunk_by(alike).filter(|parts| parts[0].output.cols > 0).flat_map(|parts| parts.chunks(MAX_PRODUCTS))
    }

    fn problem(&self, parts: &[Part]) -> Problem {
        let groups = self.groups();
        let x_fits = self.m == 1 || (self.k()..MAX_STRIDE).contains(&self.x_row_stride);
        let fits =
            |Part { weight, .. }: &Part| weight.layout.rows < MAX_EXTENT && weight.pitch(Plane::Data) < MAX_STRIDE;
        let decoder = Decoder::of(&parts[0].weight, self.invariant);
        Problem {
            dtype: self.dtype,
            m: self.m,
            k: self.k(),
            n: std::array::from_fn(|i| parts.get(i).map_or(0, |part| part.output.cols)),
            experts: self.experts(),
            dense: parts[0].is_dense(),
            weight_in_elements: parts[0].weight.alignment(Plane::Data) >= self.dtype.size(),
            x_in_vectors: extent::alignment(self.x.addr(), self.dtype.size(), &[self.x_axis()]) == 16,
            mappable: x_fits && self.m.max(groups.count) < MAX_EXTENT && parts.iter().all(fits),
            weight_in_vectors: Decoder::of(&parts[0].weight, false) == decoder,
            decoder,
            invariant: self.invariant,
        }
    }

    fn params(&self, parts: &[Part], problem: &Problem, tile_rows: i64) -> MatmulParams {
        let mut end_tile = 0;
        let products = std::array::from_fn(|i| {
            let Part { weight, output } = &parts[i.min(parts.len() - 1)];
            end_tile += extent::ceil_div(problem.n[i], tile_rows);
            Product { weight: weight.params(), output: *output, end_tile, in_pieces: problem::in_pieces(weight) }
        });
        let Self { x, x_row_stride, epilogue, .. } = *self;
        MatmulParams {
            x,
            x_row_stride,
            k: problem.k,
            x_in_vectors: problem.x_in_vectors,
            groups: self.groups(),
            epilogue,
            products,
        }
    }

    /// The solver of the first launch.
    ///
    /// # Safety
    /// A GPU stream is special or alive.
    pub unsafe fn solver(&self, stream: Stream) -> Result<&'static CStr> {
        self.check()?;
        let parts = self.launches().next().unwrap_or(&self.parts[..1]);
        SOLVERS.ask(&self.problem(parts), self.solver, stream, parts[0].output.y)
    }

    /// # Safety
    /// The buffers are in the stream's memory and cover their extents, and a GPU stream is special or alive.
    pub unsafe fn run(&self, workspace: Workspace, stream: Stream) -> Result<()> {
        self.check()?;
        let Some(first) = self.launches().next().filter(|_| self.m > 0) else { return Ok(()) };
        self.check_pointers(stream.is_host())?;
        let backend = stream.enter(&[first[0].output.y])?;
        check_memory(&backend, workspace, || self.buffers())?;
        let target = backend.target();
        // A refusal must come before anything is enqueued.
        self.launches().skip(1).try_for_each(|parts| {
            match SOLVERS.select(&self.problem(parts), &target, self.solver)?.1 {
                Plan::Gemm => self.as_gemm(parts, workspace)?.solver(stream).map(drop),
                _ => Ok(()),
            }
        })?;
        self.launches().try_for_each(|parts| {
            let problem = self.problem(parts);
            match (&backend, SOLVERS.choose(&problem, &target, self.solver)?.1) {
                (_, Plan::Gemm) => self.as_gemm(parts, workspace)?.run(stream),
                (Backend::Cpu, Plan::Cpu { avx2 }) => {
                    with_float!(self.dtype, T => cpu::run::<T>(&self.params(parts, &problem, cpu::TASK_ROWS), avx2, self.invariant));
                    Ok(())
                }
                #[cfg(feature = "cuda")]
                (Backend::Gpu(queue), Plan::Gpu { kernel, tile_rows, cover }) => {
                    gpu::launch(queue, kernel, cover, self.dtype, self.params(parts, &problem, tile_rows))
                }
                (_, plan) => unreachable!("{plan:?} is for another back end"),
            }
        })
    }
}
