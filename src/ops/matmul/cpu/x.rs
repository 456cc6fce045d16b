//! x as the kernels read it: converted once for all tasks.

use super::terms;
use crate::base::Float;
use crate::format::{BLOCK_COLS, Term};
use crate::runtime::cpu::Isa;
use std::array::from_fn;

/// The columns that are summed at a time. A panel of them stays in the L1 cache, and short sums keep a long one accurate.
pub const TILE_K: usize = 512;
pub const TILE_BLOCKS: usize = TILE_K / BLOCK_COLS;
const EVENS_FIRST: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];
/// The mean that there is room for. bf16 takes under three, and f32 five.
const TERMS_PER_BLOCK: usize = 8;

/// One token's k-tile in f32. Its last block is padded with zeros.
#[repr(C, align(64))]
pub struct Floats {
    pub values: [[f32; BLOCK_COLS]; TILE_BLOCKS],
    /// Keeps tokens from sharing cache sets.
    padding: [u8; 64],
}

pub type Rounded = [Term; TILE_BLOCKS];

/// The stored bits of bf16, and a line that keeps tokens from sharing cache sets.
#[repr(C, align(64))]
pub struct Bf16Pairs {
    pub pairs: [u32; TILE_K / 2],
    padding: [u8; 64],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// `[k-tiles, tokens]` of the types above.
    Floats,
    Rounded,
    Bf16Pairs,
    /// `[tokens, blocks]` of f32, of one term, or of as many terms as make each block exactly.
    FloatLines,
    RoundedLines,
    ExactLines,
}

impl Form {
    /// Of one token's k-tile.
    const fn tile_bytes(self) -> usize {
        match self {
            Self::Floats | Self::FloatLines => size_of::<Floats>(),
            Self::Rounded | Self::RoundedLines => size_of::<Rounded>(),
            Self::Bf16Pairs => size_of::<Bf16Pairs>(),
            Self::ExactLines => TERMS_PER_BLOCK * size_of::<Rounded>(),
        }
    }

    pub const fn token_bytes(self, k: usize) -> usize {
        k.div_ceil(TILE_K).saturating_mul(self.tile_bytes())
    }
}

#[derive(Clone, Copy)]
pub struct Tokens {
    pub base: *mut u8,
    pub form: Form,
    /// As the weight's `Coding` says.
    pub evens_first: bool,
    pub count: usize,
    pub k: usize,
}

impl Tokens {
    /// Each token's k-tile from `col` on.
    ///
    /// # Safety
    /// They are filled, `T` is of their form, and `col` is the start of one.
    #[inline(always)]
    pub unsafe fn tiles<T>(&self, col: usize) -> &[T] {
        std::slice::from_raw_parts(self.base.cast::<T>().add(col / TILE_K * self.count), self.count)
    }

    pub fn line<T>(&self, token: usize) -> *mut T {
        self.base.wrapping_add(token * self.form.token_bytes(self.k)).cast()
    }

    fn tile<T>(&self, token: usize, tile: usize) -> *mut T {
        self.base.cast::<T>().wrapping_add(tile * self.count + token)
    }

    /// Returns false if the token cannot be split into exact terms.
    ///
    /// # Safety
    /// There is room for this token, which no other thread uses meanwhile, `from` has `k` values, which are whole blocks
    /// unless the form is `Floats`, and this CPU supports `isa`.
    pub unsafe fn fill<T: Float>(&self, token: usize, from: *const T, isa: Isa) -> bool {
        let from = std::slice::from_raw_parts(from, self.k);
        if self.form == Form::Bf16Pairs {
            for (tile, from) in from.chunks(TILE_K).enumerate() {
                self.tile::<Bf16Pairs>(token, tile).cast::<T>().copy_from_nonoverlapping(from.as_ptr(), from.len());
            }
            return true;
        }
        with_isa!(isa, self.fill_blocks(token, from))
    }

    /// # Safety
    /// As for [`Self::fill`].
    #[inline(always)]
    unsafe fn fill_blocks<T: Float>(&self, token: usize, from: &[T]) -> bool {
        let (blocks, rest) = from.as_chunks::<BLOCK_COLS>();
        let floats = |i: usize| &raw mut (*self.tile::<Floats>(token, i / TILE_BLOCKS)).values[i % TILE_BLOCKS];
        let line = self.line::<Term>(token);
        let mut terms = line..line.wrapping_add(blocks.len() * TERMS_PER_BLOCK);
        for (i, block) in blocks.iter().enumerate() {
            let mut values = [0.0; BLOCK_COLS];
            match self.evens_first {
                true => widen_evens_first(block, &mut values),
                false => values.iter_mut().zip(block).for_each(|(to, from)| *to = from.widen()),
            }
            match self.form {
                Form::Rounded => self
                    .tile::<Rounded>(token, i / TILE_BLOCKS)
                    .cast::<Term>()
                    .add(i % TILE_BLOCKS)
                    .write(terms::round(&values)),
                Form::RoundedLines => line.add(i).write(terms::round(&values)),
                Form::ExactLines if terms::split(values, &mut terms) => {}
                Form::ExactLines => return false,
                Form::FloatLines => line.cast::<[f32; BLOCK_COLS]>().add(i).write(values),
                Form::Floats | Form::Bf16Pairs => floats(i).write(values),
            }
        }
        if !rest.is_empty() {
            floats(blocks.len()).write(from_fn(|i| rest.get(i).map_or(0.0, |value| value.widen())));
        }
        true
    }
}

#[inline(always)]
fn widen_evens_first<T: Float>(from: &[T; BLOCK_COLS], to: &mut [f32; BLOCK_COLS]) {
    for (to, from) in to.as_chunks_mut::<8>().0.iter_mut().zip(from.as_chunks::<8>().0) {
        for (to, col) in to.iter_mut().zip(EVENS_FIRST) {
            *to = from[col].widen();
        }
    }
}
