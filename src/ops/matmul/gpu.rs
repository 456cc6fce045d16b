//! Launches the matmul kernels.

use super::params::*;
use super::plan::Kernel;
use crate::base::{DType, Result};
use crate::format::FusedDecoder;
use crate::runtime::Grid;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::params::TensorMap;
use kernels::{simt_few, simt_many, sm80_gemv, sm80_mma, sm90_gemv, sm90_wgmma};

include_kernels!("matmul");

/// # Safety
/// `matmul` is a checked problem in the queue's memory, and `kernel` and `grid` are its plan.
pub unsafe fn launch(queue: &Queue, kernel: Kernel, grid: Grid, dtype: DType, matmul: MatmulParams) -> Result<()> {
    match kernel {
        Kernel::Gemv { decoder, tokens, shape, use_tma: false } => {
            let kernel = sm80_gemv::GEMV.of((decoder, tokens as i32, dtype))?;
            queue.launch(kernel, grid, &GemvParams { matmul, shape })
        }
        Kernel::Gemv { decoder, tokens, shape, use_tma: true } => {
            let kernel = sm90_gemv::GEMV.of((decoder, tokens as i32, dtype))?;
            let maps = weight_tensor_maps(queue, &matmul, decoder, GEMV_TILE_ROWS, tokens)?;
            queue.launch(kernel, grid, &GemvTmaParams { maps, matmul, shape })
        }
        Kernel::Wgmma { decoder, tokens, shape, use_tma } => {
            let mut x_map = TensorMap::UNUSED;
            let mut maps = WeightMaps { weights: [TensorMap::UNUSED; MAX_PRODUCTS], read_once: false };
            if use_tma {
                x_map = x_tensor_map(queue, &matmul, tokens)?;
                maps = weight_tensor_maps(queue, &matmul, decoder, WGMMA_ROWS, tokens)?;
            }
            let params = WgmmaParams { x_map, maps, matmul, shape, use_tma };
            queue.launch(sm90_wgmma::WGMMA.of((decoder, tokens as i32, dtype))?, grid, &params)
        }
        Kernel::Mma => queue.launch(sm80_mma::MMA.of(dtype)?, grid, &matmul),
        Kernel::SimtFew => queue.launch(simt_few::SIMT_FEW.of(dtype)?, grid, &matmul),
        Kernel::SimtMany => queue.launch(simt_many::SIMT_MANY.of(dtype)?, grid, &matmul),
    }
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
        let bytes = |values| values / decoder.values_per_byte();
        let base = weight.data.wrapping_add(bytes(weight.row_offset * weight.stored_cols + weight.col_offset) as usize);
        // Experts that share their codes are one matrix here, and the kernel asks for that one.
        let matrices = if weight.data_pitch == 0 { 1 } else { matmul.groups.count };
        let row_pitch = bytes(weight.stored_cols);
        let extents = [output.cols, matrices];
        let pitches = [row_pitch, if matrices > 1 { weight.data_pitch } else { row_pitch }];
        *map = queue.encode_tensor_map(&TmaTensor {
            base,
            element_size: 1,
            run: bytes(matmul.k),
            extents,
            pitches,
            box_rows: box_rows.into(),
        })?;
    }
    Ok(WeightMaps { weights, read_once: matmul.groups.rows <= tokens.saturating_mul(matmul.groups.count) })
}
