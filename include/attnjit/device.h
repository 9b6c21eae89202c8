#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "attnjit/plan.h"
#include "attnjit/spec.h"
#include "attnjit/tensor.h"

namespace attnjit {

/// Runs `task(0)` to `task(count - 1)`, on any threads in any order, and returns when all have finished.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

struct DeviceOptions {
  int threads = 0;             ///< CPU only. Zero takes every core that the process may use.
  ParallelFor parallel_for{};  ///< CPU only: the caller's thread pool, in place of the library's.
  std::string cache_folder{};  ///< Default: $ATTNJIT_CACHE, else the user's cache folder.
  std::string database{};      ///< Default: tuning.db in the cache folder.
  /// Makes it an error to plan a kernel that is neither packed in a database nor cached. Also $ATTNJIT_STRICT=1.
  bool strict = false;
  /// Makes a sequence's result the same to the bit in any batch, with any database. Also $ATTNJIT_DETERMINISTIC=1.
  bool deterministic = false;
};

struct DeviceInfo {
  std::string id;  ///< What `Device::open` takes.
  std::string name;
  std::string architecture;
};

/// Device memory, freed with its last copy. `get()` is a native handle for a `TensorView` or a workspace.
using Buffer = std::shared_ptr<void>;

/// Thread-safe and cheap to copy. Plans and buffers may outlive it.
class Device {
 public:
  struct State;
  explicit Device(std::shared_ptr<State> state);

  /// An empty `id` opens the best device present.
  static Device open(const std::string& id = "", const DeviceOptions& options = {});
  /// Works on the caller's `WGPUDevice` and its queue, within the limits and features that it was made with. Both
  /// handles must come from the wgpu-native that attnjit loads. The device gains a reference.
  static Device adopt_webgpu(void* adapter, void* device, const DeviceOptions& options = {});
  /// The devices that open here, best first.
  static std::vector<DeviceInfo> list();

  DeviceInfo info() const;
  /// Fixes types, head counts, head sizes and which optional tensors there are, and compiles every kernel that
  /// the bounds need. Reads shapes, strides and alignment, but no data.
  Plan plan(const Spec& spec, const Tensors& tensors, const PlanOptions& options = {}) const;

  /// For callers with no allocator of their own. Copies block until they are complete.
  Buffer allocate(std::size_t bytes) const;
  void upload(void* buffer, const void* host, std::size_t bytes) const;
  void download(void* host, const void* buffer, std::size_t bytes) const;

  /// Opaque outside the library.
  const std::shared_ptr<State>& state() const { return state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace attnjit
