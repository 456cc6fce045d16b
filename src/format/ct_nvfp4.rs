//! NVFP4 as compressed-tensors stores it: an E2M1 value, times an E4M3 scale for each 16, over an f32 for the tensor.

use super::common::{e2m1, nibble_strip, planar};
use super::fused::FusedDecoder;
use super::plane::Plane;
use super::strip::Unpacker;
use super::traits::{Blocks, Packing, Traits};
use crate::base::DType;

pub const TRAITS: Traits = Traits {
    packing: Packing::Nibbles { high_first: false },
    blocks: Blocks::Fixed(16),
    scale_dtypes: &[DType::E4M3],
    nests: false,
    other_planes: &[Plane::TensorScale],
    tensor_scale_divides: true,
    factor: 1.0,
    table: &e2m1::CODEBOOK.values,
    decode: planar::decode_nibbles,
    unpacker: Unpacker::of::<nibble_strip::E2m1<true>>(),
    fused: &[FusedDecoder::Nv],
    repacking: None,
    encoder: None,
};
