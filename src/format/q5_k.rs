//! ggml's Q5_K: 5-bit codes in super-blocks of 256, with a 6-bit scale and minimum for each 32.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink};
use super::traits::{Repacking, Traits, Zero};
use crate::runtime::cpu::simd::Simd;
use std::mem::offset_of;

pub const TRAITS: Traits = ggml::traits::<Block, 256>(&[], REPACKING);

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Block5], Zero::Bottom, 32, Scaling::SuperMinimum);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    scales: ggml::SixBitScales,
    fifth_bits: [u8; 32],
    codes: [u8; 128],
}

// SAFETY: the fields are numbers, and fill 176 bytes.
unsafe impl interleaved::Block<256> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 256] {
        let low = ggml::fields::<256, 4, 32>(&self.codes);
        self.scales.decode(ggml::join(low, ggml::fields::<256, 1, 32>(&self.fifth_bits), 4))
    }

    const CODING: Coding = Coding::integers(5, 0).with_minima();

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        let scales = ggml_strip::SixBitScales::read(rows);
        let fifth_bits = rows.after(offset_of!(Self, fifth_bits)).words::<S, 8>();
        let words = rows.after(offset_of!(Self, codes)).words::<S, 32>();
        unrolled!(i in [0 1 2 3 4 5 6 7] {
            let low = ggml_strip::fields::<S, 4, 32>(&words, i);
            sink.take(coding, &scales.block(i, ggml_strip::join::<S>(low, ggml_strip::fields::<S, 1, 32>(&fifth_bits, i), 4)));
        });
    }
}
