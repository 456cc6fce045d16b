//! `D = activation(alpha * A * B + beta * C + bias)`, for a batch of matrices or for groups.

mod buffers;
mod cpu;
#[cfg(feature = "cuda")]
pub mod gated;
#[cfg(feature = "cuda")]
mod gpu;
mod list;
pub mod params;
mod plan;
mod problem;
mod tiling;

use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::activation::params::Activation;
use crate::call::epilogue::params::{Epilogue, Groups, Output};
use crate::call::{Buffer, CpuRun, Operation, Query};
use crate::runtime::Backend;
use crate::runtime::memory::Workspace;
use crate::runtime::tensor_map::is_tma_compatible;
use params::{Gemm, Grouping, List, Operand, Scales};
use problem::Problem;
use std::ptr::null;

pub const DTYPES: &[DType] = &[DType::F32, DType::F16, DType::BF16, DType::E4M3, DType::I8];
/// With more, a sum of int8 products could overflow 32 bits.
pub const MAX_I8_K: i64 = (1 << 17) - 1;

/// A GEMM with its options. The strides of what the groups divide are 0.
pub struct GemmOp {
    pub gemm: Gemm,
    pub block_scaled: bool,
    pub allow_tf32: bool,
    pub invariant: bool,
}

impl GemmOp {
    /// `d[m, n] = a[m, k] * b[n, k]^T`, all contiguous and of one type.
    pub fn plain(dtype: DType, [a, b]: [*const u8; 2], d: *mut u8, [m, n, k]: [i64; 3]) -> Self {
        let operand = |base| Operand { base, stride: k, group_stride: 0, transposed: false, scales: Scales::NONE };
        let gemm = Gemm {
            a: operand(a),
            b: operand(b),
            m,
            k,
            dtype,
            outer_scales: dtype == DType::I8,
            grouping: Grouping::Batch,
            groups: Groups { ends: null(), count: 1, rows: m },
            list: List::NONE,
            epilogue: Epilogue::plain(dtype),
            output: Output::plain(d, n, n),
            c_group_stride: 0,
            y_group_stride: 0,
        };
        Self { gemm, block_scaled: false, allow_tf32: false, invariant: false }
    }

    /// The same with a contiguous stack of B, which divides the rows.
    pub fn with_row_ends(mut self, ends: *const i32, count: i64) -> Result<Self> {
        let gemm = &mut self.gemm;
        gemm.b.group_stride =
            extent::product("n x k", extent::count("n", gemm.output.cols)?, extent::count("k", gemm.k)?)?;
        if extent::count("rows", gemm.m)? > 0 && gemm.output.cols > 0 && count > 0 {
            extent::check_pointer("row_ends", ends, 4)?;
        }
        gemm.groups.count = extent::count("groups", count)?;
        gemm.groups.ends = ends;
        gemm.grouping = Grouping::Rows;
        Ok(self)
    }

    /// What each thread needs on the CPU.
    pub fn scratch_bytes(&self) -> usize {
        cpu::scratch_bytes(&self.gemm)
    }

    fn only_rounds(&self) -> bool {
        let Gemm { m, dtype, epilogue, output, .. } = &self.gemm;
        let is_unscaled = epilogue.alpha.at.is_null() && epilogue.alpha.value == 1.0;
        let adds_nothing = output.c.is_null() && output.bias.is_null();
        (is_unscaled && adds_nothing && epilogue.activation == Activation::Identity && epilogue.y_dtype == *dtype)
            && output.cols % 8 == 0
            && is_tma_compatible(output.y, 2, output.cols, &[Axis::unnamed(output.y_row_stride, *m)])
    }

    fn is_tma_compatible(&self, operand: &Operand, mn: i64) -> bool {
        let (run, axes @ [outer, _]) = operand.axes(mn, self.gemm.k, self.gemm.groups.count);
        if self.gemm.grouping == Grouping::List {
            return is_tma_compatible(null(), 1, run, &[Axis { stride: 0, ..outer }]);
        }
        (outer.length == 1 || outer.stride >= run)
            && is_tma_compatible(operand.base, self.gemm.dtype.size(), run, &axes)
    }
}

impl Operation for GemmOp {
    type Problem = Problem;

    fn problem(&self, workspace: Workspace) -> Result<Problem> {
        let Gemm { ref a, ref b, m, k, dtype, groups, grouping, .. } = self.gemm;
        let n = self.gemm.output.cols;
        extent::check_counts(&[("m", m), ("n", n), ("k", k), ("batch", groups.count)])?;
        ensure!(dtype != DType::I8 || k <= MAX_I8_K, Unsupported, "k is {k}; with i8 operands it must be under 2^17");
        let matrices = if grouping == Grouping::Rows { 1 } else { groups.count };
        extent::product("batch x m x n", matrices, extent::product("m x n", m, n)?)?;
        Ok(Problem {
            dtype,
            m,
            n,
            k,
            groups: groups.count,
            grouping,
            transposed: a.transposed || b.transposed,
            tma_compatible: k > 0 && groups.count > 0 && self.is_tma_compatible(a, m) && self.is_tma_compatible(b, n),
            block_scaled: self.block_scaled,
            f32_output: self.gemm.epilogue.y_dtype == DType::F32,
            only_rounds: self.only_rounds(),
            allow_tf32: self.allow_tf32,
            invariant: self.invariant,
            workspace: workspace.usable_bytes(),
        })
    }

    fn buffers(&self, problem: &Problem) -> impl IntoIterator<Item = Buffer> {
        let arrays =
            (problem.grouping == Grouping::List).then_some(&self.gemm).into_iter().flat_map(Gemm::list_buffers);
        arrays.chain(self.gemm.buffers())
    }

    unsafe fn check_indirect_memory(&self, backend: &Backend) -> Result<()> {
        if self.gemm.grouping == Grouping::List { self.gemm.check_listed_memory(backend) } else { Ok(()) }
    }

    unsafe fn on_cpu(&self, CpuRun { isa, .. }: CpuRun<Problem>) -> Result<()> {
        cpu::run(&self.gemm, isa, self.invariant)
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { call, problem, plan, queue }: GpuRun<Problem>) -> Result<()> {
        gpu::run(queue, problem, plan, self.gemm, call.workspace.aligned())
    }

    fn best_workspace(&self, problem: &Problem, query: &Query) -> Result<usize> {
        Ok(query.target()?.gpu().map_or(0, |device| plan::workspace_bytes(problem, device)) as usize)
    }
}
