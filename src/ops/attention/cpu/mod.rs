//! Attention on the CPU. A task takes a tile of the queries that share a key head through the keys, a tile at a time,
//! with an online softmax. K and V are widened as the GEMM packs them, unless the queries are few.
//!
//! For batch invariance the tiles of keys start at multiples of their size, every product goes through the GEMM's
//! invariant kernel, and a tile is whole vectors, so a key that a query does not see only adds zeros to its sums.

mod direct;

use super::params::{Attention, Scale, Tensor};
use super::problem::Problem;
use super::sequence::{Query, Sequence};
use crate::base::extent::ceil_div;
use crate::base::number::exp_of_negative as exp;
use crate::base::{DType, Result, heap};
use crate::call::rows::sum;
use crate::runtime::cpu::gemm::{Element, Matrix, Multiplier, Source};
use crate::runtime::cpu::{Arena, Isa, Scratch, Shared};
use direct::Heads;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const ROWS: usize = 96;
const KEYS: usize = 128;
/// A multiple of the lanes of a row's sum.
const INVARIANT_KEYS: usize = 16;

/// What scores are accumulated in.
trait Score: Element + From<f32> + Into<f64> {
    /// Queries and their scores, if they are f32.
    fn as_f32<'a>(q: &'a [Self], scores: &'a mut [Self]) -> Option<(&'a [f32], &'a mut [f32])>;
}

impl Score for f32 {
    fn as_f32<'a>(q: &'a [f32], scores: &'a mut [f32]) -> Option<(&'a [f32], &'a mut [f32])> {
        Some((q, scores))
    }
}

impl Score for f64 {
    fn as_f32<'a>(_: &'a [f64], _: &'a mut [f64]) -> Option<(&'a [f32], &'a mut [f32])> {
        None
    }
}

impl Tensor {
    #[inline(always)]
    pub fn at(&self, place: [i64; 3]) -> *mut u8 {
        place.iter().zip(self.pitches).fold(self.base, |base, (at, pitch)| base.wrapping_offset((at * pitch) as isize))
    }

    /// # Safety
    /// The tensor is of `dtype`, and has `to.len()` elements from `first` on at `place` in host memory. `first` is a
    /// multiple of 16.
    #[inline(always)]
    unsafe fn widen<R: Score>(&self, dtype: DType, place: Option<[i64; 3]>, first: usize, to: &mut [R]) {
        let Some(from) = place.map(|place| self.at(place)) else { return to.fill(R::ZERO) };
        // Each arm has its own loop, in which the type is a constant.
        macro_rules! widen_as {
            ($($known:ident: $size:literal),+) => {
                match dtype {
                    $(DType::$known => {
                        let read = |from, i| DType::$known.read(from, i).into();
                        if self.chunk_pitch == 16 {
                            return fill_in_vectors(to, |i| read(from.add(first * $size), i));
                        }
                        for (chunk, values) in (first * $size / 16..).zip(to.chunks_mut(16 / $size)) {
                            let from = from.offset(chunk as isize * self.chunk_pitch as isize);
                            values.iter_mut().enumerate().for_each(|(i, value)| *value = read(from, i));
                        }
                    })+
                    _ => unreachable!("the type passed validation"),
                }
            };
        }
        widen_as!(F32: 4, F16: 2, BF16: 2, E4M3: 1, E5M2: 1, E4M3Fnuz: 1)
    }
}

/// `to[i] = value(i)`. Each vector is read whole before it is written, so the compiler needs no test for overlap, which
/// would cost as much as a head does.
#[inline(always)]
fn fill_in_vectors<R>(to: &mut [R], value: impl Fn(usize) -> R) {
    const LANES: usize = 8;
    let (vectors, rest) = to.as_chunks_mut::<LANES>();
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = std::array::from_fn(|lane| value(index * LANES + lane));
    }
    rest.iter_mut().enumerate().for_each(|(i, to)| *to = value(vectors.len() * LANES + i));
}

/// A tile of keys or values, as `[keys, head_dim]`. Its places are the tensor's, in host memory.
struct KvTile<'a> {
    tensor: &'a Tensor,
    dtype: DType,
    places: &'a [Option<[i64; 3]>],
    isa: Isa,
}

impl<R: Score> Source<R> for KvTile<'_> {
    fn decode(&self, rows: Range<usize>, cols: Range<usize>, to: &mut [R], stride: usize) {
        // SAFETY: a block starts at a multiple of a k-tile along a head, and the call's instruction set is supported.
        unsafe {
            with_isa!(
                self.isa,
                for (i, place) in self.places[rows].iter().enumerate() {
                    self.tensor.widen(self.dtype, *place, cols.start, &mut to[i * stride..][..cols.len()]);
                }
            )
        }
    }
}

