//! The paged KV cache.
//!
//! `mxp_cache_write` fills a cache, `mxp_attention` reads it, and `mxp_cache_copy` moves its contents. Its strides give
//! its layout; docs/decoder.md has those of the usual ones.

use super::arguments::{Arguments, call};
use super::boundary::guard;
use super::device::mxp_stream;
use super::dtype::{DTYPES, mxp_dtype};
use super::marshal::{Growing, read, required, reserved, write};
use super::rotary::mxp_rope_args;
use super::status::mxp_status;
use super::typed::Of;
use crate::base::Result;
use crate::call::Call;
use crate::call::kv_cache::Side;
use crate::call::rows::params::Rows;
use crate::ops::cache_copy::CacheCopy;
use crate::ops::rotary::params::{Heads, Pages, SlotMapping};
use crate::ops::rotary::{Cache, Rope, Rotary};
use std::ffi::{c_char, c_void};

/// A paged cache of keys and values. It owns nothing, and its pointers are into the memory of the stream that uses it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_kv_cache {
    pub struct_size: usize,
    /// The activations' type, or e4m3 or e5m2. `mxp_cache_copy` takes any.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub pages: i64,
    /// A page's slots.
    pub page_size: i64,
    pub heads: i64,
    pub head_dim: i64,
    /// With the strides of the page, the head and the slot.
    pub k: *mut c_void,
    pub k_strides: [i64; 3],
    /// 0 if a key's elements are adjacent. Otherwise they come in chunks of 16 bytes, this many elements apart.
    pub k_chunk_stride: i64,
    pub v: *mut c_void,
    pub v_strides: [i64; 3],
    /// For FP8: what a stored value is to be multiplied by. NULL means 1.
    pub k_scale: *const f32,
    pub v_scale: *const f32,
    /// The size of a value's head, or 0 for `head_dim`. Where the values are the first elements of the keys, give v the
    /// pointer, the strides and the scale of k.
    pub value_dim: i64,
}
growing!(mxp_kv_cache, oldest_size = 136);

impl mxp_kv_cache {
    fn has_keys_alone(&self) -> bool {
        self.v.is_null() || self.v == self.k
    }
}

/// What a `value_dim` field means.
pub(super) fn value_dim(given: i64, head_dim: i64) -> i64 {
    if given == 0 { head_dim } else { given }
}

/// Sets an `mxp_kv_cache`'s `struct_size` to `size`, which is `sizeof *value`, and its other fields to 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxp_kv_cache_init(value: *mut mxp_kv_cache, size: usize) -> mxp_status {
    guard("mxp_kv_cache_init", || write("value", value, size, || Ok(Growing::zeroed())))
}

/// For `mxp_cache_write`: copies each token's keys and values to its slot. A token with no valid slot is skipped, and
/// two must not have the same one.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_cache_write_args {
    pub struct_size: usize,
    /// Of k and v.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub cache: *const mxp_kv_cache,
    pub tokens: i64,
    /// `[tokens, cache->heads, cache->head_dim]`, with the strides of the token and the head.
    pub k: *const c_void,
    pub k_strides: [i64; 2],
    /// The same with the cache's `value_dim`. NULL writes the keys alone, to a cache whose v is its k, or NULL.
    pub v: *const c_void,
    pub v_strides: [i64; 2],
    /// NULL, or a rotation of the same type, tokens and head size, with no `k`. Its x, the queries, is normalized and
    /// rotated in place, and the keys on their way to the cache.
    pub rope: *const mxp_rope_args,
    /// NULL, or each token's `page * page_size + slot`. The next six fields are then not used.
    pub slots: *const i32,
    pub sequences: i64,
    /// `[sequences, table_pages]`: position p of sequence s is in page `block_table[s][p / page_size]`.
    pub block_table: *const i32,
    pub block_table_stride: i64,
    pub table_pages: i64,
    /// `sequences + 1` rising values, where each sequence's tokens start. NULL gives each sequence one token.
    pub cu_seqlens: *const i32,
    /// Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL means that they are all of
    /// it.
    pub lengths: *const i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_cache_write_args, oldest_size = 152);

/// The queries to rotate and their rotation, if the write has one.
///
/// # Safety
/// As for [`Arguments::parse`].
unsafe fn read_rope(args: &mxp_cache_write_args, head_dim: i64, stream: mxp_stream) -> Result<(Heads, Option<Rope>)> {
    if args.rope.is_null() {
        return Ok((Heads::NONE, None));
    }
    let rope = read("args.rope", args.rope)?;
    let given = [rope.dtype.into(), rope.tokens, rope.head_dim, rope.k_heads];
    let needed = [args.dtype.into(), args.tokens, head_dim, 0];
    ensure!(
        given == needed,
        InvalidArgument,
        "rope's dtype, tokens, head_dim and k_heads are {given:?}; they must be {needed:?}"
    );
    let (Rotary { q, rope, .. }, _) = rope.parse(stream)?;
    Ok((q, rope))
}

fn pages(base: *mut c_void, [page, head, slot]: [i64; 3], chunk: i64, scale: *const f32) -> Pages {
    Pages { base: base.cast(), strides: [page, head, slot, chunk], scale }
}

