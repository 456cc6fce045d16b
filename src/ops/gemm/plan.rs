//! Which GEMM solver runs, and with what tiles.

use super::params::*;
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::call::{CpuSolver, GpuSolver, Planner, Solvers, always};
use crate::runtime::memory::Workspace;
use crate::runtime::tensor_map::params::TensorMap;
use crate::runtime::{Block, Device, Grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// These three are the `wgmma` solver's.
    Wgmma,
    OneWave(OneWaveShape),
    SwapAb,
    Mma,
    Simt,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kernel: Kernel,
    pub tiling: Tiling,
    pub stages: i32,
    pub grid: Grid,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            // Without TMA it is slower than `mma`, but an invariant call must not change solver with the alignment.
            GpuSolver { name: c"wgmma", plan: wgmma, preferred: |p, device| p.invariant || uses_tma(p, device) },
            GpuSolver { name: c"mma", plan: mma, preferred: always },
            GpuSolver { name: c"simt", plan: simt, preferred: always },
        ],
        cpu: &[CpuSolver { name: c"cpu_gemm", plan: |_| Ok(()), preferred: |_| true }],
        per_isa: None,
    };
}

/// A split has at least this much of K, or the reduction would cost more than it saves.
const MIN_K_PER_SPLIT: i64 = 256;
/// Bounds the workspace that split-K asks for.
const MAX_PARTIAL_BYTES: i64 = 32 << 20;
/// The M of `wgmma`, and so one consumer warpgroup's rows.
const WARPGROUP_ROWS: i64 = 64;

/// The workspace that serves this problem and every smaller one.
pub fn workspace_bytes(problem: &Problem, device: &Device) -> i64 {
    let bytes = if problem.grouping == Grouping::List && device.hopper {
        group_map_bytes(device)
    } else if problem.may_split() && problem.k >= 2 * MIN_K_PER_SPLIT {
        let every_split = problem.partial_bytes().saturating_mul(problem.k / MIN_K_PER_SPLIT);
        let one_wave = DType::F32.size() * i64::from(GEMM_ROWS * WIDEST_COLS) * device.multiprocessors;
        every_split.min(one_wave).min(MAX_PARTIAL_BYTES)
    } else {
        0
    };
    Workspace::asking_for(bytes)
}

/// See `HopperParams::group_maps`.
fn group_map_bytes(device: &Device) -> i64 {
    device.multiprocessors * i64::from(2 * HOPPER_SCHEDULER_STAGES) * size_of::<TensorMap>() as i64
}

pub fn uses_tma(problem: &Problem, device: &Device) -> bool {
    problem.tma_compatible && (problem.grouping != Grouping::List || problem.workspace >= group_map_bytes(device))
}

/// The splits of K that keep every multiprocessor busy, as far as K allows.
fn useful_splits(problem: &Problem, device: &Device, tiles: i64) -> i64 {
    if !problem.may_split() {
        return 1;
    }
    (device.multiprocessors / tiles).min(problem.k / MIN_K_PER_SPLIT).max(1)
}

/// As many of those as the workspace has room for.
fn workspace_splits(problem: &Problem, device: &Device, tiles: i64) -> i64 {
    let room = problem.workspace.min(MAX_PARTIAL_BYTES) / problem.partial_bytes().max(1);
    useful_splits(problem, device, tiles).min(room).max(1)
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    device.check_tensor_cores()?;
    match problem {
        _ if problem.dtype == DType::F32 && !problem.allow_tf32 => Err("A is f32, and allow_tf32 is not set"),
        _ if problem.dtype.size() == 1 && problem.transposed => {
            Err("with 8-bit operands it needs a row-major A and a column-major B")
        }
        _ if problem.block_scaled && problem.grouping == Grouping::K => {
            Err("the groups divide K, and so may start inside a block of scales")
        }
        _ if problem.k >= 1 << 31 => Err("k is 2^31 or more"),
        _ => Ok(()),
    }
}

