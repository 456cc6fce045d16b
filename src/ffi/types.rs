//! The public C types and constants. This file stands alone, so that `tests/abi` can check it against the header.

use std::ffi::{c_char, c_void};

pub const MXP_VERSION_MAJOR: i32 = 0;
pub const MXP_VERSION_MINOR: i32 = 1;
pub const MXP_VERSION_PATCH: i32 = 0;

/// What a call returns: `MXP_OK`, or one of the constants after it.
pub type mxp_status = i32;
pub const MXP_OK: mxp_status = 0;
/// The caller's mistake. Nothing was written or enqueued.
pub const MXP_INVALID_ARGUMENT: mxp_status = 1;
/// A valid request that this library or GPU cannot serve: use your fallback. Nothing was written or enqueued.
pub const MXP_UNSUPPORTED: mxp_status = 2;
/// There is no usable driver or GPU.
pub const MXP_NO_DEVICE: mxp_status = 3;
/// The driver failed. The message has its code and name.
pub const MXP_CUDA_ERROR: mxp_status = 4;
/// A file cannot be read, or is truncated or inconsistent.
pub const MXP_IO_ERROR: mxp_status = 5;
pub const MXP_OUT_OF_MEMORY: mxp_status = 6;
/// A fault in the library.
pub const MXP_INTERNAL: mxp_status = 7;
/// A checkpoint has no weight of that name.
pub const MXP_NOT_FOUND: mxp_status = 8;

pub struct CUstream_st {
    _opaque: (),
}

/// A `cudaStream_t` or `CUstream`, or `MXP_STREAM_HOST`.
pub type mxp_stream = *mut CUstream_st;

/// An element type: one of the `MXP_DTYPE_` constants, or 0 for unset. Each operation says which it takes; some
/// only describe scales, or what a checkpoint holds.
pub type mxp_dtype = i32;
pub const MXP_DTYPE_F32: mxp_dtype = 1;
pub const MXP_DTYPE_F16: mxp_dtype = 2;
pub const MXP_DTYPE_BF16: mxp_dtype = 3;
pub const MXP_DTYPE_F64: mxp_dtype = 4;
pub const MXP_DTYPE_E4M3: mxp_dtype = 5;
pub const MXP_DTYPE_E5M2: mxp_dtype = 6;
pub const MXP_DTYPE_E4M3_FNUZ: mxp_dtype = 7;
pub const MXP_DTYPE_E8M0: mxp_dtype = 8;
pub const MXP_DTYPE_U8: mxp_dtype = 9;
pub const MXP_DTYPE_I8: mxp_dtype = 10;
pub const MXP_DTYPE_U16: mxp_dtype = 11;
pub const MXP_DTYPE_I16: mxp_dtype = 12;
pub const MXP_DTYPE_U32: mxp_dtype = 13;
pub const MXP_DTYPE_I32: mxp_dtype = 14;
pub const MXP_DTYPE_U64: mxp_dtype = 15;
pub const MXP_DTYPE_I64: mxp_dtype = 16;
pub const MXP_DTYPE_BOOL: mxp_dtype = 17;

/// How a weight is stored: one of the `MXP_FORMAT_` constants, or 0 for unset. docs/formats.md defines each.
pub type mxp_format = i32;

/// A GPU, from `mxp_device_describe`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_device_info {
    pub struct_size: usize,
    pub memory_bytes: u64,
    pub compute_capability_major: i32,
    pub compute_capability_minor: i32,
    pub multiprocessors: i32,
    /// The CUDA version that the driver supports, as in 13000.
    pub driver_version: i32,
    pub name: [c_char; 256],
}

