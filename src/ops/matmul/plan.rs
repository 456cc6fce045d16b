//! Which matmul solver runs, and with what tiles.

use super::cpu;
use super::params::*;
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::format::FusedDecoder;
use crate::runtime::{Block, Device, Grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// `use_tma` loads the weight by TMA, and otherwise by `cp.async`.
    Gemv {
        decoder: FusedDecoder,
        tokens: i64,
        shape: GemvShape,
        use_tma: bool,
    },
    Wgmma {
        decoder: FusedDecoder,
        tokens: i64,
        shape: WgmmaShape,
        use_tma: bool,
    },
    Mma,
    SimtFew,
    SimtMany,
}

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    /// GEMM makes its own.
    Gemm,
    /// A block, or a cluster, takes `tile_rows` of a weight's rows.
    Launch { kernel: Kernel, tile_rows: i64, grid: Grid },
}

/// The GEMV's widest tile, two n-tiles. Beyond it the GEMV reads the weight more than once, and `wgmma` does not.
const GEMV_MAX_TOKENS: i64 = 16;
/// Up to one tile of `mma`, decoding in registers outweighs reading the weight again.
const GEMV_BEATS_MMA_TOKENS: i64 = 128;
/// Beyond this, a tile that decodes each weight once beats a warp for each row.
const SIMT_FEW_MAX_TOKENS: i64 = 16;

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = cpu::plan::Plan;
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"stream_tma",
                plan: |p, device| gemv(p, device, hopper(p, device)?, true),
                preferred: |p, _| p.typical_tokens() <= GEMV_MAX_TOKENS,
            },
            GpuSolver { name: c"wgmma", plan: wgmma, preferred: always },
            GpuSolver {
                name: c"stream",
                plan: |p, device| gemv(p, device, fused(p, device)?, false),
                preferred: |p, _| p.typical_tokens() <= GEMV_BEATS_MMA_TOKENS,
            },
            GpuSolver { name: c"mma", plan: mma, preferred: always },
            GpuSolver { name: c"simt", plan: simt, preferred: always },
            GpuSolver { name: c"gemm", plan: |p, _| p.check_gemm().map(|()| Plan::Gemm), preferred: always },
        ],
        cpu: cpu::plan::SOLVERS,
        per_isa: Some(cpu::plan::PER_ISA),
    };
}

fn check_quantized(problem: &Problem) -> Verdict<()> {
    if problem.dense { Err("the weight is dense") } else { Ok(()) }
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    check_quantized(problem)?;
    if problem.dtype == DType::F32 {
        Err("x is f32, which tensor cores would narrow")
    } else {
        device.check_tensor_cores()
    }
}

/// What the kernels that decode in registers need.
fn fused(problem: &Problem, device: &Device) -> Verdict<FusedDecoder> {
    let decoder = check_tensor_cores(problem, device).and(problem.decoder)?;
    match problem {
        Problem { invariant: true, .. } => Err("its order of accumulation varies with m, and batch_invariant is set"),
        Problem { x_in_vectors: false, .. } => Err("x or its row stride is not a multiple of 16 bytes"),
        _ => Ok(decoder),
    }
}

fn k_tiles(problem: &Problem, decoder: FusedDecoder) -> i64 {
    ceil_div(problem.k, decoder.block_k())
}

fn launch(problem: &Problem, kernel: Kernel, tile_rows: i64, tokens: i64, block: Block) -> Plan {
    let tiles = [problem.row_tiles(tile_rows) * i64::from(block.cluster), problem.token_tiles(tokens), 1];
    Plan::Launch { kernel, tile_rows, grid: Grid { tiles, block } }
}

