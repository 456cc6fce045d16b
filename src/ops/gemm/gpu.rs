//! Launches the GEMM kernels.

use super::params::*;
use super::plan::{Kernel, Plan, uses_tma};
use super::problem::Problem;
use crate::base::extent::{Axis, ceil_div};
use crate::base::{DType, Result};
use crate::call::activation::params::{Activation, Gating};
use crate::call::epilogue::params::{Epilogue, Groups, Output};
use crate::runtime::Grid;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::{is_tma_compatible, params::TensorMap};
use kernels::{reduce, simt, sm80_mma, sm90_one_wave, sm90_swap_ab, sm90_wgmma};
use std::ptr::{null, null_mut};

include_kernels!("gemm");

/// What a CTA of a thin product prefetches into L2 while it starts: about its share of memory bandwidth for that time.
const PREFETCH_BYTES: i32 = 96 << 10;

/// # Safety
/// `gemm` is `problem` in the queue's memory, `plan` is its plan, and `workspace` has the bytes that it states.
pub unsafe fn run(queue: &Queue, problem: &Problem, plan: Plan, gemm: Gemm, workspace: *mut u8) -> Result<()> {
    let splits = plan.tiling.workspace_splits;
    if splits == 1 {
        return multiply(queue, problem, plan, gemm, workspace);
    }
    let pitch = problem.partial_pitch();
    let output = Output::plain(workspace, problem.n, pitch);
    let epilogue = Epilogue::plain(DType::F32);
    multiply(queue, problem, plan, Gemm { output, epilogue, y_group_stride: problem.m * pitch, ..gemm }, null_mut())?;
    let tiles = [ceil_div(problem.n, REDUCE_COLS.into()), ceil_div(problem.m, REDUCE_ROWS.into()), problem.groups];
    let params = ReduceParams { gemm, partials: workspace.cast(), pitch, splits };
    queue.launch(&reduce::REDUCE, Grid::new(tiles, REDUCE_THREADS), &params)
}

/// # Safety
/// As for [`run`].
unsafe fn multiply(queue: &Queue, problem: &Problem, plan: Plan, gemm: Gemm, workspace: *mut u8) -> Result<()> {
    let Plan { kernel, tiling, stages, grid } = plan;
    let common = GemmParams {
        gemm,
        tiling,
        stages,
        promotion_interval: if problem.needs_promotion() { PROMOTION_INTERVAL } else { i32::MAX },
    };
    match kernel {
        Kernel::Wgmma => {
            let variants = if problem.dtype == DType::E4M3 { &sm90_wgmma::WGMMA_FP8 } else { &sm90_wgmma::WGMMA };
            let params = hopper_params(queue, problem, common, workspace)?;
            queue.launch(variants.of(tiling.cols)?, grid, &params)
        }
        Kernel::OneWave(shape) => {
            let params = one_wave_params(queue, problem, gemm, shape, tiling.cols)?;
            queue.launch(sm90_one_wave::ONE_WAVE.of((tiling.cols, problem.dtype))?, grid, &params)
        }
        Kernel::SwapAb => run_swapped(queue, problem, plan, &gemm, None),
        Kernel::Mma => {
            let variants = if tiling.cols == WIDEST_COLS { &sm80_mma::WIDE } else { &sm80_mma::NARROW };
            queue.launch(variants.of(problem.dtype)?, grid, &common)
        }
        Kernel::Simt => queue.launch(simt::SIMT.of(problem.dtype)?, grid, &common),
    }
}

/// Whether each value of B is likely to meet only one tile of `rows`.
fn reads_b_once(problem: &Problem, gemm: &Gemm, rows: i64) -> bool {
    let is_shared = problem.groups > 1 && gemm.b.group_stride == 0 && problem.grouping != Grouping::List;
    problem.typical_rows() <= rows && !is_shared
}