/// A row-major `[rows, cols]` weight, or a stack of them, or a view of some rows and columns of either. It owns nothing.
/// Every pointer is into the memory of the stream that the weight is used on; those that the format lacks are ignored.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_weight {
    pub struct_size: usize,
    pub format: mxp_format,
    /// A dense weight's element type. For the other formats it is only a record of the original type, and may be unset.
    pub dtype: mxp_dtype,
    /// The type of `scales`. FP8 blocks take f32 (the default), f16, bf16 or e8m0; the other formats each have one.
    pub scale_dtype: mxp_dtype,
    /// With int8, fp4 and nf4: 0 for f32 absmax, or how many blocks share a nested scale, which is 256 in checkpoints.
    pub nested_blocksize: i32,
    /// How many matrices are stacked, or 0 for a plain matrix.
    pub experts: i64,
    /// N, the outputs.
    pub rows: i64,
    /// K, the inputs.
    pub cols: i64,
    /// Where a view starts in the stored matrix. The pointers stay at that matrix's start.
    pub row_offset: i64,
    pub col_offset: i64,
    /// The stored matrix's columns, or 0 for `cols`.
    pub stored_cols: i64,
    /// The height of an FP8 tile. 0 or 1 for the other formats.
    pub block_rows: i64,
    /// Values per block, or the width of an FP8 tile. May be 0 where the format fixes it.
    pub blocksize: i64,
    /// The codes, or a dense weight's values.
    pub data: *mut c_void,
    /// One per block: absmax, or when nested its index into `nested_code`.
    pub scales: *mut c_void,
    /// Nested: one per `nested_blocksize` blocks.
    pub nested_scales: *mut f32,
    /// Nested: one value, added to every decoded absmax.
    pub nested_offset: *mut f32,
    /// NVFP4: one value, which multiplies every block's scale.
    pub tensor_scale: *mut f32,
    /// int8: the sorted table of 256 values, shared by all experts.
    pub code: *const f32,
    /// Nested: the sorted table of 256 values, shared by all experts.
    pub nested_code: *const f32,
    /// From one expert to the next, each in its buffer's elements (bytes, for codes). 0 shares a buffer that is read.
    pub data_expert_stride: i64,
    pub scales_expert_stride: i64,
    pub nested_scales_expert_stride: i64,
    pub nested_offset_expert_stride: i64,
    pub tensor_scale_expert_stride: i64,
}

/// For `mxp_dequantize`: `out[e * out_expert_stride + r * out_row_stride + c]` gets the weight's value at (e, r, c).
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_dequantize_args {
    pub struct_size: usize,
    pub weight: *const mxp_weight,
    pub out: *mut c_void,
    pub out_row_stride: i64,
    pub out_expert_stride: i64,
    /// f32, f16 or bf16.
    pub out_dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}

/// For `mxp_quantize`: the weight's value at (e, r, c) is made from `input[e * input_expert_stride + r * input_row_stride + c]`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_quantize_args {
    pub struct_size: usize,
    /// A whole weight, not a view. Its tables are read, and its other buffers written.
    pub weight: *const mxp_weight,
    pub input: *const c_void,
    pub input_row_stride: i64,
    pub input_expert_stride: i64,
    /// f32, f16 or bf16.
    pub input_dtype: mxp_dtype,
    /// Non-zero rounds each scale up to a power of two: DeepSeek's "ue8m0" for FP8, and no clipping for MXFP4.
    pub round_scales_up: i32,
    /// NVFP4: non-zero reads `tensor_scale` instead of computing it.
    pub keep_tensor_scale: i32,
    /// Must be 0.
    pub reserved: i32,
    /// Nested absmax needs what `mxp_quantize_workspace` says; nothing else needs any.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}

/// What is applied to each output last: one of the `MXP_ACTIVATION_` constants, or 0 for nothing.
pub type mxp_activation = i32;
pub const MXP_ACTIVATION_RELU: mxp_activation = 1;
/// The exact form, with erf.
pub const MXP_ACTIVATION_GELU: mxp_activation = 2;
pub const MXP_ACTIVATION_GELU_TANH: mxp_activation = 3;
pub const MXP_ACTIVATION_SILU: mxp_activation = 4;

/// One weight of an `mxp_matmul`, and its `[m, weight->rows]` output. Columns are adjacent in every buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_matmul_product {
    pub struct_size: usize,
    /// In any format; a dense one has the type of x. May be a view, or a stack of experts.
    pub weight: *const mxp_weight,
    pub y: *mut c_void,
    pub y_row_stride: i64,
    /// NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride.
    pub c: *const c_void,
    pub c_row_stride: i64,
    /// NULL, or a value for each column of `y`.
    pub bias: *const c_void,
    pub bias_expert_stride: i64,
}

/// For `mxp_matmul`: each product's `y = activation(alpha * x * dequantize(weight)^T + beta * c + bias)`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_matmul_args {
    pub struct_size: usize,
    /// `[m, k]`, where k is every weight's `cols`.
    pub x: *const c_void,
    pub m: i64,
    pub x_row_stride: i64,
    /// Each is f32, f16 or bf16. The last two are needed only if a product has that buffer.
    pub x_dtype: mxp_dtype,
    pub y_dtype: mxp_dtype,
    pub c_dtype: mxp_dtype,
    pub bias_dtype: mxp_dtype,
    pub activation: mxp_activation,
    /// Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they
    /// point into the host's, and are read at once.
    pub scalars_in_stream_memory: i32,
    /// Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are.
    pub batch_invariant: i32,
    /// Must be 0.
    pub reserved: i32,
    /// NULL means 1.
    pub alpha: *const f32,
    /// NULL means 1. `c` is not read when it is 0.
    pub beta: *const f32,
    /// For stacked weights, one value per expert in the stream's memory: expert e takes x's rows from `row_ends[e - 1]`
    /// up to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last end become zeros.
    pub row_ends: *const i32,
    /// `product_count` structs, from 1 to 64, of `product_size` bytes each, in host memory. Up to four neighbours of one
    /// format share a launch.
    pub products: *const mxp_matmul_product,
    pub product_count: i64,
    pub product_size: usize,
    /// See `mxp_matmul_workspace`. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}

