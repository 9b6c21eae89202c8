// Measures this machine's peak FMA rate and read bandwidth on the given number of threads, and prints them as JSON.

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#include "support/stopwatch.h"

namespace {

#if defined(__AVX512F__)
constexpr int lanes = 16;
#elif defined(__AVX__)
constexpr int lanes = 8;
#else
constexpr int lanes = 4;
#endif
using Vector = float __attribute__((vector_size(lanes * sizeof(float))));

constexpr int chains = 12;  // Enough to hide the latency of two FMA units.
constexpr long steps = 20'000'000;
constexpr std::size_t streams = 4;
constexpr std::size_t total_bytes = std::size_t{1} << 30;

thread_local volatile float sink = 0.5F;

void multiply_and_add() {
  const Vector factor = Vector{} + sink;
  std::array<Vector, chains> sums{};
  for (Vector& sum : sums) sum += sink;
  for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) sink = sum[0] / 4;
}

/// Several streams at once draw more from memory than one.
void read(const Vector* data, std::size_t count) {
  std::array<Vector, streams> sums{};
  const std::size_t length = count / streams - 33;  // Out of step, so that they meet different cache sets.
  for (std::size_t i = 0; i < length; ++i) {
#pragma GCC unroll 4
    for (std::size_t stream = 0; stream < streams; ++stream) sums[stream] += data[stream * length + i];
  }
  for (const Vector& sum : sums) sink = sum[0];
}

double best_seconds(std::size_t threads, const auto& work) {
  double best = 1e9;
  for (int attempt = 0; attempt < 10; ++attempt) {
    const attnjit::Stopwatch watch;
    std::vector<std::thread> running;
    for (std::size_t thread = 0; thread < threads; ++thread) running.emplace_back(work, thread);
    for (std::thread& thread : running) thread.join();
    best = std::min(best, watch.seconds());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const auto threads = static_cast<std::size_t>(std::max(argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1L, 1L));
  const double flops = 2.0 * lanes * chains * steps * static_cast<double>(threads);
  const double gflops = flops / best_seconds(threads, [](std::size_t) { multiply_and_add(); }) / 1e9;
  const std::vector<Vector> data(total_bytes / sizeof(Vector), Vector{} + 1);
  const std::size_t share = data.size() / threads;
  const double gbps =
      total_bytes / best_seconds(threads, [&](std::size_t thread) { read(&data[thread * share], share); }) / 1e9;
  std::printf("{\"gflops\": %.1f, \"gbps\": %.2f}\n", gflops, gbps);
}
