//! Descriptors for Hopper's tensor copy engine (TMA).

use super::Queue;
use crate::base::Result;
use crate::base::extent::Axis;
use cudarc::driver::sys::CUtensorMap;
use cudarc::driver::sys::CUtensorMapDataType::{CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16};
use cudarc::driver::sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
use cudarc::driver::sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
use cudarc::driver::sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE;
use cudarc::driver::sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B;
use std::mem::MaybeUninit;

/// A stack of matrices, read in tiles of `tile_rows` by 128 bytes that land swizzled. What lies outside reads as zero.
pub struct Tiles {
    /// Aligned to 16 bytes, as both pitches are.
    pub base: *const u8,
    /// 1 or 2.
    pub element_size: i64,
    /// Columns, rows and matrices.
    pub extents: [i64; 3],
    /// Bytes between rows, and between matrices.
    pub pitches: [i64; 2],
    pub tile_rows: i64,
}

impl Tiles {
    /// For runs of `run` adjacent elements along the axes of the rows and the matrices. An axis with a stride of 0 gets a
    /// length of 1.
    pub fn new(base: *const u8, element_size: i64, run: i64, axes: [Axis; 2], tile_rows: i64) -> Self {
        let [rows, matrices] = axes.map(|axis| if axis.stride == 0 { 1 } else { axis.length });
        let pitch = |axis: Axis, length| if length > 1 { axis.stride * element_size } else { 16 };
        let pitches = [pitch(axes[0], rows), pitch(axes[1], matrices)];
        Self { base, element_size, extents: [run, rows, matrices], pitches, tile_rows }
    }

    /// A map whose address, extents and pitch a kernel replaces. `base` is any aligned address.
    pub fn pattern(base: *const u8, element_size: i64, tile_rows: i64) -> Self {
        Self { base, element_size, extents: [1; 3], pitches: [16; 2], tile_rows }
    }
}

/// The queue is proof that the driver has started and that a context is current.
pub fn encode_tensor_map(_queue: &Queue, tiles: &Tiles) -> Result<[u64; 16]> {
    let dtype = if tiles.element_size == 1 { CU_TENSOR_MAP_DATA_TYPE_UINT8 } else { CU_TENSOR_MAP_DATA_TYPE_UINT16 };
    let extents = tiles.extents.map(|extent| extent as u64);
    let pitches = tiles.pitches.map(|pitch| pitch as u64);
    let tile = [(128 / tiles.element_size) as u32, tiles.tile_rows as u32, 1];
    let mut map = MaybeUninit::<CUtensorMap>::zeroed();
    // SAFETY: each array has the length that rank 3 asks for, `base` is only recorded, and the map is 128 plain bytes.
    unsafe {
        cu!(cuTensorMapEncodeTiled(
            map.as_mut_ptr(),
            dtype,
            3,
            tiles.base.cast_mut().cast(),
            extents.as_ptr(),
            pitches.as_ptr(),
            tile.as_ptr(),
            [1; 3].as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_NONE,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))?;
        Ok(map.as_ptr().cast::<[u64; 16]>().read())
    }
}
