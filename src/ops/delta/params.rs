//! The arguments of the gated delta rule's and the convolution's kernels. The build script writes the C++ copy.

use crate::base::params::DType;

/// A chunk never spans two sequences.
pub const CHUNK: i32 = 32;

/// Under the square root of q's and k's norms.
pub const NORM_EPS: f32 = 1e-6;
/// It keeps the running sum of a chunk's log-decays precise in f32.
pub const MIN_LOG_DECAY: f32 = -30.0;

/// The recurrent kernel has a thread for each of a key's channels, and a block for this many of the state's columns.
pub const MAX_KEY_DIM: i32 = 256;
pub const RECURRENT_COLS: i32 = 64;

/// The chunked kernels pad keys to this width. A block of the scan keeps this many of the state's columns.
pub const CHUNKED_KEY_DIM: i32 = 128;
pub const SCAN_COLS: i32 = 64;
pub const SCAN_THREADS: i32 = 256;
pub const MAX_SCAN_STAGES: i32 = 5;
pub const PREPARE_THREADS: i32 = 128;
/// 64 values of each of a chunk's tokens.
pub const CHUNK_PANEL_BYTES: i32 = CHUNK * 128;
/// The parts of a chunk's record, which cuda/delta/record.cuh describes.
pub const FACTORED_RECORD_BYTES: i32 = CHUNK_PANEL_BYTES + 1024;
pub const KEYS_AND_QUERIES_BYTES: i32 = 4 * CHUNK_PANEL_BYTES;
pub const FULL_RECORD_BYTES: i32 = FACTORED_RECORD_BYTES + KEYS_AND_QUERIES_BYTES + 2 * CHUNK_PANEL_BYTES;

pub const MAX_CONV_WIDTH: i32 = 4;
pub const CONV_THREADS: i32 = 128;

/// Where the sequences lie.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Batch {
    /// NULL, or where each packed sequence starts, and the last ends.
    pub starts: *const i32,
    pub sequences: i64,
    /// All the packed tokens, or each sequence's.
    pub tokens: i64,
    pub longest: i64,
    /// Sequence s has the chunks from `s * chunks_each` on. If this is 0, it has those from `starts[s] / CHUNK + s` on.
    pub chunks_each: i64,
}

/// As `mxp_state_pool` describes it. Unless it is `given`, the rest is zeros.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pool {
    pub states: *mut u8,
    pub slots: i64,
    pub slot_stride: i64,
    pub indices: *const i32,
    pub has_state: *const u8,
    pub token_indices: *const i32,
    pub given: bool,
}

/// Adjacent values for each head of each token.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Strided {
    pub base: *mut u8,
    /// In elements.
    pub sequence_stride: i64,
    pub head_stride: i64,
    pub token_stride: i64,
    pub dtype: DType,
}

#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decay {
    None,
    PerHead,
    PerChannel,
}

#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecayActivation {
    Identity,
    Softplus,
    Sigmoid,
}

/// As `mxp_gated_delta_rule_args` describes it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RuleParams {
    pub batch: Batch,
    pub pool: Pool,
    pub key_heads: i64,
    pub value_heads: i64,
    pub key_dim: i64,
    pub value_dim: i64,
    pub q: Strided,
    pub k: Strided,
    pub v: Strided,
    pub out: Strided,
    pub g: Strided,
    pub beta: Strided,
    pub a_log: *const f32,
    pub dt_bias: *const f32,
    pub decay: Decay,
    pub decay_activation: DecayActivation,
    pub decay_bound: f32,
    pub scale: f32,
    pub normalize_qk: bool,
    pub beta_sigmoid: bool,
    pub has_delta: bool,
}

/// For the kernel that prepares the chunks, and for the scan over them.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ChunkedParams {
    pub rule: RuleParams,
    /// `[chunks, value_heads]` records, of either size.
    pub records: *mut u8,
    pub record_bytes: i32,
    pub stages: i32,
}

/// As `mxp_causal_conv1d_args` describes it. There is one head.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ConvParams {
    pub batch: Batch,
    pub pool: Pool,
    pub channels: i64,
    pub width: i64,
    pub x: Strided,
    pub y: Strided,
    pub weight: *const u8,
    pub bias: *const u8,
    pub silu: bool,
}