/// How a matrix lies in memory: one of the `MXP_LAYOUT_` constants.
pub type mxp_layout = i32;
/// A row's elements are adjacent, and the stride leads from row to row.
pub const MXP_LAYOUT_ROW_MAJOR: mxp_layout = 1;
/// A column's elements are adjacent, and the stride leads from column to column. A linear layer's `[n, k]` weight is a
/// column-major B.
pub const MXP_LAYOUT_COLUMN_MAJOR: mxp_layout = 2;

/// What each scale of an FP8 operand multiplies: one of the `MXP_SCALING_` constants, or 0 for no scales.
pub type mxp_scaling = i32;
/// A whole matrix.
pub const MXP_SCALING_TENSOR: mxp_scaling = 1;
/// 1 row by 128 of k in A, and 128 of k by 128 columns in B, as in DeepSeek-V3.
pub const MXP_SCALING_BLOCK: mxp_scaling = 2;

/// For `mxp_gemm`: `d[m, n] = activation(alpha * a[m, k] * b[k, n] + beta * c[m, n] + bias[n])`, for each matrix of a
/// batch. `c` and `d` are row-major. Each `_batch_stride` leads from one matrix's buffer to the next's. The initializer
/// gives a batch of 1, and A and B row-major.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gemm_args {
    pub struct_size: usize,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub batch: i64,
    /// f32, f16, bf16 or e4m3, the same for both.
    pub a_dtype: mxp_dtype,
    pub b_dtype: mxp_dtype,
    /// Each is f32, f16 or bf16, and is needed only with its buffer.
    pub c_dtype: mxp_dtype,
    pub d_dtype: mxp_dtype,
    pub bias_dtype: mxp_dtype,
    pub a_layout: mxp_layout,
    pub b_layout: mxp_layout,
    pub activation: mxp_activation,
    pub scaling: mxp_scaling,
    /// Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they
    /// point into the host's, are read at once, and have no batch strides.
    pub scalars_in_stream_memory: i32,
    /// Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits.
    pub allow_tf32: i32,
    /// Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are.
    pub batch_invariant: i32,
    pub a: *const c_void,
    pub a_stride: i64,
    pub a_batch_stride: i64,
    pub b: *const c_void,
    pub b_stride: i64,
    pub b_batch_stride: i64,
    /// NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides.
    pub c: *const c_void,
    pub c_stride: i64,
    pub c_batch_stride: i64,
    pub d: *mut c_void,
    pub d_stride: i64,
    pub d_batch_stride: i64,
    /// NULL, or a value for each column.
    pub bias: *const c_void,
    pub bias_batch_stride: i64,
    /// NULL means 1.
    pub alpha: *const f32,
    pub alpha_batch_stride: i64,
    /// NULL means 1. `c` is not read when it is 0.
    pub beta: *const f32,
    pub beta_batch_stride: i64,
    /// For e4m3, in the stream's memory. NULL means 1. By blocks, `a[i, j]` is multiplied by
    /// `a_scales[i * a_scales_row_stride + j / 128 * a_scales_k_stride]`.
    pub a_scales: *const f32,
    pub a_scales_row_stride: i64,
    pub a_scales_k_stride: i64,
    pub a_scales_batch_stride: i64,
    /// Likewise, `b[i, j]` is multiplied by `b_scales[j / 128 * b_scales_col_stride + i / 128 * b_scales_k_stride]`.
    pub b_scales: *const f32,
    pub b_scales_col_stride: i64,
    pub b_scales_k_stride: i64,
    pub b_scales_batch_stride: i64,
    /// See `mxp_gemm_workspace`. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}

/// How a grouped GEMM's groups are given: one of the `MXP_GROUPING_` constants.
pub type mxp_grouping = i32;
/// `ends` shares out the rows of one `a`, `c` and `d` among a batch of `b`. Rows after the last end become zeros.
pub const MXP_GROUPING_ROWS: mxp_grouping = 1;
/// `ends` shares out the k of one `a` and `b` among a batch of `c` and `d`. This is the weight gradient of the above.
pub const MXP_GROUPING_K: mxp_grouping = 2;
/// Each group has its own sizes and buffers.
pub const MXP_GROUPING_LIST: mxp_grouping = 3;

