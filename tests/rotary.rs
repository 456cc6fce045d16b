//! QK-norm, rotary embedding, and writes to a paged cache.

use crate::reference::Float;
use crate::support::convert::Placement;
use crate::support::rows::random;
use crate::support::tensor::Tensor;
use crate::support::{Backend, Buffer, data, fails, ok, tag};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use std::ffi::c_void;
use std::ptr::{null, null_mut};

cases! {
    any_rotation,
    any_rotation_of_many_heads: gpu,
    the_inverse_is_the_backward_pass,
    rows_of_300s_normalize_to_ones,
    low_precision_has_torchs_bits,
    bad_options,
    any_cache_write,
    any_cache_write_of_many_heads: gpu,
    values_of_their_own_need_v,
    only_valid_slots_change,
}

/// More threads than the GPU's kernel for a few tokens is given.
const MANY_THREADS: usize = 34_000;
const EPS: f32 = 0.01;

#[derive(Clone, Copy, Debug)]
struct Norm {
    /// Whether q has a weight, and whether k has.
    sides: [bool; 2],
    float: Float,
    width: usize,
    weight_offset: f32,
}

#[derive(Clone, Copy, Debug)]
struct Rotation {
    float: Float,
    table: Float,
    head_dim: usize,
    offset: usize,
    width: usize,
    interleaved: bool,
    high_precision: bool,
    inverse: bool,
    norm: Option<Norm>,
    place: Placement,
}

fn rotations() -> impl Strategy<Value = Rotation> {
    let from_the_start = [(2, 2), (16, 6), (48, 48), (80, 20), (128, 128), (256, 64), (38, 34), (1024, 1024)];
    let later = [(192, 128, 64), (576, 512, 64), (37, 3, 18), (96, 96, 0)];
    let dims = select([&from_the_start.map(|(dim, width)| (dim, 0, width))[..], &later].concat());
    let sides = select(vec![[false; 2], [false; 2], [true; 2], [true; 2], [true, false], [false, true]]);
    (select(Float::ALL.to_vec()), dims, sides, any::<[bool; 7]>(), select(Placement::ALL.to_vec())).prop_map(
        |(float, (head_dim, offset, width), sides, flags, place)| {
            let [wide, interleaved, high_precision, inverse, wide_weights, is_latent, plus_one] = flags;
            let norm = Norm {
                sides,
                float: if wide_weights { Float::F32 } else { float },
                width: if is_latent && offset > 0 { offset } else { head_dim },
                weight_offset: plus_one.into(),
            };
            let (table, norm) = (if wide { Float::F32 } else { float }, sides.contains(&true).then_some(norm));
            Rotation { float, table, head_dim, offset, width, interleaved, high_precision, inverse, norm, place }
        },
    )
}

fn plain_rotations() -> impl Strategy<Value = Rotation> {
    rotations().prop_map(|r| Rotation { norm: None, ..r }).prop_filter("it rotates", |r| r.width > 0)
}

impl Rotation {
    fn whole(float: Float, head_dim: usize) -> Self {
        Self {
            float,
            table: float,
            head_dim,
            offset: 0,
            width: head_dim,
            interleaved: false,
            high_precision: false,
            inverse: false,
            norm: None,
            place: Placement::TIGHT,
        }
    }

    /// The norm's weights for q and for k, each of which is one row or none.
    fn weights(&self) -> [Vec<Vec<f64>>; 2] {
        let of = |side: usize, norm: Norm| random(norm.float, [norm.sides[side].into(), norm.width], 7 + side as u64);
        [0, 1].map(|side| self.norm.map_or(vec![], |norm| of(side, norm)))
    }

    fn stored_weights(&self, backend: &Backend) -> [Tensor; 2] {
        self.weights().map(|rows| self.place.input(backend, self.norm.map_or(self.float, |norm| norm.float), &rows))
    }

    /// Each value, and the error that it may have, which is 0 where the result is exact.
    fn normalize(&self, head: &[f64], weight: Option<&Vec<f64>>) -> Vec<(f64, f64)> {
        let mut out: Vec<_> = head.iter().map(|&x| (x, 0.0)).collect();
        if let Some((norm, weight)) = self.norm.zip(weight) {
            let mean = head[..norm.width].iter().map(|x| x * x).sum::<f64>() / norm.width as f64;
            for (out, weight) in out.iter_mut().zip(weight) {
                let value = out.0 / (mean + f64::from(EPS)).sqrt() * (weight + f64::from(norm.weight_offset));
                *out = (value, self.float.ulp(value) / 2.0 + 16.0 * Float::F32.roundoff() * value.abs());
            }
        }
        out
    }

