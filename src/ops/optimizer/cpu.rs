//! The optimizers' steps and the gradients' norm on the CPU.

use super::Rule;
use super::entry::{Entry, Typed, pieces, spans};
use super::moments::{self, UNSIGNED_TABLE};
use super::params::*;
use crate::base::philox;
use crate::base::{DType, Result, heap};
use crate::call::rows::{for_each_row, sum};
use crate::format::DYNAMIC_TABLE;
use std::sync::atomic::{AtomicU64, Ordering};

const PIECE: i64 = 1 << 15;
/// The pieces that are handed out together.
const ROUND: usize = 1024;
/// The values that are widened at a time.
const BATCH: usize = MOMENT_BLOCK as usize;

/// It fails, if at all, before the first visit.
fn for_each_round<T>(pieces: impl Iterator<Item = T> + Clone, mut visit: impl FnMut(&[T])) -> Result<()> {
    let mut round = heap::with_capacity(pieces.clone().take(ROUND).count(), "pieces of tensors")?;
    let mut pieces = pieces.peekable();
    while pieces.peek().is_some() {
        round.clear();
        round.extend(pieces.by_ref().take(ROUND));
        visit(&round);
    }
    Ok(())
}

/// Calls `visit` for each piece, on the CPU's threads.
///
/// # Safety
/// No piece's call writes what another's reads or writes.
unsafe fn for_each_task<T>(
    pieces: impl Iterator<Item = T> + Clone,
    settings: &Settings,
    visit: impl Fn(&T, &Settings) + Sync,
) -> Result<()> {
    for_each_round(pieces, |pieces| {
        for_each_row(&(pieces, settings), [pieces.len() as i64, PIECE], |(pieces, s), i| visit(&pieces[i as usize], s))
    })
}

impl Settings {
    /// # Safety
    /// As for [`step`].
    unsafe fn number(&self) -> u64 {
        self.steps_taken.as_ref().map_or(self.step as u64, |&taken| taken.max(0) as u64 + 1)
    }
}

/// Some of a tensor's parameters, with their new moments and the update u that `lr` multiplies.
struct Batch {
    p: [f32; BATCH],
    m: [f32; BATCH],
    v: [f32; BATCH],
    u: [f32; BATCH],
    first: usize,
    count: usize,
}

impl Batch {
    /// `cuda/optimizer/step.cu` has the formulas.
    ///
    /// # Safety
    /// As for [`step`].
    unsafe fn all(rule: Rule, t: &Entry, s: &Settings) -> impl Iterator<Item = Self> {
        let ([beta1, beta2], number, scale) = (s.betas, s.number(), s.grad_scale.get(0));
        let corrections = s.log_betas.map(|log| -1.0 / libm::expm1f(number as f32 * log));
        let underflow = if t.v.dtype == DType::F16 { F16_UNDERFLOW } else { BF16_UNDERFLOW };
        let lost_rms = (underflow / (1.0 - beta2)).sqrt();
        (0..t.count as usize).step_by(BATCH).map(move |first| {
            let count = BATCH.min(t.count as usize - first);
            let read = |from: Typed| {
                let mut values = [0.0; BATCH];
                if !from.pointer.is_null() {
                    from.dtype.read_all(from.pointer, first, &mut values[..count]);
                }
                values
            };
            let [mut g, p, mut m, mut v] = [t.grad, t.param, t.m, t.v].map(read);
            if t.has_byte_moments() {
                moments::decode(&DYNAMIC_TABLE, *t.absmax.m.add(first / BATCH), &mut m[..count]);
                moments::decode(&UNSIGNED_TABLE, *t.absmax.v.add(first / BATCH), &mut v[..count]);
            }
            let mut u = [0.0; BATCH];
            for i in 0..count {
                let decay = if s.weight_decay == 0.0 { 0.0 } else { s.weight_decay * p[i] };
                g[i] = g[i] / scale + if s.decoupled { 0.0 } else { decay };
                u[i] = if s.decoupled { decay } else { 0.0 };
                m[i] = beta1 * m[i] + s.gain * g[i];
            }
            if rule == Rule::Sgd {
                if t.m.pointer.is_null() || number == 1 {
                    m = g;
                }
                (0..count).for_each(|i| u[i] += if s.nesterov { g[i] + beta1 * m[i] } else { m[i] });
            } else {
                for i in 0..count {
                    v[i] = beta2 * v[i] + (1.0 - beta2) * g[i] * g[i];
                    let mean = m[i] * corrections[0];
                    let rms = (v[i] * corrections[1]).sqrt();
                    let rms = if rms < lost_rms { rms.max(mean.abs().min(lost_rms)) } else { rms };
                    u[i] += mean / (rms + s.eps);
                }
            }
            Self { p, m, v, u, first, count }
        })
    }