fn one_wave_params(
    queue: &Queue,
    problem: &Problem,
    gemm: Gemm,
    shape: OneWaveShape,
    cols: i32,
) -> Result<OneWaveParams> {
    let box_rows = [problem.m.min(shape.rows.into()), problem.n.min(cols.into())];
    let map = |operand: &Operand, mn, box_rows| {
        let (run, axes) = operand.axes(mn, problem.k, problem.groups);
        queue.encode_tensor_map(&TmaTensor::new(operand.base, problem.dtype.size(), run, axes, box_rows))
    };
    Ok(OneWaveParams {
        shape,
        load_bytes: (box_rows[0] + box_rows[1]) as i32 * K_TILE_BYTES,
        reciprocal_splits: ceil_div(1 << 16, shape.splits.into()) as i32,
        is_shared: [gemm.a.group_stride == 0, gemm.b.group_stride == 0],
        b_read_once: reads_b_once(problem, &gemm, shape.rows.into()),
        maps: [map(&gemm.a, problem.m, box_rows[0])?, map(&gemm.b, problem.n, box_rows[1])?],
        gemm,
    })
}

/// What a gated product takes beyond a GEMM.
#[derive(Clone, Copy)]
pub struct Gate {
    /// Laid out as B is.
    pub up: *const u8,
    pub gating: Gating,
    /// The row of A that each of the product's is, and how many A has.
    pub a_rows: Option<(*const i32, i64)>,
}

/// # Safety
/// `gemm` and `gate` are `problem` in the queue's memory, and `plan` is their plan, with swapped operands.
pub unsafe fn run_swapped(queue: &Queue, problem: &Problem, plan: Plan, gemm: &Gemm, gate: Option<Gate>) -> Result<()> {
    const NO_GATE: Gating = Gating { alpha: 1.0, limit: 0.0, offset: 0.0, activation: Activation::Identity };

    let cluster_rows = plan.tiling.cluster_rows();
    let map = |operand: &Operand, base, mn, box_rows: i32| {
        let (run, axes) = operand.axes(mn, problem.k, problem.groups);
        queue.encode_tensor_map(&TmaTensor::new(base, 2, run, axes, box_rows.into()))
    };
    let b_map = |base| map(&gemm.b, base, problem.n, SWAP_HALF_COLS);
    let b = b_map(gemm.b.base)?;
    // A tile loads whole boxes, so they are small unless all tiles are about full.
    let is_full = problem.grouping == Grouping::Batch && problem.m > cluster_rows;
    let box_rows = problem.m.min(if is_full { plan.tiling.rows } else { 2 * SWAP_ROW_STEP }.into()) as i32;
    let (a_rows, a_row_count) = gate.and_then(|gate| gate.a_rows).unwrap_or((null(), 0));
    let params = SwapParams {
        a: map(&gemm.a, gemm.a.base, problem.m, box_rows)?,
        b: [b, gate.map_or(Ok(b), |gate| b_map(gate.up))?],
        groups: Groups {
            ends: if problem.grouping == Grouping::Rows { gemm.groups.ends } else { null() },
            ..gemm.groups
        },
        cluster_rows: cluster_rows as u32,
        cluster_shift: plan.tiling.cluster_m_shift,
        col_tiles: ceil_div(problem.n, i64::from(SWAP_HALF_COLS) << u32::from(gate.is_none())) as u32,
        n: problem.n as i32,
        k: problem.k as i32,
        box_rows,
        a_rows,
        a_row_count: a_row_count.min(1 << 31) as u32,
        a_pitch: (2 * gemm.a.stride) as u32,
        a_base: gemm.a.base,
        d: gemm.output.y,
        d_stride: gemm.output.y_row_stride,
        gating: gate.map_or(NO_GATE, |gate| gate.gating),
        is_gated: gate.is_some(),
        is_b_shared: gemm.b.group_stride == 0,
        b_read_once: reads_b_once(problem, gemm, cluster_rows),
    };
    queue.launch(sm90_swap_ab::SWAP_AB.of(problem.dtype)?, plan.grid, &params)
}

/// How TMA loads a stage of one operand, along MN.
struct Boxes {
    box_mn: i32,
    load_mn: i32,
}

impl Boxes {
    fn new(operand: &Operand, mn: i64, tile_mn: i32, multicast: bool) -> Self {
        /// An MN-major operand comes in square panels, one swizzle wide.
        const PANEL: i32 = 64;
        let used = mn.min(tile_mn.into());
        if operand.transposed {
            Self { box_mn: PANEL, load_mn: PANEL * ceil_div(used, PANEL.into()) as i32 }
        } else if multicast {
            // Each CTA of the cluster loads half for both.
            Self { box_mn: tile_mn / 2, load_mn: tile_mn }
        } else {
            Self { box_mn: used as i32, load_mn: used as i32 }
        }
    }
}

