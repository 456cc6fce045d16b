//! The norm kernels' arguments. The build script writes the C++ copy.

use crate::base::params::DType;
use crate::call::rows::params::{Rows, Walk};

/// A block of the kernel for gamma's and beta's gradients takes this many vectors of every row.
pub const COLUMN_VECS: i32 = 4;
pub const COLUMN_THREADS: i32 = 256;

/// In the kernels that work by [`RowGroups`]: a thread's vectors of one chunk, and the threads of a block of short rows.
pub const GROUP_VECS: i32 = 2;
pub const SHORT_ROW_THREADS: i32 = 128;
/// The backward pass with a gate needs more registers, on some GPUs, than a larger block could have.
pub const MAX_GATED_THREADS: i32 = 256;
/// In the staged backward kernels: a thread's vectors of a head, and the most heads that it has in shared memory. With
/// more in flight, memory is no faster.
pub const STAGED_VECS: i32 = 4;
pub const MAX_STAGES: i32 = 2;
/// The most threads of a block that has several heads, or a gate, which needs more registers.
pub const STAGED_THREADS: i32 = 384;
/// Their shared memory before the stages.
pub const WARP_SUM_BYTES: i32 = 256;
/// In the kernel that adds up the partial sums: a block's threads, few enough to run beside a staged kernel's, and the
/// loads that each has in flight.
pub const TOTAL_THREADS: i32 = 256;
pub const TOTAL_BATCH: i32 = 18;

/// Rows of heads of adjacent elements, or NULL. Strides count elements, and a weight's are 0.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Operand {
    pub base: *mut u8,
    pub stride: i64,
    pub head_stride: i64,
    pub dtype: DType,
}

/// What both directions know of a norm of `x[rows, heads, cols]`. `weight` and `gate` may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Norm {
    pub rows: i64,
    pub heads: i64,
    pub cols: i64,
    pub x: Operand,
    pub weight: Operand,
    pub gate: Operand,
    pub eps: f64,
    /// -0 if there is none, which keeps a zero's sign.
    pub weight_offset: f32,
    /// Whether the gate's activation is SiLU, rather than the sigmoid.
    pub silu: bool,
}

/// With a `residual`, `sum` gets that plus x, and takes x's place. `branch_weight` may be NULL even then.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RmsParams {
    pub norm: Norm,
    pub residual: Operand,
    pub sum: Operand,
    pub branch_weight: Operand,
    pub y: Operand,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RmsWalkParams {
    pub walk: Walk,
    pub rms: RmsParams,
}

/// A persistent grid of `count` groups of `lanes` threads. Each takes every `count`-th head, in `chunks` pieces.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RowGroups {
    pub count: i64,
    pub chunks: i64,
    pub inverse_cols: f64,
    /// A power of two up to 32, or the whole block.
    pub lanes: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct RmsGroupParams {
    pub groups: RowGroups,
    pub rms: RmsParams,
}

/// `norm.x` is what was normalized. Only `grad_y` is always there, and the statistics for LayerNorm.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Gradients {
    pub norm: Norm,
    pub mean: *const u8,
    pub rstd: *const u8,
    pub grad_y: Operand,
    pub grad_sum: Operand,
    pub grad_x: Operand,
    pub grad_residual: Operand,
    pub grad_gate: Operand,
    pub grad_weight: Operand,
    pub grad_bias: Operand,
}

/// Each group leaves its sums for the weight's gradient in `partials`, unless that is NULL, and for LayerNorm then
/// those for the bias's.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct BackwardParams {
    pub groups: RowGroups,
    pub gradients: Gradients,
    pub partials: *mut u8,
    /// In LayerNorm, later rows get no `grad_x`.
    pub stored_rows: i64,
}

/// A block has `groups` groups of `lanes` threads: a power of two up to 32, or whole warps.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    pub lanes: i32,
    pub groups: i32,
    pub stages: i32,
}

/// As [`BackwardParams`], but each block leaves one partial sum.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StagedParams {
    pub staging: Staging,
    pub inverse_cols: f32,
    pub gradients: Gradients,
    pub partials: *mut u8,
    pub stored_rows: i64,
}

/// `partials` is `[outputs, parts, cols]`. A block takes `strip` columns, a power of two up to 32.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TotalParams {
    pub partials: *const u8,
    pub parts: i64,
    pub cols: i64,
    pub outputs: [Operand; 2],
    pub strip: i32,
}

/// Forward, `y` and the statistics are written. Backward they are read, `y` is its gradient, and `beta` is not used.
/// All but `x` and `y` may be NULL, the statistics only forward.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LayerParams {
    pub walk: Walk,
    pub x: Rows,
    pub y: Rows,
    pub gamma: *const u8,
    pub beta: *const u8,
    pub mean: *mut u8,
    pub rstd: *mut u8,
    pub eps: f64,
    pub grad_x: Rows,
    pub grad_gamma: *mut u8,
    pub grad_beta: *mut u8,
}
