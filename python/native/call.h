#pragma once

#include <cstdint>
#include <optional>

#include <nanobind/nanobind.h>

#include "python/native/device.h"
#include "python/native/plan_cache.h"

namespace attnjit::python {

/// Runs a spec on the arrays and numbers in `arguments`, and returns its outputs: one, a tuple or None.
/// `allocate(shape, dtype)` makes those that were not given, and `expose(array, stream)`, unless it is None, turns any
/// array into a DLPack capsule, or leaves it to nanobind. Without a stream, it waits for the device.
nanobind::object call(PlanCache& plans, const ArrayDevice& device, const nanobind::dict& arguments,
                      nanobind::handle allocate, nanobind::handle expose, std::optional<std::uintptr_t> stream);

/// Checks the tensors of such a call and plans it, but launches nothing.
void prepare(PlanCache& plans, const ArrayDevice& device, const nanobind::dict& arguments, nanobind::handle expose,
             std::uintptr_t stream);

}  // namespace attnjit::python
