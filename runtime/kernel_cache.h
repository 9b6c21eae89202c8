#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "runtime/backend.h"

namespace attnjit {

/// Finds a step's kernel in memory or on disk, or else compiles it. The key is the source, the compiler and the target.
/// A damaged entry is a miss, and a folder that cannot be written is a warning. Thread-safe.
class KernelCache {
 public:
  using Kernel = std::shared_ptr<const LoadedKernel>;

  KernelCache(std::shared_ptr<const Backend> backend, std::filesystem::path folder)
      : backend_(std::move(backend)), folder_(std::move(folder)) {}

  /// Compiles the misses in parallel.
  std::vector<Kernel> get(const std::vector<const Step*>& steps);

 private:
  Kernel find(const std::string& key, const Step& step);
  Kernel compile(const std::string& key, const Step& step);
  Kernel load(const std::string& key, const Step& step, std::string_view binary);

  std::shared_ptr<const Backend> backend_;
  std::filesystem::path folder_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const LoadedKernel>> loaded_;
};

}  // namespace attnjit
