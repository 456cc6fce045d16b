//! Launches the causal product kernels.

use super::params::{PREFIX_THREADS, PassEpilogue, WARP_TILE_ROWS};
use super::passes::Launch;
use super::plan::{Kernel, Plan};
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::runtime::gpu::Queue;
use crate::runtime::{Block, Grid};
use kernels::{prefix, recurrent, sm80_chunked, sm90_bf16x6, sm90_split, sm90_wgmma};

include_kernels!("causal");

/// # Safety
/// `launch` is one of `problem`'s under `plan`, in the queue's memory.
pub unsafe fn run(queue: &Queue, problem: &Problem, plan: &Plan, launch: Launch) -> Result<()> {
    match launch {
        Launch::Passes(params, segments) => {
            let dtype = problem.dtype;
            let rows = plan.stored.down * WARP_TILE_ROWS;
            let first = &params.passes[0];
            let kernel = match (plan.kernel, problem.normalized) {
                (Kernel::Wgmma, _) if dtype == DType::F32 => sm90_bf16x6::BF16X6.of(rows)?,
                (Kernel::Wgmma, _) => sm90_wgmma::WGMMA.of((rows, dtype))?,
                (Kernel::Split, _) if problem.has_fixed_recipes() => match first.epilogue {
                    PassEpilogue::StatisticsAndSlope => sm90_split::GRAD_Q.of((rows, dtype))?,
                    PassEpilogue::TimesSlope => sm90_split::GRAD_K.of((rows, dtype))?,
                    PassEpilogue::Store => sm90_split::GRAD_V.of((rows, dtype))?,
                    _ => sm90_split::OUT.of((rows, dtype))?,
                },
                (Kernel::Split, _) => sm90_split::ANY.of(rows)?,
                (Kernel::Chunked, false) => sm80_chunked::PLAIN.of(dtype)?,
                (Kernel::Chunked, true) => sm80_chunked::NORMALIZED.of(dtype)?,
                (_, false) => recurrent::PLAIN.of(dtype)?,
                (_, true) => recurrent::NORMALIZED.of(dtype)?,
            };
            let strips = params
                .passes
                .iter()
                .map(|pass| pass.geometry.strips / pass.geometry.strips_per_block)
                .fold(1, i32::max);
            let tiles = [(params.pass_count * strips).into(), segments, problem.all_heads()];
            // A token's statistics are sums over its strips.
            let cluster = if first.epilogue == PassEpilogue::StatisticsAndSlope { strips as u32 } else { 1 };
            queue.launch(kernel, Grid { tiles, block: Block { cluster, ..plan.block } }, params)
        }
        Launch::Prefixes(params) => {
            let used = params.prefixes.iter().rposition(|prefix| !prefix.values.is_null()).map_or(0, |last| last + 1);
            let size = params.prefixes.iter().map(|prefix| prefix.size).fold(0, i64::max);
            let tiles = [ceil_div(size, PREFIX_THREADS.into()), used as i64, problem.all_heads()];
            queue.launch(prefix::PREFIX.of(problem.real())?, Grid::new(tiles, PREFIX_THREADS), params)
        }
    }
}
