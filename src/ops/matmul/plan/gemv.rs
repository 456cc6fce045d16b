//! The GEMV's tiles.

use super::launch::{KTile, Kernel, Plan};
use crate::base::Verdict;
use crate::base::extent::ceil_div;
use crate::format::FusedDecoder;
use crate::ops::matmul::params::*;
use crate::ops::matmul::problem::Problem;
use crate::ops::matmul::steps::Fused;
use crate::runtime::{Block, Device};

/// Its widest tile, two n-tiles. Beyond it the GEMV reads the weight more than once.
pub const MAX_TOKENS: i64 = 16;

/// Whether it beats the kernels for many tokens. Those take longer to start, and split K only through a workspace or a
/// cluster.
pub fn is_preferred(problem: &Problem, device: &Device) -> bool {
    /// The steps of a row tile and a k-tile that a multiprocessor does in about the time that they lose.
    const MAX_STEPS: i64 = 36;
    /// `wgmma` loses less, unless it needs passes for steps that the GEMV would fuse.
    const MAX_STEPS_ON_HOPPER: i64 = 16;
    /// Without split-K, too few of their tiles would be busy up to this.
    const MAX_TOKENS_WITHOUT_SPLIT_K: i64 = 128;
    /// With a dense weight it starts sooner than GEMM, but beyond both of these falls behind.
    const MAX_DENSE_VALUES: i64 = 1 << 25;
    const MAX_DENSE_TOKENS: i64 = 2;
    /// From this many tokens for each dense expert on, GEMM wins even against fused steps. It has its own gate and gather.
    const MIN_GEMM_EXPERT_TOKENS: i64 = 4;

    let tokens = problem.typical_tokens();
    let Ok(decoder) = problem.decoder else {
        let rows = problem.n.iter().sum::<i64>().saturating_mul(problem.busy_experts());
        let is_short = rows.saturating_mul(problem.k) <= MAX_DENSE_VALUES;
        let beats_gemm = is_short || problem.m <= MAX_DENSE_TOKENS;
        let has_busy_experts = problem.experts.is_some() && tokens >= MIN_GEMM_EXPERT_TOKENS;
        return tokens <= MAX_TOKENS && (beats_gemm || (problem.fusable != Fused::default() && !has_busy_experts));
    };
    let tiles = problem.row_tiles(GEMV_TILE_ROWS.into()).saturating_mul(problem.typical_token_tiles(MAX_TOKENS));
    let max_steps = if device.hopper && problem.fusable == Fused::default() { MAX_STEPS_ON_HOPPER } else { MAX_STEPS };
    let is_small = tiles.saturating_mul(problem.k_tiles(decoder)) <= max_steps * device.multiprocessors;
    let cannot_split = !device.hopper && problem.workspace == 0 && problem.experts.is_none();
    tokens <= MAX_TOKENS
        || is_small
        || (cannot_split
            && tokens <= MAX_TOKENS_WITHOUT_SPLIT_K
            && 2 * problem.row_tiles(i64::from(FUSED_THREADS) / 2) * ceil_div(tokens, 32) < device.multiprocessors)
}

/// A GEMV CTA's time, in eighths of a step. `pairs` are the pairs of tokens that its accumulators have room for.
fn cta_time(k_tiles: i64, row_tiles: i64, pairs: i64, splits: i64) -> i64 {
    const STEP: i64 = 8;
    /// Loading one k-tile of a pair of tokens.
    const LOAD_X: i64 = 2;
    /// Reducing one row tile's partial accumulators for a pair of tokens.
    const REDUCE: i64 = 2;
    /// The prologue and the epilogue, and what each CTA of the cluster adds to them.
    const FIXED: i64 = 300;
    const PER_SPLIT: i64 = 120;

    let mainloop = k_tiles * (STEP * row_tiles + LOAD_X * pairs) / splits;
    let reduction = REDUCE * row_tiles * pairs * splits;
    mainloop + reduction + FIXED + PER_SPLIT * splits
}

