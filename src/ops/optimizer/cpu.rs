//! The optimizer step and the gradients' norm on the CPU.

use super::entry::{Entry, Typed};
use super::params::{BF16_UNDERFLOW, CLIP_EPS, F16_UNDERFLOW, NormParams, Settings};
use crate::base::{DType, Result, heap};
use crate::call::rows::{for_each_row, sum};
use std::sync::atomic::{AtomicU64, Ordering};

const PIECE: i64 = 1 << 15;
/// The pieces that are handed out together.
const ROUND: usize = 1024;
/// The values that are widened at a time.
const BATCH: usize = 256;

/// It fails, if at all, before the first visit.
fn for_each_round(entries: &[Entry], mut visit: impl FnMut(&[Entry])) -> Result<()> {
    let mut pieces = entries.iter().flat_map(|entry| entry.pieces(PIECE)).peekable();
    let mut round = heap::with_capacity(pieces.clone().take(ROUND).count(), "pieces of tensors")?;
    while pieces.peek().is_some() {
        round.clear();
        round.extend(pieces.by_ref().take(ROUND));
        visit(&round);
    }
    Ok(())
}

/// # Safety
/// As for [`step`].
unsafe fn step_piece(t: &Entry, s: &Settings) {
    let number = s.steps_taken.as_ref().map_or(s.step as f32, |&taken| taken.max(0) as f32 + 1.0);
    let [beta1, beta2] = s.betas;
    let corrections = s.log_betas.map(|log| -1.0 / libm::expm1f(number * log));
    let lr = s.lr.get(0);
    let scale = s.grad_scale.get(0);
    let underflow = if t.v.dtype == DType::F16 { F16_UNDERFLOW } else { BF16_UNDERFLOW };
    let lost_rms = (underflow / (1.0 - beta2)).sqrt();
    for first in (0..t.count as usize).step_by(BATCH) {
        let count = BATCH.min(t.count as usize - first);
        let read = |from: Typed| {
            let mut values = [0.0; BATCH];
            (0..count).for_each(|i| values[i] = from.dtype.read(from.pointer, first + i));
            values
        };
        let [g, mut p, mut m, mut v] = [t.grad, t.param, t.m, t.v].map(read);
        for i in 0..count {
            let decay = if s.weight_decay == 0.0 { 0.0 } else { s.weight_decay * p[i] };
            let g = g[i] / scale + if s.decoupled { 0.0 } else { decay };
            m[i] = beta1 * m[i] + (1.0 - beta1) * g;
            v[i] = beta2 * v[i] + (1.0 - beta2) * g * g;
            let mean = m[i] * corrections[0];
            let rms = (v[i] * corrections[1]).sqrt();
            let rms = if rms < lost_rms { rms.max(mean.abs().min(lost_rms)) } else { rms };
            p[i] -= lr * (mean / (rms + s.eps) + if s.decoupled { decay } else { 0.0 });
        }
        for (to, values) in [(t.param, &p), (t.m, &m), (t.v, &v), (t.copy, &p)] {
            if !to.pointer.is_null() {
                (0..count).for_each(|i| to.dtype.write(to.pointer, first + i, values[i]));
            }
        }
    }
}

/// # Safety
/// The list and the settings are checked, and in host memory.
pub unsafe fn step(entries: &[Entry], settings: &Settings) -> Result<()> {
    if settings.skip.as_ref().is_some_and(|&flag| flag != 0) {
        return Ok(());
    }
    for_each_round(entries, |pieces| {
        for_each_row(&(pieces, settings), [pieces.len() as i64, PIECE], |(pieces, settings), i| {
            step_piece(&pieces[i as usize], settings)
        });
    })?;
    if let Some(taken) = settings.steps_taken.as_mut() {
        *taken = taken.wrapping_add(1);
    }
    Ok(())
}

/// # Safety
/// Likewise.
pub unsafe fn norm(entries: &[Entry], params: &NormParams) -> Result<()> {
    let partials = [const { AtomicU64::new(0) }; ROUND];
    let mut total = 0.0;
    for_each_round(entries, |pieces| {
        for_each_row(&pieces, [pieces.len() as i64, PIECE], |pieces, i| {
            let Entry { grad, count, .. } = pieces[i as usize];
            let squares: f64 = sum(count as usize, |at| grad.dtype.read_wide(grad.pointer, at).powi(2));
            partials[i as usize].store(squares.to_bits(), Ordering::Relaxed);
        });
        total += partials[..pieces.len()].iter().map(|bits| f64::from_bits(bits.load(Ordering::Relaxed))).sum::<f64>();
    })?;
    // As a task, for the sake of its rounding mode.
    for_each_row(params, [1, 1], |p, _| {
        let loss_scale = f64::from(p.loss_scale.get(0));
        let norm = total.sqrt() / loss_scale;
        let clipping = if total.is_finite() { ((norm + CLIP_EPS) / f64::from(p.max_norm)).max(1.0) } else { 1.0 };
        p.norm.as_mut().into_iter().for_each(|to| *to = norm as f32);
        p.grad_scale.as_mut().into_iter().for_each(|to| *to = (loss_scale * clipping) as f32);
        p.skip.as_mut().into_iter().for_each(|to| *to = (!total.is_finite()).into());
    });
    Ok(())
}
