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
    /// A second CTA on each multiprocessor only repays the merge on contexts longer than this.
    const LONG_CONTEXT: i64 = 4096;
    /// The kernel pads the rows of Q and of each warp's O against bank conflicts.
    const Q_PADDING_BYTES: i64 = 64;
    const O_PADDING_BYTES: i64 = 16;

    check_narrow(problem, device).and(check_one_pass(problem))?;
    if problem.kv_dtype == DType::E4M3Fnuz {
        return Err("it has no FNUZ form");
    }
    if !(problem.k.in_vectors && problem.v.in_vectors) {
        return Err("head_dim, value_dim, or the address or a stride of k or v, is not a multiple of 8 elements");
    }
    let (dim, rows, warps) = (problem.padded_dim(), i64::from(DECODE_ROWS), i64::from(DECODE_THREADS / 32));
    let q_bytes = rows * (DType::F16.size() * dim + Q_PADDING_BYTES);
    let o_bytes = rows * (DType::F32.size() * dim + O_PADDING_BYTES);
    let block = block(DECODE_THREADS, q_bytes + warps * o_bytes, device)?;
    let tiling = problem.query_tiling(problem.group, DECODE_ROWS);
    let is_full = problem.tiles_at(problem.typical_queries(), &tiling) > device.multiprocessors;
    let resident = device.multiprocessors * if is_full || problem.visible_keys > LONG_CONTEXT { 2 } else { 1 };
    plan(problem, device, Choice { kernel: Kernel::Decode, dim, block, tiling, resident, box_keys: 0 })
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
