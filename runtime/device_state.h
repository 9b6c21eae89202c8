#pragma once

#include <filesystem>
#include <string>

#include "runtime/kernel_cache.h"
#include "runtime/self_check.h"

namespace attnjit {

struct Device::State {
  State(std::string device_id, const std::shared_ptr<const Backend>& device_backend, const DeviceOptions& options);

  std::string id;
  std::shared_ptr<const Backend> backend;
  std::filesystem::path database;
  bool deterministic;
  KernelCache kernels;
  SelfCheckMemory self_checks;
  Buffer zeros;  ///< Stands in for a tensor with no elements.
};

std::filesystem::path cache_folder(const DeviceOptions& options);
std::filesystem::path database_path(const DeviceOptions& options);

}  // namespace attnjit
