//! What sampling, routing and the losses do to a logit. `cuda/tile/logits.cuh` has the GPU's.

use super::rows::sum;
use crate::base::Result;
use crate::base::extent::ceil_div;
use crate::base::number::exp_of_negative;
use crate::runtime::cpu::{Arena, Scratch, Shared};

/// Checks a count of things that an `i32` is to index.
pub fn check_index(name: &str, count: i64) -> Result<()> {
    ensure!(count <= i32::MAX.into(), Unsupported, "{name} is {count}; indices have 32 bits, so it must be below 2^31");
    Ok(())
}

pub fn check_choice(name: &str, rows: i64, cols: i64, k: i64) -> Result<()> {
    ensure!(k <= cols || rows == 0, InvalidArgument, "{name} is {cols}; it must be at least the {k} to be chosen");
    check_index(name, cols)
}

pub fn check_soft_cap(cap: f32) -> Result<()> {
    let is_valid = cap == 0.0 || (cap > 0.0 && cap.is_normal());
    ensure!(is_valid, InvalidArgument, "soft_cap is {cap}; it must be a positive normal number, or 0 for none");
    Ok(())
}

/// Calls `visit(shared, row, scratch)` for each row, on the CPU's threads. Each slice of the scratch is as long as a row.
///
/// # Safety
/// No row's call writes what another's reads or writes.
pub unsafe fn for_each_widened<P, const N: usize>(
    shared: &P,
    [rows, cols]: [i64; 2],
    visit: impl Fn(&P, i64, [&mut [f32]; N]) + Sync,
) -> Result<()> {
    /// The logits that make a task worth a thread's while.
    const TASK_LOGITS: i64 = 1 << 13;
    let (shared, lengths) = (Shared::new(shared), [if rows > 0 { cols as usize } else { 0 }; N]);
    let at_once = (TASK_LOGITS / cols.max(1)).max(1);
    Scratch::reserve(Arena::bytes_for::<f32>(&lengths))?.for_each_task(ceil_div(rows, at_once), |task, mut arena| {
        for row in task * at_once..rows.min((task + 1) * at_once) {
            visit(shared.get(), row, arena.reborrow().take(lengths));
        }
    });
    Ok(())
}

/// The sum of `term(0..count)`, whose error does not grow with the count.
#[inline(always)]
pub fn long_sum(count: usize, term: impl Fn(usize) -> f32) -> f64 {
    const AT_ONCE: usize = 256;
    let mut total = 0.0;
    for first in (0..count).step_by(AT_ONCE) {
        total += f64::from(sum(
            AT_ONCE.min(count - first),
            #[inline(always)]
            |i| term(first + i),
        ));
    }
    total
}

/// Larger for what is chosen first: the larger value, and then the lower index. NaN comes last.
#[inline(always)]
pub fn rank(value: f32, index: usize) -> u64 {
    let magnitude = value.abs().to_bits();
    let key = if value < 0.0 { (1 << 31) - magnitude } else { (1 << 31) + magnitude };
    u64::from(if value.is_nan() { 0 } else { key }) << 32 | u64::from(!(index as u32))
}

#[inline(always)]
pub fn index_of(rank: u64) -> usize {
    !rank as u32 as usize
}

/// `logit - max`, which is 0 for an infinite `max` itself, so that equal infinities share their probability.
#[inline(always)]
pub fn below(logit: f32, max: f32) -> f32 {
    if logit == max { 0.0 } else { logit - max }
}

/// The largest value that is not NaN, or minus infinity, in lanes that the compiler can vectorize.
#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    let larger = |max: f32, value: &f32| if *value > max { *value } else { max };
    let (whole, rest) = values.as_chunks::<16>();
    let mut lanes = [f32::NEG_INFINITY; 16];
    for chunk in whole {
        lanes.iter_mut().zip(chunk).for_each(|(max, value)| *max = larger(*max, value));
    }
    lanes.iter().chain(rest).fold(f32::NEG_INFINITY, larger)
}

/// `cap * tanh(logit / cap)`, with no branch so that loops over it vectorize.
#[inline(always)]
fn soft_cap(logit: f32, cap: f32) -> f32 {
    let x = logit / cap;
    // Near 0, where the quotient cancels, Taylor's series takes over.
    let terms = [-17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0];
    let series = terms.into_iter().fold(62.0 / 2835.0, |sum, term| sum * (x * x) + term);
    let small = exp_of_negative(-2.0 * x.abs());
    if x.abs() < 0.25 { logit * series } else { (cap * ((1.0 - small) / (1.0 + small))).copysign(x) }
}

/// Soft-caps the logits, unless `cap` is not a positive normal number.
#[inline(always)]
pub fn cap_all(logits: &mut [f32], cap: f32) {
    if cap > 0.0 && cap.is_normal() {
        for logit in logits {
            *logit = soft_cap(*logit, cap);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn soft_capping_is_within_a_few_ulps() {
        for logit in (1..400_000).map(|step| step as f32 * -1e-3) {
            let exact = 30.0 * (f64::from(logit) / 30.0).tanh();
            assert!((f64::from(soft_cap(logit, 30.0)) / exact - 1.0).abs() < 5e-7, "{logit}");
        }
        assert_eq!([f32::NEG_INFINITY, 0.0, f32::MAX].map(|logit| soft_cap(logit, 30.0)), [-30.0, 0.0, 30.0]);
        assert!(soft_cap(f32::NAN, 30.0).is_nan());
    }
}
