//! Launches the gate kernels.

use super::params::*;
use crate::base::{DType, Result};
use crate::call::activation::params::{Activation, Gating};
use crate::call::rows::params::{Rows, VECS_PER_THREAD};
use crate::runtime::gpu::{Queue, Variants};
use kernels::{general, silu};

include_kernels!("gate");

/// # Safety
/// `rows` is checked, and in the queue's memory.
unsafe fn launch_general(
    queue: &Queue,
    variants: &Variants<DType, GeneralGateParams>,
    dtype: DType,
    mut rows: GateBackwardParams,
) -> Result<()> {
    let mut grid = rows.forward.walk.plan(if dtype == DType::F64 { 8 } else { 2 }, false);
    // With few blocks latency counts, so a thread's vectors go to blocks of their own.
    if grid.tiles[0] < 2 * queue.device().multiprocessors || std::env::var_os("SPLIT").is_some() {
        grid.tiles[1] = VECS_PER_THREAD.into();
    }
    queue.launch(variants.of(dtype.real())?, grid, &GeneralGateParams { rows, dtype })
}

/// # Safety
/// `p` is checked, and in the queue's memory.
pub unsafe fn forward(queue: &Queue, dtype: DType, mut p: GateParams) -> Result<()> {
    let variants = match p.layout {
        Up::Apart if p.gating == Gating::plain(Activation::Silu) => &silu::APART,
        Up::Interleaved if p.gating.activation == Activation::Silu => &silu::INTERLEAVED,
        _ => {
            let rows = GateBackwardParams { forward: p, grad_gate: Rows::NONE, grad_up: Rows::NONE };
            return launch_general(queue, &general::FORWARD, dtype, rows);
        }
    };
    queue.launch(variants.of(dtype)?, p.walk.plan(dtype.size(), false), &p)
}

/// # Safety
/// Likewise.
pub unsafe fn backward(queue: &Queue, dtype: DType, p: GateBackwardParams) -> Result<()> {
    launch_general(queue, &general::BACKWARD, dtype, p)
}
