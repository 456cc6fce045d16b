//! What follows from a shape of work tiles: their number, their waves, the grid and the one-wave kernel's layout.

use super::params::*;
use super::problem::Problem;
use crate::base::DType;
use crate::base::extent::ceil_div;
use crate::runtime::{Block, Device, Grid};

impl Tiling {
    /// Splits start on whole blocks of scales, which may leave fewer than were asked for.
    pub fn new(problem: &Problem, rows: i64, cols: i64, cluster_splits: i64, workspace_splits: i64) -> Self {
        let block = i64::from(SCALE_BLOCK);
        let k_per_split = block * ceil_div(problem.k, block * cluster_splits * workspace_splits).max(1);
        Self {
            rows: rows as i32,
            cols: cols as i32,
            cluster_m_shift: 0,
            cluster_n_shift: 0,
            cluster_splits: cluster_splits as i32,
            workspace_splits: ceil_div(problem.k, k_per_split * cluster_splits).max(1) as i32,
            k_per_split,
        }
    }

    fn cluster_size(&self) -> i32 {
        self.cluster_splits << (self.cluster_m_shift + self.cluster_n_shift)
    }

    pub fn cluster_rows(&self) -> i64 {
        (self.rows << self.cluster_m_shift).into()
    }

    pub fn cluster_cols(&self) -> i64 {
        (self.cols << self.cluster_n_shift).into()
    }

    /// The clusters that a Hopper GPU runs at once.
    pub fn resident_clusters(&self, device: &Device) -> i64 {
        device.clusters[self.cluster_size() as usize - 1]
    }

    /// The work tiles that there are likely to be, counting a cluster's as one.
    pub fn typical_work_tiles(&self, problem: &Problem) -> i64 {
        problem.typical_tiles(self.cluster_rows(), self.cluster_cols()) * i64::from(self.workspace_splits)
    }

    pub fn waves(&self, problem: &Problem, device: &Device) -> i64 {
        ceil_div(self.typical_work_tiles(problem), self.resident_clusters(device))
    }

    /// The one-wave kernel's layout for this tiling, and its shared memory. None if that kernel cannot run it.
    pub fn as_one_wave(&self, problem: &Problem, device: &Device) -> Option<(OneWaveShape, i32)> {
        /// With fewer, the loads' latency would show.
        const MIN_STAGES: i64 = 4;
        /// Memory bandwidth falls with more than this much of B in flight, for each CTA that shares it.
        const MAX_B_BYTES_IN_FLIGHT: i64 = 96 << 10;

        let operands_fit = matches!(problem.dtype, DType::F16 | DType::BF16 | DType::E4M3)
            && (problem.tma_compatible && !problem.transposed && problem.grouping == Grouping::Batch);
        let is_narrow = self.cols <= if problem.dtype == DType::E4M3 { SCALE_BLOCK } else { ONE_WAVE_WIDEST_COLS };
        let is_one_wave = self.workspace_splits == 1 && self.cluster_size() == self.cluster_splits;
        let is_one_wave = is_one_wave && self.typical_work_tiles(problem) <= self.resident_clusters(device);
        let is_promoted = Problem { k: self.k_per_split.min(problem.k), ..*problem }.needs_promotion();
        // The persistent kernel's TMA stores make up for its prologue on so many outputs.
        let is_large = (self.rows, self.cols, self.cluster_splits) == (GEMM_ROWS, WIDEST_COLS / 2, 1);
        if !(operands_fit && is_narrow && is_one_wave) || is_promoted || is_large || problem.invariant {
            return None;
        }
        let [tile_rows, cols, splits] = [self.rows, self.cols, self.cluster_splits].map(i64::from);
        let k_tiles = |k| ceil_div(k * problem.dtype.size(), K_TILE_BYTES.into());
        let rows = problem.m.min(tile_rows);
        // The swizzle repeats every 8 rows.
        let a_bytes = 8 * ceil_div(rows, 8) * i64::from(K_TILE_BYTES);
        let b_bytes = cols * i64::from(K_TILE_BYTES);
        // A warp has a line of scales for each of its 16 rows, and one for B. An odd pitch puts them in different banks.
        let scale_pitch = if problem.dtype == DType::E4M3 { k_tiles(self.k_per_split) | 1 } else { 0 };
        let scale_bytes = 16 * ceil_div(tile_rows / 16 * 17 * scale_pitch, 4);
        let slots = ceil_div(rows, splits);
        let partial_bytes = if splits > 1 { 4 * splits * slots * (cols + i64::from(PARTIAL_PADDING)) } else { 0 };
        let start = i64::from(ONE_WAVE_CONTROL_BYTES);
        let room = device.shared_bytes - start - scale_bytes - partial_bytes;
        let stages = (room / (a_bytes + b_bytes)).min(MAX_B_BYTES_IN_FLIGHT * ceil_div(problem.m, tile_rows) / b_bytes);
        let scales_offset = start + stages * (a_bytes + b_bytes);
        let shape = OneWaveShape {
            rows: self.rows,
            splits: self.cluster_splits,
            k_tiles: k_tiles(problem.k) as i32,
            k_tiles_per_split: k_tiles(self.k_per_split) as i32,
            stages: stages as i32,
            a_bytes: a_bytes as i32,
            scales_offset: scales_offset as i32,
            scale_pitch: scale_pitch as i32,
            partials_offset: if splits > 1 { scales_offset + scale_bytes } else { start } as i32,
            slots: slots as i32,
        };
        (stages >= MIN_STAGES).then_some((shape, (scales_offset + scale_bytes + partial_bytes) as i32))
    }

    /// A persistent grid of at most `resident` clusters.
    pub fn grid(&self, problem: &Problem, resident: i64, threads: i32, shared_bytes: i32) -> Grid {
        let tiles = problem.max_tiles(self.cluster_rows(), self.cluster_cols());
        let clusters = tiles.saturating_mul(self.workspace_splits.into()).min(resident);
        let size = self.cluster_size();
        let block = Block { threads: threads as u32, shared_bytes: shared_bytes as u32, cluster: size as u32 };
        Grid { tiles: [clusters * i64::from(size), 1, 1], block }
    }
}
