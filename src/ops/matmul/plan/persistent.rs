//! The tiles and stages of the fused kernels for many tokens.

use super::cost::{Family, Work, fastest};
use super::launch::{Kernel, Plan, SplitK, Tiling};
use crate::base::Verdict;
use crate::base::extent::ceil_div;
use crate::format::FusedDecoder;
use crate::ops::matmul::params::*;
use crate::ops::matmul::problem::Problem;
use crate::runtime::Device;

/// The scheduler counts tiles in 32 bits.
const MAX_TILES: i64 = 1 << 30;
const TOO_MANY_TILES: &str = "it has 2^30 tiles or more";
/// A token's values in a panel of x.
const X_ROW_BYTES: i64 = 2 * STAGE_K as i64;
const MIN_STAGES: i64 = FUSED_MIN_STAGES as i64;

/// The workspace that serves any plan for `m` tokens or fewer.
pub fn workspace_bytes(m: i64, device: &Device) -> i64 {
    // The widest tile of `mma_fused` has twice the rows of the others.
    let tokens = (2 * (m as u64).next_multiple_of(32) as i64).min(WGMMA_WIDE_TOKENS.into());
    Tiling::flag_bytes(device.multiprocessors) + 4 * device.multiprocessors * i64::from(WGMMA_ROWS) * tokens
}

/// A compiled kernel.
#[derive(Clone, Copy)]
struct Shape {
    family: Family,
    rows: i64,
    kernel_tokens: i64,
    /// The warps that split K within a CTA.
    k_warps: i64,
}

/// The ways to split K for tiles of one shape.
fn tilings(
    problem: &Problem,
    device: &Device,
    decoder: FusedDecoder,
    shape: Shape,
) -> impl Iterator<Item = Work> + use<> {
    let Shape { family, rows, kernel_tokens, k_warps } = shape;
    // A query plans an empty product too.
    let k_tiles = problem.k_tiles(decoder).max(1);
    let typical = problem.typical_tokens();
    let per_expert = ceil_div(problem.padded_tokens(), kernel_tokens);
    let tile_tokens = if problem.experts.is_some() { kernel_tokens } else { ceil_div(typical, per_expert) };
    let row_tiles = problem.row_tiles(rows);
    let max_tiles = row_tiles.saturating_mul(problem.token_tiles(tile_tokens)).max(1);
    let tiles = row_tiles.saturating_mul(per_expert * problem.busy_experts()).clamp(1, max_tiles.min(MAX_TILES));
    let Device { multiprocessors, clusters, .. } = *device;

    // Splits of about equal length that fill the GPU, and half as many.
    let even = |splits: i64| ceil_div(k_tiles, ceil_div(k_tiles, splits.max(1)));
    let most = even(multiprocessors / tiles);
    let half = even(most / 2);
    let workspace = problem.workspace;
    let clusters = move |splits: i64| clusters[splits as usize - 1];
    let fits = |&splits: &i64| clusters(splits) >= tiles;
    let in_cluster = even((2..=most.min(device.clusters.len() as i64)).rev().find(fits).unwrap_or(1));
    let choices = [
        Some((SplitK::None, multiprocessors.min(max_tiles))),
        (tiles % multiprocessors != 0 && tiles * k_tiles > multiprocessors && most * tiles != multiprocessors)
            .then_some((SplitK::StreamK, multiprocessors)),
        (most > 1).then_some((SplitK::StreamK, most * tiles)),
        (half > 1).then_some((SplitK::StreamK, half * tiles)),
        (in_cluster > 1).then_some((SplitK::Cluster(in_cluster), in_cluster * max_tiles.min(MAX_TILES))),
        (in_cluster > 2).then_some((SplitK::Cluster(2), 2 * max_tiles.min(MAX_TILES))),
    ];
    let work = choices.into_iter().flatten().map(move |(split, ctas)| Work {
        family,
        tiling: Tiling { rows, kernel_tokens, tokens: tile_tokens, split, ctas },
        tiles,
        k_tiles,
        steps_per_k_tile: decoder.block_k() / 16 / k_warps,
        multiprocessors,
        resident_clusters: if let SplitK::Cluster(splits) = split { clusters(splits) } else { 0 },
    });
    work.filter(move |work| max_tiles < MAX_TILES && work.tiling.workspace_bytes() <= workspace)
}

