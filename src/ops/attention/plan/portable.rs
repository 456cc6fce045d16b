//! The solvers that need no Hopper.

use super::{Choice, Kernel, Plan, WorkspaceBytes, check_narrow, check_one_pass, check_wide, size_class, split};
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::ops::attention::params::*;
use crate::ops::attention::problem::Problem;
use crate::runtime::{Block, Device};

/// The CTAs of the `mma` and `simt` kernels that a multiprocessor runs at once, by their launch bounds.
const OCCUPANCY: i64 = 2;

fn block(threads: i32, tile_bytes: i64, device: &Device) -> Verdict<Block> {
    let shared_bytes = tile_bytes + i64::from(CONTROL_BYTES);
    if shared_bytes > device.shared_bytes {
        return Err("this GPU has too little shared memory");
    }
    Ok(Block { threads: threads as u32, shared_bytes: shared_bytes as u32, cluster: 1 })
}

fn plan(problem: &Problem, device: &Device, choice: Choice) -> Verdict<Plan> {
    split::plan(problem, device, choice, WorkspaceBytes::default())
}

pub fn decode(problem: &Problem, device: &Device) -> Verdict<Plan> {
    /// Up to here, filling the GPU with more splits does not repay their merge.
    const SHORT_CONTEXT: i64 = 4096;
    /// What the narrow CTA's warps take at once.
    const NARROW_KEYS: i64 = 128;
    /// The kernel pads the rows of Q and of O against bank conflicts.
    const Q_PADDING_BYTES: i64 = 64;
    const O_PADDING_BYTES: i64 = 16;

    check_narrow(problem, device).and(check_one_pass(problem))?;
    if problem.kv_dtype == DType::E4M3Fnuz {
        return Err("it has no FNUZ form");
    }
    if !(problem.k.in_vectors && problem.v.in_vectors) {
        return Err("head_dim, value_dim, or the address or a stride of k or v, is not a multiple of 8 elements");
    }
    let (dim, rows) = (problem.padded_dim(), i64::from(DECODE_ROWS));
    let tiling = problem.query_tiling(problem.group, DECODE_ROWS);
    let with = |warps: i32, occupancy: i64| {
        let q_bytes = rows * (DType::F16.size() * dim + Q_PADDING_BYTES);
        // O of each warp, and twice as many rows of it from the cluster.
        let o_bytes = i64::from(warps + 2) * rows * (DType::F32.size() * dim + O_PADDING_BYTES);
        let (block, resident) = (block(32 * warps, q_bytes + o_bytes, device)?, occupancy * device.multiprocessors);
        plan(problem, device, Choice { kernel: Kernel::Decode, dim, block, tiling, resident, box_keys: 0 })
    };

    // A multiprocessor runs one wide CTA, or several narrow ones, which balance better and hide each other's start.
    let tiles = problem.tiles_at(problem.typical_queries(), &tiling).max(1);
    let idle = device.multiprocessors % tiles;
    let is_balanced =
        problem.visible_keys <= SHORT_CONTEXT || (!problem.is_uneven() && 16 * idle <= device.multiprocessors);
    // The warps decide the order of accumulation.
    if tiles > device.multiprocessors || !is_balanced || problem.batch_invariant {
        let has_more = device.hopper && problem.kv_dtype.size() == 1 && dim <= 128;
        let warps = if has_more { DECODE_FP8_WARPS } else { DECODE_MAX_WARPS };
        let mut plan = with(DECODE_MAX_WARPS / 2, (warps / (DECODE_MAX_WARPS / 2)).into())?;
        if has_more && plan.schedule.is_none() && tiles * plan.splits <= 2 * device.multiprocessors {
            let block = &mut plan.choice.block;
            block.shared_bytes = device.shared_bytes_limiting_to(2, block.shared_bytes.into());
        }
        return Ok(plan);
    }
    let narrow = with(DECODE_MAX_WARPS / 2, 1)?;
    if problem.visible_keys <= narrow.splits * NARROW_KEYS { Ok(narrow) } else { with(DECODE_MAX_WARPS, 1) }
}

pub fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_narrow(problem, device)?;
    let in_vectors = [problem.q, problem.k, problem.v].iter().all(|access| access.in_vectors);
    // The plain kernel's taller tiles only pay if the other's would overflow.
    let tall = problem.typical_queries() * problem.group > MMA_OPTIONS_BLOCK_M.into();
    let (kernel, dim, rows) = match problem.is_plain() && !problem.paged && in_vectors && tall {
        true => (Kernel::MmaPlain, problem.plain_dim(), MMA_BLOCK_M[size_class(problem.plain_dim())]),
        false => (Kernel::MmaOptions, problem.padded_dim(), MMA_OPTIONS_BLOCK_M),
    };
    // A tile of Q, and an n-block each of K and V.
    let value_dim = if dim == i64::from(MLA_KEY_DIM) { MLA_VALUE_DIM.into() } else { dim };
    let elements = i64::from(rows + MMA_BLOCK_N) * dim + i64::from(MMA_BLOCK_N) * value_dim;
    let block = block(MMA_THREADS, elements * DType::F16.size(), device)?;
    let (tiling, resident) = (problem.query_tiling(problem.group, rows), OCCUPANCY * device.multiprocessors);
    plan(problem, device, Choice { kernel, dim, block, tiling, resident, box_keys: 0 })
}

pub fn mma_wide(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_wide(problem, device)?;
    // Two stages of keys, and each warp's 16 rows of S.
    let stages = i64::from(2 * MMA_WIDE_BLOCK * WIDE_KEY_DIM) * DType::F16.size();
    let scores = i64::from(MMA_WIDE_THREADS / 32 * 16 * MMA_WIDE_BLOCK) * DType::F32.size();
    let block = block(MMA_WIDE_THREADS, stages + scores, device)?;
    let (tiling, resident) = (problem.query_tiling(problem.group, MMA_WIDE_BLOCK), device.multiprocessors);
    plan(
        problem,
        device,
        Choice { kernel: Kernel::MmaWide, dim: WIDE_KEY_DIM.into(), block, tiling, resident, box_keys: 0 },
    )
}

pub fn simt(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let ctas_per_tile = ceil_div(problem.value_dim.max(1), SIMT_COLS.into());
    let resident = (OCCUPANCY * device.multiprocessors / ctas_per_tile).max(1);
    let block = Block { threads: SIMT_THREADS as u32, shared_bytes: 0, cluster: 1 };
    let tiling = problem.query_tiling(problem.group, SIMT_ROWS);
    plan(problem, device, Choice { kernel: Kernel::Simt, dim: problem.head_dim, block, tiling, resident, box_keys: 0 })
}
