//! Launches the norm kernels.

use super::params::*;
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::call::rows::params::{Rows, Walk};
use crate::runtime::Grid;
use crate::runtime::gpu::Queue;
use crate::runtime::memory::Workspace;
use kernels::{backward, layer, rms, rms_general};
use std::ptr::null_mut;

include_kernels!("norm");

/// With fewer, LayerNorm's kernel that goes down the columns is done before a third launch would be.
const FEWEST_ROWS_FOR_ONE_PASS: i64 = 3072;

impl RowGroups {
    fn grid(&self) -> Grid {
        Grid::new([ceil_div(self.count, self.in_a_block()), 1, 1], self.threads())
    }

    /// The type in a kernel's name: a 16-bit one if the kernel for that alone will do, and otherwise the arithmetic's.
    fn kernel_type(&self, norm: &Norm, others: &[Operand]) -> DType {
        let dtype = norm.x.dtype;
        let suits = |of: &Operand| {
            let is_aligned = of.base.addr().is_multiple_of(16) && (of.stride | of.head_stride | norm.cols) % 8 == 0;
            !of.is_present() || (of.dtype == dtype && is_aligned)
        };
        let all_suit = [norm.x, norm.weight, norm.gate].iter().chain(others).all(suits);
        if self.chunks == 1 && all_suit { dtype } else { dtype.real() }
    }
}

/// # Safety
/// `rms` is checked, and in the queue's memory.
pub unsafe fn rms(queue: &Queue, rms: RmsParams) -> Result<()> {
    let RmsParams { norm, residual, sum, branch_weight, y } = rms;
    let has_one_type = [norm.weight, sum].iter().all(|other| !other.is_present() || other.dtype == y.dtype);
    let is_plain = norm.heads == 1 && (sum.base, sum.stride) == (residual.base, residual.stride);
    if has_one_type && is_plain && !norm.gate.is_present() && !branch_weight.is_present() {
        let mut walk = Walk::of(norm.rows, norm.cols);
        let grid = walk.plan(y.dtype.size(), true);
        return queue.launch(rms::RMS.of(y.dtype)?, grid, &RmsWalkParams { walk, rms });
    }
    let groups = RowGroups::plan(&norm, queue.device());
    let kernel = rms_general::RMS.of(groups.kernel_type(&norm, &[residual, sum, branch_weight, y]))?;
    queue.launch(kernel, groups.grid(), &RmsGroupParams { groups, rms })
}

impl Gradients {
    fn kernel_type(&self, groups: &RowGroups) -> DType {
        groups.kernel_type(&self.norm, &[self.grad_y, self.grad_sum, self.grad_x, self.grad_residual, self.grad_gate])
    }
}

/// Adds up the groups' partial sums.
///
/// # Safety
/// The backward kernel has been launched with `p`.
unsafe fn total(queue: &Queue, p: &BackwardParams, sums: i64) -> Result<()> {
    let Gradients { norm: Norm { cols, x, .. }, grad_weight, grad_bias, .. } = p.gradients;
    // The widest strip at which a thread's partial sums are one batch of loads.
    let widest = i64::from(TOTAL_THREADS * TOTAL_BATCH) / p.groups.count.max(1);
    let strip: i32 = 1 << widest.clamp(4, 32).ilog2();
    let params =
        TotalParams { partials: p.partials, parts: p.groups.count, cols, outputs: [grad_weight, grad_bias], strip };
    let grid = Grid::new([ceil_div(cols, strip.into()), sums, 1], TOTAL_THREADS);
    queue.launch(backward::TOTAL.of(x.dtype.real())?, grid, &params)
}

/// # Safety
/// `gradients` is checked, and in the queue's memory. With a weight's gradient, `partials` has room for `parts` sums.
pub unsafe fn rms_backward(queue: &Queue, gradients: Gradients, partials: *mut u8, parts: i64) -> Result<()> {
    let Gradients { norm, grad_weight, .. } = gradients;
    let groups = RowGroups { count: parts, ..RowGroups::plan_backward(&norm, queue.device()) };
    let partials = if grad_weight.is_present() { partials } else { null_mut() };
    let p = BackwardParams { groups, gradients, partials, stored_rows: norm.rows };
    let variants =
        if norm.gate.is_present() || norm.x.dtype == DType::F64 { &backward::GATED } else { &backward::PLAIN };
    queue.launch(variants.of(gradients.kernel_type(&groups))?, groups.grid(), &p)?;
    if grad_weight.is_present() { total(queue, &p, 1) } else { Ok(()) }
}

