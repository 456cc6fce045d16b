//! bitsandbytes' blockwise 8-bit: an entry of the weight's own sorted table, times a block's absmax.

use super::common::absmax;
use super::common::planar::{self, Codes};
use super::fused::FusedDecoder;
use super::matrix::{Destination, Matrix, Span};
use super::params::Cells;
use super::plane::Plane;
use super::traits::{BlockEncoder, Blocks, EncodedBlocks, Encoder, Packing, Traits};
use crate::base::DType;
use crate::runtime::cpu::Isa;

pub const TRAITS: Traits = Traits {
    packing: Packing::Bytes,
    blocks: Blocks::Flat,
    scale_dtypes: &[DType::F32],
    nests: true,
    other_planes: &[Plane::Code],
    tensor_scale_divides: false,
    factor: 1.0,
    table: &absmax::DYNAMIC_TABLE,
    decode,
    unpacker: None,
    fused: &[FusedDecoder::Table8],
    repacking: None,
    encoder: Some(Encoder::Blocks(BlockEncoder {
        encode,
        cells: Cells::UNUSED,
        tensor_scale_divisor: None,
        can_round_scales_up: false,
    })),
};

/// # Safety
/// As for a `Decode`.
unsafe fn decode(matrix: &Matrix, span: Span, to: Destination, isa: Isa) {
    planar::decode(Codes::Indices, matrix, span, to, isa);
}

/// # Safety
/// As for `BlockEncoder::encode`.
unsafe fn encode(values: &mut [f32], to: &EncodedBlocks, isa: Isa) {
    let table = to.params.code.cast::<[f32; 256]>().read_unaligned();
    with_isa!(isa, {
        absmax::normalize(values, to);
        for (i, &value) in values.iter().enumerate() {
            *to.data.add(i) = nearest(&table, value);
        }
    });
}

/// The index of the nearest entry, the even one on a tie. NaN counts as zero.
#[inline(always)]
fn nearest(table: &[f32; 256], value: f32) -> u8 {
    let value = if value.is_nan() { 0.0 } else { value };
    let entry = |index: u8| table[usize::from(index)];
    let mut below = 0;
    for bit in [128, 64, 32, 16, 8, 4, 2, 1] {
        below |= bit * u8::from(entry(below | bit) <= value);
    }
    let above = below.saturating_add(1);
    let (down, up) = (value - entry(below), entry(above) - value);
    std::hint::select_unpredictable((up < down) | (up == down) & (above % 2 == 0), above, below)
}
