//! Cuts a block-aligned view out as a weight of its own, whose values have the same bits.

use super::buffer::check_memory;
use super::dequantize::{self, params::Shape};
use super::weight::params::{Codes, WeightParams};
use super::weight::{Layout, Plane, Weight};
use crate::base::Result;
use crate::base::extent::ceil_div;
use crate::runtime::checking::User;
use crate::runtime::memory::{Rows, Workspace};
use crate::runtime::{Backend, Stream};

/// A rectangle of one expert's plane, in its elements.
#[derive(Clone, Copy)]
struct Window {
    start: i64,
    pitch: i64,
    rows: i64,
    cols: i64,
}

/// The layout of a view's shard. Nested scales that the cut would split become the f32 values that they decode to.
pub fn layout(view: &Layout) -> Result<Layout> {
    let Layout { row_offset, col_offset, cols, stored_cols, block_rows, blocksize, .. } = *view;
    let aligned = |name: &str, value: i64, block: i64| {
        ensure!(
            value % block == 0,
            InvalidArgument,
            "{name} is {value}; a shard needs a multiple of the block's {block}"
        );
        Ok(())
    };
    if view.is_tiled() {
        aligned("weight.row_offset", row_offset, block_rows)?;
        aligned("weight.col_offset", col_offset, blocksize)?;
    } else if view.has_whole_rows() {
        aligned("weight.row_offset x cols", view.origin(), blocksize)?;
    } else {
        aligned("weight.stored_cols", stored_cols, blocksize)?;
        aligned("weight.col_offset", col_offset, blocksize)?;
        aligned("weight.cols", cols, blocksize)?;
    }
    let mut shard = Layout { row_offset: 0, col_offset: 0, stored_cols: cols, ..*view };
    if view.is_nested() && !(view.has_whole_rows() && view.origin() % (blocksize * view.nested_blocksize) == 0) {
        shard = Layout { nested_blocksize: 0, scale_dtype: None, ..shard };
    }
    shard.checked()
}

/// Where the shard's part of a plane lies in the view's.
fn window(view: &Layout, shard: &Layout, plane: Plane) -> Window {
    let run = |start| Window { start, pitch: 0, rows: 1, cols: shard.elements(plane) };
    let in_row =
        |values| if plane == Plane::Data { view.data_elements(values) } else { ceil_div(values, view.blocksize) };
    match plane {
        Plane::Data | Plane::Scales if !view.has_whole_rows() => Window {
            start: view.elements_in_rows(plane, view.row_offset) + in_row(view.col_offset),
            pitch: in_row(view.stored_cols),
            rows: if plane == Plane::Data { view.rows } else { ceil_div(view.rows, view.block_rows) },
            cols: in_row(view.cols),
        },
        Plane::Data | Plane::Scales | Plane::NestedScales => run(view.elements_in_rows(plane, view.row_offset)),
        _ => run(0),
    }
}

unsafe fn copy_window(backend: &Backend, view: &Weight, shard: &Weight, plane: Plane, window: Window) -> Result<()> {
    let experts = shard.plane_copy(plane, view, window.start);
    if window.rows == 1 {
        return backend.copy(experts);
    }
    let size = shard.layout.element_size(plane);
    let (bytes, from_pitch, count) =
        ((window.cols * size) as usize, (window.pitch * size) as usize, window.rows as usize);
    experts.runs().try_for_each(|(to, from)| backend.copy(Rows { to, to_pitch: bytes, from, from_pitch, bytes, count }))
}

/// Nested scales are themselves a weight, of ones, with a block per value.
unsafe fn decode_scales(backend: &Backend, view: &Weight, shard: &Weight, window: Window) -> Result<()> {
    let (row_offset, col_offset, stored_cols) = (0, window.start, window.pitch);
    let weight = WeightParams {
        codes: Codes::Ones,
        blocksize: 1,
        block_shift: 0,
        row_offset,
        col_offset,
        stored_cols,
        ..view.params()
    };
    let shape = Shape { experts: view.layout.matrices(), rows: window.rows, cols: window.cols };
    dequantize::decode_to_f32(backend, weight, shape, shard.pointer(Plane::Scales))
}

/// # Safety
/// The view's planes and `memory` are in the stream's memory and cover their extents.
pub unsafe fn run(view: &Weight, memory: *mut u8, bytes: usize, stream: Stream) -> Result<Weight> {
    let shard = Weight::placed(&layout(&view.layout)?, memory, bytes)?;
    if shard.layout.is_empty() {
        return Ok(shard);
    }
    view.check_pointers(stream.is_host())?;
    let backend = stream.enter(&[memory])?;
    check_memory(&backend, Workspace::NONE, || view.planes())?;
    backend.check_span(User::Kernel, "memory", memory, bytes)?;
    for plane in shard.layout.planes() {
        let window = window(&view.layout, &shard.layout, plane);
        if plane == Plane::Scales && view.layout.is_nested() && !shard.layout.is_nested() {
            decode_scales(&backend, view, &shard, window)?;
        } else {
            copy_window(&backend, view, &shard, plane, window)?;
        }
    }
    Ok(shard)
}
