//! Launches the kernel that decodes nested scales.

use super::params::{UNNEST_THREADS, UnnestParams};
use crate::base::Result;
use crate::base::extent::ceil_div;
use crate::runtime::Grid;
use crate::runtime::gpu::Queue;

include_kernels!("weight");

/// # Safety
/// The weight and `out` are in the queue's memory, and have these experts.
pub unsafe fn unnest(queue: &Queue, params: &UnnestParams, experts: i64) -> Result<()> {
    let tiles = [ceil_div(params.rows * params.cols, UNNEST_THREADS.into()), experts, 1];
    queue.launch(&kernels::unnest::UNNEST, Grid::new(tiles, UNNEST_THREADS), params)
}
