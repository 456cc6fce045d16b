//! ggml's Q3_K: 3-bit codes less 4 in super-blocks of 256, with a 6-bit scale less 32 for each 16.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink, Unpacked, byte_fields};
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use crate::runtime::cpu::simd::Simd;
use half::f16;
use std::mem::offset_of;

pub const TRAITS: Traits = ggml::traits::<Block, 256>(&[], REPACKING);

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Super3], Zero::Middle, 16, Scaling::Super);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    third_bits: [u8; 32],
    codes: [u8; 64],
    low_scales: [u8; 8],
    high_scales: [u8; 4],
    scale: f16,
}

// SAFETY: the fields are numbers, and fill 110 bytes.
unsafe impl interleaved::Block<256> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 256] {
        let scales =
            ggml::join(ggml::fields::<16, 4, 8>(&self.low_scales), ggml::fields::<16, 2, 4>(&self.high_scales), 4);
        let scales = scales.map(|scale| self.scale.widen() * (f32::from(scale) - 32.0));
        let codes =
            ggml::join(ggml::fields::<256, 2, 32>(&self.codes), ggml::fields::<256, 1, 32>(&self.third_bits), 2);
        ggml::decode::<256, 16>(codes, |i, code| scales[i] * (f32::from(code) - 4.0))
    }

    const CODING: Coding = Coding::integers(3, 4).in_halves();

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        let scale = rows.after(offset_of!(Self, scale)).f16::<S>();
        let [_, first, second, high] = rows.after(offset_of!(Self, low_scales) - 4).words::<S, 4>();
        let mut scales = [first, second, first, second];
        for (i, scale) in scales.iter_mut().enumerate() {
            let top = S::shl(byte_fields::<S>(high, 2 * i, 2), 4);
            *scale = S::sub_bytes(S::or(byte_fields::<S>(*scale, i / 2 * 4, 4), top), S::splat_byte(32));
        }
        let third_bits = rows.words::<S, 8>();
        let words = rows.after(offset_of!(Self, codes)).words::<S, 16>();
        unrolled!(i in [0 1 2 3 4 5 6 7] {
            let low = ggml_strip::fields::<S, 2, 32>(&words, i);
            let codes = ggml_strip::join::<S>(low, ggml_strip::fields::<S, 1, 32>(&third_bits, i), 2);
            let scales = ggml_strip::times_halves::<S>(scale, &scales, i);
            let minima = [S::splat_f32(0.0); 2];
            sink.take(coding, &Unpacked { codes, scales, minima });
        });
    }
}