/// Stores new tokens' keys and values in a paged cache, converting them if it is FP8, and optionally applies QK-norm
/// and RoPE on the way. Nothing that it writes may overlap another buffer.
impl Arguments for mxp_cache_write_args {
    type Operation = Rotary;

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let stored = read("args.cache", self.cache)?;
        reserved(self.reserved)?;
        reserved(stored.reserved)?;
        let (q, rope) = read_rope(self, stored.head_dim, stream)?;
        let cache = Cache {
            dtype: DTYPES.parse("cache.dtype", stored.dtype)?,
            pages: [
                pages(stored.k, stored.k_strides, stored.k_chunk_stride, stored.k_scale),
                pages(stored.v, stored.v_strides, 0, stored.v_scale),
            ],
            slot_mapping: SlotMapping {
                pages: stored.pages,
                page_size: stored.page_size,
                slots: self.slots,
                block_table: Rows::new(self.block_table, self.block_table_stride),
                table_pages: self.table_pages,
                sequences: self.sequences,
                starts: self.cu_seqlens,
                lengths: self.lengths,
            },
        };
        let k = Heads::new(self.k, self.k_strides, stored.heads);
        let keys_alone = self.v.is_null() && stored.has_keys_alone();
        let v = if keys_alone { Heads::NONE } else { Heads::new(self.v, self.v_strides, stored.heads) };
        let rotary = Rotary {
            dtype: DTYPES.parse("dtype", self.dtype)?,
            tokens: self.tokens,
            head_dim: stored.head_dim,
            value_dim: value_dim(stored.value_dim, stored.head_dim),
            q,
            k,
            v,
            rope,
            cache: Some(cache),
        };
        Ok((rotary, call(stream, self.solver)))
    }
}

/// Stores {T} keys and values in {C} caches, by `slots`, with no scales.
///
/// # Arguments
/// `k` and `v` are `[tokens, heads, head_dim]`, and the caches `[pages, heads, page_size, head_dim]`, all contiguous.
/// `slots` has each token's `page * page_size + slot`.
///
/// # Exports
/// `mxp_cache_write_{T}_{C}` for T C in cache_write
///
/// # Safety
/// The header's rules.
pub(super) unsafe fn cache_write<const T: mxp_dtype, const C: mxp_dtype>(
    k: *const Of<T>,
    v: *const Of<T>,
    slots: *const i32,
    k_cache: *mut Of<C>,
    v_cache: *mut Of<C>,
    tokens: i64,
    heads: i64,
    head_dim: i64,
    pages: i64,
    page_size: i64,
    stream: mxp_stream,
) -> Result<()> {
    if tokens > 0 {
        required("slots", slots)?;
    }
    let head_stride = page_size.saturating_mul(head_dim);
    let cache_strides = [heads.saturating_mul(head_stride), head_stride, head_dim];
    let cache = mxp_kv_cache {
        struct_size: size_of::<mxp_kv_cache>(),
        dtype: C,
        pages,
        page_size,
        heads,
        head_dim,
        k: k_cache,
        k_strides: cache_strides,
        v: v_cache,
        v_strides: cache_strides,
        ..Growing::zeroed()
    };
    let strides = [heads.saturating_mul(head_dim), head_dim];
    let args = mxp_cache_write_args {
        dtype: T,
        cache: &cache,
        tokens,
        k,
        k_strides: strides,
        v,
        v_strides: strides,
        slots,
        ..Growing::zeroed()
    };
    args.run(stream)
}

/// For `mxp_cache_copy`: each sequence's copies take place in order, so one may overwrite what an earlier one has read.
/// No sequence may write what another reads or writes. A copy from or to a place that the cache lacks is skipped.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_cache_copy_args {
    pub struct_size: usize,
    /// Of any type. If its v is its k, or NULL, the keys alone are copied.
    pub cache: *const mxp_kv_cache,
    pub sequences: i64,
    /// Each sequence's.
    pub copies: i64,
    /// Contiguous `[sequences, copies]`. Each is `page * page_size + slot`, or with `whole_pages` a page.
    pub sources: *const i32,
    pub destinations: *const i32,
    /// Non-zero copies pages, and not slots.
    pub whole_pages: i32,
    /// Must be 0.
    pub reserved: i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}
growing!(mxp_cache_copy_args, oldest_size = 64);

/// Copies pages or slots within a paged cache, bit for bit.
///
/// # Defaults
/// `copies` is 1.
impl Arguments for mxp_cache_copy_args {
    type Operation = CacheCopy;

    fn defaults() -> Self {
        Self { copies: 1, ..Self::zeroed() }
    }

    unsafe fn parse(&self, stream: mxp_stream) -> Result<(Self::Operation, Call<'_>)> {
        let cache = read("args.cache", self.cache)?;
        reserved(self.reserved)?;
        reserved(cache.reserved)?;
        let side = |base: *mut c_void, [page, head, slot]: [i64; 3], chunk, heads, dim| Side {
            base: base.cast(),
            strides: [page, head, slot, chunk],
            heads,
            dim,
        };
        let value_heads = if cache.has_keys_alone() { 0 } else { cache.heads };
        let copy = CacheCopy {
            dtype: DTYPES.parse("cache.dtype", cache.dtype)?,
            pages: cache.pages,
            page_size: cache.page_size,
            sides: [
                side(cache.k, cache.k_strides, cache.k_chunk_stride, cache.heads, cache.head_dim),
                side(cache.v, cache.v_strides, 0, value_heads, value_dim(cache.value_dim, cache.head_dim)),
            ],
            whole_pages: self.whole_pages != 0,
            sequences: self.sequences,
            copies: self.copies,
            sources: self.sources,
            destinations: self.destinations,
        };
        Ok((copy, call(stream, self.solver)))
    }
}
