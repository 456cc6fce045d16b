//! Choosing and routing on the CPU.

use super::params::{CombineParams, SHIFT_SIGMOID_BELOW, Scoring, SortParams, TopParams};
use crate::base::Float;
use crate::call::rows::{for_each_piece, for_each_row, sum};
use std::slice;

/// Larger for the value, and then the index, that is to be chosen first.
fn rank(value: f32, index: usize) -> u64 {
    let bits = (value + 0.0).to_bits();
    let order = if value.is_nan() {
        0
    } else if bits >> 31 == 1 {
        !bits
    } else {
        bits | 1 << 31
    };
    u64::from(order) << 32 | u64::from(!(index as u32))
}

/// e^(x - largest). Infinite logits that are equal share their weight.
fn exp_relative(x: f32, largest: f32) -> f32 {
    if x == largest { 1.0 } else { libm::expf(x - largest) }
}

/// sigmoid(x) / e^shift.
fn shifted_sigmoid(x: f32, shift: f32) -> f32 {
    1.0 / (libm::expf(shift) + exp_relative(shift, x))
}

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its elements are `T`.
pub unsafe fn top<T: Float>(params: &TopParams) {
    for_each_row(params, params.walk.shape(), |p, row| {
        let x = slice::from_raw_parts(p.x.at::<T>(row), p.walk.cols as usize);
        let k = p.k as usize;
        let indices = slice::from_raw_parts_mut(p.indices.add(row as usize * k), k);
        let mut last = u64::MAX;
        for index in indices.iter_mut() {
            last = x
                .iter()
                .enumerate()
                .map(|(i, value)| rank(value.widen(), i))
                .filter(|&rank| rank < last)
                .fold(0, u64::max);
            *index = !last as i32;
        }
        let chosen = |choice: usize| x[indices[choice] as usize];
        let score = |value: T| {
            let largest = chosen(0).widen();
            let shift = if p.renormalize && largest < SHIFT_SIGMOID_BELOW { largest } else { 0.0 };
            match p.scoring {
                Scoring::Softmax => exp_relative(value.widen(), largest),
                _ => shifted_sigmoid(value.widen(), shift),
            }
        };
        let total = match p.scoring {
            _ if p.values.is_null() => return,
            Scoring::Raw => {
                return (0..k).for_each(|choice| *p.values.cast::<T>().add(row as usize * k + choice) = chosen(choice));
            }
            _ if p.renormalize => sum(k, |choice| score(chosen(choice))),
            Scoring::Softmax => sum(x.len(), |i| score(x[i])),
            Scoring::Sigmoid => 1.0,
        };
        (0..k)
            .for_each(|choice| *p.values.cast::<f32>().add(row as usize * k + choice) = score(chosen(choice)) / total);
    });
}

/// Each task places a range of experts, which bounds its memory however many there are.
///
/// # Safety
/// `params` is checked, and its buffers are in host memory and cover their extents.
pub unsafe fn sort(params: &SortParams) {
    const EXPERTS: usize = 256;
    let pairs = params.pairs as usize;
    let experts = params.experts as usize;
    for_each_row(params, [(experts / EXPERTS + 1) as i64, params.pairs], |p, task| {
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
            sums.iter().zip(cols.clone()).for_each(|(sum, col)| *p.out.at::<T>(token).add(col) = T::narrow(*sum));
        }
    });
}
