//! What is done with unpacked blocks. All of it is inlined, so the branches on a coding cost nothing.

use super::block::{BLOCK_COLS, Coding, Sink, Term, Unpacked};
use crate::runtime::cpu::Prefetcher;
use crate::runtime::cpu::simd::{Bytes, Simd, Vector};

const WORDS: usize = BLOCK_COLS / 4;

pub(super) struct Store<S: Simd>(pub *mut Unpacked<S>);

impl<S: Simd> Sink<S> for Store<S> {
    #[inline(always)]
    unsafe fn take(&mut self, coding: &Coding, block: &Unpacked<S>) {
        let to = &mut *self.0;
        to.codes = block.codes;
        for part in 0..coding.parts() {
            to.scales[part] = block.scales[part];
            to.minima[part] = block.minima[part];
        }
        self.0 = self.0.add(1);
    }
}

/// Codes in a table, times one token in f32.
pub(super) struct TableDot<'a, S: Simd> {
    pub x: *const [f32; BLOCK_COLS],
    pub prefetcher: Prefetcher,
    pub table: &'a S::Table,
    pub total: S::F32,
}

impl<S: Simd> Sink<S> for TableDot<'_, S> {
    #[inline(always)]
    unsafe fn take(&mut self, coding: &Coding, block: &Unpacked<S>) {
        assert!(coding.in_table);
        self.prefetcher.advance();
        // Four sums hide the FMA's latency.
        let mut sums = [S::splat_f32(0.0); 4];
        for (codes, x) in block.codes.into_iter().zip((*self.x).as_chunks::<4>().0) {
            for ((sum, entry), &x) in sums.iter_mut().zip(S::look_up(self.table, codes)).zip(x) {
                *sum = sum.add_product(entry, S::splat_f32(x));
            }
        }
        self.total = self.total.add_product(sums[0].add(sums[1]).add(sums[2].add(sums[3])), block.scales[0]);
        self.x = self.x.add(1);
    }
}

/// Integer codes, times one token's terms.
pub(super) struct Dot<B: Bytes> {
    pub x: *const Term,
    pub prefetcher: Prefetcher,
    pub total: <B::Simd as Simd>::F32,
}

impl<S: Simd, B: Bytes<Simd = S>> Sink<S> for Dot<B> {
    #[inline(always)]
    unsafe fn take(&mut self, coding: &Coding, block: &Unpacked<S>) {
        assert!(!coding.in_table);
        self.prefetcher.advance();
        let mut totals = [[self.total]];
        loop {
            let term = &*self.x;
            self.x = self.x.add(1);
            add_term::<S, B, 1, 1>(coding, [block], [term], &mut totals);
            if term.is_last || coding.is_rounded {
                break;
            }
        }
        [[self.total]] = totals;
    }
}

/// Adds the products of a block of some strips and a term of some tokens. They are summed exactly, as integers, and then scaled.
///
/// # Safety
/// This CPU supports `B`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub unsafe fn add_term<S: Simd, B: Bytes<Simd = S>, const STRIPS: usize, const TOKENS: usize>(
    coding: &Coding,
    blocks: [&Unpacked<S>; STRIPS],
    x: [&Term; TOKENS],
    totals: &mut [[S::F32; STRIPS]; TOKENS],
) {
    let words = WORDS / coding.parts();
    let is_signed = coding.bits == 8;
    // The words that are summed before widening. Each adds under 2^(8 + bits) to a sum of 16 bits.
    let run = if B::WIDE { words } else { (128 >> coding.bits).clamp(1, words) };
    let zero = f32::from(coding.zero) + if is_signed { B::SIGNED_BIAS } else { 0.0 };
    let mut sums = [[S::splat(0); STRIPS]; TOKENS];
    let mut partials = sums;
    unrolled!(word in [0 1 2 3 4 5 6 7] {
        for token in 0..TOKENS {
            let x = S::splat(x[token].codes[word]);
            for strip in 0..STRIPS {
                let (sum, partial) = (&mut sums[token][strip], &mut partials[token][strip]);
                let (before, codes) = (if word.is_multiple_of(run) { S::splat(0) } else { *partial }, blocks[strip].codes[word]);
                *partial = if is_signed { B::dot_signed(before, codes, x) } else { B::dot(before, codes, x) };
                if (word + 1).is_multiple_of(run) {
                    *sum = if word % words < run { B::widen(*partial) } else { S::add(*sum, B::widen(*partial)) };
                }
            }
        }
        if (word + 1).is_multiple_of(words) {
            let part = word / words;
            for strip in 0..STRIPS {
                let (scale, minimum) = (blocks[strip].scales[part], blocks[strip].minima[part]);
                for token in 0..TOKENS {
                    let x_sum = S::splat_f32(if coding.halves { x[token].half_sums[part] } else { x[token].sum });
                    let total = &mut totals[token][strip];
                    let mut products = S::mul_f32(S::to_f32(sums[token][strip]), S::splat_f32(x[token].scale));
                    if zero != 0.0 {
                        products = products.add_product(x_sum, S::splat_f32(-zero));
                    }
                    *total = total.add_product(products, scale);
                    if coding.has_minima {
                        *total = total.add_product(x_sum, minimum);
                    }
                }
            }
        }
    });
}
