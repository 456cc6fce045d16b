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
    Wgmma,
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

/// A part has at least this much depth, or adding the parts up would cost more than it saves.
const LEAST_PART_DEPTH: i64 = 256;
const MOST_PART_BYTES: i64 = 32 << 20;

/// The workspace that serves this problem and every smaller one.
pub fn workspace_bytes(problem: &Problem, device: &Device) -> i64 {
    let bytes = if problem.grouping == Grouping::List && device.hopper {
        group_map_bytes(device)
    } else if problem.may_split() && problem.k >= 2 * LEAST_PART_DEPTH {
        let a_tile_for_each = 4 * i64::from(GEMM_ROWS * WIDEST_COLS) * device.multiprocessors;
        problem.partial_bytes().saturating_mul(problem.k / LEAST_PART_DEPTH).min(a_tile_for_each).min(MOST_PART_BYTES)
    } else {
        0
    };
    Workspace::asking_for(bytes)
}

fn group_map_bytes(device: &Device) -> i64 {
    device.multiprocessors * i64::from(2 * HOPPER_SCHEDULER_STAGES) * size_of::<TensorMap>() as i64
}

pub fn uses_tma(problem: &Problem, device: &Device) -> bool {
    problem.tma_compatible && (problem.grouping != Grouping::List || problem.workspace >= group_map_bytes(device))
}

/// The parts that keep every multiprocessor busy, as far as the depth and the workspace allow.
fn parts(problem: &Problem, device: &Device, tiles: i64) -> i64 {
    if !problem.may_split() {
        return 1;
    }
    let room = problem.workspace.min(MOST_PART_BYTES) / problem.partial_bytes().max(1);
    (device.multiprocessors / tiles).min(problem.k / LEAST_PART_DEPTH).min(room).max(1)
}

impl Tiling {
    fn new(problem: &Problem, rows: i64, cols: i64, split: i64, parts: i64) -> Self {
        let block = i64::from(SCALE_BLOCK);
        let share = block * ceil_div(problem.k, block * split * parts).max(1);
        let parts = ceil_div(problem.k, share * split).max(1);
        let [rows, cols, split, parts] = [rows, cols, split, parts].map(|value| value as i32);
        Self { rows, cols, cluster_m_shift: 0, cluster_n_shift: 0, split, parts, share }
    }

    fn cluster(&self) -> i32 {
        self.split << (self.cluster_m_shift + self.cluster_n_shift)
    }

    /// The rows and columns that a cluster takes.
    fn reach(&self) -> (i64, i64) {
        ((self.rows << self.cluster_m_shift).into(), (self.cols << self.cluster_n_shift).into())
    }

    /// A persistent grid of at most `at_once` clusters.
    fn grid(&self, problem: &Problem, at_once: i64, threads: i32, shared_bytes: i32) -> Grid {
        let ((rows, cols), cluster) = (self.reach(), self.cluster());
        let clusters = problem.max_tiles(rows, cols).saturating_mul(self.parts.into()).min(at_once);
        let block = Block { threads: threads as u32, shared_bytes: shared_bytes as u32, cluster: cluster as u32 };
        Grid { tiles: [clusters * i64::from(cluster), 1, 1], block }
    }
}

fn check_tensor_cores(problem: &Problem, device: &Device) -> Verdict<()> {
    device.check_tensor_cores()?;
    match problem {
        _ if problem.dtype == DType::F32 && !problem.allow_tf32 => Err("A is f32, and allow_tf32 is not set"),
        _ if problem.dtype == DType::E4M3 && problem.transposed != [false; 2] => {
            Err("with FP8 it needs a row-major A and a column-major B")
        }
        _ if problem.block_scaled && problem.grouping == Grouping::K => {
            Err("the groups share out K, and so may start inside a block of scales")
        }
        _ if problem.k >= 1 << 31 => Err("k is 2^31 or more"),
        _ => Ok(()),
    }
}

