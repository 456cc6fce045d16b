//! Attention's gradients on the CPU, in the GPU's two passes. A task sums those of a tile of queries, or of a tile of
//! keys, over the other side's tiles in order, so no result depends on the threads.

use super::params::Backward;
use crate::base::number::exp_of_negative as exp;
use crate::base::{Result, heap};
use crate::call::rows::sum;
use crate::ops::attention::params::{Attention, Lengths, Tensor};
use crate::ops::attention::{Sequence, Span};
use crate::runtime::cpu::gemm::{Matrix, Multiplier};
use crate::runtime::cpu::{Arena, Isa, Scratch, Shared};
use std::ops::Range;

/// The tokens of a tile. Dropout draws for four keys at a time, so this is a multiple of 4.
const TILE: usize = 96;

/// Some tokens of one head of a sequence.
#[derive(Clone)]
struct Tile {
    head: i64,
    tokens: Range<i64>,
}

impl Tile {
    /// Those of a head that hold any of these tokens, in a sequence of `length`.
    fn covering(head: i64, tokens: Range<i64>, length: i64) -> impl Iterator<Item = Self> + Clone {
        let size = TILE as i64;
        (tokens.start / size * size..tokens.end)
            .step_by(TILE)
            .map(move |first| Self { head, tokens: first..length.min(first + size) })
    }

    fn len(&self) -> usize {
        (self.tokens.end - self.tokens.start) as usize
    }
}

/// A tile of q and of `grad_out`, or of k and v, or of their gradients, in f32.
struct Pair<'a> {
    score: &'a mut [f32],
    value: &'a mut [f32],
}

/// One task's sequence and scratch memory.
struct Task<'a> {
    b: &'a Backward,
    a: &'a Attention,
    sequence: Sequence<'a>,
    dim: usize,
    value_dim: usize,
    queries: Pair<'a>,
    keys: Pair<'a>,
    sums: Pair<'a>,
    /// `[query, key]`: S and then P after dropout, and dP and then dS.
    probs: &'a mut [f32],
    grads: &'a mut [f32],
    multiplier: Multiplier<'a, f32>,
}

/// A query's place among the statistics.
fn statistics_index(a: &Attention, sequence: &Sequence, head: i64, token: i64) -> usize {
    let outer = if a.queries.starts.is_null() { sequence.index } else { 0 };
    ((outer * i64::from(a.heads) + head) * i64::from(a.queries.total) + sequence.queries.start + token) as usize
}

/// No other task has the tile that these methods are to sum.
impl<'a> Task<'a> {
    fn bytes(a: &Attention) -> usize {
        let [dim, value_dim] = [a.head_dim, a.value_dim].map(|dim| dim as usize);
        let widest = dim.max(value_dim).max(TILE);
        3 * Arena::bytes_for::<f32>(&[TILE * dim, TILE * value_dim])
            + Arena::bytes_for::<f32>(&[TILE * TILE; 2])
            + Multiplier::<f32>::scratch_bytes([TILE, widest, widest])
    }

    /// # Safety
    /// As for [`run`].
    unsafe fn new(b: &'a Backward, sequence: i64, isa: Isa, mut arena: Arena<'a>) -> Self {
        let a = &b.attention;
        let [dim, value_dim] = [a.head_dim, a.value_dim].map(|dim| dim as usize);
        let widest = dim.max(value_dim).max(TILE);
        let [queries, keys, sums] = [(); 3].map(|()| {
            let [score, value] = arena.take([TILE * dim, TILE * value_dim]);
            Pair { score, value }
        });
        let [probs, grads] = arena.take([TILE * TILE; 2]);
        let multiplier = Multiplier::new(isa, [TILE, widest, widest], &mut arena);
        let sequence = Sequence::of(a, sequence);
        Self { b, a, sequence, dim, value_dim, queries, keys, sums, probs, grads, multiplier }
    }

    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn load(&mut self, tile: &Tile, of_keys: bool) {
        let (a, sequence) = (self.a, self.sequence);
        let (to, span, score, value) = match of_keys {
            true => (&mut self.keys, sequence.keys, &a.k, &a.v),
            false => (&mut self.queries, sequence.queries, &a.q, &self.b.grad_out),
        };
        for (i, token) in tile.tokens.clone().enumerate() {
            let place = [sequence.index, tile.head, span.start + token];
            a.q_dtype.read_all(score.at(place), 0, &mut to.score[i * self.dim..][..self.dim]);
            a.q_dtype.read_all(value.at(place), 0, &mut to.value[i * self.value_dim..][..self.value_dim]);
        }
    }

