//! Launches the matmul kernels.

use super::params::*;
use super::plan::{self, KTile, Kernel, SplitK, Tiling};
use super::steps::Steps;
use crate::base::extent::{Axis, ceil_div};
use crate::base::{DType, Result};
use crate::call::activation::params::{Activation, Gating};
use crate::call::epilogue::params::Output;
use crate::format::FusedDecoder;
use crate::format::params::WeightParams;
use crate::runtime::Grid;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::params::TensorMap;
use kernels::{
    reorder, simt_few, simt_many, sm80_fused, sm80_gemv, sm80_mma, sm90_dense, sm90_gemv, sm90_lean, sm90_medium,
    sm90_transposed, sm90_wide, w8a8,
};

use std::ptr::{null, null_mut};

include_kernels!("matmul");

/// # Safety
/// `matmul` is a checked problem in the queue's memory, `kernel` and `grid` are its plan, and `workspace` is aligned
/// and has the room that it states.
pub unsafe fn launch(
    queue: &Queue,
    kernel: Kernel,
    grid: Grid,
    matmul: &MatmulParams,
    steps: &Steps,
    workspace: *mut u8,
) -> Result<()> {
    let dtype = matmul.x_dtype;
    match kernel {
        Kernel::Gemv { decoder: Some(decoder), tokens, shape, use_tma: false } => {
            let kernel = sm80_gemv::GEMV.of((decoder, tokens as i32, dtype))?;
            queue.launch(kernel, grid, &GemvParams { matmul: *matmul, shape, steps: gemv_steps(matmul, steps) })
        }
        Kernel::Gemv { decoder, tokens, shape, .. } => {
            let kernel = match decoder {
                Some(decoder) => sm90_gemv::GEMV.of((decoder, tokens as i32, dtype))?,
                None => sm90_dense::GEMV.of((tokens as i32, dtype))?,
            };
            let maps = weight_tensor_maps(queue, matmul, KTile::of(decoder), GEMV_TILE_ROWS, tokens)?;
            queue.launch(
                kernel,
                grid,
                &GemvTmaParams { maps, matmul: *matmul, shape, steps: gemv_steps(matmul, steps) },
            )
        }
        Kernel::Wgmma { decoder, tiling, shape, use_tma } => {
            let mut x_map = TensorMap::UNUSED;
            let mut maps = WeightMaps { weights: [TensorMap::UNUSED; MAX_PRODUCTS], read_once: false };
            if use_tma {
                x_map = x_tensor_map(queue, matmul, shape.x_box_tokens.into())?;
                maps = weight_tensor_maps(queue, matmul, KTile::of(Some(decoder)), WGMMA_ROWS, tiling.tokens)?;
            }
            let schedule = schedule(matmul, decoder, tiling, grid, workspace);
            let params =
                WgmmaParams { x_map, maps, schedule, shape, decoder: decoder as i32, use_tma, matmul: *matmul };
            let kernel = match tiling.kernel_tokens as i32 {
                tokens @ (160 | 192 | 224) => sm90_lean::WGMMA_LEAN.of((tokens, dtype)),
                tokens @ ..=128 => sm90_medium::WGMMA.of((set_of(decoder), tokens, dtype)),
                tokens => sm90_wide::WGMMA.of((set_of(decoder), tokens, dtype)),
            };
            queue.launch(kernel?, grid, &params)
        }
        Kernel::Transposed { decoder, tiling, shape } => {
            let x_map = x_tensor_map(queue, matmul, shape.x_box_tokens.into())?;
            let product = &matmul.products[0];
            let extents = [matmul.k, product.output.cols];
            let codes =
                codes_tensor(matmul, &product.weight, KTile::of(Some(decoder)), extents, decoder.block_k() as i32);
            let map = match decoder.bits() {
                4 => queue.encode_tensor_map_in_half_swizzle(&codes)?,
                _ => queue.encode_tensor_map(&codes)?,
            };
            // Two tiles share each line of L2.
            let maps = WeightMaps { weights: [map; MAX_PRODUCTS], read_once: false };
            let schedule = schedule(matmul, decoder, tiling, grid, workspace);
            let params =
                WgmmaParams { x_map, maps, schedule, shape, decoder: decoder as i32, use_tma: true, matmul: *matmul };
            queue.launch(sm90_transposed::TRANSPOSED.of(tiling.kernel_tokens as i32)?, grid, &params)
        }
        Kernel::MmaFused { decoder, tiling, shape } => {
            let schedule = schedule(matmul, decoder, tiling, grid, workspace);
            let params = MmaFusedParams { schedule, shape, decoder: decoder as i32, matmul: *matmul };
            let kernel = match tiling.kernel_tokens as i32 {
                MMA_FUSED_WIDEST_TOKENS => sm80_fused::LEAN.of((decoder, MMA_FUSED_WIDEST_TOKENS, dtype)),
                tokens => sm80_fused::FUSED.of((set_of(decoder), tokens, dtype)),
            };
            queue.launch(kernel?, grid, &params)
        }
        Kernel::Mma => queue.launch(sm80_mma::MMA.of(dtype)?, grid, matmul),
        Kernel::SimtFew => queue.launch(simt_few::SIMT_FEW.of(dtype)?, grid, matmul),
        Kernel::SimtMany => queue.launch(&simt_many::SIMT_MANY, grid, matmul),
    }
}

