//! One expert of a weight in host memory, as the CPU's decoders see it. A mapped checkpoint may be at any address, so
//! every read is unaligned.

use super::params::WeightParams;
use crate::base::minifloat::{E4M3, E8M0, from_e8m0};
use crate::base::{DType, Float};
use crate::runtime::cpu::simd::{Simd, Vector};
use half::{bf16, f16};

#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub params: &'a WeightParams,
    pub data: *const u8,
    pub scales: *const u8,
    pub nested_scales: *const u8,
    pub zeros: *const u8,
    group_index: *const u8,
    scalar: f32,
}

/// `count` values from the view's (`row`, `col`). Unless blocks are tiles, they may go on into the next stored rows.
#[derive(Clone, Copy)]
pub struct Span {
    pub row: i64,
    pub col: i64,
    pub count: usize,
}

/// Where decoded values go.
#[derive(Clone, Copy)]
pub struct Destination {
    pub pointer: *mut u8,
    /// f32, f16 or bf16.
    pub dtype: DType,
    /// Asks for non-temporal stores, which suit an output too large for the cache.
    pub non_temporal: bool,
}

/// # Safety
/// `base` covers element `index`.
#[inline(always)]
pub unsafe fn read<T>(base: *const u8, index: usize) -> T {
    base.cast::<T>().add(index).read_unaligned()
}

impl<'a> Matrix<'a> {
    /// # Safety
    /// `params` is of a checked weight in host memory that has this expert, and outlives the result.
    pub unsafe fn new(params: &'a WeightParams, expert: i64) -> Self {
        let part = |base: *const u8, pitch: i64| base.wrapping_add((expert * pitch) as usize);
        Self {
            params,
            data: part(params.data, params.data_pitch),
            scales: part(params.scales, params.scales_pitch),
            nested_scales: part(params.nested_scales, params.nested_scales_pitch),
            zeros: part(params.zeros, params.zeros_pitch),
            group_index: part(params.group_index, params.group_index_pitch),
            scalar: if params.scalar.is_null() { 0.0 } else { read(part(params.scalar, params.scalar_pitch), 0) },
        }
    }

    /// The index of a span's first value in the flattened stored matrix.
    #[inline(always)]
    pub fn index(&self, span: Span) -> usize {
        let p = self.params;
        ((p.row_offset + span.row) * p.stored_cols + p.col_offset + span.col) as usize
    }

    /// A stored column's entry in the group index, if there is one, kept below `limit`.
    ///
    /// # Safety
    /// The weight has this column.
    #[inline(always)]
    pub unsafe fn indexed(&self, col: usize, limit: i64) -> Option<usize> {
        (!self.group_index.is_null()).then(|| (read::<u32>(self.group_index, col) as usize).min(limit as usize - 1))
    }

    /// The same expert over a copy of the parameters, which writes through raw pointers cannot be thought to change.
    #[inline(always)]
    pub fn over<'b>(&self, params: &'b WeightParams) -> Matrix<'b> {
        Matrix { params, ..*self }
    }

    /// # Safety
    /// The weight has a plane of scales, with this block.
    #[inline(always)]
    pub unsafe fn scale(&self, block: usize) -> f32 {
        let byte = || read::<u8>(self.scales, block);
        match self.params.scale_dtype {
            DType::F32 => read(self.scales, block),
            DType::F16 => read::<f16>(self.scales, block).widen(),
            DType::BF16 => read::<bf16>(self.scales, block).widen(),
            DType::E8M0 => from_e8m0(byte()),
            DType::E4M3 if self.params.tensor_scale_divides => E4M3[usize::from(byte())] / self.scalar,
            DType::E4M3 => E4M3[usize::from(byte())] * self.scalar,
            DType::U8 => {
                let second_level: f32 = read(self.nested_scales, block >> (self.params.nested_shift & 63));
                read::<f32>(self.params.nested_code.cast(), byte().into()) * second_level + self.scalar
            }
            _ => unreachable!("no format has such scales"),
        }
    }

    /// [`Self::scale`] for each lane, of blocks that are `stride` apart.
    ///
    /// # Safety
    /// The weight has those blocks, and this CPU supports `S`.
    #[inline(always)]
    pub unsafe fn scales<S: Simd>(&self, first: usize, stride: usize) -> S::F32 {
        let p = self.params;
        let block = |lane: usize| first.wrapping_add(lane.wrapping_mul(stride));
        let byte = |lane| read::<u8>(self.scales, block(lane));
        let scalar = S::splat_f32(self.scalar);
        match p.scale_dtype {
            DType::F32 => S::from_bits(S::load_column(self.scales.add(first.wrapping_mul(4)), stride.wrapping_mul(4))),
            DType::E8M0 => S::gather_f32(|lane| E8M0[usize::from(byte(lane))]),
            DType::E4M3 if p.tensor_scale_divides => S::gather_f32(|lane| E4M3[usize::from(byte(lane))] / self.scalar),
            DType::E4M3 => S::mul_f32(S::gather_f32(|lane| E4M3[usize::from(byte(lane))]), scalar),
            DType::U8 => {
                let second_level = S::gather_f32(|lane| read(self.nested_scales, block(lane) >> (p.nested_shift & 63)));
                S::mul_f32(S::gather_f32(|lane| read(p.nested_code.cast(), byte(lane).into())), second_level)
                    .add(scalar)
            }
            _ => S::gather_f32(|lane| self.scale(block(lane))),
        }
    }
}
