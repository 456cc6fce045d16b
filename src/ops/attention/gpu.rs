//! Launches the attention kernels: any copies and the schedule, attention itself, and the merge of its splits.

use super::params::*;
use super::plan::{Choice, Kernel, Plan};
use super::problem::Problem;
use super::tma::{self, NO_COPY};
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::runtime::Grid;
use crate::runtime::gpu::Queue;
use kernels::{
    merge, prepare, schedule, simt, sm80_decode, sm80_options, sm80_plain, sm80_wide, sm90_fast, sm90_options,
    sm90_plain, sm90_strict, sm90_wide,
};
use std::ptr::null_mut;

include_kernels!("attention");

/// # Safety
/// The amax pointers are NULL, or in the queue's memory.
pub unsafe fn reset_amax(queue: &Queue, attention: &Attention) -> Result<()> {
    if attention.amax_s.is_null() && attention.amax_o.is_null() {
        return Ok(());
    }
    let params = CopyParams { attention: *attention, copies: [NO_COPY; 3] };
    queue.launch(prepare::WIDEN.of(DType::F16)?, Grid::new([1; 3], 32), &params)
}

/// # Safety
/// `attention` is `problem` in the queue's memory, `plan` is its plan, and `workspace` has the bytes that it states.
pub unsafe fn run(
    queue: &Queue,
    problem: &Problem,
    plan: &Plan,
    attention: Attention,
    mut workspace: *mut u8,
) -> Result<()> {
    let Choice { kernel, dim, block, tiling, .. } = plan.choice;
    let mut take = |bytes: i64| {
        let part = if bytes == 0 { null_mut() } else { workspace };
        workspace = workspace.wrapping_add(bytes as usize);
        part
    };
    let copies = tma::copies(problem, plan.workspace.copies.map(&mut take));
    let promoted = take(plan.workspace.promoted).cast::<f32>();
    let entries = take(plan.workspace.schedule).cast::<Scheduled>();
    let outputs = take(plan.workspace.partials).cast::<f32>();
    let width = problem.partial_width();
    let statistics = outputs.wrapping_add((plan.slots * width) as usize);
    let extra_items = plan.schedule.map_or(0, |limits| limits.extra_items.into());
    let params = AttentionParams {
        attention,
        tiling,
        partials: Partials { splits: plan.splits as i32, width: width as i32, statistics, outputs },
        schedule: Schedule { entries, claimed: entries.wrapping_add(problem.sequences as usize + 1).cast() },
        blocks: tiling.all_tiles(problem.sequences) * plan.splits + extra_items,
        values_in_keys: problem.values_in_keys,
    };

    let prologue = || prologue(queue, problem, plan, &params, copies);
    let portable = |kernel, col_tiles| {
        prologue()?;
        queue.launch(kernel, Grid { tiles: [params.blocks, col_tiles, 1], block }, &params)
    };
    let hopper = |kernel| {
        let params = hopper_params(queue, problem, plan, params, &copies, promoted)?;
        prologue()?;
        queue.launch(kernel, Grid { tiles: [params.common.blocks, 1, 1], block }, &params)
    };
    let variant @ (_, half) = (dim as i32, problem.half_type());
    match kernel {
        Kernel::Plain => hopper(sm90_plain::WGMMA.of(variant)?),
        Kernel::Options => hopper(sm90_options::WGMMA.of(variant)?),
        Kernel::Strict => hopper(sm90_strict::WGMMA.of(variant)?),
        Kernel::Fast => hopper(sm90_fast::WGMMA.of((variant.0, DType::E4M3))?),
        Kernel::Wide => hopper(sm90_wide::WGMMA.of(half)?),
        Kernel::Decode if problem.kv_dtype.size() == 1 => {
            portable(sm80_decode::DECODE_FP8.of((variant.0, DType::F16))?, 1)
        }
        Kernel::Decode => portable(sm80_decode::DECODE.of(variant)?, 1),
        Kernel::MmaPlain => portable(sm80_plain::MMA.of(variant)?, 1),
        Kernel::MmaOptions => portable(sm80_options::MMA.of(variant)?, 1),
        Kernel::MmaWide => portable(sm80_wide::MMA.of(half)?, 1),
        Kernel::Simt => {
            let scores = if problem.needs_f64() { DType::F64 } else { DType::F32 };
            portable(simt::SIMT.of(scores)?, ceil_div(problem.value_dim, SIMT_COLS.into()))
        }
    }?;
    if plan.slots == 0 { Ok(()) } else { merge_splits(queue, problem, plan, params) }
}

