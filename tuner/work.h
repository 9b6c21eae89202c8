#pragma once

#include "tuner/data/workload.h"

namespace attnjit {

/// The least that a workload needs.
struct Work {
  double flops = 0;  ///< Of the visible pairs.
  double bytes = 0;  ///< Each query, output and visible key once.
};

Work count_work(const HostBinding& host);

}  // namespace attnjit
