//! What the tests of operations with a pool of states share: a batch, its tensors, and what a recurrence makes of them.

use super::convert::Placement;
use super::tensor::Tensor;
use super::{Backend, Buffer, made};
use crate::reference::Float;
use mixprec::*;
use proptest::prelude::{Strategy, any, prop};
use proptest::sample::select;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use std::ptr::null;

/// A row for each token of each sequence in turn, with all its heads. Or a row for each slot.
pub type Rows = Vec<Vec<f64>>;

/// Bell-shaped values of variance 1, which `shape` may change before they are rounded.
pub fn random_rows(seed: u64, float: Float, count: usize, width: usize, shape: impl Fn(f64, usize) -> f64) -> Rows {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut value = |col| float.wide_round(shape((0..3).map(|_| rng.random_range(-1.0..1.0)).sum(), col));
    (0..count).map(|_| (0..width).map(&mut value).collect()).collect()
}

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub slots: usize,
    pub indices: Option<Vec<i32>>,
    pub has_state: Option<Vec<u8>>,
    pub token_indices: Option<Vec<i32>>,
}

#[derive(Clone, Debug)]
pub struct Batch {
    /// Only packed ones may differ.
    pub lengths: Vec<usize>,
    pub packed: bool,
    /// Whether a packed batch gives `max_length`.
    pub bounded: bool,
    pub place: Placement,
    pub pool: Option<Pool>,
}

/// The output, and the whole pool, as they are or should be after a call.
pub struct Outcome {
    pub out: Vec<f64>,
    pub states: Rows,
}

/// A batch in a back end's memory.
pub struct Uploaded {
    pub starts: Buffer,
    pub indices: Buffer,
    pub states: Tensor,
    pub pool: Option<Box<mxp_state_pool>>,
    _kept: [Buffer; 2],
}

impl Uploaded {
    pub fn pool(&self) -> *const mxp_state_pool {
        self.pool.as_deref().map_or(null(), std::ptr::from_ref)
    }

    pub fn outcome(&self, out: &Tensor) -> Outcome {
        let (values, slots) = (self.states.read(), self.pool.as_ref().map_or(0, |pool| pool.slots as usize));
        let size = values.len() / slots.max(1);
        Outcome { out: out.read(), states: (0..slots).map(|slot| values[slot * size..][..size].to_vec()).collect() }
    }
}

impl Batch {
    /// Each sequence has a slot of its own, with a state.
    pub fn even(sequences: usize, length: usize) -> Self {
        let pool = Some(Pool { slots: sequences, ..Pool::default() });
        Self { lengths: vec![length; sequences], packed: false, bounded: false, place: Placement::TIGHT, pool }
    }

    pub fn packed(lengths: &[usize]) -> Self {
        Self { lengths: lengths.into(), packed: true, ..Self::even(lengths.len(), 0) }
    }

    pub fn tokens(&self) -> usize {
        self.lengths.iter().sum()
    }

    fn longest(&self) -> usize {
        self.lengths.iter().copied().max().unwrap_or(0)
    }

    /// `batch`, `length` and `max_length`.
    pub fn sizes(&self) -> [i64; 3] {
        let length = if self.packed { self.tokens() } else { self.longest() };
        [self.lengths.len(), length, if self.bounded { self.longest() } else { 0 }].map(|size| size as i64)
    }

    fn slot(&self, index: i32) -> Option<usize> {
        usize::try_from(index).ok().filter(|&slot| self.pool.as_ref().is_some_and(|pool| slot < pool.slots))
    }

    /// A sequence's slot, and whether it starts from it.
    fn slot_of(&self, sequence: usize) -> Option<(usize, bool)> {
        let pool = self.pool.as_ref()?;
        let slot = self.slot(pool.indices.as_ref().map_or(sequence as i32, |indices| indices[sequence]))?;
        Some((slot, pool.has_state.as_ref().is_none_or(|flags| flags[sequence] != 0)))
    }

    /// The pool before a call. What no sequence starts from is NaN.
    pub fn first_states(&self, float: Float, size: usize) -> Rows {
        let mut states = random_rows(1, float, self.pool.as_ref().map_or(0, |pool| pool.slots), size, |x, _| x);
        for (slot, state) in states.iter_mut().enumerate() {
            if (0..self.lengths.len()).all(|sequence| self.slot_of(sequence) != Some((slot, true))) {
                state.fill(f64::NAN);
            }
        }
        states
    }

