#include "options.h"

#include <charconv>
#include <iostream>
#include <map>

#include "common.h"

namespace {

constexpr char kUsage[] = R"(usage: llama MODEL [OPTION...] < PROMPTS

Continues each line of token ids with a language model. MODEL is a Hugging Face folder or a GGUF file.
Prints a line for each step, with a token for each sequence, or `-` for one that has stopped.

  --steps N          the most tokens to generate for each sequence (128)
  --stop ID          a token that ends its sequence; may be repeated
  --device KIND      cpu, gpu, or auto for the GPU if there is one (auto)
  --dtype TYPE       bf16, f16 or f32 (the model's)
  --quantize FORMAT  quantize a dense model's layers to nf4, fp4, int8, fp8, mxfp4 or nvfp4
  --quantize-experts FORMAT
                     the same for its routed experts alone
  --quantize-x       round activations to 8 bits where a weight's format has an 8-bit product
  --chunk N          the tokens in one pass of prefill (512)
  --page-size N      the tokens in a page of the cache (16)
  --force N          feed the last N tokens of each prompt through decoding steps, not through prefill
  --logits FILE      for every position, write its sequence and itself as int32, and then its logits as f32
  --random-weights   read only the configuration, and make up the weights
  --report           print the device and the speed to standard error

Sampling, in the order in which it applies:

  --repetition-penalty R  divide the positive logits of the tokens seen so far by R, and multiply the negative ones (1)
  --frequency-penalty F   subtract F from a token's logit for each time that it was generated (0)
  --presence-penalty P    subtract P from the logit of a token that was generated (0)
  --temperature T         divide the logits by T; 0 takes the most likely token (0)
  --top-k K               keep the K most likely tokens; 0 keeps all (0)
  --top-p P               keep the most likely tokens that together hold P (1)
  --min-p P               keep the tokens that are at least P times as likely as the best (0)
  --seed N                the first sequence's seed; each later one takes the next (0)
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

float real(const std::string &option, const std::string &text, float least, float most) {
  char *stop;
  const float value = std::strtof(text.c_str(), &stop);
  if (text.empty() || *stop || !(value >= least && value <= most))
    fail(option, " is ", text, "; it must be a number from ", least, " to ", most);
  return value;
}

template <class Value>
Value choice(const std::string &option, const std::string &text, const std::map<std::string, Value> &choices) {
  if (choices.count(text)) return choices.at(text);
  std::string names;
  for (const auto &named : choices) names += " " + named.first;
  fail(option, " is ", text, "; it must be one of", names);
}

mxp::Encoding encoding(const std::string &option, const std::string &name) {
  using mxp::Format;
  mxp::Encoding chosen = choice<Format>(option, name,
                                        {{"nf4", Format::Nf4},
                                         {"fp4", Format::Fp4},
                                         {"int8", Format::Int8},
                                         {"fp8", Format::Fp8Block},
                                         {"mxfp4", Format::Mxfp4},
                                         {"nvfp4", Format::Nvfp4}});
  // As in bitsandbytes' checkpoints.
  if (name == "nf4" || name == "fp4") chosen.nested_blocksize = 256;
  return chosen;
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
      options.dtype = choice<mxp::DType>(
          word, value(), {{"bf16", mxp::DType::Bf16}, {"f16", mxp::DType::F16}, {"f32", mxp::DType::F32}});
    } else if (word == "--quantize") {
      options.quantizing.layers = encoding(word, value());
    } else if (word == "--quantize-experts") {
      options.quantizing.experts = encoding(word, value());
    } else if (word == "--quantize-x") {
      options.quantizing.activations = true;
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
    } else if (word == "--repetition-penalty") {
      options.sampling.repetition_penalty = real(word, value(), 0.001f, 1000);
    } else if (word == "--frequency-penalty") {
      options.sampling.frequency_penalty = real(word, value(), -1000, 1000);
    } else if (word == "--presence-penalty") {
      options.sampling.presence_penalty = real(word, value(), -1000, 1000);
    } else if (word == "--temperature") {
      options.sampling.temperature = real(word, value(), 0, 1000);
    } else if (word == "--top-k") {
      options.sampling.top_k = number(word, value(), 0);
    } else if (word == "--top-p") {
      options.sampling.top_p = real(word, value(), 0, 1);
    } else if (word == "--min-p") {
      options.sampling.min_p = real(word, value(), 0, 1);
    } else if (word == "--seed") {
      options.sampling.seed = number(word, value(), 0, INT64_MAX);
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
