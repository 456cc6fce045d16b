// Made-up weights. Every matrix is the start of one pool, which repeats a short run of random values.

#include <random>

#include "common.h"
#include "source.h"

namespace {

class Random final : public Source {
 public:
  Random(Device &device, const Config &config) : device_(device), config_(config), run_(device.upload(draw(kPeriod))) {}

  // No head is stored beside tied embeddings, and experts are stored as stacks.
  bool has(const std::string &name) const override { return matches(name, R"(.*experts\.(gate_up|down)_proj)"); }

  mxp::Weight get(const std::string &, const Shape &shape) override {
    const int64_t repeats = shape.experts * shape.rows * shape.cols / kPeriod + 1;
    if (repeats > pool_.size(0)) {
      memory_.push_back(device_.allocate(bytes_of(config_.dtype, {repeats, kPeriod})));
      pool_ = {memory_.back().data(), config_.dtype, {repeats, kPeriod}};
      mxp::Cast({run_.data(), mxp::DType::F32, {repeats, kPeriod}, {0, 1}}, pool_).run(device_.stream());
    }
    const mxp::Tensor stack(pool_.data(), config_.dtype, {shape.experts, shape.rows, shape.cols});
    return *mxp::Weight::dense(shape.experts > 1 ? stack : stack[0]);
  }

  std::vector<float> values(const std::string &name, int64_t count) override {
    return matches(name, R"(.*norm\.weight)") ? std::vector<float>(count, 1) : draw(count);
  }

 private:
  // Eight times a prime: the repeats stay aligned, and do not line up with the rows.
  static constexpr int64_t kPeriod = 8 * 32749;

  std::vector<float> draw(int64_t count) {
    std::vector<float> drawn(count);
    std::normal_distribution<float> normal(0, 0.02f);
    for (float &value : drawn) value = normal(generator_);
    return drawn;
  }

  Device &device_;
  const Config &config_;
  std::mt19937 generator_{0};
  const mxp::Tensor run_;
  // The pools that were outgrown stay, since weights may still point into them.
  std::vector<mxp::Buffer> memory_;
  mxp::Tensor pool_;
};

}  // namespace

std::unique_ptr<Source> Source::random(Device &device, const Config &config) {
  return std::make_unique<Random>(device, config);
}