pub fn plan(problem: &Problem, device: &Device, decoder: Option<FusedDecoder>, use_tma: bool) -> Verdict<Plan> {
    /// The N of `mma.sync`.
    const N_TILE: i64 = 8;
    /// With so many experts for each token, few tokens share one, and tiles of one token seldom read a weight twice.
    const EXPERTS_PER_TOKEN: i64 = 8;
    /// Bounds the search.
    const MAX_ROW_TILES: i64 = 16;
    /// Keeps the model's products within 64 bits.
    const MAX_CLUSTERS: i64 = 1 << 32;
    /// The kernel counts in 32 bits.
    const MAX_SIZE: i64 = 1 << 30;
    /// One row's f32 accumulators for a pair of tokens.
    const PAIR_BYTES: i64 = 8;

    if problem.n.iter().chain([&problem.m, &problem.experts.unwrap_or(1)]).any(|&size| size >= MAX_SIZE) {
        return Err("m, the experts or a weight's rows are 2^30 or more");
    }
    let is_lone = problem.m == 1 || problem.experts.is_some_and(|experts| problem.m <= experts / EXPERTS_PER_TOKEN);
    let tokens = match problem.typical_tokens() {
        _ if is_lone && decoder.is_some_and(FusedDecoder::has_one_token_kernel) => 1,
        ..=N_TILE => N_TILE,
        _ => MAX_TOKENS,
    };
    let warps = if use_tma { GEMV_SM90_WARPS } else { GEMV_SM80_WARPS };
    let max_splits = if use_tma && !problem.fusable.norm { 2 } else { 1 };
    // A CTA takes the same rows of a gate's two weights, which is as much work as one with twice the K.
    let weights = 1 + i64::from(problem.gates_two);
    let problem = &Problem { n: if problem.gates_two { [problem.n[0], 0, 0, 0] } else { problem.n }, ..*problem };
    let pairs = (ceil_div(problem.m.clamp(1, tokens), 2) as u64).next_power_of_two() as i64;
    let tile_rows = i64::from(GEMV_TILE_ROWS);
    let token_tiles = problem.typical_token_tiles(tokens);
    let k_tile = KTile::of(decoder);
    let k_tiles = ceil_div(problem.k, k_tile.values);
    let shared_bytes = |tiles: i64| {
        let partials = i64::from(warps) * tiles * tile_rows * pairs * PAIR_BYTES;
        i64::from(GEMV_PIPELINES_OFFSET) + i64::from(warps * GEMV_STAGES) * tile_rows * k_tile.bytes + partials
    };
    let time = |&(tiles, splits): &(i64, i64)| {
        let clusters = problem.row_tiles(tiles * tile_rows).saturating_mul(token_tiles).min(MAX_CLUSTERS);
        let waves = ceil_div(clusters * splits, device.multiprocessors);
        waves * cta_time(weights * k_tiles, tiles, pairs, splits)
    };
    // Once a wave holds all the CTAs, more rows for each only take longer.
    let all_tiles = problem.row_tiles(tile_rows).saturating_mul(token_tiles);
    let is_one_wave = |tiles: i64| {
        let clusters = device.multiprocessors / max_splits;
        all_tiles <= tiles * clusters && problem.row_tiles(tiles * tile_rows) * token_tiles <= clusters
    };
    let (tiles, splits) = (1..=MAX_ROW_TILES)
        .take_while(|&tiles| shared_bytes(tiles) <= device.shared_bytes && (tiles == 1 || !is_one_wave(tiles - 1)))
        .flat_map(|tiles| (1..=max_splits).map(move |splits| (tiles, splits)))
        .min_by_key(time)
        .ok_or("its tables do not fit in shared memory")?;

    let peers = i64::from(warps) / weights;
    let workers = peers * splits;
    // A warp loads x for each k-tile that it meets. With many tokens that costs more than to leave a few warps idle.
    let tail_k_tiles = k_tiles % workers;
    let is_x_costly = use_tma && decoder.is_some() && problem.typical_tokens() > N_TILE / 2;
    let lot_steps = if is_x_costly && 2 * tail_k_tiles > workers { tiles } else { 1 };
    let mut clusters = 0;
    let first_clusters = problem.n.map(|n| {
        let first = if n > 0 { clusters as u32 } else { u32::MAX };
        clusters += ceil_div(n, tiles * tile_rows);
        first
    });
    let shape = GemvShape {
        rows: (tiles * tile_rows) as i32,
        first_clusters,
        cluster_shift: splits.ilog2() as i32,
        peers: peers as i32,
        worker_shift: workers.ilog2() as i32,
        pass_steps: (k_tiles / workers * tiles) as i32,
        tail_lots: (tail_k_tiles * tiles / lot_steps) as u32,
        lot_steps: lot_steps as u32,
        first_tail_k_tile: (k_tiles - tail_k_tiles) as i32,
        reciprocal_tiles: ceil_div(1 << GEMV_RECIPROCAL_SHIFT, tiles) as u32,
        pair_shift: pairs.ilog2() as i32,
    };
    // Decoders that need few registers, and dense weights, would leave room for a second CTA.
    let stands_alone = device.pdl && clusters * splits * problem.token_tiles(tokens) <= device.multiprocessors;
    let shared_bytes =
        if stands_alone { device.shared_bytes_limiting_to(1, shared_bytes(tiles)) } else { shared_bytes(tiles) as u32 };
    let block = Block { threads: 32 * warps as u32, shared_bytes, cluster: splits as u32 };
    Ok(Plan::tiled_by(problem, Kernel::Gemv { decoder, tokens, shape, use_tma }, tiles * tile_rows, tokens, block))
}
