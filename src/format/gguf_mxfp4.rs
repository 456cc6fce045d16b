//! MXFP4 as GGUF stores it: twice an E2M1 value, times half an E8M0 scale for each 32. Unlike OCP's, code 8 is +0, and
//! no scale is NaN.

use super::common::{ggml, ggml_strip, interleaved};
use super::fused::FusedDecoder;
use super::params::Scaling;
use super::strip::{Coding, Rows, Sink, Unpacked};
use super::traits::{Repacking, Traits, Zero};
use crate::base::DType;
use crate::runtime::cpu::simd::Simd;
use std::mem::offset_of;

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

/// 2^(exponent - 128), of which the first two are subnormal.
#[inline(always)]
fn scale(exponent: u8) -> f32 {
    let exponent = u32::from(exponent);
    f32::from_bits(if exponent < 2 { 1 << (21 + exponent) } else { (exponent - 1) << 23 })
}

// SAFETY: the fields are numbers, and fill 17 bytes.
unsafe impl interleaved::Block<32> for Block {
    #[inline(always)]
    fn decode(&self) -> [f32; 32] {
        let scale = scale(self.exponent);
        ggml::decode::<32, 32>(ggml::fields::<32, 4, 16>(&self.codes), |_, code| scale * TABLE[usize::from(code & 15)])
    }

    const CODING: Coding = Coding::SMALL_ENTRIES;

    #[inline(always)]
    unsafe fn unpack<S: Simd>(rows: Rows, coding: &Coding, sink: &mut impl Sink<S>) {
        sink.take(
            coding,
            &Unpacked::scaled(
                coding.look_up::<S>(ggml_strip::nibbles::<S>(rows.after(offset_of!(Self, codes)))),
                S::gather_f32(|row| scale(rows.read(row))),
            ),
        );
    }
}
