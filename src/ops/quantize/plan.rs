//! Which quantize solver runs, and how its kernels cover the input.

use super::params::{
    F32_CTAS_PER_SM, GROUP_STACK, GroupsParams, HALF_CTAS_PER_SM, HELD_CHUNKS, QUANTIZE_CHUNK, QUANTIZE_THREADS,
    QUANTIZE_UNROLL, Source, TilesParams,
};
use super::problem::Problem;
use crate::base::extent::ceil_div;
use crate::base::{DType, Verdict};
use crate::call::{GpuSolver, Planner, Solvers, always};
use crate::runtime::{Device, Grid};

const WARP_SHIFT: i32 = 5;
const CTA_SHIFT: i32 = QUANTIZE_THREADS.ilog2() as i32;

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

/// The spans for each CTA of an encoder whose CTAs are persistent: one wave of CTAs covers a matrix.
pub fn spans_per_cta(source: &Source, dtype: DType, device: &Device) -> i64 {
    let per_sm = if dtype == DType::F32 { F32_CTAS_PER_SM } else { HALF_CTAS_PER_SM };
    let resident = i64::from(per_sm) * device.multiprocessors;
    // With several experts the shares are uneven, so each gets enough CTAs for the later waves to even them out.
    let ctas = if source.experts == 1 { resident } else { ceil_div(4 * resident, source.experts) };
    ceil_div(spans(source), ctas)
}

/// The shift that gives the fewest threads for `count` items, or else `most`.
fn shift_for(count: i64, most: i32) -> i32 {
    ((count as u64).next_power_of_two().ilog2() as i32).min(most)
}

/// A grid with `1 << shift` threads for each of an expert's `count` items.
fn grid_for(source: &Source, count: i64, shift: i32) -> Grid {
    Grid::new([ceil_div(count, (QUANTIZE_THREADS >> shift).into()), source.experts, 1], QUANTIZE_THREADS)
}

/// The threads for a row of chunks, if each can take `each`. It takes two to store a whole sector.
fn threads_for(chunks: i64, each: i64) -> i64 {
    ceil_div(chunks, each).max(chunks.min(2))
}

/// Divides the groups among threads, in whole stacks.
pub fn groups(params: GroupsParams) -> (Grid, GroupsParams) {
    let each = if params.source.vectors { HELD_CHUNKS.into() } else { 1 };
    let threads = threads_for(ceil_div(params.blocksize, QUANTIZE_CHUNK.into()), each);
    let group_shift = shift_for(threads, WARP_SHIFT);
    let rows = ceil_div(params.source.rows, GROUP_STACK.into()) * i64::from(GROUP_STACK);
    (grid_for(&params.source, rows * params.groups, group_shift), GroupsParams { group_shift, ..params })
}

/// Divides the tiles among threads.
pub fn tiles(params: TilesParams) -> (Grid, TilesParams) {
    let TilesParams { source, tile_rows, tile_cols, tiles_across, .. } = params;
    let chunks = if source.vectors { ceil_div(tile_cols, QUANTIZE_CHUNK.into()) } else { tile_cols };
    // A thread takes several chunks of a tile of one row.
    let along = if source.vectors && tile_rows == 1 { HELD_CHUNKS.into() } else { 1 };
    let lane_shift = shift_for(threads_for(chunks, along), CTA_SHIFT);
    let row_shift = shift_for(tile_rows, CTA_SHIFT - lane_shift);
    let group_shift = lane_shift + row_shift;
    let in_registers =
        source.vectors && chunks <= along << lane_shift && tile_rows <= (HELD_CHUNKS << row_shift).into();
    let tiles = ceil_div(source.rows, tile_rows) * tiles_across;
    (grid_for(&source, tiles, group_shift), TilesParams { group_shift, lane_shift, in_registers, ..params })
}
