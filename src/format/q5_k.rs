//! ggml's Q5_K: 5-bit codes in super-blocks of 256, with a 6-bit scale and minimum for each 32.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};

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
}
