//! Rotary embedding and writes to a paged KV cache, apart or together.

mod cpu;
pub mod params;

use super::cache;
use super::rows::params::{Encoding, Rows};
use super::rows::{Buffer, Operation, check_counts, dtypes};
use crate::base::extent::ceil_div;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::runtime::gpu::{Queue, kernels};
use params::*;

/// Kernels number a token's threads in 32 bits.
const MAX_DIM: i64 = 1 << 15;
const MAX_HEADS: i64 = 1 << 16;

impl Heads {
    pub const NONE: Self = Self { base: std::ptr::null_mut(), token_stride: 0, head_stride: 0, count: 0 };

    pub fn new<T>(base: *const T, [token_stride, head_stride]: [i64; 2], count: i64) -> Self {
        Self { base: base.cast_mut().cast(), token_stride, head_stride, count }
    }
}

pub struct Rope {
    pub table_dtype: DType,
    pub cos: Rows,
    pub sin: Rows,
    pub positions: *const i32,
    pub table_rows: i64,
    pub width: i64,
    pub interleaved: bool,
    pub high_precision: bool,
}

pub struct Cache {
    pub dtype: DType,
    /// The keys and the values. A chunk's stride of 0 says that a head's elements are all adjacent.
    pub pages: [Pages; 2],
    pub placing: Placing,
}

/// At least one of `rope` and `cache` is there.
pub struct Rotary {
    pub dtype: DType,
    pub tokens: i64,
    pub head_dim: i64,
    /// q, k and v.
    pub heads: [Heads; 3],
    pub rope: Option<Rope>,
    pub cache: Option<Cache>,
}

impl Rotary {
    fn rope_buffers(&self, rope: &Rope) -> Result<[Buffer; 3]> {
        let (width, head_dim) = (rope.width, self.head_dim);
        dtypes::ROPE
            .check("rope", [self.dtype])
            .and(dtypes::ROPE_TABLE.check("rope", [self.dtype, rope.table_dtype]))?;
        ensure!(
            width % 2 == 0 && (0..=head_dim).contains(&width),
            InvalidArgument,
            "width is {width}; it must be even, and at most head_dim, {head_dim}"
        );
        check_counts(&[("table_rows", rope.table_rows)])?;
        let table = |name, rows| {
            Buffer::of_rows([name, "table_stride"], rows, rope.table_dtype, [self.table_rows(rope), width / 2])
        };
        Ok([
            table("cos", rope.cos),
            table("sin", rope.sin),
            Buffer::new("positions", rope.positions, DType::I32, self.tokens).optional(),
        ])
    }

    fn table_rows(&self, rope: &Rope) -> i64 {
        if rope.positions.is_null() { self.tokens } else { rope.table_rows }
    }

    fn cache_buffers(&self, Cache { dtype, pages, placing: p }: &Cache) -> Result<Vec<Buffer>> {
        dtypes::CACHE_WRITE.check("cache_write", [self.dtype, *dtype])?;
        let (sizes, scales) = ([p.pages, p.page_size, p.table_pages], pages.map(|side| side.scale));
        cache::check(*dtype, sizes, self.head_dim, pages[0].strides[3], scales)?;
        check_counts(&[("sequences", p.sequences)])?;
        let (chunk, head_dim, mut buffers) = (16 / dtype.size(), self.head_dim, Vec::new());
        for (side, [name, stride_name, scale_name]) in
            pages.iter().zip([["cache.k", "cache.k_strides", "k_scale"], ["cache.v", "cache.v_strides", "v_scale"]])
        {
            let chunked = side.strides[3] != 0;
            let (run, chunks) = if chunked { (chunk, head_dim / chunk) } else { (head_dim, 1) };
            let lengths = [p.pages * self.tokens.min(1), self.heads[1].count, p.page_size, chunks];
            let buffer = Buffer::new(name, side.base, *dtype, run).written();
            buffers.push(
                side.strides
                    .into_iter()
                    .zip(lengths)
                    .fold(buffer, |buffer, (stride, length)| buffer.along(stride_name, stride, length)),
            );
            buffers.push(Buffer::new(scale_name, side.scale, DType::F32, 1).optional());
        }
        let indices = |name, at, count| Buffer::new(name, at, DType::I32, count);
        if !p.slots.is_null() {
            buffers.push(indices("slots", p.slots, self.tokens));
            return Ok(buffers);
        }
        let (one_each, sequences) = (p.starts.is_null(), p.sequences);
        ensure!(
            !one_each || sequences == self.tokens,
            InvalidArgument,
            "sequences is {sequences}; without slots or cu_seqlens it must be tokens, {}",
            self.tokens
        );
        let lengths = indices("lengths", p.lengths, sequences);
        buffers.push(Buffer::of_rows(
            ["block_table", "block_table_stride"],
            p.block_table,
            DType::I32,
            [sequences, p.table_pages],
        ));
        buffers.extend([
            indices("cu_seqlens", p.starts, sequences + 1).optional(),
            if one_each { lengths } else { lengths.optional() },
        ]);
        Ok(buffers)
    }

