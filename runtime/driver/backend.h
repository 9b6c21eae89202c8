#pragma once

#include <mutex>

#include "runtime/backend/backend.h"
#include "runtime/driver/context.h"

namespace attnjit {

using SharedContext = std::shared_ptr<const DeviceContext>;

/// A kernel of a compiled module, which stays loaded for as long as this lives.
class ModuleFunction {
 public:
  ModuleFunction(const SharedContext& context, const std::string& name, std::string_view binary);

  GpuDriver::Handle get() const { return function_; }

 private:
  std::shared_ptr<void> module_;
  GpuDriver::Handle function_ = nullptr;
};

/// Memory, fills, streams and timing on a `GpuDriver`. A subclass compiles and launches.
class DriverBackend : public Backend {
 public:
  DriverBackend(Target target, SharedContext context, std::size_t cache_bytes)
      : target_(std::move(target)), context_(std::move(context)), cache_bytes_(cache_bytes) {}

  const Target& target() const final { return target_; }
  bool uses_host_memory() const final { return false; }
  bool is_emulated() const final { return target_.name.find("emulator") != std::string::npos; }
  std::string driver() const final { return std::to_string(driver_.version()); }

  std::shared_ptr<const LoadedKernel> load(const Step& step, std::string_view binary) const final;
  bool is_capturing(void* stream) const final;
  Buffer allocate(std::size_t bytes) const final;
  void upload(void* buffer, const void* host, std::size_t bytes) const final;
  void download(void* host, const void* buffer, std::size_t bytes) const final;
  double time(const std::function<void()>& work) const final;
  void evict_caches() const final;
  std::unique_ptr<SideStream> open_side_stream() const final;

 private:
  virtual std::shared_ptr<const LoadedKernel> load_kernel(const SharedContext& context, const Step& step,
                                                          std::string_view binary) const = 0;
  std::shared_ptr<void> make_event() const;

  Target target_;
  SharedContext context_;
  const GpuDriver& driver_ = context_->driver();
  std::size_t cache_bytes_;  ///< Of the last level before memory.
  mutable std::mutex filler_mutex_;
  mutable Buffer filler_;
};

}  // namespace attnjit
