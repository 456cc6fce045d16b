//! The rules of a paged KV cache, which hold for those who write it and those who read it.

use super::buffer::Buffer;
use crate::base::extent::{Axis, check_counts};
use crate::base::{DType, Result};

/// A cache's keys or its values.
#[derive(Clone, Copy)]
pub struct Side {
    pub base: *mut u8,
    /// Of the page, the head, the slot and the chunk. The last is 0 if a head's elements are all adjacent.
    pub strides: [i64; 4],
    pub heads: i64,
    pub dim: i64,
}

impl Side {
    /// The length of its runs of adjacent elements, and the axes of `strides`.
    pub fn axes(&self, stride_name: &'static str, dtype: DType, pages: i64, page_size: i64) -> (i64, [Axis; 4]) {
        let chunk = 16 / dtype.size();
        let (run, chunks) = if self.strides[3] == 0 { (self.dim, 1) } else { (chunk, self.dim / chunk) };
        let lengths = [pages, self.heads, page_size, chunks];
        (run, std::array::from_fn(|i| Axis::new(stride_name, self.strides[i], lengths[i])))
    }

    /// The keys and the values, as a call's outputs.
    pub fn written([k, v]: &[Self; 2], dtype: DType, pages: i64, page_size: i64) -> [Buffer; 2] {
        [(k, "cache.k", "cache.k_strides"), (v, "cache.v", "cache.v_strides")].map(|(side, name, stride_name)| {
            let (run, axes) = side.axes(stride_name, dtype, pages, page_size);
            Buffer::new(name, side.base, dtype, run).over(axes).written()
        })
    }
}

/// `scales` are those of the keys and the values.
pub fn check(
    dtype: DType,
    [pages, page_size, table_pages]: [i64; 3],
    head_dim: i64,
    k_chunk_stride: i64,
    scales: [*const f32; 2],
) -> Result<()> {
    check_counts(&[("pages", pages), ("page_size", page_size), ("table_pages", table_pages)])?;
    ensure!(page_size > 0, InvalidArgument, "page_size is 0; it must be at least 1");
    let chunk = 16 / dtype.size();
    ensure!(
        k_chunk_stride == 0 || head_dim % chunk == 0,
        InvalidArgument,
        "head_dim is {head_dim}; with k_chunk_stride it must be a multiple of {chunk}"
    );
    for (name, scale) in ["k_scale", "v_scale"].into_iter().zip(scales) {
        ensure!(
            scale.is_null() || dtype.size() == 1,
            InvalidArgument,
            "{name} is not NULL; only an FP8 cache has scales"
        );
    }
    Ok(())
}
