#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace attnjit::cpu {

/// Loads object files into this process. It is a module apart from the compiler, which a deployment can then leave out.
/// Thread-safe, and reports failure by throwing a `std::exception`.
class Linker {
 public:
  using Entry = void (*)(const std::uint64_t* words, std::int64_t item, std::int64_t worker);
  struct Linked {
    Entry entry;
    std::shared_ptr<void> owner;  ///< Keeps the code in memory.
  };

  virtual ~Linker() = default;
  virtual Linked link(std::string_view object, const std::string& entry) const = 0;
};

}  // namespace attnjit::cpu

extern "C" __attribute__((visibility("default"))) const attnjit::cpu::Linker* attnjit_cpu_linker();
