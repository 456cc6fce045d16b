//! One tensor of an optimizer's list.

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

/// For the norm only the gradient counts, and the other types are f32.
#[derive(Clone, Copy)]
pub struct Entry {
    pub count: i64,
    pub grad: Typed,
    pub param: Typed,
    pub m: Typed,
    pub v: Typed,
    /// May be NULL.
    pub copy: Typed,
}

impl Entry {
    pub(super) fn check_for_step(&self) -> Result<()> {
        let Self { count, grad, param, m, copy, .. } = *self;
        extent::count("count", count)?;
        dtypes::ADAM.check("adam", [grad.dtype, param.dtype])?;
        dtypes::ADAM_MOMENTS.check("adam", [param.dtype, m.dtype])?;
        if copy.pointer.is_null() { Ok(()) } else { dtypes::ADAM_COPY.check("adam", [param.dtype, copy.dtype]) }
    }

    pub(super) fn check_for_norm(&self) -> Result<()> {
        extent::count("count", self.count)?;
        dtypes::GRAD_NORM.check("grad_norm", [self.grad.dtype])
    }

    /// The gradient's comes first. `index` is its place in the list.
    #[inline]
    pub(super) fn buffers(&self, index: usize) -> [Buffer; 5] {
        let buffer = |name, of: Typed| Buffer::new(name, of.pointer, of.dtype, self.count).in_list(index);
        [
            buffer("grad", self.grad),
            buffer("param", self.param).written(),
            buffer("m", self.m).written(),
            buffer("v", self.v).written(),
            buffer("copy", self.copy).written().optional(),
        ]
    }

    /// The same tensor in pieces of at most `most` values.
    pub(super) fn pieces(self, most: i64) -> impl Iterator<Item = Self> + Clone {
        (0..ceil_div(self.count, most)).map(move |piece| {
            let skip = |of: Typed| {
                let bytes = if of.pointer.is_null() { 0 } else { piece * most * of.dtype.size() };
                Typed { pointer: of.pointer.wrapping_add(bytes as usize), ..of }
            };
            let [grad, param, m, v, copy] = [self.grad, self.param, self.m, self.v, self.copy].map(skip);
            Self { count: most.min(self.count - piece * most), grad, param, m, v, copy }
        })
    }
}
