#include "generator/hip/architectures.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "support/errors.h"

namespace attnjit::hip {
namespace {

constexpr std::size_t mib = 1 << 20;

// The layouts are those of AMD's matrix instruction calculator.
constexpr MatrixUnit mfma(int cycles, bool flushes_subnormals = false) {
  return {"mfma_f32_16x16x16f16", "mfma_f32_16x16x16bf16_1k", ", 0, 0, 0", 4, 4, 1, cycles, flushes_subnormals};
}
constexpr MatrixUnit wmma_gfx11 = {"wmma_f32_16x16x16_f16_w32", "wmma_f32_16x16x16_bf16_w32", "", 16, 1, 2, 8};
constexpr MatrixUnit wmma_gfx12 = {
    "wmma_f32_16x16x16_f16_w32_gfx12", "wmma_f32_16x16x16_bf16_w32_gfx12", "", 8, 8, 1, 4};

const std::vector<Architecture>& architectures() {
  static const std::vector<Architecture> table = {
      {{"gfx906", "gfx908"}, 64, 120, 64, 64, 256, 8 * mib},
      {{"gfx90a"}, 64, 110, 64, 64, 512, 8 * mib, mfma(8, true)},
      {{"gfx942"}, 64, 304, 64, 64, 512, 256 * mib, mfma(4)},
      {{"gfx950"}, 64, 256, 160, 160, 512, 256 * mib, mfma(4)},
      {{"gfx1030", "gfx1031", "gfx1032"}, 32, 40, 64, 128, 1024, 128 * mib},
      {{"gfx1100", "gfx1101", "gfx1151"}, 32, 48, 64, 128, 1536, 96 * mib, wmma_gfx11},
      {{"gfx1102", "gfx1103", "gfx1150", "gfx1152"}, 32, 16, 64, 128, 1024, 32 * mib, wmma_gfx11},
      {{"gfx1200", "gfx1201"}, 32, 32, 64, 128, 1536, 64 * mib, wmma_gfx12}};
  return table;
}

std::string_view without_features(std::string_view name) { return name.substr(0, name.find(':')); }

const Architecture& require_architecture(std::string_view name) {
  if (const Architecture* found = find_architecture(name)) return *found;
  unsupported("the HIP back end does not know the architecture '{}', only {}", without_features(name),
              list_architectures());
}

}  // namespace

std::string list_architectures() {
  std::vector<std::string_view> names;
  for (const Architecture& each : architectures()) std::ranges::copy(each.names, std::back_inserter(names));
  return fmt::to_string(fmt::join(names, ", "));
}

const Architecture* find_architecture(std::string_view name) {
  for (const Architecture& each : architectures()) {
    if (std::ranges::count(each.names, without_features(name)) != 0) return &each;
  }
  return nullptr;
}

const Architecture& architecture_of(const Target& target) { return require_architecture(target.architecture); }

Target make_target(std::string_view name) {
  const Architecture& architecture = require_architecture(name);
  return {.api = Target::Api::hip,
          .name = std::string(without_features(name)),
          .architecture = std::string(without_features(name)),
          .workers = architecture.multiprocessors,
          .row_alignment = 16,
          .warp_size = architecture.warp_size,
          .shared_bytes = 1024 * architecture.block_shared_kib};
}

}  // namespace attnjit::hip