fn gemv_steps(matmul: &MatmulParams, &Steps { norm, gather, gate }: &Steps) -> GemvSteps {
    let has_addend =
        matmul.products.iter().any(|Product { output, .. }| !(output.c.is_null() && output.bias.is_null()));
    let has_step = norm.is_some() || gather.is_some() || gate.is_some();
    GemvSteps {
        only_scales: !has_addend && !has_step && matmul.epilogue.activation == Activation::Identity,
        x_rows: gather.map_or(null(), |gather| gather.indices.cast()),
        x_row_count: gather.map_or(0, |gather| gather.rows.min(1 << 31) as u32),
        norm_weight: norm.map_or(null(), |norm| norm.weight),
        norm_adds_one: norm.is_some_and(|norm| norm.offset != 0.0),
        norm_eps: norm.map_or(0.0, |norm| norm.eps),
        reciprocal_k: (matmul.k as f32).recip(),
        up: gate.map_or(UpRows::Absent, |gate| if gate.is_interleaved { UpRows::Interleaved } else { UpRows::Apart }),
        gating: gate.map_or(Gating::plain(matmul.epilogue.activation), |gate| gate.gating),
    }
}

fn set_of(decoder: FusedDecoder) -> i32 {
    decoder as i32 / DECODERS_PER_KERNEL
}

fn fast_divisor(value: i64) -> FastDivisor {
    let shift = (value as u64).next_power_of_two().ilog2();
    FastDivisor { value: value as u32, magic: ceil_div(1 << (31 + shift), value.max(1)) as u32, shift }
}

fn stores(matmul: &MatmulParams) -> Stores {
    /// A thread stores up to so many adjacent values.
    const VECTOR: i64 = 4;

    let MatmulParams { epilogue, x_dtype, .. } = matmul;
    let outputs = || matmul.products.iter().map(|product| &product.output).filter(|output| output.cols > 0);
    let in_vectors = outputs().all(|&Output { y, y_row_stride, cols, .. }| {
        y.addr() as i64 % (2 * VECTOR) == 0 && (y_row_stride | cols) % VECTOR == 0 && y_row_stride >> 31 == 0
    });
    let is_affine = epilogue.activation == Activation::Identity && outputs().all(|output| output.c.is_null());
    let has_tensor_scale = matmul.products.iter().any(|product| product.weight.scale_dtype == DType::E4M3);
    let has_factor = has_tensor_scale || !epilogue.alpha.at.is_null() || epilogue.alpha.value != 1.0;
    let has_bias = outputs().any(|output| !output.bias.is_null());
    match (has_factor, has_bias) {
        _ if !in_vectors || !is_affine || epilogue.y_dtype != *x_dtype => Stores::General,
        (false, false) => Stores::Plain,
        // One FMA would round these once, where the other epilogues round twice.
        (true, true) => Stores::General,
        _ => Stores::Affine,
    }
}

