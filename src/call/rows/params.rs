//! How memory-bound kernels walk rows. The build script writes the C++ copy.

/// A vector is a thread's adjacent values: 16 bytes of the widest type. A thread has this many in flight.
pub const VECS_PER_THREAD: i32 = 4;
pub const ROW_THREADS: i32 = 256;
/// For kernels that need a whole row in one block.
pub const MAX_ROW_THREADS: i32 = 512;

/// Rows of adjacent elements. The stride counts elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rows {
    pub base: *mut u8,
    pub stride: i64,
}

/// A block takes a few rows, with `1 << lane_shift` threads on each. A row comes in chunks of all their vectors, and
/// each block takes one of those, or if `chunks` is 1 all of them.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walk {
    pub rows: i64,
    pub cols: i64,
    pub chunks: i64,
    pub lane_shift: i32,
}
