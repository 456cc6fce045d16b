//! The arguments of the kernel that merges attention states. The build script writes the C++ copy.

pub const MERGE_THREADS: i32 = 256;
/// The 16-byte vectors of each state that a thread loads at once.
pub const MERGE_VECS: i32 = 2;

/// Strides count elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    pub base: *mut u8,
    pub part_stride: i64,
    /// Of the three axes that number the rows.
    pub strides: [i64; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct States {
    pub values: Tensor,
    pub log_sum_exp: Tensor,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct MergeParams {
    pub parts: i64,
    pub lengths: [i64; 3],
    pub value_dim: i64,
    pub x: States,
    /// Its values are NULL if there is none.
    pub other: States,
    pub out: States,
    /// A row has `1 << lane_shift` threads.
    pub lane_shift: i32,
}
