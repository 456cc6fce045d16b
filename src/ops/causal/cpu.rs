//! The causal product on the CPU. A task takes one pass over one segment of one head, a chunk of tokens at a time:
//!
//! `out = query * state + mask(query * key^T) * value`, and then `state += key^T * value`.

use super::params::*;
use super::passes::Launch;
use crate::base::{DType, Number, Real};
use crate::runtime::cpu::gemm::{Element, Matrix, Multiplier};
use crate::runtime::cpu::{Arena, Isa, Scratch, Shared, for_each_task};
use std::ops::Range;

const CHUNK: usize = 32;

/// The lengths of a task's state, q, k, v, scores and out, for a state of this shape.
fn buffer_lengths(rows: usize, cols: usize) -> [usize; 6] {
    [rows * cols, CHUNK * rows, CHUNK * rows, CHUNK * cols, CHUNK * CHUNK, CHUNK * cols]
}

/// Both operands of every product are slices.
fn largest_product(rows: usize) -> [usize; 3] {
    [0, 0, rows.max(CHUNK)]
}

/// Enough for every pass, whose state may be transposed and have a row or a column for the sums.
pub fn scratch_bytes<R: Element>(key_dim: usize, value_dim: usize) -> usize {
    let bytes = |rows, cols| {
        Arena::bytes_for::<R>(&buffer_lengths(rows, cols)) + Multiplier::<R>::scratch_bytes(largest_product(rows))
    };
    bytes(key_dim + 1, value_dim + 1).max(bytes(value_dim + 1, key_dim + 1))
}

fn slope<R: Real>(x: R) -> R {
    if x > R::ZERO { R::ONE } else { x.exp() }
}

struct Task<'a> {
    params: &'a CausalParams,
    pass: &'a Pass,
    sequence: i64,
    head: i64,
    segment: i64,
    /// The sequence's tokens within the batch's row, and where its keys end.
    tokens: Range<i64>,
    keys_end: i64,
}

impl<'a> Task<'a> {
    /// # Safety
    /// As for [`run`], and `whole` is one of its heads.
    unsafe fn new(params: &'a CausalParams, pass: &'a Pass, whole: i64, segment: i64) -> Self {
        let all = &params.sequences;
        let sequence = whole / params.sequences.heads;
        let read = |array: *const i32, index: i64| (!array.is_null()).then(|| i64::from(*array.add(index as usize)));
        let start = read(all.starts, sequence).map_or(0, |start| start.clamp(0, all.tokens));
        let end = read(all.starts, sequence + 1)
            .map_or(all.tokens, |end| end.clamp(start, all.tokens.min(start + all.longest)));
        let keys_end = read(all.key_lengths, sequence).map_or(end, |length| (start + length).clamp(start, end));
        Self { params, pass, sequence, head: whole % all.heads, segment, tokens: start..end, keys_end }
    }

    /// A token's values, unless they count as zeros.
    ///
    /// # Safety
    /// As for [`run`], `series` is one of the pass's, and `token` is one of this task's.
    unsafe fn values<T>(&self, series: &Series, token: i64) -> Option<*mut [T]> {
        let present = !series.base.is_null() && (!series.masked || token < self.keys_end);
        present.then(|| {
            // Not before: the strides of a series that is NULL are unchecked.
            let offset = self.sequence * series.strides[0] + self.head * series.strides[1] + token * series.strides[2];
            std::ptr::slice_from_raw_parts_mut(series.base.cast::<T>().add(offset as usize), series.width as usize)
        })
    }

    /// Calls `visit` on each place of a line and the token's value there. Returns whether it has any.
    ///
    /// # Safety
    /// As for [`Self::values`].
    #[inline(always)]
    unsafe fn zip<T: Number>(
        &self,
        series: &Series,
        token: i64,
        line: &mut [T::Real],
        mut visit: impl FnMut(&mut T::Real, T::Real),
    ) -> bool {
        let line = line.iter_mut();
        if series.dtype == DType::F32 {
            let Some(values) = self.values::<f32>(series, token) else { return false };
            line.zip(&*values).for_each(|(place, &value)| visit(place, Real::from_f64(value.into())));
        } else {
            let Some(values) = self.values::<T>(series, token) else { return false };
            line.zip(&*values).for_each(|(place, value)| visit(place, value.to_real()));
        }
        true
    }

