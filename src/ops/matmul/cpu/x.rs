//! x as the kernels read it: converted once for all tasks.

use super::terms::Block;
use crate::base::Float;
use crate::format::{BLOCK_COLS, Term};
use crate::runtime::cpu::Isa;
use crate::runtime::cpu::simd::Simd;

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
    pairs: [u32; TILE_K / 2],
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
        match self.form {
            Form::Floats | Form::FloatLines => with_isa!(isa, self.widen(token, from)),
            Form::Rounded | Form::RoundedLines => with_isa!(isa, S => self.round::<S, T>(token, from)),
            Form::ExactLines => return with_isa!(isa, S => self.split::<S, T>(token, from)),
            Form::Bf16Pairs => {
                for (tile, from) in from.chunks(TILE_K).enumerate() {
                    self.tile::<Bf16Pairs>(token, tile).cast::<T>().copy_from_nonoverlapping(from.as_ptr(), from.len());
                }
            }
        }
        true
    }

    /// # Safety
    /// As for [`Self::fill`].
    #[inline(always)]
    unsafe fn widen<T: Float>(&self, token: usize, from: &[T]) {
        for (tile, from) in from.chunks(TILE_K).enumerate() {
            let to = match self.form {
                Form::Floats => self.tile::<Floats>(token, tile).cast(),
                _ => self.line::<f32>(token).add(tile * TILE_K),
            };
            let to = std::slice::from_raw_parts_mut(to, from.len().next_multiple_of(BLOCK_COLS));
            to[from.len()..].fill(0.0);
            match self.evens_first {
                true => widen_evens_first(from, to),
                false => to.iter_mut().zip(from).for_each(|(to, from)| *to = from.widen()),
            }
        }
    }

    /// # Safety
    /// As for [`Self::fill`].
    #[inline(always)]
    unsafe fn round<S: Simd, T: Float>(&self, token: usize, from: &[T]) {
        for (tile, from) in from.chunks(TILE_K).enumerate() {
            let to = match self.form {
                Form::Rounded => self.tile::<Rounded>(token, tile),
                _ => self.line::<Rounded>(token).add(tile),
            };
            for (i, block) in from.as_chunks().0.iter().enumerate() {
                to.cast::<Term>().add(i).write(Block::<S>::new(block, self.evens_first).round());
            }
        }
    }

    /// # Safety
    /// As for [`Self::fill`].
    #[inline(always)]
    unsafe fn split<S: Simd, T: Float>(&self, token: usize, from: &[T]) -> bool {
        let line = self.line::<Term>(token);
        let mut room = line..line.add(from.len() / BLOCK_COLS * TERMS_PER_BLOCK);
        for block in from.as_chunks().0 {
            if !Block::<S>::new(block, self.evens_first).split(&mut room) {
                return false;
            }
        }
        true
    }
}

#[inline(always)]
fn widen_evens_first<T: Float>(from: &[T], to: &mut [f32]) {
    for (to, from) in to.as_chunks_mut::<8>().0.iter_mut().zip(from.as_chunks::<8>().0) {
        for (to, col) in to.iter_mut().zip(EVENS_FIRST) {
            *to = from[col].widen();
        }
    }
}
