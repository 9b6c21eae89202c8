#pragma once

#include <cstdint>

namespace attnjit {

/// How many forks lie between the process that loaded the library and this one.
int fork_generation();

/// Makes `fork` wait, on other threads, for as long as it lives. So a child inherits no lock and no half-made static
/// from a thread that it lacks, be they ours, LLVM's or SQLite's. Any number of threads may hold one, and they nest.
class ForkBarrier {
 public:
  enum class Entry : std::uint8_t {
    in_turn,  ///< After a fork that is waiting, which would otherwise starve.
    at_once,  ///< For brief work, and for work that the holder of another barrier waits for.
  };

  explicit ForkBarrier(Entry entry = Entry::in_turn);
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;
  ~ForkBarrier();

  /// Lifts this thread's barriers around the host's code, which may wait for the thread that forks, as for the GIL.
  class Lifted {
   public:
    Lifted();
    Lifted(const Lifted&) = delete;
    Lifted& operator=(const Lifted&) = delete;
    ~Lifted();

   private:
    int barriers_;
  };
};

}  // namespace attnjit