    /// D, for a tile of queries that is loaded.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn write_deltas(&mut self, queries: &Tile) {
        let (a, out) = (self.a, &mut *self.sums.value);
        for (i, token) in queries.tokens.clone().enumerate() {
            let place = [self.sequence.index, queries.head, self.sequence.queries.start + token];
            a.q_dtype.read_all(a.out.at(place), 0, &mut out[..self.value_dim]);
            let grad = &self.queries.value[i * self.value_dim..][..self.value_dim];
            let delta = sum(grad.len(), |j| grad[j] * out[j]);
            *self.b.delta.add(statistics_index(a, &self.sequence, queries.head, token)) = delta;
        }
    }

    /// From the first key that one of the queries sees to the last.
    fn visible(&self, queries: &Tile) -> Range<i64> {
        let [first, last] = [queries.tokens.start, queries.tokens.end - 1]
            .map(|token| self.sequence.visible(self.sequence.query(queries.head, token)));
        first.start..last.end
    }

    /// P after dropout and dS, without the gain and the scale, of two tiles that are loaded.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn softmax_gradient(&mut self, queries: &Tile, keys: &Tile) {
        let (a, rows, cols) = (self.a, queries.len(), keys.len());
        for (to, left, right, dim) in [
            (&mut *self.probs, &*self.queries.score, &*self.keys.score, self.dim),
            (&mut *self.grads, &*self.queries.value, &*self.keys.value, self.value_dim),
        ] {
            to[..rows * cols].fill(0.0);
            self.multiplier.add_product(to, Matrix::new(left, rows, dim), Matrix::new(right, cols, dim).transposed());
        }
        let each = self.probs.chunks_mut(cols).zip(self.grads.chunks_mut(cols));
        for (token, (probs, grads)) in queries.tokens.clone().zip(each) {
            let query = self.sequence.query(queries.head, token);
            let index = statistics_index(a, &self.sequence, queries.head, token);
            let (lse, delta) = (*a.log_sum_exp.add(index), *self.b.delta.add(index));
            let visible = if lse == f32::NEG_INFINITY { 0..0 } else { self.sequence.visible(query) };
            let [begin, end] = [visible.start, visible.end.max(visible.start)]
                .map(|key| (key - keys.tokens.start).clamp(0, cols as i64) as usize);
            let mut kept = [1.0; TILE];
            if a.dropout.threshold != 0 {
                a.drop_out(&mut kept[..end], query, keys.tokens.start);
            }
            for (grad, kept) in grads.iter_mut().zip(kept) {
                *grad = *grad * kept * a.dropout.gain - delta;
            }
            if a.rescores() {
                for i in begin..end {
                    let (key, score) = (keys.tokens.start + i as i64, f64::from(probs[i]) * f64::from(a.scale));
                    if a.softcap != 0.0 {
                        grads[i] *= libm::cosh(score / f64::from(a.softcap)).powi(-2) as f32;
                    }
                    probs[i] = a.rescore(score, query, key, key) as f32;
                }
            }
            let scale = if a.rescores() { 1.0 } else { a.scale };
            for ((prob, grad), kept) in probs.iter_mut().zip(grads.iter_mut()).zip(kept) {
                let exponent = *prob * scale - lse;
                *prob = exp(if exponent > 0.0 { 0.0 } else { exponent });
                *grad *= *prob;
                *prob *= kept;
            }
            for values in [probs, grads] {
                values[..begin].fill(0.0);
                values[end..].fill(0.0);
            }
        }
    }

    /// Stores the first heads of `sums` times `factor`, unless the gradient is NULL.
    ///
    /// # Safety
    /// As for [`run`].
    unsafe fn store(a: &Attention, gradient: &Tensor, first: [i64; 3], sums: &mut [f32], dim: usize, factor: f32) {
        if gradient.base.is_null() {
            return;
        }
        sums.iter_mut().for_each(|sum| *sum *= factor);
        for (token, sums) in (first[2]..).zip(sums.chunks(dim)) {
            a.q_dtype.write_all(gradient.at([first[0], first[1], token]), 0, sums);
        }
    }

    /// D and dQ.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn sum_over_keys(&mut self, queries: &Tile) {
        let (a, rows, dim) = (self.a, queries.len(), self.dim);
        self.load(queries, false);
        self.write_deltas(queries);
        if self.b.grad_q.base.is_null() {
            return;
        }
        self.sums.score.fill(0.0);
        for keys in Tile::covering(queries.head / i64::from(a.group), self.visible(queries), self.sequence.keys.length)
        {
            self.load(&keys, true);
            self.softmax_gradient(queries, &keys);
            let (ds, k) = (Matrix::new(self.grads, rows, keys.len()), Matrix::new(self.keys.score, keys.len(), dim));
            self.multiplier.add_product(self.sums.score, ds, k);
        }
        let first = [self.sequence.index, queries.head, self.sequence.queries.start + queries.tokens.start];
        Self::store(a, &self.b.grad_q, first, &mut self.sums.score[..rows * dim], dim, a.scale);
    }

    /// dK and dV.
    ///
    /// # Safety
    /// As for [`run`].
    #[inline(always)]
    unsafe fn sum_over_queries(&mut self, keys: &Tile) {
        let (a, cols, length) = (self.a, keys.len(), self.sequence.queries.length);
        self.load(keys, true);
        self.sums.score.fill(0.0);
        self.sums.value.fill(0.0);
        let group = i64::from(a.group);
        let heads = keys.head * group..(keys.head + 1) * group;
        for queries in heads.flat_map(|head| Tile::covering(head, 0..length, length)) {
            let (visible, rows) = (self.visible(&queries), queries.len());
            if visible.end <= keys.tokens.start || visible.start >= keys.tokens.end {
                continue;
            }
            self.load(&queries, false);
            self.softmax_gradient(&queries, keys);
            for (sums, left, right, dim) in [
                (&mut *self.sums.score, &*self.grads, &*self.queries.score, self.dim),
                (&mut *self.sums.value, &*self.probs, &*self.queries.value, self.value_dim),
            ] {
                let left = Matrix::new(left, rows, cols).transposed();
                self.multiplier.add_product(sums, left, Matrix::new(right, rows, dim));
            }
        }
        let first = [self.sequence.index, keys.head, self.sequence.keys.start + keys.tokens.start];
        let (dim, value_dim) = (self.dim, self.value_dim);
        Self::store(a, &self.b.grad_k, first, &mut self.sums.score[..cols * dim], dim, a.scale);
        Self::store(a, &self.b.grad_v, first, &mut self.sums.value[..cols * value_dim], value_dim, a.dropout.gain);
    }
}

