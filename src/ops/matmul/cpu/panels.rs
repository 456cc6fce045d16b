//! The GEMM for many tokens. A panel is decoded once into the L1 cache, as `[k, rows]`, and all tokens pass it there.
//!
//! The order of the sums does not depend on the tokens, so neither do a token's bits.

use super::tile::{Accumulators, Blocks, Microkernel, Step, Tile, accumulate};
use super::x::{Bf16Pairs, Floats, TILE_K};
use crate::format::{BLOCK_COLS, Coding, Rows, Span};
use crate::runtime::cpu::simd::{Pairs, Simd, Vector};
use crate::runtime::cpu::{Arena, Prefetcher};
use std::marker::PhantomData;

/// Half a k-tile of f32, which leaves the L1 cache room for x, or a whole one of pairs.
const PANEL_WORDS: usize = TILE_K / 2;
/// Decoded rows are an odd number of cache lines apart.
const STAGED_COLS: usize = PANEL_WORDS + 16;

/// For each column, or pair of them, both strips' values.
pub type Panel<S> = [[<S as Simd>::F32; 2]; PANEL_WORDS];

/// # Safety
/// The weight is in host memory, x is in floats, and this CPU supports the instruction set.
#[inline(never)]
pub unsafe fn multiply(tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
    with_isa!(tile.isa, S => {
        let panel = arena.take_value::<Panel<S>>();
        let blocks = arena.take_value::<Blocks<S>>();
        let [staged] = arena.take([S::LANES * STAGED_COLS]);
        tile.walk::<S>(acc, #[inline(always)] |step, acc| {
            if tile.weight.coding.is_some() {
                tile.unpack(step, blocks);
            }
            for first in (0..step.cols).step_by(PANEL_WORDS) {
                let cols = PANEL_WORDS.min(step.cols - first);
                let panel = &mut panel[..cols.next_multiple_of(BLOCK_COLS)];
                match &tile.weight.coding {
                    Some(coding) if coding.in_table => expand::<S, true>(tile, coding, blocks, first, panel),
                    Some(coding) => expand::<S, false>(tile, coding, blocks, first, panel),
                    None => decode::<S>(tile, step, [first, cols], staged, panel),
                }
                let kernel = Kernel::<S, Singles> { panel, first, place: step.place, product: PhantomData };
                kernel.add_all(tile.x.tiles(step.col), acc, &mut step.prefetcher);
            }
        });
    })
}

/// The scratch memory that each of this file's functions stays within.
pub fn scratch_bytes<S: Simd>() -> usize {
    size_of::<Panel<S>>() + size_of::<Blocks<S>>() + Arena::bytes_for::<f32>(&[S::LANES * STAGED_COLS])
}

/// For bf16 on both sides, with the instruction that multiplies pairs.
///
/// # Safety
/// The weight is dense bf16 in host memory, of whole blocks and at least a strip, x is in pairs, and this CPU has them.
#[inline(never)]
pub unsafe fn multiply_pairs(tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
    let matrix = &tile.weight.matrix;
    with_pairs!(S => {
        let panel = arena.take_value::<Panel<S>>();
        tile.walk::<S>(acc, #[inline(always)] |step, acc| {
            let panel = &mut panel[..step.cols / 2];
            for (strip, row) in step.strips.into_iter().enumerate() {
                let index = matrix.index(Span { row: row as i64, col: step.col as i64, count: step.cols });
                let rows = Rows { first: matrix.data.add(2 * index), stride: 2 * matrix.params.stored_cols as usize };
                transpose::<S>(rows, strip, panel);
            }
            let kernel = Kernel::<S, InPairs> { panel, first: 0, place: step.place, product: PhantomData };
            kernel.add_all(tile.x.tiles(step.col), acc, &mut step.prefetcher);
        });
    })
}

