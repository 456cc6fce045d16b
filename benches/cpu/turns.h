// Times contenders that take turns, so that a busy machine slows all alike.

#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <thread>
#include <vector>

// In milliseconds.
struct Timing {
  double median, best;
};

// Each turn is a call that wakes the contender's threads, and then calls for about 20 ms.
inline std::vector<Timing> take_turns(const std::vector<std::function<void()>> &contenders, int turns) {
  using Clock = std::chrono::steady_clock;
  using namespace std::chrono_literals;
  std::vector<std::vector<double>> samples(contenders.size());
  for (int turn = 0; turn < turns; ++turn) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      std::this_thread::sleep_for(20ms);  // until the last contender's threads have stopped spinning
      const auto woken = Clock::now();
      for (bool first = true; first || Clock::now() < woken + 20ms || samples[i].size() <= size_t(turn);
           first = false) {
        const auto start = Clock::now();
        contenders[i]();
        const std::chrono::duration<double, std::milli> time = Clock::now() - start;
        if (!first || time > 20ms) samples[i].push_back(time.count());
      }
    }
  }
  std::vector<Timing> timings;
  for (std::vector<double> &times : samples) {
    std::sort(times.begin(), times.end());
    timings.push_back({times[times.size() / 2], times[0]});
  }
  return timings;
}
