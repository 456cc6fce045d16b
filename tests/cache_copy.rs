//! Copies of pages and slots within a paged cache.

use crate::support::{Backend, Buffer, data, fails, ok};
use mixprec::*;
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::ptr::null_mut;

cases! {
    any_copy,
    accepted_drafts_move_down_over_one_another,
    pages_2_31_elements_apart: heavy,
    refusals,
}

/// The keys or the values. Strides count elements, and are of the page, the head, the slot and the chunk.
struct Side {
    dim: usize,
    strides: [usize; 4],
    bytes: Vec<u8>,
    buffer: Buffer,
}

fn any_copy(backend: &Backend) {
    const PAGES: usize = 12;
    let dtypes = select(vec![MXP_DTYPE_E4M3, MXP_DTYPE_U8, MXP_DTYPE_BF16, MXP_DTYPE_F32, MXP_DTYPE_I64]);
    let dims = select(vec![[128, 128], [192, 128], [16, 80], [7, 2], [36, 5], [576, 0], [48, 0]]);
    let sizes = (1..4usize, select(vec![1usize, 5, 16]), dims, 1..5usize, 1..6usize);
    let choices = (dtypes, sizes, 0..3, select(vec![0usize, 0, 1, 4]), any::<bool>(), any::<u64>());
    data::property(200, choices, |(dtype, sizes, layout, padding, whole_pages, seed)| {
        let (heads, page_size, dims, sequences, copies) = sizes;
        let (size, mut rng) = (mxp_dtype_size(dtype) as usize, SmallRng::seed_from_u64(seed));
        let chunk = 16 / size;
        let mut sides = [0, 1].map(|side| {
            let (dim, row) = (dims[side], dims[side] + padding);
            let strides = match layout {
                0 => [heads * page_size * row, row, heads * row, 0],
                1 if side == 0 && dim % chunk == 0 => {
                    [heads * page_size * row, page_size * row, chunk, page_size * chunk]
                }
                _ => [heads * page_size * row, page_size * row, row, 0],
            };
            let mut bytes = vec![0; PAGES * strides[0] * size];
            rng.fill(&mut bytes[..]);
            Side { dim, strides, buffer: Buffer::new(backend, &bytes, padding % 2 * size), bytes }
        });
        // Each sequence has three pages, and now and then names a place that the cache lacks.
        let per_page = if whole_pages { 1 } else { page_size };
        let mut index = |copy: usize| match rng.random_range(0..16) {
            0 => [-1, (PAGES * per_page) as i32, i32::MAX, i32::MIN][copy % 4],
            _ => (3 * per_page * (copy / copies) + rng.random_range(0..3 * per_page)) as i32,
        };
        let indices = [(); 2].map(|()| (0..sequences * copies).map(&mut index).collect::<Vec<_>>());
        let [sources, destinations] = indices.each_ref().map(|indices| Buffer::of(backend, indices));

        let [k, v] = &sides;
        let three = |side: &Side| [0, 1, 2].map(|axis| side.strides[axis] as i64);
        let cache = args!(
            mxp_kv_cache,
            mxp_kv_cache_init {
                dtype,
                pages: PAGES as i64,
                page_size: page_size as i64,
                heads: heads as i64,
                head_dim: k.dim as i64,
                value_dim: v.dim as i64,
                k: k.buffer.ptr(),
                k_strides: three(k),
                k_chunk_stride: k.strides[3] as i64,
                v: if v.dim > 0 { v.buffer.ptr() } else { [k.buffer.ptr(), null_mut()][copies % 2] },
                v_strides: three(v)
            }
        );
        let args = mxp_cache_copy_args {
            whole_pages: whole_pages.into(),
            ..copying(&cache, [sequences, copies], &sources, &destinations)
        };
        ok(unsafe { mxp_cache_copy(&args, backend.stream) });

        let pairs = indices[0].iter().zip(&indices[1]).map(|(&from, &to)| [from as usize, to as usize]);
        for Side { dim, strides, bytes, buffer } in &mut sides {
            for pair in pairs.clone().filter(|pair| pair.iter().all(|&index| index < PAGES * per_page)) {
                for element in 0..page_size / per_page * heads * *dim {
                    let (slot, head, d) = (element / *dim / heads, element / *dim % heads, element % *dim);
                    let within = if strides[3] == 0 { d } else { d / chunk * strides[3] + d % chunk };
                    let [from, to] = pair.map(|index| {
                        index / per_page * strides[0]
                            + head * strides[1]
                            + (index % per_page + slot) * strides[2]
                            + within
                    });
                    bytes.copy_within(from * size..(from + 1) * size, to * size);
                }
            }
            assert!(buffer.read() == *bytes, "{cache:?} {args:?} {indices:?}");
        }
    });
}

