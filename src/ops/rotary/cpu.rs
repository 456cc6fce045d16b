//! QK-norm, rotary embedding and cache writes on the CPU.

use super::MAX_NORM_DIM;
use super::params::{HeadNorm, Heads, Pages, RotaryParams, Rotation, SlotMapping};
use crate::base::{DType, Float};
use crate::call::rows::{AT_ONCE, for_each_row, sum, write_each};
use crate::runtime::cpu::Isa;
use std::mem::MaybeUninit;
use std::ops::Range;

/// A token's page, and its slot there.
///
/// # Safety
/// The mapping's arrays are in host memory and cover their extents, and `token` is one of the call's.
unsafe fn find_slot(p: &SlotMapping, token: i64) -> Option<[i64; 2]> {
    let read = |array: *const i32, index: i64| (!array.is_null()).then(|| i64::from(*array.add(index as usize)));
    let (position, sequence) = match read(p.slots, token) {
        Some(slot) => (slot, None),
        None if p.starts.is_null() => (read(p.lengths, token)? - 1, Some(token)),
        None => {
            let starts = std::slice::from_raw_parts(p.starts, p.sequences as usize);
            let sequence = starts.partition_point(|&start| i64::from(start) <= token).checked_sub(1)? as i64;
            let tokens = Some(read(p.starts, sequence)?..read(p.starts, sequence + 1)?)
                .filter(|tokens| tokens.contains(&token))?;
            (
                read(p.lengths, sequence).map_or(token - tokens.start, |length| length - (tokens.end - token)),
                Some(sequence),
            )
        }
    };
    let index = (position >= 0).then_some(position / p.page_size)?;
    let page = sequence
        .map_or(Some(index), |sequence| read(p.block_table.at(sequence), (index < p.table_pages).then_some(index)?))?;
    (0..p.pages).contains(&page).then_some([page, position % p.page_size])
}

/// # Safety
/// `head` and `weight` have `norm.width` values, in host memory.
#[inline(always)]
unsafe fn normalize<T: Float>(norm: &HeadNorm, weight: *const u8, head: *mut T) {
    let width = norm.width as usize;
    let x = |i| (*head.add(i)).widen();
    let scale = (sum(width, |i| x(i) * x(i)) / width as f32 + norm.eps).sqrt().recip();
    let weight = |i| if norm.f32_weights { *weight.cast::<f32>().add(i) } else { (*weight.cast::<T>().add(i)).widen() };
    write_each(head, 0..width, |i| T::narrow(x(i) * scale * (weight(i) + norm.weight_offset)));
}

/// Gives `put` runs of a head's rotated values, each with its place. They are already rounded to `T`.
///
/// # Safety
/// The tables have `row`, and `head` has the rotated values, all in host memory.
#[inline(always)]
unsafe fn rotate<T: Float>(r: &Rotation, row: i64, head: *const T, put: impl Fn(usize, &mut [f32])) {
    const PAIRS: usize = AT_ONCE / 2;
    let half = r.width as usize / 2;
    let offset = r.offset as usize;
    let head = head.add(offset);
    let sign = if r.inverse { -1.0 } else { 1.0 };
    let round = |value: f32| T::narrow(value).widen();
    for first in (0..half).step_by(PAIRS) {
        let count = PAIRS.min(half - first);
        let [mut cos, mut sin, mut a, mut b] = [[0.0; PAIRS]; 4];
        for (table, to) in [(r.cos, &mut cos), (r.sin, &mut sin)] {
            match r.f32_table {
                true => DType::F32.read_all(table.at::<f32>(row).cast(), first, &mut to[..count]),
                false => T::DTYPE.read_all(table.at::<T>(row).cast(), first, &mut to[..count]),
            }
        }
        if r.interleaved {
            let pairs = std::slice::from_raw_parts(head.cast::<[T; 2]>().add(first), count);
            a.iter_mut()
                .zip(&mut b)
                .zip(pairs)
                .for_each(|((a, b), pair)| (*a, *b) = (pair[0].widen(), pair[1].widen()));
        } else {
            T::DTYPE.read_all(head.cast(), first, &mut a[..count]);
            T::DTYPE.read_all(head.cast(), first + half, &mut b[..count]);
        }
        for i in 0..count {
            let (x, y, cos, sin) = (a[i], b[i], cos[i], sign * sin[i]);
            (a[i], b[i]) = match r.high_precision {
                true => (round(x.mul_add(cos, -(y * sin))), round(y.mul_add(cos, x * sin))),
                false => (round(round(x * cos) - round(y * sin)), round(round(y * cos) + round(x * sin))),
            };
        }
        if r.interleaved {
            let mut pairs = [[0.0; 2]; PAIRS];
            (0..count).for_each(|i| pairs[i] = [a[i], b[i]]);
            put(offset + 2 * first, pairs[..count].as_flattened_mut());
        } else {
            put(offset + first, &mut a[..count]);
            put(offset + first + half, &mut b[..count]);
        }
    }
}

