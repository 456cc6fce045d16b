//! Which matmul solver runs, and with what tiles.

mod cost;
mod gemv;
mod launch;
mod persistent;

pub use launch::Kernel;
pub use launch::Plan;
#[cfg(feature = "cuda")]
pub use launch::{KTile, SplitK, Tiling};

use super::cpu;
use super::params::*;
use super::problem::Problem;
use super::transposed::MAX_SLAB_BYTES;
use crate::base::{DType, Verdict};
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::format::FusedDecoder;
use crate::runtime::{Block, Device};
#[cfg(feature = "cuda")]
use crate::{base::extent::ceil_div, runtime::Grid};

/// Beyond this, a tile that decodes each weight once beats a warp for each row.
const SIMT_FEW_MAX_TOKENS: i64 = 16;

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = cpu::plan::Plan;
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver { name: c"stream_tma", plan: stream_tma, preferred: gemv::is_preferred },
            GpuSolver { name: c"wgmma", plan: wgmma, preferred: |p, _| !prefers_slabs(p) },
            GpuSolver {
                name: c"stream",
                plan: |p, device| gemv::plan(p, device, Some(fused(p, device)?), false),
                preferred: gemv::is_preferred,
            },
            GpuSolver {
                name: c"mma_fused",
                plan: |p, device| persistent::mma_fused(p, device, fused(p, device)?),
                preferred: always,
            },
            GpuSolver { name: c"mma", plan: mma, preferred: always },
            GpuSolver { name: c"simt", plan: simt, preferred: always },
            GpuSolver { name: c"gemm", plan: |p, _| p.check_gemm().map(|()| Plan::Gemm), preferred: always },
            GpuSolver { name: c"w8a8", plan: |p, _| p.check_w8a8().map(Plan::W8a8), preferred: always },
        ],
        cpu: cpu::plan::SOLVERS,
        per_isa: Some(cpu::plan::PER_ISA),
    };
}

fn check_quantized(problem: &Problem) -> Verdict<()> {
    match problem {
        Problem { dense: true, .. } => Err("the weight is dense"),
        Problem { transposed: true, .. } => Err("the weight is transposed"),
        Problem { w8a8: Some(_), .. } => Err("it does not quantize x, and quantize_x is set"),
        _ => Ok(()),
    }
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
    check_x_and_order(problem).map(|()| decoder)
}

fn check_x_and_order(problem: &Problem) -> Verdict<()> {
    match problem {
        Problem { invariant: true, .. } => Err("its order of accumulation varies with m, and batch_invariant is set"),
        Problem { x_in_vectors: false, .. } => Err("x or its row stride is not a multiple of 16 bytes"),
        _ => Ok(()),
    }
}

/// What those that also use TMA need.
fn hopper(problem: &Problem, device: &Device) -> Verdict<FusedDecoder> {
    let decoder = fused(problem, device)?;
    check_tma(problem, device).map(|()| decoder)
}

fn check_tma(problem: &Problem, device: &Device) -> Verdict<()> {
    if !problem.tma_compatible {
        return Err("x's rows overlap, or a size is beyond TMA's limits");
    }
    device.check_hopper()
}

fn stream_tma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    /// The kernel counts K in 32 bits.
    const MAX_DENSE_K: i64 = 1 << 28;

    if !problem.dense || problem.transposed {
        return gemv::plan(problem, device, Some(hopper(problem, device)?), true);
    }
    let in_chunks = problem.weight_in_vectors && problem.k % 32 == 0 && (1..MAX_DENSE_K).contains(&problem.k);
    if problem.dtype == DType::F32 || !in_chunks {
        return Err("the dense weight's rows are not aligned to 16 bytes and made of groups of 32 values of 16 bits");
    }
    check_x_and_order(problem).and(check_tma(problem, device))?;
    gemv::plan(problem, device, None, true)
}

