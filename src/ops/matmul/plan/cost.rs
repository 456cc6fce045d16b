//! A model of the persistent kernels' time. It is linear in its terms, and `benches/fit_matmul.py` fits their costs.

use super::launch::{SplitK, Tiling};
use crate::base::extent::ceil_div;

const TERMS: usize = 12;

/// Picoseconds for each of [`Work::terms`], on an H200.
const WGMMA: [i64; TERMS] = [2_022_493, 41_255, 346, 119, 8_051, 52, 0, 5_055, 1_315_300, 6_628, 652_240, 3_281];
const MMA_FUSED: [i64; TERMS] = [3_225_788, 77_767, 2_060, 0, 11_878, 37, 783_192, 10_306, 1_209_316, 7_704, 0, 0];

/// The kernels that share a table of costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Wgmma,
    MmaFused,
}

/// A tiling of one problem.
#[derive(Clone, Copy)]
pub struct Work {
    pub family: Family,
    pub tiling: Tiling,
    /// As many as there are likely to be.
    pub tiles: i64,
    pub k_tiles: i64,
    /// The MMAs that a warp does along a k-tile, for each of its accumulators.
    pub steps_per_k_tile: i64,
    pub multiprocessors: i64,
    /// The clusters that run at once, if it has any.
    pub resident_clusters: i64,
}

impl Work {
    fn kernel(&self) -> (&'static str, &'static [i64; TERMS]) {
        match self.family {
            Family::Wgmma => ("WGMMA", &WGMMA),
            Family::MmaFused => ("MMA_FUSED", &MMA_FUSED),
        }
    }

    /// Of the busiest CTA: its k-tiles, its segments, and the partial accumulators that it adds.
    fn busiest(&self) -> (i64, i64, i64) {
        let Self { tiles, k_tiles, tiling: Tiling { ctas, .. }, .. } = *self;
        match self.tiling.split {
            SplitK::None => (ceil_div(tiles, ctas) * k_tiles, ceil_div(tiles, ctas), 0),
            SplitK::Cluster(splits) => {
                let waves = ceil_div(tiles, self.resident_clusters);
                (waves * ceil_div(k_tiles, splits), waves, waves * splits)
            }
            SplitK::StreamK => {
                let share = ceil_div(tiles * k_tiles, ctas);
                let straddles = i64::from(tiles * k_tiles % ctas != 0 || k_tiles % share != 0);
                (share, ceil_div(tiles, ctas) + straddles, (ceil_div(k_tiles, share) - 1 + straddles).max(1))
            }
        }
    }

    pub fn terms(&self) -> [i64; TERMS] {
        /// From about here on the tensor cores set the time, and no longer the decoding.
        const TENSOR_BOUND_TOKENS: i64 = 160;

        let Tiling { kernel_tokens: width, ctas, split, .. } = self.tiling;
        let (k_tiles, segments, partials) = self.busiest();
        let steps = k_tiles * self.steps_per_k_tile;
        // CTAs share the memory and the power limit.
        let steps_by_load = steps * ctas.min(self.multiprocessors) / self.multiprocessors;
        let stream_k = i64::from(split == SplitK::StreamK);
        let in_cluster = i64::from(matches!(split, SplitK::Cluster(_)));
        [
            1,
            steps,
            steps * width,
            steps * (width - TENSOR_BOUND_TOKENS).max(0),
            steps_by_load,
            steps_by_load * width,
            segments,
            segments * width,
            stream_k,
            stream_k * partials * width,
            in_cluster * segments,
            in_cluster * partials * width,
        ]
    }

    fn picoseconds(&self) -> i128 {
        self.terms().iter().zip(self.kernel().1).map(|(&term, &cost)| i128::from(term) * i128::from(cost)).sum()
    }
}

/// The one that the model finds fastest.
///
/// A library built with `MIXPREC_TUNING=1` takes number `MIXPREC_CANDIDATE` instead if that is set, and prints its terms.
pub fn fastest(mut candidates: impl Iterator<Item = Work>) -> Option<Tiling> {
    if option_env!("MIXPREC_TUNING") == Some("1")
        && let Ok(index) = std::env::var("MIXPREC_CANDIDATE")
    {
        let work = candidates.nth(index.parse().ok()?)?;
        eprintln!("{}\t{:?}\t{:?}", work.kernel().0, work.tiling, work.terms());
        return Some(work.tiling);
    }
    candidates.min_by_key(Work::picoseconds).map(|work| work.tiling)
}
