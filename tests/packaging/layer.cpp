// Checks mixprec.hpp, with exceptions or without. It takes a checkpoint's path.

#undef NDEBUG
#include <cassert>
#include <cmath>

#include "mixprec.hpp"

namespace {

const mxp::Stream kCpu;

template <class T>
bool refused(const mxp::Result<T> &result, const char *message) {
  return result.status() == mxp::Status::InvalidArgument &&
         std::string(result.error().what()).find(message) != std::string::npos;
}

std::vector<float> decoded(const mxp::Weight &weight) {
  const int64_t experts = std::max<int64_t>(weight.experts(), 1);
  std::vector<float> values(size_t(experts * weight.rows() * weight.cols()), NAN);
  mxp::Dequantize(weight, {values.data(), {experts, weight.rows(), weight.cols()}}).run(kCpu);
  return values;
}

mxp::Weight two_rows() {
  const float values[2][64] = {{0, -2}, {4, 4}};
  mxp::Encoding encoding = mxp::Format::Nf4;
  encoding.nested_blocksize = 256;
  return *mxp::quantize({values[0], {2, 64}}, encoding, kCpu);
}

bool near(float actual, float expected) { return std::abs(actual - expected) < 0.1f; }

void views_carry_their_strides() {
  const mxp::Weight weight = two_rows();
  float x[2][80] = {{0, 3}, {1, 1}}, y[2][4] = {}, bias = 100;
  const mxp::Tensor rows = mxp::Tensor(x[0], {2, 80}).slice(1, 0, 64), out(y[0], {2, 4});
  mxp::Matmul(rows, weight, out.slice(1, 0, 2))
      .also(*weight.view(1, 1, 0, 64), out.slice(1, 3, 1))
      .bias({&bias, {1}})
      .alpha(2)
      .activation(mxp::Activation::Relu)
      .run(kCpu);
  assert(y[0][0] == 0 && near(y[0][1], 24) && y[0][2] == 0 && near(y[0][3], 124) && near(y[1][3], 116));

  const float a[] = {1, 2}, b[] = {3, 4, 5, 6};
  const mxp::Gemm gemm({a, {1, 2}}, mxp::ConstTensor(b, {2, 2}).transpose(0, 1), out.split(1, 2)[1].slice(0, 1, 1));
  gemm.run(kCpu);
  assert(y[1][2] == 11 && y[1][3] == 17 && std::string(*gemm.solver_name(kCpu)).rfind("cpu", 0) == 0);
}

void mistakes_are_refused() {
  const mxp::Weight weight = two_rows();
  float x[128] = {}, y[4] = {7};
  const int64_t index = 0;
  const mxp::Tensor out(y, {2});
  assert(refused(mxp::Matmul({x, {128}}, weight, out).try_run(kCpu), "where k is 128"));
  assert(refused(mxp::Matmul({x, {64}, {2}}, weight, out).try_run(kCpu), "that of k must be 1"));
  assert(refused(mxp::Matmul({x, {2, 2, 64}, {0, 64, 1}}, weight, out).try_run(kCpu), "must step as one"));
  assert(refused(mxp::Matmul({x, {64}}, weight, out.slice(0, 1, 2)).workspace_bytes(kCpu), "y is not a valid view"));
  assert(refused(mxp::Embedding(weight, {&index, {1}}, {x, {1, 64}}).try_run(kCpu), "indices is i64; it must be i32"));
  assert(refused(mxp::Weight::dense({x, {2, 32}, {64, 1}}), "contiguous"));
  assert(refused(weight.copy(kCpu, mxp::Buffer(x, 4)), "bytes is 4"));
  assert(mxp::Matmul({x, {64}}, weight, out).solver("simt").try_run(kCpu).status() == mxp::Status::Unsupported);
  assert(y[0] == 7);
#ifdef __cpp_exceptions
  try {
    mxp::Checkpoint::open("absent").value();
    assert(false);
  } catch (const mxp::Error &error) {
    assert(error.status() == mxp::Status::IoError);
  }
#endif
}

mxp::Weight last_weight(const char *path) {
  const mxp::Checkpoint checkpoint = *mxp::Checkpoint::open(path);
  assert(checkpoint.get("absent").status() == mxp::Status::NotFound && checkpoint.metadata_keys().empty());
  assert(checkpoint.raw_tensor(checkpoint.raw_keys()[0])->bytes > 0);
  return *checkpoint.get(checkpoint.names().back());
}

void handles_keep_their_memory(const char *path) {
  const mxp::Weight mapped = last_weight(path);
  assert(decoded(*mapped.copy(kCpu)->repack(kCpu)) == decoded(mapped));
  const mxp::Weight second = *mxp::Weight::stack({two_rows(), two_rows()}, kCpu)->experts(1, 1);
  assert(decoded(*second.shard(kCpu)) == decoded(two_rows()));
}

}  // namespace

int main(int, char **words) {
  views_carry_their_strides();
  mistakes_are_refused();
  handles_keep_their_memory(words[1]);
}
