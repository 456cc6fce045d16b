//! The causal product kernels' arguments. The build script writes the C++ copy.
//!
//! Everything is made of passes of one operator: `state += key * value^T`, then `out = state^T * query`, token by
//! token.
//! The state's rows go with the query and key, and its columns with the value and output. A real is f32, or f64 for
//! f64.

use crate::base::params::DType;

/// The most passes in one launch: one for each gradient.
pub const MAX_PASSES: usize = 3;

/// A thread of the recurrent kernel keeps this many of the state's rows and columns.
pub const CELL_ROWS: i32 = 8;
pub const CELL_COLS: i32 = 4;
pub const RECURRENT_THREADS: i32 = 256;

/// A consumer warp of the chunked kernel keeps this many.
pub const WARP_TILE_ROWS: i32 = 64;
pub const WARP_TILE_COLS: i32 = 16;
pub const CHUNK_TOKENS: i32 = 32;
/// A chunk of up to 64 of a series' values.
pub const PANEL_BYTES: i32 = CHUNK_TOKENS * 128;
/// A chunk's partial outputs from one row of warps, in f32: 64 columns, and then the denominator.
pub const PARTIAL_PITCH: i32 = 72;
pub const PARTIAL_BYTES: i32 = CHUNK_TOKENS * PARTIAL_PITCH * 4;
/// The most threads in a block.
pub const CHUNKED_THREADS: i32 = 384;
/// ```text
/// | header | stages | even chunks' partials, one for each row of warps | odd chunks' partials |
/// ```
pub const CHUNKED_HEADER_BYTES: i32 = 640;

/// Hopper's kernel has these instead. Shared memory holds the scores' panel, two for the output, and the stages.
pub const WGMMA_TOKENS: i32 = 64;
pub const WGMMA_PANEL_BYTES: i32 = WGMMA_TOKENS * 128;
pub const WGMMA_BLOCK_THREADS: i32 = 256;

/// In both, a block's first threads are its producers.
pub const PRODUCER_THREADS: i32 = 128;
pub const MAX_STAGES: i32 = 5;

/// The kernel that splits its operands has those chunks too, and all of a Hopper multiprocessor's shared memory.
pub const SPLIT_SHARED_BYTES: i32 = 227 * 1024;
/// It has as many warpgroups as there are registers for: usually three, four for bf16's fixed recipes with 64 rows,
/// and two for any recipe with 128.
pub const SPLIT_THREADS: i32 = 384;
pub const LIGHT_SPLIT_THREADS: i32 = 512;
pub const HEAVY_SPLIT_THREADS: i32 = 256;

pub const PREFIX_THREADS: i32 = 128;

/// What is done to a series' values as they are read.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// elu + 1.
    Feature,
    /// Followed by a 1.
    WithOne,
    /// The output's gradient over the denominator. As a query or key in a pass with an extra row, it is followed by
    /// minus its product with the output.
    OverDenominator,
}

/// `width` adjacent values for each token. NULL reads as zeros, and is not written.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Series {
    pub base: *mut u8,
    /// Of the batch, the head and the token, in elements.
    pub strides: [i64; 3],
    pub width: i32,
    /// That of q, k and v, or for an output or a gradient of 16-bit ones also f32.
    pub dtype: DType,
    pub form: Form,
    /// Whether it is zero from a sequence's key length on.
    pub masked: bool,
}

/// Reals, laid out `[sequences, heads, key_dim, value_dim]` and `[sequences, heads, key_dim]`. NULL reads as zeros, and
/// is not written.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct State {
    pub matrices: *mut u8,
    pub sums: *mut u8,
    /// Whether each head has one for each segment. Otherwise the first segment reads it, or the last writes it.
    pub per_segment: bool,
}

/// What becomes of a pass's accumulators.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassEpilogue {
    Store,
    /// The value is followed by a 1, whose column of the state is the sums, and gives the denominator.
    Normalize,
    /// The same, but keeps only the reciprocal denominator and the product with `aux`, in the statistics.
    Statistics,
    /// Times the slope of elu + 1 at `aux`.
    TimesSlope,
    /// The gradient of q, which finds the statistics on its way and so needs no pass before it. Only the kernel that
    /// splits its operands has this, and it lacks `Statistics`.
    StatisticsAndSlope,
}

/// How a block's threads or warps lie on the state.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub down: i32,
    pub across: i32,
    /// The blocks that it takes to cover the columns, and how many of those each block does in turn: one, or all.
    pub strips: i32,
    pub strips_per_block: i32,
    /// What shared memory holds: chunks, or for the recurrent kernel the tokens of one chunk.
    pub stages: i32,
}

/// Into how many bf16 each operand of a pass is split, from one to three.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pieces {
    pub query: i32,
    pub key: i32,
    pub value: i32,
    pub state: i32,
    pub scores: i32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Pass {
    pub query: Series,
    pub key: Series,
    pub value: Series,
    pub out: Series,
    pub aux: Series,
    pub state_in: State,
    pub state_out: State,
    pub epilogue: PassEpilogue,
    /// From the last token to the first.
    pub reversed: bool,
    /// Whether its state is the transpose of the stored one.
    pub transposed: bool,
    /// Whether the query and key are followed by one more value, whose row of the state is the sums.
    pub extra_row: bool,
    /// Whether the output is wanted, or only the last state.
    pub has_output: bool,
    pub geometry: Geometry,
    pub pieces: Pieces,
}

/// Where the sequences lie, and how each divides into segments that run side by side.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Sequences {
    /// NULL, or where each packed sequence starts, and the last ends.
    pub starts: *const i32,
    pub key_lengths: *const i32,
    pub heads: i64,
    /// All the packed tokens, or each sequence's.
    pub tokens: i64,
    pub longest: i64,
    pub segments: i64,
    pub segment_tokens: i64,
}

/// A tile is a pass and its strip, a segment, and a sequence's head.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CausalParams {
    pub passes: [Pass; MAX_PASSES],
    pub pass_count: i32,
    pub sequences: Sequences,
    /// For each token of each head, two reals: see `PassEpilogue::Statistics`.
    pub statistics: *mut u8,
    pub eps: f64,
}

/// `[heads, segments, size]` reals, and what each head starts from. Either may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Prefix {
    pub values: *mut u8,
    pub start: *const u8,
    pub size: i64,
}

/// Replaces what each segment adds to the state by the state before it. The last segment's is not read.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PrefixParams {
    pub prefixes: [Prefix; 4],
    pub segments: i64,
}