/// For `mxp_grouped_gemm`. Every array is in the stream's memory, and has an entry for each group.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_grouped_gemm_args {
    pub struct_size: usize,
    /// The types, options and workspace. Its `batch` counts the groups; the batch strides of what they share out are
    /// ignored. For a list its m, n and k are upper bounds, and the arrays below replace its `a`, `b`, `c` and `d`.
    pub gemm: *const mxp_gemm_args,
    pub grouping: mxp_grouping,
    /// Must be 0.
    pub reserved: i32,
    /// Not for a list: group g takes from `ends[g - 1]` up to `ends[g]`. Each is clamped between the one before and m, or k.
    pub ends: *const i32,
    /// For a list, as all that follow are: m, n and k for each group. Each is clamped between 0 and its upper bound.
    pub sizes: *const i64,
    pub a: *const *const c_void,
    pub b: *const *const c_void,
    /// The array, or any entry, may be NULL.
    pub c: *const *const c_void,
    pub d: *const *mut c_void,
    /// Where one of the rest is NULL, `gemm`'s fields serve.
    pub bias: *const *const c_void,
    pub a_scales: *const *const f32,
    pub b_scales: *const *const f32,
    /// Four for each group: `a_stride`, `b_stride`, `c_stride` and `d_stride`. Like the pointers, they are trusted.
    pub strides: *const i64,
    /// Four for each group: `a_scales_row_stride`, `a_scales_k_stride`, `b_scales_col_stride` and `b_scales_k_stride`.
    pub scale_strides: *const i64,
}

/// For `mxp_causal_dot_product`: token by token, `state += k * v^T` and then `out = state^T * q`, with no scaling.
///
/// Each `_strides` holds those of the batch, the head and the token; a token's values are adjacent. The state and the sums
/// are contiguous, in f32, or in f64 for f64.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_causal_dot_product_args {
    pub struct_size: usize,
    /// f32, f16, bf16 or f64.
    pub dtype: mxp_dtype,
    /// Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by `q . sums + eps`.
    pub normalized: i32,
    pub batch: i64,
    pub heads: i64,
    /// Each sequence's tokens, or with `cu_seqlens` those of all.
    pub length: i64,
    /// The width of q and k, up to 1024.
    pub key_dim: i64,
    /// The width of v and the output, up to 1024.
    pub value_dim: i64,
    pub q: *const c_void,
    pub q_strides: [i64; 3],
    pub k: *const c_void,
    pub k_strides: [i64; 3],
    pub v: *const c_void,
    pub v_strides: [i64; 3],
    /// May be NULL if only the state is wanted.
    pub out: *mut c_void,
    pub out_strides: [i64; 3],
    /// `[batch, heads, key_dim, value_dim]`, or NULL to start from zeros.
    pub state_in: *const c_void,
    /// NULL, or the state after the last token. It may be `state_in`.
    pub state_out: *mut c_void,
    /// Likewise for the normalized form's `[batch, heads, key_dim]` sums.
    pub sums_in: *const c_void,
    pub sums_out: *mut c_void,
    /// NULL, or `batch + 1` values in the stream's memory: sequence s has the tokens from `cu_seqlens[s]` up to
    /// `cu_seqlens[s + 1]`, clamped to `length`. Batch strides are then ignored. A token of no sequence is not written.
    pub cu_seqlens: *const i32,
    /// With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them.
    pub max_length: i64,
    /// NULL, or a value for each sequence in the stream's memory. Its keys and values from there on count as zeros.
    pub key_lengths: *const i32,
    /// In host memory. NULL means 1e-6.
    pub eps: *const f64,
    /// See `mxp_causal_dot_product_workspace`. May be NULL.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    /// NULL for the best solver, or the name of one to force.
    pub solver: *const c_char,
}

/// For `mxp_causal_dot_product_backward`. Each gradient has the type and shape of its buffer. One that is read may be NULL
/// for zeros, and one that is written may be NULL if it is not wanted.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_causal_dot_product_backward_args {
    pub struct_size: usize,
    /// The inputs, the workspace and the solver. Its outputs are not used.
    pub forward: *const mxp_causal_dot_product_args,
    pub grad_out: *const c_void,
    pub grad_out_strides: [i64; 3],
    pub grad_state_out: *const c_void,
    pub grad_sums_out: *const c_void,
    pub grad_q: *mut c_void,
    pub grad_q_strides: [i64; 3],
    pub grad_k: *mut c_void,
    pub grad_k_strides: [i64; 3],
    pub grad_v: *mut c_void,
    pub grad_v_strides: [i64; 3],
    pub grad_state_in: *mut c_void,
    pub grad_sums_in: *mut c_void,
}

