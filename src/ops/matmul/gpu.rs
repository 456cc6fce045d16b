//! Launches the matmul kernels.

use super::params::*;
use super::plan::{self, Kernel};
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::format::FusedDecoder;
use crate::runtime::Grid;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::params::TensorMap;
use kernels::{reorder, simt_few, simt_many, sm80_gemv, sm80_mma, sm90_gemv, sm90_wgmma};

include_kernels!("matmul");

/// # Safety
/// `matmul` is a checked problem in the queue's memory, and `kernel` and `grid` are its plan.
pub unsafe fn launch(queue: &Queue, kernel: Kernel, grid: Grid, dtype: DType, matmul: &MatmulParams) -> Result<()> {
    match kernel {
        Kernel::Gemv { decoder, tokens, shape, use_tma: false } => {
            let kernel = sm80_gemv::GEMV.of((decoder, tokens as i32, dtype))?;
            queue.launch(kernel, grid, &GemvParams { matmul: *matmul, shape })
        }
        Kernel::Gemv { decoder, tokens, shape, use_tma: true } => {
            let kernel = sm90_gemv::GEMV.of((decoder, tokens as i32, dtype))?;
            let maps = weight_tensor_maps(queue, matmul, decoder, GEMV_TILE_ROWS, tokens)?;
            queue.launch(kernel, grid, &GemvTmaParams { maps, matmul: *matmul, shape })
        }
        Kernel::Wgmma { decoder, tokens, shape, use_tma } => {
            let mut x_map = TensorMap::UNUSED;
            let mut maps = WeightMaps { weights: [TensorMap::UNUSED; MAX_PRODUCTS], read_once: false };
            if use_tma {
                x_map = x_tensor_map(queue, matmul, tokens)?;
                maps = weight_tensor_maps(queue, matmul, decoder, WGMMA_ROWS, tokens)?;
            }
            let params = WgmmaParams { x_map, maps, matmul: *matmul, shape, decoder: decoder as i32, use_tma };
            let set = decoder as i32 / WGMMA_DECODERS_PER_KERNEL;
            queue.launch(sm90_wgmma::WGMMA.of((set, tokens as i32, dtype))?, grid, &params)
        }
        Kernel::Mma => queue.launch(sm80_mma::MMA.of(dtype)?, grid, matmul),
        Kernel::SimtFew => queue.launch(simt_few::SIMT_FEW.of(dtype)?, grid, matmul),
        Kernel::SimtMany => queue.launch(simt_many::SIMT_MANY.of(dtype)?, grid, matmul),
    }
}

/// Copies x to `workspace` with its columns in the order of the one weight's, and points `matmul` there.
///
/// # Safety
/// `matmul` is a checked problem of a 16-bit type in the queue's memory, and `workspace` is aligned and has room.
pub unsafe fn reorder_x(queue: &Queue, matmul: &mut MatmulParams, workspace: *mut u8) -> Result<()> {
    let MatmulParams { x, x_row_stride, k, groups, .. } = *matmul;
    let weight = &matmul.products[0].weight;
    let columns = weight.group_index.wrapping_add(k as usize * size_of::<i32>());
    let columns_pitch = weight.group_index_pitch;
    let grid = plan::reorder(groups.rows, k, queue.device());
    let params = ReorderParams {
        x: x.cast(),
        x_row_stride,
        k,
        groups,
        columns,
        columns_pitch,
        out: workspace.cast(),
        blocks_per_token: grid.tiles[0] as i32,
        stages_x: grid.block.shared_bytes > 0,
    };
    *matmul = MatmulParams { x: workspace, x_row_stride: k, x_in_vectors: true, ..*matmul };
    queue.launch(&reorder::REORDER, grid, &params)
}

fn x_tensor_map(queue: &Queue, matmul: &MatmulParams, box_rows: i64) -> Result<TensorMap> {
    let m = matmul.groups.rows;
    let k = matmul.k;
    let pitch = 2 * if m > 1 { matmul.x_row_stride } else { k };
    let tiles = TmaTensor { base: matmul.x, element_size: 2, run: k, extents: [m, 1], pitches: [pitch; 2], box_rows };
    queue.encode_tensor_map(&tiles)
}

fn weight_tensor_maps(
    queue: &Queue,
    matmul: &MatmulParams,
    decoder: FusedDecoder,
    box_rows: i32,
    tokens: i64,
) -> Result<WeightMaps> {
    let mut weights = [TensorMap::UNUSED; MAX_PRODUCTS];
    let mut start_tile = 0;
    for (map, Product { weight, output, end_tile, .. }) in weights.iter_mut().zip(&matmul.products) {
        if std::mem::replace(&mut start_tile, *end_tile) == *end_tile {
            break;
        }
        // Only widths that fill whole bytes can end inside a k-tile.
        let unit = if decoder.bits() % 4 == 0 { 1 } else { decoder.block_k() };
        let bytes = |values| ceil_div(values, unit) * unit * decoder.bits() / 8;
        let row_pitch = bytes(weight.stored_cols);
        let base = weight.data.wrapping_add((weight.row_offset * row_pitch + bytes(weight.col_offset)) as usize);
        // Experts that share their codes are one matrix here, and the kernel asks for that one.
        let matrices = if weight.data_pitch == 0 { 1 } else { matmul.groups.count };
        let extents = [output.cols, matrices];
        let pitches = [row_pitch, if matrices > 1 { weight.data_pitch } else { row_pitch }];
        let tensor =
            TmaTensor { base, element_size: 1, run: bytes(matmul.k), extents, pitches, box_rows: box_rows.into() };
        *map = queue.encode_tensor_map_in_boxes_of(decoder.k_tile_bytes(), &tensor)?;
    }
    Ok(WeightMaps { weights, read_once: matmul.groups.rows <= tokens.saturating_mul(matmul.groups.count) })
}
