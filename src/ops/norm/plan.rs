//! How a persistent grid shares a norm's heads, and how many partial sums that leaves.

use super::params::*;
use crate::base::DType;
use crate::base::extent::ceil_div;
use crate::call::rows::params::MAX_ROW_THREADS;
#[cfg(feature = "cuda")]
use crate::runtime::{Block, Grid};
use crate::runtime::{Device, Target};

/// The threads that a multiprocessor has registers for.
const RESIDENT_THREADS: i64 = 512;
/// The partial sums on the CPU. A fixed number keeps the result the same for any number of threads.
const CPU_PARTS: i64 = 64;

/// A group's threads are a power of two within a warp, or whole warps.
fn whole_lanes(wanted: i64) -> i32 {
    let wanted = wanted as u32;
    (if wanted <= 32 { wanted.next_power_of_two() } else { wanted.next_multiple_of(32) }) as i32
}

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
        let lanes = whole_lanes(ceil_div(wanted, chunks));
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

#[cfg(feature = "cuda")]
impl Staging {
    /// The staged kernel's grid, unless a head is too long for it. A stage has a head of so many `operands`.
    pub fn plan(norm: &Norm, operands: i64, device: &Device) -> Option<(Self, Grid)> {
        /// Fewer cannot keep up with memory.
        const FEWEST_THREADS: i64 = 256;
        /// The kernel counts heads in 32 bits.
        const MAX_HEADS: i64 = 1 << 30;

        let most_threads = if norm.gate.is_present() { STAGED_THREADS } else { MAX_ROW_THREADS };
        let wanted = ceil_div(norm.cols, i64::from(STAGED_VECS) * 16 / norm.x.dtype.size());
        let heads = norm.rows * norm.heads;
        if !(1..=most_threads.into()).contains(&wanted) || !(1..MAX_HEADS).contains(&heads) {
            return None;
        }
        let lanes = i64::from(whole_lanes(wanted));
        let groups = ceil_div(FEWEST_THREADS, lanes).min(i64::from(STAGED_THREADS) / lanes).max(1);
        let stage_bytes = groups * lanes * i64::from(STAGED_VECS) * 16 * operands;
        let stages = ((device.shared_bytes - i64::from(WARP_SUM_BYTES)) / stage_bytes).min(MAX_STAGES.into());
        let shared_bytes = device.shared_bytes_limiting_to(1, i64::from(WARP_SUM_BYTES) + stages * stage_bytes);
        let block = Block { threads: (groups * lanes) as u32, shared_bytes, cluster: 1 };
        let tiles = ceil_div(heads, groups);
        let blocks = ceil_div(tiles, ceil_div(tiles, device.multiprocessors));
        let staging = Self { lanes: lanes as i32, groups: groups as i32, stages: stages as i32 };
        (stages > 0).then_some((staging, Grid { tiles: [blocks, 1, 1], block }))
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
