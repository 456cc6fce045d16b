//! Launches the kernels that decode nested scales and that repack.

use super::params::*;
use crate::base::Result;
use crate::base::extent::ceil_div;
use crate::format::Weight;
use crate::runtime::Grid;
use crate::runtime::gpu::Queue;

include_kernels!("weight");

/// # Safety
/// The weight and `out` are in the queue's memory, and have these experts.
pub unsafe fn unnest(queue: &Queue, params: &UnnestParams, experts: i64) -> Result<()> {
    let tiles = [ceil_div(params.rows * params.cols, UNNEST_THREADS.into()), experts, 1];
    queue.launch(&kernels::unnest::UNNEST, Grid::new(tiles, UNNEST_THREADS), params)
}

/// # Safety
/// Both are in the queue's memory, and `to` has the repacked layout of `from`.
pub unsafe fn repack(queue: &Queue, from: &Weight, to: &Weight) -> Result<()> {
    use kernels::repack::*;
    let params = RepackParams { from: from.params(), to: to.params(), rows: to.layout.rows };
    let experts = to.layout.matrices();
    if to.layout.is_reordered() {
        queue.launch(&SORT_COLUMNS, Grid::new([params.to.scale_cols, experts, 1], 32), &params)?;
    }
    let grid = |cols| {
        let tiles = [ceil_div(cols, REPACK_COLS.into()), ceil_div(params.rows, REPACK_ROWS.into()), experts];
        Grid::new(tiles, REPACK_THREADS)
    };
    queue.launch(&REPACK_CODES, grid(params.to.row_words), &params)?;
    queue.launch(&REPACK_SCALES, grid(params.to.scale_cols), &params)
}
