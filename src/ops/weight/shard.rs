//! Cuts a block-aligned view out as a weight of its own, whose values have the same bits.

use super::params::UnnestParams;
use crate::base::Result;
use crate::call::Buffer;
use crate::call::rows::for_each_piece;
use crate::format::{Layout, Matrix, Plane, Weight, Window};
use crate::runtime::checking::User;
use crate::runtime::{Backend, Stream};

/// The layout of a view's shard. Nested scales that the cut would split become the f32 values that they decode to.
pub fn layout(view: &Layout) -> Result<Layout> {
    let Layout { row_offset, col_offset, cols, stored_cols, blocksize, .. } = *view;
    let aligned = |name: &str, value: i64, block: i64| {
        ensure!(
            value % block == 0,
            InvalidArgument,
            "{name} is {value}; a shard needs a multiple of the block's {block}"
        );
        Ok(())
    };
    if view.is_tiled() {
        let [row_period, col_period] = view.periods();
        aligned("weight.row_offset", row_offset, row_period)?;
        aligned("weight.col_offset", col_offset, col_period)?;
        let keeps_its_order = !view.is_reordered() || view.has_whole_rows();
        ensure!(keeps_its_order, Unsupported, "repacking has sorted the weight's columns; shard them before repacking");
    } else if view.has_whole_rows() {
        aligned("weight.row_offset x cols", view.origin(), blocksize)?;
    } else {
        aligned("weight.stored_cols", stored_cols, blocksize)?;
        aligned("weight.col_offset", col_offset, blocksize)?;
        aligned("weight.cols", cols, blocksize)?;
    }
    let mut shard = Layout { row_offset: 0, col_offset: 0, stored_cols: cols, stored_rows: 0, ..*view };
    shard.even_groups &= view.has_whole_rows();
    if view.is_nested() && !(view.has_whole_rows() && view.origin() % (blocksize * view.nested_blocksize) == 0) {
        shard = Layout { nested_blocksize: 0, scale_dtype: None, ..shard };
    }
    shard.checked()
}

/// Decodes the view's nested scales to the shard's plain ones.
///
/// # Safety
/// Both weights are in the back end's memory.
unsafe fn unnest(backend: &Backend, view: &Weight, shard: &Weight, window: Window) -> Result<()> {
    let Window { start, pitch, count: rows, run: cols } = window;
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
    let Layout { row_offset, rows, col_offset, cols, .. } = view.layout;
    for plane in shard.layout.planes() {
        let window = view.layout.window(plane, row_offset..row_offset + rows, col_offset..col_offset + cols);
        if plane == Plane::Scales && view.layout.is_nested() && !shard.layout.is_nested() {
            unnest(&backend, view, &shard, window)?;
        } else {
            shard.plane_copies(plane, view, window).try_for_each(|rows| backend.copy(rows))?;
        }
    }
    Ok(shard)
}