/// With many tokens, dequantizing a transposed weight once beats decoding it for each tile, if the slabs can be wide.
/// FP8 needs no lookups, and never gains.
pub fn prefers_slabs(problem: &Problem) -> bool {
    const MIN_TOKENS: i64 = 1536;

    let half_the_weight =
        [problem.k, problem.n[0], problem.experts.unwrap_or(1)].into_iter().fold(1, i64::saturating_mul);
    let has_room = problem.workspace >= half_the_weight.min(MAX_SLAB_BYTES / 2);
    let is_fp8 = matches!(problem.decoder, Ok(FusedDecoder::Tiled));
    problem.transposed && !is_fp8 && problem.typical_tokens() > MIN_TOKENS && has_room
}

/// What the transposed kernel needs.
pub fn transposed(problem: &Problem, device: &Device) -> Verdict<FusedDecoder> {
    use FusedDecoder::*;
    /// As for a stored row, which keeps the scheduler's counts within 32 bits.
    const MAX_K: i64 = 1 << 21;

    match problem.decoder {
        Ok(Absmax | Nested | Mx | Nv | Tiled) if problem.dtype == DType::BF16 => {
            let fits = (1..=MAX_K).contains(&problem.k);
            fits.then_some(()).ok_or("the weight is transposed, and has no rows or over 2^21")?;
            hopper(&Problem { transposed: false, ..*problem }, device)
        }
        _ => Err("with transpose it needs bf16, and aligned codes of a 4-bit table or of FP8"),
    }
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    if problem.transposed {
        return persistent::wgmma(problem, device, transposed(problem, device)?);
    }
    let at_any_address = || check_tensor_cores(problem, device).and(device.check_hopper()).and(problem.decoder);
    persistent::wgmma(problem, device, if problem.invariant { at_any_address()? } else { hopper(problem, device)? })
}

/// Whether a call of `m` tokens, or a smaller one, may use stream-K.
pub fn wants_workspace(problem: &Problem) -> bool {
    !problem.invariant && (problem.quantize_x || (problem.m > gemv::MAX_TOKENS && problem.dtype != DType::F32))
}

pub fn workspace_bytes(problem: &Problem, device: &Device) -> i64 {
    device.check_tensor_cores().map_or(0, |()| persistent::workspace_bytes(problem.m, device))
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    let block = Block { threads: MMA_THREADS as u32, shared_bytes: MMA_SHARED_BYTES as u32, cluster: 1 };
    Ok(Plan::tiled_by(problem, Kernel::Mma, MMA_ROWS.into(), MMA_TOKENS.into(), block))
}

fn simt(problem: &Problem, _: &Device) -> Verdict<Plan> {
    check_quantized(problem)?;
    let block = Block { threads: SIMT_THREADS as u32, shared_bytes: 0, cluster: 1 };
    Ok(if problem.typical_tokens() <= SIMT_FEW_MAX_TOKENS && !problem.invariant {
        Plan::tiled_by(problem, Kernel::SimtFew, (SIMT_THREADS / 32).into(), SIMT_FEW_TOKENS.into(), block)
    } else {
        Plan::tiled_by(problem, Kernel::SimtMany, SIMT_TILE.into(), SIMT_TILE.into(), block)
    })
}

/// The grid that gathers `m` rows of x into a weight's order of columns. `in_vectors` says that x's rows and the
/// order are aligned to 16 bytes.
#[cfg(feature = "cuda")]
pub fn reorder(m: i64, k: i64, has_experts: bool, in_vectors: bool, device: &Device) -> Grid {
    /// With fewer, copying a row into each of its blocks' shared memory costs more than it saves.
    const MIN_STAGED_TOKENS: i64 = 32;

    let word_bytes = 4 * k;
    let stages = m >= MIN_STAGED_TOKENS && in_vectors && word_bytes <= device.shared_bytes;
    let rows = if stages && !has_experts { ceil_div(m, 2) } else { m };
    let per_row = ceil_div(device.multiprocessors, rows).min(ceil_div(k / 4, REORDER_THREADS.into()));
    let shared_bytes = if stages { word_bytes as u32 } else { 0 };
    Grid { tiles: [per_row, rows, 1], block: Block { threads: REORDER_THREADS as u32, shared_bytes, cluster: 1 } }
}

