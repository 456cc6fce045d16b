//! Rotary embedding and writes to a paged KV cache, apart or together.

mod cpu;
pub mod params;

use crate::base::extent::{Axis, ceil_div, check_counts};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::kv_cache;
use crate::call::rows::params::Rows;
use crate::call::rows::{Rowwise, dtypes};
use crate::call::{Buffer, CpuRun, Operation};
#[cfg(feature = "cuda")]
use crate::runtime::Grid;
use crate::runtime::memory::Workspace;
use params::*;

#[cfg(feature = "cuda")]
include_kernels!("rotary");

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
    pub slot_mapping: SlotMapping,
}

/// At least one of `rope` and `cache` is there.
pub struct Rotary {
    pub dtype: DType,
    pub tokens: i64,
    pub head_dim: i64,
    pub q: Heads,
    pub k: Heads,
    pub v: Heads,
    pub rope: Option<Rope>,
    pub cache: Option<Cache>,
}

impl Rotary {
    fn check_rope(&self, rope: &Rope) -> Result<()> {
        let width = rope.width;
        let head_dim = self.head_dim;
        dtypes::ROPE
            .check("rope", [self.dtype])
            .and(dtypes::ROPE_TABLE.check("rope", [self.dtype, rope.table_dtype]))?;
        ensure!(
            width % 2 == 0 && (0..=head_dim).contains(&width),
            InvalidArgument,
            "width is {width}; it must be even, and at most head_dim, {head_dim}"
        );
        check_counts(&[("table_rows", rope.table_rows)])
    }

    fn rope_buffers(&self, rope: &Rope) -> [Buffer; 3] {
        let table = |name, rows| {
            Buffer::of_rows([name, "table_stride"], rows, rope.table_dtype, [self.table_rows(rope), rope.width / 2])
        };
        [
            table("cos", rope.cos),
            table("sin", rope.sin),
            Buffer::new("positions", rope.positions, DType::I32, self.tokens).optional(),
        ]
    }

    fn table_rows(&self, rope: &Rope) -> i64 {
        if rope.positions.is_null() { self.tokens } else { rope.table_rows }
    }

    fn check_cache(&self, Cache { dtype, pages, slot_mapping: p }: &Cache) -> Result<()> {
        dtypes::CACHE_WRITE.check("cache_write", [self.dtype, *dtype])?;
        let sizes = [p.pages, p.page_size, p.table_pages];
        let scales = pages.map(|side| side.scale);
        kv_cache::check(*dtype, sizes, self.head_dim, pages[0].strides[3], scales)?;
        check_counts(&[("sequences", p.sequences)])?;
        ensure!(
            !p.slots.is_null() || !p.starts.is_null() || p.sequences == self.tokens,
            InvalidArgument,
            "sequences is {}; without slots or cu_seqlens it must be tokens, {}",
            p.sequences,
            self.tokens
        );
        Ok(())
    }

    fn cache_buffers(&self, &Cache { dtype, pages: [k, v], slot_mapping: p }: &Cache) -> impl Iterator<Item = Buffer> {
        let pages = |name, stride_name, side: Pages| {
            let run = if side.strides[3] == 0 { self.head_dim } else { 16 / dtype.size() };
            let chunks = if side.strides[3] == 0 { 1 } else { self.head_dim / run };
            let lengths = [p.pages * self.tokens.min(1), self.k.count, p.page_size, chunks];
            let axes: [_; 4] = std::array::from_fn(|i| Axis::new(stride_name, side.strides[i], lengths[i]));
            Buffer::new(name, side.base, dtype, run).over(axes).written()
        };
        let indices = |name, at, count| Buffer::new(name, at, DType::I32, count);
        let by_sequence = p.slots.is_null().then(|| {
            [
                Buffer::of_rows(
                    ["block_table", "block_table_stride"],
                    p.block_table,
                    DType::I32,
                    [p.sequences, p.table_pages],
                ),
                indices("cu_seqlens", p.starts, p.sequences + 1).optional(),
                indices("lengths", p.lengths, p.sequences).optional_if(!p.starts.is_null()),
            ]
        });
        let always = [
            pages("cache.k", "cache.k_strides", k),
            pages("cache.v", "cache.v_strides", v),
            Buffer::new("k_scale", k.scale, DType::F32, 1).optional(),
            Buffer::new("v_scale", v.scale, DType::F32, 1).optional(),
            indices("slots", p.slots, self.tokens).optional(),
        ];
        always.into_iter().chain(by_sequence.into_iter().flatten())
    }

