//! Vectors with NEON, and its dot products of bytes and of bf16. Stable Rust has no intrinsics for those, nor for f16.

use super::operations::{Bytes, Pairs, Simd};
use super::vector::Vector;
use crate::runtime::cpu::isa::{Neon, NeonDot};
use std::arch::aarch64::*;
use std::arch::asm;

type Words = uint32x4_t;

impl Simd for Neon {
    type F32 = float32x4_t;
    type F64 = [f64; 2];
    type Words = Words;
    type Table = uint8x16x4_t;
    const BYTE_UNIT: f32 = (1 << 24) as f32;

    inlined! {
        fn splat(word: u32) -> Words { vdupq_n_u32(word) }
        fn and(a: Words, b: Words) -> Words { vandq_u32(a, b) }
        fn or(a: Words, b: Words) -> Words { vorrq_u32(a, b) }
        fn xor(a: Words, b: Words) -> Words { veorq_u32(a, b) }
        fn add(a: Words, b: Words) -> Words { vaddq_u32(a, b) }
        fn sub(a: Words, b: Words) -> Words { vsubq_u32(a, b) }
        fn mul(a: Words, b: Words) -> Words { vmulq_u32(a, b) }
        fn max(a: Words, b: Words) -> Words { vmaxq_u32(a, b) }
        fn shl(a: Words, bits: usize) -> Words { vshlq_u32(a, vdupq_n_s32(bits as i32)) }
        fn shr_each(a: Words, bits: Words) -> Words { vshlq_u32(a, vnegq_s32(vreinterpretq_s32_u32(bits))) }
        fn sub_bytes(a: Words, b: Words) -> Words { vreinterpretq_u32_u8(vsubq_u8(bytes(a), bytes(b))) }
        fn mul_f32(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn greater(a: float32x4_t, b: float32x4_t) -> Words { vcgtq_f32(a, b) }
        fn to_f32(a: Words) -> float32x4_t { vcvtq_f32_s32(vreinterpretq_s32_u32(a)) }

        fn load_f16(from: *const u8) -> float32x4_t {
            let values;
            asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) values, in(vreg) vld1_u8(from), options(pure, nomem, nostack));
            values
        }

        fn load_bf16(from: *const u8) -> float32x4_t {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vreinterpret_u16_u8(vld1_u8(from))))
        }

        fn largest(a: Words) -> u32 { vmaxvq_u32(a) }

        fn store_low_bytes(a: Words, to: *mut u8) {
            let eight = vreinterpret_u32_u8(vmovn_u16(vcombine_u16(vmovn_u32(a), vmovn_u32(a))));
            to.cast::<u32>().write_unaligned(vget_lane_u32::<0>(eight));
        }

        fn load_rows(from: *const u8, stride: usize) -> [Words; 4] {
            let [a, b, c, d] = [0usize, 1, 2, 3].map(|row| Self::load(from.add(row.wrapping_mul(stride))));
            let (ac, bd) = (vzipq_u32(a, c), vzipq_u32(b, d));
            let (low, high) = (vzipq_u32(ac.0, bd.0), vzipq_u32(ac.1, bd.1));
            [low.0, low.1, high.0, high.1]
        }

        fn byte_to_f32(a: Words, byte: usize) -> float32x4_t {
            let to_top = [0, 4, 8, 12].map(|first| u32::from_le_bytes([0xFF, 0xFF, 0xFF, first + byte as u8]));
            vcvtq_f32_s32(vreinterpretq_s32_u8(vqtbl1q_u8(bytes(a), bytes(vld1q_u32(to_top.as_ptr())))))
        }

        fn look_up_bytes(table: &[u8; 16], codes: Words) -> Words {
            vreinterpretq_u32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr()), bytes(codes)))
        }

        fn look_up_4(table: &[f32; 4], indices: Words) -> float32x4_t {
            let places = vmlaq_n_u32(vdupq_n_u32(u32::from_le_bytes([0, 1, 2, 3])), indices, 0x0404_0404);
            vreinterpretq_f32_u8(vqtbl1q_u8(vld1q_u8(table.as_ptr().cast()), bytes(places)))
        }

        fn table(entries: &[f32; 16]) -> uint8x16x4_t { vld4q_u8(entries.as_ptr().cast()) }

        fn look_up(planes: &uint8x16x4_t, codes: Words) -> [float32x4_t; 4] {
            // The interleaving below transposes them back.
            let transpose = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];
            let codes = vqtbl1q_u8(bytes(codes), vld1q_u8(transpose.as_ptr()));
            let [a, b, c, d] = [planes.0, planes.1, planes.2, planes.3].map(|plane| vqtbl1q_u8(plane, codes));
            let (ac, bd) = (vzipq_u8(a, c), vzipq_u8(b, d));
            let (low, high) = (vzipq_u8(ac.0, bd.0), vzipq_u8(ac.1, bd.1));
            [low.0, low.1, high.0, high.1].map(|entries| vreinterpretq_f32_u8(entries))
        }
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn bytes(words: Words) -> uint8x16_t {
    vreinterpretq_u8_u32(words)
}

