//! The rules of a paged KV cache, which hold for those who write it and those who read it.

use crate::base::extent::check_counts;
use crate::base::{DType, Result};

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
