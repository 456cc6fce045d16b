// Makes a quantized weight from values.
#pragma once

#include "operations.hpp"

namespace mxp {

// A format and its parameters, which mean what `mxp_weight`'s do.
struct Encoding {
  // With the blocks that the format's checkpoints usually have.
  Encoding(Format chosen) : format(chosen) {
    if (format == Format::Nf4 || format == Format::Fp4) blocksize = 64;
    if (format == Format::Int8) blocksize = 256;
    if (format == Format::Fp8Block || format == Format::CtPacked) blocksize = 128;
    if (format == Format::Fp8Block) block_rows = 128;
    if (format == Format::CtPacked) bits = 4;
  }

  // A weight of this shape, with no buffers.
  Weight describe(int64_t rows, int64_t cols, int64_t experts = 0) const {
    mxp_weight raw = detail::defaults(mxp_weight_init);
    raw.format = mxp_format(format);
    raw.experts = experts;
    raw.rows = rows;
    raw.cols = cols;
    raw.blocksize = blocksize;
    raw.block_rows = block_rows;
    raw.nested_blocksize = nested_blocksize;
    raw.bits = bits;
    raw.scale_dtype = mxp_dtype(scale_dtype);
    if (zero_points) raw.zero_dtype = bits > 0 ? MXP_DTYPE_I32 : MXP_DTYPE_I8;
    return raw;
  }

  Format format;
  int64_t blocksize = 0, block_rows = 0;
  int32_t nested_blocksize = 0, bits = 0;
  DType scale_dtype{};
  bool zero_points = false;
};

// Encodes `[rows, cols]` or `[experts, rows, cols]` values that are in the stream's memory.
inline Result<Weight> quantize(const ConstTensor &values, const Encoding &encoding, const Stream &stream,
                               const Weight::Memory &memory = {}) {
  const int last = values.rank() - 1;
  Result<Weight> weight =
      encoding.describe(values.size(last - 1), values.size(last), values.size(last - 2)).place(stream, memory);
  if (!weight.ok()) return weight;
  const QuantizeInto encode(values, *weight);
  const Result<size_t> bytes = encode.workspace_bytes(stream);
  const Result<Buffer> workspace = bytes.ok() ? Buffer::allocate(*bytes, stream) : bytes.error();
  const Result<> done = workspace.ok() ? encode.try_run(stream, *workspace) : workspace.error();
  return done.ok() ? weight : done.error();
}

}  // namespace mxp
