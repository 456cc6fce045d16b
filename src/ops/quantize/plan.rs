//! Which quantize solver runs, and how its kernels cover the input.

use super::params::{F32_CTAS_PER_SM, GROUP_STACK, GroupsParams, HALF_CTAS_PER_SM, QUANTIZE_CHUNK, QUANTIZE_THREADS, QUANTIZE_UNROLL, Source};
use super::problem::Problem;
use crate::base::{DType, Verdict};
use crate::base::extent::ceil_div;
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::runtime::{Device, Grid};

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub vectors: bool,
}

impl Planner for Problem {
    type GpuPlan = Plan;
    type CpuPlan = ();
    const SOLVERS: Solvers<Self> = Solvers {
        gpu: &[
            GpuSolver { name: c"vector", plan: vector, preferred: always },
            GpuSolver { name: c"scalar", plan: |_, _| Ok(Plan { vectors: false }), preferred: always },
        ],
        cpu: &[],
        per_isa: Some(()),
    };
}

fn vector(problem: &Problem, _: &Device) -> Verdict<Plan> {
    if !problem.input_in_vectors {
        Err("input is not made of aligned vectors of 16 values that each lie in one block")
    } else if problem.data_alignment < problem.layout.chunk_alignment(QUANTIZE_CHUNK.into()) {
        Err("weight.data is not aligned to the codes of 16 values")
    } else {
        Ok(Plan { vectors: true })
    }
}

/// The parts of an expert's flattened input that a CTA takes at a time.
fn spans(source: &Source) -> i64 {
    ceil_div(source.rows * source.cols, i64::from(QUANTIZE_THREADS * QUANTIZE_CHUNK * QUANTIZE_UNROLL))
}

/// A one-dimensional grid over each expert's flattened input.
pub fn flat_grid(source: &Source, spans_per_cta: i64) -> Grid {
    Grid::new([ceil_div(spans(source), spans_per_cta), source.experts, 1], QUANTIZE_THREADS)
}

/// The spans for each CTA of an encoder that is slow to set up: one wave of CTAs covers a matrix.
pub fn spans_per_cta(source: &Source, dtype: DType, device: &Device) -> i64 {
    let per_sm = if dtype == DType::F32 { F32_CTAS_PER_SM } else { HALF_CTAS_PER_SM };
    let resident = i64::from(per_sm) * device.multiprocessors;
    // With several experts the shares are uneven, so each gets enough CTAs for the later waves to even them out.
    let ctas = if source.experts == 1 { resident } else { ceil_div(4 * resident, source.experts) };
    ceil_div(spans(source), ctas)
}

/// The `group_shift` of `GroupsParams`, and the grid.
pub fn stacks(params: &GroupsParams) -> (i32, Grid) {
    let chunks = ceil_div(params.blocksize, QUANTIZE_CHUNK.into()).min(QUANTIZE_THREADS.into());
    let shift = (chunks as u64).next_power_of_two().ilog2() as i32;
    let stacks = ceil_div(params.source.rows, GROUP_STACK.into()) * params.groups;
    let ctas = ceil_div(stacks, (QUANTIZE_THREADS >> shift).into());
    (shift, Grid::new([ctas, params.source.experts, 1], QUANTIZE_THREADS))
}

/// How tiles are shared among threads; see `TilesParams`.
pub struct Groups {
    pub group_shift: i32,
    pub lane_shift: i32,
    pub grid: Grid,
}

pub fn groups(source: &Source, tile_rows: i64, tile_cols: i64) -> Groups {
    let log2 = |count: i64, most: i32| ((count as u64).next_power_of_two().ilog2() as i32).min(most);
    let chunk = if source.vectors { QUANTIZE_CHUNK } else { 1 };
    let widest = QUANTIZE_THREADS.ilog2() as i32;
    let lane_shift = log2(ceil_div(tile_cols, chunk.into()), widest);
    let group_shift = lane_shift + log2(tile_rows, widest - lane_shift);
    let tiles = ceil_div(source.rows, tile_rows) * ceil_div(source.cols, tile_cols);
    let blocks = ceil_div(tiles, (QUANTIZE_THREADS >> group_shift).into());
    Groups { group_shift, lane_shift, grid: Grid::new([blocks, source.experts, 1], QUANTIZE_THREADS) }
}
