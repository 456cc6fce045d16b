/* mixprec: quantized and mixed-precision kernels for the GPU and the CPU.
 * SPDX-License-Identifier: Apache-2.0 OR MIT
 * Generated from src/ffi by `make header`; do not edit.
 *
 * Rules for every call (docs/calls.md has them in full):
 *  - The stream decides where a call runs: on a CUDA stream it only enqueues, on device pointers; on
 *    MXP_STREAM_HOST it runs on the CPU, on host pointers, and returns when done.
 *  - A call returns a status and never exits or aborts, nor prints unless the log is on. mxp_last_error() says what
 *    went wrong. After MXP_INVALID_ARGUMENT or MXP_UNSUPPORTED nothing was written or enqueued.
 *  - Sizes and strides count elements. Zero work succeeds, even with NULL pointers.
 *  - Pointers need only their element's alignment; 16 bytes gets the fast path.
 *  - The caller owns every buffer. Structs and strings are read before the call returns.
 *  - Fill a struct with its mxp_*_init function, giving sizeof the struct, and then set its fields.
 *  - Any thread may call at any time.
 *
 * Contents:
 *   1. Statuses and errors
 *   2. Versions
 *   3. Devices, streams, memory and threads
 *   4. Diagnosis
 *   5. Element types
 *   6. Operations and their solvers
 *   7. Weight formats
 *   8. Weights
 *   9. Checkpoints
 *  10. Checkpoint metadata
 *  11. Dequantization
 *  12. Quantization
 *  13. Activations
 *  14. Gates
 *  15. Quantized matmul
 *  16. GEMM and grouped GEMM
 *  17. Normalization
 *  18. Elementwise operations
 *  19. Rotary position embedding
 *  20. The paged KV cache
 *  21. Softmax attention
 *  22. Softmax attention's gradients
 *  23. Merging attention states
 *  24. Causal linear attention
 *  25. The gated delta rule
 *  26. Argmax and expert routing
 *  27. Sampling
 *  28. Cross-entropy and softmax
 *  29. The optimizers
 */

#ifndef MIXPREC_H
#define MIXPREC_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ==================================================================================================================
 * 1. Statuses and errors
 *
 * Every call that can fail returns a status, and leaves its thread a message that names the call, the argument, its
 * value and the rule that it broke.
 * ================================================================================================================== */

/** What a call returns: `MXP_OK`, or one of the constants after it. */
typedef int32_t mxp_status;

/** The call succeeded. On a GPU stream, its work has been enqueued. */
#define MXP_OK 0

/** The caller's mistake. Nothing was written or enqueued. */
#define MXP_INVALID_ARGUMENT 1

/** A valid request that this library or GPU cannot serve: use your fallback. Nothing was written or enqueued. */
#define MXP_UNSUPPORTED 2

/** There is no usable driver or GPU. */
#define MXP_NO_DEVICE 3

/** The driver failed. The message has its code and name. */
#define MXP_CUDA_ERROR 4

/** A file cannot be read, or is truncated or inconsistent. */
#define MXP_IO_ERROR 5

/** An allocation failed, on the host or on the GPU. */
#define MXP_OUT_OF_MEMORY 6

/** A fault in the library. */
#define MXP_INTERNAL 7

/** A checkpoint has no weight of that name. */
#define MXP_NOT_FOUND 8

/** The message of this thread's last failure, or "" if it has had none. It lasts until the thread's next failure. */
const char *mxp_last_error(void);

/** The name of a status, as in "MXP_OK". Never NULL. */
const char *mxp_status_string(mxp_status status);

/** Evaluates a call; on failure prints the file, the line and the message, and exits. */
#define MXP_CHECK(call) \
  do { \
    mxp_status mxp_check_status_ = (call); \
    if (mxp_check_status_ != MXP_OK) { \
      fprintf(stderr, "%s:%d: %s: %s\n", __FILE__, __LINE__, mxp_status_string(mxp_check_status_), \
              mxp_last_error()); \
      exit(EXIT_FAILURE); \
    } \
  } while (0)

/* ==================================================================================================================
 * 2. Versions
 *
 * The constants give this header's version, and the functions that of the library that is loaded. They may differ: a
 * program built with one release's header runs on any later release's library.
 * ================================================================================================================== */

/** This header's major version. */
#define MXP_VERSION_MAJOR 0

/** This header's minor version. */
#define MXP_VERSION_MINOR 2

/** This header's patch version. */
#define MXP_VERSION_PATCH 0

/** The loaded library's version, as major * 10000 + minor * 100 + patch. */
int32_t mxp_version(void);

/** The loaded library's version, as in "0.1.0". */
const char *mxp_version_string(void);

/* ==================================================================================================================
 * 3. Devices, streams, memory and threads
 *
 * A program with the CUDA toolkit passes its own streams and memory. One without it gets them here.
 * ================================================================================================================== */

/** What CUDA's stream handles point to. It is opaque, and is declared here so that no CUDA header is needed. */
typedef struct CUstream_st CUstream_st;

/** Where a call runs: a `cudaStream_t` or `CUstream`, or `MXP_STREAM_HOST`. */
typedef struct CUstream_st *mxp_stream;

/** Runs a call on the CPU, on host pointers. */
#define MXP_STREAM_HOST ((mxp_stream)-1)

/**
 * Gives the number of GPUs. With none that is usable it gives 0 and returns `MXP_NO_DEVICE`, and the message says why.
 */
mxp_status mxp_device_count(int32_t *count);

/** A GPU, from `mxp_device_describe`. */
typedef struct mxp_device_info {
  size_t struct_size;
  uint64_t memory_bytes;
  int32_t compute_capability_major;
  int32_t compute_capability_minor;
  int32_t multiprocessors;
  /** The CUDA version that the driver supports, as in 13000. */
  int32_t driver_version;
  char name[256];
} mxp_device_info;

/** Describes GPU number `device`. `size` is `sizeof *info`. */
mxp_status mxp_device_describe(int32_t device, struct mxp_device_info *info, size_t size);

/** Creates a non-blocking stream in the primary context of GPU number `device`, which the CUDA runtime uses too. */
mxp_status mxp_stream_create(int32_t device, mxp_stream *stream);

/** Waits for a stream's work. A fault in a kernel shows up here. Does nothing for `MXP_STREAM_HOST`. */
mxp_status mxp_stream_synchronize(mxp_stream stream);

/** Destroys a stream; work on it still completes. Does nothing for `MXP_STREAM_HOST`. */
mxp_status mxp_stream_destroy(mxp_stream stream);

/**
 * Loads every kernel into the stream's context now. Optional: otherwise the driver loads each at its first use, which
 * takes a moment and may wait for the GPU.
 */
mxp_status mxp_preload(mxp_stream stream);

/**
 * Allocates in the stream's memory, aligned to 256 bytes. 0 bytes, and a failure, give NULL. Not for use in a capture.
 */
mxp_status mxp_malloc(void **memory, size_t bytes, mxp_stream stream);

/** Waits for the stream's work, and frees what `mxp_malloc` gave for the same device. NULL does nothing. */
mxp_status mxp_free(void *memory, mxp_stream stream);

/**
 * Copies in stream order. On a GPU stream each side may be host or device memory; synchronize before reading a host
 * destination, or changing a pinned host source.
 */
mxp_status mxp_memcpy(void *to, const void *from, size_t bytes, mxp_stream stream);

/**
 * Sets how many threads a CPU call uses, the caller's included, from 1 to 1024. 0 restores the default, which is the
 * number of cores that the process may use. Results do not depend on it.
 */
mxp_status mxp_set_num_threads(int32_t count);

/** How many threads a CPU call uses. */
int32_t mxp_get_num_threads(void);

/* ==================================================================================================================
 * 4. Diagnosis
 *
 * Help when it goes wrong: the checking mode finds bad pointers, the log says what ran, and the self-test says whether
 * the library works on this machine.
 * ================================================================================================================== */

/**
 * Turns the checking mode on (1) or off (0) for all threads. Until then it is on if the environment variable
 * `MIXPREC_CHECK` is 1.
 *
 * In it a call gives `MXP_INVALID_ARGUMENT` for a buffer that is in the wrong memory for its stream, or whose
 * allocation ends too soon. Unless the stream is capturing, the call also waits before and after each kernel, and so
 * reports its own faults. docs/troubleshooting.md says what it cannot see.
 */
mxp_status mxp_set_checking(int32_t level);

/** 1 in the checking mode, and otherwise 0. */
int32_t mxp_get_checking(void);

/**
 * Turns the log on (1) or off (0) for all threads. Until then it is on if the environment variable `MIXPREC_LOG` is 1.
 *
 * With it each operation prints its name and its solver to stderr before it runs, and each failure its message.
 */
mxp_status mxp_set_logging(int32_t level);

/** 1 while the log is on, and otherwise 0. */
int32_t mxp_get_logging(void);

/**
 * Turns programmatic dependent launch (PDL) on (1) or off (0) for all threads. Until then it is on unless the
 * environment variable `MIXPREC_PDL` is 0.
 *
 * With it, from Hopper on, a kernel starts while the one before it finishes, and lets the one after it start early too.
 * Turn it off if another library's kernel on the same stream opts in to PDL, but reads its inputs before it waits. A
 * captured graph keeps the setting that it was captured with.
 */
mxp_status mxp_set_pdl(int32_t level);

/** 1 while programmatic dependent launch is on, and otherwise 0. */
int32_t mxp_get_pdl(void);

/**
 * Makes every GPU plan as a GeForce card would (1), or as itself (0), for all threads. Until then it follows the
 * environment variable `MIXPREC_PORTABLE`.
 *
 * Such plans use none of Hopper's features, PDL included, and at most 99 KB of shared memory. It is for testing them on
 * a larger card. Workspace sizes may change with it, so do not set it while another thread is in a call.
 */
mxp_status mxp_set_portable(int32_t level);

/** 1 while GPUs plan as GeForce cards would, and otherwise 0. */
int32_t mxp_get_portable(void);

/**
 * Runs a small GEMM on the stream, waits for it, and checks every value. It allocates, so it refuses a stream that is
 * capturing. A wrong result gives `MXP_INTERNAL`.
 *
 * Even after a failure, `report` gets lines of text on the library, the targets that it was built for, the driver, the
 * device and the result. They are for people, and their wording may change. The text is cut to `size` bytes with its
 * NUL; 1024 are enough. `report` may be NULL.
 */
mxp_status mxp_self_test(char *report, size_t size, mxp_stream stream);

/* ==================================================================================================================
 * 5. Element types
 *
 * A general form takes its types as these tags, and a typed form has their names in its own. A buffer of a type that C
 * lacks, such as bf16, is a `void *`.
 * ================================================================================================================== */

/**
 * An element type: one of the `MXP_DTYPE_` constants, or 0 for unset. Each operation says which it takes; some only
 * describe scales, or what a checkpoint holds.
 */
typedef int32_t mxp_dtype;

/** IEEE single precision: `float`. */
#define MXP_DTYPE_F32 1

/** IEEE half precision: 5 exponent bits and 10 mantissa bits. */
#define MXP_DTYPE_F16 2

/** bfloat16: 8 exponent bits and 7 mantissa bits. */
#define MXP_DTYPE_BF16 3

/** IEEE double precision: `double`. */
#define MXP_DTYPE_F64 4

/** FP8 with 4 exponent bits and 3 mantissa bits, up to 448, with no infinities: torch's `float8_e4m3fn`. */
#define MXP_DTYPE_E4M3 5

/** FP8 with 5 exponent bits and 2 mantissa bits, up to 57344: torch's `float8_e5m2`. */
#define MXP_DTYPE_E5M2 6

/** AMD's E4M3, up to 240, with no infinities or negative zero: torch's `float8_e4m3fnuz`. */
#define MXP_DTYPE_E4M3_FNUZ 7

/** A scale that is a power of two: byte e stands for `2^(e - 127)`. */
#define MXP_DTYPE_E8M0 8

/** An unsigned 8-bit integer: `uint8_t`. */
#define MXP_DTYPE_U8 9

/** A signed 8-bit integer: `int8_t`. */
#define MXP_DTYPE_I8 10

/** An unsigned 16-bit integer: `uint16_t`. */
#define MXP_DTYPE_U16 11

/** A signed 16-bit integer: `int16_t`. */
#define MXP_DTYPE_I16 12

/** An unsigned 32-bit integer: `uint32_t`. */
#define MXP_DTYPE_U32 13

/** A signed 32-bit integer: `int32_t`. */
#define MXP_DTYPE_I32 14

/** An unsigned 64-bit integer: `uint64_t`. */
#define MXP_DTYPE_U64 15

/** A signed 64-bit integer: `int64_t`. */
#define MXP_DTYPE_I64 16

/** A truth value in one byte, where 0 is false. */
#define MXP_DTYPE_BOOL 17

/** A dtype's name, as in "bf16", or "unknown". */
const char *mxp_dtype_name(mxp_dtype dtype);

/** A dtype's bytes per element, or 0 for an unknown one. */
size_t mxp_dtype_size(mxp_dtype dtype);

/* ==================================================================================================================
 * 6. Operations and their solvers
 *
 * Each operation below has a general form with every option: fill an `mxp_OP_args` with `mxp_OP_args_init`, set its
 * fields, and pass it to `mxp_OP`. `mxp_OP_solver` names the solver, or kernel, that would run, and `mxp_OP_workspace`
 * sizes its scratch memory. In both queries data pointers may be NULL, which counts as aligned.
 *
 * Most also have typed forms, with flat arguments, for contiguous buffers of the types in their names.
 * ================================================================================================================== */

/**
 * The name of an operation's solver number `index`, or NULL past the last. `operation` is its general form's name
 * without `mxp_`, as in "dequantize".
 */
const char *mxp_solver_name(const char *operation, int32_t index);

/* ==================================================================================================================
 * 7. Weight formats
 *
 * A format says how a weight's codes and scales lie in memory, and what values they stand for.
 * ================================================================================================================== */

/** How a weight is stored: one of the `MXP_FORMAT_` constants, or 0 for unset. docs/formats.md defines each. */
typedef int32_t mxp_format;

/** Plain values of the weight's `dtype`. */
#define MXP_FORMAT_DENSE 1

/** bitsandbytes' blockwise 8-bit: indices into a 256-entry table. */
#define MXP_FORMAT_INT8 2

/** bitsandbytes' FP4. */
#define MXP_FORMAT_FP4 3

/** bitsandbytes' NF4. */
#define MXP_FORMAT_NF4 4

/** E4M3 with a scale per tile, as in DeepSeek-V3. */
#define MXP_FORMAT_FP8_BLOCK 5

/** E2M1 with an E8M0 scale per 32 values, as in gpt-oss. */
#define MXP_FORMAT_MXFP4 6

/** E2M1 with an E4M3 scale per 16 values and an f32 scale per tensor. */
#define MXP_FORMAT_NVFP4 7

/** GGUF's Q8_0: blocks of an f16 scale and 32 signed bytes. */
#define MXP_FORMAT_Q8_0 8

/** NVFP4 as compressed-tensors stores it: the tensor's scale divides, and code 8 is -0. */
#define MXP_FORMAT_CT_NVFP4 9

/** What `mxp_weight_repack` makes. Its layout is opaque. */
#define MXP_FORMAT_REPACKED 10

/** GGUF's Q4_0: 4-bit codes, and a scale for each 32. */
#define MXP_FORMAT_Q4_0 11

/** GGUF's Q4_1: 4-bit codes, and a scale and a minimum for each 32. */
#define MXP_FORMAT_Q4_1 12

/** GGUF's Q5_0: 5-bit codes, and a scale for each 32. */
#define MXP_FORMAT_Q5_0 13

/** GGUF's Q5_1: 5-bit codes, and a scale and a minimum for each 32. */
#define MXP_FORMAT_Q5_1 14

/** GGUF's Q2_K: 2-bit codes in super-blocks. */
#define MXP_FORMAT_Q2_K 15

/** GGUF's Q3_K: 3-bit codes in super-blocks. */
#define MXP_FORMAT_Q3_K 16

/** GGUF's Q4_K: 4-bit codes in super-blocks. */
#define MXP_FORMAT_Q4_K 17

/** GGUF's Q5_K: 5-bit codes in super-blocks. */
#define MXP_FORMAT_Q5_K 18

/** GGUF's Q6_K: 6-bit codes in super-blocks. */
#define MXP_FORMAT_Q6_K 19

/** GGUF's IQ4_NL: 4-bit indices into an uneven table, and a scale for each 32. */
#define MXP_FORMAT_IQ4_NL 20

/** GGUF's IQ4_XS: IQ4_NL's codes in super-blocks. */
#define MXP_FORMAT_IQ4_XS 21

/** MXFP4 as GGUF stores it, with each scale beside its codes. */
#define MXP_FORMAT_GGUF_MXFP4 22

/** GPTQ's first version, which stores each zero point less one. */
#define MXP_FORMAT_GPTQ 23

/** GPTQ's second version, which stores zero points as they are. */
#define MXP_FORMAT_GPTQ_V2 24

/** AWQ's "gemm" layout. */
#define MXP_FORMAT_AWQ 25

/** compressed-tensors' pack-quantized integers, of 1 to 8 bits. */
#define MXP_FORMAT_CT_PACKED 26

/** compressed-tensors' int-quantized bytes, as in W8A8 models. */
#define MXP_FORMAT_CT_INT8 27

/** bitsandbytes' LLM.int8: signed bytes, and each row's absmax. */
#define MXP_FORMAT_LLM_INT8 28

/** A format's name, as in "nf4", or "unknown". */
const char *mxp_format_name(mxp_format format);

/**
 * Writes what each code of a format means to `values`, in host memory. `count` is 16 for the 4-bit formats and 256 for
 * the 8-bit ones. For int8 this is the default table, which nested absmax uses too.
 */
mxp_status mxp_format_table(mxp_format format, float *values, int64_t count);

/* ==================================================================================================================
 * 8. Weights
 *
 * One descriptor serves every format and every operation. The functions here view, copy, lay out, shard, stack and
 * repack weights. In each, `size` is `sizeof(mxp_weight)`, and a result may overwrite its source.
 * ================================================================================================================== */

/**
 * A row-major `[rows, cols]` weight, or a stack of them, or a view of some rows and columns of either. It owns nothing.
 * Every pointer is into the memory of the stream that the weight is used on; those that the format lacks are ignored.
 */
typedef struct mxp_weight {
  size_t struct_size;
  mxp_format format;
  /**
   * A dense weight's element type. For the other formats it is only a record of the original type, and may be unset.
   */
  mxp_dtype dtype;
  /**
   * The type of `scales`. FP8 blocks take f32 (the default), f16, bf16 or e8m0, and GPTQ, AWQ and compressed-tensors'
   * integers f16 (the default), bf16 or f32. The other formats each have one.
   */
  mxp_dtype scale_dtype;
  /** With int8, fp4 and nf4: 0 for f32 absmax, or how many blocks share a nested scale, which is 256 in checkpoints. */
  int32_t nested_blocksize;
  /** How many matrices are stacked, or 0 for a plain matrix. */
  int64_t experts;
  /** N, the outputs. */
  int64_t rows;
  /** K, the inputs. */
  int64_t cols;
  /** Where a view starts in the stored matrix. The pointers stay at that matrix's start. */
  int64_t row_offset;
  int64_t col_offset;
  /** The stored matrix's columns, or 0 for `cols`. */
  int64_t stored_cols;
  /** The height of a tile of FP8 or of compressed-tensors' integers. For the other formats it is 0 or 1. */
  int64_t block_rows;
  /**
   * Values per block, or the width of a tile or a group. May be 0 where the format fixes it, and for a group that is
   * the whole row.
   */
  int64_t blocksize;
  /** The codes, or a dense weight's values. */
  void *data;
  /** One per block: absmax, or when nested its index into `nested_code`. */
  void *scales;
  /** Nested: one per `nested_blocksize` blocks. */
  float *nested_scales;
  /** Nested: one value, added to every decoded absmax. */
  float *nested_offset;
  /** One value, which multiplies every block's scale in nvfp4, and divides it in ct_nvfp4. */
  float *tensor_scale;
  /** int8: the sorted table of 256 values, shared by all experts. */
  const float *code;
  /** Nested: the sorted table of 256 values, shared by all experts. */
  const float *nested_code;
  /**
   * From one expert to the next, each in its buffer's elements (bytes for codes, or words where `bits` is set). 0
   * shares a buffer that is read.
   */
  int64_t data_expert_stride;
  int64_t scales_expert_stride;
  int64_t nested_scales_expert_stride;
  int64_t nested_offset_expert_stride;
  int64_t tensor_scale_expert_stride;
  /** The width of a code in gptq, gptq_v2, awq and ct_packed. 0 for the other formats. */
  int32_t bits;
  /**
   * The type of `zeros`: i32 if they are packed as the codes are, i8 if not, or unset if the weight is symmetric. GPTQ
   * and AWQ always have packed ones.
   */
  mxp_dtype zero_dtype;
  /** GPTQ and AWQ, whose buffers are transposed: the stored matrix's rows, or 0 for `row_offset + rows`. */
  int64_t stored_rows;
  /** How many groups `group_index` names, or 0 if there is none, and column k is in group `k / blocksize`. */
  int64_t indexed_groups;
  /**
   * 1 if `group_index` gives `blocksize` columns to each group but the last. Only then can repacking sort the columns.
   */
  int32_t even_groups;
  /** Only `mxp_weight_repack` sets this. */
  mxp_format repacked_from;
  /** A zero point for each group. */
  void *zeros;
  /** Each stored column's group, as in GPTQ's `g_idx`. One that is out of range counts as the last. */
  const int32_t *group_index;
  int64_t zeros_expert_stride;
  int64_t group_index_expert_stride;
} mxp_weight;

/** Sets a weight descriptor's `struct_size`, and its other fields to 0. */
mxp_status mxp_weight_init(struct mxp_weight *weight, size_t size);

/** Describes `rows` rows from `row` and `cols` columns from `col`, over the same buffers. Any rectangle will do. */
mxp_status mxp_weight_view(const struct mxp_weight *weight, int64_t row, int64_t rows, int64_t col, int64_t cols,
                           struct mxp_weight *view, size_t size);

/** Describes `count` experts from `first`, over the same buffers. */
mxp_status mxp_weight_experts(const struct mxp_weight *weight, int64_t first, int64_t count, struct mxp_weight *view,
                              size_t size);

/** Gives the bytes that `mxp_weight_copy` and `mxp_weight_place` need. The weight's pointers may be NULL. */
mxp_status mxp_weight_size(const struct mxp_weight *weight, size_t *bytes);

/**
 * Copies all of a weight's buffers into `memory`, as `mxp_memcpy` would, and describes the copy. A view stays a view,
 * and brings along the whole of the stored rows that it spans; `mxp_weight_shard` leaves the rest behind.
 */
mxp_status mxp_weight_copy(const struct mxp_weight *weight, void *memory, size_t bytes, struct mxp_weight *copy,
                           size_t size, mxp_stream stream);

/**
 * Describes a weight of the same shape and format whose buffers lie in `memory`, in the stream's memory, ready for
 * `mxp_quantize`. Its tables are filled with the default one. The given weight's pointers are ignored.
 */
mxp_status mxp_weight_place(const struct mxp_weight *weight, void *memory, size_t bytes, struct mxp_weight *placed,
                            size_t size, mxp_stream stream);

/** Gives the bytes that `mxp_weight_shard` needs. The view's pointers may be NULL. */
mxp_status mxp_weight_shard_size(const struct mxp_weight *view, size_t *bytes);

/**
 * Cuts a view that starts on a block boundary out into `memory`, as a whole weight that decodes to the same bits. The
 * view and `memory` are both in the stream's memory. Nested absmax becomes plain f32 absmax, unless the view is of
 * whole rows and starts where a nested scale does.
 */
mxp_status mxp_weight_shard(const struct mxp_weight *view, void *memory, size_t bytes, struct mxp_weight *shard,
                            size_t size, mxp_stream stream);

/** Gives the bytes that `mxp_weight_stack` needs. The weights' pointers may be NULL. */
mxp_status mxp_weight_stack_size(const struct mxp_weight *weights, int64_t count, size_t size, size_t *bytes);

/**
 * Copies an array of `count` weights of one shape and format into `memory`, as `mxp_weight_copy` would, as the experts
 * of one stack. The experts share one copy of a table such as `nested_code`, so where theirs lie apart the call reads
 * them back to compare them, and cannot be captured.
 */
mxp_status mxp_weight_stack(const struct mxp_weight *weights, int64_t count, void *memory, size_t bytes,
                            struct mxp_weight *stacked, size_t size, mxp_stream stream);

/**
 * Gives the bytes that `mxp_weight_repack` needs on this stream: at most 1.15 times `mxp_weight_size`. The weight's
 * pointers may be NULL.
 */
mxp_status mxp_weight_repack_size(const struct mxp_weight *weight, mxp_stream stream, size_t *bytes);

/**
 * Rewrites a weight into `memory`, in the layout that multiplies fastest on this stream. Both are in the stream's
 * memory, and must not overlap. The result decodes to the same bits, and every operation takes it. It is
 * `MXP_FORMAT_REPACKED`, which only this process can read, or else a plain copy if the stored layout is already the
 * best.
 */
mxp_status mxp_weight_repack(const struct mxp_weight *weight, void *memory, size_t bytes, struct mxp_weight *repacked,
                             size_t size, mxp_stream stream);

/* ==================================================================================================================
 * 9. Checkpoints
 *
 * A checkpoint is mapped, not read: each weight is described over the file's own bytes. docs/checkpoints.md lists the
 * quantization schemes that are recognized. The `raw` calls give the tensors as they are stored, for a caller that
 * serves a scheme itself.
 * ================================================================================================================== */

/** An open checkpoint. Any number of threads may read one at once. */
typedef struct mxp_checkpoint mxp_checkpoint;

/**
 * Maps a safetensors file, a shard index, a GGUF file with the others of its split set, or a model folder. The files
 * must not change while they are open. A failure gives NULL. A model whose quantization the library lacks still opens:
 * its weights are refused one by one.
 */