fn copying(cache: &mxp_kv_cache, shape: [usize; 2], sources: &Buffer, destinations: &Buffer) -> mxp_cache_copy_args {
    args!(
        mxp_cache_copy_args,
        mxp_cache_copy_args_init {
            cache,
            sequences: shape[0] as i64,
            copies: shape[1] as i64,
            sources: sources.ptr(),
            destinations: destinations.ptr()
        }
    )
}

/// Two pages of four slots, each with one key of one byte.
fn tiny_cache(keys: &Buffer) -> mxp_kv_cache {
    args!(
        mxp_kv_cache,
        mxp_kv_cache_init {
            dtype: MXP_DTYPE_U8,
            pages: 2,
            page_size: 4,
            heads: 1,
            head_dim: 1,
            k: keys.ptr(),
            k_strides: [4, 0, 1]
        }
    )
}

fn accepted_drafts_move_down_over_one_another(backend: &Backend) {
    let keys = Buffer::new(backend, b"abcdefgh", 0);
    let [sources, destinations] = [[3, 4, 7, -1], [2, 3, 4, 5]].map(|slots| Buffer::of(backend, &slots));
    let cache = tiny_cache(&keys);
    ok(unsafe { mxp_cache_copy(&copying(&cache, [1, 4], &sources, &destinations), backend.stream) });
    assert_eq!(keys.read(), b"abdehfgh");
}

fn pages_2_31_elements_apart(backend: &Backend) {
    const FAR: usize = 1 << 31;
    let keys = Buffer::raw(backend, FAR + 4);
    keys.write(0, b"abcd");
    let cache = mxp_kv_cache { k_strides: [FAR as i64, 0, 1], ..tiny_cache(&keys) };
    let [sources, destinations] = [0, 1].map(|page| Buffer::of(backend, &[page]));
    let args = mxp_cache_copy_args { whole_pages: 1, ..copying(&cache, [1, 1], &sources, &destinations) };
    ok(unsafe { mxp_cache_copy(&args, backend.stream) });
    assert_eq!(keys.read_part(FAR, 4), b"abcd");
}

fn refusals(backend: &Backend) {
    let (keys, [sources, destinations]) =
        (Buffer::new(backend, b"abcdefgh", 0), [0, 1].map(|i| Buffer::of(backend, &[i])));
    let cache = tiny_cache(&keys);
    let valid = copying(&cache, [1, 1], &sources, &destinations);
    let (no_slots, overlapping) =
        (mxp_kv_cache { page_size: 0, ..cache }, mxp_kv_cache { k_strides: [3, 0, 1], ..cache });
    for (args, words) in [
        (mxp_cache_copy_args { copies: -1, ..valid }, "copies is -1"),
        (mxp_cache_copy_args { sources: null_mut(), ..valid }, "sources is NULL"),
        (mxp_cache_copy_args { cache: null_mut(), ..valid }, "cache is NULL"),
        (mxp_cache_copy_args { cache: &no_slots, ..valid }, "page_size is 0"),
        (mxp_cache_copy_args { cache: &overlapping, ..valid }, "cache.k_strides"),
    ] {
        fails(unsafe { mxp_cache_copy(&args, backend.stream) }, MXP_INVALID_ARGUMENT, &[words]);
    }
    ok(unsafe { mxp_cache_copy(&mxp_cache_copy_args { sequences: 0, sources: null_mut(), ..valid }, backend.stream) });
    assert_eq!(keys.read(), b"abcdefgh");
}
