//! What the typed forms share.
//!
//! A typed form is an ordinary function in its family's file. An `# Exports` heading in its doc comment names its C
//! symbols, and `build/typed.rs` generates a one-line shell for each:
//!
//! ```text
//! /// Converts `n` adjacent {X} values to {Y}.
//! ///
//! /// # Exports
//! /// `mxp_cast_{X}_{Y}` for X Y in cast
//! pub(super) unsafe fn cast<const X: mxp_dtype, const Y: mxp_dtype>(x: *const Of<X>, y: *mut Of<Y>, n: i64, ...)
//! ```
//!
//! After `for` come the axes, outermost first, with semicolons between them:
//!
//! | Axis | Ranges over |
//! |---|---|
//! | `T = f32 f16` | These dtypes |
//! | `X Y in cast` | The combinations in that row of `src/call/rows/dtypes.txt` |
//! | `F = fp4 nf4` | These formats; the key `F` is always a format |
//! | `F = quantized formats`, `F = formats with an encoder` | Those of `src/format/registry.rs` |
//!
//! A shell has the function's parameters, except for these types:
//!
//! | Type | In C |
//! |---|---|
//! | [`Of<T>`], [`RealOf<T>`] | The dtype's C type, or `void` if C has none |
//! | [`Planes`], [`WrittenPlanes`] | The format's pointers |
//! | [`Layout`] | `n`, `k` and the format's block sizes |
//! | `&'static Format` | Nothing |
//!
//! The comment's opening text describes each symbol, with each `{key}` filled in. Text under `# Arguments` is given
//! once for a run of symbols that share it; there, `{F.arguments}` is what the registry says of the format's.

use super::dtype::{DTYPES, mxp_dtype};
use crate::base::{DType, Result, extent};
use crate::format::{Format, Layout, Packing, Plane, PlanePointer, Weight};
use std::ffi::c_void;
use std::ptr::null;

/// An element of the dtype `T`.
pub(super) type Of<const T: mxp_dtype> = c_void;

/// An element of `T`'s accumulator type: f32, or f64 for f64.
pub(super) type RealOf<const T: mxp_dtype> = c_void;

/// The argument's name and the pointer of each plane that a format has, in order.
pub(super) type Planes<'a> = &'a [(&'static str, *const u8)];

/// [`Planes`] that the call writes.
pub(super) type WrittenPlanes<'a> = Planes<'a>;

/// The dtype of a tag, found at compile time.
pub(super) const fn dtype<const T: mxp_dtype>() -> DType {
    const {
        let mut index = 0;
        while DTYPES.values[index].0 != T {
            index += 1;
        }
        DTYPES.values[index].1
    }
}

/// A whole, contiguous weight from flat arguments. Messages use the export's own names for them.
pub(super) fn flat_weight(mut layout: Layout, cols_name: &str, planes: Planes) -> Result<Weight> {
    extent::count("n", layout.rows)?;
    extent::count(cols_name, layout.cols)?;
    let format = layout.format;
    let listed = Plane::ALL.iter().filter(|plane| layout.has(**plane) || format.other_planes.contains(plane));
    let mut arguments = [None; Plane::ALL.len()];
    for (plane, argument) in listed.zip(planes) {
        arguments[*plane as usize] = Some(argument);
    }
    let pointer = |plane: Plane| arguments[plane as usize].map_or(null(), |&(_, pointer)| pointer);
    if !pointer(Plane::Zeros).is_null() {
        layout.zero_dtype = Some(if format.packing == Packing::Bytes { DType::I8 } else { DType::I32 });
    }
    if !pointer(Plane::GroupIndex).is_null() {
        layout.indexed_groups = layout.checked()?.scale_cols();
    }
    let mut weight = Weight::new(layout, |plane| PlanePointer::at(pointer(plane)));
    if let Ok(weight) = &mut weight {
        weight.names = arguments.map(|argument| argument.map_or("", |&(name, _)| name));
    }
    weight
}

/// One row of `n` values with plain absmax.
pub(super) fn blockwise_weight(
    format: &'static Format,
    code: *const f32,
    packed: *const u8,
    absmax: *const f32,
    blocksize: i64,
    n: i64,
) -> Result<Weight> {
    let planes = [("packed", packed), ("absmax", absmax.cast()), ("code", code.cast())];
    flat_weight(Layout::matrix(format, 1, n, blocksize), "n", &planes)
}