/// Fills a panel from the unpacked columns from `first` on.
///
/// # Safety
/// This CPU supports `S`.
#[inline(always)]
unsafe fn expand<S: Simd, const IN_TABLE: bool>(
    tile: &Tile,
    coding: &Coding,
    blocks: &Blocks<S>,
    first: usize,
    panel: &mut [[S::F32; 2]],
) {
    let table = S::table(&tile.weight.matrix.params.nibbles);
    let zero = S::splat_byte(coding.zero);
    for (strip, blocks) in blocks.iter().enumerate() {
        for (block, to) in blocks[first / BLOCK_COLS..].iter().zip(panel.as_chunks_mut::<BLOCK_COLS>().0) {
            for (word, to) in to.as_chunks_mut::<4>().0.iter_mut().enumerate() {
                let part = if coding.halves { word / 4 } else { 0 };
                let (scale, minimum) = (block.scales[part], block.minima[part]);
                if IN_TABLE {
                    for (to, entry) in to.iter_mut().zip(S::look_up(&table, block.codes[word])) {
                        to[strip] = S::mul_f32(entry, scale);
                    }
                    continue;
                }
                let codes = S::sub_bytes(block.codes[word], zero);
                for (byte, to) in to.iter_mut().enumerate() {
                    let code = S::mul_f32(S::byte_to_f32(codes, byte), S::splat_f32(1.0 / S::BYTE_UNIT));
                    to[strip] = minimum.add_product(code, scale);
                }
            }
        }
    }
}

/// Fills a panel with `cols` of a step's columns from `first` on, by way of decoded rows.
///
/// # Safety
/// As for [`multiply`].
#[inline(always)]
unsafe fn decode<S: Simd>(
    tile: &Tile,
    step: &Step,
    [first, cols]: [usize; 2],
    staged: &mut [f32],
    panel: &mut [[S::F32; 2]],
) {
    for (strip, row) in step.strips.into_iter().enumerate() {
        for (row, to) in (row..).zip(staged.chunks_exact_mut(STAGED_COLS)) {
            tile.decode(row, step.col + first, cols, to);
        }
        transpose::<S>(Rows { first: staged.as_ptr().cast(), stride: 4 * STAGED_COLS }, strip, panel);
    }
}

/// # Safety
/// Each row has a word for each of the panel's lines, and this CPU supports `S`.
#[inline(always)]
unsafe fn transpose<S: Simd>(mut rows: Rows, strip: usize, panel: &mut [[S::F32; 2]]) {
    for lines in panel.as_chunks_mut::<4>().0 {
        for (line, words) in lines.iter_mut().zip(rows.words::<S, 4>()) {
            line[strip] = S::from_bits(words);
        }
        rows = rows.after(16);
    }
}

/// How a word of x meets a vector of the panel.
trait Product<S: Simd> {
    /// A token's k-tile, which starts with its words.
    type X;
    const WORD_COLS: usize;

    /// # Safety
    /// This CPU supports the instruction.
    unsafe fn add(sum: S::F32, weights: S::F32, x: f32) -> S::F32;
}

struct Singles;
struct InPairs;

impl<S: Simd> Product<S> for Singles {
    type X = Floats;
    const WORD_COLS: usize = 1;

    #[inline(always)]
    unsafe fn add(sum: S::F32, weights: S::F32, x: f32) -> S::F32 {
        sum.add_product(weights, S::splat_f32(x))
    }
}

impl<S: Pairs> Product<S> for InPairs {
    type X = Bf16Pairs;
    const WORD_COLS: usize = 2;

    #[inline(always)]
    unsafe fn add(sum: S::F32, weights: S::F32, x: f32) -> S::F32 {
        S::dot_pairs(sum, S::to_bits(weights), S::splat(x.to_bits()))
    }
}

struct Kernel<'a, S: Simd, P> {
    /// Whole blocks.
    panel: &'a [[S::F32; 2]],
    /// The word of x's k-tile that it starts at.
    first: usize,
    place: usize,
    product: PhantomData<P>,
}

impl<S: Simd, P: Product<S>> Microkernel for Kernel<'_, S, P> {
    type X = P::X;
    const TOKENS: usize = 6;

    #[inline(always)]
    unsafe fn add<const TOKENS: usize>(&self, x: &[P::X], acc: &mut [Accumulators], prefetcher: &mut Prefetcher) {
        let mut x = x[..TOKENS].as_ptr().cast::<f32>().add(self.first);
        let mut sums = [[S::splat_f32(0.0); 2]; TOKENS];
        for block in self.panel.chunks_exact(BLOCK_COLS / P::WORD_COLS) {
            prefetcher.advance();
            for line in block {
                for (token, sums) in sums.iter_mut().enumerate() {
                    let x = x.byte_add(token * size_of::<P::X>()).read();
                    *sums = [P::add(sums[0], line[0], x), P::add(sums[1], line[1], x)];
                }
                x = x.add(1);
            }
        }
        accumulate::<S, TOKENS>(acc, self.place, sums);
    }
}
