//! Decodes integer codes with a scale and a zero point for each group: `f32(q - z) * s`, which is exact for a 16-bit s.

use crate::base::{DType, Float};
use crate::format::FusedDecoder;
use crate::format::matrix::{Destination, Matrix, Span, read};
use crate::format::params::Scaling;
use crate::format::plane::Plane;
use crate::format::traits::{Blocks, Packing, Repacking, Traits, Zero};
use crate::runtime::cpu::Isa;

/// Where a format keeps its codes and its groups. Rows and columns are the stored matrix's. Mark the methods
/// `#[inline(always)]`, so that they are compiled for each instruction set.
pub trait Integers {
    /// # Safety
    /// The weight has this value.
    unsafe fn code(matrix: &Matrix, row: usize, col: usize) -> i32;

    /// The scale and the zero point.
    ///
    /// # Safety
    /// The weight has this row and this group.
    unsafe fn group(matrix: &Matrix, row: usize, group: usize) -> (f32, i32);
}

/// For codes in words.
pub const fn traits<F: Integers>(packing: Packing) -> Traits {
    Traits {
        packing,
        blocks: Blocks::Groups,
        scale_dtypes: &[DType::F16, DType::BF16, DType::F32],
        nests: false,
        other_planes: &[Plane::Zeros, Plane::GroupIndex],
        tensor_scale_divides: false,
        factor: 1.0,
        table: &[],
        decode: decode::<F>,
        unpacker: None,
        fused: &[],
        repacking: Some(Repacking {
            bits: 0,
            zero: Zero::Middle,
            blocksize: 0,
            scaling: Scaling::Plain,
            scale_dtype: None,
            fused: &[
                FusedDecoder::Super2,
                FusedDecoder::Super3,
                FusedDecoder::Group4,
                FusedDecoder::Block4,
                FusedDecoder::Signed8,
            ],
        }),
        encoder: None,
    }
}

/// Field `index` of a run of them, counted from the lowest bit of `word(0)`.
#[inline(always)]
pub fn field(word: impl Fn(usize) -> u32, index: usize, bits: i32) -> i32 {
    let first_bit = index.wrapping_mul(bits as usize);
    let shift = first_bit as u32 % 32;
    let mut fields = word(first_bit / 32) >> shift;
    if shift.wrapping_add(bits as u32) > 32 {
        fields |= word(first_bit / 32 + 1) << (32 - shift);
    }
    (fields & !u32::MAX.wrapping_shl(bits as u32)) as i32
}

/// A word of a plane whose rows are `pitch` words apart.
///
/// # Safety
/// The plane has it.
#[inline(always)]
pub unsafe fn word(plane: *const u8, row: usize, pitch: usize, col: usize) -> u32 {
    read(plane, row.wrapping_mul(pitch).wrapping_add(col))
}

/// # Safety
/// As for a `Decode`, and the weight is of `F`.
pub unsafe fn decode<F: Integers>(matrix: &Matrix, span: Span, to: Destination, isa: Isa) {
    with_float!(to.dtype, T => with_isa!(isa, decode_to::<F, T>(matrix, span, to.pointer.cast())))
}

/// # Safety
/// As for [`decode`].
#[inline(always)]
unsafe fn decode_to<F: Integers, T: Float>(matrix: &Matrix, span: Span, out: *mut T) {
    let p = *matrix.params;
    let matrix = matrix.over(&p);
    let row = (p.row_offset + span.row) as usize;
    let first = (p.col_offset + span.col) as usize;
    let end = first + span.count;
    let blocksize = p.blocksize as usize;
    let mut start = first;
    while start < end {
        let (group, group_end) = match matrix.indexed(start, p.scale_cols) {
            Some(group) => (group, start + 1),
            None => (start / blocksize, end.min((start / blocksize + 1) * blocksize)),
        };
        let (scale, zero) = F::group(&matrix, row, group);
        for col in start..group_end {
            let product = F::code(&matrix, row, col).wrapping_sub(zero) as f32 * scale;
            out.add(col.wrapping_sub(first)).write_unaligned(T::narrow(product * p.factor));
        }
        start = group_end;
    }
}