fn wgmma_shapes(problem: &Problem, decoder: FusedDecoder) -> impl Iterator<Item = Shape> + use<> {
    /// With more, tiles that the decoding bounds never win.
    const MAX_NARROW_TILES: i64 = 8;

    let widths: &[i64] = match problem.transposed {
        false if decoder.is_lean() => &[32, 64, 128, 160, 192, 224, 256],
        false if decoder == FusedDecoder::Mx => &[32, 64, 128, 192, 256],
        _ => &[32, 64, 128, 256],
    };
    let tokens = problem.typical_tokens();
    worthwhile(problem, widths)
        .filter(move |&width| width > 128 || tokens <= MAX_NARROW_TILES * width)
        .map(|kernel_tokens| Shape { family: Family::Wgmma, rows: WGMMA_ROWS.into(), kernel_tokens, k_warps: 1 })
}

/// Leaves out each width that needs as many tiles as the one before.
fn worthwhile(problem: &Problem, widths: &'static [i64]) -> impl Iterator<Item = i64> + use<> {
    let tokens = problem.padded_tokens();
    let needs_fewer = move |pair: &&[i64]| ceil_div(tokens, pair[1]) < ceil_div(tokens, pair[0]);
    widths[..1].iter().copied().chain(widths.windows(2).filter(needs_fewer).map(|pair| pair[1]))
}

/// Split-K sets the order of accumulation, so an invariant call always takes the cluster that suits a few tokens.
fn invariant_tiling(problem: &Problem, device: &Device, decoder: FusedDecoder) -> Option<Tiling> {
    const FEW_TOKENS: i64 = 16;

    let few = Problem { m: FEW_TOKENS * problem.experts.unwrap_or(1), workspace: 0, ..*problem };
    let split = fastest(wgmma_shapes(&few, decoder).flat_map(|shape| tilings(&few, device, decoder, shape)))?.split;
    let shapes = wgmma_shapes(problem, decoder);
    let unsplit = shapes
        .flat_map(|shape| tilings(problem, device, decoder, shape).take(1))
        .filter(|work| work.tiling.split == SplitK::None);
    fastest(unsplit.map(|work| {
        let SplitK::Cluster(splits) = split else { return work };
        let ctas = splits * problem.row_tiles(work.tiling.rows) * problem.token_tiles(work.tiling.tokens);
        Work {
            tiling: Tiling { split, ctas, ..work.tiling },
            resident_clusters: device.clusters[splits as usize - 1],
            ..work
        }
    }))
    .filter(|tiling| tiling.ctas < MAX_TILES)
}

fn table_bytes(decoder: FusedDecoder) -> i64 {
    if decoder.has_tables() { TABLE_BYTES.into() } else { 0 }
}

/// A k-tile of nibbles has twice the rows of one of bytes, and up to twice the scales in each.
fn transposed_scale_bytes(decoder: FusedDecoder) -> i64 {
    i64::from(TRANSPOSED_SCALE_BYTES) * if decoder.bits() == 4 { 4 } else { 1 }
}

