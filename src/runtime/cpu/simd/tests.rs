//! Each instruction set's operations against the portable ones, four lanes at a time.

use super::{Bytes, MAX_LANES, Pairs, Simd};
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::isa::Portable;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use std::mem::transmute_copy;

/// Sixteen words for each lane.
type Input = [u32; 16 * MAX_LANES];

fn lanes<T>(vector: T) -> Vec<u32> {
    // SAFETY: every vector is made of 32-bit lanes.
    unsafe { std::slice::from_raw_parts((&raw const vector).cast(), size_of::<T>() / 4) }.to_vec()
}

/// The lanes of each operation's result, for the input from lane `first` on.
///
/// # Safety
/// This CPU supports `B`.
unsafe fn results<S: Simd, B: Bytes<Simd = S>>(input: &Input, first: usize) -> Vec<Vec<u32>> {
    let words = |vector: usize| S::load(input[vector * MAX_LANES + first..].as_ptr().cast());
    let (a, b) = (words(0), words(1));
    let masked = |words, mask| S::and(words, S::splat(mask));
    // No f16 or bf16 among them is a NaN.
    let halves = input.map(|word| word & 0xBFFF_BFFF);
    let column = halves.as_ptr().cast::<u8>().add(18 * first);
    let halves = halves.as_ptr().cast::<u16>().add(first).cast();
    let entries: [f32; 16] = std::array::from_fn(|i| f32::from_bits(input[i]));
    let (nibbles, x) = (masked(a, 0x0F0F_0F0F), S::or(b, S::splat_byte(1)));
    let zero = S::splat(0);
    let sum_of_x = B::widen(B::dot(zero, S::splat_byte(1), x));
    let bias = S::mul(sum_of_x, S::splat(-B::SIGNED_BIAS as i32 as u32));
    let mut low_bytes = [0; MAX_LANES];
    S::store_low_bytes(a, low_bytes.as_mut_ptr());
    assert_eq!(Some(S::largest(a)), lanes(a).into_iter().max());
    let mut results = vec![
        lanes(S::max(a, b)),
        lanes(S::gather(|lane| low_bytes[lane].into())),
        lanes(S::and(a, b)),
        lanes(S::or(a, b)),
        lanes(S::xor(a, b)),
        lanes(S::add(a, b)),
        lanes(S::sub(a, b)),
        lanes(S::look_up_4(&transmute_copy(&entries), masked(a, 3))),
        lanes(S::mul(a, b)),
        lanes(S::shl(a, 5)),
        lanes(S::shr(a, 27)),
        lanes(S::shr_each(a, masked(b, 31))),
        lanes(S::sub_bytes(a, b)),
        lanes(S::mul_f32(S::to_f32(a), S::to_f32(b))),
        lanes(S::greater(S::from_bits(a), S::from_bits(b))),
        lanes(S::load_f16(halves)),
        lanes(S::load_column(column, 18)),
        lanes(S::load_f16_column(column, 18)),
        lanes(S::load_bf16(halves)),
        lanes(S::look_up_bytes(&transmute_copy(input), nibbles)),
        lanes(B::widen(B::dot(B::dot(zero, nibbles, x), masked(b, 0x3F3F_3F3F), x))),
        lanes(S::add(B::widen(B::dot_signed(zero, a, x)), bias)),
    ];
    for high_first in [false, true] {
        let codes = std::array::from_fn(|i| masked(S::load(input[8 * first + i * S::LANES..].as_ptr().cast()), 15));
        results.push(lanes(S::pack_nibbles(codes, high_first)));
    }
    results.extend(S::load_rows(input.as_ptr().cast::<u8>().add(1 + 19 * first), 19).map(lanes));
    results.extend(S::look_up(&S::table(&entries), nibbles).map(lanes));
    results.extend((0..4).map(|byte| lanes(S::mul_f32(S::byte_to_f32(a, byte), S::splat_f32(1.0 / S::BYTE_UNIT)))));
    results
}

/// # Safety
/// This CPU supports `S`'s pairs.
unsafe fn check_pairs<S: Pairs>() {
    let pair = |low: usize, high: usize| (low as f32).to_bits() >> 16 | (high as f32).to_bits();
    let sums = S::dot_pairs(S::splat_f32(1.0), S::gather(|lane| pair(lane, lane + 7)), S::splat(pair(3, 100)));
    assert_eq!(lanes(sums), lanes(S::gather_f32(|lane| (701 + 103 * lane) as f32)));
}

#[test]
fn every_operation_agrees_with_the_portable_one() {
    let mut rng = SmallRng::seed_from_u64(0);
    for isa in Isa::ALL.into_iter().filter(|isa| isa.check_supported().is_ok()) {
        for _ in 0..200 {
            let input: Input = std::array::from_fn(|_| rng.random());
            // SAFETY: the instruction set is supported.
            unsafe {
                let actual = with_bytes!(isa, B => results::<_, B>(&input, 0));
                for first in (0..actual[0].len()).step_by(4) {
                    for (i, expected) in results::<_, Portable>(&input, first).iter().enumerate() {
                        assert_eq!(actual[i][first..][..4], expected[..], "{isa:?}, operation {i}, lane {first}");
                    }
                }
            }
        }
        if isa.has_pairs() {
            // SAFETY: likewise.
            unsafe { with_pairs!(S => check_pairs::<S>()) };
        }
    }
}
