//! QK-norm, rotary embedding and writes to a paged KV cache, apart or together.

mod cpu;
pub mod params;

#[cfg(feature = "cuda")]
use crate::base::extent::ceil_div;
use crate::base::extent::check_counts;
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::kv_cache::{self, Side};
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
/// A normalized head is in the registers of one block, or on a CPU thread's stack.
const MAX_NORM_DIM: i64 = 1024;
/// Up to this many threads a launch is bound by latency, and the general kernel, which does less in each, is faster.
#[cfg(feature = "cuda")]
const LATENCY_BOUND_THREADS: i64 = 1 << 15;

impl Heads {
    pub const NONE: Self = Self { base: std::ptr::null_mut(), token_stride: 0, head_stride: 0, count: 0 };

    pub fn new<T>(base: *const T, [token_stride, head_stride]: [i64; 2], count: i64) -> Self {
        Self { base: base.cast_mut().cast(), token_stride, head_stride, count }
    }
}

#[derive(Clone, Copy)]
pub struct QkNorm {
    /// Of q and of k. One may be NULL.
    pub weights: [*const u8; 2],
    pub dtype: DType,
    pub width: i64,
    pub eps: f32,
    pub weight_offset: f32,
}

pub struct Rope {
    pub table_dtype: DType,
    pub cos: Rows,
    pub sin: Rows,
    pub positions: *const i32,
    pub table_rows: i64,
    pub offset: i64,
    pub width: i64,
    pub interleaved: bool,
    pub high_precision: bool,
    pub inverse: bool,
    pub norm: Option<QkNorm>,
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
    pub value_dim: i64,
    pub q: Heads,
    pub k: Heads,
    pub v: Heads,
    pub rope: Option<Rope>,
    pub cache: Option<Cache>,
}

impl Rotary {
    fn check_rope(&self, rope: &Rope) -> Result<()> {
        let Rope { offset, width, .. } = *rope;
        let head_dim = self.head_dim;
        dtypes::ROPE
            .check("rope", [self.dtype])
            .and(dtypes::ROPE_TABLE.check("rope", [self.dtype, rope.table_dtype]))?;
        ensure!(
            (0..=head_dim).contains(&offset),
            InvalidArgument,
            "offset is {offset}; it must be from 0 to head_dim, {head_dim}"
        );
        let most = head_dim - offset;
        ensure!(
            width % 2 == 0 && (0..=most).contains(&width),
            InvalidArgument,
            "width is {width}; it must be even, and at most head_dim - offset, {most}"
        );
        rope.norm.iter().try_for_each(|norm| self.check_norm(norm))?;
        check_counts(&[("table_rows", rope.table_rows)])
    }

    fn check_norm(&self, &QkNorm { dtype, width, eps, .. }: &QkNorm) -> Result<()> {
        let head_dim = self.head_dim;
        let widest = head_dim.max(self.value_dim);
        ensure!(
            dtype == self.dtype || dtype == DType::F32,
            Unsupported,
            "norm_dtype is {dtype}; it may be f32 or x's, {}",
            self.dtype
        );
        ensure!(
            (0..=head_dim).contains(&width),
            InvalidArgument,
            "norm_width is {width}; it must be from 0 to head_dim, {head_dim}"
        );
        ensure!(eps >= 0.0, InvalidArgument, "norm_eps is {eps}; it must be 0 or more");
        ensure!(
            widest <= MAX_NORM_DIM,
            Unsupported,
            "a head has {widest} elements; with a norm it may have at most {MAX_NORM_DIM}"
        );
        Ok(())
    }

    fn rope_buffers(&self, rope: &Rope) -> impl Iterator<Item = Buffer> {
        let table = |name, rows| {
            Buffer::of_rows([name, "table_stride"], rows, rope.table_dtype, [self.table_rows(rope), rope.width / 2])
        };
        let weights = rope.norm.map(|QkNorm { weights: [q, k], dtype, width, .. }| {
            [("x_norm_weight", q), ("k_norm_weight", k)]
                .map(|(name, at)| Buffer::new(name, at, dtype, width).optional())
        });
        let tables = [
            table("cos", rope.cos),
            table("sin", rope.sin),
            Buffer::new("positions", rope.positions, DType::I32, self.tokens).optional(),
        ];
        tables.into_iter().chain(weights.into_iter().flatten())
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
        let side = |Pages { base, strides, .. }, heads, dim| Side { base, strides, heads, dim };
        let sides = [side(k, self.k.count, self.head_dim), side(v, self.v.count, self.value_dim)];
        let [keys, values] = Side::written(&sides, dtype, p.pages * self.tokens.min(1), p.page_size);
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
            keys,
            values,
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
        p.value_dim = self.value_dim as i32;
        p.q = self.q;
        p.k = self.k;
        p.v = self.v;
        if let Some(rope @ &Rope { cos, sin, positions, interleaved, high_precision, inverse, .. }) = self.rope.as_ref()
        {
            p.rotates = true;
            p.rotation = Rotation {
                cos,
                sin,
                positions,
                table_rows: self.table_rows(rope),
                offset: rope.offset as i32,
                width: rope.width as i32,
                f32_table: rope.table_dtype == DType::F32,
                interleaved,
                high_precision,
                inverse,
            };
            if let Some(QkNorm { weights, dtype, width, eps, weight_offset }) = rope.norm {
                p.norm =
                    HeadNorm { weights, width: width as i32, eps, weight_offset, f32_weights: dtype == DType::F32 };
            }
        }
        if let Some(Cache { dtype, pages, slot_mapping }) = self.cache {
            p.caches = true;
            p.cache = pages;
            p.cache_dtype = dtype;
            p.slot_mapping = slot_mapping;
            p.cache.iter_mut().filter(|side| side.strides[3] == 0).for_each(|side| side.strides[3] = 16 / dtype.size());
        }
        p
    }

