//! Launches the norm kernels.

use super::params::*;
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
use crate::call::rows::params::{Rows, Walk};
use crate::runtime::gpu::Queue;
use crate::runtime::memory::Workspace;
use crate::runtime::{Device, Grid};
use kernels::{backward, backward_staged, layer, rms, rms_general};
use std::ptr::null_mut;

include_kernels!("norm");

/// With fewer, LayerNorm's kernel that goes down the columns is done before a third launch would be.
const FEWEST_ROWS_FOR_ONE_PASS: i64 = 3072;

impl RowGroups {
    fn grid(&self) -> Grid {
        Grid::new([ceil_div(self.count, self.in_a_block()), 1, 1], self.threads())
    }
}

impl Norm {
    /// Whether x, the gate and these others have one type, and are made of aligned vectors of 8.
    fn is_in_vectors(&self, others: &[Operand]) -> bool {
        let suits = |of: &Operand| {
            let is_aligned = of.base.addr().is_multiple_of(16) && (of.stride | of.head_stride | self.cols) % 8 == 0;
            !of.is_present() || (of.dtype == self.x.dtype && is_aligned)
        };
        [self.x, self.gate].iter().chain(others).all(suits)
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
    let is_typed = groups.chunks == 1 && norm.is_in_vectors(&[norm.weight, residual, sum, branch_weight, y]);
    let kernel = rms_general::RMS.of(if is_typed { norm.x.dtype } else { norm.x.dtype.real() })?;
    queue.launch(kernel, groups.grid(), &RmsGroupParams { groups, rms })
}

/// The kernel that makes all of a norm's gradients in one pass, but for adding up its partial sums.
#[derive(Clone, Copy)]
enum OnePass {
    Staged(Staging, Grid),
    General(RowGroups),
}

impl OnePass {
    fn plan(g: &Gradients, device: &Device) -> Self {
        let norm = &g.norm;
        let others = [g.grad_y, g.grad_sum, g.grad_x, g.grad_residual, g.grad_gate];
        let operands = 2 + i64::from(norm.gate.is_present()) + i64::from(g.grad_sum.is_present());
        match Staging::plan(norm, operands, device) {
            Some((staging, grid)) if norm.x.dtype != DType::F64 && norm.is_in_vectors(&others) => {
                Self::Staged(staging, grid)
            }
            _ => Self::General(RowGroups::plan_backward(norm, device)),
        }
    }

    /// The partial sums that it leaves.
    fn parts(&self) -> i64 {
        match self {
            Self::Staged(_, grid) => grid.tiles[0],
            Self::General(groups) => groups.count,
        }
    }

    fn with_at_most(self, parts: i64) -> Self {
        let count = self.parts().min(parts);
        match self {
            Self::Staged(staging, grid) => Self::Staged(staging, Grid { tiles: [count, 1, 1], ..grid }),
            Self::General(groups) => Self::General(RowGroups { count, ..groups }),
        }
    }

    /// The rest is as in [`BackwardParams`].
    ///
    /// # Safety
    /// It was planned for `gradients`, which is checked and in the queue's memory. `partials` has room, if it is given.
    unsafe fn launch(
        self,
        queue: &Queue,
        gradients: Gradients,
        partials: Option<*mut u8>,
        stored_rows: i64,
    ) -> Result<()> {
        let Gradients { norm: Norm { cols, x, gate, .. }, mean, grad_weight, grad_bias, .. } = gradients;
        let is_layer = !mean.is_null();
        let (has_sums, partials) = (partials.is_some(), partials.unwrap_or(null_mut()));
        match self {
            Self::Staged(staging, grid) => {
                use backward_staged::{GATED, LAYER, PLAIN};
                let variants = if is_layer {
                    &LAYER
                } else if gate.is_present() {
                    &GATED
                } else {
                    &PLAIN
                };
                let inverse_cols = (cols as f32).recip();
                let params = StagedParams { staging, inverse_cols, gradients, partials, stored_rows };
                queue.launch(variants.of(x.dtype)?, grid, &params)?;
            }
            Self::General(groups) => {
                use backward::{GATED, LAYER, PLAIN};
                let is_gated = gate.is_present() || x.dtype == DType::F64;
                let variants = if is_layer {
                    &LAYER
                } else if is_gated {
                    &GATED
                } else {
                    &PLAIN
                };
                let params = BackwardParams { groups, gradients, partials, stored_rows };
                queue.launch(variants.of(x.dtype.real())?, groups.grid(), &params)?;
            }
        }
        if !has_sums {
            return Ok(());
        }
        // The widest strip at which a thread's partial sums are one batch of loads.
        let widest = i64::from(TOTAL_THREADS * TOTAL_BATCH) / self.parts().max(1);
        let strip: i32 = 1 << widest.clamp(4, 32).ilog2();
        let params = TotalParams { partials, parts: self.parts(), cols, outputs: [grad_weight, grad_bias], strip };
        let grid = Grid::new([ceil_div(cols, strip.into()), 1 + i64::from(is_layer), 1], TOTAL_THREADS);
        queue.launch(backward::TOTAL.of(x.dtype.real())?, grid, &params)
    }
}

/// # Safety
/// `gradients` is checked, and in the queue's memory. With a weight's gradient, `partials` has room for `parts` sums.
pub unsafe fn rms_backward(queue: &Queue, gradients: Gradients, partials: *mut u8, parts: i64) -> Result<()> {
    let partials = gradients.grad_weight.is_present().then_some(partials);
    let pass = OnePass::plan(&gradients, queue.device()).with_at_most(parts);
    pass.launch(queue, gradients, partials, gradients.norm.rows)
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
    let pass = OnePass::plan(&gradients, queue.device());
    let fits = !matches!(pass, OnePass::General(groups) if groups.chunks > 1 || x != DType::F32);

    // These come first, since the gradient of x may replace that of y.
    if gradients.grad_weight.is_present() || gradients.grad_bias.is_present() {
        let is_free = gradients.grad_x.is_present() && p.grad_x.base != p.y.base && p.grad_x.stride == norm.cols;
        if fits && is_free && norm.rows >= FEWEST_ROWS_FOR_ONE_PASS {
            // The call has no workspace. So that one pass will do, the partial sums borrow up to half of grad_x: its
            // last rows, which are then done again while their inputs are still in L2.
            let rows_of_a_part = 2 * x.real().size() / x.size();
            let pass = pass.with_at_most(norm.rows / 2 / rows_of_a_part);
            let bytes = Workspace::asking_for(2 * pass.parts() * norm.part_bytes());
            let stored_rows = norm.rows - ceil_div(bytes, norm.cols * x.size());
            let rest = p.gradients([x, y], stored_rows);
            let partials = Workspace::new(rest.grad_x.base, bytes as usize).aligned();
            pass.launch(queue, gradients, Some(partials), stored_rows)?;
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
    OnePass::plan(&gradients, queue.device()).launch(queue, gradients, None, gradients.norm.rows)
}