    fn params(&self) -> RotaryParams {
        // SAFETY: zeros are NULL pointers, counts of 0, false, and the first of an enumeration.
        let mut p: RotaryParams = unsafe { std::mem::zeroed() };
        p.tokens = self.tokens;
        p.head_dim = self.head_dim as i32;
        p.q = self.q;
        p.k = self.k;
        p.v = self.v;
        if let Some(rope @ &Rope { cos, sin, positions, interleaved, high_precision, .. }) = self.rope.as_ref() {
            let table_rows = self.table_rows(rope);
            let width = rope.width as i32;
            let f32_table = rope.table_dtype == DType::F32;
            p.rotation = Rotation { cos, sin, positions, table_rows, width, f32_table, interleaved, high_precision };
        }
        if let Some(Cache { dtype, pages, slot_mapping }) = self.cache {
            p.cache = pages;
            p.cache_dtype = dtype;
            p.slot_mapping = slot_mapping;
            p.cache.iter_mut().filter(|side| side.strides[3] == 0).for_each(|side| side.strides[3] = 16 / dtype.size());
        }
        let unit = 32 / self.dtype.size();
        let width = i64::from(p.rotation.width);
        let units = ceil_div(width, unit) + self.cache.as_ref().map_or(0, |_| ceil_div(self.head_dim - width, unit));
        p.rotated_units = ceil_div(width, unit) as i32;
        p.units = units as i32;
        p.threads = units * ceil_div(self.q.count + self.k.count + self.v.count, HEADS_PER_THREAD.into());
        p
    }
}

impl Operation for Rotary {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let q = self.q.count;
        let k = self.k.count;
        check_counts(&[("tokens", self.tokens), ("head_dim", self.head_dim), ("heads", q), ("heads of k", k)])?;
        ensure!(self.head_dim <= MAX_DIM, Unsupported, "head_dim is {}; it may be at most {MAX_DIM}", self.head_dim);
        ensure!(q.max(k) <= MAX_HEADS, Unsupported, "there are {} heads; there may be at most {MAX_HEADS}", q.max(k));
        self.cache.iter().try_for_each(|cache| self.check_cache(cache))?;
        self.rope.iter().try_for_each(|rope| self.check_rope(rope))?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let heads = |[name, strides]: [&'static str; 2], heads: Heads| {
            Buffer::new(name, heads.base, self.dtype, self.head_dim)
                .along(strides, heads.token_stride, self.tokens)
                .along(strides, heads.head_stride, heads.count)
        };
        let Self { q, k, v, .. } = *self;
        let in_place = self.cache.is_none();
        let cache = self.cache.iter().flat_map(|cache| self.cache_buffers(cache));
        cache.chain(self.rope.iter().flat_map(|rope| self.rope_buffers(rope))).chain([
            heads(["x", "x_strides"], q).written(),
            heads(["k", "k_strides"], k).written_if(in_place),
            heads(["v", "v_strides"], v),
        ])
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        let cache_size = self.cache.as_ref().map(|cache| cache.dtype.size());
        with_float!(self.dtype, T => cpu::run::<T>(&self.params(), self.rope.is_some(), cache_size));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        use kernels::heads::*;
        let p = self.params();
        let variants = if self.rope.is_none() {
            &COPY
        } else if self.cache.is_none() {
            &ROTATE
        } else {
            &BOTH
        };
        let grid = Grid::new([ceil_div(p.tokens * p.threads, ROTARY_THREADS.into()), 1, 1], ROTARY_THREADS);
        queue.launch(variants.of(self.dtype)?, grid, &p)
    }
}
