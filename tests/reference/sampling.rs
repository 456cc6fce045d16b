//! Sampling, one token at a time.

use super::attention::random_word;

/// One row's. Empty lists are off.
#[derive(Clone, Debug)]
pub struct Settings {
    pub soft_cap: f32,
    pub bias: Vec<f32>,
    pub allowed: Vec<bool>,
    pub counts: Vec<i32>,
    /// Repetition, frequency and presence.
    pub penalties: [f32; 3],
    pub temperature: f32,
    pub top_k: i32,
    pub top_p: f32,
    pub min_p: f32,
    pub seed: u64,
    pub offset: u64,
}

pub fn soft_capped(logit: f64, cap: f32) -> f64 {
    if cap > 0.0 { f64::from(cap) * (logit / f64::from(cap)).tanh() } else { logit }
}

pub fn largest(z: &[f64]) -> f64 {
    z.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

/// NaN counts as minus infinity.
pub fn log_softmax(z: &[f64]) -> Vec<f64> {
    let max = largest(z);
    let log_total = z.iter().filter(|z| !z.is_nan()).map(|z| (z - max).exp()).sum::<f64>().ln();
    z.iter().map(|z| (z - max - log_total).max(f64::NEG_INFINITY)).collect()
}

/// The indices in the order of choosing.
pub fn ranked(row: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..row.len()).collect();
    order.sort_by(|&a, &b| row[b].partial_cmp(&row[a]).unwrap_or(row[a].is_nan().cmp(&row[b].is_nan())));
    order
}

impl Settings {
    pub const PLAIN: Self = Self {
        soft_cap: 0.0,
        bias: Vec::new(),
        allowed: Vec::new(),
        counts: Vec::new(),
        penalties: [1.0, 0.0, 0.0],
        temperature: 1.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        seed: 0,
        offset: 0,
    };

    /// The logits after the soft-cap, the bias, the mask and the penalties.
    pub fn processed(&self, logits: &[f64]) -> Vec<f64> {
        let [repetition, frequency, presence] = self.penalties.map(f64::from);
        let process = |(token, &logit): (usize, &f64)| {
            let z = soft_capped(logit, self.soft_cap) + f64::from(*self.bias.get(token).unwrap_or(&0.0));
            if z.is_nan() || self.allowed.get(token) == Some(&false) {
                return f64::NEG_INFINITY;
            }
            let repeated = if z > 0.0 { z / repetition } else { z * repetition };
            match *self.counts.get(token).unwrap_or(&0) {
                0 => z,
                ..0 => repeated,
                count => repeated - frequency * f64::from(count) - presence,
            }
        };
        logits.iter().enumerate().map(process).collect()
    }

    /// The least of the falling logits that stays, if top-p and min-p keep `slack` more than they should.
    fn floor(&self, falling: &[f64], slack: f64) -> f64 {
        let temperature = f64::from(self.temperature);
        let mut floor = *falling.get((self.top_k as usize).wrapping_sub(1)).unwrap_or(&f64::NEG_INFINITY);
        if self.top_p < 1.0 {
            let weight = |z: f64| ((z - falling[0]) / temperature).exp();
            let total: f64 = falling.iter().filter(|&&z| z >= floor).map(|&z| weight(z)).sum();
            let mut held = 0.0;
            let last = falling.iter().find(|&&z| {
                held += weight(z) / total;
                held >= f64::from(self.top_p) + slack
            });
            floor = last.map_or(floor, |&z| z.max(floor));
        }
        floor.max(falling[0] + temperature * (f64::from(self.min_p) * (1.0 - slack)).min(1.0).ln())
    }

    /// The distribution to draw from. `keeps(token)` decides only where f32's rounding could.
    pub fn distribution(&self, logits: &[f64], keeps: impl Fn(usize) -> bool) -> Vec<f64> {
        let z = self.processed(logits);
        let order = ranked(&z);
        let max = z[order[0]];
        if self.temperature < 1e-5 || max.is_infinite() {
            return (0..z.len()).map(|token| f64::from(token == order[0] && max > f64::NEG_INFINITY)).collect();
        }
        let falling: Vec<f64> = order.iter().map(|&token| z[token]).collect();
        let is_exact = self.soft_cap == 0.0 && self.bias.is_empty() && self.counts.is_empty();
        let blur = if is_exact { 0.0 } else { 1e-5 };
        let (surely, perhaps) = (self.floor(&falling, -2e-6) + blur, self.floor(&falling, 2e-6) - blur);
        let log_weight = |(token, &z): (usize, &f64)| match z >= surely || (z >= perhaps && keeps(token)) {
            true => z / f64::from(self.temperature),
            false => f64::NEG_INFINITY,
        };
        log_softmax(&z.iter().enumerate().map(log_weight).collect::<Vec<_>>()).into_iter().map(f64::exp).collect()
    }

    /// The winner of the exponential race among these weights, or -1.
    pub fn draw(&self, weights: &[f64]) -> i32 {
        let time = |token: usize| {
            let u = ((f64::from(random_word(self.seed, self.offset, token as u64)) + 0.5) / 2f64.powi(32)) as f32;
            -(-f64::from(u).min(1.0 - 2f64.powi(-24))).ln_1p() / weights[token]
        };
        let times = (0..weights.len()).filter(|&token| weights[token] > 0.0).map(|token| (time(token), token as i32));
        times.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(-1, |(_, token)| token)
    }
}
