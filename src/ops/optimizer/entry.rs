//! One tensor of an optimizer's list.

use super::params::{Absmax, LONG_TILE, MOMENT_BLOCK, Span};
use crate::base::extent::{self, ceil_div};
use crate::base::{DType, Result};
use crate::call::Buffer;
use crate::call::rows::dtypes;

/// A piece on the GPU has at most this many values, so that kernels count them, and a launch's tiles, in 32 bits.
pub const MAX_PIECE: i64 = 1 << 30;

#[derive(Clone, Copy)]
pub struct Typed {
    pub pointer: *mut u8,
    pub dtype: DType,
}

/// What an operation does not use is NULL, and of f32.
#[derive(Clone, Copy)]
pub struct Entry {
    pub count: i64,
    pub grad: Typed,
    pub param: Typed,
    pub m: Typed,
    pub v: Typed,
    /// May be NULL.
    pub copy: Typed,
    /// For moments of u8.
    pub absmax: Absmax,
}

impl Entry {
    pub(super) fn has_byte_moments(&self) -> bool {
        self.m.dtype == DType::U8
    }

    pub(super) fn check_for_step(&self, name: &str, moments: &dtypes::Combinations<2>) -> Result<()> {
        let Self { count, grad, param, m, copy, .. } = *self;
        extent::count("count", count)?;
        dtypes::ADAM.check(name, [grad.dtype, param.dtype])?;
        moments.check(name, [param.dtype, m.dtype])?;
        if copy.pointer.is_null() { Ok(()) } else { dtypes::ADAM_COPY.check(name, [param.dtype, copy.dtype]) }
    }

    pub(super) fn check_for_norm(&self) -> Result<()> {
        extent::count("count", self.count)?;
        dtypes::GRAD_NORM.check("grad_norm", [self.grad.dtype])
    }

    /// The gradient's comes first. `index` is its place in the list, and `moments` how many the operation has.
    #[inline]
    pub(super) fn buffers(&self, index: usize, moments: usize) -> [Buffer; 5] {
        let buffer = |name, of: Typed| Buffer::new(name, of.pointer, of.dtype, self.count).in_list(index);
        [
            buffer("grad", self.grad),
            buffer("param", self.param).written(),
            buffer("m", self.m).written().optional_if(moments < 1),
            buffer("v", self.v).written().optional_if(moments < 2),
            buffer("copy", self.copy).written().optional(),
        ]
    }

    pub(super) fn absmax_buffers(&self, index: usize) -> [Buffer; 2] {
        let blocks = ceil_div(self.count, MOMENT_BLOCK.into());
        let buffer = |name, at| Buffer::new(name, at, DType::F32, blocks).in_list(index).written();
        [buffer("m_absmax", self.absmax.m), buffer("v_absmax", self.absmax.v)]
    }

    /// The same tensor in pieces of at most `most` values, which is whole blocks of moments.
    pub(super) fn pieces(self, most: i64) -> impl Iterator<Item = Self> + Clone {
        (0..ceil_div(self.count, most)).map(move |piece| {
            let skip = |of: Typed| {
                let bytes = if of.pointer.is_null() { 0 } else { piece * most * of.dtype.size() };
                Typed { pointer: of.pointer.wrapping_add(bytes as usize), ..of }
            };
            let [grad, param, m, v, copy] = [self.grad, self.param, self.m, self.v, self.copy].map(skip);
            let blocks = (piece * most / i64::from(MOMENT_BLOCK)) as usize;
            let absmax = Absmax { m: self.absmax.m.wrapping_add(blocks), v: self.absmax.v.wrapping_add(blocks) };
            Self { count: most.min(self.count - piece * most), grad, param, m, v, copy, absmax }
        })
    }
}

/// The pieces of the tensors that have 8-bit moments, or of the others. Those come first in the pieces' numbering, which
/// keys their random bits.
pub(super) fn pieces(entries: &[Entry], byte_moments: bool) -> impl Iterator<Item = Entry> + Clone {
    let chosen = entries.iter().filter(move |entry| entry.has_byte_moments() == byte_moments);
    chosen.flat_map(|entry| entry.pieces(MAX_PIECE))
}

/// How many pieces of at most `most` values there are.
pub(super) fn count_pieces(entries: &[Entry], most: i64) -> i64 {
    entries.iter().fold(0, |sum: i64, entry| sum.saturating_add(ceil_div(entry.count, most))).min(1 << 48)
}

/// Each piece's span.
pub(super) fn spans(entries: &[Entry]) -> impl Iterator<Item = Span> {
    let mut end = 0;
    entries.iter().flat_map(move |entry| {
        let first = end;
        end += ceil_div(entry.count, LONG_TILE.into());
        std::iter::repeat_n(Span { first, end }, ceil_div(entry.count, MAX_PIECE) as usize)
    })
}
