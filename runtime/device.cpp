#include "attnjit/device.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "attnjit/metal.h"
#include "runtime/device_state.h"
#include "runtime/metal/backend.h"
#include "support/errors.h"
#include "support/fork.h"
#include "support/switches.h"
#include "support/text.h"

#ifdef ATTNJIT_WITH_CPU
#include "runtime/cpu/backend.h"
#endif
#ifdef ATTNJIT_WITH_CUDA
#include "runtime/cuda/backend.h"
#endif
#ifdef ATTNJIT_WITH_WEBGPU
#include "generator/webgpu/target.h"
#include "runtime/webgpu/backend.h"
#endif

namespace attnjit {
namespace {

using Api = Target::Api;

/// A GPU's driver serves the process that first asks for it. A forked child has none of its threads or mappings.
bool claim_driver(Api api) {
  static std::array<std::atomic<int>, static_cast<std::size_t>(Api::webgpu) + 1> owners{};
  std::atomic<int>& owner = owners[static_cast<std::size_t>(api)];
  const int self = fork_generation() + 1;
  int found = owner;
  return api == Api::cpu || (found == 0 && owner.compare_exchange_strong(found, self)) || found == self;
}

void require_driver(Api api, std::string_view id) {
  if (claim_driver(api)) return;
  fail(
      "cannot use the device '{}' in a process forked after its driver was started; fork earlier, or start the process "
      "anew, as with Python's 'spawn' method",
      id);
}

/// The N of "cuda:N", or 0 for "cuda".
[[maybe_unused]] int ordinal_of(const std::string& id) {
  const std::size_t colon = id.find(':');
  const std::string digits = colon == std::string::npos ? "0" : id.substr(colon + 1);
  if (digits.empty() || digits.size() > 4 || digits.find_first_not_of("0123456789") != std::string::npos)
    reject("unknown device '{0}'; write {1} or {1}:N", id, id.substr(0, colon));
  return std::stoi(digits);
}

std::shared_ptr<const Backend> open_backend(const std::string& id, [[maybe_unused]] const DeviceOptions& options) {
#ifdef ATTNJIT_WITH_CPU
  if (id == "cpu") return cpu::open_backend(options);
#endif
  const std::string kind = id.substr(0, id.find(':'));
#ifdef ATTNJIT_WITH_CUDA
  if (kind == "cuda") {
    require_driver(Api::cuda, id);
    return cuda::open_backend(ordinal_of(id));
  }
#endif
#ifdef ATTNJIT_WITH_WEBGPU
  if (kind == "webgpu") {
    require_driver(Api::webgpu, id);
    return webgpu::open_backend(ordinal_of(id));
  }
#endif
  if (id == "metal") {
    require_driver(Api::metal, id);
    return metal::open_backend();
  }
  if (id == "cpu" || kind == "cuda" || kind == "webgpu") fail("this build of attnjit has no {} back end", kind);
  reject("unknown device '{}'{}", id, suggestion(id, {"cpu", "cuda", "webgpu", "metal"}));
}

/// Those that a GPU maker's own API drives, which come before all others.
std::vector<std::string> native_gpus() {
  std::vector<std::string> ids;
#ifdef ATTNJIT_WITH_CUDA
  const int count = claim_driver(Api::cuda) ? cuda::device_count() : 0;
  for (int ordinal = 0; ordinal < count; ++ordinal) ids.push_back(fmt::format("cuda:{}", ordinal));
#endif
  if (claim_driver(Api::metal) && metal::has_device()) ids.emplace_back("metal");
  return ids;
}

/// Best first.
std::vector<std::string> present_devices() {
  std::vector<std::string> ids = native_gpus();
#ifdef ATTNJIT_WITH_CPU
  ids.emplace_back("cpu");
#endif
#ifdef ATTNJIT_WITH_WEBGPU
  if (!claim_driver(Api::webgpu)) return ids;
  for (int ordinal = 0; const Target& target : webgpu::describe_devices()) {
    ids.insert(webgpu::is_software(target) ? ids.end() : std::ranges::find(ids, "cpu"),
               ordinal == 0 ? "webgpu" : fmt::format("webgpu:{}", ordinal));
    ++ordinal;
  }
#endif
  return ids;
}

/// wgpu-native ends the process on a null handle.
bool has_bytes_to_copy(const void* buffer, const void* host, std::size_t bytes) {
  if (bytes > 0 && (buffer == nullptr || host == nullptr))
    reject("cannot copy {} bytes: the {} is null", bytes, buffer == nullptr ? "buffer" : "host's address");
  return bytes > 0;
}

DeviceInfo describe(const std::string& id, const Target& target) { return {id, target.name, target.architecture}; }

/// A GPU's context takes hundreds of megabytes, so listing devices opens none.
Target target_of(const std::string& id) {
#ifdef ATTNJIT_WITH_CUDA
  if (id.starts_with("cuda")) return cuda::describe_device(ordinal_of(id));
#endif
#ifdef ATTNJIT_WITH_WEBGPU
  if (id.starts_with("webgpu")) return webgpu::describe_devices().at(static_cast<std::size_t>(ordinal_of(id)));
#endif
  return open_backend(id, {})->target();
}

}  // namespace

Device::State::State(std::string device_id, const std::shared_ptr<const Backend>& device_backend,
                     const DeviceOptions& options)
    : id(std::move(device_id)),
      backend(device_backend),
      database(database_path(options)),
      deterministic(options.deterministic || switch_value("ATTNJIT_DETERMINISTIC", false)),
      kernels(backend, cache_folder(options) / "kernels", options.strict || switch_value("ATTNJIT_STRICT", false)),
      self_checks{cache_folder(options) / "self-checks"} {
  const std::array<std::byte, workspace_alignment> nothing{};
  zeros = backend->allocate(nothing.size());
  backend->upload(zeros.get(), nothing.data(), nothing.size());
}

const Backend& Device::State::usable_backend() const {
  require_driver(backend->target().api, id);
  return *backend;
}

Device::Device(std::shared_ptr<State> state) : state_(std::move(state)) {}

Device Device::open(const std::string& id, const DeviceOptions& options) {
  if (!id.empty())
    return Device(std::make_shared<State>(id == "cuda" ? "cuda:0" : id, open_backend(id, options), options));
  std::vector<std::string> ids = native_gpus();
  if (ids.empty()) ids = present_devices();  // Looking for WebGPU adapters loads every Vulkan driver.
  if (ids.empty()) fail("this build of attnjit has a back end for no device of this machine");
  return open(ids.front(), options);
}

Device Device::adopt_webgpu([[maybe_unused]] void* adapter, [[maybe_unused]] void* device,
                            [[maybe_unused]] const DeviceOptions& options) {
#ifdef ATTNJIT_WITH_WEBGPU
  require_driver(Api::webgpu, "webgpu");
  return Device(std::make_shared<State>("webgpu", webgpu::adopt_backend(adapter, device), options));
#else
  fail("this build of attnjit has no webgpu back end");
#endif
}

Device adopt_metal_device(void* device, const DeviceOptions& options) {
  if (device == nullptr) reject("the Metal device to adopt is null");
  require_driver(Api::metal, "metal");
  return Device(std::make_shared<Device::State>("metal", metal::open_backend(device), options));
}

std::vector<DeviceInfo> Device::list() {
  std::vector<DeviceInfo> devices;
  for (const std::string& id : present_devices()) devices.push_back(describe(id, target_of(id)));
  return devices;
}

DeviceInfo Device::info() const { return describe(state_->id, state_->backend->target()); }

Buffer Device::allocate(std::size_t bytes) const {
  return state_->usable_backend().allocate(std::max<std::size_t>(bytes, 1));
}

void Device::upload(void* buffer, const void* host, std::size_t bytes) const {
  if (has_bytes_to_copy(buffer, host, bytes)) state_->usable_backend().upload(buffer, host, bytes);
}

void Device::download(void* host, const void* buffer, std::size_t bytes) const {
  if (has_bytes_to_copy(buffer, host, bytes)) state_->usable_backend().download(host, buffer, bytes);
}

}  // namespace attnjit
