//! Rotary embedding, and writes to a paged cache.

use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::rows::{assert_close, random};
use crate::support::{Backend, Buffer, data, fails, ok, tag};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ptr::null;

cases! {
    any_rotation,
    low_precision_has_torchs_bits,
    bad_widths,
    any_cache_write,
    only_valid_slots_change,
}

#[derive(Clone, Copy, Debug)]
struct Rotation {
    float: Float,
    table: Float,
    head_dim: usize,
    width: usize,
    interleaved: bool,
    high_precision: bool,
    place: Placement,
}

fn rotations() -> impl Strategy<Value = Rotation> {
    let dims = select(vec![(2, 2), (16, 6), (48, 48), (80, 20), (128, 128), (256, 64), (38, 34)]);
    (select(Float::ALL.to_vec()), dims, any::<[bool; 3]>(), select(Placement::ALL.to_vec())).prop_map(
        |(float, (head_dim, width), [wide, interleaved, high_precision], place)| Rotation {
            float,
            table: if wide { Float::F32 } else { float },
            head_dim,
            width,
            interleaved,
            high_precision,
            place,
        },
    )
}

impl Rotation {
    /// Each value and its terms' size. The latter is 0 where the result is exact.
    fn apply(&self, head: &[f64], angles: &[f64]) -> Vec<(f64, f64)> {
        let (mut out, half): (Vec<_>, _) = (head.iter().map(|&x| (x, 0.0)).collect(), self.width / 2);
        for i in 0..half {
            let ((a, b), cos, sin) =
                (if self.interleaved { (2 * i, 2 * i + 1) } else { (i, i + half) }, angles[i], angles[half + i]);
            let add = |x: f64, y: f64| match self.high_precision {
                true => (x + y, x.abs() + y.abs()),
                false => (self.float.wide_round(self.float.wide_round(x) + self.float.wide_round(y)), 0.0),
            };
            (out[a], out[b]) = (add(head[a] * cos, -head[b] * sin), add(head[b] * cos, head[a] * sin));
        }
        out
    }

    fn strides(&self, heads: usize) -> [i64; 2] {
        [heads as i64 * self.place.stride(self.head_dim), self.place.stride(self.head_dim)]
    }

    /// A row of `angles` has the cosines and then the sines.
    fn args(&self, x: *mut u8, [tokens, heads]: [usize; 2], angles: *const u8) -> mxp_rope_args {
        args!(
            mxp_rope_args,
            mxp_rope_args_init {
                dtype: tag(self.float),
                table_dtype: tag(self.table),
                interleaved: self.interleaved.into(),
                high_precision: self.high_precision.into(),
                tokens: tokens as i64,
                head_dim: self.head_dim as i64,
                width: self.width as i64,
                x: x.cast(),
                x_strides: self.strides(heads),
                heads: heads as i64,
                cos: angles.cast(),
                sin: angles.wrapping_add(self.width / 2 * self.table.size()).cast(),
                table_stride: self.place.stride(self.width)
            }
        )
    }
}

fn any_rotation(backend: &Backend) {
    data::property(
        200,
        (rotations(), 1..12usize, 1..8usize, 0..6usize, any::<bool>()),
        |(r, tokens, heads, k_heads, indexed)| {
            let (angles, positions): (_, Vec<i32>) = (
                random(r.table, [12, r.width], 1),
                (0..tokens as i32).map(|t| if indexed { t * 5 % 14 - 1 } else { t }).collect(),
            );
            let (table, at) = (r.place.input(backend, r.table, &angles), Buffer::of(backend, &positions));
            let values = [heads, k_heads].map(|count| random(r.float, [tokens * count, r.head_dim], count as u64));
            let [x, k] = [0, 1].map(|i| r.place.input(backend, r.float, &values[i]));
            let args = mxp_rope_args {
                k: k.ptr(),
                k_strides: r.strides(k_heads),
                k_heads: k_heads as i64,
                table_rows: 12,
                positions: if indexed { at.ptr() } else { null() },
                ..r.args(x.ptr(), [tokens, heads], table.ptr())
            };
            ok(unsafe { mxp_rope(&args, backend.stream) });
            for (tensor, values, count) in [(x, &values[0], heads), (k, &values[1], k_heads)] {
                let rotate = |(i, head): (usize, &Vec<f64>)| match angles.get(positions[i / count] as usize) {
                    Some(angles) => r.apply(head, angles),
                    None => Rotation { width: 0, ..r }.apply(head, &[]),
                };
                let (actual, expected): (_, Vec<_>) =
                    (tensor.read(), values.iter().enumerate().flat_map(rotate).collect());
                assert_close(r.float, &actual, &expected, 1, &format!("{r:?}"));
                assert!(
                    actual.iter().zip(expected).all(|(actual, (value, terms))| terms > 0.0 || *actual == value),
                    "{r:?}"
                );
            }
        },
    );
}

