#include <algorithm>

#include <omp.h>
#include <unistd.h>

#include "runtime/cpu/pool.h"

namespace attnjit::cpu {

int available_cores() { return omp_get_num_procs(); }

ParallelFor own_thread_pool(int threads) {
  // A forked child would wait for ever for its parent's threads, so it works alone.
  static const pid_t owner = getpid();
  return [team = std::min(threads, available_cores())](int count, const std::function<void(int)>& task) {
#pragma omp parallel for schedule(dynamic) num_threads(getpid() == owner ? team : 1)
    for (int index = 0; index < count; ++index) task(index);
  };
}

}  // namespace attnjit::cpu
