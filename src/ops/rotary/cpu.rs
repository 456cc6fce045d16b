//! Rotary embedding and cache writes on the CPU.

use super::params::{Heads, Pages, RotaryParams, Rotation, SlotMapping};
use crate::base::Float;
use crate::call::rows::for_each_row;
use crate::call::rows::params::Rows;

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

/// Gives `put` each rotated value of a head, and its place.
///
/// # Safety
/// The tables have `row`, and `head` has `r.width` values, all in host memory.
unsafe fn rotate<T: Float>(r: &Rotation, row: i64, head: *const T, put: impl Fn(usize, T)) {
    let half = r.width as usize / 2;
    let angle =
        |table: Rows, i| if r.f32_table { *table.at::<f32>(row).add(i) } else { (*table.at::<T>(row).add(i)).widen() };
    let product = |x: f32, y: f32| T::narrow(x * y).widen();
    for i in 0..half {
        let places = if r.interleaved { [2 * i, 2 * i + 1] } else { [i, i + half] };
        let [a, b] = places.map(|at| (*head.add(at)).widen());
        let cos = angle(r.cos, i);
        let sin = angle(r.sin, i);
        let values = match r.high_precision {
            true => [a.mul_add(cos, -(b * sin)), b.mul_add(cos, a * sin)],
            false => [product(a, cos) - product(b, sin), product(b, cos) + product(a, sin)],
        };
        places.into_iter().zip(values).for_each(|(at, value)| put(at, T::narrow(value)));
    }
}

/// `cache_size` is the size of a cache's elements, if there is one.
///
/// # Safety
/// `params` is checked, its buffers are in host memory and cover their extents, and its elements are `T`.
pub unsafe fn run<T: Float>(params: &RotaryParams, rotates: bool, cache_size: Option<i64>) {
    let values = (params.q.count + params.k.count + params.v.count) * i64::from(params.head_dim);
    for_each_row(params, [params.tokens, values], |p, token| {
        let r = &p.rotation;
        let row = if r.positions.is_null() { token } else { (*r.positions.add(token as usize)).into() };
        if rotates && !(0..r.table_rows).contains(&row) {
            return;
        }
        let each = |heads: Heads| {
            (0..heads.count)
                .map(move |h| heads.base.cast::<T>().add((token * heads.token_stride + h * heads.head_stride) as usize))
        };
        each(p.q)
            .chain(each(p.k).filter(|_| cache_size.is_none()))
            .for_each(|head| rotate(r, row, head, |at, value| *head.add(at) = value));
        let Some((size, [page, slot])) = cache_size.and_then(|size| Some((size, find_slot(&p.slot_mapping, token)?)))
        else {
            return;
        };
        for (heads, Pages { base, strides, scale }, width) in [(p.k, p.cache[0], r.width), (p.v, p.cache[1], 0)] {
            for (h, head) in (0..).zip(each(heads)) {
                let put = |at: usize, value: T| {
                    let at = at as i64;
                    let chunk = 16 / size;
                    let index =
                        (page * strides[0] + h * strides[1] + slot * strides[2] + at / chunk * strides[3] + at % chunk)
                            as usize;
                    match size {
                        1 => p.cache_dtype.write(
                            base,
                            index,
                            value.widen() * scale.as_ref().map_or(1.0, |scale| scale.recip()),
                        ),
                        _ => *base.cast::<T>().add(index) = value,
                    }
                };
                rotate(&Rotation { width, ..*r }, row, head, put);
                (width as usize..p.head_dim as usize).for_each(|at| put(at, *head.add(at)));
            }
        }
    });
}
