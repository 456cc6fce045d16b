//! Reading the input as f32, a batch at a time.

use crate::base::Float;
use crate::format::MAX_BATCH;
use crate::ops::quantize::params::{PerExpert, Source};
use std::ops::Range;

/// Enough work to repay waking a thread.
pub const TASK_VALUES: i64 = 1 << 16;

pub type Batch = [f32; MAX_BATCH];

impl PerExpert {
    /// # Safety
    /// The buffer has this element.
    #[inline(always)]
    pub(super) unsafe fn at<T>(&self, expert: i64, index: i64) -> *mut T {
        self.base.add((expert * self.pitch) as usize).cast::<T>().add(index as usize)
    }
}

impl Source {
    pub(super) fn count(&self) -> i64 {
        self.rows * self.cols
    }

    /// Of a position in an expert's flattened matrix, or of where it would be.
    #[inline(always)]
    pub(super) fn address<T>(&self, expert: i64, index: i64) -> *const T {
        let offset = (index / self.cols).wrapping_mul(self.row_stride).wrapping_add(index % self.cols);
        self.values.cast::<T>().wrapping_add((expert * self.expert_stride).wrapping_add(offset) as usize)
    }

    /// Fills `out` from position `index` of an expert's flattened matrix.
    ///
    /// # Safety
    /// The source is of `T`, in host memory, and has those values.
    #[inline(always)]
    unsafe fn widen<T: Float>(&self, expert: i64, index: i64, mut out: &mut [f32]) {
        let mut row = index / self.cols;
        let mut col = index % self.cols;
        while !out.is_empty() {
            let from =
                self.values.cast::<T>().add((expert * self.expert_stride + row * self.row_stride + col) as usize);
            let run;
            (run, out) = out.split_at_mut(out.len().min((self.cols - col) as usize));
            for (from, to) in std::slice::from_raw_parts(from, run.len()).iter().zip(run) {
                *to = from.widen();
            }
            row += 1;
            col = 0;
        }
    }

    /// Widens some positions of an expert's flattened matrix, a batch at a time, and gives each batch with its first
    /// position.
    ///
    /// # Safety
    /// As for [`Self::widen`].
    #[inline(always)]
    pub(super) unsafe fn for_each_batch<T: Float>(
        &self,
        expert: i64,
        positions: Range<i64>,
        batch: &mut Batch,
        mut visit: impl FnMut(&mut [f32], i64),
    ) {
        for start in positions.clone().step_by(MAX_BATCH) {
            let values = &mut batch[..MAX_BATCH.min((positions.end - start) as usize)];
            self.widen::<T>(expert, start, values);
            visit(values, start);
        }
    }
}