/// A model of the cycles of the persistent or the one-wave kernel, fitted on an H200. None if the tiling cannot run.
fn hopper_cycles(problem: &Problem, device: &Device, tiling: &Tiling) -> Option<i64> {
    /// A warpgroup's MMAs on one k-tile. FP8's overhead includes the promotion.
    const MMA_PER_COL: i64 = 2;
    const MMA_OVERHEAD: i64 = 40;
    const FP8_MMA_OVERHEAD: i64 = 100;
    /// Loading one k-tile of a row of A or a column of B from L2, and the least that a stage takes.
    const L2_PER_ROW: i64 = 2;
    const MIN_LOAD: i64 = 330;
    /// From a stage's release until it is full again.
    const LOAD_LATENCY: i64 = 2100;
    /// Memory bandwidth: the k-tiles of columns of B that the whole GPU reads in a cycle.
    const MEMORY_COLS_PER_CYCLE: i64 = 18;
    /// What the persistent kernel's prologue takes beyond the one-wave kernel's.
    const LONG_PROLOGUE: i64 = 1500;
    /// The epilogue for each column; and the reduction within a cluster: its barriers, and its values in each cycle.
    const PERSISTENT_ENDING: (i64, i64, i64) = (8, 2500, 3);
    const ONE_WAVE_ENDING: (i64, i64, i64) = (20, 500, 5);
    /// The reduction through the workspace: a second kernel, its rate, and its loop over the splits.
    const REDUCE_LAUNCH: i64 = 6000;
    const REDUCE_VALUES_PER_CYCLE: i64 = 4;
    const REDUCE_PER_SPLIT: i64 = 130;

    let rows = i64::from(tiling.rows);
    let cols = i64::from(tiling.cols);
    let cluster_splits = i64::from(tiling.cluster_splits);
    let workspace_splits = i64::from(tiling.workspace_splits);
    let tiles = tiling.typical_work_tiles(problem);
    let resident = tiling.resident_clusters(device);
    // A split-K cluster takes only one work tile.
    if resident == 0 || (cluster_splits > 1 && tiles > resident) {
        return None;
    }
    let one_wave = tiling.as_one_wave(problem, device);
    let is_one_wave = one_wave.is_some();
    let (epilogue_per_col, cluster_sync, cluster_rate) = if is_one_wave { ONE_WAVE_ENDING } else { PERSISTENT_ENDING };
    let k = if cluster_splits * workspace_splits > 1 { tiling.k_per_split } else { problem.typical_k() };
    let k_tiles = ceil_div(k * problem.dtype.size(), K_TILE_BYTES.into());
    let used_rows = problem.typical_rows().min(rows);

    // A k-tile is bound by the tensor cores, by L2, or by memory, which the running CTAs share.
    let overhead = if problem.dtype == DType::E4M3 { FP8_MMA_OVERHEAD } else { MMA_OVERHEAD };
    let warpgroup = MMA_PER_COL * cols + overhead;
    // A warpgroup that is alone leaves gaps.
    let tensor_cores = if used_rows > WARPGROUP_ROWS { 2 * warpgroup } else { warpgroup + warpgroup / 2 };
    let l2 = (L2_PER_ROW * (used_rows + cols)).max(MIN_LOAD);
    let running = (tiles * cluster_splits).min(device.multiprocessors);
    let reuses_of_b = ceil_div(problem.typical_rows(), rows);
    let memory = running * cols / MEMORY_COLS_PER_CYCLE / reuses_of_b;
    // Partial sums may leave the one-wave kernel room for only a few stages.
    let latency = one_wave.map_or(0, |(shape, _)| LOAD_LATENCY / i64::from(shape.stages - 1));
    let per_tile = k_tiles * tensor_cores.max(l2).max(memory).max(latency) + epilogue_per_col * cols;

    let mut cycles = tiling.waves(problem, device) * per_tile;
    if !is_one_wave {
        cycles += LONG_PROLOGUE;
    }
    if cluster_splits > 1 {
        cycles += cluster_sync + used_rows * cols / cluster_rate;
    }
    if workspace_splits > 1 {
        cycles += REDUCE_LAUNCH + used_rows * cols / REDUCE_VALUES_PER_CYCLE + REDUCE_PER_SPLIT * workspace_splits;
    }
    Some(cycles)
}

