//! Launches the gated delta rule's kernels.

use super::plan::{Plan, Problem};
use crate::base::Result;
use crate::base::extent::ceil_div;
use crate::ops::delta::compiled::{recurrent, sm80_prepare, sm80_scan, sm90_scan};
use crate::ops::delta::params::*;
use crate::runtime::Grid;
use crate::runtime::gpu::Queue;

/// # Safety
/// `rule` is checked and in the queue's memory, and `records` is the aligned workspace that `plan` was made for.
pub unsafe fn run(queue: &Queue, rule: &RuleParams, problem: &Problem, plan: Plan, records: *mut u8) -> Result<()> {
    let strips_of = |cols: i32| [ceil_div(rule.value_dim, cols.into()), rule.value_heads, rule.batch.sequences];
    let Plan::Chunked { wgmma, stages, block } = plan else {
        let threads = 32 * ceil_div(rule.key_dim, 32).max(1) as i32;
        return queue.launch(&recurrent::RECURRENT, Grid::new(strips_of(RECURRENT_COLS), threads), rule);
    };
    let params = ChunkedParams { rule: *rule, records, record_bytes: problem.record_bytes(), stages };
    let prepare = if problem.is_factored() { &sm80_prepare::FACTORED } else { &sm80_prepare::FULL };
    let chunks = Grid::new([rule.value_heads, rule.batch.chunks(), 1], PREPARE_THREADS);
    queue.launch(prepare.of(problem.dtype)?, chunks, &params)?;
    let scan = if wgmma { &sm90_scan::WGMMA } else { &sm80_scan::MMA };
    queue.launch(scan.of(problem.dtype)?, Grid { tiles: strips_of(SCAN_COLS), block }, &params)
}
