//! The operations on 32-bit lanes that each instruction set implements.
//!
//! They are inlined into a kernel that `with_isa!` compiles for the set. A closure between the two is compiled without
//! the set's features unless it is `#[inline(always)]` too, and so is `array::map`.

use super::vector::Vector;
use crate::base::{DType, Float};
use std::mem::transmute_copy;

/// Declares operations, which all have one contract.
macro_rules! declared {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)+) => {$(
        $(#[$doc])*
        ///
        /// # Safety
        /// This CPU supports the instruction set, and a pointer covers what is read or written through it.
        unsafe fn $name($($argument: $type),*) $(-> $result)?;
    )+};
}

/// The most 32-bit lanes that a vector has.
pub const MAX_LANES: usize = 16;

/// Implemented by each instruction set's marker type. Integers wrap, and pointers need no alignment.
pub trait Simd: Sized + 'static {
    type F32: Vector<f32>;
    type F64: Vector<f64>;
    /// As many 32-bit integers as [`Self::F32`] has lanes.
    type Words: Copy;
    /// Sixteen f32, ready for [`Self::look_up`].
    type Table;

    const LANES: usize = <Self::F32 as Vector<f32>>::LANES;
    /// Kernels that exist only for speed are not worth compiling for it.
    const IS_PORTABLE: bool = false;
    /// A power of two; see [`Self::byte_to_f32`].
    const BYTE_UNIT: f32;

    declared! {
        fn splat(word: u32) -> Self::Words;
        fn and(a: Self::Words, b: Self::Words) -> Self::Words;
        fn or(a: Self::Words, b: Self::Words) -> Self::Words;
        fn xor(a: Self::Words, b: Self::Words) -> Self::Words;
        fn add(a: Self::Words, b: Self::Words) -> Self::Words;
        fn sub(a: Self::Words, b: Self::Words) -> Self::Words;
        fn mul(a: Self::Words, b: Self::Words) -> Self::Words;
        /// Both are unsigned.
        fn max(a: Self::Words, b: Self::Words) -> Self::Words;
        fn largest(lanes: Self::Words) -> u32;
        /// Shifts are logical, and by under 32 bits.
        fn shl(a: Self::Words, bits: usize) -> Self::Words;
        fn shr_each(a: Self::Words, bits: Self::Words) -> Self::Words;
        fn sub_bytes(a: Self::Words, b: Self::Words) -> Self::Words;
        fn mul_f32(a: Self::F32, b: Self::F32) -> Self::F32;
        /// All ones where `a > b`.
        fn greater(a: Self::F32, b: Self::F32) -> Self::Words;
        /// From signed integers.
        fn to_f32(a: Self::Words) -> Self::F32;
        fn load_f16(from: *const u8) -> Self::F32;
        fn load_bf16(from: *const u8) -> Self::F32;
        /// One for each lane.
        fn store_low_bytes(a: Self::Words, to: *mut u8);
        /// 16 bytes of each of `LANES` rows, transposed: lane r of vector j is word j of row r.
        fn load_rows(from: *const u8, stride: usize) -> [Self::Words; 4];
        /// One signed byte of each lane, times [`Self::BYTE_UNIT`], which saves x86 a shift.
        fn byte_to_f32(a: Self::Words, byte: usize) -> Self::F32;
        /// The entry for each byte, which is under 16.
        fn look_up_bytes(table: &[u8; 16], codes: Self::Words) -> Self::Words;
        /// The entry for each lane, which is under 4.
        fn look_up_4(table: &[f32; 4], indices: Self::Words) -> Self::F32;
        fn table(entries: &[f32; 16]) -> Self::Table;
        /// Vector j has the entry for byte j of each lane, which is under 16.
        fn look_up(table: &Self::Table, codes: Self::Words) -> [Self::F32; 4];
    }

    inlined! {
        fn splat_f32(value: f32) -> Self::F32 { Self::F32::splat(value) }
        fn splat_byte(byte: u8) -> Self::Words { Self::splat(u32::from_le_bytes([byte; 4])) }
        fn shr(a: Self::Words, bits: usize) -> Self::Words { Self::shr_each(a, Self::splat(bits as u32)) }
        fn load(from: *const u8) -> Self::Words { from.cast::<Self::Words>().read_unaligned() }
        fn to_bits(a: Self::F32) -> Self::Words { transmute_copy(&a) }
        fn from_bits(a: Self::Words) -> Self::F32 { transmute_copy(&a) }

        fn gather(word: impl Fn(usize) -> u32) -> Self::Words {
            let mut words = [0; MAX_LANES];
            for (lane, to) in words[..Self::LANES].iter_mut().enumerate() {
                *to = word(lane);
            }
            transmute_copy(&words)
        }

        fn gather_f32(value: impl Fn(usize) -> f32) -> Self::F32 {
            Self::from_bits(Self::gather(#[inline(always)] |lane| value(lane).to_bits()))
        }
    }

    /// `LANES` values, widened.
    ///
    /// # Safety
    /// As for the operations above.
    #[inline(always)]
    unsafe fn load_floats<T: Float>(from: *const T) -> Self::F32 {
        match T::DTYPE {
            DType::F16 => Self::load_f16(from.cast()),
            DType::BF16 => Self::load_bf16(from.cast()),
            _ => Self::from_bits(Self::load(from.cast())),
        }
    }

    /// Each lane of each vector in turn, which is under 16, as a nibble. `high_first` has the even ones in high nibbles.
    ///
    /// # Safety
    /// As for the operations above.
    #[inline(always)]
    unsafe fn pack_nibbles(codes: [Self::Words; 8], high_first: bool) -> Self::Words {
        let mut bytes = [0; 4 * MAX_LANES];
        for (i, byte) in bytes[..4 * Self::LANES].iter_mut().enumerate() {
            let pair = codes.as_ptr().cast::<u64>().add(i).read_unaligned();
            *byte = if high_first { pair << 4 | pair >> 32 } else { pair | pair >> 28 } as u8;
        }
        transmute_copy(&bytes)
    }

    /// A word of each of `LANES` rows, which are at least as far apart. It may read any bytes between them.
    ///
    /// # Safety
    /// As for the operations above.
    #[inline(always)]
    unsafe fn load_column(from: *const u8, stride: usize) -> Self::Words {
        Self::gather(|row| from.add(row.wrapping_mul(stride)).cast::<u32>().read_unaligned())
    }

    /// The same for an f16.
    ///
    /// # Safety
    /// As for the operations above.
    #[inline(always)]
    unsafe fn load_f16_column(from: *const u8, stride: usize) -> Self::F32 {
        let mut halves = [0; MAX_LANES];
        for (row, to) in halves[..Self::LANES].iter_mut().enumerate() {
            *to = from.add(row.wrapping_mul(stride)).cast::<u16>().read_unaligned();
        }
        Self::load_f16(halves.as_ptr().cast())
    }
}

type Words<B> = <<B as Bytes>::Simd as Simd>::Words;

/// Dot products of each lane's four bytes of codes and four signed bytes of x, none of which is -128.
pub trait Bytes {
    type Simd: Simd;
    /// Whether a lane's sum has 32 bits. Otherwise it is two of 16 bits, each of which gains two products at a time, and
    /// must be widened before it overflows.
    const WIDE: bool;
    /// What [`Self::dot_signed`] adds to each code.
    const SIGNED_BIAS: f32 = 0.0;

    declared! {
        /// For codes under 128.
        fn dot(sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self>;
        fn dot_signed(sums: Words<Self>, codes: Words<Self>, x: Words<Self>) -> Words<Self>;
        /// To one sum of 32 bits.
        fn widen(sums: Words<Self>) -> Words<Self>;
    }
}

/// Dot products of each lane's pair of bf16. The instructions take subnormal numbers as zero, and Arm's rounds to odd.
pub trait Pairs: Simd {
    declared! {
        fn dot_pairs(sums: Self::F32, a: Self::Words, b: Self::Words) -> Self::F32;
    }
}