fn low_precision_has_torchs_bits(backend: &Backend) {
    let tensors = data::tensors("torch");
    for (name, rope) in
        [("f16", mxp_rope_f16 as unsafe extern "C" fn(_, _, _, _, _, _, _, _) -> _), ("bf16", mxp_rope_bf16)]
    {
        let [x, cos, sin] =
            ["x", "cos", "sin"].map(|part| Buffer::new(backend, &tensors[&format!("rope.{name}.{part}")], 0));
        ok(unsafe { rope(x.ptr(), cos.ptr(), sin.ptr(), 16, 3, 64, 0, backend.stream) });
        assert!(x.read() == tensors[&format!("rope.{name}.out")], "{name}");
    }
}

fn bad_widths(backend: &Backend) {
    let buffer = Buffer::poisoned(backend, 1024, 0);
    for width in [192, 33] {
        let r = Rotation {
            float: Float::F16,
            table: Float::F16,
            head_dim: 128,
            width,
            interleaved: false,
            high_precision: false,
            place: Placement::TIGHT,
        };
        fails(
            unsafe { mxp_rope(&r.args(buffer.ptr(), [1, 1], buffer.ptr()), backend.stream) },
            MXP_INVALID_ARGUMENT,
            &[&format!("width is {width}")],
        );
    }
    assert!(buffer.is_untouched());
}