fn hopper_params(queue: &Queue, problem: &Problem, common: GemmParams, workspace: *mut u8) -> Result<HopperParams> {
    let GemmParams { gemm, tiling, .. } = &common;
    let use_tma = uses_tma(problem, queue.device());
    let listed = problem.grouping == Grouping::List;
    let a = Boxes::new(&gemm.a, problem.m, tiling.rows, tiling.cluster_n_shift == 1);
    let b = Boxes::new(&gemm.b, problem.n, tiling.cols, tiling.cluster_m_shift == 1);
    let ragged_k = problem.grouping == Grouping::K && gemm.a.transposed && gemm.b.transposed;
    let operand_map = |operand: &Operand, mn, box_mn: i32| {
        if !use_tma {
            return Ok(TensorMap::UNUSED);
        }
        let (contiguous, mut axes) = operand.axes(mn, problem.k, problem.groups);
        if ragged_k {
            axes = [problem.k.min(box_mn.into()), problem.k].map(|length| Axis::unnamed(operand.stride, length));
        }
        queue.encode_tensor_map(&match listed {
            true => TmaTensor::template(workspace, problem.dtype.size(), box_mn.into()),
            false => TmaTensor::new(operand.base, problem.dtype.size(), contiguous, axes, box_mn.into()),
        })
    };
    let output = output_tiles(problem, gemm);
    let maps = [
        operand_map(&gemm.a, problem.m, a.box_mn)?,
        operand_map(&gemm.b, problem.n, b.box_mn)?,
        output.as_ref().map_or(Ok(TensorMap::UNUSED), |tiles| queue.encode_tensor_map(tiles))?,
    ];

    let is_split = tiling.cluster_splits * tiling.workspace_splits > 1;
    let is_single = use_tma && problem.grouping == Grouping::Batch && problem.groups == 1 && !is_split;
    let count_tiles = |length, tile| if is_single { ceil_div(length, tile) as i32 } else { 0 };
    let prefetches = problem.m <= tiling.rows.into() && !gemm.b.transposed;
    let k_tiles = ceil_div(problem.k * problem.dtype.size(), K_TILE_BYTES.into());
    let prefetch_k_tiles = k_tiles.min((PREFETCH_BYTES / (tiling.cols * K_TILE_BYTES)).into()) as i32;
    Ok(HopperParams {
        row_tiles: count_tiles(problem.m, tiling.cluster_rows()),
        col_tiles: count_tiles(problem.n, tiling.cluster_cols()),
        maps,
        common,
        group_maps: if use_tma && listed { workspace.cast() } else { null_mut() },
        box_mn: [a.box_mn, b.box_mn],
        load_mn: [a.load_mn, b.load_mn],
        prefetch_k_tiles: if prefetches { prefetch_k_tiles } else { 0 },
        block_k_shift: (i64::from(K_TILE_BYTES) / problem.dtype.size()).ilog2() as i32,
        tma_loads: use_tma && !listed,
        ragged_k,
        tma_store: output.is_some(),
        b_read_once: reads_b_once(problem, gemm, tiling.rows.into()),
    })
}

/// The output for TMA stores, if it is in 16 bits, and any C is like it.
fn output_tiles(problem: &Problem, gemm: &Gemm) -> Option<TmaTensor> {
    let Gemm { epilogue, output, .. } = gemm;
    let axes = [Axis::unnamed(output.y_row_stride, problem.m), Axis::unnamed(gemm.y_group_stride, problem.groups)];
    let c_axes = [Axis::unnamed(output.c_row_stride, problem.m), Axis::unnamed(gemm.c_group_stride, problem.groups)];
    let c_fits = epilogue.c_dtype == epilogue.y_dtype && is_tma_compatible(output.c, 2, problem.n, &c_axes);
    let simple = epilogue.y_dtype != DType::F32 && (output.c.is_null() || c_fits);
    let fits =
        problem.grouping != Grouping::List && problem.n % 8 == 0 && is_tma_compatible(output.y, 2, problem.n, &axes);
    (simple && fits).then(|| TmaTensor::new(output.y, 2, problem.n, axes, 16))
}
