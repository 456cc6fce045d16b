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
/// Plain values of the weight's `dtype`.
pub const MXP_FORMAT_DENSE: mxp_format = 1;
/// bitsandbytes' blockwise 8-bit: indices into a 256-entry table.
pub const MXP_FORMAT_INT8: mxp_format = 2;
/// bitsandbytes' FP4.
pub const MXP_FORMAT_FP4: mxp_format = 3;
/// bitsandbytes' NF4.
pub const MXP_FORMAT_NF4: mxp_format = 4;
/// E4M3 with a scale per tile, as in DeepSeek-V3.
pub const MXP_FORMAT_FP8_BLOCK: mxp_format = 5;
/// E2M1 with an E8M0 scale per 32 values, as in gpt-oss.
pub const MXP_FORMAT_MXFP4: mxp_format = 6;
/// E2M1 with an E4M3 scale per 16 values and an f32 scale per tensor.
pub const MXP_FORMAT_NVFP4: mxp_format = 7;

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
    /// In any quantized format. May be a view, or a stack of experts.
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
/// batch. `c` and `d` are row-major. Each `_batch_stride` leads from one matrix's buffer to the next's.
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
