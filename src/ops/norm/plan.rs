//! How a persistent grid shares a norm's heads, and how many partial sums that leaves.

use super::params::{GROUP_VECS, MAX_GATED_THREADS, Norm, RowGroups, SHORT_ROW_THREADS};
use crate::base::DType;
use crate::base::extent::ceil_div;
use crate::call::rows::params::MAX_ROW_THREADS;
use crate::runtime::{Device, Target};

/// The threads that a multiprocessor has registers for.
const RESIDENT_THREADS: i64 = 512;
/// The partial sums on the CPU. A fixed number keeps the result the same for any number of threads.
const CPU_PARTS: i64 = 64;

impl RowGroups {
    /// The fewest groups that finish in as few turns as those that run at once. A group's threads depend only on a head's length.
    pub fn plan(norm: &Norm, device: &Device) -> Self {
        Self::of_at_most(MAX_ROW_THREADS, norm, device)
    }

    pub fn plan_backward(norm: &Norm, device: &Device) -> Self {
        Self::of_at_most(if norm.gate.is_present() { MAX_GATED_THREADS } else { MAX_ROW_THREADS }, norm, device)
    }

    fn of_at_most(lanes: i32, norm: &Norm, device: &Device) -> Self {
        let per_lane = i64::from(GROUP_VECS) * if norm.x.dtype == DType::F64 { 2 } else { 8 };
        let wanted = ceil_div(norm.cols, per_lane).max(1);
        let chunks = ceil_div(wanted, lanes.into());
        let lanes = ceil_div(wanted, chunks) as u32;
        let lanes = if lanes <= 32 { lanes.next_power_of_two() } else { lanes.next_multiple_of(32) } as i32;
        let one = Self { count: 1, chunks, inverse_cols: 1.0 / norm.cols as f64, lanes };
        let blocks = RESIDENT_THREADS / i64::from(one.threads()) * device.multiprocessors;
        let heads = norm.rows * norm.heads;
        let turns = ceil_div(heads, blocks * one.in_a_block()).max(1);
        Self { count: ceil_div(heads, turns), ..one }
    }

    pub fn threads(&self) -> i32 {
        if self.lanes <= 32 { SHORT_ROW_THREADS } else { self.lanes }
    }

    pub fn in_a_block(&self) -> i64 {
        (self.threads() / self.lanes).into()
    }
}

impl Norm {
    /// The bytes of one partial sum of the weight's gradient.
    pub(super) fn part_bytes(&self) -> i64 {
        self.cols * self.x.dtype.real().size()
    }

    /// The most partial sums that are of use.
    pub(super) fn best_parts(&self, target: &Target) -> i64 {
        target
            .gpu()
            .map_or(CPU_PARTS.min(self.rows * self.heads), |device| RowGroups::plan_backward(self, device).count)
    }
}
