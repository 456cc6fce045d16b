//! ggml's Q4_K: 4-bit codes in super-blocks of 256, with a 6-bit scale and minimum for each 32.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};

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
}