/// Each sequence's tiles along an axis, for head 0.
///
/// # Safety
/// As for [`run`].
unsafe fn list_tiles(axis: &Lengths, sequences: i64) -> Result<Vec<(i64, Tile)>> {
    let tiles = (0..if axis.total > 0 { sequences } else { 0 }).flat_map(|sequence| {
        let length = axis.span(sequence).length;
        Tile::covering(0, 0..length, length).map(move |tile| (sequence, tile))
    });
    let mut list = heap::with_capacity(tiles.clone().count(), "tiles")?;
    list.extend(tiles);
    Ok(list)
}

/// Zeroes a gradient between one sequence's tokens and the next's, and at both ends.
///
/// # Safety
/// As for [`run`].
unsafe fn clear_unused(a: &Attention, gradient: &Tensor, axis: &Lengths, heads: i64, dim: i32) {
    let bytes = (i64::from(dim) * a.q_dtype.size()) as usize;
    for sequence in
        (0..a.sequences).take_while(|_| !gradient.base.is_null() && bytes > 0 && heads > 0 && axis.total > 0)
    {
        let Span { start, length } = axis.span(sequence);
        let has_next = !axis.starts.is_null() && sequence + 1 < a.sequences;
        let end = if has_next { axis.span(sequence + 1).start } else { axis.total.into() };
        for token in (0..if sequence == 0 { start } else { 0 }).chain(start + length..end) {
            (0..heads).for_each(|head| gradient.at([sequence, head, token]).write_bytes(0, bytes));
        }
    }
}