/// `source` is how tokens are placed: by slots, one for each sequence, whole prompts, or the ends of longer ones.
fn any_cache_write(backend: &Backend) {
    const PAGES: usize = 14;
    let choices = (rotations(), 1..4usize, select(vec![1usize, 5, 16]), 0..3, 0..4, 0..6usize, any::<bool>());
    data::property(240, choices, |(r, heads, page_size, layout, source, storage, fused)| {
        let (dim, stored) =
            (r.head_dim, [r.float, Float::E4M3, Float::E4M3, Float::F32, Float::F16, Float::BF16][storage]);
        let (size, chunk) = (stored.size(), 16 / stored.size());
        let counts = if source == 1 { [1; 4] } else { [3, 0, 2 * page_size + 1, 2] };
        let lengths = [0, 1, 2, 3]
            .map(|s| (counts[s] + if source == 2 { 0 } else { [page_size, 0, 1, 3 * page_size - 1][s] }) as i32);
        let table: [[i32; 3]; 4] = [[7, 2, 9], [-1, 0, 0], [13, 14, 4], [5, 11, 1]];
        let starts = [0, 1, 2, 3, 4].map(|s| counts[..s].iter().sum::<usize>() as i32);
        let slot = |s: usize, position: usize| {
            let page = *table[s].get(position / page_size).unwrap_or(&-1);
            if page < 0 { -1 } else { page * page_size as i32 + (position % page_size) as i32 }
        };
        let slots: Vec<i32> = (0..4)
            .flat_map(|s| (lengths[s] as usize - counts[s]..lengths[s] as usize).map(move |p| slot(s, p)))
            .collect();
        let tokens = slots.len();

        let [q, k, v] = [1, 2, 3].map(|seed| random(r.float, [tokens * heads, dim], seed));
        let [queries, rotated_queries, keys, rotated_keys, values] =
            [&q, &q, &k, &k, &v].map(|rows| r.place.input(backend, r.float, rows));
        let angles = r.place.input(backend, r.table, &random(r.table, [tokens, r.width], 4));
        let rope = r.args(queries.ptr(), [tokens, heads], angles.ptr());
        if fused {
            let apart = mxp_rope_args {
                x: rotated_queries.ptr(),
                k: rotated_keys.ptr(),
                k_strides: rope.x_strides,
                k_heads: rope.heads,
                ..rope
            };
            ok(unsafe { mxp_rope(&apart, backend.stream) });
        }
        let plain = if layout == 1 {
            [heads * page_size * dim, dim, heads * dim, 0]
        } else {
            [heads * page_size * dim, page_size * dim, dim, 0]
        };
        let chunked =
            if layout == 2 && dim % chunk == 0 { [plain[0], plain[1], chunk, page_size * chunk] } else { plain };
        let caches = [(); 2].map(|()| Buffer::poisoned(backend, PAGES * plain[0] * size, r.place.shift * size));
        let (scales, three) =
            (Buffer::floats(backend, &[0.003, 0.7]), |strides: [usize; 4]| [0, 1, 2].map(|i| strides[i] as i64));
        let scale = |i| if storage == 2 { scales.ptr::<f32>().wrapping_add(i).cast_const() } else { null() };
        let cache = args!(
            mxp_kv_cache,
            mxp_kv_cache_init {
                dtype: tag(stored),
                pages: PAGES as i64,
                page_size: page_size as i64,
                heads: heads as i64,
                head_dim: dim as i64,
                k_scale: scale(0),
                v_scale: scale(1),
                k: caches[0].ptr(),
                k_strides: three(chunked),
                k_chunk_stride: chunked[3] as i64,
                v: caches[1].ptr(),
                v_strides: three(plain)
            }
        );
        let indices = [&slots[..], table.as_flattened(), &starts, &lengths].map(|values| Buffer::of(backend, values));
        let given = |i: usize, wanted: bool| if wanted { indices[i].ptr() } else { null::<i32>() };
        let args = args!(
            mxp_cache_write_args,
            mxp_cache_write_args_init {
                dtype: tag(r.float),
                cache: &cache,
                tokens: tokens as i64,
                k: keys.ptr(),
                k_strides: r.strides(heads),
                v: values.ptr(),
                v_strides: r.strides(heads),
                rope: if fused { &rope } else { null() },
                slots: given(0, source == 0),
                sequences: 4,
                block_table: given(1, source > 0),
                block_table_stride: 3,
                table_pages: 3,
                cu_seqlens: given(2, source > 1),
                lengths: given(3, source % 2 == 1)
            }
        );
        ok(unsafe { mxp_cache_write(&args, backend.stream) });

        assert!(queries.read() == rotated_queries.read() && keys.read() == k.concat(), "{r:?}");
        for (side, (values, strides)) in [(rotated_keys.read(), chunked), (v.concat(), plain)].into_iter().enumerate() {
            let mut expected = vec![0xFF; PAGES * plain[0] * size];
            for (i, value) in
                values.into_iter().enumerate().filter(|(i, _)| (slots[i / dim / heads] as usize) < PAGES * page_size)
            {
                let (slot, d) = (slots[i / dim / heads] as usize, i % dim);
                let within = if strides[3] == 0 { d } else { d / chunk * strides[3] + d % chunk };
                let at = slot / page_size * strides[0]
                    + i / dim % heads * strides[1]
                    + slot % page_size * strides[2]
                    + within;
                expected[at * size..][..size].copy_from_slice(
                    &stored.bytes(&[value as f32 * if storage == 2 { 1.0 / [0.003, 0.7][side] } else { 1.0 }]),
                );
            }
            assert!(caches[side].read() == expected, "side {side} {r:?}");
        }
    });
}

fn only_valid_slots_change(backend: &Backend) {
    let (k, slots) =
        (Placement::TIGHT.input(backend, Float::BF16, &vec![vec![1.5; 8]; 3]), Buffer::of(backend, &[0, -1, 8]));
    let caches = [(); 2].map(|()| Buffer::poisoned(backend, 64, 0));
    ok(unsafe {
        mxp_cache_write_bf16_e5m2(
            k.ptr(),
            k.ptr(),
            slots.ptr(),
            caches[0].ptr(),
            caches[1].ptr(),
            3,
            1,
            8,
            2,
            4,
            backend.stream,
        )
    });
    caches.iter().for_each(|cache| assert_eq!(cache.read(), [vec![0x3E; 8], vec![0xFF; 56]].concat()));
}