#[cfg(test)]
mod tests {
    use super::launch::SplitK;
    use super::*;
    use crate::base::extent::ceil_div;
    use crate::runtime::Grid;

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
            w8a8: None,
            transposed: false,
            gates_two: false,
            fusable: Default::default(),
            workspace: 32 << 20,
        }
    }

    fn chosen(problem: Problem, device: Device) -> &'static str {
        Problem::SOLVERS.on_gpu(&problem, &device, None).unwrap().0.to_str().unwrap()
    }

    #[test]
    fn each_gpu_changes_solver_at_its_thresholds() {
        let by_tokens = |device| [1, 16, 17, 128, 129].map(|m| chosen(problem(m, 14336, 4096), device));
        assert_eq!(by_tokens(Device::H100), ["stream_tma", "stream_tma", "wgmma", "wgmma", "wgmma"]);
        for device in [Device::A100, Device::RTX_4090, Device::B200, Device::H100.as_portable()] {
            assert_eq!(by_tokens(device)[..2], ["stream"; 2]);
            assert_eq!(by_tokens(device)[3..], ["mma_fused"; 2]);
        }
        assert_eq!(chosen(problem(64, 896, 896), Device::H100), "stream_tma");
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
    fn a_dense_weight_goes_to_gemm_but_for_a_few_tokens_on_hopper() {
        let few = Problem { dense: true, decoder: Err("dense"), ..problem(16, 64, 64) };
        assert_eq!([Device::A100, Device::H100].map(|device| chosen(few, device)), ["gemm", "stream_tma"]);
        for (m, dtype) in [(17, DType::BF16), (500, DType::F16), (9, DType::F32)] {
            let dense = Problem { dtype, dense: true, decoder: Err("dense"), ..problem(m, 64, 64) };
            assert_eq!(Device::ALL.map(|device| chosen(dense, device)), ["gemm"; 5]);
        }
    }

    #[test]
    fn tokens_that_seldom_share_a_weight_take_tiles_of_one() {
        let tokens = |m, experts, decoder| {
            let problem = Problem { experts, decoder: Ok(decoder), ..problem(m, 4096, 4096) };
            let Ok(Plan::Launch { kernel: Kernel::Gemv { tokens, .. }, .. }) = stream_tma(&problem, &Device::H100)
            else {
                panic!("{m} {experts:?} {decoder:?}")
            };
            tokens
        };
        assert_eq!([1, 2, 9].map(|m| tokens(m, None, FusedDecoder::Block5)), [1, 8, 16]);
        assert_eq!([4, 5].map(|m| tokens(m, Some(32), FusedDecoder::Mx)), [1, 8]);
        assert_eq!(tokens(1, None, FusedDecoder::Super6), 8);
    }

    /// `wgmma`'s kernels take all of a multiprocessor's registers, so need no such care.
    #[test]
    fn one_wave_of_the_gemv_leaves_no_room_for_two_ctas_on_a_multiprocessor() {
        /// What a multiprocessor has, and what the driver takes of it for each CTA.
        const SHARED_BYTES: u32 = 228 << 10;
        const RESERVED_BYTES: u32 = 1 << 10;

        let shapes = [(6144, 4096), (4096, 4096), (4096, 14336), (2048, 2048), (896, 4864)];
        let decoders = FusedDecoder::ALL.map(Ok).into_iter().chain([Err("dense")]);
        for (decoder, m) in decoders.flat_map(|decoder| [1, 2, 16].map(|m| (decoder, m))) {
            for (n, k) in shapes {
                let problem = Problem { dense: decoder.is_err(), decoder, ..problem(m, n, k) };
                let plan = stream_tma(&problem, &Device::H100).unwrap();
                let Plan::Launch { grid: Grid { tiles, block }, .. } = plan else { panic!("{plan:?}") };
                assert!(tiles[0] * tiles[1] <= Device::H100.multiprocessors, "{plan:?}");
                assert!(2 * (block.shared_bytes + RESERVED_BYTES) > SHARED_BYTES, "{plan:?}");
            }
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
                let (Kernel::Wgmma { tiling, .. } | Kernel::MmaFused { tiling, .. }) = kernel else {
                    assert!(tiles[0] / i64::from(block.cluster) * tile_rows >= problem.n[0], "{plan:?}");
                    continue;
                };
                assert!(tiling.tokens <= tiling.kernel_tokens && tiles[0] > 0, "{plan:?}");
                assert!(tiling.workspace_bytes() <= workspace_bytes(&problem, &device), "{plan:?}");
                if let SplitK::Cluster(splits) = tiling.split {
                    assert!(splits <= problem.k_tiles(FusedDecoder::Absmax), "{plan:?}");
                    assert_eq!(tiles[0], splits * problem.row_tiles(tile_rows) * problem.token_tiles(tiling.tokens));
                }
                if let Kernel::Wgmma { shape, .. } = kernel {
                    assert!(
                        [shape.weight_stages, shape.x_stages].iter().all(|n| (2..=WGMMA_MAX_STAGES).contains(n)),
                        "{plan:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn an_empty_product_has_a_solver() {
        for (m, n, k) in [(0, 64, 64), (64, 0, 64), (64, 64, 0)] {
            for (experts, invariant) in [(None, false), (Some(2), false), (Some(2), true)] {
                let problem = Problem { experts, invariant, ..problem(m, n, k) };
                assert!(wgmma(&problem, &Device::H100).is_ok(), "{m} {n} {k}");
                let portable = persistent::mma_fused(&problem, &Device::A100, FusedDecoder::Absmax);
                assert!(portable.is_ok(), "{m} {n} {k}");
            }
        }
    }

    #[test]
    fn every_decoder_fits_every_tile() {
        for (decoder, m) in FusedDecoder::ALL.into_iter().flat_map(|decoder| [30, 60, 120, 4096].map(|m| (decoder, m)))
        {
            let problem = Problem { decoder: Ok(decoder), ..problem(m, 14336, 4096) };
            assert!(wgmma(&problem, &Device::H100).is_ok(), "{decoder:?} {m}");
            assert!(persistent::mma_fused(&problem, &Device::RTX_4090, decoder).is_ok(), "{decoder:?} {m}");
        }
    }

    #[test]
    fn an_invariant_call_splits_k_alike_for_any_tokens_and_alignment() {
        let split = |m, x_in_vectors| {
            let problem = Problem { invariant: true, x_in_vectors, ..problem(m, 4096, 14336) };
            let Ok(Plan::Launch { kernel: Kernel::Wgmma { tiling, .. }, .. }) = wgmma(&problem, &Device::H100) else {
                panic!()
            };
            tiling.split
        };
        assert!(matches!(split(1, true), SplitK::Cluster(_)));
        assert!([1, 40, 100, 5000].iter().all(|&m| [split(m, true), split(m, false)] == [split(1, true); 2]));
    }

    #[test]
    fn a_narrow_weight_is_split_along_k_to_fill_the_card() {
        for (m, workspace) in [16, 64, 512].into_iter().flat_map(|m| [(m, 0), (m, 32 << 20)]) {
            let problem = Problem { workspace, ..problem(m, 4096, 14336) };
            let Plan::Launch { grid, .. } = Problem::SOLVERS.on_gpu(&problem, &Device::H100, None).unwrap().1 else {
                panic!()
            };
            assert!((96..=264).contains(&(grid.tiles[0] * grid.tiles[1])), "{grid:?}");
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
