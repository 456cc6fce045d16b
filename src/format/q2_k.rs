//! ggml's Q2_K: 2-bit codes in super-blocks of 256, with a 4-bit scale and minimum for each 16.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use half::f16;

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
}