/// A model of the Hopper kernel's cycles, fitted on an H200. None if the tiling cannot run.
fn hopper_cycles(problem: &Problem, device: &Device, tiling: &Tiling) -> Option<i64> {
    let [rows, cols, split, parts] = [tiling.rows, tiling.cols, tiling.cluster_splits, tiling.workspace_splits].map(i64::from);
    let (tiles, at_once) = (problem.typical_tiles(rows, cols) * parts, device.clusters[split as usize - 1]);
    if at_once == 0 || (split > 1 && tiles > at_once) {
        return None;
    }
    let depth = if split * parts > 1 { tiling.k_per_split } else { problem.typical_k() };
    let (steps, used_rows) =
        (ceil_div(depth * problem.dtype.size(), K_TILE_BYTES.into()), problem.typical_rows().min(rows));
    // The tensor cores; a multiprocessor's share of L2; and memory, shared by the blocks that run.
    let multiplying = ceil_div(used_rows, 64) * (2 * cols + if problem.dtype == DType::E4M3 { 100 } else { 40 });
    let running = (tiles * split).min(device.multiprocessors);
    let fetching = (2 * (used_rows + cols)).max(300).max(running * cols / 18 / ceil_div(problem.typical_rows(), rows));
    let adding_up = i64::from(split > 1) * (2500 + used_rows * cols / 3)
        + i64::from(parts > 1) * (6000 + used_rows * cols / 4 + 40 * parts);
    Some(ceil_div(tiles, at_once) * (steps * multiplying.max(fetching) + 8 * cols) + adding_up)
}

fn hopper_tiling(problem: &Problem, device: &Device) -> Option<Tiling> {
    // Groups' shares vary, and one that overflows its tile reads B twice.
    let rows =
        if problem.typical_rows() * if problem.grouping == Grouping::Rows { 3 } else { 2 } <= 128 { 64 } else { 128 };
    let tilings = [256, 128, 64].into_iter().skip(problem.needs_promotion().into()).flat_map(|cols| {
        let tiles = problem.typical_tiles(rows, cols);
        let most_split =
            if problem.may_split() { (device.multiprocessors / tiles).min(problem.k / LEAST_PART_DEPTH) } else { 1 };
        let splits = (1..=most_split.clamp(1, device.clusters.len() as i64)).map(|split| (split, 1));
        let cut = Some(parts(problem, device, tiles)).filter(|&parts| parts > 1);
        splits
            .chain(cut.map(|parts| (1, parts)))
            .map(move |(split, parts)| Tiling::new(problem, rows, cols, split, parts))
    });
    let timed = tilings.filter_map(|tiling| Some((hopper_cycles(problem, device, &tiling)?, tiling)));
    let (_, tiling) = timed.min_by_key(|(cycles, _)| *cycles)?;
    Some(paired(problem, device, tiling).unwrap_or(tiling))
}

/// Pairs spare L2 and power, where they leave no more multiprocessors idle than single blocks would.
fn paired(problem: &Problem, device: &Device, tiling: Tiling) -> Option<Tiling> {
    if tiling.cluster_splits > 1 || tiling.rows < GEMM_ROWS || device.clusters[1] == 0 || !uses_tma(problem, device) {
        return None;
    }
    let waves = |tiling: &Tiling| {
        let (rows, cols) = tiling.reach();
        ceil_div(
            problem.typical_tiles(rows, cols) * i64::from(tiling.workspace_splits),
            device.clusters[tiling.cluster() as usize - 1],
        )
    };
    let down = matches!(problem.grouping, Grouping::Batch | Grouping::K) && problem.m > tiling.rows.into();
    let across = problem.n > tiling.cols.into();
    let choices = [
        down.then_some(Tiling { cluster_m_shift: 1, ..tiling }),
        across.then_some(Tiling { cluster_n_shift: 1, ..tiling }),
    ];
    choices.into_iter().flatten().find(|pair| waves(pair) <= waves(&tiling))
}

fn wgmma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device).and(device.check_hopper())?;
    if problem.dtype == DType::F32 {
        return Err("it has no TF32 form");
    }
    let tiling = hopper_tiling(problem, device).ok_or("no cluster fits on this GPU")?;
    let scale_bytes = if problem.dtype == DType::E4M3 { HOPPER_SCALE_BYTES } else { 0 };
    let stage_bytes = (tiling.rows + tiling.cols) * K_TILE_BYTES + scale_bytes;
    let fixed_bytes = GEMM_WARPS * STAGING_BYTES + HOPPER_CONTROL_BYTES;
    let stages = ((device.shared_bytes as i32 - fixed_bytes) / stage_bytes).min(HOPPER_MAX_STAGES);
    // Where memory is the bound, it runs slower with more than this much of B in flight.
    let stages =
        if tiling.rows < GEMM_ROWS { stages.min(((80 << 10) / (tiling.cols * K_TILE_BYTES)).max(4)) } else { stages };
    let at_once = device.clusters[tiling.cluster() as usize - 1];
    let grid = tiling.grid(problem, at_once, HOPPER_THREADS, fixed_bytes + stages * stage_bytes);
    Ok(Plan { kernel: Kernel::Wgmma, tiling, stages, grid })
}

