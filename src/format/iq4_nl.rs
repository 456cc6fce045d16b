//! ggml's IQ4_NL: one of 16 unevenly spaced values, times an f16 scale for each 32.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink, Unpacked};
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use crate::runtime::cpu::simd::Simd;
use half::f16;
use std::mem::offset_of;

pub const TRAITS: Traits = ggml::traits::<Block, 32>(&ggml::NON_LINEAR, REPACKING);

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Table4], Zero::InTable, 32, Scaling::Plain);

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
        ggml::decode::<32, 32>(ggml::fields::<32, 4, 16>(&self.codes), |_, code| {
            scale * ggml::NON_LINEAR[usize::from(code & 15)]
        })
    }

    const CODING: Coding = Coding::SIGNED_BYTES;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        sink.take(
            coding,
            &Unpacked::scaled(
                coding.look_up::<S>(ggml_strip::nibbles::<S>(rows.after(offset_of!(Self, codes)))),
                rows.f16::<S>(),
            ),
        );
    }
}