mxp_status mxp_checkpoint_open(const char *path, struct mxp_checkpoint **checkpoint);

/** Unmaps a checkpoint, which ends the life of its names, shapes, weights and tensors. NULL does nothing. */
mxp_status mxp_checkpoint_close(struct mxp_checkpoint *checkpoint);

/** Gives the number of weights. A quantized weight and its scales count as one. */
mxp_status mxp_checkpoint_count(const struct mxp_checkpoint *checkpoint, int64_t *count);

/** Gives the name of weight number `index`. Names are sorted. */
mxp_status mxp_checkpoint_name(const struct mxp_checkpoint *checkpoint, int64_t index, const char **name);

/**
 * Describes a weight over the mapped, read-only bytes, which may be at any alignment: use it on `MXP_STREAM_HOST`, or
 * move it with `mxp_weight_copy`. A vector is one row, and the axes before the last two are the experts. A weight whose
 * keys disagree gives `MXP_IO_ERROR`, and one that a key or a setting changes in a way that the library lacks gives
 * `MXP_UNSUPPORTED`.
 */
mxp_status mxp_checkpoint_get(const struct mxp_checkpoint *checkpoint, const char *name, struct mxp_weight *weight,
                              size_t size);

/** Gives a weight's shape before it was quantized, as `rank` sizes that the checkpoint owns. */
mxp_status mxp_checkpoint_shape(const struct mxp_checkpoint *checkpoint, const char *name, const int64_t **shape,
                                int64_t *rank);

/**
 * One tensor as its file stores it, with no scale applied and no meaning given. The checkpoint owns all that it points
 * to.
 */
typedef struct mxp_raw_tensor {
  size_t struct_size;
  /** The mapped, read-only bytes, in host memory, at any alignment: little-endian and row-major, with no padding. */
  const void *data;
  size_t bytes;
  /**
   * `rank` sizes, outermost first. They count the stored type's values, so with U8 a pair of 4-bit codes is one. GGUF's
   * count decoded values, not blocks.
   */
  const int64_t *shape;
  int64_t rank;
  /** The stored type as the kind of file spells it, such as "BF16", "F8_E4M3" or "Q4_K". It is always set. */
  const char *type_name;
  /** The path of the file that holds it. */
  const char *file;
  /** Where `data` starts in that file, for a caller that reads it by other means. */
  int64_t file_offset;
  /** The same type as one of the library's, or 0 if it has none for it. */
  mxp_dtype dtype;
  /** Always 0. */
  int32_t reserved;
} mxp_raw_tensor;

/** Sets an `mxp_raw_tensor`'s `struct_size` to `size`, which is `sizeof *tensor`, and its other fields to 0. */
mxp_status mxp_raw_tensor_init(struct mxp_raw_tensor *tensor, size_t size);

/** Gives the number of stored tensors. A quantized weight's codes and each of its scales count apart. */
mxp_status mxp_checkpoint_raw_count(const struct mxp_checkpoint *checkpoint, int64_t *count);

/** Gives the key of stored tensor number `index`. Keys are sorted by their bytes, so a layer's are adjacent. */
mxp_status mxp_checkpoint_raw_key(const struct mxp_checkpoint *checkpoint, int64_t index, const char **key);

/**
 * Describes the tensor stored under `key`, even where `mxp_checkpoint_get` refuses its weight or the whole model.
 * `size` is `sizeof *tensor`, which needs no initializing. A key that is not there gives `MXP_NOT_FOUND`.
 */
mxp_status mxp_checkpoint_raw_get(const struct mxp_checkpoint *checkpoint, const char *key,
                                  struct mxp_raw_tensor *tensor, size_t size);

/* ==================================================================================================================
 * 10. Checkpoint metadata
 *
 * A GGUF file describes its model and its tokenizer with typed values under keys such as `llama.block_count`. They are
 * read in place, so no call here allocates. A safetensors checkpoint has no keys.
 * ================================================================================================================== */

/** What a value of the metadata is: one of the `MXP_VALUE_` constants. */
typedef int32_t mxp_value_kind;

/** A signed or unsigned integer of any width. */
#define MXP_VALUE_INTEGER 1

/** An f32 or an f64. */
#define MXP_VALUE_REAL 2

/** True or false. */
#define MXP_VALUE_BOOL 3

/** A run of bytes, which is meant to be UTF-8 but is not checked. */
#define MXP_VALUE_STRING 4

/** Items of one kind, which may be arrays too. */
#define MXP_VALUE_ARRAY 5

/**
 * A value of the metadata, or an item of an array. The checkpoint owns what it points to. The fields that its kind
 * lacks are 0.
 */
typedef struct mxp_value {
  size_t struct_size;
  mxp_value_kind kind;
  /** The kind of an array's items. */
  mxp_value_kind item_kind;
  /** The stored type of a number or a bool, or of an array's items if they are those. */
  mxp_dtype dtype;
  /** Always 0. */
  int32_t reserved;
  /** An integer, or a bool as 0 or 1. If `dtype` is u64, cast it to `uint64_t`. */
  int64_t integer;
  /** A real, or the nearest to an integer. */
  double real;
  /**
   * A string's bytes, with no NUL after them. For an array with a `dtype`, its items: little-endian, and at any
   * alignment. For other arrays it is opaque.
   */
  const void *data;
  /** The size of `data`. */
  size_t bytes;
  /** How many items an array has. */
  int64_t count;
} mxp_value;

/** Sets an `mxp_value`'s `struct_size` to `size`, which is `sizeof *value`, and its other fields to 0. */
mxp_status mxp_value_init(struct mxp_value *value, size_t size);

/** Gives the number of keys in the metadata. A split model's is that of its first file. */
mxp_status mxp_checkpoint_metadata_count(const struct mxp_checkpoint *checkpoint, int64_t *count);

/** Gives the metadata's key number `index`. Keys are sorted by their bytes. */
mxp_status mxp_checkpoint_metadata_key(const struct mxp_checkpoint *checkpoint, int64_t index, const char **key);

/**
 * Describes the value under `key`. `size` is `sizeof *value`, which needs no initializing. A key that is not there
 * gives `MXP_NOT_FOUND`.
 */
mxp_status mxp_checkpoint_metadata_get(const struct mxp_checkpoint *checkpoint, const char *key,
                                       struct mxp_value *value, size_t size);

/**
 * Takes the first item off an array: describes it in `item`, whose size is `size`, and leaves `array` describing the
 * rest. Call it while `array->count` is above 0. The time does not depend on the array's length, and a copy of `array`
 * keeps its place.
 */
mxp_status mxp_value_next(struct mxp_value *array, struct mxp_value *item, size_t size);

/* ==================================================================================================================
 * 11. Dequantization
 *
 * Decodes a weight to f32, f16 or bf16. The typed forms take a whole `[n, k]` weight, or in bitsandbytes' blockwise
 * formats a flat array of `n` values.
 * ================================================================================================================== */

/** For `mxp_dequantize`: `out[e * out_expert_stride + r * out_row_stride + c]` gets the weight's value at (e, r, c). */
typedef struct mxp_dequantize_args {
  size_t struct_size;
  const struct mxp_weight *weight;
  void *out;
  int64_t out_row_stride;
  int64_t out_expert_stride;
  /** f32, f16 or bf16. */
  mxp_dtype out_dtype;
  /** Must be 0. */
  int32_t reserved;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /**
   * NULL for every row, or `index_count` indices in the stream's memory, as for an embedding: row r of `out` then gets
   * the weight's row `indices[r]`, or zeros if it has none.
   */
  const int32_t *indices;
  int64_t index_count;
} mxp_dequantize_args;

/** Gives an `mxp_dequantize_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_dequantize_args_init(struct mxp_dequantize_args *args, size_t size);

/**
 * Decodes a weight of any format, or chosen rows of it, in one launch; a dense f32, f16 or bf16 one is converted. `out`
 * must not overlap it.
 */
