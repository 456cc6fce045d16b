//! The whole-tensor steps. `cuda/quantize/reductions.cu` does the same arithmetic, in the same order.

use super::{BATCH, Cpu, NAN, TASK_VALUES, Tasks};
use crate::base::codebook::E2M1_MAX;
use crate::base::extent::ceil_div;
use crate::base::minifloat::E4M3_MAX;
use crate::base::{DType, Float};
use crate::ops::quantize::params::{MeanParams, QUANTIZE_THREADS, SUM_CHUNK, Source, TensorScaleParams};
use crate::runtime::cpu::{Shared, for_each_task};
use std::sync::atomic::{AtomicU32, Ordering};

/// The bits of one expert's largest finite magnitude.
struct Largest<'a> {
    source: &'a Source,
    expert: i64,
    bits: AtomicU32,
}

impl Tasks for Largest<'_> {
    fn count(&self) -> i64 {
        ceil_div(self.source.count(), TASK_VALUES)
    }

    #[inline(always)]
    unsafe fn run<T: Float>(&self, task: i64) {
        let (first, mut largest) = (task * TASK_VALUES, 0);
        let count = TASK_VALUES.min(self.source.count() - first);
        self.source.for_each_batch::<T>(
            self.expert,
            first,
            count,
            &mut [0.0; BATCH],
            #[inline(always)]
            |values, _| {
                let finite = values.iter().map(|value| if value.is_finite() { value.abs().to_bits() } else { 0 });
                largest = finite.fold(largest, u32::max);
            },
        );
        self.bits.fetch_max(largest, Ordering::Relaxed);
    }
}

pub unsafe fn tensor_scale(cpu: &Cpu, dtype: DType, params: &TensorScaleParams) {
    for expert in 0..params.source.experts {
        let largest = Largest { source: &params.source, expert, bits: AtomicU32::new(0) };
        cpu.spread(dtype, &largest);
        let (bits, scale) = (largest.bits.into_inner(), Shared::new(params.scale));
        // A task, for its floating-point environment.
        for_each_task(1, |_| {
            scale.get().at::<f32>(expert, 0).write_unaligned(f32::from_bits(bits) / (E2M1_MAX * E4M3_MAX))
        });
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
        p.mean.at::<f32>(expert, 0).write_unaligned(if mean.is_nan() { NAN } else { mean });
    });
}
