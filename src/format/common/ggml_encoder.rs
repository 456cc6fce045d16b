//! What the encoders of Q4_0 and Q8_0 share. The arithmetic is that of ggml's reference quantizers.

use crate::base::number::{CANONICAL_NAN, absmax};
use crate::format::params::Cells;
use crate::format::traits::{BlockEncoder, EncodedBlocks, Encoder};
use crate::runtime::cpu::Isa;
use half::f16;

pub const fn encoder(encode: unsafe fn(&mut [f32], &EncodedBlocks, Isa)) -> Option<Encoder> {
    let cells = Cells::UNUSED;
    Some(Encoder::Blocks(BlockEncoder { encode, cells, tensor_scale_divisor: None, can_round_scales_up: false }))
}

/// `scale_of` is given a finite block and its largest magnitude. `block_of` is given the scale to store, and the values
/// times the reciprocal of the unrounded one.
///
/// # Safety
/// `to.data` has room for a `B` for each 32 values.
#[inline(always)]
pub unsafe fn encode<B>(
    values: &[f32],
    to: &EncodedBlocks,
    scale_of: impl Fn(&[f32; 32], f32) -> f32,
    block_of: impl Fn(f16, [f32; 32]) -> B,
) {
    for (index, values) in values.as_chunks::<32>().0.iter().enumerate() {
        let largest = absmax(values);
        let scale = if largest.is_finite() { scale_of(values, largest) } else { CANONICAL_NAN };
        let reciprocal = 1.0 / scale;
        let scaled = if reciprocal.is_finite() { values.map(|value| value * reciprocal) } else { [0.0; 32] };
        to.data.cast::<B>().add(index).write_unaligned(block_of(f16::from_f32(scale), scaled));
    }
}
