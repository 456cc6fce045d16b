//! FP8 with a scale per tile. `cuda/quantize/tiles.cu` does the same arithmetic.

use super::{BATCH, NAN, TASK_VALUES, Tasks, absmax};
use crate::base::Float;
use crate::base::extent::ceil_div;
use crate::base::minifloat::{E4M3_MAX, E8M0_NAN, from_e8m0, to_e4m3, to_e8m0_rounding_up};
use crate::ops::quantize::params::TilesParams;

/// DeepSeek-V3's floor on a tile's largest magnitude, which keeps every scale invertible.
const SMALLEST_ABSMAX: f32 = 1e-4;

impl TilesParams {
    fn across(&self) -> i64 {
        ceil_div(self.source.cols, self.tile_cols)
    }

    fn per_expert(&self) -> i64 {
        ceil_div(self.source.rows, self.tile_rows) * self.across()
    }

    fn per_task(&self) -> i64 {
        ceil_div(TASK_VALUES, self.tile_rows * self.tile_cols)
    }

    #[inline(always)]
    unsafe fn encode<T: Float>(&self, expert: i64, tile: i64, batch: &mut [f32; BATCH]) {
        let (source, top, left) =
            (&self.source, tile / self.across() * self.tile_rows, tile % self.across() * self.tile_cols);
        let starts = (top..source.rows.min(top + self.tile_rows)).map(|row| row * source.cols + left);
        let width = self.tile_cols.min(source.cols - left);
        let mut largest = SMALLEST_ABSMAX;
        for start in starts.clone() {
            source.for_each_batch::<T>(
                expert,
                start,
                width,
                batch,
                #[inline(always)]
                |values, _| largest = absmax(&[largest, absmax(values)]),
            );
        }
        let exact = largest / E4M3_MAX;
        let (byte, scale) = match largest.is_finite().then(|| to_e8m0_rounding_up(exact)) {
            Some(byte) => (byte, if self.round_up { from_e8m0(byte) } else { exact }),
            None => (E8M0_NAN, NAN),
        };
        if self.e8m0_scales {
            *self.scales.at(expert, tile) = byte;
        } else {
            self.scales.at::<f32>(expert, tile).write_unaligned(scale);
        }
        for start in starts {
            source.for_each_batch::<T>(
                expert,
                start,
                width,
                batch,
                #[inline(always)]
                |values, index| {
                    let out = self.data.at::<u8>(expert, index);
                    values.iter().enumerate().for_each(|(i, value)| *out.add(i) = to_e4m3(value / scale));
                },
            );
        }
    }
}

impl Tasks for TilesParams {
    fn count(&self) -> i64 {
        ceil_div(self.source.experts * self.per_expert(), self.per_task())
    }

    #[inline(always)]
    unsafe fn run<T: Float>(&self, task: i64) {
        let (per_expert, first, mut batch) = (self.per_expert(), task * self.per_task(), [0.0; BATCH]);
        for tile in first..(first + self.per_task()).min(self.source.experts * per_expert) {
            self.encode::<T>(tile / per_expert, tile % per_expert, &mut batch);
        }
    }
}
