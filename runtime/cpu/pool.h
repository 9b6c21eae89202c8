#pragma once

#include "attnjit/device.h"

namespace attnjit::cpu {

/// The cores that the process may use.
int available_cores();

/// oneTBB's pool. A standalone package has OpenMP's: a bundled oneTBB would need its builder's libstdc++.
ParallelFor own_thread_pool(int threads);

}  // namespace attnjit::cpu
