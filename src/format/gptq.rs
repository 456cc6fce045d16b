//! GPTQ's first version, which stores each zero point less one.
//!
//! Its writers subtract from whole words, so a zero point of 0 borrows from the next. One addition undoes that. Fields of
//! 3 bits straddle words, and are stored apart.

use super::common::group_strip::{self, Groups};
use super::common::groups::{self, Integers};
use super::gptq_v2::{GptqV2, PACKING};
use super::matrix::Matrix;
use super::params::WeightParams;
use super::strip::{Codes, Coding, Unpacker};
use super::traits::Traits;
use crate::runtime::cpu::simd::Simd;

pub const TRAITS: Traits = Traits { unpacker: Unpacker::of::<Gptq>(), ..groups::traits::<Gptq>(PACKING) };

struct Gptq;

impl Integers for Gptq {
    #[inline(always)]
    unsafe fn code(matrix: &Matrix, row: usize, col: usize) -> i32 {
        GptqV2::code(matrix, row, col)
    }

    #[inline(always)]
    unsafe fn group(matrix: &Matrix, row: usize, group: usize) -> (f32, i32) {
        let bits = matrix.params.bits;
        if bits == 3 {
            let (scale, zero) = GptqV2::group(matrix, row, group);
            return (scale, (zero + 1) % 8);
        }
        let one_in_each_field = u32::MAX / ((1 << bits) - 1);
        GptqV2::adjusted_group(matrix, row, group, |word| word.wrapping_add(one_in_each_field))
    }
}

impl Groups for Gptq {
    const ONLY: Option<Coding> = Some(group_strip::NIBBLES);

    fn coding(p: &WeightParams, rows: i64) -> Option<Coding> {
        GptqV2::coding(p, rows)
    }

    #[inline(always)]
    unsafe fn codes<S: Simd>(matrix: &Matrix, coding: &Coding, row: usize, col: usize) -> Codes<S> {
        GptqV2::codes::<S>(matrix, coding, row, col)
    }
}
