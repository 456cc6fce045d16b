//! The optimizer kernels' arguments. The build script writes the C++ copy.
//!
//! A list of tensors travels among a kernel's arguments, so that a graph keeps it and nothing is uploaded.

use crate::call::epilogue::params::Scalar;

pub const OPTIMIZER_THREADS: i32 = 256;
/// A block's values, all from one tensor.
pub const OPTIMIZER_TILE: i32 = 2048;
/// A launch's tensors. A short list spares the driver copying 32 KB, the most that a kernel can be given.
pub const SHORT_LIST: usize = 16;
pub const LONG_LIST: usize = 560;
pub const BYTE_LIST: usize = 128;
/// The 8-bit moments that share an absmax.
pub const MOMENT_BLOCK: i32 = 256;
/// A block's values where it takes several tiles in turn: for SGD, for 8-bit moments, and for a partial sum of LAMB's.
pub const LONG_TILE: i32 = 8192;
/// The most partial sums that a launch of the norm leaves.
pub const NORM_BLOCKS: i32 = 1024;
/// Half the smallest f16 above zero, and half the smallest bf16. What is less, added to a second moment, is lost.
pub const F16_UNDERFLOW: f32 = 2.9802322e-8;
pub const BF16_UNDERFLOW: f32 = 4.5918e-41;

/// `copy` may be NULL, and for SGD so may `m`. A longer tensor comes in several pieces.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    pub grad: *const u8,
    pub param: *mut u8,
    pub m: *mut u8,
    pub v: *mut u8,
    pub copy: *mut u8,
    pub count: i32,
    /// Each is a `DType`, in a byte so that a long list fits among the arguments.
    pub grad_dtype: u8,
    pub param_dtype: u8,
    pub moment_dtype: u8,
    pub copy_dtype: u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Settings {
    pub lr: Scalar,
    pub grad_scale: Scalar,
    /// The first is SGD's momentum.
    pub betas: [f32; 2],
    /// Their natural logarithms, or minus infinity for no bias correction.
    pub log_betas: [f32; 2],
    /// The gradient's weight in `m`.
    pub gain: f32,
    pub eps: f32,
    pub weight_decay: f32,
    /// AdamW's decay rather than Adam's.
    pub decoupled: bool,
    pub nesterov: bool,
    pub stochastic: bool,
    /// The number of a launch's first tensor, counting through the pieces of all launches.
    pub first_piece: u32,
    pub seed: u64,
    /// This step's number, unless `steps_taken` is there.
    pub step: i64,
    pub steps_taken: *mut i64,
    pub skip: *const i32,
    /// For each block of all launches: the norm's sum, or LAMB's two.
    pub partials: *mut f64,
    /// NULL, or what multiplies `lr` for each piece.
    pub ratios: *mut f32,
}

/// The tensors' tiles are numbered on from one to the next, and end at `end_tiles`. Earlier launches had
/// `first_block` blocks.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ShortList {
    pub settings: Settings,
    pub first_block: i64,
    pub count: i32,
    pub end_tiles: [i32; SHORT_LIST],
    pub tensors: [Tensor; SHORT_LIST],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct LongList {
    pub settings: Settings,
    pub first_block: i64,
    pub count: i32,
    pub end_tiles: [i32; LONG_LIST],
    pub tensors: [Tensor; LONG_LIST],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Absmax {
    pub m: *mut f32,
    pub v: *mut f32,
}

/// Tensors with 8-bit moments.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteList {
    pub settings: Settings,
    pub count: i32,
    pub end_tiles: [i32; BYTE_LIST],
    pub tensors: [Tensor; BYTE_LIST],
    pub absmax: [Absmax; BYTE_LIST],
}

/// Which of LAMB's partial sums belong to a piece's whole tensor.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Span {
    pub first: i64,
    pub end: i64,
}

/// A block turns a span into a ratio.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RatioList {
    pub partials: *const f64,
    pub ratios: *mut f32,
    pub spans: [Span; LONG_LIST],
}

/// From the partial sums of squares to what a step needs. Any output may be NULL.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct NormParams {
    pub partials: *const f64,
    pub count: i64,
    pub loss_scale: Scalar,
    /// Infinity for no clipping.
    pub max_norm: f32,
    pub norm: *mut f32,
    pub grad_scale: *mut f32,
    pub skip: *mut i32,
}

/// What clipping adds to the norm, as torch's `clip_grad_norm_` does.
pub const CLIP_EPS: f64 = 0.000001;
