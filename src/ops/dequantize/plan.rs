//! Which dequantize kernel runs, and how it covers the output.

use super::params::{DEQUANTIZE_THREADS, DEQUANTIZE_UNROLL, Tiling};
use super::problem::Problem;
use crate::base::Verdict;
use crate::base::extent::ceil_div;
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::runtime::{Device, Grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Vector,
    Scalar,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kernel: Kernel,
    pub tiling: Tiling,
    pub grid: Grid,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver { name: c"vector", plan: vector, preferred: always },
            GpuSolver { name: c"scalar", plan: |p, _| Ok(tile(p, Kernel::Scalar, 1)), preferred: always },
        ],
        cpu: &[],
        per_isa: Some(()),
    };
}

fn vector(problem: &Problem, _: &Device) -> Verdict<Plan> {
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
        Err("the weight's columns are sorted by group")
    } else if !one_row && !layout.runs_start_on(values) {
        Err("the weight's rows or blocks do not start on multiples of 16 bytes of output")
    } else {
        Ok(tile(problem, Kernel::Vector, values))
    }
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
    Plan { kernel, tiling, grid: Grid::new(tiles, DEQUANTIZE_THREADS) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::DType;
    use crate::call::Values;
    use crate::format::{INT8, Layout, NF4, PlanePointer, Weight};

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
    fn a_tile_is_shaped_to_waste_few_threads_on_short_rows() {
        let tiles = |cols| chosen(Layout::matrix(&NF4, 1024, cols, 64), 256, cols + 8, Device::H100).1.tiles;
        assert_eq!([tiles(64), tiles(2880), tiles(4096)], [[1, 8, 1], [3, 128, 1], [2, 256, 1]]);
    }
}
