//! Plain values.

use super::common::planar::{self, Codes};
use super::matrix::{Destination, Matrix, Span};
use super::traits::{Blocks, Packing, Traits};
use crate::base::DType;
use crate::runtime::cpu::Isa;

pub const TRAITS: Traits = Traits {
    packing: Packing::Dense,
    blocks: Blocks::Fixed(1),
    scale_dtypes: &[],
    nests: false,
    other_planes: &[],
    tensor_scale_divides: false,
    factor: 1.0,
    table: &[],
    decode,
    unpacker: None,
    fused: &[],
    repacking: None,
    encoder: None,
};

/// # Safety
/// As for a `Decode`, and the values are f32, f16 or bf16.
unsafe fn decode(matrix: &Matrix, span: Span, to: Destination, isa: Isa) {
    let codes = match matrix.params.data_dtype {
        DType::F32 => Codes::F32,
        DType::F16 => Codes::F16,
        DType::BF16 => Codes::BF16,
        other => unreachable!("{other} passed validation as a float type"),
    };
    planar::decode(codes, matrix, span, to, isa);
}