/// `-sum(exp(sink - LSE) * D)` over a head's queries.
///
/// # Safety
/// As for [`run`], and D has been written.
unsafe fn sink_gradient(b: &Backward, head: i64) -> f32 {
    let a = &b.attention;
    let sink = f64::from(*a.sinks.add(head as usize));
    let mut sum = 0.0;
    let has_terms = sink != f64::NEG_INFINITY && a.queries.total > 0;
    for sequence in (0..a.sequences).take_while(|_| has_terms).map(|index| Sequence::of(a, index)) {
        for index in (0..sequence.queries.length).map(|token| statistics_index(a, &sequence, head, token)) {
            sum -= libm::exp(sink - f64::from(*a.log_sum_exp.add(index))) * f64::from(*b.delta.add(index));
        }
    }
    sum as f32
}

/// # Safety
/// The buffers and the workspace are in host memory and cover their extents, and this CPU supports `isa`.
pub unsafe fn run(backward: &Backward, kv_heads: i64, isa: Isa) -> Result<()> {
    let (a, shared) = (&backward.attention, Shared::new(backward));
    let heads = i64::from(a.heads);
    let sums_keys = !backward.grad_k.base.is_null() || !backward.grad_v.base.is_null();
    let query_tiles = list_tiles(&a.queries, if heads > 0 { a.sequences } else { 0 })?;
    let key_tiles = list_tiles(&a.keys, if sums_keys && kv_heads > 0 { a.sequences } else { 0 })?;
    let mut scratch = Scratch::reserve(Task::bytes(a))?;
    clear_unused(a, &backward.grad_q, &a.queries, heads, a.head_dim);
    clear_unused(a, &backward.grad_k, &a.keys, kv_heads, a.head_dim);
    clear_unused(a, &backward.grad_v, &a.keys, kv_heads, a.value_dim);
    // Under a causal mask the last queries and the first keys have the most work, and go first.
    let count = query_tiles.len() as i64;
    scratch.for_each_task(heads * count, |index, arena| {
        let (sequence, tile) = query_tiles[(count - 1 - index % count) as usize].clone();
        let mut task = Task::new(shared.get(), sequence, isa, arena);
        with_isa!(isa, task.sum_over_keys(&Tile { head: index / count, ..tile }));
    });
    let count = key_tiles.len() as i64;
    scratch.for_each_task(kv_heads * count, |index, arena| {
        let (sequence, tile) = key_tiles[(index % count) as usize].clone();
        let mut task = Task::new(shared.get(), sequence, isa, arena);
        with_isa!(isa, task.sum_over_queries(&Tile { head: index / count, ..tile }));
    });
    for head in (0..heads).filter(|_| !backward.grad_sinks.is_null()) {
        *backward.grad_sinks.add(head as usize) = sink_gradient(backward, head);
    }
    Ok(())
}
