// llama.cpp's side of smollm.py.
//
//   peer quantize FROM TO q4_0|q4_k_m
//   peer run MODEL THREADS STEPS < PROMPT    reports as examples/llama does

#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

namespace {

int quantize(const char *from, const char *to, const std::string &type) {
  llama_model_quantize_params params = llama_model_quantize_default_params();
  params.ftype = type == "q4_0" ? LLAMA_FTYPE_MOSTLY_Q4_0 : LLAMA_FTYPE_MOSTLY_Q4_K_M;
  return llama_model_quantize(from, to, &params);
}

// Feeds the tokens, and replaces them with the most likely next one. Returns the seconds that took.
double step(llama_context *context, std::vector<llama_token> &tokens) {
  const auto start = std::chrono::steady_clock::now();
  llama_pos position = llama_memory_seq_pos_max(llama_get_memory(context), 0);
  llama_batch_ext *batch = llama_batch_ext_init(context);
  for (const llama_token token : tokens) {
    ++position;
    llama_batch_ext_set_pos(batch, llama_batch_ext_add_token(batch, 0, token), &position);
  }
  llama_batch_ext_set_output_logits(batch, tokens.size() - 1, true);
  if (llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch) != 0) std::exit(EXIT_FAILURE);
  llama_batch_ext_free(batch);
  const float *logits = llama_get_logits_ith(context, -1);
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  tokens = {llama_token(std::max_element(logits, logits + vocabulary) - logits)};
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

int run(const char *path, int threads, int steps) {
  std::vector<llama_token> tokens(std::istream_iterator<llama_token>(std::cin), {});
  const size_t length = tokens.size();
  llama_model *model = llama_model_load_from_file(path, llama_model_default_params());
  if (!model) return 1;
  llama_context_params params = llama_context_default_params();
  params.n_ctx = length + steps;
  params.n_threads = params.n_threads_batch = threads;
  llama_context *context = llama_init_from_model(model, params);
  // As llama-bench does, this maps the weights and the buffers before anything is timed.
  std::vector<llama_token> warm_up = tokens;
  step(context, warm_up);
  llama_memory_clear(llama_get_memory(context), false);

  const double prefill = step(context, tokens);
  std::vector<double> seconds;
  for (int i = 1; i < steps; ++i) seconds.push_back(step(context, tokens));
  std::sort(seconds.begin(), seconds.end());
  std::cerr << "llama.cpp: prefill " << length / prefill << " tokens/s, decode " << 1 / seconds[seconds.size() / 2]
            << " tokens/s\n";
  llama_free(context);
  llama_model_free(model);
  return 0;
}

}  // namespace

int main(int count, char **words) {
  if (count != 5) return 2;
  llama_log_set(
      [](ggml_log_level level, const char *text, void *) { std::cerr << (level == GGML_LOG_LEVEL_ERROR ? text : ""); },
      nullptr);
  llama_backend_init();
  if (words[1] == std::string("quantize")) return quantize(words[2], words[3], words[4]);
  return run(words[2], std::stoi(words[3]), std::stoi(words[4]));
}
