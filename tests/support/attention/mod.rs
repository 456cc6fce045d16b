//! Attention problems: their description and inputs. `call` lays one out in memory, and `expected` judges a result.

mod call;
mod expected;

pub use call::{Call, Outcome, Placing};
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

pub fn pages(dtype: Type, page_size: usize, layout: PageLayout) -> Option<Paged> {
    Some(Paged { dtype, page_size, layout, gaps: false })
}

#[derive(Clone, Copy, Debug)]
pub struct Tree {
    pub words: usize,
    /// Whether the bits are any at all, and not each query's own and its ancestors'.
    pub arbitrary: bool,
}

/// The queries' and the keys' room, where it is to be more than the sequences need.
#[derive(Clone, Copy, Debug, Default)]
pub struct Room {
    pub longest: [usize; 2],
    /// The tokens of all sequences, if they are packed or paged.
    pub all: [usize; 2],
}

#[derive(Clone, Debug)]
pub struct Setup {
    pub dtype: Type,
    pub out: Type,
    /// Each sequence's queries and keys. Unless they are packed, all have the same queries.
    pub lengths: Vec<[usize; 2]>,
    pub heads: [usize; 2],
    pub dim: usize,
    pub value_dim: usize,
    /// Whether each value is the first elements of its key.
    pub values_in_keys: bool,
    pub room: Room,
    pub layout: Layout,
    /// The elements by which every buffer misses its alignment.
    pub shift: usize,
    pub paged: Option<Paged>,
    pub scale: Option<f32>,
    pub causal: bool,
    pub window: [usize; 2],
    pub chunk: usize,
    pub tree: Option<Tree>,
    pub softcap: f32,
    /// Its type, or none for a mask, and the axes along which it varies.
    pub bias: Option<(Option<Type>, [bool; 4])>,
    pub alibi: bool,
    pub symmetric: bool,
    /// Whether the slopes and the descales differ by sequence, and the descales by KV head too.
    pub by_sequence: bool,
    pub invariant: bool,
    pub sinks: Option<f32>,
    pub dropout: f32,
    pub mode: mxp_fp8_mode,
    pub scales: [f32; 6],
}

pub const DROPOUT_KEY: [u64; 2] = [0x1234_5678_9ABC_DEF0, 0x0FED_CBA9_8765_4321];

/// For each of q, k and v: `[sequence][head]`, and then tokens of `dim` or `value_dim` values.
pub struct Inputs(pub [Vec<Vec<Vec<f64>>>; 3]);

/// A seeded batch of prefill chunks of up to `most[0]` tokens, decodes, speculation and empty sequences, with up to
/// `most[1]` earlier keys.
pub fn mixed_lengths(seed: u64, sequences: usize, most: [usize; 2]) -> Vec<[usize; 2]> {
    let mut rng = SmallRng::seed_from_u64(seed);
    let chunk_at = rng.random_range(0..sequences);
    let mut lengths = |sequence| {
        let queries = match rng.random_range(0..12) {
            _ if sequence == chunk_at => most[0],
            0 => return [0, 0],
            1 => 0,
            2 => rng.random_range(1..=most[0]),
            3..6 => rng.random_range(2..=8),
            _ => 1,
        };
        [queries, queries + if rng.random_bool(0.1) { 0 } else { rng.random_range(0..=most[1]) }]
    };
    (0..sequences).map(&mut lengths).collect()
}

impl Setup {
    pub fn new(dtype: Type, lengths: &[[usize; 2]], heads: [usize; 2], dim: usize) -> Self {
        Self {
            dtype,
            out: dtype,
            lengths: lengths.into(),
            heads,
            dim,
            value_dim: dim,
            values_in_keys: false,
            room: Room::default(),
            layout: Layout::Heads,
            shift: 0,
            paged: None,
            scale: None,
            causal: false,
            window: [0; 2],
            chunk: 0,
            tree: None,
            softcap: 0.0,
            bias: None,
            alibi: false,
            symmetric: false,
            by_sequence: false,
            invariant: false,
            sinks: None,
            dropout: 0.0,
            mode: 0,
            scales: [1.0; 6],
        }
    }

    /// A server's step: causal, with packed queries, on pages of 16.
    pub fn step(dtype: Type, lengths: &[[usize; 2]], heads: [usize; 2], dim: usize) -> Self {
        let paged = pages(dtype, 16, PageLayout::SlotsFirst);
        Self { causal: true, layout: Layout::Packed { bounded: true }, paged, ..Self::new(dtype, lengths, heads, dim) }
    }

