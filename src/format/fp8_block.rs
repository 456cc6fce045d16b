//! DeepSeek-V3's FP8: an E4M3 value, times its tile's scale.

use super::common::planar::{self, Codes};
use super::fused::FusedDecoder;
use super::matrix::{Destination, Matrix, Span};
use super::params::EncoderParams;
use super::traits::{Blocks, Encoder, Packing, TileEncoder, Traits};
use crate::base::DType;
use crate::base::minifloat::{E4M3, E4M3_MAX, E8M0_NAN, from_e8m0, to_e4m3, to_e8m0_rounding_up};
use crate::base::number::CANONICAL_NAN;
use crate::runtime::cpu::Isa;

pub const TRAITS: Traits = Traits {
    packing: Packing::Bytes,
    blocks: Blocks::Tiles,
    scale_dtypes: &[DType::F32, DType::F16, DType::BF16, DType::E8M0],
    nests: false,
    other_planes: &[],
    tensor_scale_divides: false,
    factor: 1.0,
    table: &E4M3,
    decode,
    unpacker: None,
    fused: &[FusedDecoder::Tiled],
    repacking: None,
    encoder: Some(Encoder::Tiles(TileEncoder { scale_dtypes: &[DType::F32, DType::E8M0], scale, encode })),
};

/// DeepSeek-V3's floor on a tile's largest magnitude, which keeps every scale invertible.
const SMALLEST_ABSMAX: f32 = 1e-4;

/// # Safety
/// As for a `Decode`.
unsafe fn decode(matrix: &Matrix, span: Span, to: Destination, isa: Isa) {
    planar::decode(Codes::E4M3, matrix, span, to, isa);
}

/// # Safety
/// As for `TileEncoder::scale`.
unsafe fn scale(absmax: f32, to: *mut u8, params: &EncoderParams) -> f32 {
    let as_e8m0 = params.scale_dtype == DType::E8M0;
    let exact = absmax.max(SMALLEST_ABSMAX) / E4M3_MAX;
    let (byte, scale) = match absmax.is_finite().then(|| to_e8m0_rounding_up(exact)) {
        Some(byte) => (byte, if params.round_scales_up || as_e8m0 { from_e8m0(byte) } else { exact }),
        None => (E8M0_NAN, CANONICAL_NAN),
    };
    if as_e8m0 {
        *to = byte;
    } else {
        to.cast::<f32>().write_unaligned(scale);
    }
    scale
}

/// # Safety
/// As for `TileEncoder::encode`.
unsafe fn encode(values: &[f32], scale: f32, to: *mut u8, isa: Isa) {
    let codes = std::slice::from_raw_parts_mut(to, values.len());
    with_isa!(
        isa,
        for (code, value) in codes.iter_mut().zip(values) {
            *code = to_e4m3(value / scale);
        }
    );
}
