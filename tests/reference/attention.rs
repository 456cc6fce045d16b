//! Attention for one query at a time, in f64.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    F32,
    F16,
    BF16,
    E4M3,
    E5M2,
    Fnuz,
}

impl Type {
    pub fn size(self) -> usize {
        [4, 2, 2, 1, 1, 1][self as usize]
    }

    /// The bits of its fraction, and the exponent of its smallest normal value.
    fn shape(self) -> (i32, i32) {
        [(23, -126), (10, -14), (7, -126), (3, -6), (2, -14), (3, -7)][self as usize]
    }

    pub fn largest(self) -> f64 {
        [f64::INFINITY, f64::INFINITY, f64::INFINITY, 448.0, 57344.0, 240.0][self as usize]
    }

    pub fn ulp(self, value: f64) -> f64 {
        let (fraction, lowest) = self.shape();
        let exponent = ((value.to_bits() >> 52 & 0x7FF) as i32 - 1023).clamp(lowest, 1000);
        f64::from_bits(((exponent - fraction + 1023) as u64) << 52)
    }

    pub fn round(self, value: f64) -> f64 {
        let step = self.ulp(value);
        ((value / step).round_ties_even() * step).clamp(-self.largest(), self.largest())
    }

    /// For a value that it holds.
    pub fn bits(self, value: f64) -> u32 {
        let ((fraction, lowest), step) = (self.shape(), self.ulp(value));
        match self {
            Self::F32 => (value as f32).to_bits(),
            Self::F16 => half::f16::from_f64(value).to_bits().into(),
            Self::BF16 => half::bf16::from_f64(value).to_bits().into(),
            Self::Fnuz if value.is_nan() => 0x80,
            _ if value.is_nan() => 0x7F,
            _ => {
                let binades = step.log2() as i32 + fraction - lowest;
                ((binades << fraction) + (value.abs() / step) as i32) as u32 | u32::from(value < 0.0) << 7
            }
        }
    }

    pub fn value(self, bits: u32) -> f64 {
        match self {
            Self::F32 => f32::from_bits(bits).into(),
            Self::F16 => half::f16::from_bits(bits as u16).into(),
            Self::BF16 => half::bf16::from_bits(bits as u16).into(),
            Self::E4M3 => super::e4m3(bits as u8).into(),
            Self::E5M2 => Self::F16.value(bits << 8),
            Self::Fnuz if bits == 0x80 => f64::NAN,
            Self::Fnuz if bits & 0x7F == 0x7F => 240f64.copysign(127.5 - f64::from(bits)),
            Self::Fnuz => Self::E4M3.value(bits) / 2.0,
        }
    }
}

/// Word `index % 4` of Philox 4x32-10's block `index / 4`.
pub fn random_word(seed: u64, offset: u64, index: u64) -> u32 {
    let halves = |value: u64| [value as u32, (value >> 32) as u32];
    let ([mut a, mut b], [mut c, mut d], mut key) = (halves(index / 4), halves(offset), halves(seed));
    for _ in 0..10 {
        let (first, second) = (halves(0xD251_1F53 * u64::from(a)), halves(0xCD9E_8D57 * u64::from(c)));
        (a, b, c, d) = (second[1] ^ b ^ key[0], second[0], first[1] ^ d ^ key[1], first[0]);
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    [a, b, c, d][index as usize % 4]
}

/// Which keys a sequence's queries see.
pub struct Mask {
    /// The queries and the keys.
    pub lengths: [usize; 2],
    pub causal: bool,
    /// The left and the right. 0 is no limit, here and for the chunk.
    pub window: [usize; 2],
    pub chunk: usize,
    /// For each query, which queries' keys it sees.
    pub tree: Option<Vec<Vec<bool>>>,
}

impl Mask {
    /// A key's position less a query's, if that sees it.
    pub fn distance(&self, query: usize, key: usize) -> Option<i64> {
        let prefix = self.lengths[1] as i64 - self.lengths[0] as i64;
        let position_of = |query: usize| {
            let depth = |tree: &Vec<Vec<bool>>| tree[query].iter().filter(|&&sees| sees).count().max(1) - 1;
            prefix + self.tree.as_ref().map_or(query, depth) as i64
        };
        let drafted = usize::try_from(key as i64 - prefix).ok();
        let (from, to) = (position_of(query), drafted.map_or(key as i64, position_of));
        let [left, right] = self.window.map(|window| if window == 0 { i64::MAX } else { window as i64 });
        let allowed = match &self.tree {
            Some(tree) => drafted.is_none_or(|drafted| tree[query][drafted]),
            None => to - from < if self.causal { 1 } else { right },
        };
        let chunk = self.chunk as i64;
        let in_chunk = chunk == 0 || (from >= 0 && to.div_euclid(chunk) == from / chunk);
        (allowed && from - to < left && in_chunk).then_some(to - from)
    }
}

/// A key that a query sees.
pub struct Seen<'a> {
    pub score: f64,
    /// 0 if it is dropped, and otherwise dropout's gain.
    pub kept: f64,
    pub value: &'a [f64],
}

pub struct Softmax {
    pub largest: f64,
    pub inverse_sum: f64,
    pub log_sum_exp: f64,
    pub probabilities: Vec<f64>,
}

pub fn softmax(scores: impl Iterator<Item = f64> + Clone, sink: f64) -> Softmax {
    let largest = scores.clone().fold(f64::NEG_INFINITY, f64::max);
    let mut probabilities: Vec<f64> = scores.map(|score| (score - largest).exp()).collect();
    if probabilities.is_empty() {
        return Softmax { largest, inverse_sum: 0.0, log_sum_exp: sink, probabilities };
    }
    let sum = probabilities.iter().sum::<f64>() + (sink - largest).exp();
    probabilities.iter_mut().for_each(|probability| *probability /= sum);
    Softmax { largest, inverse_sum: sum.recip(), log_sum_exp: largest + sum.ln(), probabilities }
}

/// P V, where P is `round(probability * kept)`.
pub fn p_times_v(keys: &[Seen], softmax: &Softmax, dim: usize, round: impl Fn(f64) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; dim];
    for (key, probability) in keys.iter().zip(&softmax.probabilities) {
        let p = round(probability * key.kept);
        sums.iter_mut().zip(key.value).for_each(|(sum, value)| *sum += p * value);
    }
    sums
}
