//! ggml's IQ4_XS: IQ4_NL's values in super-blocks of 256, with a 6-bit scale less 32 for each 32.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink, Unpacked};
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use crate::runtime::cpu::simd::Simd;
use half::f16;
use std::mem::offset_of;

pub const TRAITS: Traits = ggml::traits::<Block, 256>(&ggml::NON_LINEAR, REPACKING);

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Table4], Zero::InTable, 32, Scaling::Super);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    scale: f16,
    high_scales: [u8; 2],
    low_scales: [u8; 4],
    codes: [u8; 128],
}

// SAFETY: the fields are numbers, and fill 136 bytes.
unsafe impl interleaved::Block<256> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 256] {
        let scales =
            ggml::join(ggml::fields::<8, 4, 1>(&self.low_scales), ggml::fields::<8, 2, 1>(&self.high_scales), 4);
        let scales = scales.map(|scale| self.scale.widen() * (f32::from(scale) - 32.0));
        ggml::decode::<256, 32>(ggml::fields::<256, 4, 16>(&self.codes), |i, code| {
            scales[i] * ggml::NON_LINEAR[usize::from(code & 15)]
        })
    }

    const CODING: Coding = Coding::SIGNED_BYTES;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        let scale = rows.f16::<S>();
        let [header, low_scales, ..] = rows.words::<S, 4>();
        for i in 0..8 {
            let top = S::and(S::shr(header, 16 + 2 * i), S::splat(3));
            let sub_scale = S::or(S::and(S::shr(low_scales, 4 * i), S::splat(15)), S::shl(top, 4));
            let sub_scale = S::to_f32(S::add(sub_scale, S::splat(-32i32 as u32)));
            let codes = ggml_strip::nibbles::<S>(rows.after(offset_of!(Self, codes) + 16 * i));
            sink.take(coding, &Unpacked::scaled(coding.look_up::<S>(codes), S::mul_f32(scale, sub_scale)));
        }
    }
}
