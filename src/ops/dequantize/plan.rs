//! Which dequantize kernel runs, and how it covers the output.

use super::params::*;
use super::problem::Problem;
use crate::base::Verdict;
use crate::base::extent::ceil_div;
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::format::Plane;
use crate::format::params::{RECORD_LANES, SUPER_BLOCK};
use crate::runtime::{Block, Device, Grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Vector,
    Records,
    Transposed,
    Indexed,
    Sorted,
    Scalar,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kernel: Kernel,
    pub shape: Shape,
    pub tiling: Tiling,
    pub grid: Grid,
    /// 0, or how many CTAs ahead each one prefetches.
    pub lookahead: i64,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver {
                name: c"vector",
                plan: |p, device| vector(p, device).map(|plan| with_lookahead(plan, p, device)),
                preferred: always,
            },
            GpuSolver { name: c"scalar", plan: |p, _| Ok(tile(p, Kernel::Scalar, 1)), preferred: always },
        ],
        cpu: &[],
        per_isa: Some(()),
    };
}

fn vector(problem: &Problem, device: &Device) -> Verdict<Plan> {
    let layout = &problem.layout;
    let values = 16 / problem.dtype.size();
    let one_row = problem.shape.rows == 1 && !problem.gathers && !layout.is_tiled() && layout.origin() % values == 0;
    if layout.format.is_dense() {
        Err("the weight is dense")
    } else if !layout.blocks_divide_by_shifts() {
        Err("a side of the tile is neither a power of two nor the whole matrix's")
    } else if problem.out_alignment < 16 {
        Err("out or one of its strides is not a multiple of 16 bytes")
    } else if problem.data_alignment < layout.chunk_alignment(values) {
        Err("weight.data is not aligned to the codes of 16 bytes of output")
    } else if layout.is_reordered() {
        sorted(problem, device)
    } else if !one_row && !layout.runs_start_on(values) {
        Err("the weight's rows or blocks do not start on multiples of 16 bytes of output")
    } else {
        let own = patches(problem, values).or_else(|| records(problem, values));
        Ok(own.unwrap_or_else(|| tile(problem, Kernel::Vector, values)))
    }
}

impl Plan {
    /// For a kernel that has its own tiles, of the view's own rows.
    fn untiled(problem: &Problem, kernel: Kernel, [x, y]: [i64; 2]) -> Self {
        let shape = Shape { rows: problem.layout.rows, cols: problem.layout.cols, ..problem.shape };
        let grid = Grid::new([x, y, shape.experts], DEQUANTIZE_THREADS);
        Self { kernel, shape, tiling: Tiling::default(), grid, lookahead: 0 }
    }
}

/// Prefetching pays where the CTAs go through the planes in order, and one instruction brings a range.
fn with_lookahead(plan: Plan, problem: &Problem, device: &Device) -> Plan {
    /// How far ahead, in output for each multiprocessor. With twice this, the stores start to evict what was prefetched.
    const BYTES_PER_SM: i64 = 48 << 10;

    let layout = &problem.layout;
    let in_order = !problem.gathers && layout.has_whole_rows() && !layout.format.packing.is_transposed();
    if !in_order || !device.hopper || layout.is_empty() {
        return plan;
    }
    let tile_bytes =
        ceil_div(layout.rows * layout.cols, plan.grid.tiles[0] * plan.grid.tiles[1]) * problem.dtype.size();
    Plan { lookahead: ceil_div(BYTES_PER_SM * device.multiprocessors, tile_bytes), ..plan }
}

