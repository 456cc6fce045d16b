//! The quantize steps on the CPU: plain loops that vectorize, compiled once portably and once for AVX2.

mod blocks;
mod reductions;
mod tiles;

use super::Steps;
use super::params::{BlocksParams, MeanParams, Parts, Source, TensorScaleParams, TilesParams};
use crate::base::{DType, Float, Format, Result};
use crate::runtime::cpu::{Shared, for_each_task};

/// The values that are widened at a time: the largest block.
const BATCH: usize = 4096;
/// Enough work to repay waking a thread.
const TASK_VALUES: i64 = 1 << 16;
/// The NaN that the GPU makes, which both back ends store.
const NAN: f32 = f32::from_bits(0x7FFF_FFFF);

pub struct Cpu {
    pub avx2: bool,
}

/// A step, split into tasks that write disjoint bytes. `run` is `#[inline(always)]`, so each caller compiles it anew.
trait Tasks {
    fn count(&self) -> i64;
    unsafe fn run<T: Float>(&self, task: i64);
}

#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,f16c"))]
unsafe fn run_with_avx2<T: Float>(tasks: &impl Tasks, task: i64) {
    tasks.run::<T>(task);
}

impl Cpu {
    unsafe fn spread(&self, dtype: DType, tasks: &impl Tasks) {
        let shared = Shared::new(tasks);
        for_each_task(tasks.count(), |task| {
            let tasks = *shared.get();
            with_float!(dtype, T => if self.avx2 { run_with_avx2::<T>(tasks, task) } else { tasks.run::<T>(task) })
        });
    }
}

impl Steps for Cpu {
    unsafe fn blocks(&self, format: Format, dtype: DType, params: BlocksParams) -> Result<()> {
        self.spread(dtype, &blocks::Blocks { format, params });
        Ok(())
    }

    unsafe fn tiles(&self, dtype: DType, params: TilesParams) -> Result<()> {
        self.spread(dtype, &params);
        Ok(())
    }

    unsafe fn tensor_scale(&self, dtype: DType, params: TensorScaleParams) -> Result<()> {
        reductions::tensor_scale(self, dtype, &params);
        Ok(())
    }

    unsafe fn mean(&self, params: MeanParams) -> Result<()> {
        reductions::mean(params);
        Ok(())
    }
}

impl Parts {
    #[inline(always)]
    unsafe fn at<T>(&self, expert: i64, index: i64) -> *mut T {
        self.base.add((expert * self.pitch) as usize).cast::<T>().add(index as usize)
    }
}

impl Source {
    fn count(&self) -> i64 {
        self.rows * self.cols
    }

    /// Fills `out` from position `index` of an expert's flattened matrix.
    #[inline(always)]
    unsafe fn widen<T: Float>(&self, expert: i64, index: i64, mut out: &mut [f32]) {
        let (mut row, mut col) = (index / self.cols, index % self.cols);
        while !out.is_empty() {
            let from =
                self.values.cast::<T>().add((expert * self.expert_stride + row * self.row_stride + col) as usize);
            let run;
            (run, out) = out.split_at_mut(out.len().min((self.cols - col) as usize));
            for (from, to) in std::slice::from_raw_parts(from, run.len()).iter().zip(run) {
                *to = from.widen();
            }
            (row, col) = (row + 1, 0);
        }
    }

    /// Widens `count` values from `index` on, a batch at a time, and gives each batch with its own index.
    #[inline(always)]
    unsafe fn for_each_batch<T: Float>(
        &self,
        expert: i64,
        index: i64,
        count: i64,
        batch: &mut [f32; BATCH],
        mut visit: impl FnMut(&mut [f32], i64),
    ) {
        for start in (index..index + count).step_by(BATCH) {
            let values = &mut batch[..BATCH.min((index + count - start) as usize)];
            self.widen::<T>(expert, start, values);
            visit(values, start);
        }
    }
}

/// The largest magnitude, which is NaN if any value is.
#[inline(always)]
fn absmax(values: &[f32]) -> f32 {
    let largest = f32::from_bits(values.iter().fold(0, |largest, value| value.abs().to_bits().max(largest)));
    if largest.is_nan() { NAN } else { largest }
}
