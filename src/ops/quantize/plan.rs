//! Which quantize solver runs, and how its kernels cover the input.

use super::params::{QUANTIZE_PIECE, QUANTIZE_THREADS, QUANTIZE_UNROLL, Source};
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::ops::solver::{CpuPlan, Solver, Solvers, Verdict, always};
use crate::runtime::{Cover, Target};

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Cpu { avx2: bool },
    Gpu { vectors: bool },
}

pub static SOLVERS: Solvers<Problem, Plan> = Solvers(&[
    Solver { name: c"vector", plan: vector, preferred: always },
    Solver { name: c"scalar", plan: |_, target| target.gpu().map(|_| Plan::Gpu { vectors: false }), preferred: always },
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
    if !problem.input_in_vectors {
        Err("input is not made of aligned runs of 16 values that each lie in one block")
    } else if problem.data_alignment < problem.layout.data_elements(QUANTIZE_PIECE.into()) {
        Err("weight.data is not aligned to the codes of 16 values")
    } else {
        Ok(Plan::Gpu { vectors: true })
    }
}

/// One block of threads for each stretch of the flattened input.
pub fn stretches(source: &Source) -> Cover {
    let stretch = i64::from(QUANTIZE_THREADS * QUANTIZE_PIECE * QUANTIZE_UNROLL);
    Cover::new([ceil_div(source.rows * source.cols, stretch), source.experts, 1], QUANTIZE_THREADS)
}

/// How FP8 tiles are shared among threads; see `TilesParams`.
pub struct Groups {
    pub group_shift: i32,
    pub lane_shift: i32,
    pub cover: Cover,
}

pub fn groups(source: &Source, tile_rows: i64, tile_cols: i64) -> Groups {
    let log2 = |count: i64, most: i32| ((count as u64).next_power_of_two().ilog2() as i32).min(most);
    let (piece, widest) = (if source.vectors { QUANTIZE_PIECE } else { 1 }, QUANTIZE_THREADS.ilog2() as i32);
    let lane_shift = log2(ceil_div(tile_cols, piece.into()), widest);
    let group_shift = lane_shift + log2(tile_rows, widest - lane_shift);
    let tiles = ceil_div(source.rows, tile_rows) * ceil_div(source.cols, tile_cols);
    let blocks = ceil_div(tiles, (QUANTIZE_THREADS >> group_shift).into());
    Groups { group_shift, lane_shift, cover: Cover::new([blocks, source.experts, 1], QUANTIZE_THREADS) }
}