/// For the kernels with one shape of tile.
fn portable(problem: &Problem, device: &Device, kernel: Kernel, cols: i32, stages: i32, shared_bytes: i32) -> Plan {
    let (rows, cols) = (GEMM_ROWS.into(), cols.into());
    let parts = parts(problem, device, problem.typical_tiles(rows, cols));
    let tiling = Tiling::new(problem, rows, cols, 1, parts);
    let grid = tiling.grid(problem, device.multiprocessors, 32 * GEMM_WARPS, shared_bytes);
    Plan { kernel, tiling, stages, grid }
}

fn mma(problem: &Problem, device: &Device) -> Verdict<Plan> {
    check_tensor_cores(problem, device)?;
    let enough_tiles = 2 * problem.typical_tiles(GEMM_ROWS.into(), WIDEST_COLS.into()) > device.multiprocessors;
    let wide = problem.dtype.size() == 2 && !problem.needs_promotion() && enough_tiles;
    let cols = if wide { WIDEST_COLS } else { WIDEST_COLS / 2 };
    let stage_bytes = (GEMM_ROWS + cols) * K_TILE_BYTES;
    let stages = ((device.shared_bytes as i32 - SCHEDULER_BYTES) / stage_bytes).min(3);
    if stages < 2 {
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
            transposed: [false; 2],
            tma_compatible: true,
            block_scaled: false,
            f32_output: false,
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
        let groupings = [
            (1, Grouping::Batch),
            (3, Grouping::Batch),
            (3, Grouping::Rows),
            (3, Grouping::K),
            (3, Grouping::List),
        ];
        let grouped = shapes.flat_map(move |p| groupings.map(|(groups, grouping)| Problem { groups, grouping, ..p }));
        grouped
            .flat_map(|p| [DType::BF16, DType::E4M3, DType::F32].map(|dtype| Problem { dtype, allow_tf32: true, ..p }))
    }

    fn every_launch(problem: Problem, device: Device) -> impl Iterator<Item = Plan> {
        Problem::SOLVERS.gpu.iter().filter_map(move |solver| (solver.plan)(&problem, &device).ok())
    }

    #[test]
    fn each_gpu_gets_its_best_kernel() {
        let base = problem(512, 512, 512);
        let kernels = |problem| Device::ALL.map(|device| launch(problem, device).kernel);
        assert_eq!(kernels(base), [Kernel::Simt, Kernel::Mma, Kernel::Mma, Kernel::Wgmma, Kernel::Mma]);
        assert_eq!(kernels(Problem { dtype: DType::F32, ..base }), [Kernel::Simt; 5]);
        let on_hopper = |problem| launch(problem, Device::H100).kernel;
        assert_eq!(on_hopper(Problem { dtype: DType::F32, allow_tf32: true, ..base }), Kernel::Mma);
        assert_eq!(on_hopper(Problem { tma_compatible: false, ..base }), Kernel::Mma);
        assert_eq!(on_hopper(Problem { grouping: Grouping::List, workspace: 0, ..base }), Kernel::Mma);
        assert_eq!(on_hopper(Problem { dtype: DType::E4M3, transposed: [false, true], ..base }), Kernel::Simt);
    }

    #[test]
    fn every_plan_fits_its_gpu_and_its_workspace_and_covers_its_depth() {
        for (problem, device) in every_problem().flat_map(|problem| Device::ALL.map(|device| (problem, device))) {
            let wanted = workspace_bytes(&problem, &device);
            assert!(wanted <= 64_000_000);
            for launch @ Plan { tiling, stages, grid, kernel } in every_launch(problem, device) {
                let (split, parts) = (i64::from(tiling.cluster_splits), i64::from(tiling.workspace_splits));
                assert!(i64::from(grid.block.shared_bytes) <= device.shared_bytes, "{launch:?}");
                assert!((1..=device.multiprocessors).contains(&grid.tiles[0]), "{launch:?}");
                assert!(kernel == Kernel::Simt || stages >= 2, "{launch:?}");
                assert!(tiling.k_per_split * split * parts >= problem.k, "{launch:?}");
                assert!(parts == 1 || parts * problem.partial_bytes() <= wanted, "{problem:?} {launch:?}");
                if split > 1 {
                    let tiles = problem.max_tiles(tiling.rows.into(), tiling.cols.into());
                    assert_eq!(grid.tiles[0], tiles * split * parts, "{launch:?}");
                    assert!(4 * tiling.rows * (tiling.cols + 8) <= stages * (tiling.rows + tiling.cols) * K_TILE_BYTES);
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
                let blocks = launch(problem(m, n, k), device).grid.tiles[0];
                assert!(2 * blocks >= device.multiprocessors - 4, "{m} {n} {k}: {blocks}");
            }
        }
    }
}
