//! Argmax, and the routing of tokens to experts and back.

mod cpu;
pub mod params;

use crate::base::extent::{self, check_counts};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::logits::{check_choice, check_index};
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
#[cfg(feature = "cuda")]
use crate::runtime::Grid;
use crate::runtime::memory::Workspace;
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("routing");

pub struct Argmax(pub DType, pub ArgmaxParams);

impl Operation for Argmax {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(dtype, ArgmaxParams { walk, .. }) = *self;
        dtypes::ARGMAX.check("argmax", [dtype]).and(walk.check())?;
        check_choice("cols", walk.rows, walk.cols, 1)?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        [
            Buffer::of_rows(["x", "x_stride"], p.x, dtype, p.walk.shape()),
            Buffer::new("indices", p.indices, DType::I32, p.walk.rows).written(),
            Buffer::new("values", p.values, dtype, p.walk.rows).written().optional(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_float!(self.0, T => cpu::argmax::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, mut p) = *self;
        queue.launch(kernels::argmax::ARGMAX.of(dtype)?, p.walk.plan(dtype.size(), true), &p)
    }
}

impl SortParams {
    /// Returns the number of pairs.
    fn check_sizes(&self) -> Result<i64> {
        check_counts(&[("tokens", self.tokens), ("experts", self.experts), ("k", self.k)])?;
        extent::product("tokens x k", self.tokens, self.k)
    }

    fn has_outputs(&self) -> bool {
        [self.row_ends, self.row_pairs, self.row_tokens, self.pair_rows].iter().any(|at| !at.is_null())
    }

    fn outputs(&self) -> [Buffer; 4] {
        let output = |name, at, count| Buffer::new(name, at, DType::I32, count).written().optional();
        let pairs = self.tokens * self.k;
        [
            output("row_ends", self.row_ends, self.experts),
            output("row_pairs", self.row_pairs, pairs),
            output("row_tokens", self.row_tokens, pairs),
            output("pair_rows", self.pair_rows, pairs),
        ]
    }
}

pub struct Route(pub RouteParams);

impl Route {
    fn check_groups(&self) -> Result<()> {
        let RouteParams { sort: SortParams { experts, k, .. }, groups, top_groups, group_terms, .. } = self.0;
        check_counts(&[("groups", groups), ("top_groups", top_groups)])?;
        ensure!(matches!(group_terms, 1 | 2), InvalidArgument, "group_terms is {group_terms}; it must be 0, 1 or 2");
        ensure!(
            top_groups <= groups,
            InvalidArgument,
            "top_groups is {top_groups}; it must be at most groups, {groups}"
        );
        if groups == 0 {
            return Ok(());
        }
        ensure!(experts % groups == 0, InvalidArgument, "groups is {groups}; it must divide the {experts} experts");
        ensure!(groups <= MAX_GROUPS.into(), Unsupported, "groups is {groups}; it may be at most {MAX_GROUPS}");
        ensure!(
            k <= top_groups * (experts / groups),
            InvalidArgument,
            "top_groups is {top_groups}; that many groups must hold the {k} experts to be chosen"
        );
        Ok(())
    }
}

impl Operation for Route {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let RouteParams { sort, dtype, scale, .. } = self.0;
        dtypes::ROUTE.check("route", [dtype])?;
        let pairs = sort.check_sizes()?;
        check_choice("experts", sort.tokens, sort.experts, sort.k).and(self.check_groups())?;
        ensure!(scale.is_finite(), InvalidArgument, "scale is {scale}; it must be finite");
        if sort.has_outputs() {
            check_index("tokens x k", pairs)?;
        }
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let p @ RouteParams { sort: SortParams { tokens, experts, k, choices, .. }, .. } = self.0;
        let own = [
            Buffer::of_rows(["logits", "logits_stride"], p.logits, p.dtype, [tokens, experts]),
            Buffer::new("selection_bias", p.selection_bias, DType::F32, experts).optional(),
            Buffer::new("choices", choices, DType::I32, tokens * k).written(),
            Buffer::new("weights", p.weights, DType::F32, tokens * k).written().optional(),
        ];
        own.into_iter().chain(p.sort.outputs())
    }

    unsafe fn on_cpu(&self, run: CpuRun<Rowwise>) -> Result<()> {
        cpu::route(&self.0)?;
        if self.0.sort.has_outputs() { Sort(self.0.sort).on_cpu(run) } else { Ok(()) }
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, run: GpuRun<Rowwise>) -> Result<()> {
        const TOKENS_PER_BLOCK: i32 = 4;
        let (p, sort) = (&self.0, self.0.sort);
        let warps = sort.tokens.max(extent::ceil_div(sort.experts, 32));
        if sort.has_outputs() && 32 * warps <= MAX_ROUTE_THREADS.into() {
            let grid = Grid::new([1; 3], 32 * warps as i32);
            return run.queue.launch(&kernels::route::ROUTE, grid, &RouteParams { sorts: true, ..*p });
        }
        let blocks = extent::ceil_div(sort.tokens, TOKENS_PER_BLOCK.into());
        run.queue.launch(&kernels::route::ROUTE, Grid::new([blocks, 1, 1], 32 * TOKENS_PER_BLOCK), p)?;
        if sort.has_outputs() { Sort(sort).on_gpu(run) } else { Ok(()) }
    }
}

pub struct Sort(pub SortParams);

impl Operation for Sort {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        check_index("tokens x k", self.0.check_sizes()?).and(check_index("experts", self.0.experts))?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let p = self.0;
        [Buffer::new("choices", p.choices, DType::I32, p.tokens * p.k)].into_iter().chain(p.outputs())
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::sort(&self.0);
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        queue.launch(&kernels::sort::SORT, Grid::new([self.0.experts + 1, 1, 1], SORT_THREADS), &self.0)
    }
}

pub struct Combine(pub DType, pub CombineParams);

impl Operation for Combine {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(dtype, p) = *self;
        dtypes::COMBINE.check("combine", [dtype])?;
        check_counts(&[("tokens", p.walk.rows), ("cols", p.walk.cols), ("rows", p.x_rows), ("k", p.k)])?;
        extent::product("tokens x k", p.walk.rows, p.k)?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let pairs = p.walk.rows * p.k;
        [
            Buffer::of_rows(["x", "x_stride"], p.x, dtype, [p.x_rows, p.walk.cols]),
            Buffer::new("pair_rows", p.pair_rows, DType::I32, pairs),
            Buffer::new("weights", p.weights, DType::F32, pairs).optional(),
            Buffer::of_rows(["addend", "addend_stride"], p.addend, dtype, p.walk.shape()).optional(),
            Buffer::of_rows(["out", "out_stride"], p.out, dtype, p.walk.shape()).written().may_be(&["addend"]),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_float!(self.0, T => cpu::combine::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, p) = *self;
        let vectors = p.walk.rows * extent::ceil_div(p.walk.cols, 16 / dtype.size());
        let grid = Grid::new([extent::ceil_div(vectors, COMBINE_THREADS.into()), 1, 1], COMBINE_THREADS);
        let choices = if p.k <= 4 { 4 } else { 8 };
        queue.launch(kernels::combine::COMBINE.of((choices, dtype))?, grid, &p)
    }
}
