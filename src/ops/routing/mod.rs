//! Argmax, and the routing of tokens to experts and back.

mod cpu;
pub mod params;

use super::rows::{Buffer, Operation, check_counts, dtypes};
use crate::base::{DType, Result, extent};
#[cfg(feature = "cuda")]
use crate::runtime::gpu::{Queue, kernels};
use params::*;

fn check_index(name: &str, count: i64) -> Result<()> {
    ensure!(count <= i32::MAX.into(), Unsupported, "{name} is {count}; indices have 32 bits, so it must be below 2^31");
    Ok(())
}

pub struct Top(pub DType, pub TopParams);

impl Operation for Top {
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let Self(dtype, p) = *self;
        let ([rows, cols], raw) = (p.walk.shape(), p.scoring == Scoring::Raw);
        let names = if raw {
            ["rows", "cols", "x", "x_stride", "indices", "values"]
        } else {
            ["tokens", "experts", "logits", "logits_stride", "choices", "weights"]
        };
        if raw { dtypes::ARGMAX.check("argmax", [dtype]) } else { dtypes::ROUTE.check("route", [dtype]) }?;
        check_counts(&[(names[0], rows), (names[1], cols), ("k", p.k)]).and(check_index(names[1], cols))?;
        ensure!(
            p.k <= cols || rows == 0,
            InvalidArgument,
            "{} is {cols}; it must be at least the {} to be chosen",
            names[1],
            p.k
        );
        let chosen = extent::product("tokens x k", rows, p.k)?;
        Ok(vec![
            Buffer::of_rows([names[2], names[3]], p.x, dtype, [rows, cols]),
            Buffer::new(names[4], p.indices, DType::I32, chosen).written(),
            Buffer::new(names[5], p.values, if raw { dtype } else { DType::F32 }, chosen).written().optional(),
        ])
    }

    unsafe fn on_cpu(&self) {
        with_float!(self.0, T => cpu::top::<T>(&self.1));
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        let Self(dtype, mut p) = *self;
        queue.launch(kernels::routing_top::TOP.of(dtype)?, p.walk.plan(dtype.size(), true), &p)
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
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let p = self.params;
        check_counts(&[("tokens", self.tokens), ("k", p.k), ("experts", p.experts)])?;
        let pairs = extent::product("tokens x k", self.tokens, p.k)?;
        check_index("tokens x k", pairs).and(check_index("experts", p.experts))?;
        let outputs = [
            ("row_ends", p.row_ends, p.experts),
            ("row_pairs", p.row_pairs, pairs),
            ("row_tokens", p.row_tokens, pairs),
            ("pair_rows", p.pair_rows, pairs),
        ];
        let outputs = outputs.map(|(name, at, count)| Buffer::new(name, at, DType::I32, count).written().optional());
        Ok([&outputs[..], &[Buffer::new("choices", p.choices, DType::I32, pairs)]].concat())
    }

    unsafe fn on_cpu(&self) {
        cpu::sort(&self.params());
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        queue.launch(
            kernels::routing_sort::SORT,
            crate::runtime::Cover::new([self.params.experts + 1, 1, 1], SORT_THREADS),
            &self.params(),
        )
    }
}

pub struct Combine(pub DType, pub CombineParams);

impl Operation for Combine {
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let Self(dtype, p) = *self;
        dtypes::COMBINE.check("combine", [dtype])?;
        check_counts(&[("tokens", p.walk.rows), ("cols", p.walk.cols), ("rows", p.x_rows), ("k", p.k)])?;
        let pairs = extent::product("tokens x k", p.walk.rows, p.k)?;
        Ok(vec![
            Buffer::of_rows(["x", "x_stride"], p.x, dtype, [p.x_rows, p.walk.cols]),
            Buffer::new("pair_rows", p.pair_rows, DType::I32, pairs),
            Buffer::new("weights", p.weights, DType::F32, pairs).optional(),
            Buffer::of_rows(["out", "out_stride"], p.out, dtype, p.walk.shape()).written(),
        ])
    }

    unsafe fn on_cpu(&self) {
        with_float!(self.0, T => cpu::combine::<T>(&self.1));
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        let Self(dtype, mut p) = *self;
        queue.launch(kernels::routing_combine::COMBINE.of(dtype)?, p.walk.plan(dtype.size(), false), &p)
    }
}