/// For `mxp_rms_norm`: `y = x * rsqrt(mean(x^2) + eps) * weight`, row by row. `y` may be `x`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_rms_norm_args {
    pub struct_size: usize,
    /// Of every buffer.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// NULL, or rows that first become `x + residual`, and are then normalized in x's place.
    pub residual: *mut c_void,
    pub residual_stride: i64,
    /// NULL means ones.
    pub weight: *const c_void,
    pub y: *mut c_void,
    pub y_stride: i64,
    pub eps: f64,
    pub solver: *const c_char,
}

/// For `mxp_layer_norm`: `y = (x - mean) * rstd * gamma + beta`, row by row, where `rstd = rsqrt(variance + eps)`. `y` may be
/// `x` if it has the same type.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_layer_norm_args {
    pub struct_size: usize,
    pub x_dtype: mxp_dtype,
    /// Also gamma's and beta's.
    pub y_dtype: mxp_dtype,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// NULL means ones.
    pub gamma: *const c_void,
    /// NULL means zeros.
    pub beta: *const c_void,
    pub y: *mut c_void,
    pub y_stride: i64,
    /// Each is NULL, or gets a value for each row, in f32, or in f64 for f64.
    pub mean: *mut c_void,
    pub rstd: *mut c_void,
    pub eps: f64,
    pub solver: *const c_char,
}

/// For `mxp_layer_norm_backward`. Each gradient has its buffer's type, and those that are written may be NULL. `grad_x` may
/// be `grad_y` if it has the same type.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_layer_norm_backward_args {
    pub struct_size: usize,
    /// As `mxp_layer_norm` ran with it, `mean` and `rstd` included. Its `y` and `beta` are not used.
    pub forward: *const mxp_layer_norm_args,
    pub grad_y: *const c_void,
    pub grad_y_stride: i64,
    pub grad_x: *mut c_void,
    pub grad_x_stride: i64,
    pub grad_gamma: *mut c_void,
    pub grad_beta: *mut c_void,
}

/// Which gate: one of the `MXP_GATE_` constants.
pub type mxp_gate_kind = i32;
/// `silu(gate) * up`.
pub const MXP_GATE_SILU: mxp_gate_kind = 1;
/// `g * sigmoid(1.702 * g) * (clamp(up, -7, 7) + 1)` with `g = min(gate, 7)`. A row of `gate` has each gate value and then
/// its up value, and `up` is not used.
pub const MXP_GATE_GPT_OSS: mxp_gate_kind = 2;

/// For `mxp_gate`. With SiLU, `out` may be `gate` or `up`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gate_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    pub kind: mxp_gate_kind,
    pub rows: i64,
    /// The output's.
    pub cols: i64,
    pub gate: *const c_void,
    pub gate_stride: i64,
    pub up: *const c_void,
    pub up_stride: i64,
    pub out: *mut c_void,
    pub out_stride: i64,
    pub solver: *const c_char,
}

/// For `mxp_gather`: row i of `out` is row `indices[i]` of `table`, or zeros if there is no such row.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_gather_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub table: *const c_void,
    pub table_stride: i64,
    pub table_rows: i64,
    pub indices: *const i32,
    pub out: *mut c_void,
    pub out_stride: i64,
    pub solver: *const c_char,
}

/// For `mxp_cast`: `y = x * scale`, in f32, or in f64 if either is that, rounded to nearest even. The 8-bit types saturate,
/// and u8 takes NaN as 0. `y` may be `x` if its elements have the same size.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_cast_args {
    pub struct_size: usize,
    pub x_dtype: mxp_dtype,
    pub y_dtype: mxp_dtype,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    pub y: *mut c_void,
    pub y_stride: i64,
    /// NULL means 1.
    pub scale: *const f32,
    /// Non-zero if `scale` points into the stream's memory. Otherwise it points into the host's, and is read at once.
    pub scalars_in_stream_memory: i32,
    /// Must be 0.
    pub reserved: i32,
    pub solver: *const c_char,
}

