#include "runtime/backends.h"

#include <algorithm>
#include <array>
#include <atomic>

#include "generator/webgpu/target.h"
#include "runtime/cpu/backend.h"
#include "runtime/cuda/backend.h"
#include "runtime/hip/backend.h"
#include "runtime/metal/backend.h"
#include "runtime/webgpu/backend.h"
#include "support/errors.h"
#include "support/fork.h"
#include "support/text.h"

namespace attnjit {
namespace {

using Api = Target::Api;

enum class Ids : std::uint8_t {
  single,                ///< "metal"
  numbered,              ///< "cuda:0", "cuda:1"
  numbered_after_first,  ///< "webgpu", "webgpu:1"
};

/// The functions are null for a back end that the build leaves out.
struct Row {
  Api api;
  std::string_view name;
  Ids ids;
  bool survives_fork = false;
  int (*count)() = nullptr;
  std::shared_ptr<const Backend> (*open)(int ordinal, const DeviceOptions& options) = nullptr;
  Target (*describe)(int ordinal) = nullptr;  ///< Null if opening a device is cheap.
  bool (*is_known)(int ordinal) = nullptr;    ///< Any other device is left out of the list.
  bool (*is_software)(const Target& target) = nullptr;
  std::shared_ptr<const Backend> (*adopt)(void* adapter, void* device) = nullptr;
};

/// Best first, except that a GPU made of software comes after every other device.
constexpr std::array table = {
    Row{
        .api = Api::cuda,
        .name = "cuda",
        .ids = Ids::numbered,
#ifdef ATTNJIT_WITH_CUDA
        .count = cuda::device_count,
        .open = [](int ordinal, const DeviceOptions&) { return cuda::open_backend(ordinal); },
        .describe = cuda::describe_device,
#endif
    },
    Row{
        .api = Api::hip,
        .name = "hip",
        .ids = Ids::numbered,
#ifdef ATTNJIT_WITH_HIP
        .count = hip::device_count,
        .open = [](int ordinal, const DeviceOptions&) { return hip::open_backend(ordinal); },
        .describe = hip::describe_device,
        .is_known = hip::is_known,
#endif
    },
    Row{
        .api = Api::metal,
        .name = "metal",
        .ids = Ids::single,
        .count = [] { return metal::has_device() ? 1 : 0; },
        .open = [](int, const DeviceOptions&) { return metal::open_backend(); },
        .adopt = [](void*, void* device) { return metal::open_backend(device); },
    },
    Row{
        .api = Api::webgpu,
        .name = "webgpu",
        .ids = Ids::numbered_after_first,
#ifdef ATTNJIT_WITH_WEBGPU
        .count = [] { return static_cast<int>(webgpu::describe_devices().size()); },
        .open = [](int ordinal, const DeviceOptions&) { return webgpu::open_backend(ordinal); },
        .describe = [](int ordinal) { return webgpu::describe_devices().at(static_cast<std::size_t>(ordinal)); },
        .is_software = webgpu::is_software,
        .adopt = webgpu::adopt_backend,
#endif
    },
    Row{
        .api = Api::cpu,
        .name = "cpu",
        .ids = Ids::single,
        .survives_fork = true,
#ifdef ATTNJIT_WITH_CPU
        .count = [] { return 1; },
        .open = [](int, const DeviceOptions& options) { return cpu::open_backend(options); },
#endif
    },
};

const Row& row_of(Api api) {
  const auto* const found = std::ranges::find(table, api, &Row::api);
  if (found == table.end()) fail("internal: the runtime has no back end for API {}", static_cast<int>(api));
  return *found;
}

const Row& row_of(const std::string& id) {
  std::vector<std::string> names;
  for (const Row& row : table) {
    if (row.name == (row.ids == Ids::single ? id : id.substr(0, id.find(':')))) return row;
    names.emplace_back(row.name);
  }
  std::ranges::sort(names);
  reject("unknown device '{}'{}", id, suggestion(id, names));
}

/// The N of "cuda:N", or 0 for "cuda".
int ordinal_of(const std::string& id) {
  const std::size_t colon = id.find(':');
  const std::string digits = colon == std::string::npos ? "0" : id.substr(colon + 1);
  if (digits.empty() || digits.size() > 4 || digits.find_first_not_of("0123456789") != std::string::npos)
    reject("unknown device '{0}'; write {1} or {1}:N", id, id.substr(0, colon));
  return std::stoi(digits);
}

std::string id_of(const Row& row, int ordinal) {
  return ordinal == 0 && row.ids != Ids::numbered ? std::string(row.name) : fmt::format("{}:{}", row.name, ordinal);
}

/// A GPU's driver serves the process that first asks for it. A forked child has none of its threads or mappings.
bool claim_driver(const Row& row) {
  static std::array<std::atomic<int>, table.size()> owners{};
  std::atomic<int>& owner = owners[static_cast<std::size_t>(&row - table.data())];
  const int self = fork_generation() + 1;
  int found = owner;
  return row.survives_fork || (found == 0 && owner.compare_exchange_strong(found, self)) || found == self;
}

/// Asks no further back end once it has `enough` devices: looking for WebGPU adapters loads every Vulkan driver.
std::vector<std::string> find_devices(std::size_t enough) {
  std::vector<std::string> ids;
  std::vector<std::string> software;
  for (const Row& row : table) {
    const int count = ids.size() < enough && row.count != nullptr && claim_driver(row) ? row.count() : 0;
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      if (row.is_known != nullptr && !row.is_known(ordinal)) continue;
      const bool is_software = row.is_software != nullptr && row.is_software(row.describe(ordinal));
      (is_software ? software : ids).push_back(id_of(row, ordinal));
    }
  }
  ids.insert(ids.end(), software.begin(), software.end());
  return ids;
}

}  // namespace

std::vector<std::string> present_devices() { return find_devices(SIZE_MAX); }

std::string best_device() {
  const std::vector<std::string> ids = find_devices(1);
  if (ids.empty()) fail("this build of attnjit has a back end for no device of this machine");
  return ids.front();
}

Target describe_device(const std::string& id) {
  const Row& row = row_of(id);
  return row.describe != nullptr ? row.describe(ordinal_of(id)) : open_backend(id, {}).backend->target();
}

OpenedBackend open_backend(const std::string& id, const DeviceOptions& options) {
  const Row& row = row_of(id);
  if (row.open == nullptr) fail("this build of attnjit has no {} back end", row.name);
  require_driver(row.api, id);
  return {id == row.name ? id_of(row, 0) : id, row.open(ordinal_of(id), options)};
}

OpenedBackend adopt_backend(Api api, void* adapter, void* device) {
  const Row& row = row_of(api);
  if (row.adopt == nullptr) fail("this build of attnjit has no {} back end", row.name);
  require_driver(api, row.name);
  return {id_of(row, 0), row.adopt(adapter, device)};
}

void require_driver(Api api, std::string_view id) {
  if (claim_driver(row_of(api))) return;
  fail(
      "cannot use the device '{}' in a process forked after its driver was started; fork earlier, or start the process "
      "anew, as with Python's 'spawn' method",
      id);
}

}  // namespace attnjit
