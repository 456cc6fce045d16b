//! Launches the causal product kernels.

use super::params::PREFIX_THREADS;
use super::passes::Launch;
use super::plan::{Kernel, Plan};
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::runtime::Cover;
use crate::runtime::gpu::Queue;
use crate::runtime::gpu::kernels::{
    causal_prefix, causal_recurrent, causal_sm80_chunked, causal_sm90_split, causal_sm90_wgmma,
};

/// # Safety
/// `launch` is one of `problem`'s under `plan`, in the queue's memory.
pub unsafe fn run(queue: &Queue, problem: &Problem, plan: &Plan, launch: Launch) -> Result<()> {
    match launch {
        Launch::Passes(params, segments) => {
            let (dtype, tall) = (problem.dtype, usize::from(plan.geometries[0].down > 1));
            let kernel = match (plan.kernel, problem.normalized) {
                (Kernel::Wgmma, _) if dtype == DType::F32 => {
                    [causal_sm90_split::ROWS_64, causal_sm90_split::ROWS_128][tall]
                }
                (Kernel::Wgmma, _) => [&causal_sm90_wgmma::ROWS_64, &causal_sm90_wgmma::ROWS_128][tall].of(dtype)?,
                (Kernel::Chunked, false) => causal_sm80_chunked::PLAIN.of(dtype)?,
                (Kernel::Chunked, true) => causal_sm80_chunked::NORMALIZED.of(dtype)?,
                (_, false) => causal_recurrent::PLAIN.of(dtype)?,
                (_, true) => causal_recurrent::NORMALIZED.of(dtype)?,
            };
            let strips = params.passes.iter().map(|pass| pass.geometry.strips / pass.geometry.turns).fold(1, i32::max);
            let tiles = [(params.pass_count * strips).into(), segments, problem.all_heads()];
            queue.launch(kernel, Cover { tiles, block: plan.block }, params)
        }
        Launch::Prefixes(params) => {
            let used = params.prefixes.iter().rposition(|prefix| !prefix.values.is_null()).map_or(0, |last| last + 1);
            let size = params.prefixes.iter().map(|prefix| prefix.size).fold(0, i64::max);
            let tiles = [ceil_div(size, PREFIX_THREADS.into()), used as i64, problem.all_heads()];
            queue.launch(causal_prefix::PREFIX.of(problem.real())?, Cover::new(tiles, PREFIX_THREADS), params)
        }
    }
}
