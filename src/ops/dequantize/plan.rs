//! Which dequantize kernel runs, and how it covers the output.

use super::params::{DEQUANTIZE_THREADS, DEQUANTIZE_UNROLL, Shape, Tiling};
use super::problem::Problem;
use crate::base::Format;
use crate::base::extent::ceil_div;
use crate::ops::solver::{CpuPlan, Solver, Solvers, Verdict, always};
use crate::runtime::{Cover, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Nibbles,
    Bytes,
    Scalar,
}

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Cpu { avx2: bool },
    Gpu { kernel: Kernel, tiling: Tiling, cover: Cover },
}

pub static SOLVERS: Solvers<Problem, Plan> = Solvers(&[
    Solver { name: c"vector", plan: vector, preferred: always },
    Solver {
        name: c"scalar",
        plan: |p, target| target.gpu().map(|_| tile(p.shape, Kernel::Scalar, 1)),
        preferred: always,
    },
    Solver::CPU_AVX2,
    Solver::CPU_PORTABLE,
]);

impl CpuPlan for Plan {
    fn cpu(avx2: bool) -> Self {
        Self::Cpu { avx2 }
    }
}

fn vector(problem: &Problem, target: &Target) -> Verdict<Plan> {
    target.gpu()?;
    let (layout, values) = (&problem.layout, 16 / problem.dtype.size());
    let one_run = problem.shape.rows == 1 && !layout.is_tiled() && layout.origin() % values == 0;
    if layout.format == Format::Dense {
        Err("the weight is dense")
    } else if !layout.blocks_divide_by_shifts() {
        Err("a side of the FP8 tile is neither a power of two nor the whole matrix's")
    } else if problem.out_alignment < 16 {
        Err("out or one of its strides is not a multiple of 16 bytes")
    } else if problem.data_alignment < layout.data_elements(values) {
        Err("weight.data is not aligned to the codes of 16 bytes of output")
    } else if !one_run && !layout.rows_start_on(values) {
        Err("the weight's rows or blocks do not start on multiples of 16 bytes of output")
    } else {
        Ok(tile(problem.shape, if layout.format.is_4bit() { Kernel::Nibbles } else { Kernel::Bytes }, values))
    }
}

/// Tiles `shape` for threads that each write `values` values at a time.
pub fn tile(shape: Shape, kernel: Kernel, values: i64) -> Plan {
    let (pieces, widest) = (ceil_div(shape.cols, values), DEQUANTIZE_THREADS.ilog2() as i32);
    let tiling = if shape.rows == 1 {
        let step_cols = DEQUANTIZE_THREADS * values as i32;
        Tiling { lane_shift: widest, step_rows: 0, step_cols, tile_rows: 1, tile_cols: step_cols * DEQUANTIZE_UNROLL }
    } else {
        // The widest tile that leaves at most an eighth of its threads past the end of the row.
        let fits = |shift: &i32| 8 * (ceil_div(pieces, 1 << shift) << shift) <= 9 * pieces;
        let lane_shift = (0..=widest).rev().find(fits).unwrap_or(0);
        let (step_rows, tile_cols) = (DEQUANTIZE_THREADS >> lane_shift, (values as i32) << lane_shift);
        Tiling { lane_shift, step_rows, step_cols: 0, tile_rows: step_rows * DEQUANTIZE_UNROLL, tile_cols }
    };
    let tiles =
        [ceil_div(shape.cols, tiling.tile_cols.into()), ceil_div(shape.rows, tiling.tile_rows.into()), shape.experts];
    Plan::Gpu { kernel, tiling, cover: Cover::new(tiles, DEQUANTIZE_THREADS) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::DType;
    use crate::ops::values::Values;
    use crate::ops::weight::{Buffer, Layout, Weight};
    use crate::runtime::Device;

    fn chosen(layout: Layout, out_address: usize, row_stride: i64, device: Device) -> (&'static str, Cover) {
        let weight = Weight::new(layout, |_| Buffer::ABSENT).unwrap();
        let out = Values::contiguous(out_address as *const u8, DType::BF16, row_stride);
        match SOLVERS.choose(&Problem::new(&weight, &out).unwrap(), &Target::Gpu(device), None).unwrap() {
            (name, Plan::Gpu { cover, .. }) => (name.to_str().unwrap(), cover),
            (name, _) => panic!("{name:?} was chosen for a GPU"),
        }
    }

    #[test]
    fn every_gpu_gets_the_vector_kernel_for_aligned_weights_of_any_shape() {
        for device in Device::ALL {
            assert_eq!(chosen(Layout::matrix(Format::Nf4, 14336, 4096, 64), 256, 4096, device).0, "vector");
            assert_eq!(chosen(Layout::matrix(Format::Int8, 7, 13, 64), 256, 13, device).0, "vector");
            assert_eq!(chosen(Layout::matrix(Format::Nf4, 7, 13, 64), 256, 16, device).0, "scalar");
            assert_eq!(chosen(Layout::matrix(Format::Nf4, 64, 64, 64), 258, 64, device).0, "scalar");
        }
    }

    #[test]
    fn a_tile_is_shaped_to_waste_few_threads_on_short_rows() {
        let tiles = |cols| chosen(Layout::matrix(Format::Nf4, 1024, cols, 64), 256, cols + 8, Device::H100).1.tiles;
        assert_eq!([tiles(64), tiles(2880), tiles(4096)], [[1, 8, 1], [3, 128, 1], [2, 256, 1]]);
    }
}
