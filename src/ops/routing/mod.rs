//! Argmax, and the routing of tokens to experts and back.

mod cpu;
pub mod params;

use crate::base::extent::{self, check_counts};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
#[cfg(feature = "cuda")]
use crate::runtime::Grid;
use crate::runtime::memory::Workspace;
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("routing");

fn check_index(name: &str, count: i64) -> Result<()> {
    ensure!(count <= i32::MAX.into(), Unsupported, "{name} is {count}; indices have 32 bits, so it must be below 2^31");
    Ok(())
}

pub struct Top(pub DType, pub TopParams);

/// What argmax or routing calls each argument.
struct TopNames {
    rows: &'static str,
    cols: &'static str,
    x: &'static str,
    x_stride: &'static str,
    indices: &'static str,
    values: &'static str,
}

impl Top {
    fn names(&self) -> TopNames {
        if self.1.scoring == Scoring::Raw {
            TopNames { rows: "rows", cols: "cols", x: "x", x_stride: "x_stride", indices: "indices", values: "values" }
        } else {
            TopNames {
                rows: "tokens",
                cols: "experts",
                x: "logits",
                x_stride: "logits_stride",
                indices: "choices",
                values: "weights",
            }
        }
    }
}

impl Operation for Top {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self(dtype, p) = *self;
        let [rows, cols] = p.walk.shape();
        let names = self.names();
        if p.scoring == Scoring::Raw {
            dtypes::ARGMAX.check("argmax", [dtype])
        } else {
            dtypes::ROUTE.check("route", [dtype])
        }?;
        check_counts(&[(names.rows, rows), (names.cols, cols), ("k", p.k)]).and(check_index(names.cols, cols))?;
        ensure!(
            p.k <= cols || rows == 0,
            InvalidArgument,
            "{} is {cols}; it must be at least the {} to be chosen",
            names.cols,
            p.k
        );
        extent::product("tokens x k", rows, p.k)?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let Self(dtype, p) = *self;
        let names = self.names();
        let chosen = p.walk.rows * p.k;
        let values_dtype = if p.scoring == Scoring::Raw { dtype } else { DType::F32 };
        [
            Buffer::of_rows([names.x, names.x_stride], p.x, dtype, p.walk.shape()),
            Buffer::new(names.indices, p.indices, DType::I32, chosen).written(),
            Buffer::new(names.values, p.values, values_dtype, chosen).written().optional(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_float!(self.0, T => cpu::top::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, mut p) = *self;
        queue.launch(kernels::top::TOP.of(dtype)?, p.walk.plan(dtype.size(), true), &p)
    }
}

/// `pairs` is filled in from the tokens.
pub struct Sort {
    pub tokens: i64,
    pub params: SortParams,
}

impl Sort {
    fn params(&self) -> SortParams {
        SortParams { pairs: self.tokens * self.params.k, ..self.params }
    }
}

impl Operation for Sort {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let p = self.params;
        check_counts(&[("tokens", self.tokens), ("k", p.k), ("experts", p.experts)])?;
        let pairs = extent::product("tokens x k", self.tokens, p.k)?;
        check_index("tokens x k", pairs).and(check_index("experts", p.experts))?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let p = self.params();
        let output = |name, at, count| Buffer::new(name, at, DType::I32, count).written().optional();
        [
            Buffer::new("choices", p.choices, DType::I32, p.pairs),
            output("row_ends", p.row_ends, p.experts),
            output("row_pairs", p.row_pairs, p.pairs),
            output("row_tokens", p.row_tokens, p.pairs),
            output("pair_rows", p.pair_rows, p.pairs),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        cpu::sort(&self.params());
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        queue.launch(&kernels::sort::SORT, Grid::new([self.params.experts + 1, 1, 1], SORT_THREADS), &self.params())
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
            Buffer::of_rows(["out", "out_stride"], p.out, dtype, p.walk.shape()).written(),
        ]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_float!(self.0, T => cpu::combine::<T>(&self.1));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let Self(dtype, mut p) = *self;
        queue.launch(kernels::combine::COMBINE.of(dtype)?, p.walk.plan(dtype.size(), false), &p)
    }
}
