// Each architecture is a function from transformers' settings to the blocks of its layers. Its defaults are those of
// its configuration class.
#pragma once

#include "config.h"
#include "loading/settings.h"

Config read_llama(Settings &settings);
Config read_mistral(Settings &settings);
Config read_qwen2(Settings &settings);
Config read_qwen3(Settings &settings);
Config read_qwen3_moe(Settings &settings);
Config read_gemma3(Settings &settings);
Config read_gpt_oss(Settings &settings);
Config read_deepseek_v3(Settings &settings);
Config read_qwen3_5(Settings &settings);
Config read_qwen3_5_moe(Settings &settings);
