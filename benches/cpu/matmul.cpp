// Times a cold 14336 x 4096 weight beside ggml, and quantizing. Usage: matmul [FORMAT[:ROWS]... | quantize]
//
// ggml always rounds x to 8 bits for a quantized weight, and that is in its time. Its IQ4_NL stands for NF4.

#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>
#include <mixprec.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <random>
#include <string>

#include "turns.h"

namespace {

constexpr int64_t kN = 14336, kK = 4096;
// Together they are many times any last-level cache of a small machine.
constexpr int kCopies = 8;
// The weight repeats these, since quantizing all of it would take ggml minutes.
constexpr int64_t kDistinctRows = 64;
constexpr int kTurns = 9;

struct Format {
  const char *name;
  mxp_format ours;
  ggml_type theirs;
  std::vector<int> rows;
};

const Format kFormats[] = {
    {"nf4", MXP_FORMAT_NF4, GGML_TYPE_IQ4_NL, {1, 4, 64, 512}},
    {"q4_0", MXP_FORMAT_Q4_0, GGML_TYPE_Q4_0, {1, 4, 64, 512}},
    {"q4_k", MXP_FORMAT_Q4_K, GGML_TYPE_Q4_K, {1, 4, 64, 512}},
    {"iq4_nl", MXP_FORMAT_IQ4_NL, GGML_TYPE_IQ4_NL, {1, 64}},
    {"mxfp4", MXP_FORMAT_GGUF_MXFP4, GGML_TYPE_MXFP4, {1, 64}},
    {"q5_0", MXP_FORMAT_Q5_0, GGML_TYPE_Q5_0, {1, 64}},
    {"q5_k", MXP_FORMAT_Q5_K, GGML_TYPE_Q5_K, {1, 64}},
    {"q6_k", MXP_FORMAT_Q6_K, GGML_TYPE_Q6_K, {1, 64}},
    {"q8_0", MXP_FORMAT_Q8_0, GGML_TYPE_Q8_0, {1, 64}},
    {"bf16", MXP_FORMAT_DENSE, GGML_TYPE_BF16, {1, 64}},
};

std::vector<float> normal(size_t count, float deviation) {
  static std::mt19937 generator;
  std::normal_distribution<float> distribution(0, deviation);
  std::vector<float> values(count);
  for (float &value : values) value = distribution(generator);
  return values;
}

template <class T>
std::vector<T> repeated(const std::vector<T> &rows) {
  std::vector<T> all;
  for (int64_t row = 0; row < kN; row += kDistinctRows) all.insert(all.end(), rows.begin(), rows.end());
  return all;
}

std::vector<char> encode(ggml_type type, const std::vector<float> &values) {
  std::vector<char> bytes(ggml_row_size(type, values.size()));
  ggml_quantize_chunk(type, values.data(), bytes.data(), 0, values.size() / kK, kK, nullptr);
  return bytes;
}

ggml_context_ptr new_context() {
  const size_t bytes = 4 * kCopies * ggml_tensor_overhead() + kCopies * ggml_graph_overhead();
  return ggml_context_ptr(ggml_init({bytes, nullptr, true}));
}

struct OurWeight {
  mxp_weight weight;
  size_t bytes;
  std::unique_ptr<char, decltype(&free)> memory{nullptr, free};

  explicit OurWeight(mxp_format format) {
    mxp_weight form;
    MXP_CHECK(mxp_weight_init(&form, sizeof form));
    form.format = format;
    form.rows = kN;
    form.cols = kK;
    if (format == MXP_FORMAT_NF4) form.blocksize = 64;
    if (format == MXP_FORMAT_DENSE) form.dtype = MXP_DTYPE_BF16;
    MXP_CHECK(mxp_weight_size(&form, &bytes));
    memory.reset(static_cast<char *>(aligned_alloc(256, bytes)));
    MXP_CHECK(mxp_weight_place(&form, memory.get(), bytes, &weight, sizeof weight, MXP_STREAM_HOST));
  }

  void quantize(const std::vector<char> &bf16) const {
    mxp_quantize_args args;
    MXP_CHECK(mxp_quantize_args_init(&args, sizeof args));
    args.weight = &weight;
    args.input = bf16.data();
    args.input_dtype = MXP_DTYPE_BF16;
    args.input_row_stride = kK;
    MXP_CHECK(mxp_quantize(&args, MXP_STREAM_HOST));
  }

