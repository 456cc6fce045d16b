//! The whole-tensor steps. `cuda/quantize/reductions.cu` does the same arithmetic, in the same order.

use super::source::TASK_VALUES;
use crate::base::Float;
use crate::base::extent::ceil_div;
use crate::base::number::CANONICAL_NAN;
use crate::format::MAX_BATCH;
use crate::ops::quantize::params::{MeanParams, QUANTIZE_THREADS, SUM_CHUNK, Source, TensorScaleParams};
use crate::runtime::cpu::{Isa, Shared, for_each_task};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

/// The bits of the largest finite magnitude.
///
/// # Safety
/// The source is of `T`, in host memory, and has those positions.
#[inline(always)]
unsafe fn largest_finite<T: Float>(source: &Source, expert: i64, positions: Range<i64>) -> u32 {
    let mut largest = 0;
    source.for_each_batch::<T>(
        expert,
        positions,
        &mut [0.0; MAX_BATCH],
        #[inline(always)]
        |values, _| {
            let finite = values.iter().map(|value| if value.is_finite() { value.abs().to_bits() } else { 0 });
            largest = finite.fold(largest, u32::max);
        },
    );
    largest
}

/// # Safety
/// The buffers are in host memory and cover their extents, the source is of `T`, and this CPU supports `isa`.
pub unsafe fn tensor_scale<T: Float>(params: &TensorScaleParams, isa: Isa) {
    let count = params.source.count();
    let shared = Shared::new(params);
    for expert in 0..params.source.experts {
        let largest = AtomicU32::new(0);
        for_each_task(ceil_div(count, TASK_VALUES), |task| {
            let positions = task * TASK_VALUES..count.min((task + 1) * TASK_VALUES);
            largest.fetch_max(
                with_isa!(isa, largest_finite::<T>(&shared.get().source, expert, positions)),
                Ordering::Relaxed,
            );
        });
        let largest = f32::from_bits(largest.into_inner());
        // A task, for its floating-point environment.
        for_each_task(1, |_| shared.get().scale.at::<f32>(expert, 0).write_unaligned(largest / shared.get().divisor));
    }
}

/// Sums as a block of GPU threads does: each takes every 256th term, and then halves are folded together.
fn ordered_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let mut lanes = [0.0; QUANTIZE_THREADS as usize];
    terms.enumerate().for_each(|(i, term)| lanes[i % lanes.len()] += term);
    for half in (0..lanes.len().ilog2()).rev().map(|power| 1 << power) {
        (0..half).for_each(|i| lanes[i] += lanes[i + half]);
    }
    lanes[0]
}

/// # Safety
/// The buffers are in host memory and cover their extents.
pub unsafe fn mean(params: MeanParams) {
    let shared = Shared::new(params);
    for_each_task(params.experts, |expert| {
        let p = shared.get();
        let chunk = |first: i64| {
            ordered_sum(
                (first..p.count.min(first + i64::from(SUM_CHUNK))).map(|i| f64::from(*p.values.at::<f32>(expert, i))),
            )
        };
        let mean = (ordered_sum((0..p.count).step_by(SUM_CHUNK as usize).map(chunk)) / p.count as f64) as f32;
        p.mean.at::<f32>(expert, 0).write_unaligned(if mean.is_nan() { CANONICAL_NAN } else { mean });
    });
}
