#pragma once

#include <atomic>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "runtime/backend/backend.h"

namespace attnjit {

class SearchPath;

/// What a packed binary is stored under. It leaves the compiler out, since a deployment may have none to ask.
std::string source_digest(const Step& step);

/// Finds a step's kernel in memory, packed in a database or in the cache folder, or else compiles it. A damaged entry
/// is a miss, and a folder that cannot be written is a warning. Thread-safe.
class KernelCache {
 public:
  using Kernel = std::shared_ptr<const LoadedKernel>;

  /// If `strict`, a miss is an error.
  KernelCache(std::shared_ptr<const Backend> backend, std::filesystem::path folder, bool strict)
      : backend_(std::move(backend)), folder_(std::move(folder)), strict_(strict) {}

  /// Compiles the misses in parallel.
  std::vector<Kernel> get(const std::vector<const Step*>& steps, const SearchPath& databases);
  bool is_strict() const { return strict_; }

 private:
  // `source` is the step's `source_digest`.
  Kernel find_loaded(const std::string& source);
  Kernel find_packed(const Step& step, const std::string& source, const SearchPath& databases);
  Kernel find_cached(const Step& step, const std::string& source);
  Kernel compile(const Step& step, const std::string& source);
  Kernel load(const Step& step, const std::string& source, std::string_view binary);
  /// Covers the source, the compiler and the target. Loads the compiler.
  std::string file_key(const std::string& source) const;

  std::shared_ptr<const Backend> backend_;
  std::filesystem::path folder_;
  bool strict_;
  std::atomic<bool> is_unwritable_ = false;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const LoadedKernel>> loaded_;
};

}  // namespace attnjit