/// For `mxp_rope`: turns each pair (a, b) of a head into `(a * cos - b * sin, b * cos + a * sin)`, in place.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_rope_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Of cos and sin: x's, or f32.
    pub table_dtype: mxp_dtype,
    /// Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`.
    pub interleaved: i32,
    /// Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
    /// transformers does.
    pub high_precision: i32,
    pub tokens: i64,
    pub head_dim: i64,
    /// How many of a head's first elements are rotated, or 0 for all.
    pub width: i64,
    /// `[tokens, heads, head_dim]`, with the strides of the token and the head.
    pub x: *mut c_void,
    pub x_strides: [i64; 2],
    pub heads: i64,
    /// A second such tensor, if `k_heads` is not 0.
    pub k: *mut c_void,
    pub k_strides: [i64; 2],
    pub k_heads: i64,
    /// Rows of `width / 2` values: one for each token, or with `positions` `table_rows` of them.
    pub cos: *const c_void,
    pub sin: *const c_void,
    pub table_stride: i64,
    pub table_rows: i64,
    /// NULL, or each token's row. Nothing is written for a token whose row the tables lack.
    pub positions: *const i32,
    pub solver: *const c_char,
}

/// A paged cache of keys and values. It owns nothing, and its pointers are into the memory of the stream that uses it.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_kv_cache {
    pub struct_size: usize,
    /// The activations' type, or e4m3 or e5m2.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub pages: i64,
    /// A page's slots.
    pub page_size: i64,
    pub heads: i64,
    pub head_dim: i64,
    /// With the strides of the page, the head and the slot.
    pub k: *mut c_void,
    pub k_strides: [i64; 3],
    /// 0 if a key's elements are adjacent. Otherwise they come in chunks of 16 bytes, this many elements apart.
    pub k_chunk_stride: i64,
    pub v: *mut c_void,
    pub v_strides: [i64; 3],
    /// For FP8: what a stored value is to be multiplied by. NULL means 1.
    pub k_scale: *const f32,
    pub v_scale: *const f32,
}

/// For `mxp_cache_write`: copies each token's keys and values to its slot. A token with no valid slot is skipped, and two
/// must not have the same one.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_cache_write_args {
    pub struct_size: usize,
    /// Of k and v.
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub cache: *const mxp_kv_cache,
    pub tokens: i64,
    /// `[tokens, cache->heads, cache->head_dim]`, with the strides of the token and the head.
    pub k: *const c_void,
    pub k_strides: [i64; 2],
    pub v: *const c_void,
    pub v_strides: [i64; 2],
    /// NULL, or a rotation of the same type, tokens and head size, with no `k`. Its x, the queries, is rotated in place,
    /// and the keys on their way to the cache.
    pub rope: *const mxp_rope_args,
    /// NULL, or each token's `page * page_size + slot`. The next six fields are then not used.
    pub slots: *const i32,
    pub sequences: i64,
    /// `[sequences, table_pages]`: position p of sequence s is in page `block_table[s][p / page_size]`.
    pub block_table: *const i32,
    pub block_table_stride: i64,
    pub table_pages: i64,
    /// `sequences + 1` rising values, where each sequence's tokens start. NULL gives each sequence one token.
    pub cu_seqlens: *const i32,
    /// Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL means that they are all of it.
    pub lengths: *const i32,
    pub solver: *const c_char,
}

/// How FP8 attention treats the probabilities.
pub type mxp_fp8_mode = i32;
/// Two passes over the keys. The normalized probabilities, times `scale_s`, are rounded to the inputs' type.
pub const MXP_FP8_MODE_STRICT: mxp_fp8_mode = 1;
/// One pass. The solver chooses how to scale and round the probabilities.
pub const MXP_FP8_MODE_FAST: mxp_fp8_mode = 2;

