// Weights from a checkpoint.

#include <algorithm>
#include <set>

#include "common.h"
#include "formats.h"
#include "source.h"

namespace {

// Weights that change no result for text.
constexpr char kUnneeded[] =
    // The configuration has accounted for these.
    R"(.*rotary_emb\.inv_freq|rope_freqs\.weight|)"
    // The engine quantizes neither its activations nor its cache as the checkpoint would.
    R"(.*\.(input|output|q|k|v|kv|prob)_(scale|scale_ub|global_scale|zero_point)|)"
    // Other inputs, and multi-token prediction.
    R"((model\.)?(vision_tower|multi_modal_projector|visual|mtp)\..*)";

// Swaps each expert's rows and columns, in tiles that stay in the cache.
mxp::Weight transpose(const mxp::Weight &dense) {
  constexpr int64_t kTile = 32;
  const int64_t experts = std::max<int64_t>(dense.experts(), 1), rows = dense.rows(), cols = dense.cols();
  const mxp::Weight swapped =
      *mxp::Weight::dense({nullptr, dense.dtype(), {experts, cols, rows}})->place(MXP_STREAM_HOST);
  const size_t size = mxp::size_of(dense.dtype());
  for (int64_t expert = 0; expert < experts; ++expert) {
    const char *from = static_cast<const char *>(dense.raw().data) + expert * dense.raw().data_expert_stride * size;
    char *to = static_cast<char *>(swapped.raw().data) + expert * swapped.raw().data_expert_stride * size;
    for (int64_t first = 0; first < rows; first += kTile) {
      for (int64_t col = 0; col < cols; ++col) {
        for (int64_t row = first; row < std::min(first + kTile, rows); ++row)
          std::memcpy(to + (col * rows + row) * size, from + (row * cols + col) * size, size);
      }
    }
  }
  return swapped;
}

class Stored final : public Source {
 public:
  Stored(const std::string &path, const Config &config)
      : checkpoint_(*mxp::Checkpoint::open(path)), config_(config), is_gguf_(is_gguf(path)) {
    for (const std::string &name : checkpoint_.names()) {
      if (name.size() > kLongestName) fail("a weight has a name of more than ", kLongestName, " bytes");
      unused_.insert(name);
      // A multimodal model has its language model in one of two places.
      if (name.rfind("model.language_model.", 0) == 0) body_ = "model.language_model.";
      if (name.rfind("language_model.", 0) == 0) outer_ = "language_model.";
    }
  }

  bool has(const std::string &name) const override { return unused_.count(stored_name(name)); }

  mxp::Weight get(const std::string &name, const Shape &shape) override {
    const mxp::Weight weight = take_rows(name, shape.rows);
    const bool transposed = shape.transposed && !is_gguf_ && weight.format() == mxp::Format::Dense;
    const int64_t rows = transposed ? shape.cols : shape.rows, cols = transposed ? shape.rows : shape.cols;
    const int64_t experts = std::max<int64_t>(weight.experts(), 1);
    if (experts != shape.experts || weight.rows() != rows || weight.cols() != cols) {
      fail(stored_name(name), " is ", experts, " x ", weight.rows(), " x ", weight.cols(),
           "; the configuration makes it ", shape.experts, " x ", rows, " x ", cols);
    }
    return transposed ? transpose(weight) : weight;
  }

  std::vector<float> values(const std::string &name, int64_t count) override {
    const mxp::Weight weight = take(name);
    const int64_t experts = std::max<int64_t>(weight.experts(), 1), stored = experts * weight.rows() * weight.cols();
    if (stored != count) fail(stored_name(name), " has ", stored, " values; the configuration makes it ", count);
    std::vector<float> decoded(count);
    mxp::Dequantize(weight, {decoded.data(), {experts, weight.rows(), weight.cols()}}).run(MXP_STREAM_HOST);
    if (is_gguf_) undo_gguf_conversion(name, config_, decoded);
    return decoded;
  }

  // As in transformers, a configuration may leave out the last layers.
  void finish() const override {
    for (const std::string &name : unused_) {
      const auto layer = rewrite(name, R"((?:(?:model\.|language_model\.)+layers|blk)\.(\d{1,9})\..*)", "$1");
      const bool left_out = layer && std::stoull(*layer) >= config_.layers.size();
      if (!left_out && !matches(name, kUnneeded) && !is_zero_bias(name))
        fail(name, " is a weight that the engine has no use for");
    }
  }

 private:
  std::string stored_name(const std::string &name) const {
    return is_gguf_ ? gguf_name(name, config_) : outer_ + (name == "lm_head.weight" ? "" : body_) + name;
  }

  mxp::Weight take(const std::string &name) {
    const std::string stored = stored_name(name);
    unused_.erase(stored);
    return *checkpoint_.get(stored);
  }

  // The same for a matrix, which a GGUF file may have stacked with another.
  mxp::Weight take_rows(const std::string &name, int64_t rows) {
    const std::optional<Half> half = is_gguf_ && !has(name) ? gguf_half(stored_name(name)) : std::nullopt;
    if (!half || !checkpoint_.get(half->whole).ok()) return take(name);
    unused_.erase(half->whole);
    const mxp::Weight whole = *checkpoint_.get(half->whole);
    return *whole.view(half->is_first ? 0 : whole.rows() - rows, rows, 0, whole.cols());
  }

  // auto-gptq stores one for every layer that has none.
  bool is_zero_bias(const std::string &name) const {
    if (!matches(name, R"(.*\.bias)")) return false;
    const mxp_raw_tensor bias = *checkpoint_.raw_tensor(name);
    const char *bytes = static_cast<const char *>(bias.data);
    return std::all_of(bytes, bytes + bias.bytes, [](char byte) { return byte == 0; });
  }

  const mxp::Checkpoint checkpoint_;
  const Config &config_;
  const bool is_gguf_;
  std::set<std::string> unused_;
  // What comes before every name, and then before all but the head's.
  std::string outer_, body_ = "model.";
};

}  // namespace

std::unique_ptr<Source> Source::checkpoint(const std::string &path, const Config &config) {
  return std::make_unique<Stored>(path, config);
}
