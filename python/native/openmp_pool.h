#pragma once

#include <cstdint>

#include "attnjit/device.h"

namespace attnjit::python {

/// Runs on PyTorch's OpenMP threads, which spin for a while after each of its operators and would starve a second pool.
/// `gomp_parallel` is the address of that function, which GNU's, LLVM's and Intel's runtimes all have.
///
/// The library's own pool stands in where those threads would hold a launch up: in a forked child, which lacks them,
/// and while the cores are busy, since OpenMP waits for each thread to be given one.
ParallelFor openmp_pool(std::uintptr_t gomp_parallel, int threads);

}  // namespace attnjit::python
