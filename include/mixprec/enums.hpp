// Generated from src/ffi and build/bindings/forms by `make header`; do not edit.
#pragma once

#include "../mixprec.h"

namespace mxp {

enum class Status : mxp_status {
  // The call succeeded. On a GPU stream, its work has been enqueued.
  Ok = MXP_OK,
  // The caller's mistake. Nothing was written or enqueued.
  InvalidArgument = MXP_INVALID_ARGUMENT,
  // A valid request that this library or GPU cannot serve: use your fallback. Nothing was written or enqueued.
  Unsupported = MXP_UNSUPPORTED,
  // There is no usable driver or GPU.
  NoDevice = MXP_NO_DEVICE,
  // The driver failed. The message has its code and name.
  CudaError = MXP_CUDA_ERROR,
  // A file cannot be read, or is truncated or inconsistent.
  IoError = MXP_IO_ERROR,
  // An allocation failed, on the host or on the GPU.
  OutOfMemory = MXP_OUT_OF_MEMORY,
  // A fault in the library.
  Internal = MXP_INTERNAL,
  // A checkpoint has no weight of that name.
  NotFound = MXP_NOT_FOUND,
};

enum class DType : mxp_dtype {
  // IEEE single precision: `float`.
  F32 = MXP_DTYPE_F32,
  // IEEE half precision: 5 exponent bits and 10 mantissa bits.
  F16 = MXP_DTYPE_F16,
  // bfloat16: 8 exponent bits and 7 mantissa bits.
  Bf16 = MXP_DTYPE_BF16,
  // IEEE double precision: `double`.
  F64 = MXP_DTYPE_F64,
  // FP8 with 4 exponent bits and 3 mantissa bits, up to 448, with no infinities: torch's `float8_e4m3fn`.
  E4m3 = MXP_DTYPE_E4M3,
  // FP8 with 5 exponent bits and 2 mantissa bits, up to 57344: torch's `float8_e5m2`.
  E5m2 = MXP_DTYPE_E5M2,
  // AMD's E4M3, up to 240, with no infinities or negative zero: torch's `float8_e4m3fnuz`.
  E4m3Fnuz = MXP_DTYPE_E4M3_FNUZ,
  // A scale that is a power of two: byte e stands for `2^(e - 127)`.
  E8m0 = MXP_DTYPE_E8M0,
  // An unsigned 8-bit integer: `uint8_t`.
  U8 = MXP_DTYPE_U8,
  // A signed 8-bit integer: `int8_t`.
  I8 = MXP_DTYPE_I8,
  // An unsigned 16-bit integer: `uint16_t`.
  U16 = MXP_DTYPE_U16,
  // A signed 16-bit integer: `int16_t`.
  I16 = MXP_DTYPE_I16,
  // An unsigned 32-bit integer: `uint32_t`.
  U32 = MXP_DTYPE_U32,
  // A signed 32-bit integer: `int32_t`.
  I32 = MXP_DTYPE_I32,
  // An unsigned 64-bit integer: `uint64_t`.
  U64 = MXP_DTYPE_U64,
  // A signed 64-bit integer: `int64_t`.
  I64 = MXP_DTYPE_I64,
  // A truth value in one byte, where 0 is false.
  Bool = MXP_DTYPE_BOOL,
};

enum class ValueKind : mxp_value_kind {
  // A signed or unsigned integer of any width.
  Integer = MXP_VALUE_INTEGER,
  // An f32 or an f64.
  Real = MXP_VALUE_REAL,
  // True or false.
  Bool = MXP_VALUE_BOOL,
  // A run of bytes, which is meant to be UTF-8 but is not checked.
  String = MXP_VALUE_STRING,
  // Items of one kind, which may be arrays too.
  Array = MXP_VALUE_ARRAY,
};

enum class Activation : mxp_activation {
  // ReLU: `max(x, 0)`.
  Relu = MXP_ACTIVATION_RELU,
  // GELU in its exact form, with erf.
  Gelu = MXP_ACTIVATION_GELU,
  // GELU by its tanh approximation.
  GeluTanh = MXP_ACTIVATION_GELU_TANH,
  // SiLU, or swish: `x * sigmoid(x)`.
  Silu = MXP_ACTIVATION_SILU,
  // The logistic function: `1 / (1 + exp(-x))`.
  Sigmoid = MXP_ACTIVATION_SIGMOID,
  // The square of ReLU, as in Nemotron.
  ReluSquared = MXP_ACTIVATION_RELU_SQUARED,
};

enum class GateKind : mxp_gate_kind {
  // SwiGLU: `silu(gate) * up`.
  Silu = MXP_GATE_SILU,
  // gpt-oss's: `g * sigmoid(1.702 * g) * (clamp(up, -7, 7) + 1)` with `g = min(gate, 7)`. A row of `gate` has each gate
  // value and then its up value, and `up` is not used.
  GptOss = MXP_GATE_GPT_OSS,
  // `gate * up` until the other fields say more, and with `up` NULL the gate's factor alone.
  General = MXP_GATE_GENERAL,
  // `gate * up` until the other fields say more, on the layout of `MXP_GATE_GPT_OSS`.
  Interleaved = MXP_GATE_INTERLEAVED,
};

enum class Transpose : mxp_transpose {
  // `y[m, cols] = x[m, rows] * dequantize(weight)`. With x the gradient of a layer's output, y is that of its input.
  Weight = MXP_TRANSPOSE_WEIGHT,
};

enum class Layout : mxp_layout {
  // A row's elements are adjacent, and the stride leads from row to row.
  RowMajor = MXP_LAYOUT_ROW_MAJOR,
  // A column's elements are adjacent, and the stride leads from column to column. A linear layer's `[n, k]` weight is a
  // column-major B.
  ColumnMajor = MXP_LAYOUT_COLUMN_MAJOR,
};

enum class Scaling : mxp_scaling {
  // One scale multiplies a whole matrix.
  Tensor = MXP_SCALING_TENSOR,
  // A scale multiplies 1 row by 128 of K in A, and 128 of K by 128 columns in B, as in DeepSeek-V3.
  Block = MXP_SCALING_BLOCK,
  // A scale multiplies a whole row of A, or a whole column of B: per-token by per-channel W8A8.
  Row = MXP_SCALING_ROW,
};

enum class Grouping : mxp_grouping {
  // `ends` partitions the rows of one `a`, `c` and `d` among a batch of `b`. Rows after the last end become zeros.
  Rows = MXP_GROUPING_ROWS,
  // `ends` partitions the K of one `a` and `b` among a batch of `c` and `d`: the weight gradient of
  // `MXP_GROUPING_ROWS`.
  K = MXP_GROUPING_K,
  // Each group has its own sizes and buffers.
  List = MXP_GROUPING_LIST,
};

enum class Fp8Mode : mxp_fp8_mode {
  // Two passes over the keys. The normalized probabilities, times `scale_s`, are rounded to the inputs' type.
  Strict = MXP_FP8_MODE_STRICT,
  // One pass. The solver chooses how to scale and round the probabilities.
  Fast = MXP_FP8_MODE_FAST,
};

enum class StateDecay : mxp_state_decay {
  // One for each value head, as in Gated DeltaNet.
  PerHead = MXP_STATE_DECAY_PER_HEAD,
  // `key_dim` for each value head, as in Kimi Delta Attention.
  PerChannel = MXP_STATE_DECAY_PER_CHANNEL,
};

enum class DecayActivation : mxp_decay_activation {
  // `-exp(a_log) * softplus(x + dt_bias)`.
  Softplus = MXP_DECAY_ACTIVATION_SOFTPLUS,
  // `decay_bound * sigmoid(exp(a_log) * (x + dt_bias))`.
  Sigmoid = MXP_DECAY_ACTIVATION_SIGMOID,
};

enum class Scoring : mxp_scoring {
  // A softmax over all of a token's logits.
  Softmax = MXP_SCORING_SOFTMAX,
  // The sigmoid of each logit by itself.
  Sigmoid = MXP_SCORING_SIGMOID,
};

enum class Decay : mxp_decay {
  // The decay goes into the gradient, as in Adam.
  Coupled = MXP_DECAY_COUPLED,
  // The decay goes into the update, as in AdamW.
  Decoupled = MXP_DECAY_DECOUPLED,
};

enum class Format : mxp_format {
  // Plain values of the weight's `dtype`.
  Dense = MXP_FORMAT_DENSE,
  // bitsandbytes' blockwise 8-bit: indices into a 256-entry table.
  Int8 = MXP_FORMAT_INT8,
  // bitsandbytes' FP4.
  Fp4 = MXP_FORMAT_FP4,
  // bitsandbytes' NF4.
  Nf4 = MXP_FORMAT_NF4,
  // E4M3 with a scale per tile, as in DeepSeek-V3.
  Fp8Block = MXP_FORMAT_FP8_BLOCK,
  // E2M1 with an E8M0 scale per 32 values, as in gpt-oss.
  Mxfp4 = MXP_FORMAT_MXFP4,
  // E2M1 with an E4M3 scale per 16 values and an f32 scale per tensor.
  Nvfp4 = MXP_FORMAT_NVFP4,
  // GGUF's Q8_0: blocks of an f16 scale and 32 signed bytes.
  Q8_0 = MXP_FORMAT_Q8_0,
  // NVFP4 as compressed-tensors stores it: the tensor's scale divides, and code 8 is -0.
  CtNvfp4 = MXP_FORMAT_CT_NVFP4,
  // What `mxp_weight_repack` makes. Its layout is opaque.
  Repacked = MXP_FORMAT_REPACKED,
  // GGUF's Q4_0: 4-bit codes, and a scale for each 32.
  Q4_0 = MXP_FORMAT_Q4_0,
  // GGUF's Q4_1: 4-bit codes, and a scale and a minimum for each 32.
  Q4_1 = MXP_FORMAT_Q4_1,
  // GGUF's Q5_0: 5-bit codes, and a scale for each 32.
  Q5_0 = MXP_FORMAT_Q5_0,
  // GGUF's Q5_1: 5-bit codes, and a scale and a minimum for each 32.
  Q5_1 = MXP_FORMAT_Q5_1,
  // GGUF's Q2_K: 2-bit codes in super-blocks.
  Q2_K = MXP_FORMAT_Q2_K,
  // GGUF's Q3_K: 3-bit codes in super-blocks.
  Q3_K = MXP_FORMAT_Q3_K,
  // GGUF's Q4_K: 4-bit codes in super-blocks.
  Q4_K = MXP_FORMAT_Q4_K,
  // GGUF's Q5_K: 5-bit codes in super-blocks.
  Q5_K = MXP_FORMAT_Q5_K,
  // GGUF's Q6_K: 6-bit codes in super-blocks.
  Q6_K = MXP_FORMAT_Q6_K,
  // GGUF's IQ4_NL: 4-bit indices into an uneven table, and a scale for each 32.
  Iq4Nl = MXP_FORMAT_IQ4_NL,
  // GGUF's IQ4_XS: IQ4_NL's codes in super-blocks.
  Iq4Xs = MXP_FORMAT_IQ4_XS,
  // MXFP4 as GGUF stores it, with each scale beside its codes.
  GgufMxfp4 = MXP_FORMAT_GGUF_MXFP4,
  // GPTQ's first version, which stores each zero point less one.
  Gptq = MXP_FORMAT_GPTQ,
  // GPTQ's second version, which stores zero points as they are.
  GptqV2 = MXP_FORMAT_GPTQ_V2,
  // AWQ's "gemm" layout.
  Awq = MXP_FORMAT_AWQ,
  // compressed-tensors' pack-quantized integers, of 1 to 8 bits.
  CtPacked = MXP_FORMAT_CT_PACKED,
  // compressed-tensors' int-quantized bytes, as in W8A8 models.
  CtInt8 = MXP_FORMAT_CT_INT8,
  // bitsandbytes' LLM.int8: signed bytes, and each row's absmax.
  LlmInt8 = MXP_FORMAT_LLM_INT8,
};

}  // namespace mxp
