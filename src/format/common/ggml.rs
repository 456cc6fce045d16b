//! What GGUF's block formats share. The layouts and the arithmetic are ggml's.
//!
//! Every product is exact in f32, so only adding a minimum rounds.

use super::interleaved::{self, Block};
use crate::base::{DType, Float};
use crate::format::FusedDecoder;
use crate::format::params::Scaling;
use crate::format::strip::Unpacker;
use crate::format::traits::{Blocks, Packing, Repacking, Traits, Zero};
use half::f16;

/// What the codes of IQ4_NL and IQ4_XS mean.
pub const NON_LINEAR: [f32; 16] =
    [-127.0, -104.0, -83.0, -65.0, -49.0, -35.0, -22.0, -10.0, 1.0, 13.0, 25.0, 38.0, 53.0, 69.0, 89.0, 113.0];

pub const fn traits<B: Block<N>, const N: usize>(table: &'static [f32], repacking: Repacking) -> Traits {
    Traits {
        packing: Packing::Interleaved { block_bytes: size_of::<B>() as i64 },
        blocks: Blocks::Fixed(N as i64),
        scale_dtypes: &[],
        nests: false,
        other_planes: &[],
        tensor_scale_divides: false,
        factor: 1.0,
        table,
        decode: interleaved::decode::<B, N>,
        unpacker: Unpacker::of::<interleaved::Plane<B, N>>(),
        fused: &[],
        repacking: Some(repacking),
        encoder: None,
    }
}

/// For the one decoder that reads it.
pub const fn repacking(fused: &'static [FusedDecoder; 1], zero: Zero, blocksize: i64, scaling: Scaling) -> Repacking {
    let scale_dtype = match (scaling, blocksize) {
        (Scaling::Plain | Scaling::Minimum, _) => DType::F16,
        // The decoders load a word for each 64 values.
        (_, 32) => DType::I16,
        _ => DType::I8,
    };
    Repacking { bits: fused[0].bits(), zero, blocksize, scaling, scale_dtype: Some(scale_dtype), fused }
}

/// `N` fields of `BITS` bits. A run of `RUN` bytes gives `RUN` fields from their lowest bits, then `RUN` from the next:
///
/// ```text
/// BITS = 4, RUN = 16    byte        0    1   ...  15
///                       low nibble  0    1   ...  15
///                       high        16   17  ...  31
/// ```
#[inline(always)]
pub fn fields<const N: usize, const BITS: usize, const RUN: usize>(bytes: &[u8]) -> [u8; N] {
    let mut fields = [0; N];
    let runs = bytes.as_chunks::<RUN>().0;
    for (i, to) in fields.as_chunks_mut::<RUN>().0.iter_mut().enumerate() {
        let shift = i % (8 / BITS) * BITS;
        for (to, byte) in to.iter_mut().zip(&runs[i / (8 / BITS)]) {
            *to = byte >> shift & (u8::MAX >> (8 - BITS));
        }
    }
    fields
}

/// Codes from their low `shift` bits and the rest.
#[inline(always)]
pub fn join<const N: usize>(mut low: [u8; N], high: [u8; N], shift: u32) -> [u8; N] {
    for (low, high) in low.iter_mut().zip(high) {
        *low |= high << shift;
    }
    low
}

/// `value(sub-block, code)` for each code, in sub-blocks of `SUB`.
#[inline(always)]
pub fn decode<const N: usize, const SUB: usize>(codes: [u8; N], value: impl Fn(usize, u8) -> f32) -> [f32; N] {
    let mut values = [0.0; N];
    let sub_blocks = values.as_chunks_mut::<SUB>().0.iter_mut().zip(codes.as_chunks::<SUB>().0);
    for (i, (values, codes)) in sub_blocks.enumerate() {
        for (to, &code) in values.iter_mut().zip(codes) {
            *to = value(i, code);
        }
    }
    values
}

/// The scales and minima of Q4_K and Q5_K: two f16, and six bits of each for eight sub-blocks of 32.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SixBitScales {
    scale: f16,
    minimum: f16,
    /// Bytes 0 to 3 have the first four scales, and 4 to 7 the first four minima. The others have their low nibbles in
    /// bytes 8 to 11, and their top two bits above those of the first four.
    packed: [u8; 12],
}

impl SixBitScales {
    #[inline(always)]
    pub fn decode(&self, codes: [u8; 256]) -> [f32; 256] {
        let bytes = &self.packed;
        let sub_block = |i: usize| match i {
            0..4 => [bytes[i] & 63, bytes[4 + i] & 63],
            _ => [bytes[4 + i] & 15 | bytes[i - 4] >> 6 << 4, bytes[4 + i] >> 4 | bytes[i] >> 6 << 4],
        };
        let scales: [f32; 8] = std::array::from_fn(|i| self.scale.widen() * f32::from(sub_block(i)[0]));
        let minima: [f32; 8] = std::array::from_fn(|i| self.minimum.widen() * f32::from(sub_block(i)[1]));
        decode::<256, 32>(codes, |i, code| scales[i] * f32::from(code) - minima[i])
    }
}
