//! Launches the attention kernels.

use super::params::*;
use super::plan::{Kernel, Plan};
use super::problem::Problem;
use crate::base::extent::{Axis, ceil_div};
use crate::base::{DType, Result};
use crate::runtime::Grid;
use crate::runtime::gpu::{Queue, TmaTensor};
use crate::runtime::tensor_map::params::TensorMap;
use kernels::{
    merge, prepare, simt, sm80_decode, sm80_options, sm80_plain, sm90_fast, sm90_options, sm90_plain, sm90_strict,
};
use std::ptr::null_mut;

include_kernels!("attention");

const NO_COPY: TensorCopy = TensorCopy {
    to: Tensor { base: null_mut(), pitches: [0; 3], chunk_pitch: 16 },
    tiling: Tiling { rows: 1, pack: 1, head_groups: 1, varlen: false, tiles: 1 },
    blocks: 0,
};

/// # Safety
/// The amax pointers are NULL, or in the queue's memory.
pub unsafe fn reset_amax(queue: &Queue, attention: &Attention) -> Result<()> {
    if attention.amax_s.is_null() && attention.amax_o.is_null() {
        return Ok(());
    }
    let params = CopyParams { attention: *attention, copies: [NO_COPY; 3] };
    queue.launch(prepare::WIDEN.of(DType::F16)?, Grid::new([1; 3], 32), &params)
}

/// # Safety
/// `attention` is `problem` in the queue's memory, `plan` is its plan, and `workspace` has the bytes that it states.
pub unsafe fn run(
    queue: &Queue,
    problem: &Problem,
    plan: &Plan,
    attention: Attention,
    mut workspace: *mut u8,
) -> Result<()> {
    let Plan { kernel, tiling, splits, block, workspace: bytes } = *plan;
    let mut take = |bytes: i64| {
        let part = if bytes == 0 { null_mut() } else { workspace };
        workspace = workspace.wrapping_add(bytes as usize);
        part
    };
    let copies_at = [take(bytes.q), take(bytes.k), take(bytes.v)];
    let promoted = take(bytes.promoted).cast::<f32>();
    let outputs = take(bytes.partials).cast::<f32>();
    let width = problem.width();
    let output_count = if splits > 1 { problem.queries.all * problem.heads() * splits * width } else { 0 };
    let statistics = outputs.wrapping_add(output_count as usize);
    let partials = Partials { splits: splits as i32, width: width as i32, statistics, outputs };
    let params = AttentionParams { attention, tiling, partials };
    let blocks = tiling.all_head_groups(problem.sequences) * tiling.tiles * splits;
    let variant = (problem.padded_dim() as i32, problem.half_type());
    let portable = |kernel, col_tiles| {
        reset_amax(queue, &attention)?;
        queue.launch(kernel, Grid { tiles: [blocks, col_tiles, 1], block }, &params)
    };
    let hopper = |hopper_kernel| {
        let (copies, params) = hopper_params(queue, problem, plan, params, copies_at, promoted)?;
        make_copies(queue, problem, kernel, &CopyParams { attention, copies })?;
        queue.launch(hopper_kernel, Grid { tiles: [params.blocks, 1, 1], block }, &params)
    };
    match kernel {
        Kernel::Plain => hopper(sm90_plain::WGMMA.of(variant)?),
        Kernel::Options => hopper(sm90_options::WGMMA.of(variant)?),
        Kernel::Strict => hopper(sm90_strict::WGMMA.of(variant)?),
        Kernel::Fast => hopper(sm90_fast::WGMMA.of((variant.0, DType::E4M3))?),
        Kernel::Decode if problem.kv_dtype.size() == 1 => portable(sm80_decode::DECODE_FP8.of(variant)?, 1),
        Kernel::Decode => portable(sm80_decode::DECODE.of(variant)?, 1),
        Kernel::MmaPlain => portable(sm80_plain::MMA.of(variant)?, 1),
        Kernel::MmaOptions => portable(sm80_options::MMA.of(variant)?, 1),
        Kernel::Simt => {
            let scores = if problem.needs_f64() { DType::F64 } else { DType::F32 };
            portable(simt::SIMT.of(scores)?, ceil_div(problem.head_dim, SIMT_COLS.into()))
        }
    }?;
    if splits == 1 {
        return Ok(());
    }
    let tiling = Tiling::new(problem.queries, problem.sequences, problem.heads(), 1, 1);
    let tiles =
        [tiling.all_head_groups(problem.sequences) * tiling.tiles, ceil_div(problem.head_dim, MERGE_COLS.into()), 1];
    let threads = 32 * ceil_div(splits, MERGE_SPLITS_PER_WARP.into()) as i32;
    queue.launch(&merge::MERGE, Grid::new(tiles, threads), &AttentionParams { tiling, ..params })
}

