// A small engine for language models, with mixprec for all its arithmetic. docs/engine.md is its manual.

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <fstream>
#include <iostream>

#include "batch.h"
#include "common.h"
#include "options.h"

namespace {

template <class Function>
double seconds_for(Function function) {
  const auto start = std::chrono::steady_clock::now();
  function();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Limits limits_for(const Options &options, const Config &config, const std::vector<Tokens> &prompts) {
  int64_t longest = 0, total = 0;
  for (const Tokens &prompt : prompts) {
    const int64_t length = prompt.size();
    if (length <= options.forced)
      fail("--force is ", options.forced, "; it must be less than a prompt's length, ", length);
    longest = std::max(longest, length), total += length;
  }
  // The last token is printed, and never fed.
  const int64_t context = longest + options.steps - 1;
  if (context > config.max_positions) {
    fail("the prompt and --steps need ", context, " positions; max_position_embeddings is ", config.max_positions);
  }
  return {int64_t(prompts.size()), context, std::min(options.chunk, total), options.page_size};
}

Observer logits_writer(const std::string &path, const Config &config) {
  if (path.empty()) return {};
  const auto file = std::make_shared<std::ofstream>(path, std::ios::binary);
  flush_or_fail(*file, path);
  return [=, cap = config.logit_cap](int32_t sequence, int32_t position, std::vector<float> logits) {
    // The sampler applies the cap as it reads them.
    for (float &logit : logits) logit = cap ? *cap * std::tanh(logit / *cap) : logit;
    const int32_t place[] = {sequence, position};
    file->write(reinterpret_cast<const char *>(place), sizeof place);
    file->write(reinterpret_cast<const char *>(logits.data()), logits.size() * sizeof(float));
    flush_or_fail(*file, path);
  };
}

// Prints a step's line, and marks the sequences that it ends.
void print_step(const Tokens &tokens, const std::set<int32_t> &stops, std::set<size_t> &stopped) {
  for (size_t i = 0; i < tokens.size(); ++i) {
    std::cout << (i ? " " : "") << (stopped.count(i) ? "-" : std::to_string(tokens[i]));
    if (stops.count(tokens[i])) stopped.insert(i);
  }
  flush_or_fail(std::cout << "\n", "standard output");
}

void report(const Device &device, const std::vector<Tokens> &prefilled, double prefill_seconds,
            std::vector<double> steps) {
  size_t count = 0;
  for (const Tokens &prompt : prefilled) count += prompt.size();
  std::cerr << device.name() << ": prefill " << count / prefill_seconds << " tokens/s";
  std::sort(steps.begin(), steps.end());
  if (!steps.empty()) std::cerr << ", decode " << prefilled.size() / steps[steps.size() / 2] << " tokens/s";
  flush_or_fail(std::cerr << "\n", "standard error");
}

void generate(const Options &options, const Device &device, Batch &batch, Sampler &sampler,
              const std::vector<Tokens> &prompts) {
  std::vector<Tokens> prefilled;
  for (const Tokens &prompt : prompts) prefilled.emplace_back(prompt.begin(), prompt.end() - options.forced);
  Tokens next;
  sampler.start(prompts);
  const double prefill_seconds = seconds_for([&] { next = batch.prefill(prefilled); });
  for (int64_t left = options.forced; left > 0; --left) {
    for (size_t i = 0; i < prompts.size(); ++i) next[i] = prompts[i].end()[-left];
    batch.feed(next);
    // The last draw was not used, so it must not count.
    sampler.start(prompts);
    next = batch.decode(false);
  }
  std::set<size_t> stopped;
  std::vector<double> step_seconds;
  print_step(next, options.stops, stopped);
  for (int64_t step = 1; step < options.steps && stopped.size() < prompts.size(); ++step) {
    const bool has_next = step + 1 < options.steps;
    step_seconds.push_back(seconds_for([&] { print_step(batch.decode(has_next), options.stops, stopped); }));
  }
  if (options.report) report(device, prefilled, prefill_seconds, step_seconds);
}

// Makes every failure to read or write show in the stream's state.
void prepare_streams() {
  std::ios::sync_with_stdio(false);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // The next file to be opened would take its place.
  if (fcntl(STDOUT_FILENO, F_GETFD) < 0) fail("standard output cannot be written: it is closed");
}

Model load(Device &device, const Config &config, const Limits &limits, const Options &options) {
  const auto source =
      options.random_weights ? Source::random(device, config) : Source::checkpoint(options.model, config);
  Loader loader(device, config, limits, options.quantizing, *source);
  Model model(loader);
  source->finish();
  // The source may be closed once the copies from it are done.
  mxp::Stream(device.stream()).synchronize().value();
  return model;
}

void run(const Options &options) {
  Config config = Config::read(options.model);
  config.dtype = options.dtype.value_or(config.dtype);
  const std::vector<Tokens> prompts = read_prompts(std::cin, config.vocabulary);
  const Limits limits = limits_for(options, config, prompts);

  const std::unique_ptr<Device> device = Device::open(options.device);
  const Model model = load(*device, config, limits, options);
  Sampler sampler(*device, config, limits.sequences, options.sampling);
  Batch batch(*device, config, model, sampler, limits, logits_writer(options.logits_path, config));
  generate(options, *device, batch, sampler, prompts);
}

}  // namespace

int main(int count, char **words) {
  try {
    prepare_streams();
    run(Options::parse(count, words));
  } catch (const std::exception &error) {
    std::cerr << "llama: " << error.what() << "\n";
    return EXIT_FAILURE;
  }
}