/// For `mxp_attention`: `out = softmax(scale * q * k^T + bias, masked) * v`. Query i of a sequence has the position
/// `i + its keys - its queries`, so the last query lines up with the last key. A query that sees no key gives zeros.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_attention_args {
    pub struct_size: usize,
    /// Of q, k and v: f32, f16, bf16, e4m3, e5m2 or e4m3fnuz.
    pub dtype: mxp_dtype,
    /// 0 for the same. FP8 may also give f16 or bf16.
    pub out_dtype: mxp_dtype,
    pub batch: i64,
    /// A multiple of `kv_heads`. Query head h uses head `h / (q_heads / kv_heads)` of k and v.
    pub q_heads: i64,
    pub kv_heads: i64,
    /// Each sequence's tokens, or where they are packed, those of all sequences.
    pub q_length: i64,
    pub kv_length: i64,
    /// At most 2048.
    pub head_dim: i64,
    /// `[batch, heads, length, head_dim]`, with the strides of the batch, the head and the token.
    pub q: *const c_void,
    pub q_strides: [i64; 3],
    pub k: *const c_void,
    pub k_strides: [i64; 3],
    pub v: *const c_void,
    pub v_strides: [i64; 3],
    pub out: *mut c_void,
    pub out_strides: [i64; 3],
    /// NULL, or each query's log-sum-exp in natural units: contiguous `[batch, q_heads, q_length]`, or with packed queries
    /// `[q_heads, q_length]`.
    pub log_sum_exp: *mut f32,
    /// NULL, or in the same layout each query's largest score M, and `1 / sum(exp(score - M))`.
    pub row_max: *mut f32,
    pub row_inverse_sum: *mut f32,

    /// NULL, or `batch + 1` rising values: q and out are packed, their batch strides are not used, and sequence s has the
    /// tokens from `cu_seqlens_q[s]` up to `cu_seqlens_q[s + 1]`.
    pub cu_seqlens_q: *const i32,
    /// The same for k and v.
    pub cu_seqlens_kv: *const i32,
    /// NULL, or how many of its keys each sequence has in use. Required with a cache.
    pub kv_lengths: *const i32,
    /// 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
    pub max_q_length: i64,
    pub max_kv_length: i64,
    /// NULL, or a paged cache to read instead of k and v. Those, `kv_length` and `cu_seqlens_kv` are then left unset.
    pub cache: *const mxp_kv_cache,
    /// `[batch, table_pages]`, as for `mxp_cache_write`. The keys of a page that the cache lacks are masked.
    pub block_table: *const i32,
    pub block_table_stride: i64,
    pub table_pages: i64,

    /// In host memory. NULL means `1 / sqrt(head_dim)`.
    pub scale: *const f32,
    /// If not 0, a query sees no key after its position.
    pub causal: i32,
    /// If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias.
    pub softcap: f32,
    /// If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself.
    pub window_left: i64,
    pub window_right: i64,
    /// NULL, or `[batch, q_heads, queries, keys]` with these strides, where the last two are the most that a sequence can have.
    pub bias: *const c_void,
    pub bias_strides: [i64; 4],
    /// f32, f16 or bf16 to add to the scores, or bool for a mask in which 0 hides a key.
    pub bias_dtype: mxp_dtype,
    /// The probability, below 1, that a key is dropped for a query.
    pub dropout: f32,
    pub dropout_seed: u64,
    pub dropout_offset: u64,
    /// NULL, or a seed and an offset in the stream's memory, to use instead of those.
    pub dropout_state: *const u64,
    /// NULL, or for each query head a slope: a score gains `slope * (key's position - query's position)`.
    pub alibi_slopes: *const f32,
    /// NULL, or for each query head a score that joins the softmax and has no value.
    pub sinks: *const f32,

    /// Required for FP8. This and the next eight pointers are for FP8 alone.
    pub fp8_mode: mxp_fp8_mode,
    /// Must be 0.
    pub reserved: i32,
    /// One value each, in the stream's memory. NULL means 1.
    pub descale_q: *const f32,
    pub descale_k: *const f32,
    pub descale_v: *const f32,
    pub descale_s: *const f32,
    pub scale_s: *const f32,
    pub scale_o: *const f32,
    /// NULL, or set to the largest probability, before dropout and `scale_s`, and the largest magnitude of the output, before
    /// `scale_o`.
    pub amax_s: *mut f32,
    pub amax_o: *mut f32,

    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    pub solver: *const c_char,
}

/// For `mxp_argmax`: each row's largest value and its index. Ties go to the lowest, and NaN is never chosen over a number.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_argmax_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub rows: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    pub indices: *mut i32,
    /// In x's type. May be NULL.
    pub values: *mut c_void,
    pub solver: *const c_char,
}

/// How a router's logits become weights: one of the `MXP_SCORING_` constants.
pub type mxp_scoring = i32;
pub const MXP_SCORING_SOFTMAX: mxp_scoring = 1;
pub const MXP_SCORING_SIGMOID: mxp_scoring = 2;

/// For `mxp_route`: each token's k largest logits, largest first, chosen as `mxp_argmax` chooses.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_route_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    pub scoring: mxp_scoring,
    /// Non-zero makes each token's weights add up to 1.
    pub renormalize: i32,
    /// Must be 0.
    pub reserved: i32,
    pub tokens: i64,
    pub experts: i64,
    pub k: i64,
    pub logits: *const c_void,
    pub logits_stride: i64,
    /// `[tokens, k]`: the experts.
    pub choices: *mut i32,
    /// `[tokens, k]`, or NULL.
    pub weights: *mut f32,
    pub solver: *const c_char,
}

