//! Unpacked codes times x rounded to 8 bits. Each block's products are summed exactly, as integers, and then scaled.
//!
//! The order of the sums does not depend on the tokens, so neither do a token's bits.

use super::tile::{Accumulators, Blocks, Microkernel, Prefetcher, Tile, accumulate};
use super::x::Rounded;
use crate::format::{BLOCK_COLS, Coding};
use crate::runtime::cpu::Arena;
use crate::runtime::cpu::simd::{Bytes, Simd, Vector};

/// # Safety
/// The weight is in host memory and has a coding of integers, x is rounded, and this CPU supports the instruction set.
pub unsafe fn multiply(tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
    let Some(Coding { bits, zero, halves, .. }) = tile.weight.coding else { unreachable!() };
    match (halves, bits) {
        (true, _) => multiply_as::<6, 2>(tile, zero, acc, arena),
        (false, ..=4) => multiply_as::<4, 1>(tile, zero, acc, arena),
        (false, 5) => multiply_as::<5, 1>(tile, zero, acc, arena),
        (false, _) => multiply_as::<8, 1>(tile, zero, acc, arena),
    }
}

/// # Safety
/// As for [`multiply`], with codes of at most `BITS` bits, and `PARTS` scales for each block.
#[inline(never)]
unsafe fn multiply_as<const BITS: usize, const PARTS: usize>(
    tile: &Tile,
    zero: u8,
    acc: &mut [Accumulators],
    arena: &mut Arena,
) {
    with_bytes!(tile.isa, B => {
        let blocks = arena.take_value::<Blocks<<B as Bytes>::Simd>>();
        let zero = f32::from(zero) + if BITS == 8 { B::SIGNED_BIAS } else { 0.0 };
        tile.walk::<<B as Bytes>::Simd>(acc, #[inline(always)] |step, acc| {
            tile.unpack(step, blocks);
            let kernel = Kernel::<B, BITS, PARTS> { blocks, count: step.cols / BLOCK_COLS, place: step.place, zero };
            kernel.add_all(tile.x.at(step.col), acc, &mut step.prefetcher);
        });
    })
}

struct Kernel<'a, B: Bytes, const BITS: usize, const PARTS: usize> {
    blocks: &'a Blocks<B::Simd>,
    count: usize,
    place: usize,
    zero: f32,
}

impl<S: Simd, B: Bytes<Simd = S>, const BITS: usize, const PARTS: usize> Kernel<'_, B, BITS, PARTS> {
    /// The words under one scale.
    const WORDS: usize = BLOCK_COLS / 4 / PARTS;
    /// The words that are summed before widening. Each adds up to 2 * 127 * 2^BITS to a sum of 16 bits.
    const RUN: usize = match BITS {
        _ if B::WIDE => Self::WORDS,
        8 => 1,
        _ => 128 >> BITS,
    };
}

impl<S: Simd, B: Bytes<Simd = S>, const BITS: usize, const PARTS: usize> Microkernel for Kernel<'_, B, BITS, PARTS> {
    type X = Rounded;
    const TOKENS: usize = 4;

    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(&self, x: &[Rounded], acc: &mut [Accumulators], prefetcher: &mut Prefetcher) {
        let x = &x[..TOKENS];
        let mut totals = [[S::splat_f32(0.0); 2]; TOKENS];
        for block in 0..self.count.min(self.blocks[0].len()) {
            prefetcher.advance();
            let strips = [&self.blocks[0][block], &self.blocks[1][block]];
            for part in 0..PARTS {
                let mut sums = [[S::splat(0); 2]; TOKENS];
                for run in 0..Self::WORDS / Self::RUN {
                    let mut partials = [[S::splat(0); 2]; TOKENS];
                    for word in 0..Self::RUN {
                        let word = part * Self::WORDS + run * Self::RUN + word;
                        for token in 0..TOKENS {
                            let x = S::splat(x[token][block].codes[word]);
                            for strip in 0..2 {
                                let (partial, codes) = (partials[token][strip], strips[strip].codes[word]);
                                partials[token][strip] =
                                    if BITS == 8 { B::dot_signed(partial, codes, x) } else { B::dot(partial, codes, x) };
                            }
                        }
                    }
                    for token in 0..TOKENS {
                        for strip in 0..2 {
                            sums[token][strip] = S::add(sums[token][strip], B::widen(partials[token][strip]));
                        }
                    }
                }
                for strip in 0..2 {
                    let scale = strips[strip].scales[part];
                    let offset = strips[strip].minima[part].add_product(scale, S::splat_f32(-self.zero));
                    for token in 0..TOKENS {
                        let x = &x[token][block];
                        let x_sum = S::splat_f32(if PARTS == 1 { x.sum } else { x.half_sums[part] });
                        let products = S::mul_f32(S::to_f32(sums[token][strip]), S::splat_f32(x.scale));
                        totals[token][strip] = totals[token][strip].add_product(offset, x_sum).add_product(products, scale);
                    }
                }
            }
        }
        accumulate::<S, TOKENS>(acc, self.place, totals);
    }
}