/// For a transposed weight that is made of whole, aligned patches.
fn patches(problem: &Problem, values: i64) -> Option<Plan> {
    /// The kernels count a plane's pitch and the groups in 32 bits.
    const MAX_SIDE: i64 = 1 << 30;

    let layout = &problem.layout;
    let [patch_rows, side] = [PATCH_ROWS, PATCHES_PER_SIDE].map(i64::from);
    let in_patches = [layout.rows, layout.row_offset, layout.stored_rows].iter().all(|rows| rows % patch_rows == 0)
        && layout.cols % values == 0;
    let in_vectors = problem.weight_alignment >= 16 && layout.element_size(Plane::Scales) == 2;
    let (kernel, cols) = match layout.indexed_groups {
        0 => (Kernel::Transposed, values),
        _ => (Kernel::Indexed, (INDEXED_TILES * INDEXED_COLS).into()),
    };
    let tiles = [ceil_div(layout.cols, side * cols), ceil_div(layout.rows, side * patch_rows)];
    let applies = layout.format.packing.is_transposed()
        && !problem.gathers
        && in_patches
        && in_vectors
        && layout.stored_rows.max(layout.scale_cols()) < MAX_SIDE;
    applies.then(|| Plan::untiled(problem, kernel, tiles))
}

/// For a view that starts on a super-block or a record.
fn records(problem: &Problem, values: i64) -> Option<Plan> {
    /// The kernel counts in 32 bits.
    const MAX_COUNT: i64 = 1 << 31;

    let layout = &problem.layout;
    let record = i64::from(SUPER_BLOCK);
    let count = layout.rows * ceil_div(layout.cols, record);
    let in_chunks = layout.col_offset % record == 0 && layout.cols % values == 0;
    let applies = layout.has_records() && !problem.gathers && in_chunks && count.max(layout.cols) < MAX_COUNT;
    applies.then(|| {
        Plan::untiled(problem, Kernel::Records, [ceil_div(count, (DEQUANTIZE_THREADS / RECORD_LANES).into()), 1])
    })
}

/// A CTA holds a word for each column, with as many rows as fit in it.
fn sorted(problem: &Problem, device: &Device) -> Verdict<Plan> {
    const WORD_BYTES: i64 = 4;

    let layout = &problem.layout;
    let shared_bytes = WORD_BYTES * layout.stored_cols;
    let in_vectors = layout.runs_start_on(8) && problem.weight_alignment >= 16;
    if problem.gathers || !layout.has_whole_rows() || !in_vectors || shared_bytes > device.shared_bytes {
        return Err(
            "the weight's columns are sorted by group, and it is not whole, aligned rows that fit in shared memory",
        );
    }
    let mut plan =
        Plan::untiled(problem, Kernel::Sorted, [ceil_div(layout.rows * problem.dtype.size(), WORD_BYTES), 1]);
    let warps =
        ceil_div(layout.cols, (32 / RECORD_LANES * SUPER_BLOCK).into()).clamp(1, (SORTED_MAX_THREADS / 32).into());
    plan.grid.block = Block { threads: 32 * warps as u32, shared_bytes: shared_bytes as u32, cluster: 1 };
    Ok(plan)
}

