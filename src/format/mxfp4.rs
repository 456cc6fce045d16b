//! OCP's MXFP4, as gpt-oss stores it: an E2M1 value, times a power of two for each 32.

use super::common::{e2m1, nibble_strip, planar};
use super::fused::FusedDecoder;
use super::params::Cells;
use super::strip::Unpacker;
use super::traits::{BlockEncoder, Blocks, EncodedBlocks, Encoder, Packing, Traits};
use crate::base::DType;
use crate::base::minifloat::{E8M0_NAN, from_e8m0, to_e8m0_rounding_up};
use crate::runtime::cpu::Isa;

pub const TRAITS: Traits = Traits {
    packing: Packing::Nibbles { high_first: false },
    blocks: Blocks::Fixed(32),
    scale_dtypes: &[DType::E8M0],
    nests: false,
    other_planes: &[],
    tensor_scale_divides: false,
    factor: 1.0,
    table: &e2m1::CODEBOOK.values,
    decode: planar::decode_nibbles,
    unpacker: Unpacker::of::<nibble_strip::E2m1<false>>(),
    fused: &[FusedDecoder::Mx, FusedDecoder::Per32],
    repacking: None,
    encoder: Some(Encoder::Blocks(BlockEncoder {
        encode,
        cells: Cells::UNUSED,
        tensor_scale_divisor: None,
        can_round_scales_up: true,
    })),
};

/// # Safety
/// As for `BlockEncoder::encode`.
unsafe fn encode(values: &mut [f32], to: &EncodedBlocks, isa: Isa) {
    let scale_of = |absmax: f32| {
        let byte = if !absmax.is_finite() {
            E8M0_NAN
        } else if to.params.round_scales_up {
            to_e8m0_rounding_up(absmax / e2m1::MAX)
        } else {
            // 2^(floor(log2 absmax) - 2).
            ((absmax.to_bits() >> 23) as u8).saturating_sub(2)
        };
        (byte, from_e8m0(byte))
    };
    with_isa!(isa, S => e2m1::encode::<S>(values, to, scale_of));
}