    /// # Safety
    /// The workspace has statistics of `R`, and `token` is one of this task's.
    unsafe fn statistics<R>(&self, token: i64) -> *mut [R; 2] {
        let all = &self.params.sequences;
        let row = if all.starts.is_null() { self.sequence * all.heads } else { 0 } + self.head;
        self.params.statistics.cast::<[R; 2]>().add((row * all.tokens + token) as usize)
    }

    /// Fills a line with a token's values in their form, and with the one that follows them if it has room.
    ///
    /// # Safety
    /// As for [`Self::values`]. For `Form::OverDenominator`, an earlier launch wrote the statistics.
    unsafe fn read<T: Number>(&self, series: &Series, token: i64, line: &mut [T::Real]) {
        if !self.zip::<T>(series, token, line, |place, value| *place = value) {
            return line.fill(Real::ZERO);
        }
        let (line, following) = line.split_at_mut(series.width as usize);
        match series.form {
            Form::Plain => {}
            Form::Feature => {
                line.iter_mut().for_each(|x| *x = if *x > Real::ZERO { *x + Real::ONE } else { slope(*x) })
            }
            Form::WithOne => following.fill(Real::ONE),
            Form::OverDenominator => {
                let [reciprocal, product] = *self.statistics::<T::Real>(token);
                line.iter_mut().for_each(|x| *x = *x * reciprocal);
                following.fill(-product * reciprocal);
            }
        }
    }

    /// Calls `visit` on each of the state's values that a stored one has, and its place there.
    ///
    /// # Safety
    /// As for [`run`], `stored` is one of the pass's states, and `R` is its real.
    unsafe fn for_each_stored<R>(
        &self,
        stored: &State,
        owner: i64,
        state: &mut [R],
        pitch: usize,
        visit: impl Fn(&mut R, *mut R),
    ) {
        let all = &self.params.sequences;
        let pass = self.pass;
        if !stored.per_segment && self.segment != owner {
            return;
        }
        let whole = self.sequence * all.heads + self.head;
        let index = if stored.per_segment { whole * all.segments + self.segment } else { whole } as usize;
        let rows = pass.key.width as usize;
        let cols = pass.value.width as usize;
        let (keys, values) = if pass.transposed { (cols, rows) } else { (rows, cols) };
        for (row, line) in state.chunks_mut(pitch.max(1)).enumerate() {
            for (col, value) in line.iter_mut().enumerate() {
                let (e, m) = if pass.transposed { (col, row) } else { (row, col) };
                let (base, offset) = if m < values {
                    (stored.matrices, (index * keys + e) * values + m)
                } else {
                    (stored.sums, index * keys + e)
                };
                if !base.is_null() {
                    visit(value, base.cast::<R>().add(offset));
                }
            }
        }
    }

    /// # Safety
    /// As for [`run`], and `token` is one of this task's.
    unsafe fn epilogue<T: Number>(&self, token: i64, line: &mut [T::Real]) {
        let pass = self.pass;
        let (line, following) = line.split_at_mut(pass.value.width as usize);
        if let [sum] = *following {
            let denominator = sum + Real::from_f64(self.params.eps);
            line.iter_mut().for_each(|x| *x = *x / denominator);
            if pass.epilogue == PassEpilogue::Statistics {
                let mut product = T::Real::ZERO;
                self.zip::<T>(&pass.aux, token, line, |x, g| product = product + *x * g);
                return self.statistics(token).write([T::Real::ONE / denominator, product]);
            }
        } else if pass.epilogue == PassEpilogue::TimesSlope {
            self.zip::<T>(&pass.aux, token, line, |x, at| *x = *x * slope(at));
        }
        if pass.out.dtype == DType::F32 {
            // Its reals are f32 too.
            if let Some(out) = self.values::<T::Real>(&pass.out, token) {
                (*out).copy_from_slice(line);
            }
        } else if let Some(out) = self.values::<T>(&pass.out, token) {
            (*out).iter_mut().zip(line).for_each(|(to, from)| *to = T::from_real(*from));
        }
    }

