#include <algorithm>

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include "runtime/cpu/pool.h"

namespace attnjit::cpu {

int available_cores() { return tbb::info::default_concurrency(); }

ParallelFor own_thread_pool(int threads) {
  auto arena = std::make_shared<tbb::task_arena>(std::min(threads, available_cores()));
  return [arena](int count, const std::function<void(int)>& task) {
    arena->execute([&] { tbb::parallel_for(0, count, task, tbb::simple_partitioner()); });
  };
}

}  // namespace attnjit::cpu
