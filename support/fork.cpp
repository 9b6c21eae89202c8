#include "support/fork.h"

#include <array>
#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include <pthread.h>

namespace attnjit {
namespace {

struct Gate {
  std::mutex mutex;  ///< Held during the fork itself.
  std::condition_variable changed;
  int barriers = 0;
  int waiting_forks = 0;
};

std::atomic<int> generation = 0;
thread_local int own_barriers = 0;

void before_fork();
void in_parent();
void in_child();

/// Never destroyed: a host's static objects may plan while it exits.
Gate& gate() noexcept {
  alignas(Gate) static std::array<std::byte, sizeof(Gate)> storage;
  static Gate* const made = [] {
    pthread_atfork(before_fork, in_parent, in_child);
    return new (storage.data()) Gate;
  }();
  return *made;
}

[[maybe_unused]] const Gate& made_at_load = gate();

void before_fork() {
  std::unique_lock lock(gate().mutex);
  ++gate().waiting_forks;
  gate().changed.wait(lock, [] { return gate().barriers == own_barriers; });
  lock.release();
}

void in_parent() {
  --gate().waiting_forks;
  gate().mutex.unlock();
  gate().changed.notify_all();
}

void in_child() {
  std::construct_at(&gate())->barriers = own_barriers;  // The old one remembers the parent's waiting threads.
  ++generation;
}

void add_barriers(int count, ForkBarrier::Entry entry = ForkBarrier::Entry::at_once) {
  std::unique_lock lock(gate().mutex);
  if (entry == ForkBarrier::Entry::in_turn && own_barriers == 0)
    gate().changed.wait(lock, [] { return gate().waiting_forks == 0; });
  own_barriers += count;
  gate().barriers += count;
  if (count < 0) gate().changed.notify_all();
}

}  // namespace

int fork_generation() { return generation.load(std::memory_order_relaxed); }

ForkBarrier::ForkBarrier(Entry entry) { add_barriers(1, entry); }
ForkBarrier::~ForkBarrier() { add_barriers(-1); }

ForkBarrier::Lifted::Lifted() : barriers_(own_barriers) { add_barriers(-barriers_); }
ForkBarrier::Lifted::~Lifted() { add_barriers(barriers_); }

}  // namespace attnjit
