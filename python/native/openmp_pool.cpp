#include "python/native/openmp_pool.h"

#include <algorithm>
#include <atomic>
#include <chrono>

#include "support/fork.h"
#include "support/thread_pool.h"

namespace attnjit::python {
namespace {

using Clock = std::chrono::steady_clock;
using Task = std::function<void(int)>;

class OpenMpPool {
 public:
  OpenMpPool(std::uintptr_t gomp_parallel, int threads)
      : start_team_(reinterpret_cast<StartTeam>(gomp_parallel)), threads_(threads), own_(own_thread_pool(threads)) {}

  void run(int count, const Task& task) {
    const Clock::time_point start = Clock::now();
    if (fork_generation() > 0 || start < avoided_until_.load()) return own_(count, task);
    const Clock::duration work = run_on_team(count, task);
    const Clock::duration wait = Clock::now() - start - work;
    const bool is_stall = wait > std::max(work, least_stall);
    const std::uint8_t earlier = recent_stalls_;
    recent_stalls_ = static_cast<std::uint8_t>(earlier << 1 | (is_stall ? 1 : 0));
    // One stall may be chance.
    if (is_stall && earlier != 0) avoided_until_ = start + std::min(wait * pause_per_stall, longest_pause);
  }

 private:
  using StartTeam = void (*)(void (*)(void*), void*, unsigned, unsigned);

  static constexpr Clock::duration least_stall = std::chrono::milliseconds(1);
  static constexpr int pause_per_stall = 50;  ///< So that trying again costs 2%.
  static constexpr Clock::duration longest_pause = std::chrono::seconds(2);

  /// Returns the time from the first task's start to the last one's end.
  Clock::duration run_on_team(int count, const Task& task) const {
    std::atomic<int> next = 0;
    std::atomic<int> unfinished = count;
    Clock::time_point first;
    Clock::time_point last;
    auto work = [&] {
      for (int index = next++; index < count; index = next++) {
        if (index == 0) first = Clock::now();
        task(index);
        if (--unfinished == 0) last = Clock::now();
      }
    };
    start_team_([](void* job) { (*static_cast<decltype(work)*>(job))(); }, &work, static_cast<unsigned>(threads_), 0);
    return last - first;
  }

  StartTeam start_team_;
  int threads_;
  ParallelFor own_;
  std::atomic<std::uint8_t> recent_stalls_ = 0;  ///< A bit for each of the team's last eight calls.
  std::atomic<Clock::time_point> avoided_until_{};
};

}  // namespace

ParallelFor openmp_pool(std::uintptr_t gomp_parallel, int threads) {
  return [pool = std::make_shared<OpenMpPool>(gomp_parallel, threads)](int count, const Task& task) {
    pool->run(count, task);
  };
}

}  // namespace attnjit::python
