//! x as the kernels read it: converted once for all tasks, and cut into k-tiles with the tokens of each side by side.

use crate::base::Float;
use crate::base::number::absmax;
use crate::format::{BLOCK_COLS, FloatBlock, RoundedBlock};
use crate::runtime::cpu::Isa;
use std::array::from_fn;

/// The columns that are summed at a time. A panel of them stays in the L1 cache, and short sums keep a long one accurate.
pub const TILE_K: usize = 512;
pub const TILE_BLOCKS: usize = TILE_K / BLOCK_COLS;
pub const EVENS_FIRST: [usize; 8] = [0, 2, 4, 6, 1, 3, 5, 7];
const HALF: usize = BLOCK_COLS / 2;

/// One token's k-tile in f32. Its last block is padded with zeros.
#[repr(C, align(64))]
pub struct Floats {
    pub values: [[f32; BLOCK_COLS]; TILE_BLOCKS],
    /// Keeps tokens from sharing cache sets.
    padding: [u8; 64],
}

pub type Summed = [FloatBlock; TILE_BLOCKS];
pub type Rounded = [RoundedBlock; TILE_BLOCKS];

/// The stored bits of bf16, and a line that keeps tokens from sharing cache sets.
#[repr(C, align(64))]
pub struct Bf16Pairs {
    pub pairs: [u32; TILE_K / 2],
    padding: [u8; 64],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Floats,
    Summed,
    Rounded,
    Bf16Pairs,
}

impl Form {
    pub const LARGEST: Self = Self::Summed;

    /// One token's k-tile.
    pub const fn bytes(self) -> usize {
        match self {
            Self::Floats => size_of::<Floats>(),
            Self::Summed => size_of::<Summed>(),
            Self::Rounded => size_of::<Rounded>(),
            Self::Bf16Pairs => size_of::<Bf16Pairs>(),
        }
    }
}

/// `[k-tiles, tokens]` of one form.
#[derive(Clone, Copy)]
pub struct Tiles {
    pub base: *mut u8,
    pub form: Form,
    /// As the weight's `Coding` says.
    pub evens_first: bool,
    pub tokens: usize,
    pub k: usize,
}

impl Tiles {
    /// Each token's k-tile from `col` on.
    ///
    /// # Safety
    /// They are filled, `T` is of their form, and `col` is the start of one.
    #[inline(always)]
    pub unsafe fn at<T>(&self, col: usize) -> &[T] {
        std::slice::from_raw_parts(self.base.cast::<T>().add(col / TILE_K * self.tokens), self.tokens)
    }

    /// # Safety
    /// The tiles have this token, which no other thread uses meanwhile, `from` has `k` values, and this CPU supports `isa`.
    pub unsafe fn fill<T: Float>(&self, token: usize, from: *const T, isa: Isa) {
        for (tile, from) in std::slice::from_raw_parts(from, self.k).chunks(TILE_K).enumerate() {
            let to = self.base.add((tile * self.tokens + token) * self.form.bytes());
            with_isa!(isa, self.fill_tile(from, to));
        }
    }

    /// # Safety
    /// `to` is a k-tile of this form.
    #[inline(always)]
    unsafe fn fill_tile<T: Float>(&self, from: &[T], to: *mut u8) {
        if self.form == Form::Bf16Pairs {
            return to.copy_from_nonoverlapping(from.as_ptr().cast(), size_of_val(from));
        }
        let (blocks, rest) = from.as_chunks::<BLOCK_COLS>();
        for (i, block) in blocks.iter().enumerate() {
            let mut values = [0.0; BLOCK_COLS];
            match self.evens_first {
                true => widen_evens_first(block, &mut values),
                false => values.iter_mut().zip(block).for_each(|(to, from)| *to = from.widen()),
            }
            match self.form {
                Form::Rounded => (*to.cast::<Rounded>())[i] = round(&values),
                Form::Summed => {
                    let sums = [sum_of_half(&values[..HALF]), sum_of_half(&values[HALF..])].into();
                    (*to.cast::<Summed>())[i] = FloatBlock { values, sums };
                }
                _ => (*to.cast::<Floats>()).values[i] = values,
            }
        }
        if !rest.is_empty() {
            assert!(self.form == Form::Floats && !self.evens_first);
            (*to.cast::<Floats>()).values[blocks.len()] = from_fn(|i| rest.get(i).map_or(0.0, |value| value.widen()));
        }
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

#[inline(always)]
fn sum_of_half(values: &[f32]) -> f32 {
    let [a, b, c, d] = from_fn(|i| (values[i] + values[i + 8]) + (values[i + 4] + values[i + 12]));
    (a + c) + (b + d)
}

/// A block that is not finite gets a scale that is not, and one too small to be scaled becomes zeros.
#[inline(always)]
fn round(values: &[f32; BLOCK_COLS]) -> RoundedBlock {
    /// Adding it leaves the nearest integer in a float's last bits.
    const ROUNDER: f32 = 12_582_912.0;
    let largest = absmax(values);
    let reciprocal = if (127.0 / largest).is_finite() { 127.0 / largest } else { 0.0 };
    let mut codes = [0; BLOCK_COLS];
    for (code, value) in codes.iter_mut().zip(values) {
        *code = (value * reciprocal + ROUNDER).to_bits() as i8;
    }
    let sum = |codes: &[i8]| codes.iter().fold(0i32, |sum, &code| sum.wrapping_add(code.into())) as f32;
    let [low, high] = [sum(&codes[..HALF]), sum(&codes[HALF..])];
    let scale = largest / 127.0;
    RoundedBlock {
        // SAFETY: both are 32 bytes of integers.
        codes: unsafe { std::mem::transmute::<[i8; BLOCK_COLS], [u32; BLOCK_COLS / 4]>(codes) },
        scale,
        sums: [scale * low, scale * high].into(),
    }
}
