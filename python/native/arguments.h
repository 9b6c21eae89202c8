#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <nanobind/nanobind.h>

#include "python/native/device.h"
#include "python/native/plan_cache.h"

namespace attnjit::python {

/// The arrays and numbers of one call, as views and params. It keeps the memory alive while the GIL is released.
class Arguments {
 public:
  /// `expose(array, stream)`, unless it is None, turns any array into a DLPack capsule, or leaves it to nanobind.
  Arguments(const PlanCache& plans, const ArrayDevice& device, const nanobind::dict& given, nanobind::handle expose,
            std::uintptr_t stream);

  /// Never converts, since that would copy.
  TensorView hold(std::string_view name, nanobind::handle value, bool is_written);

  Tensors tensors;
  Params params;

 private:
  void add(const PlanCache& plans, std::string_view name, nanobind::handle value);
  nanobind::object expose(std::string_view name, nanobind::handle value) const;

  const ArrayDevice& device_;
  nanobind::handle expose_;
  std::uintptr_t stream_;
  std::vector<nanobind::ndarray<nanobind::ro>> arrays_;
};

/// Calls `allocate(shape, dtype)`.
nanobind::object new_array(nanobind::handle allocate, const Dims& shape, DType dtype);

}  // namespace attnjit::python
