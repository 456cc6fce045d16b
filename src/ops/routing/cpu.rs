//! Choosing and routing on the CPU.

use super::params::{ArgmaxParams, CombineParams, MAX_GROUPS, RouteParams, SHIFT_SIGMOID_BELOW, Scoring, SortParams};
use crate::base::{Float, Result};
use crate::call::logits::{self, below, for_each_widened, index_of, rank};
use crate::call::rows::{for_each_piece, for_each_row, sum};
use std::slice;

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its elements are `T`.
pub unsafe fn argmax<T: Float>(params: &ArgmaxParams) {
    for_each_row(params, params.walk.shape(), |p, row| {
        let x = slice::from_raw_parts(p.x.at::<T>(row), p.walk.cols as usize);
        let best = index_of(x.iter().enumerate().map(|(i, value)| rank(value.widen(), i)).fold(0, u64::max));
        *p.indices.add(row as usize) = best as i32;
        if !p.values.is_null() {
            *p.values.cast::<T>().add(row as usize) = x[best];
        }
    });
}

/// A logit's score, times a factor that keeps it from overflowing or underflowing if none is above `largest`.
fn relative_score(scoring: Scoring, logit: f32, largest: f32) -> f32 {
    let shift = if largest < SHIFT_SIGMOID_BELOW { largest } else { 0.0 };
    match scoring {
        Scoring::Softmax => libm::expf(below(logit, largest)),
        Scoring::Sigmoid => 1.0 / (libm::expf(shift) + libm::expf(below(shift, logit))),
    }
}

/// A bit for each of the best groups.
fn best_groups(p: &RouteParams, biased: &[f32]) -> u32 {
    let mut ranks = [0; MAX_GROUPS as usize];
    for (group, scores) in biased.chunks(biased.len() / p.groups as usize).enumerate() {
        let (mut best, mut second) = (f32::NEG_INFINITY, f32::NEG_INFINITY);
        for &score in scores.iter().filter(|score| !score.is_nan()) {
            (best, second) = (best.max(score), second.max(best.min(score)));
        }
        ranks[group] = rank(if p.group_terms == 2 && scores.len() > 1 { best + second } else { best }, group);
    }
    ranks.sort_unstable();
    ranks.iter().rev().take(p.top_groups as usize).fold(0, |bits, &rank| bits | 1 << index_of(rank))
}

/// `logits` and `biased` have room for a value for each expert.
///
/// # Safety
/// As for [`route`].
unsafe fn route_token(p: &RouteParams, token: usize, [logits, biased]: [&mut [f32]; 2]) {
    let (k, experts) = (p.sort.k as usize, logits.len());
    p.dtype.read_all(p.logits.base, token * p.logits.stride as usize, logits);
    let is_softmax = p.scoring == Scoring::Softmax;
    let largest = if is_softmax { logits::max(logits) } else { 0.0 };
    let total = if is_softmax { sum(experts, |i| relative_score(p.scoring, logits[i], largest)) } else { 1.0 };
    let (is_biased, is_grouped) = (!p.selection_bias.is_null(), p.top_groups < p.groups);
    for expert in (0..experts).filter(|_| is_biased || is_grouped) {
        let bias = if is_biased { *p.selection_bias.add(expert) } else { 0.0 };
        biased[expert] = relative_score(p.scoring, logits[expert], largest) / total + bias;
    }

    let (allowed, group_size) =
        if is_grouped { (best_groups(p, biased), experts / p.groups as usize) } else { (1, experts) };
    let keys = if is_biased { &*biased } else { &*logits };
    let choices = slice::from_raw_parts_mut(p.sort.choices.add(token * k), k);
    let mut last = u64::MAX;
    for choice in choices.iter_mut() {
        let groups = keys.chunks(group_size).enumerate().filter(|(group, _)| allowed >> group & 1 == 1);
        let ranks =
            groups.flat_map(|(group, keys)| keys.iter().zip(group * group_size..).map(|(&key, i)| rank(key, i)));
        last = ranks.filter(|&rank| rank < last).fold(0, u64::max);
        *choice = index_of(last) as i32;
    }

    if p.weights.is_null() {
        return;
    }
    let chosen = |choice: usize| logits[choices[choice] as usize];
    let largest = if p.renormalize { (0..k).map(chosen).fold(f32::NEG_INFINITY, f32::max) } else { largest };
    let score = |choice| relative_score(p.scoring, chosen(choice), largest);
    let total = if p.renormalize { sum(k, score) } else { total };
    (0..k).for_each(|choice| *p.weights.add(token * k + choice) = score(choice) / total * p.scale);
}

