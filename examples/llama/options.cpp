#include "options.h"

#include <charconv>
#include <iostream>
#include <map>

#include "common.h"

namespace {

constexpr char kUsage[] = R"(usage: llama MODEL [OPTION...] < PROMPTS

Continues each line of token ids with a Llama model, always by the most likely token. MODEL is a Hugging Face folder
or a GGUF file. Prints a line for each step, with a token for each sequence, or `-` for one that has stopped.

  --steps N          the most tokens to generate for each sequence (128)
  --stop ID          a token that ends its sequence; may be repeated
  --device KIND      cpu, gpu, or auto for the GPU if there is one (auto)
  --dtype TYPE       bf16, f16 or f32 (the model's)
  --quantize FORMAT  quantize a dense model's layers to nf4, fp4, int8, fp8, mxfp4 or nvfp4
  --chunk N          the tokens in one pass of prefill (512)
  --page-size N      the tokens in a page of the cache (16)
  --force N          feed the last N tokens of each prompt through decoding steps, not through prefill
  --logits FILE      for every position, write its sequence and itself as int32, and then its logits as f32
  --random-weights   read only the configuration, and make up the weights
  --report           print the device and the speed to standard error
)";

int64_t number(const std::string &what, const std::string &text, int64_t least, int64_t most = INT32_MAX) {
  int64_t value = 0;
  const char *end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (error != std::errc() || stop != end || value < least || value > most) {
    fail(what, " is ", text, "; it must be a whole number from ", least, " to ", most);
  }
  return value;
}

template <class Value>
Value choice(const std::string &option, const std::string &text, const std::map<std::string, Value> &choices) {
  if (choices.count(text)) return choices.at(text);
  std::string names;
  for (const auto &named : choices) names += " " + named.first;
  fail(option, " is ", text, "; it must be one of", names);
}

// With the blocks that checkpoints of each format have.
mxp_weight quantized_form(const std::string &option, const std::string &name) {
  struct Form {
    mxp_format format;
    int32_t blocksize, nested_blocksize, block_rows;
  };
  const Form form = choice<Form>(option, name,
                                 {{"nf4", {MXP_FORMAT_NF4, 64, 256, 0}},
                                  {"fp4", {MXP_FORMAT_FP4, 64, 256, 0}},
                                  {"int8", {MXP_FORMAT_INT8, 256, 0, 0}},
                                  {"fp8", {MXP_FORMAT_FP8_BLOCK, 128, 0, 128}},
                                  {"mxfp4", {MXP_FORMAT_MXFP4, 32, 0, 0}},
                                  {"nvfp4", {MXP_FORMAT_NVFP4, 16, 0, 0}}});
  mxp_weight weight = defaults(mxp_weight_init);
  weight.format = form.format, weight.blocksize = form.blocksize;
  weight.nested_blocksize = form.nested_blocksize, weight.block_rows = form.block_rows;
  return weight;
}

}  // namespace

Options Options::parse(int count, char **words) {
  Options options;
  for (int i = 1; i < count; ++i) {
    const std::string word = words[i];
    const auto value = [&]() -> std::string {
      if (++i == count) fail(word, " needs a value");
      return words[i];
    };
    if (word == "--help") {
      flush_or_fail(std::cout << kUsage, "standard output");
      std::exit(EXIT_SUCCESS);
    } else if (word == "--steps") {
      options.steps = number(word, value(), 1);
    } else if (word == "--stop") {
      options.stops.insert(number(word, value(), 0));
    } else if (word == "--device") {
      options.device = value();
    } else if (word == "--dtype") {
      options.dtype =
          choice<mxp_dtype>(word, value(), {{"bf16", MXP_DTYPE_BF16}, {"f16", MXP_DTYPE_F16}, {"f32", MXP_DTYPE_F32}});
    } else if (word == "--quantize") {
      options.quantized = quantized_form(word, value());
    } else if (word == "--chunk") {
      options.chunk = number(word, value(), 1);
    } else if (word == "--page-size") {
      options.page_size = number(word, value(), 1, 4096);
    } else if (word == "--force") {
      options.forced = number(word, value(), 0);
    } else if (word == "--logits") {
      options.logits_path = value();
    } else if (word == "--random-weights") {
      options.random_weights = true;
    } else if (word == "--report") {
      options.report = true;
    } else if (word[0] != '-' && options.model.empty()) {
      options.model = word;
    } else {
      fail(word, " is not an option; --help lists them");
    }
  }
  if (options.model.empty()) fail("no model is given\n", kUsage);
  return options;
}

std::vector<std::vector<int32_t>> read_prompts(std::istream &input, int64_t vocabulary) {
  std::vector<std::vector<int32_t>> prompts;
  for (std::string line; std::getline(input, line);) {
    std::istringstream words(line);
    std::vector<int32_t> prompt;
    for (std::string word; words >> word;) prompt.push_back(number("a token id", word, 0, vocabulary - 1));
    if (!prompt.empty()) prompts.push_back(prompt);
  }
  if (input.bad()) fail("standard input cannot be read");
  if (prompts.empty()) fail("standard input has no token ids");
  return prompts;
}
