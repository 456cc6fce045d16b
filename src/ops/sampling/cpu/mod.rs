//! Sampling on the CPU. A task takes a row of logits, which it first converts to f32 in its scratch memory.

mod row;

use super::params::{ACCEPTED, GREEDY_BELOW, Logits, MAX_TEMPERATURE, SampleParams, TopKParams};
use crate::base::{Result, philox};
use crate::call::logits::cap_all;
use crate::runtime::cpu::{Arena, Isa, Scratch, Shared};
use row::{CHUNK, Distribution, Row, uniform};
use std::slice;

/// Calls `visit(shared, row, [z, maxima, spare], ranks)` for each row. The scratch has a value for each token, but
/// `maxima` one for each chunk, and `ranks` none unless it `is_ranked`.
///
/// # Safety
/// No row's call writes what another's reads or writes.
unsafe fn for_each_with_scratch<P>(
    shared: &P,
    [rows, vocab]: [i64; 2],
    is_ranked: bool,
    visit: impl Fn(&P, i64, [&mut [f32]; 3], &mut [u64]) + Sync,
) -> Result<()> {
    let vocab = vocab as usize;
    let (floats, ranks) = ([vocab, vocab.div_ceil(CHUNK), vocab], [vocab * usize::from(is_ranked)]);
    let shared = Shared::new(shared);
    let mut scratch = Scratch::reserve(Arena::bytes_for::<f32>(&floats) + Arena::bytes_for::<f64>(&ranks))?;
    scratch.for_each_task(rows, |row, mut arena| {
        let [ranks] = arena.take::<f64, 1>(ranks);
        visit(shared.get(), row, arena.take(floats), ranks.align_to_mut().1)
    });
    Ok(())
}

impl Logits {
    /// # Safety
    /// The row exists.
    #[inline(always)]
    unsafe fn read(&self, row: i64, z: &mut [f32]) {
        self.dtype.read_all(self.rows.base, (row * self.rows.stride) as usize, z);
    }
}

/// log_softmax(z), as a function of the token.
#[inline(always)]
fn log_softmax(row: &Row, of: Distribution) -> impl Fn(usize) -> f32 {
    // Only a row with nothing in it has a total under 1.
    let log_total = libm::log(row.total_weight(&of).max(1.0)) as f32;
    move |token| of.log_weight(row.z[token]) - log_total
}

/// One of a row's `drafts + 1` rows of logits.
struct Position<'a> {
    p: &'a SampleParams,
    /// Among all the rows' positions.
    index: i64,
    row: i64,
    /// Within the row.
    depth: i64,
    slot: i64,
}

impl SampleParams {
    /// # Safety
    /// The row exists.
    unsafe fn slot_of(&self, row: i64) -> Option<i64> {
        let slot = if self.slots.is_null() { row } else { (*self.slots.add(row as usize)).into() };
        (0..self.slot_count).contains(&slot).then_some(slot)
    }

    /// A draft, unless it is not in the vocabulary.
    ///
    /// # Safety
    /// The row has this draft.
    unsafe fn draft(&self, row: i64, depth: i64) -> Option<usize> {
        let token = *self.draft_tokens.add((row * self.drafts + depth) as usize);
        (0..self.logits.vocab).contains(&token.into()).then_some(token as usize)
    }
}

