//! ggml's Q6_K: 6-bit codes less 32 in super-blocks of 256, with a signed byte of scale for each 16.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink, Unpacked};
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use crate::runtime::cpu::simd::Simd;
use half::f16;
use std::mem::offset_of;

pub const TRAITS: Traits = ggml::traits::<Block, 256>(&[], REPACKING);

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Super6], Zero::Middle, 16, Scaling::Super);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    codes: [u8; 128],
    high_bits: [u8; 64],
    scales: [i8; 16],
    scale: f16,
}

// SAFETY: the fields are numbers, and fill 210 bytes.
unsafe impl interleaved::Block<256> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 256] {
        let scales = self.scales.map(|scale| self.scale.widen() * f32::from(scale));
        let codes = ggml::join(ggml::fields::<256, 4, 64>(&self.codes), ggml::fields::<256, 2, 32>(&self.high_bits), 4);
        ggml::decode::<256, 16>(codes, |i, code| scales[i] * (f32::from(code) - 32.0))
    }

    const CODING: Coding = Coding::integers(6, 32).in_halves();

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        let scale = rows.after(offset_of!(Self, scale)).f16::<S>();
        let scales = rows.after(offset_of!(Self, scales)).words::<S, 4>();
        let high_bits = rows.after(offset_of!(Self, high_bits)).words::<S, 16>();
        let words = rows.words::<S, 32>();
        unrolled!(i in [0 1 2 3 4 5 6 7] {
            let low = ggml_strip::fields::<S, 4, 64>(&words, i);
            let codes = ggml_strip::join::<S>(low, ggml_strip::fields::<S, 2, 32>(&high_bits, i), 4);
            let scales = ggml_strip::times_halves::<S>(scale, &scales, i);
            let minima = [S::splat_f32(0.0); 2];
            sink.take(coding, &Unpacked { codes, scales, minima });
        });
    }
}