/// A task's scratch memory.
struct Buffers<'a, R> {
    q: &'a mut [R],
    scores: &'a mut [R],
    probs: &'a mut [f32],
    acc_o: &'a mut [f32],
    qk: Multiplier<'a, R>,
    pv: Multiplier<'a, f32>,
}

impl<'a, R: Score> Buffers<'a, R> {
    fn bytes(rows: usize, [dim, value_dim]: [usize; 2]) -> usize {
        let qk = Arena::bytes_for::<R>(&[rows * dim, rows * KEYS]) + Multiplier::<R>::scratch_bytes([0, KEYS, dim]);
        let pv = Arena::bytes_for::<f32>(&[rows * value_dim, rows * KEYS]);
        qk + pv + Multiplier::<f32>::scratch_bytes([0, value_dim, KEYS])
    }

    /// # Safety
    /// This CPU supports `isa`.
    unsafe fn new(rows: usize, [dim, value_dim]: [usize; 2], isa: Isa, invariant: bool, mut arena: Arena<'a>) -> Self {
        let [q, scores] = arena.take([rows * dim, rows * KEYS]);
        let [acc_o, probs] = arena.take([rows * value_dim, rows * KEYS]);
        let qk = Multiplier::new(isa, [0, KEYS, dim], &mut arena).invariant(invariant);
        let pv = Multiplier::new(isa, [0, value_dim, KEYS], &mut arena).invariant(invariant);
        Self { q, scores, probs, acc_o, qk, pv }
    }
}

impl Attention {
    /// The sizes of a key's head and of a value's.
    fn dims(&self) -> [usize; 2] {
        [self.head_dim as usize, self.value_dim as usize]
    }
}

/// A query's softmax so far. Scores are in units of [`Task::unit`].
#[derive(Clone, Copy)]
struct SoftmaxState<R> {
    row_max: R,
    row_sum: f64,
}

/// What all tasks raise: the bits of the largest probability and output magnitude, in which NaN is largest.
#[derive(Default)]
pub struct Amax {
    s: AtomicU32,
    o: AtomicU32,
}

struct Task<'a> {
    a: &'a Attention,
    amax: &'a Amax,
    isa: Isa,
    invariant: bool,
    sequence: Sequence<'a>,
    kv_head: i64,
    /// Row r is token `r / group` of the head's query head `r % group`.
    rows: Range<i64>,
    /// The factor of the result.
    value_scale: f64,
    /// The scores' factor. It is applied after the row max is subtracted, as `unit`, unless they are rescored.
    scale: f64,
    rescored: bool,
    unit: f32,
}

