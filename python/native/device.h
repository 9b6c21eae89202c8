#pragma once

#include <cstdint>
#include <string>

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "attnjit/device.h"
#include "capi/dlpack_views.h"

namespace attnjit::python {

/// A device, with the way that Python's arrays become its views.
class ArrayDevice {
 public:
  /// `gomp_parallel` is zero, or the address of the `GOMP_parallel` whose threads should run CPU kernels.
  ArrayDevice(const std::string& id, int threads, std::uintptr_t gomp_parallel, bool deterministic);

  const Device& device() const { return device_; }
  bool is_host() const { return memory_.id() == "cpu"; }
  TensorView view(std::string_view name, const nanobind::ndarray<nanobind::ro>& array) const;
  /// A new row-major array, for a framework whose allocator is unknown.
  nanobind::ndarray<nanobind::array_api> empty(const std::vector<std::size_t>& shape, const std::string& dtype) const;
  void synchronize() const;
  bool is_capturing(void* stream) const;

 private:
  Device device_;
  DlpackDevice memory_;
};

}  // namespace attnjit::python
