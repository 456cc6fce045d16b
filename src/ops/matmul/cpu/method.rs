//! Which kernel multiplies a weight by some tokens.

use super::tile::{Accumulators, Tile};
use super::x::Form;
use super::{dots, gemv, panels, rounded};
use crate::base::DType;
use crate::format::{BLOCK_COLS, Coding, Layout};
use crate::runtime::cpu::simd::MAX_LANES;
use crate::runtime::cpu::{Arena, Isa};

/// Up to here, multiplying each token's exact terms costs less than a panel of f32.
pub const GEMV_MAX_TOKENS: usize = 3;
/// Up to here, converting a row again for each few tokens costs less than transposing it.
const DOTS_MAX_TOKENS: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    /// With x in lines of this form.
    Gemv(Form),
    Rounded,
    Dots,
    Panels,
    Bf16Panels,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub isa: Isa,
    pub invariant: bool,
    pub quantize_x: bool,
}

impl Method {
    pub fn choose(layout: &Layout, coding: Option<&Coding>, tokens: usize, options: Options) -> Self {
        let is_bf16 = layout.format.is_dense() && layout.dtype == Some(DType::BF16);
        let in_strips = layout.cols % BLOCK_COLS as i64 == 0 && layout.rows >= MAX_LANES as i64;
        let is_tuned = !options.invariant && options.isa != Isa::Portable;
        match coding {
            Some(_) if options.quantize_x && is_tuned && tokens == 1 => Self::Gemv(Form::RoundedLines),
            Some(_) if options.quantize_x => Self::Rounded,
            Some(Coding { in_table: true, .. }) if is_tuned && tokens == 1 => Self::Gemv(Form::FloatLines),
            Some(Coding { in_table: false, .. }) if is_tuned && tokens <= GEMV_MAX_TOKENS => {
                Self::Gemv(Form::ExactLines)
            }
            _ if options.invariant => Self::Panels,
            None if tokens <= DOTS_MAX_TOKENS => Self::Dots,
            None if is_bf16 && in_strips && options.isa.has_pairs() => Self::Bf16Panels,
            _ => Self::Panels,
        }
    }

    pub fn form(self) -> Form {
        match self {
            Self::Gemv(form) => form,
            Self::Rounded => Form::Rounded,
            Self::Dots | Self::Panels => Form::Floats,
            Self::Bf16Panels => Form::Bf16Pairs,
        }
    }

    /// What any of them takes from its arena.
    pub fn scratch_bytes(isa: Isa) -> usize {
        // SAFETY: nothing is executed but a sum of constants, and the call's instruction set is supported.
        unsafe { with_isa!(isa, S => panels::scratch_bytes::<S>()) }.max(dots::SCRATCH_BYTES)
    }

    /// Adds to each token's accumulators, which are zero.
    ///
    /// # Safety
    /// It was chosen for the tile's weight, which is in host memory, x is of its form, and this CPU supports the
    /// instruction set.
    pub unsafe fn multiply(self, tile: &Tile, acc: &mut [Accumulators], arena: &mut Arena) {
        let kernel = match self {
            Self::Rounded => rounded::multiply,
            Self::Gemv(_) => gemv::multiply,
            Self::Dots => dots::multiply,
            Self::Panels => panels::multiply,
            Self::Bf16Panels => panels::multiply_pairs,
        };
        kernel(tile, acc, &mut arena.reborrow());
    }
}
