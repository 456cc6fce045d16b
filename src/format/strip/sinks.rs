//! What is done with unpacked blocks. All of it is inlined, so the branches on a coding cost nothing.

use super::block::{BLOCK_COLS, Coding, FloatBlock, RoundedBlock, Sink, Unpacked};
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

/// What a word of codes means.
pub struct Meanings<S: Simd> {
    /// Times a power of two, which `factor` undoes.
    pub values: [S::F32; 4],
    pub factor: f32,
}

impl<S: Simd> Meanings<S> {
    /// # Safety
    /// This CPU supports `S`.
    #[inline(always)]
    pub unsafe fn of(codes: S::Words, coding: &Coding, table: &S::Table) -> Self {
        if coding.in_table {
            return Self { values: S::look_up(table, codes), factor: 1.0 };
        }
        let codes = S::sub_bytes(codes, S::splat_byte(coding.zero));
        let mut values = [S::splat_f32(0.0); 4];
        for (byte, value) in values.iter_mut().enumerate() {
            *value = S::byte_to_f32(codes, byte);
        }
        Self { values, factor: 1.0 / S::BYTE_UNIT }
    }
}

/// One token in f32. Each block's sum is scaled once.
pub(super) struct Dot<'a, S: Simd> {
    pub x: *const FloatBlock,
    pub prefetcher: Prefetcher,
    pub table: &'a S::Table,
    pub total: S::F32,
}

impl<S: Simd> Sink<S> for Dot<'_, S> {
    #[inline(always)]
    unsafe fn take(&mut self, coding: &Coding, block: &Unpacked<S>) {
        self.prefetcher.advance();
        let x = &*self.x;
        self.x = self.x.add(1);
        // Four sums hide the FMA's latency.
        let mut sums = [S::splat_f32(0.0); 4];
        unrolled!(word in [0 1 2 3 4 5 6 7] {
            let words = WORDS / coding.parts();
            let Meanings { values, factor } = Meanings::<S>::of(block.codes[word], coding, self.table);
            for (i, sum) in sums.iter_mut().enumerate() {
                let x = S::splat_f32(x.values[4 * word + i]);
                *sum = if word % words == 0 { S::mul_f32(values[i], x) } else { sum.add_product(values[i], x) };
            }
            if (word + 1) % words == 0 {
                let part = word / words;
                let sum = S::mul_f32(sums[0].add(sums[1]).add(sums[2].add(sums[3])), S::splat_f32(factor));
                self.total = self.total.add_product(sum, block.scales[part]);
                if coding.has_minima {
                    self.total = self.total.add_product(S::splat_f32(x.sums.of(coding, part)), block.minima[part]);
                }
            }
        });
    }
}

/// One token in 8 bits.
pub(super) struct RoundedDot<B: Bytes> {
    pub x: *const RoundedBlock,
    pub prefetcher: Prefetcher,
    pub total: <B::Simd as Simd>::F32,
}

impl<S: Simd, B: Bytes<Simd = S>> Sink<S> for RoundedDot<B> {
    #[inline(always)]
    unsafe fn take(&mut self, coding: &Coding, block: &Unpacked<S>) {
        if coding.in_table {
            unreachable!("rounding gives a table integer codes");
        }
        self.prefetcher.advance();
        let mut totals = [[self.total]];
        add_rounded::<S, B, 1, 1>(coding, [block], [&*self.x], &mut totals);
        [[self.total]] = totals;
        self.x = self.x.add(1);
    }
}

/// Adds the products of a block of some strips and some tokens. They are summed exactly, as integers, and then scaled.
///
/// # Safety
/// This CPU supports `B`.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub unsafe fn add_rounded<S: Simd, B: Bytes<Simd = S>, const STRIPS: usize, const TOKENS: usize>(
    coding: &Coding,
    blocks: [&Unpacked<S>; STRIPS],
    x: [&RoundedBlock; TOKENS],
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
                let (before, codes) = (if word % run == 0 { S::splat(0) } else { *partial }, blocks[strip].codes[word]);
                *partial = if is_signed { B::dot_signed(before, codes, x) } else { B::dot(before, codes, x) };
                if (word + 1) % run == 0 {
                    *sum = if word % words < run { B::widen(*partial) } else { S::add(*sum, B::widen(*partial)) };
                }
            }
        }
        if (word + 1) % words == 0 {
            let part = word / words;
            for strip in 0..STRIPS {
                let (scale, minimum) = (blocks[strip].scales[part], blocks[strip].minima[part]);
                for token in 0..TOKENS {
                    let x_sum = S::splat_f32(x[token].sums.of(coding, part));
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
