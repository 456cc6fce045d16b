#include "batch.h"

#include "common.h"

Batch::Batch(Device &device, const Config &config, const Weights &weights, const Limits &limits, Observer observer)
    : device_(device),
      config_(config),
      limits_(limits),
      observer_(std::move(observer)),
      model_(device, config, weights, limits),
      host_array_(limits.rows() + 1 + limits.sequences * (3 + limits.table_pages())),
      device_array_(device.allocate(host_array_.size() * sizeof(int32_t))),
      tokens_(device.allocate((1 + limits.rows()) * sizeof(int32_t))),
      last_hidden_(device.allocate(bytes_of(config.dtype, limits.sequences * config.hidden))),
      logits_(device.allocate((observer_ ? limits.rows() : limits.sequences) * config.vocabulary * sizeof(float))),
      host_(indices_at(host_array_.data())),
      on_device_(indices_at(device_array_.get())) {
  std::fill_n(host_.block_table, limits.sequences * limits.table_pages(), -1);
  const Pass step = device_pass(limits.sequences, 0, limits.sequences, false);
  model_.reserve(device_pass(limits.chunk, 0, limits.sequences, true));
  model_.reserve(step);
  mxp_adam_tensor tensor;
  const mxp_grad_norm_args check = finiteness_check(tensor);
  MXP_CHECK(mxp_grad_norm_workspace(&check, device.stream(), &check_workspace_bytes_));
  check_workspace_ = device.allocate(check_workspace_bytes_);
  // All that changes from step to step is in the device's memory, so one graph serves them all.
  step_ = device.record([this, step] { choose(model_.forward(step)); });
}

Batch::Indices Batch::indices_at(void *array) const {
  Indices at;
  at.positions = static_cast<int32_t *>(array);
  at.starts = at.positions + limits_.rows();
  at.last_rows = at.starts + limits_.sequences + 1;
  at.lengths = at.last_rows + limits_.sequences;
  at.block_table = at.lengths + limits_.sequences;
  return at;
}

// A pass over `sequences` sequences from `first` on.
Pass Batch::device_pass(int64_t rows, int64_t first, int64_t sequences, bool packed) const {
  Pass pass;
  pass.rows = rows, pass.sequences = sequences, pass.tokens = tokens(), pass.positions = on_device_.positions;
  pass.starts = packed ? on_device_.starts : nullptr;
  pass.lengths = on_device_.lengths + first, pass.block_table = on_device_.block_table + first * limits_.table_pages();
  pass.most_rows = packed ? std::min(rows, limits_.context) : 1, pass.most_length = limits_.context;
  return pass;
}

// Makes a row of the next pass a sequence's next token. Pages are handed out as they are needed, so they interleave.
void Batch::extend(int64_t sequence, int64_t row) {
  const int32_t position = host_.positions[row] = host_.lengths[sequence]++;
  if (position >= limits_.context) fail("sequence ", sequence, " has outgrown the context of ", limits_.context);
  int32_t &page = host_.block_table[sequence * limits_.table_pages() + position / limits_.page_size];
  if (page < 0) page = pages_used_++;
}

void Batch::upload() { device_.copy(device_array_.get(), host_array_.data(), host_array_.size() * sizeof(int32_t)); }

void Batch::feed(const Tokens &fed) { device_.copy(tokens(), fed.data(), fed.size() * sizeof(int32_t)); }

// The prompts are laid end to end and cut into chunks, so a chunk may hold parts of several.
Tokens Batch::prefill(const std::vector<Tokens> &prompts) {
  const auto is_done = [&](int64_t sequence) { return size_t(host_.lengths[sequence]) == prompts[sequence].size(); };
  for (int64_t sequence = 0; sequence < limits_.sequences;) {
    const int64_t first = sequence;
    int64_t count = 0;
    Tokens chunk;
    while (sequence < limits_.sequences && int64_t(chunk.size()) < limits_.chunk) {
      chunk.push_back(prompts[sequence][host_.lengths[sequence]]);
      extend(sequence, chunk.size() - 1);
      count = sequence - first + 1;
      host_.starts[count] = chunk.size(), host_.last_rows[count - 1] = chunk.size() - 1;
      if (is_done(sequence)) ++sequence;
    }
    prefill_chunk(chunk, first, count);
  }
  choose(last_hidden_.get());
  return chosen();
}

void Batch::prefill_chunk(const Tokens &chunk, int64_t first, int64_t sequences) {
  feed(chunk);
  upload();
  Pass pass = device_pass(chunk.size(), first, sequences, true);
  pass.most_length = *std::max_element(host_.lengths + first, host_.lengths + first + sequences);
  const char *hidden = model_.forward(pass);
  // Only a prompt's last token needs the head. A prompt that goes on in the next chunk is overwritten then.
  char *last = last_hidden_.get() + bytes_of(config_.dtype, first * config_.hidden);
  model_.gather(hidden, pass.rows, on_device_.last_rows, sequences, last);
  if (!observer_) return;
  model_.head(hidden, pass.rows, logits());
  for (int64_t i = 0; i < sequences; ++i) observe(first + i, host_.starts[i], host_.starts[i + 1]);
}

Tokens Batch::decode() {
  for (int64_t sequence = 0; sequence < limits_.sequences; ++sequence) extend(sequence, sequence);
  upload();
  step_();
  for (int64_t sequence = 0; observer_ && sequence < limits_.sequences; ++sequence)
    observe(sequence, sequence, sequence + 1);
  return chosen();
}

// The argmax passes over NaN, so the logits' norm says whether all of them are finite. The arguments point to `tensor`.
mxp_grad_norm_args Batch::finiteness_check(mxp_adam_tensor &tensor) const {
  tensor = defaults(mxp_adam_tensor_init);
  tensor.grad = logits();
  tensor.grad_dtype = MXP_DTYPE_F32;
  tensor.count = limits_.sequences * config_.vocabulary;
  mxp_grad_norm_args args = defaults(mxp_grad_norm_args_init);
  args.tensors = &tensor;
  args.tensor_count = 1;
  args.tensor_size = sizeof tensor;
  args.skip = not_finite();
  args.workspace = check_workspace_.get();
  args.workspace_bytes = check_workspace_bytes_;
  return args;
}

// Leaves each sequence's most likely token where the next step reads it.
void Batch::choose(const void *hidden) {
  model_.head(hidden, limits_.sequences, logits());
  MXP_CHECK(mxp_argmax_f32(logits(), tokens(), nullptr, limits_.sequences, config_.vocabulary, device_.stream()));
  mxp_adam_tensor tensor;
  const mxp_grad_norm_args check = finiteness_check(tensor);
  MXP_CHECK(mxp_grad_norm(&check, device_.stream()));
}

Tokens Batch::chosen() {
  Tokens read(1 + limits_.sequences);
  device_.copy(read.data(), not_finite(), read.size() * sizeof(int32_t));
  if (read[0])
    fail("the logits are not finite: a weight is NaN or infinite, or the activations overflow their --dtype");
  return Tokens(read.begin() + 1, read.end());
}

void Batch::observe(int64_t sequence, int64_t first_row, int64_t end_row) {
  std::vector<float> values(config_.vocabulary);
  for (int64_t row = first_row; row < end_row; ++row) {
    device_.copy(values.data(), logits() + row * config_.vocabulary, values.size() * sizeof(float));
    observer_(sequence, host_.positions[row], values.data());
  }
}
