//! Copies a weight into one allocation, or lays an empty one out there.

use crate::base::Result;
use crate::call::Buffer;
use crate::format::{DYNAMIC_TABLE, Layout, Plane, Weight};
use crate::runtime::checking::User;
use crate::runtime::memory::Copy2d;
use crate::runtime::{Backend, Stream};

/// Copies a weight, from any memory and at any alignment, into `memory`.
///
/// # Safety
/// The planes and `memory` cover their extents, and a GPU stream is special or alive.
pub unsafe fn copy(weight: &Weight, memory: *mut u8, bytes: usize, stream: Stream) -> Result<Weight> {
    let layout = &weight.layout;
    let copy = Weight::placed(layout, memory, bytes)?;
    if layout.is_empty() {
        return Ok(copy);
    }
    Buffer::of_weight(weight).try_for_each(|plane| plane.check_pointer(true))?;
    let backend = stream.enter(&[memory, weight.pointer(Plane::Data)])?;
    Buffer::of_weight(weight).try_for_each(|plane| plane.check_memory(&backend, User::Copy))?;
    backend.check_span(User::Copy, "memory", memory, bytes)?;
    copy_planes(&backend, weight, &copy)?;
    Ok(copy)
}

/// Fills `copy`, whose layout is `weight`'s, trimmed.
///
/// # Safety
/// The planes of both cover their extents.
pub(super) unsafe fn copy_planes(backend: &Backend, weight: &Weight, copy: &Weight) -> Result<()> {
    let layout = &weight.layout;
    let rows = layout.droppable_rows()..layout.row_offset + layout.rows;
    let copies = |plane| copy.plane_copies(plane, weight, layout.window(plane, rows.clone(), 0..layout.stored_cols));
    layout.planes().flat_map(copies).try_for_each(|rows| backend.copy(rows))
}

/// Lays a weight out in `memory` to be quantized into, and fills its tables with the default one.
///
/// # Safety
/// `memory` covers `bytes`, and a GPU stream is special or alive.
pub unsafe fn place(layout: &Layout, memory: *mut u8, bytes: usize, stream: Stream) -> Result<Weight> {
    let weight = Weight::placed(layout, memory, bytes)?;
    for plane in layout.planes().filter(|plane| plane.is_table() && !layout.is_empty()) {
        let backend = stream.enter(&[memory])?;
        backend.check_span(User::Kernel, "memory", memory, bytes)?;
        backend.copy(Copy2d::single(
            weight.pointer(plane),
            DYNAMIC_TABLE.as_ptr().cast(),
            size_of_val(&DYNAMIC_TABLE),
        ))?;
    }
    Ok(weight)
}
