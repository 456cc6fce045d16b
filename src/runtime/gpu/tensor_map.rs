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
pub struct Tiles<const AXES: usize = 2> {
    /// Aligned to 16 bytes, as the pitches are.
    pub base: *const u8,
    /// 1 or 2.
    pub element_size: i64,
    pub run: i64,
    /// The rows, the matrices, and perhaps stacks of those: how many there are, and the bytes between them.
    pub extents: [i64; AXES],
    pub pitches: [i64; AXES],
    pub tile_rows: i64,
}

impl<const AXES: usize> Tiles<AXES> {
    /// For runs of `run` adjacent elements along the axes, from the rows out. An axis with a stride of 0 gets a
    /// length of 1.
    pub fn new(base: *const u8, element_size: i64, run: i64, axes: [Axis; AXES], tile_rows: i64) -> Self {
        let extents = axes.map(|axis| if axis.stride == 0 { 1 } else { axis.length });
        let pitches = std::array::from_fn(|i| if extents[i] > 1 { axes[i].stride * element_size } else { 16 });
        Self { base, element_size, run, extents, pitches, tile_rows }
    }
}

impl Tiles {
    /// A map whose address, extents and pitch a kernel replaces. `base` is any aligned address.
    pub fn pattern(base: *const u8, element_size: i64, tile_rows: i64) -> Self {
        Self { base, element_size, run: 1, extents: [1; 2], pitches: [16; 2], tile_rows }
    }
}

/// The queue is proof that the driver has started and that a context is current.
pub fn encode_tensor_map<const AXES: usize>(_queue: &Queue, tiles: &Tiles<AXES>) -> Result<[u64; 16]> {
    let dtype = if tiles.element_size == 1 { CU_TENSOR_MAP_DATA_TYPE_UINT8 } else { CU_TENSOR_MAP_DATA_TYPE_UINT16 };
    let mut extents = [tiles.run as u64; 5];
    extents[1..=AXES].copy_from_slice(&tiles.extents.map(|extent| extent as u64));
    let pitches = tiles.pitches.map(|pitch| pitch as u64);
    let tile = [(128 / tiles.element_size) as u32, tiles.tile_rows as u32, 1, 1, 1];
    let mut map = MaybeUninit::<CUtensorMap>::zeroed();
    // SAFETY: each array is as long as the rank asks for, `base` is only recorded, and the map is 128 plain bytes.
    unsafe {
        cu!(cuTensorMapEncodeTiled(
            map.as_mut_ptr(),
            dtype,
            AXES as u32 + 1,
            tiles.base.cast_mut().cast(),
            extents.as_ptr(),
            pitches.as_ptr(),
            tile.as_ptr(),
            [1; 5].as_ptr(),
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_SWIZZLE_128B,
            CU_TENSOR_MAP_L2_PROMOTION_NONE,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        ))?;
        Ok(map.as_ptr().cast::<[u64; 16]>().read())
    }
}