/// For `mxp_expert_sort`: gives each pair of a token and a choice a row, in the order of the experts and then of the pairs.
/// Pairs whose expert does not exist come after the last end. Any output may be NULL.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_expert_sort_args {
    pub struct_size: usize,
    pub tokens: i64,
    pub experts: i64,
    pub k: i64,
    /// `[tokens, k]`.
    pub choices: *const i32,
    /// For each expert, as the grouped products take them.
    pub row_ends: *mut i32,
    /// For each row: its pair, `token * k + choice`.
    pub row_pairs: *mut i32,
    /// For each row: its token, for `mxp_gather`, or -1 if it has no expert.
    pub row_tokens: *mut i32,
    /// For each pair: its row, for `mxp_combine`, or -1 if it has no expert.
    pub pair_rows: *mut i32,
    pub solver: *const c_char,
}

/// For `mxp_combine`: `out[t] = sum over j of weights[t, j] * x[pair_rows[t, j]]`, in f32 and in that order. A row that x lacks
/// is left out.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_combine_args {
    pub struct_size: usize,
    pub dtype: mxp_dtype,
    /// Must be 0.
    pub reserved: i32,
    pub tokens: i64,
    pub k: i64,
    pub cols: i64,
    pub x: *const c_void,
    pub x_stride: i64,
    /// x's.
    pub rows: i64,
    pub pair_rows: *const i32,
    /// NULL means ones.
    pub weights: *const f32,
    pub out: *mut c_void,
    pub out_stride: i64,
    pub solver: *const c_char,
}

/// A tensor of an optimizer's list. Each buffer has `count` adjacent values, and overlaps no other.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_adam_tensor {
    pub struct_size: usize,
    pub grad_dtype: mxp_dtype,
    pub param_dtype: mxp_dtype,
    /// f32, or the parameter's.
    pub moment_dtype: mxp_dtype,
    /// f16 or bf16. Needed only with `copy`.
    pub copy_dtype: mxp_dtype,
    pub count: i64,
    pub grad: *const c_void,
    pub param: *mut c_void,
    pub m: *mut c_void,
    pub v: *mut c_void,
    /// NULL, or where an f32 parameter's new values also go.
    pub copy: *mut c_void,
}

/// Where the weight decay goes: one of the `MXP_DECAY_` constants.
pub type mxp_decay = i32;
/// Into the gradient, as in Adam.
pub const MXP_DECAY_COUPLED: mxp_decay = 1;
/// Into the update, as in AdamW.
pub const MXP_DECAY_DECOUPLED: mxp_decay = 2;

/// For `mxp_adam`: one bias-corrected step, in f32. The initializer gives torch's betas and eps, step 1, and AdamW with no decay.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_adam_args {
    pub struct_size: usize,
    /// `tensor_count` structs of `tensor_size` bytes each, in host memory.
    pub tensors: *const mxp_adam_tensor,
    pub tensor_count: i64,
    pub tensor_size: usize,
    pub decay: mxp_decay,
    pub weight_decay: f32,
    pub beta1: f32,
    pub beta2: f32,
    pub eps: f32,
    pub lr: f32,
    /// This step's number, from 1.
    pub step: i64,
    /// This and the next three are NULL, or in the stream's memory. This one replaces `lr`.
    pub lr_in_stream: *const f32,
    /// Replaces `step` by one more than its value, and is then counted up unless the step is skipped.
    pub steps_taken: *mut i64,
    /// What the gradients are divided by.
    pub grad_scale: *const f32,
    /// If its value is not 0, nothing is written.
    pub skip: *const i32,
    pub solver: *const c_char,
}

/// For `mxp_grad_norm`: the L2 norm of all a list's gradients, and what `mxp_adam` needs to unscale, clip or skip. Only the
/// tensors' `grad`, `grad_dtype` and `count` are used.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct mxp_grad_norm_args {
    pub struct_size: usize,
    pub tensors: *const mxp_adam_tensor,
    pub tensor_count: i64,
    pub tensor_size: usize,
    /// In host memory: NULL, or the norm to clip to.
    pub max_norm: *const f32,
    /// This and the outputs are NULL, or in the stream's memory. The gradients are this many times too large.
    pub loss_scale: *const f32,
    /// The norm over `loss_scale`.
    pub norm: *mut f32,
    /// `loss_scale * max(1, (norm + 1e-6) / max_norm)`.
    pub grad_scale: *mut f32,
    /// 1 if a gradient is not finite, and otherwise 0.
    pub skip: *mut i32,
    /// It needs what `mxp_grad_norm_workspace` says.
    pub workspace: *mut c_void,
    pub workspace_bytes: usize,
    pub solver: *const c_char,
}
