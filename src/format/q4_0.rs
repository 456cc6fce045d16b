//! ggml's Q4_0: a 4-bit code less 8, times an f16 scale for each 32.

use super::common::{ggml, ggml_encoder, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink, Unpacked};
use super::traits::{EncodedBlocks, Repacking, Traits, Zero};
use crate::base::Float;
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::simd::Simd;
use half::f16;
use std::mem::offset_of;

pub const TRAITS: Traits =
    Traits { encoder: ggml_encoder::encoder(encode), ..ggml::traits::<Block, 32>(&TABLE, REPACKING) };

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Table4], Zero::InTable, 32, Scaling::Plain);

const TABLE: [f32; 16] = [-8.0, -7.0, -6.0, -5.0, -4.0, -3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    scale: f16,
    codes: [u8; 16],
}

// SAFETY: the fields are numbers, and fill 18 bytes.
unsafe impl interleaved::Block<32> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 32] {
        let scale = self.scale.widen();
        ggml::decode::<32, 32>(ggml::fields::<32, 4, 16>(&self.codes), |_, code| scale * (f32::from(code) - 8.0))
    }

    const CODING: Coding = Coding::integers(4, 8);

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        sink.take(
            coding,
            &Unpacked::scaled(ggml_strip::nibbles::<S>(rows.after(offset_of!(Self, codes))), rows.f16::<S>()),
        );
    }
}

/// # Safety
/// As for `BlockEncoder::encode`.
unsafe fn encode(values: &mut [f32], to: &EncodedBlocks, isa: Isa) {
    // The first value of the largest magnitude becomes -8.
    let scale_of = |values: &[f32; 32], largest: f32| {
        values.iter().find(|value| largest > 0.0 && value.abs() == largest).unwrap_or(&0.0) / -8.0
    };
    let code = |scaled: f32| (scaled + 8.5).min(15.0) as u8;
    let block_of = |scale, scaled: [f32; 32]| Block {
        scale,
        codes: std::array::from_fn(|j| code(scaled[j]) | code(scaled[j + 16]) << 4),
    };
    with_isa!(isa, ggml_encoder::encode(values, to, scale_of, block_of));
}
