//! Copying pages and slots within a paged KV cache. It moves bytes, so the cache's type only gives their number.

pub mod params;

use crate::base::extent::{self, Axis};
use crate::base::{DType, Result};
#[cfg(feature = "cuda")]
use crate::call::GpuRun;
use crate::call::kv_cache::{self, Side};
use crate::call::rows::{Rowwise, for_each_row};
use crate::call::{Buffer, CpuRun, Operation};
#[cfg(feature = "cuda")]
use crate::runtime::Grid;
use crate::runtime::memory::Workspace;
use params::*;
use std::cmp::Reverse;

#[cfg(feature = "cuda")]
include_kernels!("cache_copy");

pub struct CacheCopy {
    pub dtype: DType,
    pub pages: i64,
    pub page_size: i64,
    /// The keys and the values. The latter have no heads if they are part of the former.
    pub sides: [Side; 2],
    pub whole_pages: bool,
    pub sequences: i64,
    pub copies: i64,
    pub sources: *const i32,
    pub destinations: *const i32,
}

impl CacheCopy {
    fn region(&self, side: &Side) -> Region {
        let size = self.dtype.size();
        let (run, all @ [page, head, slot, chunk]) = side.axes("", self.dtype, self.pages, self.page_size);
        let piece_bytes = extent::alignment(side.base.addr() | (run * size) as usize, size, &all);
        // The stride of an axis with one place may be anything.
        let bytes = |axis: Axis| if axis.length > 1 { axis.stride.wrapping_mul(size) } else { 0 };
        let mut axes = [head, Axis { length: if self.whole_pages { slot.length } else { 1 }, ..slot }, chunk];
        axes.sort_unstable_by_key(|axis| Reverse(axis.stride));
        let (lengths, run_pieces) = (axes.map(|axis| axis.length), run * size / piece_bytes);
        Region {
            base: side.base,
            page_stride: bytes(page),
            slot_stride: bytes(slot),
            lengths,
            strides: axes.map(bytes),
            run_pieces,
            piece_bytes,
            pieces: lengths.iter().fold(run_pieces, |pieces, &length| pieces.saturating_mul(length)),
        }
    }

    fn params(&self) -> CopyParams {
        let Self { pages, sequences, copies, sources, destinations, .. } = *self;
        let per_page = if self.whole_pages { 1 } else { self.page_size };
        let regions = self.sides.each_ref().map(|side| self.region(side));
        CopyParams { regions, pages, per_page, sequences, copies, sources, destinations }
    }
}

/// # Safety
/// As for [`Operation::on_cpu`], and `copy` is one of the call's.
unsafe fn copy_on_cpu(p: &CopyParams, copy: i64) {
    let [source, destination] = [p.sources, p.destinations].map(|indices| i64::from(*indices.add(copy as usize)));
    if [source, destination].iter().any(|&index| index < 0 || index / p.per_page >= p.pages) {
        return;
    }
    for region in p.regions.iter().filter(|region| region.pieces > 0) {
        let start = |index: i64| index / p.per_page * region.page_stride + index % p.per_page * region.slot_stride;
        let [from, to] = [source, destination].map(|index| region.base.add(start(index) as usize));
        let offsets = |axis: usize| (0..region.lengths[axis]).map(move |at| at * region.strides[axis]);
        for offset in offsets(0).flat_map(|a| offsets(1).flat_map(move |b| offsets(2).map(move |c| a + b + c))) {
            let bytes = region.run_pieces * region.piece_bytes;
            to.add(offset as usize).copy_from(from.add(offset as usize), bytes as usize);
        }
    }
}

impl Operation for CacheCopy {
    type Problem = Rowwise;

    fn problem(&self, _: Workspace) -> Result<Rowwise> {
        let Self { sides: [k, v], sequences, copies, .. } = *self;
        extent::check_counts(&[("heads", k.heads), ("head_dim", k.dim), ("value_dim", v.dim)])?;
        kv_cache::check(self.dtype, [self.pages, self.page_size, 0], k.dim, k.strides[3], [std::ptr::null(); 2])?;
        extent::check_counts(&[("sequences", sequences), ("copies", copies)])?;
        let slot = extent::product("heads x head_dim", k.heads, k.dim.max(v.dim))?;
        let each = extent::product("a copy's size", slot, if self.whole_pages { self.page_size } else { 1 })?;
        extent::product("all copies' size", extent::product("sequences x copies", sequences, copies)?, each)?;
        Ok(Rowwise)
    }

    fn buffers(&self, _: &Rowwise) -> impl IntoIterator<Item = Buffer> {
        let count = self.sequences * self.copies;
        let [k, v] = Side::written(&self.sides, self.dtype, self.pages * count.min(1), self.page_size);
        let indices = |name, at| Buffer::new(name, at, DType::I32, count);
        [k, v, indices("sources", self.sources), indices("destinations", self.destinations)]
    }

    unsafe fn on_cpu(&self, _: CpuRun<Rowwise>) -> Result<()> {
        let params = self.params();
        for_each_row(&params, [self.sequences, self.copies * params.regions[0].pieces], |p, sequence| {
            (0..p.copies).for_each(|copy| copy_on_cpu(p, sequence * p.copies + copy));
        });
        Ok(())
    }

    #[cfg(feature = "cuda")]
    unsafe fn on_gpu(&self, GpuRun { queue, .. }: GpuRun<Rowwise>) -> Result<()> {
        let p = self.params();
        let [k, v] = p.regions.map(|region| region.pieces);
        let blocks = extent::ceil_div(p.sequences * k.max(v), COPY_THREADS.into());
        queue.launch(&kernels::pieces::COPY, Grid::new([blocks, 1 + v.min(1), 1], COPY_THREADS), &p)
    }
}
