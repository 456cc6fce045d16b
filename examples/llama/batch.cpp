#include "batch.h"

#include <numeric>
#include <utility>

#include "common.h"

namespace {

Tokens await_tokens(const Download &download) {
  const Tokens read = download();
  if (read[0])
    fail("the logits are not finite: a weight is NaN or infinite, or the activations overflow their --dtype");
  return Tokens(read.begin() + 1, read.end());
}

}  // namespace

Batch::Batch(Device &device, const Config &config, const Model &model, const Sampler &sampler, const Limits &limits,
             Observer observer)
    : device_(device),
      model_(model),
      sampler_(sampler),
      limits_(limits),
      observer_(std::move(observer)),
      run_(device, config.dtype),
      host_array_(limits.rows() + 1 + limits.sequences * (3 + limits.table_pages())),
      device_array_(device.tensor(mxp::DType::I32, {int64_t(host_array_.size())})),
      tokens_(device.tensor(mxp::DType::I32, {1 + limits.rows()})),
      last_hidden_(device.tensor(config.dtype, {limits.sequences, config.hidden})),
      logits_(device.tensor(mxp::DType::F32, {observer_ ? limits.rows() : limits.sequences, config.vocabulary})),
      host_(indices_at(host_array_.data())),
      on_device_(indices_at(device_array_.data())) {
  std::fill_n(host_.block_table, limits.pages(), -1);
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
Pass Batch::device_pass(int64_t rows, int64_t first, int64_t sequences) const {
  Pass pass;
  pass.tokens = {tokens(), {rows}};
  pass.positions = {on_device_.positions, {rows}};
  pass.starts = {on_device_.starts, {sequences + 1}};
  pass.lengths = {on_device_.lengths + first, {sequences}};
  pass.block_table = {on_device_.block_table + first * limits_.table_pages(), {sequences, limits_.table_pages()}};
  pass.first_sequence = first;
  pass.most_rows = std::min(rows - sequences + 1, limits_.context);
  pass.most_length = limits_.context;
  return pass;
}

// Makes a row of the next pass a sequence's next token. Pages are handed out as they are needed, so they interleave.
void Batch::extend(int64_t sequence, int64_t row) {
  const int32_t position = host_.positions[row] = host_.lengths[sequence]++;
  if (position >= limits_.context) fail("sequence ", sequence, " has outgrown the context of ", limits_.context);
  int32_t &page = host_.block_table[sequence * limits_.table_pages() + position / limits_.page_size];
  if (page < 0) page = pages_used_++;
}

void Batch::upload() { device_.copy(device_array_.data(), host_array_.data(), host_array_.size() * sizeof(int32_t)); }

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
      host_.starts[count] = chunk.size();
      host_.last_rows[count - 1] = chunk.size() - 1;
      if (is_done(sequence)) ++sequence;
    }
    prefill_chunk(chunk, first, count);
  }
  choose(last_hidden_);
  return await_tokens(download());
}

void Batch::prefill_chunk(const Tokens &chunk, int64_t first, int64_t sequences) {
  feed(chunk);
  upload();
  Pass pass = device_pass(chunk.size(), first, sequences);
  pass.most_length = *std::max_element(host_.lengths + first, host_.lengths + first + sequences);
  const mxp::Tensor hidden = model_.forward(run_, pass);
  // Only a prompt's last token needs the head. A prompt that goes on in the next chunk is overwritten then.
  run_(mxp::Gather(hidden, {on_device_.last_rows, {sequences}}, last_hidden_.slice(0, first, sequences)));
  if (!observer_) return;
  model_.head(run_, hidden, logits_.slice(0, 0, hidden.size(0)));
  for (int64_t i = 0; i < sequences; ++i) observe(first + i, host_.starts[i], host_.starts[i + 1]);
}

Download Batch::enqueue_step() {
  const int64_t count = limits_.sequences;
  // All that changes from step to step is in the device's memory, so one graph serves them all.
  if (!step_) step_ = run_.record([this, pass = device_pass(count, 0, count)] { choose(model_.forward(run_, pass)); });
  std::iota(host_.starts, host_.starts + count + 1, 0);
  for (int64_t sequence = 0; sequence < count; ++sequence) extend(sequence, sequence);
  upload();
  step_();
  for (int64_t sequence = 0; observer_ && sequence < count; ++sequence) observe(sequence, sequence, sequence + 1);
  return download();
}

Tokens Batch::decode(bool has_next) {
  const Download step = step_ahead_ ? std::exchange(step_ahead_, {}) : enqueue_step();
  if (has_next && device_.is_asynchronous() && !observer_) step_ahead_ = enqueue_step();
  return await_tokens(step);
}

// Leaves each sequence's next token where the next step reads it.
void Batch::choose(const mxp::Tensor &hidden) {
  const mxp::Tensor logits = logits_.slice(0, 0, limits_.sequences);
  model_.head(run_, hidden, logits);
  sampler_.draw(run_, logits, {tokens(), {limits_.sequences}});
  // Sampling passes over NaN, so the logits' norm says whether all of them are finite.
  run_(mxp::GradNorm(logits).skip({not_finite(), {1}}));
}

Download Batch::download() const { return device_.download(not_finite(), 1 + limits_.sequences); }

void Batch::observe(int64_t sequence, int64_t first_row, int64_t end_row) {
  std::vector<float> values(logits_.size(1));
  for (int64_t row = first_row; row < end_row; ++row) {
    device_.copy(values.data(), logits_[row].data(), values.size() * sizeof(float));
    observer_(sequence, host_.positions[row], values);
  }
}
