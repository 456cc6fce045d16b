//! The arguments of the kernels that rotate heads and write them to a paged cache. The build script writes the C++
//! copy.

use crate::base::params::DType;
use crate::call::rows::params::Rows;

pub const ROTARY_THREADS: i32 = 128;
/// The heads of one token that a thread of the unrolled kernels takes a part of.
pub const HEADS_PER_THREAD: i32 = 4;
/// A block of the general kernel, which holds whole heads where they are normalized.
pub const GENERAL_THREADS: i32 = 256;

/// `[tokens, count, head_dim]`. Strides count elements.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Heads {
    pub base: *mut u8,
    pub token_stride: i64,
    pub head_stride: i64,
    pub count: i64,
}

/// With `positions` NULL, token t takes the tables' row t. A `width` of 0 rotates nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Rotation {
    pub cos: Rows,
    pub sin: Rows,
    pub positions: *const i32,
    pub table_rows: i64,
    pub offset: i32,
    pub width: i32,
    pub f32_table: bool,
    pub interleaved: bool,
    pub high_precision: bool,
    pub inverse: bool,
}

/// RMSNorm of a head's first `width` elements, which is 0 if there is none.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HeadNorm {
    /// Of q and of k. NULL leaves those heads as they are.
    pub weights: [*const u8; 2],
    pub width: i32,
    pub eps: f32,
    pub weight_offset: f32,
    pub f32_weights: bool,
}

/// The keys or the values of a cache. A head's elements come in chunks of 16 bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pages {
    pub base: *mut u8,
    /// Of the page, the head, the slot and the chunk.
    pub strides: [i64; 4],
    /// NULL, or what an FP8 value is to be multiplied by.
    pub scale: *const f32,
}

/// Where each token goes: by `slots`, or else by its sequence and position.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SlotMapping {
    pub pages: i64,
    pub page_size: i64,
    pub slots: *const i32,
    pub block_table: Rows,
    pub table_pages: i64,
    pub sequences: i64,
    /// NULL if each sequence has one token.
    pub starts: *const i32,
    /// NULL if the sequences have no earlier tokens.
    pub lengths: *const i32,
}

/// `q` is rotated in place. So is `k`, unless there is a cache, which then takes it and `v`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RotaryParams {
    pub tokens: i64,
    pub head_dim: i32,
    pub value_dim: i32,
    pub q: Heads,
    pub k: Heads,
    pub v: Heads,
    pub norm: HeadNorm,
    pub rotation: Rotation,
    pub rotates: bool,
    pub caches: bool,
    pub cache: [Pages; 2],
    pub cache_dtype: DType,
    pub slot_mapping: SlotMapping,
    /// A unit is two vectors of a head. These are the threads on a head, one for each unit, and a token's threads.
    pub units: i32,
    pub threads: i64,
}
