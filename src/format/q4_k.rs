//! ggml's Q4_K: 4-bit codes in super-blocks of 256, with a 6-bit scale and minimum for each 32.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink};
use super::traits::{Repacking, Traits, Zero};
use crate::runtime::cpu::simd::Simd;
use std::mem::offset_of;

pub const TRAITS: Traits = ggml::traits::<Block, 256>(&[], REPACKING);

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Block4], Zero::Bottom, 32, Scaling::SuperMinimum);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    scales: ggml::SixBitScales,
    codes: [u8; 128],
}

// SAFETY: the fields are numbers, and fill 144 bytes.
unsafe impl interleaved::Block<256> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 256] {
        self.scales.decode(ggml::fields::<256, 4, 32>(&self.codes))
    }

    const CODING: Coding = Coding::integers(4, 0).with_minima();

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        let scales = ggml_strip::SixBitScales::read(rows);
        for pair in 0..4 {
            let words = rows.after(offset_of!(Self, codes) + 32 * pair).words::<S, 8>();
            sink.take(coding, &scales.block(2 * pair, ggml_strip::fields::<S, 4, 32>(&words, 0)));
            sink.take(coding, &scales.block(2 * pair + 1, ggml_strip::fields::<S, 4, 32>(&words, 1)));
        }
    }
}
