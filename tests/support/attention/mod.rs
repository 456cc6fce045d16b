//! Attention problems: their description and inputs. `call` lays one out in memory, and `expected` judges a result.

mod call;
mod expected;

pub use call::{Call, Outcome};
pub use expected::Expected;

use super::{Backend, ran, solver_name};
use crate::reference::attention::Type;
use mixprec::*;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// `[batch, heads, length, dim]`.
    Heads,
    /// `[batch, length, heads, dim]`, as a slice of a wider tensor.
    Sliced,
    /// The same with `cu_seqlens`, and with or without bounds on the lengths.
    Packed { bounded: bool },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PageLayout {
    HeadsFirst,
    SlotsFirst,
    ChunkedKeys,
}

#[derive(Clone, Copy, Debug)]
pub struct Paged {
    pub dtype: Type,
    pub page_size: usize,
    pub layout: PageLayout,
    /// Whether every fifth entry of the block table names no page.
    pub gaps: bool,
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub dtype: Type,
    pub out: Type,
    /// Each sequence's queries and keys. Unless they are packed, all have the same queries.
    pub lengths: Vec<[usize; 2]>,
    pub heads: [usize; 2],
    pub dim: usize,
    pub layout: Layout,
    /// The elements by which every buffer misses its alignment.
    pub shift: usize,
    pub paged: Option<Paged>,
    pub scale: Option<f32>,
    pub causal: bool,
    pub window: [usize; 2],
    pub softcap: f32,
    /// Its type, or none for a mask, and the axes along which it varies.
    pub bias: Option<(Option<Type>, [bool; 4])>,
    pub alibi: bool,
    pub sinks: Option<f32>,
    pub dropout: f32,
    pub mode: mxp_fp8_mode,
    pub scales: [f32; 6],
}

pub const DROPOUT_KEY: [u64; 2] = [0x1234_5678_9ABC_DEF0, 0x0FED_CBA9_8765_4321];

/// For each of q, k and v: `[sequence][head]`, and then tokens of `dim` values.
pub struct Inputs(pub [Vec<Vec<Vec<f64>>>; 3]);

impl Setup {
    pub fn new(dtype: Type, lengths: &[[usize; 2]], heads: [usize; 2], dim: usize) -> Self {
        Self {
            dtype,
            out: dtype,
            lengths: lengths.into(),
            heads,
            dim,
            layout: Layout::Heads,
            shift: 0,
            paged: None,
            scale: None,
            causal: false,
            window: [0; 2],
            softcap: 0.0,
            bias: None,
            alibi: false,
            sinks: None,
            dropout: 0.0,
            mode: 0,
            scales: [1.0; 6],
        }
    }

    /// With 16-bit output, and the probabilities scaled by 256.
    pub fn fp8(self, mode: mxp_fp8_mode) -> Self {
        Self { mode, out: Type::F16, scales: [1.0, 1.0, 1.0, 1.0 / 256.0, 256.0, 1.0], ..self }
    }

    fn kv_type(&self) -> Type {
        self.paged.map_or(self.dtype, |paged| paged.dtype)
    }

    /// What an FP8 cache's keys and values are to be multiplied by.
    fn cache_scales(&self) -> Option<[f32; 2]> {
        self.paged.filter(|paged| paged.dtype.size() == 1).map(|_| [0.75, 1.5])
    }

    fn longest(&self) -> [usize; 2] {
        [0, 1].map(|side| self.lengths.iter().map(|lengths| lengths[side]).max().unwrap_or(0))
    }

    fn is_missing(&self, sequence: usize, key: usize) -> bool {
        self.paged.is_some_and(|paged| paged.gaps && (sequence + key / paged.page_size) % 5 == 3)
    }

    fn slope(&self, head: usize) -> f32 {
        if self.alibi { 0.25 / (1 + head) as f32 } else { 0.0 }
    }

    fn sink(&self, head: usize) -> f32 {
        self.sinks.map_or(f32::NEG_INFINITY, |first| first + head as f32)
    }

    /// At `[sequence, head, query, key]`. It is -infinity at about one place in seven.
    fn bias_at(&self, place: [usize; 4]) -> f64 {
        let Some((dtype, varies)) = self.bias else { return 0.0 };
        let mixed = place
            .iter()
            .zip(varies)
            .fold(5, |mixed, (at, varies)| (mixed * 1009 + at * usize::from(varies) * 37) % 9973);
        match mixed % 7 {
            0 => f64::NEG_INFINITY,
            _ => dtype.map_or(0.0, |dtype| dtype.round(mixed as f64 / 2500.0 - 2.0)),
        }
    }

    /// From `value(tensor, token, column)`, rounded.
    pub fn inputs(&self, mut value: impl FnMut(usize, usize, usize) -> f64) -> Inputs {
        Inputs(std::array::from_fn(|tensor| {
            let (side, dtype) = (tensor.min(1), if tensor == 0 { self.dtype } else { self.kv_type() });
            let mut head = |tokens| {
                (0..tokens * self.dim).map(|i| dtype.round(value(tensor, i / self.dim, i % self.dim))).collect()
            };
            self.lengths.iter().map(|lengths| (0..self.heads[side]).map(|_| head(lengths[side])).collect()).collect()
        }))
    }

    /// Unit normal values, by Box and Muller's method, with `adjust(tensor, token, value)` applied.
    pub fn normal_inputs(&self, adjust: impl Fn(usize, usize, f64) -> f64) -> Inputs {
        let mut rng = SmallRng::seed_from_u64(self.dim as u64);
        let mut normal =
            || (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * rng.random::<f64>()).cos();
        self.inputs(|tensor, token, _| adjust(tensor, token, normal()))
    }

    /// Gives `judge` the outcome of each solver that applies, and on the GPU also that with no workspace.
    pub fn for_each_outcome(&self, backend: &Backend, inputs: &Inputs, judge: impl Fn(&Outcome, &str)) {
        let mut call = Call::new(backend, self, inputs);
        // The CPU's default is its first solver.
        for solver in backend.solvers(c"attention").into_iter().skip(usize::from(!backend.is_gpu())) {
            call.use_solver(solver);
            let wanted = call.args.workspace_bytes;
            for bytes in [wanted, 0].into_iter().take(1 + usize::from(wanted > 0)) {
                call.args.workspace_bytes = bytes;
                if ran(c"attention", call.run(), solver) {
                    judge(&call.outcome(), &format!("solver {} with {bytes} bytes, {self:?}", solver_name(solver)));
                }
            }
        }
    }

    pub fn check_on(&self, backend: &Backend, inputs: &Inputs) {
        let expected = Expected::of(self, inputs);
        self.for_each_outcome(backend, inputs, |outcome, what| expected.check(self, outcome, what));
    }

    pub fn check(&self, backend: &Backend) {
        self.check_on(backend, &self.normal_inputs(|_, _, value| value));
    }
}