    /// `[tokens, heads, width]` values with their strides. Without `filled` they are all NaN.
    pub fn tensor(
        &self,
        backend: &Backend,
        float: Float,
        rows: &Rows,
        [heads, width]: [usize; 2],
        filled: bool,
    ) -> (Tensor, [i64; 3]) {
        let pitch = width + self.place.padding;
        let split: Rows =
            rows.iter().flat_map(|row| (0..heads).map(|head| row[head * width..][..width].to_vec())).collect();
        let placed = split.iter().enumerate().map(|(i, row)| (i * pitch, row));
        let strides = [self.longest() * heads * pitch, pitch, heads * pitch].map(|stride| stride as i64);
        (Tensor::new(backend, float, placed, filled, self.place.shift), strides)
    }

    pub fn upload(&self, backend: &Backend, float: Float, states: &Rows) -> Uploaded {
        let starts: Vec<i32> =
            (0..=self.lengths.len()).map(|s| self.lengths[..s].iter().sum::<usize>() as i32).collect();
        let stride = states.first().map_or(0, Vec::len) + self.place.padding;
        let placed = states.iter().enumerate().map(|(slot, state)| (slot * stride, state));
        let states = Tensor::new(backend, float, placed, true, self.place.shift);
        let pool = self.pool.clone().unwrap_or_default();
        let [indices, tokens] =
            [&pool.indices, &pool.token_indices].map(|list| Buffer::of(backend, list.as_deref().unwrap_or(&[])));
        let flags = Buffer::of(backend, pool.has_state.as_deref().unwrap_or(&[]));
        let descriptor = mxp_state_pool {
            states: states.ptr(),
            slots: pool.slots as i64,
            slot_stride: stride as i64,
            indices: pool.indices.map_or(null(), |_| indices.ptr()),
            has_state: pool.has_state.map_or(null(), |_| flags.ptr()),
            token_indices: pool.token_indices.map_or(null(), |_| tokens.ptr()),
            ..made(|pool, size| unsafe { mxp_state_pool_init(pool, size) })
        };
        let pool = self.pool.is_some().then(|| Box::new(descriptor));
        Uploaded { starts: Buffer::of(backend, &starts), indices, states, pool, _kept: [flags, tokens] }
    }

    /// Runs a recurrence over the batch. `step` takes a token into a state of `size` values, and gives its output.
    pub fn expected(&self, states: &Rows, size: usize, step: impl Fn(&mut [f64], usize) -> Vec<f64>) -> Outcome {
        let mut outcome = Outcome { out: Vec::new(), states: states.clone() };
        let mut tokens = 0..;
        for (sequence, &length) in self.lengths.iter().enumerate() {
            let own = self.slot_of(sequence);
            let mut state = own.filter(|own| own.1).map_or(vec![0.0; size], |(slot, _)| states[slot].clone());
            for (position, token) in (0..length).zip(&mut tokens) {
                let out = step(&mut state, token);
                let Some(pool) = &self.pool else {
                    outcome.out.extend(out);
                    continue;
                };
                outcome.out.extend(out.iter().map(|&value| own.map_or(0.0, |_| value)));
                let kept = own.and_then(|(slot, _)| match &pool.token_indices {
                    Some(indices) => self.slot(indices[token]),
                    None => (position + 1 == length).then_some(slot),
                });
                if let Some(slot) = kept {
                    outcome.states[slot].clone_from(&state);
                }
            }
        }
        outcome
    }
}

/// Up to three sequences, in any layout and with any kind of pool.
pub fn any_batch() -> impl Strategy<Value = Batch> {
    let lengths = prop::collection::vec(
        (0..100usize, select(vec![4, 100, 100])).prop_map(|(length, below)| length % below),
        1..4,
    );
    let places = select([&Placement::ALL[..], &Placement::ALL[..2]].concat());
    (lengths, places, any::<[bool; 2]>(), any::<u64>()).prop_map(|(lengths, place, [packed, bounded], seed)| {
        let batch = if packed { Batch::packed(&lengths) } else { Batch::even(lengths.len(), lengths[0]) };
        let mut rng = SmallRng::seed_from_u64(seed);
        // Distinct slots of five, and two that are out of range.
        let mut indices: Vec<i32> = (-1..6).collect();
        indices.shuffle(&mut rng);
        let mut token_indices = indices.split_off(lengths.len());
        token_indices.resize(batch.tokens(), -1);
        token_indices.shuffle(&mut rng);
        let has_state = rng.random_bool(0.5).then(|| lengths.iter().map(|_| rng.random_range(0..3)).collect());
        let indexed = rng.random_bool(0.7);
        let token_indices = (indexed && rng.random_bool(0.3)).then_some(token_indices);
        let pool = Pool { slots: 5, indices: indexed.then_some(indices), has_state, token_indices };
        Batch { bounded, place, pool: rng.random_bool(0.8).then_some(pool), ..batch }
    })
}
