#include "source.h"

#include <algorithm>
#include <random>
#include <regex>
#include <set>

#include "checkpoint.h"
#include "common.h"

mxp_weight dense_weight(mxp_dtype dtype, int64_t rows, int64_t cols, void *data) {
  mxp_weight weight = defaults(mxp_weight_init);
  weight.format = MXP_FORMAT_DENSE, weight.dtype = dtype, weight.rows = rows, weight.cols = cols, weight.data = data;
  return weight;
}

namespace {

class Stored final : public Source {
 public:
  Stored(const std::string &path, const Config &config) : checkpoint_(open_checkpoint(path)), layers_(config.layers) {
    int64_t count;
    MXP_CHECK(mxp_checkpoint_count(checkpoint_.get(), &count));
    for (int64_t i = 0; i < count; ++i) {
      const char *name;
      MXP_CHECK(mxp_checkpoint_name(checkpoint_.get(), i, &name));
      unused_.insert(name);
    }
  }

  bool has(const std::string &name) const override { return unused_.count(name); }

  mxp_weight get(const std::string &name, int64_t rows, int64_t cols) override {
    mxp_weight weight;
    MXP_CHECK(mxp_checkpoint_get(checkpoint_.get(), name.c_str(), &weight, sizeof weight));
    if (weight.experts > 1 || weight.rows != rows || weight.cols != cols) {
      fail(name, " is ", std::max<int64_t>(weight.experts, 1), " x ", weight.rows, " x ", weight.cols,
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
    mxp_raw_tensor bias;
    if (!std::regex_match(name, std::regex(R"(.*\.bias)"))) return false;
    MXP_CHECK(mxp_checkpoint_raw_get(checkpoint_.get(), name.c_str(), &bias, sizeof bias));
    const char *bytes = static_cast<const char *>(bias.data);
    return std::all_of(bytes, bytes + bias.bytes, [](char byte) { return byte == 0; });
  }

  Checkpoint checkpoint_;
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
    const Buffer run = device.allocate(kPeriod * sizeof(float));
    device.copy(run.get(), values.data(), kPeriod * sizeof(float));

    const int64_t most =
        config.hidden * std::max({config.vocabulary, config.intermediate, config.heads * config.head_dim});
    mxp_cast_args cast = defaults(mxp_cast_args_init);
    cast.rows = most / kPeriod + 1, cast.cols = kPeriod;
    pool_ = device.allocate(bytes_of(dtype_, cast.rows * kPeriod));
    cast.x = run.get(), cast.x_dtype = MXP_DTYPE_F32, cast.x_stride = 0;
    cast.y = pool_.get(), cast.y_dtype = dtype_, cast.y_stride = kPeriod;
    MXP_CHECK(mxp_cast(&cast, device.stream()));
  }

  bool has(const std::string &) const override { return false; }

  mxp_weight get(const std::string &, int64_t rows, int64_t cols) override {
    if (rows == 1 && cols == int64_t(ones_.size())) return dense_weight(MXP_DTYPE_F32, rows, cols, ones_.data());
    return dense_weight(dtype_, rows, cols, pool_.get());
  }

 private:
  mxp_dtype dtype_;
  std::vector<float> ones_;
  Buffer pool_;
};

}  // namespace

std::unique_ptr<Source> Source::checkpoint(const std::string &path, const Config &config) {
  return std::make_unique<Stored>(path, config);
}

std::unique_ptr<Source> Source::random(Device &device, const Config &config) {
  return std::make_unique<Random>(device, config);
}
