//! Planes the GEMM kernels.

use super::params::*;
use super::plan::{Kernel, Plan, uses_tma};
use super::problem::Problem;
use crate::base::extent::{Axis, ceil_div};
use crate::base::{DType, Result};
use crate::call::epilogue::params::{Activation, Epilogue, Output};
use crate::runtime::Grid;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::{is_tma_compatible, params::TensorMap};
use kernels::{reduce, simt, sm80_mma, sm90_wgmma};
use std::ptr::null_mut;

include_kernels!("gemm");

/// What a block of a thin product fetches into L2 while it starts: about its share of memory for that time.
const PREFETCH_BYTES: i32 = 96 << 10;

/// # Safety
/// `gemm` is `problem` in the queue's memory, `plan` is its plan, and `workspace` has the bytes that it states.
pub unsafe fn run(queue: &Queue, problem: &Problem, plan: Plan, gemm: Gemm, workspace: *mut u8) -> Result<()> {
    let parts = plan.tiling.workspace_splits;
    if parts == 1 {
        return multiply(queue, problem, plan, gemm, workspace);
    }
    let pitch = problem.partial_pitch();
    let (output, epilogue) = (Output::plain(workspace, problem.n, pitch), Epilogue::plain(DType::F32));
    multiply(queue, problem, plan, Gemm { output, epilogue, y_group_stride: problem.m * pitch, ..gemm }, null_mut())?;
    let tiles = [ceil_div(problem.n, REDUCE_COLS.into()), ceil_div(problem.m, REDUCE_ROWS.into()), problem.groups];
    let params = ReduceParams { gemm, sums: workspace.cast(), pitch, parts };
    queue.launch(&reduce::REDUCE, Grid::new(tiles, REDUCE_THREADS), &params)
}

/// # Safety
/// As for [`run`].
unsafe fn multiply(queue: &Queue, problem: &Problem, plan: Plan, gemm: Gemm, workspace: *mut u8) -> Result<()> {
    let Plan { kernel, tiling, stages, grid } = plan;
    let common =
        GemmParams { gemm, tiling, stages, promotion_interval: if problem.needs_promotion() { PROMOTION_INTERVAL } else { i32::MAX } };
    match kernel {
        Kernel::Wgmma => {
            let variants = if problem.dtype == DType::E4M3 { &sm90_wgmma::WGMMA_FP8 } else { &sm90_wgmma::WGMMA_16BIT };
            let params = hopper_params(queue, problem, common, workspace)?;
            queue.launch(variants.of(tiling.cols)?, grid, &params)
        }
        Kernel::Mma => {
            let variants = if tiling.cols == WIDEST_COLS { &sm80_mma::WIDE } else { &sm80_mma::NARROW };
            queue.launch(variants.of(problem.dtype)?, grid, &common)
        }
        Kernel::Simt => queue.launch(simt::SIMT.of(problem.dtype)?, grid, &common),
    }
}

fn hopper_params(queue: &Queue, problem: &Problem, common: GemmParams, workspace: *mut u8) -> Result<HopperParams> {
    let GemmParams { gemm, tiling, .. } = &common;
    let (mapped, listed) = (uses_tma(problem, queue.device()), problem.grouping == Grouping::List);
    let sides = [
        (&gemm.a, problem.m, tiling.rows, tiling.cluster_n_shift),
        (&gemm.b, problem.n, tiling.cols, tiling.cluster_m_shift),
    ];
    let boxes = sides.map(|(operand, lines, tile, shared)| match operand.transposed {
        // It comes in square panels.
        true => (64, 64 * ceil_div(lines.min(tile.into()), 64) as i32),
        false if shared == 1 => (tile / 2, tile),
        false => (lines.min(tile.into()) as i32, lines.min(tile.into()) as i32),
    });
    let (box_mn, load_mn) = (boxes.map(|sizes| sizes.0), boxes.map(|sizes| sizes.1));
    let mut maps = [TensorMap::UNUSED; 3];
    for ((map, (operand, lines, ..)), tile_rows) in maps.iter_mut().zip(sides).zip(box_mn).filter(|_| mapped) {
        let (run, [outer, groups]) = operand.axes(lines, problem.k, problem.groups);
        let tiles = match listed {
            true => TmaTensor::template(workspace, problem.dtype.size(), tile_rows.into()),
            false => TmaTensor::new(operand.base, problem.dtype.size(), run, [outer, groups], tile_rows.into()),
        };
        *map = queue.encode_tensor_map(&tiles)?;
    }
    let output = output_tiles(problem, gemm);
    if let Some(tiles) = &output {
        maps[2] = queue.encode_tensor_map(tiles)?;
    }
    let one_row =
        mapped && problem.grouping == Grouping::Batch && problem.groups == 1 && problem.m <= tiling.rows.into();
    let one_row = one_row && tiling.workspace_splits == 1 && tiling.cluster_n_shift == 0 && !gemm.b.transposed;
    let steps = ceil_div(tiling.k_per_split.min(problem.k) * problem.dtype.size(), K_TILE_BYTES.into());
    Ok(HopperParams {
        maps,
        common,
        group_maps: if mapped && listed { workspace.cast() } else { null_mut() },
        box_mn,
        load_mn,
        prefetch_k_tiles: if one_row { (PREFETCH_BYTES / (tiling.cols * K_TILE_BYTES)).min(steps as i32) } else { 0 },
        tma_loads: mapped && !listed,
        tma_store: output.is_some(),
        is_f16: problem.dtype == DType::F16,
        b_read_once: problem.typical_rows() <= tiling.rows.into()
            && (problem.groups == 1 || gemm.b.group_stride != 0 || listed),
    })
}

/// The output as the copy engine stores it, if it is in 16 bits and needs no more than scaling.
fn output_tiles(problem: &Problem, gemm: &Gemm) -> Option<TmaTensor> {
    let Gemm { epilogue, output, .. } = gemm;
    let axes = [Axis::unnamed(output.y_row_stride, problem.m), Axis::unnamed(gemm.y_group_stride, problem.groups)];
    let simple = epilogue.y_dtype != DType::F32 && epilogue.activation == Activation::Identity && output.bias.is_null();
    let fits =
        problem.grouping != Grouping::List && problem.n % 8 == 0 && is_tma_compatible(output.y, 2, problem.n, &axes);
    (simple && fits).then(|| TmaTensor::new(output.y, 2, problem.n, axes, 16))
}
