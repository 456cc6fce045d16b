//! Cross-entropy and softmax on the CPU. Each row is first converted to f32 in its task's scratch memory.

use super::params::{CrossEntropyParams, MASKED_SCORE, Scores, SoftmaxBackwardParams, SoftmaxParams};
use crate::base::number::exp_of_negative;
use crate::base::{DType, Result};
use crate::call::logits::{self, cap_all, for_each_widened, long_sum};
use crate::runtime::cpu::Isa;
use std::slice;

/// Replaces each value by its exponential relative to the largest, and returns that and their sum.
#[inline(always)]
fn exponentiate(z: &mut [f32]) -> (f32, f64) {
    let max = logits::max(z).max(f32::MIN);
    for z in z.iter_mut() {
        *z = exp_of_negative(*z - max);
    }
    (max, long_sum(z.len(), |i| z[i]))
}

impl CrossEntropyParams {
    /// A row's label, unless it is ignored.
    ///
    /// # Safety
    /// The row exists.
    unsafe fn label(&self, row: i64) -> Option<usize> {
        let label = match self.label_dtype {
            DType::I32 => (*self.labels.cast::<i32>().add(row as usize)).into(),
            _ => *self.labels.cast::<i64>().add(row as usize),
        };
        (label != self.ignore_index && (0..self.vocab).contains(&label)).then_some(label as usize)
    }

    /// Returns the row's loss, and if its gradient is wanted leaves that, times `factor`, in `grad`.
    ///
    /// # Safety
    /// As for [`cross_entropy`].
    #[inline(always)]
    unsafe fn run_row(&self, dtype: DType, row: i64, factor: f32, [z, grad]: [&mut [f32]; 2]) -> f32 {
        let Some(label) = self.label(row) else {
            grad.fill(0.0);
            return 0.0;
        };
        dtype.read_all(self.logits.base, (row * self.logits.stride) as usize, z);
        cap_all(z, self.soft_cap);
        grad.copy_from_slice(z);
        let (max, total) = exponentiate(grad);
        let smoothing = self.label_smoothing;
        let mut loss = f64::from(1.0 - smoothing) * f64::from(max - z[label]) + libm::log(total);
        if smoothing > 0.0 {
            loss += f64::from(smoothing) * (f64::from(max) - long_sum(z.len(), |i| z[i]) / z.len() as f64);
        }
        if !self.grad_logits.base.is_null() {
            let (inverse, spread) = ((1.0 / total) as f32, smoothing / z.len() as f32);
            grad.iter_mut().for_each(|grad| *grad = *grad * inverse - spread);
            grad[label] -= 1.0 - smoothing;
            for (grad, z) in grad.iter_mut().zip(z) {
                let tanh = if self.soft_cap > 0.0 { *z / self.soft_cap } else { 0.0 };
                *grad *= factor * (1.0 - tanh * tanh);
            }
        }
        loss as f32
    }
}

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its logits are of `dtype`.
pub unsafe fn cross_entropy(dtype: DType, params: &CrossEntropyParams) -> Result<()> {
    let count = if params.mean { (0..params.rows).filter_map(|row| params.label(row)).count().max(1) } else { 1 };
    for_each_widened(params, [params.rows, params.vocab], |p, row, [z, grad]| {
        let factor = p.grad_loss.at::<f32>(row).as_ref().unwrap_or(&1.0) / count as f32;
        with_isa!(Isa::best(), {
            *p.losses.add(row as usize) = p.run_row(dtype, row, factor, [z, grad]);
            if !p.grad_logits.base.is_null() {
                dtype.write_all(p.grad_logits.base, (row * p.grad_logits.stride) as usize, grad);
            }
        })
    })?;
    if !params.loss.is_null() {
        let total: f64 = (0..params.rows as usize).fold(0.0, |sum, row| sum + f64::from(*params.losses.add(row)));
        *params.loss = (total / count as f64) as f32;
    }
    Ok(())
}

impl Scores {
    /// The number of keys that a row sees.
    fn visible(&self, row: i64) -> usize {
        let hidden = if self.causal { self.queries - 1 - row % self.queries } else { 0 };
        (self.walk.cols - hidden).max(0) as usize
    }
}

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its elements are of `dtype`.
pub unsafe fn softmax(dtype: DType, params: &SoftmaxParams) -> Result<()> {
    for_each_widened(params, params.scores.walk.shape(), |p, row, [y]| {
        let Scores { heads, queries, scale, .. } = p.scores;
        with_isa!(Isa::best(), {
            let (z, hidden) = y.split_at_mut(p.scores.visible(row));
            dtype.read_all(p.x.base, (row * p.x.stride) as usize, z);
            z.iter_mut().for_each(|z| *z *= scale);
            if !p.mask.is_null() {
                let [batch, head, query] = p.mask_strides;
                let offset = row / queries / heads * batch + row / queries % heads * head + row % queries * query;
                let mask = slice::from_raw_parts(p.mask.add(offset as usize), z.len());
                z.iter_mut().zip(mask).for_each(|(z, &byte)| *z = if byte == 1 { MASKED_SCORE } else { *z });
            }
            let (_, total) = exponentiate(z);
            let inverse = if total == 0.0 { 0.0 } else { (1.0 / total) as f32 };
            z.iter_mut().for_each(|z| *z *= inverse);
            hidden.fill(0.0);
            dtype.write_all(p.y.base, (row * p.y.stride) as usize, y);
        })
    })
}

/// # Safety
/// As for [`softmax`].
pub unsafe fn softmax_backward(dtype: DType, params: &SoftmaxBackwardParams) -> Result<()> {
    for_each_widened(params, params.scores.walk.shape(), |p, row, [y, grad_x]| {
        with_isa!(Isa::best(), {
            let (grad, hidden) = grad_x.split_at_mut(p.scores.visible(row));
            let y = &mut y[..grad.len()];
            dtype.read_all(p.y.base, (row * p.y.stride) as usize, y);
            dtype.read_all(p.grad_y.base, (row * p.grad_y.stride) as usize, grad);
            let dot = long_sum(y.len(), |i| grad[i] * y[i]) as f32;
            grad.iter_mut().zip(y).for_each(|(grad, y)| *grad = p.scores.scale * *y * (*grad - dot));
            hidden.fill(0.0);
            dtype.write_all(p.grad_x.base, (row * p.grad_x.stride) as usize, grad_x);
        })
    })
}
