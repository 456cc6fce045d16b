#include "device.h"

#include <algorithm>
#include <cstring>

#include "common.h"

#ifdef LLAMA_CUDA
#include <cuda_runtime_api.h>
#endif

namespace {

class Cpu final : public Device {
 public:
  std::string name() const override { return "CPU, " + std::to_string(mxp_get_num_threads()) + " threads"; }
  mxp_stream stream() const override { return MXP_STREAM_HOST; }

  mxp::Buffer allocate(size_t bytes) override {
    const mxp::Buffer buffer = *mxp::Buffer::allocate(bytes, stream());
    if (bytes > 0) std::memset(buffer.data(), 0, bytes);
    return buffer;
  }

  bool is_asynchronous() const override { return false; }
  void copy(void *to, const void *from, size_t bytes) override { std::memcpy(to, from, bytes); }

  Download download(const int32_t *from, size_t count) override {
    return [values = Tokens(from, from + count)] { return values; };
  }

  Work record(Work work) override { return work; }
};

#ifdef LLAMA_CUDA

#define CUDA_CHECK(call) \
  if (const cudaError_t error = (call)) fail(#call, ": ", cudaGetErrorName(error), ": ", cudaGetErrorString(error))

// Pinned memory for a download, and the event that follows it.
struct Landing {
  explicit Landing(size_t size) : count(size) {
    CUDA_CHECK(cudaMallocHost(reinterpret_cast<void **>(&values), count * sizeof(int32_t)));
    CUDA_CHECK(cudaEventCreateWithFlags(&done, cudaEventDisableTiming));
  }
  ~Landing() {
    cudaEventSynchronize(done);
    cudaEventDestroy(done);
    cudaFreeHost(values);
  }

  const size_t count;
  int32_t *values;
  cudaEvent_t done;
};

// The stream, the memory and the graphs are the CUDA runtime's own. mixprec takes them as they are.
class Gpu final : public Device {
 public:
  Gpu() { CUDA_CHECK(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)); }
  ~Gpu() override {
    tensors_.clear();
    landings_.clear();
    cudaStreamDestroy(stream_);
  }

  std::string name() const override {
    cudaDeviceProp properties;
    CUDA_CHECK(cudaGetDeviceProperties(&properties, 0));
    return properties.name;
  }

  mxp_stream stream() const override { return stream_; }

  mxp::Buffer allocate(size_t bytes) override {
    if (bytes == 0) return {};
    void *memory;
    CUDA_CHECK(cudaMalloc(&memory, bytes));
    const std::shared_ptr<void> owned(memory, [stream = stream_](void *at) {
      cudaStreamSynchronize(stream);
      cudaFree(at);
    });
    CUDA_CHECK(cudaMemsetAsync(memory, 0, bytes, stream_));
    return {owned, bytes};
  }

  bool is_asynchronous() const override { return true; }

  // The runtime is done with pageable memory before it returns.
  void copy(void *to, const void *from, size_t bytes) override {
    CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
  }

  Download download(const int32_t *from, size_t count) override {
    const auto is_free = [&](const auto &landing) { return landing.use_count() == 1 && landing->count == count; };
    auto found = std::find_if(landings_.begin(), landings_.end(), is_free);
    if (found == landings_.end()) found = landings_.insert(found, std::make_shared<Landing>(count));
    const std::shared_ptr<Landing> landing = *found;
    CUDA_CHECK(cudaMemcpyAsync(landing->values, from, count * sizeof(int32_t), cudaMemcpyDeviceToHost, stream_));
    CUDA_CHECK(cudaEventRecord(landing->done, stream_));
    return [landing] {
      CUDA_CHECK(cudaEventSynchronize(landing->done));
      return Tokens(landing->values, landing->values + landing->count);
    };
  }

  Work record(Work work) override {
    cudaGraph_t graph;
    cudaGraphExec_t instance;
    CUDA_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    work();
    CUDA_CHECK(cudaStreamEndCapture(stream_, &graph));
    CUDA_CHECK(cudaGraphInstantiateWithFlags(&instance, graph, 0));
    CUDA_CHECK(cudaGraphDestroy(graph));
    const std::shared_ptr<CUgraphExec_st> owned(instance, cudaGraphExecDestroy);
    return [owned, stream = stream_] { CUDA_CHECK(cudaGraphLaunch(owned.get(), stream)); };
  }

 private:
  cudaStream_t stream_;
  std::vector<std::shared_ptr<Landing>> landings_;
};

#endif

}  // namespace

size_t bytes_of(mxp::DType dtype, std::initializer_list<int64_t> shape) {
  size_t bytes = mxp::size_of(dtype);
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) fail("a buffer is too large");
  }
  return bytes;
}

mxp::Tensor Device::tensor(mxp::DType dtype, std::initializer_list<int64_t> shape) {
  return {tensors_.emplace_back(allocate(bytes_of(dtype, shape))).data(), dtype, shape};
}

std::unique_ptr<Device> Device::open(const std::string &kind) {
  if (kind == "cpu") return std::make_unique<Cpu>();
  if (kind != "gpu" && kind != "auto") fail("--device is ", kind, "; it must be cpu, gpu or auto");
#ifdef LLAMA_CUDA
  int32_t count;
  if (mxp_device_count(&count) == MXP_OK) return std::make_unique<Gpu>();
  const char *reason = mxp_last_error();
#else
  const char *reason = "the engine was built with CUDA=0";
#endif
  if (kind == "gpu") fail("there is no GPU to use: ", reason);
  return std::make_unique<Cpu>();
}