mxp_status mxp_dequantize(const struct mxp_dequantize_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_dequantize` would run. Data pointers may be NULL. */
mxp_status mxp_dequantize_solver(const struct mxp_dequantize_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_dequantize` wants, which is none. */
mxp_status mxp_dequantize_workspace(const struct mxp_dequantize_args *args, mxp_stream stream, size_t *bytes);

/**
 * Decodes a whole, contiguous `[n, k]` int8 weight to f32. `packed` has a byte for each value, which indexes the sorted
 * table `code`. `absmax` has a value for each `blocksize` values of the flattened matrix.
 */
mxp_status mxp_dequantize_f32_int8(const uint8_t *packed, const float *absmax, const float *code, float *out, int64_t n,
                                   int64_t k, int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` int8 weight to f16. `mxp_dequantize_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_f16_int8(const uint8_t *packed, const float *absmax, const float *code, void *out, int64_t n,
                                   int64_t k, int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` int8 weight to bf16. `mxp_dequantize_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_bf16_int8(const uint8_t *packed, const float *absmax, const float *code, void *out, int64_t n,
                                    int64_t k, int64_t blocksize, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` fp4 weight to f32. `packed` has two values in each byte, and `absmax` a value
 * for each `blocksize` values of the flattened matrix.
 */
mxp_status mxp_dequantize_f32_fp4(const uint8_t *packed, const float *absmax, float *out, int64_t n, int64_t k,
                                  int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` fp4 weight to f16. `mxp_dequantize_f32_fp4` explains the arguments. */
mxp_status mxp_dequantize_f16_fp4(const uint8_t *packed, const float *absmax, void *out, int64_t n, int64_t k,
                                  int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` fp4 weight to bf16. `mxp_dequantize_f32_fp4` explains the arguments. */
mxp_status mxp_dequantize_bf16_fp4(const uint8_t *packed, const float *absmax, void *out, int64_t n, int64_t k,
                                   int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` nf4 weight to f32. `mxp_dequantize_f32_fp4` explains the arguments. */
mxp_status mxp_dequantize_f32_nf4(const uint8_t *packed, const float *absmax, float *out, int64_t n, int64_t k,
                                  int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` nf4 weight to f16. `mxp_dequantize_f32_fp4` explains the arguments. */
mxp_status mxp_dequantize_f16_nf4(const uint8_t *packed, const float *absmax, void *out, int64_t n, int64_t k,
                                  int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` nf4 weight to bf16. `mxp_dequantize_f32_fp4` explains the arguments. */
mxp_status mxp_dequantize_bf16_nf4(const uint8_t *packed, const float *absmax, void *out, int64_t n, int64_t k,
                                   int64_t blocksize, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` fp8_block weight to f32. `data` is `[n, k]`. `scales` is
 * `[ceil(n / block_rows), ceil(k / blocksize)]`, and multiplies it.
 */
mxp_status mxp_dequantize_f32_fp8_block(const void *data, const float *scales, float *out, int64_t n, int64_t k,
                                        int64_t block_rows, int64_t blocksize, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` fp8_block weight to f16. `mxp_dequantize_f32_fp8_block` explains the arguments.
 */
mxp_status mxp_dequantize_f16_fp8_block(const void *data, const float *scales, void *out, int64_t n, int64_t k,
                                        int64_t block_rows, int64_t blocksize, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` fp8_block weight to bf16. `mxp_dequantize_f32_fp8_block` explains the arguments.
 */
mxp_status mxp_dequantize_bf16_fp8_block(const void *data, const float *scales, void *out, int64_t n, int64_t k,
                                         int64_t block_rows, int64_t blocksize, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` mxfp4 weight to f32. `packed` is `[n, k / 2]` and `scales` is `[n, k / 32]`; `k`
 * is a multiple of 32.
 */
mxp_status mxp_dequantize_f32_mxfp4(const uint8_t *packed, const uint8_t *scales, float *out, int64_t n, int64_t k,
                                    mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` mxfp4 weight to f16. `mxp_dequantize_f32_mxfp4` explains the arguments. */
mxp_status mxp_dequantize_f16_mxfp4(const uint8_t *packed, const uint8_t *scales, void *out, int64_t n, int64_t k,
                                    mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` mxfp4 weight to bf16. `mxp_dequantize_f32_mxfp4` explains the arguments. */
mxp_status mxp_dequantize_bf16_mxfp4(const uint8_t *packed, const uint8_t *scales, void *out, int64_t n, int64_t k,
                                     mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` nvfp4 weight to f32. `packed` is `[n, k / 2]`, `scales` is `[n, k / 16]`, not
 * swizzled, and `tensor_scale` is one value in the stream's memory; `k` is a multiple of 16.
 */
mxp_status mxp_dequantize_f32_nvfp4(const uint8_t *packed, const void *scales, const float *tensor_scale, float *out,
                                    int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` nvfp4 weight to f16. `mxp_dequantize_f32_nvfp4` explains the arguments. */
mxp_status mxp_dequantize_f16_nvfp4(const uint8_t *packed, const void *scales, const float *tensor_scale, void *out,
                                    int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` nvfp4 weight to bf16. `mxp_dequantize_f32_nvfp4` explains the arguments. */
mxp_status mxp_dequantize_bf16_nvfp4(const uint8_t *packed, const void *scales, const float *tensor_scale, void *out,
                                     int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q8_0 weight to f32. `blocks` is `[n, k / 32]` blocks of 34 bytes; `k` is a
 * multiple of 32.
 */
mxp_status mxp_dequantize_f32_q8_0(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q8_0 weight to f16. `mxp_dequantize_f32_q8_0` explains the arguments. */
mxp_status mxp_dequantize_f16_q8_0(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q8_0 weight to bf16. `mxp_dequantize_f32_q8_0` explains the arguments. */
mxp_status mxp_dequantize_bf16_q8_0(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` ct_nvfp4 weight to f32. `packed` is `[n, k / 2]`, `scales` is `[n, k / 16]`, not
 * swizzled, and `global_scale` is one value in the stream's memory, which divides each of them; `k` is a multiple of
 * 16.
 */
mxp_status mxp_dequantize_f32_ct_nvfp4(const uint8_t *packed, const void *scales, const float *global_scale, float *out,
                                       int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` ct_nvfp4 weight to f16. `mxp_dequantize_f32_ct_nvfp4` explains the arguments.
 */
mxp_status mxp_dequantize_f16_ct_nvfp4(const uint8_t *packed, const void *scales, const float *global_scale, void *out,
                                       int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` ct_nvfp4 weight to bf16. `mxp_dequantize_f32_ct_nvfp4` explains the arguments.
 */
mxp_status mxp_dequantize_bf16_ct_nvfp4(const uint8_t *packed, const void *scales, const float *global_scale, void *out,
                                        int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q4_0 weight to f32. `blocks` is `[n, k / 32]` blocks of 18 bytes; `k` is a
 * multiple of 32.
 */
mxp_status mxp_dequantize_f32_q4_0(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q4_0 weight to f16. `mxp_dequantize_f32_q4_0` explains the arguments. */
mxp_status mxp_dequantize_f16_q4_0(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q4_0 weight to bf16. `mxp_dequantize_f32_q4_0` explains the arguments. */
mxp_status mxp_dequantize_bf16_q4_0(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q4_1 weight to f32. `blocks` is `[n, k / 32]` blocks of 20 bytes; `k` is a
 * multiple of 32.
 */
mxp_status mxp_dequantize_f32_q4_1(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q4_1 weight to f16. `mxp_dequantize_f32_q4_1` explains the arguments. */
mxp_status mxp_dequantize_f16_q4_1(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q4_1 weight to bf16. `mxp_dequantize_f32_q4_1` explains the arguments. */
mxp_status mxp_dequantize_bf16_q4_1(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q5_0 weight to f32. `blocks` is `[n, k / 32]` blocks of 22 bytes; `k` is a
 * multiple of 32.
 */
mxp_status mxp_dequantize_f32_q5_0(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q5_0 weight to f16. `mxp_dequantize_f32_q5_0` explains the arguments. */
mxp_status mxp_dequantize_f16_q5_0(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q5_0 weight to bf16. `mxp_dequantize_f32_q5_0` explains the arguments. */
mxp_status mxp_dequantize_bf16_q5_0(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q5_1 weight to f32. `blocks` is `[n, k / 32]` blocks of 24 bytes; `k` is a
 * multiple of 32.
 */
mxp_status mxp_dequantize_f32_q5_1(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q5_1 weight to f16. `mxp_dequantize_f32_q5_1` explains the arguments. */
mxp_status mxp_dequantize_f16_q5_1(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q5_1 weight to bf16. `mxp_dequantize_f32_q5_1` explains the arguments. */
mxp_status mxp_dequantize_bf16_q5_1(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q2_k weight to f32. `blocks` is `[n, k / 256]` blocks of 84 bytes; `k` is a
 * multiple of 256.
 */
mxp_status mxp_dequantize_f32_q2_k(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q2_k weight to f16. `mxp_dequantize_f32_q2_k` explains the arguments. */
mxp_status mxp_dequantize_f16_q2_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q2_k weight to bf16. `mxp_dequantize_f32_q2_k` explains the arguments. */
mxp_status mxp_dequantize_bf16_q2_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q3_k weight to f32. `blocks` is `[n, k / 256]` blocks of 110 bytes; `k` is a
 * multiple of 256.
 */
mxp_status mxp_dequantize_f32_q3_k(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q3_k weight to f16. `mxp_dequantize_f32_q3_k` explains the arguments. */
mxp_status mxp_dequantize_f16_q3_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q3_k weight to bf16. `mxp_dequantize_f32_q3_k` explains the arguments. */
mxp_status mxp_dequantize_bf16_q3_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q4_k weight to f32. `blocks` is `[n, k / 256]` blocks of 144 bytes; `k` is a
 * multiple of 256.
 */
mxp_status mxp_dequantize_f32_q4_k(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q4_k weight to f16. `mxp_dequantize_f32_q4_k` explains the arguments. */
mxp_status mxp_dequantize_f16_q4_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q4_k weight to bf16. `mxp_dequantize_f32_q4_k` explains the arguments. */
mxp_status mxp_dequantize_bf16_q4_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q5_k weight to f32. `blocks` is `[n, k / 256]` blocks of 176 bytes; `k` is a
 * multiple of 256.
 */
mxp_status mxp_dequantize_f32_q5_k(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q5_k weight to f16. `mxp_dequantize_f32_q5_k` explains the arguments. */
mxp_status mxp_dequantize_f16_q5_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q5_k weight to bf16. `mxp_dequantize_f32_q5_k` explains the arguments. */
mxp_status mxp_dequantize_bf16_q5_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` q6_k weight to f32. `blocks` is `[n, k / 256]` blocks of 210 bytes; `k` is a
 * multiple of 256.
 */
mxp_status mxp_dequantize_f32_q6_k(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q6_k weight to f16. `mxp_dequantize_f32_q6_k` explains the arguments. */
mxp_status mxp_dequantize_f16_q6_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` q6_k weight to bf16. `mxp_dequantize_f32_q6_k` explains the arguments. */
mxp_status mxp_dequantize_bf16_q6_k(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` iq4_nl weight to f32. `blocks` is `[n, k / 32]` blocks of 18 bytes; `k` is a
 * multiple of 32.
 */
mxp_status mxp_dequantize_f32_iq4_nl(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` iq4_nl weight to f16. `mxp_dequantize_f32_iq4_nl` explains the arguments. */
mxp_status mxp_dequantize_f16_iq4_nl(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` iq4_nl weight to bf16. `mxp_dequantize_f32_iq4_nl` explains the arguments. */
mxp_status mxp_dequantize_bf16_iq4_nl(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` iq4_xs weight to f32. `blocks` is `[n, k / 256]` blocks of 136 bytes; `k` is a
 * multiple of 256.
 */
mxp_status mxp_dequantize_f32_iq4_xs(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` iq4_xs weight to f16. `mxp_dequantize_f32_iq4_xs` explains the arguments. */
mxp_status mxp_dequantize_f16_iq4_xs(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` iq4_xs weight to bf16. `mxp_dequantize_f32_iq4_xs` explains the arguments. */
mxp_status mxp_dequantize_bf16_iq4_xs(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` gguf_mxfp4 weight to f32. `blocks` is `[n, k / 32]` blocks of 17 bytes; `k` is a
 * multiple of 32.
 */
mxp_status mxp_dequantize_f32_gguf_mxfp4(const void *blocks, float *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` gguf_mxfp4 weight to f16. `mxp_dequantize_f32_gguf_mxfp4` explains the
 * arguments.
 */
mxp_status mxp_dequantize_f16_gguf_mxfp4(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` gguf_mxfp4 weight to bf16. `mxp_dequantize_f32_gguf_mxfp4` explains the
 * arguments.
 */
mxp_status mxp_dequantize_bf16_gguf_mxfp4(const void *blocks, void *out, int64_t n, int64_t k, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` gptq weight to f32. `qweight` is `[k * bits / 32, n]`. With g groups of
 * `blocksize` columns, `scales` is f16 `[g, n]` and `qzeros` is `[g, n * bits / 32]`. `g_idx` has each column's group,
 * or is NULL if they are in order.
 */
mxp_status mxp_dequantize_f32_gptq(const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                   const int32_t *g_idx, float *out, int64_t n, int64_t k, int64_t bits,
                                   int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` gptq weight to f16. `mxp_dequantize_f32_gptq` explains the arguments. */
mxp_status mxp_dequantize_f16_gptq(const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                   const int32_t *g_idx, void *out, int64_t n, int64_t k, int64_t bits,
                                   int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` gptq weight to bf16. `mxp_dequantize_f32_gptq` explains the arguments. */
mxp_status mxp_dequantize_bf16_gptq(const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                    const int32_t *g_idx, void *out, int64_t n, int64_t k, int64_t bits,
                                    int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` gptq_v2 weight to f32. `mxp_dequantize_f32_gptq` explains the arguments. */
mxp_status mxp_dequantize_f32_gptq_v2(const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                      const int32_t *g_idx, float *out, int64_t n, int64_t k, int64_t bits,
                                      int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` gptq_v2 weight to f16. `mxp_dequantize_f32_gptq` explains the arguments. */
mxp_status mxp_dequantize_f16_gptq_v2(const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                      const int32_t *g_idx, void *out, int64_t n, int64_t k, int64_t bits,
                                      int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` gptq_v2 weight to bf16. `mxp_dequantize_f32_gptq` explains the arguments. */
mxp_status mxp_dequantize_bf16_gptq_v2(const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                       const int32_t *g_idx, void *out, int64_t n, int64_t k, int64_t bits,
                                       int64_t blocksize, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` awq weight to f32. `qweight` is `[k, n / 8]`. With g groups of `blocksize`
 * columns, `scales` is f16 `[g, n]` and `qzeros` is `[g, n / 8]`.
 */
mxp_status mxp_dequantize_f32_awq(const int32_t *qweight, const void *scales, const int32_t *qzeros, float *out,
                                  int64_t n, int64_t k, int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` awq weight to f16. `mxp_dequantize_f32_awq` explains the arguments. */
mxp_status mxp_dequantize_f16_awq(const int32_t *qweight, const void *scales, const int32_t *qzeros, void *out,
                                  int64_t n, int64_t k, int64_t blocksize, mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` awq weight to bf16. `mxp_dequantize_f32_awq` explains the arguments. */
mxp_status mxp_dequantize_bf16_awq(const int32_t *qweight, const void *scales, const int32_t *qzeros, void *out,
                                   int64_t n, int64_t k, int64_t blocksize, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` ct_packed weight to f32. `packed` is `[n, ceil(k * bits / 32)]`. With g groups
 * of `blocksize` columns, `scales` is `[n, g]` of `scale_dtype`. `zero_points` is `[ceil(n * bits / 32), g]`, or NULL
 * if the codes are symmetric.
 */
mxp_status mxp_dequantize_f32_ct_packed(const int32_t *packed, const void *scales, const int32_t *zero_points,
                                        float *out, int64_t n, int64_t k, int64_t bits, int64_t blocksize,
                                        mxp_dtype scale_dtype, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` ct_packed weight to f16. `mxp_dequantize_f32_ct_packed` explains the arguments.
 */
mxp_status mxp_dequantize_f16_ct_packed(const int32_t *packed, const void *scales, const int32_t *zero_points,
                                        void *out, int64_t n, int64_t k, int64_t bits, int64_t blocksize,
                                        mxp_dtype scale_dtype, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` ct_packed weight to bf16. `mxp_dequantize_f32_ct_packed` explains the arguments.
 */
mxp_status mxp_dequantize_bf16_ct_packed(const int32_t *packed, const void *scales, const int32_t *zero_points,
                                         void *out, int64_t n, int64_t k, int64_t bits, int64_t blocksize,
                                         mxp_dtype scale_dtype, mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` ct_int8 weight to f32. `codes` is `[n, k]`. With g groups of `blocksize`
 * columns, `scales` is `[n, g]` of `scale_dtype`. `zero_points` has the same shape, or is NULL if the codes are
 * symmetric.
 */
mxp_status mxp_dequantize_f32_ct_int8(const int8_t *codes, const void *scales, const int8_t *zero_points, float *out,
                                      int64_t n, int64_t k, int64_t blocksize, mxp_dtype scale_dtype,
                                      mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` ct_int8 weight to f16. `mxp_dequantize_f32_ct_int8` explains the arguments. */
mxp_status mxp_dequantize_f16_ct_int8(const int8_t *codes, const void *scales, const int8_t *zero_points, void *out,
                                      int64_t n, int64_t k, int64_t blocksize, mxp_dtype scale_dtype,
                                      mxp_stream stream);

/** Decodes a whole, contiguous `[n, k]` ct_int8 weight to bf16. `mxp_dequantize_f32_ct_int8` explains the arguments. */
mxp_status mxp_dequantize_bf16_ct_int8(const int8_t *codes, const void *scales, const int8_t *zero_points, void *out,
                                       int64_t n, int64_t k, int64_t blocksize, mxp_dtype scale_dtype,
                                       mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` llm_int8 weight to f32. `codes` is `[n, k]`, and `absmax`, which checkpoints
 * call SCB, is `[n]`.
 */
mxp_status mxp_dequantize_f32_llm_int8(const int8_t *codes, const float *absmax, float *out, int64_t n, int64_t k,
                                       mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` llm_int8 weight to f16. `mxp_dequantize_f32_llm_int8` explains the arguments.
 */
mxp_status mxp_dequantize_f16_llm_int8(const int8_t *codes, const float *absmax, void *out, int64_t n, int64_t k,
                                       mxp_stream stream);

/**
 * Decodes a whole, contiguous `[n, k]` llm_int8 weight to bf16. `mxp_dequantize_f32_llm_int8` explains the arguments.
 */
mxp_status mxp_dequantize_bf16_llm_int8(const int8_t *codes, const float *absmax, void *out, int64_t n, int64_t k,
                                        mxp_stream stream);

/**
 * Decodes a flat array of `n` int8 values to f32. `out[i] = table[code i of packed] * absmax[i / blocksize]`, rounded
 * once. `code` is int8's table of 256 values; fp4 and nf4 ignore it. `blocksize` is a power of two from 32 to 4096.
 * `out` must not overlap an input.
 */
mxp_status mxp_dequantize_blockwise_f32_int8(const float *code, const uint8_t *packed, const float *absmax, float *out,
                                             int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` int8 values to f16. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_f16_int8(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                             int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` int8 values to bf16. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_bf16_int8(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                              int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` fp4 values to f32. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_f32_fp4(const float *code, const uint8_t *packed, const float *absmax, float *out,
                                            int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` fp4 values to f16. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_f16_fp4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                            int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` fp4 values to bf16. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_bf16_fp4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                             int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` nf4 values to f32. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_f32_nf4(const float *code, const uint8_t *packed, const float *absmax, float *out,
                                            int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` nf4 values to f16. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_f16_nf4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                            int64_t blocksize, int64_t n, mxp_stream stream);

/** Decodes a flat array of `n` nf4 values to bf16. `mxp_dequantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_dequantize_blockwise_bf16_nf4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                             int64_t blocksize, int64_t n, mxp_stream stream);

/**
 * Decodes `n` int8 values to f32, call-compatible with mistral.rs: `mxp_dequantize_blockwise_f32_int8` with `int`
 * sizes. A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_f32_int8(const float *code, const uint8_t *packed, const float *absmax, float *out,
                                         int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` int8 values to f16, call-compatible with mistral.rs: `mxp_dequantize_blockwise_f16_int8` with `int`
 * sizes. A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_f16_int8(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                         int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` int8 values to bf16, call-compatible with mistral.rs: `mxp_dequantize_blockwise_bf16_int8` with `int`
 * sizes. A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_bf16_int8(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                          int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` fp4 values to f32, call-compatible with mistral.rs: `mxp_dequantize_blockwise_f32_fp4` with `int` sizes.
 * A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_f32_fp4(const float *code, const uint8_t *packed, const float *absmax, float *out,
                                        int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` fp4 values to f16, call-compatible with mistral.rs: `mxp_dequantize_blockwise_f16_fp4` with `int` sizes.
 * A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_f16_fp4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                        int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` fp4 values to bf16, call-compatible with mistral.rs: `mxp_dequantize_blockwise_bf16_fp4` with `int`
 * sizes. A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_bf16_fp4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                         int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` nf4 values to f32, call-compatible with mistral.rs: `mxp_dequantize_blockwise_f32_nf4` with `int` sizes.
 * A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_f32_nf4(const float *code, const uint8_t *packed, const float *absmax, float *out,
                                        int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` nf4 values to f16, call-compatible with mistral.rs: `mxp_dequantize_blockwise_f16_nf4` with `int` sizes.
 * A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_f16_nf4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                        int blocksize, int n, mxp_stream stream);

/**
 * Decodes `n` nf4 values to bf16, call-compatible with mistral.rs: `mxp_dequantize_blockwise_bf16_nf4` with `int`
 * sizes. A caller that declares it `void` misses a refusal, after which `out` is unwritten.
 */
mxp_status dequantize_blockwise_bf16_nf4(const float *code, const uint8_t *packed, const float *absmax, void *out,
                                         int blocksize, int n, mxp_stream stream);

/* ==================================================================================================================
 * 12. Quantization
 *
 * Encodes f32, f16 or bf16 values as a weight's codes and scales. `mxp_weight_place` lays out the buffers for the
 * general form.
 * ================================================================================================================== */

/**
 * For `mxp_quantize`: the weight's value at (e, r, c) is made from
 * `input[e * input_expert_stride + r * input_row_stride + c]`.
 */
typedef struct mxp_quantize_args {
  size_t struct_size;
  /** A whole weight, not a view. Its tables are read, and its other buffers written. */
  const struct mxp_weight *weight;
  const void *input;
  int64_t input_row_stride;
  int64_t input_expert_stride;
  /** f32, f16 or bf16. */
  mxp_dtype input_dtype;
  /** Non-zero rounds each scale up to a power of two: DeepSeek's "ue8m0" for FP8, and no clipping for MXFP4. */
  int32_t round_scales_up;
  /** NVFP4: non-zero reads `tensor_scale` instead of computing it. */
  int32_t keep_tensor_scale;
  /** Must be 0. */
  int32_t reserved;
  /** Nested absmax needs what `mxp_quantize_workspace` says; nothing else needs any. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_quantize_args;

/** Gives an `mxp_quantize_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_quantize_args_init(struct mxp_quantize_args *args, size_t size);

/**
 * Encodes values in any format that has an encoder. The CPU and the GPU give the same bytes. No buffers may overlap.
 */
mxp_status mxp_quantize(const struct mxp_quantize_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_quantize` would run. Data pointers may be NULL. */
mxp_status mxp_quantize_solver(const struct mxp_quantize_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_quantize` needs: about 4 bytes per block for nested absmax, and otherwise none. */
mxp_status mxp_quantize_workspace(const struct mxp_quantize_args *args, mxp_stream stream, size_t *bytes);

/**
 * Encodes contiguous `[n, k]` f32 values as int8, and writes every buffer of the weight but a table. `packed` has a
 * byte for each value, which indexes the sorted table `code`. `absmax` has a value for each `blocksize` values of the
 * flattened matrix.
 */
mxp_status mxp_quantize_f32_int8(const float *input, uint8_t *packed, float *absmax, const float *code, int64_t n,
                                 int64_t k, int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as int8, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_int8` explains the arguments.
 */
mxp_status mxp_quantize_f16_int8(const void *input, uint8_t *packed, float *absmax, const float *code, int64_t n,
                                 int64_t k, int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as int8, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_int8` explains the arguments.
 */
mxp_status mxp_quantize_bf16_int8(const void *input, uint8_t *packed, float *absmax, const float *code, int64_t n,
                                  int64_t k, int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as fp4, and writes every buffer of the weight but a table. `packed` has two
 * values in each byte, and `absmax` a value for each `blocksize` values of the flattened matrix.
 */
mxp_status mxp_quantize_f32_fp4(const float *input, uint8_t *packed, float *absmax, int64_t n, int64_t k,
                                int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as fp4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_fp4` explains the arguments.
 */
mxp_status mxp_quantize_f16_fp4(const void *input, uint8_t *packed, float *absmax, int64_t n, int64_t k,
                                int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as fp4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_fp4` explains the arguments.
 */
mxp_status mxp_quantize_bf16_fp4(const void *input, uint8_t *packed, float *absmax, int64_t n, int64_t k,
                                 int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as nf4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_fp4` explains the arguments.
 */
mxp_status mxp_quantize_f32_nf4(const float *input, uint8_t *packed, float *absmax, int64_t n, int64_t k,
                                int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as nf4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_fp4` explains the arguments.
 */
mxp_status mxp_quantize_f16_nf4(const void *input, uint8_t *packed, float *absmax, int64_t n, int64_t k,
                                int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as nf4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_fp4` explains the arguments.
 */
mxp_status mxp_quantize_bf16_nf4(const void *input, uint8_t *packed, float *absmax, int64_t n, int64_t k,
                                 int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as fp8_block, and writes every buffer of the weight but a table. `data` is
 * `[n, k]`. `scales` is `[ceil(n / block_rows), ceil(k / blocksize)]`, and multiplies it.
 */
mxp_status mxp_quantize_f32_fp8_block(const float *input, void *data, float *scales, int64_t n, int64_t k,
                                      int64_t block_rows, int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as fp8_block, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_fp8_block` explains the arguments.
 */
mxp_status mxp_quantize_f16_fp8_block(const void *input, void *data, float *scales, int64_t n, int64_t k,
                                      int64_t block_rows, int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as fp8_block, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_fp8_block` explains the arguments.
 */
mxp_status mxp_quantize_bf16_fp8_block(const void *input, void *data, float *scales, int64_t n, int64_t k,
                                       int64_t block_rows, int64_t blocksize, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as mxfp4, and writes every buffer of the weight but a table. `packed` is
 * `[n, k / 2]` and `scales` is `[n, k / 32]`; `k` is a multiple of 32.
 */
mxp_status mxp_quantize_f32_mxfp4(const float *input, uint8_t *packed, uint8_t *scales, int64_t n, int64_t k,
                                  mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as mxfp4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_mxfp4` explains the arguments.
 */
mxp_status mxp_quantize_f16_mxfp4(const void *input, uint8_t *packed, uint8_t *scales, int64_t n, int64_t k,
                                  mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as mxfp4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_mxfp4` explains the arguments.
 */
mxp_status mxp_quantize_bf16_mxfp4(const void *input, uint8_t *packed, uint8_t *scales, int64_t n, int64_t k,
                                   mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as nvfp4, and writes every buffer of the weight but a table. `packed` is
 * `[n, k / 2]`, `scales` is `[n, k / 16]`, not swizzled, and `tensor_scale` is one value in the stream's memory; `k` is
 * a multiple of 16.
 */
mxp_status mxp_quantize_f32_nvfp4(const float *input, uint8_t *packed, void *scales, float *tensor_scale, int64_t n,
                                  int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as nvfp4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_nvfp4` explains the arguments.
 */
mxp_status mxp_quantize_f16_nvfp4(const void *input, uint8_t *packed, void *scales, float *tensor_scale, int64_t n,
                                  int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as nvfp4, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_nvfp4` explains the arguments.
 */
mxp_status mxp_quantize_bf16_nvfp4(const void *input, uint8_t *packed, void *scales, float *tensor_scale, int64_t n,
                                   int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as q8_0, and writes every buffer of the weight but a table. `blocks` is
 * `[n, k / 32]` blocks of 34 bytes; `k` is a multiple of 32.
 */
mxp_status mxp_quantize_f32_q8_0(const float *input, void *blocks, int64_t n, int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as q8_0, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_q8_0` explains the arguments.
 */
mxp_status mxp_quantize_f16_q8_0(const void *input, void *blocks, int64_t n, int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as q8_0, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_q8_0` explains the arguments.
 */
mxp_status mxp_quantize_bf16_q8_0(const void *input, void *blocks, int64_t n, int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as q4_0, and writes every buffer of the weight but a table. `blocks` is
 * `[n, k / 32]` blocks of 18 bytes; `k` is a multiple of 32.
 */
mxp_status mxp_quantize_f32_q4_0(const float *input, void *blocks, int64_t n, int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as q4_0, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_q4_0` explains the arguments.
 */
mxp_status mxp_quantize_f16_q4_0(const void *input, void *blocks, int64_t n, int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as q4_0, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_q4_0` explains the arguments.
 */
mxp_status mxp_quantize_bf16_q4_0(const void *input, void *blocks, int64_t n, int64_t k, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as ct_packed, and writes every buffer of the weight but a table. `packed` is
 * `[n, ceil(k * bits / 32)]`. With g groups of `blocksize` columns, `scales` is `[n, g]` of `scale_dtype`.
 * `zero_points` is `[ceil(n * bits / 32), g]`, or NULL if the codes are symmetric.
 */
mxp_status mxp_quantize_f32_ct_packed(const float *input, int32_t *packed, void *scales, int32_t *zero_points,
                                      int64_t n, int64_t k, int64_t bits, int64_t blocksize, mxp_dtype scale_dtype,
                                      mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as ct_packed, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_ct_packed` explains the arguments.
 */
mxp_status mxp_quantize_f16_ct_packed(const void *input, int32_t *packed, void *scales, int32_t *zero_points, int64_t n,
                                      int64_t k, int64_t bits, int64_t blocksize, mxp_dtype scale_dtype,
                                      mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as ct_packed, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_ct_packed` explains the arguments.
 */
mxp_status mxp_quantize_bf16_ct_packed(const void *input, int32_t *packed, void *scales, int32_t *zero_points,
                                       int64_t n, int64_t k, int64_t bits, int64_t blocksize, mxp_dtype scale_dtype,
                                       mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f32 values as ct_int8, and writes every buffer of the weight but a table. `codes` is
 * `[n, k]`. With g groups of `blocksize` columns, `scales` is `[n, g]` of `scale_dtype`. `zero_points` has the same
 * shape, or is NULL if the codes are symmetric.
 */
mxp_status mxp_quantize_f32_ct_int8(const float *input, int8_t *codes, void *scales, int8_t *zero_points, int64_t n,
                                    int64_t k, int64_t blocksize, mxp_dtype scale_dtype, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` f16 values as ct_int8, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_ct_int8` explains the arguments.
 */
mxp_status mxp_quantize_f16_ct_int8(const void *input, int8_t *codes, void *scales, int8_t *zero_points, int64_t n,
                                    int64_t k, int64_t blocksize, mxp_dtype scale_dtype, mxp_stream stream);

/**
 * Encodes contiguous `[n, k]` bf16 values as ct_int8, and writes every buffer of the weight but a table.
 * `mxp_quantize_f32_ct_int8` explains the arguments.
 */
mxp_status mxp_quantize_bf16_ct_int8(const void *input, int8_t *codes, void *scales, int8_t *zero_points, int64_t n,
                                     int64_t k, int64_t blocksize, mxp_dtype scale_dtype, mxp_stream stream);

/**
 * Encodes a flat array of `n` f32 values as int8. `packed` gets `n` bytes, or `(n + 1) / 2` at 4 bits, and `absmax` one
 * value per block. `code` is int8's sorted table of 256 values; fp4 and nf4 ignore it. No buffers may overlap.
 */
mxp_status mxp_quantize_blockwise_f32_int8(const float *code, const float *input, uint8_t *packed, float *absmax,
                                           int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` f16 values as int8. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_f16_int8(const float *code, const void *input, uint8_t *packed, float *absmax,
                                           int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` bf16 values as int8. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_bf16_int8(const float *code, const void *input, uint8_t *packed, float *absmax,
                                            int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` f32 values as fp4. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_f32_fp4(const float *code, const float *input, uint8_t *packed, float *absmax,
                                          int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` f16 values as fp4. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_f16_fp4(const float *code, const void *input, uint8_t *packed, float *absmax,
                                          int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` bf16 values as fp4. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_bf16_fp4(const float *code, const void *input, uint8_t *packed, float *absmax,
                                           int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` f32 values as nf4. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_f32_nf4(const float *code, const float *input, uint8_t *packed, float *absmax,
                                          int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` f16 values as nf4. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_f16_nf4(const float *code, const void *input, uint8_t *packed, float *absmax,
                                          int64_t blocksize, int64_t n, mxp_stream stream);

/** Encodes a flat array of `n` bf16 values as nf4. `mxp_quantize_blockwise_f32_int8` explains the arguments. */
mxp_status mxp_quantize_blockwise_bf16_nf4(const float *code, const void *input, uint8_t *packed, float *absmax,
                                           int64_t blocksize, int64_t n, mxp_stream stream);

/* ==================================================================================================================
 * 13. Activations
 *
 * One list serves the epilogues, the gates, the gated norm and the elementwise operation.
 * ================================================================================================================== */

/** A function of one value: one of the `MXP_ACTIVATION_` constants, or 0 for nothing. */
typedef int32_t mxp_activation;

/** ReLU: `max(x, 0)`. */
#define MXP_ACTIVATION_RELU 1

/** GELU in its exact form, with erf. */
#define MXP_ACTIVATION_GELU 2

/** GELU by its tanh approximation. */
#define MXP_ACTIVATION_GELU_TANH 3

/** SiLU, or swish: `x * sigmoid(x)`. */
#define MXP_ACTIVATION_SILU 4

/** The logistic function: `1 / (1 + exp(-x))`. */
#define MXP_ACTIVATION_SIGMOID 5

/** The square of ReLU, as in Nemotron. */
#define MXP_ACTIVATION_RELU_SQUARED 6

/* ==================================================================================================================
 * 14. Gates
 *
 * The gated activations of feed-forward layers, and their gradients. docs/decoder.md lists the types that they take.
 * ================================================================================================================== */

/** Which gate: one of the `MXP_GATE_` constants. */
typedef int32_t mxp_gate_kind;

/** SwiGLU: `silu(gate) * up`. */
#define MXP_GATE_SILU 1

/**
 * gpt-oss's: `g * sigmoid(1.702 * g) * (clamp(up, -7, 7) + 1)` with `g = min(gate, 7)`. A row of `gate` has each gate
 * value and then its up value, and `up` is not used.
 */
#define MXP_GATE_GPT_OSS 2

/** `gate * up` until the other fields say more, and with `up` NULL the gate's factor alone. */
#define MXP_GATE_GENERAL 3

/** `gate * up` until the other fields say more, on the layout of `MXP_GATE_GPT_OSS`. */
#define MXP_GATE_INTERLEAVED 4

/**
 * For `mxp_gate`: each value of `out[rows, cols]` is
 * `activation(min(gate, limit)) * (clamp(up, -limit, limit) + offset)`. `kind` gives the layout, and the value of each
 * of those fields that is 0.
 */
typedef struct mxp_gate_args {
  size_t struct_size;
  mxp_dtype dtype;
  mxp_gate_kind kind;
  int64_t rows;
  /** The output's. */
  int64_t cols;
  const void *gate;
  int64_t gate_stride;
  const void *up;
  int64_t up_stride;
  void *out;
  int64_t out_stride;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /** Replaces the kind's activation. */
  mxp_activation activation;
  /** Makes SiLU `x * sigmoid(alpha * x)`. */
  float alpha;
  /** What the gate is capped at, and `up` clamped to on both sides. */
  float limit;
  /** What is added to `up`. */
  float offset;
} mxp_gate_args;

/**
 * Gives an `mxp_gate_args` its `struct_size` and its defaults. `kind` is `MXP_GATE_SILU`. The rest are 0. `size` is
 * `sizeof *args`.
 */
mxp_status mxp_gate_args_init(struct mxp_gate_args *args, size_t size);

/**
 * The gated activation of a feed-forward layer: SwiGLU's `silu(gate) * up`, gpt-oss's clamped form, or one with any
 * activation and limit. Unless they are interleaved, `out` may be `gate` or `up`; it may overlap nothing else.
 */
mxp_status mxp_gate(const struct mxp_gate_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_gate` would run. Data pointers may be NULL. */
mxp_status mxp_gate_solver(const struct mxp_gate_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_gate` wants, which is none. */
mxp_status mxp_gate_workspace(const struct mxp_gate_args *args, mxp_stream stream, size_t *bytes);

/** `out = silu(gate) * up`, on contiguous f32 rows. */
mxp_status mxp_silu_gate_f32(const float *gate, const float *up, float *out, int64_t rows, int64_t cols,
                             mxp_stream stream);

/** `out = silu(gate) * up`, on contiguous f16 rows. */
mxp_status mxp_silu_gate_f16(const void *gate, const void *up, void *out, int64_t rows, int64_t cols,
                             mxp_stream stream);

/** `out = silu(gate) * up`, on contiguous bf16 rows. */
mxp_status mxp_silu_gate_bf16(const void *gate, const void *up, void *out, int64_t rows, int64_t cols,
                              mxp_stream stream);

/** `out = silu(gate) * up`, on contiguous f64 rows. */
mxp_status mxp_silu_gate_f64(const double *gate, const double *up, double *out, int64_t rows, int64_t cols,
                             mxp_stream stream);

/** For `mxp_gate_backward`. Each gradient has its buffer's type and layout. */
typedef struct mxp_gate_backward_args {
  size_t struct_size;
  /** As `mxp_gate` ran with it. Its `out` is not used. */
  const struct mxp_gate_args *forward;
  const void *grad_out;
  int64_t grad_out_stride;
  void *grad_gate;
  int64_t grad_gate_stride;
  /** Used only where `up` is. */
  void *grad_up;
  int64_t grad_up_stride;
} mxp_gate_backward_args;

/** Gives an `mxp_gate_backward_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_gate_backward_args_init(struct mxp_gate_backward_args *args, size_t size);

/**
 * A gate's gradients, from its inputs and the gradient of its output. Each is 0 where its input is beyond the limit.
 * `grad_gate` and `grad_up` may each be any input of their shape; they may overlap nothing else.
 */
mxp_status mxp_gate_backward(const struct mxp_gate_backward_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_gate_backward` would run. Data pointers may be NULL. */
mxp_status mxp_gate_backward_solver(const struct mxp_gate_backward_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_gate_backward` wants, which is none. */
mxp_status mxp_gate_backward_workspace(const struct mxp_gate_backward_args *args, mxp_stream stream, size_t *bytes);

/* ==================================================================================================================
 * 15. Quantized matmul
 *
 * A linear layer straight from quantized weights: `y[m, n] = x[m, k] * dequantize(w[n, k])^T`. One call can apply
 * several weights to the same x, or a stack of experts to its rows. docs/matmul.md has the solvers and the accuracy.
 * ================================================================================================================== */

/** Which way a matmul goes through its weights: `MXP_TRANSPOSE_WEIGHT`, or 0 for a linear layer's forward pass. */
typedef int32_t mxp_transpose;

/** `y[m, cols] = x[m, rows] * dequantize(weight)`. With x the gradient of a layer's output, y is that of its input. */
#define MXP_TRANSPOSE_WEIGHT 1

/** One weight of an `mxp_matmul`, and its `[m, weight->rows]` output. Columns are adjacent in every buffer. */
typedef struct mxp_matmul_product {
  size_t struct_size;
  /** In any format; a dense one has the type of x. May be a view, or a stack of experts. */
  const struct mxp_weight *weight;
  void *y;
  int64_t y_row_stride;
  /** NULL, or what `beta` multiplies. It may be `y` itself, with the same type and stride. */
  const void *c;
  int64_t c_row_stride;
  /** NULL, or a value for each column of `y`. */
  const void *bias;
  int64_t bias_expert_stride;
  /** With a gate: NULL, or the weight of the up values, of the same shape as `weight`. */
  const struct mxp_weight *up_weight;
  /** NULL, or the bias of `up_weight`, which `bias_expert_stride` serves too. */
  const void *up_bias;
} mxp_matmul_product;

/** Sets an `mxp_matmul_product`'s `struct_size` to `size`, which is `sizeof *product`, and its other fields to 0. */
mxp_status mxp_matmul_product_init(struct mxp_matmul_product *product, size_t size);

/** For `mxp_matmul`: each product's `y = activation(alpha * x * dequantize(weight)^T + beta * c + bias)`. */
typedef struct mxp_matmul_args {
  size_t struct_size;
  /** `[m, k]`, where k is every weight's `cols`. */
  const void *x;
  int64_t m;
  int64_t x_row_stride;
  /** Each is f32, f16 or bf16. The last two are needed only if a product has that buffer. */
  mxp_dtype x_dtype;
  mxp_dtype y_dtype;
  mxp_dtype c_dtype;
  mxp_dtype bias_dtype;
  mxp_activation activation;
  /**
   * Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they point
   * into the host's, and are read at once.
   */
  int32_t scalars_in_stream_memory;
  /** Non-zero gives a row of `y` the same bits whatever m, the other rows and the alignment are. */
  int32_t batch_invariant;
  /** Must be 0. */
  int32_t reserved;
  /** NULL means 1. */
  const float *alpha;
  /** NULL means 1. `c` is not read when it is 0. */
  const float *beta;
  /**
   * For stacked weights, one value per expert in the stream's memory: expert e takes x's rows from `row_ends[e - 1]` up
   * to `row_ends[e]`. Each end is clamped between the one before and `m`. Rows after the last end become zeros.
   */
  const int32_t *row_ends;
  /**
   * `product_count` structs, from 1 to 64, of `product_size` bytes each, in host memory. Up to four neighbours of one
   * format share a launch.
   */
  const struct mxp_matmul_product *products;
  int64_t product_count;
  size_t product_size;
  /** Scratch memory, which `mxp_matmul_workspace` sizes. May be NULL. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /**
   * Non-zero rounds x to 8 bits where the weight's format has an 8-bit product, which is faster and less exact.
   * docs/matmul.md lists those formats and the rounding.
   */
  int32_t quantize_x;
  /** Must be 0. */
  int32_t reserved2;
  /**
   * NULL, or m indices in the stream's memory: row i of the product is that of x's row `x_rows[i]`, or of zeros if x
   * has no such row.
   */
  const int32_t *x_rows;
  /** The rows of x with `x_rows`, and otherwise 0. */
  int64_t x_row_count;
  /** With `norm_dtype`, x first goes through RMSNorm with these k values. NULL means ones, whatever the offset. */
  const void *norm_weight;
  /** 0 for no norm, or the type of its weight: x's or f32. */
  mxp_dtype norm_dtype;
  /** What the norm adds to the mean square. */
  float norm_eps;
  /** What the norm adds to its weight: 1 for Gemma. */
  float norm_weight_offset;
  /**
   * 0, or the gate that the one product then goes through, as in `mxp_gate`. It takes over `activation`, and there is
   * no `c`. Without `up_weight` the up values come from the second half of the weight's rows, or if the gate is
   * interleaved from its odd rows, and `y` has half as many columns.
   */
  mxp_gate_kind gate;
  /** Makes the gate's SiLU `x * sigmoid(gate_alpha * x)`. 0 means 1. */
  float gate_alpha;
  /** The gate's limit, or 0 for none. */
  float gate_limit;
  /** What the gate adds to the up values. */
  float gate_offset;
  mxp_transpose transpose;
} mxp_matmul_args;

/**
 * Gives an `mxp_matmul_args` its `struct_size` and its defaults. `product_count` is 1. The rest are 0. `size` is
 * `sizeof *args`.
 */
mxp_status mxp_matmul_args_init(struct mxp_matmul_args *args, size_t size);

/**
 * Multiplies by quantized weights without unpacking them, with f32 accumulation. On tensor cores the decoded weights
 * are first rounded to x's type. A dense weight must have x's type. An output may overlap nothing but its own `c`.
 */
mxp_status mxp_matmul(const struct mxp_matmul_args *args, mxp_stream stream);

/**
 * Gives the name of the solver that `mxp_matmul` would run. Data pointers may be NULL. It answers for the first
 * product.
 */
mxp_status mxp_matmul_solver(const struct mxp_matmul_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that the fastest solver of `mxp_matmul` wants. On a GPU it holds split-K's partial results. A
 * repacked weight with a group index wants room for a copy of x, and is far slower without. With `quantize_x`, an int8
 * or FP8 weight must have room for x's codes. A norm, `x_rows`, a gate and `transpose` must have it too, on the CPU as
 * well.
 */
mxp_status mxp_matmul_workspace(const struct mxp_matmul_args *args, mxp_stream stream, size_t *bytes);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole int8 weight `[n, k]`, transposed, into f32 `y[m, n]`. `packed` has a
 * byte for each value, which indexes the sorted table `code`. `absmax` has a value for each `blocksize` values of the
 * flattened matrix. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_int8(const float *x, const uint8_t *packed, const float *absmax, const float *code, float *y,
                               int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                               size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole int8 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_int8` explains the arguments.
 */
mxp_status mxp_matmul_f16_int8(const void *x, const uint8_t *packed, const float *absmax, const float *code, void *y,
                               int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                               size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole int8 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_int8` explains the arguments.
 */
mxp_status mxp_matmul_bf16_int8(const void *x, const uint8_t *packed, const float *absmax, const float *code, void *y,
                                int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                                size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole fp4 weight `[n, k]`, transposed, into f32 `y[m, n]`. `packed` has two
 * values in each byte, and `absmax` a value for each `blocksize` values of the flattened matrix. `workspace` may be
 * NULL.
 */
mxp_status mxp_matmul_f32_fp4(const float *x, const uint8_t *packed, const float *absmax, float *y, int64_t m,
                              int64_t n, int64_t k, int64_t blocksize, void *workspace, size_t workspace_bytes,
                              mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole fp4 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_f16_fp4(const void *x, const uint8_t *packed, const float *absmax, void *y, int64_t m, int64_t n,
                              int64_t k, int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole fp4 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_bf16_fp4(const void *x, const uint8_t *packed, const float *absmax, void *y, int64_t m, int64_t n,
                               int64_t k, int64_t blocksize, void *workspace, size_t workspace_bytes,
                               mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole nf4 weight `[n, k]`, transposed, into f32 `y[m, n]`.
 * `mxp_matmul_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_f32_nf4(const float *x, const uint8_t *packed, const float *absmax, float *y, int64_t m,
                              int64_t n, int64_t k, int64_t blocksize, void *workspace, size_t workspace_bytes,
                              mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole nf4 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_f16_nf4(const void *x, const uint8_t *packed, const float *absmax, void *y, int64_t m, int64_t n,
                              int64_t k, int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole nf4 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_bf16_nf4(const void *x, const uint8_t *packed, const float *absmax, void *y, int64_t m, int64_t n,
                               int64_t k, int64_t blocksize, void *workspace, size_t workspace_bytes,
                               mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole fp8_block weight `[n, k]`, transposed, into f32 `y[m, n]`. `data` is
 * `[n, k]`. `scales` is `[ceil(n / block_rows), ceil(k / blocksize)]`, and multiplies it. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_fp8_block(const float *x, const void *data, const float *scales, float *y, int64_t m,
                                    int64_t n, int64_t k, int64_t block_rows, int64_t blocksize, void *workspace,
                                    size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole fp8_block weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_fp8_block` explains the arguments.
 */
mxp_status mxp_matmul_f16_fp8_block(const void *x, const void *data, const float *scales, void *y, int64_t m, int64_t n,
                                    int64_t k, int64_t block_rows, int64_t blocksize, void *workspace,
                                    size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole fp8_block weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_fp8_block` explains the arguments.
 */
mxp_status mxp_matmul_bf16_fp8_block(const void *x, const void *data, const float *scales, void *y, int64_t m,
                                     int64_t n, int64_t k, int64_t block_rows, int64_t blocksize, void *workspace,
                                     size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole mxfp4 weight `[n, k]`, transposed, into f32 `y[m, n]`. `packed` is
 * `[n, k / 2]` and `scales` is `[n, k / 32]`; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_mxfp4(const float *x, const uint8_t *packed, const uint8_t *scales, float *y, int64_t m,
                                int64_t n, int64_t k, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole mxfp4 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_mxfp4` explains the arguments.
 */
mxp_status mxp_matmul_f16_mxfp4(const void *x, const uint8_t *packed, const uint8_t *scales, void *y, int64_t m,
                                int64_t n, int64_t k, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole mxfp4 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_mxfp4` explains the arguments.
 */
mxp_status mxp_matmul_bf16_mxfp4(const void *x, const uint8_t *packed, const uint8_t *scales, void *y, int64_t m,
                                 int64_t n, int64_t k, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole nvfp4 weight `[n, k]`, transposed, into f32 `y[m, n]`. `packed` is
 * `[n, k / 2]`, `scales` is `[n, k / 16]`, not swizzled, and `tensor_scale` is one value in the stream's memory; `k` is
 * a multiple of 16. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_nvfp4(const float *x, const uint8_t *packed, const void *scales, const float *tensor_scale,
                                float *y, int64_t m, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole nvfp4 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_nvfp4` explains the arguments.
 */
mxp_status mxp_matmul_f16_nvfp4(const void *x, const uint8_t *packed, const void *scales, const float *tensor_scale,
                                void *y, int64_t m, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole nvfp4 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_nvfp4` explains the arguments.
 */
mxp_status mxp_matmul_bf16_nvfp4(const void *x, const uint8_t *packed, const void *scales, const float *tensor_scale,
                                 void *y, int64_t m, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                 mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q8_0 weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 32]` blocks of 34 bytes; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q8_0(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q8_0 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q8_0` explains the arguments.
 */
mxp_status mxp_matmul_f16_q8_0(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q8_0 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q8_0` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q8_0(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole ct_nvfp4 weight `[n, k]`, transposed, into f32 `y[m, n]`. `packed` is
 * `[n, k / 2]`, `scales` is `[n, k / 16]`, not swizzled, and `global_scale` is one value in the stream's memory, which
 * divides each of them; `k` is a multiple of 16. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_ct_nvfp4(const float *x, const uint8_t *packed, const void *scales, const float *global_scale,
                                   float *y, int64_t m, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                   mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole ct_nvfp4 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_ct_nvfp4` explains the arguments.
 */
mxp_status mxp_matmul_f16_ct_nvfp4(const void *x, const uint8_t *packed, const void *scales, const float *global_scale,
                                   void *y, int64_t m, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                   mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole ct_nvfp4 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_ct_nvfp4` explains the arguments.
 */
mxp_status mxp_matmul_bf16_ct_nvfp4(const void *x, const uint8_t *packed, const void *scales, const float *global_scale,
                                    void *y, int64_t m, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                    mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q4_0 weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 32]` blocks of 18 bytes; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q4_0(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q4_0 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q4_0` explains the arguments.
 */
mxp_status mxp_matmul_f16_q4_0(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q4_0 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q4_0` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q4_0(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q4_1 weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 32]` blocks of 20 bytes; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q4_1(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q4_1 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q4_1` explains the arguments.
 */
mxp_status mxp_matmul_f16_q4_1(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q4_1 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q4_1` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q4_1(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q5_0 weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 32]` blocks of 22 bytes; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q5_0(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q5_0 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q5_0` explains the arguments.
 */
mxp_status mxp_matmul_f16_q5_0(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q5_0 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q5_0` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q5_0(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q5_1 weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 32]` blocks of 24 bytes; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q5_1(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q5_1 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q5_1` explains the arguments.
 */
mxp_status mxp_matmul_f16_q5_1(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q5_1 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q5_1` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q5_1(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q2_k weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 256]` blocks of 84 bytes; `k` is a multiple of 256. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q2_k(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q2_k weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q2_k` explains the arguments.
 */
mxp_status mxp_matmul_f16_q2_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q2_k weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q2_k` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q2_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q3_k weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 256]` blocks of 110 bytes; `k` is a multiple of 256. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q3_k(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q3_k weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q3_k` explains the arguments.
 */
mxp_status mxp_matmul_f16_q3_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q3_k weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q3_k` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q3_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q4_k weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 256]` blocks of 144 bytes; `k` is a multiple of 256. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q4_k(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q4_k weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q4_k` explains the arguments.
 */
mxp_status mxp_matmul_f16_q4_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q4_k weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q4_k` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q4_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q5_k weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 256]` blocks of 176 bytes; `k` is a multiple of 256. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q5_k(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q5_k weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q5_k` explains the arguments.
 */
mxp_status mxp_matmul_f16_q5_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q5_k weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q5_k` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q5_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole q6_k weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 256]` blocks of 210 bytes; `k` is a multiple of 256. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_q6_k(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole q6_k weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_q6_k` explains the arguments.
 */
mxp_status mxp_matmul_f16_q6_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole q6_k weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_q6_k` explains the arguments.
 */
mxp_status mxp_matmul_bf16_q6_k(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole iq4_nl weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 32]` blocks of 18 bytes; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_iq4_nl(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                                 void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole iq4_nl weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_iq4_nl` explains the arguments.
 */
mxp_status mxp_matmul_f16_iq4_nl(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                 void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole iq4_nl weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_iq4_nl` explains the arguments.
 */
mxp_status mxp_matmul_bf16_iq4_nl(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                  void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole iq4_xs weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks` is
 * `[n, k / 256]` blocks of 136 bytes; `k` is a multiple of 256. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_iq4_xs(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                                 void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole iq4_xs weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_iq4_xs` explains the arguments.
 */
mxp_status mxp_matmul_f16_iq4_xs(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                 void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole iq4_xs weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_iq4_xs` explains the arguments.
 */
mxp_status mxp_matmul_bf16_iq4_xs(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                  void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole gguf_mxfp4 weight `[n, k]`, transposed, into f32 `y[m, n]`. `blocks`
 * is `[n, k / 32]` blocks of 17 bytes; `k` is a multiple of 32. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_gguf_mxfp4(const float *x, const void *blocks, float *y, int64_t m, int64_t n, int64_t k,
                                     void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole gguf_mxfp4 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_gguf_mxfp4` explains the arguments.
 */
mxp_status mxp_matmul_f16_gguf_mxfp4(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                     void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole gguf_mxfp4 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_gguf_mxfp4` explains the arguments.
 */
mxp_status mxp_matmul_bf16_gguf_mxfp4(const void *x, const void *blocks, void *y, int64_t m, int64_t n, int64_t k,
                                      void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole gptq weight `[n, k]`, transposed, into f32 `y[m, n]`. `qweight` is
 * `[k * bits / 32, n]`. With g groups of `blocksize` columns, `scales` is f16 `[g, n]` and `qzeros` is
 * `[g, n * bits / 32]`. `g_idx` has each column's group, or is NULL if they are in order. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_gptq(const float *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                               const int32_t *g_idx, float *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                               int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole gptq weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_gptq` explains the arguments.
 */
mxp_status mxp_matmul_f16_gptq(const void *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                               const int32_t *g_idx, void *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                               int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole gptq weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_gptq` explains the arguments.
 */
mxp_status mxp_matmul_bf16_gptq(const void *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                const int32_t *g_idx, void *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                                int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole gptq_v2 weight `[n, k]`, transposed, into f32 `y[m, n]`.
 * `mxp_matmul_f32_gptq` explains the arguments.
 */
mxp_status mxp_matmul_f32_gptq_v2(const float *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                  const int32_t *g_idx, float *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                                  int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole gptq_v2 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_gptq` explains the arguments.
 */
mxp_status mxp_matmul_f16_gptq_v2(const void *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                  const int32_t *g_idx, void *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                                  int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole gptq_v2 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_gptq` explains the arguments.
 */
mxp_status mxp_matmul_bf16_gptq_v2(const void *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                                   const int32_t *g_idx, void *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                                   int64_t blocksize, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole awq weight `[n, k]`, transposed, into f32 `y[m, n]`. `qweight` is
 * `[k, n / 8]`. With g groups of `blocksize` columns, `scales` is f16 `[g, n]` and `qzeros` is `[g, n / 8]`.
 * `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_awq(const float *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                              float *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                              size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole awq weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_awq` explains the arguments.
 */
mxp_status mxp_matmul_f16_awq(const void *x, const int32_t *qweight, const void *scales, const int32_t *qzeros, void *y,
                              int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                              size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole awq weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_awq` explains the arguments.
 */
mxp_status mxp_matmul_bf16_awq(const void *x, const int32_t *qweight, const void *scales, const int32_t *qzeros,
                               void *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                               size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole ct_packed weight `[n, k]`, transposed, into f32 `y[m, n]`. `packed` is
 * `[n, ceil(k * bits / 32)]`. With g groups of `blocksize` columns, `scales` is `[n, g]` of `scale_dtype`.
 * `zero_points` is `[ceil(n * bits / 32), g]`, or NULL if the codes are symmetric. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_ct_packed(const float *x, const int32_t *packed, const void *scales,
                                    const int32_t *zero_points, float *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                                    int64_t blocksize, mxp_dtype scale_dtype, void *workspace, size_t workspace_bytes,
                                    mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole ct_packed weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_ct_packed` explains the arguments.
 */
mxp_status mxp_matmul_f16_ct_packed(const void *x, const int32_t *packed, const void *scales,
                                    const int32_t *zero_points, void *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                                    int64_t blocksize, mxp_dtype scale_dtype, void *workspace, size_t workspace_bytes,
                                    mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole ct_packed weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_ct_packed` explains the arguments.
 */
mxp_status mxp_matmul_bf16_ct_packed(const void *x, const int32_t *packed, const void *scales,
                                     const int32_t *zero_points, void *y, int64_t m, int64_t n, int64_t k, int64_t bits,
                                     int64_t blocksize, mxp_dtype scale_dtype, void *workspace, size_t workspace_bytes,
                                     mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole ct_int8 weight `[n, k]`, transposed, into f32 `y[m, n]`. `codes` is
 * `[n, k]`. With g groups of `blocksize` columns, `scales` is `[n, g]` of `scale_dtype`. `zero_points` has the same
 * shape, or is NULL if the codes are symmetric. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_ct_int8(const float *x, const int8_t *codes, const void *scales, const int8_t *zero_points,
                                  float *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, mxp_dtype scale_dtype,
                                  void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole ct_int8 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_ct_int8` explains the arguments.
 */
mxp_status mxp_matmul_f16_ct_int8(const void *x, const int8_t *codes, const void *scales, const int8_t *zero_points,
                                  void *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, mxp_dtype scale_dtype,
                                  void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole ct_int8 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_ct_int8` explains the arguments.
 */
mxp_status mxp_matmul_bf16_ct_int8(const void *x, const int8_t *codes, const void *scales, const int8_t *zero_points,
                                   void *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, mxp_dtype scale_dtype,
                                   void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole llm_int8 weight `[n, k]`, transposed, into f32 `y[m, n]`. `codes` is
 * `[n, k]`, and `absmax`, which checkpoints call SCB, is `[n]`. `workspace` may be NULL.
 */
mxp_status mxp_matmul_f32_llm_int8(const float *x, const int8_t *codes, const float *absmax, float *y, int64_t m,
                                   int64_t n, int64_t k, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole llm_int8 weight `[n, k]`, transposed, into f16 `y[m, n]`.
 * `mxp_matmul_f32_llm_int8` explains the arguments.
 */
mxp_status mxp_matmul_f16_llm_int8(const void *x, const int8_t *codes, const float *absmax, void *y, int64_t m,
                                   int64_t n, int64_t k, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole llm_int8 weight `[n, k]`, transposed, into bf16 `y[m, n]`.
 * `mxp_matmul_f32_llm_int8` explains the arguments.
 */
mxp_status mxp_matmul_bf16_llm_int8(const void *x, const int8_t *codes, const float *absmax, void *y, int64_t m,
                                    int64_t n, int64_t k, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole fp4 weight `[n, k]` with nested absmax, transposed, into f32
 * `y[m, n]`. Block j's absmax is `nested_code[absmax[j]] * nested_absmax[j / 256] + *nested_offset`. All four are in
 * the stream's memory. `workspace` may be NULL.
 */
mxp_status mxp_matmul_nested_f32_fp4(const float *x, const uint8_t *packed, const uint8_t *absmax,
                                     const float *nested_absmax, const float *nested_code, const float *nested_offset,
                                     float *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                                     size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole fp4 weight `[n, k]` with nested absmax, transposed, into f16
 * `y[m, n]`. `mxp_matmul_nested_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_nested_f16_fp4(const void *x, const uint8_t *packed, const uint8_t *absmax,
                                     const float *nested_absmax, const float *nested_code, const float *nested_offset,
                                     void *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                                     size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole fp4 weight `[n, k]` with nested absmax, transposed, into bf16
 * `y[m, n]`. `mxp_matmul_nested_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_nested_bf16_fp4(const void *x, const uint8_t *packed, const uint8_t *absmax,
                                      const float *nested_absmax, const float *nested_code, const float *nested_offset,
                                      void *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                                      size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f32 `x[m, k]` by a whole nf4 weight `[n, k]` with nested absmax, transposed, into f32
 * `y[m, n]`. `mxp_matmul_nested_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_nested_f32_nf4(const float *x, const uint8_t *packed, const uint8_t *absmax,
                                     const float *nested_absmax, const float *nested_code, const float *nested_offset,
                                     float *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                                     size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous f16 `x[m, k]` by a whole nf4 weight `[n, k]` with nested absmax, transposed, into f16
 * `y[m, n]`. `mxp_matmul_nested_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_nested_f16_nf4(const void *x, const uint8_t *packed, const uint8_t *absmax,
                                     const float *nested_absmax, const float *nested_code, const float *nested_offset,
                                     void *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                                     size_t workspace_bytes, mxp_stream stream);

/**
 * Multiplies contiguous bf16 `x[m, k]` by a whole nf4 weight `[n, k]` with nested absmax, transposed, into bf16
 * `y[m, n]`. `mxp_matmul_nested_f32_fp4` explains the arguments.
 */
mxp_status mxp_matmul_nested_bf16_nf4(const void *x, const uint8_t *packed, const uint8_t *absmax,
                                      const float *nested_absmax, const float *nested_code, const float *nested_offset,
                                      void *y, int64_t m, int64_t n, int64_t k, int64_t blocksize, void *workspace,
                                      size_t workspace_bytes, mxp_stream stream);

/* ==================================================================================================================
 * 16. GEMM and grouped GEMM
 *
 * Dense matrix multiplication in f32, f16, bf16, FP8 and int8: one matrix, a strided batch, or groups whose sizes are
 * in the stream's memory. docs/gemm.md has the solvers and the accuracy.
 * ================================================================================================================== */

/** How a matrix lies in memory: one of the `MXP_LAYOUT_` constants. */
typedef int32_t mxp_layout;

/** A row's elements are adjacent, and the stride leads from row to row. */
#define MXP_LAYOUT_ROW_MAJOR 1

/**
 * A column's elements are adjacent, and the stride leads from column to column. A linear layer's `[n, k]` weight is a
 * column-major B.
 */
#define MXP_LAYOUT_COLUMN_MAJOR 2

/** What each scale of an 8-bit operand multiplies: one of the `MXP_SCALING_` constants, or 0 for no scales. */
typedef int32_t mxp_scaling;

/** One scale multiplies a whole matrix. */
#define MXP_SCALING_TENSOR 1

/** A scale multiplies 1 row by 128 of K in A, and 128 of K by 128 columns in B, as in DeepSeek-V3. */
#define MXP_SCALING_BLOCK 2

/** A scale multiplies a whole row of A, or a whole column of B: per-token by per-channel W8A8. */
#define MXP_SCALING_ROW 3

/**
 * For `mxp_gemm`: `d[m, n] = activation(alpha * a[m, k] * b[k, n] + beta * c[m, n] + bias[n])`, for each matrix of a
 * batch. `c` and `d` are row-major. Each `_batch_stride` leads from one matrix's buffer to the next's.
 */
typedef struct mxp_gemm_args {
  size_t struct_size;
  int64_t m;
  int64_t n;
  int64_t k;
  int64_t batch;
  /** f32, f16, bf16, e4m3 or i8, the same for both. With i8, k is under 2^17, and the sums are exact. */
  mxp_dtype a_dtype;
  mxp_dtype b_dtype;
  /** Each is f32, f16 or bf16, and is needed only with its buffer. */
  mxp_dtype c_dtype;
  mxp_dtype d_dtype;
  mxp_dtype bias_dtype;
  mxp_layout a_layout;
  mxp_layout b_layout;
  mxp_activation activation;
  mxp_scaling scaling;
  /**
   * Non-zero if `alpha` and `beta` point into the stream's memory, to be read when the work runs. Otherwise they point
   * into the host's, are read at once, and have no batch strides.
   */
  int32_t scalars_in_stream_memory;
  /** Non-zero lets a GPU round f32 operands to TF32, which has 11 significant bits. */
  int32_t allow_tf32;
  /** Non-zero gives a row of `d` the same bits whatever m, the batch, the alignment and the workspace are. */
  int32_t batch_invariant;
  const void *a;
  int64_t a_stride;
  int64_t a_batch_stride;
  const void *b;
  int64_t b_stride;
  int64_t b_batch_stride;
  /** NULL, or what `beta` multiplies. It may be `d` itself, with the same type and strides. */
  const void *c;
  int64_t c_stride;
  int64_t c_batch_stride;
  void *d;
  int64_t d_stride;
  int64_t d_batch_stride;
  /** NULL, or a value for each column. */
  const void *bias;
  int64_t bias_batch_stride;
  /** NULL means 1. */
  const float *alpha;
  int64_t alpha_batch_stride;
  /** NULL means 1. `c` is not read when it is 0. */
  const float *beta;
  int64_t beta_batch_stride;
  /**
   * For e4m3 and i8, in the stream's memory. NULL means 1. By blocks, which are for e4m3 alone, `a[i, j]` is multiplied
   * by `a_scales[i * a_scales_row_stride + j / 128 * a_scales_k_stride]`, and by rows by
   * `a_scales[i * a_scales_row_stride]`.
   */
  const float *a_scales;
  int64_t a_scales_row_stride;
  int64_t a_scales_k_stride;
  int64_t a_scales_batch_stride;
  /**
   * Likewise, `b[i, j]` is multiplied by `b_scales[j / 128 * b_scales_col_stride + i / 128 * b_scales_k_stride]`, or by
   * `b_scales[j * b_scales_col_stride]`.
   */
  const float *b_scales;
  int64_t b_scales_col_stride;
  int64_t b_scales_k_stride;
  int64_t b_scales_batch_stride;
  /** Scratch memory, which `mxp_gemm_workspace` sizes. May be NULL. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_gemm_args;

/**
 * Gives an `mxp_gemm_args` its `struct_size` and its defaults. `batch` is 1, and A and B are row-major. The rest are 0.
 * `size` is `sizeof *args`.
 */
mxp_status mxp_gemm_args_init(struct mxp_gemm_args *args, size_t size);

/**
 * Multiplies dense matrices, or a batch of them, with f32 accumulation, and rounds once. `d` may overlap nothing but
 * `c`.
 */
mxp_status mxp_gemm(const struct mxp_gemm_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_gemm` would run. Data pointers may be NULL. */
mxp_status mxp_gemm_solver(const struct mxp_gemm_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that serves this `mxp_gemm` and any smaller one best. It holds the split-K partial results of a
 * GEMM that has too few tiles to fill the GPU.
 */
mxp_status mxp_gemm_workspace(const struct mxp_gemm_args *args, mxp_stream stream, size_t *bytes);

/** `d[m, n] = a[m, k] * b[n, k]^T` on contiguous f32 matrices, with f32 accumulation. `workspace` may be NULL. */
mxp_status mxp_gemm_f32(const float *a, const float *b, float *d, int64_t m, int64_t n, int64_t k, void *workspace,
                        size_t workspace_bytes, mxp_stream stream);

/** `d[m, n] = a[m, k] * b[n, k]^T` on contiguous f16 matrices, with f32 accumulation. `workspace` may be NULL. */
mxp_status mxp_gemm_f16(const void *a, const void *b, void *d, int64_t m, int64_t n, int64_t k, void *workspace,
                        size_t workspace_bytes, mxp_stream stream);

/** `d[m, n] = a[m, k] * b[n, k]^T` on contiguous bf16 matrices, with f32 accumulation. `workspace` may be NULL. */
mxp_status mxp_gemm_bf16(const void *a, const void *b, void *d, int64_t m, int64_t n, int64_t k, void *workspace,
                         size_t workspace_bytes, mxp_stream stream);

/** How a grouped GEMM's groups are given: one of the `MXP_GROUPING_` constants. */
typedef int32_t mxp_grouping;

/** `ends` partitions the rows of one `a`, `c` and `d` among a batch of `b`. Rows after the last end become zeros. */
#define MXP_GROUPING_ROWS 1

/**
 * `ends` partitions the K of one `a` and `b` among a batch of `c` and `d`: the weight gradient of `MXP_GROUPING_ROWS`.
 */
#define MXP_GROUPING_K 2

/** Each group has its own sizes and buffers. */
#define MXP_GROUPING_LIST 3

/** For `mxp_grouped_gemm`. Every array is in the stream's memory, and has an entry for each group. */
typedef struct mxp_grouped_gemm_args {
  size_t struct_size;
  /**
   * The types, options and workspace. Its `batch` counts the groups; the batch strides of what they partition are
   * ignored. For a list its m, n and k are upper bounds, and the arrays below replace its `a`, `b`, `c` and `d`.
   */
  const struct mxp_gemm_args *gemm;
  mxp_grouping grouping;
  /** Must be 0. */
  int32_t reserved;
  /**
   * Not for a list: group g takes from `ends[g - 1]` up to `ends[g]`. Each is clamped between the one before and m, or
   * k.
   */
  const int32_t *ends;
  /** For a list, as all that follow are: m, n and k for each group. Each is clamped between 0 and its upper bound. */
  const int64_t *sizes;
  const void *const *a;
  const void *const *b;
  /** The array, or any entry, may be NULL. */
  const void *const *c;
  void *const *d;
  /** Where one of the rest is NULL, `gemm`'s fields serve. */
  const void *const *bias;
  const float *const *a_scales;
  const float *const *b_scales;
  /** Four for each group: `a_stride`, `b_stride`, `c_stride` and `d_stride`. Like the pointers, they are trusted. */
  const int64_t *strides;
  /** Four for each group: `a_scales_row_stride`, `a_scales_k_stride`, `b_scales_col_stride` and `b_scales_k_stride`. */
  const int64_t *scale_strides;
} mxp_grouped_gemm_args;

/** Gives an `mxp_grouped_gemm_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_grouped_gemm_args_init(struct mxp_grouped_gemm_args *args, size_t size);

/** Multiplies groups of matrices of any sizes in one launch. The host never reads the sizes. */
mxp_status mxp_grouped_gemm(const struct mxp_grouped_gemm_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_grouped_gemm` would run. Data pointers may be NULL. */
mxp_status mxp_grouped_gemm_solver(const struct mxp_grouped_gemm_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that the fastest solver of `mxp_grouped_gemm` wants. Only a list wants any, for Hopper's TMA
 * descriptors.
 */
mxp_status mxp_grouped_gemm_workspace(const struct mxp_grouped_gemm_args *args, mxp_stream stream, size_t *bytes);

/**
 * Multiplies each group of the rows of f32 `a[rows, k]` by its own matrix of `b[groups, n, k]`, transposed, into
 * `d[rows, n]`. All are contiguous. Group g takes the rows from `row_ends[g - 1]` up to `row_ends[g]`, which are in the
 * stream's memory. Rows after the last end become zeros. `workspace` may be NULL.
 */
mxp_status mxp_grouped_gemm_f32(const float *a, const float *b, const int32_t *row_ends, float *d, int64_t groups,
                                int64_t rows, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                mxp_stream stream);

/**
 * Multiplies each group of the rows of f16 `a[rows, k]` by its own matrix of `b[groups, n, k]`, transposed, into
 * `d[rows, n]`. `mxp_grouped_gemm_f32` explains the arguments.
 */
mxp_status mxp_grouped_gemm_f16(const void *a, const void *b, const int32_t *row_ends, void *d, int64_t groups,
                                int64_t rows, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                mxp_stream stream);

/**
 * Multiplies each group of the rows of bf16 `a[rows, k]` by its own matrix of `b[groups, n, k]`, transposed, into
 * `d[rows, n]`. `mxp_grouped_gemm_f32` explains the arguments.
 */
mxp_status mxp_grouped_gemm_bf16(const void *a, const void *b, const int32_t *row_ends, void *d, int64_t groups,
                                 int64_t rows, int64_t n, int64_t k, void *workspace, size_t workspace_bytes,
                                 mxp_stream stream);

/* ==================================================================================================================
 * 17. Normalization
 *
 * RMSNorm and LayerNorm, with their backward passes. Each works row by row in f32, or in f64 for f64. docs/decoder.md
 * lists the types that each takes.
 * ================================================================================================================== */

/**
 * For `mxp_rms_norm`: `y = x * rsqrt(mean(x^2) + eps) * (weight + weight_offset) * activation(gate)`, row by row or
 * head by head.
 */
typedef struct mxp_rms_norm_args {
  size_t struct_size;
  /** Of every buffer that has no type of its own. */
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  /** NULL, or rows that first become `x + residual`, and are then normalized in x's place. */
  void *residual;
  int64_t residual_stride;
  /** NULL means ones. */
  const void *weight;
  void *y;
  int64_t y_stride;
  double eps;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /** Of both weights: f32, or 0 for `dtype`. */
  mxp_dtype weight_dtype;
  /** Of `residual` and `sum`: f32, or 0 for `dtype`. */
  mxp_dtype residual_dtype;
  /** Added in f32 to each weight that is not NULL: 1 for Gemma's `1 + weight`. */
  float weight_offset;
  /** SiLU, which 0 also means, or the sigmoid. */
  mxp_activation gate_activation;
  /** NULL, or values of y's shape whose activation multiplies it. */
  const void *gate;
  int64_t gate_stride;
  /** NULL, or where `x + residual` goes. `residual` is then only read. */
  void *sum;
  int64_t sum_stride;
  /** NULL, or the weight of a norm that x goes through before it is added to the residual, as in Gemma 3. */
  const void *branch_weight;
  /**
   * Unless both are 0, a row is `heads` heads of `head_dim` values, each normalized alone with the same weight. `cols`
   * is then 0 or their product, and there is no residual.
   */
  int64_t heads;
  int64_t head_dim;
  int64_t x_head_stride;
  int64_t y_head_stride;
  int64_t gate_head_stride;
} mxp_rms_norm_args;

/** Gives an `mxp_rms_norm_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_rms_norm_args_init(struct mxp_rms_norm_args *args, size_t size);

/**
 * RMSNorm: divides each row or head by its root mean square and multiplies it by a weight, optionally after adding it
 * to a residual, and optionally by a gate. `y` may be `x` or `gate`; an output may overlap nothing else.
 */
mxp_status mxp_rms_norm(const struct mxp_rms_norm_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_rms_norm` would run. Data pointers may be NULL. */
mxp_status mxp_rms_norm_solver(const struct mxp_rms_norm_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_rms_norm` wants, which is none. */
mxp_status mxp_rms_norm_workspace(const struct mxp_rms_norm_args *args, mxp_stream stream, size_t *bytes);

/** RMSNorm of contiguous f32 rows. `weight` may be NULL for ones. */
mxp_status mxp_rms_norm_f32(const float *x, const float *weight, float *y, int64_t rows, int64_t cols, float eps,
                            mxp_stream stream);

/** RMSNorm of contiguous f16 rows. `weight` may be NULL for ones. */
mxp_status mxp_rms_norm_f16(const void *x, const void *weight, void *y, int64_t rows, int64_t cols, float eps,
                            mxp_stream stream);

/** RMSNorm of contiguous bf16 rows. `weight` may be NULL for ones. */
mxp_status mxp_rms_norm_bf16(const void *x, const void *weight, void *y, int64_t rows, int64_t cols, float eps,
                             mxp_stream stream);

/** RMSNorm of contiguous f64 rows. `weight` may be NULL for ones. */
mxp_status mxp_rms_norm_f64(const double *x, const double *weight, double *y, int64_t rows, int64_t cols, float eps,
                            mxp_stream stream);

/** `residual += x`, and then `y` is the RMSNorm of the residual, on contiguous f32 rows. */
mxp_status mxp_add_rms_norm_f32(const float *x, float *residual, const float *weight, float *y, int64_t rows,
                                int64_t cols, float eps, mxp_stream stream);

/** `residual += x`, and then `y` is the RMSNorm of the residual, on contiguous f16 rows. */
mxp_status mxp_add_rms_norm_f16(const void *x, void *residual, const void *weight, void *y, int64_t rows, int64_t cols,
                                float eps, mxp_stream stream);

/** `residual += x`, and then `y` is the RMSNorm of the residual, on contiguous bf16 rows. */
mxp_status mxp_add_rms_norm_bf16(const void *x, void *residual, const void *weight, void *y, int64_t rows, int64_t cols,
                                 float eps, mxp_stream stream);

/** `residual += x`, and then `y` is the RMSNorm of the residual, on contiguous f64 rows. */
mxp_status mxp_add_rms_norm_f64(const double *x, double *residual, const double *weight, double *y, int64_t rows,
                                int64_t cols, float eps, mxp_stream stream);

/** For `mxp_rms_norm_backward`. Each gradient has its buffer's type and shape, and all but `grad_y` may be NULL. */
typedef struct mxp_rms_norm_backward_args {
  size_t struct_size;
  /**
   * As `mxp_rms_norm` ran with it, but with no `branch_weight`. What was normalized must still be there: `sum`, or
   * without that `residual`, or without that `x`. The others of these and `y` are not used.
   */
  const struct mxp_rms_norm_args *forward;
  const void *grad_y;
  int64_t grad_y_stride;
  int64_t grad_y_head_stride;
  /** The gradient that `x + residual` has from its later uses. */
  const void *grad_sum;
  int64_t grad_sum_stride;
  void *grad_x;
  int64_t grad_x_stride;
  int64_t grad_x_head_stride;
  /** The same values as `grad_x`, in the residual's type. */
  void *grad_residual;
  int64_t grad_residual_stride;
  void *grad_gate;
  int64_t grad_gate_stride;
  int64_t grad_gate_head_stride;
  void *grad_weight;
  /**
   * For `grad_weight` it needs room for a row of f32, or of f64, and wants what `mxp_rms_norm_backward_workspace` says.
   */
  void *workspace;
  size_t workspace_bytes;
} mxp_rms_norm_backward_args;

/**
 * Gives an `mxp_rms_norm_backward_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`.
 */
mxp_status mxp_rms_norm_backward_args_init(struct mxp_rms_norm_backward_args *args, size_t size);

/**
 * RMSNorm's gradients, from that of y and what was normalized. An output may be `grad_y`, `grad_sum` or `gate` if it
 * has the same type; it may overlap nothing else.
 */
mxp_status mxp_rms_norm_backward(const struct mxp_rms_norm_backward_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_rms_norm_backward` would run. Data pointers may be NULL. */
mxp_status mxp_rms_norm_backward_solver(const struct mxp_rms_norm_backward_args *args, mxp_stream stream,
                                        const char **name);

/** Gives the workspace for the partial sums of `grad_weight`, and 0 if that is NULL. With less the call is slower. */
mxp_status mxp_rms_norm_backward_workspace(const struct mxp_rms_norm_backward_args *args, mxp_stream stream,
                                           size_t *bytes);

/**
 * For `mxp_layer_norm`: `y = (x - mean) * rstd * gamma + beta`, row by row, where `rstd = rsqrt(variance + eps)`. `y`
 * may be `x` if it has the same type.
 */
typedef struct mxp_layer_norm_args {
  size_t struct_size;
  mxp_dtype x_dtype;
  /** Also gamma's and beta's. */
  mxp_dtype y_dtype;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  /** NULL means ones. */
  const void *gamma;
  /** NULL means zeros. */
  const void *beta;
  void *y;
  int64_t y_stride;
  /** Each is NULL, or gets a value for each row, in f32, or in f64 for f64. */
  void *mean;
  void *rstd;
  double eps;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_layer_norm_args;

/** Gives an `mxp_layer_norm_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_layer_norm_args_init(struct mxp_layer_norm_args *args, size_t size);

/**
 * LayerNorm: gives each row a mean of 0 and a variance of 1, and then scales and shifts it. It can keep each row's
 * statistics for the backward pass. `y` may be `x` if it has the same type; an output may overlap nothing else.
 */
mxp_status mxp_layer_norm(const struct mxp_layer_norm_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_layer_norm` would run. Data pointers may be NULL. */
mxp_status mxp_layer_norm_solver(const struct mxp_layer_norm_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_layer_norm` wants, which is none. */
mxp_status mxp_layer_norm_workspace(const struct mxp_layer_norm_args *args, mxp_stream stream, size_t *bytes);

/** LayerNorm of contiguous f32 rows, with `gamma`, `beta` and `y` in f32. `mean` and `rstd` may be NULL. */
mxp_status mxp_layer_norm_f32_f32(const float *x, const float *gamma, const float *beta, float *y, float *mean,
                                  float *rstd, int64_t rows, int64_t cols, float eps, mxp_stream stream);

/** LayerNorm of contiguous f32 rows, with `gamma`, `beta` and `y` in f16. `mean` and `rstd` may be NULL. */
mxp_status mxp_layer_norm_f32_f16(const float *x, const void *gamma, const void *beta, void *y, float *mean,
                                  float *rstd, int64_t rows, int64_t cols, float eps, mxp_stream stream);

/** LayerNorm of contiguous f32 rows, with `gamma`, `beta` and `y` in bf16. `mean` and `rstd` may be NULL. */
mxp_status mxp_layer_norm_f32_bf16(const float *x, const void *gamma, const void *beta, void *y, float *mean,
                                   float *rstd, int64_t rows, int64_t cols, float eps, mxp_stream stream);

/** LayerNorm of contiguous f16 rows, with `gamma`, `beta` and `y` in f16. `mean` and `rstd` may be NULL. */
mxp_status mxp_layer_norm_f16_f16(const void *x, const void *gamma, const void *beta, void *y, float *mean, float *rstd,
                                  int64_t rows, int64_t cols, float eps, mxp_stream stream);

/** LayerNorm of contiguous bf16 rows, with `gamma`, `beta` and `y` in bf16. `mean` and `rstd` may be NULL. */
mxp_status mxp_layer_norm_bf16_bf16(const void *x, const void *gamma, const void *beta, void *y, float *mean,
                                    float *rstd, int64_t rows, int64_t cols, float eps, mxp_stream stream);

/** LayerNorm of contiguous f64 rows, with `gamma`, `beta` and `y` in f64. `mean` and `rstd` may be NULL. */
mxp_status mxp_layer_norm_f64_f64(const double *x, const double *gamma, const double *beta, double *y, double *mean,
                                  double *rstd, int64_t rows, int64_t cols, float eps, mxp_stream stream);

/**
 * For `mxp_layer_norm_backward`. Each gradient has its buffer's type, and those that are written may be NULL. `grad_x`
 * may be `grad_y` if it has the same type.
 */
typedef struct mxp_layer_norm_backward_args {
  size_t struct_size;
  /** As `mxp_layer_norm` ran with it, `mean` and `rstd` included. Its `y` and `beta` are not used. */
  const struct mxp_layer_norm_args *forward;
  const void *grad_y;
  int64_t grad_y_stride;
  void *grad_x;
  int64_t grad_x_stride;
  void *grad_gamma;
  void *grad_beta;
} mxp_layer_norm_backward_args;

/**
 * Gives an `mxp_layer_norm_backward_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`.
 */
mxp_status mxp_layer_norm_backward_args_init(struct mxp_layer_norm_backward_args *args, size_t size);

/**
 * LayerNorm's gradients for x, gamma and beta, from that of y and the statistics that the forward pass kept. `grad_x`
 * may be `grad_y` if it has the same type; an output may overlap nothing else.
 */
mxp_status mxp_layer_norm_backward(const struct mxp_layer_norm_backward_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_layer_norm_backward` would run. Data pointers may be NULL. */
mxp_status mxp_layer_norm_backward_solver(const struct mxp_layer_norm_backward_args *args, mxp_stream stream,
                                          const char **name);

/** Gives the workspace that `mxp_layer_norm_backward` wants, which is none. */
mxp_status mxp_layer_norm_backward_workspace(const struct mxp_layer_norm_backward_args *args, mxp_stream stream,
                                             size_t *bytes);

/**
 * LayerNorm's gradients on contiguous rows, with `x` and `grad_x` in f32, and `gamma` and the other gradients in f32.
 */
mxp_status mxp_layer_norm_backward_f32_f32(const float *x, const float *gamma, const float *mean, const float *rstd,
                                           const float *grad_y, float *grad_x, float *grad_gamma, float *grad_beta,
                                           int64_t rows, int64_t cols, mxp_stream stream);

/**
 * LayerNorm's gradients on contiguous rows, with `x` and `grad_x` in f32, and `gamma` and the other gradients in f16.
 */
mxp_status mxp_layer_norm_backward_f32_f16(const float *x, const void *gamma, const float *mean, const float *rstd,
                                           const void *grad_y, float *grad_x, void *grad_gamma, void *grad_beta,
                                           int64_t rows, int64_t cols, mxp_stream stream);

/**
 * LayerNorm's gradients on contiguous rows, with `x` and `grad_x` in f32, and `gamma` and the other gradients in bf16.
 */
mxp_status mxp_layer_norm_backward_f32_bf16(const float *x, const void *gamma, const float *mean, const float *rstd,
                                            const void *grad_y, float *grad_x, void *grad_gamma, void *grad_beta,
                                            int64_t rows, int64_t cols, mxp_stream stream);

/**
 * LayerNorm's gradients on contiguous rows, with `x` and `grad_x` in f16, and `gamma` and the other gradients in f16.
 */
mxp_status mxp_layer_norm_backward_f16_f16(const void *x, const void *gamma, const float *mean, const float *rstd,
                                           const void *grad_y, void *grad_x, void *grad_gamma, void *grad_beta,
                                           int64_t rows, int64_t cols, mxp_stream stream);

/**
 * LayerNorm's gradients on contiguous rows, with `x` and `grad_x` in bf16, and `gamma` and the other gradients in bf16.
 */
mxp_status mxp_layer_norm_backward_bf16_bf16(const void *x, const void *gamma, const float *mean, const float *rstd,
                                             const void *grad_y, void *grad_x, void *grad_gamma, void *grad_beta,
                                             int64_t rows, int64_t cols, mxp_stream stream);

/**
 * LayerNorm's gradients on contiguous rows, with `x` and `grad_x` in f64, and `gamma` and the other gradients in f64.
 */
mxp_status mxp_layer_norm_backward_f64_f64(const double *x, const double *gamma, const double *mean, const double *rstd,
                                           const double *grad_y, double *grad_x, double *grad_gamma, double *grad_beta,
                                           int64_t rows, int64_t cols, mxp_stream stream);

/* ==================================================================================================================
 * 18. Elementwise operations
 *
 * The small steps between a model's matrix multiplications. docs/elementwise.md has examples.
 * ================================================================================================================== */

/** For `mxp_gather`: row i of `out` is row `indices[i]` of `table`, or zeros if there is no such row. */
typedef struct mxp_gather_args {
  size_t struct_size;
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  const void *table;
  int64_t table_stride;
  int64_t table_rows;
  const int32_t *indices;
  void *out;
  int64_t out_stride;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_gather_args;

/** Gives an `mxp_gather_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_gather_args_init(struct mxp_gather_args *args, size_t size);

/**
 * Copies a table's rows by index, as for embeddings or routed tokens. An index outside the table gives a row of zeros.
 * `out` may overlap nothing.
 */
mxp_status mxp_gather(const struct mxp_gather_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_gather` would run. Data pointers may be NULL. */
mxp_status mxp_gather_solver(const struct mxp_gather_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_gather` wants, which is none. */
mxp_status mxp_gather_workspace(const struct mxp_gather_args *args, mxp_stream stream, size_t *bytes);

/** Copies row `indices[i]` of a contiguous f32 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_f32(const float *table, const int32_t *indices, float *out, int64_t table_rows, int64_t rows,
                          int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous f16 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_f16(const void *table, const int32_t *indices, void *out, int64_t table_rows, int64_t rows,
                          int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous bf16 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_bf16(const void *table, const int32_t *indices, void *out, int64_t table_rows, int64_t rows,
                           int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous f64 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_f64(const double *table, const int32_t *indices, double *out, int64_t table_rows, int64_t rows,
                          int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous e4m3 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_e4m3(const void *table, const int32_t *indices, void *out, int64_t table_rows, int64_t rows,
                           int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous e5m2 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_e5m2(const void *table, const int32_t *indices, void *out, int64_t table_rows, int64_t rows,
                           int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous e4m3fnuz table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_e4m3fnuz(const void *table, const int32_t *indices, void *out, int64_t table_rows, int64_t rows,
                               int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous u8 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_u8(const uint8_t *table, const int32_t *indices, uint8_t *out, int64_t table_rows, int64_t rows,
                         int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous i32 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_i32(const int32_t *table, const int32_t *indices, int32_t *out, int64_t table_rows, int64_t rows,
                          int64_t cols, mxp_stream stream);

/** Copies row `indices[i]` of a contiguous i64 table to row i of `out`, or zeros if the table has no such row. */
mxp_status mxp_gather_i64(const int64_t *table, const int32_t *indices, int64_t *out, int64_t table_rows, int64_t rows,
                          int64_t cols, mxp_stream stream);

/** For `mxp_scatter`: row `indices[i]` of `table`, if there is such a row, becomes row i of `x`. */
typedef struct mxp_scatter_args {
  size_t struct_size;
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  /** If two are equal, each element of their row comes from one of them, and on a GPU not always the same one. */
  const int32_t *indices;
  void *table;
  int64_t table_stride;
  int64_t table_rows;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_scatter_args;

/** Gives an `mxp_scatter_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_scatter_args_init(struct mxp_scatter_args *args, size_t size);

/** Copies rows into a table by index. An index outside the table writes nothing. `table` may overlap nothing. */
mxp_status mxp_scatter(const struct mxp_scatter_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_scatter` would run. Data pointers may be NULL. */
mxp_status mxp_scatter_solver(const struct mxp_scatter_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_scatter` wants, which is none. */
mxp_status mxp_scatter_workspace(const struct mxp_scatter_args *args, mxp_stream stream, size_t *bytes);

/** For `mxp_fill`. */
typedef struct mxp_fill_args {
  size_t struct_size;
  /** Any but e8m0. */
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  void *out;
  int64_t out_stride;
  /** A float type rounds it as `mxp_cast` does. Any other must hold it exactly. */
  double value;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_fill_args;

/** Gives an `mxp_fill_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_fill_args_init(struct mxp_fill_args *args, size_t size);

/** Sets every element of some rows to one value. */
mxp_status mxp_fill(const struct mxp_fill_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_fill` would run. Data pointers may be NULL. */
mxp_status mxp_fill_solver(const struct mxp_fill_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_fill` wants, which is none. */
mxp_status mxp_fill_workspace(const struct mxp_fill_args *args, mxp_stream stream, size_t *bytes);

/**
 * For `mxp_elementwise`: `out = scale * activation(x) * factor + addend`, in f32, and rounded to out's type once.
 *
 * Each operand is f32, f16 or bf16. An input's strides are a row's and a column's. Either may be 0, which broadcasts it
 * along that axis, and a column's is otherwise 1.
 */
typedef struct mxp_elementwise_args {
  size_t struct_size;
  mxp_dtype x_dtype;
  mxp_dtype factor_dtype;
  mxp_dtype addend_dtype;
  mxp_dtype out_dtype;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_strides[2];
  /** May be NULL. */
  const void *factor;
  int64_t factor_strides[2];
  /** May be NULL. */
  const void *addend;
  int64_t addend_strides[2];
  void *out;
  int64_t out_stride;
  mxp_activation activation;
  float scale;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_elementwise_args;

/**
 * Gives an `mxp_elementwise_args` its `struct_size` and its defaults. `scale` is 1. The rest are 0. `size` is
 * `sizeof *args`.
 */
mxp_status mxp_elementwise_args_init(struct mxp_elementwise_args *args, size_t size);

/**
 * Adds, multiplies, scales or activates, with broadcasting: `out = scale * activation(x) * factor + addend`. `out` may
 * be an input that is not broadcast and whose elements have the same size; it may overlap nothing else.
 */
mxp_status mxp_elementwise(const struct mxp_elementwise_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_elementwise` would run. Data pointers may be NULL. */
mxp_status mxp_elementwise_solver(const struct mxp_elementwise_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_elementwise` wants, which is none. */
mxp_status mxp_elementwise_workspace(const struct mxp_elementwise_args *args, mxp_stream stream, size_t *bytes);

/**
 * For `mxp_cast`: `y = x * scale`, in f32, or in f64 if either is that, rounded to nearest even. The 8-bit types
 * saturate, and u8 takes NaN as 0. `y` may be `x` if its elements have the same size.
 */
typedef struct mxp_cast_args {
  size_t struct_size;
  mxp_dtype x_dtype;
  mxp_dtype y_dtype;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  void *y;
  int64_t y_stride;
  /** NULL means 1. */
  const float *scale;
  /** Non-zero if `scale` points into the stream's memory. Otherwise it points into the host's, and is read at once. */
  int32_t scalars_in_stream_memory;
  /** Must be 0. */
  int32_t reserved;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_cast_args;

/** Gives an `mxp_cast_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_cast_args_init(struct mxp_cast_args *args, size_t size);

/**
 * Converts rows from one dtype to another, with an optional scale. `y` may be `x` if its elements have the same size;
 * it may overlap nothing else.
 */
mxp_status mxp_cast(const struct mxp_cast_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_cast` would run. Data pointers may be NULL. */
mxp_status mxp_cast_solver(const struct mxp_cast_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_cast` wants, which is none. */
mxp_status mxp_cast_workspace(const struct mxp_cast_args *args, mxp_stream stream, size_t *bytes);

/** Converts `n` adjacent f32 values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_f32(const float *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f32 values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_f16(const float *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f32 values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_bf16(const float *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f32 values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_f64(const float *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f32 values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_e4m3(const float *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f32 values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_e5m2(const float *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f32 values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_e4m3fnuz(const float *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f32 values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f32_u8(const float *x, uint8_t *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f16 values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f16_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent bf16 values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_bf16_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_f32(const double *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_f16(const double *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_bf16(const double *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_f64(const double *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_e4m3(const double *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_e5m2(const double *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_e4m3fnuz(const double *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent f64 values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_f64_u8(const double *x, uint8_t *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3 values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e5m2 values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e5m2_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_f32(const void *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_f16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_bf16(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_f64(const void *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_e4m3(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_e5m2(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_e4m3fnuz(const void *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent e4m3fnuz values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_e4m3fnuz_u8(const void *x, uint8_t *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to f32, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_f32(const uint8_t *x, float *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to f16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_f16(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to bf16, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_bf16(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to f64, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_f64(const uint8_t *x, double *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to e4m3, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_e4m3(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to e5m2, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_e5m2(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to e4m3fnuz, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_e4m3fnuz(const uint8_t *x, void *y, int64_t n, mxp_stream stream);

/** Converts `n` adjacent u8 values to u8, as `mxp_cast` does with no scale. */
mxp_status mxp_cast_u8_u8(const uint8_t *x, uint8_t *y, int64_t n, mxp_stream stream);

/* ==================================================================================================================
 * 19. Rotary position embedding
 *
 * RoPE of queries and keys, in place, from cos and sin that the caller computes, optionally after a QK-norm.
 * `mxp_cache_write` can apply both on the way to the cache instead.
 * ================================================================================================================== */

/** For `mxp_rope`: turns each pair (a, b) of a head into `(a * cos - b * sin, b * cos + a * sin)`, in place. */
typedef struct mxp_rope_args {
  size_t struct_size;
  mxp_dtype dtype;
  /** Of cos and sin: x's, or f32. */
  mxp_dtype table_dtype;
  /** Non-zero pairs elements 2i and 2i + 1. Otherwise i pairs with `i + width / 2`. */
  int32_t interleaved;
  /**
   * Non-zero computes in f32 and rounds once. Otherwise each product and then the sum is rounded to x's type, as
   * transformers does.
   */
  int32_t high_precision;
  int64_t tokens;
  int64_t head_dim;
  /** How many of a head's elements are rotated, from `offset` on, or 0 for all of those. */
  int64_t width;
  /** `[tokens, heads, head_dim]`, with the strides of the token and the head. */
  void *x;
  int64_t x_strides[2];
  int64_t heads;
  /** A second such tensor, if `k_heads` is not 0. */
  void *k;
  int64_t k_strides[2];
  int64_t k_heads;
  /** Rows of `width / 2` values: one for each token, or with `positions` `table_rows` of them. */
  const void *cos;
  const void *sin;
  int64_t table_stride;
  int64_t table_rows;
  /** NULL, or each token's row. Nothing is written for a token whose row the tables lack. */
  const int32_t *positions;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /** The first element of a head that is rotated. */
  int64_t offset;
  /** NULL, or a weight with which each head of x is first normalized, as `mxp_rms_norm` does it, and rounded. */
  const void *x_norm_weight;
  /** NULL, or the same for the heads of k, or for the keys of a cache write. */
  const void *k_norm_weight;
  /** How many of a head's first elements are normalized, or 0 for all. It is the weights' length. */
  int64_t norm_width;
  /** Of the weights: f32, or 0 for x's. */
  mxp_dtype norm_dtype;
  /** Added to the mean of the squares. */
  float norm_eps;
  /** Added in f32 to the weights: 1 for Gemma's `1 + weight`. */
  float norm_weight_offset;
  /** Non-zero negates sin. On a gradient, that is the rotation's backward pass. */
  int32_t inverse;
} mxp_rope_args;

/** Gives an `mxp_rope_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_rope_args_init(struct mxp_rope_args *args, size_t size);

/**
 * Applies rotary position embedding to every head of one or two tensors, in place. They may not overlap each other or
 * the tables.
 */
mxp_status mxp_rope(const struct mxp_rope_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_rope` would run. Data pointers may be NULL. */
mxp_status mxp_rope_solver(const struct mxp_rope_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_rope` wants, which is none. */
mxp_status mxp_rope_workspace(const struct mxp_rope_args *args, mxp_stream stream, size_t *bytes);

/**
 * RoPE in place on contiguous f32 `x[tokens, heads, head_dim]`, with half-split pairs. `cos` and `sin` are f32
 * `[tokens, head_dim / 2]`.
 */
mxp_status mxp_rope_f32(float *x, const float *cos, const float *sin, int64_t tokens, int64_t heads, int64_t head_dim,
                        int32_t high_precision, mxp_stream stream);

/**
 * RoPE in place on contiguous f16 `x[tokens, heads, head_dim]`, with half-split pairs. `cos` and `sin` are f16
 * `[tokens, head_dim / 2]`.
 */
mxp_status mxp_rope_f16(void *x, const void *cos, const void *sin, int64_t tokens, int64_t heads, int64_t head_dim,
                        int32_t high_precision, mxp_stream stream);

/**
 * RoPE in place on contiguous bf16 `x[tokens, heads, head_dim]`, with half-split pairs. `cos` and `sin` are bf16
 * `[tokens, head_dim / 2]`.
 */
mxp_status mxp_rope_bf16(void *x, const void *cos, const void *sin, int64_t tokens, int64_t heads, int64_t head_dim,
                         int32_t high_precision, mxp_stream stream);

/* ==================================================================================================================
 * 20. The paged KV cache
 *
 * `mxp_cache_write` fills a cache, `mxp_attention` reads it, and `mxp_cache_copy` moves its contents. Its strides give
 * its layout; docs/decoder.md has those of the usual ones.
 * ================================================================================================================== */

/**
 * A paged cache of keys and values. It owns nothing, and its pointers are into the memory of the stream that uses it.
 */
typedef struct mxp_kv_cache {
  size_t struct_size;
  /** The activations' type, or e4m3 or e5m2. `mxp_cache_copy` takes any. */
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t pages;
  /** A page's slots. */
  int64_t page_size;
  int64_t heads;
  int64_t head_dim;
  /** With the strides of the page, the head and the slot. */
  void *k;
  int64_t k_strides[3];
  /** 0 if a key's elements are adjacent. Otherwise they come in chunks of 16 bytes, this many elements apart. */
  int64_t k_chunk_stride;
  void *v;
  int64_t v_strides[3];
  /** For FP8: what a stored value is to be multiplied by. NULL means 1. */
  const float *k_scale;
  const float *v_scale;
  /**
   * The size of a value's head, or 0 for `head_dim`. Where the values are the first elements of the keys, give v the
   * pointer, the strides and the scale of k.
   */
  int64_t value_dim;
} mxp_kv_cache;

/** Sets an `mxp_kv_cache`'s `struct_size` to `size`, which is `sizeof *value`, and its other fields to 0. */
mxp_status mxp_kv_cache_init(struct mxp_kv_cache *value, size_t size);

/**
 * For `mxp_cache_write`: copies each token's keys and values to its slot. A token with no valid slot is skipped, and
 * two must not have the same one.
 */
typedef struct mxp_cache_write_args {
  size_t struct_size;
  /** Of k and v. */
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  const struct mxp_kv_cache *cache;
  int64_t tokens;
  /** `[tokens, cache->heads, cache->head_dim]`, with the strides of the token and the head. */
  const void *k;
  int64_t k_strides[2];
  /** The same with the cache's `value_dim`. NULL writes the keys alone, to a cache whose v is its k, or NULL. */
  const void *v;
  int64_t v_strides[2];
  /**
   * NULL, or a rotation of the same type, tokens and head size, with no `k`. Its x, the queries, is normalized and
   * rotated in place, and the keys on their way to the cache.
   */
  const struct mxp_rope_args *rope;
  /** NULL, or each token's `page * page_size + slot`. The next six fields are then not used. */
  const int32_t *slots;
  int64_t sequences;
  /** `[sequences, table_pages]`: position p of sequence s is in page `block_table[s][p / page_size]`. */
  const int32_t *block_table;
  int64_t block_table_stride;
  int64_t table_pages;
  /** `sequences + 1` rising values, where each sequence's tokens start. NULL gives each sequence one token. */
  const int32_t *cu_seqlens;
  /**
   * Each sequence's length with these tokens, which are its last. With `cu_seqlens`, NULL means that they are all of
   * it.
   */
  const int32_t *lengths;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_cache_write_args;

/** Gives an `mxp_cache_write_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_cache_write_args_init(struct mxp_cache_write_args *args, size_t size);

/**
 * Stores new tokens' keys and values in a paged cache, converting them if it is FP8, and optionally applies QK-norm and
 * RoPE on the way. Nothing that it writes may overlap another buffer.
 */
mxp_status mxp_cache_write(const struct mxp_cache_write_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_cache_write` would run. Data pointers may be NULL. */
mxp_status mxp_cache_write_solver(const struct mxp_cache_write_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_cache_write` wants, which is none. */
mxp_status mxp_cache_write_workspace(const struct mxp_cache_write_args *args, mxp_stream stream, size_t *bytes);

/**
 * Stores f32 keys and values in f32 caches, by `slots`, with no scales. `k` and `v` are `[tokens, heads, head_dim]`,
 * and the caches `[pages, heads, page_size, head_dim]`, all contiguous. `slots` has each token's
 * `page * page_size + slot`.
 */
mxp_status mxp_cache_write_f32_f32(const float *k, const float *v, const int32_t *slots, float *k_cache, float *v_cache,
                                   int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                   mxp_stream stream);

/**
 * Stores f32 keys and values in f16 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f32_f16(const float *k, const float *v, const int32_t *slots, void *k_cache, void *v_cache,
                                   int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                   mxp_stream stream);

/**
 * Stores f32 keys and values in bf16 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f32_bf16(const float *k, const float *v, const int32_t *slots, void *k_cache, void *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores f32 keys and values in e4m3 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f32_e4m3(const float *k, const float *v, const int32_t *slots, void *k_cache, void *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores f32 keys and values in e5m2 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f32_e5m2(const float *k, const float *v, const int32_t *slots, void *k_cache, void *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores f16 keys and values in f32 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f16_f32(const void *k, const void *v, const int32_t *slots, float *k_cache, float *v_cache,
                                   int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                   mxp_stream stream);

/**
 * Stores f16 keys and values in f16 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f16_f16(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                   int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                   mxp_stream stream);

/**
 * Stores f16 keys and values in bf16 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f16_bf16(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores f16 keys and values in e4m3 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f16_e4m3(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores f16 keys and values in e5m2 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_f16_e5m2(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores bf16 keys and values in f32 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_bf16_f32(const void *k, const void *v, const int32_t *slots, float *k_cache, float *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores bf16 keys and values in f16 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_bf16_f16(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                    int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                    mxp_stream stream);

/**
 * Stores bf16 keys and values in bf16 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_bf16_bf16(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                     int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                     mxp_stream stream);

/**
 * Stores bf16 keys and values in e4m3 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_bf16_e4m3(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                     int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                     mxp_stream stream);

/**
 * Stores bf16 keys and values in e5m2 caches, by `slots`, with no scales. `mxp_cache_write_f32_f32` explains the
 * arguments.
 */
mxp_status mxp_cache_write_bf16_e5m2(const void *k, const void *v, const int32_t *slots, void *k_cache, void *v_cache,
                                     int64_t tokens, int64_t heads, int64_t head_dim, int64_t pages, int64_t page_size,
                                     mxp_stream stream);

/**
 * For `mxp_cache_copy`: each sequence's copies take place in order, so one may overwrite what an earlier one has read.
 * No sequence may write what another reads or writes. A copy from or to a place that the cache lacks is skipped.
 */
typedef struct mxp_cache_copy_args {
  size_t struct_size;
  /** Of any type. If its v is its k, or NULL, the keys alone are copied. */
  const struct mxp_kv_cache *cache;
  int64_t sequences;
  /** Each sequence's. */
  int64_t copies;
  /** Contiguous `[sequences, copies]`. Each is `page * page_size + slot`, or with `whole_pages` a page. */
  const int32_t *sources;
  const int32_t *destinations;
  /** Non-zero copies pages, and not slots. */
  int32_t whole_pages;
  /** Must be 0. */
  int32_t reserved;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_cache_copy_args;

/**
 * Gives an `mxp_cache_copy_args` its `struct_size` and its defaults. `copies` is 1. The rest are 0. `size` is
 * `sizeof *args`.
 */
mxp_status mxp_cache_copy_args_init(struct mxp_cache_copy_args *args, size_t size);

/** Copies pages or slots within a paged cache, bit for bit. */
mxp_status mxp_cache_copy(const struct mxp_cache_copy_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_cache_copy` would run. Data pointers may be NULL. */
mxp_status mxp_cache_copy_solver(const struct mxp_cache_copy_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_cache_copy` wants, which is none. */
mxp_status mxp_cache_copy_workspace(const struct mxp_cache_copy_args *args, mxp_stream stream, size_t *bytes);

/* ==================================================================================================================
 * 21. Softmax attention
 *
 * The forward pass, for prefill and decoding: grouped-query heads, packed sequences or a paged cache, masks, biases and
 * FP8. docs/attention.md has the solvers and the accuracy.
 * ================================================================================================================== */

/** How FP8 attention treats the probabilities P: one of the `MXP_FP8_MODE_` constants. */
typedef int32_t mxp_fp8_mode;

/** Two passes over the keys. The normalized probabilities, times `scale_s`, are rounded to the inputs' type. */
#define MXP_FP8_MODE_STRICT 1

/** One pass. The solver chooses how to scale and round the probabilities. */
#define MXP_FP8_MODE_FAST 2

/**
 * For `mxp_attention`: `out = softmax(scale * q * k^T + bias, masked) * v`. Query i of a sequence has the position
 * `i + its keys - its queries`, so the last query lines up with the last key. A query that sees no key gives zeros.
 */
typedef struct mxp_attention_args {
  size_t struct_size;
  /** Of q, k and v: f32, f16, bf16, e4m3, e5m2 or e4m3fnuz. */
  mxp_dtype dtype;
  /** 0 for the same. FP8 may also give f16 or bf16. */
  mxp_dtype out_dtype;
  int64_t batch;
  /** A multiple of `kv_heads`. Query head h uses head `h / (q_heads / kv_heads)` of k and v. */
  int64_t q_heads;
  int64_t kv_heads;
  /** Each sequence's tokens, or where they are packed, those of all sequences. */
  int64_t q_length;
  int64_t kv_length;
  /** At most 2048. */
  int64_t head_dim;
  /** `[batch, heads, length, head_dim]`, with the strides of the batch, the head and the token. */
  const void *q;
  int64_t q_strides[3];
  const void *k;
  int64_t k_strides[3];
  const void *v;
  int64_t v_strides[3];
  void *out;
  int64_t out_strides[3];
  /**
   * NULL, or each query's log-sum-exp in natural units: contiguous `[batch, q_heads, q_length]`, or with packed queries
   * `[q_heads, q_length]`.
   */
  float *log_sum_exp;
  /** NULL, or in the same layout each query's largest score M, and `1 / sum(exp(score - M))`. */
  float *row_max;
  float *row_inverse_sum;
  /**
   * NULL, or `batch + 1` rising values: q and out are packed, their batch strides are not used, and sequence s has the
   * tokens from `cu_seqlens_q[s]` up to `cu_seqlens_q[s + 1]`.
   */
  const int32_t *cu_seqlens_q;
  /** NULL, or `batch + 1` rising values that pack k and v in that way. */
  const int32_t *cu_seqlens_kv;
  /** NULL, or how many of its keys each sequence has in use. Required with a cache. */
  const int32_t *kv_lengths;
  /**
   * 0, or a bound on the lengths that the three arrays above give. It plans the launch, and longer ones are cut to it.
   */
  int64_t max_q_length;
  int64_t max_kv_length;
  /** NULL, or a paged cache to read instead of k and v. Those, `kv_length` and `cu_seqlens_kv` are then left unset. */
  const struct mxp_kv_cache *cache;
  /** `[batch, table_pages]`, as for `mxp_cache_write`. The keys of a page that the cache lacks are masked. */
  const int32_t *block_table;
  int64_t block_table_stride;
  int64_t table_pages;
  /** In host memory. NULL means `1 / sqrt(head_dim)`. */
  const float *scale;
  /** If not 0, a query sees no key after its position. */
  int32_t causal;
  /** If not 0, a scaled score s becomes `softcap * tanh(s / softcap)`, before the bias. */
  float softcap;
  /** If not 0, how many keys a query sees up to its position, and from it on. Both count the position itself. */
  int64_t window_left;
  int64_t window_right;
  /**
   * NULL, or `[batch, q_heads, queries, keys]` with these strides, where the last two are the most that a sequence can
   * have.
   */
  const void *bias;
  int64_t bias_strides[4];
  /** f32, f16 or bf16 to add to the scores, or bool for a mask in which 0 hides a key. */
  mxp_dtype bias_dtype;
  /** The probability, below 1, that a key is dropped for a query. */
  float dropout;
  uint64_t dropout_seed;
  uint64_t dropout_offset;
  /** NULL, or a seed and an offset in the stream's memory, to use instead of those. */
  const uint64_t *dropout_state;
  /** NULL, or for each query head a slope: a score gains `slope * (key's position - query's position)`. */
  const float *alibi_slopes;
  /** NULL, or for each query head a score that joins the softmax and has no value. */
  const float *sinks;
  /** Required for FP8. This and the next eight pointers are for FP8 alone. */
  mxp_fp8_mode fp8_mode;
  /** Must be 0. */
  int32_t reserved;
  /** In the stream's memory: one value each, unless the first three are given strides. NULL means 1. */
  const float *descale_q;
  const float *descale_k;
  const float *descale_v;
  const float *descale_s;
  const float *scale_s;
  const float *scale_o;
  /**
   * NULL, or set to the largest probability, before dropout and `scale_s`, and the largest magnitude of the output,
   * before `scale_o`.
   */
  float *amax_s;
  float *amax_o;
  /** Scratch memory, which `mxp_attention_workspace` sizes. May be NULL. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /**
   * The size of a head of v and of out, at most 2048, or 0 for `head_dim`. Where the values are the first elements of
   * the keys, give v the pointer and the strides of k.
   */
  int64_t value_dim;
  /**
   * NULL, or `tree_words` words for each query: contiguous `[batch, q_length, tree_words]`, or with packed queries
   * `[q_length, tree_words]`. With P = keys - queries, a query sees the keys below P, and key `P + j` if bit `j % 32`
   * of its word `j / 32` is set. That replaces `causal` and `window_right`, and the position of query i and of key
   * `P + i` becomes `P + max(the bits set for i, 1) - 1`. Bits past a sequence's queries are ignored, and so is the
   * mask of a sequence of more than `32 * tree_words` queries.
   */
  const uint32_t *tree_mask;
  int64_t tree_words;
  /** The strides of the sequence and the KV head in `descale_q`, `descale_k` and `descale_v`. 0 broadcasts. */
  int64_t descale_q_strides[2];
  int64_t descale_k_strides[2];
  int64_t descale_v_strides[2];
  /**
   * If not 0, a query at position p sees only keys at a position k with `k / attention_chunk == p / attention_chunk`,
   * and none if p is negative. The other masks still apply.
   */
  int64_t attention_chunk;
  /** The stride of the sequence in `alibi_slopes`. 0 broadcasts. */
  int64_t alibi_batch_stride;
  /** If not 0, a score gains `-slope * |key's position - query's position|` instead. */
  int32_t alibi_symmetric;
  /**
   * If not 0, a token's output has the same bits in prefill, whole or in chunks, and in decoding: in any batch, paged
   * or not, and with any workspace. The types, head sizes, options, alignment and device must be the same, and there
   * can be no dropout.
   */
  int32_t batch_invariant;
} mxp_attention_args;

/** Gives an `mxp_attention_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_attention_args_init(struct mxp_attention_args *args, size_t size);

/** Softmax attention, forward. No output may overlap anything. */
mxp_status mxp_attention(const struct mxp_attention_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_attention` would run. Data pointers may be NULL. */
mxp_status mxp_attention_solver(const struct mxp_attention_args *args, mxp_stream stream, const char **name);

/**
 * Gives the workspace that serves this `mxp_attention` and any smaller one best. It holds the schedule of a ragged
 * batch, lets long contexts be split across blocks (split-KV), and holds the copies that Hopper's solvers make of some
 * FP8 and unaligned inputs. A cache is never copied.
 */
mxp_status mxp_attention_workspace(const struct mxp_attention_args *args, mxp_stream stream, size_t *bytes);

/** Softmax attention on contiguous f32 `[batch, heads, length, head_dim]` buffers. `workspace` may be NULL. */
mxp_status mxp_attention_f32(const float *q, const float *k, const float *v, float *out, int64_t batch, int64_t q_heads,
                             int64_t kv_heads, int64_t q_length, int64_t kv_length, int64_t head_dim, float scale,
                             int32_t causal, void *workspace, size_t workspace_bytes, mxp_stream stream);

/** Softmax attention on contiguous f16 `[batch, heads, length, head_dim]` buffers. `workspace` may be NULL. */
mxp_status mxp_attention_f16(const void *q, const void *k, const void *v, void *out, int64_t batch, int64_t q_heads,
                             int64_t kv_heads, int64_t q_length, int64_t kv_length, int64_t head_dim, float scale,
                             int32_t causal, void *workspace, size_t workspace_bytes, mxp_stream stream);

/** Softmax attention on contiguous bf16 `[batch, heads, length, head_dim]` buffers. `workspace` may be NULL. */
mxp_status mxp_attention_bf16(const void *q, const void *k, const void *v, void *out, int64_t batch, int64_t q_heads,
                              int64_t kv_heads, int64_t q_length, int64_t kv_length, int64_t head_dim, float scale,
                              int32_t causal, void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * Softmax attention on contiguous e4m3 `[batch, heads, length, head_dim]` buffers, in strict mode if `strict` is not 0
 * and otherwise in fast mode. `scales` is `{descale_q, descale_k, descale_v, descale_s, scale_s, scale_o}`, or NULL for
 * ones, and `amax` is `{amax_s, amax_o}` or NULL. Both are in the stream's memory. Hopper's kernels may need the
 * workspace that `mxp_attention_workspace` states.
 */
mxp_status mxp_attention_e4m3(const void *q, const void *k, const void *v, void *out, const float *scales, float *amax,
                              int64_t batch, int64_t q_heads, int64_t kv_heads, int64_t q_length, int64_t kv_length,
                              int64_t head_dim, float scale, int32_t causal, int32_t strict, void *workspace,
                              size_t workspace_bytes, mxp_stream stream);

/* ==================================================================================================================
 * 22. Softmax attention's gradients
 *
 * The backward pass of `mxp_attention`, which recomputes the probabilities from the log-sum-exp that the forward pass
 * kept. docs/attention_backward.md has the solvers and the accuracy.
 * ================================================================================================================== */

/**
 * For `mxp_attention_backward`. Each gradient has its tensor's type and shape, and strides of its own: those of the
 * batch, the head and the token. Those that are written may be NULL.
 */
typedef struct mxp_attention_backward_args {
  size_t struct_size;
  /**
   * As `mxp_attention` ran with it, `out` and `log_sum_exp` included: in f32, f16 or bf16, with no cache and no tree
   * mask. Its `row_max`, `row_inverse_sum`, workspace and solver are not used.
   */
  const struct mxp_attention_args *forward;
  const void *grad_out;
  int64_t grad_out_strides[3];
  /** A query that sees no key, a key that no query sees, and a token that no sequence uses get zeros. */
  void *grad_q;
  int64_t grad_q_strides[3];
  void *grad_k;
  int64_t grad_k_strides[3];
  void *grad_v;
  int64_t grad_v_strides[3];
  /** A value for each query head. It must be NULL if there are no sinks. */
  float *grad_sinks;
  /** Required: scratch memory, which `mxp_attention_backward_workspace` sizes. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_attention_backward_args;

/**
 * Gives an `mxp_attention_backward_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`.
 */
mxp_status mxp_attention_backward_args_init(struct mxp_attention_backward_args *args, size_t size);

/**
 * Attention's gradients for q, k, v and the sinks, from that of `out`. They have the same bits at every run. No output
 * may overlap anything.
 */
mxp_status mxp_attention_backward(const struct mxp_attention_backward_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_attention_backward` would run. Data pointers may be NULL. */
mxp_status mxp_attention_backward_solver(const struct mxp_attention_backward_args *args, mxp_stream stream,
                                         const char **name);

/**
 * Gives the workspace that this `mxp_attention_backward` needs: 8 bytes for each query of each head, and a few more.
 */
mxp_status mxp_attention_backward_workspace(const struct mxp_attention_backward_args *args, mxp_stream stream,
                                            size_t *bytes);

/* ==================================================================================================================
 * 23. Merging attention states
 *
 * A state is `mxp_attention`'s out and `log_sum_exp`. Those of the same queries over disjoint keys merge into the state
 * over all of them, as a shared prefix or keys spread over several GPUs need.
 * ================================================================================================================== */

/**
 * For `mxp_attention_merge`: `L = log(sum(exp(L_i)))` and `out = sum(exp(L_i - L) * x_i)`. A state whose log-sum-exp is
 * infinite saw no key, and its values do not matter. If none saw any, the result is zeros and -infinity.
 */
typedef struct mxp_attention_merge_args {
  size_t struct_size;
  /** Of x, other and out: f32, f16 or bf16. */
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t parts;
  int64_t batch;
  int64_t heads;
  int64_t length;
  int64_t value_dim;
  /** `[parts, batch, heads, length, value_dim]`, with the strides of the first four axes. */
  const void *x;
  int64_t x_strides[4];
  /** `[parts, batch, heads, length]`, in natural units. */
  const float *x_log_sum_exp;
  int64_t x_log_sum_exp_strides[4];
  /** NULL, or one more state, which has no axis of parts. */
  const void *other;
  int64_t other_strides[3];
  /** Required with `other`. */
  const float *other_log_sum_exp;
  int64_t other_log_sum_exp_strides[3];
  void *out;
  int64_t out_strides[3];
  /** NULL, or the merged state's. */
  float *log_sum_exp;
  int64_t log_sum_exp_strides[3];
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_attention_merge_args;

/**
 * Gives an `mxp_attention_merge_args` its `struct_size` and its defaults. `parts` and `batch` are 1. The rest are 0.
 * `size` is `sizeof *args`.
 */
mxp_status mxp_attention_merge_args_init(struct mxp_attention_merge_args *args, size_t size);

/**
 * Merges attention states over disjoint keys. `out` may be `other`, and `log_sum_exp` may be `other_log_sum_exp`; an
 * output may overlap nothing else.
 */
mxp_status mxp_attention_merge(const struct mxp_attention_merge_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_attention_merge` would run. Data pointers may be NULL. */
mxp_status mxp_attention_merge_solver(const struct mxp_attention_merge_args *args, mxp_stream stream,
                                      const char **name);

/** Gives the workspace that `mxp_attention_merge` wants, which is none. */
mxp_status mxp_attention_merge_workspace(const struct mxp_attention_merge_args *args, mxp_stream stream, size_t *bytes);

/* ==================================================================================================================
 * 24. Causal linear attention
 *
 * The causal dot product of linear transformers, forward and backward, with a recurrent state that carries a sequence
 * from one call to the next. docs/causal.md has the solvers and the accuracy.
 * ================================================================================================================== */

/**
 * For `mxp_causal_dot_product`: token by token, `state += k * v^T` and then `out = state^T * q`, with no scaling.
 *
 * Each `_strides` holds those of the batch, the head and the token; a token's values are adjacent. The state and the
 * sums are contiguous, in f32, or in f64 for f64.
 */
typedef struct mxp_causal_dot_product_args {
  size_t struct_size;
  /** f32, f16, bf16 or f64. */
  mxp_dtype dtype;
  /** Non-zero applies elu + 1 to q and k, keeps `sums += k` too, and divides the output by `q . sums + eps`. */
  int32_t normalized;
  int64_t batch;
  int64_t heads;
  /** Each sequence's tokens, or with `cu_seqlens` those of all. */
  int64_t length;
  /** The width of q and k, up to 1024. */
  int64_t key_dim;
  /** The width of v and the output, up to 1024. */
  int64_t value_dim;
  const void *q;
  int64_t q_strides[3];
  const void *k;
  int64_t k_strides[3];
  const void *v;
  int64_t v_strides[3];
  /** May be NULL if only the state is wanted. */
  void *out;
  int64_t out_strides[3];
  /** `[batch, heads, key_dim, value_dim]`, or NULL to start from zeros. */
  const void *state_in;
  /** NULL, or the state after the last token. It may be `state_in`. */
  void *state_out;
  /** Likewise for the normalized form's `[batch, heads, key_dim]` sums. */
  const void *sums_in;
  void *sums_out;
  /**
   * NULL, or `batch + 1` values in the stream's memory: sequence s has the tokens from `cu_seqlens[s]` up to
   * `cu_seqlens[s + 1]`, clamped to `length`. Batch strides are then ignored. A token of no sequence is not written.
   */
  const int32_t *cu_seqlens;
  /** With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them. */
  int64_t max_length;
  /** NULL, or a value for each sequence in the stream's memory. Its keys and values from there on count as zeros. */
  const int32_t *key_lengths;
  /** In host memory. NULL means 1e-6. */
  const double *eps;
  /** Scratch memory, which `mxp_causal_dot_product_workspace` sizes. May be NULL. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /** Of the output and its gradient. 0 means `dtype`; with f16 or bf16 it may also be f32. */
  mxp_dtype out_dtype;
  /** Must be 0. */
  int32_t reserved;
} mxp_causal_dot_product_args;

/**
 * Gives an `mxp_causal_dot_product_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`.
 */
mxp_status mxp_causal_dot_product_args_init(struct mxp_causal_dot_product_args *args, size_t size);

/**
 * Linear attention with a causal mask. No output may overlap anything, except that the state may be updated in place.
 */
mxp_status mxp_causal_dot_product(const struct mxp_causal_dot_product_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_causal_dot_product` would run. Data pointers may be NULL. */
mxp_status mxp_causal_dot_product_solver(const struct mxp_causal_dot_product_args *args, mxp_stream stream,
                                         const char **name);

/**
 * Gives the workspace that serves this `mxp_causal_dot_product` and any smaller one best. It lets a few long sequences
 * run in segments.
 */
mxp_status mxp_causal_dot_product_workspace(const struct mxp_causal_dot_product_args *args, mxp_stream stream,
                                            size_t *bytes);

/**
 * `out[l] = sum over j <= l of (q[l] . k[j]) * v[j]`, on contiguous f32 `[batch, heads, length, dim]` buffers.
 * `workspace` may be NULL.
 */
mxp_status mxp_causal_dot_product_f32(const float *q, const float *k, const float *v, float *out, int64_t batch,
                                      int64_t heads, int64_t length, int64_t key_dim, int64_t value_dim,
                                      void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * `out[l] = sum over j <= l of (q[l] . k[j]) * v[j]`, on contiguous f16 `[batch, heads, length, dim]` buffers.
 * `workspace` may be NULL.
 */
mxp_status mxp_causal_dot_product_f16(const void *q, const void *k, const void *v, void *out, int64_t batch,
                                      int64_t heads, int64_t length, int64_t key_dim, int64_t value_dim,
                                      void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * `out[l] = sum over j <= l of (q[l] . k[j]) * v[j]`, on contiguous bf16 `[batch, heads, length, dim]` buffers.
 * `workspace` may be NULL.
 */
mxp_status mxp_causal_dot_product_bf16(const void *q, const void *k, const void *v, void *out, int64_t batch,
                                       int64_t heads, int64_t length, int64_t key_dim, int64_t value_dim,
                                       void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * `out[l] = sum over j <= l of (q[l] . k[j]) * v[j]`, on contiguous f64 `[batch, heads, length, dim]` buffers.
 * `workspace` may be NULL.
 */
mxp_status mxp_causal_dot_product_f64(const double *q, const double *k, const double *v, double *out, int64_t batch,
                                      int64_t heads, int64_t length, int64_t key_dim, int64_t value_dim,
                                      void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * For `mxp_causal_dot_product_backward`. Each gradient has the shape of its buffer, and by default its type. One that
 * is read may be NULL for zeros, and one that is written may be NULL if it is not wanted.
 */
typedef struct mxp_causal_dot_product_backward_args {
  size_t struct_size;
  /** The inputs, the workspace and the solver. Its outputs are not used. */
  const struct mxp_causal_dot_product_args *forward;
  const void *grad_out;
  int64_t grad_out_strides[3];
  const void *grad_state_out;
  const void *grad_sums_out;
  void *grad_q;
  int64_t grad_q_strides[3];
  void *grad_k;
  int64_t grad_k_strides[3];
  void *grad_v;
  int64_t grad_v_strides[3];
  void *grad_state_in;
  void *grad_sums_in;
  /** Of the gradients of q, k and v. 0 means their type; with f16 or bf16 it may also be f32. */
  mxp_dtype grad_dtype;
  /** Must be 0. */
  int32_t reserved;
} mxp_causal_dot_product_backward_args;

/**
 * Gives an `mxp_causal_dot_product_backward_args` its `struct_size`, and sets its other fields to 0. `size` is
 * `sizeof *args`.
 */
mxp_status mxp_causal_dot_product_backward_args_init(struct mxp_causal_dot_product_backward_args *args, size_t size);

/** The gradients of `mxp_causal_dot_product`, from its inputs alone. No output may overlap anything. */
mxp_status mxp_causal_dot_product_backward(const struct mxp_causal_dot_product_backward_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_causal_dot_product_backward` would run. Data pointers may be NULL. */
mxp_status mxp_causal_dot_product_backward_solver(const struct mxp_causal_dot_product_backward_args *args,
                                                  mxp_stream stream, const char **name);

/**
 * Gives the workspace that serves `mxp_causal_dot_product_backward` best. The normalized form cannot do without a part
 * of it: 8 bytes for each token of each head, or 16 in f64, and 128 more.
 */
mxp_status mxp_causal_dot_product_backward_workspace(const struct mxp_causal_dot_product_backward_args *args,
                                                     mxp_stream stream, size_t *bytes);

/**
 * The gradients of `mxp_causal_dot_product_f32`, on contiguous f32 buffers. Any gradient may be NULL, as may
 * `workspace`.
 */
mxp_status mxp_causal_dot_product_backward_f32(const float *q, const float *k, const float *v, const float *grad_out,
                                               float *grad_q, float *grad_k, float *grad_v, int64_t batch,
                                               int64_t heads, int64_t length, int64_t key_dim, int64_t value_dim,
                                               void *workspace, size_t workspace_bytes, mxp_stream stream);

/**
 * The gradients of `mxp_causal_dot_product_f16`, on contiguous f16 buffers. Any gradient may be NULL, as may
 * `workspace`.
 */
mxp_status mxp_causal_dot_product_backward_f16(const void *q, const void *k, const void *v, const void *grad_out,
                                               void *grad_q, void *grad_k, void *grad_v, int64_t batch, int64_t heads,
                                               int64_t length, int64_t key_dim, int64_t value_dim, void *workspace,
                                               size_t workspace_bytes, mxp_stream stream);

/**
 * The gradients of `mxp_causal_dot_product_bf16`, on contiguous bf16 buffers. Any gradient may be NULL, as may
 * `workspace`.
 */
mxp_status mxp_causal_dot_product_backward_bf16(const void *q, const void *k, const void *v, const void *grad_out,
                                                void *grad_q, void *grad_k, void *grad_v, int64_t batch, int64_t heads,
                                                int64_t length, int64_t key_dim, int64_t value_dim, void *workspace,
                                                size_t workspace_bytes, mxp_stream stream);

/**
 * The gradients of `mxp_causal_dot_product_f64`, on contiguous f64 buffers. Any gradient may be NULL, as may
 * `workspace`.
 */
mxp_status mxp_causal_dot_product_backward_f64(const double *q, const double *k, const double *v,
                                               const double *grad_out, double *grad_q, double *grad_k, double *grad_v,
                                               int64_t batch, int64_t heads, int64_t length, int64_t key_dim,
                                               int64_t value_dim, void *workspace, size_t workspace_bytes,
                                               mxp_stream stream);

/* ==================================================================================================================
 * 25. The gated delta rule
 *
 * The linear-attention layer of hybrid models such as Qwen3-Next and Kimi Linear: a short causal convolution, and then
 * the rule. Both keep each sequence's state in a pool. docs/delta.md has the solvers and the accuracy.
 * ================================================================================================================== */

/**
 * The recurrent states of many sequences, one in each slot. A sequence starts from its slot and leaves its last state
 * there. An empty sequence writes nothing. No two sequences of a call may share a slot.
 */
typedef struct mxp_state_pool {
  size_t struct_size;
  /** Each slot is contiguous. The operation gives its shape and type. */
  void *states;
  int64_t slots;
  int64_t slot_stride;
  /**
   * Each sequence's slot, in the stream's memory. A sequence whose slot is negative or out of range is padding: its
   * output is zeros, and it writes no state. NULL gives sequence s slot s.
   */
  const int32_t *indices;
  /**
   * A byte for each sequence, in the stream's memory. At 0 the sequence starts from zeros, and its slot is not read.
   * NULL means that all have a state.
   */
  const uint8_t *has_state;
  /**
   * For speculative decoding: NULL, or a slot for each token, in the stream's memory, as `[batch, length]` or with
   * `cu_seqlens` as `[length]`. The state after each token then goes there, unless that slot is negative or out of
   * range, and to no other slot. One of them may be the slot that the sequence starts from.
   */
  const int32_t *token_indices;
} mxp_state_pool;

/** Sets an `mxp_state_pool`'s `struct_size` to `size`, which is `sizeof *pool`, and its other fields to 0. */
mxp_status mxp_state_pool_init(struct mxp_state_pool *pool, size_t size);

/** How many log-decays a token has: one of the `MXP_STATE_DECAY_PER_` constants, or 0 for none. */
typedef int32_t mxp_state_decay;

/** One for each value head, as in Gated DeltaNet. */
#define MXP_STATE_DECAY_PER_HEAD 1

/** `key_dim` for each value head, as in Kimi Delta Attention. */
#define MXP_STATE_DECAY_PER_CHANNEL 2

/** What makes a log-decay of an element x of `g`: one of the `MXP_DECAY_ACTIVATION_` constants, or 0 if x is one. */
typedef int32_t mxp_decay_activation;

/** `-exp(a_log) * softplus(x + dt_bias)`. */
#define MXP_DECAY_ACTIVATION_SOFTPLUS 1

/** `decay_bound * sigmoid(exp(a_log) * (x + dt_bias))`. */
#define MXP_DECAY_ACTIVATION_SIGMOID 2

/**
 * For `mxp_gated_delta_rule`. Each value head has an f32 state S of `[key_dim, value_dim]`. Token by token,
 * `S = diag(exp(g)) * S`, `delta = beta * (v - S^T * k)`, `S += k * delta^T` and `out = scale * S^T * q`.
 *
 * Each `_strides` holds those of the batch, the head and the token; a head's values are adjacent.
 */
typedef struct mxp_gated_delta_rule_args {
  size_t struct_size;
  /** Of q, k, v and the output: f32, f16 or bf16. */
  mxp_dtype dtype;
  /** Non-zero first divides each head of q and of k by `sqrt(sum of its squares + 1e-6)`. */
  int32_t normalize_qk;
  int64_t batch;
  /** Each sequence's tokens, or with `cu_seqlens` those of all. */
  int64_t length;
  /** Of q and k. Value head h uses key head `h / (value_heads / key_heads)`. */
  int64_t key_heads;
  /** Of v, g, beta, the output and the state: a multiple of `key_heads`. */
  int64_t value_heads;
  /** The width of q and k, up to 256. */
  int64_t key_dim;
  /** The width of v and the output, up to 1024. */
  int64_t value_dim;
  const void *q;
  int64_t q_strides[3];
  const void *k;
  int64_t k_strides[3];
  const void *v;
  int64_t v_strides[3];
  void *out;
  int64_t out_strides[3];
  /** In host memory. NULL means `1 / sqrt(key_dim)`. */
  const float *scale;
  /** The log-decays, which are at most 0, or what `decay_activation` makes them of. One below -30 counts as -30. */
  const void *g;
  int64_t g_strides[3];
  /** f32, f16 or bf16. 0 means `dtype`. */
  mxp_dtype g_dtype;
  mxp_state_decay decay;
  mxp_decay_activation decay_activation;
  /** For `MXP_DECAY_ACTIVATION_SIGMOID`: the least log-decay, such as -5. */
  float decay_bound;
  /** For the activation: a value for each value head, in the stream's memory. NULL means zeros. */
  const float *a_log;
  /** The same, but with one for each of a token's log-decays. */
  const float *dt_bias;
  /** One for each value head of each token. */
  const void *beta;
  int64_t beta_strides[3];
  /** f32, f16 or bf16. 0 means `dtype`. */
  mxp_dtype beta_dtype;
  /** Non-zero first applies the sigmoid to `beta`. */
  int32_t beta_sigmoid;
  /** Non-zero gives gated linear attention: `delta = v`, and `beta` is not used. */
  int32_t no_delta;
  /** Must be 0. */
  int32_t reserved;
  /** A slot is `[value_heads, key_dim, value_dim]` in f32. NULL starts from zeros, and keeps no state. */
  const struct mxp_state_pool *pool;
  /**
   * NULL, or `batch + 1` rising values in the stream's memory: sequence s has the tokens from `cu_seqlens[s]` up to
   * `cu_seqlens[s + 1]`, clamped to `length`. Batch strides are then ignored. A token of no sequence is not written.
   */
  const int32_t *cu_seqlens;
  /** With `cu_seqlens`: 0, or a bound on each sequence's tokens, which plans the launch and clamps them. */
  int64_t max_length;
  /** Scratch memory, which `mxp_gated_delta_rule_workspace` sizes. May be NULL. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_gated_delta_rule_args;

/**
 * Gives an `mxp_gated_delta_rule_args` its `struct_size` and its defaults. `decay` is `MXP_STATE_DECAY_PER_HEAD`. The
 * rest are 0. `size` is `sizeof *args`.
 */
mxp_status mxp_gated_delta_rule_args_init(struct mxp_gated_delta_rule_args *args, size_t size);

/** The gated delta rule, for prefill and for decoding. Neither the output nor the pool may overlap anything. */
mxp_status mxp_gated_delta_rule(const struct mxp_gated_delta_rule_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_gated_delta_rule` would run. Data pointers may be NULL. */
mxp_status mxp_gated_delta_rule_solver(const struct mxp_gated_delta_rule_args *args, mxp_stream stream,
                                       const char **name);

/**
 * Gives the workspace that best serves this `mxp_gated_delta_rule`, and any with fewer sequences, tokens or heads. With
 * less, a GPU takes the tokens one at a time, which suits only decoding.
 */
mxp_status mxp_gated_delta_rule_workspace(const struct mxp_gated_delta_rule_args *args, mxp_stream stream,
                                          size_t *bytes);

/**
 * For `mxp_causal_conv1d`: `y[t, c] = activation(bias[c] + sum over j of weight[c, j] * x[t - width + 1 + j, c])`.
 *
 * Each `_strides` holds those of the batch and the token; a token's channels are adjacent.
 */
typedef struct mxp_causal_conv1d_args {
  size_t struct_size;
  /** Of every buffer and of the state: f32, f16 or bf16. */
  mxp_dtype dtype;
  /** 0 or `MXP_ACTIVATION_SILU`. */
  mxp_activation activation;
  int64_t batch;
  /** Each sequence's tokens, or with `cu_seqlens` those of all. */
  int64_t length;
  int64_t channels;
  /** From 1 to 4. */
  int64_t width;
  const void *x;
  int64_t x_strides[2];
  /** `[channels, width]`. */
  const void *weight;
  /** NULL, or `[channels]`. */
  const void *bias;
  void *y;
  int64_t y_strides[2];
  /** A slot is `[channels, width - 1]`: the last inputs, oldest first. NULL starts from zeros, and keeps no state. */
  const struct mxp_state_pool *pool;
  /** As for `mxp_gated_delta_rule`. */
  const int32_t *cu_seqlens;
  int64_t max_length;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_causal_conv1d_args;

/** Gives an `mxp_causal_conv1d_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_causal_conv1d_args_init(struct mxp_causal_conv1d_args *args, size_t size);

/**
 * A short depthwise convolution over each channel's latest tokens, for prefill and for decoding. Neither `y` nor the
 * pool may overlap anything.
 */
mxp_status mxp_causal_conv1d(const struct mxp_causal_conv1d_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_causal_conv1d` would run. Data pointers may be NULL. */
mxp_status mxp_causal_conv1d_solver(const struct mxp_causal_conv1d_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_causal_conv1d` wants, which is none. */
mxp_status mxp_causal_conv1d_workspace(const struct mxp_causal_conv1d_args *args, mxp_stream stream, size_t *bytes);

/* ==================================================================================================================
 * 26. Argmax and expert routing
 *
 * A mixture-of-experts layer is `mxp_route`, `mxp_expert_sort`, `mxp_gather`, a grouped GEMM or quantized matmul, and
 * `mxp_combine`. The host reads nothing in between. docs/experts.md goes through it.
 * ================================================================================================================== */

/**
 * For `mxp_argmax`: each row's largest value and its index. Ties go to the lowest, and NaN is never chosen over a
 * number.
 */
typedef struct mxp_argmax_args {
  size_t struct_size;
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t rows;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  int32_t *indices;
  /** In x's type. May be NULL. */
  void *values;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_argmax_args;

/** Gives an `mxp_argmax_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_argmax_args_init(struct mxp_argmax_args *args, size_t size);

/** Finds each row's largest value and its index, as for greedy decoding. No output may overlap anything. */
mxp_status mxp_argmax(const struct mxp_argmax_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_argmax` would run. Data pointers may be NULL. */
mxp_status mxp_argmax_solver(const struct mxp_argmax_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_argmax` wants, which is none. */
mxp_status mxp_argmax_workspace(const struct mxp_argmax_args *args, mxp_stream stream, size_t *bytes);

/** Finds the largest value of each contiguous f32 row, and its index. `values` may be NULL. */
mxp_status mxp_argmax_f32(const float *x, int32_t *indices, float *values, int64_t rows, int64_t cols,
                          mxp_stream stream);

/** Finds the largest value of each contiguous f16 row, and its index. `values` may be NULL. */
mxp_status mxp_argmax_f16(const void *x, int32_t *indices, void *values, int64_t rows, int64_t cols, mxp_stream stream);

/** Finds the largest value of each contiguous bf16 row, and its index. `values` may be NULL. */
mxp_status mxp_argmax_bf16(const void *x, int32_t *indices, void *values, int64_t rows, int64_t cols,
                           mxp_stream stream);

/** How a router's logits become weights: one of the `MXP_SCORING_` constants. */
typedef int32_t mxp_scoring;

/** A softmax over all of a token's logits. */
#define MXP_SCORING_SOFTMAX 1

/** The sigmoid of each logit by itself. */
#define MXP_SCORING_SIGMOID 2

/**
 * For `mxp_route`: each token's k best experts, best first. They rank by their logits, or with `selection_bias` by
 * their scores plus that. Ties go to the lowest index, and NaN comes last.
 */
typedef struct mxp_route_args {
  size_t struct_size;
  mxp_dtype dtype;
  mxp_scoring scoring;
  /** Non-zero makes each token's weights add up to 1. */
  int32_t renormalize;
  /** Must be 0. */
  int32_t reserved;
  int64_t tokens;
  int64_t experts;
  int64_t k;
  const void *logits;
  int64_t logits_stride;
  /** `[tokens, k]`: the experts. */
  int32_t *choices;
  /** `[tokens, k]`, or NULL. */
  float *weights;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /** NULL, or for each expert what is added to its score for the choice. It never enters the weights. */
  const float *selection_bias;
  /** 0, or the number of equal runs that the experts form, at most 32. */
  int64_t groups;
  /** The number of groups, the best ones, from which a token chooses. It is 0 if `groups` is. */
  int64_t top_groups;
  /** A group ranks by the sum of this many of its best biased scores: 2 as in DeepSeek-V3, or 1. 0 means 2. */
  int32_t group_terms;
  /** Multiplies the weights, last. 0 means 1. */
  float scale;
  /** NULL, or as `mxp_expert_sort` would write it from `choices`. */
  int32_t *row_ends;
  /** NULL, or as `mxp_expert_sort` would write it. */
  int32_t *row_pairs;
  /** NULL, or as `mxp_expert_sort` would write it. */
  int32_t *row_tokens;
  /** NULL, or as `mxp_expert_sort` would write it. */
  int32_t *pair_rows;
} mxp_route_args;

/**
 * Gives an `mxp_route_args` its `struct_size` and its defaults. `scoring` is `MXP_SCORING_SOFTMAX`. The rest are 0.
 * `size` is `sizeof *args`.
 */
mxp_status mxp_route_args_init(struct mxp_route_args *args, size_t size);

/**
 * Chooses each token's top k experts from a router's logits, and gives their weights. It can also sort the choices by
 * expert. No output may overlap anything.
 */
mxp_status mxp_route(const struct mxp_route_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_route` would run. Data pointers may be NULL. */
mxp_status mxp_route_solver(const struct mxp_route_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_route` wants, which is none. */
mxp_status mxp_route_workspace(const struct mxp_route_args *args, mxp_stream stream, size_t *bytes);

/** Chooses each token's top `k` experts from contiguous f32 `logits[tokens, experts]`, with softmax weights. */
mxp_status mxp_route_f32(const float *logits, int32_t *choices, float *weights, int64_t tokens, int64_t experts,
                         int64_t k, int32_t renormalize, mxp_stream stream);

/** Chooses each token's top `k` experts from contiguous f16 `logits[tokens, experts]`, with softmax weights. */
mxp_status mxp_route_f16(const void *logits, int32_t *choices, float *weights, int64_t tokens, int64_t experts,
                         int64_t k, int32_t renormalize, mxp_stream stream);

/** Chooses each token's top `k` experts from contiguous bf16 `logits[tokens, experts]`, with softmax weights. */
mxp_status mxp_route_bf16(const void *logits, int32_t *choices, float *weights, int64_t tokens, int64_t experts,
                          int64_t k, int32_t renormalize, mxp_stream stream);

/**
 * For `mxp_expert_sort`: gives each pair of a token and a choice a row, in the order of the experts and then of the
 * pairs. Pairs whose expert does not exist come after the last end. Any output may be NULL.
 */
typedef struct mxp_expert_sort_args {
  size_t struct_size;
  int64_t tokens;
  int64_t experts;
  int64_t k;
  /** `[tokens, k]`. */
  const int32_t *choices;
  /** For each expert: the end of its rows, as the grouped GEMM and the quantized matmul take them. */
  int32_t *row_ends;
  /** For each row: its pair, `token * k + choice`. */
  int32_t *row_pairs;
  /** For each row: its token, for `mxp_gather`, or -1 if it has no expert. */
  int32_t *row_tokens;
  /** For each pair: its row, for `mxp_combine`, or -1 if it has no expert. */
  int32_t *pair_rows;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_expert_sort_args;

/** Gives an `mxp_expert_sort_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_expert_sort_args_init(struct mxp_expert_sort_args *args, size_t size);

/**
 * Sorts the tokens' choices by expert, so that each expert's rows are adjacent, and gives the maps between tokens and
 * rows. No output may overlap anything.
 */
mxp_status mxp_expert_sort(const struct mxp_expert_sort_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_expert_sort` would run. Data pointers may be NULL. */
mxp_status mxp_expert_sort_solver(const struct mxp_expert_sort_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_expert_sort` wants, which is none. */
mxp_status mxp_expert_sort_workspace(const struct mxp_expert_sort_args *args, mxp_stream stream, size_t *bytes);

/** Sorts i32 `choices[tokens, k]` by expert. The outputs are those of `mxp_expert_sort_args`, and any may be NULL. */
mxp_status mxp_expert_sort_i32(const int32_t *choices, int32_t *row_ends, int32_t *row_tokens, int32_t *pair_rows,
                               int64_t tokens, int64_t experts, int64_t k, mxp_stream stream);

/**
 * For `mxp_combine`: `out[t] = sum over j of weights[t, j] * x[pair_rows[t, j]]`, in f32 and in that order. A row that
 * x lacks is left out.
 */
typedef struct mxp_combine_args {
  size_t struct_size;
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t tokens;
  int64_t k;
  int64_t cols;
  const void *x;
  int64_t x_stride;
  /** x's. */
  int64_t rows;
  const int32_t *pair_rows;
  /** NULL means ones. */
  const float *weights;
  void *out;
  int64_t out_stride;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /** NULL, or a row for each token that is added to its sum before the rounding. */
  const void *addend;
  int64_t addend_stride;
} mxp_combine_args;

/** Gives an `mxp_combine_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_combine_args_init(struct mxp_combine_args *args, size_t size);

/**
 * Adds up the rows that each token's experts gave, each times its routing weight. `out` may be `addend`; it may overlap
 * nothing else.
 */
mxp_status mxp_combine(const struct mxp_combine_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_combine` would run. Data pointers may be NULL. */
mxp_status mxp_combine_solver(const struct mxp_combine_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_combine` wants, which is none. */
mxp_status mxp_combine_workspace(const struct mxp_combine_args *args, mxp_stream stream, size_t *bytes);

/** Adds up each token's `k` weighted rows of contiguous f32 `x[tokens * k, cols]`, into `out[tokens, cols]`. */
mxp_status mxp_combine_f32(const float *x, const int32_t *pair_rows, const float *weights, float *out, int64_t tokens,
                           int64_t k, int64_t cols, mxp_stream stream);

/** Adds up each token's `k` weighted rows of contiguous f16 `x[tokens * k, cols]`, into `out[tokens, cols]`. */
mxp_status mxp_combine_f16(const void *x, const int32_t *pair_rows, const float *weights, void *out, int64_t tokens,
                           int64_t k, int64_t cols, mxp_stream stream);

/** Adds up each token's `k` weighted rows of contiguous bf16 `x[tokens * k, cols]`, into `out[tokens, cols]`. */
mxp_status mxp_combine_bf16(const void *x, const int32_t *pair_rows, const float *weights, void *out, int64_t tokens,
                            int64_t k, int64_t cols, mxp_stream stream);

/* ==================================================================================================================
 * 27. Sampling
 *
 * From a model's logits to its next token, with nothing read by the host. docs/sampling.md defines each step.
 * ================================================================================================================== */

/**
 * For `mxp_sample`. A row is a sequence, and has `drafts + 1` positions: one, unless drafts are to be verified.
 *
 * The settings, from `soft_cap` to `offsets` but for `mask`, have an entry for each slot, and apply in the order in
 * which they stand. All are in the stream's memory, and NULL turns one off.
 */
typedef struct mxp_sample_args {
  size_t struct_size;
  /** Of the logits: f32, f16 or bf16. */
  mxp_dtype dtype;
  /**
   * Non-zero adds the number of a row's tokens to its entry in `offsets`, and counts them in `counts`, so that the next
   * step is the same call. No two rows may then share a slot.
   */
  int32_t advance;
  int64_t rows;
  int64_t vocab;
  /** `vocab` for each position. NaN counts as minus infinity. */
  const void *logits;
  int64_t logits_stride;
  /** For each position: its token, or -1 if nothing could be drawn or an earlier draft was refused. */
  int32_t *tokens;
  /** NULL, or for each position its token's log-probability under the soft-capped logits. */
  float *logprobs;
  /** Non-zero takes `logprobs` from the distribution that was drawn from, after every setting. */
  int32_t processed_logprobs;
  /** Must be 0. */
  int32_t reserved;
  /**
   * NULL, or `vocab` for each position: the distribution after every setting, as a drafter gives it to `draft_probs`.
   */
  float *probs;
  int64_t probs_stride;
  /** For each row: the slot that has its settings. One outside `slot_count` gives -1. NULL gives row i slot i. */
  const int32_t *slots;
  /** Without `slots`, 0 means `rows`. */
  int64_t slot_count;
  /** A logit z becomes `soft_cap * tanh(z / soft_cap)`. 0 is off. */
  const float *soft_cap;
  /** `vocab` for each slot, added to the logits. */
  const float *bias;
  int64_t bias_stride;
  /** `ceil(vocab / 32)` words for each position. Token i is allowed if bit `i % 32` of word `i / 32` is set. */
  const int32_t *mask;
  int64_t mask_stride;
  /**
   * `vocab` for each slot: how often the output has the token, or -1 if only the prompt has it. The penalties need it.
   */
  int32_t *counts;
  int64_t counts_stride;
  /**
   * Divides the positive logits of the tokens whose count is not 0, and multiplies their negative ones. 1 or 0 is off.
   */
  const float *repetition_penalty;
  /** Is subtracted for each time that the output has the token. */
  const float *frequency_penalty;
  /** Is subtracted once if the output has the token. */
  const float *presence_penalty;
  /** Divides the logits. Below 1e-5 the row is greedy: it takes the first of its largest logits. */
  const float *temperature;
  /** Keeps the k largest logits, and all that equal the last. 0 or less is off. */
  const int32_t *top_k;
  /** Keeps a token if the likelier ones hold less than p of what top-k left. 1 or more is off. */
  const float *top_p;
  /** Keeps the tokens that have at least this share of the likeliest one's probability. 0 is off. */
  const float *min_p;
  /** Philox's key. NULL means 0. */
  const uint64_t *seeds;
  /**
   * Half of Philox's counter. Each draw under one seed needs its own, and position j takes `offset + j`. NULL means 0.
   */
  uint64_t *offsets;
  /** The number of draft tokens in each row. */
  int64_t drafts;
  /** `[rows, drafts]`. Pad a row that has fewer with -1. */
  const int32_t *draft_tokens;
  /**
   * `vocab` for each draft: the distribution that it was drawn from, under another seed. NULL means that it was
   * certain.
   */
  const float *draft_probs;
  int64_t draft_probs_stride;
  /** NULL, or for each row the number of its accepted drafts. It has one token more. */
  int32_t *accepted;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_sample_args;

/** Gives an `mxp_sample_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_sample_args_init(struct mxp_sample_args *args, size_t size);

/**
 * Draws each row's next token from its logits, under its own penalties, temperature, top-k, top-p and min-p, or
 * verifies its draft tokens. A row's result depends on no other row. No output may overlap anything.
 */
mxp_status mxp_sample(const struct mxp_sample_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_sample` would run. Data pointers may be NULL. */
mxp_status mxp_sample_solver(const struct mxp_sample_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_sample` wants, which is none. */
mxp_status mxp_sample_workspace(const struct mxp_sample_args *args, mxp_stream stream, size_t *bytes);

/** For `mxp_top_k`: exactly k of each row, largest first. Ties go to the lowest index, and NaN comes last. */
typedef struct mxp_top_k_args {
  size_t struct_size;
  /** f32, f16 or bf16. */
  mxp_dtype dtype;
  /** Unless it is 0, `logprobs` are those of `soft_cap * tanh(x / soft_cap)`. */
  float soft_cap;
  int64_t rows;
  int64_t cols;
  int64_t k;
  const void *x;
  int64_t x_stride;
  /** `[rows, k]`. */
  int32_t *indices;
  /** `[rows, k]` in x's type, or NULL. */
  void *values;
  /** `[rows, k]`, or NULL: the chosen entries of the row's log-softmax, in which NaN counts as minus infinity. */
  float *logprobs;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_top_k_args;

/** Gives an `mxp_top_k_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_top_k_args_init(struct mxp_top_k_args *args, size_t size);

/**
 * Finds the k largest values of each row of a vocabulary's length, with their indices and log-probabilities. No output
 * may overlap anything.
 */
mxp_status mxp_top_k(const struct mxp_top_k_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_top_k` would run. Data pointers may be NULL. */
mxp_status mxp_top_k_solver(const struct mxp_top_k_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_top_k` wants, which is none. */
mxp_status mxp_top_k_workspace(const struct mxp_top_k_args *args, mxp_stream stream, size_t *bytes);

/* ==================================================================================================================
 * 28. Cross-entropy and softmax
 *
 * A language model's loss with its gradient, and the softmax of attention scores that are in memory. docs/softmax.md
 * has the formulas.
 * ================================================================================================================== */

/**
 * For `mxp_cross_entropy`. A row whose label is `ignore_index`, or outside the vocabulary, is ignored: its loss is 0
 * and its gradient zeros.
 */
typedef struct mxp_cross_entropy_args {
  size_t struct_size;
  /** Of the logits and their gradient: f32, f16 or bf16. */
  mxp_dtype dtype;
  /** i32 or i64. */
  mxp_dtype label_dtype;
  int64_t rows;
  int64_t vocab;
  const void *logits;
  int64_t logits_stride;
  const void *labels;
  int64_t ignore_index;
  /** The share of the target that is spread over all classes, from 0 to 1. */
  float label_smoothing;
  /** Unless it is 0, a logit z first becomes `soft_cap * tanh(z / soft_cap)`. */
  float soft_cap;
  /** Each row's own. */
  float *losses;
  /** NULL, or one value: the sum of `losses`. */
  float *loss;
  /**
   * Non-zero divides `loss`, which it needs, and the gradient by the number of rows that are not ignored, if there are
   * any.
   */
  int32_t mean;
  /** Must be 0. */
  int32_t reserved;
  /** NULL, or the gradient with respect to the logits, which it may replace. */
  void *grad_logits;
  int64_t grad_logits_stride;
  /** NULL, or in the stream's memory a factor for each row's gradient, such as a loss scale. */
  const float *grad_loss;
  /** 0 gives all rows one factor. */
  int64_t grad_loss_stride;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_cross_entropy_args;

/**
 * Gives an `mxp_cross_entropy_args` its `struct_size` and its defaults. `label_dtype` is i64 and `ignore_index` -100,
 * as in PyTorch. The rest are 0. `size` is `sizeof *args`.
 */
mxp_status mxp_cross_entropy_args_init(struct mxp_cross_entropy_args *args, size_t size);

/**
 * Computes the cross-entropy of logits against class labels, and in the same pass its gradient. `grad_logits` may be
 * `logits`; no output may overlap anything else.
 */
mxp_status mxp_cross_entropy(const struct mxp_cross_entropy_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_cross_entropy` would run. Data pointers may be NULL. */
mxp_status mxp_cross_entropy_solver(const struct mxp_cross_entropy_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_cross_entropy` wants, which is none. */
mxp_status mxp_cross_entropy_workspace(const struct mxp_cross_entropy_args *args, mxp_stream stream, size_t *bytes);

/**
 * For `mxp_scaled_softmax`: `y = softmax(scale * x)` along the keys. x and y are `batch * heads * q_length` rows of
 * `kv_length` scores. A row with no score above minus infinity gives zeros.
 */
typedef struct mxp_scaled_softmax_args {
  size_t struct_size;
  /** f32, f16 or bf16. */
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t batch;
  int64_t heads;
  int64_t q_length;
  int64_t kv_length;
  const void *x;
  int64_t x_stride;
  void *y;
  int64_t y_stride;
  /** NULL, or a byte for each score. Where it is 1, -10000 takes the place of `scale * x`. */
  const uint8_t *mask;
  /** Of the batch, the heads and the queries. 0 broadcasts. */
  int64_t mask_strides[3];
  float scale;
  /** Non-zero gives exactly 0 for the keys after a query's own. The last query lines up with the last key. */
  int32_t causal;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_scaled_softmax_args;

/**
 * Gives an `mxp_scaled_softmax_args` its `struct_size` and its defaults. `scale` is 1. The rest are 0. `size` is
 * `sizeof *args`.
 */
mxp_status mxp_scaled_softmax_args_init(struct mxp_scaled_softmax_args *args, size_t size);

/**
 * Computes the softmax of scaled attention scores, under a padding mask or a causal one. `y` may be `x`; it may overlap
 * nothing else.
 */
mxp_status mxp_scaled_softmax(const struct mxp_scaled_softmax_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_scaled_softmax` would run. Data pointers may be NULL. */
mxp_status mxp_scaled_softmax_solver(const struct mxp_scaled_softmax_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_scaled_softmax` wants, which is none. */
mxp_status mxp_scaled_softmax_workspace(const struct mxp_scaled_softmax_args *args, mxp_stream stream, size_t *bytes);

/**
 * For `mxp_scaled_softmax_backward`: `grad_x = scale * y * (grad_y - sum(grad_y * y))`, on rows as in
 * `mxp_scaled_softmax_args`. It needs no mask.
 */
typedef struct mxp_scaled_softmax_backward_args {
  size_t struct_size;
  /** f32, f16 or bf16. */
  mxp_dtype dtype;
  /** Must be 0. */
  int32_t reserved;
  int64_t batch;
  int64_t heads;
  int64_t q_length;
  int64_t kv_length;
  /** The forward pass's result. */
  const void *y;
  int64_t y_stride;
  const void *grad_y;
  int64_t grad_y_stride;
  void *grad_x;
  int64_t grad_x_stride;
  float scale;
  /** Non-zero gives exactly 0 for the keys after a query's own, whatever `y` and `grad_y` hold there. */
  int32_t causal;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_scaled_softmax_backward_args;

/**
 * Gives an `mxp_scaled_softmax_backward_args` its `struct_size` and its defaults. `scale` is 1. The rest are 0. `size`
 * is `sizeof *args`.
 */
mxp_status mxp_scaled_softmax_backward_args_init(struct mxp_scaled_softmax_backward_args *args, size_t size);

/**
 * Computes the gradient of `mxp_scaled_softmax` with respect to x. `grad_x` may be `grad_y`; it may overlap nothing
 * else.
 */
mxp_status mxp_scaled_softmax_backward(const struct mxp_scaled_softmax_backward_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_scaled_softmax_backward` would run. Data pointers may be NULL. */
mxp_status mxp_scaled_softmax_backward_solver(const struct mxp_scaled_softmax_backward_args *args, mxp_stream stream,
                                              const char **name);

/** Gives the workspace that `mxp_scaled_softmax_backward` wants, which is none. */
mxp_status mxp_scaled_softmax_backward_workspace(const struct mxp_scaled_softmax_backward_args *args, mxp_stream stream,
                                                 size_t *bytes);

/* ==================================================================================================================
 * 29. The optimizers
 *
 * Adam, SGD and LAMB over a list of tensors, and the gradient norm that unscales, clips or skips a mixed-precision
 * step. docs/optimizers.md lists the types, and shows how to capture a whole step in a graph.
 * ================================================================================================================== */

/** A tensor of an optimizer's list. Each buffer has `count` adjacent values, and overlaps no other. */
typedef struct mxp_adam_tensor {
  size_t struct_size;
  mxp_dtype grad_dtype;
  mxp_dtype param_dtype;
  /** f32, the parameter's, or for `mxp_adam` u8: the codes of bitsandbytes' 8-bit moments. */
  mxp_dtype moment_dtype;
  /** f16 or bf16. Needed only with `copy`. */
  mxp_dtype copy_dtype;
  int64_t count;
  const void *grad;
  void *param;
  void *m;
  void *v;
  /** NULL, or where an f32 parameter's new values also go. */
  void *copy;
  /** For moments of u8: a scale for each 256 of them, or fewer at the end. Codes and scales all start as 0. */
  float *m_absmax;
  float *v_absmax;
} mxp_adam_tensor;

/** Sets an `mxp_adam_tensor`'s `struct_size` to `size`, which is `sizeof *value`, and its other fields to 0. */
mxp_status mxp_adam_tensor_init(struct mxp_adam_tensor *value, size_t size);

/** Where the weight decay goes: one of the `MXP_DECAY_` constants. */
typedef int32_t mxp_decay;

/** The decay goes into the gradient, as in Adam. */
#define MXP_DECAY_COUPLED 1

/** The decay goes into the update, as in AdamW. */
#define MXP_DECAY_DECOUPLED 2

/** For `mxp_adam`: one bias-corrected step, in f32. */
typedef struct mxp_adam_args {
  size_t struct_size;
  /** `tensor_count` structs of `tensor_size` bytes each, in host memory. */
  const struct mxp_adam_tensor *tensors;
  int64_t tensor_count;
  size_t tensor_size;
  mxp_decay decay;
  float weight_decay;
  float beta1;
  float beta2;
  float eps;
  float lr;
  /** This step's number, from 1. */
  int64_t step;
  /** This and the next three are NULL, or in the stream's memory. This one replaces `lr`. */
  const float *lr_in_stream;
  /** Replaces `step` by one more than its value, and is then counted up unless the step is skipped. */
  int64_t *steps_taken;
  /** What the gradients are divided by. */
  const float *grad_scale;
  /** If its value is not 0, nothing is written. */
  const int32_t *skip;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
  /** Non-zero to round bf16 parameters and moments up or down at random, without bias. f16 parameters are refused. */
  int32_t stochastic_rounding;
  /** Must be 0. */
  int32_t reserved;
  /** The random bits depend on this, the step's number, a tensor's place in the list and a value's in the tensor. */
  uint64_t seed;
} mxp_adam_args;

/**
 * Gives an `mxp_adam_args` its `struct_size` and its defaults. As in torch, `lr` is 1e-3, the betas are 0.9 and 0.999,
 * and `eps` is 1e-8. `step` is 1, and `decay` is `MXP_DECAY_DECOUPLED`. The rest are 0. `size` is `sizeof *args`.
 */
mxp_status mxp_adam_args_init(struct mxp_adam_args *args, size_t size);

/**
 * One step of Adam or AdamW for every tensor of a list: updates the moments `m` and `v` from the gradient, and then the
 * parameter from the bias-corrected moments, all in place. No buffers may overlap.
 */
mxp_status mxp_adam(const struct mxp_adam_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_adam` would run. Data pointers may be NULL. */
mxp_status mxp_adam_solver(const struct mxp_adam_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_adam` wants, which is none. */
mxp_status mxp_adam_workspace(const struct mxp_adam_args *args, mxp_stream stream, size_t *bytes);

/**
 * One AdamW step of one tensor of `n` values, with f32 gradients, f32 parameters and f32 moments. `step` starts at 1.
 */
mxp_status mxp_adamw_f32_f32(const float *grad, float *param, float *m, float *v, int64_t n, float lr, float beta1,
                             float beta2, float eps, float weight_decay, int64_t step, mxp_stream stream);

/**
 * One AdamW step of one tensor of `n` values, with f32 gradients, f16 parameters and f32 moments. `step` starts at 1.
 */
mxp_status mxp_adamw_f32_f16(const float *grad, void *param, float *m, float *v, int64_t n, float lr, float beta1,
                             float beta2, float eps, float weight_decay, int64_t step, mxp_stream stream);

/**
 * One AdamW step of one tensor of `n` values, with f32 gradients, bf16 parameters and f32 moments. `step` starts at 1.
 */
mxp_status mxp_adamw_f32_bf16(const float *grad, void *param, float *m, float *v, int64_t n, float lr, float beta1,
                              float beta2, float eps, float weight_decay, int64_t step, mxp_stream stream);

/**
 * One AdamW step of one tensor of `n` values, with f16 gradients, f32 parameters and f32 moments. `step` starts at 1.
 */
mxp_status mxp_adamw_f16_f32(const void *grad, float *param, float *m, float *v, int64_t n, float lr, float beta1,
                             float beta2, float eps, float weight_decay, int64_t step, mxp_stream stream);

/**
 * One AdamW step of one tensor of `n` values, with f16 gradients, f16 parameters and f32 moments. `step` starts at 1.
 */
mxp_status mxp_adamw_f16_f16(const void *grad, void *param, float *m, float *v, int64_t n, float lr, float beta1,
                             float beta2, float eps, float weight_decay, int64_t step, mxp_stream stream);

/**
 * One AdamW step of one tensor of `n` values, with bf16 gradients, f32 parameters and f32 moments. `step` starts at 1.
 */
mxp_status mxp_adamw_bf16_f32(const void *grad, float *param, float *m, float *v, int64_t n, float lr, float beta1,
                              float beta2, float eps, float weight_decay, int64_t step, mxp_stream stream);

/**
 * One AdamW step of one tensor of `n` values, with bf16 gradients, bf16 parameters and f32 moments. `step` starts at 1.
 */
mxp_status mxp_adamw_bf16_bf16(const void *grad, void *param, float *m, float *v, int64_t n, float lr, float beta1,
                               float beta2, float eps, float weight_decay, int64_t step, mxp_stream stream);

/** For `mxp_sgd`. A tensor's `m` is its momentum buffer, which is not used if `momentum` is 0. `v` is never used. */
typedef struct mxp_sgd_args {
  size_t struct_size;
  /** `tensor_count` structs of `tensor_size` bytes each, in host memory. */
  const struct mxp_adam_tensor *tensors;
  int64_t tensor_count;
  size_t tensor_size;
  mxp_decay decay;
  float weight_decay;
  float lr;
  float momentum;
  /** The gradient enters `m` times 1 less this. */
  float dampening;
  /** Non-zero to step by `g + momentum * m` rather than by `m`. */
  int32_t nesterov;
  /** Non-zero to round as `mxp_adam_args` describes. */
  int32_t stochastic_rounding;
  /** Must be 0. */
  int32_t reserved;
  /** This step's number, from 1. */
  int64_t step;
  /** This and the next three are as in `mxp_adam_args`. */
  const float *lr_in_stream;
  int64_t *steps_taken;
  const float *grad_scale;
  const int32_t *skip;
  /** Of the stochastic rounding. */
  uint64_t seed;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_sgd_args;

/**
 * Gives an `mxp_sgd_args` its `struct_size` and its defaults. As in torch, `lr` is 1e-3 and `decay` is
 * `MXP_DECAY_COUPLED`. `step` is 1. The rest are 0. `size` is `sizeof *args`.
 */
mxp_status mxp_sgd_args_init(struct mxp_sgd_args *args, size_t size);

/**
 * One step of SGD for every tensor of a list, in place. At step 1 `m` becomes the gradient, whatever it held. Decoupled
 * decay is added after the momentum. No buffers may overlap.
 */
mxp_status mxp_sgd(const struct mxp_sgd_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_sgd` would run. Data pointers may be NULL. */
mxp_status mxp_sgd_solver(const struct mxp_sgd_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_sgd` wants, which is none. */
mxp_status mxp_sgd_workspace(const struct mxp_sgd_args *args, mxp_stream stream, size_t *bytes);

/** For `mxp_lamb`. */
typedef struct mxp_lamb_args {
  size_t struct_size;
  /** `tensor_count` structs of `tensor_size` bytes each, in host memory. */
  const struct mxp_adam_tensor *tensors;
  int64_t tensor_count;
  size_t tensor_size;
  mxp_decay decay;
  float weight_decay;
  float beta1;
  float beta2;
  float eps;
  float lr;
  /** Non-zero to divide the moments by `1 - beta^step`. */
  int32_t bias_correction;
  /** Non-zero for the gradient to enter `m` times `1 - beta1`, rather than times 1. */
  int32_t grad_averaging;
  /** Non-zero to use the trust ratio even if `weight_decay` is 0, as NVLAMB does. */
  int32_t always_adapt;
  /** Non-zero to round as `mxp_adam_args` describes. */
  int32_t stochastic_rounding;
  /** This step's number, from 1. */
  int64_t step;
  /** This and the next three are as in `mxp_adam_args`. */
  const float *lr_in_stream;
  int64_t *steps_taken;
  const float *grad_scale;
  const int32_t *skip;
  /** Of the stochastic rounding. */
  uint64_t seed;
  /** It needs what `mxp_lamb_workspace` says. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_lamb_args;

/**
 * Gives an `mxp_lamb_args` its `struct_size` and its defaults. As in apex, `lr` is 1e-3, the betas are 0.9 and 0.999,
 * `eps` is 1e-6, `weight_decay` is 0.01 and decoupled, and `bias_correction` and `grad_averaging` are set. `step` is 1.
 * The rest are 0. `size` is `sizeof *args`.
 */
mxp_status mxp_lamb_args_init(struct mxp_lamb_args *args, size_t size);

/**
 * One step of LAMB for every tensor of a list, in place: Adam's update u, times the tensor's trust ratio
 * `|param| / |u|`. The ratio is 1 if either norm is 0. `mxp_grad_norm` gives the `grad_scale` that clips. No buffers
 * may overlap.
 */
mxp_status mxp_lamb(const struct mxp_lamb_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_lamb` would run. Data pointers may be NULL. */
mxp_status mxp_lamb_solver(const struct mxp_lamb_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_lamb` needs for its norms: about a byte for each 500 parameters. */
mxp_status mxp_lamb_workspace(const struct mxp_lamb_args *args, mxp_stream stream, size_t *bytes);

/**
 * For `mxp_grad_norm`: the L2 norm of all a list's gradients, and what `mxp_adam` needs to unscale, clip or skip. Only
 * the tensors' `grad`, `grad_dtype` and `count` are used.
 */
typedef struct mxp_grad_norm_args {
  size_t struct_size;
  const struct mxp_adam_tensor *tensors;
  int64_t tensor_count;
  size_t tensor_size;
  /** In host memory: NULL, or the norm to clip to. */
  const float *max_norm;
  /** This and the outputs are NULL, or in the stream's memory. The gradients are this many times too large. */
  const float *loss_scale;
  /** The norm over `loss_scale`. */
  float *norm;
  /** `loss_scale * max(1, (norm + 1e-6) / max_norm)`. */
  float *grad_scale;
  /** 1 if a gradient is not finite, and otherwise 0. */
  int32_t *skip;
  /** It needs what `mxp_grad_norm_workspace` says. */
  void *workspace;
  size_t workspace_bytes;
  /** NULL for the best solver, or the name of one to force. */
  const char *solver;
} mxp_grad_norm_args;

/** Gives an `mxp_grad_norm_args` its `struct_size`, and sets its other fields to 0. `size` is `sizeof *args`. */
mxp_status mxp_grad_norm_args_init(struct mxp_grad_norm_args *args, size_t size);

/**
 * Computes the L2 norm of all a list's gradients, and from it the scale that clips them and whether the step must be
 * skipped. No output may overlap anything.
 */
mxp_status mxp_grad_norm(const struct mxp_grad_norm_args *args, mxp_stream stream);

/** Gives the name of the solver that `mxp_grad_norm` would run. Data pointers may be NULL. */
mxp_status mxp_grad_norm_solver(const struct mxp_grad_norm_args *args, mxp_stream stream, const char **name);

/** Gives the workspace that `mxp_grad_norm` needs for its partial sums. It grows with the number of tensors. */
mxp_status mxp_grad_norm_workspace(const struct mxp_grad_norm_args *args, mxp_stream stream, size_t *bytes);

#ifdef __cplusplus
}
#endif

#endif  /* MIXPREC_H */