    /// The same after the rotation.
    fn rotate(&self, head: Vec<(f64, f64)>, angles: &[f64]) -> Vec<(f64, f64)> {
        let (mut out, half, float) = (head.clone(), self.width / 2, self.float);
        for i in 0..half {
            let [a, b] = if self.interleaved { [2 * i, 2 * i + 1] } else { [i, i + half] }.map(|at| self.offset + at);
            let (cos, sin) = (angles[i], if self.inverse { -angles[half + i] } else { angles[half + i] });
            let add = |terms: [(usize, f64); 2]| {
                let [x, y] = terms.map(|(at, factor)| head[at].0 * factor);
                let inherited: f64 = terms.map(|(at, factor)| head[at].1 * factor.abs()).iter().sum();
                let own = match self.high_precision {
                    true => 8.0 * Float::F32.roundoff() * (x.abs() + y.abs()),
                    false if inherited > 0.0 => float.ulp(x) + float.ulp(y),
                    false => return (float.wide_round(float.wide_round(x) + float.wide_round(y)), 0.0),
                };
                (x + y, inherited + own + float.ulp((x + y).abs() + inherited + own))
            };
            (out[a], out[b]) = (add([(a, cos), (b, -sin)]), add([(b, cos), (a, sin)]));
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
                offset: self.offset as i64,
                width: self.width as i64,
                inverse: self.inverse.into(),
                x: x.cast(),
                x_strides: self.strides(heads),
                heads: heads as i64,
                cos: angles.cast(),
                sin: angles.wrapping_add(self.width / 2 * self.table.size()).cast(),
                table_stride: self.place.stride(self.width)
            }
        )
    }

    fn with_norm(&self, args: mxp_rope_args, weights: &[Tensor; 2]) -> mxp_rope_args {
        let Some(norm) = self.norm else { return args };
        let weight = |side: usize| if norm.sides[side] { weights[side].ptr() } else { null::<c_void>() };
        mxp_rope_args {
            x_norm_weight: weight(0),
            k_norm_weight: weight(1),
            norm_width: if norm.width == self.head_dim { 0 } else { norm.width as i64 },
            norm_dtype: if norm.float == self.float { 0 } else { tag(norm.float) },
            norm_eps: EPS,
            norm_weight_offset: norm.weight_offset,
            ..args
        }
    }
}

fn check_rotation(backend: &Backend, r: Rotation, tokens: usize, [heads, k_heads]: [usize; 2], indexed: bool) {
    let angles = random(r.table, [12, r.width], 1);
    let positions: Vec<i32> = (0..tokens as i32).map(|t| if indexed { t * 5 % 14 - 1 } else { t }).collect();
    let (table, at) = (r.place.input(backend, r.table, &angles), Buffer::of(backend, &positions));
    let values = [heads, k_heads].map(|count| random(r.float, [tokens * count, r.head_dim], count as u64));
    let [x, k] = [0, 1].map(|i| r.place.input(backend, r.float, &values[i]));
    let (weights, stored_weights) = (r.weights(), r.stored_weights(backend));
    let args = mxp_rope_args {
        k: k.ptr(),
        k_strides: r.strides(k_heads),
        k_heads: k_heads as i64,
        table_rows: 12,
        positions: if indexed { at.ptr() } else { null() },
        ..r.with_norm(r.args(x.ptr(), [tokens, heads], table.ptr()), &stored_weights)
    };
    ok(unsafe { mxp_rope(&args, backend.stream) });
    for (side, (tensor, count)) in [(x, heads), (k, k_heads)].into_iter().enumerate() {
        let expected =
            values[side].iter().enumerate().flat_map(|(i, head)| match angles.get(positions[i / count] as usize) {
                Some(angles) => r.rotate(r.normalize(head, weights[side].first()), angles),
                None => r.normalize(head, None),
            });
        for (i, (actual, (value, error))) in tensor.read().into_iter().zip(expected).enumerate() {
            assert!((actual - value).abs() <= error, "side {side}, element {i}: {actual} for {value}; {r:?}");
        }
    }
}

fn any_rotation(backend: &Backend) {
    let choices = (rotations(), 1..12usize, 1..8usize, 0..6usize, any::<bool>());
    data::property(300, choices, |(r, tokens, heads, k_heads, indexed)| {
        check_rotation(backend, r, tokens, [heads, k_heads], indexed);
    });
}

fn any_rotation_of_many_heads(backend: &Backend) {
    data::property(20, (plain_rotations(), 0..6usize, any::<bool>()), |(r, k_heads, indexed)| {
        let units = r.width.div_ceil(32 / r.float.size());
        check_rotation(backend, r, 11, [MANY_THREADS / 11 / units + 1, k_heads], indexed);
    });
}

