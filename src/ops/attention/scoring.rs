//! The CPU's arithmetic on single scores. `cuda/attention/options.cuh` has the GPU's.

use super::params::{Attention, Minifloat, Scale};
use super::sequence::Query;
use crate::base::{DType, philox};

impl Minifloat {
    /// The nearest value to one that is not negative. It saturates, and keeps NaN.
    #[inline(always)]
    pub fn round(&self, value: f32) -> f32 {
        let value = if value > self.largest { self.largest } else { value };
        let rounder = f32::from_bits(value.max(self.smallest_normal).to_bits() & 0x7F80_0000) * self.lost_range;
        value + rounder - rounder
    }
}

impl Scale {
    /// # Safety
    /// It is NULL, or has this sequence and KV head in host memory.
    pub unsafe fn of(&self, sequence: i64, kv_head: i64) -> f64 {
        let index = sequence * self.strides[0] + kv_head * self.strides[1];
        if self.at.is_null() { 1.0 } else { (*self.at.add(index as usize)).into() }
    }
}

impl Attention {
    /// Whether [`Self::rescore`] does more than scale.
    pub fn rescores(&self) -> bool {
        self.softcap != 0.0 || !self.slopes.is_null() || !self.bias.base.is_null()
    }

    /// A scaled score with its cap, slope and bias.
    ///
    /// # Safety
    /// The slopes and the bias are NULL, or have this query and key in host memory.
    pub unsafe fn rescore(&self, mut score: f64, query: Query, key: i64, key_position: i64) -> f64 {
        if self.softcap != 0.0 {
            score = f64::from(self.softcap) * libm::tanh(score / f64::from(self.softcap));
        }
        if !self.slopes.is_null() {
            let slope = *self.slopes.add((query.sequence * self.slopes_stride + query.head) as usize);
            let ahead = key_position - query.position;
            score += f64::from(slope) * if self.symmetric_slopes { -ahead.abs() } else { ahead } as f64;
        }
        if self.bias.base.is_null() {
            return score;
        }
        let place = [query.sequence, query.head, query.token, key];
        let index: i64 = place.iter().zip(self.bias.strides).map(|(at, stride)| at * stride).sum();
        match (self.bias.dtype, self.bias.dtype.read(self.bias.base, index as usize)) {
            (DType::U8, 0.0) => f64::NEG_INFINITY,
            (DType::U8, _) => score,
            (_, bias) => score + f64::from(bias),
        }
    }

    /// Zeroes the dropped ones among a query's probabilities, which start at a key that is a multiple of 4.
    ///
    /// # Safety
    /// The stored key is NULL, or in host memory.
    pub unsafe fn drop_out(&self, probs: &mut [f32], query: Query, first_key: i64) {
        let stored = self.dropout.stored_key;
        let [seed, offset] = if stored.is_null() { self.dropout.key } else { *stored.cast() };
        let head = (query.sequence * i64::from(self.heads) + query.head) as u64;
        let row = head.wrapping_mul(self.queries.longest as u64).wrapping_add(query.token as u64);
        let first = row.wrapping_mul((self.keys.longest as u64).div_ceil(4)).wrapping_add(first_key as u64 / 4);
        for (step, four) in (0..).zip(probs.chunks_mut(4)) {
            for (prob, word) in four.iter_mut().zip(philox([first.wrapping_add(step), offset], seed)) {
                *prob = if word < self.dropout.threshold { 0.0 } else { *prob };
            }
        }
    }
}
