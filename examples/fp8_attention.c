/* Two steps of FP8 attention with delayed scaling. The first runs with scales of 1, under which most probabilities
 * round to zero. Its amax values give the scales of the second, which has new inputs. Each is compared with f32
 * attention. */
#define _POSIX_C_SOURCE 200809L

#include <math.h>

#include "device.h"

enum { HEADS = 4, LENGTH = 1024, DIM = 64, COUNT = HEADS * LENGTH * DIM };
enum { DESCALE_S, SCALE_S, SCALE_O, AMAX_S, AMAX_O, SCALARS };

/* E4M3's largest value is 448. Half of it leaves room for the next step's to be larger. */
static const float kTarget = 224;

static float values[COUNT], exact[COUNT];

/* Fills `codes` with random E4M3 values, and `wide` with the same as f32. */
static void draw(void *codes, float *wide, mxp_stream stream) {
  for (int i = 0; i < COUNT; ++i) values[i] = 3.0f * (float)rand() / (float)RAND_MAX - 1.5f;
  MXP_CHECK(mxp_memcpy(wide, values, sizeof values, stream));
  MXP_CHECK(mxp_cast_f32_e4m3(wide, codes, COUNT, stream));
  MXP_CHECK(mxp_cast_e4m3_f32(codes, wide, COUNT, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));
}

/* The rms error of `out`, which was scaled, as a share of the exact result's rms. `wide` has q, k, v and room for one
 * more. */
static double error_of(const void *out, float scale_o, float *wide, mxp_stream stream) {
  float *result = wide + 3 * COUNT;
  double error = 0, size = 0;
  MXP_CHECK(mxp_attention_f32(wide, wide + COUNT, wide + 2 * COUNT, result, 1, HEADS, HEADS, LENGTH, LENGTH, DIM,
                              1 / sqrtf(DIM), 0, NULL, 0, stream));
  MXP_CHECK(mxp_memcpy(exact, result, sizeof exact, stream));
  MXP_CHECK(mxp_cast_e4m3_f32(out, result, COUNT, stream));
  MXP_CHECK(mxp_memcpy(values, result, sizeof values, stream));
  MXP_CHECK(mxp_stream_synchronize(stream));
  for (int i = 0; i < COUNT; ++i) error += pow(values[i] / scale_o - exact[i], 2), size += pow(exact[i], 2);
  return sqrt(error / size);
}

int main(void) {
  const mxp_stream stream = open_best_stream();
  float scalars[SCALARS] = {1, 1, 1}, *stored = copy_of(scalars, sizeof scalars, stream);
  void *narrow, *wide;
  MXP_CHECK(mxp_malloc(&narrow, 4 * COUNT, stream));
  MXP_CHECK(mxp_malloc(&wide, 4 * sizeof values, stream));
  uint8_t *codes = narrow;

  mxp_attention_args args;
  MXP_CHECK(mxp_attention_args_init(&args, sizeof args));
  args.dtype = MXP_DTYPE_E4M3, args.fp8_mode = MXP_FP8_MODE_STRICT;
  args.batch = 1, args.q_heads = args.kv_heads = HEADS, args.q_length = args.kv_length = LENGTH, args.head_dim = DIM;
  args.q = codes, args.k = codes + COUNT, args.v = codes + 2 * COUNT, args.out = codes + 3 * COUNT;
  args.q_strides[1] = args.k_strides[1] = args.v_strides[1] = args.out_strides[1] = LENGTH * DIM;
  args.q_strides[2] = args.k_strides[2] = args.v_strides[2] = args.out_strides[2] = DIM;
  args.descale_s = stored + DESCALE_S, args.scale_s = stored + SCALE_S, args.scale_o = stored + SCALE_O;
  args.amax_s = stored + AMAX_S, args.amax_o = stored + AMAX_O;
  MXP_CHECK(mxp_attention_workspace(&args, stream, &args.workspace_bytes));
  MXP_CHECK(mxp_malloc(&args.workspace, args.workspace_bytes, stream));

  double errors[2];
  for (int step = 0; step < 2; ++step) {
    for (int i = 0; i < 3; ++i) draw(codes + i * COUNT, (float *)wide + i * COUNT, stream);
    MXP_CHECK(mxp_memcpy(stored, scalars, sizeof scalars, stream));
    MXP_CHECK(mxp_attention(&args, stream));
    MXP_CHECK(mxp_memcpy(scalars, stored, sizeof scalars, stream));
    errors[step] = error_of(args.out, scalars[SCALE_O], wide, stream);
    printf("Step %d: scale_s %.0f, scale_o %.0f; amax_s %.4f, amax_o %.3f; error %.1f%%\n", step + 1, scalars[SCALE_S],
           scalars[SCALE_O], scalars[AMAX_S], scalars[AMAX_O], 100 * errors[step]);
    scalars[SCALE_S] = kTarget / scalars[AMAX_S], scalars[DESCALE_S] = 1 / scalars[SCALE_S];
    scalars[SCALE_O] = kTarget / scalars[AMAX_O];
  }

  void *buffers[] = {stored, narrow, wide, args.workspace};
  for (size_t i = 0; i < sizeof buffers / sizeof *buffers; ++i) MXP_CHECK(mxp_free(buffers[i], stream));
  MXP_CHECK(mxp_stream_destroy(stream));
  return errors[1] < 0.05 && errors[1] < errors[0] / 4 ? EXIT_SUCCESS : EXIT_FAILURE;
}