impl Bytes for Neon {
    type Simd = Self;
    const WIDE: bool = false;

    inlined! {
        fn dot(sums: Words, codes: Words, x: Words) -> Words {
            let (codes, x) = (vreinterpretq_s8_u32(codes), vreinterpretq_s8_u32(x));
            let pairs = vpaddq_s16(vmull_s8(vget_low_s8(codes), vget_low_s8(x)), vmull_high_s8(codes, x));
            vreinterpretq_u32_s16(vaddq_s16(vreinterpretq_s16_u32(sums), pairs))
        }

        fn dot_signed(sums: Words, codes: Words, x: Words) -> Words { Self::dot(sums, codes, x) }
        fn widen(sums: Words) -> Words { vreinterpretq_u32_s32(vpaddlq_s16(vreinterpretq_s16_u32(sums))) }
    }
}

#[inline]
#[target_feature(enable = "dotprod")]
fn sdot(mut sums: Words, a: Words, b: Words) -> Words {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("sdot {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

#[inline]
#[target_feature(enable = "bf16")]
fn bfdot(mut sums: float32x4_t, a: Words, b: Words) -> float32x4_t {
    // SAFETY: it touches only these registers.
    unsafe {
        asm!("bfdot {:v}.4s, {:v}.8h, {:v}.8h", inout(vreg) sums, in(vreg) a, in(vreg) b, options(pure, nomem, nostack));
    }
    sums
}

impl Bytes for NeonDot {
    type Simd = Neon;
    const WIDE: bool = true;

    inlined! {
        fn dot(sums: Words, codes: Words, x: Words) -> Words { sdot(sums, codes, x) }
        fn dot_signed(sums: Words, codes: Words, x: Words) -> Words { sdot(sums, codes, x) }
        fn widen(sums: Words) -> Words { sums }
    }
}

impl Pairs for Neon {
    inlined! {
        fn dot_pairs(sums: float32x4_t, a: Words, b: Words) -> float32x4_t { bfdot(sums, a, b) }
    }
}

impl Vector<f32> for float32x4_t {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;

    inlined! {
        fn splat(value: f32) -> Self { vdupq_n_f32(value) }
        fn load(from: *const f32) -> Self { vld1q_f32(from) }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        vst1q_f32(to, self);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        vaddq_f32(self, other)
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        vfmaq_f32(self, a, b)
    }

    #[inline(always)]
    unsafe fn horizontal_sums([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        std::mem::transmute(vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)))
    }

    #[inline(always)]
    unsafe fn transpose(from: *const f32, from_stride: usize, to: *mut f32, to_stride: usize) {
        for (col, words) in Neon::load_rows(from.cast(), 4 * from_stride).into_iter().enumerate() {
            Neon::from_bits(words).store(to.add(col * to_stride));
        }
    }
}
