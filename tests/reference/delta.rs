//! The gated delta rule of one head, and the causal convolution of one channel, in f64, a token at a time.

/// After its normalization and its activations.
pub struct Token {
    pub q: Vec<f64>,
    pub k: Vec<f64>,
    pub v: Vec<f64>,
    /// One for each of the key's values.
    pub log_decays: Vec<f64>,
    /// Gated linear attention has none.
    pub beta: Option<f64>,
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

pub fn normalized(values: &[f64]) -> Vec<f64> {
    let norm = (values.iter().map(|x| x * x).sum::<f64>() + 1e-6).sqrt();
    values.iter().map(|x| x / norm).collect()
}

/// Takes a token into a row-major state, and gives its output.
pub fn step(state: &mut [f64], Token { q, k, v, log_decays, beta }: &Token) -> Vec<f64> {
    let cols = v.len();
    let read =
        |state: &[f64], by: &[f64], col: usize| -> f64 { (0..by.len()).map(|i| by[i] * state[i * cols + col]).sum() };
    for (row, log) in state.chunks_mut(cols.max(1)).zip(log_decays) {
        let decay = log.exp();
        row.iter_mut().for_each(|value| *value *= decay);
    }
    let delta: Vec<f64> =
        (0..cols).map(|col| beta.map_or(v[col], |beta| beta * (v[col] - read(state, k, col)))).collect();
    for (row, k) in state.chunks_mut(cols.max(1)).zip(k) {
        row.iter_mut().zip(&delta).for_each(|(value, delta)| *value += k * delta);
    }
    (0..cols).map(|col| read(state, q, col)).collect()
}

/// Takes an input into the state, which has the earlier ones, and gives the weighted sum.
pub fn convolve(state: &mut [f64], weights: &[f64], input: f64) -> f64 {
    let window = [state, &[input][..]].concat();
    state.copy_from_slice(&window[1..]);
    window.iter().zip(weights).map(|(x, weight)| x * weight).sum()
}
