// Owners of streams and memory. Copies share what they own.
#pragma once

#include <algorithm>
#include <memory>

#include "result.hpp"

namespace mxp {

// Where calls run. By default that is the CPU.
class Stream {
 public:
  // Borrows a `cudaStream_t`, or `MXP_STREAM_HOST`.
  Stream(mxp_stream borrowed = MXP_STREAM_HOST) : handle_(std::shared_ptr<void>(), borrowed) {}

  // A new stream on GPU number `device`.
  static Result<Stream> create(int32_t device) {
    mxp_stream handle;
    if (const mxp_status status = mxp_stream_create(device, &handle)) return detail::last_error(status);
    Stream stream;
    stream.handle_.reset(handle, mxp_stream_destroy);
    return stream;
  }

  operator mxp_stream() const noexcept { return handle_.get(); }
  Result<> synchronize() const { return result_of(mxp_stream_synchronize(*this)); }
  // In stream order, between the host's memory and the stream's.
  Result<> copy(void *to, const void *from, size_t bytes) const {
    return result_of(mxp_memcpy(to, from, bytes, *this));
  }

 private:
  std::shared_ptr<CUstream_st> handle_;
};

// Bytes in a stream's memory.
class Buffer {
 public:
  Buffer() = default;
  // Borrows them.
  Buffer(void *data, size_t bytes) : Buffer({std::shared_ptr<void>(), data}, bytes) {}
  // Shares those of your own allocator.
  Buffer(std::shared_ptr<void> data, size_t bytes) : data_(std::move(data)), bytes_(bytes) {}

  // The contents are not set. Freeing waits for the stream's work, and neither may happen in a capture.
  static Result<Buffer> allocate(size_t bytes, const Stream &stream) {
    void *data;
    if (const mxp_status status = mxp_malloc(&data, bytes, stream)) return detail::last_error(status);
    return Buffer({data, [stream](void *owned) { mxp_free(owned, stream); }}, bytes);
  }

  void *data() const noexcept { return data_.get(); }
  size_t size() const noexcept { return bytes_; }

  // What follows the first `bytes`, which keeps the whole alive.
  Buffer after(size_t bytes) const {
    bytes = std::min(bytes, bytes_);
    return {{data_, static_cast<char *>(data()) + bytes}, bytes_ - bytes};
  }

 private:
  std::shared_ptr<void> data_;
  size_t bytes_ = 0;
};

}  // namespace mxp
