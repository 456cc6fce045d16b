//! What the integer and GGUF formats are repacked into for the fused matmul kernels: row-major planes of the same codes
//! and scales. It is no file format, and may change in any release.
//!
//! | Plane | Holds |
//! |---|---|
//! | Data | The codes, as below |
//! | Scales | Each block's scale, as [`Scaling`] says |
//! | Zeros | Each block's f16 minimum, or its zero point less half the codes' range |
//! | NestedScales | Each super-block's d and dmin |
//! | GroupIndex | If the columns are sorted by group: each column's place, and then each place's column |
//!
//! Codes of 8 bits are signed bytes, and those that index a table are nibbles, the even value in the low one. The others
//! are split into bit planes of 4, 2 and 1 bits, from the lowest bits up, as their width requires. A record has 256 codes
//! in 16-byte pieces: 8 of the plane of 4 bits, then 4 of that of 2, then 2 of that of 1.
//!
//! A chunk is 32 codes. Word q of a piece has codes 8q to 8q + 7 of one, two or four chunks, the even ones in its low
//! half. So one rotation and one mask give a pair of adjacent codes, each in its own half:
//!
//! ```text
//! bits      0        4        8        12       | 16 to 31
//! 4 bits    |   0    |   2    |   4    |   6    | likewise 1, 3, 5, 7
//! 2 bits    | 0    2   4    6 | the next chunk's|
//! 1 bit     |0 2 4 6 | and the next three's     |
//! ```

use super::matrix::{Destination, Matrix, Span, read};
use super::params::{SUPER_BLOCK, Scaling};
use super::plane::Plane;
use super::traits::{Blocks, Packing, Traits};
use crate::base::{DType, Float};
use crate::runtime::cpu::Isa;
use half::f16;

pub const TRAITS: Traits = Traits {
    packing: Packing::Repacked,
    blocks: Blocks::Groups,
    scale_dtypes: &[DType::F16, DType::BF16, DType::F32, DType::I8, DType::I16],
    nests: false,
    other_planes: &[Plane::Zeros, Plane::GroupIndex],
    tensor_scale_divides: false,
    factor: 1.0,
    table: &[],
    decode,
    unpacker: None,
    fused: &[],
    repacking: None,
    encoder: None,
};

/// Only GPUs repack, so this serves a weight that has been copied back, and need not be fast.
///
/// # Safety
/// As for a `Decode`.
unsafe fn decode(matrix: &Matrix, span: Span, to: Destination, _: Isa) {
    let p = matrix.params;
    let row = (p.row_offset + span.row) as usize;
    for i in 0..span.count {
        let col = (p.col_offset + span.col) as usize + i;
        let place = matrix.indexed(col, p.stored_cols).unwrap_or(col);
        to.dtype.write(to.pointer, i, value(matrix, row, place));
    }
}

/// # Safety
/// The weight has this stored row and place.
unsafe fn code(matrix: &Matrix, row: usize, place: usize) -> u32 {
    let p = matrix.params;
    let codes = matrix.data.add(4 * row * p.row_words as usize);
    let bits = p.bits as usize;
    if bits == 8 {
        return u32::from(read::<u8>(codes, place) ^ 0x80);
    }
    if p.has_table {
        return u32::from(read::<u8>(codes, place / 2) >> (place % 2 * 4) & 15);
    }
    let record = SUPER_BLOCK as usize;
    let chunk = place % record / 32;
    let widths = [4, 2, 1].into_iter().filter(|width| bits & width != 0);
    let plane = |width: usize| {
        let bits_below = bits & !(2 * width - 1);
        let chunks_per_piece = 4 / width;
        let piece = place / record * 2 * bits + 2 * bits_below + chunk / chunks_per_piece;
        let word: u32 = read(codes, 4 * piece + place % 32 / 8);
        let shift = place % 2 * 16 + (chunk % chunks_per_piece * 4 + place % 8 / 2) * width;
        (word >> shift & ((1 << width) - 1)) << bits_below
    };
    widths.map(plane).sum()
}

/// # Safety
/// As for [`code`].
unsafe fn value(matrix: &Matrix, row: usize, place: usize) -> f32 {
    let p = matrix.params;
    let block = row * p.scale_cols as usize + place / p.blocksize as usize;
    let code = code(matrix, row, place);
    let byte = |plane, dtype: DType, which| read::<u8>(plane, block * dtype.size() as usize + which);
    let scale_byte = |which| byte(matrix.scales, p.scale_dtype, which);
    let has_zero_point = p.scaling == Scaling::Plain && !p.zeros.is_null();
    let zero_point = if has_zero_point { byte(matrix.zeros, p.zero_dtype, 0) as i8 } else { 0 };
    let q = if p.has_table { p.nibbles[code as usize] } else { (code as i32 - p.zero - i32::from(zero_point)) as f32 };
    let super_block = || read::<[f16; 2]>(matrix.nested_scales, block >> p.nested_shift).map(Float::widen);
    let with_minimum = |scale: u8, minimum: u8| {
        let [d, dmin] = super_block();
        d * f32::from(scale) * q - dmin * f32::from(minimum)
    };
    match p.scaling {
        Scaling::Plain => matrix.scale(block) * q,
        Scaling::Minimum => matrix.scale(block) * q + read::<f16>(matrix.zeros, block).widen(),
        Scaling::Super => super_block()[0] * f32::from(scale_byte(0) as i8) * q,
        Scaling::SuperMinimum => with_minimum(scale_byte(0), scale_byte(1)),
        Scaling::SuperNibbles => with_minimum(scale_byte(0) & 15, scale_byte(0) >> 4),
    }
}
