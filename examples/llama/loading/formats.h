// The two ways that a model is stored. Both are read under the names that transformers uses.
#pragma once

#include "config.h"

// As in mxp_checkpoint_open, a folder's safetensors files come before its GGUF ones.
bool is_gguf(const std::string &path);

Config read_json_config(const std::string &path);
Config read_gguf_config(const std::string &path);

// What llama.cpp calls a weight that `Source` names.
std::string gguf_name(const std::string &name, const Config &config);

// The first or the last rows of a matrix that holds two weights.
struct Half {
  std::string whole;
  bool is_first;
};

// Where a file may have the weight that GGUF calls `name`, if not under that name.
std::optional<Half> gguf_half(const std::string &name);

// llama.cpp's converter changes some vectors' values. This gives back transformers'.
void undo_gguf_conversion(const std::string &name, const Config &config, std::vector<float> &values);
