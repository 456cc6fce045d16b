//! A row of logits in f32: its thresholds, its sums and its draw.

use crate::base::number::exp_of_negative;
use crate::base::philox;
use crate::call::logits::{self, below, index_of, long_sum, rank};

/// The row keeps a maximum for each chunk of this many logits, so that a pass can skip most of them.
pub const CHUNK: usize = 64;

/// softmax(z / temperature) over the z from `floor` up.
#[derive(Clone, Copy)]
pub struct Distribution {
    pub floor: f32,
    pub max: f32,
    pub inverse_temperature: f32,
}

impl Distribution {
    /// Of every z above minus infinity.
    pub fn new(max: f32, temperature: f32) -> Self {
        Self { floor: f32::MIN, max, inverse_temperature: 1.0 / temperature }
    }

    /// The logarithm of the probability, relative to the likeliest token's.
    #[inline(always)]
    pub fn log_weight(&self, z: f32) -> f32 {
        if z >= self.floor { below(z, self.max) * self.inverse_temperature } else { f32::NEG_INFINITY }
    }

    #[inline(always)]
    pub fn weight(&self, z: f32) -> f32 {
        exp_of_negative(self.log_weight(z))
    }

    #[inline(always)]
    fn weight_of_all(&self, z: &[f32]) -> f64 {
        long_sum(
            z.len(),
            #[inline(always)]
            |i| self.weight(z[i]),
        )
    }
}

/// A word as a number strictly between 0 and 1.
pub fn uniform(word: u32) -> f32 {
    (((f64::from(word) + 0.5) / 4_294_967_296.0) as f32).min(1.0 - f32::EPSILON / 2.0)
}

pub struct Row<'a> {
    pub z: &'a [f32],
    maxima: &'a [f32],
    pub max: f32,
}

impl<'a> Row<'a> {
    /// `maxima` has room for each chunk's.
    #[inline(always)]
    pub fn new(z: &'a [f32], maxima: &'a mut [f32]) -> Self {
        for (max, chunk) in maxima.iter_mut().zip(z.chunks(CHUNK)) {
            *max = logits::max(chunk);
        }
        Self { z, maxima, max: logits::max(maxima) }
    }

    /// The chunks with anything from `floor` up, each with its first token and its maximum.
    #[inline(always)]
    pub fn chunks(&self, floor: f32) -> impl Iterator<Item = (usize, &[f32], f32)> {
        let all = self.z.chunks(CHUNK).zip(self.maxima).enumerate();
        all.map(|(index, (chunk, &max))| (index * CHUNK, chunk, max)).filter(move |&(_, _, max)| max >= floor)
    }

    /// The first token with the maximum.
    pub fn argmax(&self) -> Option<usize> {
        let (first, chunk, _) = self.chunks(self.max).next()?;
        Some(first + chunk.iter().position(|&z| z == self.max)?)
    }

    /// A value that at least k logits reach, or minus infinity: the k-th largest of the maxima.
    pub fn bound(&self, k: usize, spare: &mut [f32]) -> f32 {
        let maxima = &mut spare[..self.maxima.len()];
        maxima.copy_from_slice(self.maxima);
        kth_largest(maxima, k).unwrap_or(f32::NEG_INFINITY)
    }

    /// The logits from `floor` up.
    fn collect<'b>(&self, floor: f32, spare: &'b mut [f32]) -> &'b mut [f32] {
        let mut count = 0;
        for &z in self.chunks(floor).flat_map(|(_, chunk, _)| chunk) {
            spare[count] = z;
            count += usize::from(z >= floor);
        }
        &mut spare[..count]
    }

    /// The least logit that top-k keeps.
    pub fn top_k_floor(&self, k: usize, spare: &mut [f32]) -> f32 {
        let bound = self.bound(k, spare).max(f32::MIN);
        kth_largest(self.collect(bound, spare), k).unwrap_or(f32::MIN)
    }

    #[inline(always)]
    pub fn total_weight(&self, of: &Distribution) -> f64 {
        let mut total = 0.0;
        for (_, chunk, _) in self.chunks(of.floor) {
            total += of.weight_of_all(chunk);
        }
        total
    }

    /// The least logit that top-p keeps, by a quickselect on the weights.
    #[inline(always)]
    pub fn top_p_floor(&self, of: &Distribution, p: f32, spare: &mut [f32]) -> f32 {
        let total = self.total_weight(of);
        // Tokens lighter than this cannot weigh even half of the 1 - p that is cut off.
        let light = 0.5 * (1.0 - f64::from(p)) * total / self.z.len() as f64;
        let bound = (of.max + libm::log(light) as f32 / of.inverse_temperature).next_down();
        let mut candidates = self.collect(bound.max(of.floor).min(of.max), spare);
        let mut wanted = f64::from(p) * total;
        while candidates.len() > 1 {
            let half = candidates.len() / 2;
            kth_largest(candidates, half);
            let (larger, smaller) = candidates.split_at_mut(half);
            let weight = of.weight_of_all(larger);
            (candidates, wanted) = if weight >= wanted { (larger, wanted) } else { (smaller, wanted - weight) };
        }
        candidates[0]
    }

    /// The winner of the exponential race, if any token can win. `lowered(token, log-weight)` may lower a token's.
    #[inline(always)]
    pub fn draw(
        &self,
        of: &Distribution,
        [seed, offset]: [u64; 2],
        lowered: &dyn Fn(usize, f32) -> f32,
    ) -> Option<usize> {
        let mut leader = (f32::NEG_INFINITY, usize::MAX);
        for (first, chunk, max) in self.chunks(of.floor) {
            let mut words = [[0; 4]; CHUNK / 4];
            for (i, block) in words.iter_mut().enumerate() {
                *block = philox([(first / 4 + i) as u64, offset], seed);
            }
            // -log1p(-u) is at least u, so only a word under this can beat the leader. The margin is for rounding.
            let limit = (libm::expf(of.log_weight(max) - leader.0) * 1.001 * 4_294_967_296.0) as u32;
            for ((token, &z), &word) in (first..).zip(chunk).zip(words.as_flattened()) {
                if word <= limit && z >= of.floor {
                    let score = lowered(token, of.log_weight(z)) - libm::logf(-libm::log1pf(-uniform(word)));
                    if score > leader.0 {
                        leader = (score, token);
                    }
                }
            }
        }
        (leader.1 != usize::MAX).then_some(leader.1)
    }

    /// The first k tokens in the order of [`rank`].
    pub fn top_tokens<'b>(&self, k: usize, bound: f32, ranks: &'b mut [u64]) -> impl Iterator<Item = usize> + use<'b> {
        let mut count = 0;
        for (token, &z) in self.chunks(bound).flat_map(|(first, chunk, _)| (first..).zip(chunk)) {
            ranks[count] = !rank(z, token);
            count += usize::from(z >= bound || bound == f32::NEG_INFINITY);
        }
        ranks[..count].select_nth_unstable(k - 1);
        ranks[..k].sort_unstable();
        ranks[..k].iter().map(|&reversed| index_of(!reversed))
    }
}

/// Also moves the k largest to the front. No value is NaN.
fn kth_largest(values: &mut [f32], k: usize) -> Option<f32> {
    (k <= values.len()).then(|| *values.select_nth_unstable_by(k - 1, |a, b| b.total_cmp(a)).1)
}
