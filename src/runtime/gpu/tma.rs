//! Encodes tensor maps, the descriptors that TMA reads.

use super::queue::Queue;
use crate::base::Result;
use crate::base::extent::Axis;
use crate::runtime::tensor_map::params::TensorMap;
use cudarc::driver::sys::CUtensorMap;
use cudarc::driver::sys::CUtensorMapDataType::{
    CU_TENSOR_MAP_DATA_TYPE_TFLOAT32, CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
};
use cudarc::driver::sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
use cudarc::driver::sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
use cudarc::driver::sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE;
use cudarc::driver::sys::CUtensorMapSwizzle::{self, CU_TENSOR_MAP_SWIZZLE_64B, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_SWIZZLE_NONE};
use std::mem::MaybeUninit;

const SWIZZLE_BYTES: i64 = 128;

/// A stack of matrices, moved in boxes of `box_rows` by 128 bytes, with the 128-byte swizzle. What lies outside reads as zero.
pub struct TmaTensor<const AXES: usize = 2> {
    /// Aligned to 16 bytes, as the pitches are.
    pub base: *const u8,
    /// 1, 2, or 4 for floats that are to be rounded to TF32 as they load.
    pub element_size: i64,
    pub run: i64,
    /// The rows, the matrices, and perhaps stacks of those: how many there are, and the bytes between them.
    pub extents: [i64; AXES],
    pub pitches: [i64; AXES],
    pub box_rows: i64,
}

impl<const AXES: usize> TmaTensor<AXES> {
    /// For runs of `run` adjacent elements along the axes, from the rows out. An axis with a stride of 0 gets a
    /// length of 1.
    pub fn new(base: *const u8, element_size: i64, run: i64, axes: [Axis; AXES], box_rows: i64) -> Self {
        let extents = axes.map(|axis| if axis.stride == 0 { 1 } else { axis.length });
        let pitches = std::array::from_fn(|i| if extents[i] > 1 { axes[i].stride * element_size } else { 16 });
        Self { base, element_size, run, extents, pitches, box_rows }
    }
}

impl TmaTensor {
    /// A map whose address, extents and pitch a kernel replaces. `base` is any aligned address.
    pub fn template(base: *const u8, element_size: i64, box_rows: i64) -> Self {
        Self { base, element_size, run: 1, extents: [1; 2], pitches: [16; 2], box_rows }
    }
}

impl Queue {
    /// A method, because it needs the driver started and a context current.
    pub fn encode_tensor_map<const AXES: usize>(&self, tensor: &TmaTensor<AXES>) -> Result<TensorMap> {
        self.encode_tensor_map_in_boxes_of(SWIZZLE_BYTES, tensor)
    }

    /// The same with boxes `box_bytes` wide, a multiple of 16. Those of another width than the swizzle's have none.
    pub fn encode_tensor_map_in_boxes_of<const AXES: usize>(
        &self,
        box_bytes: i64,
        tensor: &TmaTensor<AXES>,
    ) -> Result<TensorMap> {
        self.encode(box_bytes, 1, tensor)
    }

    /// The same with boxes that take their rows from each of `box_matrices` matrices.
    pub fn encode_tensor_map_in_stacks_of<const AXES: usize>(
        &self,
        box_matrices: i64,
        tensor: &TmaTensor<AXES>,
    ) -> Result<TensorMap> {
        self.encode(SWIZZLE_BYTES, box_matrices, tensor)
    }

    fn encode<const AXES: usize>(&self, box_bytes: i64, box_matrices: i64, tensor: &TmaTensor<AXES>) -> Result<TensorMap> {
        let swizzle = if box_bytes == SWIZZLE_BYTES { CU_TENSOR_MAP_SWIZZLE_128B } else { CU_TENSOR_MAP_SWIZZLE_NONE };
        self.encode(box_bytes, swizzle, tensor)
    }

    /// The same with boxes 64 bytes wide, in the 64-byte swizzle.
    pub fn encode_tensor_map_in_half_swizzle(&self, tensor: &TmaTensor) -> Result<TensorMap> {
        self.encode(SWIZZLE_BYTES / 2, CU_TENSOR_MAP_SWIZZLE_64B, tensor)
    }

    fn encode<const AXES: usize>(
        &self,
        box_bytes: i64,
        swizzle: CUtensorMapSwizzle,
        tensor: &TmaTensor<AXES>,
    ) -> Result<TensorMap> {
        let dtype = match tensor.element_size {
            1 => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            2 => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            _ => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        };
        let mut extents = [tensor.run as u64; 5];
        extents[1..=AXES].copy_from_slice(&tensor.extents.map(|extent| extent as u64));
        let pitches = tensor.pitches.map(|pitch| pitch as u64);
        let box_shape = [(box_bytes / tensor.element_size) as u32, tensor.box_rows as u32, box_matrices as u32, 1, 1];
        let mut map = MaybeUninit::<CUtensorMap>::zeroed();
        // SAFETY: each array is as long as the rank asks for, `base` is only recorded, and the map is 128 plain bytes.
        unsafe {
            cu!(cuTensorMapEncodeTiled(
                map.as_mut_ptr(),
                dtype,
                AXES as u32 + 1,
                tensor.base.cast_mut().cast(),
                extents.as_ptr(),
                pitches.as_ptr(),
                box_shape.as_ptr(),
                [1; 5].as_ptr(),
                CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                CU_TENSOR_MAP_L2_PROMOTION_NONE,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ))?;
            Ok(TensorMap { opaque: map.as_ptr().cast::<[u64; 16]>().read() })
        }
    }
}