    /// Rounds to bf16, up with the chance of the part that is dropped. `words(i)` is for values 4i to 4i + 3.
    fn round_stochastically(&mut self, with_moments: bool, words: impl Fn(usize) -> [u32; 4]) {
        let round = |value: &mut f32, bits: u32| {
            if !value.is_nan() {
                *value = f32::from_bits((value.to_bits() + bits) & 0xFFFF_0000);
            }
        };
        for (i, word) in (0..self.count).zip((0..).flat_map(words)) {
            round(&mut self.p[i], word & 0xFFFF);
            if with_moments {
                round(&mut self.m[i], word >> 16);
                round(&mut self.v[i], word >> 16);
            }
        }
    }

    /// # Safety
    /// It came from `t`.
    unsafe fn store(&mut self, t: &Entry) {
        let Self { first, count, .. } = *self;
        if t.has_byte_moments() {
            *t.absmax.m.add(first / BATCH) = moments::encode(&DYNAMIC_TABLE, &mut self.m[..count]);
            *t.absmax.v.add(first / BATCH) = moments::encode(&UNSIGNED_TABLE, &mut self.v[..count]);
        }
        for (to, values) in [(t.param, &self.p), (t.m, &self.m), (t.v, &self.v), (t.copy, &self.p)] {
            if !to.pointer.is_null() {
                (0..count).for_each(|i| to.dtype.write(to.pointer, first + i, values[i]));
            }
        }
    }
}

/// Fills `settings.ratios`, by way of `settings.partials`.
///
/// # Safety
/// As for [`step`].
unsafe fn find_ratios(rule: Rule, entries: &[Entry], settings: &Settings) -> Result<()> {
    let tiles = entries.iter().flat_map(|entry| entry.pieces(LONG_TILE.into())).enumerate();
    for_each_task(tiles, settings, |(index, tile), s| {
        let mut sums = [0.0; 2];
        for batch in Batch::all(rule, tile, s) {
            let squares = |values: &[f32]| sum(batch.count, |i| f64::from(values[i]).powi(2));
            sums = [sums[0] + squares(&batch.p), sums[1] + squares(&batch.u)];
        }
        *s.partials.cast::<[f64; 2]>().add(*index) = sums;
    })?;
    // As a task, for the sake of its rounding mode.
    for_each_row(&(entries, settings), [1, 1], |(entries, s), _| {
        for (piece, span) in spans(entries).enumerate() {
            let total = |which| (span.first..span.end).map(|i| *s.partials.add(2 * i as usize + which)).sum::<f64>();
            let [param, update] = [0, 1].map(total);
            *s.ratios.add(piece) = if param == 0.0 || update == 0.0 { 1.0 } else { (param / update).sqrt() as f32 };
        }
    });
    Ok(())
}

/// # Safety
/// The list and the settings are checked, and in host memory.
pub unsafe fn step(rule: Rule, entries: &[Entry], settings: &Settings) -> Result<()> {
    if settings.skip.as_ref().is_some_and(|&flag| flag != 0) {
        return Ok(());
    }
    if !settings.ratios.is_null() {
        find_ratios(rule, entries, settings)?;
    }
    // A task is a part of one of the GPU's pieces, and takes the same random bits.
    let numbered = pieces(entries, false).chain(pieces(entries, true)).enumerate();
    let tasks = numbered.flat_map(|(number, piece)| piece.pieces(PIECE).enumerate().map(move |part| (number, part)));
    for_each_task(tasks, settings, |&(number, (part, ref t)), s| {
        let rate = s.lr.get(0) * if s.ratios.is_null() { 1.0 } else { *s.ratios.add(number) };
        for mut batch in Batch::all(rule, t, s) {
            (0..batch.count).for_each(|i| batch.p[i] -= rate * batch.u[i]);
            if s.stochastic && t.param.dtype == DType::BF16 {
                let (first, offset) = ((part * PIECE as usize + batch.first) / 4, s.number() << 32 | number as u64);
                batch.round_stochastically(t.m.dtype == DType::BF16, |i| philox([(first + i) as u64, offset], s.seed));
            }
            batch.store(t);
        }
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
    for_each_round(entries.iter().flat_map(|entry| entry.pieces(PIECE)), |pieces| {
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