impl Task<'_> {
    fn query(&self, row: i64) -> Query {
        let group = i64::from(self.a.group);
        self.sequence.query(self.kv_head * group + row % group, row / group)
    }

    /// From the first key that one of the rows sees to the last.
    fn visible(&self) -> Range<i64> {
        let each = self.rows.clone().map(|row| self.sequence.visible(self.query(row)));
        each.reduce(|all, next| all.start.min(next.start)..all.end.max(next.end)).unwrap_or_default()
    }

    /// The places of the keys from `first` on. Those outside `visible`, and those with no page, have none.
    ///
    /// # Safety
    /// As for [`run`], and the sequence has the visible keys, of which `first` is not past the last.
    unsafe fn find_keys(&self, first: i64, visible: &Range<i64>, places: &mut [Option<[i64; 3]>]) {
        let (mut places, after) = places.split_at_mut(places.len().min((visible.end - first) as usize));
        after.fill(None);
        let paging = &self.a.paging;
        let size = if paging.table.is_null() { i64::MAX } else { paging.page_size.into() };
        let mut key = first.max(visible.start).min(first + places.len() as i64);
        places.split_off_mut(..(key - first) as usize).into_iter().for_each(|hidden| hidden.fill(None));
        while !places.is_empty() {
            let count = places.len().min((size - key % size) as usize);
            let start = self.key_place(key);
            for (i, place) in (0..).zip(places.split_off_mut(..count).into_iter().flatten()) {
                *place = start.map(|[page, head, slot]| [page, head, slot + i]);
            }
            key += count as i64;
        }
    }

    /// Where each key's K and V start, if the products can read them there.
    fn find_heads<'b>(
        &self,
        places: &[Option<[i64; 3]>],
        starts: &'b mut [[*const u8; KEYS]; 2],
    ) -> Option<[Heads<'b>; 2]> {
        let Self { a, isa, .. } = *self;
        let (dtype, dims) = (a.kv_dtype, a.dims());
        let is_contiguous = a.k.chunk_pitch == 16 && a.v.chunk_pitch == 16;
        let suits = |dim| Heads::suit((self.rows.end - self.rows.start) as usize, dtype, dim);
        if self.invariant || !is_contiguous || !dims.into_iter().all(suits) {
            return None;
        }
        for (tensor, starts) in [&a.k, &a.v].into_iter().zip(&mut *starts) {
            for (start, place) in starts.iter_mut().zip(places) {
                *start = place.map_or(Heads::hidden(), |place| tensor.at(place));
            }
        }
        Some([0, 1].map(|i| Heads { starts: &starts[i][..places.len()], dtype, dim: dims[i], isa }))
    }

    /// # Safety
    /// As for [`run`], and the sequence has `key`.
    unsafe fn key_place(&self, key: i64) -> Option<[i64; 3]> {
        let paging = &self.a.paging;
        if paging.table.is_null() {
            return Some([self.sequence.index, self.kv_head, self.sequence.keys.start + key]);
        }
        let size = i64::from(paging.page_size);
        let page = *paging.table.add((self.sequence.index * paging.stride + key / size) as usize);
        (0..=paging.last_page).contains(&page).then_some([page.into(), self.kv_head, key % size])
    }

    /// Fills in the scores of a tile of keys, with -infinity where they are hidden.
    ///
    /// # Safety
    /// As for [`run`], and `places` and `heads` are the tile's.
    #[inline(always)]
    unsafe fn score<R: Score>(
        &self,
        qk: &mut Multiplier<R>,
        q: &[R],
        scores: &mut [R],
        first: i64,
        places: &[Option<[i64; 3]>],
        heads: &Option<[Heads; 2]>,
    ) {
        let a = self.a;
        let dim = self.a.head_dim as usize;
        let count = places.len();
        let k = KvTile { tensor: &a.k, dtype: a.kv_dtype, places, isa: self.isa };
        if let (Some([k, v]), Some((q, scores))) = (heads, R::as_f32(q, scores)) {
            k.score(q, scores, v.starts);
        } else {
            scores.fill(R::ZERO);
            qk.add_product(scores, Matrix::new(q, q.len() / dim, dim), Matrix::decoded(&k, count, dim).transposed());
        }
        let hidden = R::from(f32::NEG_INFINITY);
        let has_gaps = places.contains(&None);
        for (row, scores) in self.rows.clone().zip(scores.chunks_mut(count)) {
            let query = self.query(row);
            let visible = self.sequence.visible(query);
            let [begin, end] = [visible.start, visible.end.max(visible.start)]
                .map(|key| (key - first).clamp(0, count as i64) as usize);
            for i in (begin..end).filter(|_| self.rescored) {
                let (key, score) = (first + i as i64, scores[i].into() * self.scale);
                scores[i] = R::from_f64(a.rescore(score, query, key, self.sequence.key_position(key)));
            }
            for key in self.sequence.hidden_by_tree(query, first + begin as i64..first + end as i64) {
                scores[(key - first) as usize] = hidden;
            }
            scores[..begin].fill(hidden);
            scores[end..].fill(hidden);
            if has_gaps {
                scores
                    .iter_mut()
                    .zip(places)
                    .filter(|(_, place)| place.is_none())
                    .for_each(|(score, _)| *score = hidden);
            }
        }
    }

    #[inline(always)]
    fn exponentiate<R: Score>(&self, scores: &[R], row_max: R, probs: &mut [f32]) {
        let origin = if row_max.into() == f64::NEG_INFINITY { R::ZERO } else { row_max };
        let unit = self.unit;
        for (prob, &score) in probs.iter_mut().zip(scores) {
            *prob = exp((score - origin).into() as f32 * unit);
        }
    }

    /// Takes more scores into a softmax. Returns what earlier P and O are to be multiplied by.
    #[inline(always)]
    fn online_softmax<R: Score>(&self, state: &mut SoftmaxState<R>, scores: &[R], probs: &mut [f32]) -> f32 {
        let larger = |a: R, b: R| if b > a { b } else { a };
        let (eights, rest) = scores.as_chunks::<8>();
        let mut lanes = [state.row_max; 8];
        for eight in eights {
            lanes.iter_mut().zip(eight).for_each(|(most, &next)| *most = larger(*most, next));
        }
        let row_max = lanes.into_iter().chain(rest.iter().copied()).fold(state.row_max, larger);
        let correction =
            if row_max > state.row_max { exp((state.row_max - row_max).into() as f32 * self.unit) } else { 1.0 };
        self.exponentiate(scores, row_max, probs);
        let added = sum(probs.len(), |i| probs[i]);
        *state = SoftmaxState { row_max, row_sum: state.row_sum * f64::from(correction) + f64::from(added) };
        correction
    }

    /// Writes a query's statistics, and returns the reciprocal of its softmax's denominator.
    ///
    /// # Safety
    /// As for [`run`], and `query` is one of this task's.
    unsafe fn finalize_row<R: Score>(&self, query: Query, SoftmaxState { row_max, row_sum }: SoftmaxState<R>) -> f64 {
        let a = self.a;
        let row_max = row_max.into() * f64::from(self.unit);
        let sink = if a.sinks.is_null() { f64::NEG_INFINITY } else { (*a.sinks.add(query.head as usize)).into() };
        let top = row_max.max(sink);
        let (inverse, log_sum) = match row_sum {
            0.0 => (0.0, sink),
            _ => {
                let all = row_sum * libm::exp(row_max - top) + libm::exp(sink - top);
                (libm::exp(row_max - top) / all, top + libm::log(all))
            }
        };
        let sequence = if a.queries.starts.is_null() { query.sequence } else { 0 };
        let index = (sequence * i64::from(a.heads) + query.head) * i64::from(a.queries.total)
            + self.sequence.queries.start
            + query.token;
        for (to, value) in [(a.log_sum_exp, log_sum), (a.row_max, row_max), (a.row_inverse_sum, inverse)] {
            if !to.is_null() {
                *to.add(index as usize) = value as f32;
            }
        }
        self.amax.s.fetch_max((inverse as f32).abs().to_bits(), Relaxed);
        inverse
    }

    /// # Safety
    /// As for [`run`], and no other task has these rows.
    #[inline(always)]
    unsafe fn attend<R: Score>(&self, Buffers { q, scores, probs, acc_o, mut qk, mut pv }: Buffers<R>) {
        let a = self.a;
        let [dim, value_dim] = a.dims();
        let rows = self.rows.clone();
        let place = |query: Query| [query.sequence, query.head, self.sequence.queries.start + query.token];
        for (row, to) in rows.clone().zip(q.chunks_mut(dim)) {
            a.q.widen(a.q_dtype, Some(place(self.query(row))), 0, to);
        }
        acc_o.fill(0.0);
        let visible = self.visible();
        // Dropout draws for four keys at a time.
        let (start_step, count_step) = if self.invariant { (KEYS as i64, INVARIANT_KEYS) } else { (4, 1) };
        let height = q.len() / dim;
        let scale_s = a.scale_s.as_ref().map_or(1.0, |&scale| f64::from(scale)) * f64::from(a.dropout.gain);
        let mut state = [SoftmaxState { row_max: R::from(f32::NEG_INFINITY), row_sum: 0.0 }; ROWS];
        let mut inverses = [0.0; ROWS];
        let mut places = [None; KEYS];
        let mut starts = [[Heads::hidden(); KEYS]; 2];
        // Strict mode's first pass only finds the denominators, and its second has them.
        for (normalized, multiplies) in [(false, !a.strict), (true, true)].into_iter().take(1 + usize::from(a.strict)) {
            for first in (visible.start / start_step * start_step..visible.end).step_by(KEYS) {
                let count = KEYS.min((visible.end - first) as usize).next_multiple_of(count_step);
                self.find_keys(first, &visible, &mut places[..count]);
                let heads = self.find_heads(&places[..count], &mut starts);
                self.score(&mut qk, q, &mut scores[..height * count], first, &places[..count], &heads);
                for (i, row) in rows.clone().enumerate() {
                    let scores = &scores[i * count..][..count];
                    let probs = &mut probs[i * count..][..count];
                    if normalized {
                        self.exponentiate(scores, state[i].row_max, probs);
                        let factor = (inverses[i] * scale_s.abs()) as f32;
                        let fp8 = a.fp8;
                        probs.iter_mut().for_each(|prob| *prob = fp8.round(*prob * factor));
                    } else {
                        let correction = self.online_softmax(&mut state[i], scores, probs);
                        acc_o[i * value_dim..][..value_dim].iter_mut().for_each(|sum| *sum *= correction);
                    }
                    if multiplies && a.dropout.threshold != 0 {
                        a.drop_out(probs, self.query(row), first);
                    }
                }
                if let (true, Some([_, v])) = (multiplies, heads) {
                    v.accumulate(&probs[..height * count], acc_o);
                } else if multiplies {
                    let v = KvTile { tensor: &a.v, dtype: a.kv_dtype, places: &places[..count], isa: self.isa };
                    pv.add_product(acc_o, Matrix::new(probs, height, count), Matrix::decoded(&v, count, value_dim));
                }
            }
            for (i, row) in rows.clone().enumerate().filter(|_| !normalized) {
                inverses[i] = self.finalize_row(self.query(row), state[i]);
            }
        }
        let scale_o = a.scale_o.as_ref().map_or(1.0, |&scale| scale);
        let mut amax_o = 0;
        for ((row, acc_o), inverse) in rows.zip(acc_o.chunks_mut(value_dim)).zip(inverses) {
            let factor = (self.value_scale * if a.strict { scale_s.signum() } else { scale_s * inverse }) as f32;
            let to = a.out.at(place(self.query(row)));
            acc_o.iter_mut().for_each(|sum| *sum *= factor);
            amax_o = acc_o.iter().fold(amax_o, |amax, value| value.abs().to_bits().max(amax));
            acc_o.iter_mut().for_each(|value| *value *= scale_o);
            a.out_dtype.write_all(to, 0, acc_o);
        }
        self.amax.o.fetch_max(amax_o, Relaxed);
    }

    /// # Safety
    /// As for [`run`], and no other task has these rows.
    unsafe fn run<R: Score>(&self, arena: Arena) {
        let rows = (self.rows.end - self.rows.start) as usize;
        let buffers = Buffers::<R>::new(rows, self.a.dims(), self.isa, self.invariant, arena);
        with_isa!(self.isa, self.attend(buffers));
    }
}

