//! ggml's Q8_0: a signed byte, times an f16 scale for each 32.

use super::common::{ggml, ggml_encoder, interleaved};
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
    Traits { encoder: ggml_encoder::encoder(encode), ..ggml::traits::<Block, 32>(&[], REPACKING) };

const REPACKING: Repacking = ggml::repacking(&[FusedDecoder::Signed8], Zero::Middle, 32, Scaling::Plain);

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    scale: f16,
    codes: [u8; 32],
}

// SAFETY: the fields are numbers, and fill 34 bytes.
unsafe impl interleaved::Block<32> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 32] {
        let scale = self.scale.widen();
        ggml::decode::<32, 32>(self.codes, |_, code| scale * f32::from(code as i8))
    }

    const CODING: Coding = Coding::SIGNED_BYTES;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        sink.take(coding, &Unpacked::scaled(rows.after(offset_of!(Self, codes)).words::<S, 8>(), rows.f16::<S>()));
    }
}

/// # Safety
/// As for `BlockEncoder::encode`.
unsafe fn encode(values: &mut [f32], to: &EncodedBlocks, isa: Isa) {
    // Ties go away from zero.
    let code = |scaled: f32| (scaled + 0.5f32.next_down().copysign(scaled)) as i8 as u8;
    let block_of = |scale, scaled: [f32; 32]| Block { scale, codes: scaled.map(code) };
    with_isa!(isa, ggml_encoder::encode(values, to, |_, largest| largest / 127.0, block_of));
}