/// # Safety
/// `params` is checked, and its buffers are in host memory and cover their extents.
pub unsafe fn route(params: &RouteParams) -> Result<()> {
    let SortParams { tokens, experts, k, .. } = params.sort;
    for_each_widened(params, [if k > 0 { tokens } else { 0 }, experts], |p, token, scratch| {
        route_token(p, token as usize, scratch)
    })
}

/// Each task places a range of experts, which bounds its memory however many there are.
///
/// # Safety
/// `params` is checked, and its buffers are in host memory and cover their extents.
pub unsafe fn sort(params: &SortParams) {
    const EXPERTS: usize = 256;
    let pairs = (params.tokens * params.k) as usize;
    let experts = params.experts as usize;
    for_each_row(params, [(experts / EXPERTS + 1) as i64, pairs as i64], |p, task| {
        let first = task as usize * EXPERTS;
        let mut next = [0; EXPERTS];
        let mut row = 0;
        let chosen = (0..pairs).map(|pair| (*p.choices.add(pair) as u32 as usize).min(experts));
        let write = |array: *mut i32, index: usize, value: i32| (!array.is_null()).then(|| *array.add(index) = value);
        for expert in chosen.clone() {
            row += i32::from(expert < first);
            next.get_mut(expert.wrapping_sub(first)).into_iter().for_each(|count| *count += 1);
        }
        for (expert, next) in (first..).zip(&mut next) {
            let count = *next;
            *next = row;
            row += count;
            if expert < experts {
                write(p.row_ends, expert, row);
            }
        }
        for (pair, expert) in chosen.enumerate() {
            let Some(row) = next.get_mut(expert.wrapping_sub(first)) else { continue };
            write(p.row_pairs, *row as usize, pair as i32);
            write(p.row_tokens, *row as usize, if expert < experts { (pair / p.k as usize) as i32 } else { -1 });
            write(p.pair_rows, pair, if expert < experts { *row } else { -1 });
            *row += 1;
        }
    });
}

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its elements are `T`.
pub unsafe fn combine<T: Float>(params: &CombineParams) {
    /// The columns whose sums are kept at a time.
    const BATCH: usize = 2048;
    for_each_piece(params, params.walk.shape(), |p, token, piece| {
        let mut batch = [0.0; BATCH];
        for first in piece.clone().step_by(BATCH) {
            let cols = first..piece.end.min(first + BATCH);
            let sums = &mut batch[..cols.len()];
            sums.fill(0.0);
            for pair in (token * p.k) as usize..((token + 1) * p.k) as usize {
                let row = i64::from(*p.pair_rows.add(pair));
                let weight = if p.weights.is_null() { 1.0 } else { *p.weights.add(pair) };
                if (0..p.x_rows).contains(&row) {
                    let x = p.x.at::<T>(row);
                    sums.iter_mut().zip(cols.clone()).for_each(|(sum, col)| *sum += weight * (*x.add(col)).widen());
                }
            }
            if !p.addend.base.is_null() {
                let addend = p.addend.at::<T>(token);
                sums.iter_mut().zip(cols.clone()).for_each(|(sum, col)| *sum += (*addend.add(col)).widen());
            }
            sums.iter().zip(cols.clone()).for_each(|(sum, col)| *p.out.at::<T>(token).add(col) = T::narrow(*sum));
        }
    });
}
