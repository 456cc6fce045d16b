#include <filesystem>

#include "formats.h"

namespace fs = std::filesystem;

bool is_gguf(const std::string &path) {
  if (!fs::is_directory(path)) return fs::exists(path) || fs::path(path).extension() == ".gguf";
  bool has_gguf = false;
  for (const fs::directory_entry &entry : fs::directory_iterator(path)) {
    const fs::path &file = entry.path();
    if (file.extension() == ".safetensors") return false;
    has_gguf |= file.extension() == ".gguf";
  }
  return has_gguf;
}

Config Config::read(const std::string &path) {
  return is_gguf(path) ? read_gguf_config(path) : read_json_config(path + "/config.json");
}
