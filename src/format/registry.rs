// Every weight format. From each entry come its `MXP_FORMAT_` constant, its typed symbols, its kernels, its row in
// docs/formats.md and its place in the tests.
//
//     /// What it is. Any further lines describe the typed symbols' arguments.
//     CONSTANT = tag: name(planes; block sizes), encoder;
//
// `name` is that of src/format/<name>.rs and cuda/format/<name>.cuh. The planes follow the order of `Plane`, with the
// types that `mxp_quantize` would write them by. Without the parentheses there are no typed symbols, and without `Blocks`
// or `Tiles` there is no encoder. A tag is part of the ABI.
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
    Q8_0 = 8: q8_0(blocks: *mut c_void);

    /// NVFP4 as compressed-tensors stores it: the tensor's scale divides, and code 8 is -0.
    /// As in nvfp4, `packed` is `[n, k / 2]`, `scales` is `[n, k / 16]`, not swizzled, and `k` is a multiple of 16.
    /// `global_scale` is one value in the stream's memory, which divides each scale.
    NVFP4CT = 9: nvfp4ct(packed: *mut u8, scales: *mut c_void, global_scale: *mut f32);
}
