//! Cuts a block-aligned view out as a weight of its own, whose values have the same bits.

use super::params::UnnestParams;
use crate::base::Result;
use crate::base::extent::ceil_div;
use crate::call::Buffer;
use crate::call::rows::for_each_piece;
use crate::format::{Layout, Matrix, Plane, Weight};
use crate::runtime::checking::User;
use crate::runtime::memory::Copy2d;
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

/// # Safety
/// Both weights are in the back end's memory.
unsafe fn copy_window(backend: &Backend, view: &Weight, shard: &Weight, plane: Plane, window: Window) -> Result<()> {
    let experts = shard.plane_copy(plane, view, window.start);
    if window.rows == 1 {
        return backend.copy(experts);
    }
    let size = shard.layout.element_size(plane);
    let bytes = (window.cols * size) as usize;
    let from_pitch = (window.pitch * size) as usize;
    let count = window.rows as usize;
    experts
        .runs()
        .try_for_each(|(to, from)| backend.copy(Copy2d { to, to_pitch: bytes, from, from_pitch, bytes, count }))
}

/// Decodes the view's nested scales to the shard's plain ones.
///
/// # Safety
/// Both weights are in the back end's memory.
unsafe fn unnest(backend: &Backend, view: &Weight, shard: &Weight, window: Window) -> Result<()> {
    let Window { start, pitch, rows, cols } = window;
    let params = UnnestParams { weight: view.params(), start, pitch, rows, cols, out: shard.pointer(Plane::Scales) };
    let experts = view.layout.matrices();
    match backend {
        Backend::Cpu => {
            for_each_piece(&params, [experts * rows, cols], |p, row, piece| {
                let matrix = Matrix::new(&p.weight, row / rows);
                let first_block = (start + row % rows * pitch) as usize;
                let out = p.out.add((row * cols) as usize);
                piece.for_each(|col| out.add(col).write(matrix.scale(first_block + col)));
            });
            Ok(())
        }
        #[cfg(feature = "cuda")]
        Backend::Gpu(queue) => super::gpu::unnest(queue, &params, experts),
        #[cfg(not(feature = "cuda"))]
        Backend::Gpu(queue) => match *queue {},
    }
}

/// # Safety
/// The view's planes and `memory` are in the stream's memory and cover their extents.
pub unsafe fn run(view: &Weight, memory: *mut u8, bytes: usize, stream: Stream) -> Result<Weight> {
    let shard = Weight::placed(&layout(&view.layout)?, memory, bytes)?;
    if shard.layout.is_empty() {
        return Ok(shard);
    }
    Buffer::of_weight(view).try_for_each(|plane| plane.check_pointer(stream.is_host()))?;
    let backend = stream.enter(&[memory])?;
    Buffer::of_weight(view).try_for_each(|plane| plane.check_memory(&backend, User::Kernel))?;
    backend.check_span(User::Kernel, "memory", memory, bytes)?;
    for plane in shard.layout.planes() {
        let window = window(&view.layout, &shard.layout, plane);
        if plane == Plane::Scales && view.layout.is_nested() && !shard.layout.is_nested() {
            unnest(&backend, view, &shard, window)?;
        } else {
            copy_window(&backend, view, &shard, plane, window)?;
        }
    }
    Ok(shard)
}