fn hopper_tiling(problem: &Problem, device: &Device) -> Option<Tiling> {
    /// The cluster where K is split in both ways.
    const BOTH_SPLITS: i64 = 4;

    // Groups' row counts vary, and one that overflows its tile reads B twice, so allow half as many again.
    let margin = if problem.grouping == Grouping::Rows { ceil_div(problem.typical_rows(), 2) } else { 0 };
    let is_short = problem.typical_rows() + margin <= WARPGROUP_ROWS;
    let shapes = [WARPGROUP_ROWS, GEMM_ROWS.into()]
        .into_iter()
        .flat_map(|rows| [256, ONE_WAVE_WIDEST_COLS.into(), 128, 64].map(|cols| (rows, cols)));
    // The widest tile has no registers to promote into.
    let shapes =
        shapes.filter(|&(_, cols)| cols < 256 || !problem.needs_promotion()).filter(|&(rows, cols)| match rows {
            WARPGROUP_ROWS => is_short || (cols <= 128 && problem.typical_tiles(rows, cols) <= device.multiprocessors),
            _ => !is_short,
        });
    let tilings = shapes.flat_map(|(rows, cols)| {
        let tiles = problem.typical_tiles(rows, cols);
        let max_cluster = useful_splits(problem, device, tiles).min(device.clusters.len() as i64);
        let splits = workspace_splits(problem, device, tiles);
        // Clusters also spare the second kernel most of its loop over very many splits.
        let both = (device.clusters[BOTH_SPLITS as usize - 1] / tiles).min(splits / BOTH_SPLITS);
        let through_workspace = [(1, splits), (BOTH_SPLITS, both)].into_iter().filter(|&(_, splits)| splits > 1);
        let choices = (1..=max_cluster).map(|splits| (splits, 1)).chain(through_workspace);
        choices.map(move |(in_cluster, in_workspace)| Tiling::new(problem, rows, cols, in_cluster, in_workspace))
    });
    let tilings = tilings.filter(|tiling| {
        let suits_persistent = (is_short || tiling.rows == GEMM_ROWS) && tiling.cols != ONE_WAVE_WIDEST_COLS;
        suits_persistent || tiling.as_one_wave(problem, device).is_some()
    });
    let timed = tilings.filter_map(|tiling| Some((hopper_cycles(problem, device, &tiling)?, tiling)));
    let (_, tiling) = timed.min_by_key(|(cycles, _)| *cycles)?;
    let multicast = with_multicast(problem, device, tiling).filter(|_| tiling.as_one_wave(problem, device).is_none());
    Some(multicast.unwrap_or(tiling))
}

/// 2-CTA clusters spare L2 bandwidth and power. They are taken where they need no more waves than single CTAs.
fn with_multicast(problem: &Problem, device: &Device, tiling: Tiling) -> Option<Tiling> {
    if tiling.cluster_splits > 1 || tiling.rows < GEMM_ROWS || !uses_tma(problem, device) {
        return None;
    }
    let along_m = matches!(problem.grouping, Grouping::Batch | Grouping::K) && problem.m > tiling.rows.into();
    let along_n = problem.n > tiling.cols.into();
    let choices = [
        along_m.then_some(Tiling { cluster_m_shift: 1, ..tiling }),
        along_n.then_some(Tiling { cluster_n_shift: 1, ..tiling }),
    ];
    let waves = tiling.waves(problem, device);
    choices
        .into_iter()
        .flatten()
        .find(|choice| choice.resident_clusters(device) > 0 && choice.waves(problem, device) <= waves)
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device).and(device.check_hopper())?;
    let all_by_tma = problem.tma_compatible && matches!(problem.grouping, Grouping::Batch | Grouping::Rows);
    if problem.dtype == DType::F32 && (problem.transposed || !all_by_tma || problem.invariant) {
        return Err(
            "with TF32 it needs a row-major A and a column-major B that are aligned to 16 bytes, no list or groups along K, and no batch_invariant",
        );
    }
    if let Some(plan) = swapped(problem, device).filter(|plan| suits_groups(problem, device, plan)) {
        return Ok(plan);
    }
    let tiling = hopper_tiling(problem, device).ok_or("no cluster fits on this GPU")?;
    Ok(hopper_plan(problem, device, tiling))
}

