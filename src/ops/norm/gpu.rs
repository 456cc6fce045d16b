//! Launches the norm kernels.

use super::params::*;
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::call::rows::params::Walk;
use crate::runtime::Grid;
use crate::runtime::gpu::Queue;
use crate::runtime::memory::Workspace;
use kernels::{backward, layer, rms, rms_general};
use std::ptr::null_mut;

include_kernels!("norm");

impl RowGroups {
    fn grid(&self) -> Grid {
        Grid::new([ceil_div(self.count, self.in_a_block()), 1, 1], self.threads())
    }
}

/// # Safety
/// `rms` is checked, and in the queue's memory.
pub unsafe fn rms(queue: &Queue, rms: RmsParams) -> Result<()> {
    let RmsParams { norm, sum, branch_weight, y, .. } = rms;
    let has_one_type = [norm.weight, sum].iter().all(|other| !other.is_present() || other.dtype == y.dtype);
    if has_one_type && !norm.gate.is_present() && !branch_weight.is_present() {
        let mut walk = Walk::of(norm.rows * norm.heads, norm.cols);
        let grid = walk.plan(y.dtype.size(), true);
        return queue.launch(rms::RMS.of(y.dtype)?, grid, &RmsWalkParams { walk, rms });
    }
    let groups = RowGroups::plan(&norm, queue.device());
    queue.launch(rms_general::RMS.of(y.dtype.real())?, groups.grid(), &RmsGroupParams { groups, rms })
}

/// Adds up the groups' partial sums.
///
/// # Safety
/// The backward kernel has been launched with `p`.
unsafe fn total(queue: &Queue, p: &BackwardParams, sums: i64) -> Result<()> {
    let norm = p.gradients.norm;
    let grid = Grid::new([ceil_div(norm.cols, TOTAL_COLS.into()), sums, 1], TOTAL_THREADS);
    queue.launch(backward::TOTAL.of(norm.x.dtype.real())?, grid, p)
}

/// # Safety
/// `gradients` is checked, and in the queue's memory. With a weight's gradient, `partials` has room for `parts` sums.
pub unsafe fn rms_backward(queue: &Queue, gradients: Gradients, partials: *mut u8, parts: i64) -> Result<()> {
    let Gradients { norm, grad_weight, .. } = gradients;
    let groups = RowGroups { count: parts, ..RowGroups::plan(&norm, queue.device()) };
    let partials = if grad_weight.is_present() { partials } else { null_mut() };
    let p = BackwardParams { groups, gradients, partials, first_stored_row: 0 };
    let kernel = match norm.x.dtype {
        DType::F64 => &backward::WIDE,
        _ if norm.gate.is_present() => &backward::GATED,
        _ => &backward::PLAIN,
    };
    queue.launch(kernel, groups.grid(), &p)?;
    if grad_weight.is_present() { total(queue, &p, 1) } else { Ok(()) }
}

/// # Safety
/// `p` is checked, and in the queue's memory.
pub unsafe fn layer(queue: &Queue, [x, y]: [DType; 2], mut p: LayerParams) -> Result<()> {
    queue.launch(layer::FORWARD.of((x, y))?, p.walk.plan(x.size(), true), &p)
}

/// # Safety
/// Likewise.
pub unsafe fn layer_backward(queue: &Queue, [x, y]: [DType; 2], p: LayerParams) -> Result<()> {
    let norm = p.norm([x, y]);
    let groups = RowGroups::plan(&norm, queue.device());
    let gradients = Gradients {
        norm,
        mean: p.mean,
        rstd: p.rstd,
        grad_y: Operand::of_rows(p.y, y),
        grad_sum: Operand::NONE,
        grad_x: Operand::of_rows(p.grad_x, x),
        grad_residual: Operand::NONE,
        grad_gate: Operand::NONE,
        grad_weight: Operand::weight(p.grad_gamma, y),
        grad_bias: Operand::weight(p.grad_beta, y),
    };
    let kernel = backward::LAYER.of(x.real())?;
    let mut rest = BackwardParams { groups, gradients, partials: null_mut(), first_stored_row: 0 };
    if gradients.grad_weight.is_present() || gradients.grad_bias.is_present() {
        // The call has no workspace. So that one pass will do, the partial sums borrow the first rows of grad_x.
        let bytes = Workspace::asking_for(2 * groups.count * norm.part_bytes());
        let borrowed_rows = ceil_div(bytes, norm.cols * x.size());
        let is_free = gradients.grad_x.is_present() && p.grad_x.base != p.y.base && p.grad_x.stride == norm.cols;
        if is_free && (1..norm.rows).contains(&borrowed_rows) {
            let partials = Workspace::new(p.grad_x.base, bytes as usize).aligned();
            let all = BackwardParams { partials, first_stored_row: borrowed_rows, ..rest };
            queue.launch(kernel, groups.grid(), &all)?;
            total(queue, &all, 2)?;
            rest.gradients.norm.rows = borrowed_rows;
        } else {
            let strips = ceil_div(norm.cols * x.size(), 16 * i64::from(COLUMN_VECS));
            queue.launch(layer::COLUMNS.of((x, y))?, Grid::new([strips, 1, 1], COLUMN_THREADS), &p)?;
        }
    }
    if gradients.grad_x.is_present() { queue.launch(kernel, groups.grid(), &rest) } else { Ok(()) }
}
