#pragma once

#include <string>
#include <string_view>

namespace attnjit::cpu {

/// The CPU back end's compiler, MLIR and LLVM. It lives in a plug-in, built with the library that loads it.
/// Every member is thread-safe, and reports failure by throwing a `std::exception`.
class Plugin {
 public:
  virtual ~Plugin() = default;
  /// LLVM's version, a digest of the plug-in's pipeline, and the processor that code is scheduled for.
  virtual std::string version() const = 0;
  /// MLIR text to an object file that runs on any processor of `architecture`.
  virtual std::string compile(std::string_view source, const std::string& architecture) const = 0;
};

}  // namespace attnjit::cpu

extern "C" __attribute__((visibility("default"))) const attnjit::cpu::Plugin* attnjit_cpu_plugin();
