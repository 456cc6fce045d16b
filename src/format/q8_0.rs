//! ggml's Q8_0: a signed byte, times an f16 scale for each 32. The product is exact in f32.

use super::common::interleaved;
use super::traits::{Blocks, Packing, Traits};
use crate::base::Float;
use half::f16;

pub const TRAITS: Traits = Traits {
    packing: Packing::Interleaved { block_bytes: size_of::<Block>() as i64 },
    blocks: Blocks::Fixed(VALUES as i64),
    scale_dtypes: &[],
    nests: false,
    other_planes: &[],
    tensor_scale_divides: false,
    table: &[],
    decode: interleaved::decode::<Block, VALUES>,
    dot: None,
    fused: &[],
    encoder: None,
};

const VALUES: usize = 32;

#[repr(C)]
#[derive(Clone, Copy)]
struct Block {
    scale: f16,
    codes: [i8; VALUES],
}

// SAFETY: the fields are numbers, and fill 34 bytes.
unsafe impl interleaved::Block<VALUES> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; VALUES] {
        let scale = self.scale.widen();
        self.codes.map(|code| scale * f32::from(code))
    }
}
