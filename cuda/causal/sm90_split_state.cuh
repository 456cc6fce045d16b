// The warpgroup of sm90_split.cu that keeps the state.
#pragma once

#include "causal/sm90_split.cuh"

namespace mxp {

template <int kPanels, class Known>
struct StateWarpgroup {
  Role<kPanels, Known> role;
  WarpgroupState<kPanels> &strip;
  Pipeline handover = role.header.handover();

  // Issues what the chunk adds to a panel of the state's rows.
  __device__ __forceinline__ void issue_update(float (&delta)[32], int panel) const {
    const Operand<1> values = role.values();
    const Operand<kPanels> keys = role.keys();
    issue<4>(delta, values.pieces, keys.pieces, [&](int a, int b, int step, bool adds) {
      ptx::wgmma<bf16, true, true>(delta, values.mn_major(a, step), keys.mn_major(b, step, panel), adds);
    });
  }

  // Tensor cores truncate as they add, so each product is accumulated apart and added on CUDA cores.
  static __device__ __forceinline__ void add_when_done(float *sum, float (&part)[32]) {
    wait_for<0>(part);
#pragma unroll
    for (int i = 0; i < 32; ++i) sum[i] += part[i];
  }

  __device__ __forceinline__ void update(int panel) {
    float delta[32] = {};
    issue_update(delta, panel);
    add_when_done(strip.state + 32 * panel, delta);
  }

  // Hands over state^T * Q^T for a panel of the state's rows, and updates them. They are split while the update runs.
  __device__ __forceinline__ void multiply_and_update(int panel) {
    float delta[32] = {};
    issue_update(delta, panel);
    // Keeps the compiler from splitting both panels at once, for which there are no registers.
    ptx::wgmma_fence_operand(strip.state);
    const RegisterOperand state(strip.state + 32 * panel, role.uniform(role.recipe().pieces.state));
    add_when_done(strip.state + 32 * panel, delta);
    const Operand<kPanels> queries = role.queries();
    float product[32] = {};
    issue<4>(product, state.pieces, queries.pieces, [&](int a, int b, int step, bool adds) {
      ptx::wgmma<bf16>(product, state.fragments[a][step], queries.k_major(b, 4 * panel + step), adds);
    });
    wait_for<0>(product);
    if (panel == kPanels - 1) warp_arrive(role.stages.empty_barrier());

    handover.producer_acquire();
    FromState &to = role.header.from_state[handover.stage];
    // There is no register to keep its addresses in from one chunk to the next.
    const uint32_t thread = ptx::opaque(threadIdx.x), warp = thread / 32, lane = thread % 32;
#pragma unroll
    for (int i = 0; i < 32; ++i) to.at(i / 4, 2 * warp + i / 2 % 2, lane % 4 * 2 + i % 2, lane / 4) = product[i];
    ptx::mbarrier_arrive(handover.full_barrier());
    handover.advance();
  }

  __device__ __forceinline__ void run() {
    const int count = ptx::warp_uniform(role.work.count);
    const bool has_output = ptx::warp_uniform(role.work.has_output);
#pragma unroll 1
    for (int first = 0; first < count; first += WGMMA_TOKENS, role.stages.advance()) {
      role.stages.consumer_wait();
      ptx::fence_proxy_async();
      if (has_output) {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) multiply_and_update(panel);
      } else {
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) update(panel);
        warp_arrive(role.stages.empty_barrier());
      }
    }
  }
};

// Loads the block's strip of the state, calls run(strip), and stores it.
template <int kPanels, class Run>
__device__ __forceinline__ void with_state(const Work &work, int warp, Run run) {
  WarpgroupState<kPanels> strip{warp};
  const auto for_each = [&](auto visit) {
    const int first_col = 64 * work.strip;
    strip.for_each([&](float &value, int row, int col) { visit(value, column_at(row), first_col + column_at(col)); });
  };
  if (const StateView<float> from = work.state_in; from.matrix)
    for_each([&](float &value, int row, int col) { value = from.read(row, col); });
  run(strip);
  if (const StateView<float> to = work.state_out; to.matrix) {
    for_each([&](float value, int row, int col) {
      if (float *at = to.at(row, col)) *at = value;
    });
  }
}

}  // namespace mxp
