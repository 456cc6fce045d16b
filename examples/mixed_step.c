/* One step of a server, in two calls: a chunk of one sequence's prompt, a token for each of two that are decoding, and
 * a tree of drafts for a fourth. The first call stores their keys and values in a paged cache, and the second attends.
 * Both read the lengths from the stream's memory, so a graph that captured them would serve any other step too. */
#define _POSIX_C_SOURCE 200809L

#include <math.h>

#include "device.h"

enum { HEADS = 8, KV_HEADS = 2, DIM = 64, PAGE_SIZE = 16, SEQUENCES = 4, TABLE_PAGES = 20 };
enum { PAGES = SEQUENCES * TABLE_PAGES, SLOT = KV_HEADS * DIM, CACHE = PAGES * PAGE_SIZE * SLOT };
/* The rows of a fused QKV projection. */
enum { TOKENS = 106, QUERY = HEADS * DIM, ROW = QUERY + 2 * SLOT };

/* Where each sequence's new tokens start, and its length with them. */
static const int32_t kStarts[SEQUENCES + 1] = {0, 100, 101, 102, TOKENS};
static const int32_t kLengths[SEQUENCES] = {228, 301, 17, 150};
/* Which of its sequence's new tokens each sees. The drafts are a root, its two children, and the first one's child. The
 * chunk has more tokens than a word has bits, so it is only causal. */
static const uint32_t kTree[TOKENS] = {[100] = 1, 1, 0x1, 0x3, 0x5, 0xB};

static int32_t table[SEQUENCES][TABLE_PAGES];
static float qkv[TOKENS][ROW], cached[2][CACHE], result[TOKENS][QUERY];

/* Fills `values` at random with numbers that bf16 holds, and returns them as bf16 in the stream's memory. */
static uint16_t *random_bf16(float *values, size_t count, mxp_stream stream) {
  void *narrow;
  for (size_t i = 0; i < count; ++i) values[i] = (float)(rand() % 256 - 128) / 64;
  float *wide = copy_of(values, count * sizeof *values, stream);
  MXP_CHECK(mxp_malloc(&narrow, 2 * count, stream));
  MXP_CHECK(mxp_cast_f32_bf16(wide, narrow, (int64_t)count, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));
  MXP_CHECK(mxp_free(wide, stream));
  return narrow;
}

/* A key, for side 0, or a value. It is from an earlier step or from this one. */
static const float *stored(int side, int sequence, int position, int kv_head) {
  const int token = kStarts[sequence + 1] - (kLengths[sequence] - position);
  const int slot = table[sequence][position / PAGE_SIZE] * PAGE_SIZE + position % PAGE_SIZE;
  return (token >= kStarts[sequence] ? &qkv[token][QUERY + side * SLOT] : &cached[side][slot * SLOT]) + kv_head * DIM;
}

/* The largest error in one token's head. */
static double error_of(int sequence, int token, int head) {
  const int queries = kStarts[sequence + 1] - kStarts[sequence];
  const int kv_head = head / (HEADS / KV_HEADS);
  double sum = 0, exact[DIM] = {0}, worst = 0;
  for (int position = 0; position < kLengths[sequence]; ++position) {
    const int place = position - (kLengths[sequence] - queries);
    if (place >= 0 && (queries > 32 ? place > token - kStarts[sequence] : !(kTree[token] >> place & 1))) continue;
    double score = 0;
    for (int i = 0; i < DIM; ++i) score += qkv[token][head * DIM + i] * stored(0, sequence, position, kv_head)[i];
    const double weight = exp(score / sqrt(DIM));
    for (int i = 0; i < DIM; ++i) exact[i] += weight * stored(1, sequence, position, kv_head)[i];
    sum += weight;
  }
  for (int i = 0; i < DIM; ++i) {
    const double error = fabs(result[token][head * DIM + i] - exact[i] / sum);
    worst = isnan(error) ? INFINITY : fmax(worst, error);
  }
  return worst;
}

