//! The inner loop that each instruction set has its own form of, and the tiles that it works on.

/// A task's tile of the output.
pub const TASK_ROWS: i64 = 64;
pub const TASK_TOKENS: usize = 24;
/// The values of each row that are summed at a time. Adding up short sums also keeps a long one accurate.
pub const TILE_K: usize = 512;
/// The weight rows that are decoded at a time.
pub const PANEL_ROWS: usize = 4;

/// Part of a row, as f32.
#[repr(align(64))]
#[derive(Clone, Copy)]
pub struct Line(pub [f32; TILE_K]);

pub type Accumulators = [[f32; TASK_ROWS as usize]; TASK_TOKENS];

pub trait Kernels {
    /// Adds the products of the first `k` values to `acc[token][first_row + row]`.
    ///
    /// # Safety
    /// `k` is a multiple of 8 and at most [`TILE_K`], and this CPU supports the instruction set.
    unsafe fn accumulate(rows: &[Line; PANEL_ROWS], x: &[Line], k: usize, acc: &mut Accumulators, first_row: usize);
}