/// Tiles the shape for threads that each write `values` values at a time.
fn tile(problem: &Problem, kernel: Kernel, values: i64) -> Plan {
    /// A transposed weight's neighbouring rows share their sectors, so a warp takes 8 rows by 4 chunks.
    const TRANSPOSED_LANE_SHIFT: i32 = 2;

    let shape = problem.shape;
    let chunks = ceil_div(shape.cols, values);
    let widest = DEQUANTIZE_THREADS.ilog2() as i32;
    let tiling = if shape.rows == 1 && !problem.layout.is_tiled() {
        let step_cols = DEQUANTIZE_THREADS * values as i32;
        Tiling { lane_shift: widest, step_rows: 0, step_cols, tile_rows: 1, tile_cols: step_cols * DEQUANTIZE_UNROLL }
    } else {
        // The widest tile that leaves at most an eighth of its threads past the end of the row.
        let fits = |shift: &i32| 8 * (ceil_div(chunks, 1 << shift) << shift) <= 9 * chunks;
        let lane_shift = if kernel == Kernel::Vector && problem.layout.format.packing.is_transposed() {
            TRANSPOSED_LANE_SHIFT
        } else {
            (0..=widest).rev().find(fits).unwrap_or(0)
        };
        let step_rows = DEQUANTIZE_THREADS >> lane_shift;
        let tile_cols = (values as i32) << lane_shift;
        Tiling { lane_shift, step_rows, step_cols: 0, tile_rows: step_rows * DEQUANTIZE_UNROLL, tile_cols }
    };
    let tiles =
        [ceil_div(shape.cols, tiling.tile_cols.into()), ceil_div(shape.rows, tiling.tile_rows.into()), shape.experts];
    Plan { kernel, shape, tiling, grid: Grid::new(tiles, DEQUANTIZE_THREADS), lookahead: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::DType;
    use crate::call::Values;
    use crate::format::{GPTQ, INT8, Layout, NF4, PlanePointer, Q6_K, Weight};

    fn chosen(layout: Layout, out_address: usize, row_stride: i64, device: Device) -> (&'static str, Grid) {
        let weight = Weight::new(layout, |_| PlanePointer::ABSENT).unwrap();
        let out = Values::contiguous(out_address as *const u8, DType::BF16, row_stride);
        let (name, plan) = Problem::SOLVERS.on_gpu(&Problem::new(&weight, &out, None).unwrap(), &device, None).unwrap();
        (name.to_str().unwrap(), plan.grid)
    }

    #[test]
    fn every_gpu_gets_the_vector_kernel_for_aligned_weights_of_any_shape() {
        for device in Device::ALL {
            assert_eq!(chosen(Layout::matrix(&NF4, 14336, 4096, 64), 256, 4096, device).0, "vector");
            assert_eq!(chosen(Layout::matrix(&INT8, 7, 13, 64), 256, 13, device).0, "vector");
            assert_eq!(chosen(Layout::matrix(&NF4, 7, 13, 64), 256, 16, device).0, "scalar");
            assert_eq!(chosen(Layout::matrix(&NF4, 64, 64, 64), 258, 64, device).0, "scalar");
        }
    }

    #[test]
    fn each_layout_gets_its_own_kernel_where_it_is_aligned() {
        let kernel = |layout: Layout| {
            let weight = Weight::new(layout, |_| PlanePointer::ABSENT).unwrap();
            let out = Values::contiguous(256 as *const u8, DType::BF16, layout.cols);
            Problem::SOLVERS.on_gpu(&Problem::new(&weight, &out, None).unwrap(), &Device::H100, None).unwrap().1.kernel
        };
        let gptq = Layout { bits: 4, ..Layout::matrix(&GPTQ, 64, 1024, 128) };
        let shuffled = Layout { indexed_groups: 8, even_groups: true, ..gptq };
        let repacked = |layout: Layout| layout.checked().unwrap().repacked().unwrap();
        let layouts = [gptq, shuffled, repacked(gptq), repacked(shuffled), Layout::matrix(&Q6_K, 64, 1024, 0)];
        let own = [Kernel::Transposed, Kernel::Indexed, Kernel::Records, Kernel::Sorted, Kernel::Records];
        assert_eq!(layouts.map(kernel), own);
        let narrowed = |layout: Layout| Layout { rows: 3, col_offset: 8, cols: 64, stored_cols: 1024, ..layout };
        let general = [Kernel::Vector, Kernel::Vector, Kernel::Vector, Kernel::Scalar, Kernel::Vector];
        assert_eq!(layouts.map(narrowed).map(kernel), general);
    }

    #[test]
    fn a_tile_is_shaped_to_waste_few_threads_on_short_rows() {
        let tiles = |cols| chosen(Layout::matrix(&NF4, 1024, cols, 64), 256, cols + 8, Device::H100).1.tiles;
        assert_eq!([tiles(64), tiles(2880), tiles(4096)], [[1, 8, 1], [3, 128, 1], [2, 256, 1]]);
    }
}
