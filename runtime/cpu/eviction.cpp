#include "runtime/cpu/eviction.h"

#include <algorithm>

#include <unistd.h>

namespace attnjit::cpu {
namespace {

constexpr std::size_t line_bytes = 64;
constexpr std::size_t mebibyte = 1 << 20;

std::size_t last_cache_bytes() {
#ifdef _SC_LEVEL3_CACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL3_CACHE_SIZE); bytes > 0) return static_cast<std::size_t>(bytes);
#endif
  return 32 * mebibyte;
}

}  // namespace

void Eviction::sweep(int workers, const ParallelFor& parallel_for) {
  const auto shares = static_cast<std::size_t>(workers);
  std::call_once(allocated_, [&] {
    // A large processor has a last cache for each group of cores, and may report either one of them or their sum.
    const std::size_t bytes = std::clamp(2 * last_cache_bytes(), 8 * mebibyte * shares, 64 * mebibyte * shares);
    filler_.assign(std::min(bytes, 2048 * mebibyte), 1);
  });
  const std::size_t share = filler_.size() / shares;
  parallel_for(workers, [&](int worker) {
    const volatile std::uint8_t* bytes = filler_.data() + share * static_cast<std::size_t>(worker);
    for (std::size_t offset = 0; offset < share; offset += line_bytes) static_cast<void>(bytes[offset] + 0);
  });
}

}  // namespace attnjit::cpu