/// For the kernel with swapped operands. None if it cannot run.
fn swapped(problem: &Problem, device: &Device) -> Option<Plan> {
    /// Its scheduler searches the groups from the first for every tile.
    const MAX_GROUPS: i64 = 1024;

    let types_fit = problem.dtype.size() == 2 && problem.only_rounds && !problem.needs_promotion();
    let groups_fit = match problem.grouping {
        Grouping::Rows => problem.groups <= MAX_GROUPS,
        grouping => grouping == Grouping::Batch && problem.groups == 1,
    };
    let operands_fit = problem.tma_compatible && !problem.transposed && !problem.invariant;
    let is_countable = problem.max_tiles(GEMM_ROWS.into(), WIDEST_COLS.into()) < 1 << 30;
    if !(types_fit && groups_fit && operands_fit && is_countable) || device.clusters[1] == 0 {
        return None;
    }

    // Single CTAs keep more of B in flight, and serve while most groups fit in one. Their row counts vary.
    let margin = if problem.grouping == Grouping::Rows { SWAP_ROW_STEP } else { 0 };
    let cluster_m_shift = (problem.typical_rows() + i64::from(margin) > SWAP_MAX_ROWS.into()).into();
    let with_rows =
        |rows: i32| Tiling { cluster_m_shift, ..Tiling::new(problem, rows.into(), WIDEST_COLS.into(), 1, 1) };
    // Where the rows are known, shorter tiles may fill the last wave better.
    let fewest_rows = if problem.grouping == Grouping::Rows { SWAP_MAX_ROWS } else { GEMM_ROWS };
    let tilings = (fewest_rows..=SWAP_MAX_ROWS).step_by(2 * SWAP_ROW_STEP as usize).map(with_rows);
    let tiling = tilings.min_by_key(|tiling| {
        let row_tiles = ceil_div(problem.m, tiling.cluster_rows()).max(1);
        tiling.waves(problem, device) * ceil_div(problem.m, row_tiles)
    })?;
    let shared_bytes = SWAP_STAGES * SWAP_STAGE_BYTES + 2 * SWAP_STAGING_BYTES + SWAP_CONTROL_BYTES;
    let grid = tiling.grid(problem, tiling.resident_clusters(device), HOPPER_THREADS, shared_bytes);
    Some(Plan { kernel: Kernel::SwapAb, tiling, stages: SWAP_STAGES, grid })
}

/// Whether these are groups of rows that such a plan's wide tiles can fill most of the GPU with.
fn suits_groups(problem: &Problem, device: &Device, Plan { tiling, .. }: &Plan) -> bool {
    problem.grouping == Grouping::Rows && 4 * tiling.typical_work_tiles(problem) >= 3 * tiling.resident_clusters(device)
}

/// For a gate on two products, whose tile counts both weights' columns. None if one kernel cannot do it, or if another
/// tile and a pass for the gate would be faster.
#[cfg(feature = "cuda")]
pub fn gated(problem: &Problem, device: &Device) -> Option<Plan> {
    /// The cycles of that pass: its launch, and the outputs that it makes in each.
    const GATE_LAUNCH: i64 = 4000;
    const GATE_VALUES_PER_CYCLE: i64 = 400;

    check_tensor_cores(problem, device).and(device.check_hopper()).ok()?;
    let both = &Problem { n: i64::from(WIDEST_COLS) * ceil_div(2 * problem.n, WIDEST_COLS.into()), ..*problem };
    let plan = swapped(both, device)?;
    let tiling = Tiling::new(both, GEMM_ROWS.into(), WIDEST_COLS.into(), 1, 1);
    let pass = GATE_LAUNCH + problem.m * problem.n / GATE_VALUES_PER_CYCLE;
    let apart = hopper_cycles(both, device, &hopper_tiling(both, device)?)? + pass;
    (suits_groups(both, device, &plan) || hopper_cycles(both, device, &tiling)? <= apart).then_some(plan)
}

