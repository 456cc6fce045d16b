// Where the engine runs: a stream, its memory, and a way to repeat work cheaply.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "mixprec.h"

using Work = std::function<void()>;

// Memory of a device, which must outlive it.
using Buffer = std::unique_ptr<char, std::function<void(char *)>>;

class Device {
 public:
  // `kind` is "cpu", "gpu", or "auto" for the GPU if there is one.
  static std::unique_ptr<Device> open(const std::string &kind);

  virtual ~Device() = default;
  virtual std::string name() const = 0;
  virtual mxp_stream stream() const = 0;
  // Full of zeros.
  virtual Buffer allocate(size_t bytes) = 0;
  // To or from the host, after the stream's earlier work. It returns when the copy is done.
  virtual void copy(void *to, const void *from, size_t bytes) = 0;
  // Gives a function that does what `work` does, without running it now. `work` may only enqueue on the stream, and
  // must make the same calls every time.
  virtual Work record(Work work) = 0;
};
