#include "runtime/kernel_cache.h"

#include <future>

#include "support/errors.h"
#include "support/files.h"
#include "support/text.h"

namespace attnjit {
namespace {

/// A file holds the digest of its key and binary, and then the binary.
std::string seal_of(const std::string& key, std::string_view binary) { return digest(key + digest(binary)); }

}  // namespace

std::vector<KernelCache::Kernel> KernelCache::get(const std::vector<const Step*>& steps) {
  const std::string compiler = backend_->compiler();
  std::vector<std::string> keys;
  std::vector<Kernel> kernels;
  std::map<std::string, std::shared_future<Kernel>> compiling;
  for (const Step* step : steps) {
    const std::string key = keys.emplace_back(
        digest(fmt::format("{}\n{} {}\n{}", compiler, step->threads, step->shared_bytes, step->source)));
    if (kernels.emplace_back(find(key, *step)) || compiling.contains(key)) continue;
    compiling.emplace(
        key, std::async(std::launch::async | std::launch::deferred, [this, key, step] { return compile(key, *step); }));
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (!kernels[i]) kernels[i] = compiling.at(keys[i]).get();
  }
  return kernels;
}

KernelCache::Kernel KernelCache::find(const std::string& key, const Step& step) {
  {
    const std::scoped_lock lock(mutex_);
    std::erase_if(loaded_, [](const auto& entry) { return entry.second.expired(); });
    const auto found = loaded_.find(key);
    if (Kernel kernel = found == loaded_.end() ? nullptr : found->second.lock()) return kernel;
  }
  std::error_code ignored;
  if (!exists(folder_ / key, ignored)) return nullptr;
  try {
    const std::string file = read_file(folder_ / key);
    const std::string_view binary = std::string_view(file).substr(std::min(key.size(), file.size()));
    return file.starts_with(seal_of(key, binary)) ? load(key, step, binary) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

KernelCache::Kernel KernelCache::compile(const std::string& key, const Step& step) {
  const std::string binary = backend_->compile(step);
  try {
    std::filesystem::create_directories(folder_);
    write_file(folder_ / key, {seal_of(key, binary), binary});
  } catch (const std::runtime_error&) {
    warn(
        fmt::format("cannot write to '{}', so kernels will be compiled again next time; set ATTNJIT_CACHE to a folder "
                    "that can be written",
                    folder_.string()));
  }
  return load(key, step, binary);
}

KernelCache::Kernel KernelCache::load(const std::string& key, const Step& step, std::string_view binary) {
  Kernel kernel = backend_->load(step, binary);
  const std::scoped_lock lock(mutex_);
  loaded_[key] = kernel;
  return kernel;
}

}  // namespace attnjit
