//! MXFP4 as GGUF stores it: twice an E2M1 value, times half an E8M0 scale for each 32. Unlike OCP's, code 8 is +0, and
//! no scale is NaN.

use super::common::{ggml, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::traits::{Repacking, Traits, Zero};
use crate::base::DType;

pub const TRAITS: Traits = ggml::traits::<Block, 32>(&TABLE, REPACKING);

const REPACKING: Repacking = Repacking {
    scale_dtype: Some(DType::BF16),
    ..ggml::repacking(&[FusedDecoder::Table4], Zero::InTable, 32, Scaling::Plain)
};

const TABLE: [f32; 16] = [0.0, 1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 0.0, -1.0, -2.0, -3.0, -4.0, -6.0, -8.0, -12.0];

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    exponent: u8,
    codes: [u8; 16],
}

// SAFETY: the fields are numbers, and fill 17 bytes.
unsafe impl interleaved::Block<32> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 32] {
        // 2^(exponent - 128), of which the first two are subnormal.
        let exponent = u32::from(self.exponent);
        let scale = f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 });
        ggml::decode::<32, 32>(ggml::fields::<32, 4, 16>(&self.codes), |_, code| scale * TABLE[usize::from(code & 15)])
    }
}