/// # Safety
/// As for [`run`].
unsafe fn make_copies(queue: &Queue, problem: &Problem, kernel: Kernel, params: &CopyParams) -> Result<()> {
    match params.copies.iter().map(|copy| copy.blocks).fold(0, i64::max) {
        0 => reset_amax(queue, &params.attention),
        blocks if kernel == Kernel::Fast => {
            queue.launch(&prepare::TRANSPOSE, Grid::new([blocks, 1, 1], problem.padded_dim() as i32), params)
        }
        blocks => {
            queue.launch(prepare::WIDEN.of(problem.half_type())?, Grid::new([blocks, 3, 1], COPY_THREADS), params)
        }
    }
}

/// The copies of q, k and v that go to those of the `places` that are not NULL, and the arguments of the Hopper kernel.
fn hopper_params(
    queue: &Queue,
    problem: &Problem,
    &Plan { kernel, tiling, splits, .. }: &Plan,
    mut common: AttentionParams,
    places: [*mut u8; 3],
    promoted: *mut f32,
) -> Result<([TensorCopy; 3], HopperParams)> {
    let a = &mut common.attention;
    let sequences = problem.sequences;
    let fast = kernel == Kernel::Fast;
    let (size, keys) = match kernel {
        Kernel::Fast => (1, TRANSPOSED_KEYS),
        Kernel::Options => (2, HOPPER_OPTIONS_BLOCK_N[problem.size_class()]),
        _ => (2, HOPPER_BLOCK_N[problem.size_class()]),
    };
    let mut copies = [NO_COPY; 3];
    let mut maps = [TensorMap::UNUSED; 3];
    let axis = |pitch: i64, length| Axis::unnamed(pitch / size, length);
    let v_tiling = problem.transposed_tiling();
    let sides = [
        (&mut a.q, problem.queries, problem.heads(), tiling.rows),
        (&mut a.k, problem.keys, problem.kv_heads, keys),
        (&mut a.v, problem.keys, problem.kv_heads, keys),
    ];
    for (i, (tensor, tokens, heads, rows)) in sides.into_iter().enumerate() {
        let to = Tensor { base: places[i], ..NO_COPY.to };
        let tiles = if fast && !to.base.is_null() {
            copies[i] =
                TensorCopy { to, tiling: v_tiling, blocks: v_tiling.all_head_groups(sequences) * v_tiling.tiles };
            let row = i64::from(keys);
            let axes = [axis(row, problem.head_dim), axis(row * problem.head_dim, copies[i].blocks), axis(0, 1)];
            TmaTensor::new(to.base, 1, row, axes, problem.padded_dim())
        } else {
            if !to.base.is_null() {
                let token = 2 * problem.width();
                let tiling = Tiling::new(tokens, sequences, heads, 1, WIDENED_TOKENS);
                let head = token * tokens.places();
                *tensor = Tensor { pitches: [if tokens.packed { 0 } else { heads * head }, head, token], ..to };
                copies[i] =
                    TensorCopy { to: *tensor, tiling, blocks: tiling.all_head_groups(sequences) * tiling.tiles };
            }
            let [sequence, head, token] = tensor.pitches;
            let axes = [axis(token, tokens.places()), axis(head, heads), axis(sequence, sequences)];
            TmaTensor::new(tensor.base, size, problem.head_dim, axes, rows.into())
        };
        maps[i] = queue.encode_tensor_map(&tiles)?;
    }
    let head_groups = tiling.all_head_groups(sequences) * splits;
    let resident = queue.device().multiprocessors;
    let paired = problem.triangular && !tiling.varlen && head_groups * tiling.tiles > resident;
    let units = head_groups * if paired { ceil_div(tiling.tiles, 2) } else { tiling.tiles };
    // Where only the GPU knows the lengths, its hardware scheduler balances the blocks.
    let blocks = if problem.ragged && promoted.is_null() { units } else { units.min(resident) };
    let tma_keys = problem.keys.places() as i32;
    Ok((copies, HopperParams { maps, common, units, blocks, paired, tma_keys, v_tiling, promoted }))
}
