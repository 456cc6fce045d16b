// Every weight format. From each entry come its `MXP_FORMAT_` constant, its typed symbols, its kernels, its row in
// docs/formats.md and its place in the tests.
//
//     /// What it is. Any further lines describe the typed symbols' arguments.
//     CONSTANT = tag: name(planes; block sizes), encoder;
//
// `name` is that of src/format/<name>.rs and cuda/format/<name>.cuh. The planes follow the order of `Plane`, with the
// types that `mxp_quantize` would write them by. Without the parentheses there are no typed symbols, and without `Blocks`,
// `Tiles` or `Groups` there is no encoder. A tag is part of the ABI.
formats! {
    /// Plain values of the weight's `dtype`.
    DENSE = 1: dense;

    /// bitsandbytes' blockwise 8-bit: indices into a 256-entry table.
    /// `packed` has a byte for each value, which indexes the sorted table `code`. `absmax` has a value for each `blocksize`
    /// values of the flattened matrix.
    INT8 = 2: int8(packed: *mut u8, absmax: *mut f32, code: *const f32; blocksize), Blocks;

    /// bitsandbytes' FP4.
    /// `packed` has two values in each byte, and `absmax` a value for each `blocksize` values of the flattened matrix.
    FP4 = 3: fp4(packed: *mut u8, absmax: *mut f32; blocksize), Blocks;

    /// bitsandbytes' NF4.
    /// `packed` has two values in each byte, and `absmax` a value for each `blocksize` values of the flattened matrix.
    NF4 = 4: nf4(packed: *mut u8, absmax: *mut f32; blocksize), Blocks;

    /// E4M3 with a scale per tile, as in DeepSeek-V3.
    /// `data` is `[n, k]`. `scales` is `[ceil(n / block_rows), ceil(k / blocksize)]`, and multiplies it.
    FP8_BLOCK = 5: fp8_block(data: *mut c_void, scales: *mut f32; block_rows, blocksize), Tiles;

    /// E2M1 with an E8M0 scale per 32 values, as in gpt-oss.
    /// `packed` is `[n, k / 2]` and `scales` is `[n, k / 32]`; `k` is a multiple of 32.
    MXFP4 = 6: mxfp4(packed: *mut u8, scales: *mut u8), Blocks;

    /// E2M1 with an E4M3 scale per 16 values and an f32 scale per tensor.
    /// `packed` is `[n, k / 2]`, `scales` is `[n, k / 16]`, not swizzled, and `tensor_scale` is one value in the stream's
    /// memory; `k` is a multiple of 16.
    NVFP4 = 7: nvfp4(packed: *mut u8, scales: *mut c_void, tensor_scale: *mut f32), Blocks;

    /// GGUF's Q8_0: blocks of an f16 scale and 32 signed bytes.
    /// `blocks` is `[n, k / 32]` blocks of 34 bytes; `k` is a multiple of 32.
    Q8_0 = 8: q8_0(blocks: *mut c_void), Blocks;

    /// NVFP4 as compressed-tensors stores it: the tensor's scale divides, and code 8 is -0.
    /// `packed` is `[n, k / 2]`, `scales` is `[n, k / 16]`, not swizzled, and `global_scale` is one value in the stream's
    /// memory, which divides each of them; `k` is a multiple of 16.
    CT_NVFP4 = 9: ct_nvfp4(packed: *mut u8, scales: *mut c_void, global_scale: *mut f32);

    /// What `mxp_weight_repack` makes. Its layout is opaque.
    REPACKED = 10: repacked;

    /// GGUF's Q4_0: 4-bit codes, and a scale for each 32.
    /// `blocks` is `[n, k / 32]` blocks of 18 bytes; `k` is a multiple of 32.
    Q4_0 = 11: q4_0(blocks: *mut c_void), Blocks;

    /// GGUF's Q4_1: 4-bit codes, and a scale and a minimum for each 32.
    /// `blocks` is `[n, k / 32]` blocks of 20 bytes; `k` is a multiple of 32.
    Q4_1 = 12: q4_1(blocks: *mut c_void);

    /// GGUF's Q5_0: 5-bit codes, and a scale for each 32.
    /// `blocks` is `[n, k / 32]` blocks of 22 bytes; `k` is a multiple of 32.
    Q5_0 = 13: q5_0(blocks: *mut c_void);

    /// GGUF's Q5_1: 5-bit codes, and a scale and a minimum for each 32.
    /// `blocks` is `[n, k / 32]` blocks of 24 bytes; `k` is a multiple of 32.
    Q5_1 = 14: q5_1(blocks: *mut c_void);

    /// GGUF's Q2_K: 2-bit codes in super-blocks.
    /// `blocks` is `[n, k / 256]` blocks of 84 bytes; `k` is a multiple of 256.
    Q2_K = 15: q2_k(blocks: *mut c_void);

    /// GGUF's Q3_K: 3-bit codes in super-blocks.
    /// `blocks` is `[n, k / 256]` blocks of 110 bytes; `k` is a multiple of 256.
    Q3_K = 16: q3_k(blocks: *mut c_void);

    /// GGUF's Q4_K: 4-bit codes in super-blocks.
    /// `blocks` is `[n, k / 256]` blocks of 144 bytes; `k` is a multiple of 256.
    Q4_K = 17: q4_k(blocks: *mut c_void);

    /// GGUF's Q5_K: 5-bit codes in super-blocks.
    /// `blocks` is `[n, k / 256]` blocks of 176 bytes; `k` is a multiple of 256.
    Q5_K = 18: q5_k(blocks: *mut c_void);

    /// GGUF's Q6_K: 6-bit codes in super-blocks.
    /// `blocks` is `[n, k / 256]` blocks of 210 bytes; `k` is a multiple of 256.
    Q6_K = 19: q6_k(blocks: *mut c_void);

    /// GGUF's IQ4_NL: 4-bit indices into an uneven table, and a scale for each 32.
    /// `blocks` is `[n, k / 32]` blocks of 18 bytes; `k` is a multiple of 32.
    IQ4_NL = 20: iq4_nl(blocks: *mut c_void);

    /// GGUF's IQ4_XS: IQ4_NL's codes in super-blocks.
    /// `blocks` is `[n, k / 256]` blocks of 136 bytes; `k` is a multiple of 256.
    IQ4_XS = 21: iq4_xs(blocks: *mut c_void);

    /// MXFP4 as GGUF stores it, with each scale beside its codes.
    /// `blocks` is `[n, k / 32]` blocks of 17 bytes; `k` is a multiple of 32.
    GGUF_MXFP4 = 22: gguf_mxfp4(blocks: *mut c_void);

    /// GPTQ's first version, which stores each zero point less one.
    /// `qweight` is `[k * bits / 32, n]`. With g groups of `blocksize` columns, `scales` is f16 `[g, n]` and `qzeros` is
    /// `[g, n * bits / 32]`. `g_idx` has each column's group, or is NULL if they are in order.
    GPTQ = 23: gptq(qweight: *mut i32, scales: *mut c_void, qzeros: *mut i32, g_idx: *const i32; bits, blocksize);

    /// GPTQ's second version, which stores zero points as they are.
    /// `qweight` is `[k * bits / 32, n]`. With g groups of `blocksize` columns, `scales` is f16 `[g, n]` and `qzeros` is
    /// `[g, n * bits / 32]`. `g_idx` has each column's group, or is NULL if they are in order.
    GPTQ_V2 = 24: gptq_v2(qweight: *mut i32, scales: *mut c_void, qzeros: *mut i32, g_idx: *const i32; bits, blocksize);

    /// AWQ's "gemm" layout.
    /// `qweight` is `[k, n / 8]`. With g groups of `blocksize` columns, `scales` is f16 `[g, n]` and `qzeros` is `[g, n / 8]`.
    AWQ = 25: awq(qweight: *mut i32, scales: *mut c_void, qzeros: *mut i32; blocksize);

    /// compressed-tensors' pack-quantized integers, of 1 to 8 bits.
    /// `packed` is `[n, ceil(k * bits / 32)]`. With g groups of `blocksize` columns, `scales` is `[n, g]` of `scale_dtype`.
    /// `zero_points` is `[ceil(n * bits / 32), g]`, or NULL if the codes are symmetric.
    CT_PACKED = 26: ct_packed(packed: *mut i32, scales: *mut c_void, zero_points: *mut i32; bits, blocksize, scale_dtype), Groups;

    /// compressed-tensors' int-quantized bytes, as in W8A8 models.
    /// `codes` is `[n, k]`. With g groups of `blocksize` columns, `scales` is `[n, g]` of `scale_dtype`. `zero_points` has the
    /// same shape, or is NULL if the codes are symmetric.
    CT_INT8 = 27: ct_int8(codes: *mut i8, scales: *mut c_void, zero_points: *mut i8; blocksize, scale_dtype), Groups;

    /// bitsandbytes' LLM.int8: signed bytes, and each row's absmax.
    /// `codes` is `[n, k]`, and `absmax`, which checkpoints call SCB, is `[n]`.
    LLM_INT8 = 28: llm_int8(codes: *mut i8, absmax: *mut f32);
}