fn hopper_plan(problem: &Problem, device: &Device, tiling: Tiling) -> Plan {
    /// Short tiles are bound by memory bandwidth, which falls with more than this much of B in flight.
    const MAX_B_BYTES_IN_FLIGHT: i32 = 80 << 10;
    /// They still need this many stages to hide its latency.
    const MIN_SHORT_TILE_STAGES: i32 = 4;

    if let Some((shape, shared_bytes)) = tiling.as_one_wave(problem, device) {
        let col_tiles = ceil_div(problem.n, tiling.cols.into());
        let tiles = [col_tiles * i64::from(shape.splits), ceil_div(problem.m, tiling.rows.into()), problem.groups];
        let threads = 2 * tiling.rows as u32 + 32;
        let block = Block {
            threads,
            shared_bytes: device.shared_bytes_limiting_to(1, shared_bytes.into()),
            cluster: shape.splits as u32,
        };
        return Plan { kernel: Kernel::OneWave(shape), tiling, stages: shape.stages, grid: Grid { tiles, block } };
    }
    let has_more_scales = problem.dtype == DType::E4M3 && tiling.cols < WIDEST_COLS;
    let control_bytes = if has_more_scales { HOPPER_LONG_CONTROL_BYTES } else { HOPPER_CONTROL_BYTES };
    let fixed_bytes = control_bytes + GEMM_WARPS * STAGING_BYTES;
    let stage_bytes = (if tiling.cols == WIDEST_COLS { GEMM_ROWS } else { tiling.rows } + tiling.cols) * K_TILE_BYTES;
    let mut stages = ((device.shared_bytes as i32 - fixed_bytes) / stage_bytes).min(HOPPER_MAX_STAGES);
    if tiling.rows < GEMM_ROWS {
        stages = stages.min((MAX_B_BYTES_IN_FLIGHT / (tiling.cols * K_TILE_BYTES)).max(MIN_SHORT_TILE_STAGES));
    }
    let shared_bytes = device.shared_bytes_limiting_to(1, (fixed_bytes + stages * stage_bytes).into()) as i32;
    let grid = tiling.grid(problem, tiling.resident_clusters(device), HOPPER_THREADS, shared_bytes);
    Plan { kernel: Kernel::Wgmma, tiling, stages, grid }
}

/// For the kernels with one shape of tile.
fn portable(problem: &Problem, device: &Device, kernel: Kernel, cols: i32, stages: i32, shared_bytes: i32) -> Plan {
    let rows = GEMM_ROWS.into();
    let cols = cols.into();
    let splits = workspace_splits(problem, device, problem.typical_tiles(rows, cols));
    let tiling = Tiling::new(problem, rows, cols, 1, splits);
    let grid = tiling.grid(problem, device.multiprocessors, 32 * GEMM_WARPS, shared_bytes);
    Plan { kernel, tiling, stages, grid }
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    const MIN_STAGES: i32 = 2;

    check_tensor_cores(problem, device)?;
    let fills_half_the_gpu = 2 * problem.typical_tiles(GEMM_ROWS.into(), WIDEST_COLS.into()) > device.multiprocessors;
    let wide = problem.dtype.size() == 2 && !problem.needs_promotion() && fills_half_the_gpu;
    let cols = if wide { WIDEST_COLS } else { WIDEST_COLS / 2 };
    let stage_bytes = (GEMM_ROWS + cols) * K_TILE_BYTES;
    let stages = ((device.shared_bytes as i32 - SCHEDULER_BYTES) / stage_bytes).min(MMA_MAX_STAGES);
    if stages < MIN_STAGES {
        return Err("its stages do not fit in shared memory");
    }
    Ok(portable(problem, device, Kernel::Mma, cols, stages, stages * stage_bytes + SCHEDULER_BYTES))
}