fn schedule(matmul: &MatmulParams, decoder: FusedDecoder, tiling: Tiling, grid: Grid, workspace: *mut u8) -> Schedule {
    let partials = workspace.wrapping_add(Tiling::flag_bytes(tiling.ctas) as usize);
    Schedule {
        tile_rows: tiling.rows as i32,
        tile_tokens: tiling.tokens as u32,
        row_tiles: fast_divisor(matmul.products[MAX_PRODUCTS - 1].end_tile),
        token_tiles: ceil_div(matmul.groups.rows, tiling.tokens) as u32,
        k_tiles: fast_divisor(ceil_div(matmul.k, decoder.block_k())),
        ctas: fast_divisor(tiling.ctas),
        k_tile_values: decoder.block_k() as i32,
        blocking: decoder.blocking(),
        cluster_splits: fast_divisor(grid.block.cluster.into()),
        flags: workspace.cast(),
        partials: if tiling.split == SplitK::StreamK { partials.cast() } else { null_mut() },
        partial_floats: tiling.partial_floats() as u32,
        stores: stores(matmul),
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
    let in_vectors = matmul.x_in_vectors && (columns.addr() | columns_pitch as usize).is_multiple_of(16);
    let grid = plan::reorder(groups.rows, k, !groups.ends.is_null(), in_vectors, queue.device());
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

/// # Safety
/// The operands are a checked problem's in the queue's memory, and x is of `dtype`.
pub unsafe fn prepare_w8a8(queue: &Queue, dtype: DType, operands: &W8a8Params) -> Result<()> {
    let scales = operands.experts * operands.row_blocks * operands.k_blocks;
    let blocks = operands.m + ceil_div(scales, W8A8_THREADS.into());
    queue.launch(w8a8::OPERANDS.of(dtype)?, Grid::new([blocks, 1, 1], W8A8_THREADS), operands)
}

fn x_tensor_map(queue: &Queue, matmul: &MatmulParams, box_rows: i64) -> Result<TensorMap> {
    let axes = [Axis::unnamed(matmul.x_row_stride, matmul.groups.rows), Axis::unnamed(0, 1)];
    queue.encode_tensor_map(&TmaTensor::new(matmul.x, 2, matmul.k, axes, box_rows))
}

/// The codes of a view of so many rows and columns.
fn codes_tensor(
    matmul: &MatmulParams,
    weight: &WeightParams,
    k_tile: KTile,
    [rows, cols]: [i64; 2],
    box_rows: i32,
) -> TmaTensor {
    // Only widths that fill whole bytes can end inside a k-tile.
    let bits = 8 * k_tile.bytes / k_tile.values;
    let unit = if bits % 4 == 0 { 1 } else { k_tile.values };
    let bytes = |values| ceil_div(values, unit) * unit * bits / 8;
    let row_pitch = bytes(weight.stored_cols);
    let base = weight.data.wrapping_add((weight.row_offset * row_pitch + bytes(weight.col_offset)) as usize);
    // Experts that share their codes are one matrix here, and the kernel asks for that one.
    let matrices = if weight.data_pitch == 0 { 1 } else { matmul.groups.count };
    let pitches = [row_pitch, if matrices > 1 { weight.data_pitch } else { row_pitch }];
    TmaTensor { base, element_size: 1, run: bytes(cols), extents: [rows, matrices], pitches, box_rows: box_rows.into() }
}

fn weight_tensor_maps(
    queue: &Queue,
    matmul: &MatmulParams,
    k_tile: KTile,
    box_rows: i32,
    tokens: i64,
) -> Result<WeightMaps> {
    let mut weights = [TensorMap::UNUSED; MAX_PRODUCTS];
    let mut start_tile = 0;
    for (map, Product { weight, output, end_tile, .. }) in weights.iter_mut().zip(&matmul.products) {
        if std::mem::replace(&mut start_tile, *end_tile) == *end_tile {
            break;
        }
        let tensor = codes_tensor(matmul, weight, k_tile, [output.cols, matmul.k], box_rows);
        *map = queue.encode_tensor_map_in_boxes_of(k_tile.bytes, &tensor)?;
    }
    Ok(WeightMaps { weights, read_once: matmul.groups.rows <= tokens.saturating_mul(matmul.groups.count) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fast_divisor_is_exact_below_two_to_the_31() {
        let most = i64::from(i32::MAX);
        for value in (1..300).chain([8191, 16385, (1 << 29) + 1, (1 << 30) - 1]) {
            let FastDivisor { magic, shift, .. } = fast_divisor(value);
            for number in [0, value - 1, value, most / value * value - 1, most / value * value, most] {
                assert_eq!((number * i64::from(magic)) >> (31 + shift), number / value, "{number} / {value}");
            }
        }
    }
}
