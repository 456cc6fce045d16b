//! OCP's 4-bit float, which MXFP4 and NVFP4 scale in different ways.

use super::codebook::{Codebook, with_signs};
use crate::base::number::absmax;
use crate::format::traits::EncodedBlocks;
use crate::runtime::cpu::simd::Simd;

pub const MAX: f32 = 6.0;
pub const MAGNITUDES: [f32; 8] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, MAX];

/// A threshold that leads to an even code sits just under the midpoint, so that ties go to even.
pub const CODEBOOK: Codebook = Codebook {
    values: with_signs(MAGNITUDES, -0.0),
    thresholds: &[0.25, 0.75_f32.next_down(), 1.25, 1.75_f32.next_down(), 2.5, 3.5_f32.next_down(), 5.0],
    codes: &[0, 1, 2, 3, 4, 5, 6, 7],
    signed: true,
    high_first: false,
};

/// `scale_of` gives the byte and the value of the scale for a block with this largest magnitude.
///
/// # Safety
/// As for `BlockEncoder::encode`.
#[inline(always)]
pub unsafe fn encode<S: Simd>(values: &mut [f32], to: &EncodedBlocks, scale_of: impl Fn(f32) -> (u8, f32)) {
    for (block, values) in values.chunks_mut(to.blocksize).enumerate() {
        let (byte, scale) = scale_of(absmax(values));
        *to.scales.add(block) = byte;
        for value in values {
            let magnitude = (*value / scale).abs();
            // A negative value keeps its sign bit even when it rounds to zero. NaN becomes zero.
            *value = if *value < 0.0 { -magnitude.max(f32::MIN_POSITIVE) } else { magnitude.max(0.0) };
        }
    }
    CODEBOOK.pack::<S>(values, |_| 1.0, to);
}
