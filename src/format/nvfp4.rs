//! NVIDIA's NVFP4, as Model Optimizer stores it: an E2M1 value, times an E4M3 scale for each 16 and an f32 for the tensor.

use super::common::codebook::with_signs;
use super::common::{e2m1, nibble_strip, planar};
use super::fused::FusedDecoder;
use super::params::Cells;
use super::plane::Plane;
use super::strip::Unpacker;
use super::traits::{BlockEncoder, Blocks, EncodedBlocks, Encoder, Packing, Traits};
use crate::base::DType;
use crate::base::minifloat::{E4M3, E4M3_MAX, E4M3_NAN, to_e4m3};
use crate::runtime::cpu::Isa;

pub const TRAITS: Traits = Traits {
    packing: Packing::Nibbles { high_first: false },
    blocks: Blocks::Fixed(16),
    scale_dtypes: &[DType::E4M3],
    nests: false,
    other_planes: &[Plane::TensorScale],
    tensor_scale_divides: false,
    factor: 1.0,
    // Model Optimizer decodes code 8 as +0.
    table: &with_signs(e2m1::MAGNITUDES, 0.0),
    decode: planar::decode_nibbles,
    unpacker: Unpacker::of::<nibble_strip::E2m1<true>>(),
    fused: &[FusedDecoder::Nv],
    repacking: None,
    encoder: Some(Encoder::Blocks(BlockEncoder {
        encode,
        cells: Cells::UNUSED,
        tensor_scale_divisor: Some(e2m1::MAX * E4M3_MAX),
        can_round_scales_up: false,
    })),
};

/// E4M3's smallest value above zero.
const SMALLEST_SCALE: f32 = 1.0 / 512.0;

/// # Safety
/// As for `BlockEncoder::encode`.
unsafe fn encode(values: &mut [f32], to: &EncodedBlocks, isa: Isa) {
    let scale_of = |absmax: f32| {
        let exact = absmax / (e2m1::MAX * to.tensor_scale);
        let byte = if absmax.is_finite() {
            to_e4m3(if exact > 0.0 { exact.max(SMALLEST_SCALE) } else { 1.0 })
        } else {
            E4M3_NAN
        };
        (byte, E4M3[usize::from(byte)] * to.tensor_scale)
    };
    with_isa!(isa, S => e2m1::encode::<S>(values, to, scale_of));
}
