//! bitsandbytes' NF4 (Dettmers et al., "QLoRA"): 16 quantiles of the normal distribution, times a block's absmax.

use super::common::codebook::{Codebook, from_bits};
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

const CODEBOOK: Codebook = Codebook {
    values: from_bits([
        0xBF800000, 0xBF3239B1, 0xBF066B30, 0xBECA32A0, 0xBE91A24D, 0xBE3D353F, 0xBDBA7871, 0x00000000, 0x3DA2FAFF,
        0x3E24CAE3, 0x3E7C04DD, 0x3EAD033A, 0x3EE1A4B8, 0x3F1007AB, 0x3F3913B3, 0x3F800000,
    ]),
    thresholds: &from_bits([
        0xBF591CD8, 0xBF1C5270, 0xBEEB8480, 0xBEADEA76, 0xBE703CEC, 0xBE0D38BC, 0xBD3A7871, 0x3D22FAFF, 0x3DF64862,
        0x3E5067E0, 0x3E9582D4, 0x3EC753F9, 0x3F006D04, 0x3F248DAF, 0x3F5C89DA,
    ]),
    codes: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15],
    signed: false,
    high_first: true,
};

const CELLS: Cells = cells::build(&CODEBOOK, 15.0, 15.0);

/// # Safety
/// As for `BlockEncoder::encode`.
unsafe fn encode(values: &mut [f32], to: &EncodedBlocks, isa: Isa) {
    with_isa!(isa, S => absmax::encode_nibbles::<S>(&CODEBOOK, values, to));
}

#[test]
fn the_cells_agree_with_the_thresholds() {
    cells::assert_agree(&CELLS, &CODEBOOK, -1.0, 1.0);
}
