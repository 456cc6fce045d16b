// Runs the library's operations on a device, and lends them memory.
#pragma once

#include "device.h"

// Its memory grows to what the operations ask for, so nothing is sized beforehand.
class Runner {
 public:
  Runner(Device &device, mxp::DType dtype) : device_(device), dtype_(dtype) {}

  // Enqueues an operation, with the workspace that serves it best.
  template <class Operation>
  void operator()(const Operation &operation) {
    grow(workspace_, *operation.workspace_bytes(device_.stream()));
    if (!is_dry_) operation.run(device_.stream(), workspace_);
  }

  // A tensor that lasts until `release`, by default of the activations' type.
  mxp::Tensor scratch(std::initializer_list<int64_t> shape, std::optional<mxp::DType> dtype = {});
  void release() { lent_ = 0; }

  // As `Device::record`. Nothing larger than `work` may run afterwards.
  Work record(const Work &work);

 private:
  void grow(mxp::Buffer &buffer, size_t bytes);

  Device &device_;
  const mxp::DType dtype_;
  mxp::Buffer workspace_;
  std::vector<mxp::Buffer> scratch_;
  size_t lent_ = 0;
  bool is_dry_ = false;
};
