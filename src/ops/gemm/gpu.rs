//! Launches the GEMM kernels.

use super::params::*;
use super::plan::{Kernel, Plan, uses_tma};
use super::problem::Problem;
use crate::base::extent::{Axis, ceil_div};
use crate::base::{DType, Result};
use crate::call::activation::params::Gating;
use crate::call::epilogue::params::{Epilogue, Output};
use crate::runtime::Grid;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::{is_tma_compatible, params::TensorMap};
use kernels::{reduce, simt, sm80_mma, sm90_gated, sm90_wgmma};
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
            let consumer_rows = (grid.block.threads as i32 - PRODUCER_THREADS) / 2;
            let params = hopper_params(queue, problem, common, workspace)?;
            queue.launch(variants.of((consumer_rows, tiling.cols))?, grid, &params)
        }
        Kernel::Mma => {
            let variants = if tiling.cols == WIDEST_COLS { &sm80_mma::WIDE } else { &sm80_mma::NARROW };
            queue.launch(variants.of(problem.dtype)?, grid, &common)
        }
        Kernel::Simt => queue.launch(simt::SIMT.of(problem.dtype)?, grid, &common),
    }
}

/// What the gated kernel takes beyond a GEMM.
#[derive(Clone, Copy)]
pub struct Gate {
    /// Laid out as B is.
    pub up: *const u8,
    pub gating: Gating,
    /// The row of A that each of the product's is, and how many A has.
    pub a_rows: Option<(*const i32, i64)>,
}

/// # Safety
/// `gemm` and `gate` are `problem` in the queue's memory, and `plan` is its gated plan.
pub unsafe fn run_gated(queue: &Queue, problem: &Problem, plan: Plan, gemm: Gemm, gate: Gate) -> Result<()> {
    let tiling = Tiling { cols: WIDEST_COLS / 2, ..plan.tiling };
    let common = GemmParams { gemm, tiling, stages: plan.stages, promotion_interval: i32::MAX };
    let mut params = hopper_params(queue, problem, common, null_mut())?;
    let (run, axes) = gemm.b.axes(problem.n, problem.k, problem.groups);
    let map = |base| queue.encode_tensor_map(&TmaTensor::new(base, 2, run, axes, tiling.cols.into()));
    params.maps[1] = map(gemm.b.base)?;
    params.box_mn[1] = tiling.cols;
    params.load_mn[1] = WIDEST_COLS;
    let (a_rows, count) = gate.a_rows.unwrap_or((null(), 0));
    let a_row_count = count.min(1 << 31) as u32;
    let params = GatedParams { gemm: params, up: map(gate.up)?, gating: gate.gating, a_rows, a_row_count };
    queue.launch(sm90_gated::GATED.of(problem.dtype)?, plan.grid, &params)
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
    let operand_map = |operand: &Operand, mn, box_mn: i32| {
        if !use_tma {
            return Ok(TensorMap::UNUSED);
        }
        let (contiguous, axes) = operand.axes(mn, problem.k, problem.groups);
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

    // The kernel prefetches before it has a work tile, so its part of B must follow from the CTA's index alone.
    let one_row = problem.grouping == Grouping::Batch && problem.groups == 1 && problem.m <= tiling.rows.into();
    let prefetches =
        use_tma && one_row && tiling.workspace_splits == 1 && tiling.cluster_n_shift == 0 && !gemm.b.transposed;
    let k_tiles = ceil_div(tiling.k_per_split.min(problem.k) * problem.dtype.size(), K_TILE_BYTES.into());
    let prefetch_k_tiles = (PREFETCH_BYTES / (tiling.cols * K_TILE_BYTES)).min(k_tiles as i32);
    Ok(HopperParams {
        maps,
        common,
        group_maps: if use_tma && listed { workspace.cast() } else { null_mut() },
        box_mn: [a.box_mn, b.box_mn],
        load_mn: [a.load_mn, b.load_mn],
        prefetch_k_tiles: if prefetches { prefetch_k_tiles } else { 0 },
        block_k_shift: (i64::from(K_TILE_BYTES) / problem.dtype.size()).ilog2() as i32,
        tma_loads: use_tma && !listed,
        tma_store: output.is_some(),
        b_read_once: problem.typical_rows() <= tiling.rows.into()
            && (problem.groups == 1 || gemm.b.group_stride != 0 || listed),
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
