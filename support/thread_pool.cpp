#include "support/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "support/cores.h"
#include "support/fork.h"

namespace attnjit {
namespace {

using Task = std::function<void(int)>;

/// Waking a thread costs tens of microseconds, which a short launch would feel.
constexpr std::chrono::microseconds spin_time(500);

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

/// Returns once `value` differs from `old`. Before it sleeps, it polls for a while, with `pause` in between.
void await_change(const std::atomic<int>& value, int old, void (*pause)()) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (value == old && std::chrono::steady_clock::now() < deadline) pause();
  value.wait(old);
}

/// The place of one call at a time. A thread reads the call only while it holds one of its tasks, which the caller
/// waits for; so one that comes late finds nothing, or joins the next call.
class alignas(128) Job {
 public:
  /// False if another call is here.
  bool open(int count, const Task& task) {
    if (is_taken_.exchange(true)) return false;
    task_ = &task;
    std::fegetenv(&environment_);
    unfinished_ = count;
    unclaimed_ = count;
    return true;
  }

  void work() {
    for (int index = claim(); index >= 0; index = claim()) {
      std::fesetenv(&environment_);  // No result may depend on which thread computed it.
      (*task_)(index);
      if (--unfinished_ == 0) unfinished_.notify_one();
    }
  }

  /// Waits for the tasks that helpers have begun. Yielding here could lose the core for a whole time slice.
  void close() {
    for (int left = unfinished_; left > 0; left = unfinished_) await_change(unfinished_, left, relax);
    is_taken_ = false;
  }

 private:
  /// Negative if no task is left.
  int claim() {
    int left = unclaimed_;
    while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    return left - 1;
  }

  std::atomic<bool> is_taken_ = false;
  std::atomic<int> unclaimed_ = 0;
  std::atomic<int> unfinished_ = 0;
  const Task* task_ = nullptr;
  std::fenv_t environment_{};
};

/// The helpers of one process. It has no lock, which a helper might hold when it loses its core.
class Team {
 public:
  explicit Team(int helpers) {
    helpers_.reserve(static_cast<std::size_t>(helpers));
    try {
      while (std::ssize(helpers_) < helpers) helpers_.emplace_back([this] { help(); });
    } catch (const std::system_error&) {
      return;  // Fewer threads do the same work.
    }
  }

  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    is_ending_ = true;
    announce();
    for (std::thread& helper : helpers_) helper.join();
  }

  bool is_inherited() const { return generation_ != fork_generation(); }

  void run(int count, const Task& task) {
    for (Job& job : jobs_) {
      if (!job.open(count, task)) continue;
      announce();
      job.work();
      job.close();
      return;
    }
    for (int index = 0; index < count; ++index) task(index);
  }

 private:
  static constexpr std::size_t most_helped_callers = 16;

  void announce() {
    ++news_;
    news_.notify_all();
  }

  void help() {
    for (int seen = news_; !is_ending_; seen = news_) {
      for (Job& job : jobs_) job.work();
      // On a busy core, it is better to give way here than to be put off in the middle of a task.
      await_change(news_, seen, std::this_thread::yield);
    }
  }

  std::array<Job, most_helped_callers> jobs_;
  std::vector<std::thread> helpers_;
  std::atomic<int> news_ = 0;
  int generation_ = fork_generation();
  std::atomic<bool> is_ending_ = false;
};

/// An inherited team is abandoned: its threads do not exist, and cannot be joined.
class Pool {
 public:
  explicit Pool(int threads) : threads_(threads) {}
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;

  ~Pool() {
    if (const Team* last = team_; last != nullptr && !last->is_inherited()) delete last;
  }

  Team& team() {
    Team* current = team_;
    if (current != nullptr && !current->is_inherited()) return *current;
    auto fresh = std::make_unique<Team>(threads_ - 1);
    return team_.compare_exchange_strong(current, fresh.get()) ? *fresh.release() : *current;
  }

 private:
  int threads_;
  std::atomic<Team*> team_ = nullptr;
};

/// Devices with one thread count share their helpers.
std::shared_ptr<Pool> shared_pool(int threads) {
  const ForkBarrier barrier;
  static std::mutex mutex;
  static auto& pools = *new std::map<int, std::weak_ptr<Pool>>;  // A host may open a device while it exits.
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Pool> pool = pools[threads].lock();
  if (!pool) pools[threads] = pool = std::make_shared<Pool>(threads);
  return pool;
}

}  // namespace

ParallelFor own_thread_pool(int threads) {
  return [pool = shared_pool(std::min(threads, allowed_cores()))](int count, const Task& task) {
    pool->team().run(count, task);
  };
}

}  // namespace attnjit
