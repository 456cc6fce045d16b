//! ggml's Q6_K: 6-bit codes less 32 in super-blocks of 256, with a signed byte of scale for each 16.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use half::f16;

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
}