/// The copies and the schedule. Either's kernel also resets the amax values.
///
/// # Safety
/// As for [`run`].
unsafe fn prologue(
    queue: &Queue,
    problem: &Problem,
    plan: &Plan,
    common: &AttentionParams,
    copies: [TensorCopy; 3],
) -> Result<()> {
    let params = CopyParams { attention: common.attention, copies };
    match copies.iter().map(|copy| copy.blocks).fold(0, i64::max) {
        0 if plan.schedule.is_some() => Ok(()),
        0 => reset_amax(queue, &common.attention),
        blocks => {
            queue.launch(prepare::WIDEN.of(problem.half_type())?, Grid::new([blocks, 3, 1], COPY_THREADS), &params)
        }
    }?;
    let Some(limits) = plan.schedule else { return Ok(()) };
    let params = ScheduleParams { common: *common, limits, merge_rows: merge_rows(queue, problem, plan) };
    let blocks = ceil_div(problem.sequences + 1, (SCHEDULE_THREADS / 32).into());
    queue.launch(&schedule::SCHEDULE, Grid::new([blocks, 1, 1], SCHEDULE_THREADS), &params)
}

/// The queries of one of the merge's tiles: one for each warp, or up to four if the tiles would take several waves.
fn merge_rows(queue: &Queue, problem: &Problem, plan: &Plan) -> i32 {
    let queries = (problem.queries.all * problem.heads()).min(plan.slots / 2);
    let warps = MERGE_THREADS / 32;
    let resident_warps = queue.device().multiprocessors * i64::from(MERGE_CTAS_PER_SM * warps);
    warps * ceil_div(queries, resident_warps).clamp(1, 4) as i32
}

/// # Safety
/// As for [`run`].
unsafe fn merge_splits(queue: &Queue, problem: &Problem, plan: &Plan, params: AttentionParams) -> Result<()> {
    let tiling = problem.query_tiling(params.tiling.pack.into(), merge_rows(queue, problem, plan));
    let most =
        if plan.schedule.is_some() { queue.device().multiprocessors * i64::from(MERGE_CTAS_PER_SM) } else { i64::MAX };
    let blocks = tiling.all_tiles(problem.sequences).min(most);
    let grid = Grid::new([blocks, ceil_div(problem.value_dim, MERGE_COLS.into()), 1], MERGE_THREADS);
    queue.launch(&merge::MERGE, grid, &AttentionParams { tiling, blocks, ..params })
}

fn hopper_params(
    queue: &Queue,
    problem: &Problem,
    plan: &Plan,
    mut common: AttentionParams,
    copies: &[TensorCopy; 3],
    promoted: *mut f32,
) -> Result<HopperParams> {
    let Choice { tiling, resident, box_keys, .. } = plan.choice;
    let maps = tma::maps(queue, problem, &plan.choice, &mut common.attention, copies)?;
    // A CTA must not get only long tiles, or only short ones.
    let last_rows = problem.queries.longest * i64::from(tiling.pack) - (tiling.tiles - 1) * i64::from(tiling.rows);
    let tiles_differ =
        problem.triangular || (tiling.tiles == 2 && last_rows <= i64::from(tiling.rows - WARPGROUP_ROWS));
    let paired = tiles_differ && !tiling.varlen && plan.schedule.is_none() && common.blocks > resident;
    let units = if paired { common.blocks / tiling.tiles * ceil_div(tiling.tiles, 2) } else { common.blocks };
    // Lengths that differ, with no schedule, are left to the GPU's own scheduler of CTAs.
    let uneven = problem.is_uneven() && plan.schedule.is_none();
    common.blocks = if uneven && promoted.is_null() { units } else { units.min(resident) };
    Ok(HopperParams { maps, common, units, paired, box_keys: box_keys as i32, promoted })
}
