#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/shared_library.h"

namespace attnjit::cuda {

/// NVIDIA's run-time compiler. It needs no driver. Thread-safe.
class Nvrtc {
 public:
  struct Output {
    std::string cubin;
    std::string log;  ///< With ptxas's account of registers and spills.
  };

  /// $ATTNJIT_NVRTC, or else the newest release up to the major version `newest` that can be found: in the
  /// folders of $ATTNJIT_NVRTC_PATH, on the library path, or in the CUDA toolkit.
  explicit Nvrtc(int newest = 13);

  /// The version, and the options that `compile` passes.
  std::string describe(const std::string& architecture, bool line_info) const;
  Output compile(const std::string& source, const std::string& architecture, bool line_info = false) const;

 private:
  std::vector<std::string> options(const std::string& architecture, bool line_info) const;

  SharedLibrary library_;
  std::optional<SharedLibrary> builtins_;
  int major_ = 0;
  int minor_ = 0;
};

}  // namespace attnjit::cuda
