#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "support/shared_library.h"

namespace attnjit::hip {

/// AMD's run-time compiler, for one architecture. It needs no GPU. Thread-safe.
class Hiprtc {
 public:
  /// $ATTNJIT_HIPRTC, or else the first of `rocm_paths`, starting in `folder`. Fails if it does not know
  /// the architecture.
  explicit Hiprtc(std::string architecture, const std::filesystem::path& folder = {});

  /// The version, and the options that `compile` passes.
  std::string describe(bool with_bitcode = false) const;
  /// A code object. `with_bitcode` puts its LLVM IR, with line tables, after its end, where HIP does not look.
  std::string compile(const std::string& source, bool with_bitcode = false) const;

 private:
  std::vector<std::string> options(bool for_bitcode) const;
  std::string ask_version() const;

  SharedLibrary library_;
  std::string architecture_;
  std::string version_;
};

}  // namespace attnjit::hip