int main(void) {
  const mxp_stream stream = open_best_stream();
  for (int page = 0; page < PAGES; ++page) table[page % SEQUENCES][page / SEQUENCES] = page * 37 % PAGES;
  int32_t *block_table = copy_of(table, sizeof table, stream);
  int32_t *starts = copy_of(kStarts, sizeof kStarts, stream);
  int32_t *lengths = copy_of(kLengths, sizeof kLengths, stream);
  uint32_t *tree = copy_of(kTree, sizeof kTree, stream);
  uint16_t *rows = random_bf16((float *)qkv, TOKENS * ROW, stream);
  uint16_t *pool = random_bf16((float *)cached, 2 * CACHE, stream);

  /* [pages, slots, heads, dim] */
  mxp_kv_cache cache;
  MXP_CHECK(mxp_kv_cache_init(&cache, sizeof cache));
  cache.dtype = MXP_DTYPE_BF16;
  cache.pages = PAGES;
  cache.page_size = PAGE_SIZE;
  cache.heads = KV_HEADS;
  cache.head_dim = DIM;
  cache.k = pool;
  cache.v = pool + CACHE;
  cache.k_strides[0] = cache.v_strides[0] = PAGE_SIZE * SLOT;
  cache.k_strides[1] = cache.v_strides[1] = DIM;
  cache.k_strides[2] = cache.v_strides[2] = SLOT;

  mxp_cache_write_args store;
  MXP_CHECK(mxp_cache_write_args_init(&store, sizeof store));
  store.dtype = MXP_DTYPE_BF16;
  store.cache = &cache;
  store.tokens = TOKENS;
  store.k = rows + QUERY;
  store.v = rows + QUERY + SLOT;
  store.k_strides[0] = store.v_strides[0] = ROW;
  store.k_strides[1] = store.v_strides[1] = DIM;
  store.sequences = SEQUENCES;
  store.block_table = block_table;
  store.block_table_stride = store.table_pages = TABLE_PAGES;
  store.cu_seqlens = starts;
  store.lengths = lengths;

  mxp_attention_args attend;
  MXP_CHECK(mxp_attention_args_init(&attend, sizeof attend));
  attend.dtype = MXP_DTYPE_BF16;
  attend.batch = SEQUENCES;
  attend.q_heads = HEADS;
  attend.kv_heads = KV_HEADS;
  attend.head_dim = DIM;
  attend.q_length = TOKENS;
  attend.q = rows;
  attend.q_strides[1] = attend.out_strides[1] = DIM;
  attend.q_strides[2] = ROW;
  attend.out_strides[2] = QUERY;
  attend.cu_seqlens_q = starts;
  attend.cache = &cache;
  attend.block_table = block_table;
  attend.block_table_stride = attend.table_pages = TABLE_PAGES;
  attend.kv_lengths = lengths;
  attend.causal = 1;
  attend.tree_mask = tree;
  attend.tree_words = 1;
  MXP_CHECK(mxp_malloc(&attend.out, 2 * TOKENS * QUERY, stream));
  MXP_CHECK(mxp_attention_workspace(&attend, stream, &attend.workspace_bytes));
  MXP_CHECK(mxp_malloc(&attend.workspace, attend.workspace_bytes, stream));

  MXP_CHECK(mxp_cache_write(&store, stream));
  MXP_CHECK(mxp_attention(&attend, stream));

  void *wide;
  MXP_CHECK(mxp_malloc(&wide, sizeof result, stream));
  MXP_CHECK(mxp_cast_bf16_f32(attend.out, wide, TOKENS * QUERY, stream));
  MXP_CHECK(mxp_memcpy(result, wide, sizeof result, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));
  double worst = 0;
  for (int sequence = 0; sequence < SEQUENCES; ++sequence) {
    double error = 0;
    for (int token = kStarts[sequence]; token < kStarts[sequence + 1]; ++token) {
      for (int head = 0; head < HEADS; ++head) error = fmax(error, error_of(sequence, token, head));
    }
    printf("Sequence %d: %3d new tokens of %3d, largest error %.4f\n", sequence,
           (int)(kStarts[sequence + 1] - kStarts[sequence]), (int)kLengths[sequence], error);
    worst = fmax(worst, error);
  }

  void *buffers[] = {block_table, starts, lengths, tree, rows, pool, attend.out, attend.workspace, wide};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; ++i) MXP_CHECK(mxp_free(buffers[i], stream));
  MXP_CHECK(mxp_stream_destroy(stream));
  return worst < 0.01 ? EXIT_SUCCESS : EXIT_FAILURE;
}
