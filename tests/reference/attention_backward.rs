//! Attention's gradients for one query at a time, by the chain rule through each step of the forward pass.

use super::attention::Type;

/// Exact, or that of a plain implementation: it works in f32, and stores each tensor in a type.
#[derive(Clone, Copy)]
pub struct Arithmetic(pub Option<Type>);

impl Arithmetic {
    pub fn store(self, value: f64) -> f64 {
        self.0.map_or(value, |dtype| dtype.round(value))
    }

    /// The result of one step.
    fn step(self, value: f64) -> f64 {
        if self.0.is_some() { f64::from(value as f32) } else { value }
    }

    /// The probabilities and the log-sum-exp.
    fn softmax(self, scores: &[f64], sink: f64) -> (Vec<f64>, f64) {
        if scores.is_empty() {
            return (Vec::new(), sink);
        }
        let largest = scores.iter().copied().fold(sink, f64::max);
        let power = |score: f64| self.step(self.step(score - largest).exp());
        let sum = scores.iter().fold(power(sink), |sum, &score| self.step(sum + power(score)));
        (scores.iter().map(|&score| self.store(power(score) / sum)).collect(), largest + sum.ln())
    }

    fn dot(self, a: &[f64], b: &[f64]) -> f64 {
        a.iter().zip(b).fold(0.0, |sum, (a, b)| self.step(sum + a * b))
    }

    fn accumulate(self, sums: &mut [f64], factor: f64, values: &[f64]) {
        sums.iter_mut().zip(values).for_each(|(sum, value)| *sum = self.step(*sum + factor * value));
    }
}

/// A key that a query sees.
pub struct Link {
    pub key: usize,
    /// ALiBi and the bias.
    pub added: f64,
    /// 0 if it is dropped, and otherwise dropout's gain.
    pub kept: f64,
}

/// A head of keys and values, and the sums of their gradients so far.
pub struct Head<'a> {
    pub arithmetic: Arithmetic,
    pub scale: f64,
    pub softcap: f64,
    pub k: &'a [f64],
    pub v: &'a [f64],
    pub grad_k: Vec<f64>,
    pub grad_v: Vec<f64>,
}

pub struct Row {
    pub out: Vec<f64>,
    pub log_sum_exp: f64,
    pub grad_q: Vec<f64>,
}

impl Head<'_> {
    pub fn attend(&mut self, q: &[f64], grad_out: &[f64], links: &[Link], sink: f64) -> Row {
        let Self { arithmetic: math, scale, softcap, k, v, .. } = *self;
        let (dim, value_dim) = (q.len(), grad_out.len());
        let key = |link: &Link| link.key * dim..(link.key + 1) * dim;
        let value = |link: &Link| link.key * value_dim..(link.key + 1) * value_dim;
        let products: Vec<_> = links.iter().map(|link| math.store(scale * math.dot(q, &k[key(link)]))).collect();
        let tanh = |product: f64| math.step(math.step(product / softcap).tanh());
        let capped = |product: f64| if softcap == 0.0 { product } else { math.step(softcap * tanh(product)) };
        let scores: Vec<_> =
            links.iter().zip(&products).map(|(link, &it)| math.store(capped(it) + link.added)).collect();
        let (probs, log_sum_exp) = math.softmax(&scores, sink);
        let grad_probs: Vec<_> =
            links.iter().map(|link| math.store(math.dot(grad_out, &v[value(link)]) * link.kept)).collect();
        let mean = math.dot(&probs, &grad_probs);
        let mut row = Row { out: vec![0.0; value_dim], log_sum_exp, grad_q: vec![0.0; dim] };
        for (i, link) in links.iter().enumerate() {
            let dropped = math.store(probs[i] * link.kept);
            math.accumulate(&mut row.out, dropped, &v[value(link)]);
            math.accumulate(&mut self.grad_v[value(link)], dropped, grad_out);
            let slope = if softcap == 0.0 { 1.0 } else { math.step(1.0 - tanh(products[i]).powi(2)) };
            let grad_product = math.store(math.step(probs[i] * math.step(grad_probs[i] - mean)) * slope * scale);
            math.accumulate(&mut row.grad_q, grad_product, &k[key(link)]);
            math.accumulate(&mut self.grad_k[key(link)], grad_product, q);
        }
        row
    }
}
