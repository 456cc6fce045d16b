#include "config.h"

#include <filesystem>

namespace {

namespace fs = std::filesystem;

// As in mxp_checkpoint_open, a folder's safetensors files come before its GGUF ones.
bool is_gguf(const fs::path &path) {
  if (!fs::is_directory(path)) return fs::exists(path) || path.extension() == ".gguf";
  bool has_gguf = false;
  for (const fs::directory_entry &entry : fs::directory_iterator(path)) {
    const fs::path &file = entry.path();
    if (file.extension() == ".safetensors") return false;
    has_gguf |= file.extension() == ".gguf";
  }
  return has_gguf;
}

}  // namespace

Config Config::read(const std::string &path) {
  return is_gguf(path) ? from_gguf(path) : from_json(path + "/config.json");
}