  void dequantize(std::vector<char> &bf16) const {
    mxp_dequantize_args args;
    MXP_CHECK(mxp_dequantize_args_init(&args, sizeof args));
    args.weight = &weight;
    args.out = bf16.data();
    args.out_dtype = MXP_DTYPE_BF16;
    args.out_row_stride = kK;
    MXP_CHECK(mxp_dequantize(&args, MXP_STREAM_HOST));
  }

  void multiply(const void *x, int64_t m, float *y, bool quantize_x) const {
    mxp_matmul_product product;
    MXP_CHECK(mxp_matmul_product_init(&product, sizeof product));
    product.weight = &weight;
    product.y = y;
    product.y_row_stride = kN;
    mxp_matmul_args args;
    MXP_CHECK(mxp_matmul_args_init(&args, sizeof args));
    args.x = x;
    args.m = m;
    args.x_row_stride = kK;
    args.x_dtype = MXP_DTYPE_BF16;
    args.y_dtype = MXP_DTYPE_F32;
    args.products = &product;
    args.product_count = 1;
    args.product_size = sizeof product;
    args.quantize_x = quantize_x;
    MXP_CHECK(mxp_matmul(&args, MXP_STREAM_HOST));
  }

  // Each thread reads four streams, which is faster than one.
  void read(int threads) const {
    using Vector = uint64_t __attribute__((vector_size(32)));
    // An odd number of cache lines, so that the streams use different sets.
    const size_t run = (bytes / 64 / 4 / threads - 1) / 2 * 4 + 2;
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; ++thread) {
      const Vector *from = reinterpret_cast<const Vector *>(memory.get()) + 4 * run * thread;
      Vector sum{};
      for (size_t i = 0; i < run; ++i) sum += from[i] + from[run + i] + from[2 * run + i] + from[3 * run + i];
      asm volatile("" : : "m"(sum));
    }
  }
};

// The copies of a weight in one of ggml's layouts.
struct TheirWeights {
  ggml_context_ptr context = new_context();
  std::vector<ggml_tensor *> copies;
  ggml_backend_buffer_ptr buffer;

  TheirWeights(ggml_type type, ggml_backend_buffer_type_t layout, const std::vector<char> &bytes) {
    for (int i = 0; i < kCopies; ++i) copies.push_back(ggml_new_tensor_2d(context.get(), type, kK, kN));
    buffer.reset(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), layout));
    if (layout != ggml_backend_cpu_buffer_type() && !copies[0]->extra) copies.clear();
    for (ggml_tensor *copy : copies) ggml_backend_tensor_set(copy, bytes.data(), 0, bytes.size());
  }

  std::function<void()> product(ggml_backend_t cpu, const std::vector<float> &x) const {
    const std::shared_ptr<ggml_context> nodes = new_context();
    ggml_tensor *input = ggml_new_tensor_2d(nodes.get(), GGML_TYPE_F32, kK, x.size() / kK);
    std::vector<ggml_cgraph *> graphs;
    for (ggml_tensor *copy : copies) {
      ggml_build_forward_expand(graphs.emplace_back(ggml_new_graph(nodes.get())),
                                ggml_mul_mat(nodes.get(), copy, input));
    }
    const std::shared_ptr<ggml_backend_buffer> memory(ggml_backend_alloc_ctx_tensors(nodes.get(), cpu),
                                                      ggml_backend_buffer_free);
    ggml_backend_buffer_clear(memory.get(), 0);
    ggml_backend_tensor_set(input, x.data(), 0, ggml_nbytes(input));
    return
        [cpu, nodes, memory, graphs, call = 0]() mutable { ggml_backend_graph_compute(cpu, graphs[call++ % kCopies]); };
  }
};

std::vector<ggml_backend_buffer_type_t> layouts(ggml_backend_t cpu) {
  std::vector<ggml_backend_buffer_type_t> all{ggml_backend_cpu_buffer_type()};
  const ggml_backend_dev_t device = ggml_backend_get_device(cpu);
  const auto extras = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts"));
  for (ggml_backend_buffer_type_t *extra = extras(device); *extra; ++extra) all.push_back(*extra);
  return all;
}