/// A GEMV CTA's time, in eighths of a step. `pairs` are the pairs of tokens that its accumulators have room for.
fn gemv_cta_time(k_tiles: i64, row_tiles: i64, pairs: i64, splits: i64) -> i64 {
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

fn gemv(problem: &Problem, device: &Device, decoder: FusedDecoder, use_tma: bool) -> Verdict<Plan> {
    /// The N of `mma.sync`.
    const N_TILE: i64 = 8;
    /// Bounds the search.
    const MAX_ROW_TILES: i64 = 16;
    /// Keeps the model's products within 64 bits.
    const MAX_CLUSTERS: i64 = 1 << 32;
    /// One row's f32 accumulators for a pair of tokens.
    const PAIR_BYTES: i64 = 8;

    let tokens = if problem.typical_tokens() <= N_TILE { N_TILE } else { GEMV_MAX_TOKENS };
    let warps = if use_tma { GEMV_SM90_WARPS } else { GEMV_SM80_WARPS };
    let max_splits = if use_tma { 2 } else { 1 };
    let pairs = (ceil_div(problem.m.clamp(1, tokens), 2) as u64).next_power_of_two() as i64;
    let tile_rows = i64::from(GEMV_TILE_ROWS);
    let token_tiles = problem.typical_token_tiles(tokens);
    let k_tiles = k_tiles(problem, decoder);
    let shared_bytes = |tiles: i64| {
        let partials = i64::from(warps) * tiles * tile_rows * pairs * PAIR_BYTES;
        i64::from(GEMV_PIPELINES_OFFSET)
            + i64::from(warps * GEMV_STAGES) * tile_rows * decoder.k_tile_bytes()
            + partials
    };
    let time = |&(tiles, splits): &(i64, i64)| {
        let clusters = problem.row_tiles(tiles * tile_rows).saturating_mul(token_tiles).min(MAX_CLUSTERS);
        let waves = ceil_div(clusters * splits, device.multiprocessors);
        waves * gemv_cta_time(k_tiles, tiles, pairs, splits)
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

    let workers = i64::from(warps) * splits;
    let shape = GemvShape {
        tiles: tiles as i32,
        cluster_splits: splits as i32,
        worker_shift: workers.ilog2() as i32,
        passes: (k_tiles / workers) as i32,
        tail_k_tiles: (k_tiles % workers) as i32,
        pair_shift: pairs.ilog2() as i32,
    };
    let block = Block { threads: 32 * warps as u32, shared_bytes: shared_bytes(tiles) as u32, cluster: splits as u32 };
    Ok(launch(problem, Kernel::Gemv { decoder, tokens, shape, use_tma }, tiles * tile_rows, tokens, block))
}

/// What those that also use TMA need.
fn hopper(problem: &Problem, device: &Device) -> Verdict<FusedDecoder> {
    let decoder = fused(problem, device)?;
    if !problem.tma_compatible {
        return Err("x's rows overlap, or a size is beyond TMA's limits");
    }
    device.check_hopper().map(|()| decoder)
}

#[derive(Clone, Copy)]
struct WgmmaTile {
    tokens: i64,
    /// Split-K among the CTAs of a cluster.
    splits: i64,
}

/// A `wgmma` CTA's cycles, by a model fitted on an H200.
fn wgmma_cta_cycles(k_tiles: i64, decoder: FusedDecoder, WgmmaTile { tokens, splits }: WgmmaTile) -> i64 {
    /// The K of one MMA.
    const MMA_K: i64 = 16;
    /// Decoding an MMA's A fragments. Half of the MMA's own time, a cycle a token, does not hide behind it.
    const DECODE: i64 = 108;
    /// What an MMA takes beyond a cycle a token.
    const MMA_OVERHEAD: i64 = 16;
    const PROLOGUE: i64 = 4000;
    const EPILOGUE_PER_TOKEN: i64 = 10;
    /// The cluster's barriers, and reading each CTA's accumulators.
    const CLUSTER_SYNC: i64 = 2500;
    const REDUCE_PER_SPLIT: i64 = 500;

    let mmas_per_k_tile = decoder.block_k() / MMA_K;
    // Decoding bounds the narrow tiles, and the tensor cores the widest.
    let per_mma = (DECODE + tokens / 2).max(tokens + MMA_OVERHEAD);
    let mainloop = ceil_div(k_tiles, splits) * mmas_per_k_tile * per_mma;
    let reduction = if splits > 1 { CLUSTER_SYNC + REDUCE_PER_SPLIT * splits } else { 0 };
    PROLOGUE + mainloop + reduction + EPILOGUE_PER_TOKEN * tokens
}

/// The tile that the model finds fastest, perhaps among those with a given split-K.
fn wgmma_tile(problem: &Problem, device: &Device, decoder: FusedDecoder, splits: Option<i64>) -> Option<WgmmaTile> {
    const COMPILED_TOKENS: [i64; 4] = [32, 64, 128, 256];
    /// Keeps the model's products within 64 bits.
    const MAX_CLUSTERS: i64 = 1 << 36;

    // Experts' token counts vary, and one that overflows its tile reads its weight twice, so allow half as many again.
    let padded = Problem { m: problem.m + problem.experts.map_or(0, |_| problem.m / 2), ..*problem };
    let k_tiles = k_tiles(problem, decoder);
    let row_tiles = problem.row_tiles(WGMMA_ROWS.into());
    let resident = |tile: &WgmmaTile| device.clusters[tile.splits as usize - 1];
    let cycles = |tile: &WgmmaTile| {
        let clusters = row_tiles.saturating_mul(padded.typical_token_tiles(tile.tokens)).min(MAX_CLUSTERS);
        ceil_div(clusters, resident(tile)) * wgmma_cta_cycles(k_tiles, decoder, *tile)
    };
    let max_splits = k_tiles.min(device.clusters.len() as i64);
    COMPILED_TOKENS
        .into_iter()
        // Once a tile holds all the tokens, a wider one only takes longer.
        .take_while(|&tokens| tokens == COMPILED_TOKENS[0] || tokens / 2 < padded.typical_tokens())
        .flat_map(|tokens| (1..=max_splits).map(move |splits| WgmmaTile { tokens, splits }))
        .filter(|tile| resident(tile) > 0 && splits.is_none_or(|only| tile.splits == only))
        .min_by_key(cycles)
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    /// Split-K sets the order of accumulation, so an invariant call always takes the one that suits this many tokens.
    const INVARIANT_TOKENS: i64 = 16;
    /// A token's 64 values in a stage of x.
    const X_ROW_BYTES: i64 = 128;
    /// A stage of the weight meets up to four of x. With this many for each, both pipelines reach about as far along K.
    const X_STAGES_PER_WEIGHT_STAGE: i64 = 3;
    const MIN_STAGES: i64 = 2;

    let at_any_address = || check_tensor_cores(problem, device).and(device.check_hopper()).and(problem.decoder);
    let decoder = if problem.invariant { at_any_address()? } else { hopper(problem, device)? };
    let use_tma = problem.tma_compatible && problem.x_in_vectors && problem.weight_in_vectors;
    let few = Problem { m: INVARIANT_TOKENS * problem.experts.unwrap_or(1), ..*problem };
    let fixed_splits = problem.invariant.then(|| Some(wgmma_tile(&few, device, decoder, None)?.splits)).flatten();
    let WgmmaTile { tokens, splits } =
        wgmma_tile(problem, device, decoder, fixed_splits).ok_or("no cluster fits on this GPU")?;

    let room = device.shared_bytes - i64::from(TABLE_BYTES + WGMMA_BARRIER_BYTES);
    let weight_stage = i64::from(WGMMA_ROWS) * decoder.k_tile_bytes();
    let x_stage = tokens * X_ROW_BYTES;
    let weight_stages = room / (weight_stage + X_STAGES_PER_WEIGHT_STAGE * x_stage);
    let weight_stages = weight_stages.clamp(MIN_STAGES, WGMMA_MAX_STAGES.into());
    let x_stages = ((room - weight_stages * weight_stage) / x_stage).min(WGMMA_MAX_STAGES.into());
    let barriers_offset = i64::from(TABLE_BYTES) + weight_stages * weight_stage + x_stages * x_stage;
    // The epilogue stages the accumulators over the tables and the stages.
    let staging_bytes = tokens * i64::from(WGMMA_STAGING_PITCH) * DType::F32.size();
    if x_stages < MIN_STAGES || barriers_offset < staging_bytes {
        return Err("its stages do not fit in shared memory");
    }

    let shape = WgmmaShape {
        cluster_splits: splits as i32,
        bits: decoder.bits() as i32,
        k_tiles: k_tiles(problem, decoder) as i32,
        weight_stages: weight_stages as i32,
        x_stages: x_stages as i32,
        barriers_offset: barriers_offset as i32,
    };
    let block = Block {
        threads: WGMMA_THREADS as u32,
        shared_bytes: (shape.barriers_offset + WGMMA_BARRIER_BYTES) as u32,
        cluster: splits as u32,
    };
    Ok(launch(problem, Kernel::Wgmma { decoder, tokens, shape, use_tma }, WGMMA_ROWS.into(), tokens, block))
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    let block = Block { threads: MMA_THREADS as u32, shared_bytes: MMA_SHARED_BYTES as u32, cluster: 1 };
    Ok(launch(problem, Kernel::Mma, MMA_ROWS.into(), MMA_TOKENS.into(), block))
}

fn simt(problem: &Problem, _: &Device) -> Verdict<Plan> {
    check_quantized(problem)?;
    let block = Block { threads: SIMT_THREADS as u32, shared_bytes: 0, cluster: 1 };
    Ok(if problem.typical_tokens() <= SIMT_FEW_MAX_TOKENS && !problem.invariant {
        launch(problem, Kernel::SimtFew, (SIMT_THREADS / 32).into(), SIMT_FEW_TOKENS.into(), block)
    } else {
        launch(problem, Kernel::SimtMany, SIMT_TILE.into(), SIMT_TILE.into(), block)
    })
}

/// The grid that gathers `m` rows of x into a weight's order of columns.
#[cfg(feature = "cuda")]
pub fn reorder(m: i64, k: i64, device: &Device) -> Grid {
    /// Enough to hide the latency.
    const BLOCKS_PER_SM: i64 = 2;
    /// With fewer, copying a row into each of its blocks' shared memory costs more than it saves.
    const MIN_STAGED_TOKENS: i64 = 32;

    let per_token = ceil_div(BLOCKS_PER_SM * device.multiprocessors, m).min(ceil_div(k / 4, REORDER_THREADS.into()));
    let row_bytes = 2 * k;
    let shared_bytes = if m >= MIN_STAGED_TOKENS && row_bytes <= device.shared_bytes { row_bytes as u32 } else { 0 };
    Grid { tiles: [per_token, m, 1], block: Block { threads: REORDER_THREADS as u32, shared_bytes, cluster: 1 } }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(m: i64, n: i64, k: i64) -> Problem {
        Problem {
            dtype: DType::BF16,
            m,
            k,
            n: [n, 0, 0, 0],
            experts: None,
            dense: false,
            weight_in_elements: true,
            x_in_vectors: true,
            tma_compatible: true,
            weight_in_vectors: true,
            decoder: Ok(FusedDecoder::Absmax),
            invariant: false,
            quantize_x: false,
            reorders: false,
        }
    }

    fn chosen(problem: Problem, device: Device) -> &'static str {
        Problem::SOLVERS.on_gpu(&problem, &device, None).unwrap().0.to_str().unwrap()
    }

    #[test]
    fn each_gpu_changes_solver_at_its_thresholds() {
        let by_tokens = |device| [1, 16, 17, 128, 129].map(|m| chosen(problem(m, 14336, 4096), device));
        assert_eq!(by_tokens(Device::H100), ["stream_tma", "stream_tma", "wgmma", "wgmma", "wgmma"]);
        for device in [Device::A100, Device::RTX_4090, Device::B200, Device { hopper: false, ..Device::H100 }] {
            assert_eq!(by_tokens(device), ["stream", "stream", "stream", "stream", "mma"]);
        }
        assert_eq!(by_tokens(Device::T4), ["simt"; 5]);
    }

    #[test]
    fn what_the_fused_kernels_refuse_still_runs() {
        let base = problem(1, 64, 64);
        assert_eq!(chosen(Problem { tma_compatible: false, ..base }, Device::H100), "stream");
        assert_eq!(chosen(Problem { x_in_vectors: false, ..base }, Device::H100), "mma");
        assert_eq!(chosen(Problem { decoder: Err("odd"), ..base }, Device::H100), "mma");
        assert_eq!(chosen(Problem { dtype: DType::F32, ..base }, Device::H100), "simt");
    }

    #[test]
    fn every_gpu_gives_a_dense_weight_to_gemm() {
        for (m, dtype) in [(1, DType::BF16), (500, DType::F16), (9, DType::F32)] {
            let dense = Problem { dtype, dense: true, decoder: Err("dense"), ..problem(m, 64, 64) };
            assert_eq!(Device::ALL.map(|device| chosen(dense, device)), ["gemm"; 5]);
        }
    }

    #[test]
    fn every_plan_fits_its_gpu_and_covers_its_problem() {
        let sizes = [1, 9, 100, 4096, 1 << 29];
        let shapes = sizes
            .into_iter()
            .flat_map(|m| sizes.map(|n| (m, n)))
            .flat_map(|(m, n)| [64, 2880, 1 << 21].map(|k| (m, n, k)));
        let problems =
            shapes.flat_map(|(m, n, k)| [None, Some(128)].map(|experts| Problem { experts, ..problem(m, n, k) }));
        for (problem, device) in problems.flat_map(|problem| Device::ALL.map(|device| (problem, device))) {
            for plan in Problem::SOLVERS.gpu.iter().filter_map(|solver| (solver.plan)(&problem, &device).ok()) {
                let Plan::Launch { kernel, tile_rows, grid: Grid { tiles, block } } = plan else { panic!("{plan:?}") };
                assert!(
                    i64::from(block.shared_bytes) <= device.shared_bytes && (block.cluster == 1 || device.hopper),
                    "{plan:?}"
                );
                assert!(tiles[0] / i64::from(block.cluster) * tile_rows >= problem.n[0], "{plan:?}");
                if let Kernel::Wgmma { shape, .. } = kernel {
                    assert!(i64::from(shape.cluster_splits) <= k_tiles(&problem, FusedDecoder::Absmax), "{plan:?}");
                    assert!(
                        [shape.weight_stages, shape.x_stages].iter().all(|n| (2..=WGMMA_MAX_STAGES).contains(n)),
                        "{plan:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_narrow_weight_is_split_along_k_to_fill_the_card() {
        for m in [16, 64, 512] {
            let Plan::Launch { grid, .. } =
                Problem::SOLVERS.on_gpu(&problem(m, 4096, 14336), &Device::H100, None).unwrap().1
            else {
                panic!()
            };
            assert!(grid.block.cluster > 1 && (96..=132).contains(&(grid.tiles[0] * grid.tiles[1])), "{grid:?}");
        }
    }

    #[test]
    fn the_grid_has_room_for_any_division_of_tokens() {
        let m = 23;
        let tokens = 8;
        for (first, second) in (0..=m).flat_map(|first| (0..=m - first).map(move |second| (first, second))) {
            let needed: i64 = [first, second, m - first - second].map(|count| ceil_div(count, tokens)).iter().sum();
            assert!(needed <= Problem { experts: Some(2), ..problem(m, 1, 64) }.token_tiles(tokens));
        }
    }
}
