//! ggml's Q5_1: a 5-bit code times an f16 scale, plus an f16 minimum, for each 32.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink, Unpacked};
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use crate::runtime::cpu::simd::Simd;
use half::f16;
use std::mem::offset_of;

pub const TRAITS: Traits = ggml::traits::<Block, 32>(&[], REPACKING);

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Block5], Zero::Bottom, 32, Scaling::Minimum);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    scale: f16,
    minimum: f16,
    fifth_bits: [u8; 4],
    codes: [u8; 16],
}

// SAFETY: the fields are numbers, and fill 24 bytes.
unsafe impl interleaved::Block<32> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 32] {
        let scale = self.scale.widen();
        let minimum = self.minimum.widen();
        let codes = ggml::join(ggml::fields::<32, 4, 16>(&self.codes), ggml::fields::<32, 1, 1>(&self.fifth_bits), 4);
        ggml::decode::<32, 32>(codes, |_, code| scale * f32::from(code) + minimum)
    }

    const CODING: Coding = Coding::integers(5, 0).with_minima();

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        let minimum = rows.after(offset_of!(Self, minimum)).f16::<S>();
        sink.take(
            coding,
            &Unpacked::new(
                ggml_strip::five_bits::<S>(rows.after(offset_of!(Self, fifth_bits))),
                rows.f16::<S>(),
                minimum,
            ),
        );
    }
}