    /// DeepSeek's absorbed attention.
    pub fn latent(dtype: Type, lengths: &[[usize; 2]], heads: usize) -> Self {
        Self {
            value_dim: 512,
            values_in_keys: true,
            scale: Some(0.06),
            paged: pages(dtype, 64, PageLayout::SlotsFirst),
            ..Self::step(dtype, lengths, [heads, 1], 576)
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

    /// A head's size in q, k, v or out.
    pub fn dim_of(&self, tensor: usize) -> usize {
        if tensor < 2 { self.dim } else { self.value_dim }
    }

    pub fn longest(&self) -> [usize; 2] {
        [0, 1].map(|side| self.lengths.iter().map(|lengths| lengths[side]).fold(self.room.longest[side], usize::max))
    }

    /// For each query of a sequence, which queries' keys it sees. Nothing if no tree mask applies.
    fn tree_of(&self, sequence: usize) -> Option<Vec<Vec<bool>>> {
        let queries = self.lengths[sequence][0];
        let tree = self.tree.filter(|tree| queries <= 32 * tree.words)?;
        let (mut rng, mut rows) = (SmallRng::seed_from_u64(sequence as u64), Vec::<Vec<bool>>::new());
        for query in 0..queries {
            // Mostly a child of one of the last few, and now and then another root.
            let parent = query.checked_sub(rng.random_range(1..5));
            let mut row = parent.map_or(vec![false; queries], |parent| rows[parent].clone());
            row[query] = true;
            if tree.arbitrary {
                row.fill_with(|| rng.random_bool([0.5, 0.0, 0.1][query % 3]));
            }
            rows.push(row);
        }
        Some(rows)
    }

    fn is_missing(&self, sequence: usize, key: usize) -> bool {
        self.paged.is_some_and(|paged| paged.gaps && (sequence + key / paged.page_size) % 5 == 3)
    }

    pub fn slope(&self, sequence: usize, head: usize) -> f32 {
        if self.alibi { 0.25 / (1 + head + sequence % 5 * usize::from(self.by_sequence)) as f32 } else { 0.0 }
    }

    /// Of q, k or v.
    fn descale(&self, tensor: usize, sequence: usize, kv_head: usize) -> f32 {
        let varies = self.by_sequence && self.mode != 0;
        self.scales[tensor] * if varies { 0.5 + ((3 * sequence + 5 * kv_head + tensor) % 7) as f32 / 6.0 } else { 1.0 }
    }

    pub fn sink(&self, head: usize) -> f32 {
        self.sinks.map_or(f32::NEG_INFINITY, |first| first + head as f32)
    }

    /// At `[sequence, head, query, key]`. It is -infinity at about one place in seven.
    pub fn bias_at(&self, place: [usize; 4]) -> f64 {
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
        let mut tensor = |tensor: usize| -> Vec<Vec<Vec<f64>>> {
            let (side, dtype) = (tensor.min(1), if tensor == 0 { self.dtype } else { self.kv_type() });
            let dim = self.dim_of(tensor);
            let mut head = |tokens| (0..tokens * dim).map(|i| dtype.round(value(tensor, i / dim, i % dim))).collect();
            self.lengths.iter().map(|lengths| (0..self.heads[side]).map(|_| head(lengths[side])).collect()).collect()
        };
        let (q, k) = (tensor(0), tensor(1));
        let firsts = |keys: &Vec<f64>| keys.chunks(self.dim).flat_map(|key| &key[..self.value_dim]).copied().collect();
        let v = match self.values_in_keys {
            true => k.iter().map(|heads| heads.iter().map(firsts).collect()).collect(),
            false => tensor(2),
        };
        Inputs([q, k, v])
    }

    /// Unit normal values, by Box and Muller's method, with `adjust(tensor, token, value)` applied.
    pub fn normal_inputs(&self, adjust: impl Fn(usize, usize, f64) -> f64) -> Inputs {
        let mut rng = SmallRng::seed_from_u64(self.dim as u64);
        let mut normal =
            || (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * rng.random::<f64>()).cos();
        self.inputs(|tensor, token, _| adjust(tensor, token, normal()))
    }

    /// Gives `judge` the outcome of each solver that applies, and on the GPU also those with a little workspace and none.
    pub fn for_each_outcome(&self, backend: &Backend, inputs: &Inputs, mut judge: impl FnMut(&Outcome, &str)) {
        let mut call = Call::new(backend, self, inputs);
        // The CPU's default is its first solver.
        for solver in backend.solvers(c"attention").into_iter().skip(usize::from(!backend.is_gpu())) {
            call.use_solver(solver);
            let wanted = call.args.workspace_bytes;
            for bytes in [wanted, wanted / 7, 0].into_iter().take(if wanted > 0 { 3 } else { 1 }) {
                call.use_workspace(bytes);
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