double relative_error(const std::vector<float> &actual, const std::vector<float> &expected) {
  double error = 0, norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

void print(Timing timing) { std::printf(" %.2f (%.2f) |", timing.median, timing.best); }

void time_products(const Format &format, const std::vector<int> &rows, ggml_backend_t cpu, int threads) {
  const std::vector<float> values = normal(kDistinctRows * kK, 0.02);
  const std::vector<char> bytes = repeated(encode(format.theirs, values));
  std::vector<OurWeight> ours;
  for (int i = 0; i < kCopies; ++i) {
    const OurWeight &copy = ours.emplace_back(format.ours);
    if (i > 0)
      std::memcpy(copy.memory.get(), ours[0].memory.get(), copy.bytes);
    else if (format.ours == MXP_FORMAT_NF4)
      copy.quantize(repeated(encode(GGML_TYPE_BF16, values)));
    else
      std::memcpy(copy.memory.get(), bytes.data(), bytes.size());
  }
  std::vector<TheirWeights> theirs;
  for (const ggml_backend_buffer_type_t layout : layouts(cpu)) {
    if (theirs.emplace_back(format.theirs, layout, bytes).copies.empty()) theirs.pop_back();
  }
  for (const int m : rows) {
    const std::vector<float> x = normal(m * kK, 1);
    const std::vector<char> x_bf16 = encode(GGML_TYPE_BF16, x);
    std::vector<float> exact(m * kN), rounded(m * kN);
    int call = 0;
    std::vector<std::function<void()>> contenders{
        [&] { ours[call++ % kCopies].read(threads); },
        [&] { ours[call++ % kCopies].multiply(x_bf16.data(), m, exact.data(), false); },
        [&] { ours[call++ % kCopies].multiply(x_bf16.data(), m, rounded.data(), true); },
    };
    for (const TheirWeights &layout : theirs) contenders.push_back(layout.product(cpu, x));
    const std::vector<Timing> times = take_turns(contenders, m > 64 ? kTurns / 3 : kTurns);
    const auto faster = [](Timing a, Timing b) { return a.median < b.median; };
    const Timing peer = *std::min_element(times.begin() + 3, times.end(), faster);
    std::printf("| %s | %d |", format.name, m);
    for (const Timing timing : {times[0], times[1], times[2], peer}) print(timing);
    std::printf(" %.2f | %.2f | %.2f | %.1e |\n", times[0].median / times[1].median, peer.median / times[1].median,
                peer.median / times[2].median, relative_error(rounded, exact));
    std::fflush(stdout);
  }
}

void time_conversions() {
  const std::vector<char> values = repeated(encode(GGML_TYPE_BF16, normal(kDistinctRows * kK, 0.02)));
  std::vector<char> decoded = values;
  const OurWeight weight(MXP_FORMAT_NF4);
  const std::vector<Timing> times =
      take_turns({[&] { weight.quantize(values); }, [&] { weight.dequantize(decoded); }}, kTurns);
  std::printf("\n| bf16 to NF4, ms | and back | ratio |\n|---|---|---|\n|");
  for (const Timing timing : times) print(timing);
  std::printf(" %.2f |\n", times[0].median / times[1].median);
}

}  // namespace

int main(int count, char **words) {
  const std::vector<std::string> wanted(words + 1, words + count);
  const auto is_wanted = [&](const std::string &name) {
    return wanted.empty() || std::count(wanted.begin(), wanted.end(), name) > 0;
  };
  const int threads = mxp_get_num_threads();
  ggml_log_set([](ggml_log_level, const char *, void *) {}, nullptr);
  const ggml_backend_ptr cpu(ggml_backend_cpu_init());
  ggml_backend_cpu_set_n_threads(cpu.get(), threads);
  std::printf("%s, %d threads. ggml %s with AVX2 %d, AVX-512 %d, VNNI %d, BF16 %d. Median (best) ms.\n\n",
              ggml_backend_dev_description(ggml_backend_get_device(cpu.get())), threads, ggml_version(),
              ggml_cpu_has_avx2(), ggml_cpu_has_avx512(), ggml_cpu_has_avx512_vnni(), ggml_cpu_has_avx512_bf16());
  std::printf(
      "| Format | Rows | Reading | Exact | 8-bit | ggml | Exact, of reading | Exact, of ggml | 8-bit, of ggml | "
      "8-bit error |\n|---|---|---|---|---|---|---|---|---|---|\n");
  for (const Format &format : kFormats) {
    std::vector<int> rows;
    for (const int m : format.rows) {
      if (is_wanted(format.name) || is_wanted(format.name + (":" + std::to_string(m)))) rows.push_back(m);
    }
    if (!rows.empty()) time_products(format, rows, cpu.get(), threads);
  }
  if (is_wanted("quantize")) time_conversions();
}
