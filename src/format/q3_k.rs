//! ggml's Q3_K: 3-bit codes less 4 in super-blocks of 256, with a 6-bit scale less 32 for each 16.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use half::f16;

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
}
