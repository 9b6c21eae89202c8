#pragma once

#include <filesystem>
#include <string>

#include "runtime/folders.h"
#include "runtime/kernel_cache.h"
#include "runtime/self_check.h"

namespace attnjit {

struct Device::State {
  State(std::string device_id, const std::shared_ptr<const Backend>& device_backend, const DeviceOptions& options);

  /// Fails in a forked child, unless the device is the CPU.
  const Backend& usable_backend() const;

  std::string id;
  std::shared_ptr<const Backend> backend;
  std::filesystem::path database;
  bool deterministic;
  KernelCache kernels;
  SelfCheckMemory self_checks;
  Buffer zeros;  ///< Stands in for a tensor with no elements.
};

}  // namespace attnjit
