//! ggml's Q8_0: a signed byte, times an f16 scale for each 32.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};
use crate::base::Float;
use half::f16;

pub const TRAITS: Traits = ggml::traits::<Block, 32>(&[], REPACKING);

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
}