pub fn wgmma(problem: &Problem, device: &Device, decoder: FusedDecoder) -> Verdict<Plan> {
    /// A stage of the weight meets up to four panels of x. With this many, both pipelines reach about as far along K.
    const PANELS_PER_WEIGHT_STAGE: i64 = 3;
    /// More would queue in memory ahead of the scales and x, which are needed sooner.
    const MAX_WEIGHT_STAGES: i64 = 3;
    /// Of a cluster's reduction: a warp's accumulators for 32 tokens.
    const BLOCK_BYTES: i64 = 2048;
    /// With experts, x comes in boxes of this many tokens.
    const EXPERT_BOX_TOKENS: i64 = 32;

    let use_tma = problem.tma_compatible && problem.x_in_vectors && problem.weight_in_vectors;
    let tiling = match problem.invariant {
        true => invariant_tiling(problem, device, decoder),
        false => fastest(wgmma_shapes(problem, decoder).flat_map(|shape| tilings(problem, device, decoder, shape))),
    };
    let tiling = tiling.ok_or(TOO_MANY_TILES)?;

    let table_bytes = table_bytes(decoder) + if problem.transposed { transposed_scale_bytes(decoder) } else { 0 };
    let room = device.shared_bytes - table_bytes - i64::from(WGMMA_CONTROL_BYTES);
    let weight_stage = tiling.rows * decoder.k_tile_bytes();
    let x_panel = tiling.kernel_tokens * X_ROW_BYTES;
    let panels = 1 + i64::from(!problem.transposed && tiling.kernel_tokens <= WGMMA_TWO_PANEL_TOKENS.into());
    let x_stage = panels * x_panel;
    let weight_stages = room / (weight_stage + PANELS_PER_WEIGHT_STAGE * x_panel);
    let weight_stages = weight_stages.clamp(MIN_STAGES, MAX_WEIGHT_STAGES);
    let x_offset = table_bytes + weight_stages * weight_stage;
    let x_stages = ((room - weight_stages * weight_stage) / x_stage).min(WGMMA_MAX_STAGES.into());
    // A cluster's reduction goes over the tables and the stages.
    let control_offset = x_offset + x_stages * x_stage;
    let reduction_bytes = 4 * tiling.partial_floats() + device.clusters.len() as i64 * BLOCK_BYTES;
    if x_stages < MIN_STAGES || control_offset < reduction_bytes {
        return Err("its stages do not fit in shared memory");
    }

    let shape = WgmmaShape {
        bits: decoder.bits() as i32,
        table_bytes: table_bytes as i32,
        weight_stages: weight_stages as i32,
        weight_stage_bytes: weight_stage as i32,
        x_offset: x_offset as i32,
        x_stages: x_stages as i32,
        x_stage_bytes: x_stage as i32,
        x_panel_bytes: x_panel as i32,
        pass_k: if panels > 1 && decoder.is_unrolled() { decoder.block_k() as i32 } else { WGMMA_PASS_K },
        control_offset: control_offset as i32,
        x_box_tokens: if problem.experts.is_some() { EXPERT_BOX_TOKENS } else { tiling.tokens } as i32,
    };
    let kernel = match problem.transposed {
        true => Kernel::Transposed { decoder, tiling, shape },
        false => Kernel::Wgmma { decoder, tiling, shape, use_tma },
    };
    Ok(Plan::persistent(kernel, tiling, WGMMA_THREADS, control_offset + i64::from(WGMMA_CONTROL_BYTES)))
}

pub fn mma_fused(problem: &Problem, device: &Device, decoder: FusedDecoder) -> Verdict<Plan> {
    let device = &Device { clusters: Default::default(), ..*device };
    let k_warps = |tokens: i64| if tokens == i64::from(MMA_FUSED_WIDEST_TOKENS) { 1 } else { 2 };
    let widths =
        worthwhile(problem, if decoder.is_lean() { &[32, 64, MMA_FUSED_WIDEST_TOKENS as i64] } else { &[32, 64] });
    let shapes = widths.map(|kernel_tokens| {
        let k_warps = k_warps(kernel_tokens);
        Shape { family: Family::MmaFused, rows: i64::from(FUSED_THREADS) / k_warps, kernel_tokens, k_warps }
    });
    let tiling = fastest(shapes.flat_map(|shape| tilings(problem, device, decoder, shape))).ok_or(TOO_MANY_TILES)?;

    let stage_bytes = k_warps(tiling.kernel_tokens) * tiling.kernel_tokens * 2 * i64::from(MMA_FUSED_STAGE_K);
    let fixed_bytes = i64::from(SEGMENT_BYTES) + table_bytes(decoder);
    let stages = ((device.shared_bytes - fixed_bytes) / stage_bytes).min(MMA_FUSED_MAX_STAGES.into());
    if stages < MIN_STAGES {
        return Err("its stages do not fit in shared memory");
    }
    let shape = MmaFusedShape {
        table_bytes: table_bytes(decoder) as i32,
        stages: stages as i32,
        stage_bytes: stage_bytes as u32,
    };
    Ok(Plan::persistent(
        Kernel::MmaFused { decoder, tiling, shape },
        tiling,
        FUSED_THREADS,
        fixed_bytes + stages * stage_bytes,
    ))
}
