//! Which matmul solver runs, and with what tiles.

use super::params::*;
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::call::{CpuSolver, GpuSolver, Planner, Solvers, always};
use crate::format::FusedDecoder;
use crate::runtime::{Block, Device, Grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// `use_tma` has the copy engine bring the weight.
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

#[derive(Clone, Copy, Debug)]
pub enum CpuPlan {
    Gemm,
    Decode,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = CpuPlan;
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"stream_tma",
                plan: |p, device| stream(p, device, hopper(p, device)?, true),
                preferred: |p, _| p.typical_tokens() <= 16,
            },
            GpuSolver { name: c"wgmma", plan: wgmma, preferred: always },
            GpuSolver {
                name: c"stream",
                plan: |p, device| stream(p, device, fused(p, device)?, false),
                preferred: |p, _| p.typical_tokens() <= 128,
            },
            GpuSolver { name: c"mma", plan: mma, preferred: always },
            GpuSolver { name: c"simt", plan: simt, preferred: always },
            GpuSolver { name: c"gemm", plan: |p, _| check_gemm(p).map(|()| Plan::Gemm), preferred: always },
        ],
        cpu: &[CpuSolver {
            name: c"cpu_gemm",
            plan: |p| check_gemm(p).map(|()| CpuPlan::Gemm),
            // Its panels pay only where many tokens share them.
            preferred: |p| p.typical_tokens() >= 48 && !p.invariant,
        }],
        per_isa: Some(CpuPlan::Decode),
    };
}

fn check_gemm(problem: &Problem) -> Verdict<()> {
    match problem {
        Problem { dense: false, .. } => Err("the weight is not dense"),
        Problem { weight_in_elements: false, .. } => Err("weight.data is not aligned to its elements"),
        _ => Ok(()),
    }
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
        Problem { invariant: true, .. } => Err("the order of its sums varies with m, and batch_invariant is set"),
        Problem { x_in_vectors: false, .. } => Err("x or its row stride is not a multiple of 16 bytes"),
        _ => Ok(decoder),
    }
}

fn k_tiles(problem: &Problem, decoder: FusedDecoder) -> i64 {
    ceil_div(problem.k, i64::from(K_TILE_BYTES) * decoder.values_per_byte())
}

fn launch(problem: &Problem, kernel: Kernel, tile_rows: i64, tokens: i64, block: Block) -> Plan {
    let tiles = [problem.row_tiles(tile_rows) * i64::from(block.cluster), problem.token_tiles(tokens), 1];
    Plan::Launch { kernel, tile_rows, grid: Grid { tiles, block } }
}

