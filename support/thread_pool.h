#pragma once

#include "attnjit/device.h"

namespace attnjit {

/// At most `threads`, the caller among them. The helpers start at first use, and again in a forked child. A call ends
/// with its last task, whether or not every helper has been given a core. OpenMP would wait for them all, and neither
/// it nor oneTBB survives a fork.
ParallelFor own_thread_pool(int threads);

}  // namespace attnjit
