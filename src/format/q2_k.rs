//! ggml's Q2_K: 2-bit codes in super-blocks of 256, with a 4-bit scale and minimum for each 16.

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

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Super2], Zero::Bottom, 16, Scaling::SuperNibbles);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    /// The scale in the low nibble, and the minimum in the high one.
    sub_blocks: [u8; 16],
    codes: [u8; 64],
    scale: f16,
    minimum: f16,
}

// SAFETY: the fields are numbers, and fill 84 bytes.
unsafe impl interleaved::Block<256> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 256] {
        let scales = self.sub_blocks.map(|byte| self.scale.widen() * f32::from(byte & 15));
        let minima = self.sub_blocks.map(|byte| self.minimum.widen() * f32::from(byte >> 4));
        ggml::decode::<256, 16>(ggml::fields::<256, 2, 32>(&self.codes), |i, code| {
            scales[i] * f32::from(code) - minima[i]
        })
    }

    const CODING: Coding = Coding::integers(2, 0).in_halves().with_minima();

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        let scale = rows.after(offset_of!(Self, scale)).f16::<S>();
        let minimum = S::mul_f32(rows.after(offset_of!(Self, minimum)).f16::<S>(), S::splat_f32(-1.0));
        let mut scales = rows.words::<S, 4>();
        let mut minima = scales;
        for (scale, minimum) in scales.iter_mut().zip(&mut minima) {
            *scale = byte_fields::<S>(*scale, 0, 4);
            *minimum = byte_fields::<S>(*minimum, 4, 4);
        }
        let words = rows.after(offset_of!(Self, codes)).words::<S, 16>();
        unrolled!(i in [0 1 2 3 4 5 6 7] {
            let codes = ggml_strip::fields::<S, 2, 32>(&words, i);
            let scales = ggml_strip::times_halves::<S>(scale, &scales, i);
            let minima = ggml_strip::times_halves::<S>(minimum, &minima, i);
            sink.take(coding, &Unpacked { codes, scales, minima });
        });
    }
}