/// # Safety
/// `p` is checked, and in the queue's memory.
pub unsafe fn layer(queue: &Queue, [x, y]: [DType; 2], mut p: LayerParams) -> Result<()> {
    queue.launch(layer::FORWARD.of((x, y))?, p.walk.plan(x.size(), true), &p)
}

impl LayerParams {
    /// Those of the rows from `first` on.
    fn gradients(&self, [x, y]: [DType; 2], first: i64) -> Gradients {
        let skipping = |rows: Rows, dtype: DType| {
            let bytes = if rows.base.is_null() { 0 } else { first * rows.stride * dtype.size() };
            Operand::of_rows(Rows { base: rows.base.wrapping_offset(bytes as isize), ..rows }, dtype)
        };
        let [mean, rstd] = [self.mean, self.rstd].map(|all| skipping(Rows::new(all, 1), x.real()).base.cast_const());
        Gradients {
            norm: Norm { rows: self.walk.rows - first, x: skipping(self.x, x), ..self.norm([x, y]) },
            mean,
            rstd,
            grad_y: skipping(self.y, y),
            grad_sum: Operand::NONE,
            grad_x: skipping(self.grad_x, x),
            grad_residual: Operand::NONE,
            grad_gate: Operand::NONE,
            grad_weight: Operand::weight(self.grad_gamma, y),
            grad_bias: Operand::weight(self.grad_beta, y),
        }
    }
}

/// # Safety
/// Likewise.
pub unsafe fn layer_backward(queue: &Queue, [x, y]: [DType; 2], mut p: LayerParams) -> Result<()> {
    let mut gradients @ Gradients { norm, .. } = p.gradients([x, y], 0);
    let groups = RowGroups::plan(&norm, queue.device());
    let fits = groups.chunks == 1 && x != DType::F64 && gradients.kernel_type(&groups) == x;

    // These come first, since the gradient of x may replace that of y.
    if gradients.grad_weight.is_present() || gradients.grad_bias.is_present() {
        let is_free = gradients.grad_x.is_present() && p.grad_x.base != p.y.base && p.grad_x.stride == norm.cols;
        if fits && is_free && norm.rows >= FEWEST_ROWS_FOR_ONE_PASS {
            // The call has no workspace. So that one pass will do, the partial sums borrow up to half of grad_x: its
            // last rows, which are then done again while their inputs are still in L2.
            let rows_of_a_group = 2 * x.real().size() / x.size();
            let groups = RowGroups { count: groups.count.min(norm.rows / 2 / rows_of_a_group), ..groups };
            let bytes = Workspace::asking_for(2 * groups.count * norm.part_bytes());
            let stored_rows = norm.rows - ceil_div(bytes, norm.cols * x.size());
            let rest = p.gradients([x, y], stored_rows);
            let partials = Workspace::new(rest.grad_x.base, bytes as usize).aligned();
            let all = BackwardParams { groups, gradients, partials, stored_rows };
            queue.launch(backward::LAYER.of(x)?, groups.grid(), &all)?;
            total(queue, &all, 2)?;
            gradients = rest;
        } else {
            let strips = ceil_div(norm.cols * x.size(), 16 * i64::from(COLUMN_VECS));
            queue.launch(layer::COLUMNS.of((x, y))?, Grid::new([strips, 1, 1], COLUMN_THREADS), &p)?;
        }
    }
    if !gradients.grad_x.is_present() {
        return Ok(());
    }
    if !fits {
        return queue.launch(layer::BACKWARD.of((x, y))?, p.walk.plan(x.size(), true), &p);
    }
    let groups = RowGroups::plan(&gradients.norm, queue.device());
    let rest = BackwardParams { groups, gradients, partials: null_mut(), stored_rows: gradients.norm.rows };
    queue.launch(backward::LAYER.of(x)?, groups.grid(), &rest)
}
