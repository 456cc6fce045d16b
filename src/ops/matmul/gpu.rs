//! Launches the matmul kernels.

use super::params::{MAX_PRODUCTS, MatmulParams, Product, StreamParams, TensorMap, WGMMA_ROWS, WgmmaParams, WgmmaShape};
use super::plan::Kernel;
use super::problem::Decoder;
use crate::base::{DType, Result};
use crate::runtime::Cover;
use crate::runtime::gpu::kernels::{matmul_simt_few, matmul_simt_many, matmul_sm80_mma, matmul_sm80_stream, matmul_sm90_wgmma};
use crate::runtime::gpu::{Queue, Tiles, encode_tensor_map};

/// The variants of a fused kernel for one decoder, from its narrowest tile of tokens up, each twice the one before.
macro_rules! by_decoder {
    ($decoder:expr, $module:ident, $($name:ident: $($variants:ident)+),+) => {
        match $decoder {
            $(Decoder::$name => [$(&$module::$variants),+]),+
        }
    };
}

/// # Safety
/// `matmul` is a checked problem in the queue's memory, and `kernel` and `cover` are its plan.
pub unsafe fn launch(queue: &Queue, kernel: Kernel, cover: Cover, dtype: DType, matmul: MatmulParams) -> Result<()> {
    match kernel {
        Kernel::Stream { decoder, tokens, shape } => {
            let variants = by_decoder!(decoder, matmul_sm80_stream,
                Absmax: STREAM_ABSMAX_8 STREAM_ABSMAX_16,
                Nested: STREAM_NESTED_8 STREAM_NESTED_16,
                Fine: STREAM_FINE_8 STREAM_FINE_16,
                Mxfp4: STREAM_MXFP4_8 STREAM_MXFP4_16,
                Nvfp4: STREAM_NVFP4_8 STREAM_NVFP4_16,
                Fp8: STREAM_FP8_8 STREAM_FP8_16);
            queue.launch(variants[(tokens / 8).ilog2() as usize].of(dtype)?, cover, &StreamParams { matmul, shape })
        }
        Kernel::Wgmma { decoder, tokens, shape } => {
            let variants = by_decoder!(decoder, matmul_sm90_wgmma,
                Absmax: WGMMA_ABSMAX_16 WGMMA_ABSMAX_32 WGMMA_ABSMAX_64 WGMMA_ABSMAX_128 WGMMA_ABSMAX_256,
                Nested: WGMMA_NESTED_16 WGMMA_NESTED_32 WGMMA_NESTED_64 WGMMA_NESTED_128 WGMMA_NESTED_256,
                Fine: WGMMA_FINE_16 WGMMA_FINE_32 WGMMA_FINE_64 WGMMA_FINE_128 WGMMA_FINE_256,
                Mxfp4: WGMMA_MXFP4_16 WGMMA_MXFP4_32 WGMMA_MXFP4_64 WGMMA_MXFP4_128 WGMMA_MXFP4_256,
                Nvfp4: WGMMA_NVFP4_16 WGMMA_NVFP4_32 WGMMA_NVFP4_64 WGMMA_NVFP4_128 WGMMA_NVFP4_256,
                Fp8: WGMMA_FP8_16 WGMMA_FP8_32 WGMMA_FP8_64 WGMMA_FP8_128 WGMMA_FP8_256);
            let params = with_tensor_maps(queue, matmul, decoder, tokens, shape)?;
            queue.launch(variants[(tokens / 16).ilog2() as usize].of(dtype)?, cover, &params)
        }
        Kernel::Mma => queue.launch(matmul_sm80_mma::MMA.of(dtype)?, cover, &matmul),
        Kernel::SimtFew => queue.launch(matmul_simt_few::SIMT_FEW.of(dtype)?, cover, &matmul),
        Kernel::SimtMany => queue.launch(matmul_simt_many::SIMT_MANY.of(dtype)?, cover, &matmul),
    }
}

fn with_tensor_maps(queue: &Queue, matmul: MatmulParams, decoder: Decoder, tokens: i64, shape: WgmmaShape) -> Result<WgmmaParams> {
    let encode = |tiles| encode_tensor_map(queue, &tiles).map(|opaque| TensorMap { opaque });
    let (m, k) = (matmul.groups.rows, matmul.k);
    let x_pitch = 2 * if m > 1 { matmul.x_row_stride } else { k };
    let x_map = encode(Tiles { base: matmul.x, element_size: 2, extents: [k, m, 1], pitches: [x_pitch; 2], tile_rows: tokens })?;
    let (mut weight_maps, mut start_tile) = ([x_map; MAX_PRODUCTS], 0);
    for (map, Product { weight, output, end_tile, .. }) in weight_maps.iter_mut().zip(&matmul.products) {
        if std::mem::replace(&mut start_tile, *end_tile) == *end_tile {
            break;
        }
        let bytes = |values| values / decoder.values_per_byte();
        let base = weight.data.wrapping_add(bytes(weight.row_offset * weight.stored_cols + weight.col_offset) as usize);
        // Experts that share their codes are one matrix here, and the kernel asks for that one.
        let (matrices, row_pitch) = (if weight.data_pitch == 0 { 1 } else { matmul.groups.count }, bytes(weight.stored_cols));
        let pitches = [row_pitch, if matrices > 1 { weight.data_pitch } else { row_pitch }];
        *map = encode(Tiles { base, element_size: 1, extents: [bytes(k), output.cols, matrices], pitches, tile_rows: WGMMA_ROWS.into() })?;
    }
    Ok(WgmmaParams { x_map, weight_maps, matmul, shape })
}