/// One head's place in a cache, which is made of chunks of 16 bytes.
struct Slot {
    base: *mut u8,
    dtype: DType,
    chunk_stride: usize,
    factor: f32,
}

impl Slot {
    /// Calls `visit(index, range)` for each run of the values from `first` on that lie together.
    #[inline(always)]
    fn for_each_run(&self, first: usize, count: usize, mut visit: impl FnMut(usize, Range<usize>)) {
        let chunk = 16 / self.dtype.size() as usize;
        let mut done = 0;
        while done < count {
            let at = first + done;
            let end = if self.chunk_stride == chunk { count } else { count.min(done + chunk - at % chunk) };
            visit(at / chunk * self.chunk_stride + at % chunk, done..end);
            done = end;
        }
    }

    /// # Safety
    /// The head has these places, in host memory.
    #[inline(always)]
    unsafe fn write(&self, first: usize, values: &mut [f32]) {
        values.iter_mut().for_each(|value| *value *= self.factor);
        self.for_each_run(
            first,
            values.len(),
            #[inline(always)]
            |index, run| self.dtype.write_all(self.base, index, &values[run]),
        );
    }

    /// A value of the cache's own type keeps every bit.
    ///
    /// # Safety
    /// Likewise, and so has `head`.
    #[inline(always)]
    unsafe fn copy<T: Float>(&self, head: *const T, places: Range<usize>) {
        if self.dtype == T::DTYPE {
            return self.for_each_run(places.start, places.len(), |index, run| {
                self.base.cast::<T>().add(index).copy_from(head.add(places.start + run.start), run.len())
            });
        }
        for first in places.clone().step_by(AT_ONCE) {
            let values = &mut [0.0; AT_ONCE][..AT_ONCE.min(places.end - first)];
            T::DTYPE.read_all(head.cast(), first, values);
            self.write(first, values);
        }
    }
}

/// # Safety
/// As for [`run`], and `token` is one of the call's, which no other thread has.
#[inline(always)]
unsafe fn run_token<T: Float>(p: &RotaryParams, token: i64) {
    let r = &p.rotation;
    let row = if r.positions.is_null() { token } else { (*r.positions.add(token as usize)).into() };
    if p.rotates && !(0..r.table_rows).contains(&row) {
        return;
    }
    let each = |heads: Heads| {
        (0..heads.count)
            .map(move |h| heads.base.cast::<T>().add((token * heads.token_stride + h * heads.head_stride) as usize))
    };
    let [q_weight, k_weight] = p.norm.weights;
    for (heads, weight) in [(p.q, q_weight), (if p.caches { Heads::NONE } else { p.k }, k_weight)] {
        for head in each(heads) {
            if !weight.is_null() {
                normalize(&p.norm, weight, head);
            }
            rotate(
                r,
                row,
                head,
                #[inline(always)]
                |first, values| T::DTYPE.write_all(head.cast(), first, values),
            );
        }
    }
    let Some([page, slot]) = p.caches.then(|| find_slot(&p.slot_mapping, token)).flatten() else {
        return;
    };
    let slot_in = |Pages { base, strides, scale }, head: i64| Slot {
        base: base.add(((page * strides[0] + head * strides[1] + slot * strides[2]) * p.cache_dtype.size()) as usize),
        dtype: p.cache_dtype,
        chunk_stride: strides[3] as usize,
        factor: scale.as_ref().map_or(1.0, |scale: &f32| scale.recip()),
    };
    let mut normalized = [MaybeUninit::<T>::uninit(); MAX_NORM_DIM as usize];
    for (h, mut head) in (0..).zip(each(p.k)) {
        if !k_weight.is_null() {
            let copy = normalized.as_mut_ptr().cast::<T>();
            copy.copy_from(head, p.head_dim as usize);
            normalize(&p.norm, k_weight, copy);
            head = copy;
        }
        let slot = slot_in(p.cache[0], h);
        rotate(
            r,
            row,
            head,
            #[inline(always)]
            |first, values| slot.write(first, values),
        );
        for places in [0..r.offset as usize, (r.offset + r.width) as usize..p.head_dim as usize] {
            slot.copy(head, places);
        }
    }
    for (h, head) in (0..).zip(each(p.v)) {
        slot_in(p.cache[1], h).copy(head, 0..p.value_dim as usize);
    }
}

/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its elements are `T`.
pub unsafe fn run<T: Float>(params: &RotaryParams) {
    let values = (params.q.count + params.k.count + params.v.count) * i64::from(params.head_dim);
    for_each_row(params, [params.tokens, values], |p, token| with_isa!(Isa::best(), run_token::<T>(p, token)));
}
