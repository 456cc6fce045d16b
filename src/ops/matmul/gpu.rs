//! Launches the matmul kernels.

use super::params::*;
use super::plan::Kernel;
use super::problem::Decoder;
use crate::base::{DType, Result};
use crate::ops::tensor_map::params::TensorMap;
use crate::runtime::Cover;
use crate::runtime::gpu::kernels::{
    matmul_simt_few, matmul_simt_many, matmul_sm80_mma, matmul_sm80_stream, matmul_sm90_stream, matmul_sm90_wgmma,
};
use crate::runtime::gpu::{Queue, Tiles, encode_tensor_map};

/// The variants of a fused kernel for one decoder, from its narrowest tile of tokens up, each twice the one before.
macro_rules! by_decoder {
    ($decoder:expr, $module:ident, $($name:ident: $($variants:ident)+),+) => {
        match $decoder {
            $(Decoder::$name => [$(&$module::$variants),+]),+
        }
    };
}

macro_rules! streaming {
    ($decoder:expr, $module:ident) => {
        by_decoder!($decoder, $module,
            Absmax: STREAM_ABSMAX_8 STREAM_ABSMAX_16,
            Nested: STREAM_NESTED_8 STREAM_NESTED_16,
            Fine: STREAM_FINE_8 STREAM_FINE_16,
            Mxfp4: STREAM_MXFP4_8 STREAM_MXFP4_16,
            Nvfp4: STREAM_NVFP4_8 STREAM_NVFP4_16,
            Fp8: STREAM_FP8_8 STREAM_FP8_16)
    };
}

/// # Safety
/// `matmul` is a checked problem in the queue's memory, and `kernel` and `cover` are its plan.
pub unsafe fn launch(queue: &Queue, kernel: Kernel, cover: Cover, dtype: DType, matmul: MatmulParams) -> Result<()> {
    match kernel {
        Kernel::Stream { decoder, tokens, shape, mapped } => {
            let variants =
                if mapped { streaming!(decoder, matmul_sm90_stream) } else { streaming!(decoder, matmul_sm80_stream) };
            let kernel = variants[(tokens / 8).ilog2() as usize].of(dtype)?;
            if !mapped {
                return queue.launch(kernel, cover, &StreamParams { matmul, shape });
            }
            let maps = map_weights(queue, &matmul, decoder, STREAM_TILE_ROWS, tokens)?;
            queue.launch(kernel, cover, &MappedStreamParams { maps, matmul, shape })
        }
        Kernel::Wgmma { decoder, tokens, shape, mapped } => {
            let variants = by_decoder!(decoder, matmul_sm90_wgmma,
                Absmax: WGMMA_ABSMAX_32 WGMMA_ABSMAX_64 WGMMA_ABSMAX_128 WGMMA_ABSMAX_256,
                Nested: WGMMA_NESTED_32 WGMMA_NESTED_64 WGMMA_NESTED_128 WGMMA_NESTED_256,
                Fine: WGMMA_FINE_32 WGMMA_FINE_64 WGMMA_FINE_128 WGMMA_FINE_256,
                Mxfp4: WGMMA_MXFP4_32 WGMMA_MXFP4_64 WGMMA_MXFP4_128 WGMMA_MXFP4_256,
                Nvfp4: WGMMA_NVFP4_32 WGMMA_NVFP4_64 WGMMA_NVFP4_128 WGMMA_NVFP4_256,
                Fp8: WGMMA_FP8_32 WGMMA_FP8_64 WGMMA_FP8_128 WGMMA_FP8_256);
            let (x_map, maps) = match mapped {
                true => (map_x(queue, &matmul, tokens)?, map_weights(queue, &matmul, decoder, WGMMA_ROWS, tokens)?),
                false => (TensorMap::UNUSED, WeightMaps { weights: [TensorMap::UNUSED; _], read_once: false }),
            };
            let params = WgmmaParams { x_map, maps, matmul, shape, mapped };
            queue.launch(variants[(tokens / 32).ilog2() as usize].of(dtype)?, cover, &params)
        }
        Kernel::Mma => queue.launch(matmul_sm80_mma::MMA.of(dtype)?, cover, &matmul),
        Kernel::SimtFew => queue.launch(matmul_simt_few::SIMT_FEW.of(dtype)?, cover, &matmul),
        Kernel::SimtMany => queue.launch(matmul_simt_many::SIMT_MANY.of(dtype)?, cover, &matmul),
    }
}

fn map_x(queue: &Queue, matmul: &MatmulParams, tile_rows: i64) -> Result<TensorMap> {
    let (m, k) = (matmul.groups.rows, matmul.k);
    let pitch = 2 * if m > 1 { matmul.x_row_stride } else { k };
    let tiles = Tiles { base: matmul.x, element_size: 2, run: k, extents: [m, 1], pitches: [pitch; 2], tile_rows };
    Ok(TensorMap { opaque: encode_tensor_map(queue, &tiles)? })
}

fn map_weights(
    queue: &Queue,
    matmul: &MatmulParams,
    decoder: Decoder,
    tile_rows: i32,
    tokens: i64,
) -> Result<WeightMaps> {
    let (mut weights, mut start_tile) = ([TensorMap::UNUSED; MAX_PRODUCTS], 0);
    for (map, Product { weight, output, end_tile, .. }) in weights.iter_mut().zip(&matmul.products) {
        if std::mem::replace(&mut start_tile, *end_tile) == *end_tile {
            break;
        }
        let bytes = |values| values / decoder.values_per_byte();
        let base = weight.data.wrapping_add(bytes(weight.row_offset * weight.stored_cols + weight.col_offset) as usize);
        // Experts that share their codes are one matrix here, and the kernel asks for that one.
        let (matrices, row_pitch) =
            (if weight.data_pitch == 0 { 1 } else { matmul.groups.count }, bytes(weight.stored_cols));
        let (extents, pitches) =
            ([output.cols, matrices], [row_pitch, if matrices > 1 { weight.data_pitch } else { row_pitch }]);
        map.opaque = encode_tensor_map(
            queue,
            &Tiles { base, element_size: 1, run: bytes(matmul.k), extents, pitches, tile_rows: tile_rows.into() },
        )?;
    }
    Ok(WeightMaps { weights, read_once: matmul.groups.rows <= tokens.saturating_mul(matmul.groups.count) })
}