impl Position<'_> {
    /// # Safety
    /// `values` is NULL, or has the slot.
    unsafe fn setting<T: Copy>(&self, values: *const T, otherwise: T) -> T {
        if values.is_null() { otherwise } else { *values.add(self.slot as usize) }
    }

    /// The model's own logits.
    ///
    /// # Safety
    /// As for [`sample`].
    #[inline(always)]
    unsafe fn read(&self, z: &mut [f32]) {
        self.p.logits.read(self.index, z);
        cap_all(z, self.setting(self.p.settings.soft_cap, 0.0));
    }

    /// Applies the bias, the penalties and the mask. `spare` is as long as `z`.
    ///
    /// # Safety
    /// As for [`sample`].
    #[inline(always)]
    unsafe fn process(&self, z: &mut [f32], spare: &mut [f32]) {
        let s = &self.p.settings;
        if !s.bias.base.is_null() {
            let bias = slice::from_raw_parts(s.bias.at::<f32>(self.slot), z.len());
            z.iter_mut().zip(bias).for_each(|(z, bias)| *z += bias);
        }
        let repetition = Some(self.setting(s.repetition_penalty, 1.0)).filter(|&r| r > 0.0).unwrap_or(1.0);
        let [frequency, presence] = [s.frequency_penalty, s.presence_penalty].map(|at| self.setting(at, 0.0));
        if repetition != 1.0 || frequency != 0.0 || presence != 0.0 {
            let counts = spare.align_to_mut::<i32>().1;
            counts.copy_from_slice(slice::from_raw_parts(s.counts.at(self.slot), z.len()));
            for token in (0..self.depth).filter_map(|depth| self.p.draft(self.row, depth)) {
                counts[token] = counted(counts[token]);
            }
            for (z, &count) in z.iter_mut().zip(&*counts) {
                let repeated = if *z > 0.0 { *z / repetition } else { *z * repetition };
                let penalty = if count > 0 { frequency.mul_add(count as f32, presence) } else { 0.0 };
                *z = if count == 0 { *z } else { repeated - penalty };
            }
        }
        if !self.p.mask.base.is_null() {
            for (i, z) in z.chunks_mut(32).enumerate() {
                let word = *self.p.mask.at::<u32>(self.index).add(i);
                for (bit, z) in z.iter_mut().enumerate() {
                    *z = if word >> bit & 1 == 1 { *z } else { f32::NEG_INFINITY };
                }
            }
        }
    }

    /// What the temperature, top-k, top-p and min-p leave, unless the row is greedy.
    ///
    /// # Safety
    /// As for [`sample`].
    #[inline(always)]
    unsafe fn filter(&self, row: &Row, spare: &mut [f32]) -> Option<Distribution> {
        let s = &self.p.settings;
        let temperature = self.setting(s.temperature, 1.0);
        let temperature = (temperature >= GREEDY_BELOW && row.max.is_finite()).then_some(temperature)?;
        let mut kept = Distribution::new(row.max, temperature.min(MAX_TEMPERATURE));
        let (top_k, top_p, min_p) = (self.setting(s.top_k, 0), self.setting(s.top_p, 1.0), self.setting(s.min_p, 0.0));
        if top_k > 0 && (top_k as usize) < row.z.len() {
            kept.floor = row.top_k_floor(top_k as usize, spare);
        }
        if top_p < 1.0 {
            kept.floor = row.top_p_floor(&kept, top_p, spare);
        }
        if min_p > 0.0 {
            kept.floor = kept.floor.max(row.max + libm::logf(min_p.min(1.0)) / kept.inverse_temperature);
        }
        Some(kept)
    }

    /// The draft if it is accepted, and otherwise a drawn token.
    ///
    /// # Safety
    /// As for [`sample`].
    #[inline(always)]
    unsafe fn choose(&self, row: &Row, kept: &Distribution, draft: Option<usize>) -> (Option<usize>, bool) {
        let s = &self.p.settings;
        let [seed, offset] = [self.setting(s.seeds, 0), self.setting(s.offsets, 0).wrapping_add(self.depth as u64)];
        if let Some(draft) = draft {
            let probs = self.p.draft_probs.at::<f32>(self.row * self.p.drafts + self.depth);
            let q = |token| if probs.is_null() { f32::from(token == draft) } else { *probs.add(token) };
            let total = row.total_weight(kept) as f32;
            let u = uniform(philox([u64::MAX, offset], seed)[0]);
            if q(draft) > 0.0 && u * q(draft) < kept.weight(row.z[draft]) / total {
                return (Some(draft), true);
            }
            let residual = |token, log_weight| match q(token) {
                q if q > 0.0 => libm::logf((libm::expf(log_weight) - total * q).max(0.0)),
                _ => log_weight,
            };
            if let Some(token) = row.draw(kept, [seed, offset], &residual) {
                return (Some(token), false);
            }
        }
        (row.draw(kept, [seed, offset], &|_, log_weight| log_weight), false)
    }

    /// # Safety
    /// As for [`sample`].
    #[inline(always)]
    unsafe fn run(&self, [z, maxima, spare]: [&mut [f32]; 3]) {
        let p = self.p;
        self.read(z);
        self.process(z, spare);
        let row = Row::new(z, maxima);
        let kept = self.filter(&row, spare);
        let draft = if self.depth < p.drafts { p.draft(self.row, self.depth) } else { None };
        let (token, is_accepted) = match &kept {
            Some(kept) => self.choose(&row, kept, draft),
            None => {
                let best = row.argmax().filter(|_| row.max > f32::NEG_INFINITY);
                (best, best.is_some() && best == draft)
            }
        };
        let Some(token) = token else { return write_nothing(p, self.index) };
        *p.tokens.add(self.index as usize) = if is_accepted { ACCEPTED } else { token as i32 };

        if !p.probs.base.is_null() {
            let probs = slice::from_raw_parts_mut(p.probs.at::<f32>(self.index), row.z.len());
            if let Some(kept) = &kept {
                let scale = (1.0 / row.total_weight(kept)) as f32;
                for (prob, &z) in probs.iter_mut().zip(row.z) {
                    *prob = kept.weight(z) * scale;
                }
            } else {
                probs.fill(0.0);
                probs[token] = 1.0;
            }
        }
        if !p.logprobs.is_null() {
            *p.logprobs.add(self.index as usize) = match kept {
                _ if !p.processed_logprobs => {
                    self.read(z);
                    let model = Row::new(z, maxima);
                    log_softmax(&model, Distribution::new(model.max, 1.0))(token)
                }
                Some(kept) => log_softmax(&row, kept)(token),
                None => 0.0,
            };
        }
    }
}