/// It is the transpose, `dy . rope(x) = inverse(dy) . x`, with tables that are not those of a rotation too.
fn the_inverse_is_the_backward_pass(backend: &Backend) {
    for interleaved in [false, true] {
        let r = Rotation { offset: 3, width: 4, interleaved, ..Rotation::whole(Float::F32, 8) };
        let table = Buffer::floats(backend, &[2.0, -3.0, 5.0, 7.0]);
        let identity: Vec<_> = (0..8).map(|i| (0..8).map(|j| f64::from(i == j)).collect()).collect();
        let [forward, backward] = [false, true].map(|inverse| {
            let x = r.place.input(backend, r.float, &identity);
            ok(unsafe { mxp_rope(&Rotation { inverse, ..r }.args(x.ptr(), [1, 8], table.ptr()), backend.stream) });
            x.read()
        });
        assert!(forward != backward && (0..64).all(|i| forward[i] == backward[i % 8 * 8 + i / 8]));
    }
}

/// Their squares are beyond f16.
fn rows_of_300s_normalize_to_ones(backend: &Backend) {
    let norm = Some(Norm { sides: [true, false], float: Float::F16, width: 128, weight_offset: 1.0 });
    let r = Rotation { offset: 128, width: 0, norm, ..Rotation::whole(Float::F16, 128) };
    let rows = |count, value| r.place.input(backend, r.float, &vec![vec![value; 128]; count]);
    let (x, weights) = (rows(3, 300.0), [rows(1, 0.0), rows(0, 0.0)]);
    ok(unsafe { mxp_rope(&r.with_norm(r.args(x.ptr(), [1, 3], null()), &weights), backend.stream) });
    assert_eq!(x.read(), [1.0; 384]);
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

fn bad_options(backend: &Backend) {
    let buffer = Buffer::poisoned(backend, 4096, 0);
    let plain = Rotation::whole(Float::F16, 128).args(buffer.ptr(), [1, 1], buffer.ptr());
    let normed = mxp_rope_args { x_norm_weight: buffer.ptr(), ..plain };
    for (args, status, words) in [
        (mxp_rope_args { width: 192, ..plain }, MXP_INVALID_ARGUMENT, "width is 192"),
        (mxp_rope_args { width: 33, ..plain }, MXP_INVALID_ARGUMENT, "width is 33"),
        (mxp_rope_args { offset: 66, width: 64, ..plain }, MXP_INVALID_ARGUMENT, "width is 64"),
        (mxp_rope_args { offset: 1, width: 0, ..plain }, MXP_INVALID_ARGUMENT, "width is 127"),
        (mxp_rope_args { offset: -2, ..plain }, MXP_INVALID_ARGUMENT, "offset is -2"),
        (mxp_rope_args { norm_width: 129, ..normed }, MXP_INVALID_ARGUMENT, "norm_width is 129"),
        (mxp_rope_args { norm_eps: f32::NAN, ..normed }, MXP_INVALID_ARGUMENT, "norm_eps is NaN"),
        (mxp_rope_args { norm_dtype: MXP_DTYPE_BF16, ..normed }, MXP_UNSUPPORTED, "norm_dtype is bf16"),
        (mxp_rope_args { head_dim: 1026, ..normed }, MXP_UNSUPPORTED, "a head has 1026 elements"),
    ] {
        fails(unsafe { mxp_rope(&args, backend.stream) }, status, &[words]);
    }
    assert!(buffer.is_untouched());
}

#[derive(Clone, Copy, Debug)]
struct Write {
    heads: usize,
    /// `None` writes the keys alone.
    value_dim: Option<usize>,
    page_size: usize,
    /// Heads first, slots first, or keys in chunks.
    layout: usize,
    /// How tokens are placed: by slots, one for each sequence, whole prompts, or the ends of longer ones.
    source: usize,
    /// The keys' own type, E4M3 without scales and with them, and then each float type.
    storage: usize,
    fused: bool,
}

/// A `value_dim` of 0 is the keys'.
fn writes() -> impl Strategy<Value = Write> {
    let value_dims = select(vec![Some(0), Some(0), Some(0), None, Some(5), Some(128), Some(300)]);
    (1..4usize, value_dims, select(vec![1usize, 5, 16]), 0..3usize, 0..4usize, 0..6usize, any::<bool>()).prop_map(
        |(heads, value_dim, page_size, layout, source, storage, fused)| Write {
            heads,
            value_dim,
            page_size,
            layout,
            source,
            storage,
            fused,
        },
    )
}

fn any_cache_write(backend: &Backend) {
    data::property(300, (rotations(), writes()), |(r, write)| check_write(backend, r, write));
}

fn any_cache_write_of_many_heads(backend: &Backend) {
    data::property(24, (plain_rotations(), writes()), |(r, write)| {
        let tokens = if write.source == 1 { 4 } else { 16 };
        let tensors = 1 + usize::from(write.value_dim.is_some()) + usize::from(write.fused);
        let heads = MANY_THREADS / (tokens * tensors * r.head_dim.div_ceil(32 / r.float.size())) + 1;
        let value_dim = write.value_dim.map(|_| 0);
        check_write(backend, r, Write { heads, value_dim, page_size: 5, storage: write.storage % 3, ..write });
    });
}

fn check_write(backend: &Backend, r: Rotation, write: Write) {
    const PAGES: usize = 14;
    let Write { heads, page_size, layout, source, storage, fused, .. } = write;
    let value_dim = write.value_dim.map_or(0, |given| if given == 0 { r.head_dim } else { given });
    let (dim, stored) = (r.head_dim, [r.float, Float::E4M3, Float::E4M3, Float::F32, Float::F16, Float::BF16][storage]);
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
    let slots: Vec<i32> =
        (0..4).flat_map(|s| (lengths[s] as usize - counts[s]..lengths[s] as usize).map(move |p| slot(s, p))).collect();
    let tokens = slots.len();

    let [q, k, v] =
        [(1, dim), (2, dim), (3, value_dim)].map(|(seed, dim)| random(r.float, [tokens * heads, dim], seed));
    let [queries, rotated_queries, keys, rotated_keys, values] =
        [&q, &q, &k, &k, &v].map(|rows| r.place.input(backend, r.float, rows));
    let angles = r.place.input(backend, r.table, &random(r.table, [tokens, r.width], 4));
    let weights = r.stored_weights(backend);
    let rope = r.with_norm(r.args(queries.ptr(), [tokens, heads], angles.ptr()), &weights);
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
    let plain = |dim: usize| {
        if layout == 1 {
            [heads * page_size * dim, dim, heads * dim, 0]
        } else {
            [heads * page_size * dim, page_size * dim, dim, 0]
        }
    };
    let chunked = if layout == 2 && dim % chunk == 0 {
        [plain(dim)[0], plain(dim)[1], chunk, page_size * chunk]
    } else {
        plain(dim)
    };
    let plain = plain(value_dim);
    let caches =
        [chunked, plain].map(|strides| Buffer::poisoned(backend, PAGES * strides[0] * size, r.place.shift * size));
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
            value_dim: write.value_dim.unwrap_or(1) as i64,
            k_scale: scale(0),
            v_scale: scale(1),
            k: caches[0].ptr(),
            k_strides: three(chunked),
            k_chunk_stride: chunked[3] as i64,
            v: caches[usize::from(value_dim > 0)].ptr(),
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
            v: if value_dim > 0 { values.ptr() } else { null::<c_void>() },
            v_strides: Rotation { head_dim: value_dim, ..r }.strides(heads),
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

    assert!(queries.read() == rotated_queries.read() && keys.read() == k.concat(), "{r:?} {write:?}");
    let sides = [(rotated_keys.read(), chunked, dim), (v.concat(), plain, value_dim)];
    for (side, (values, strides, dim)) in sides.into_iter().enumerate() {
        let mut expected = vec![0xFF; PAGES * strides[0] * size];
        for (i, value) in
            values.into_iter().enumerate().filter(|(i, _)| (slots[i / dim / heads] as usize) < PAGES * page_size)
        {
            let (slot, d) = (slots[i / dim / heads] as usize, i % dim);
            let within = if strides[3] == 0 { d } else { d / chunk * strides[3] + d % chunk };
            let at =
                slot / page_size * strides[0] + i / dim % heads * strides[1] + slot % page_size * strides[2] + within;
            expected[at * size..][..size].copy_from_slice(
                &stored.bytes(&[value as f32 * if storage == 2 { 1.0 / [0.003, 0.7][side] } else { 1.0 }]),
            );
        }
        assert!(caches[side].read() == expected, "side {side} {r:?} {write:?}");
    }
}

fn values_of_their_own_need_v(backend: &Backend) {
    let [k, v] = [(); 2].map(|()| Buffer::poisoned(backend, 64, 0));
    let (keys, slots) = (Buffer::floats(backend, &[1.0; 8]), Buffer::of(backend, &[0]));
    let write = |v_cache| unsafe {
        mxp_cache_write_f32_f32(keys.ptr(), null(), slots.ptr(), k.ptr(), v_cache, 1, 1, 8, 1, 2, backend.stream)
    };
    fails(write(v.ptr()), MXP_INVALID_ARGUMENT, &["v is NULL"]);
    assert!(k.is_untouched() && v.is_untouched());
    ok(write(null_mut()));
    assert_eq!(k.read_part(0, 32), keys.read());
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