fn simt(problem: &Problem, device: &Device) -> Verdict<Plan> {
    Ok(portable(problem, device, Kernel::Simt, SIMT_COLS, 0, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(m: i64, n: i64, k: i64) -> Problem {
        Problem {
            dtype: DType::BF16,
            m,
            n,
            k,
            groups: 1,
            grouping: Grouping::Batch,
            transposed: false,
            tma_compatible: true,
            block_scaled: false,
            f32_output: false,
            only_rounds: true,
            allow_tf32: false,
            invariant: false,
            workspace: 64 << 20,
        }
    }

    fn launch(problem: Problem, device: Device) -> Plan {
        Problem::SOLVERS.on_gpu(&problem, &device, None).unwrap().1
    }

    fn every_problem() -> impl Iterator<Item = Problem> {
        let sizes = [1, 65, 300, 4096, 1 << 27];
        let shapes = sizes.into_iter().flat_map(move |m| sizes.map(|n| (m, n)));
        let shapes = shapes.flat_map(|(m, n)| [0, 700, 1 << 22].map(|k| problem(m, n, k)));
        let groupings =
            [(1, Grouping::Batch), (3, Grouping::Batch), (3, Grouping::Rows), (3, Grouping::K), (3, Grouping::List)];
        let grouped = shapes.flat_map(move |p| groupings.map(|(groups, grouping)| Problem { groups, grouping, ..p }));
        grouped.flat_map(|p| {
            [DType::BF16, DType::E4M3, DType::I8, DType::F32].map(|dtype| Problem { dtype, allow_tf32: true, ..p })
        })
    }

    fn every_launch(problem: Problem, device: Device) -> impl Iterator<Item = Plan> {
        Problem::SOLVERS.gpu.iter().filter_map(move |solver| (solver.plan)(&problem, &device).ok())
    }

    #[test]
    fn each_gpu_gets_its_best_kernel() {
        let base = problem(4096, 4096, 512);
        let kernels = |problem| Device::ALL.map(|device| launch(problem, device).kernel);
        assert_eq!(kernels(base), [Kernel::Simt, Kernel::Mma, Kernel::Mma, Kernel::Wgmma, Kernel::Mma]);
        assert_eq!(kernels(Problem { dtype: DType::F32, ..base }), [Kernel::Simt; 5]);
        let on_hopper = |problem| launch(problem, Device::H100).kernel;
        assert_eq!(on_hopper(Problem { dtype: DType::F32, allow_tf32: true, ..base }), Kernel::Wgmma);
        assert_eq!(on_hopper(Problem { dtype: DType::F32, allow_tf32: true, transposed: true, ..base }), Kernel::Mma);
        assert_eq!(on_hopper(Problem { tma_compatible: false, ..base }), Kernel::Mma);
        assert_eq!(on_hopper(Problem { grouping: Grouping::List, workspace: 0, ..base }), Kernel::Mma);
        assert_eq!(on_hopper(Problem { dtype: DType::E4M3, transposed: true, ..base }), Kernel::Simt);
    }

    #[test]
    fn hopper_has_kernels_for_small_products_and_for_experts() {
        let plan = |problem| launch(problem, Device::H100);
        for (m, n, k) in [(1, 4096, 4096), (128, 4096, 4096), (1024, 1024, 1024), (1536, 1536, 1536)] {
            assert!(matches!(plan(problem(m, n, k)).kernel, Kernel::OneWave(_)), "{m} {n} {k}");
            assert_eq!(plan(Problem { transposed: true, ..problem(m, n, k) }).kernel, Kernel::Wgmma);
        }
        for (m, cluster) in [(512, 1), (32768, 2)] {
            let experts = Problem { groups: 128, grouping: Grouping::Rows, ..problem(m, 2048, 768) };
            assert_eq!((plan(experts).kernel, plan(experts).grid.block.cluster), (Kernel::SwapAb, cluster));
            assert_eq!(plan(Problem { only_rounds: false, ..experts }).kernel, Kernel::Wgmma);
        }
    }

    #[test]
    fn a_part_of_a_gpu_without_large_clusters_has_plans() {
        let device = Device { multiprocessors: 8, clusters: [8, 4, 0, 0, 0, 0, 0, 0], ..Device::H100 };
        assert!(every_problem().all(|problem| launch(problem, device).grid.block.cluster <= 2));
    }

    #[test]
    fn every_plan_fits_its_gpu_and_its_workspace_and_covers_k() {
        for (problem, device) in every_problem().flat_map(|problem| Device::ALL.map(|device| (problem, device))) {
            let wanted = workspace_bytes(&problem, &device);
            assert!(wanted <= 64_000_000);
            for launch @ Plan { tiling, stages, grid, kernel } in every_launch(problem, device) {
                let split = i64::from(tiling.cluster_splits);
                let parts = i64::from(tiling.workspace_splits);
                assert!(i64::from(grid.block.shared_bytes) <= device.shared_bytes, "{launch:?}");
                let blocks: i64 = grid.tiles.iter().product();
                assert!((1..=device.multiprocessors).contains(&blocks), "{launch:?}");
                assert!(kernel == Kernel::Simt || stages >= 2, "{launch:?}");
                assert!(tiling.k_per_split * split * parts >= problem.k, "{launch:?}");
                assert!(parts == 1 || parts * problem.partial_bytes() <= wanted, "{problem:?} {launch:?}");
                if split > 1 {
                    let tiles = problem.max_tiles(tiling.rows.into(), tiling.cols.into());
                    assert_eq!(blocks, tiles * split * parts, "{launch:?}");
                }
                // The sums are staged over the stages.
                let pitch = 4 * (tiling.cols + PARTIAL_PADDING);
                let stages_bytes = |a_bytes| stages * (a_bytes + tiling.cols * K_TILE_BYTES);
                if let Kernel::OneWave(shape) = kernel {
                    assert!(shape.splits * shape.slots * pitch <= stages_bytes(shape.a_bytes), "{launch:?}");
                } else if split > 1 {
                    assert!(tiling.rows * pitch <= stages_bytes(tiling.rows * K_TILE_BYTES), "{launch:?}");
                }
            }
        }
    }

    #[test]
    fn the_workspace_answer_covers_smaller_sizes() {
        let wanted = |problem| workspace_bytes(&problem, &Device::H100);
        for p in every_problem() {
            let halved = [Problem { m: p.m / 2, ..p }, Problem { n: p.n / 2, ..p }, Problem { k: p.k / 2, ..p }];
            assert!(halved.iter().all(|&smaller| wanted(smaller) <= wanted(p)), "{p:?}");
        }
    }

    #[test]
    fn an_invariant_call_keeps_one_kernel_and_never_splits() {
        for (problem, device) in every_problem().flat_map(|problem| Device::ALL.map(|device| (problem, device))) {
            let invariant = Problem { invariant: true, ..problem };
            let other = launch(Problem { m: 1, tma_compatible: false, workspace: 0, ..invariant }, device);
            let Plan { kernel, tiling, .. } = launch(invariant, device);
            assert_eq!((kernel, tiling.cluster_splits, tiling.workspace_splits), (other.kernel, 1, 1), "{problem:?}");
        }
    }

    #[test]
    fn thin_products_fill_the_card() {
        for device in [Device::A100, Device::H100] {
            for (m, n, k) in [(1, 4096, 4096), (128, 4096, 4096), (16, 1024, 14336), (64, 64, 1 << 20)] {
                let blocks = launch(problem(m, n, k), device).grid.tiles.iter().product::<i64>();
                assert!(2 * blocks >= device.multiprocessors - 4, "{m} {n} {k}: {blocks}");
            }
        }
    }
}