/// A token's entry in `counts` once it has been drawn.
fn counted(count: i32) -> i32 {
    count.max(0).saturating_add(1)
}

/// The outputs of a position that has no token.
///
/// # Safety
/// As for [`sample`].
unsafe fn write_nothing(p: &SampleParams, position: i64) {
    *p.tokens.add(position as usize) = -1;
    if !p.logprobs.is_null() {
        *p.logprobs.add(position as usize) = f32::NEG_INFINITY;
    }
    if !p.probs.base.is_null() {
        p.probs.at::<f32>(position).write_bytes(0, p.logits.vocab as usize);
    }
}

/// Cuts a row's tokens after its first refusal, and advances its state.
///
/// # Safety
/// As for [`sample`].
unsafe fn commit(p: &SampleParams, row: i64) {
    let positions = p.drafts as usize + 1;
    let first = row as usize * positions;
    let tokens = slice::from_raw_parts_mut(p.tokens.add(first), positions);
    let accepted = tokens.iter().take_while(|&&token| token == ACCEPTED).count();
    (0..accepted).for_each(|depth| tokens[depth] = *p.draft_tokens.add((row * p.drafts) as usize + depth));
    tokens[accepted + 1..].fill(-1);
    if !p.logprobs.is_null() {
        (accepted + 1..positions).for_each(|depth| *p.logprobs.add(first + depth) = f32::NEG_INFINITY);
    }
    if !p.accepted.is_null() {
        *p.accepted.add(row as usize) = accepted as i32;
    }
    let Some(slot) = p.slot_of(row).filter(|_| p.advance) else { return };
    if !p.settings.offsets.is_null() {
        let offset = p.settings.offsets.add(slot as usize);
        *offset = (*offset).wrapping_add(accepted as u64 + 1);
    }
    let counts = p.settings.counts.at::<i32>(slot);
    for &token in tokens.iter().filter(|&&token| token >= 0 && !counts.is_null()) {
        *counts.add(token as usize) = counted(*counts.add(token as usize));
    }
}

/// # Safety
/// `params` is checked, and its buffers are in host memory and cover their extents.
pub unsafe fn sample(params: &SampleParams) -> Result<()> {
    let positions = params.drafts + 1;
    for_each_with_scratch(params, [params.rows * positions, params.logits.vocab], false, |p, index, scratch, _| {
        let (row, depth) = (index / positions, index % positions);
        match p.slot_of(row) {
            Some(slot) => with_isa!(Isa::best(), Position { p, index, row, depth, slot }.run(scratch)),
            None => write_nothing(p, index),
        }
    })?;
    (0..params.rows).for_each(|row| commit(params, row));
    Ok(())
}

/// # Safety
/// `params` is checked, and its buffers are in host memory and cover their extents.
pub unsafe fn top_k(params: &TopKParams) -> Result<()> {
    for_each_with_scratch(params, [params.rows, params.logits.vocab], true, |p, index, [z, maxima, spare], ranks| {
        let (k, size) = (p.k as usize, p.logits.dtype.size() as usize);
        let first = index as usize * k;
        let indices = slice::from_raw_parts_mut(p.indices.add(first), k);
        with_isa!(Isa::best(), {
            p.logits.read(index, z);
            let row = Row::new(z, maxima);
            indices.iter_mut().zip(row.top_tokens(k, row.bound(k, spare), ranks)).for_each(|(to, i)| *to = i as i32);
            if !p.logprobs.is_null() {
                cap_all(z, p.soft_cap);
                let row = Row::new(z, maxima);
                let logprob = log_softmax(&row, Distribution::new(row.max, 1.0));
                (first..).zip(&*indices).for_each(|(to, &token)| *p.logprobs.add(to) = logprob(token as usize));
            }
        });
        let x = p.logits.rows.base.add((index * p.logits.rows.stride) as usize * size);
        for (to, &token) in (first..).zip(&*indices).filter(|_| !p.values.is_null()) {
            p.values.add(to * size).copy_from(x.add(token as usize * size), size);
        }
    })
}
