//! Unpacked codes times a few tokens in f32. Codes become floats in registers, and each block's sum is scaled once.

use super::tile::{Accumulators, Blocks, Microkernel, Prefetcher, Tile, accumulate};
use super::x::Floats;
use crate::format::{BLOCK_COLS, Coding};
use crate::runtime::cpu::Arena;
use crate::runtime::cpu::simd::{Simd, Vector};

/// What a word of codes means, times a power of two.
pub struct Meanings<S: Simd, const IN_TABLE: bool> {
    table: S::Table,
    zero: S::Words,
}

impl<S: Simd, const IN_TABLE: bool> Meanings<S, IN_TABLE> {
    /// What undoes that power.
    pub const FACTOR: f32 = if IN_TABLE { 1.0 } else { 1.0 / S::BYTE_UNIT };

    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub unsafe fn new(tile: &Tile, coding: &Coding) -> Self {
        Self { table: S::table(&tile.weight.matrix.params.nibbles), zero: S::splat_byte(coding.zero) }
    }

    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub unsafe fn of(&self, codes: S::Words) -> [S::F32; 4] {
        if IN_TABLE {
            return S::look_up(&self.table, codes);
        }
        let codes = S::sub_bytes(codes, self.zero);
        [S::byte_to_f32(codes, 0), S::byte_to_f32(codes, 1), S::byte_to_f32(codes, 2), S::byte_to_f32(codes, 3)]
    }
}

/// An unscaled sum may overflow where the true one does not.
///
/// # Safety
/// The weight is in host memory and has a coding, x is summed, and this CPU supports the instruction set.
pub unsafe fn multiply(tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
    let Some(coding) = &tile.weight.coding else { unreachable!() };
    match (coding.in_table, coding.halves) {
        (false, false) => multiply_as::<false, 1>(tile, coding, acc, arena),
        (false, true) => multiply_as::<false, 2>(tile, coding, acc, arena),
        (true, false) => multiply_as::<true, 1>(tile, coding, acc, arena),
        (true, true) => unreachable!("no format with such a table has blocks of 16"),
    }
}

/// # Safety
/// As for [`multiply`], with `PARTS` scales for each block.
#[inline(never)]
unsafe fn multiply_as<const IN_TABLE: bool, const PARTS: usize>(
    tile: &Tile,
    coding: &Coding,
    acc: &mut [Accumulators],
    arena: &mut Arena,
) {
    with_isa!(tile.isa, S => {
        let blocks = arena.take_value::<Blocks<S>>();
        let meanings = &Meanings::<S, IN_TABLE>::new(tile, coding);
        tile.walk::<S>(acc, #[inline(always)] |step, acc| {
            tile.unpack(step, blocks);
            let kernel = Kernel::<S, IN_TABLE, PARTS> { blocks, meanings, count: step.cols / BLOCK_COLS, place: step.place };
            kernel.add_all(tile.x.at(step.col), acc, &mut step.prefetcher);
        });
    })
}

struct Kernel<'a, S: Simd, const IN_TABLE: bool, const PARTS: usize> {
    blocks: &'a Blocks<S>,
    meanings: &'a Meanings<S, IN_TABLE>,
    count: usize,
    place: usize,
}

impl<S: Simd, const IN_TABLE: bool, const PARTS: usize> Microkernel for Kernel<'_, S, IN_TABLE, PARTS> {
    type X = Floats;
    const TOKENS: usize = 4;

    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(&self, x: &[Floats], acc: &mut [Accumulators], prefetcher: &mut Prefetcher) {
        let x = &x[..TOKENS];
        let words = BLOCK_COLS / 4 / PARTS;
        // With few tokens each has several sums, to hide the FMA's latency.
        let chains = if TOKENS == 1 { 2 } else { 1 };
        let zero = S::splat_f32(0.0);
        let mut totals = [[zero; 2]; TOKENS];
        for block in 0..self.count.min(self.blocks[0].len()) {
            prefetcher.advance();
            let strips = [&self.blocks[0][block], &self.blocks[1][block]];
            for part in 0..PARTS {
                let mut sums = [[[zero; 2]; 2]; TOKENS];
                for word in part * words..(part + 1) * words {
                    for strip in 0..2 {
                        let values = self.meanings.of(strips[strip].codes[word]);
                        for i in 0..4 {
                            for token in 0..TOKENS {
                                let sum = &mut sums[token][strip][i % chains];
                                *sum = sum.add_product(values[i], S::splat_f32(x[token].values[block][4 * word + i]));
                            }
                        }
                    }
                }
                for token in 0..TOKENS {
                    let halves = x[token].sums[block];
                    let x_sum = S::splat_f32(if PARTS == 1 { halves[0] + halves[1] } else { halves[part] });
                    for strip in 0..2 {
                        let [first, second] = sums[token][strip];
                        let sum = if chains == 2 { first.add(second) } else { first };
                        let sum = S::mul_f32(sum, S::splat_f32(Meanings::<S, IN_TABLE>::FACTOR));
                        let total = totals[token][strip].add_product(x_sum, strips[strip].minima[part]);
                        totals[token][strip] = total.add_product(sum, strips[strip].scales[part]);
                    }
                }
            }
        }
        accumulate::<S, TOKENS>(acc, self.place, totals);
    }
}
