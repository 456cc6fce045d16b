// The two ways that a model is stored. Both are read under the names that transformers uses.
#pragma once

#include "config.h"

// As in mxp_checkpoint_open, a folder's safetensors files come before its GGUF ones.
bool is_gguf(const std::string &path);

Config read_json_config(const std::string &path);
Config read_gguf_config(const std::string &path);

// What llama.cpp calls a weight that `Source` names.
std::string gguf_name(const std::string &name, const Config &config);
// llama.cpp's converter changes some vectors' values. This gives back transformers'.
void undo_gguf_conversion(const std::string &name, const Config &config, std::vector<float> &values);
