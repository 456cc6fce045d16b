// An open checkpoint.
#pragma once

#include "weight.hpp"

namespace mxp {

// A mapped safetensors file, shard index, GGUF file or model folder. It stays open while a copy or one of its weights
// lasts.
class Checkpoint {
 public:
  static Result<Checkpoint> open(const std::string &path) {
    mxp_checkpoint *handle;
    if (const mxp_status status = mxp_checkpoint_open(path.c_str(), &handle)) return detail::last_error(status);
    return Checkpoint(handle);
  }

  const mxp_checkpoint *raw() const noexcept { return handle_.get(); }

  // Its weights', sorted. A quantized weight and its scales count as one.
  std::vector<std::string> names() const { return list(mxp_checkpoint_count, mxp_checkpoint_name); }
  std::vector<std::string> raw_keys() const { return list(mxp_checkpoint_raw_count, mxp_checkpoint_raw_key); }
  std::vector<std::string> metadata_keys() const {
    return list(mxp_checkpoint_metadata_count, mxp_checkpoint_metadata_key);
  }

  // A weight over the file's own bytes, in the host's memory.
  Result<Weight> get(const std::string &name) const {
    const Result<mxp_weight> found = find(mxp_checkpoint_get, name);
    if (!found.ok()) return found.error();
    return Weight(*found, handle_);
  }

  // What these two point to lasts while the checkpoint is open.
  Result<mxp_raw_tensor> raw_tensor(const std::string &key) const { return find(mxp_checkpoint_raw_get, key); }
  Result<mxp_value> metadata(const std::string &key) const { return find(mxp_checkpoint_metadata_get, key); }

 private:
  explicit Checkpoint(mxp_checkpoint *handle) : handle_(handle, mxp_checkpoint_close) {}

  template <class Count, class Name>
  std::vector<std::string> list(Count count_of, Name name_of) const {
    std::vector<std::string> found;
    int64_t count = 0;
    const char *name;
    count_of(raw(), &count);
    for (int64_t index = 0; index < count && name_of(raw(), index, &name) == MXP_OK; ++index) found.emplace_back(name);
    return found;
  }

  template <class Struct>
  Result<Struct> find(mxp_status (*getter)(const mxp_checkpoint *, const char *, Struct *, size_t),
                      const std::string &key) const {
    Struct found{};
    return detail::answer(getter(raw(), key.c_str(), &found, sizeof found), found);
  }

  std::shared_ptr<mxp_checkpoint> handle_;
};

}  // namespace mxp
