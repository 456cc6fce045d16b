//! Builds a weight's descriptor over its tensors' bytes.

use super::parts::Described;
use crate::base::{Error, Result, Status, extent};
use crate::checkpoint::shape::Shape;
use crate::checkpoint::tensor::Tensor;
use crate::format::{Format, Layout, Plane, PlanePointer, Weight};

/// A layout for `shape`: the last axis is the columns, the one before it the rows, and the rest the experts.
pub fn layout(format: &'static Format, shape: &[i64], blocksize: i64) -> Result<Layout> {
    shape.iter().try_for_each(|&size| extent::count("a size", size).map(drop))?;
    Ok(match *shape {
        [] => Layout::matrix(format, 1, 1, blocksize),
        [cols] => Layout::matrix(format, 1, cols, blocksize),
        [rows, cols] => Layout::matrix(format, rows, cols, blocksize),
        [ref stack @ .., rows, cols] => {
            let experts = stack.iter().try_fold(1, |count, &size| extent::product("the shape", count, size))?;
            Layout { experts, ..Layout::matrix(format, if experts == 0 { 0 } else { rows }, cols, blocksize) }
        }
    })
}

/// Blames a file's tensor for a layout that would have been the caller's mistake.
pub fn checked(owner: &Tensor, layout: Result<Layout>) -> Result<Layout> {
    let as_io = |error: Error| {
        if error.status == Status::InvalidArgument { Error { status: Status::Io, ..error } } else { error }
    };
    layout.and_then(Layout::checked).map_err(|error| owner.blame(as_io(error)))
}

/// A weight whose experts lie one after another. `plane` gives each plane's start, and whether all experts share it.
pub fn stacked(layout: Layout, plane: impl Fn(Plane) -> (*const u8, bool)) -> Result<Weight> {
    Weight::new(layout, |which| {
        let (start, shared) = plane(which);
        PlanePointer { expert_stride: if shared { 0 } else { layout.elements(which) }, ..PlanePointer::at(start) }
    })
}

/// The same with a tensor for each plane, whose sizes have been checked. All experts share a tensor of one element.
pub fn over<'a>(layout: Layout, shape: Shape, tensor: impl Fn(Plane) -> Tensor<'a>) -> Result<Described> {
    let weight = stacked(layout, |plane| {
        let bytes = tensor(plane).bytes;
        (bytes.as_ptr(), bytes.len() as i64 == layout.element_size(plane))
    })?;
    Ok(Described { weight, shape })
}
