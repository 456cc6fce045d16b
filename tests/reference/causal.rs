//! The causal dot product of one head and its gradients, in f64, a token at a time.

/// A row for each token.
pub type Rows = Vec<Vec<f64>>;

/// A state has a row for each of a key's values. With the normalized form, its last column is the sums.
#[derive(Clone)]
pub struct Head {
    pub q: Rows,
    pub k: Rows,
    pub v: Rows,
    pub state: Rows,
    pub keys: usize,
    /// The normalized form's eps.
    pub eps: Option<f64>,
}

pub struct Gradients {
    pub q: Rows,
    pub k: Rows,
    pub v: Rows,
    pub state: Rows,
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_outer(state: &mut Rows, left: &[f64], right: &[f64]) {
    for (row, left) in state.iter_mut().zip(left) {
        row.iter_mut().zip(right).for_each(|(sum, right)| *sum += left * right);
    }
}

/// `weights` times the state's rows, added up.
fn mix(state: &Rows, weights: &[f64], width: usize) -> Vec<f64> {
    let mut sum = vec![vec![0.0; width]];
    state.iter().zip(weights).for_each(|(row, weight)| add_outer(&mut sum, &[*weight], row));
    sum.remove(0)
}

impl Head {
    /// Token l's query, key and value as the sums take them.
    fn token(&self, l: usize) -> [Vec<f64>; 3] {
        let feature = |x: &f64| self.eps.map_or(*x, |_| if *x > 0.0 { x + 1.0 } else { x.exp() });
        let value = self.v[l].iter().copied().chain(self.eps.map(|_| 1.0));
        let kept = |x: f64| if l < self.keys { x } else { 0.0 };
        [
            self.q[l].iter().map(feature).collect(),
            self.k[l].iter().map(feature).map(kept).collect(),
            value.map(kept).collect(),
        ]
    }

    /// Takes token l into the state, and gives its output and denominator.
    fn step(&self, state: &mut Rows, l: usize) -> (Vec<f64>, f64) {
        let [q, k, v] = self.token(l);
        add_outer(state, &k, &v);
        let mut out = mix(state, &q, v.len());
        let denominator = self.eps.map_or(1.0, |eps| out.pop().unwrap() + eps);
        (out.iter().map(|x| x / denominator).collect(), denominator)
    }

    /// The output and the last state.
    pub fn forward(&self) -> (Rows, Rows) {
        let mut state = self.state.clone();
        ((0..self.q.len()).map(|l| self.step(&mut state, l).0).collect(), state)
    }

    pub fn backward(&self, grad_out: &Rows, grad_state: &Rows) -> Gradients {
        let times_slope = |grad: Vec<f64>, at: &[f64]| -> Vec<f64> {
            grad.iter().zip(at).map(|(g, x)| if self.eps.is_some() && *x <= 0.0 { g * x.exp() } else { *g }).collect()
        };
        let (mut state, mut seen, mut q) = (self.state.clone(), Rows::new(), Rows::new());
        for (l, g) in grad_out.iter().enumerate() {
            let (out, denominator) = self.step(&mut state, l);
            seen.push(g.iter().copied().chain(self.eps.map(|_| -dot(g, &out))).map(|x| x / denominator).collect());
            q.push(times_slope(state.iter().map(|row| dot(row, &seen[l])).collect(), &self.q[l]));
        }
        let (mut state, mut k, mut v) = (grad_state.clone(), q.clone(), self.v.clone());
        for l in (0..grad_out.len()).rev() {
            let [query, key, value] = self.token(l);
            add_outer(&mut state, &query, &seen[l]);
            k[l] = times_slope(state.iter().map(|row| dot(row, &value)).collect(), &self.k[l]);
            v[l] = mix(&state, &key, self.v[l].len());
        }
        Gradients { q, k, v, state }
    }
}
