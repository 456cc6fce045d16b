//! bitsandbytes' FP4, which is not E2M1: a sign and 8 magnitudes, times a block's absmax.

use super::common::codebook::{Codebook, from_bits, with_signs};
use super::common::{absmax, cells, nibble_strip, planar};
use super::fused::FusedDecoder;
use super::params::Cells;
use super::strip::Unpacker;
use super::traits::{BlockEncoder, Blocks, EncodedBlocks, Encoder, Packing, Traits};
use crate::base::DType;
use crate::runtime::cpu::Isa;

pub const TRAITS: Traits = Traits {
    packing: Packing::Nibbles { high_first: CODEBOOK.high_first },
    blocks: Blocks::Flat,
    scale_dtypes: &[DType::F32],
    nests: true,
    other_planes: &[],
    tensor_scale_divides: false,
    factor: 1.0,
    table: &CODEBOOK.values,
    decode: planar::decode_nibbles,
    unpacker: Unpacker::of::<nibble_strip::Absmax>(),
    fused: &[FusedDecoder::Absmax, FusedDecoder::Nested, FusedDecoder::Per32],
    repacking: None,
    encoder: Some(Encoder::Blocks(BlockEncoder {
        encode,
        cells: CELLS,
        tensor_scale_divisor: None,
        can_round_scales_up: false,
    })),
};

/// Its thresholds are bitsandbytes' decimal literals, five of which miss the midpoint by a few units in the last place.
const CODEBOOK: Codebook = Codebook {
    values: with_signs(
        from_bits([0x00000000, 0x3BAAAAAB, 0x3F2AAAAB, 0x3F800000, 0x3EAAAAAB, 0x3F000000, 0x3E2AAAAB, 0x3E800000]),
        -0.0,
    ),
    thresholds: &from_bits([0x3B2AAAB9, 0x3DB00000, 0x3E555555, 0x3E955555, 0x3ED55556, 0x3F155550, 0x3F555555]),
    codes: &[0, 1, 6, 7, 4, 5, 2, 3],
    signed: true,
    high_first: true,
};

const CELLS: Cells = cells::build(&CODEBOOK, 30.0, 0.0);

/// # Safety
/// As for `BlockEncoder::encode`.
unsafe fn encode(values: &mut [f32], to: &EncodedBlocks, isa: Isa) {
    with_isa!(isa, S => absmax::encode_nibbles::<S>(&CODEBOOK, values, to));
}

#[test]
fn the_cells_agree_with_the_thresholds() {
    cells::assert_agree(&CELLS, &CODEBOOK, 0.0, 1.0);
}
