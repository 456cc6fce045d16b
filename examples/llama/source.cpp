#include "source.h"

#include <algorithm>
#include <random>
#include <regex>
#include <set>

#include "common.h"

namespace {

class Stored final : public Source {
 public:
  Stored(const std::string &path, const Config &config)
      : checkpoint_(*mxp::Checkpoint::open(path)), layers_(config.layers) {
    for (const std::string &name : checkpoint_.names()) unused_.insert(name);
  }

  bool has(const std::string &name) const override { return unused_.count(name); }

  mxp::Weight get(const std::string &name, int64_t rows, int64_t cols) override {
    const mxp::Weight weight = *checkpoint_.get(name);
    if (weight.experts() > 1 || weight.rows() != rows || weight.cols() != cols) {
      fail(name, " is ", std::max<int64_t>(weight.experts(), 1), " x ", weight.rows(), " x ", weight.cols(),
           "; the configuration makes it 1 x ", rows, " x ", cols);
    }
    unused_.erase(name);
    return weight;
  }

  // As in transformers, a configuration may leave out the last layers. It has accounted for rotary frequencies, and
  // the engine quantizes neither its activations nor its cache.
  void finish() const override {
    const std::regex layer(R"((?:model\.layers|blk)\.(\d{1,9})\..*)");
    const std::regex frequencies(R"(.*rotary_emb\.inv_freq|rope_freqs\.weight)");
    const std::regex scale(R"(.*\.(input|output|q|k|v|kv|prob)_(scale|scale_ub|global_scale|zero_point))");
    for (const std::string &name : unused_) {
      if (name.size() > kLongestName) fail("a weight has a name of more than ", kLongestName, " bytes");
      std::smatch number;
      const bool left_out = std::regex_match(name, number, layer) && std::stoll(number[1]) >= layers_;
      if (left_out || std::regex_match(name, frequencies) || std::regex_match(name, scale) || is_zero_bias(name))
        continue;
      fail(name, " is a weight that the engine has no use for");
    }
  }

 private:
  // auto-gptq stores one for every layer that has none.
  bool is_zero_bias(const std::string &name) const {
    if (!std::regex_match(name, std::regex(R"(.*\.bias)"))) return false;
    const mxp_raw_tensor bias = *checkpoint_.raw_tensor(name);
    const char *bytes = static_cast<const char *>(bias.data);
    return std::all_of(bytes, bytes + bias.bytes, [](char byte) { return byte == 0; });
  }

  mxp::Checkpoint checkpoint_;
  std::set<std::string> unused_;
  int64_t layers_;
};

// Every matrix is the start of one pool, which repeats a short run of random values. Every vector is ones.
class Random final : public Source {
 public:
  Random(Device &device, const Config &config) : dtype_(config.dtype), ones_(config.hidden, 1.0f) {
    // Eight times a prime: the repeats stay aligned, and do not line up with the rows.
    constexpr int64_t kPeriod = 8 * 32749;
    std::vector<float> values(kPeriod);
    std::mt19937 generator(0);
    std::normal_distribution<float> normal(0, 0.02f);
    for (float &value : values) value = normal(generator);
    const mxp::Buffer run = device.allocate(kPeriod * sizeof(float));
    device.copy(run.data(), values.data(), kPeriod * sizeof(float));

    const int64_t most =
        config.hidden * std::max({config.vocabulary, config.intermediate, config.heads * config.head_dim});
    const int64_t repeats = most / kPeriod + 1;
    pool_ = device.allocate(repeats * kPeriod * mxp::size_of(dtype_));
    const mxp::ConstTensor repeated(run.data(), mxp::DType::F32, {repeats, kPeriod}, {0, 1});
    mxp::Cast(repeated, {pool_.data(), dtype_, {repeats, kPeriod}}).run(device.stream());
  }

  bool has(const std::string &) const override { return false; }

  mxp::Weight get(const std::string &, int64_t rows, int64_t cols) override {
    if (rows == 1 && cols == int64_t(ones_.size())) return *mxp::Weight::dense({ones_.data(), {rows, cols}});
    return *mxp::Weight::dense({pool_.data(), dtype_, {rows, cols}});
  }

 private:
  mxp::DType dtype_;
  std::vector<float> ones_;
  mxp::Buffer pool_;
};

}  // namespace

std::unique_ptr<Source> Source::checkpoint(const std::string &path, const Config &config) {
  return std::make_unique<Stored>(path, config);
}

std::unique_ptr<Source> Source::random(Device &device, const Config &config) {
  return std::make_unique<Random>(device, config);
}
