// Where the engine runs: a stream, its memory, and a way to repeat work cheaply.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "mixprec.hpp"

using Work = std::function<void()>;
using Tokens = std::vector<int32_t>;
// Waits for a copy to the host, and gives its values.
using Download = std::function<Tokens()>;

size_t bytes_of(mxp::DType dtype, std::initializer_list<int64_t> shape);

class Device {
 public:
  // `kind` is "cpu", "gpu", or "auto" for the GPU if there is one.
  static std::unique_ptr<Device> open(const std::string &kind);

  virtual ~Device() = default;
  virtual std::string name() const = 0;
  virtual mxp_stream stream() const = 0;
  // Full of zeros. The device must outlive it.
  virtual mxp::Buffer allocate(size_t bytes) = 0;
  // Whether work goes on after the call that enqueues it has returned.
  virtual bool is_asynchronous() const = 0;
  // To or from the host, after the stream's earlier work. When it returns, the host's side of the copy is done.
  virtual void copy(void *to, const void *from, size_t bytes) = 0;
  // The same to the host, without waiting.
  virtual Download download(const int32_t *from, size_t count) = 0;
  // Gives a function that does what `work` does, without running it now. `work` may only enqueue on the stream, and
  // must make the same calls every time.
  virtual Work record(Work work) = 0;

  // Full of zeros. It lasts as long as the device.
  mxp::Tensor tensor(mxp::DType dtype, std::initializer_list<int64_t> shape);
  // The same, with these values.
  template <class T>
  mxp::Tensor upload(const std::vector<T> &values) {
    const mxp::Tensor made = tensor(mxp::dtype_of<T>, {int64_t(values.size())});
    copy(made.data(), values.data(), values.size() * sizeof(T));
    return made;
  }

 protected:
  std::vector<mxp::Buffer> tensors_;
};