    /// The threads on each head. cuda/rotary/unit.cuh has their layout.
    #[cfg(feature = "cuda")]
    fn units(&self, p: &RotaryParams) -> i64 {
        let units = |elements: i32| ceil_div(elements.into(), 32 / self.dtype.size());
        let Rotation { offset, width, .. } = p.rotation;
        let normalizes = p.norm.width > 0;
        let around = if p.caches || normalizes { units(offset) + units(p.head_dim - offset - width) } else { 0 };
        let of_values = if p.v.count > 0 { units(p.value_dim) } else { 0 };
        let most = (units(width) + around).max(of_values).max(1);
        if normalizes { (most as u64).next_power_of_two() as i64 } else { most }
    }
}

impl Operation for Rotary {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let q = self.q.count;
        let k = self.k.count;
        check_counts(&[("tokens", self.tokens), ("heads", q), ("heads of k", k)])?;
        for (name, dim) in [("head_dim", self.head_dim), ("value_dim", self.value_dim)] {
            check_counts(&[(name, dim)])?;
            ensure!(dim <= MAX_DIM, Unsupported, "{name} is {dim}; it may be at most {MAX_DIM}");
        }
        ensure!(q.max(k) <= MAX_HEADS, Unsupported, "there are {} heads; there may be at most {MAX_HEADS}", q.max(k));
        self.cache.iter().try_for_each(|cache| self.check_cache(cache))?;
        self.rope.iter().try_for_each(|rope| self.check_rope(rope))?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let heads = |[name, strides]: [&'static str; 2], heads: Heads, dim| {
            Buffer::new(name, heads.base, self.dtype, dim).along(strides, heads.token_stride, self.tokens).along(
                strides,
                heads.head_stride,
                heads.count,
            )
        };
        let Self { q, k, v, .. } = *self;
        let in_place = self.cache.is_none();
        let cache = self.cache.iter().flat_map(|cache| self.cache_buffers(cache));
        cache.chain(self.rope.iter().flat_map(|rope| self.rope_buffers(rope))).chain([
            heads(["x", "x_strides"], q, self.head_dim).written(),
            heads(["k", "k_strides"], k, self.head_dim).written_if(in_place),
            heads(["v", "v_strides"], v, self.value_dim),
        ])
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        with_float!(self.dtype, T => cpu::run::<T>(&self.params()));
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        use kernels::{general, unrolled};
        let mut p = self.params();
        let units = self.units(&p);
        let heads = p.q.count + p.k.count + p.v.count;
        let converts = p.caches && p.cache_dtype != self.dtype && p.cache_dtype.size() > 1;
        let is_plain = !converts && p.norm.width == 0 && (p.v.count == 0 || p.value_dim == p.head_dim);
        let unrolls = is_plain && p.tokens.saturating_mul(heads * units) > LATENCY_BOUND_THREADS;
        let variants = match (unrolls, p.rotates, p.caches) {
            (false, _, _) => &general::GENERAL,
            (true, _, false) => &unrolled::ROTATE,
            (true, false, true) => &unrolled::COPY,
            (true, true, true) => &unrolled::BOTH,
        };
        let (heads_per_thread, threads) =
            if unrolls { (HEADS_PER_THREAD, ROTARY_THREADS) } else { (1, GENERAL_THREADS) };
        p.units = units as i32;
        p.threads = units * ceil_div(heads, heads_per_thread.into());
        let grid = Grid::new([ceil_div(p.tokens * p.threads, threads.into()), 1, 1], threads);
        queue.launch(variants.of(self.dtype)?, grid, &p)
    }
}