/// # Safety
/// The buffers are in host memory and cover their extents, and this CPU supports `isa`.
pub unsafe fn run(attention: &Attention, problem: &Problem, isa: Isa) -> Result<()> {
    let (in_f64, invariant) = (problem.needs_f64(), problem.batch_invariant);
    let shared = Shared::new(attention);
    let amax = Amax::default();
    let group = i64::from(attention.group);
    let tile = ROWS as i64;
    let kv_heads = i64::from(attention.heads) / group;
    let tiles = ceil_div(i64::from(attention.queries.longest) * group, tile);
    // Packed sequences can be far shorter than their bound, so their tiles are listed.
    let packed = (0..attention.sequences).filter(|_| !attention.queries.starts.is_null()).flat_map(|sequence| {
        (0..ceil_div(attention.queries.span(sequence).length * group, tile)).rev().map(move |index| (sequence, index))
    });
    let mut list = heap::with_capacity(packed.clone().count(), "tiles")?;
    list.extend(packed);
    let listed = (!attention.queries.starts.is_null()).then_some(list);
    let per_head = listed.as_ref().map_or_else(|| attention.sequences * tiles, |listed| listed.len() as i64);
    let most_rows = tile.min(i64::from(attention.queries.longest) * group) as usize;
    let bytes = if in_f64 { Buffers::<f64>::bytes } else { Buffers::<f32>::bytes };
    let mut scratch = Scratch::reserve(bytes(most_rows, attention.dims()))?;
    scratch.for_each_task(kv_heads * per_head, |task, arena| {
        let a = *shared.get();
        let place = task % per_head;
        // The last tiles see the most keys, and go first.
        let (sequence, index) =
            listed.as_ref().map_or((place / tiles, tiles - 1 - place % tiles), |listed| listed[place as usize]);
        let kv_head = task / per_head;
        let product = |scales: [Scale; 3]| scales.iter().map(|scale| scale.of(sequence, kv_head)).product::<f64>();
        let (scale, value_scale) = (f64::from(a.scale) * product(a.score_scales), product(a.value_scales));
        let sequence = Sequence::of(a, sequence);
        let rescored = a.rescores() || !(scale as f32).is_normal() || scale < 0.0;
        let rows = index * tile..(sequence.queries.length * group).min((index + 1) * tile);
        let unit = if rescored { 1.0 } else { scale as f32 };
        let task = Task { a, amax: &amax, isa, invariant, sequence, kv_head, rows, value_scale, scale, rescored, unit };
        if in_f64 { task.run::<f64>(arena) } else { task.run::<f32>(arena) }
    });
    write_amax(attention, amax);
    Ok(())
}

/// # Safety
/// The amax pointers are NULL, or in host memory.
pub unsafe fn write_amax(attention: &Attention, amax: Amax) {
    for (to, bits) in [(attention.amax_s, amax.s), (attention.amax_o, amax.o)] {
        if !to.is_null() {
            *to = f32::from_bits(bits.into_inner());
        }
    }
}