fn stream(problem: &Problem, device: &Device, decoder: FusedDecoder, use_tma: bool) -> Verdict<Plan> {
    const MAX_TILES: i64 = 16;
    let tokens = if problem.typical_tokens() <= 8 { 8 } else { 16 };
    let (warps, most_split) = if use_tma { (GEMV_SM90_WARPS, 2) } else { (GEMV_SM80_WARPS, 1) };
    let pairs = (ceil_div(problem.m.clamp(1, tokens), 2) as u64).next_power_of_two() as i64;
    let (tile_rows, token_tiles, k_tiles) =
        (i64::from(GEMV_TILE_ROWS), problem.typical_token_tiles(tokens), k_tiles(problem, decoder));
    let shared_bytes = |tiles: i64| {
        i64::from(GEMV_PIPELINES_OFFSET + warps * GEMV_PIPELINE_BYTES) + i64::from(warps) * tiles * tile_rows * pairs * 8
    };
    // In eighths of a step: the steps, the k_tiles of x, the partial sums, and a block's start and end.
    let block_time = |tiles: i64, split: i64| {
        k_tiles * (8 * tiles + 2 * pairs) / split + 2 * tiles * pairs * split + 300 + 120 * split
    };
    let shapes = (1..=MAX_TILES).take_while(|&tiles| shared_bytes(tiles) <= device.shared_bytes).flat_map(|tiles| {
        let clusters = problem.row_tiles(tiles * tile_rows).saturating_mul(token_tiles).min(1 << 32);
        (1..=most_split).map(move |split| {
            (ceil_div(clusters * split, device.multiprocessors) * block_time(tiles, split), tiles, split)
        })
    });
    let (_, tiles, split) = shapes.min().ok_or("its tables do not fit in shared memory")?;
    let workers = i64::from(warps) * split;
    let shape = GemvShape {
        tiles: tiles as i32,
        split: split as i32,
        worker_shift: workers.ilog2() as i32,
        passes: (k_tiles / workers) as i32,
        tail_k_tiles: (k_tiles % workers) as i32,
        pair_shift: pairs.ilog2() as i32,
    };
    let block = Block { threads: 32 * warps as u32, shared_bytes: shared_bytes(tiles) as u32, cluster: split as u32 };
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

/// The tile of tokens and the split of K that a model of the kernel's cycles, fitted on an H200, finds fastest.
fn wgmma_tile(
    problem: &Problem,
    device: &Device,
    decoder: FusedDecoder,
    only_split: Option<i64>,
) -> Option<(i64, i64)> {
    // Experts' shares vary, and one that overflows its tile reads its weight twice.
    let padded = Problem { m: problem.m + problem.experts.map_or(0, |_| problem.m / 2), ..*problem };
    let (k_tiles, row_tiles) = (k_tiles(problem, decoder), problem.row_tiles(WGMMA_ROWS.into()));
    let steps_per_slice = i64::from(K_TILE_BYTES) * decoder.values_per_byte() / 16;
    let shapes = [32, 64, 128, 256].into_iter().flat_map(|tokens| {
        let clusters = row_tiles.saturating_mul(padded.typical_token_tiles(tokens)).min(1 << 36);
        // Decoding bounds the narrow tiles, and the tensor cores the widest.
        let per_slice = steps_per_slice * (108 + tokens / 2).max(tokens + 16);
        (1..=k_tiles)
            .zip(device.clusters)
            .filter(move |&(split, at_once)| at_once > 0 && only_split.is_none_or(|only| split == only))
            .map(move |(split, at_once)| {
                let overhead = 4000 + 10 * tokens + if split > 1 { 2500 + 500 * split } else { 0 };
                (ceil_div(clusters, at_once) * (ceil_div(k_tiles, split) * per_slice + overhead), tokens, split)
            })
    });
    shapes.min().map(|(_, tokens, split)| (tokens, split))
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let anywhere = || check_tensor_cores(problem, device).and(device.check_hopper()).and(problem.decoder);
    let decoder = if problem.invariant { anywhere()? } else { hopper(problem, device)? };
    let use_tma = problem.tma_compatible && problem.x_in_vectors && problem.weight_in_vectors;
    // The split orders the sums, so an invariant call always takes the one that suits a few tokens for each weight.
    let few = Problem { m: 16 * problem.experts.unwrap_or(1), ..*problem };
    let only_split = problem.invariant.then(|| Some(wgmma_tile(&few, device, decoder, None)?.1)).flatten();
    let (tokens, split) = wgmma_tile(problem, device, decoder, only_split).ok_or("no cluster fits on this GPU")?;
    let rings = device.shared_bytes - i64::from(TABLE_BYTES + WGMMA_BARRIER_BYTES);
    let (weight_stage, x_stage) = (i64::from(WGMMA_ROWS * K_TILE_BYTES), tokens * 128);
    // Both rings reach about equally far along K: a stage of the weight meets up to four of x.
    let weight_stages = (rings / (weight_stage + 3 * x_stage)).max(2);
    let x_stages = ((rings - weight_stages * weight_stage) / x_stage).min(WGMMA_MAX_STAGES.into());
    let barriers_offset = i64::from(TABLE_BYTES) + weight_stages * weight_stage + x_stages * x_stage;
    if x_stages < 2 || barriers_offset < tokens * i64::from(WGMMA_STAGING_PITCH) * 4 {
        return Err("its stages do not fit in shared memory");
    }
    let [split, weight_stages, x_stages, barriers_offset] =
        [split, weight_stages, x_stages, barriers_offset].map(|value| value as i32);
    let block = Block {
        threads: WGMMA_THREADS as u32,
        shared_bytes: (barriers_offset + WGMMA_BARRIER_BYTES) as u32,
        cluster: split as u32,
    };
    let kernel =
        Kernel::Wgmma { decoder, tokens, shape: WgmmaShape { split, weight_stages, x_stages, barriers_offset }, use_tma };
    Ok(launch(problem, kernel, WGMMA_ROWS.into(), tokens, block))
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    let block = Block { threads: MMA_THREADS as u32, shared_bytes: MMA_SHARED_BYTES as u32, cluster: 1 };
    Ok(launch(problem, Kernel::Mma, MMA_ROWS.into(), MMA_TOKENS.into(), block))
}

fn simt(problem: &Problem, _: &Device) -> Verdict<Plan> {
    check_quantized(problem)?;
    let block = Block { threads: SIMT_THREADS as u32, shared_bytes: 0, cluster: 1 };
    Ok(if problem.typical_tokens() <= 16 && !problem.invariant {
        launch(problem, Kernel::SimtFew, (SIMT_THREADS / 32).into(), SIMT_FEW_TOKENS.into(), block)
    } else {
        launch(problem, Kernel::SimtMany, SIMT_TILE.into(), SIMT_TILE.into(), block)
    })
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
    fn the_grid_has_room_for_any_sharing_of_tokens() {
        let (m, tokens) = (23, 8);
        for (first, second) in (0..=m).flat_map(|first| (0..=m - first).map(move |second| (first, second))) {
            let needed: i64 = [first, second, m - first - second].map(|count| ceil_div(count, tokens)).iter().sum();
            assert!(needed <= Problem { experts: Some(2), ..problem(m, 1, 64) }.token_tiles(tokens));
        }
    }
}
