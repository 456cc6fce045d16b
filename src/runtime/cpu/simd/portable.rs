//! Vectors as arrays of 16 bytes, which the compiler keeps in the registers that every CPU of the target has.

use super::operations::{Bytes, Simd};
use super::vector::Vector;
use crate::base::{Float, Real};
use crate::runtime::cpu::isa::Portable;
use half::{bf16, f16};
use std::array::from_fn;

/// Every aarch64 CPU has FMA and 32 vector registers. The first x86-64 ones have no FMA, and 16.
const IS_AARCH64: bool = cfg!(target_arch = "aarch64");

type Words = [u32; 4];

#[inline(always)]
fn bytewise(a: Words, b: Words, operation: impl Fn(u8, u8) -> u8) -> Words {
    from_fn(|i| u32::from_le_bytes(from_fn(|byte| operation(a[i].to_le_bytes()[byte], b[i].to_le_bytes()[byte]))))
}

#[inline(always)]
fn signed_byte(word: u32, byte: usize) -> i32 {
    (word.wrapping_shl(8 * (3 - byte as u32)) as i32) >> 24
}

impl Simd for Portable {
    type F32 = [f32; 4];
    type F64 = [f64; 2];
    type Words = Words;
    type Table = [f32; 16];
    const IS_PORTABLE: bool = true;
    const BYTE_UNIT: f32 = 1.0;

    inlined! {
        fn splat(word: u32) -> Words { [word; 4] }
        fn and(a: Words, b: Words) -> Words { from_fn(|i| a[i] & b[i]) }
        fn or(a: Words, b: Words) -> Words { from_fn(|i| a[i] | b[i]) }
        fn xor(a: Words, b: Words) -> Words { from_fn(|i| a[i] ^ b[i]) }
        fn add(a: Words, b: Words) -> Words { from_fn(|i| a[i].wrapping_add(b[i])) }
        fn sub(a: Words, b: Words) -> Words { from_fn(|i| a[i].wrapping_sub(b[i])) }
        fn mul(a: Words, b: Words) -> Words { from_fn(|i| a[i].wrapping_mul(b[i])) }
        fn max(a: Words, b: Words) -> Words { from_fn(|i| a[i].max(b[i])) }
        fn shl(a: Words, bits: usize) -> Words { from_fn(|i| a[i].wrapping_shl(bits as u32)) }
        fn shr_each(a: Words, bits: Words) -> Words { from_fn(|i| a[i].wrapping_shr(bits[i])) }
        fn sub_bytes(a: Words, b: Words) -> Words { bytewise(a, b, u8::wrapping_sub) }
        fn mul_f32(a: [f32; 4], b: [f32; 4]) -> [f32; 4] { from_fn(|i| a[i] * b[i]) }
        fn greater(a: [f32; 4], b: [f32; 4]) -> Words { from_fn(|i| if a[i] > b[i] { u32::MAX } else { 0 }) }
        fn to_f32(a: Words) -> [f32; 4] { from_fn(|i| a[i] as i32 as f32) }
        fn load_f16(from: *const u8) -> [f32; 4] { from.cast::<[f16; 4]>().read_unaligned().map(Float::widen) }
        fn load_bf16(from: *const u8) -> [f32; 4] { from.cast::<[bf16; 4]>().read_unaligned().map(Float::widen) }

        fn largest(a: Words) -> u32 { a.into_iter().fold(0, u32::max) }

        fn store_low_bytes(a: Words, to: *mut u8) { to.cast::<[u8; 4]>().write(a.map(|word| word as u8)) }

        fn load_rows(from: *const u8, stride: usize) -> [Words; 4] {
            let rows: [Words; 4] = from_fn(|row| Self::load(from.add(row.wrapping_mul(stride))));
            from_fn(|word| from_fn(|row| rows[row][word]))
        }

        fn byte_to_f32(a: Words, byte: usize) -> [f32; 4] { from_fn(|i| signed_byte(a[i], byte) as f32) }

        fn look_up_bytes(table: &[u8; 16], codes: Words) -> Words {
            bytewise(codes, codes, |code, _| table[usize::from(code & 15)])
        }

        fn look_up_4(table: &[f32; 4], indices: Words) -> [f32; 4] {
            from_fn(|i| table[indices[i] as usize & 3])
        }

        fn table(entries: &[f32; 16]) -> [f32; 16] { *entries }

        fn look_up(table: &[f32; 16], codes: Words) -> [[f32; 4]; 4] {
            from_fn(|byte| from_fn(|i| table[usize::from(codes[i].to_le_bytes()[byte] & 15)]))
        }
    }
}

impl Bytes for Portable {
    type Simd = Self;
    const WIDE: bool = true;

    inlined! {
        fn dot(sums: Words, codes: Words, x: Words) -> Words {
            let product = |i: usize, byte| signed_byte(codes[i], byte).wrapping_mul(signed_byte(x[i], byte));
            from_fn(|i| (0..4).fold(sums[i], |sum, byte| sum.wrapping_add_signed(product(i, byte))))
        }

        fn dot_signed(sums: Words, codes: Words, x: Words) -> Words { Self::dot(sums, codes, x) }
        fn widen(sums: Words) -> Words { sums }
    }
}

impl<R: Real, const N: usize> Vector<R> for [R; N] {
    const LANES: usize = N;
    const REGISTERS: usize = if IS_AARCH64 { 32 } else { 16 };

    #[inline(always)]
    unsafe fn splat(value: R) -> Self {
        [value; N]
    }

    #[inline(always)]
    unsafe fn load(from: *const R) -> Self {
        from.cast::<Self>().read()
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut R) {
        to.cast::<Self>().write(self);
    }

    #[inline(always)]
    unsafe fn add(self, other: Self) -> Self {
        from_fn(|i| self[i] + other[i])
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        from_fn(|i| if IS_AARCH64 { a[i].mul_add(b[i], self[i]) } else { self[i] + a[i] * b[i] })
    }

    #[inline(always)]
    unsafe fn horizontal_sums(vectors: [Self; 4]) -> [R; 4] {
        vectors.map(|lanes| lanes.into_iter().fold(R::ZERO, R::add))
    }

    #[inline(always)]
    unsafe fn transpose(from: *const R, from_stride: usize, to: *mut R, to_stride: usize) {
        let rows: [Self; N] = from_fn(|row| Self::load(from.add(row * from_stride)));
        (0..N).for_each(|col| Self::store(from_fn(|row| rows[row][col]), to.add(col * to_stride)));
    }
}
