//! The arguments of attention's backward kernels, which the CPU shares. The build script writes the C++ copy.

use crate::ops::attention::params::{Attention, Lengths, Tensor, Tiling};
use crate::runtime::tensor_map::params::TensorMap;

/// The most passes that a call makes.
pub const BACKWARD_PASSES: i32 = 3;
pub const BACKWARD_PREPARE_THREADS: i32 = 256;
pub const BACKWARD_PREPARE_QUERIES: i32 = 32;

/// Two consumer warpgroups of 64 rows each, and the producer's.
pub const BACKWARD_HOPPER_THREADS: i32 = 384;
pub const BACKWARD_HOPPER_ROWS: i32 = 128;
/// The columns in a block, for heads of up to 64, 128, 192 and 256: as many as the registers hold beside the sums.
pub const BACKWARD_HOPPER_KEYS: [i32; 4] = [128, 128, 64, 64];
pub const BACKWARD_HOPPER_QUERIES: [i32; 4] = [128, 64, 32, 64];
pub const BACKWARD_HOPPER_OPTIONS_COLS: i32 = 32;

pub const BACKWARD_MMA_THREADS: i32 = 128;
/// The rows of a tile and the columns of a block, for heads of up to 64, 128 and 256: in dQ's pass, and in the others.
pub const BACKWARD_MMA_QUERY_ROWS: [i32; 3] = [128, 128, 64];
pub const BACKWARD_MMA_KEYS: [i32; 3] = [64, 32, 32];
pub const BACKWARD_MMA_KEY_ROWS: [i32; 3] = [128, 64, 64];
pub const BACKWARD_MMA_QUERIES: [i32; 3] = [32, 64, 32];
pub const BACKWARD_MMA_OPTIONS_TILE: [i32; 2] = [64, 32];
/// The head size for which pairs of warps share the keys of dK and dV, unless there are rare options.
pub const BACKWARD_MMA_PAIRED_DIM: i32 = 128;

pub const BACKWARD_SIMT_THREADS: i32 = 128;
pub const BACKWARD_SIMT_ROWS: i32 = 64;
/// The elements of a gradient's head that one CTA sums.
pub const BACKWARD_SIMT_DIMS: i32 = 128;

/// The gradients that one kernel sums. See `cuda/attention_backward/pass.cuh`.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Dq,
    Dkv,
    Dk,
    Dv,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Backward {
    /// As the forward pass ran. Its `out` and `log_sum_exp` are only read.
    pub attention: Attention,
    pub grad_out: Tensor,
    /// Any of these four may be NULL.
    pub grad_q: Tensor,
    pub grad_k: Tensor,
    pub grad_v: Tensor,
    pub grad_sinks: *mut f32,
    /// In the workspace, laid out as `log_sum_exp`. This copy of it is +infinity for a query that sees no key, which
    /// makes its P zero.
    pub lse: *mut f32,
    /// D, the sum over a query's head of `grad_out * out`.
    pub delta: *mut f32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct BackwardPrepareParams {
    pub backward: Backward,
    /// Those of all sequences and heads.
    pub queries: i64,
    /// log2(e) for the kernels with no rare option, and 1 for those whose bias could then overflow.
    pub lse_factor: f32,
    /// A counter for each pass, to be zeroed.
    pub tickets: *mut u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct BackwardClearParams {
    pub gradient: Tensor,
    pub tokens: Lengths,
    pub sequences: i64,
    pub head_bytes: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct PassParams {
    pub backward: Backward,
    /// Of the rows.
    pub tiling: Tiling,
    /// How many times there are `tiling.tiles` tiles, and how many of those times are scheduled together.
    pub head_groups: i64,
    pub section: i64,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct BackwardHopperParams {
    /// Each side's score operand and value operand, as `[sequence, head, token, element]`.
    pub rows: [TensorMap; 2],
    pub cols: [TensorMap; 2],
    pub pass: PassParams,
    /// Counts the tiles that CTAs have taken after their first.
    pub tickets: *mut u64,
}