    /// # Safety
    /// As for [`run`], and no other task has this pass, head and segment.
    unsafe fn run<T: Number<Real: Element>>(&self, isa: Isa, mut arena: Arena) {
        let pass = self.pass;
        let all = &self.params.sequences;
        let rows = pass.key.width as usize + usize::from(pass.extra_row);
        let cols = pass.value.width as usize
            + usize::from(matches!(pass.epilogue, PassEpilogue::Normalize | PassEpilogue::Statistics));
        let length = self.tokens.end - self.tokens.start;
        let first = self.segment * all.segment_tokens;
        let end = length.min(first + all.segment_tokens);
        let [state, q, k, v, scores, out] = arena.take::<T::Real, 6>(buffer_lengths(rows, cols));
        let mut multiplier = Multiplier::new(isa, largest_product(rows), &mut arena);
        state.fill(Real::ZERO);
        self.for_each_stored(&pass.state_in, 0, state, cols, |value, at| *value = *at);
        for first in (first..end).step_by(CHUNK) {
            let count = CHUNK.min((end - first) as usize);
            let token = |i: usize| {
                if pass.reversed {
                    self.tokens.end - 1 - first - i as i64
                } else {
                    self.tokens.start + first + i as i64
                }
            };
            let read = |series, to: &mut [T::Real], width| {
                (0..count).for_each(|i| self.read::<T>(series, token(i), &mut to[i * width..][..width]))
            };
            read(&pass.key, k, rows);
            read(&pass.value, v, cols);
            let keys = Matrix::new(k, count, rows).transposed();
            let values = Matrix::new(v, count, cols);
            if pass.has_output {
                read(&pass.query, q, rows);
                scores.fill(Real::ZERO);
                multiplier.add_product(scores, Matrix::new(q, count, rows), keys);
                (0..count).for_each(|i| scores[i * count..][i + 1..count].fill(Real::ZERO));
                out.fill(Real::ZERO);
                multiplier.add_product(out, Matrix::new(scores, count, count), values);
                multiplier.add_product(out, Matrix::new(q, count, rows), Matrix::new(state, rows, cols));
                (0..count).for_each(|i| self.epilogue::<T>(token(i), &mut out[i * cols..][..cols]));
            }
            multiplier.add_product(state, keys, values);
        }
        self.for_each_stored(&pass.state_out, all.segments - 1, state, cols, |value, at| *at = *value);
    }
}

/// # Safety
/// The prefix has this head's segments of `R` in host memory, and no other thread has that head.
unsafe fn exclusive_scan<R: Real>(prefix: &Prefix, segments: usize, head: usize) {
    let size = prefix.size as usize;
    for index in (0..size).filter(|_| !prefix.values.is_null()) {
        let mut sum = if prefix.start.is_null() { R::ZERO } else { *prefix.start.cast::<R>().add(head * size + index) };
        for segment in 0..segments {
            let at = prefix.values.cast::<R>().add((head * segments + segment) * size + index);
            let added = if segment + 1 < segments { *at } else { R::ZERO };
            *at = sum;
            sum = sum + added;
        }
    }
}

/// # Safety
/// `launch` is one of a checked problem of `T` with this many heads in all, in host memory, and this CPU supports
/// `isa`.
pub unsafe fn run<T: Number<Real: Element>>(launch: Launch, heads: i64, isa: Isa, scratch: &mut Scratch) {
    let shared = Shared::new(launch);
    match *shared.get() {
        Launch::Passes(&CausalParams { pass_count, .. }, segments) => {
            scratch.for_each_task(heads * segments * i64::from(pass_count), |task, arena| {
                let Launch::Passes(params, _) = shared.get() else { return };
                let pass = &params.passes[(task % i64::from(pass_count)) as usize];
                let tile = task / i64::from(pass_count);
                Task::new(params, pass, tile / segments, tile % segments).run::<T>(isa, arena);
            })
        }
        Launch::Prefixes(_) => for_each_task(heads, |head| {
            let Launch::Prefixes(params) = shared.get() else { return };
            params
                .prefixes
                .iter()
                .for_each(|prefix| exclusive_scan::<T::Real>(prefix, params.segments as usize, head as usize));
        }),
    }
}