    fn params(&self) -> RotaryParams {
        // SAFETY: zeros are NULL pointers, counts of 0, false, and the first of an enumeration.
        let mut p: RotaryParams = unsafe { std::mem::zeroed() };
        (p.tokens, p.head_dim, [p.q, p.k, p.v]) = (self.tokens, self.head_dim as i32, self.heads);
        if let Some(rope @ &Rope { cos, sin, positions, interleaved, high_precision, .. }) = self.rope.as_ref() {
            let (table_rows, width, f32_table) =
                (self.table_rows(rope), rope.width as i32, rope.table_dtype == DType::F32);
            p.rotation = Rotation { cos, sin, positions, table_rows, width, f32_table, interleaved, high_precision };
        }
        if let Some(Cache { dtype, pages, placing }) = self.cache {
            (p.cache, p.encoding, p.placing) = (pages, Encoding::of(dtype), placing);
            p.cache.iter_mut().filter(|side| side.strides[3] == 0).for_each(|side| side.strides[3] = 16 / dtype.size());
        }
        let (unit, width) = (32 / self.dtype.size(), i64::from(p.rotation.width));
        let units = ceil_div(width, unit) + self.cache.as_ref().map_or(0, |_| ceil_div(self.head_dim - width, unit));
        (p.rotated_units, p.units) = (ceil_div(width, unit) as i32, units as i32);
        p.threads = units * ceil_div(self.heads.iter().map(|heads| heads.count).sum(), HEADS_AT_ONCE.into());
        p
    }
}

impl Operation for Rotary {
    fn buffers(&self) -> Result<Vec<Buffer>> {
        let [q, k, _] = self.heads.map(|heads| heads.count);
        check_counts(&[("tokens", self.tokens), ("head_dim", self.head_dim), ("heads", q), ("heads of k", k)])?;
        ensure!(self.head_dim <= MAX_DIM, Unsupported, "head_dim is {}; it may be at most {MAX_DIM}", self.head_dim);
        ensure!(q.max(k) <= MAX_HEADS, Unsupported, "there are {} heads; there may be at most {MAX_HEADS}", q.max(k));
        let mut buffers = self.cache.as_ref().map_or(Ok(Vec::new()), |cache| self.cache_buffers(cache))?;
        buffers.extend(self.rope.as_ref().map(|rope| self.rope_buffers(rope)).transpose()?.into_iter().flatten());
        for (i, (heads, [name, strides])) in
            self.heads.iter().zip([["x", "x_strides"], ["k", "k_strides"], ["v", "v_strides"]]).enumerate()
        {
            let buffer = Buffer::new(name, heads.base, self.dtype, self.head_dim).along(
                strides,
                heads.token_stride,
                self.tokens,
            );
            let buffer = buffer.along(strides, heads.head_stride, heads.count);
            buffers.push(if i == 0 || self.cache.is_none() { buffer.written() } else { buffer });
        }
        Ok(buffers)
    }

    unsafe fn on_cpu(&self) {
        with_float!(self.dtype, T => cpu::run::<T>(&self.params(), self.rope.is_some(), self.cache.as_ref().map(|cache| cache.dtype.size())));
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, queue: &Queue) -> Result<()> {
        use kernels::rotary_heads::*;
        let (p, variants) = (
            self.params(),
            if self.rope.is_none() {
                &COPY
            } else if self.cache.is_none() {
                &ROTATE
            } else {
                &BOTH
            },
        );
        let cover =
            crate::runtime::Cover::new([ceil_div(p.tokens * p.threads, ROTARY_THREADS.into()), 1, 1], ROTARY_THREADS);
        queue.launch(variants.of(self.dtype)?, cover, &p)
    }
}
