//! ggml's IQ4_XS: IQ4_NL's values in super-blocks of 256, with a 6-bit scale less 32 for each 32.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use half::f16;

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
}
