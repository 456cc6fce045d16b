//! compressed-tensors' int-quantized weights: signed bytes, with a scale and perhaps a zero point for each tile.

use super::common::group_strip::Groups;
use super::common::groups::{self, Integers};
use super::fused::FusedDecoder;
use super::matrix::{Matrix, read};
use super::params::WeightParams;
use super::plane::Plane;
use super::strip::{Codes, Coding, Rows, Unpacker};
use super::traits::{Encoder, GroupEncoder, Packing, Traits};
use crate::runtime::cpu::simd::Simd;

pub const TRAITS: Traits = Traits {
    other_planes: &[Plane::Zeros],
    fused: &[FusedDecoder::Signed8],
    repacking: None,
    encoder: Some(Encoder::Groups(GroupEncoder { signed_bytes: true })),
    unpacker: Unpacker::of::<CtInt8>(),
    ..groups::traits::<CtInt8>(Packing::Bytes)
};

pub struct CtInt8;

impl Integers for CtInt8 {
    #[inline(always)]
    unsafe fn code(matrix: &Matrix, row: usize, col: usize) -> i32 {
        read::<i8>(matrix.data, row.wrapping_mul(matrix.params.stored_cols as usize).wrapping_add(col)).into()
    }

    #[inline(always)]
    unsafe fn group(matrix: &Matrix, row: usize, group: usize) -> (f32, i32) {
        let p = matrix.params;
        let tile = row / p.block_rows as usize * p.scale_cols as usize + group;
        (matrix.scale(tile), if matrix.zeros.is_null() { 0 } else { read::<i8>(matrix.zeros, tile).into() })
    }
}

impl Groups for CtInt8 {
    const ONLY: Option<Coding> = Some(Coding::SIGNED_BYTES);

    fn coding(p: &WeightParams, _: i64) -> Option<Coding> {
        p.zeros.is_null().then_some(Coding::SIGNED_BYTES)
    }

    #[inline(always)]
    unsafe fn codes<S: Simd>(matrix: &Matrix, _: &Coding, row: usize, col: usize) -> Codes<S> {
        let stride = matrix.params.stored_cols as usize;
        Rows { first: matrix.data.add(row * stride + col), stride }.words::<S, 8>()
    }
}
