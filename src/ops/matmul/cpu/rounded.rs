//! Unpacked codes times x rounded to 8 bits. A panel is unpacked once into the L1 cache, and all tokens pass it there.
//!
//! The order of the sums does not depend on the tokens, so neither do a token's bits.

use super::tile::{Accumulators, Blocks, Microkernel, Tile, accumulate};
use super::x::Rounded;
use crate::format::{BLOCK_COLS, Coding, Unpacked, add_term};
use crate::runtime::cpu::simd::{Bytes, Simd, Vector};
use crate::runtime::cpu::{Arena, Prefetcher};

/// # Safety
/// The weight is in host memory and has a coding of integers, x is rounded, and this CPU supports the instruction set.
pub unsafe fn multiply(tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
    let Some(Coding { bits, halves, .. }) = tile.weight.coding else { unreachable!() };
    match (halves, bits) {
        (true, _) => multiply_as::<6, true>(tile, acc, arena),
        (false, ..=4) => multiply_as::<4, false>(tile, acc, arena),
        (false, 5) => multiply_as::<5, false>(tile, acc, arena),
        (false, _) => multiply_as::<8, false>(tile, acc, arena),
    }
}

/// # Safety
/// As for [`multiply`], with codes of at most `BITS` bits.
#[inline(never)]
unsafe fn multiply_as<const BITS: u8, const HALVES: bool>(tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
    let Some(Coding { zero, .. }) = tile.weight.coding else { unreachable!() };
    with_bytes!(tile.isa, B => {
        type S = <B as Bytes>::Simd;
        let blocks = arena.take_value::<Blocks<S>>();
        tile.walk::<S>(acc, #[inline(always)] |step, acc| {
            tile.unpack(step, blocks);
            let count = step.cols / BLOCK_COLS;
            if zero != 0 {
                blocks.iter_mut().for_each(#[inline(always)] |strip| fold_zero::<S, HALVES>(&mut strip[..count], zero));
            }
            let kernel = Kernel::<B, BITS, HALVES> { blocks, count, place: step.place };
            kernel.add_all(tile.x.tiles(step.col), acc, &mut step.prefetcher);
        });
    })
}

/// Makes the zero part of each minimum, so that one kernel serves both.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
unsafe fn fold_zero<S: Simd, const HALVES: bool>(blocks: &mut [Unpacked<S>], zero: u8) {
    for block in blocks {
        for part in 0..=usize::from(HALVES) {
            block.minima[part] = block.minima[part].add_product(block.scales[part], S::splat_f32(-f32::from(zero)));
        }
    }
}

struct Kernel<'a, B: Bytes, const BITS: u8, const HALVES: bool> {
    blocks: &'a Blocks<B::Simd>,
    count: usize,
    place: usize,
}

impl<S: Simd, B: Bytes<Simd = S>, const BITS: u8, const HALVES: bool> Microkernel for Kernel<'_, B, BITS, HALVES> {
    type X = Rounded;
    const TOKENS: usize = 4;

    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(&self, x: &[Rounded], acc: &mut [Accumulators], prefetcher: &mut Prefetcher) {
        let mut coding = Coding::integers(BITS, 0);
        coding.halves = HALVES;
        coding.has_minima = BITS < 8;
        let x = &x[..TOKENS];
        let mut totals = [[S::splat_f32(0.0); 2]; TOKENS];
        for (block, (first, second)) in self.blocks[0].iter().zip(&self.blocks[1]).enumerate().take(self.count) {
            prefetcher.advance();
            let terms = std::array::from_fn(|token| &x[token][block]);
            add_term::<S, B, 2, TOKENS>(&coding, [first, second], terms, &mut totals);
        }
        accumulate::<S, TOKENS>(acc, self.place, totals);
    }
}
